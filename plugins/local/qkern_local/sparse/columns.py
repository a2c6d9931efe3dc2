"""The compiled inner loop. A factor's terms are bit columns, so a reversible gate acts on 64 terms per word.

Row ``q`` of ``columns`` holds qubit ``q``'s value in each term of its factor, and zeros up to the end of the last
word. A qubit in no factor is unentangled, or *loose*: its two amplitudes are in ``loose``.
"""

from typing import Any

import numpy as np
from numba import njit

from qkern_local.sparse.schedule import NEGLIGIBLE, SWAP

LOOSE = -1
_ZERO, _ONE, _ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)
# Word k has a 1 at each position whose bit k is 0.
_LOWER_HALVES = np.array([sum(1 << t for t in range(64) if not t >> k & 1) for k in range(6)], dtype=np.uint64)
# The loops allocate nothing, and without Numba's runtime they count no references either.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_compiled = njit(no_cpython_wrapper=True, **_OPTIONS)


@njit(cache=True, nogil=True, **_OPTIONS)
def advance(schedule: Any, cursor: Any, columns: Any, scratch: Any, loose: Any, owner: Any, active: Any) -> bool:
    """Apply gates from ``cursor`` to the loose qubits and the ``active`` factor.

    Returns whether the schedule ended. Otherwise ``cursor`` is at a gate that needs another factor, more capacity, or
    terms that are not laid out in pairs.
    """
    (steps, gates, qubits, matrices), (factor, members, amplitudes, shape) = schedule, active
    step, at, size = cursor[0], cursor[1], shape[0]
    branched = permuted = step < 0  # False, but not a literal, which Numba would compile each helper again for
    while step < len(steps):
        if at >= steps[step, 1]:
            step += 1
            at = steps[step, 0] if step < len(steps) else 0
            continue
        kind, start, split, stop = gates[at, 0], gates[at, 1], gates[at, 2], gates[at, 3]
        target, other = qubits[split], qubits[stop - 1]
        inside = outside = joining = skipped = controlled = step < 0
        for k in range(start, stop):
            qubit = qubits[k]
            if owner[qubit] == factor:
                inside = True
            elif owner[qubit] != LOOSE:
                outside = True
            elif k < split and (loose[qubit, 0] == 0 or loose[qubit, 1] == 0):
                skipped |= loose[qubit, 1] == 0
                continue
            else:
                joining = True
            controlled |= k < split
        a = b = c = d = 0j
        if kind >= 0:
            a, b, c, d = matrices[kind, 0, 0], matrices[kind, 0, 1], matrices[kind, 1, 0], matrices[kind, 1, 1]
            skipped |= a == 1 and d == 1 and b == 0
        else:
            b = c = 1 + 0j
        if skipped:
            at += 1
            continue
        if not (controlled or inside or outside):
            zero, one = loose[target, 0], loose[target, 1]
            if kind == SWAP:
                loose[target, 0], loose[target, 1] = loose[other, 0], loose[other, 1]
                loose[other, 0], loose[other, 1] = zero, one
            else:
                zero, one = a * zero + b * one, c * zero + d * one
                loose[target, 0] = zero if _is_nonzero(zero) else 0
                loose[target, 1] = one if _is_nonzero(one) else 0
            at += 1
            continue
        if outside or (shape[1] and not inside):
            break

        # Zeros are looked for after a run of branching gates, and constant columns before one.
        branching = a != 0 and b != 0
        if permuted if branching else branched:
            size = _compact(columns, loose, owner, members, amplitudes, shape, branched)
            branched = permuted = False
            continue
        full = False
        for k in range(start, stop if joining else start):
            qubit = qubits[k]
            if owner[qubit] == LOOSE and (k >= split or loose[qubit, 0] != 0):
                if _join(qubit, columns, loose, members, amplitudes, shape):
                    owner[qubit], size = factor, shape[0]
                else:
                    full = True
        if full:
            break

        words = (size + 63) >> 6
        if split - start == 1 and controlled:
            mask = columns[qubits[start]]
        else:
            mask = scratch
            for w in range(words):
                mask[w] = _ALL
            mask[words - 1] = _last_word(size)
            for control in qubits[start:split]:
                for w in range(words if owner[control] == factor else 0):
                    mask[w] &= columns[control, w]
        if kind == SWAP:
            for w in range(words):
                moved = (columns[target, w] ^ columns[other, w]) & mask[w]
                columns[target, w] ^= moved
                columns[other, w] ^= moved
            permuted = True
        elif branching:
            stride = _pair_stride(target, columns, members, shape)
            if not stride:
                break
            _mix((a, b, c, d), stride, target, controlled, columns, mask, amplitudes, size)
            branched = True
        else:
            if a == 0:
                for w in range(words):
                    columns[target, w] ^= mask[w]
                a, d, permuted = b, c, True
            if not controlled:  # a phase on the whole factor can go
                a, d = 1 + 0j, (1 + 0j if a == d else d * a.conjugate())
            if a != 1 or d != 1:
                _apply_phases(a, d, target, columns, mask, amplitudes, words)
        at += 1
    _compact(columns, loose, owner, members, amplitudes, shape, branched)
    cursor[0], cursor[1] = step, at
    return bool(step == len(steps))


@_compiled
def _is_nonzero(amplitude: complex) -> bool:
    return amplitude.real**2 + amplitude.imag**2 > NEGLIGIBLE**2


@_compiled
def _last_word(size: int) -> Any:
    """The bits of the last word that hold terms."""
    return _ALL >> np.uint64(-size & 63)


@_compiled
def _bit(columns: Any, qubit: int, term: int) -> Any:
    return columns[qubit, term >> 6] >> np.uint64(term & 63) & _ONE


@_compiled
def _fill(columns: Any, qubit: int, size: int, value: bool) -> None:
    words = (size + 63) >> 6
    for w in range(words):
        columns[qubit, w] = _ALL if value else _ZERO
    columns[qubit, words - 1] &= _last_word(size)


@_compiled
def _append(columns: Any, qubit: int, size: int, inverted: bool) -> None:
    """Follow the first ``size`` bits of a column with a copy of them."""
    words, offset = (size + 63) >> 6, np.uint64(size & 63)
    for w in range(words, (2 * size + 63 >> 6) + 1):
        columns[qubit, w] = _ZERO
    for w in range(words - 1, -1, -1):
        word = (columns[qubit, w] ^ (_ALL if inverted else _ZERO)) & (_last_word(size) if w == words - 1 else _ALL)
        columns[qubit, (size >> 6) + w] |= word << offset
        if offset:
            columns[qubit, (size >> 6) + w + 1] |= word >> (np.uint64(64) - offset)


@_compiled
def _join(qubit: int, columns: Any, loose: Any, members: Any, amplitudes: Any, shape: Any) -> bool:
    """Bring a loose qubit into the factor, if it has the capacity. One in superposition doubles the terms."""
    size, width, zero, one = shape[0], shape[1], loose[qubit, 0], loose[qubit, 1]
    doubles = zero != 0 and one != 0
    if doubles and 2 * size > len(amplitudes):
        return False
    _fill(columns, qubit, size, zero == 0)
    members[width], shape[1] = qubit, width + 1
    if doubles:
        for k in range(width + 1):
            _append(columns, members[k], size, k == width)
        for t in range(size):
            amplitudes[size + t] = amplitudes[t] * one
            amplitudes[t] *= zero
        shape[0] = 2 * size
    return True


@_compiled
def _compact(columns: Any, loose: Any, owner: Any, members: Any, amplitudes: Any, shape: Any, branched: bool) -> int:
    """Drop the zero terms if they are at least half, make constant qubits loose, and return the number of terms."""
    size, width, alive = shape[0], shape[1], 0
    for t in range(size if branched else 0):
        alive += _is_nonzero(amplitudes[t])
    if branched and 2 * alive <= size:
        alive = 0
        for t in range(size):
            if _is_nonzero(amplitudes[t]):
                place = np.uint64(alive & 63)
                for k in range(width):
                    kept = columns[members[k], alive >> 6] & ~(_ONE << place)
                    columns[members[k], alive >> 6] = kept | _bit(columns, members[k], t) << place
                amplitudes[alive] = amplitudes[t]
                alive += 1
        size = alive
    last, width = (size - 1) >> 6, 0
    for k in range(shape[1]):
        qubit = members[k]
        columns[qubit, last] &= _last_word(size)
        filler = _ZERO - (columns[qubit, 0] & _ONE)
        differs = (columns[qubit, last] ^ filler) & _last_word(size)
        for w in range(last):
            differs |= columns[qubit, w] ^ filler
        if differs:
            members[width] = qubit
            width += 1
        else:
            owner[qubit], loose[qubit, 0], loose[qubit, 1] = LOOSE, filler == _ZERO, filler != _ZERO
    shape[0], shape[1] = size, width
    return int(size)


@_compiled
def _pair_stride(target: int, columns: Any, members: Any, shape: Any) -> int:
    """The power of two by which the positions of any two terms that differ only in ``target`` differ, or 0."""
    size, level = shape[0], 0
    while 1 << level < size and _bit(columns, target, 1 << level) == columns[target, 0] & _ONE:
        level += 1
    stride, words = 1 << level, (size + 63) >> 6
    if size % (2 * stride):
        return 0
    faults = _ZERO
    for k in range(shape[1]):
        qubit = members[k]
        expected = _ALL if qubit == target else _ZERO
        if level < 6:
            for w in range(words):
                word = columns[qubit, w]
                live = _LOWER_HALVES[level] & (_last_word(size) if w == words - 1 else _ALL)
                faults |= (word ^ word >> np.uint64(stride) ^ expected) & live
        else:
            for w in range(words):
                faults |= columns[qubit, w] ^ columns[qubit, w ^ stride >> 6] ^ expected
    return 0 if faults else stride


@_compiled
def _mix(
    entries: Any, stride: int, target: int, controlled: bool, columns: Any, mask: Any, amplitudes: Any, size: int
) -> None:
    """Apply a matrix to the pairs of terms that lie ``stride`` apart."""
    a, b, c, d = entries
    # If the column equals one bit of the position, or its inverse, all pairs are ordered alike and need no check.
    level, misplaced, inverted = 0, _ZERO, _ZERO - (columns[target, 0] & _ONE)
    while 1 << level < stride:
        level += 1
    for w in range((size + 63) >> 6):
        upper = ~_LOWER_HALVES[level] if level < 6 else _ALL if w & stride >> 6 else _ZERO
        misplaced |= (columns[target, w] ^ upper ^ inverted) & mask[w]
    if not (controlled or misplaced or a.imag or b.imag or c.imag or d.imag):
        parts = amplitudes.view(np.float64)
        p, q, r, s = (d.real, c.real, b.real, a.real) if inverted else (a.real, b.real, c.real, d.real)
        for base in range(0, 2 * size, 4 * stride):
            for k in range(2 * stride):
                low, high = np.uint64(base + k), np.uint64(base + 2 * stride + k)
                parts[low], parts[high] = p * parts[low] + q * parts[high], r * parts[low] + s * parts[high]
        return
    for term in range(size):
        if (mask[term >> 6] & ~columns[target, term >> 6]) >> np.uint64(term & 63) & _ONE:
            x, y = amplitudes[term], amplitudes[term ^ stride]
            amplitudes[term], amplitudes[term ^ stride] = a * x + b * y, c * x + d * y


@_compiled
def _apply_phases(
    zero: complex, one: complex, target: int, columns: Any, mask: Any, amplitudes: Any, words: int
) -> None:
    """Multiply each term under the mask by the phase for its value of ``target``."""
    for w in range(words):
        ones = columns[target, w]
        chosen, term = mask[w] & ones if zero == 1 else mask[w], w << 6
        while chosen:
            if chosen & _ONE:
                amplitudes[term] *= one if ones & _ONE else zero
            chosen, ones, term = chosen >> _ONE, ones >> _ONE, term + 1
