"""scikit-learn's kernels and plain functions in the estimators, lists of observables, and the target's scale."""

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC, SVR

import qkern
from qkern import QSVC, QSVR, FidelityKernel, ProjectedKernel, QKernelRidge, QuantumFeatures
from qkern.feature_maps import ZZMap
from qkern.learn import svm

X, NEW = np.split(np.random.default_rng(0).normal(size=(60, 3)), [45])
y = np.sin(X[:, 0]) + X[:, 1]
ZZ = FidelityKernel(ZZMap(bandwidth=0.2))


@pytest.mark.parametrize(
    ("kernel", "by_hand"),
    [
        (RBF(2.0), lambda A, B: rbf_kernel(A, B, gamma=1 / 8)),
        (linear_kernel, lambda A, B: A @ B.T),
        (ZZ + RBF(), lambda A, B: ZZ(A, B) + rbf_kernel(A, B, gamma=0.5)),
        (0.5 * RBF() * ZZ + ZZ, lambda A, B: ZZ(A, B) * (1 + rbf_kernel(A, B, gamma=0.5) / 2)),
        (linear_kernel + 2 * ZZ, lambda A, B: A @ B.T + 2 * ZZ(A, B)),
        (ZZ * rbf_kernel, lambda A, B: ZZ(A, B) * rbf_kernel(A, B)),
    ],
)
def test_classical_kernels_work_alone_and_as_terms(kernel, by_hand):
    ours, theirs = QSVC(kernel, tol=1e-8).fit(X, y > 0), SVC(kernel=by_hand, tol=1e-8).fit(X, y > 0)
    np.testing.assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-5)


def test_a_white_kernel_is_a_ridge():
    expected = KernelRidge(kernel="rbf", gamma=0.5, alpha=1.5).fit(X, y).predict(NEW)
    np.testing.assert_allclose(QKernelRidge(RBF() + WhiteKernel(0.5)).fit(X, y).predict(NEW), expected)


def test_a_mixed_sum_is_adapted_planned_repaired_tuned_and_saved(tmp_path):
    model = QSVC(RBF() + FidelityKernel(shots=20, random_state=0))
    assert model.plan(X).shots == model.fit(X, y > 0).kernel_.usage.shots == 20 * 45 * 22
    assert model.gram_ is not None
    grid = {"kernel__k1__feature_map__reps": [2], "kernel__k2__length_scale": [3.0]}
    best = GridSearchCV(QSVC(FidelityKernel() + RBF()), grid, cv=2).fit(X, y > 0).best_estimator_
    expected = FidelityKernel(best.kernel_.k1.feature_map)(X) + RBF(3.0)(X)
    assert best.kernel_.k1.feature_map.reps == 2
    np.testing.assert_allclose(best.kernel_(X), expected)
    qkern.save(best, tmp_path / "model")
    np.testing.assert_allclose(qkern.load(tmp_path / "model").decision_function(NEW), best.decision_function(NEW))


@pytest.mark.parametrize(
    ("kernel", "message"), [(lambda a, b: 1.0, "shape"), (ZZ**2, "sums and products"), ("rbf", r"RBF\(\)")]
)
def test_what_is_no_kernel_is_refused_by_name(kernel, message):
    with pytest.raises((TypeError, ValueError), match=message):
        QSVC(kernel).fit(X, y > 0)


def test_a_projected_kernel_takes_a_list_of_observables():
    observables = ["Z0 Z2", {"X1": 2.0, "Y0": -1.0}]
    kernel, features = ProjectedKernel(observables=observables, gamma=0.7), QuantumFeatures(observables=observables)
    np.testing.assert_allclose(kernel(X), rbf_kernel(features.fit_transform(X), gamma=0.35), atol=1e-12)
    np.testing.assert_allclose(kernel.bloch_vectors(X), ProjectedKernel().bloch_vectors(X), atol=1e-12)
    local = [f"{letter}{qubit}" for letter in "ZYX" for qubit in range(3)]
    np.testing.assert_allclose(
        ProjectedKernel(observables=local, outer="linear")(X), ProjectedKernel(outer="linear")(X)
    )


@pytest.mark.parametrize("unit", [1e-7, 1e6])
def test_default_regression_does_not_depend_on_the_units_of_the_target(unit):
    standardised = SVR(kernel=ZZ).fit(X, (y - y.mean()) / y.std()).predict(NEW) * y.std() + y.mean()
    np.testing.assert_allclose(QSVR(ZZ).fit(X, unit * (y + 50)).predict(NEW) / unit - 50, standardised, atol=5e-3)


def test_given_numbers_mean_what_they_do_in_svr():
    ours, theirs = QSVR(ZZ, C=30, epsilon=2).fit(X, 100 * y), SVR(kernel=ZZ, C=30, epsilon=2).fit(X, 100 * y)
    np.testing.assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-6)


def test_the_default_penalty_follows_the_noise():
    rows, noise = np.split(np.random.default_rng(0).normal(size=(150, 4)), [3], axis=1)
    clean = rows[:, 0] * rows[:, 1]
    sharp, noisy = (QSVR().fit(rows, 1e4 * targets).C_ / (1e4 * targets.std()) for targets in (clean, noise[:, 0]))
    assert (sharp, noisy) == pytest.approx((30, 0.3))


def test_choosing_the_penalty_simulates_no_more_than_the_plan():
    assert QSVR().fit(X, y).kernel_.usage.circuits == QSVR().plan(X).circuits == len(X)


def test_working_sets_choose_the_same_penalty(monkeypatch):
    expected = QSVR().fit(X, y)
    monkeypatch.setattr(svm, "_WHOLE_ROWS_ON_FEW_QUBITS", 0)
    found = QSVR().fit(X, y)
    assert found.C_ == expected.C_ > y.std()
    np.testing.assert_allclose(found.predict(NEW), expected.predict(NEW), atol=0.02)


def test_a_single_machine_counts_its_steps_as_one_number():
    ours, theirs = QSVR(ZZ, C=1, epsilon=0.1).fit(X, y), SVR(kernel=ZZ).fit(X, y)
    assert int(ours.n_iter_) == pytest.approx(theirs.n_iter_, rel=0.2)
    assert np.ndim(ours.n_iter_) == np.ndim(qkern.QOneClassSVM().fit(X).n_iter_) == 0


def test_a_white_kernel_keeps_its_noise_on_many_rows(monkeypatch):
    expected = QSVR(RBF() + WhiteKernel(0.5)).fit(X, y).predict(NEW)
    monkeypatch.setattr(svm, "_WHOLE_ROWS", 0)
    monkeypatch.setattr(svm, "_WHOLE_ROWS_ON_FEW_QUBITS", 0)
    np.testing.assert_allclose(QSVR(RBF() + WhiteKernel(0.5)).fit(X, y).predict(NEW), expected, atol=5e-3)
