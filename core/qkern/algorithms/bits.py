"""Integers in registers, least significant bit first, and the gates that load and test them."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from qkern.ir import Angle, Expr, Gate, Operation, gate, undo
from qkern.ir.arrays import Ints


def index_width(size: int) -> int:
    """The qubits needed to count from 0 to ``size - 1``."""
    return max(1, (int(size) - 1).bit_length())


def registers(*widths: int) -> list[tuple[int, ...]]:
    """Consecutive registers of these widths, from qubit 0."""
    return [tuple(range(start, stop)) for start, stop in pairwise(accumulate(widths, initial=0))]


def to_bits(values: ArrayLike, width: int) -> Ints:
    """The bits of each value, along a new last axis.

    >>> to_bits(6, 4)
    array([0, 1, 1, 0])
    """
    return np.asarray(values, dtype=np.int64)[..., None] >> np.arange(width) & 1


def from_bits(bits: Ints) -> Ints:
    """The inverse of ``to_bits``."""
    return np.asarray(bits @ (1 << np.arange(bits.shape[-1])))


def load_bits(bits: Iterable[Angle], qubits: Iterable[int], controls: tuple[int, ...] = ()) -> list[Gate]:
    """Flip each qubit whose bit is 1. A symbolic bit ``b`` is ``rx(b * pi)``, so unload it with the inverse gates."""
    return [
        Gate("rx", (qubit,), math.pi * bit, controls) if isinstance(bit, Expr) else Gate("x", (qubit,), None, controls)
        for bit, qubit in zip(bits, qubits, strict=True)
        if isinstance(bit, Expr) or bit
    ]


def phase_on_ones(qubits: Sequence[int], phase: float) -> Gate:
    """A phase on the state in which all ``qubits`` are 1. A sign is a Z, which costs a device half as much."""
    return gate("mcz", *qubits) if phase == math.pi else gate("mcp", *qubits, angle=phase)


def phase_on_value(bits: Iterable[Angle], qubits: Sequence[int], phase: float) -> list[Operation]:
    """A phase on the state in which ``qubits`` hold ``bits``."""
    flips = load_bits([1 - bit for bit in bits], qubits)
    return [*flips, phase_on_ones(qubits, phase), *undo(flips)]
