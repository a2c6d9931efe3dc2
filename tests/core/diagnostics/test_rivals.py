"""The rivals of ``diagnose``, calibrated probabilities, quantum features and values from a device."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from qkern import QSVC, FidelityKernel, QuantumFeatures, diagnose, get_backend
from qkern.datasets import make_ad_hoc
from qkern.diagnostics import candidates, learners
from qkern.feature_maps import AngleMap, CircuitMap, ZZMap
from qkern.ir import Circuit, Feature

DEVICE = get_backend("emulator", two_qubit_error=0.01)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
CHANCES = 1 / (1 + np.exp(-2 * X[:, 0]))
y = np.where(RNG.random(90) < CHANCES, "yes", "no")


@pytest.fixture(autouse=True)
def few_settings(monkeypatch):
    monkeypatch.setattr(candidates, "FACTORS", np.array([0.25, 1]))
    monkeypatch.setattr(learners, "_ROUNDS", (6, 6))


def scores(found):
    return {name: entry.score.mean for name, entry in found.comparison.items()}


def test_fourier_features_draw_each_gate_s_own_frequencies():
    """On a product map they converge to the fidelity itself. A controlled rotation has the half frequency too."""
    waves = candidates.fourier_features(AngleMap(), X[:9], 20_000)
    np.testing.assert_allclose(waves @ waves.T, FidelityKernel(AngleMap())(X[:9]), atol=0.03)
    controlled = CircuitMap(Circuit(2).add("h", 0).add("crx", 0, 1, angle=Feature(0)))
    waves = candidates.fourier_features(controlled, 3 * X[:9, :1], 20_000)
    np.testing.assert_allclose(waves @ waves.T, FidelityKernel(controlled)(3 * X[:9, :1]), atol=0.03)


def test_a_kernel_that_beats_the_svms_but_not_its_surrogate_does_not_help():
    found = diagnose(FidelityKernel(ZZMap()), *make_ad_hoc(80, random_state=0))
    assert min(found.comparison[name].lead.low for name in ("RBF", "polynomial", "linear")) > 0
    assert (found.outcome, "Fourier surrogate" in found.verdict) == ("no evidence", True)


def test_boosting_wins_where_one_column_of_many_decides():
    rows = np.random.default_rng(1).normal(size=(100, 150))
    found = diagnose(np.eye(100) + rows @ rows.T / 150, rows, np.abs(rows[:, 7] - 0.5) < 0.8 + (rows[:, 7] > 0.5) * 9)
    assert (found.outcome, "gradient boosting" in found.verdict) == ("worse", True)


@pytest.mark.parametrize(
    ("scoring", "method", "by_hand"),
    [
        (None, "predict", metrics.accuracy_score),
        ("neg_log_loss", "predict_proba", lambda truth, chances: -metrics.log_loss(truth, chances)),
        ("roc_auc", "predict_proba", lambda truth, chances: metrics.roc_auc_score(truth, chances[:, 1])),
    ],
)
def test_a_baseline_scores_what_scikit_learn_gives_it(scoring, method, by_hand):
    found = diagnose(None, X, y, scoring=scoring, baselines={"mine": LogisticRegression()})
    outputs = cross_val_predict(LogisticRegression(), X, y, cv=found.exhibits.problem.splits, method=method)
    assert scores(found)["mine"] == pytest.approx(by_hand(y, outputs))


def test_a_better_baseline_decides_the_verdict():
    exact = make_pipeline(QuantumFeatures(AngleMap(bandwidth=9)), LinearRegression())
    found = diagnose(None, X, 50 + 7 * np.sin(9 * X[:, 0]), baselines={"mine": exact})
    assert (found.outcome, scores(found)["mine"]) == ("worse", pytest.approx(1))


def test_calibrated_probabilities_are_nearly_the_true_ones():
    found = scores(diagnose(None, X, y, scoring="neg_log_loss", baselines={"no probabilities": SVC()}))
    best = -metrics.log_loss(y, CHANCES)
    assert found.pop("constant guess") == pytest.approx(-metrics.log_loss(y, np.full(90, np.mean(y == "yes"))))
    assert all(best - 0.15 < found[name] < best + 0.05 for name in ("quantum", "linear", "no probabilities"))


def test_a_pipeline_of_features_is_tuned_and_scored_as_given_without_shots():
    def model(**options):
        return make_pipeline(PCA(2), QuantumFeatures(ZZMap(bandwidth=0.3), ["X0", "Y0"], **options), SVC())

    found = diagnose(model(backend=DEVICE, shots=10, max_shots=0), X, y)
    predicted = cross_val_predict(model(), X, y, cv=found.exhibits.problem.splits)
    assert scores(found)["quantum, pipeline as given"] == pytest.approx(np.mean(predicted == y))
    assert (len(found.sweep), found.simulation.qubits, found.full_width_simulation.qubits) == (2, 2, 3)
    assert "pipeline as given" in found.to_html()


def test_a_forest_s_own_class_weights_count_as_balanced():
    model = make_pipeline(QuantumFeatures(), RandomForestClassifier(2, class_weight="balanced_subsample"))
    assert diagnose(model, X[:30], y[:30], cv=2).metric == "balanced accuracy"


def test_features_inside_another_step_are_refused_with_a_way_out():
    with pytest.raises(TypeError, match="baselines="):
        diagnose(make_pipeline(make_pipeline(QuantumFeatures()), SVC()), X, y)


def test_device_exact_and_classical_stand_side_by_side():
    features = QuantumFeatures(AngleMap())
    exact = features.fit_transform(X)
    same = diagnose(features, X, X[:, 0] > 0, measured=features.estimate(X))
    assert (
        scores(same)["quantum"] == scores(same)["quantum, exact"] == scores(diagnose(exact, X, X[:, 0] > 0))["quantum"]
    )
    drowned = diagnose(features, X, X[:, 0] > 0, measured=exact + np.random.default_rng(1).normal(0, 5, exact.shape))
    assert scores(drowned)["quantum, exact"] == scores(same)["quantum, exact"]
    assert drowned.outcome == "worse"
    assert "noise lowered the score" in drowned.verdict
    assert "quantum, exact" in drowned.to_html()


def test_a_measured_matrix_is_compared_with_the_map_that_was_run():
    fitted = QSVC().fit(X, y)
    for given, kernel in (FidelityKernel(), FidelityKernel()), (fitted, fitted.kernel_):
        found = scores(diagnose(given, X[:40], X[:40, 0], measured=kernel(X[:40])))
        assert found["quantum"] == pytest.approx(found["quantum, exact"], abs=1e-3)
    with pytest.raises(ValueError, match="fitted"):
        diagnose(QSVC(), X, y, measured=np.eye(90))


def test_a_measured_map_that_cannot_be_simulated_says_so():
    rows = np.random.default_rng(1).normal(size=(30, 60))
    kernel = FidelityKernel(ZZMap(entanglement="full"))
    found = diagnose(kernel, rows, np.arange(30) % 2, measured=np.eye(30))
    assert "60 qubits cannot be simulated" in found.verdict
    assert "quantum, exact" not in found.comparison
    assert "Fourier surrogate" in found.comparison


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baselines": [SVC()]}, "dict from names"),
        ({"baselines": {"RBF": SVC()}}, "another name"),
        ({"baselines": {"paid": QSVC(FidelityKernel(backend=DEVICE))}}, "no shots"),
        ({"measured": np.ones((90, 4))}, "4 columns, but there are 9"),
        ({"measured": np.ones((80, 9))}, "inconsistent numbers"),
    ],
)
def test_bad_rivals_and_measurements_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        diagnose(QuantumFeatures(), X, y, **options)


def test_calibration_is_confident_only_where_held_out_rows_bear_it_out():
    clear, useless = (
        scores(diagnose(X @ X.T, None, t, scoring="neg_log_loss")) for t in (X[:, 0] > 0, np.arange(90) % 2)
    )
    assert clear["quantum"] > -0.15
    assert useless["quantum"] > np.log(0.5) - 0.1
