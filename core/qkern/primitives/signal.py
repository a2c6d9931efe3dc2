"""Predicting from a device's calibration how much of each observable's value survives the noise.

An observable is carried back through the compiled circuit as random Pauli paths: at each gate, a string becomes one of
those that it is a sum of, with the square of its coefficient as the chance. Each noisy operation that acts on the
string damps the path. Paths are weighted by how much they add to the value in the initial state.
"""

from collections import defaultdict
from functools import cache, reduce
from itertools import product

import numpy as np

from qkern.backend import Placed, Target
from qkern.compile import schedule
from qkern.compile.device import costs_of
from qkern.ir import Gate, lower
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.ir.pauli import pauli_matrix

MAX_GATE_QUBITS = 3
_PATHS = 48
_Z = 3
_FLOOR = 0.05
"""Added to each qubit's part in a path's weight, so that a value of zero still has paths."""


def kept_signal(placed: Placed, target: Target, inputs: Floats, parities: list[tuple[int, ...]], rows: Ints) -> Floats:
    """The factor by which noise shrinks each parity of the measured bits, before any mitigation.

    ``rows[parity]`` lists some of the ``inputs`` of the circuit under which that parity is read.
    """
    (template, table), costs, rng = lower(placed.circuit), costs_of(target), np.random.default_rng(0)
    angles, row = table.evaluate(inputs).T, rows[:, np.arange(_PATHS) % rows.shape[1]].ravel()
    letters: defaultdict[int, Ints] = defaultdict(lambda: np.zeros(len(row), dtype=np.intp))
    loss, weight = np.zeros(len(row)), np.ones(len(row))
    for number, bits in enumerate(parities):
        for qubit in (placed.measured[bit] for bit in bits):
            letters[qubit][number * _PATHS : (number + 1) * _PATHS] = _Z
            loss[number * _PATHS : (number + 1) * _PATHS] += 2 * costs.readout[qubit]

    def carry_back(qubits: tuple[int, ...], chances: Floats, rate: float) -> None:
        strings = reduce(lambda string, qubit: 4 * string + letters[qubit], qubits[1:], letters[qubits[0]])
        paths = np.flatnonzero(strings)
        loss[paths] += rate
        limits = chances.cumsum(axis=2)[row[paths] % len(chances), strings[paths], :-1]
        drawn = (limits <= rng.random((len(paths), 1))).sum(axis=1)
        for place, qubit in enumerate(reversed(qubits)):
            letters[qubit][paths] = drawn >> 2 * place & 3

    # A run of one-qubit gates acts as one. Its errors, and the relaxation while it waits, damp any letter but I.
    timing = schedule(placed.circuit, target)
    runs: defaultdict[int, Complexes] = defaultdict(lambda: np.eye(2, dtype=complex)[None])
    rates: defaultdict[int, float] = defaultdict(float)
    busy_from = dict.fromkeys(placed.measured, timing.duration)
    for gate, start, length in reversed(list(zip(template.gates(), timing.starts, timing.lengths, strict=True))):
        if not gate.is_unitary:
            continue
        for qubit in gate.qubits:
            rates[qubit] += 2 * costs.idle_second[qubit] * max(busy_from.get(qubit, 0) - start - length, 0)
            busy_from[qubit] = start
        if gate.is_entangling:
            for qubit in gate.qubits:
                carry_back((qubit,), _transitions(runs[qubit]), rates.pop(qubit))
                del runs[qubit]
            carry_back(
                gate.qubits, _transitions(_matrices(gate, angles)), 4 / 3 * costs.pair[gate.qubits[-2], gate.qubits[-1]]
            )
        else:
            runs[qubit] = runs[qubit] @ _matrices(gate, angles)
            rates[qubit] += 0 if gate.kind.is_diagonal else 2 * costs.pulse[qubit]
    for qubit, own in letters.items():
        chances = _transitions(runs[qubit])
        loss += (own > 0) * rates[qubit]
        weight *= np.where(own > 0, chances[row % len(chances), own, _Z] + _FLOOR, 1)
    return np.asarray(
        np.average(np.exp(-loss).reshape(-1, _PATHS), axis=1, weights=weight.reshape(-1, _PATHS) + 1e-300)
    )


def _matrices(gate: Gate, angles: Floats) -> Complexes:
    """The gate's unitary for each input, or just one if it is fixed."""
    own, size = gate.kind.matrix(gate.value(angles)), 1 << len(gate.qubits)
    whole = np.tile(np.eye(size, dtype=complex), (len(own) if own.ndim == 3 else 1, 1, 1))
    whole[:, -own.shape[-1] :, -own.shape[-1] :] = own
    return whole


def _transitions(unitaries: Complexes) -> Floats:
    """``[input, after, before]``: the squared coefficient of the string ``before`` in ``U' after U``."""
    size = unitaries.shape[-1]
    strings = _pauli_strings(size.bit_length() - 1)
    images = unitaries.conj().swapaxes(1, 2)[:, None] @ strings @ unitaries[:, None]
    return np.asarray(
        (images.reshape(-1, size**2, size**2) @ strings.reshape(size**2, -1).conj().T).real ** 2 / size**2
    )


@cache
def _pauli_strings(width: int) -> Complexes:
    return np.array([*map(pauli_matrix, product("IXYZ", repeat=width))])
