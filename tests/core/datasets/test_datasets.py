"""The ad hoc and Ising data."""

import numpy as np
import pytest
from scipy.special import ellipk
from sklearn.svm import SVC

from qkern import QSVC, FidelityKernel
from qkern.backend import TooLargeError
from qkern.datasets import make_ad_hoc, make_ising
from qkern.feature_maps import AngleMap, ZZMap


@pytest.mark.parametrize(("width", "feature_map"), [(1, None), (2, None), (3, None), (2, AngleMap())])
def test_ad_hoc_data_is_balanced_and_separated_by_its_map(width, feature_map):
    X, y = make_ad_hoc(201, n_features=width, feature_map=feature_map, random_state=1)
    assert X.shape == (201, width)
    assert np.bincount(y).tolist() == [101, 100]
    assert 0 <= X.min() < X.max() < 2 * np.pi
    model = QSVC(FidelityKernel(feature_map or ZZMap()), C=1000).fit(X[:160], y[:160])
    assert model.score(X[160:], y[160:]) == 1


def test_one_qubit_has_both_classes_under_any_seed():
    assert {make_ad_hoc(10, n_features=1, random_state=seed)[1].sum() for seed in range(20)} == {5}


@pytest.mark.parametrize("gap", [0.2, 0.6])
def test_the_gap_is_the_margin(gap):
    # The observable has a Frobenius norm of 2, so the widest margin is at least half the gap, and tends to it.
    X, y = make_ad_hoc(400, gap=gap, random_state=0)
    gram = FidelityKernel(ZZMap())(X)
    machine = SVC(kernel="precomputed", C=1e6).fit(gram, y)
    assert gap / 2 <= np.abs(machine.dual_coef_).sum() ** -0.5 < 0.8 * gap


@pytest.mark.parametrize("make", [make_ad_hoc, make_ising])
def test_a_seed_fixes_the_data(make):
    first, again, other = (make(6, random_state=seed)[0] for seed in (3, 3, np.random.RandomState(4)))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("temperature", [1.5, 2.0, 2.1])
def test_magnetisation_follows_onsager(temperature):
    X, y = make_ising(200, temperatures=(temperature, temperature), random_state=0)
    assert abs(X.mean(axis=1)).mean() == pytest.approx((1 - np.sinh(2 / temperature) ** -4) ** 0.125, abs=0.015)
    assert abs(X.mean()) < 0.25
    assert not y.any()


def test_energy_above_the_curie_temperature_follows_onsager():
    X, y = make_ising(200, temperatures=(3, 3), random_state=0)
    spins, k = X.reshape(-1, 16, 16), 2 / 3
    energy = -(spins * (np.roll(spins, 1, 1) + np.roll(spins, 1, 2))).mean()
    integral = ellipk((2 * np.sinh(k) / np.cosh(k) ** 2) ** 2)
    assert energy == pytest.approx(-(1 + 2 / np.pi * (2 * np.tanh(k) ** 2 - 1) * integral) / np.tanh(k), abs=0.02)
    assert y.all()


@pytest.mark.parametrize(
    ("make", "options", "error", "message"),
    [
        (make_ad_hoc, {"gap": 1}, ValueError, "gap must"),
        (make_ad_hoc, {"gap": 0.95, "n_features": 4}, ValueError, "try a gap of 0.25"),
        (make_ad_hoc, {"n_features": 11}, TooLargeError, "up to 10 qubits"),
        (make_ad_hoc, {"feature_map": "zz"}, TypeError, "FeatureMap"),
        (make_ising, {"size": 5}, ValueError, "even"),
        (make_ising, {"temperatures": (3, 1)}, ValueError, "lowest, highest"),
        (make_ising, {"n_samples": 0}, ValueError, "n_samples"),
    ],
)
def test_bad_parameters_are_named(make, options, error, message):
    with pytest.raises(error, match=message):
        make(**options)
