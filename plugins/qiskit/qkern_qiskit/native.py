"""Templates as Qiskit circuits in a device's own gates, and the seeds with which simulators run them."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
from qiskit.circuit import (
    Barrier,
    CircuitInstruction,
    ClassicalRegister,
    Delay,
    Measure,
    Parameter,
    ParameterVector,
    QuantumCircuit,
)
from qiskit.circuit import Gate as QiskitGate
from qiskit.circuit.classical import expr
from qiskit.circuit.library import get_standard_gate_name_mapping

from qkern.ir import Condition
from qkern.ir.arrays import Floats
from qkern_qiskit.device_gates import Column, NativeGate

STANDARD_GATES = get_standard_gate_name_mapping()
SEED_STRIDE = 2113
"""How far apart Aer sets the seeds of a job's circuits. Each shot of a circuit takes the next seed."""


def seeds(seed: int, count: int) -> list[int]:
    """Unrelated seeds for Aer, in which neighbouring seeds replay each other's shots."""
    return [int(own) for own in np.random.default_rng(seed).integers(2**62, size=count)]


def write_condition(condition: Condition, clbits: Sequence[Any]) -> Any:
    """What ``if_test`` takes. One bit is written as a pair, which is the only form that some providers accept."""
    if condition.operator == "bit":
        return clbits[condition.operands[0]], int(not condition.negated)
    return _expression(condition, clbits)


def _expression(condition: Condition, clbits: Sequence[Any]) -> Any:
    if condition.operator == "bit":
        value = expr.lift(clbits[condition.operands[0]])
    else:
        join = expr.logic_and if condition.operator == "and" else expr.bit_xor
        value = reduce(join, [_expression(part, clbits) for part in condition.operands])
    return expr.logic_not(value) if condition.negated else value


def _qiskit_gate(name: str, width: int, angles: Sequence[Any]) -> Any:
    # Aer knows controlled gates by name. Given Qiskit's class for a controlled rotation, it never binds the angle.
    if name in STANDARD_GATES and not (name.startswith("c") and any(isinstance(angle, Parameter) for angle in angles)):
        return STANDARD_GATES[name].base_class(*angles)
    return Barrier(width) if name == "barrier" else QiskitGate(name, width, list(angles))


class ParameterizedCircuit:
    """A Qiskit circuit, and how each of its parameters follows from an angle matrix."""

    def __init__(self, num_qubits: int, measured: Sequence[int], dt: float | None = None) -> None:
        """Delays are written in units of the device's clock period ``dt``, if it has one."""
        self.circuit = QuantumCircuit(num_qubits, len(measured))
        self._unread, self._dt = dict(enumerate(measured)), dt
        self.num_bits, self.is_dynamic = len(measured), False
        self._block: list[Any] = []
        self._condition: Condition | None = None
        self._wires = list(self.circuit.qubits)
        self._vector = ParameterVector("a")
        self._columns: dict[Column, int] = {}

    def add(self, operation: Any, qubits: Iterable[int], bits: Sequence[Any] = ()) -> None:
        """Append a Qiskit operation."""
        instruction = CircuitInstruction(operation, [self._wires[qubit] for qubit in qubits], bits)
        (self._block.append if self._condition else self.circuit._append)(instruction)

    def add_gate(self, gate: NativeGate, label: str | None = None) -> None:
        """Append a gate, with a parameter for each of its angles that is a ``Column``."""
        name, qubits, angles = gate
        self.is_dynamic |= name in ("measure", "reset")
        if name == "if":
            self._set_condition(angles[0])
        elif name == "measure":
            self._unread.pop(angles[0], None)
            self.add(Measure(), qubits, [self._bit(angles[0])])
        elif name == "delay":
            self.add(Delay(round(angles[0] / self._dt), "dt") if self._dt else Delay(angles[0], "s"), qubits)
        else:
            operation = _qiskit_gate(name, len(qubits), [self._parameter(a) if callable(a) else a for a in angles])
            if label:
                (operation := operation.to_mutable()).label = label
            self.add(operation, qubits)

    def finish(self) -> Self:
        """Measure ``measured[b]`` into each bit ``b`` of the register ``c`` that no measurement has written."""
        self._set_condition(None)
        for bit, qubit in self._unread.items():
            self.circuit.measure(qubit, bit)
        return self

    def values(self, angles: Floats) -> Floats:
        """The parameters' values in each row, in the order of ``circuit.parameters``."""
        slots = np.ascontiguousarray(angles.T)
        return np.array([column(slots) for column in self._columns]).reshape(len(self._columns), len(angles)).T

    def _parameter(self, column: Column) -> Any:
        index = self._columns.setdefault(column, len(self._columns))
        self._vector.resize(len(self._columns))
        return self._vector[index]

    def _bit(self, number: int) -> Any:
        """A classical bit, added if it is new. Each one beyond those of the result has a register of its own."""
        while self.circuit.num_clbits <= number:
            self.circuit.add_register(ClassicalRegister(1, f"scratch{self.circuit.num_clbits}"))
        return self.circuit.clbits[number]

    def _set_condition(self, condition: Condition | None) -> None:
        if self._condition and self._block:
            self._bit(max(self._condition.bits))
            with self.circuit.if_test(write_condition(self._condition, self.circuit.clbits)):
                for instruction in self._block:
                    self.circuit.append(instruction)
        self._condition, self._block = condition, []


def native_circuit(
    gates: Iterable[NativeGate], num_qubits: int, measured: Sequence[int] = (), dt: float | None = None
) -> ParameterizedCircuit:
    """The gates, then the measurements that ``ParameterizedCircuit.finish`` adds."""
    result = ParameterizedCircuit(num_qubits, measured, dt)
    for gate in gates:
        result.add_gate(gate)
    return result.finish()
