"""What learners are fitted to and scored by: coded targets, the rows' weights, and any of scikit-learn's scorers."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.class_weight import compute_sample_weight

from qkern.ir.arrays import Floats, Ints

_NAMES = {"r2": "R2", "roc_auc": "ROC AUC", "f1": "F1"}
_ACCURACIES = ("accuracy", "balanced_accuracy")
_RANKINGS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


class Objective:
    """The targets ``y`` as learners take them, and the score of a learner's outputs for some of the rows.

    A row of outputs is the predicted target, coded as ``targets`` is, and then a decision value for each class.

    Attributes:
        targets: Positions among the sorted ``classes``, or standardised regression targets.
        represented: Each row's sampling weight, where classes were sampled at different rates.
        weights: What each row counts for in fitting, or ``None`` if all count equally.
        needs_decisions: Whether the scorer may read more than the predictions.
        needs_probabilities: Whether the decision values must be the logarithms of probabilities.
    """

    classes: Any
    targets: Any

    def __init__(
        self, y: Any, scoring: Any, regression: bool, class_weight: Any = None, represented: Floats | None = None
    ) -> None:
        if scoring in (_ACCURACIES if regression else ("r2",)):
            raise ValueError(f"scoring={scoring!r} does not suit this kind of target; give another, or set task")
        self.y, self.scoring, self.regression, self.represented = y, scoring, regression, represented
        named = isinstance(scoring, str)
        self.name = _NAMES.get(scoring, scoring.replace("_", " ")) if named else getattr(scoring, "__name__", "score")
        self.classes, self.targets = (y[:0], self.standardised(y)) if regression else np.unique(y, return_inverse=True)
        self._labels = self.classes
        if named and len(self.classes) == 2 and 1 not in self.classes.tolist():
            # A named scorer takes 1 for the positive class. Where there is no such label, the rarer class gets it.
            first, second = np.bincount(self.targets, represented)
            self._labels = np.array([1, 0] if first < second else [0, 1])
        self.weights = None if represented is None or class_weight == "balanced" else represented / represented.mean()
        if class_weight is not None and not regression:
            self.weights = compute_sample_weight(class_weight, y) * (1 if self.weights is None else self.weights)
        self.needs_decisions, self.needs_probabilities = not regression and scoring not in _ACCURACIES, False
        # Scoring made-up outputs shows what the scorer asks for, and refuses one that does not suit, before any work.
        self.score(np.arange(len(y)), np.zeros((len(y), 1 + len(self.classes))))

    def standardised(self, values: Floats) -> Floats:
        """Regression targets or predictions, coded as ``targets`` is."""
        return np.asarray((values - self.y.mean()) / (self.y.std() or 1))

    def score(self, rows: Ints, outputs: Floats) -> float:
        """The score of the outputs for these rows, or NaN where it is undefined."""
        truth, predicted = self.targets[rows], outputs[:, 0]
        weights = None if self.represented is None else self.represented[rows]
        # Tuning asks for hundreds of scores, and scikit-learn's checks would take longer than the fits.
        if self.scoring == "r2":
            return float(1 - np.mean((predicted - truth) ** 2) / (truth.var() or np.nan))
        if self.scoring in _ACCURACIES:
            weights = weights if self.scoring == "accuracy" else 1 / np.bincount(truth)[truth]
            return float(np.average(predicted == truth, weights=weights))
        if self.regression:
            model, y = _Predictions(self.y.mean() + self.y.std() * predicted), self.y[rows]
        else:
            labels, y, present = self._labels, self._labels[truth], np.unique(truth)
            model = _Decisions(labels[predicted.astype(int)], outputs[:, 1 + labels.argsort()], np.sort(labels), self)
            if self.needs_probabilities and len(present) < len(labels):
                return np.nan
        options = {} if weights is None else {"sample_weight": weights}
        with warnings.catch_warnings(action="ignore"):  # such as of a class that is never predicted
            if len(self.classes) > 2 and self.scoring in list(_RANKINGS):  # the mean of each class against the rest
                return float(_RANKINGS[self.scoring](truth[:, None] == present, outputs[:, 1 + present], **options))
            return float(metrics.get_scorer(self.scoring)(model, rows[:, None], y, **options))


@dataclass
class _Predictions(BaseEstimator):
    """Gives a scorer predictions that were already made."""

    predictions: Any

    def predict(self, X: Any) -> Any:
        return self.predictions


@dataclass
class _Decisions(ClassifierMixin, _Predictions):
    decisions: Floats
    classes_: Any
    objective: Objective

    def decision_function(self, X: Any) -> Floats:
        return self.decisions[:, 1] if len(self.classes_) == 2 else self.decisions

    def predict_proba(self, X: Any) -> Floats:
        self.objective.needs_probabilities = "roc_auc" not in str(self.objective.scoring)  # AUC needs only their order
        return np.asarray(softmax(self.decisions, axis=1))
