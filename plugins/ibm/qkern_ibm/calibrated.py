"""What snapshots, users' own back ends and real devices share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from qkern.backend import Backend, Limits, PermanentError, Placed
from qkern.ir import Circuit, Template
from qkern_ibm.calibration import Calibration

# IBM takes 64 MB a job, and an angle takes under 11 bytes once it is encoded.
_ANGLES_PER_JOB = 4_000_000
# IBM's count of a job's control instructions on one qubit has this limit. Starting and reading a qubit count 60.
# The figures for cx and rzz cover the longest forms in which they are sent.
_INSTRUCTIONS_PER_QUBIT = 26_800_000
_INSTRUCTIONS = {"barrier": 0, "rz": 1, "delay": 1, "sx": 2, "x": 2, "rx": 2, "cz": 5, "ecr": 5, "cx": 8, "rzz": 20}


class Calibrated(Backend):
    """A back end with a calibration. Qiskit is imported only when a circuit has to be routed or run."""

    calibration: Calibration

    def compile(self, template: Template, measured: tuple[int, ...]) -> Any:
        from qkern_ibm.native import device_gates, native_circuit

        self._check(template, measured)
        width = self.calibration.num_qubits if self.target.edges else template.num_qubits
        return native_circuit(device_gates(template, self.calibration), width, measured, self.calibration.timing.dt)

    def limits_for(self, template: Template, measured: tuple[int, ...]) -> Limits:
        instructions: Counter[int] = Counter()
        for gate in template.gates():
            for qubit in gate.qubits:
                instructions[qubit] += _INSTRUCTIONS[gate.label]
        angles = template.num_slots + 2 * template.circuit.gate_counts()["rzz"]
        fitting = min(
            _ANGLES_PER_JOB // max(1, angles), _INSTRUCTIONS_PER_QUBIT // (60 + max(instructions.values(), default=0))
        )
        limits = self.target.limits
        return replace(limits, circuits_per_job=max(1, min(limits.circuits_per_job, fitting)))

    def route(self, circuit: Circuit, measured: tuple[int, ...]) -> Sequence[Placed]:
        from qkern_ibm.routing import transpiled

        return transpiled(circuit, measured, self.calibration)

    def _check(self, template: Template, measured: tuple[int, ...]) -> None:
        """IBM's client sends any circuit, and the service may queue it for hours before refusing it."""
        self.target.check(template.circuit)
        used = {qubit for gate in template.gates() if not gate.is_directive for qubit in gate.qubits}.union(measured)
        if dead := used - self.target.qubit_calibration.keys():
            raise PermanentError(f"qubit {min(dead)} of the device is not working")
