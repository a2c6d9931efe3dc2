"""Class probabilities from the decision values of one-against-one machines."""

import numpy as np
from scipy.special import expit

from qkern.ir.arrays import Bools, Floats


def fit_sigmoid(decisions: Floats, positive: Bools, weights: Floats) -> Floats:
    """The slope and intercept of Platt's sigmoid, fitted to held-out decision values with his smoothed targets."""
    from sklearn.linear_model import LogisticRegression

    ones, zeros = positive.sum(), (~positive).sum()
    targets = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    shares = np.concatenate([targets * weights, (1 - targets) * weights]) / weights.mean()
    model = LogisticRegression(C=1e6).fit(np.tile(decisions, 2)[:, None], np.repeat([1, 0], len(targets)), shares)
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
