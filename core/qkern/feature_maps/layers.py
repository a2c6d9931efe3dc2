"""Building blocks that the feature maps share."""

from collections.abc import Sequence
from itertools import combinations, pairwise
from numbers import Integral
from typing import TypeAlias

from qkern.ir import Angle, Gate, gate

Entanglement: TypeAlias = str | Sequence[Sequence[int]]

_TO_Z_BASIS = {"X": "h", "Y": "sx"}


def whole_number(name: str, value: object, least: int = 1) -> int:
    """``value`` as an ``int``, or an error that names the parameter."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def qubit_groups(entanglement: Entanglement, num_qubits: int, size: int = 2) -> list[tuple[int, ...]]:
    """The groups of ``size`` qubits that interact, in the order that Qiskit gives them."""
    if not isinstance(entanglement, str):
        listed = [tuple(map(int, group)) for group in entanglement]
        for group in listed:
            if len(set(group)) != len(group) or not all(0 <= qubit < num_qubits for qubit in group):
                raise ValueError(f"entanglement lists {group}, which is not distinct qubits below {num_qubits}")
        if size > 1 and listed and all(len(group) != size for group in listed):
            raise ValueError(f"entanglement lists no group of {size} qubits")
        return [group for group in listed if len(group) == size] if size > 1 else [(q,) for q in range(num_qubits)]
    chain = [tuple(range(first, first + size)) for first in range(num_qubits - size + 1)]
    if entanglement == "linear":
        return chain
    if entanglement == "circular":
        starts = range(num_qubits - size + 1, num_qubits) if num_qubits > size else ()
        return [tuple((first + step) % num_qubits for step in range(size)) for first in starts] + chain
    if entanglement == "full":
        return list(combinations(range(num_qubits), size))
    raise ValueError(f"entanglement must be 'linear', 'circular', 'full' or a list of pairs, not {entanglement!r}")


def pauli_rotation(paulis: str, qubits: Sequence[int], angle: Angle) -> list[Gate]:
    """``exp(-i angle P / 2)``, where ``P`` has ``paulis[k]`` on ``qubits[k]``."""
    active = [(pauli, qubit) for pauli, qubit in zip(paulis, qubits, strict=True) if pauli != "I"]
    if not active:
        return []
    letters, wires = zip(*active, strict=True)
    if len(wires) <= 2 and len(set(letters)) == 1:
        return [gate("r" + "".join(letters).lower(), *wires, angle=angle)]
    into = [gate(_TO_Z_BASIS[pauli], qubit) for pauli, qubit in active if pauli != "Z"]
    into += [gate("cx", *pair) for pair in pairwise(wires[:-1])]
    return [*into, gate("rzz", *wires[-2:], angle=angle), *(g.inverse() for g in reversed(into))]
