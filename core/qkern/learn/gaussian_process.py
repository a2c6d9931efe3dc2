"""A qkern kernel whose bandwidth a Gaussian process can tune, and whose measured matrix it can factorise."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.gaussian_process import kernels

from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.repair import repair_gram
from qkern.learn.auto_map import AutoMap

_STEP = 1e-5


class GaussianProcessKernel(kernels.Kernel):
    """Adds to a kernel what a Gaussian process may need: a bandwidth to tune, and the repair of a measured matrix.
    A measured Gram matrix has its negative eigenvalues clipped; add a ``WhiteKernel`` for the noise that remains.

    Args:
        kernel: Used as it is, so fit it first if it needs fitting. The default suits standardised features.
        bandwidth: A factor on the features.
        bandwidth_bounds: ``(low, high)`` lets the Gaussian process tune the bandwidth of an exact kernel.

    >>> from sklearn.gaussian_process import GaussianProcessRegressor
    >>> X = np.linspace(-1.5, 1.5, 20)[:, None]
    >>> process = GaussianProcessRegressor(GaussianProcessKernel(), alpha=1e-4).fit(X, np.sin(X[:, 0]))
    >>> process.predict([[0.5]]).round(2)
    array([0.48])
    """

    def __init__(self, kernel: Kernel | None = None, bandwidth: float = 1.0, bandwidth_bounds: Any = "fixed") -> None:
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.bandwidth_bounds = bandwidth_bounds

    @property
    def hyperparameter_bandwidth(self) -> Any:
        """The one hyperparameter."""
        return kernels.Hyperparameter("bandwidth", "numeric", self.bandwidth_bounds)

    @property
    def requires_vector_input(self) -> bool:
        """Whether samples are rows of numbers."""
        return self._inner().numeric

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """The matrix and, if asked, its gradient in the logarithm of the bandwidth."""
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
        above, below = (inner(self._scaled(X) * np.exp(step)) for step in (_STEP, -_STEP))
        return gram, ((above - below) / (2 * _STEP))[..., None]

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
        return f"GaussianProcessKernel({self.kernel!r}, bandwidth={self.bandwidth:.3g})"

    def _inner(self) -> Kernel:
        return FidelityKernel(AutoMap()) if self.kernel is None else self.kernel

    def _scaled(self, X: Any) -> Any:
        return X if self.bandwidth == 1 else self.bandwidth * np.asarray(X, dtype=np.float64)
