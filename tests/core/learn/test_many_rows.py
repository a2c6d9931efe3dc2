"""Working sets and the operator form, against scikit-learn's solver on the whole matrix."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVR, OneClassSVM

from qkern import QSVC, QSVR, FidelityKernel, ProjectedKernel, QKernelRidge, QOneClassSVM, diagnose, get_backend
from qkern.backend import Simulator
from qkern.errors import TooLargeError
from qkern.feature_maps import ZZMap
from qkern.learn import products, solver, svm

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(300, 3)), RNG.normal(size=(50, 3))
VALUES = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * RNG.normal(size=300)
WEIGHTS = RNG.uniform(0.2, 3, 300) * (np.arange(300) % 20 > 0)
KERNELS = [FidelityKernel(ZZMap(bandwidth=0.15)), ProjectedKernel(ZZMap(bandwidth=0.15), gamma=1.0)]


@pytest.fixture
def in_working_sets(monkeypatch):
    def fit(model, *data):
        with monkeypatch.context() as patch:
            patch.setattr(svm, "_WHOLE_ROWS", 0)
            patch.setattr(svm, "_WHOLE_ROWS_ON_FEW_QUBITS", 0)
            patch.setattr(solver, "_SMALLEST_SET", 64)
            patch.setattr(svm.SupportVectorMachine, "_gram", None)
            return clone(model).fit(*data)

    return fit


@pytest.mark.parametrize("kernel", KERNELS, ids=["fidelity", "projected"])
@pytest.mark.parametrize(
    ("ours", "twin", "options"),
    [
        (QSVR, SVR, {"C": 3, "epsilon": 0.1}),
        (QSVR, SVR, {"epsilon": 0, "C": 0.01}),
        (QSVR, SVR, {"C": 1, "epsilon": 9}),
        (QOneClassSVM, OneClassSVM, {"nu": 0.4}),
    ],
)
def test_one_machine_equals_its_twin(kernel, ours, twin, options, in_working_sets):
    kept, method = WEIGHTS > 0, "predict" if ours is QSVR else "decision_function"
    theirs = twin(kernel="precomputed", tol=1e-6, **options).fit(kernel(X[kept]), VALUES[kept], WEIGHTS[kept])
    model = in_working_sets(ours(kernel, tol=1e-6, **options), X, VALUES, WEIGHTS)
    np.testing.assert_allclose(getattr(model, method)(NEW), getattr(theirs, method)(kernel(NEW, X[kept])), atol=1e-3)


@pytest.mark.parametrize("edges", [[0.5], [-1, 1]])
def test_the_classifier_equals_that_of_the_whole_matrix(edges, in_working_sets):
    options = {"class_weight": "balanced", "probability": True, "decision_function_shape": "ovo"}
    model, y = QSVC(KERNELS[0], C=3, tol=1e-6, random_state=0, **options), np.digitize(VALUES, edges)
    parts, whole = in_working_sets(model, X, y, WEIGHTS), model.fit(X, y, WEIGHTS)
    np.testing.assert_allclose(parts.decision_function(NEW), whole.decision_function(NEW), atol=1e-3)
    np.testing.assert_allclose(parts.predict_proba(NEW), whole.predict_proba(NEW), atol=1e-3)
    assert (parts.support_.tolist(), parts.n_support_.tolist()) == (whole.support_.tolist(), whole.n_support_.tolist())


def test_a_hard_margin_and_duplicate_rows(in_working_sets):
    rows = np.tile(X[:80] + np.sign(X[:80, :1]) * [0.4, 0, 0], (3, 1))
    model = QSVC(C=np.inf, tol=1e-6)
    parts, whole = in_working_sets(model, rows, rows[:, 0] > 0), model.fit(rows, rows[:, 0] > 0)
    np.testing.assert_allclose(parts.decision_function(NEW), whole.decision_function(NEW), atol=1e-3)


def test_max_iter_stops_it_with_a_warning(in_working_sets):
    with pytest.warns(ConvergenceWarning, match="max_iter=70"):
        assert in_working_sets(QSVC(max_iter=70), X, VALUES > 0).n_iter_.tolist() == [70]


def test_the_whole_matrix_is_never_held():
    rows = np.random.default_rng(1).normal(size=(8000, 3))
    tracemalloc.start()
    model = QSVC(KERNELS[0]).fit(rows, rows[:, 0] > 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 8000**2 / 4
    assert model.score(NEW, NEW[:, 0] > 0) > 0.9


def test_the_operator_form_gives_the_entries_and_follows_a_changed_map():
    kernel, coefficients = clone(KERNELS[0]), RNG.normal(size=(300, 2))
    for bandwidth in 0.15, 0.4:
        kernel.set_params(feature_map__bandwidth=bandwidth)
        before = kernel.usage.circuits
        for _ in range(2):
            found = products.kernel_product(kernel, NEW, X, coefficients)
        assert kernel.usage.circuits - before == len(X) + 2 * len(NEW)
        np.testing.assert_allclose(found, kernel(NEW, X) @ coefficients, atol=1e-10)


def test_what_needs_the_whole_matrix_is_refused_with_advice():
    rows = np.zeros((400_000, 1))
    with pytest.raises(TooLargeError, match=r"QKernelRidge to 400,000 rows.*QNystroem"):
        QKernelRidge().fit(rows, rows[:, 0])
    with pytest.raises(TooLargeError, match="lower max_rows"):
        diagnose(None, rows, np.arange(len(rows)) % 2, max_rows=len(rows))


def test_a_simulator_is_used_for_what_it_can_do_whatever_its_name():
    class States(Simulator):
        def states(self, template, angles):
            return get_backend("local").states(template, angles)

    class OverlapsOnly(Simulator):
        name = "local"

        def overlaps(self, template, left, right=None):
            return get_backend("local").overlaps(template, left, right)

    expected = QSVR(KERNELS[0]).fit(X, VALUES).predict(NEW)
    for backend, size in (States(), 8), (OverlapsOnly(), 0), ("local:mps", None), ("local:sparse", None):
        kernel = clone(KERNELS[0]).set_params(backend=backend)
        assert size in (None, products.state_size(kernel, X))
        np.testing.assert_allclose(QSVR(kernel).fit(X, VALUES).predict(NEW), expected, atol=5e-3)
