"""What estimators ask of a kernel."""

import os
from typing import Any, Literal, Self, overload

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel as ProcessKernel

from qkern.ir.arrays import Floats
from qkern.validation import count as count


class Kernel(BaseEstimator, ProcessKernel):
    """A similarity between samples, valid as the ``kernel`` of ``SVC``, ``KernelPCA`` or a Gaussian process.

    An entry depends on its two samples and on what ``fit`` fixed, never on the other rows of a call.
    """

    # A Gaussian-process kernel compares by value and has no hash; these hold usage and seeds of their own.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    hyperparameters = ()

    @overload
    def __call__(self, X: Any, Y: Any = None, eval_gradient: Literal[False] = False) -> Floats: ...

    @overload
    def __call__(self, X: Any, Y: Any = None, *, eval_gradient: Literal[True]) -> tuple[Floats, Floats]: ...

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Floats | tuple[Floats, Floats]:
        """``evaluate``. A Gaussian process may also ask for the gradient, which is empty: it has nothing to tune."""
        values = self.evaluate(X, Y)
        return (values, np.empty((*values.shape, 0))) if eval_gradient else values

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        """The matrix of the samples of ``X`` against those of ``Y``, or against themselves."""
        raise NotImplementedError

    def matrix(
        self,
        X: Any,
        Y: Any = None,
        *,
        out: str | os.PathLike[str] | None = None,
        client: Any = None,
        tile: int | None = None,
    ) -> Floats:
        """``kernel(X, Y)`` computed in tiles, for jobs that outgrow memory, one sitting or one machine.

        Args:
            out: A ``.npy`` file for the matrix, which is returned as a read-only memory map. The same call resumes
                after an interruption. A file that was made for anything else is refused and left as it is.
            client: A ``dask.distributed.Client``, or a scheduler's address, to compute the tiles on.
            tile: The rows and columns of a tile: 2,048 by default, or fewer where a cluster needs more tiles. A
                kernel with a journal, a budget or a remote device always runs as one tile.

        >>> from qkern import FidelityKernel
        >>> kernel, X = FidelityKernel(), np.random.default_rng(0).normal(size=(50, 4))
        >>> np.allclose(kernel.matrix(X, tile=16), kernel(X))
        True
        """
        from qkern.kernels.tiles import tiled_matrix

        return tiled_matrix(self, X, Y, out, client, tile)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix whatever depends on the training data. Most kernels have nothing to fix."""
        return self

    def diag(self, X: Any) -> Floats:
        """Each sample's value with itself."""
        return np.ones(count(X))

    @property
    def numeric(self) -> bool:
        """Whether samples are dense rows of real numbers, rather than strings, sparse rows or oracles."""
        return True

    @property
    def requires_vector_input(self) -> bool:
        return self.numeric

    def is_stationary(self) -> bool:
        return False

    @property
    def is_exact(self) -> bool:
        """Whether entries are free of sampling noise, so that a Gram matrix needs no repair."""
        return True
