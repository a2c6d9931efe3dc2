"""Overlaps, probabilities and Bloch vectors of dense states, for any simulator that can produce them."""

from collections.abc import Callable, Iterator

import numpy as np

from qkern.ir.arrays import Complexes, Floats

_BATCH_AMPLITUDES = 1 << 22


def batches(angles: Floats, num_qubits: int) -> Iterator[Floats]:
    """The rows of ``angles`` in groups whose states take little memory."""
    step = max(1, _BATCH_AMPLITUDES >> num_qubits)
    return (angles[start : start + step] for start in range(0, len(angles), step))


def overlaps(states: Callable[[Floats], Complexes], num_qubits: int, left: Floats, right: Floats | None) -> Floats:
    """Squared overlaps between the states of the rows of ``left`` and ``right``."""
    rows = states(left)
    return np.asarray(np.abs(rows @ (rows if right is None else states(right)).conj().T) ** 2)


def probabilities(states: Complexes, measured: tuple[int, ...]) -> Floats:
    """Outcome probabilities, with ``measured[b]`` as bit ``b`` of the column index."""
    width = states.shape[1].bit_length() - 1
    tensor = (states.real**2 + states.imag**2).reshape(len(states), *(2,) * width)
    front = np.moveaxis(tensor, [width - qubit for qubit in reversed(measured)], range(1, len(measured) + 1))
    return np.asarray(front.reshape(len(states), 1 << len(measured), -1).sum(axis=2))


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
