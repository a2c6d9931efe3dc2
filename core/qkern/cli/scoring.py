"""Scores of held-out rows, all from one pass of the model, as each pass may cost shots."""

from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from qkern.diagnostics.metrics import Metric

CLASSIFICATION_METRICS = ("balanced_accuracy", "accuracy", "roc_auc")
REGRESSION_METRICS = ("r2",)


def winners(decisions: Any) -> Any:
    """The position of the predicted class."""
    return (decisions >= 0).astype(np.intp) if decisions.ndim == 1 else decisions.argmax(axis=1)


def score(metric: str, outputs: Any, y: Any, sizes: Any = None) -> float:
    """A scikit-learn metric of predictions or, given the ``sizes`` of the classes, of decision values and class codes.

    Of two classes the rarer is the positive one. With more, a ranking metric is the mean of each against the rest.
    """
    rows = np.arange(len(y))
    if sizes is None:
        return Metric(metric, y, (1, 0), None)(rows, outputs[:, None])
    if len(sizes) == 2 and sizes[0] < sizes[1]:
        outputs, y = -outputs, 1 - y
    if len(sizes) > 2 and metric in ("roc_auc", "average_precision"):
        return float(np.mean([score(metric, outputs[:, code], 1 * (y == code), (1, 1)) for code in np.unique(y)]))
    decisions = [-outputs, outputs] if len(sizes) == 2 else [outputs]
    return Metric(metric, y, np.arange(len(sizes)), None)(rows, np.column_stack([winners(outputs), *decisions]))


def checked_metric(name: str, y: Any, sizes: Any) -> str:
    """The metric's name in scikit-learn. It is tried on made-up results, so that it cannot fail after the work."""
    plain = name.lower().replace("-", "_").replace(" ", "_")
    metric = next((known for known in (plain, f"neg_{plain}") if known in get_scorer_names()), None)
    made_up = y + 0.01 if sizes is None else y - 0.5 if len(sizes) == 2 else np.eye(len(sizes))[y]
    try:
        if metric is None or metric in (CLASSIFICATION_METRICS if sizes is None else REGRESSION_METRICS):
            raise ValueError
        score(metric, made_up, y, sizes)
    except (ValueError, AttributeError) as error:
        usual = "r2, neg_mean_absolute_error" if sizes is None else f"{', '.join(CLASSIFICATION_METRICS)}, f1_macro"
        raise ValueError(
            f"--metric {name} cannot score this task. Try {usual}, or another of scikit-learn's"
        ) from error
    return metric
