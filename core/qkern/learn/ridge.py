"""Kernel ridge regression."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.linear_model._ridge import _solve_cholesky_kernel  # KernelRidge would check its input again

from qkern.ir.arrays import Floats
from qkern.learn.base import KernelEstimator, real_targets


@dataclass(eq=False, repr=False, kw_only=True)
class QKernelRidge(MultiOutputMixin, RegressorMixin, KernelEstimator):
    """Kernel ridge regression with a quantum kernel. ``QSVC`` describes ``kernel`` and ``repair``.

    ``alpha`` is the penalty, or one per target. Like scikit-learn's ``KernelRidge``, it fits no intercept, and
    predicts from every training row.

    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> QKernelRidge(alpha=0.01).fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.99
    True
    """

    alpha: Any = 1.0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Compute the Gram matrix once and solve for the coefficients."""
        data = self._training_set(X, y, sample_weight, multi_output=True)
        targets, alphas = real_targets(data.y), np.ravel(self.alpha)
        if alphas.dtype.kind not in "iuf" or not np.all((alphas >= 0) & (alphas < np.inf)):
            raise ValueError(f"alpha must be a number, 0 or more, or one for each target, not {self.alpha!r}")
        if len(alphas) not in (1, targets[0].size):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {targets[0].size} target(s)")
        self._fit_kernel(data, "regression")
        repair = self._repaired(gram := self._gram(data.samples, data.kept, copies=2))
        weights = None if sample_weight is None else data.weights
        duals = _solve_cholesky_kernel(repair.gram, targets.reshape(len(gram), -1), alphas, weights, copy=True)
        self.dual_coef_ = (duals if repair.row_map is None else repair.row_map @ duals).reshape(targets.shape)
        self.X_fit_ = self._basis(data, np.arange(len(gram)))
        return self._finish(gram)

    def predict(self, X: Any) -> Floats:
        """The predicted targets of each sample."""
        self._check_fitted()
        return np.asarray(self._product(X, self.X_fit_, self.dual_coef_))
