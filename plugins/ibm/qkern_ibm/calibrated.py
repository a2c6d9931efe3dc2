"""IBM's limits on a job, which snapshots and real devices share."""

from collections import Counter
from dataclasses import replace
from typing import Any

from qkern.backend import Limits, PermanentError
from qkern.ir import Template
from qkern_ibm.calibration import IBMCalibration
from qkern_qiskit.calibration import Calibrated
from qkern_qiskit.device_gates import device_gates

# IBM takes 64 MB a job, and an angle takes under 11 bytes once it is encoded.
_ANGLES_PER_JOB = 4_000_000
# IBM's count of a job's control instructions on one qubit has this limit. Starting and reading a qubit count 60.
# The figures for cx and rzz cover the longest forms in which they are sent.
_INSTRUCTIONS_PER_QUBIT = 26_800_000
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "rx": 2, "cz": 5, "ecr": 5, "cx": 8, "rzz": 20}
_INSTRUCTIONS |= {"measure": 10, "reset": 17}


class IBMDevice(Calibrated):
    """An IBM device, or a snapshot of one."""

    calibration: IBMCalibration

    def compile(self, template: Template, measured: tuple[int, ...]) -> Any:
        from qkern_qiskit.native import native_circuit

        width = self._checked_width(template, measured)
        return native_circuit(device_gates(template, self.calibration), width, measured, self.calibration.timing.dt)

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
