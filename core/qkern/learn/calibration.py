"""Class probabilities from the decision values of one-against-one machines."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy.special import expit

from qkern.ir.arrays import Bools, Floats, Ints

HeldOut = Callable[[Ints, Ints], Floats]
"""Fits a machine to the first rows, which are of two classes, and gives its decision values for the second."""

_FOLDS = 5


def calibrate(held_out: HeldOut, codes: Ints, weights: Floats, rng: np.random.RandomState) -> Floats:
    """The slope and intercept of a sigmoid for each pair of classes, by cross-validation."""
    folds, sigmoids = stratified_folds(codes, _FOLDS, rng), []
    for pair in combinations(range(codes.max() + 1), 2):
        rows = np.flatnonzero(np.isin(codes, pair))
        decisions = np.empty(len(codes))
        for fold in np.unique(folds[rows]):
            train, test = rows[folds[rows] != fold], rows[folds[rows] == fold]
            # A class of one row cannot be held out.
            decisions[test] = held_out(train if len(np.unique(codes[train])) == 2 else rows, test)
        sigmoids.append(_fit_sigmoid(decisions[rows], codes[rows] == pair[1], weights[rows]))
    return np.array(sigmoids)


def stratified_folds(strata: Ints, folds: int, rng: np.random.RandomState | np.random.Generator) -> Ints:
    """Each row's fold. The rows of each stratum are spread evenly, however few they are."""
    assigned = np.empty(len(strata), dtype=np.int64)
    assigned[np.lexsort((rng.random(len(strata)), strata))] = np.arange(len(strata)) % folds
    return assigned


def _fit_sigmoid(decisions: Floats, positive: Bools, weights: Floats) -> Floats:
    """The slope and intercept of Platt's sigmoid, fitted to held-out decision values with his smoothed targets."""
    from sklearn.linear_model import LogisticRegression

    ones, zeros = positive.sum(), (~positive).sum()
    targets = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    shares = np.concatenate([targets * weights, (1 - targets) * weights]) / weights.mean()
    # Large sample weights turn regularisation off. The parameter for that differs between scikit-learn versions.
    model = LogisticRegression().fit(np.tile(decisions, 2)[:, None], np.repeat([1, 0], len(targets)), 1e6 * shares)
    return np.array([model.coef_.item(), model.intercept_.item()])


def couple(decisions: Floats, sigmoids: Floats, n_classes: int) -> Floats:
    """The class probabilities that agree best with those of all pairs (Wu, Lin and Weng, JMLR 5, method 2).

    A positive decision value favours the later class of its pair.
    """
    later = np.clip(expit(decisions * sigmoids[:, 0] + sigmoids[:, 1]), 1e-7, 1 - 1e-7)
    first, second = np.triu_indices(n_classes, 1)
    beats = np.zeros((len(later), n_classes, n_classes))
    beats[:, first, second], beats[:, second, first] = 1 - later, later
    # Adding ones makes the quadratic form definite and leaves its minimum on the simplex where it was.
    form = 1 - beats * beats.transpose(0, 2, 1) + np.eye(n_classes) * (beats**2).sum(axis=1)[:, None]
    solution = np.linalg.solve(form, np.ones((len(later), n_classes, 1)))[..., 0].clip(1e-300)
    return np.asarray(solution / solution.sum(axis=1, keepdims=True))
