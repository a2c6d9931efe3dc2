"""The compiled interpreter of the instructions that ``instructions.py`` describes, and measurements of states.

A ``span`` is the arguments of a ``range`` of amplitudes. Its step is a power of two that fits the cache, and every
observable is measured on one step before the next is read.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from qkern_local.lanes import (
    choose,
    conjugate,
    entry,
    entry_in_place,
    inlined,
    inner,
    lane_count,
    load,
    mix,
    parity,
    partner,
    plus_product,
    spread,
    store,
    total,
    widen,
    zeros_like,
)
from qkern_local.statevector.instructions import ALL_LANES, GATE, LOOP, PHASES, PRODUCT

# The lanes in which qubit 0, 1, 2 or 3 is set.
_SET = (0xAAAA, 0xCCCC, 0xF0F0, 0xFF00)
# Sampling adds up probabilities in runs of this many, and looks inside only those that a shot falls in.
_RUN = 32
# A matrix takes half the work if it is real, or has ones on its diagonal, or has ones off it.
_REAL, _UNIT, _CROSSED, _COMPLEX = range(4)


@inner
def _product(state: Any, start: int, first: int, bits: int, matrices: Any, chains: Any) -> None:
    """The block of a product state that begins at amplitude ``first``, written from ``start`` by doubling."""
    vector = lane_count(state)
    seed = spread(matrices[0])
    for qubit in range(len(chains)):
        zero, one = spread(matrices[chains[qubit]]), spread(matrices[chains[qubit] + 2])
        if 1 << qubit < vector:
            seed = seed * choose(_SET[qubit], one, zero)
        elif qubit >= bits:
            seed = seed * choose(-(first >> qubit & 1), one, zero)
    store(state, start, seed)
    for qubit in range(trailing_zeros(vector), bits):
        zero, one = spread(matrices[chains[qubit]]), spread(matrices[chains[qubit] + 2])
        for index in range(start, start + (1 << qubit), vector):
            value = load(state, index)
            store(state, index, value * zero)
            store(state, index + (1 << qubit), value * one)


@inner
def _phase_table(table: Any, start: int, turns: Any, one: Any, data: Any, op: Any) -> None:
    """The phase factor of each amplitude in one block, by the transform that ``Instructions._doubling`` describes."""
    vector = lane_count(table)
    for at in range(op[1], op[2]):
        store(table, data[at], one)
    for at in range(op[2], op[3], 4):
        seed, turn = data[at], spread(turns[data[at + 3]])
        backwards = data[at + 1] ^ -parity(start & data[at + 2])
        store(table, seed, load(table, seed) * choose(backwards, conjugate(turn), turn))
    for at in range(op[3], op[4], 3):
        size, seeded = data[at + 1], data[at + 2]
        for index in range(data[at], data[at] + size, vector):
            lower = load(table, index)
            if seeded:
                upper = load(table, index + size)
                store(table, index, lower * upper)
                lower = lower * conjugate(upper)
            store(table, index + size, lower)


@inlined
def _exchanged(value: Any, flips: int) -> Any:
    """Lane ``k ^ flips`` in lane ``k``. Bits of ``flips`` beyond the vector are ignored."""
    if flips & 1:
        value = partner(value, 1)
    if flips & 2:
        value = partner(value, 2)
    if flips & 4:
        value = partner(value, 4)
    return partner(value, 8) if flips & 8 else value


@inlined
def _gate_within_vectors(state: Any, start: int, size: int, controls: int, form: int, matrix: Any, qubit: int) -> None:
    vector, free = lane_count(state), 0
    own, other = choose(_SET[qubit], matrix[3], matrix[0]), choose(_SET[qubit], matrix[2], matrix[1])
    while free < size:
        x = load(state, start + free)
        y = _exchanged(x, 1 << qubit)
        if form == _UNIT:
            x = plus_product(x, other, y)
        elif form == _CROSSED:
            x = plus_product(y, own, x)
        else:
            x = mix(True, own, x, other, y) if form == _REAL else mix(False, own, x, other, y)
        store(state, start + free, x)
        free = (free + (controls + vector)) & ~controls


@inlined
def _gate_between_vectors(state: Any, start: int, size: int, controls: int, form: int, matrix: Any, bit: int) -> None:
    (a, b, c, d), vector, fixed, free = matrix, lane_count(state), controls | bit, 0
    while free < size:
        x, y = load(state, start + free), load(state, start + bit + free)
        if form == _UNIT:
            x, y = plus_product(x, b, y), plus_product(y, c, x)
        elif form == _CROSSED:
            x, y = plus_product(y, a, x), plus_product(x, d, y)
        elif form == _REAL:
            x, y = mix(True, a, x, b, y), mix(True, c, x, d, y)
        else:
            x, y = mix(False, a, x, b, y), mix(False, c, x, d, y)
        store(state, start + free, x)
        store(state, start + bit + free, y)
        free = (free + (fixed + vector)) & ~fixed


@inlined
def _gate_of_form(state: Any, start: int, size: int, controls: int, form: int, matrix: Any, target: int) -> None:
    """Each call has constant arguments, so that it is compiled to a loop with no branch."""
    if target >= lane_count(state):
        _gate_between_vectors(state, start, size, controls, form, matrix, target)
    elif target == 1:
        _gate_within_vectors(state, start, size, controls, form, matrix, np.int64(0))
    elif target == 2:
        _gate_within_vectors(state, start, size, controls, form, matrix, np.int64(1))
    elif target == 4:
        _gate_within_vectors(state, start, size, controls, form, matrix, np.int64(2))
    else:
        _gate_within_vectors(state, start, size, controls, form, matrix, np.int64(3))


@inner
def _gate(state: Any, start: int, size: int, matrices: Any, op: Any) -> None:
    """A gate on the vectors that its controls select."""
    controls, lanes, at, target = op[1] & (size - 1), op[2], op[3], op[4]
    a, b, c, d = matrices[at], matrices[at + 1], matrices[at + 2], matrices[at + 3]
    one, zero = spread(matrices[0]), spread(matrices[1])
    upper_row = choose(lanes, spread(a), one), choose(lanes, spread(b), zero)
    matrix = (*upper_row, choose(lanes, spread(c), zero), choose(lanes, spread(d), one))
    if a.imag == b.imag == c.imag == d.imag == 0:
        _gate_of_form(state, start + controls, size, controls, np.int64(_REAL), matrix, target)
    elif lanes == ALL_LANES and a == d == 1:
        _gate_of_form(state, start + controls, size, controls, np.int64(_UNIT), matrix, target)
    elif lanes == ALL_LANES and b == c == 1:
        _gate_of_form(state, start + controls, size, controls, np.int64(_CROSSED), matrix, target)
    else:
        _gate_of_form(state, start + controls, size, controls, np.int64(_COMPLEX), matrix, target)


@inner
def _scale(state: Any, start: int, size: int, controls: int, factor: Any) -> None:
    """Multiply the vectors that the controls select."""
    vector, free = lane_count(state), 0
    while free < size:
        store(state, start + controls + free, load(state, start + controls + free) * factor)
        free = (free + (controls + vector)) & ~controls


@inner
def _origin(number: int, tile: int) -> int:
    """The first amplitude of a tile: the bits of its ``number``, moved to the qubits that are not in ``tile``."""
    origin, bit = 0, 1
    while number:
        if not tile & bit:
            origin, number = origin | bit * (number & 1), number >> 1
        bit <<= 1
    return origin


@inner
def _copy_tile(state: Any, origin: int, tile: int, buffer: Any, size: int, back: bool) -> None:
    """Gather a tile's amplitudes into a buffer, or with ``back`` return them to the state."""
    vector = lane_count(state)
    vectors, offset = tile & -vector, 0
    for index in range(0, size, vector):
        if back:
            store(state, origin + offset, load(buffer, index))
        else:
            store(buffer, index, load(state, origin + offset))
        offset = (offset - vectors) & vectors


@inner
def _interpret(state: Any, base: int, width: int, number: int, code: Any, data: Any, row: Any, work: Any) -> None:
    """Run the code on tile ``number``, whose ``2**width`` amplitudes lie in ``state`` from ``base``."""
    vector = lane_count(state)
    (matrices, turns), (table, buffer, laps, bits) = row, work
    held_table, at = -1, 0
    size, blocks = 1 << bits, 1 << (width - bits)
    while at < len(code):
        if code[at, 0] == LOOP:
            laps[at] = (laps[at] + 1) % code[at, 2]
            at = code[at, 1] if laps[at] else at + 1
            continue
        end, tile = code[at, 1], code[at, 2]
        for block_number in range(blocks):
            first, origin = (number * blocks + block_number) << bits, base + _origin(block_number, tile)
            block, start = (state, origin) if tile < size else (buffer, 0)
            if tile >= size:
                _copy_tile(state, origin, tile, buffer, size, np.bool_(False))
            for position in range(at + 1, end):
                op = code[position]
                if op[0] == PRODUCT:
                    _product(block, start, first, bits, matrices, data[op[1] : op[2]])
                elif op[0] == PHASES:
                    if blocks > 1 or held_table != op[1]:
                        _phase_table(table, first, turns, spread(matrices[0]), data, op)
                        held_table = op[1]
                    for index in range(0, size, vector):
                        store(block, start + index, load(block, start + index) * load(table, index))
                elif (first ^ op[1]) & op[1] < size:  # the controls outside the block are set
                    if op[0] == GATE:
                        _gate(block, start, size, matrices, op)
                    else:
                        factor = choose(op[2], spread(turns[op[3]]), spread(matrices[0]))
                        _scale(block, start, size, op[1] & (size - 1), factor)
            if tile >= size:
                _copy_tile(state, origin, tile, buffer, size, np.bool_(True))
        at = end


@entry_in_place
def run(states: Any, tiles: Any, code: Any, data: Any, matrices: Any, turns: Any, buffer: Any, work: Any) -> None:
    """Run ``code`` in place on some tiles of each of ``states``. Every row of ``matrices`` opens with the identity.

    ``tiles`` holds the mask of a tile's qubits, how many they are, and the range of the tiles to do.
    """
    tile, width, first, last = tiles
    size = 1 << width
    for row in range(len(states)):
        for number in range(first, last):
            origin = _origin(number, tile)
            state, base = (states[row], origin) if tile < size else (buffer, 0)
            if tile >= size:
                _copy_tile(states[row], origin, tile, buffer, size, np.bool_(False))
            _interpret(state, base, width, number, code, data, (matrices[row], turns[row]), work)
            if tile >= size:
                _copy_tile(states[row], origin, tile, buffer, size, np.bool_(True))


@entry_in_place
def couple(bras: Any, kets: Any, span: Any, qubits: Any, controls: int, lanes: int, out: Any) -> None:
    """Add ``<bra| |a><b| |ket>`` on ``qubits[k]`` to ``out[row, k, a, b]``, within the controls and the ``span``."""
    for row in range(len(kets)):
        for first in range(*span):
            for k in range(len(qubits)):
                _couple(bras[row], kets[row], first, first + span[2], qubits[k], controls, lanes, out[row, k])


@inner
def _couple(bra: Any, ket: Any, first: int, last: int, qubit: int, controls: int, lanes: int, found: Any) -> None:
    vector = lane_count(bra)
    zero = aa = ab = ba = bb = zeros_like(widen(load(ket, 0)))
    target = (1 << qubit) & -vector
    fixed, free = controls | target, first
    while free < last and not first & fixed:
        index = controls + free
        p, x = conjugate(widen(load(bra, index))), widen(load(ket, index))
        if target:
            q, y = conjugate(widen(load(bra, index + target))), widen(load(ket, index + target))
            ba, bb = ba + q * x, bb + q * y
        else:
            y = _exchanged(x, 1 << qubit)
        aa, ab = aa + p * x, ab + p * y
        free = (free + (fixed + vector)) & ~fixed
    upper = lower = lanes
    if not target:
        ba, bb, upper, lower = ab, aa, lanes & ~_SET[qubit], lanes & _SET[qubit]
    found[0, 0] += total(choose(upper, aa, zero))
    found[0, 1] += total(choose(upper, ab, zero))
    found[1, 0] += total(choose(lower, ba, zero))
    found[1, 1] += total(choose(lower, bb, zero))


@inner
def _flipped(state: Any, index: int, flips: int) -> Any:
    """The amplitudes at ``index ^ flips``, for a vector of indices from ``index``."""
    vector = lane_count(state)
    return _exchanged(load(state, index ^ (flips & -vector)), flips)


@entry_in_place
def measure_paulis(states: Any, span: Any, paulis: Any, out: Any) -> None:
    """Add ``<state| Z^signs X^flips |state>`` to ``out[row, k]``. Only the real part after ``y_phases`` is right."""
    vector = lane_count(states)
    for row in range(len(states)):
        state = states[row]
        for first in range(*span):
            for k in range(len(paulis)):
                flips, signs, lanes = paulis[k, 0], paulis[k, 1], paulis[k, 2]
                # Amplitudes that the string exchanges give equal terms, so one of each pair is enough.
                high = flips & -vector
                fixed, index = high & -high, first
                even = odd = zeros_like(widen(load(state, 0)))
                while index < first + span[2] and not first & fixed:
                    term = widen(conjugate(load(state, index)) * _flipped(state, index, flips))
                    if parity(index & signs):
                        odd = odd + term
                    else:
                        even = even + term
                    index = (index + (fixed + vector)) & ~fixed
                out[row, k] += (total(choose(lanes, odd, even)) - total(choose(lanes, even, odd))) * (2 if fixed else 1)


@entry_in_place
def add_paulis(states: Any, span: Any, paulis: Any, factors: Any, out: Any) -> None:
    """Write the sum over the strings of ``factors[row, k] Z^signs X^flips |state>`` into a span of ``out[row]``."""
    vector = lane_count(states)
    for row in range(len(states)):
        state, target = states[row], out[row]
        for first in range(*span):
            target[:, first : first + span[2]] = 0
            for k in range(len(paulis)):
                flips, signs, lanes = paulis[k, 0], paulis[k, 1], paulis[k, 2]
                plus, minus = spread(factors[row, k]), spread(-factors[row, k])
                even, odd = choose(lanes, minus, plus), choose(lanes, plus, minus)
                for index in range(first, first + span[2], vector):
                    factor = odd if parity(index & signs) else even
                    store(target, index, load(target, index) + factor * _flipped(state, index, flips))


@entry
def quantiles(states: Any, width: int, fractions: Any, out: Any) -> None:
    """For each row's ascending ``fractions``, the basis state at which the running total of probability passes it."""
    vector = lane_count(states)
    run = min(_RUN, 1 << width)
    totals = np.zeros(1 + (1 << width) // run)
    for row in range(len(states)):
        state = states[row]
        for number in range(len(totals) - 1):
            squares = conjugate(load(state, number * run)) * load(state, number * run)
            for index in range(number * run + vector, (number + 1) * run, vector):
                squares = squares + conjugate(load(state, index)) * load(state, index)
            totals[number + 1] = totals[number] + total(squares).real
        number = 0
        for shot in range(fractions.shape[1]):
            point = fractions[row, shot] * totals[-1]
            while number < len(totals) - 2 and totals[number + 1] <= point:
                number += 1
            running, found = totals[number], np.int64(number * run)
            for place in range(np.uint64(found), np.uint64(found + run)):
                square = state[0, place] * state[0, place] + state[1, place] * state[1, place]
                # Rounding must not choose a state that has no probability.
                found = np.int64(place) if square > 0 and running <= point else found
                running += square
            out[row, shot] = found
