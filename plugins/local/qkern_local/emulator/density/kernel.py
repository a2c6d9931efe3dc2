"""Evolves density matrices: many circuits at once, one in each SIMD lane."""

import numpy as np
from numba import njit

from qkern.ir.arrays import Floats, Ints
from qkern_local.emulator.density.steps import Steps


@njit(cache=True, nogil=True, fastmath=True)
def evolve(steps: Steps, half_tangents: Floats, start: Ints, read: Ints, state: Floats, result: Floats) -> None:
    """Fill ``result[circuit]`` with the ``read`` components, given ``tan(angle / 2)`` as ``[slot, circuit]``.

    ``state`` is scratch space of shape ``(4 ** qubits, lanes)``.
    """
    lanes = state.shape[1]
    cos, sin = np.zeros(lanes), np.zeros(lanes)
    weights, sums = np.empty((256, lanes)), np.empty((16, lanes))
    written = np.empty(16, np.intp)
    for first in range(0, len(result), lanes):
        count = min(lanes, len(result) - first)
        state[:] = 0
        for component in start:
            state[component] = 1
        for step in range(len(steps.slots)):
            low, high = steps.term_starts[step], steps.term_starts[step + 1]
            if steps.slots[step] >= 0:
                tangents = half_tangents[steps.slots[step], first:]
                for lane in range(count):
                    scale = 2 / (1 + tangents[lane] ** 2)
                    cos[lane], sin[lane] = scale - 1, scale * tangents[lane]
            for term in range(low, high):
                a, b, c = steps.weights[term, 0], steps.weights[term, 1], steps.weights[term, 2]
                for lane in range(lanes):
                    weights[term - low, lane] = a + b * cos[lane] + c * sin[lane]
            for position in range(steps.base_starts[step], steps.base_starts[step + 1]):
                base, row = steps.bases[position], -1
                for term in range(low, high):
                    source, k = np.uintp(base + steps.sources[term]), np.uintp(term - low)
                    if term == low or steps.targets[term] != steps.targets[term - 1]:
                        row += 1
                        written[row] = base + steps.targets[term]
                        for lane in range(lanes):
                            sums[np.uintp(row), lane] = weights[k, lane] * state[source, lane]
                    else:
                        for lane in range(lanes):
                            sums[np.uintp(row), lane] += weights[k, lane] * state[source, lane]
                for done in range(row + 1):
                    target = np.uintp(written[done])
                    for lane in range(lanes):
                        state[target, lane] = sums[done, lane]
        for lane in range(count):
            for column in range(len(read)):
                result[first + lane, column] = state[read[column], lane]
