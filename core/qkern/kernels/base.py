"""What estimators ask of a kernel."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from qkern.ir.arrays import Floats


class Kernel(BaseEstimator):
    """A similarity between samples, with scikit-learn parameters. It is valid as ``SVC(kernel=kernel)``.

    An entry depends on its two samples and on what ``fit`` fixed, never on the other rows of a call.
    """

    def __call__(self, X: Any, Y: Any = None) -> Floats:
        """The matrix of the samples of ``X`` against those of ``Y``, or against themselves."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix whatever depends on the training data. Most kernels have nothing to fix."""
        return self

    def diag(self, X: Any) -> Floats:
        """Each sample's value with itself."""
        return np.ones(X.shape[0] if hasattr(X, "shape") else len(X))

    @property
    def numeric(self) -> bool:
        """Whether samples are dense rows of real numbers, rather than strings, sparse rows or oracles."""
        return True

    @property
    def is_exact(self) -> bool:
        """Whether entries are free of sampling noise, so that a Gram matrix needs no repair."""
        return True
