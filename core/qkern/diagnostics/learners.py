"""The kinds of learner that ``diagnose``, ``qkern evaluate`` and the studies compare."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils import _safe_indexing
from threadpoolctl import ThreadpoolController

from qkern.diagnostics.objective import Objective
from qkern.ir.arrays import Floats, Ints
from qkern.learn.solver import solve, votes
from qkern.numerics.threads import map_tasks, threads_for

Setting = dict[str, float]

PENALTIES = (1.0, 10.0, 100.0)
LEAST_PROBABILITY = 1e-15
# Both are in standard deviations of the targets. The default tol of 0.001 gives the same scores in twice the time.
_REGRESSION_OPTIONS = {"epsilon": 0.1, "tol": 0.01}
_SECONDS_PER_FIT = 0.003
_SMALL_TABLE, _ROWS_WORTH_THREADS = 400, 10_000
_MOST_COLUMNS, _MANY_CLASSES = 128, 6
# The trees of one fit to a small table, and the fewest and the most rounds in which they are grown.
_TREES, _ROUNDS = 90, (16, 60)
_THREAD_POOLS = ThreadpoolController()


class Learner:
    """A model that is fitted at each of its ``settings``, of which the smoothest comes first.

    Attributes:
        calibrated: Whether its decision values can be taken as the logarithms of probabilities.
    """

    settings: Sequence[Setting] = ({},)
    calibrated = False

    def held_out(self, objective: Objective, train: Ints, test: Ints) -> Floats:
        """``[setting, test row, output]`` after fitting to ``train``. A class that is not among those ranks last."""
        shape, known = (len(self.settings), len(test), 1 + len(objective.classes)), np.unique(objective.targets[train])
        if len(known) == 1:
            return np.full(shape, float(known[0]))
        found = self._outputs(objective, train, test)
        if found.shape == shape:
            return found
        outputs = np.full(shape, found[..., 1:].min())
        outputs[..., 0], outputs[..., 1 + known] = found[..., 0], found[..., 1:]
        return outputs

    def _outputs(self, objective: Objective, train: Ints, test: Ints) -> Floats:
        """The same for training rows that differ in their targets, with decision values for their classes only."""
        raise NotImplementedError


class Family(Learner):
    """SVMs at rising C on one kind of kernel, which has a Gram matrix of all rows for each of its ``parameters``."""

    def __init__(self, parameters: list[Setting], grams: list[Floats], penalties: Sequence[float] = PENALTIES) -> None:
        self.parameters, self.grams, self._penalties = parameters, grams, penalties
        self.settings = [each | {"C": C} for each in parameters for C in penalties]

    def gram_of(self, setting: Setting) -> Floats:
        """The matrix that one of the ``settings`` uses."""
        return self.grams[self.settings.index(setting) // len(self._penalties)]

    def _outputs(self, objective: Objective, train: Ints, test: Ints) -> Floats:
        fit = partial(self._fit, objective, train, test)
        return np.concatenate(map_tasks(fit, self.grams, threads_for(_SECONDS_PER_FIT * len(self.grams))))

    def _fit(self, objective: Objective, train: Ints, test: Ints, gram: Floats) -> Floats:
        y, weights = objective.targets[train], None if objective.weights is None else objective.weights[train]
        task, options = ("regression", _REGRESSION_OPTIONS) if objective.regression else ("classification", {})
        columns, solved, is_bounded = gram[:, train], [], True
        for C in self._penalties:
            if is_bounded:  # a solution that touches no bound is also the solution for every larger C
                found = solve(task, columns[train], y, weights, C=C, **options)
                is_bounded = np.abs(found.duals).max() >= C * (1 if weights is None else weights.min())
            solved.append(columns @ found.duals.T + found.intercepts)
        values, classes = np.array(solved), np.unique(y)
        if objective.regression:
            return values[:, test]
        graded = votes(values, len(classes), graded=True)
        decisions = values * [-1, 1] if len(classes) == 2 else graded
        # They are standardised on the training rows, so that those of different splits can be ranked together.
        centres, spreads = decisions[:, train].mean(1, keepdims=True), decisions[:, train].std((1, 2), keepdims=True)
        standardised = (decisions[:, test] - centres) / np.where(spreads, spreads, 1)
        return np.dstack([classes[graded[:, test].round().argmax(axis=2)], standardised])


class Trees(Learner):
    """scikit-learn's gradient-boosted trees on rows of numbers, with numbers of leaves and rounds that suit the data.

    A round grows a tree for each class if there are more than two, so many classes get fewer rounds with larger steps.
    """

    def __init__(self, features: Floats, objective: Objective) -> None:
        trees = len(objective.classes) if len(objective.classes) > 2 else 1
        rounds, effort = int(np.clip(_TREES // trees, *_ROUNDS)), np.clip(np.sqrt(len(features) / _SMALL_TABLE), 1, 4)
        stops = sorted({max(1, round(share * effort * rounds)) for share in (0.1, 0.2, 0.3, 0.5, 0.7, 1)})
        sizes = (4, 12) if trees < _MANY_CLASSES else (12,)
        self.settings = [{"leaves": round(effort * size), "rounds": stop} for size in sizes for stop in stops]
        self._features, self._rate = features, min(0.5, 10 / rounds)

    def _outputs(self, objective: Objective, train: Ints, test: Ints) -> Floats:
        y, weights = objective.targets[train], None if objective.weights is None else objective.weights[train]
        X, known, regression, found = self._features, self._features[train], objective.regression, []
        if X.shape[1] > _MOST_COLUMNS:  # keep the columns that correlate most with the targets
            targets = y[:, None] if regression else y[:, None] == np.unique(y)
            links = np.linalg.norm(known.T @ (targets - targets.mean(axis=0)), axis=1) / known.std(axis=0).clip(1e-300)
            X = X[:, np.argsort(-links * (np.ptp(known, axis=0) > 0))[:_MOST_COLUMNS]]
        # scikit-learn's own binning takes many times as long as the trees if the rows have weights.
        bins = int(np.clip(len(y) // 8, 32, 255))
        edges = np.quantile(X[train], np.linspace(0, 1, bins + 1)[1:-1], axis=0)
        X = np.array([*map(np.searchsorted, edges.T, X.T)], float).T
        threads = 1 if len(y) < _ROWS_WORTH_THREADS else None
        for leaves in dict.fromkeys(setting["leaves"] for setting in self.settings):
            stops = [setting["rounds"] for setting in self.settings if setting["leaves"] == leaves]
            model = (HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier)(
                learning_rate=self._rate,
                max_iter=stops[-1],
                max_leaf_nodes=leaves,
                min_samples_leaf=int(np.clip(len(y) // 40, 2, 20)),
                l2_regularization=1.0,
                max_bins=bins,
                early_stopping=False,
                random_state=0,
            )
            with _THREAD_POOLS.limit(limits=threads, user_api="openmp"), config_context(skip_parameter_validation=True):
                model.fit(X[train], y, sample_weight=weights)
                staged = (model.staged_predict if regression else model.staged_decision_function)(X[test])
                found += [values for done, values in enumerate(staged, 1) if done in stops]
        if regression:
            return np.array(found)[..., None]
        logs = log_softmax([values if values.ndim == 2 else np.outer(values, [0, 1]) for values in found], axis=2)
        return np.dstack([np.unique(y)[logs.argmax(axis=2)], logs])


class Estimator(Learner):
    """A scikit-learn estimator as it is, which is fitted to ``X`` and to the targets as they were given."""

    def __init__(self, estimator: Any, X: Any) -> None:
        self._estimator, self._X, self.calibrated = estimator, X, hasattr(estimator, "predict_proba")

    def _outputs(self, objective: Objective, train: Ints, test: Ints) -> Floats:
        model, asked = clone(self._estimator), _safe_indexing(self._X, test)
        predicted = np.ravel(model.fit(_safe_indexing(self._X, train), objective.y[train]).predict(asked))
        if objective.regression:
            return objective.standardised(predicted)[None, :, None]
        if unknown := set(predicted.tolist()).difference(objective.classes.tolist()):
            raise ValueError(f"{model} predicts {min(unknown)!r}, which is no class of y; give a classifier")
        if objective.needs_decisions and hasattr(model, "predict_proba"):
            decisions = np.log(model.predict_proba(asked).clip(LEAST_PROBABILITY))
        elif objective.needs_decisions and hasattr(model, "decision_function"):
            decisions = class_decisions(model, asked)
        else:
            decisions = predicted[:, None] == np.unique(objective.y[train])
        return np.column_stack([np.searchsorted(objective.classes, predicted), decisions]).astype(float)[None]


class Guess(Learner):
    """The mean of the training rows; or the class that scores best on all rows, with each class's share of them."""

    calibrated = True

    def held_out(self, objective: Objective, train: Ints, test: Ints) -> Floats:
        if objective.regression:
            return np.full((1, len(test), 1), objective.targets[train].mean())
        rows, shares = np.arange(len(objective.y)), np.log(np.bincount(objective.targets, objective.represented))
        guesses = [np.tile([code, *shares], (len(rows), 1)) for code in range(len(shares))]
        return max(guesses, key=partial(objective.score, rows))[None, test]


def class_decisions(model: Any, X: Any) -> Floats:
    """A classifier's decision values, with a column for each class even if there are only two."""
    values = model.decision_function(X)
    return np.asarray(values if values.ndim == 2 else np.outer(values, [-1, 1]))
