"""The support vector classifier."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from qkern.ir.arrays import Floats, Ints
from qkern.kernels.fidelity import FidelityKernel
from qkern.learn.base import TrainingSet
from qkern.learn.calibration import calibrate, couple
from qkern.learn.kernel_setup import or_default
from qkern.learn.solver import votes
from qkern.learn.svm import Solver, SupportVectorMachine, checked_solver
from qkern.numerics import require_memory
from qkern.validation import one_of, whole_number


def _has_probability(classifier: "QSVC") -> bool:
    if not classifier.probability:
        raise AttributeError("predict_proba needs QSVC(probability=True)")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class QSVC(ClassifierMixin, SupportVectorMachine):
    """A support vector classifier with a quantum kernel.

    ``C``, ``class_weight``, ``tol``, ``max_iter``, ``decision_function_shape`` and ``break_ties`` are those of
    scikit-learn's ``SVC``.

    Args:
        kernel: Any qkern kernel; by default an exact, local ``FidelityKernel``. One with no feature map gets an
            ``AutoMap`` fitted to the training rows. A map that is given is used exactly as it is. With
            ``"precomputed"``, each row of ``X`` holds a sample's entries against all training samples.
        probability: Whether to calibrate ``predict_proba``, by cross-validation within the one Gram matrix.
        repair: How a measured Gram matrix is made positive semidefinite: ``"clip"``, ``"shift"``, ``"flip"`` or
            ``None``.
        shot_budget: The total shots for the training matrix, spent where they change the classifier most.
        random_state: Fixes the folds of the calibration.

    Attributes:
        kernel_: The fitted copy of the kernel. Its ``usage`` counts what ``fit`` and ``predict`` ran.
        gram_: The measured training matrix before repair, or ``None`` if the kernel is exact.
        support_: The positions of the support vectors among the training rows, in rising order.
        dual_coef_: One row per pair of classes, one column per support vector. Positive favours the later class.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> QSVC().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    C: float = 1.0
    class_weight: dict[Any, float] | str | None = None
    probability: bool = False
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    shot_budget: int | None = None
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one machine per pair of classes."""
        data = self._training_set(X, y, sample_weight)
        if data.y.dtype.kind not in "biuU":
            check_classification_targets(data.y)
        self.classes_, codes = np.unique(data.y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}; a classifier needs two or more")
        what = f"a machine for each pair of the {len(self.classes_):,} classes"
        require_memory(8 * len(self.classes_) ** 2 * len(codes), what, "for a numeric target, use QSVR")
        self.class_weight_ = _class_weights(self.class_weight, self.classes_.tolist(), codes)
        rng = check_random_state(self.random_state)
        one_of("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        solver = checked_solver("classification", C=self.C, tol=self.tol, max_iter=self.max_iter)
        if self.shot_budget is not None and not isinstance(kernel := or_default(self.kernel), FidelityKernel):
            raise ValueError(f"shot_budget needs a FidelityKernel, not a {type(kernel).__name__}")

        self._fit_kernel(data, "classification", self.C)
        # Each row's weight becomes its whole penalty.
        solver = partial(solver, C=1.0)
        coded = data._replace(y=codes, weights=(self.C * self.class_weight_)[codes] * data.weights)
        gram, trust = (self._training_matrix(data), None) if self.shot_budget is None else self._adaptive(solver, coded)
        repaired = self._fit_machines(solver, coded, gram, trust)
        self.n_support_ = np.bincount(codes[np.searchsorted(data.kept, self.support_)], minlength=len(self.classes_))

        def held_out(train: Ints, test: Ints) -> Floats:
            (duals,), intercept, _ = solver(repaired[np.ix_(train, train)], codes[train], coded.weights[train])
            return np.asarray(repaired[np.ix_(test, train)] @ duals + intercept)

        self.sigmoids_ = calibrate(held_out, codes, data.weights, rng) if self.probability else None
        return self._finish(gram)

    def decision_function(self, X: Any) -> Floats:
        """Decision values as ``SVC`` gives them: one per sample for two classes, else per class or per pair."""
        self._check_fitted()
        if len(self.classes_) == 2:
            return np.ravel(self._decisions(X))
        per_class = partial(votes, n_classes=len(self.classes_), graded=True)
        return np.asarray(self._decisions(X, np.negative if self.decision_function_shape == "ovo" else per_class))

    def predict(self, X: Any) -> Any:
        """The class that wins the most pairs."""
        return self._decisions(X, self._winners)

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """The calibrated probability of each class."""
        self._check_fitted()
        if self.sigmoids_ is None:
            raise ValueError("this QSVC was fitted with probability=False; fit it again")
        return np.asarray(self._decisions(X, partial(couple, sigmoids=self.sigmoids_, n_classes=len(self.classes_))))

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``."""
        return np.asarray(np.log(self.predict_proba(X)))

    def planned_columns(self, samples: Any) -> Any:
        if self.shot_budget is not None:
            raise ValueError("a fit with a shot_budget decides as it goes, so it cannot be planned in advance")
        return samples

    def _adaptive(self, solver: Solver, data: TrainingSet) -> tuple[Floats, Floats]:
        """The matrix from the shot budget, and how far its repair should trust each row."""
        from qkern.learn.adaptive import measure_adaptively, row_weights

        def fit_duals(gram: Floats, trust: Floats) -> Floats:
            return solver(self._repaired(gram, trust).gram, data.y, data.weights).duals

        estimate = measure_adaptively(
            self.kernel_, data.samples, whole_number("shot_budget", self.shot_budget), fit_duals
        )
        return estimate.values, row_weights(estimate)

    def _winners(self, decisions: Floats) -> Any:
        if len(self.classes_) == 2:
            return self.classes_[(decisions[:, 0] >= 0).astype(np.intp)]
        return self.classes_[votes(decisions, len(self.classes_), graded=self.break_ties).argmax(axis=1)]


def _class_weights(given: Any, classes: list[Any], codes: Ints) -> Floats:
    if given == "balanced":
        return np.asarray(len(codes) / (len(classes) * np.bincount(codes)))
    chosen = {} if given is None else given
    # A fold may lack a class, so a weight for an unknown one is a mistake only where another class has none.
    if not isinstance(chosen, dict) or (chosen.keys() - classes and classes - chosen.keys()):
        raise ValueError(f"class_weight must be 'balanced' or a dict of the classes {classes}, not {given!r}")
    weights = np.array([chosen.get(label, 1) for label in classes], dtype=np.float64)
    if not (weights > 0).all():
        raise ValueError(f"class_weight must be positive, not {given!r}")
    return weights
