"""IR circuits as Qiskit circuits."""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

from qiskit.circuit import Barrier, Delay, ParameterVector, QuantumCircuit

from qkern.ir import Angle, Call, Circuit, Feature, Weight
from qkern.ir.expr import OPERATORS
from qkern_qiskit.native import STANDARD_GATES, write_condition

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **OPERATORS,
    "absolute": lambda a: a.abs(),
    "sqrt": lambda a: a**0.5,
    "tanh": lambda a: 1 - 2 / ((2 * a).exp() + 1),
}
"""The functions that are not a method of the same name on Qiskit's expressions."""


def dump_qiskit(circuit: Circuit) -> Any:
    """A ``QuantumCircuit`` with the same operations, reading features from the vector ``x`` and weights from ``w``."""
    if circuit.pins:
        raise ValueError("a Qiskit circuit cannot pin its qubits to a device's; number them as the device does instead")
    features, weights = ParameterVector("x", circuit.num_features), ParameterVector("w", circuit.num_weights)

    @cache
    def expression(angle: Angle) -> Any:
        if isinstance(angle, Call):
            return _FUNCTIONS.get(angle.function, operator.methodcaller(angle.function))(*map(expression, angle.args))
        if isinstance(angle, Feature | Weight):
            return (features if isinstance(angle, Feature) else weights)[angle.index]
        return angle

    gates = list(circuit.gates())
    num_bits = 1 + max((bit for gate in gates for bit in gate.bits), default=-1)
    result = QuantumCircuit(circuit.num_qubits, num_bits, name=circuit.name)
    for gate in gates:
        angles = () if gate.angle is None else (expression(gate.angle),)
        if gate.is_directive:
            operation = Delay(gate.duration, "s") if gate.uses_qubits else Barrier(len(gate.targets))
        elif gate.label in STANDARD_GATES:
            operation = STANDARD_GATES[gate.label].base_class(*angles)
        else:
            operation = STANDARD_GATES[gate.name].base_class(*angles).control(len(gate.controls), annotated=False)
        with result.if_test(write_condition(gate.condition, result.clbits)) if gate.condition else nullcontext():
            result.append(operation, gate.qubits, () if gate.bit is None else [gate.bit], copy=False)
    return result
