"""A device's calibration, and the ``Target`` that it allows. Reading one imports no SDK."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from qkern.backend import EdgeCalibration, Limits, PermanentError, QubitCalibration, Target

SECONDS_PER_JOB = 2.0
"""The QPU time that IBM bills for a job beyond its shots."""

# A fifth of what IBM allows: a result takes a byte for each bit of each shot, and a failed job is lost whole.
_SHOTS_PER_JOB = 2_000_000
_LONGEST_JOB_SECONDS = 7200  # IBM stops a job after three hours, and this estimate leaves out the gates
# IBM reports a broken gate with the error 1 while still calling it operational. A coin toss is no better.
_DEAD = 0.5
_ENTANGLERS = ("cx", "cz", "ecr")
_FRACTIONAL = ("rx", "rzz")
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_DEFAULT_REP_DELAY_US = 250.0
_UNSTATED_QUBITS = 64  # for a simulator that states no width, and refuses what it cannot hold


class GateFigures(NamedTuple):
    """The average infidelity of a gate and its duration in seconds."""

    error: float = 0.0
    time: float = 0.0


class QubitFigures(NamedTuple):
    """One qubit's coherence times and readout, times in seconds."""

    t1: float | None = None
    t2: float | None = None
    readout: tuple[float, float] = (0.0, 0.0)
    readout_time: float = 0.0


class Timing(NamedTuple):
    """A device's clock period in seconds, and the step and least length of its delays in periods."""

    dt: float | None = None
    step: int = 1
    shortest: int = 1

    @classmethod
    def of(cls, dt: float | None, constraints: Mapping[str, int]) -> Timing:
        """From the fields of Qiskit's ``TimingConstraints``."""
        steps = (constraints.get(name) or 1 for name in ("granularity", "pulse_alignment", "acquire_alignment"))
        return cls(dt, math.lcm(*steps), constraints.get("min_length") or 1)

    def rounded(self, seconds: float) -> float:
        """The nearest delay on the grid, or 0 if that is too short to play."""
        if not self.dt:
            return seconds
        periods = self.step * round(seconds / (self.dt * self.step))
        return periods * self.dt if periods >= self.shortest else 0.0


@dataclass(frozen=True)
class Calibration:
    """The operational qubits and gates of a device, the gates under Qiskit's names."""

    num_qubits: int
    qubits: Mapping[int, QubitFigures]
    gates: Mapping[str, Mapping[tuple[int, ...], GateFigures]]
    rep_delay: float = _DEFAULT_REP_DELAY_US * 1e-6
    timing: Timing = field(default_factory=Timing)
    max_shots: int | None = None
    has_delay: bool = True
    use_fractional_gates: bool = False

    @classmethod
    def from_documents(
        cls,
        configuration: Mapping[str, Any],
        properties: Mapping[str, Any],
        *,
        symmetric_readout: bool,
        use_fractional_gates: bool | None = None,
    ) -> Calibration:
        """From the two JSON documents in which IBM describes a device.

        Fractional gates are used by default if the configuration lists them. Those of the snapshots leave them out,
        although their properties have the figures.
        """
        basis = [*configuration["basis_gates"], *(_FRACTIONAL if use_fractional_gates else ())]
        qubits = {}
        for qubit, figures in enumerate(map(_by_name, properties["qubits"])):
            flips = (figures.get("readout_error", 0.0),) * 2
            if not symmetric_readout:
                flips = figures.get("prob_meas1_prep0", flips[0]), figures.get("prob_meas0_prep1", flips[1])
            if figures.get("operational", True):
                times = figures.get("T1"), figures.get("T2")
                qubits[qubit] = QubitFigures(*times, flips, figures.get("readout_length", 0.0))
        gates: dict[str, dict[tuple[int, ...], GateFigures]] = {name: {} for name in basis}
        for entry in properties["gates"]:
            figures = _by_name(entry["parameters"])
            if entry["gate"] in gates and figures.get("operational", True):
                known = GateFigures(figures.get("gate_error", 0.0), figures.get("gate_length", 0.0))
                gates[entry["gate"]][tuple(entry["qubits"])] = known
        return cls(
            configuration["n_qubits"],
            qubits,
            gates,
            repetition_delay(configuration),
            Timing.of(configuration.get("dt", 0) * 1e-9, configuration.get("timing_constraints") or {}),
            configuration.get("max_shots"),
            use_fractional_gates=use_fractional_gates is not False,
        )

    @classmethod
    def from_qiskit(cls, target: Any) -> Calibration:
        """From a ``qiskit.transpiler.Target``."""
        width = target.num_qubits or _UNSTATED_QUBITS
        gates = {
            name: {
                qubits: GateFigures(known.error or 0.0, known.duration or 0.0) if known else GateFigures()
                for qubits, known in target[name].items()
                if qubits is not None
            }
            for name in target.operation_names
        }
        qubits = {}
        for qubit, known in enumerate(target.qubit_properties or [None] * width):
            error, time = gates.get("measure", {}).get((qubit,), GateFigures())
            qubits[qubit] = QubitFigures(known and known.t1, known and known.t2, (error, error), time)
        timing = Timing.of(target.dt, vars(target.timing_constraints()))
        return cls(width, qubits, gates, timing=timing, has_delay="delay" in gates)

    @cached_property
    def digest(self) -> str:
        """A hash of all the figures."""
        content = sorted(self.qubits.items()), [(name, sorted(self.gates[name].items())) for name in sorted(self.gates)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def supports(self, name: str, qubits: tuple[int, ...]) -> bool:
        """Whether the gate is offered on these qubits. One that has no figures at all is offered everywhere."""
        return name in self.gates and (qubits in self.gates[name] or not self.gates[name])

    @cached_property
    def entangler(self) -> str | None:
        """The fixed two-qubit gate. A device that mixes ``cx`` and ``ecr`` is offered as ``cx``."""
        return next((name for name in _ENTANGLERS if name in self.gates), None)

    @cached_property
    def rzz_edges(self) -> Mapping[tuple[int, ...], GateFigures]:
        """The edges where one ``rzz`` errs less than two fixed entanglers. There are none unless most edges do."""
        if not (self.use_fractional_gates and self.gates.get("rx") and self.entangler in ("cx", "cz")):
            return {}
        fixed = {pair: known.error for pair, known in self._entangler_figures.items() if known.error < _DEAD}
        rotations = self.gates.get("rzz", {}).items()
        better = {pair: known for pair, known in rotations if known.error <= min(_DEAD, 2 * fixed.get(pair, -1.0))}
        return better if 2 * len(better) > len(fixed) else {}

    def target(self, *, paid: bool = False, snapshot: bool = False) -> Target:
        """The working qubits and directed edges, with the limits and times of the real device."""
        pulses = self.gates[pulse_name(self.gates)]
        qubits = {}
        for qubit, (t1, t2, readout, _) in self.qubits.items():
            pulse = pulses.get((qubit,), GateFigures(_DEAD if pulses else 0.0))
            if pulse.error < _DEAD and sum(readout) / 2 < _DEAD:
                qubits[qubit] = QubitCalibration(readout, pulse.error, pulse.time, t1, t2)
        figures = self._entangler_figures
        edges = {
            (a, b): self._edge((a, b))
            for (a, b), known in figures.items()
            if known.error < _DEAD and a in qubits and b in qubits
        }
        optional = [self.entangler, self.has_delay and "delay", *(_FRACTIONAL if self.rzz_edges else ())]
        seconds_per_shot = self.rep_delay + max(known.readout_time for known in self.qubits.values())
        shots = min(_SHOTS_PER_JOB, int(_LONGEST_JOB_SECONDS / (seconds_per_shot or 1e-9)))
        return Target(
            self.num_qubits,
            frozenset(["rz", "sx", "x", "barrier", *(name for name in optional if name)]),
            frozenset(edges) if figures else None,
            qubits,
            edges,
            noisy=any(q.gate_error or any(q.readout) for q in qubits.values()) or any(e for e, _ in figures.values()),
            limits=Limits(shots_per_circuit=min(shots, self.max_shots or shots), shots_per_job=shots),
            paid=paid,
            seconds_per_shot=seconds_per_shot,
            seconds_per_job=SECONDS_PER_JOB,
            snapshot=snapshot,
        )

    @cached_property
    def _entangler_figures(self) -> dict[tuple[int, ...], GateFigures]:
        names = ["ecr", "cx"] if self.entangler == "cx" else [self.entangler or ""]
        return {pair: known for name in names for pair, known in self.gates.get(name, {}).items()}

    def _edge(self, pair: tuple[int, int]) -> EdgeCalibration:
        """The figures of the worst gate that the compiler may put on an edge."""
        error, time = self._entangler_figures[pair]
        if not self.rzz_edges:
            return EdgeCalibration(error, time)
        rotation = self.rzz_edges.get(pair, GateFigures(1 - (1 - error) ** 2, 2 * time))
        return EdgeCalibration(max(error, rotation.error), max(time, rotation.time))


def repetition_delay(configuration: Mapping[str, Any]) -> float:
    """The seconds that a device waits between shots, which is most of what a shot takes."""
    return float(configuration.get("default_rep_delay", _DEFAULT_REP_DELAY_US)) * 1e-6


def pulse_name(basis: Iterable[str]) -> str:
    """The gate of a basis that turns a qubit by a quarter."""
    for name in "sx", "u2":
        if name in basis:
            return name
    raise PermanentError(f"qkern needs the gates rz, sx and x, or u1, u2 and u3; this device has {', '.join(basis)}")


def _by_name(figures: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    return {figure["name"]: figure["value"] * _SECONDS.get(figure["unit"], 1.0) for figure in figures}
