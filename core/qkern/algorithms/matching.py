"""String matching after Niroula and Nam (npj Quantum Information 7, 37), for texts and images."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from qkern.algorithms.bits import index_width, load_bits, phase_on_value, registers, to_bits
from qkern.algorithms.grover import amplify, uniform
from qkern.errors import TooLargeError
from qkern.ir import Circuit, Feature, Gate, Operation, gate, undo
from qkern.ir.arrays import Ints
from qkern.ir.circuit import ORACLE

MAX_TEXT_SIZE = 1 << 28
"""The most positions, rounded up to a power of two on each axis, times qubits of text: the bits that are simulated."""
# Each copy of a control qubit controls this many swaps: the depth stays logarithmic, and short texts need no copies.
_SWAPS_PER_COPY = 4


def controlled_shift(shape: int | Sequence[int], symbol_width: int = 1) -> Circuit:
    """``|k>|t_0 t_1 ...> -> |k>|t_k t_(k+1) ...>``, cyclically along each axis, in depth ``O(log^2 N)``.

    The qubits are one index register per axis, the symbols in row-major order, and clean work qubits. Each index
    qubit is fanned out to the work qubits by a tree, and then controls a cyclic shift made of two layers of swaps.
    """
    return _shift(tuple(np.atleast_1d(shape).tolist()), symbol_width)


@lru_cache(maxsize=4)
def _shift(lengths: tuple[int, ...], symbol_width: int) -> Circuit:
    num_cells = math.prod(lengths) * symbol_width
    if num_cells << sum(map(index_width, lengths)) > MAX_TEXT_SIZE:
        longest = max(min(1 << width, (MAX_TEXT_SIZE >> width) // symbol_width) for width in range(28))
        raise TooLargeError(
            f"a text of {' x '.join(f'{length:,}' for length in lengths)} symbols is too large for string matching: "
            f"at {symbol_width} qubit(s) a symbol, the limit is {longest:,} symbols, with each side of an image "
            "rounded up to a power of two; cut it into smaller pieces that overlap by the size of the pattern"
        )
    num_copies = max(1, math.ceil(num_cells // 2 / _SWAPS_PER_COPY))
    *indices, text, work = registers(*map(index_width, lengths), num_cells, num_copies - 1)
    cells = np.reshape(text, (*lengths, symbol_width))
    gates: list[Gate] = []
    for axis, (index, length) in enumerate(zip(indices, lengths, strict=True)):
        for bit, control in enumerate(index):
            copies = (control, *work)
            tree = [gate("cx", copies[k - (1 << k.bit_length() - 1)], copies[k]) for k in range(1, num_copies)]
            gates += tree
            for mirror in 1 << bit, 0:  # two reflections make a cyclic shift
                images = cells.take((mirror - np.arange(length)) % length, axis=axis)
                pairs = zip(cells[cells < images].tolist(), images[cells < images].tolist(), strict=True)
                gates += [Gate("swap", pair, None, (copies[k % num_copies],)) for k, pair in enumerate(pairs)]
            gates += reversed(tree)
    return Circuit(text[-1] + num_copies, gates, "shift")


def string_matching(
    pattern: Ints | Sequence[int],
    shape: int | Sequence[int],
    *,
    symbol_width: int = 1,
    wrap: bool = False,
    num_marked: int = 1,
    exact: bool = True,
) -> Circuit:
    """A circuit that leaves the position of ``pattern`` in its first qubits, one register per axis.

    The text is data: the features are the bits of its symbols, in row-major order. The text and the pattern stay
    loaded in the qubits that follow, unentangled, and the inverse circuit clears them.

    Args:
        pattern: Symbol codes below ``2^symbol_width``, with as many axes as the text.
        shape: The length of the text, or the shape of the image.
        symbol_width: Qubits per symbol.
        wrap: Whether a match may run over the end of the text and go on at its start.
        num_marked: How many matches the number of iterations is chosen for.
        exact: ``False`` gives plain amplitude amplification.

    >>> from qkern.testing import simulate
    >>> state = simulate(string_matching([1, 1], 4).bind([0, 0, 1, 1]))
    >>> int(abs(state).argmax()) % 4
    2
    """
    symbols, lengths = np.asarray(pattern), [int(length) for length in np.atleast_1d(shape)]
    if symbols.ndim != len(lengths) or not symbols.size or np.greater(symbols.shape, lengths).any():
        raise ValueError(f"a pattern of shape {symbols.shape} does not fit a text of shape {tuple(lengths)}")
    if not np.isin(symbols, np.arange(1 << symbol_width)).all():
        raise ValueError(f"the pattern's symbols must be whole numbers from 0 to {(1 << symbol_width) - 1}")
    shift = controlled_shift(lengths, symbol_width)
    *indices, text = registers(*map(index_width, lengths), math.prod(lengths) * symbol_width)
    width = shift.num_qubits + symbols.size * symbol_width
    difference = range(shift.num_qubits, width)
    window = np.reshape(text, (*lengths, symbol_width))[tuple(map(slice, symbols.shape))].ravel().tolist()
    compare: list[Operation] = [shift.on(range(shift.num_qubits))]
    compare += [gate("cx", *pair) for pair in zip(window, difference, strict=True)]
    starts = [length if wrap else length - extent + 1 for length, extent in zip(lengths, symbols.shape, strict=True)]

    def oracle(phase: float) -> Circuit:
        marks: list[Operation] = []
        for prefixes in product(*map(_prefixes_below, starts, indices)):
            wanted = dict.fromkeys(difference, 0) | {qubit: bit for each in prefixes for qubit, bit in each.items()}
            marks += phase_on_value(wanted.values(), list(wanted), phase)
        return Circuit(width, [*compare, *marks, *undo(compare)], ORACLE)

    search = amplify(uniform(text[0]), oracle, num_marked / (1 << text[0]), exact=exact)
    load = load_bits(map(Feature, range(len(text))), text)
    load += load_bits(to_bits(symbols, symbol_width).ravel().tolist(), difference)
    return Circuit(width, [*load, *search.operations], "search")


def _prefixes_below(bound: int, register: tuple[int, ...]) -> list[dict[int, int]]:
    """Disjoint settings of the high qubits of a register that together say that it holds less than ``bound``."""
    width = len(register)
    if bound == 1 << width:
        return [{}]
    return [
        {register[bit]: int(bit > low and bound >> bit & 1) for bit in range(low, width)}
        for low in range(width)
        if bound >> low & 1
    ]
