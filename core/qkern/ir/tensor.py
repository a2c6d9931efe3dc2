"""Tensor products of one-qubit matrices, applied to many vectors at once."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

# Each pass is a matrix product over this many qubits: few passes through memory, and little spare arithmetic.
_QUBITS_PER_PASS = 4


def apply_per_qubit(matrices: Sequence[np.ndarray] | np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each row of ``vectors`` after the 2 x 2 matrix ``matrices[q]`` has acted on bit ``q`` of its index.

    >>> apply_per_qubit([np.array([[0, 1], [1, 0]]), np.eye(2, dtype=int)], np.array([[1, 2, 3, 4]]))
    array([[2, 1, 4, 3]])
    """
    result = vectors
    for low in range(0, len(matrices), _QUBITS_PER_PASS):
        block = reduce(_kron, matrices[low : low + _QUBITS_PER_PASS][::-1])
        result = block @ result.reshape(-1, len(block), 1 << low) if low else result.reshape(-1, len(block)) @ block.T
    return result.reshape(vectors.shape)


def _kron(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """``numpy.kron`` without its overhead, which exceeds all other work on small inputs."""
    return np.asarray((high[:, None, :, None] * low[:, None, :]).reshape(2 * len(high), -1))
