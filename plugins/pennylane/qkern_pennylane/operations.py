"""IR gates as PennyLane operations."""

import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import pennylane as qml

from qkern.ir import GATES, Call, Circuit, Condition, Feature, Gate, Weight
from qkern.ir.expr import OPERATORS
from qkern.ir.importing import Recorder

OPERATIONS = {
    "x": qml.PauliX,
    "y": qml.PauliY,
    "z": qml.PauliZ,
    "h": qml.Hadamard,
    "s": qml.S,
    "t": qml.T,
    "sx": qml.SX,
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "p": qml.PhaseShift,
    "swap": qml.SWAP,
    "ecr": qml.ECR,
    "rzz": qml.IsingZZ,
    "rxx": qml.IsingXX,
    "ryy": qml.IsingYY,
}
# PennyLane simulates other controlled gates as dense matrices, so the compiler rewrites them.
CONTROLLED = {"cx": qml.CNOT, "cp": qml.ControlledPhaseShift, "ccx": qml.Toffoli}
CONTROLLED |= {label: getattr(qml, label.upper()) for label in ("cy", "cz", "ch", "crx", "cry", "crz", "cswap")}
_ADJOINTS = {"sdg": "s", "tdg": "t", "sxdg": "sx"}
LABELS = frozenset({*OPERATIONS, *_ADJOINTS, *CONTROLLED, "mcx"})


def operation(gate: Gate, angle: Any, wires: Sequence[Hashable]) -> Any:
    """``gate`` with qubit ``q`` on ``wires[q]``. An array of angles makes a broadcast operation."""
    if gate.is_directive:  # PennyLane has no delay, so a barrier takes its place
        return qml.Barrier([wires[q] for q in gate.targets])
    name = _ADJOINTS.get(gate.name, gate.name)
    made = OPERATIONS[name](*([angle] if GATES[name].is_rotation else []), wires=[wires[q] for q in gate.targets])
    if name != gate.name:
        made = qml.adjoint(made)
    return qml.ctrl(made, [wires[q] for q in gate.controls]) if gate.controls else made


def quantum_function(circuit: Circuit) -> Callable[..., Any]:
    """A function ``(x, weights)`` that applies the circuit to wires 0, 1, ... and that PennyLane can differentiate.

    If the circuit measures, the function returns the last measurement value of each classical bit, in their order.
    """
    (recorder := Recorder()).add(circuit.gates())  # which leaves only conditions on bits that have been measured
    if any(gate.condition and gate.is_measurement_or_reset for gate in recorder.gates):
        raise ValueError("PennyLane cannot condition a measurement or a reset; export qkern.ir.deferred(circuit)[0]")
    wires = range(circuit.num_qubits)

    def apply(x: Any = (), weights: Any = ()) -> Any:
        for kind, given, needed in ("features", x, circuit.num_features), ("weights", weights, circuit.num_weights):
            if len(given) < needed:
                raise ValueError(f"the circuit reads {needed} {kind}, but {len(given)} were given")

        @cache
        def value(angle: Any) -> Any:
            if isinstance(angle, Call):
                function = OPERATORS.get(angle.function) or getattr(qml.math, angle.function.replace("absolute", "abs"))
                return function(*map(value, angle.args))
            if isinstance(angle, Feature | Weight):
                return (x if isinstance(angle, Feature) else weights)[angle.index]
            return angle

        for wire in wires:  # a wire that nothing names would vanish
            qml.Identity(wire)
        measured: dict[Any, Any] = {}
        for gate in recorder.gates:
            if gate.is_measurement_or_reset:
                measured[gate.bit] = qml.measure(gate.targets[0], reset=gate.bit is None)
            elif gate.condition:
                qml.cond(_measurement_value(gate.condition, measured), operation)(gate, value(gate.angle), wires)
            else:
                operation(gate, value(gate.angle), wires)
        return [measured[bit] for bit in sorted(recorder.measured)] or None

    return apply


def _measurement_value(condition: Condition, values: Mapping[int, Any]) -> Any:
    """A condition as an expression of PennyLane's measurement ``values``."""
    if condition.operator == "bit":
        value = values[condition.operands[0]]
    else:
        parts = (_measurement_value(part, values) for part in condition.operands)
        value = reduce(operator.and_ if condition.operator == "and" else operator.ne, parts)
    return ~value if condition.negated else value
