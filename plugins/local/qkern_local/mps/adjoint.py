"""The gradient of weighted overlaps in the entries of the site tensors, by running each contraction backwards."""

from typing import Any

import numpy as np

from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.memory import aligned
from qkern.numerics.threads import run_tasks, threads_for
from qkern_local.mps.contraction import GRADIENT_FACTOR, STRIDE, contraction_of, overlap_seconds
from qkern_local.mps.packed import Packed
from qkern_local.statevector.lanes import LANES, entry, load, spread, store, total

# The contraction's tables count in units of STRIDE, and the buffers here in units of LANES.
_SCALE = STRIDE // LANES


def entry_gradients(kets: Packed, bras: Packed, weights: Floats) -> tuple[Complexes, Complexes]:
    """For each side ``G[entry, row]``, such that ``sum(weights * overlaps)`` changes by ``2 Re sum(G * d entry)``."""
    contraction, left, right = contraction_of(kets.patterns, bras.patterns), kets.entries(), bras.entries()
    stages, terms = contraction.sites.reshape(-1, 4), contraction.terms // _SCALE
    padding = (0, 0), (0, -len(bras) % LANES)
    blocks = np.pad(right.conj(), padding).reshape(len(right), -1, LANES).swapaxes(0, 1).reshape(-1, len(right) * LANES)
    conjugates = np.stack([blocks.real, blocks.imag], axis=1, out=aligned(len(blocks), 2, blocks.shape[1]))
    padded, rows = np.pad(weights, padding).astype(np.float64, order="C"), np.ascontiguousarray(left.T)
    seconds = GRADIENT_FACTOR * weights.size * overlap_seconds(kets.patterns, bras.patterns)
    threads = min(len(kets), threads_for(seconds))
    ket_gradient, bra_gradients = np.empty_like(rows), np.zeros((threads, *conjugates.shape))

    def run(thread: int) -> None:
        lengths = [len(left), len(left), 2 + (1 + stages[:, 2]).sum(), *[1 + stages[:, 2].max()] * 2]
        work = tuple(aligned(2, int(length) * LANES) for length in lengths)
        _contract(rows, conjugates, padded, stages, terms, work, thread, threads, ket_gradient, bra_gradients[thread])

    run_tasks(run, range(threads), threads)
    real, imag = bra_gradients.sum(axis=0).reshape(len(blocks), 2, -1, LANES).transpose(1, 2, 0, 3)
    return ket_gradient.T, (real - 1j * imag).reshape(len(right), -1)[:, : len(bras)]


@entry
def _contract(
    kets: Any, bras: Any, weights: Any, stages: Any, terms: Any, work: Any, first: int, step: int, left: Any, right: Any
) -> None:
    """Every ``step``-th ket from ``first`` against all blocks of conjugated ``bras``, one bra to a lane.

    ``tape`` keeps the output of every stage, each after a zero that short sums are padded with.
    """
    ket, ket_gradient, tape, after, before = work
    zero = spread(0j)
    for row in range(first, len(kets), step):
        for place in range(kets.shape[1]):
            store(ket, place * LANES, spread(kets[row, place]))
            store(ket_gradient, place * LANES, zero)
        for block in range(len(bras)):
            factors, gradients = (ket, bras[block]), (ket_gradient, right[block])
            if not weights[row, block * LANES : (block + 1) * LANES].any():
                continue
            store(tape, 0, zero)
            store(tape, LANES, spread(1 + 0j))
            source, target = 0, 2 * LANES
            for stage in range(len(stages)):
                site, at, sums, length = (
                    stages[stage, 0] // _SCALE,
                    stages[stage, 1],
                    stages[stage, 2],
                    stages[stage, 3],
                )
                factor = factors[stage & 1]
                store(tape, target, zero)
                for number in range(1, sums + 1):
                    value = zero
                    for _ in range(length):
                        value = value + load(tape, source + terms[at]) * load(factor, site + terms[at + 1])
                        at += 2
                    store(tape, target + number * LANES, value)
                source, target = target, target + (sums + 1) * LANES
            for lane in range(LANES):
                weight = weights[row, block * LANES + lane]
                after[0, LANES + lane] = weight * tape[0, source + LANES + lane]
                after[1, LANES + lane] = -weight * tape[1, source + LANES + lane]
            for stage in range(len(stages) - 1, -1, -1):
                site, at, sums, length = (
                    stages[stage, 0] // _SCALE,
                    stages[stage, 1],
                    stages[stage, 2],
                    stages[stage, 3],
                )
                factor, gradient = factors[stage & 1], gradients[stage & 1]
                inputs = 1 + (stages[stage - 1, 2] if stage else 1)
                source -= inputs * LANES
                for number in range(inputs):
                    store(before, number * LANES, zero)
                for number in range(1, sums + 1):
                    adjoint = load(after, number * LANES)
                    for _ in range(length):
                        x, y = terms[at], site + terms[at + 1]
                        store(before, x, load(before, x) + adjoint * load(factor, y))
                        store(gradient, y, load(gradient, y) + adjoint * load(tape, source + x))
                        at += 2
                after, before = before, after
        for place in range(kets.shape[1]):
            left[row, place] = total(load(ket_gradient, place * LANES))
