"""Nested cross-validation on slices of Gram matrices, with intervals that allow for overlapping folds."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from scipy.special import ndtri, stdtrit
from sklearn import config_context
from sklearn.svm import SVC, SVR

from qkern.diagnostics.candidates import Family
from qkern.diagnostics.problem import FOLDS, Problem
from qkern.ir.arrays import Floats, Ints
from qkern.learn.working_sets import solve

Item = TypeVar("Item")
Result = TypeVar("Result")

# A hundredth of the targets' standard deviation. The default of 0.001 gives the same scores in twice the time.
_REGRESSION_TOLERANCE = 0.01


@dataclass(frozen=True)
class Interval:
    """A mean with its 95% interval."""

    mean: float
    low: float
    high: float


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """``function`` of each item; libsvm releases the interpreter lock."""
    with ThreadPoolExecutor(min(8, cpu_count())) as pool:
        return list(pool.map(function, items))


def held_out(
    gram: Floats, y: Any, train: Ints, test: Ints, penalties: Sequence[float], weights: Floats | None = None
) -> Any:
    """``[C, test row]``: the predictions of SVMs fitted to ``train`` at rising C; regression if ``y`` holds floats."""
    known, asked = gram[train][:, train], gram[test][:, train]
    machine = SVR(kernel="precomputed", tol=_REGRESSION_TOLERANCE) if y.dtype.kind == "f" else SVC(kernel="precomputed")
    predictions = np.empty((len(penalties), len(test)), dtype=y.dtype)
    for position, C in enumerate(penalties):
        machine.C = C
        with config_context(assume_finite=True):
            solve(machine, known, y[train], None if weights is None else weights[train])
            predictions[position:] = machine.predict(asked)
        # A solution that touches no bound is also the solution for every larger C.
        if np.abs(machine.dual_coef_).max(initial=0) < C * (1 if weights is None else weights.min()):
            break
    return predictions


def row_scores(problem: Problem, rows: Any, predictions: Any) -> Floats:
    """Each row's part of the metric, which is their mean over all rows."""
    truth = problem.targets[rows]
    scores = 1 - (predictions - truth) ** 2 if problem.task == "regression" else predictions == truth
    return np.asarray(scores * problem.weights[rows])


def score_table(problem: Problem, family: Family, outer_folds: Sequence[int] = range(FOLDS)) -> Floats:
    """``[setting, C, outer fold, row]``: a row's score from a model that saw neither its fold nor the outer one.

    The inner folds are the other outer folds, so the model without folds ``i`` and ``j`` serves both.
    """
    table = np.zeros((len(family.grams), len(family.penalties), FOLDS, len(problem.folds)))
    omitted = {frozenset((outer, inner)) for outer in outer_folds for inner in range(FOLDS)}
    weights = problem.weights if problem.metric == "balanced accuracy" else None

    def fill(task: tuple[int, frozenset[int]]) -> None:
        setting, folds = task
        hidden = np.isin(problem.folds, list(folds))
        train, test = np.flatnonzero(~hidden), np.flatnonzero(hidden)
        predictions = held_out(family.grams[setting], problem.targets, train, test, family.penalties, weights)
        outer = min(folds) + max(folds) - problem.folds[test]
        table[setting, :, outer, test] = row_scores(problem, test, predictions).T

    in_threads(fill, [(setting, folds) for setting in range(len(family.grams)) for folds in omitted])
    return table


def nested_scores(problem: Problem, table: Floats) -> Floats:
    """Each row's score under the setting that did best on the other folds. Ties go to the smoother setting."""
    flat = table.reshape(-1, *table.shape[2:])
    inner = (flat * (problem.folds != np.arange(FOLDS)[:, None])).sum(axis=2)
    return np.asarray(flat[inner.round(9).argmax(axis=0)[problem.folds], problem.folds, np.arange(len(problem.folds))])


def plain_scores(problem: Problem, table: Floats) -> Floats:
    """``[setting, C]``: ordinary cross-validation, whose best score flatters."""
    return np.asarray(table[:, :, problem.folds, np.arange(len(problem.folds))].mean(axis=2))


def guess_scores(problem: Problem) -> Floats:
    """Each row's score when the other folds' mean or commonest class is always predicted."""
    known = [problem.targets[problem.folds != fold] for fold in range(FOLDS)]
    if problem.task == "regression":
        guesses = np.array([targets.mean() for targets in known])
    else:
        guesses = np.full(FOLDS, np.bincount(problem.targets).argmax())
    return row_scores(problem, slice(None), guesses[problem.folds])


def interval(problem: Problem, scores: Floats, *, difference: bool = False) -> Interval:
    """The 95% interval of row scores, or of their paired differences.

    Training sets overlap, so the variance of the folds' means is scaled by ``1/k + 1/(k - 1)`` rather than ``1/k``
    (Nadeau and Bengio, Machine Learning 52, 239). Five folds may agree by luck, so the interval is never narrower
    than the scatter between rows implies, nor for accuracy than three rows' worth.
    """
    correction, rows = 1 / FOLDS + 1 / (FOLDS - 1), len(scores)
    # Folds are stratified, so differences between classes are no source of scatter.
    strata = np.zeros(rows, dtype=np.intp) if problem.task == "regression" else problem.targets
    deviations = scores - (np.bincount(strata, scores) / np.bincount(strata))[strata]
    by_fold = np.bincount(problem.folds, deviations) / np.bincount(problem.folds)
    half_width = max(
        stdtrit(FOLDS - 1, 0.975) * np.sqrt(correction * by_fold.var(ddof=1)),
        ndtri(0.975) * np.sqrt(correction * deviations.var(ddof=1) * FOLDS / rows),
        0 if problem.task == "regression" else 3 / rows,
    )
    mean = float(scores.mean())
    low, high = mean - float(half_width), mean + float(half_width)
    if difference:
        return Interval(mean, low, high)
    return Interval(mean, low if problem.task == "regression" else max(low, 0.0), min(high, 1.0))
