"""Circuits as plain JSON data, for journals and saved models."""

from __future__ import annotations

from typing import Any

from qkern.ir.circuit import Block, Circuit, Operation
from qkern.ir.expr import Angle, Call, Feature, Weight, call
from qkern.ir.gates import Gate


def circuit_to_data(circuit: Circuit) -> list[Any]:
    """A list of ``[name, qubits, operations]``: each distinct sub-circuit once, and ``circuit`` last."""
    positions: dict[Circuit, int] = {}
    table: list[Any] = []

    def operation(op: Operation) -> list[Any]:
        wires = [list(map(int, op.targets)), list(map(int, op.controls))]
        if isinstance(op, Gate):
            return [op.name, *wires, _angle_to_data(op.angle)]
        return [position(op.circuit), *wires, op.repeat]

    def position(part: Circuit) -> int:
        if part not in positions:
            table.append([part.name, int(part.num_qubits), [operation(op) for op in part.operations]])
            positions[part] = len(table) - 1
        return positions[part]

    position(circuit)
    return table


def circuit_from_data(data: list[Any]) -> Circuit:
    """The inverse of ``circuit_to_data``."""
    parts: list[Circuit] = []
    for name, num_qubits, operations in data:
        built = [
            Gate(what, tuple(targets), None if last is None else _angle_from_data(last), tuple(controls))
            if isinstance(what, str)
            else Block(parts[what], tuple(targets), tuple(controls), last)
            for what, targets, controls, last in operations
        ]
        parts.append(Circuit(num_qubits, built, name))
    return parts[-1]


def _angle_to_data(angle: Angle | None) -> Any:
    if isinstance(angle, Call):
        return [angle.function, *map(_angle_to_data, angle.args)]
    if isinstance(angle, Feature | Weight):
        return ["x" if isinstance(angle, Feature) else "w", int(angle.index)]
    return angle


def _angle_from_data(data: Any) -> Angle:
    match data:
        case ["x", int(index)]:
            return Feature(index)
        case ["w", int(index)]:
            return Weight(index)
        case [str(function), *args]:
            return call(function, *map(_angle_from_data, args))
    return float(data)
