"""Support vector machines for regression and novelty detection, and what they share with the classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.gaussian_process.kernels import WhiteKernel

from qkern.ir.arrays import Bools, Floats, Ints
from qkern.learn.auto_map import AutoMap, moments
from qkern.learn.base import KernelEstimator, TrainingSet, real_targets
from qkern.learn.kernel_setup import SupervisedKernel, quantum_parts
from qkern.learn.products import LazyMatrix, state_size
from qkern.learn.solver import Solution, solve
from qkern.numerics.memory import available_memory

# Up to this many rows the whole matrix, of at most 1 GiB, is quicker than working sets.
_WHOLE_ROWS, _WHOLE_ROWS_ON_FEW_QUBITS = 11_500, 5000
_FAR_DEVIATIONS = 3.0
# On ordinary tables, regression does better with a smoother kernel than classification does.
_REGRESSION_BANDWIDTH = 0.5
_PENALTIES, _ROWS_TO_CHOOSE_PENALTY = np.array([1, 0.3, 3, 10, 30]), 400
_SOLVER_PARAMETERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "C": (lambda value: float(value) > 0, "a positive number"),
    "tol": (lambda value: 0 < float(value) < np.inf, "a positive number"),
    "epsilon": (lambda value: 0 <= float(value) < np.inf, "a number, 0 or more"),
    "nu": (lambda value: 0 < value < 1, "above 0 and below 1"),
    "max_iter": (
        lambda value: isinstance(value, Integral) and -1 <= int(value) < 2**31,
        "a whole number below 2**31, or -1 for no limit",
    ),
}


Solver = Callable[..., Solution]
"""``solve`` for one task and one set of parameters."""


def checked_solver(task: str, **parameters: Any) -> Solver:
    """Check the parameters now, because libsvm would refuse a bad one only after the circuits have run."""
    for name, value in parameters.items():
        is_valid, wanted = _SOLVER_PARAMETERS[name]
        if not (isinstance(value, Real) and is_valid(value)):
            raise ValueError(f"the {name!r} parameter must be {wanted}, not {value!r}")
    return partial(solve, task, **parameters)


@dataclass(eq=False, repr=False, kw_only=True)
class SupportVectorMachine(KernelEstimator):
    """Keeps the support vectors of one or more machines, and evaluates the kernel against them alone."""

    tol: Any = 1e-3
    max_iter: int = -1

    def _training_matrix(self, data: TrainingSet) -> Floats | LazyMatrix:
        """The Gram matrix, which is left uncomputed where it is exact and working sets are the better way."""
        rows = len(data.kept)
        if rows > _WHOLE_ROWS_ON_FEW_QUBITS and self.kernel_.is_exact:
            kernel = self.kernel_.resolved()
            # A WhiteKernel's noise is only in the whole matrix, and not in its columns.
            has_noise = any(isinstance(part, WhiteKernel) for part in kernel.get_params().values())
            is_large = rows > _WHOLE_ROWS or state_size(kernel, data.samples) or 16 * rows**2 > available_memory()
            if is_large and not has_noise:
                return LazyMatrix(kernel, data.samples, data.samples)
        return self._gram(data.samples, data.kept, copies=0)

    def _fit_machines(self, solver: Solver, data: TrainingSet, gram: Any, trust: Floats | None = None) -> Any:
        """Fit to the repaired matrix, and return that. ``trust`` weights the rows if shots were spread unevenly."""
        repair = self._repaired(gram, trust)
        duals, self.intercept_, iterations = solver(repair.gram, data.y, data.weights)
        self.n_iter_ = iterations if isinstance(self, ClassifierMixin) else iterations.item()
        if repair.row_map is not None and duals.any():
            # Test rows are not repaired, so the repair's linear map goes into the coefficients.
            folded, support = repair.row_map @ duals.T, np.asarray(duals.any(axis=0))
            duals = (folded if self._is_precomputed() else _on_support(gram, repair.gram, folded, support, trust)).T
        rows = np.flatnonzero(duals.any(axis=0))
        self.support_, self.dual_coef_, self.support_vectors_ = data.kept[rows], duals[:, rows], self._basis(data, rows)
        return repair.gram

    def _decisions(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> Any:
        """The decision values of every machine, each batch passed through ``then``."""
        self._check_fitted()
        return self._product(X, self.support_vectors_, self.dual_coef_.T, lambda part: then(part + self.intercept_))


def _on_support(gram: Floats, repaired: Floats, folded: Floats, support: Bools, trust: Floats | None) -> Floats:
    """Coefficients on the support vectors alone that give nearly the decisions of ``folded``, by ridge regression.

    ``folded`` includes the repair, so it would need a test row's entry with every training row. ``trust`` weights the
    training rows in the regression.
    """
    if support.all():
        return folded
    weights = np.ones((len(gram), 1)) if trust is None else trust[:, None] / trust.max()
    columns = weights * gram[:, support]
    residual = weights * (gram @ folded) - columns @ folded[support]
    # The ridge penalty follows the noise level, for which the size of the repair is an estimate.
    penalty = 0.1 * np.sum((weights * (repaired - gram) * weights.T) ** 2)
    normal = columns.T @ columns + penalty * np.eye(columns.shape[1])
    moved = np.zeros(folded.shape)
    moved[support] = folded[support] + np.linalg.solve(normal, columns.T @ residual)
    return moved


@dataclass(eq=False, repr=False, kw_only=True)
class QSVR(RegressorMixin, SupportVectorMachine):
    """Support vector regression with a quantum kernel. ``QSVC`` describes ``kernel`` and ``repair``.

    ``C``, ``epsilon``, ``tol`` and ``max_iter`` are those of scikit-learn's ``SVR``. The first three are in the
    target's units, so by default they follow its standard deviation ``s``, and the score does not depend on those
    units: ``"scale"`` is ``s`` for ``C``, and ``0.1 s`` for ``epsilon``. For ``tol`` it is ``0.001 s``, or 0.001 if
    ``C`` is a number. With neither ``kernel`` nor ``C`` given, the default map gets half its usual bandwidth, and ``C``
    is chosen from ``0.3 s`` to ``30 s`` by leave-one-out cross-validation. The same holds for a ``TrainedKernel``
    that was given no kernel.

    Attributes:
        C_: The penalty that was used.
        epsilon_: The width of the tube that was used.

    >>> X = np.linspace(-3, 3, 40)[:, None]
    >>> QSVR().fit(X, 1000 * np.sin(X[:, 0])).score(X, 1000 * np.sin(X[:, 0])) > 0.95
    True
    """

    C: float | str = "scale"
    epsilon: float | str = "scale"
    tol: float | str = "scale"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the machine."""
        data = self._training_set(X, y, sample_weight)
        data = data._replace(y=real_targets(data.y))
        spread = float(moments(data.y[:, None], data.weights)[1][0]) if "scale" in (self.C, self.epsilon) else 1.0
        self.C_: Any = spread if self.C == "scale" else self.C
        self.epsilon_: Any = 0.1 * spread if self.epsilon == "scale" else self.epsilon
        tol = 1e-3 * (spread if self.C == "scale" else 1) if self.tol == "scale" else self.tol
        solver = checked_solver("regression", C=self.C_, epsilon=self.epsilon_, tol=tol, max_iter=self.max_iter)
        given = self.kernel.kernel if isinstance(self.kernel, SupervisedKernel) else self.kernel
        is_default = given is None and self.C == "scale"
        self._fit_kernel(data, "regression", bandwidth=_REGRESSION_BANDWIDTH if is_default else 1)
        gram = self._training_matrix(data)
        if is_default:
            self.C_ = spread * _best_penalty(gram, data)
        self._fit_machines(partial(solver, C=self.C_), data, gram)
        return self._finish(gram)

    def predict(self, X: Any) -> Floats:
        """The predicted target of each sample."""
        return np.ravel(self._decisions(X))


def _best_penalty(gram: Floats | LazyMatrix, data: TrainingSet) -> float:
    """The penalty at which ridge regression has the least leave-one-out error, for which there is a closed form."""
    rows = np.random.default_rng(0).permutation(len(data.y))[:_ROWS_TO_CHOOSE_PENALTY]
    roots, targets = np.sqrt(data.weights[rows]), data.y[rows] - data.y.mean()
    # Adding 1 to the kernel stands for the intercept.
    levels, vectors = np.linalg.eigh((np.asarray(gram[np.ix_(rows, rows)]) + 1) * np.outer(roots, roots))
    inverses = 1 / (levels[:, None] + 1 / _PENALTIES)
    errors = vectors @ (inverses * (roots * targets @ vectors)[:, None]) / (vectors**2 @ inverses)
    return float(_PENALTIES[(roots @ np.abs(errors)).argmin()])


@dataclass(eq=False, repr=False, kw_only=True)
class QOneClassSVM(OutlierMixin, SupportVectorMachine):
    """Novelty detection with a quantum kernel. ``QSVC`` describes ``kernel`` and ``repair``.

    ``nu``, ``tol`` and ``max_iter`` are those of scikit-learn's ``OneClassSVM``.

    Angles saturate or wrap around, so a feature map cannot tell how far out a feature lies. A row's score is therefore
    multiplied by ``exp(-d^2 / 2)``, where ``d`` is its distance outside ``range_``, in ``scale_``.

    Attributes:
        range_: The lowest and highest usual value of each feature. With a map of your own it is three standard
            deviations wider on each side. It is ``None`` unless a quantum kernel reads rows of numbers.
        scale_: Each feature's standard deviation, or ``None`` likewise.

    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> QOneClassSVM(nu=0.3).fit(X).predict([[0, 0], [9, 9]])
    array([ 1, -1])
    """

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the machine. ``y`` is ignored."""
        data = self._training_set(X, None, sample_weight)
        solver = checked_solver("novelty", nu=self.nu, tol=self.tol, max_iter=self.max_iter)
        self._fit_kernel(data)
        self._fit_machines(solver, data._replace(y=0 * data.weights), gram := self._training_matrix(data))
        self.offset_ = -self.intercept_
        self.range_: Floats | None = None
        self.scale_: Any = None
        if (parts := quantum_parts(self.kernel_)) and self.kernel_.numeric:
            usual, self.scale_ = _usual_range(data.samples, data.weights, self.nu)
            # Near the training rows, a map that the user chose gives just what OneClassSVM would.
            margin = 0 if any(isinstance(part.feature_map, AutoMap) for part in parts) else _FAR_DEVIATIONS
            self.range_ = usual + np.outer([-margin, margin], self.scale_)
        return self._finish(gram)

    def decision_function(self, X: Any) -> Floats:
        """The signed distance from the boundary: positive for an inlier."""
        decisions = np.ravel(self._decisions(X))
        if (usual := getattr(self, "range_", None)) is None:  # models saved by version 0.1 have none
            return decisions
        rows = self._samples(X, self.kernel_, reset=False)
        outside = (np.abs(rows - rows.clip(*usual)) / self.scale_).clip(max=100)
        return np.asarray(decisions + (decisions + self.offset_) * np.expm1(-(outside**2).sum(axis=1) / 2))

    def score_samples(self, X: Any) -> Floats:
        """``decision_function`` without its offset."""
        return np.asarray(self.decision_function(X) + self.offset_)

    def predict(self, X: Any) -> Ints:
        """1 for an inlier and -1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)


def _usual_range(rows: Floats, weights: Floats, nu: float) -> tuple[Floats, Floats]:
    """The range of the training rows, without the far outliers among them, and the features' standard deviations."""
    center, scale, _ = moments(rows, weights)
    furthest, reach = (np.abs(rows - center) / scale).max(axis=1), _FAR_DEVIATIONS
    if weights @ (furthest > reach) > nu / 2 * weights.sum():
        reach = np.quantile(furthest, 1 - nu / 2, method="inverted_cdf", weights=weights)
    return np.array([rows.min(axis=0), rows.max(axis=0)]).clip(center - reach * scale, center + reach * scale), scale
