import numpy as np
import pytest
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from qkern import QSVC, AutoMap, FidelityKernel, get_backend
from qkern.feature_maps import ZZMap
from qkern.learn.base import fitted_kernel

SETS = [
    datasets.load_iris(return_X_y=True),
    datasets.load_wine(return_X_y=True),
    datasets.load_breast_cancer(return_X_y=True),
    [part[:400] for part in datasets.load_digits(return_X_y=True)],
    datasets.make_moons(200, noise=0.2, random_state=3),
    datasets.make_circles(200, noise=0.1, factor=0.5, random_state=3),
]
ROWS = np.random.default_rng(0).normal(size=(80, 3))


def test_accuracy_is_that_of_the_rbf_kernel():
    folds = StratifiedKFold(3, shuffle=True, random_state=1)
    gaps = [
        cross_val_score(QSVC(), scale(X), y, cv=folds).mean() - cross_val_score(SVC(), scale(X), y, cv=folds).mean()
        for X, y in SETS
    ]
    assert min(gaps) > -0.03
    assert np.mean(gaps) > -0.01


def test_units_and_offsets_do_not_matter():
    other = ROWS * [1e-6, 1, 1e4] + [0, 1e5, -3]
    np.testing.assert_allclose(fitted_kernel(None, other)(other), fitted_kernel(None, ROWS)(ROWS), atol=1e-6)


@pytest.mark.parametrize("width", [1, 2, 5, 40, 300])
def test_entries_neither_vanish_nor_saturate(width):
    rows = np.random.default_rng(0).normal(size=(60, width))
    assert 0.05 < np.median(fitted_kernel(None, rows)(rows)) < 0.5


def test_distant_points_never_look_alike():
    line = np.linspace(0, 20 * np.pi, 41)[:, None]
    probes = np.linspace(0, 2000, 2001)[:, None]
    similarity = fitted_kernel(None, line)(probes, line[:1])[:, 0]
    assert similarity[0] == pytest.approx(1)
    assert similarity[40:].max() < 0.05


def test_constant_columns_are_harmless():
    rows = np.column_stack([ROWS, np.full(80, 0.1), np.zeros(80)])
    assert QSVC().fit(rows, ROWS[:, 0] > 0).score(rows, ROWS[:, 0] > 0) > 0.9
    np.testing.assert_allclose(fitted_kernel(None, np.ones((3, 2)))(np.ones((3, 2))), 1)


def test_the_states_are_entangled():
    feature_map = fitted_kernel(None, ROWS).feature_map
    vectors = get_backend("local").bloch_vectors(*feature_map.angles(feature_map.encode(ROWS)))
    assert np.linalg.norm(vectors, axis=2).mean() < 0.97


def test_choosing_runs_no_circuit_and_is_repeatable():
    first, second = (fitted_kernel(FidelityKernel(shots=100), rows) for rows in (ROWS, ROWS[::-1]))
    assert first.usage.circuits == 0
    np.testing.assert_equal(first.feature_map.get_params(), second.feature_map.get_params())


def test_the_map_fits_a_small_device():
    feature_map = AutoMap()
    feature_map.adapt(ROWS[:, :2], room=5)
    assert feature_map.circuit(2).num_qubits == 4


def test_what_is_given_is_kept():
    given = FidelityKernel(ZZMap())
    np.testing.assert_array_equal(QSVC(given).fit(ROWS, ROWS[:, 0] > 0).kernel_(ROWS), given(ROWS))
    partly = FidelityKernel(AutoMap(bandwidth=0.3, copies=1))
    chosen = fitted_kernel(partly, ROWS).feature_map
    assert (chosen.bandwidth, chosen.copies, partly.feature_map.center) == (0.3, 1, None)
    np.testing.assert_allclose(chosen.center, ROWS.mean(axis=0), atol=1e-6)
