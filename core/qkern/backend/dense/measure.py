"""What measuring dense states gives."""

from collections.abc import Iterator

import numpy as np

from qkern.backend.counts import Counts
from qkern.ir.arrays import Complexes, Floats

_BATCH_AMPLITUDES = 1 << 22


def batches(angles: Floats, num_qubits: int) -> Iterator[Floats]:
    """The rows of ``angles`` in groups whose states take little memory."""
    step = max(1, _BATCH_AMPLITUDES >> num_qubits)
    return (angles[start : start + step] for start in range(0, len(angles), step))


def probabilities(states: Complexes, measured: tuple[int, ...]) -> Floats:
    """Outcome probabilities, with ``measured[b]`` as bit ``b`` of the column index."""
    return _marginals(states.real**2 + states.imag**2, measured)


def draw(weights: Floats, measured: tuple[int, ...], shots: int, rng: np.random.Generator) -> Counts:
    """Counts of the ``measured`` qubits, from each row's squared amplitudes."""
    if shots >= 1 << len(measured):
        return Counts.draw(_marginals(weights, measured), shots, rng)
    # With more outcomes than shots, finding each shot's outcome is quicker than finding each outcome's shots.
    totals = np.cumsum(weights, axis=1, dtype=np.float64)
    points = np.sort(rng.random((len(weights), shots)), axis=1) * totals[:, -1:]
    outcomes = np.array([row[:-1].searchsorted(at, side="right") for row, at in zip(totals, points, strict=True)])
    starts = np.flatnonzero(np.diff(outcomes, axis=1, prepend=-1))
    octets = outcomes.ravel()[starts, None].astype("<u8").view(np.uint8)
    bits = np.unpackbits(octets, axis=1, count=max(measured) + 1, bitorder="little").take(measured, axis=1)
    return Counts(len(weights), starts // shots, bits, np.diff(starts, append=outcomes.size))


def bloch_vectors(states: Complexes) -> Floats:
    """The expectations of X, Y and Z on each qubit, of shape ``(rows, qubits, 3)``."""
    width = states.shape[1].bit_length() - 1
    result = np.empty((len(states), width, 3))
    for qubit in range(width):
        zero, one = np.moveaxis(states.reshape(len(states), -1, 2, 1 << qubit), 2, 0)
        coherence = np.einsum("rab,rab->r", zero.conj(), one)
        excited = np.einsum("rab,rab->r", one.conj(), one).real
        result[:, qubit] = np.stack([2 * coherence.real, 2 * coherence.imag, 1 - 2 * excited], axis=1)
    return result


def _marginals(weights: Floats, measured: tuple[int, ...]) -> Floats:
    width = weights.shape[1].bit_length() - 1
    tensor = weights.reshape(len(weights), *(2,) * width)
    front = np.moveaxis(tensor, [width - qubit for qubit in reversed(measured)], range(1, len(measured) + 1))
    return np.asarray(front.reshape(len(weights), 1 << len(measured), -1).sum(axis=2))
