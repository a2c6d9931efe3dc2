"""Templates, which are circuits with a numbered slot for each angle, and the JSON form that is hashed and saved."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Integral
from typing import Any

from qkern.ir.algebra import GateKind
from qkern.ir.circuit import Block, Circuit, Operation
from qkern.ir.conditions import Condition
from qkern.ir.dynamic import deferred
from qkern.ir.expr import AngleTable, Call, Expr, Feature, Weight, call
from qkern.ir.gates import GATES, Gate, expand


@dataclass(frozen=True)
class Template:
    """A circuit in which every angle is a number or a bare ``Feature(slot)``: a column of an angle matrix."""

    circuit: Circuit
    num_slots: int

    @property
    def num_qubits(self) -> int:
        return self.circuit.num_qubits

    def gates(self) -> Iterator[Gate]:
        """Every gate in order; ``gate.value(angles.T)`` is its angle in each row of ``angles``."""
        return self.circuit.gates()

    def without_directives(self) -> "Template":
        """The template as a simulator takes it: with no barriers or delays, and any measurements deferred."""
        circuit = deferred(self.circuit.without_directives())[0]
        return self if circuit is self.circuit else Template(circuit, self.num_slots)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, the same in every process."""
        text = json.dumps([self.num_slots, circuit_to_data(self.circuit)], check_circular=False)
        return hashlib.sha256(text.encode()).hexdigest()


def lower(circuit: Circuit) -> tuple[Template, AngleTable]:
    """Give each distinct expression a slot. The table computes the angle matrix from features and weights."""
    if computing := {name for name, kind in GATES.items() if _computes_angles(kind)}:
        # Such gates are expanded now, so that the angles of their parts get slots before an engine needs them.
        circuit = circuit.map_gates(lambda gate: expand([gate], keep=lambda part: part.name not in computing))
    slots: dict[Expr, Feature] = {}
    slotted = circuit.map_angles(lambda angle: slots.setdefault(angle, Feature(len(slots))))
    return Template(slotted, len(slots)), AngleTable(list(slots))


@cache
def _computes_angles(kind: GateKind) -> bool:
    """Whether ``expand`` turns a gate's angle into other expressions, such as half of it."""
    if not kind.is_rotation or kind.arity == 1 or kind.definition is None:
        return False
    parts = expand(kind.definition(Feature(0), *range(kind.arity)))
    return any(isinstance(part.angle, Expr) and part.slot is None for part in parts)


def circuit_to_data(circuit: Circuit) -> list[Any]:
    """A list of ``[name, qubits, operations]``: each distinct sub-circuit once, and ``circuit`` last."""
    positions: dict[Circuit, int] = {}
    table: list[Any] = []

    def operation(op: Operation) -> list[Any]:
        targets, controls = [*map(int, op.targets)], [*map(int, op.controls)] if op.controls else []
        if isinstance(op, Block):
            if op.circuit not in positions:
                positions[op.circuit] = add(op.circuit)
            return [positions[op.circuit], targets, controls, op.repeat]
        data = [op.name, targets, controls, _to_data(op.angle) if isinstance(op.angle, Expr) else op.angle]
        return data if op.bit is None and op.condition is None else [*data, _to_data(op.bit), _to_data(op.condition)]

    def add(part: Circuit) -> int:
        table.append([part.name, int(part.num_qubits), [*map(operation, part.operations)]])
        return len(table) - 1

    add(circuit)
    return table


def circuit_from_data(data: list[Any]) -> Circuit:
    """The inverse of ``circuit_to_data``."""
    parts: list[Circuit] = []

    def operation(what: str | int, targets: Any, controls: Any, last: Any, *classical: Any) -> Operation:
        if isinstance(what, int):
            return Block(parts[what], tuple(targets), tuple(controls), last)
        return Gate(what, tuple(targets), _from_data(last), tuple(controls), *map(_from_data, classical))

    for name, num_qubits, operations in data:
        parts.append(Circuit(num_qubits, [operation(*fields) for fields in operations], name))
    return parts[-1]


def _to_data(part: Expr | Condition | float | None) -> Any:
    """An angle, a classical bit or a condition as numbers and nested lists."""
    if isinstance(part, Call):
        return [part.function, *map(_to_data, part.args)]
    if isinstance(part, Feature | Weight):
        return ["x" if isinstance(part, Feature) else "w", int(part.index)]
    if isinstance(part, Condition):
        return [part.operator, [*map(_to_data, part.operands)], part.negated]
    return int(part) if isinstance(part, Integral) else part


def _from_data(data: Any) -> Any:
    match data:
        case ["x" | "w" as kind, int(index)]:
            return Feature(index) if kind == "x" else Weight(index)
        case ["bit" | "and" | "xor" as operator, operands, negated]:
            return Condition(operator, tuple(map(_from_data, operands)), negated)
        case [str(function), *args]:
            return call(function, *map(_from_data, args))
    return data
