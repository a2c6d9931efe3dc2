"""Runs trajectories: many shots of one circuit at once, one in each SIMD lane.

A state is real, ``state[2 * basis_state + imaginary, lane]``, so every Pauli string is a signed permutation of rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from qkern.ir.arrays import Floats, Ints

ROTATE, DAMP, MEASURE = range(3)
QUARTER = math.pi / 2
_ROWS_PER_SUM = 4096

STEP = np.dtype(
    [
        ("kind", np.intp),
        ("string", np.intp),
        ("rows", np.intp),  # of the state, at this step
        ("x", np.intp),  # the string is ``sign`` times X on these bits of a row's index, times Z on those of ``z``
        ("z", np.intp),
        ("sign", np.intp),
        ("leaving", np.intp),  # the bit that a measurement removes from the index, or -1
        ("mask", np.intp),  # the strings that a decay or the eigenvalue -1 negates
        ("slot", np.intp),
        ("value", np.float64),  # a rotation's angle or the factor on its slot; otherwise the strength
    ]
)
ERROR = np.dtype([("masks", np.intp, 4), ("generators", np.intp), ("damping", np.intp)])
HALF_TURN = np.dtype([("slot", np.intp), ("factor", np.float64), ("mask", np.intp)])

_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_inlined = njit(inline="always", fastmath=True, error_model="numpy")


class Tables(NamedTuple):
    """A plan as arrays. Masks are rows of ``masks``, with one bit for each string."""

    steps: np.ndarray
    errors: np.ndarray
    hazards: Floats
    """The running sum of ``-log(1 - chance)`` over the errors."""
    half_turns: np.ndarray
    masks: np.ndarray
    readout: Floats
    """The readout errors of the first strings, which are the measurements whose results are kept."""


@_compiled
def run_shots(
    tables: Tables, angles: Floats, circuits: Ints, shots: tuple[int, int], rng: Any, state: Floats, bits: Ints
) -> None:
    """Fill ``bits[circuit, shot]`` for some rows of ``angles`` and ``range(*shots)``. ``state`` is scratch space."""
    steps, masks, lanes = tables.steps, tables.masks, state.shape[1]
    cos, sin = np.empty(len(steps), np.float32), np.empty(len(steps), np.float32)
    half_turn_signs, negated = np.empty(masks.shape[1], np.uint32), np.empty((masks.shape[1], lanes), np.uint32)
    damped, any_damped = np.zeros((32 * masks.shape[1], lanes), np.bool_), np.zeros(32 * masks.shape[1], np.bool_)
    # A step multiplies the state by ``plain + weight * string``; the second row of ``weights`` is minus the first.
    plain, weights = np.empty(lanes, np.float32), np.empty((2, lanes), np.float32)
    totals, partial = np.empty((2, lanes)), np.empty((2, lanes), np.float32)
    norms, means, negating = totals[0], totals[1], np.empty(lanes, np.uint32)
    for circuit in circuits:
        _bind(tables, angles[circuit], cos, sin, half_turn_signs)
        for first in range(shots[0], shots[1], lanes):
            count = min(lanes, shots[1] - first)
            _draw_errors(tables, rng, count, half_turn_signs, negated, damped, any_damped)
            state[0], state[1], rows = 1, 0, 2
            for number in range(len(steps)):
                step = steps[number]
                if step.rows > rows:
                    state[rows : step.rows], rows = 0, step.rows
                string, word, shift = np.uintp(step.string), np.uintp(step.string >> 5), np.uint32(step.string & 31)
                bit = np.uint32(np.uint32(1) << shift)
                if step.kind == ROTATE:
                    diagonal, off = cos[number], sin[number]
                    for lane in range(lanes):
                        plain[lane] = diagonal
                        weights[0, lane] = -off if np.uint32(negated[word, lane] & bit) else off
                    _apply(state, rows, step.x, step.z, plain, weights)
                    continue
                if step.kind == DAMP and not any_damped[string]:
                    continue
                any_damped[string] = False
                _expect(state, rows, step.x, step.z, totals, partial)
                plain[:], weights[0], negating[:] = 1, 0, 0
                for lane in range(count):
                    if step.kind == DAMP and not damped[string, lane]:
                        continue
                    damped[string, lane] = False
                    flipped = negated[word, lane] & bit != 0
                    sign = -step.sign if flipped else step.sign
                    excited, draw = min(1.0, max(0.0, (1 - sign * means[lane] / norms[lane]) / 2)), rng.random()
                    decayed, on_zero, on_one = _kraus(step.value, excited, norms[lane], draw)
                    plain[lane], weights[0, lane] = (on_zero + on_one) / 2, sign * (on_zero - on_one) / 2
                    negating[lane] = decayed != (flipped and step.kind == MEASURE)
                    if step.kind == MEASURE and step.string < bits.shape[2]:
                        read = _read(excited, draw, tables.readout[string, 0], tables.readout[string, 1])
                        bits[circuit, first + lane, string] = read
                for k in range(len(half_turn_signs)):
                    mask = masks[step.mask, k]
                    for lane in range(lanes if mask else 0):
                        negated[k, lane] ^= mask * negating[lane]
                _apply(state, rows, step.x, step.z, plain, weights)
                if step.leaving >= 0:
                    rows >>= 1
                    _remove(state, rows, 1 << step.leaving, step.x == 0)


@_compiled
def _bind(tables: Tables, angles: Floats, cos: np.ndarray, sin: np.ndarray, half_turn_signs: np.ndarray) -> None:
    """One circuit's rotations, and the strings that its half turns negate."""
    for number, step in enumerate(tables.steps):
        if step.kind == ROTATE:
            half = step.value / 2 * (angles[step.slot] if step.slot >= 0 else 1.0)
            cos[number], sin[number] = math.cos(half), step.sign * math.sin(half)
    half_turn_signs[:] = 0
    for turn in tables.half_turns:
        if round(turn.factor * angles[turn.slot] / QUARTER) & 2:
            for word in range(len(half_turn_signs)):
                half_turn_signs[word] ^= tables.masks[turn.mask, word]


@_compiled
def _draw_errors(
    tables: Tables,
    rng: np.random.Generator,
    count: int,
    half_turn_signs: np.ndarray,
    negated: np.ndarray,
    damped: np.ndarray,
    any_damped: np.ndarray,
) -> None:
    """Draw the exponential gaps between the errors of each shot, so that work grows with those that happen."""
    hazards, masks = tables.hazards, tables.masks
    for word in range(len(half_turn_signs)):
        negated[word] = half_turn_signs[word]
    for lane in range(count):
        passed = 0.0
        while True:
            index = np.searchsorted(hazards, passed - math.log(1 - rng.random()), side="right")
            if index == len(hazards):
                break
            error, passed = tables.errors[index], hazards[index]
            if error.damping >= 0:
                damped[error.damping, lane] = any_damped[error.damping] = True
                continue
            chosen = 1 + int(rng.random() * ((1 << error.generators) - 1))
            for generator in range(error.generators):
                if chosen >> generator & 1:
                    mask = error.masks[generator]
                    for word in range(len(half_turn_signs)):
                        negated[word, lane] ^= masks[mask, word]


@_inlined
def _kraus(strength: float, excited: float, norm: float, draw: float) -> tuple[bool, float, float]:
    """Whether a qubit decays, and the normalised factors on its 0 and 1 parts. A measurement has strength 1."""
    if draw < strength * excited:
        return True, 0.0, 1 / math.sqrt(excited * norm)
    scale = 1 / math.sqrt((1 - strength * excited) * norm)
    return False, scale, scale * math.sqrt(1 - strength)


@_inlined
def _read(excited: float, draw: float, false_one: float, false_zero: float) -> bool:
    """The draw that decided an outcome is still uniform within its interval, so it also decides the readout error."""
    return draw >= excited * false_zero if draw < excited else 1 - draw <= (1 - excited) * false_one


@_inlined
def _parity(bits: int) -> np.uintp:
    bits ^= bits >> 16
    bits ^= bits >> 8
    return np.uintp(0x6996 >> ((bits ^ bits >> 4) & 15) & 1)


@_inlined
def _with_zero(index: int, bit: int) -> int:
    """``index`` with a 0 inserted at ``bit``, a power of two."""
    return index + (index & -bit)


@_inlined
def _apply(state: np.ndarray, rows: int, x: int, z: int, plain: np.ndarray, weights: np.ndarray) -> None:
    lanes = state.shape[1]
    for lane in range(lanes):
        weights[1, lane] = -weights[0, lane]
    if x == 0:
        for row in range(rows):
            own, sign = np.uintp(row), _parity(row & z)
            for lane in range(lanes):
                state[own, lane] *= plain[lane] + weights[sign, lane]
        return
    for pair in range(rows >> 1):
        row = _with_zero(pair, x & -x)
        low, high, to_high, to_low = np.uintp(row), np.uintp(row ^ x), _parity(row & z), _parity((row ^ x) & z)
        for lane in range(lanes):
            a, b, own_weight = state[low, lane], state[high, lane], plain[lane]
            into_low, into_high = weights[to_low, lane], weights[to_high, lane]
            state[low, lane], state[high, lane] = own_weight * a + into_low * b, own_weight * b + into_high * a


@_inlined
def _expect(state: np.ndarray, rows: int, x: int, z: int, totals: np.ndarray, partial: np.ndarray) -> None:
    """Put each lane's squared norm and the string's expectation in ``totals``. Single precision sums only blocks."""
    totals[:] = 0
    for first in range(0, rows, _ROWS_PER_SUM):
        partial[:] = 0
        for row in range(first, min(rows, first + _ROWS_PER_SUM)):
            own, other, sign = np.uintp(row), np.uintp(row ^ x), np.float32(-1 if _parity(row & z) else 1)
            for lane in range(state.shape[1]):
                a, b = state[own, lane], state[other, lane]
                partial[0, lane] += a * a
                partial[1, lane] += sign * a * b
        for lane in range(state.shape[1]):
            totals[0, lane] += partial[0, lane]
            totals[1, lane] += partial[1, lane]


@_inlined
def _remove(state: np.ndarray, rows: int, bit: int, diagonal: bool) -> None:
    """Drop a bit of the index after a projection, which leaves both halves alike or one of each pair of rows zero."""
    first, second = (np.float32(1), np.float32(1)) if diagonal else (np.float32(math.sqrt(2)), np.float32(0))
    for row in range(rows):
        own, low = np.uintp(row), np.uintp(_with_zero(row, bit))
        high = low + np.uintp(bit)
        for lane in range(state.shape[1]):
            state[own, lane] = first * state[low, lane] + second * state[high, lane]
