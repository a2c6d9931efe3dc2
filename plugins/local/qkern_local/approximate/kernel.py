"""The inner loops of Pauli propagation, compiled by Numba. They release the GIL.

An observable is a sum of Pauli strings, each stored as words of X bits and of Z bits. A string is found by a 64-bit
hash, which is the exclusive or of a random word for each set bit, so the hash of a product is known without forming it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from qkern.ir.arrays import Floats, Ints
from qkern_local.clifford.tableau import popcount
from qkern_local.lanes import entry, inlined, inner

LONG = 10
"""Strings that are longer than this are all treated alike."""

# Over random local bases, the mean square of a string's expectation is at most this, for each length.
_MEAN_SQUARES = (2 / 3) ** (1 + np.arange(LONG + 1))


class Dropped(NamedTuple):
    """Sums over the terms that were dropped."""

    sizes: Floats
    squares: Floats
    weighted_squares: Floats
    """Each square times the mean square of its string's expectation."""
    parent_products: Floats
    """Each size times that of the term that it came from."""
    diagonal: Floats
    """The coefficients of the strings that flip no qubit."""


class Axes(NamedTuple):
    """The axes of rotations, each as a run of parts, which are its words that are not zero."""

    starts: Ints
    words: Ints
    """Which word each part is."""
    bits: Ints
    """For each part its X bits, its Z bits, and the X bits of the qubits that no further rotation flips."""
    salts: Ints
    """``[X or Z, word, bit]``: the hash of each bit."""


class Terms(NamedTuple):
    """Room for the terms of one observable, with their hash table and a scratch array."""

    x: Ints
    z: Ints
    hashes: Ints
    coefficients: Floats
    lengths: Ints
    """Each string's number of letters, less one. A rotation counts as changing it by at most one."""
    table: Ints
    moving: Ints
    reached: Ints
    """The X bits and the Z bits that any term may have."""

    @classmethod
    def empty(cls, words: int, memory: int) -> "Terms":
        """Room for as many terms as fit in ``memory`` bytes, rounded down to a power of two."""
        size = 1 << max(8, (memory // (16 * words + 38)).bit_length() - 1)
        x, z, reached = (np.empty(shape, np.uint64) for shape in [(words, size), (words, size), (2, words)])
        table, moving = np.empty(4 * size, np.int32), np.empty(size + 1, np.uint32)
        return cls(x, z, np.empty(size, np.uint64), np.empty(size), np.empty(size, np.int16), table, moving, reached)


@entry
def sweep_ranks(qubits: Any, letters: Any, width: int) -> Any:
    """For each rotation, the lowest qubit in its past light cone. One that must come later has no higher rank."""
    lowest, ranks = np.repeat(np.arange(width), 4).reshape(width, 4), np.full(len(qubits), width)
    for rotation in range(len(qubits)):
        for qubit, letter in zip(qubits[rotation], letters[rotation]):  # noqa: B905 (Numba takes no strict=)
            ranks[rotation] = min(ranks[rotation], lowest[qubit, letter] if letter else width)
        for qubit, letter in zip(qubits[rotation], letters[rotation]):  # noqa: B905
            for other in range(1, 4 if letter else 0):
                lowest[qubit, other] = min(lowest[qubit, other], width if other == letter else ranks[rotation])
    return ranks


@inlined
def _hash(salts: Any, bits: Any) -> Any:
    key = np.uint64(0)
    while bits:
        key ^= salts[trailing_zeros(bits)]
        bits &= bits - np.uint64(1)
    return key


@inlined
def _slot(table: Any, mask: int, hashes: Any, wanted: Any) -> Any:
    """Where a hash is in the table, or else the empty slot for it."""
    slot = wanted & np.uint64(mask)
    while table[slot] >= 0 and hashes[np.uint64(table[slot])] != wanted:
        slot = (slot + np.uint64(1)) & np.uint64(mask)
    return slot


@inlined
def _flips(x: Any, term: int) -> int:
    """How many qubits a term flips."""
    count = 0
    for word in range(np.uint64(len(x))):
        count += popcount(x[word, np.uint64(term)])
    return count


@inlined
def _is_dropped(coefficient: float, parent: float, length: int, flips: int, floors: Any, dropped: Any) -> bool:
    size, index = abs(coefficient), np.uint64(min(max(length, 0), LONG))
    if size >= floors[index]:
        return False
    dropped[0] += size
    dropped[1] += size * size
    dropped[2] += size * size * _MEAN_SQUARES[index]
    dropped[3] += size * abs(parent)
    dropped[4] += coefficient * (flips == 0)
    return True


@inlined
def _has_shrunk(coefficient: float, before: float, length: int, floors: Any, dropped: Any) -> bool:
    """Whether a term has fallen below its floor. It will be dropped later, when what it came from is not known."""
    shrunk = abs(coefficient) < floors[np.uint64(min(max(length, 0), LONG))] <= abs(before)
    dropped[3] += shrunk * abs(coefficient * before)
    return bool(shrunk)


@inner
def _rebuild(terms: Any, count: int, axes: Any, first: int, last: int, floors: Any, dropped: Any) -> tuple[int, int]:
    """Measure the qubits that some parts settle in their initial state, drop small terms, and refill the table."""
    (x, z, hashes, coefficients, lengths, table, _, reached), (_, words, bits, salts) = terms, axes
    mask, kept = 255, 0
    while mask < 6 * count and mask < len(table) - 1:
        mask = 2 * mask + 1
    table[: mask + 1] = -1
    reached[:] = 0
    for term in range(count):
        coefficient, key, length = coefficients[term], hashes[term], np.int64(lengths[term])
        for part in range(first, last):
            word, settled = words[part], bits[part, 2]
            coefficient *= not x[word, term] & settled
            key ^= _hash(salts[1, word], z[word, term] & settled)
            length -= popcount(z[word, term] & settled)
            z[word, term] &= ~settled
        if _is_dropped(coefficient, coefficient, length, _flips(x, term), floors, dropped):
            continue
        slot = _slot(table, mask, hashes, key)
        if table[slot] >= 0:
            coefficients[table[slot]] += coefficient
            continue
        for word in range(len(x)):
            x[word, kept], z[word, kept] = x[word, term], z[word, term]
            reached[0, word] |= x[word, term]
            reached[1, word] |= z[word, term]
        table[slot], hashes[kept], coefficients[kept], lengths[kept] = kept, key, coefficient, length
        kept += 1
    return kept, mask


@inlined
def _anticommuting(x: Any, z: Any, count: int, words: Any, bits: Any, first: int, last: int, moving: Any) -> Any:
    """List in ``moving`` the terms that do not commute with an axis, and count them."""
    moving[:count] = 0
    for part in range(first, last):
        word, flips, signs = np.uint64(words[part]), bits[part, 0], bits[part, 1]
        for term in range(np.uint64(count)):
            moving[term] ^= popcount(x[word, term] & signs ^ z[word, term] & flips) & 1
    found = np.uint64(0)
    for term in range(np.uint64(count)):
        odd, moving[found] = moving[term], term
        found += np.uint64(odd)
    return np.int64(found)


@entry
def propagate(
    observable: Any, axes: Any, turns: Any, floors: Any, terms: Any, dropped: Any, state: Any, most_work: int
) -> tuple[float, int]:
    """The expectation of a string after the rotations, whose ``turns`` are ``exp(i angle)``, and the work done.

    It is infinite if room runs out. It is NaN if ``most_work`` runs out, and a call with the same ``state``, which
    starts as zeros, then goes on. A term is dropped once it is below the floor for its length, and is added to
    the sums of ``Dropped`` in ``dropped``. The caller sets the first term's length.
    """
    (starts, words, bits, salts), (x, z, hashes, coefficients, lengths, table, moving, reached) = axes, terms
    start, count, mask, small, work = state[0], state[1], state[2], state[3], len(turns) // 8
    if not start:
        x[:, 0], z[:, 0], hashes[0], coefficients[0] = observable[0], observable[1], 0, 1.0
        for word in range(len(x)):
            hashes[0] ^= _hash(salts[0, word], x[word, 0]) ^ _hash(salts[1, word], z[word, 0])
        count, mask = _rebuild(terms, 1, axes, start, start, floors, dropped)
    for step in range(start, len(turns)):
        first, last, crossing, settling = starts[step], starts[step + 1], np.uint64(0), np.uint64(0)
        for part in range(np.uint64(first), np.uint64(last)):
            flipped, signed = reached[0, np.uint64(words[part])], reached[1, np.uint64(words[part])]
            crossing |= bits[part, 0] & signed | bits[part, 1] & flipped
            settling |= bits[part, 2] & (flipped | signed)
        if not crossing | settling:
            continue
        found, key, before = _anticommuting(x, z, count, words, bits, first, last, moving), np.uint64(0), count
        for part in range(first, last if found else first):
            key ^= _hash(salts[0, words[part]], bits[part, 0]) ^ _hash(salts[1, words[part]], bits[part, 1])
            settling |= bits[part, 2]
        cosine, sine = turns[step].real, turns[step].imag
        for place in range(found):
            term = moving[np.uint64(place)]
            slot = _slot(table, mask, hashes, hashes[term] ^ key)
            partner = table[slot]
            if 0 <= partner < term:
                continue
            power, added, flips, vanishes = 0, 0, _flips(x, term), np.uint64(0)
            for part in range(np.uint64(first), np.uint64(last)):
                own_x, own_z = x[np.uint64(words[part]), term], z[np.uint64(words[part]), term]
                new_x, new_z = own_x ^ bits[part, 0], own_z ^ bits[part, 1]
                power += popcount(own_x & own_z) + popcount(bits[part, 0] & bits[part, 1]) - popcount(new_x & new_z)
                power += 2 * popcount(own_z & bits[part, 0])
                added += popcount(new_x | new_z) - popcount(own_x | own_z)
                flips += popcount(new_x) - popcount(own_x)
                vanishes |= new_x & bits[part, 2]
            factor, coefficient, length = sine * (1 - (power & 2)), coefficients[term], lengths[term] + np.sign(added)
            coefficients[term], new = cosine * coefficient, factor * coefficient
            if partner >= 0:
                other = coefficients[partner]
                coefficients[term], coefficients[partner] = cosine * coefficient - factor * other, cosine * other + new
                small += _has_shrunk(coefficients[partner], other, lengths[partner], floors, dropped)
            elif not (vanishes or _is_dropped(new, coefficient, length, flips, floors, dropped)):
                if count == len(hashes):
                    return np.inf, work
                for word in range(len(x)):
                    x[word, count], z[word, count] = x[word, term], z[word, term]
                for part in range(first, last):
                    x[words[part], count] ^= bits[part, 0]
                    z[words[part], count] ^= bits[part, 1]
                table[slot], hashes[count], coefficients[count], lengths[count] = count, hashes[term] ^ key, new, length
                count += 1
            small += _has_shrunk(coefficients[term], coefficient, lengths[term], floors, dropped)
        for part in range(first, last if count > before else first):
            reached[0, words[part]] |= bits[part, 0]
            reached[1, words[part]] |= bits[part, 1]
        work += 4 + before // 8 + found
        if settling or 4 * small > count or (4 * count > mask and mask < len(table) - 1):
            (count, mask), small, work = _rebuild(terms, count, axes, first, last, floors, dropped), 0, work + count
        if work > most_work:
            state[0], state[1], state[2], state[3] = step + 1, count, mask, small
            return np.nan, work
    value = 0.0
    for term in range(count):
        value += 0.0 if _flips(x, term) else coefficients[term]
    return value, work
