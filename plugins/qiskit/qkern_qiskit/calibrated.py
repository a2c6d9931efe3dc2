"""Checking and routing circuits for any device that has a calibration."""

from collections.abc import Sequence

from qkern.backend import Backend, PermanentError, Placed
from qkern.ir import Circuit, Template
from qkern_qiskit.calibration import Calibration


class Calibrated(Backend):
    """A back end with a calibration. Qiskit is imported only when a circuit has to be routed or run."""

    calibration: Calibration

    def route(self, circuit: Circuit, measured: tuple[int, ...]) -> Sequence[Placed]:
        from qkern_qiskit.routing import transpiled

        return transpiled(circuit, measured, self.calibration)

    def _checked_width(self, template: Template, measured: tuple[int, ...]) -> int:
        """The qubits of the circuit to send. A service may queue a wrong one for hours, so it is refused here."""
        self.target.check(template.circuit)
        used = template.circuit.without_directives().used_qubits.union(measured)
        if dead := used - self.target.qubit_calibration.keys():
            raise PermanentError(f"qubit {min(dead)} of the device is not working")
        return self.calibration.num_qubits if self.target.edges else template.num_qubits
