"""The overlaps of chains and their gradient, in compiled code. Each ket meets a block of bras, one bra to a lane.

States come as the flattened values of ``Packed``. ``stages`` and ``terms`` are the tables of a ``Contraction``.
"""

from typing import Any

import numpy as np

from qkern_local.lanes import (
    conjugate,
    entry_in_place,
    inlined,
    load,
    load_one,
    plus_product,
    prefetch,
    store,
    total,
    zeros_like,
)
from qkern_local.mps.tensors import KETS, LANES, STRIDE


@inlined
def _factor(states: Any, place: int, side: int) -> Any:
    """An entry of one ket in every lane, or for side 1 the conjugate entries of a block of bras."""
    return conjugate(load(states, place)) if side else load_one(states, place)


@inlined
def _sums(length: int, at: int, sums: int, terms: Any, work: Any, places: Any, states: Any, side: int) -> None:
    source, target, site = places
    for number in range(1, sums + 1):
        value = load(work, source + terms[np.uint64(at)]) * _factor(states, site + terms[np.uint64(at + 1)], side)
        for term in range(1, length):
            x, y = terms[np.uint64(at + 2 * term)], terms[np.uint64(at + 2 * term + 1)]
            value = plus_product(value, load(work, source + x), _factor(states, site + y, side))
        store(work, target + number * STRIDE, value)
        at += 2 * length


@inlined
def _stage(stage: Any, terms: Any, work: Any, source: int, target: int, states: Any, start: int, side: int) -> None:
    """Contract the environment at ``source`` in ``work`` with a site tensor of the state that begins at ``start``."""
    at, sums, length, places = stage[1], stage[2], stage[3], (source, target, start + stage[0])
    # The lengths of the usual maps are spelt out, so that each gets a loop of its own with no inner one.
    if length == 1:
        _sums(1, at, sums, terms, work, places, states, side)
    elif length == 2:
        _sums(2, at, sums, terms, work, places, states, side)
    elif length == 4:
        _sums(4, at, sums, terms, work, places, states, side)
    else:
        _sums(length, at, sums, terms, work, places, states, side)


@entry_in_place
def overlaps(kets: Any, bras: Any, stages: Any, terms: Any, work: Any, symmetric: bool, share: Any, out: Any) -> None:
    """Fill the columns of ``out`` for the blocks of bras in ``range(*share)``.

    ``work`` is zeroed room for ``1 + KETS`` environments: the one between two stages, and then that of each ket.
    """
    (rows, columns), room = out.shape, len(work) // (1 + KETS)
    for block in range(*share):
        bra, stop = block * (len(bras) // share[1]), min(rows, (block + 1) * LANES) if symmetric else rows
        for top in range(0, stop, KETS):
            count, ket = min(KETS, stop - top), top // LANES * (len(kets) // -(-rows // LANES)) + top % LANES
            for k in range(count):
                for lane in range(STRIDE):
                    work[(1 + k) * room + STRIDE + lane] = lane < LANES
            for at in range(0, len(stages), 2):
                # A long chain outgrows the cache, so each ket prefetches a part of the next site's tensor.
                ahead = stages[min(at + 2, len(stages) - 1), 0] - stages[at + 1, 0]
                for k in range(count):
                    for line in range(ahead + k * ahead // KETS, ahead + (k + 1) * ahead // KETS, LANES):
                        prefetch(kets, ket + stages[at, 0] + line)
                        prefetch(bras, bra + stages[at + 1, 0] + line)
                        prefetch(bras, bra + stages[at + 1, 0] + line + LANES // 2)
                    _stage(stages[at], terms, work, (1 + k) * room, 0, kets, ket + k, 0)
                    _stage(stages[at + 1], terms, work, 0, (1 + k) * room, bras, bra, 1)
            for k in range(count):
                for lane in range(min(LANES, columns - block * LANES)):
                    row, column, place = top + k, block * LANES + lane, (1 + k) * room + STRIDE + lane
                    if not symmetric or row <= column:
                        out[row, column] = min(work[place] ** 2 + work[place + LANES] ** 2, 1.0)
                    if symmetric and row < column:
                        out[column, row] = out[row, column]


@entry_in_place
def gradients(kets: Any, bras: Any, stages: Any, terms: Any, work: Any, weights: Any, share: Any, out: Any) -> None:
    """Run each contraction forwards and then backwards, for the kets in ``range(*share)``.

    ``out`` adds up the derivatives in the kets' and in the bras' values. ``work`` starts as zeros: a tape of every
    stage's result, room for the derivatives in two stages' results, and those in the present ket, by lane.
    """
    (tape, slopes, ket_slopes), (by_ket, by_bra), columns = work, out, weights.shape[1]
    zero, blocks = zeros_like(load(tape, 0)), -(-columns // LANES)
    tape[STRIDE : STRIDE + LANES] = 1
    for row in range(*share):
        ket = row // LANES * len(ket_slopes) + row % LANES
        for block in range(blocks):
            if not weights[row, block * LANES : (block + 1) * LANES].any():
                continue
            bra, source, target = block * (len(bras) // blocks), 0, 2 * STRIDE
            for at in range(len(stages)):
                _stage(
                    stages[at], terms, tape, source, target, bras if at & 1 else kets, bra if at & 1 else ket, at & 1
                )
                source, target = target, target + (1 + stages[at, 2]) * STRIDE
            after, before = 0, len(slopes) // 2
            for lane in range(LANES):
                weight = weights[row, block * LANES + lane] if block * LANES + lane < columns else 0.0
                slopes[STRIDE + lane] = weight * tape[source + STRIDE + lane]
                slopes[STRIDE + LANES + lane] = -weight * tape[source + STRIDE + LANES + lane]
            for at in range(len(stages) - 1, -1, -1):
                states, start, found, first = (bras, bra, by_bra, bra) if at & 1 else (kets, ket, ket_slopes, 0)
                length, term = (1 + (stages[at - 1, 2] if at else 1)) * STRIDE, stages[at, 1]
                source -= length
                for place in range(before, before + length, STRIDE):
                    store(slopes, place, zero)
                for number in range(1, stages[at, 2] + 1):
                    slope = load(slopes, after + number * STRIDE)
                    for _ in range(stages[at, 3]):
                        x, y = terms[np.uint64(term)], stages[at, 0] + terms[np.uint64(term + 1)]
                        factor, earlier = _factor(states, start + y, at & 1), load(tape, source + x)
                        store(slopes, before + x, plus_product(load(slopes, before + x), slope, factor))
                        store(found, first + y, plus_product(load(found, first + y), slope, earlier))
                        term += 2
                after, before = before, after
        for place in range(0, len(ket_slopes), STRIDE):
            summed = total(load(ket_slopes, place))
            by_ket[ket + place] += summed.real
            by_ket[ket + place + LANES] -= summed.imag
            store(ket_slopes, place, zero)
