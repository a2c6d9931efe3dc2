"""Runs contractions on the CPU with Numba, eight rows at a time in vector registers."""

from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.memory import aligned, aligned_zeros
from qkern.numerics.threads import map_tasks
from qkern_local.lanes import LANES, conjugate, entry_in_place, load, store
from qkern_local.lightcone.contraction import Contraction
from qkern_local.lightcone.schedule import Batch

# Reading or writing an entry takes about as long as this many multiplications.
_ENTRY_COST = 1

_encoded: WeakKeyDictionary[Contraction, tuple[int, tuple[Ints, Ints, Ints]]] = WeakKeyDictionary()


def contract(batches: list[Batch], values: Complexes, num_targets: int, threads: int = 1) -> Complexes:
    """The sums that the batches add to their targets, for each row of ``values``. The threads share the cones."""
    rows, blocks = len(values), -(-len(values) // LANES)
    padded = np.pad(values, ((0, -rows % LANES), (0, 0))) if rows % LANES else values
    given = aligned(blocks, 2, values.shape[1], LANES)
    given[:] = np.ascontiguousarray(padded).view(float).reshape(blocks, LANES, -1, 2).transpose(0, 3, 2, 1)
    for contraction, _, _ in batches:
        if contraction not in _encoded:
            _encoded[contraction] = _encode(contraction.regrouped(_ENTRY_COST))

    def run(first: int) -> Floats:
        found = aligned_zeros(blocks, 2, num_targets * LANES)
        buffer = aligned(2, LANES * (1 | max(_encoded[batch.contraction][0] for batch in batches)))
        for contraction, sources, targets in batches:
            cones = sources, targets, first, threads
            _run(given.reshape(blocks, 2, -1), found, buffer, cones, *_encoded[contraction][1])
            first = (first - len(sources)) % threads
        return found

    sums = reduce(np.add, map_tasks(run, range(threads), threads)).reshape(blocks, 2, num_targets, LANES)
    return np.ascontiguousarray(sums.transpose(0, 3, 2, 1)).view(complex).reshape(-1, num_targets)[:rows]


def _encode(contraction: Contraction) -> tuple[int, tuple[Ints, Ints, Ints]]:
    """The length of the buffer; and the steps, the moves of their operands and the places of the outputs, in lanes.

    A step counts through its result's entries and, for each, through the summed indices. When a count carries into bit
    ``b``, each operand's position changes by that bit's move.
    """
    steps, strides, outputs = contraction.program
    listed, moves = strides.tolist(), list[tuple[int, int]]()
    for step, (kept, summed, first) in enumerate(steps[:, 3:].tolist()):
        steps[step, 5] = len(moves)
        for bits in listed[first : first + kept], listed[first + kept : first + kept + summed]:
            below_left = below_right = 0
            for left, right in *bits, (0, 0):
                moves.append((left - below_left, right - below_right))
                below_left, below_right = below_left + left, below_right + right
    steps[:, :3] *= LANES
    return contraction.layout[1], (steps, LANES * np.array(moves), LANES * outputs)


@entry_in_place
def _run(given: Any, found: Any, buffer: Any, cones: Any, steps: Any, moves: Any, outputs: Any) -> None:
    sources, targets, first_cone, stride = cones
    for block in range(len(given)):
        values, sums = given[block], found[block]
        for cone in range(first_cone, len(sources), stride):
            for place in range(sources.shape[1]):
                source = sources[cone, place]
                value = load(values, LANES * source) if source >= 0 else conjugate(load(values, LANES * ~source))
                store(buffer, LANES * place, value)
            for step in range(len(steps)):
                result, left, right = steps[step, 0], steps[step, 1], steps[step, 2]
                kept, terms, outer = steps[step, 3], 1 << steps[step, 4], np.uint64(steps[step, 5])
                inner = outer + np.uint64(kept + 1)
                left_step, right_step = moves[inner, 0], moves[inner, 1]
                for count in range(1, (1 << kept) + 1):
                    total = load(buffer, left) * load(buffer, right)
                    if terms > 1:
                        total = total + load(buffer, left + left_step) * load(buffer, right + right_step)
                    if terms > 2:
                        a, b = left, right
                        for pair in range(2, terms, 2):
                            carry = inner + np.uint64(trailing_zeros(pair))
                            a, b = a + left_step + moves[carry, 0], b + right_step + moves[carry, 1]
                            first = load(buffer, a) * load(buffer, b)
                            total = total + (first + load(buffer, a + left_step) * load(buffer, b + right_step))
                    store(buffer, result, total)
                    carry = outer + np.uint64(trailing_zeros(count))
                    result, left, right = result + LANES, left + moves[carry, 0], right + moves[carry, 1]
            for place in range(len(outputs)):
                target = LANES * targets[cone, place]
                store(sums, target, load(sums, target) + load(buffer, outputs[place]))
