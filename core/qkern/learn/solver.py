"""Fitting support vector machines with libsvm: to a Gram matrix, or in working sets to one that is too large to hold.

Each working set gives libsvm some rows whose coefficients are not yet optimal, and holds those of all other rows fixed.
The rounds end on libsvm's own stopping rule, applied to all rows, and so at the solution for the whole matrix.
"""

import warnings
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import _libsvm  # SVC and SVR would check their input again, which takes longer than a small fit

from qkern.ir.arrays import Bools, Floats, Ints
from qkern.learn.products import LazyMatrix

_SVM_TYPES = {"classification": 0, "novelty": 2, "regression": 3}
_SMALLEST_SET, _LARGEST_SET = 1536, 8192
_MOST_STALLED_ROUNDS = 5
# A penalty, relative to the targets, so large that it acts as a hard constraint.
_PROHIBITIVE = 1e5
# It stands for an infinite C in working sets, whose bounds are added up.
_LARGEST_BOUND = 1e12


class Solution(NamedTuple):
    """One row of ``duals`` for each machine. The decision values are ``K @ duals.T + intercepts``.

    A classifier has a machine for each pair of classes, whose value is positive for the later class.
    """

    duals: Floats
    intercepts: Floats
    iterations: Ints


def solve(task: str, gram: Floats | LazyMatrix, y: Any, weights: Floats | None = None, **parameters: Any) -> Solution:
    """Fit for ``"classification"``, ``"regression"`` or ``"novelty"``, with parameters of ``SVC`` that are valid."""
    weights = np.ones(len(y)) if weights is None else weights
    if isinstance(gram, np.ndarray):
        found = _solve_whole(task, gram, y, weights, **parameters)
    elif task == "classification":
        found = _solve_pairs(gram, y, weights, parameters)
    else:
        found = _solve_in_working_sets(task, gram, y, weights, **parameters)
    if 0 <= (max_iter := parameters.get("max_iter", -1)) <= found.iterations.max():
        warnings.warn(f"the solver stopped early, at max_iter={max_iter}", ConvergenceWarning, stacklevel=2)
    return found


def votes(decisions: Floats, n_classes: int, *, graded: bool = False) -> Floats:
    """The pairs that each class wins. If graded, its summed margin adds less than a third of a vote."""
    first, second = (np.eye(n_classes)[side] for side in np.triu_indices(n_classes, 1))
    won = (decisions >= 0) @ (second - first) + first.sum(axis=0)
    if graded:
        margins = decisions @ (second - first)
        won += margins / (3 * (np.abs(margins) + 1))
    return np.asarray(won)


def _solve_whole(task: str, gram: Floats, y: Any, weights: Floats, **parameters: Any) -> Solution:
    if not np.isfinite(gram).all():
        raise ValueError("the kernel matrix contains NaN or infinity")
    gram, y, weights = (np.ascontiguousarray(array, dtype=np.float64) for array in (gram, y, weights))
    _libsvm.set_verbosity_wrap(0)
    support, _, class_sizes, packed, intercepts, *_, iterations = _libsvm.fit(
        gram, y, svm_type=_SVM_TYPES[task], kernel="precomputed", sample_weight=weights, cache_size=200, **parameters
    )
    if not (np.isfinite(packed).all() and np.isfinite(intercepts).all()):
        raise ValueError("the solver's coefficients are not finite; scale the kernel or the targets down")
    duals = np.zeros((len(intercepts), len(gram)))
    if task != "classification":
        duals[:, support] = packed
        return Solution(duals, intercepts, iterations)
    # libsvm packs a classifier's coefficients by class, and its values favour the earlier class of a pair.
    ends = [0, *class_sizes.cumsum()]
    for row, (first, second) in zip(duals, combinations(range(len(class_sizes)), 2), strict=True):
        for own, packed_row in (first, second - 1), (second, first):
            span = slice(ends[own], ends[own + 1])
            row[support[span]] = -packed[packed_row, span]
    return Solution(duals, -intercepts, iterations)


def _solve_pairs(gram: LazyMatrix, y: Ints, weights: Floats, parameters: dict[str, Any]) -> Solution:
    pairs = list(combinations(np.unique(y), 2))
    duals, intercepts, iterations = np.zeros((len(pairs), len(y))), np.zeros(len(pairs)), np.zeros(len(pairs), int)
    for position, pair in enumerate(pairs):
        rows = np.flatnonzero(np.isin(y, pair))
        signs = np.where(y[rows] == pair[1], 1.0, -1.0)
        found = _solve_in_working_sets("classification", gram[np.ix_(rows, rows)], signs, weights[rows], **parameters)
        (duals[position, rows],), (intercepts[position],), (iterations[position],) = found
    return Solution(duals, intercepts, iterations)


def _solve_in_working_sets(
    task: str, gram: LazyMatrix, targets: Floats, weights: Floats, tol: float, max_iter: int, **parameters: float
) -> Solution:
    """Minimise ``b K b / 2 - targets b + epsilon |b|`` over coefficients ``b`` that add up to ``total``.

    Each coefficient is at most its ``bounds`` in size, and has its ``signs`` unless that is 0.
    """
    signs = targets if task == "classification" else np.full(len(targets), float(task == "novelty"))
    bounds = np.minimum(parameters.get("C", 1) * weights, _LARGEST_BOUND)
    epsilon, total = parameters.get("epsilon", 0), parameters.get("nu", 0) * bounds.sum()
    lower, upper = -bounds * (signs <= 0), bounds * (signs >= 0)
    rng = np.random.default_rng(0)
    coefficients, order = np.zeros(len(bounds)), rng.permutation(len(bounds))
    coefficients[order] = np.clip(total - (np.cumsum(bounds[order]) - bounds[order]), 0, bounds[order])
    residuals, iterations = targets - gram @ coefficients, 0
    lowest, stalled = np.inf, 0
    while True:
        # The KKT conditions: a coefficient below its upper bound needs an intercept of at least `least`, and one above
        # its lower bound an intercept of at most `most`.
        least = np.where(coefficients < upper, residuals - np.where(coefficients < 0, -epsilon, epsilon), -np.inf)
        most = np.where(coefficients > lower, residuals - np.where(coefficients > 0, epsilon, -epsilon), np.inf)
        free = (coefficients != 0) & (np.abs(coefficients) < bounds)
        ends = np.array([least.max(), most.min()])
        intercept = float(least[free].mean() if free.any() else ends[np.isfinite(ends)].mean())
        objective = epsilon * np.abs(coefficients).sum() - coefficients @ (targets + residuals) / 2
        lowest, stalled = min(lowest, objective), 0 if objective < lowest else stalled + 1
        # libsvm holds kernel entries in single precision, which puts a very small tol out of reach.
        if ends[0] - ends[1] < tol or stalled == _MOST_STALLED_ROUNDS or 0 <= max_iter <= iterations:
            return Solution(coefficients[None], np.array([intercept]), np.array([iterations]))

        rows = _working_set(np.stack([least - intercept, intercept - most]), free, rng)
        block, before = np.asarray(gram[np.ix_(rows, rows)]), coefficients[rows]
        problem = residuals[rows] + block @ before, bounds[rows], signs[rows], epsilon, before.sum()
        found = _as_regression(block, *problem, tol=tol / 2 ** (1 + stalled), max_iter=max(max_iter - iterations, -1))
        after, change = found.duals[0, :-1], np.zeros(len(bounds))
        change[rows], coefficients[rows] = after - before, after
        residuals -= gram @ change
        iterations += found.iterations.item()


def _working_set(violations: Floats, free: Bools, rng: np.random.Generator) -> Ints:
    """The free support vectors, and equally many violators of the KKT conditions in each direction.

    Violators are drawn at random, because the worst ones are similar rows, and fixing one of them fixes the others.
    If there are too few, the rows nearest to the margin fill the set.
    """
    size = int(np.clip(2 * free.sum(), _SMALLEST_SET, _LARGEST_SET))
    urgency = np.where(violations > 0, rng.random(violations.shape), violations)
    ranks = np.empty(violations.shape)
    np.put_along_axis(ranks, np.argsort(-urgency, axis=1), np.arange(len(free)), axis=1)
    rank = ranks.min(axis=0)
    rank[rng.permutation(np.flatnonzero(free))[: size // 2]] = -1
    rank[violations.argmax(axis=1)] = -2  # the maximal violating pair guarantees progress
    return np.sort(np.argsort(rank)[:size])


def _as_regression(
    gram: Floats, targets: Floats, bounds: Floats, signs: Floats, epsilon: float, total: float, **stopping: float
) -> Solution:
    """Solve a working set, with one row added. Only libsvm's regression takes any targets, so it serves every task."""
    large = _PROHIBITIVE * (1 + np.abs(targets).max())
    if signs.any():  # the two large terms cancel for a coefficient of the right sign
        targets, epsilon = targets + large * signs, large
    # A regression's coefficients add up to zero. The added row has no kernel entries, and its own becomes -total.
    targets, bounds = np.append(targets, -np.sign(total) * (epsilon + large)), np.append(bounds, abs(total) or 1e-300)
    return _solve_whole("regression", np.pad(gram, (0, 1)), targets, bounds, epsilon=epsilon, **stopping)
