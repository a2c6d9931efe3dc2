"""Sums, products and weights of kernels."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import qkern
from qkern import QSVC, FidelityKernel, ProjectedKernel, TrainedKernel
from qkern.backend import BudgetError, TooLargeError
from qkern.feature_maps import AngleMap, ZZMap

X, NEW = np.random.default_rng(0).normal(size=(2, 20, 2))
y = X[:, 0] > 0


def pair(**options):
    return FidelityKernel(ZZMap(bandwidth=0.2), **options), FidelityKernel(AngleMap(), **options)


@pytest.mark.parametrize(
    "formula", [lambda a, b: a + b, lambda a, b: a * b, lambda a, b: sum([np.float64(0.3) * a, b * 2 * a]) / 4]
)
def test_the_matrix_is_the_formula_of_the_matrices(formula, tmp_path):
    a, b = pair()
    kernel, gram, rows = formula(a, b), formula(a(X), b(X)), formula(a(NEW, X), b(NEW, X))
    np.testing.assert_allclose(clone(kernel)(NEW, X), rows)
    np.testing.assert_allclose(kernel.diag(X), gram.diagonal())
    np.testing.assert_allclose(kernel.matrix(X, tile=8), gram)
    qkern.save(QSVC(kernel).fit(X, y), tmp_path / "model")
    expected = SVC(kernel="precomputed").fit(gram, y).decision_function(rows)
    np.testing.assert_allclose(qkern.load(tmp_path / "model").decision_function(NEW), expected, atol=1e-8)


def test_an_estimator_adapts_fits_and_tunes_the_terms():
    kernel = 1.0 * ProjectedKernel() + TrainedKernel(max_iter=1)
    search = GridSearchCV(QSVC(kernel), {"kernel__k1__weight": [0.5]}, cv=2, error_score="raise").fit(X, y)
    scaled, trained = search.best_estimator_.kernel_.k1, search.best_estimator_.kernel_.k2
    assert (scaled.weight, scaled.kernel.feature_map.copies, trained.task) == (0.5, 4, "classification")
    assert scaled.kernel.gamma_ != 1
    assert kernel.k1.kernel.feature_map is None


@pytest.mark.parametrize("formula", [lambda a, b: 3 * a + b, lambda a, b: a * b, lambda a, b: a + 2 * clone(a)])
def test_error_bars_match_the_scatter(formula):
    exact = formula(*pair())(X)
    found = [
        formula(pair(shots=400, random_state=seed)[0], pair(shots=400, random_state=99 + seed)[1]).estimate(X)
        for seed in range(5)
    ]
    scatter = np.sqrt(np.mean([(each.values - exact) ** 2 for each in found]))
    assert np.sqrt(np.mean([each.errors**2 for each in found])) == pytest.approx(scatter, rel=0.1)


def test_the_plan_is_what_runs():
    model = QSVC(FidelityKernel(shots=10) + ProjectedKernel(shots=30))
    assert model.plan(X).shots == model.fit(X, y).kernel_.usage.shots == 190 * 10 + 60 * 30


@pytest.mark.parametrize("budgets", ["own", "journal", "clones"])
def test_nothing_runs_unless_all_of_it_is_affordable(budgets, tmp_path):
    journal = tmp_path / "run.qkj" if budgets == "journal" else None
    first = ProjectedKernel(ZZMap(), shots=10, max_shots=1000, journal=journal)
    second = {
        "own": FidelityKernel(shots=10, max_shots=1899),
        "journal": ProjectedKernel(AngleMap(), shots=10, max_shots=1000, journal=journal),
        "clones": clone(first).set_params(feature_map=AngleMap()),
    }[budgets]
    for call in (first + second), (first * second).estimate, lambda rows: QSVC(first + second).fit(rows, y):
        with pytest.raises(BudgetError):
            call(X)
    first(X)
    assert first.usage.shots == 600


@pytest.mark.filterwarnings("ignore:The optimal value")
def test_a_gaussian_process_tunes_the_weights_as_it_does_constant_kernels():
    (a, b), targets = pair(), 5 * np.sin(X[:, 0])
    ours, theirs = (
        GaussianProcessRegressor(first * a + b * second + WhiteKernel(0.1, "fixed")).fit(X, targets)
        for first, second in [(1.0, 2.0), (ConstantKernel(1.0), ConstantKernel(2.0))]
    )
    np.testing.assert_allclose(ours.kernel_.theta, theirs.kernel_.theta, atol=1e-3)
    np.testing.assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-4)
    assert ours.kernel_.k1.k2.weight > 3
    np.testing.assert_allclose((a + 0.5)(X), a(X) + 0.5)


def test_a_negative_weight_is_refused():
    with pytest.raises(ValueError, match="weight must be a number, 0 or more"):
        (-1 * pair()[0])(X)


def test_the_budget_of_a_loaded_model_covers_all_its_terms(tmp_path):
    a, b = pair(shots=10)
    model = QSVC(a + b).fit(X, y)
    qkern.save(model, tmp_path / "model")
    needed = 2 * 10 * len(model.support_)
    with pytest.raises(BudgetError):
        qkern.load(tmp_path / "model", max_shots=needed - 1).predict(NEW[:1])
    qkern.load(tmp_path / "model", max_shots=needed).predict(NEW[:1])


def test_a_trained_kernel_takes_single_samples_and_writes_its_circuit():
    trained = TrainedKernel(max_iter=1, validate=False).fit(X, y)
    np.testing.assert_allclose(trained.evaluate(x_vec=X[0], y_vec=X[1]), trained(X)[:1, 1:2])
    assert trained.to_qasm(X[0], X[1]) == trained.kernel_.to_qasm(X[0], X[1])


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda rows: sum(pair())(rows), "out="),
        (lambda rows: sum(pair()).estimate(rows), "out="),
        (lambda rows: qkern.IntervalKernel()(abs(rows)), "out="),
        (lambda rows: TrainedKernel(batch_size=len(rows)).fit(rows, rows[:, 0] > 0), "batch_size"),
        (lambda rows: qkern.kernels.model_complexity(np.eye(1000), rows[:1000, 0]), "sample of the rows"),
        (lambda rows: qkern.datasets.make_indicators(len(rows), 1 << 16), "sparse=True"),
    ],
)
def test_what_does_not_fit_in_memory_is_refused_with_advice(call, advice, monkeypatch):
    monkeypatch.setattr("qkern.numerics.memory._tightest_limit", lambda: (40 << 20, "this container has"))
    with pytest.raises(TooLargeError, match=advice):
        call(np.tile(X, (100, 1)))
