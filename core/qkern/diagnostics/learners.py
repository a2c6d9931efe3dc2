"""The learners that are compared. Each gives its outputs on held-out rows, for a grid of settings with two axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from qkern.diagnostics.baselines import Boosting
from qkern.diagnostics.problem import Problem
from qkern.diagnostics.splits import Split
from qkern.ir.arrays import Floats, Ints
from qkern.learn.solver import solve, votes
from qkern.numerics.threads import map_tasks, threads_for

PENALTIES = (1.0, 10.0, 100.0)
# A hundredth of the targets' standard deviation. The default of 0.001 gives the same scores in twice the time.
_REGRESSION_TOLERANCE = 0.01
_LEAST_PROBABILITY, _SECONDS_PER_FIT = 1e-15, 0.003


class Learner:
    """Its outputs for a row are the prediction and, if the metric needs them, a decision value for each class."""

    name: str

    def setting(self, first: int, second: int) -> dict[str, float]:
        """The parameters at one place in its grid."""
        return {}

    def outputs(self, problem: Problem, splits: list[Split]) -> list[Floats]:
        """For each split, ``[first axis, second axis, test row, output]``."""
        raise NotImplementedError

    def needs_inner_splits(self, problem: Problem) -> bool:
        """Whether it is tuned or calibrated within the training rows."""
        return True


@dataclass(frozen=True, eq=False)
class Family(Learner):
    """SVMs on one kind of kernel, which is a Gram matrix of all rows for each of its ``settings``."""

    name: str
    settings: list[dict[str, float]]
    grams: list[Floats]
    penalties: tuple[float, ...] = PENALTIES

    def position(self, factor: float) -> int:
        """Which setting of a quantum kernel is ``factor`` times its own bandwidth."""
        return [setting["factor"] for setting in self.settings].index(factor)

    def setting(self, first: int, second: int) -> dict[str, float]:
        return self.settings[first] | {"C": self.penalties[second]}

    def outputs(self, problem: Problem, splits: list[Split]) -> list[Floats]:
        y, weights, decisions = problem.metric.targets, problem.weights, problem.metric.needs_decisions
        tasks = [(gram, y, *split, self.penalties, weights, decisions) for split in splits for gram in self.grams]
        results = iter(map_tasks(lambda task: held_out(*task), tasks, threads_for(_SECONDS_PER_FIT * len(tasks))))
        return [np.stack([next(results) for _ in self.grams]) for _ in splits]


class Trees(Learner):
    """Gradient boosting on rows of numbers."""

    name = "gradient boosting"

    def __init__(self, features: Floats, y: Any) -> None:
        self._features, self._grid = features, Boosting(y)

    def setting(self, first: int, second: int) -> dict[str, float]:
        return {"leaves": self._grid.leaves[first], "rounds": self._grid.rounds[second]}

    def outputs(self, problem: Problem, splits: list[Split]) -> list[Floats]:
        return [np.stack([self._fit(problem, *split, leaves) for leaves in self._grid.leaves]) for split in splits]

    def _fit(self, problem: Problem, train: Ints, test: Ints, leaves: int) -> Floats:
        y, X, regression = problem.metric.targets, self._features, self._grid.regression
        outputs = np.zeros((len(self._grid.rounds), len(test), 1 if regression else 2 + y.max()))
        outputs[..., 0], outputs[..., 1:], classes = y[train[0]], np.log(_LEAST_PROBABILITY), np.unique(y[train])
        if len(classes) > 1:
            weights = None if problem.weights is None else problem.weights[train]
            values = np.array(self._grid.stages(X[train], y[train], weights, X[test], leaves))
            if regression:
                return values
            outputs[..., 0], outputs[..., 1 + classes] = classes[values.argmax(axis=2)], values
        return outputs


@dataclass(frozen=True, eq=False)
class OwnModel(Learner):
    """A user's estimator, which is fitted to ``X`` and ``y`` as they were given."""

    name: str
    estimator: Any

    def needs_inner_splits(self, problem: Problem) -> bool:
        return problem.metric.probabilities and not hasattr(self.estimator, "predict_proba")

    def outputs(self, problem: Problem, splits: list[Split]) -> list[Floats]:
        return [self._fit(problem, *split)[None, None] for split in splits]

    def _fit(self, problem: Problem, train: Ints, test: Ints) -> Floats:
        model, metric = clone(self.estimator), problem.metric
        model.fit(_safe_indexing(problem.X, train), problem.y[train])
        predicted = np.ravel(model.predict(asked := _safe_indexing(problem.X, test)))
        if problem.task == "regression":
            return np.asarray((predicted[:, None] - metric.decode[1]) / metric.decode[0])
        codes = dict(zip(problem.y.tolist(), metric.targets.tolist(), strict=True))
        if unknown := set(predicted.tolist()) - codes.keys():
            raise ValueError(f"{self.name!r} predicts {min(unknown)!r}, which is no class of y; give a classifier")
        outputs = np.full((len(test), 1 + len(metric.decode)), np.log(_LEAST_PROBABILITY))
        outputs[:, 0], columns = [codes[label] for label in predicted.tolist()], np.unique(problem.y[train]).tolist()
        if metric.needs_decisions and hasattr(model, "predict_proba"):
            values = np.log(model.predict_proba(asked).clip(_LEAST_PROBABILITY))
        elif metric.needs_decisions and hasattr(model, "decision_function"):
            values = model.decision_function(asked)
        else:
            values = predicted[:, None] == columns
        outputs[:, [1 + codes[label] for label in columns]] = values if values.ndim == 2 else np.outer(values, [-1, 1])
        return outputs


def held_out(
    gram: Floats,
    y: Any,
    train: Ints,
    test: Ints,
    penalties: Sequence[float],
    weights: Floats | None = None,
    decisions: bool = False,
) -> Floats:
    """``[C, test row, output]`` of SVMs fitted to ``train`` at rising C; regression if ``y`` holds floats.

    The first output is the prediction. With ``decisions``, one for each class follows, standardised on the training
    rows so that those of different models can be ranked together.
    """
    outputs = np.zeros((len(penalties), len(test), 2 + y.max() if decisions else 1))
    if not np.ptp(y[train]):
        outputs[..., 0] = y[train[0]]
        return outputs
    columns, classes = gram[:, train], np.unique(y[train])
    kind, options = ("regression", {"tol": _REGRESSION_TOLERANCE}) if y.dtype.kind == "f" else ("classification", {})
    for position, C in enumerate(penalties):
        found = solve(kind, columns[train], y[train], None if weights is None else weights[train], C=C, **options)
        values: Floats = columns @ found.duals.T + found.intercepts
        predicted = (
            values[test, 0] if kind == "regression" else classes[votes(values[test], len(classes)).argmax(axis=1)]
        )
        outputs[position:, :, 0] = predicted
        if decisions:
            values = np.hstack([-values, values]) if len(classes) == 2 else votes(values, len(classes), graded=True)
            centre, spread = values[train].mean(axis=0), values[train].std() or 1
            outputs[position:, :, 1 + classes] = (values[test] - centre) / spread
        # A solution that touches no bound is also the solution for every larger C.
        if np.abs(found.duals).max() < C * (1 if weights is None else weights.min()):
            break
    return outputs
