"""Alignment, the gradients of training against finite differences, and training end to end."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.datasets import load_iris, make_circles, make_friedman1, make_moons
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import qkern
from qkern import QSVC, QSVR, FidelityKernel, ProjectedKernel, RandomizedKernel, TrainedKernel
from qkern.backend import BudgetError
from qkern.feature_maps import (
    AmplitudeMap,
    AngleMap,
    ChebyshevMap,
    CircuitMap,
    CovariantMap,
    HamiltonianMap,
    ReuploadingMap,
    ZZMap,
)
from qkern.ir import Circuit, Feature, Weight
from qkern.kernels.alignment import centered_alignment

X = np.random.default_rng(0).uniform(-1, 1, (30, 3))
CLASSES = np.digitize(X[:, 0], [-0.3, 0.3])
VALUES = np.sin(2 * X[:, 0])
GRAM = FidelityKernel(AngleMap(bandwidth=2))(X)


def by_definition(ideal):
    centre = np.eye(30) - 1 / 30
    first, second = centre @ GRAM @ centre, centre @ ideal @ centre
    return np.trace(first @ second) / np.sqrt(np.trace(first @ first) * np.trace(second @ second))


@pytest.mark.parametrize("codes", [[0, 1, 2], [7, -1, 3], ["b", "c", "a"], [0.5, 10.25, -3.0], [0, 1, 1], [1, -1, -1]])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, lambda y: np.array(y, dtype=object)])
def test_alignment_ignores_how_classes_are_coded(codes, container):
    y = np.array(codes)[CLASSES]
    assert centered_alignment(GRAM, container(y.tolist())) == pytest.approx(by_definition(y[:, None] == y))


def test_alignment_with_regression_targets():
    assert centered_alignment(GRAM, 50 - 3 * VALUES) == pytest.approx(by_definition(np.outer(VALUES, VALUES)))
    assert centered_alignment(GRAM, CLASSES, task="regression") == pytest.approx(
        by_definition(np.outer(CLASSES, CLASSES))
    )
    assert centered_alignment(np.full((30, 30), 0.1), VALUES) == 0


MAPS = [
    ZZMap(bandwidth=0.4, entangling_gate="cp"),  # the repetitions share their slots
    ChebyshevMap(reps=1, bandwidth=0.8),  # controlled rotations
    ReuploadingMap(reps=1, entangling_gate="cry", n_qubits=2),
    HamiltonianMap("heisenberg", bandwidth=[0.3, 0.5, 0.7]),
]


@pytest.mark.parametrize("feature_map", MAPS, ids=lambda feature_map: type(feature_map).__name__)
@pytest.mark.parametrize("method", ["analytic", "shift"])
@pytest.mark.parametrize(
    ("loss", "y", "bandwidth"),
    [("alignment", CLASSES, "per_feature"), ("svm", CLASSES, "shared"), ("svm", VALUES, "per_feature")],
)
def test_gradients_equal_finite_differences(feature_map, method, loss, y, bandwidth):
    trainer = TrainedKernel(FidelityKernel(feature_map), loss=loss, train_bandwidth=bandwidth, gradient=method)
    objective = trainer._objective(X, y)
    vector, rows = objective.parameters.start - 0.05, np.arange(12)
    value, gradient = objective.gradient(vector, rows)
    assert value == pytest.approx(objective.value(vector, rows))
    steps = 1e-3 * np.eye(len(vector))
    expected = [(objective.value(vector + step, rows) - objective.value(vector - step, rows)) / 2e-3 for step in steps]
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(gradient, expected, atol=5e-5)


@pytest.mark.parametrize(
    ("kernel", "options", "method"),
    [
        (FidelityKernel(AngleMap()), {}, "analytic"),
        (FidelityKernel(AngleMap()), {"loss": "svm"}, "analytic"),
        (FidelityKernel(AngleMap()), {"batch_size": 15}, "analytic"),
        (FidelityKernel(AngleMap(), shots=2000, random_state=0), {"max_iter": 30}, "spsa"),
        (FidelityKernel(AngleMap(), shots=2000, random_state=0), {"gradient": "shift", "max_iter": 12}, "shift"),
        (ProjectedKernel(AngleMap()), {"max_iter": 10}, "differences"),
    ],
)
@pytest.mark.parametrize("y", [CLASSES, VALUES], ids=["classes", "regression"])
def test_training_finds_the_feature_that_matters(kernel, options, method, y):
    trained = TrainedKernel(kernel, train_bandwidth="per_feature", validate=False, **options).fit(X, y)
    useful, *useless = trained.kernel_.feature_map.bandwidth
    assert trained.gradient_ == method
    assert useful > 2 * max(useless)
    assert centered_alignment(trained(X), y) > centered_alignment(kernel(X), y) + 0.1
    assert kernel.feature_map.bandwidth == 1


@pytest.mark.parametrize(
    ("kernel", "method"),
    [
        (RandomizedKernel(ZZMap(bandwidth=3), n_bases=8), "differences"),
        (FidelityKernel(ZZMap(n_qubits=40)), "analytic"),
    ],
)
def test_other_kernels_and_wide_maps_are_trained(kernel, method):
    trained = TrainedKernel(kernel, max_iter=2, validate=False).fit(X, CLASSES)
    assert trained.gradient_ == method
    assert centered_alignment(trained(X), CLASSES) > centered_alignment(kernel(X), CLASSES) + 0.05


def test_weights_are_trained_with_the_bandwidth_held():
    kernel = FidelityKernel(ReuploadingMap(bandwidth=1.5))
    trained = TrainedKernel(kernel, train_bandwidth=None).fit(X, CLASSES)
    assert trained.kernel_.feature_map.bandwidth == 1.5
    assert centered_alignment(trained(X), CLASSES) > centered_alignment(kernel(X), CLASSES) + 0.15
    assert trained.loss_curve_ == sorted(trained.loss_curve_, reverse=True)


def held_out_gain(data, model, recipe, rows, seed):
    kernel, options = (FidelityKernel(ReuploadingMap()), {"train_bandwidth": "per_feature"}) if recipe else (None, {})
    known, new, y_known, y_new = train_test_split(scale(data[0]), data[1], train_size=rows, random_state=seed)
    before, after = (model(k).fit(known, y_known).score(new, y_new) for k in (kernel, TrainedKernel(kernel, **options)))
    return after - before


@pytest.mark.parametrize("recipe", [False, True])
def test_training_that_would_do_harm_is_dropped(recipe):
    assert held_out_gain(make_moons(500, noise=0.2, random_state=1), QSVC, recipe, 120, 1) == 0


def test_a_regressor_whose_training_is_dropped_equals_the_untrained_one():
    assert held_out_gain(make_friedman1(300, 5, noise=1, random_state=101), QSVR, False, 70, 101) == 0


def test_training_that_helps_is_kept():
    assert held_out_gain(make_circles(500, noise=0.15, factor=0.5, random_state=1), QSVC, True, 80, 1) > 0.08


@pytest.mark.slow
def test_training_is_never_clearly_worse():
    gains = []
    for seed, rows in enumerate([40, 70, 100, 150], 100):
        features, values = make_friedman1(700, 5, noise=1, random_state=seed)
        for data, model in [
            (make_moons(700, noise=0.25, random_state=seed), QSVC),
            (make_circles(700, noise=0.2, factor=0.5, random_state=seed), QSVC),
            ((features, np.digitize(values, [12, 17])), QSVC),
            ((features, scale(values)), QSVR),
        ]:
            gains += [held_out_gain(data, model, recipe, rows, seed) for recipe in (False, True)]
    assert min(gains) > -0.04
    assert np.mean(gains) > 0.01


def distance_from(target, with_gradient):
    def loss(gram, y):
        assert set(y) == {"a", "b", "c"}
        return (np.sum((gram - target) ** 2), 2 * (gram - target)) if with_gradient else np.sum((gram - target) ** 2)

    return loss


def descend(fun, x0, jac):
    for step in 0.7 ** np.arange(16):
        x0 = x0 - step * np.sign(jac(x0))
    return x0


@pytest.mark.parametrize("with_gradient", [True, False])
@pytest.mark.parametrize(
    "optimizer", ["auto", "Nelder-Mead", descend, SimpleNamespace(minimize=partial(minimize, method="COBYLA"))]
)
def test_a_users_loss_is_minimised_by_a_users_optimizer(optimizer, with_gradient):
    trained = TrainedKernel(FidelityKernel(AngleMap()), loss=distance_from(GRAM, with_gradient), optimizer=optimizer)
    trained.fit(X, np.array(list("abc"))[CLASSES])
    assert trained.kernel_.feature_map.bandwidth == pytest.approx(2, abs=0.02)
    assert trained.gradient_ == ("analytic" if with_gradient else "differences")


@pytest.mark.parametrize("gradient", ["spsa", "shift"])
def test_an_estimator_plans_the_training_and_its_validation(gradient):
    kernel = FidelityKernel(AngleMap(bandwidth=0.01), shots=1000, random_state=0)
    model = QSVC(TrainedKernel(kernel, gradient=gradient, max_iter=2, batch_size=12))
    plan, trained = model.plan(X), model.fit(X, CLASSES).kernel_
    assert trained.accepted_
    assert 0.85 * plan.shots < trained.usage.shots <= plan.shots


def test_a_bounded_map_still_accepts_all_that_it_did():
    edge = np.vstack([X[:-1], [1, -1, 1]])
    for data in X / 2, edge:
        trained = TrainedKernel(FidelityKernel(ChebyshevMap(reps=1)), max_iter=5).fit(data, CLASSES)
        assert np.isfinite(trained(edge)).all()
        assert trained.loss_curve_[-1] < trained.loss_curve_[0]


@pytest.mark.parametrize("kernel", [None, FidelityKernel(ZZMap())], ids=["default", "zz"])
def test_training_works_in_a_pipeline_and_a_grid(kernel, tmp_path):
    data, labels = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), QSVC(kernel=TrainedKernel(kernel, max_iter=10)))
    grid = {"qsvc__kernel__train_bandwidth": ["shared", "per_feature"], "qsvc__kernel__kernel__feature_map__reps": [1]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(data, labels)
    assert search.cv_results_["mean_test_score"].min() > 0.9
    model = search.best_estimator_[-1]
    qkern.save(model, tmp_path / "model")
    np.testing.assert_allclose(qkern.load(tmp_path / "model").decision_function(data), model.decision_function(data))


@pytest.mark.parametrize("gradient", ["spsa", "shift"])
def test_training_keeps_to_the_budget_and_resumes_from_the_journal(gradient, tmp_path):
    def trainer(max_shots):
        kernel = FidelityKernel(AngleMap(), shots=100, journal=tmp_path / "run.qkj", max_shots=max_shots)
        return TrainedKernel(kernel, gradient=gradient, max_iter=2)

    data, labels = X[:6], CLASSES[:6]
    with pytest.raises(BudgetError, match="max_shots=") as refusal:
        trainer(5000).fit(data, labels)
    assert not (tmp_path / "run.qkj").exists()
    needed = int(str(refusal.value).split("max_shots=")[-1].split()[0])
    first, second = trainer(needed).fit(data, labels), trainer(needed).fit(data, labels)
    np.testing.assert_array_equal(first(data), second(data))
    assert 0.9 * needed <= first.usage.shots <= needed
    assert second.usage.shots == 0


@pytest.mark.parametrize(
    ("trained", "y", "message"),
    [
        (TrainedKernel(), None, "requires y"),
        (TrainedKernel(), np.ones(30), "one class or one value"),
        (TrainedKernel(), CLASSES[:9], "inconsistent numbers of samples"),
        (TrainedKernel(), VALUES * np.nan, "NaN"),
        (TrainedKernel(loss="hinge"), CLASSES, "loss must be one of"),
        (TrainedKernel(loss=lambda gram, y: gram), CLASSES, "must return a finite number"),
        (TrainedKernel(loss=lambda gram, y: 1.0, gradient="shift"), CLASSES, "returns its gradient"),
        (TrainedKernel(optimizer="newtn"), CLASSES, "Unknown method"),
        (TrainedKernel(optimizer=lambda fun, x0: [1, 2, 3]), CLASSES, "must return 1 finite"),
        (TrainedKernel(learning_rate=0), CLASSES, "learning_rate must be"),
        (TrainedKernel(FidelityKernel(AmplitudeMap())), CLASSES, "neither weights nor a bandwidth"),
        (TrainedKernel(FidelityKernel(shots=9), gradient="analytic"), CLASSES, "needs an exact FidelityKernel"),
        (TrainedKernel(FidelityKernel(shots=9), gradient="differences"), CLASSES, "only shot noise"),
        (TrainedKernel(FidelityKernel(bit_flips=1), gradient="shift"), CLASSES, "does not hold"),
        (TrainedKernel(ProjectedKernel(), gradient="shift"), CLASSES, "needs a FidelityKernel"),
    ],
)
def test_bad_input_names_its_cause(trained, y, message):
    with pytest.raises(ValueError, match=message):
        trained.fit(X, y)
    with pytest.raises(NotFittedError):
        trained(X)


def cosets(qubits, rows):
    """Two cosets of the stabiliser group of a line's graph state, as in arXiv 2105.03406."""
    rng, line = np.random.default_rng(0), np.eye(qubits, k=1) + np.eye(qubits, k=-1)
    labels, flips = np.arange(rows) % 2, rng.integers(0, 2, (rows, qubits))
    angles = rng.uniform(-np.pi / 2, np.pi / 2, (2, qubits, 2))[labels]
    angles[..., 0] += np.pi * flips
    angles[..., 1] = angles[..., 1] * (-1.0) ** flips + np.pi * (flips @ line % 2)
    return angles.reshape(rows, -1) + rng.normal(0, 0.05, (rows, 2 * qubits)), labels


@pytest.mark.parametrize("loss", ["svm", "alignment"])
def test_one_shared_angle_gets_from_a_flat_start_to_the_graph_state(loss):
    kernel = FidelityKernel(CovariantMap(shared_angle=True, weights=[0.1]))
    trained = TrainedKernel(kernel, train_bandwidth=None, loss=loss, validate=False).fit(*cosets(30, 16))
    (angle,) = trained.kernel_.feature_map.weights
    assert trained.accepted_
    assert abs(np.sin(angle)) > 0.98


@pytest.mark.parametrize("shots", [None, 100])
def test_training_says_that_it_did_not_move(shots):
    circuit = Circuit(1).add("ry", 0, angle=Feature(0)).add("rx", 0, angle=Weight(0))  # the weight cancels
    kernel = FidelityKernel(CircuitMap(circuit, weights=[0.3]), shots=shots, random_state=0)
    with pytest.warns(ConvergenceWarning, match="did not move"):
        trained = TrainedKernel(kernel, train_bandwidth=None, validate=False, max_iter=20).fit(X[:, :1], CLASSES)
    assert trained.accepted_ == bool(shots)
