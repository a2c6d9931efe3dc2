"""Templates as Qiskit circuits in a device's own gates."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qiskit.circuit import CircuitInstruction, ParameterVector, QuantumCircuit
from qiskit.circuit import Gate as QiskitGate
from qiskit.circuit.library import get_standard_gate_name_mapping

from qkern.backend import PermanentError
from qkern.ir import Template
from qkern.ir.arrays import Floats

STANDARD_GATES = get_standard_gate_name_mapping()
_LEGACY = {"rz": ("u1", ()), "sx": ("u2", (-math.pi / 2, math.pi / 2)), "x": ("u3", (math.pi, 0.0, math.pi))}

Supports = Callable[[str, tuple[int, ...]], bool]
"""Whether a device has the gate of this Qiskit name on these qubits."""


class NativeGate(NamedTuple):
    """A gate under its Qiskit name; each angle is a number or a Qiskit parameter."""

    name: str
    qubits: tuple[int, ...]
    angles: tuple[Any, ...] = ()

    def operation(self) -> Any:
        # Aer knows controlled gates by name. Given Qiskit's class for a controlled rotation, it never binds the angle.
        if self.name in STANDARD_GATES and not (self.angles and self.name.startswith("c")):
            return STANDARD_GATES[self.name].base_class(*self.angles)
        return QiskitGate(self.name, len(self.qubits), list(self.angles))


@dataclass(frozen=True)
class Program:
    """A Qiskit circuit whose parameters are columns of an angle matrix."""

    circuit: Any

    def values(self, angles: Floats) -> Floats:
        """The columns that the circuit reads, in the order of ``circuit.parameters``."""
        return angles[:, [parameter.index for parameter in self.circuit.parameters]]


def aer_name(label: str) -> str:
    """What Aer calls the gate with this IR label."""
    name = label if label in STANDARD_GATES or not label.startswith("cc") else "m" + label[1:]
    return "mcphase" if name == "mcp" else name


def native_gates(template: Template, supports: Supports) -> Iterator[NativeGate]:
    """The gates of a template, with ``rz``, ``sx``, ``x`` and ``cx`` respelled where the device has an older form."""
    slots = list(ParameterVector("a", template.num_slots))
    for gate in template.gates():
        name, qubits = aer_name(gate.label), gate.qubits
        angles = () if gate.angle is None else (gate.value(slots),)
        if supports(name, qubits):
            yield NativeGate(name, qubits, angles)
        elif name == "cx" and supports("ecr", qubits):
            control, target = qubits[:1], qubits[1:]
            yield from (NativeGate("rz", control, (math.pi / 2,)), NativeGate("x", control))
            yield from (NativeGate("sx", target), NativeGate("ecr", qubits))
        elif name in _LEGACY and supports(_LEGACY[name][0], qubits):
            yield NativeGate(_LEGACY[name][0], qubits, angles + _LEGACY[name][1])
        else:
            raise PermanentError(f"the device has no working {name} gate on qubits {qubits}")


def native_program(gates: Iterable[NativeGate], num_qubits: int, measured: Sequence[int] = ()) -> Program:
    """The gates as a circuit that ends by measuring ``measured[b]`` into bit ``b`` of the register ``c``."""
    circuit = QuantumCircuit(num_qubits, len(measured))
    wires = circuit.qubits
    for gate in gates:
        circuit._append(CircuitInstruction(gate.operation(), [wires[qubit] for qubit in gate.qubits]))
    for bit, qubit in enumerate(measured):
        circuit.measure(qubit, bit)
    return Program(circuit)
