"""The inner loop that scores every outcome for many parities. Lists of lists come as ``(starts, values)``."""

import numpy as np
from numba import njit

from qkern.ir.arrays import Floats, Ints

Lists = tuple[Ints, Ints]


@njit(cache=True, nogil=True)
def parity_sums(
    circuit: Ints,
    bits: Ints,
    tally: Ints,
    regions: Ints,
    groups: Ints,
    signs: Floats,
    qubits: Lists,
    columns: Lists,
    members: Lists,
    weights: Floats,
) -> tuple[Floats, Floats, Floats, Ints]:
    """For each circuit: the sums of its group's ``columns``, of their squares, and of the squared weighted sums.

    ``qubits`` lists the bits of each column, and ``members`` the rows of ``weights`` in which each column counts.
    The last result is how often each bit was 1 in each circuit.
    """
    total, squares = np.zeros((len(regions), weights.shape[1])), np.zeros((len(regions), weights.shape[1]))
    of_sums, running = np.zeros((len(regions), len(weights))), np.zeros(len(weights))
    ones = np.zeros((len(regions), bits.shape[1]), np.int64)
    for k in range(len(tally)):
        own, region, group = circuit[k], regions[circuit[k]], groups[circuit[k]]
        own_ones, outcome, shots = ones[own], bits[k], tally[k]
        for bit in range(len(outcome)):
            own_ones[bit] += shots * outcome[bit]
        for at in range(columns[0][group], columns[0][group + 1]):
            column, score = columns[1][at], 1.0
            for place in range(qubits[0][column], qubits[0][column + 1]):
                score *= signs[region, qubits[1][place], outcome[qubits[1][place]]]
            total[own, column] += shots * score
            squares[own, column] += shots * score * score
            for place in range(members[0][column], members[0][column + 1]):
                running[members[1][place]] += weights[members[1][place], column] * score
        for row in range(len(running)):
            of_sums[own, row] += shots * running[row] ** 2
            running[row] = 0
    return total, squares, of_sums, ones
