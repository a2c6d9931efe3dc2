"""Scores of held-out rows, all from one pass of the model, as each pass may cost shots."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

CLASSIFICATION_METRICS = ("balanced_accuracy", "accuracy", "roc_auc")
REGRESSION_METRICS = ("r2",)


class _Decided(ClassifierMixin, BaseEstimator):
    """Shows a scorer decision values that are already known. They take the place of its ``X``."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.classes_ = np.arange(classes)

    def decision_function(self, decisions: Any) -> Any:
        return decisions

    def predict(self, decisions: Any) -> Any:
        return winners(decisions)


class _Predicted(RegressorMixin, BaseEstimator):
    def predict(self, predictions: Any) -> Any:
        return predictions


def winners(decisions: Any) -> Any:
    """The position of the predicted class."""
    return (decisions >= 0).astype(np.intp) if decisions.ndim == 1 else decisions.argmax(axis=1)


def score(metric: str, outputs: Any, y: Any, sizes: Any = None) -> float:
    """A scikit-learn metric of predictions or, given the ``sizes`` of the classes, of decision values and class codes.

    Of two classes the rarer is the positive one. With more, a ranking metric is the mean of each against the rest.
    """
    scorer = get_scorer(metric)
    if sizes is None:
        return float(scorer(_Predicted(), outputs, y))
    if len(sizes) == 2 and sizes[0] < sizes[1]:
        outputs, y = -outputs, 1 - y
    if len(sizes) > 2 and metric in ("roc_auc", "average_precision"):
        return float(np.mean([score(metric, outputs[:, code], 1 * (y == code), (1, 1)) for code in np.unique(y)]))
    return float(scorer(_Decided(len(sizes)), outputs, y))


def checked_metric(name: str, y: Any, sizes: Any) -> str:
    """The metric's name in scikit-learn. It is tried on made-up results, so that it cannot fail after the work."""
    plain = name.lower().replace("-", "_").replace(" ", "_")
    metric = next((known for known in (plain, f"neg_{plain}") if known in get_scorer_names()), None)
    perfect = y + 0.01 if sizes is None else y - 0.5 if len(sizes) == 2 else np.eye(len(sizes))[y]
    try:
        if metric is None:
            raise ValueError("scikit-learn has no scorer of that name")
        score(metric, perfect, y, sizes)
    except (ValueError, AttributeError) as error:
        usual = "r2, neg_mean_absolute_error" if sizes is None else f"{', '.join(CLASSIFICATION_METRICS)}, f1_macro"
        raise ValueError(f"--metric {name} cannot score this task ({error}). Try {usual}, ...") from None
    return metric
