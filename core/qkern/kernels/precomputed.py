"""Kernel matrices that were computed or measured elsewhere."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.numerics import require_memory


class PrecomputedKernel(Kernel):
    """What ``kernel="precomputed"`` stands for: a sample is its row of entries against all training samples.

    In ``kernel(X, Y)``, ``Y`` holds the positions of some training samples.
    """

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        return np.asarray(X if Y is None else X[:, Y])

    @property
    def is_exact(self) -> bool:
        """Nothing is known about the matrix, so it is repaired if it needs to be."""
        return False


def symmetric_gram(gram: Any, name: str = "a precomputed training matrix") -> Floats:
    """A checked Gram matrix. Entries that were measured in both directions are averaged."""
    matrix = check_array(gram, dtype=np.float64, input_name=name)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, not {matrix.shape[0]} x {matrix.shape[1]}")
    require_memory(2 * matrix.nbytes, f"checking {name}", "use fewer rows")
    if np.linalg.norm(matrix - matrix.T) > np.linalg.norm(matrix - matrix.mean()):
        raise ValueError(f"{name} must hold the samples against themselves, but it is far from symmetric")
    return np.asarray((matrix + matrix.T) / 2)
