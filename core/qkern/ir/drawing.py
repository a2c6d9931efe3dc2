"""Text drawings of circuits."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from qkern.ir.gates import Gate


def columns(operations: Iterable[Any]) -> list[list[Any]]:
    """Gates and blocks, each as far left as it goes without crossing another, or one that shares a classical bit."""
    result: list[list[Any]] = []
    first_free: defaultdict[tuple[str, int], int] = defaultdict(int)
    for operation in operations:
        wires = [("qubit", qubit) for qubit in range(min(operation.qubits), max(operation.qubits) + 1)]
        wires += [("bit", bit) for bit in operation.bits] if isinstance(operation, Gate) else []
        position = max(first_free[wire] for wire in wires)
        first_free |= dict.fromkeys(wires, position + 1)
        if position == len(result):
            result.append([])
        result[position].append(operation)
    return result


def draw(operations: Iterable[Any], num_qubits: int) -> str:
    """One wire per qubit, ``*`` for a control, ``#`` for a barrier and ``|`` between the qubits of an operation."""
    margin = len(f"q{num_qubits - 1}: ")
    lines = [("" if row % 2 else f"q{row // 2}:").ljust(margin) for row in range(2 * num_qubits - 1)]
    for column in columns(operations):
        cells: dict[int, str] = {}
        for operation in column:
            cells |= dict.fromkeys(range(2 * min(operation.qubits), 2 * max(operation.qubits)), "|")
            cells |= {2 * qubit: "*" for qubit in operation.controls}
            cells |= {2 * qubit: operation.caption for qubit in operation.targets}
        width = max(map(len, cells.values())) + 2
        lines = [line + cells.get(row, "").center(width, " " if row % 2 else "-") for row, line in enumerate(lines)]
    return "\n".join(line.rstrip() for line in lines)
