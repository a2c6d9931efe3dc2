"""Adaptive shots.

The figure is the RMS distance, on 60 held-out rows and over 20 seeds, between the decision function learnt from the
measured Gram matrix of 110 rows and that learnt from the exact one. The peer gives every entry 1,000 shots; qkern
gets half of that total. ZZ map, C = 3. The only noise is that of the shots.
"""

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from benchmarks.harness import Row
from qkern import QSVC, FidelityKernel
from qkern.feature_maps import ZZMap

TRAIN, TEST, SHOTS, SEEDS = 110, 60, 1000, 20
MAP = ZZMap(bandwidth=0.15)


def problems():
    yield "breast cancer", *datasets.load_breast_cancer(return_X_y=True)
    X, y = datasets.load_wine(return_X_y=True)
    yield "wine, class 1 against the rest", X, y == 1
    X, y = datasets.load_digits(return_X_y=True)
    yield "digits, 3 against 8", X[np.isin(y, (3, 8))], y[np.isin(y, (3, 8))]


def squared_errors(X, y, seed):
    order = np.random.default_rng(seed).permutation(len(X))
    train, test, exact = order[:TRAIN], order[TRAIN : TRAIN + TEST], FidelityKernel(MAP)
    sampled, half = FidelityKernel(MAP, shots=SHOTS, random_state=seed), SHOTS * TRAIN * (TRAIN - 1) // 4
    models = [
        QSVC(kernel, C=3, shot_budget=budget) for kernel, budget in ((exact, None), (sampled, half), (sampled, None))
    ]
    truth, *measured = (
        exact(X[test], model.fit(X[train], y[train]).support_vectors_) @ model.dual_coef_[0] + model.intercept_
        for model in models
    )
    return [np.mean((decisions - truth) ** 2) for decisions in measured]


def rows():
    for name, X, y in problems():
        reduced = PCA(5, random_state=0).fit_transform(scale(X))
        reduced /= reduced.std()
        adaptive, uniform = np.sqrt(np.mean([squared_errors(reduced, y, seed) for seed in range(SEEDS)], axis=0))
        yield Row(f"Decision error on half the budget, {name}", adaptive, "uniform shots", uniform, "", must=1)
