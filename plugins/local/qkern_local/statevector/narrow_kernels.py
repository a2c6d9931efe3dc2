"""The compiled parts of ``NarrowEngine``. Each lane of a vector belongs to another row.

A row of ``code`` is a gate: its target's bit, its controls' bits, its slot or -1, and two places in ``phases``, where
``~k`` stands for the conjugate of place ``k``. A rotation is the sum of those two phases times its first two
``matrices``, which are the projectors of its generator, the third. A fixed gate is its first matrix.
"""

from typing import Any

import numpy as np

from qkern_local.statevector.lanes import LANES, conjugate, entry, inner, load, parity, spread, store

# This many kets share each load of a bra.
_KETS = 4


@inner
def _matrix(op: Any, parts: Any, phases: Any) -> Any:
    a, b, c, d = spread(parts[0, 0]), spread(parts[0, 1]), spread(parts[0, 2]), spread(parts[0, 3])
    if op[2] < 0:
        return a, b, c, d
    u = load(phases, op[3] * LANES) if op[3] >= 0 else conjugate(load(phases, ~op[3] * LANES))
    v = load(phases, op[4] * LANES) if op[4] >= 0 else conjugate(load(phases, ~op[4] * LANES))
    e, f, g, h = spread(parts[1, 0]), spread(parts[1, 1]), spread(parts[1, 2]), spread(parts[1, 3])
    return u * a + v * e, u * b + v * f, u * c + v * g, u * d + v * h


@inner
def _apply(state: Any, op: Any, a: Any, b: Any, c: Any, d: Any) -> None:
    target, controls, free = op[0] * LANES, op[1] * LANES, 0
    while free < state.shape[1]:
        x, y = load(state, controls + free), load(state, controls + free + target)
        store(state, controls + free, a * x + b * y)
        store(state, controls + free + target, c * x + d * y)
        free = (free + target + controls + LANES) & ~(target + controls)


@entry
def prepare(states: Any, code: Any, matrices: Any, phases: Any) -> None:
    """Run the gates on ``states``, which start as zeros."""
    for block in range(len(states)):
        state = states[block]
        store(state, 0, spread(1 + 0j))
        for at in range(len(code)):
            a, b, c, d = _matrix(code[at], matrices[at], phases[block])
            _apply(state, code[at], a, b, c, d)


@entry
def walk_back(bras: Any, kets: Any, code: Any, matrices: Any, phases: Any, out: Any) -> None:
    """Undo the gates on both, and add ``<bra|generator|ket>`` to each slot. Its imaginary part is the derivative."""
    for block in range(len(kets)):
        bra, ket = bras[block], kets[block]
        for at in range(len(code) - 1, -1, -1):
            op, parts = code[at], matrices[at]
            if op[2] >= 0:
                aa = ab = ba = bb = spread(0j)
                target, controls, free = op[0] * LANES, op[1] * LANES, 0
                while free < ket.shape[1]:
                    index = controls + free
                    p, q = conjugate(load(bra, index)), conjugate(load(bra, index + target))
                    x, y = load(ket, index), load(ket, index + target)
                    aa, ab, ba, bb = aa + p * x, ab + p * y, ba + q * x, bb + q * y
                    free = (free + target + controls + LANES) & ~(target + controls)
                upper, lower = aa * spread(parts[2, 0]) + ab * spread(parts[2, 1]), ba * spread(parts[2, 2])
                store(
                    out[block],
                    op[2] * LANES,
                    load(out[block], op[2] * LANES) + upper + lower + bb * spread(parts[2, 3]),
                )
            a, b, c, d = _matrix(op, parts, phases[block])
            _apply(bra, op, conjugate(a), conjugate(c), conjugate(b), conjugate(d))
            _apply(ket, op, conjugate(a), conjugate(c), conjugate(b), conjugate(d))


@inner
def _amplitude(block: Any, index: int) -> Any:
    """One row's amplitude in every lane."""
    return spread(complex(block[0, np.uint64(index)], block[1, np.uint64(index)]))


@inner
def _products(kets: Any, lane: int, block: Any, out: Any) -> None:
    """``<ket|state>`` for ``_KETS`` rows of ``kets`` from ``lane``, with each row of ``block``."""
    a = b = c = d = spread(0j)
    for index in range(0, block.shape[1], LANES):
        value, at = conjugate(load(block, index)), index + lane
        a, b = a + value * _amplitude(kets, at), b + value * _amplitude(kets, at + 1)
        c, d = c + value * _amplitude(kets, at + 2), d + value * _amplitude(kets, at + 3)
    for place, total in enumerate((a, b, c, d)):
        store(out, place * LANES, conjugate(total))


@entry
def overlaps(kets: Any, bras: Any, symmetric: bool, out: Any) -> None:
    """The squared overlaps."""
    found, (rows, columns) = np.empty((2, _KETS * LANES)), out.shape
    for top in range(0, rows, _KETS):
        group = kets[top // LANES]
        for block in range(top // LANES if symmetric else 0, len(bras)):
            _products(group, top % LANES, bras[block], found)
            for at in range(_KETS * LANES):
                found[0, at] = min(found[0, at] * found[0, at] + found[1, at] * found[1, at], 1.0)
            for k in range(min(_KETS, rows - top)):
                for lane in range(min(LANES, columns - block * LANES)):
                    row, column, value = np.uint64(top + k), np.uint64(block * LANES + lane), found[0, k * LANES + lane]
                    if not symmetric:
                        out[row, column] = value
                    elif row <= column:
                        out[row, column] = out[column, row] = value


@entry
def add_overlaps(
    kets: Any, rows: int, states: Any, columns: int, weights: Any, along: bool, across: bool, out: Any
) -> None:
    """Add ``w <ket_i|state_j> ket_i`` to ``out_j``, where ``w`` takes ``weights[i, j]``, ``weights[j, i]`` or both."""
    found, scales = np.empty((2, _KETS * LANES)), np.zeros((2, _KETS * LANES))
    for block in range(len(states)):
        state, total = states[block], out[block]
        for top in range(0, rows, _KETS):
            group, first = kets[top // LANES], top % LANES
            for k in range(_KETS):
                for lane in range(LANES):
                    i, j, weight = np.uint64(top + k), np.uint64(block * LANES + lane), 0.0
                    if top + k < rows and block * LANES + lane < columns:
                        weight = (weights[i, j] if along else 0.0) + (weights[j, i] if across else 0.0)
                    scales[0, k * LANES + lane] = weight
            _products(group, first, state, found)
            a, b = load(found, 0) * load(scales, 0), load(found, LANES) * load(scales, LANES)
            c, d = load(found, 2 * LANES) * load(scales, 2 * LANES), load(found, 3 * LANES) * load(scales, 3 * LANES)
            for index in range(0, state.shape[1], LANES):
                at = index + first
                value = load(total, index) + a * _amplitude(group, at) + b * _amplitude(group, at + 1)
                store(total, index, value + c * _amplitude(group, at + 2) + d * _amplitude(group, at + 3))


@entry
def measure_paulis(states: Any, masks: Any, y_phases: Any, out: Any) -> None:
    """The expectation of each string of ``numerics.pauli_masks``."""
    for block in range(len(states)):
        state = states[block]
        for k in range(len(masks)):
            even = odd = spread(0j)
            for index in range(0, state.shape[1], LANES):
                term = conjugate(load(state, index)) * load(state, index ^ masks[k, 0] * LANES)
                if parity(index & masks[k, 1] * LANES):
                    odd = odd + term
                else:
                    even = even + term
            store(out[block], k * LANES, even * spread(y_phases[k]) + odd * spread(-y_phases[k]))


@entry
def add_paulis(states: Any, masks: Any, y_phases: Any, weights: Any, out: Any) -> None:
    """Add the states after each string, times its weight, to ``out``."""
    for block in range(len(states)):
        state, total = states[block], out[block]
        for k in range(len(masks)):
            weight = load(weights[block], k * LANES)
            even, odd = weight * spread(y_phases[k]), weight * spread(-y_phases[k])
            for index in range(0, state.shape[1], LANES):
                factor = odd if parity(index & masks[k, 1] * LANES) else even
                store(total, index, load(total, index) + factor * load(state, index ^ masks[k, 0] * LANES))
