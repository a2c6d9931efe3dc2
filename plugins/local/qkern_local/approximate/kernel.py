"""The inner loop of Pauli propagation, compiled by Numba. It releases the GIL.

An observable is a sum of Pauli strings, each stored as two bits a qubit. A string is found by a 64-bit hash, which is
the exclusive or of a random word for each set bit, so that the hash of a product is known without forming it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from qkern.ir.arrays import Floats, Ints

_inner = njit(inline="always", error_model="numpy")

# The power of i in the product of two letters, in the order I, X, Z, Y.
_POWERS = np.array([[0, 0, 0, 0], [0, 0, 3, 1], [0, 1, 0, 3], [0, 3, 1, 0]])
_FLIP_BITS = 0x5555555555555555


class Terms(NamedTuple):
    """Room for the terms of one observable, with their hash table and two scratch arrays."""

    words: Ints
    hashes: Ints
    coefficients: Floats
    weights: Ints
    """How many more qubits each string has than the observable, plus the width of the circuit."""
    table: Ints
    odd: Ints
    moving: Ints
    salts: Ints
    """The hash of each letter on each qubit."""


def empty_terms(width: int, memory: int) -> Terms:
    """Room for as many terms as fit in ``memory`` bytes, rounded down to a power of two."""
    words = -(-width // 32)
    size = 1 << max(8, (memory // (8 * words + 41)).bit_length() - 1)
    x, z = np.random.default_rng(0).integers(-(1 << 63), 1 << 63, (2, width))
    return Terms(
        words=np.empty((words, size), np.int64),
        hashes=np.empty(size, np.int64),
        coefficients=np.empty(size),
        weights=np.empty(size, np.uint32),
        table=np.empty(4 * size, np.int32),
        odd=np.empty(size, np.uint8),
        moving=np.empty(size + 1, np.uint32),
        salts=np.stack([0 * x, x, z, x ^ z], axis=1),
    )


@_inner
def _slot(table: Any, mask: int, hashes: Any, wanted: int) -> Any:
    """Where a hash is in the table, or else the empty slot for it."""
    slot = np.uint64(wanted & mask)
    while table[slot] >= 0 and hashes[np.uint64(table[slot])] != wanted:
        slot = (slot + np.uint64(1)) & np.uint64(mask)
    return slot


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")
def _rebuild(terms: Any, count: int, settled: Any, floors: Any, dropped: Any) -> tuple[int, int]:
    """Drop small terms, measure the ``settled`` qubits in their initial state, and refill the table."""
    words, hashes, coefficients, weights, table, _, _, salts = terms
    mask, kept = 255, 0
    while mask < 6 * count and mask < len(table) - 1:
        mask = 2 * mask + 1
    table[: mask + 1] = -1
    for term in range(count):
        coefficient, key, weight = coefficients[term], hashes[term], np.int64(weights[term])
        for qubit in settled:
            letter = words[qubit >> 5, term] >> 2 * (qubit & 31) & 3
            words[qubit >> 5, term] ^= letter << 2 * (qubit & 31)
            key, weight = key ^ salts[qubit, letter], weight - (letter != 0)
            coefficient *= 1 - (letter & 1)
        if abs(coefficient) < floors[weight]:
            dropped[weight, 0] += abs(coefficient)
            dropped[weight, 1] += coefficient * coefficient
            continue
        slot = _slot(table, mask, hashes, key)
        if table[slot] >= 0:
            coefficients[table[slot]] += coefficient
        else:
            for word in range(len(words)):
                words[word, kept] = words[word, term]
            table[slot], hashes[kept], coefficients[kept], weights[kept] = kept, key, coefficient, weight
            kept += 1
    return kept, mask


@_inner
def _anticommuting(words: Any, count: int, factors: Any, first: int, last: int, odd: Any, moving: Any) -> int:
    """List in ``moving`` the terms that do not commute with a string, and count them."""
    odd[:count] = 0
    for factor in range(first, last):
        qubit, letter = factors[factor, 0], factors[factor, 1]
        word, shift = np.uint64(qubit >> 5), 2 * (qubit & 31)
        for term in range(np.uint64(count)):
            bits = words[word, term] >> shift
            odd[term] ^= (bits & letter >> 1) ^ (bits >> 1 & letter & 1)
    found = np.uint64(0)
    for term in range(np.uint64(count)):
        moving[found] = term
        found += np.uint64(odd[term])
    return np.int64(found)  # type: ignore[return-value]


@njit(cache=True, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
def propagate(
    observable: Any, axes: Any, turns: Any, settled: Any, floors: Any, most_work: int, terms: Any, dropped: Any
) -> tuple[float, int]:
    """The expectation of a string after the rotations, and the work done. It is NaN if work or room runs out.

    A term is dropped once it is below the floor for its weight. ``dropped`` adds up, for each weight, the magnitudes of
    those terms and their squares.
    """
    (starts, factors), (words, hashes, coefficients, weights, table, odd, moving, salts) = axes, terms
    reached, no_qubits = np.zeros(len(settled), dtype=np.bool_), settled[:0]
    words[:, 0], hashes[0], coefficients[0], weights[0] = 0, 0, 1.0, len(settled)
    for qubit, letter in observable:
        words[qubit >> 5, 0] |= letter << 2 * (qubit & 31)
        hashes[0] ^= salts[qubit, letter]
        reached[qubit] = True
    count, mask = _rebuild(terms, 1, no_qubits, floors, dropped)
    work, small = len(turns) // 4, 0
    for step in range(len(turns)):
        first, last, settles, key = starts[step], starts[step + 1], False, 0
        touched = first
        while touched < last and not reached[np.uint64(factors[np.uint64(touched), 0])]:
            touched += 1
        if touched == last or count == 0:
            continue
        for factor in range(first, last):
            settles |= settled[factors[factor, 0]] == step + 1
            key ^= salts[factors[factor, 0], factors[factor, 1]]
        found = _anticommuting(words, count, factors, first, last, odd, moving)
        work += 4 + count // 8 + found
        if work > most_work:
            return np.nan, work
        cosine, sine, before = turns[step].real, turns[step].imag, count
        for place in range(found):
            term = moving[np.uint64(place)]
            slot = _slot(table, mask, hashes, hashes[term] ^ key)
            partner = table[slot]
            if 0 <= partner < term:
                continue
            power, weight = 1, np.int64(weights[term])
            for factor in range(first, last):
                qubit, letter = factors[factor, 0], factors[factor, 1]
                own = words[np.uint64(qubit >> 5), term] >> 2 * (qubit & 31) & 3
                power += _POWERS[np.uint64(letter), np.uint64(own)]
                weight += (own == 0) - (own == letter)
            signed, coefficient = sine * (1 - (power & 2)), coefficients[term]
            coefficients[term], new = cosine * coefficient, signed * coefficient
            if partner >= 0:
                coefficients[term] -= signed * coefficients[partner]
                coefficients[partner] = cosine * coefficients[partner] + new
            elif abs(new) < floors[weight]:
                dropped[weight, 0] += abs(new)
                dropped[weight, 1] += new * new
            elif count == len(hashes):
                return np.nan, work
            else:
                for word in range(len(words)):
                    words[word, count] = words[word, term]
                for factor in range(first, last):
                    words[factors[factor, 0] >> 5, count] ^= factors[factor, 1] << 2 * (factors[factor, 0] & 31)
                table[slot], hashes[count], coefficients[count], weights[count] = count, hashes[term] ^ key, new, weight
                count += 1
            small += abs(coefficients[term]) < floors[weights[term]]
        for factor in range(first, last):
            reached[factors[factor, 0]] |= count > before
        if settles or 4 * small > count or (4 * count > mask and mask < len(table) - 1):
            qubits = factors[first:last, 0]
            (count, mask), small = _rebuild(terms, count, qubits[settled[qubits] == step + 1], floors, dropped), 0
    value = 0.0
    for term in range(count):
        flips = 0
        for word in range(len(words)):
            flips |= words[word, term] & _FLIP_BITS
        value += 0.0 if flips else coefficients[term]
    return value, work
