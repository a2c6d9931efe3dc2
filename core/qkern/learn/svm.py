"""Support vector machines for regression and novelty detection, and what they share with the classifier."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import OutlierMixin, RegressorMixin
from sklearn.svm import SVR, OneClassSVM
from sklearn.utils.validation import check_is_fitted

from qkern.ir.arrays import Floats, Ints
from qkern.kernels.base import Kernel
from qkern.kernels.repair import Repair
from qkern.learn.base import KernelEstimator, real_targets, take

_SOLVER_PARAMETERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "C": (lambda value: value > 0, "a positive number"),
    "tol": (lambda value: 0 < value < np.inf, "a positive number"),
    "epsilon": (lambda value: 0 <= value < np.inf, "a number, 0 or more"),
    "nu": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "max_iter": (lambda value: isinstance(value, Integral) and int(value) >= -1, "a whole number, or -1 for no limit"),
}


class SupportVectorMachine(KernelEstimator):
    """Keeps the support vectors of one or more machines, and evaluates the kernel against them alone."""

    def _check_solver(self) -> None:
        """Refuse a bad parameter before any circuit runs; libsvm would only afterwards."""
        for name, (valid, wanted) in _SOLVER_PARAMETERS.items():
            if name in vars(self) and not (isinstance(value := getattr(self, name), Real) and valid(value)):
                raise ValueError(f"the {name!r} parameter must be {wanted}, not {value!r}")

    def _keep_support(
        self, samples: Any, kept: Ints, gram: Floats, repair: Repair, duals: Floats, trust: Floats | None = None
    ) -> None:
        support = np.flatnonzero(duals.any(axis=0))
        self.support_ = kept[support]
        self.support_vectors_ = take(samples, support)
        self.dual_coef_ = _on_support(gram, repair, duals, support, trust)

    def _decisions(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> Any:
        """The decision values of every machine, each batch passed through ``then``."""
        check_is_fitted(self)
        return self._product(X, self.support_vectors_, self.dual_coef_.T, lambda part: then(part + self.intercept_))

    def _fit_one(self, solver: Any, samples: Any, y: Any, weights: Floats | None, kept: Ints) -> Self:
        self._check_solver()
        self._fit_kernel(samples, y, weights)
        gram = self.kernel_(samples)
        repair = self._repaired(gram)
        solve(solver, repair.gram, y, weights)
        duals = np.zeros((1, len(gram)))
        duals[:, solver.support_] = solver.dual_coef_
        self._keep_support(samples, kept, gram, repair, duals)
        self.intercept_, self.n_iter_ = solver.intercept_, solver.n_iter_
        return self._finish(gram)


def solve(solver: Any, gram: Floats, y: Any, weights: Floats | None) -> Any:
    """Fit libsvm without checking its parameters again."""
    with config_context(skip_parameter_validation=True):
        return solver.fit(gram, y, weights)


def _on_support(gram: Floats, repair: Repair, duals: Floats, support: Ints, trust: Floats | None) -> Floats:
    """Coefficients for unrepaired rows against the support vectors, from those for repaired rows against all.

    Repairing a test row needs its entry with every training sample. The repair is instead folded into the
    coefficients, which ridge regression then moves back onto the support vectors. ``trust`` weights the rows.
    """
    coefficients = duals[:, support]
    if repair.row_map is None or not len(support):
        return coefficients
    folded = repair.row_map @ duals.T
    if len(support) == len(gram):
        return folded.T
    weights = np.ones((len(gram), 1)) if trust is None else trust[:, None] / trust.max()
    columns = weights * gram[:, support]
    residual = weights * (gram @ folded) - columns @ folded[support]
    # Directions weaker than the noise, which the size of the repair measures, are left as they are.
    penalty = 0.1 * np.sum((weights * (repair.gram - gram) * weights.T) ** 2)
    normal = columns.T @ columns + penalty * np.eye(len(support))
    return np.asarray(folded[support] + np.linalg.solve(normal, columns.T @ residual)).T


class QSVR(RegressorMixin, SupportVectorMachine):
    """Support vector regression with a quantum kernel. ``QSVC`` describes ``kernel`` and ``repair``.

    ``C``, ``epsilon``, ``tol`` and ``max_iter`` are those of scikit-learn's ``SVR``.

    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> QSVR(C=10).fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.95
    True
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        tol: float = 1e-3,
        max_iter: int = -1,
        repair: str | None = "clip",
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.epsilon = epsilon
        self.tol = tol
        self.max_iter = max_iter
        self.repair = repair

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Compute the Gram matrix once and fit to it."""
        samples, targets, weights, kept = self._training_data(X, y, sample_weight)
        solver = SVR(kernel="precomputed", C=self.C, epsilon=self.epsilon, tol=self.tol, max_iter=self.max_iter)
        return self._fit_one(solver, samples, real_targets(targets), weights, kept)

    def predict(self, X: Any) -> Floats:
        """The predicted target of each sample."""
        return np.ravel(self._decisions(X))


class QOneClassSVM(OutlierMixin, SupportVectorMachine):
    """Novelty detection with a quantum kernel. ``QSVC`` describes ``kernel`` and ``repair``.

    ``nu``, ``tol`` and ``max_iter`` are those of scikit-learn's ``OneClassSVM``.

    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> QOneClassSVM(nu=0.3).fit(X).predict([[0, 0], [9, 9]])
    array([ 1, -1])
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        nu: float = 0.5,
        tol: float = 1e-3,
        max_iter: int = -1,
        repair: str | None = "clip",
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.tol = tol
        self.max_iter = max_iter
        self.repair = repair

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the Gram matrix once and fit to it. ``y`` is ignored."""
        samples, _, weights, kept = self._training_data(X, None, sample_weight)
        solver = OneClassSVM(kernel="precomputed", nu=self.nu, tol=self.tol, max_iter=self.max_iter)
        self._fit_one(solver, samples, None, weights, kept)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Floats:
        """The signed distance from the boundary: positive for an inlier."""
        return np.ravel(self._decisions(X))

    def score_samples(self, X: Any) -> Floats:
        """``decision_function`` without its offset."""
        return np.asarray(self.decision_function(X) + self.offset_)

    def predict(self, X: Any) -> Ints:
        """1 for an inlier and -1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)
