"""Adders that add their second register to their first, and the interval states that are made with them."""

import math
from collections.abc import Sequence

from qkern.algorithms.bits import load_bits, registers, to_bits
from qkern.ir import Angle, Circuit, Operation, gate, undo


def increment_adder(width: int) -> Circuit:
    """``|i>|j> -> |i + j mod 2^width>|j>`` as in Muser et al., Figure 5: one controlled increment per bit of ``j``.

    >>> increment_adder(3).gate_counts()
    Counter({'cx': 3, 'ccx': 2, 'mcx': 1})
    """
    total, addend = registers(width, width)
    steps = [(low, high) for low in range(width) for high in reversed(range(low, width))]
    return Circuit(2 * width, [gate("mcx", addend[low], *total[low : high + 1]) for low, high in steps], "add")


def adder(width: int) -> Circuit:
    """The same sum with ``2 * width - 3`` Toffoli gates and no ancilla: the ripple adder of Takahashi and others.

    >>> adder(10).gate_counts()["ccx"]
    17
    """
    total, addend = registers(width, width)
    low_bits = [_carrying_adder(width - 1).on([*total[:-1], *addend[:-1], total[-1]])] if width > 1 else []
    return Circuit(2 * width, [*low_bits, gate("cx", addend[-1], total[-1])], "add")


def modular_adder(width: int, modulus: int | Sequence[Angle]) -> Circuit:
    """``|i>|j> -> |i + j mod modulus>|j>`` for ``i, j < modulus``, followed by ``width + 1`` clean work qubits.

    A modulus that varies with the sample is given as the ``width`` symbolic bits of ``2^width - modulus``.
    """
    if not isinstance(modulus, Sequence):
        if not 1 <= modulus <= 1 << width:
            raise ValueError(f"{width} qubits hold a modulus from 1 to {1 << width}, not {modulus}")
        modulus = to_bits((1 << width) - modulus, width).tolist()
    total, addend, gap, (wrapped,) = registers(width, width, width, 1)
    carrying, plain = _carrying_adder(width), adder(width)
    clear_gap_if_wrapped = undo(load_bits(modulus, gap, (wrapped,)))
    operations: list[Operation] = [
        # ``gap`` is 2^width - modulus. Adding it overflows just where the sum reaches the modulus.
        carrying.on([*total, *addend, wrapped]),
        *load_bits(modulus, gap),
        carrying.on([*total, *gap, wrapped]),
        *clear_gap_if_wrapped,
        plain.inverse().on([*total, *gap]),
        gate("x", wrapped),
        *clear_gap_if_wrapped,
        gate("x", wrapped),
        # The sum wrapped just where it is now less than the addend.
        carrying.inverse().on([*total, *addend, wrapped]),
        plain.on([*total, *addend]),
    ]
    return Circuit(3 * width + 1, operations, "add_modulo")


def _carrying_adder(width: int) -> Circuit:
    """Adds modulo ``2^width`` and flips one last qubit on overflow. The carries are kept in the addend's qubits."""
    total, chain = registers(width, width + 1)
    gates = [gate("cx", chain[i], total[i]) for i in range(1, width)]
    gates += [gate("cx", chain[i], chain[i + 1]) for i in range(width - 1, 0, -1)]
    gates += [gate("ccx", chain[i], total[i], chain[i + 1]) for i in range(width)]
    for i in range(width - 1, 0, -1):
        gates += [gate("cx", chain[i], total[i]), gate("ccx", chain[i - 1], total[i - 1], chain[i])]
    gates += [gate("cx", chain[i], chain[i + 1]) for i in range(1, width - 1)]
    gates += [gate("cx", chain[i], total[i]) for i in range(width)]
    return Circuit(2 * width + 1, gates, "add_with_carry")


def interval_state(
    search: Circuit, widths: Sequence[int], intervals: Sequence[int], moduli: Sequence[int | Sequence[Angle]]
) -> Circuit:
    """The uniform state over ``intervals`` positions, starting from the one that a search finds.

    The search's result is added to a uniform superposition, and the search is then undone. The state is in the first
    qubits, one register per axis. All others end in 0 if the search is exact. See Muser et al., Figures 3 and 4.

    Args:
        search: Leaves one position in its first qubits, in registers of the given ``widths``.
        widths: Qubits per axis.
        intervals: A power of two for each axis, at most half its length.
        moduli: The length of each axis, at which its interval wraps around, in either form of ``modular_adder``.
    """
    uneven = [width for width, modulus in zip(widths, moduli, strict=True) if modulus != 1 << width]
    *outputs, searched, work = registers(*widths, search.num_qubits, max(uneven, default=-1) + 1)
    spread: list[Operation] = []
    additions: list[Operation] = []
    for output, interval, modulus in zip(outputs, intervals, moduli, strict=True):
        width, found = len(output), [searched[qubit] for qubit in output]
        spread += [gate("h", qubit) for qubit in output[: interval.bit_length() - 1]]
        if interval == 1:
            additions += [gate("cx", *pair) for pair in zip(found, output, strict=True)]
        elif modulus != 1 << width:
            additions.append(modular_adder(width, modulus).on([*output, *found, *work[: width + 1]]))
        else:
            additions.append((_add_to_pair() if width == 2 else adder(width)).on([*output, *found]))
    operations = [*spread, search.on(searched), *additions, search.inverse().on(searched)]
    return Circuit(searched[-1] + 1 + len(work), operations, "interval_state")


def _add_to_pair() -> Circuit:
    """Adds two bits to ``|0> + |1>`` with four CX instead of eight, for the size that fits today's devices.

    The low bit is uniform before and after, so only the carry is computed; and as that lands on a 0, a Toffoli
    gate that is right up to signs will do.
    """
    low, high, addend_low, addend_high = range(4)
    left, right = (gate("ry", high, angle=sign * math.pi / 4) for sign in (1, -1))
    outer, inner = gate("cx", low, high), gate("cx", addend_low, high)
    carry = [gate("x", low), left, outer, left, inner, right, outer, right, gate("x", low)]
    return Circuit(4, [*carry, gate("cx", addend_high, high)], "add")
