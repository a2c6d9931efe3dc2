import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs, make_moons
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, WhiteKernel
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR, OneClassSVM
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from qkern import (
    QSVC,
    QSVR,
    FidelityKernel,
    GaussianProcessKernel,
    ProjectedKernel,
    QKernelRidge,
    QNystroem,
    QOneClassSVM,
    QuantumFeatures,
    TrainedKernel,
    plots,
)
from qkern.feature_maps import ZMap, ZZMap
from qkern.kernels import Kernel, repair_gram
from qkern.learn import base, products

X, LABELS = make_blobs(90, n_features=3, centers=4, cluster_std=3, random_state=1)
X = X / X.std(axis=0)
TARGETS = np.sin(X[:, 0]) + X[:, 1]
NEW = np.random.default_rng(0).normal(X.mean(axis=0), size=(40, 3))
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, len(X))
ESTIMATORS = [QSVC, QSVR, QOneClassSVM, QKernelRidge, QNystroem]


def zz(**options):
    return FidelityKernel(ZZMap(bandwidth=0.15), **options)


def output(model, rows):
    return next(getattr(model, n) for n in ("decision_function", "predict", "transform") if hasattr(model, n))(rows)


class Forbidden(Kernel):
    def evaluate(self, X, Y=None):
        raise AssertionError("a circuit was run")


class SharedLetters(Kernel):
    numeric = False

    def evaluate(self, X, Y=None):
        return np.array([[float(len(set(x) & set(y))) for y in (X if Y is None else Y)] for x in X])


@pytest.mark.parametrize(
    ("ours", "twin"), list(zip(ESTIMATORS, [SVC, SVR, OneClassSVM, KernelRidge, Nystroem], strict=True))
)
def test_passes_the_checks_that_its_twin_passes(ours, twin):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(ours(), on_fail=None)
        check_dataframe_column_names_consistency(ours.__name__, ours())
        failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
        twins = check_estimator(twin(), on_fail=None) if failures else []
    excused = {result["check_name"] for result in twins if result["status"] == "failed"}
    assert len(results) > 40
    assert {name: error for name, error in failures.items() if name not in excused} == {}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decision_function_shape": "ovo", "class_weight": {"b": 5}},
        {"break_ties": True, "class_weight": "balanced"},
    ],
)
def test_qsvc_equals_svc_on_the_same_matrix(classes, options):
    y = np.array(list("dbca"))[LABELS % classes]
    ours = QSVC(zz(), C=3, **options).fit(X, y, WEIGHTS)
    theirs = SVC(kernel=zz(), C=3, **options).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(ours.decision_function(NEW), theirs.decision_function(NEW), atol=1e-8)
    assert ours.predict(NEW).tolist() == theirs.predict(NEW).tolist()
    assert ours.support_.tolist() == sorted(theirs.support_)


@pytest.mark.parametrize(
    ("ours", "twin", "options"),
    [
        (QSVR, SVR, {"C": 4, "epsilon": 0.1}),
        (QOneClassSVM, OneClassSVM, {"nu": 0.2}),
        (QKernelRidge, KernelRidge, {"alpha": 0.1}),
    ],
)
def test_the_others_equal_their_twins_on_the_same_matrix(ours, twin, options):
    expected = output(twin(kernel="precomputed", **options).fit(zz()(X), TARGETS, WEIGHTS), zz()(NEW, X))
    np.testing.assert_allclose(output(ours(zz(), **options).fit(X, TARGETS, WEIGHTS), NEW), expected, atol=1e-8)


def test_rows_of_weight_zero_are_not_measured():
    weights = np.arange(len(X)) % 3 == 0
    model = QSVC(zz(shots=50)).fit(X, LABELS, weights)
    assert model.kernel_.usage.circuits == 30 * 29 // 2
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_calibrated_without_more_circuits(classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=1300)
    rows = rng.normal(size=(1300, 3)) + 1.5 * np.eye(3)[y]
    truth = np.exp(1.5 * rows[300:, :classes])
    model = QSVC(probability=True, random_state=0).fit(rows[:300], y[:300])
    assert model.kernel_.usage.circuits == 300
    best = log_loss(y[300:], truth / truth.sum(axis=1, keepdims=True))
    assert log_loss(y[300:], model.predict_proba(rows[300:])) < best + 0.08
    assert not hasattr(QSVC(), "predict_proba")


def test_probabilities_with_a_class_of_one_row():
    probabilities = QSVC(probability=True).fit(X[:9], [0, 0, 0, 0, 1, 1, 1, 1, 2]).predict_proba(NEW)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_square_test_matrix_gives_what_its_halves_give(kind):
    model = kind(zz(shots=100, random_state=0)).fit(X[:40], LABELS[:40])
    halves = np.concatenate([output(model, NEW[:20]), output(model, NEW[20:])])
    np.testing.assert_allclose(output(clone(model).fit(X[:40], LABELS[:40]), NEW), halves, atol=1e-9)


@pytest.mark.parametrize("repair", ["clip", "shift", "flip", None])
def test_prediction_measures_support_vectors_only(repair):
    model = QSVC(zz(shots=200, random_state=0), C=10, repair=repair).fit(X, LABELS == 0)
    before = model.kernel_.usage.circuits
    model.predict(NEW[:5])
    assert len(model.support_) < len(X)
    assert model.kernel_.usage.circuits - before == 5 * len(model.support_)


def test_the_measured_matrix_is_kept_unrepaired():
    model = QSVC(zz(shots=100)).fit(X, LABELS)
    assert np.linalg.eigvalsh(model.gram_)[0] < 0
    np.testing.assert_array_equal(model.kernel_(X), model.gram_)
    assert model.kernel_.usage.circuits == 90 * 89 // 2


@pytest.mark.parametrize(("kind", "options"), [(QSVC, {"C": 30}), (QKernelRidge, {"alpha": 0.1})])
def test_repair_brings_test_rows_nearer_to_the_exact_model(kind, options, monkeypatch):
    rows, y = make_moons(160, noise=0.25, random_state=0)
    exact = output(kind(**options).fit(rows[:100], y[:100]), rows[100:])

    def error():
        model = kind(FidelityKernel(shots=100, random_state=0), **options).fit(rows[:100], y[:100])
        return np.linalg.norm(output(model, rows[100:]) - exact)

    consistent = error()
    monkeypatch.setattr(base, "repair_gram", lambda *arguments: base.Repair(repair_gram(*arguments).gram, None))
    assert consistent < 0.8 * error()


def test_a_search_over_c_measures_each_pair_once(tmp_path):
    kernel, spent = zz(shots=64, journal=tmp_path / "run.qkj"), []

    def score(model, rows, y):
        accuracy = model.score(rows, y)
        spent.append(model.kernel_.usage.circuits)
        return accuracy

    GridSearchCV(QSVC(kernel), {"C": [0.1, 1, 10]}, cv=3, scoring=score, refit=False).fit(X[:12], np.arange(12) % 2)
    assert sum(spent) == 66


def test_a_new_kernel_or_map_is_used():
    model = QSVC(zz()).fit(X, LABELS).set_params(kernel=FidelityKernel(ZMap())).fit(X, LABELS)
    np.testing.assert_array_equal(output(model, NEW), output(QSVC(FidelityKernel(ZMap())).fit(X, LABELS), NEW))
    search = GridSearchCV(QSVC(zz()), {"kernel__feature_map__bandwidth": [0.1, 2.0]}, cv=3).fit(X, LABELS)
    fresh = [cross_val_score(QSVC(FidelityKernel(ZZMap(bandwidth=c))), X, LABELS, cv=3).mean() for c in (0.1, 2.0)]
    assert search.cv_results_["mean_test_score"].tolist() == pytest.approx(fresh)
    assert fresh[0] > fresh[1]


def test_a_grid_reaches_the_default_kernel_and_map():
    grid = {"kernel__shots": [500], "kernel__feature_map__reps": [2]}
    search = GridSearchCV(QSVC(), grid, cv=2, error_score="raise").fit(*load_iris(return_X_y=True))
    kernel = search.best_estimator_.kernel_
    assert (kernel.shots, kernel.feature_map.reps, search.estimator.kernel) == (500, 2, None)
    assert search.best_score_ > 0.9


@pytest.mark.parametrize(
    ("model", "rows", "y", "message"),
    [
        (QSVC(Forbidden()), np.where(X > 1, np.nan, X), LABELS, "NaN"),
        (QSVR(Forbidden()), np.where(X > 1, np.inf, X), TARGETS, "infinity"),
        (QSVR(Forbidden()), X, [None] * 90, "NaN"),
        (QSVC(Forbidden()), X, ["a"] * 90, "only one class, 'a'"),
        (QSVC(Forbidden()), X, TARGETS, "continuous"),
        (QSVC(Forbidden()), X, LABELS[1:], "inconsistent numbers"),
        (QSVC(Forbidden(), C=-1), X, LABELS, "'C' parameter"),
        (QSVC(Forbidden(), class_weight={0: -1}), X, LABELS, "class_weight"),
        (QSVC(Forbidden(), class_weight={"0": 2}), X, LABELS, "class_weight"),
        (QSVC(Forbidden(), repair="clap"), X, LABELS, "repair must be"),
        (QSVR(Forbidden(), epsilon=-1), X, TARGETS, "'epsilon' parameter"),
        (QOneClassSVM(Forbidden(), nu=2), X, None, "'nu' parameter"),
        (QOneClassSVM(Forbidden(), nu=1), X, None, "'nu' parameter"),
        (QKernelRidge(Forbidden(), alpha=[1, 2]), X, TARGETS, "alpha has 2 values"),
        (QNystroem(Forbidden(), n_components=0), X, None, "n_components"),
        (QSVC(Forbidden(), shot_budget=1000), X, LABELS, "shot_budget needs a FidelityKernel"),
        (QSVC("rbf"), X, LABELS, "must be a qkern kernel"),
    ],
)
def test_bad_input_is_refused_before_any_circuit(model, rows, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(rows, y)


def test_a_misspelt_parameter_is_refused():
    with pytest.raises(ValueError, match="Invalid parameter 'shotz'"):
        QSVC().set_params(kernel__shotz=5)


def test_reordered_columns_are_named():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"were \['a', 'b', 'c'\] at fit, but are \['b', 'a', 'c'\]"):
        QSVC().fit(frame, LABELS).predict(frame[["b", "a", "c"]])


def test_a_failed_fit_leaves_no_half_model():
    model = QSVC().fit(X, LABELS)
    with pytest.raises(AssertionError):
        model.set_params(kernel=Forbidden()).fit(X, LABELS == 0)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_regressor_tells_a_trained_kernel_its_task():
    assert QSVR(TrainedKernel(zz(), max_iter=1)).fit(X, LABELS).kernel_.task == "regression"


def test_a_pickled_model_predicts():
    model = QSVC(ProjectedKernel()).fit(X, LABELS)
    np.testing.assert_array_equal(output(pickle.loads(pickle.dumps(model)), NEW), output(model, NEW))


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_samples_may_be_strings(container):
    model = QSVC(SharedLetters(), C=10).fit(container(["abc", "abd", "xyz", "wxy"]), [0, 0, 1, 1])
    assert model.predict(container(["cab", "zx"])).tolist() == [0, 1]


def test_prediction_streams(monkeypatch):
    model, many = QSVR(zz()).fit(X, TARGETS), np.tile(NEW, (500, 1))
    expected = np.tile(model.predict(NEW), 500)
    monkeypatch.setattr(products, "_BATCH_ENTRIES", 20_000)
    tracemalloc.start()
    predicted = model.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(predicted, expected, atol=1e-9)
    assert peak < len(many) * len(model.support_) * 8 / 3


def test_batches_of_labels_keep_their_length(monkeypatch):
    model = QSVC(zz()).fit(X, np.array(["a", "bb", "ccc", "dddd"])[LABELS])
    expected = model.predict(NEW).tolist()
    monkeypatch.setattr(products, "_BATCH_ROWS", 3)
    assert model.predict(NEW).tolist() == expected


def test_a_machine_with_no_support_vectors_predicts_its_intercept():
    np.testing.assert_allclose(QSVR().fit(X, np.full(len(X), 2.5)).predict(NEW), 2.5)


def test_nystroem_with_every_row_is_the_kernel():
    features = QNystroem(zz()).fit_transform(X)
    np.testing.assert_allclose(features @ features.T, zz()(X), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"shots": 100, "random_state": 0}])
def test_nystroem_in_one_step_equals_two(options):
    one, two = (QNystroem(zz(**options), n_components=12) for _ in range(2))
    np.testing.assert_allclose(one.fit_transform(X), two.fit(X).transform(X), atol=1e-9)


def test_nystroem_runs_what_it_plans_and_does_not_amplify_noise():
    transformer = QNystroem(zz(shots=1000, random_state=0), n_components=20)
    plan, features = transformer.plan(X), transformer.fit_transform(X)
    assert plan.circuits == transformer.kernel_.usage.circuits == 70 * 20 + 20 * 19 // 2
    exact = QNystroem(zz(), n_components=20).fit_transform(X)
    assert np.sqrt(np.mean((features @ features.T - exact @ exact.T) ** 2)) < 2 * np.sqrt(0.25 / 1000)


def test_a_gaussian_process_has_the_ridge_mean():
    process = GaussianProcessRegressor(GaussianProcessKernel(zz()), alpha=0.1).fit(X, TARGETS)
    np.testing.assert_allclose(process.predict(NEW), QKernelRidge(zz(), alpha=0.1).fit(X, TARGETS).predict(NEW))


def test_a_gaussian_process_finds_the_bandwidth_of_its_data():
    rows = np.random.default_rng(0).normal(size=(60, 4))
    truth = FidelityKernel(ZMap(reps=1, bandwidth=0.5))(rows) + 1e-4 * np.eye(60)
    y = np.linalg.cholesky(truth) @ np.random.default_rng(1).normal(size=60)
    kernel = GaussianProcessKernel(FidelityKernel(ZMap(reps=1)), 0.7, (0.1, 1))
    process = GaussianProcessRegressor(ConstantKernel(1, "fixed") * kernel, alpha=1e-4).fit(rows, y)
    assert process.kernel_.k2.bandwidth == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("ignore:The optimal value")
def test_a_gaussian_process_tunes_a_bandwidth_for_each_feature():
    rows = np.random.default_rng(0).normal(size=(40, 2))
    kernel = GaussianProcessKernel(FidelityKernel(ZMap(reps=1)), [0.3, 0.7], (0.01, 2))
    gradient = kernel(rows, eval_gradient=True)[1]
    angles = (rows[:, None] - rows) * [0.3, 0.7]  # the kernel is the product of their squared cosines
    np.testing.assert_allclose(gradient, -angles * np.sin(2 * angles) * np.cos(angles[..., ::-1]) ** 2, atol=1e-7)
    process = GaussianProcessRegressor(kernel, alpha=1e-3).fit(rows, np.sin(rows[:, 0]))
    assert process.kernel_.bandwidth[0] > 5 * process.kernel_.bandwidth[1]
    assert "bandwidth=[0.3, 0.7]" in repr(kernel)
    with pytest.raises(ValueError, match="or 3 of them"):
        kernel(X)


@pytest.mark.parametrize("repair", ["clip", "flip", "shift"])
@pytest.mark.parametrize(
    ("ours", "twin"), [(QSVC, SVC), (QSVR, SVR), (QOneClassSVM, OneClassSVM), (QKernelRidge, KernelRidge)]
)
def test_a_precomputed_matrix_is_repaired_and_its_test_rows_to_match(ours, twin, repair):
    kernel, weights = zz(shots=100, random_state=0), WEIGHTS * (np.arange(90) % 9 > 0)
    gram, rows, kept = kernel(X), kernel(NEW, X), weights > 0
    repaired = repair_gram(gram[kept][:, kept], repair)
    options = {"C": 1, "epsilon": 0.1} if ours is QSVR else {}
    theirs = twin(kernel="precomputed", **options).fit(repaired.gram, LABELS[kept], weights[kept])
    model = ours("precomputed", repair=repair, **options).fit(gram, LABELS, weights)
    np.testing.assert_allclose(output(model, rows), output(theirs, repaired.rows(rows[:, kept])), atol=1e-8)


def test_a_precomputed_matrix_is_sliced_by_cross_validation_and_checked():
    gram = zz()(X)
    assert (
        cross_val_score(QSVC("precomputed"), gram, LABELS).tolist() == cross_val_score(QSVC(zz()), X, LABELS).tolist()
    )
    landmarks = (
        QNystroem(kernel, n_components=9).fit_transform(rows) for kernel, rows in [("precomputed", gram), (zz(), X)]
    )
    np.testing.assert_allclose(*landmarks, atol=1e-8)
    for matrix, message in (gram[:, :50], "square"), (zz()(X, X[np.arange(90) - 1]), "far from symmetric"):
        with pytest.raises(ValueError, match=message):
            QSVC("precomputed").fit(matrix, LABELS)
    with pytest.raises(ValueError, match="expecting 90 features"):
        QSVC("precomputed").fit(gram, LABELS).predict(gram[:, :50])


def test_a_gaussian_process_measures_its_matrix_once():
    measured = zz(shots=500, random_state=0)
    GaussianProcessRegressor(GaussianProcessKernel(measured) + WhiteKernel(0.1)).fit(X[:30], TARGETS[:30])
    assert measured.usage.circuits == 30 * 29 // 2


def test_kernel_pca_gets_whole_matrices():
    kernel = zz()
    projected = KernelPCA(2, kernel=GaussianProcessKernel(kernel)).fit(X).transform(NEW)
    np.testing.assert_allclose(projected, KernelPCA(2, kernel="precomputed").fit(zz()(X)).transform(zz()(NEW, X)))
    assert kernel.usage.jobs == 2


def test_a_plain_kernel_serves_kernel_pca_and_gaussian_processes():
    rows = np.random.default_rng(0).uniform(0, 1, (12, 2))
    targets, kernel = np.sin(3 * rows[:, 0]), FidelityKernel(ZZMap(bandwidth=0.3))
    components = KernelPCA(2, kernel=kernel).fit_transform(rows)
    assert kernel.usage.jobs == 1
    gram = kernel(rows)
    assert components == pytest.approx(KernelPCA(2, kernel="precomputed").fit_transform(gram))
    process = GaussianProcessRegressor(kernel, alpha=0.1).fit(rows, targets)
    assert process.predict(rows) == pytest.approx(gram @ np.linalg.solve(gram + 0.1 * np.eye(12), targets))
    scaled = GaussianProcessRegressor(ConstantKernel() * kernel, alpha=0.1).fit(rows, 30 * targets)
    assert scaled.kernel_.k1.constant_value > 10


def test_an_estimator_plans_the_map_that_it_would_choose():
    rows = np.random.default_rng(0).normal(size=(8, 2))
    model = QSVC(FidelityKernel(shots=10))
    plan = model.plan(rows)
    kernel = model.fit(rows, [0, 1] * 4).kernel_
    assert (plan.shots, plan.two_qubit_gates) == (kernel.usage.shots, kernel.plan(rows).two_qubit_gates)
    assert plan.two_qubit_gates != model.kernel.plan(rows).two_qubit_gates
    with pytest.raises(ValueError, match="shot_budget"):
        model.set_params(shot_budget=1000).plan(rows)


def test_a_boundary_spends_no_shots_on_quantum_features():
    rows, labels = np.random.default_rng(0).normal(size=(8, 2)), np.arange(8) % 2
    model = make_pipeline(QuantumFeatures(shots=10), SVC()).fit(rows, labels)
    with pytest.raises(ValueError, match="would spend shots"):
        plots.plot_decision_boundary(model, rows, labels)
