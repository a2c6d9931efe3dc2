"""Text drawings of circuits."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from qkern.ir.expr import Call
from qkern.ir.gates import Gate

if TYPE_CHECKING:
    from qkern.ir.circuit import Circuit, Operation


def caption(operation: Operation) -> str:
    """The short text that stands for an operation in a drawing."""
    if not isinstance(operation, Gate):
        return f"[{operation.circuit.name}]" + (f"^{operation.repeat}" if operation.repeat != 1 else "")
    if operation.angle is None:
        return operation.name
    text = str(operation.angle)
    if isinstance(operation.angle, Call) and text.startswith("("):
        text = text[1:-1]
    text = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.3g}", text)
    return f"{operation.name}({text})"


def columns(circuit: Circuit) -> list[list[Operation]]:
    """The operations, each as far left as it goes without crossing another."""
    result: list[list[Operation]] = []
    free = [0] * circuit.num_qubits
    for operation in circuit.operations:
        low, high = min(operation.qubits), max(operation.qubits) + 1
        position = max(free[low:high])
        free[low:high] = [position + 1] * (high - low)
        if position == len(result):
            result.append([])
        result[position].append(operation)
    return result


def draw(circuit: Circuit) -> str:
    """One wire per qubit, ``*`` for a control and ``|`` between the qubits of an operation."""
    margin = len(f"q{circuit.num_qubits - 1}: ")
    lines = [("" if row % 2 else f"q{row // 2}:").ljust(margin) for row in range(2 * circuit.num_qubits - 1)]
    for column in columns(circuit):
        cells: dict[int, str] = {}
        for operation in column:
            cells |= dict.fromkeys(range(2 * min(operation.qubits), 2 * max(operation.qubits)), "|")
            cells |= {2 * qubit: "*" for qubit in operation.controls}
            cells |= {2 * qubit: caption(operation) for qubit in operation.targets}
        width = max(map(len, cells.values())) + 2
        lines = [line + cells.get(row, "").center(width, " " if row % 2 else "-") for row, line in enumerate(lines)]
    return "\n".join(line.rstrip() for line in lines)
