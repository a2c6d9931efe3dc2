"""A qkern kernel whose bandwidth a Gaussian process can tune, and whose measured matrix it can factorise."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.gaussian_process import kernels
from sklearn.utils import check_array

from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.repair import repair_gram
from qkern.learn.auto_map import AutoMap

_STEP = 1e-5


@dataclass(eq=False, repr=False)
class GaussianProcessKernel(kernels.Kernel):
    """Adds to a kernel what a Gaussian process may need: a bandwidth to tune, and the repair of a measured matrix.

    A measured Gram matrix has its negative eigenvalues clipped; add a ``WhiteKernel`` for the noise that remains.

    Args:
        kernel: Used as it is, so fit it first if it needs fitting. The default suits standardised features.
        bandwidth: A factor on the features, or one for each.
        bandwidth_bounds: ``(low, high)`` lets the Gaussian process tune the bandwidth of an exact kernel.

    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> X = np.linspace(-1.5, 1.5, 20)[:, None]
    >>> process = GaussianProcessRegressor(GaussianProcessKernel(), alpha=1e-4).fit(X, np.sin(X[:, 0]))
    >>> process.predict([[0.5]]).round(2)
    array([0.48])
    """

    kernel: Kernel | None = None
    bandwidth: Any = 1.0
    bandwidth_bounds: Any = "fixed"

    @property
    def hyperparameter_bandwidth(self) -> Any:
        """The one hyperparameter, which may have an element for each feature."""
        return kernels.Hyperparameter("bandwidth", "numeric", self.bandwidth_bounds, np.size(self.bandwidth))

    @property
    def requires_vector_input(self) -> bool:
        """Whether samples are rows of numbers."""
        return self._inner().numeric

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """The matrix and, if asked, its gradient in the logarithm of each bandwidth."""
        inner, tuned = self._inner(), not self.hyperparameter_bandwidth.fixed
        if tuned and not (inner.is_exact and inner.numeric):
            raise ValueError(
                "only an exact kernel on numbers can have its bandwidth tuned; use bandwidth_bounds='fixed'"
            )
        if eval_gradient and Y is not None:
            raise ValueError("the gradient can be evaluated only when Y is None")
        if Y is not None and Y is not X:
            return inner(self._scaled(X), self._scaled(Y))
        gram = inner(self._scaled(X))
        gram = gram if inner.is_exact else repair_gram(gram).gram
        if not eval_gradient:
            return gram
        if not tuned:
            return gram, np.empty((*gram.shape, 0))
        rows, factors = self._scaled(X), np.exp(_STEP * np.eye(np.size(self.bandwidth)))
        return gram, np.dstack([inner(rows * factor) - inner(rows / factor) for factor in factors]) / (2 * _STEP)

    def diag(self, X: Any) -> Floats:
        """Each sample's value with itself."""
        return self._inner().diag(self._scaled(X))

    def is_stationary(self) -> bool:
        """A quantum kernel depends on more than the difference of two samples."""
        return False

    def __sklearn_clone__(self) -> Self:
        # A Gaussian process clones its kernel at every step. Sharing the inner one keeps what it fitted and measured.
        return copy.copy(self)

    def __repr__(self) -> str:
        bandwidth = np.array2string(np.asarray(self.bandwidth), precision=3, separator=", ")
        return f"GaussianProcessKernel({self.kernel!r}, bandwidth={bandwidth})"

    def _inner(self) -> Kernel:
        return FidelityKernel(AutoMap()) if self.kernel is None else self.kernel

    def _scaled(self, X: Any) -> Any:
        if not self._inner().numeric:
            if np.any(np.not_equal(self.bandwidth, 1)):
                raise ValueError("only samples that are rows of numbers can be scaled; use bandwidth=1")
            return X
        rows, factors = check_array(X, dtype=np.float64, input_name="X"), np.ravel(self.bandwidth)
        valid = factors.dtype.kind in "iuf" and np.all((factors > 0) & (factors < np.inf))
        if not valid or len(factors) not in (1, rows.shape[1]):
            raise ValueError(f"bandwidth must be a positive number, or {rows.shape[1]} of them, not {self.bandwidth!r}")
        return factors * rows
