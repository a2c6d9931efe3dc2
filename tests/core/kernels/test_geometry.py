"""The study tools against the formulas of arXiv 2011.01938, written with explicit roots and inverses."""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from qkern import FidelityKernel
from qkern.feature_maps import ZZMap
from qkern.kernels.geometry import engineered_labels, geometric_difference, model_complexity

X = np.random.default_rng(0).normal(size=(30, 4))
CLASSICAL, QUANTUM = rbf_kernel(X, gamma=0.2), FidelityKernel(ZZMap(bandwidth=0.2))(X)


def inverse(gram, regularization):
    return sqrtm(gram) @ np.linalg.matrix_power(gram + regularization * np.eye(len(gram)), -2) @ sqrtm(gram)


@pytest.mark.parametrize("regularization", [0, 0.05])
def test_each_tool_is_its_formula_whatever_the_scale(regularization):
    options, inverted = {"regularization": regularization}, inverse(CLASSICAL, regularization)
    levels, vectors = np.linalg.eigh(sqrtm(QUANTUM) @ inverted @ sqrtm(QUANTUM))
    assert geometric_difference(3 * CLASSICAL, QUANTUM / 7, **options) == pytest.approx(levels[-1] ** 0.5)
    assert model_complexity(3 * CLASSICAL, X[:, 0], **options) == pytest.approx(X[:, 0] @ inverted @ X[:, 0])
    y = engineered_labels(CLASSICAL, QUANTUM, task="regression", **options)
    np.testing.assert_allclose(np.abs(y), np.abs(sqrtm(QUANTUM) @ vectors[:, -1]), atol=1e-8)
    assert (model_complexity(QUANTUM, y), model_complexity(CLASSICAL, y, **options)) == pytest.approx((1, levels[-1]))


def test_singular_matrices():
    linear = X @ X.T
    assert geometric_difference(linear, linear) == pytest.approx(1, abs=1e-3)
    assert geometric_difference(linear, QUANTUM) > 1e5
    assert geometric_difference(linear, QUANTUM, regularization=0.1) < 2


def test_engineered_classes_are_balanced_and_favour_the_kernel():
    rows = np.random.default_rng(1).normal(size=(200, 3))
    grams = rbf_kernel(rows, gamma=0.3), FidelityKernel(ZZMap(bandwidth=0.5))(rows)
    y = engineered_labels(*grams)
    classical, quantum = (cross_val_score(SVC(kernel="precomputed", C=100), gram, y).mean() for gram in grams)
    assert (y.sum(), quantum > classical + 0.15) == (0, True)


@pytest.mark.parametrize(
    ("classical", "options", "message"),
    [
        (CLASSICAL[:9], {}, "square"),
        (CLASSICAL[:9, :9], {}, "same samples"),
        (CLASSICAL * np.nan, {}, "NaN"),
        (CLASSICAL * 0, {}, "trace"),
        (CLASSICAL - 0.1 * np.eye(30), {}, "repair_gram"),
        (CLASSICAL, {"regularization": -1}, "regularization"),
    ],
)
def test_bad_input_names_its_cause(classical, options, message):
    with pytest.raises(ValueError, match=message):
        geometric_difference(classical, QUANTUM, **options)
