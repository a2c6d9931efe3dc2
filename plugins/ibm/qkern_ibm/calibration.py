"""What IBM's devices and their snapshots share: a calibration, limits and billed times. This imports no SDK."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from qkern.backend import EdgeCalibration, Limits, PermanentError, Target
from qkern.ir import Template
from qkern.ir.importing import SECONDS
from qkern_qiskit.calibrated import Calibrated
from qkern_qiskit.calibration import FRACTIONAL_GATES, Calibration, QubitFigures, Timing

SECONDS_PER_JOB = 2.0
"""The QPU time that IBM bills for a job beyond its shots."""
LONGEST_JOB_SECONDS = 3 * 3600

# A fifth of what IBM allows: a result takes a byte for each bit of each shot, and a failed job is lost whole.
_SHOTS_PER_JOB = 2_000_000
_TIME_MARGIN = 3.0
_FEEDFORWARD_SECONDS = 600e-9  # an assumption, as IBM's calibrations do not state it
_DEFAULT_REP_DELAY_US = 250.0
# IBM's quick estimate is 350 us a shot at the default delay. Its detailed one adds a reset and a readout to the delay,
# which together take about 5 us on current devices, so this covers both.
_SECONDS_BEYOND_REP_DELAY = 100e-6
# IBM takes 64 MB a job, and an angle takes under 11 bytes once it is encoded.
_ANGLES_PER_JOB = 4_000_000
# IBM's count of a job's control instructions on one qubit has this limit. Starting and reading a qubit count 60.
# The figures for cx and rzz cover the longest forms in which they are sent.
_INSTRUCTIONS_PER_QUBIT = 26_800_000
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "rx": 2, "cz": 5, "ecr": 5, "cx": 8, "rzz": 20}
_INSTRUCTIONS |= {"measure": 10, "reset": 17}


@dataclass(frozen=True, eq=False)
class IBMCalibration(Calibration):
    """A calibration, with the time of a shot apart from its gates, and the most shots that a circuit may have."""

    seconds_per_shot: float = 0.0
    max_shots: int | None = None
    dynamic_operations: frozenset[str] = frozenset()
    """Which of ``measure`` before the end, ``reset`` and ``if`` the device runs."""

    @classmethod
    def from_documents(
        cls,
        configuration: Mapping[str, Any],
        properties: Mapping[str, Any],
        *,
        symmetric_readout: bool,
        use_fractional_gates: bool | None = None,
    ) -> Self:
        """From the two JSON documents in which IBM describes a device.

        Fractional gates are used by default if the configuration lists them. Those of the snapshots leave them out,
        although their properties have the figures.
        """
        basis = [*configuration["basis_gates"], *(FRACTIONAL_GATES if use_fractional_gates else ())]
        qubits = {}
        for qubit, figures in enumerate(map(_by_name, properties["qubits"])):
            flips = (figures.get("readout_error", 0.0),) * 2
            if not symmetric_readout:
                flips = figures.get("prob_meas1_prep0", flips[0]), figures.get("prob_meas0_prep1", flips[1])
            if figures.get("operational", True):
                times = figures.get("T1"), figures.get("T2")
                qubits[qubit] = QubitFigures(*times, flips, figures.get("readout_length", 0.0))
        gates: dict[str, dict[tuple[int, ...], EdgeCalibration]] = {name: {} for name in basis}
        for entry in properties["gates"]:
            figures = _by_name(entry["parameters"])
            if entry["gate"] in gates and figures.get("operational", True):
                known = EdgeCalibration(figures.get("gate_error", 0.0), figures.get("gate_length", 0.0))
                gates[entry["gate"]][tuple(entry["qubits"])] = known
        return cls(
            configuration["n_qubits"],
            qubits,
            gates,
            Timing.of(configuration.get("dt", 0) * 1e-9, configuration.get("timing_constraints") or {}),
            use_fractional_gates=use_fractional_gates is not False,
        ).configured(configuration)

    def configured(self, configuration: Mapping[str, Any]) -> Self:
        """With the limits and abilities in IBM's configuration. What can reset or branch can also measure anywhere."""
        supported = configuration.get("supported_instructions") or ()
        dynamic = ["reset"] * ("reset" in supported) + ["if"] * ("if_else" in supported)
        return replace(
            self,
            has_delay=True,
            seconds_per_shot=shot_seconds(configuration),
            max_shots=configuration.get("max_shots"),
            dynamic_operations=frozenset([*dynamic, "measure"] if dynamic else ()),
        )

    def target(self, *, paid: bool = False, snapshot: bool = False) -> Target:
        """The working qubits and directed edges, with the limits and times of the real device."""
        shots = min(_SHOTS_PER_JOB, self.most_shots(0.0))
        plain = super().target()
        # A reset is a measurement and a conditional flip, and takes about as long as the measurement.
        measurements: dict[tuple[str, tuple[int, ...]], EdgeCalibration] = {
            (name, (qubit,)): EdgeCalibration(gate_time=figures.readout_time)
            for name in self.dynamic_operations - {"if"}
            for qubit, figures in self.qubits.items()
        }
        return replace(
            plain,
            gates=self.dynamic_operations.union(plain.gates or ()),
            gate_calibration=measurements,
            feedforward_time=_FEEDFORWARD_SECONDS,
            limits=Limits(shots_per_circuit=min(shots, self.max_shots or shots), shots_per_job=shots),
            paid=paid,
            seconds_per_shot=self.seconds_per_shot,
            seconds_per_job=SECONDS_PER_JOB,
            snapshot=snapshot,
            time_margin=_TIME_MARGIN,
        )

    def most_shots(self, duration: float) -> int:
        """How many shots of a circuit that lasts ``duration`` seconds safely fit in IBM's longest job."""
        return int((LONGEST_JOB_SECONDS / _TIME_MARGIN - SECONDS_PER_JOB) / (self.seconds_per_shot + duration))


class IBMDevice(Calibrated):
    """An IBM device, or a snapshot of one."""

    calibration: IBMCalibration

    def limits_for(self, template: Template, measured: tuple[int, ...]) -> Limits:
        from qkern.compile import schedule

        instructions: Counter[int] = Counter()
        for gate in template.gates():
            for qubit in gate.qubits:
                instructions[qubit] += _INSTRUCTIONS[gate.label]
        angles = template.num_slots + 2 * template.circuit.gate_counts()["rzz"]
        fitting = min(
            _ANGLES_PER_JOB // max(1, angles), _INSTRUCTIONS_PER_QUBIT // (60 + max(instructions.values(), default=0))
        )
        limits = self.target.limits
        shots = min(limits.shots_per_job, self.calibration.most_shots(schedule(template.circuit, self.target).duration))
        return replace(limits, circuits_per_job=max(1, min(limits.circuits_per_job, fitting)), shots_per_job=shots)

    def _checked_width(self, template: Template, measured: tuple[int, ...]) -> int:
        for gate in template.gates() if template.circuit.is_dynamic else ():
            if gate.condition and gate.is_measurement_or_reset:
                raise PermanentError(f"IBM's devices cannot make a {gate.name} depend on classical bits")
        return super()._checked_width(template, measured)


def shot_seconds(configuration: Mapping[str, Any]) -> float:
    """The QPU time that IBM bills for a shot, apart from its gates. Most of it is the delay between shots."""
    return float(configuration.get("default_rep_delay", _DEFAULT_REP_DELAY_US)) * 1e-6 + _SECONDS_BEYOND_REP_DELAY


def _by_name(figures: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    return {figure["name"]: figure["value"] * SECONDS.get(figure["unit"], 1.0) for figure in figures}
