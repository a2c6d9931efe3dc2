"""``diagnose``: its measures against closed forms, its comparison against scikit-learn, and its verdicts."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_moons
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics import make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneGroupOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, scale
from sklearn.svm import SVC

from qkern import QSVC, FidelityKernel, IntervalKernel, ProjectedKernel, TrainedKernel, diagnose, get_backend
from qkern.datasets import make_ad_hoc
from qkern.diagnostics import candidates, comparison, learners, measures
from qkern.diagnostics.measures import wrap_around
from qkern.diagnostics.problem import Problem
from qkern.diagnostics.subject import Subject
from qkern.feature_maps import AmplitudeMap, AngleMap, CircuitMap, GroverMap, ZMap, ZZMap
from qkern.ir import Circuit, Feature
from qkern.kernels import Kernel
from qkern.learn.kernel_setup import fitted_kernel

X, y = make_moons(50, noise=0.3, random_state=0)


@pytest.fixture
def two_bandwidths(monkeypatch):
    """A quarter of the fits, for tests that are not about tuning."""
    monkeypatch.setattr(candidates, "FACTORS", np.array([0.25, 1]))
    monkeypatch.setattr(learners, "_ROUNDS", (2, 2))


def problem_of(X, y, scoring=None, max_rows=400):
    return Problem(Subject(None, X), y, scoring, None, None, "auto", max_rows, 0)


def test_the_kernel_that_made_the_labels_helps():
    found = diagnose(FidelityKernel(ZZMap()), *make_ad_hoc(160, 3, random_state=0))
    assert found.outcome == "helps"
    assert "map of 3 qubits can be simulated exactly" in found.verdict
    assert "not a quantum advantage" in found.verdict
    assert {found.comparison[name].settings for name in ("quantum", "RBF", "polynomial")} == {24}
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["comparison"]["RBF"]["lead"]["low"] > 0


def test_a_kernel_that_loses_the_sign_does_worse(monkeypatch):
    monkeypatch.setattr(learners, "_ROUNDS", (2, 2))
    found = diagnose(FidelityKernel(AmplitudeMap()), scale(X), scale(X)[:, 0] > 0)
    assert found.outcome == "worse"
    assert (found.sweep, found.comparison["quantum"].settings) == ([], 24)


@pytest.mark.usefixtures("two_bandwidths")
def test_a_wide_map_at_bandwidth_one_is_concentrated_and_tuning_cures_it():
    rows = np.random.default_rng(0).normal(size=(60, 12))
    found = diagnose(FidelityKernel(ZZMap()), rows, rows.sum(axis=1) + 100)
    assert (found.task, found.concentration.concentrated) == ("regression", True)
    assert found.spectrum.effective_rank > 55
    assert (
        found.comparison["quantum, bandwidth as given"].score.mean < 0.1 < 0.8 < found.comparison["quantum"].score.mean
    )
    assert "concentrated" in found.verdict
    assert "try C=" in found.verdict


def nested_by_scikit_learn(rows, labels, splits, inner, scoring):
    """The predictions of a grid search within each split."""
    grid = [{"gamma": [gamma], "C": candidates.PENALTIES} for gamma in candidates.FACTORS**2 / rows.shape[1]]
    predictions = []
    for (train, test), tuning in zip(splits, inner, strict=True):
        search = GridSearchCV(SVC(), grid, cv=tuning, scoring=scoring, refit=False).fit(rows, labels)
        best = search.cv_results_["params"][search.cv_results_["mean_test_score"].round(9).argmax()]
        predictions.append(SVC(**best).fit(rows[train], labels[train]).predict(rows[test]))
    return np.concatenate(predictions)


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(4), [(np.arange(30), np.arange(30, 50))]])
@pytest.mark.usefixtures("two_bandwidths")
def test_nested_scores_are_those_of_a_grid_search_in_each_split(cv):
    found = diagnose(None, X, y, cv=cv)
    problem = found.exhibits.problem
    right = make_scorer(lambda truth, predicted: np.sum(truth == predicted))
    predicted = nested_by_scikit_learn(scale(X), y, problem.splits, problem.inner, right)
    tested = np.concatenate([test for _, test in problem.splits])
    assert found.comparison["RBF"].score.mean == pytest.approx(np.mean(predicted == y[tested]))
    for (train, test), inner in zip(problem.splits, problem.inner, strict=True):
        assert set(np.concatenate([np.concatenate(split) for split in inner])) <= set(train)
        assert cv is None or train.max() < test.min()


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "f1", "roc_auc", "average_precision", "accuracy"])
def test_a_metric_on_a_sample_with_all_rare_rows_estimates_that_on_all_rows(scoring, monkeypatch):
    monkeypatch.setattr("qkern.diagnostics.problem._MATRICES_HELD", 1)
    rng = np.random.default_rng(0)
    rare = rng.random(20_000) < 0.05
    decisions = 2 * rare + rng.normal(size=20_000) - 1.5
    labels = np.where(rare, "fraud", "normal")
    problem = problem_of(np.zeros((20_000, 1)), labels, scoring=scoring, max_rows=6000)
    outputs = np.column_stack([decisions <= 0, decisions, -decisions])[problem.rows]
    expected = getattr(metrics, f"{scoring}_score")(rare, decisions if scoring[:2] in ("ro", "av") else decisions > 0)
    assert problem.rarest == rare.sum()
    assert problem.objective.score(np.arange(6000), outputs) == pytest.approx(expected, abs=0.02)


@pytest.mark.usefixtures("two_bandwidths")
def test_scorers_that_rank_or_measure_errors():
    three = np.digitize(X[:, 0], [0, 1])
    assert diagnose(None, X, three, scoring="roc_auc_ovr").comparison["quantum"].score.mean > 0.9
    outputs = np.column_stack([three, np.random.default_rng(0).normal(size=(50, 3)) + np.eye(3)[three]])
    expected = metrics.average_precision_score(three, outputs[:, 1:])
    assert problem_of(X, three, "average_precision").objective.score(np.arange(50), outputs) == pytest.approx(expected)
    ranked = diagnose(None, X, y, scoring="roc_auc")
    assert (ranked.metric, ranked.comparison["constant guess"].score.mean) == ("ROC AUC", 0.5)
    assert ranked.comparison["quantum"].score.mean > 0.85
    errors = diagnose(
        None, X, 1000 * X[:, 0], scoring=make_scorer(metrics.mean_absolute_error, greater_is_better=False)
    )
    assert errors.comparison["constant guess"].score.mean == pytest.approx(
        -1000 * np.abs(scale(X[:, 0], with_std=False)).mean(), rel=0.1
    )


def test_intervals_allow_for_overlapping_folds():
    problem, means = problem_of(X, y), np.array([0.1, 0.5, 0.2, 0.9, 0.3])
    outputs = [
        (y[test] ^ (np.arange(10) >= 10 * mean))[:, None] for (_, test), mean in zip(problem.splits, means, strict=True)
    ]
    found = comparison.interval(problem, comparison.jackknife(problem, outputs), comparison.Jackknife(0, 0, 0))
    expected = stats.t.interval(0.95, 4, means.mean(), means.std(ddof=1) * (1 / 5 + 10 / 40) ** 0.5)
    assert (found.low, found.high) == pytest.approx(expected)
    perfect = comparison.jackknife(problem, [y[test, None] for _, test in problem.splits])
    assert comparison.interval(problem, perfect).low == pytest.approx(1 - 3 / 50)


@pytest.mark.parametrize("cv", [None, GroupKFold(3), LeaveOneGroupOut()])
@pytest.mark.usefixtures("two_bandwidths")
def test_groups_keep_copies_of_a_row_from_being_recognised(cv):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(12), 5)
    rows, labels = rng.normal(size=(12, 4))[groups], groups % 2
    assert diagnose(None, rows, labels).comparison["quantum"].score.mean > 0.9
    assert diagnose(None, rows, labels, cv=cv, groups=groups.astype(str)).outcome == "nothing learnt"


@pytest.mark.usefixtures("two_bandwidths")
def test_a_pipeline_takes_a_raw_table_and_is_fitted_within_each_split():
    table = pd.DataFrame(
        {"a": np.where(np.arange(50) % 9, X[:, 0], np.nan), "b": X[:, 1], "kind": np.array(["p", "q"])[y]}
    )
    columns = make_column_transformer((SimpleImputer(), ["a", "b"]), (OneHotEncoder(handle_unknown="ignore"), ["kind"]))
    found = diagnose(make_pipeline(columns, QSVC()), table, y)
    assert (found.comparison["quantum"].score.mean, found.exhibits.names[-1]) == (1, "onehotencoder__kind_q")
    noise = np.random.default_rng(0).normal(size=(50, 3000))
    assert diagnose(make_pipeline(SelectKBest(k=8), QSVC()), noise, y).outcome == "nothing learnt"
    assert diagnose(None, SelectKBest(k=8).fit_transform(noise, y), y).outcome != "nothing learnt"


@pytest.mark.usefixtures("two_bandwidths")
def test_a_matrix_measured_elsewhere():
    rows, labels = make_ad_hoc(120, random_state=0)
    gram = FidelityKernel(ZZMap(), shots=2000, random_state=0)(rows)
    found = diagnose(gram, rows, labels, max_rows=100)
    assert (found.outcome, found.rows, "simulated" in found.verdict) == ("helps", 100, False)
    assert "Given Gram matrix" in found.to_html()
    assert diagnose(gram, None, labels).outcome == diagnose("precomputed", gram, labels).outcome == "not compared"


@pytest.mark.parametrize(("positives", "expected"), [(7, {"undecided"}), (40, {"undecided", "no evidence"})])
@pytest.mark.usefixtures("two_bandwidths")
def test_the_verdict_on_a_rare_class_is_stable_or_undecided(positives, expected):
    labels = np.arange(2000) < positives
    rows = np.random.default_rng(0).normal(size=(2000, 3)) + labels[:, None]
    found = [diagnose(None, rows, labels, max_rows=120, random_state=seed) for seed in range(4)]
    assert {each.outcome for each in found} <= expected
    assert positives > 10 or "only 7 of these rows" in found[0].verdict


class Memory(Kernel):
    """Perfect on the rows whose labels it has seen, and useless on others."""

    def fit(self, X, y=None):
        self.signs_ = dict(zip(X[:, 0], 2 * y - 1.0, strict=True))
        return self

    def evaluate(self, X, Y=None):
        left, right = ([self.signs_.get(row[0], 0) for row in rows] for rows in (X, X if Y is None else Y))
        return np.outer(left, right)


@pytest.mark.usefixtures("two_bandwidths")
def test_a_kernel_fitted_to_labels_never_sees_the_fold_it_is_scored_on():
    found = diagnose(Memory(), X, np.random.default_rng(0).permutation(y))
    assert found.alignment["quantum"] == pytest.approx(1)
    assert found.comparison["quantum"].score.mean == 0.5
    assert found.outcome == "nothing learnt"


@pytest.mark.parametrize("wrap", [lambda kernel: kernel, lambda kernel: TrainedKernel(kernel, max_iter=2)])
@pytest.mark.usefixtures("two_bandwidths")
def test_no_shot_is_spent(wrap, monkeypatch, tmp_path):
    device = get_backend("emulator", two_qubit_error=0.02, readout_error=0.02)
    monkeypatch.setattr(type(device), "sample", lambda *_: pytest.fail("the device was used"))
    kernel = FidelityKernel(backend=device, shots=200, max_shots=0, journal=tmp_path / "run.qkj")
    found = diagnose(wrap(kernel), X[:20], y[:20])
    assert (found.qubits, found.concentration.shots) == (4, 200)
    assert "Nothing was run on emulator" in found.notes[0]
    assert (kernel.feature_map, kernel.usage.shots, list(tmp_path.iterdir())) == (None, 0, [])


@pytest.mark.parametrize("kind", [FidelityKernel, ProjectedKernel])
def test_the_shots_needed_bring_the_noise_to_a_tenth_of_the_spread(kind):
    kernel = kind(ZZMap()).fit(X)
    gram = kernel(X)
    found = measures.concentration(gram, 1024, measures.shot_variances(kernel, X, gram, 1024, 1))
    sampled = kernel.set_params(shots=found.shots_needed, random_state=1)(X)
    assert np.sqrt(np.mean((sampled - gram) ** 2)) == pytest.approx(found.spread / 10, rel=0.25)


def test_spectrum_and_geometric_difference():
    assert measures.spectrum(np.kron(np.eye(4), np.ones((3, 3)))).effective_rank == pytest.approx(4)
    assert measures.ridged_difference(rbf_kernel(X), rbf_kernel(X)) == pytest.approx(1, abs=0.01)
    assert measures.ridged_difference(np.ones((9, 9)), np.eye(9)) == pytest.approx(10, abs=0.1)


WIDE = np.random.default_rng(0).uniform(0, [1, 5], (40, 2))


@pytest.mark.usefixtures("two_bandwidths")
def test_a_fixed_z_map_wraps_and_the_automatic_map_does_not():
    found = diagnose(FidelityKernel(ZMap()), pd.DataFrame(WIDE, columns=["narrow", "wide"]), WIDE[:, 1] > 2.5)
    assert found.wrap_around.features == ["wide"]
    assert found.wrap_around.periods == pytest.approx(np.ptp(WIDE[:, 1]) / np.pi)
    assert "wraps around in wide" in found.verdict
    for rows in WIDE, 1000 * WIDE**9:
        assert not wrap_around(fitted_kernel(None, rows), rows, ["a", "b"]).wraps


HALVES = Circuit(2).add("ry", 0, angle=Feature(0)).add("ry", 1, angle=Feature(1)).add("ry", 1, angle=Feature(1))
CONTROLLED = Circuit(2).add("h", 0).add("ry", 1, angle=Feature(0)).add("cry", 0, 1, angle=2 * Feature(1))


@pytest.mark.parametrize(
    ("kernel", "features"),
    [
        (FidelityKernel(AngleMap()), []),
        (FidelityKernel(CircuitMap(HALVES)), ["b"]),
        (FidelityKernel(CircuitMap(CONTROLLED)), []),
        (FidelityKernel(AmplitudeMap()), []),
        (IntervalKernel(2, size=5), ["b"]),
    ],
)
def test_wrap_around_is_found_from_the_circuit_or_the_kernel(kernel, features):
    assert wrap_around(kernel, WIDE, ["a", "b"]).features == features


@pytest.mark.usefixtures("two_bandwidths")
def test_samples_that_are_not_numbers_have_no_classical_rival():
    marked = np.arange(48) % 16
    oracles = [lambda element, hit=hit: element == hit for hit in marked]
    found = diagnose(FidelityKernel(GroverMap(interval=4, size=16)), oracles, marked < 8)
    assert (found.outcome, found.geometric_difference, found.wrap_around) == ("not compared", None, None)
    assert "Circuit" in found.to_html()


@pytest.mark.usefixtures("two_bandwidths")
def test_large_inputs_are_sampled_and_a_rare_class_is_kept():
    rows = np.random.default_rng(0).normal(size=(5000, 2))
    labels = np.where(rows[:, 0] > 2.5, "rare", "common")
    found = diagnose(None, rows, labels, max_rows=40)
    assert (found.rows, found.total_rows, found.metric) == (40, 5000, "balanced accuracy")
    assert found.comparison["constant guess"].score.mean == pytest.approx(0.5)
    assert "40 of the 5,000 rows" in found.verdict


@pytest.mark.usefixtures("two_bandwidths")
def test_constant_features_teach_nothing():
    found = diagnose(None, np.ones((20, 2)), np.arange(20) % 2)
    assert (found.outcome, found.concentration.shots_needed) == ("nothing learnt", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, y[:-1]), "inconsistent numbers"),
        ((X[:9], y[:9]), "10 rows or more"),
        ((X, np.zeros(50)), "two classes"),
        ((X, X), "one target column"),
        ((X * np.nan, y), "NaN"),
        ((X, y * np.nan), "NaN"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        diagnose(None, *arguments)


@pytest.mark.slow
def test_intervals_cover_the_truth_on_random_labels():
    """No learner can lead on labels that are independent of the rows, so each true lead is 0."""
    outcomes, covered = [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        found = diagnose(FidelityKernel(ZZMap()), rng.normal(size=(80, 3)), rng.permutation(80) % 2)
        outcomes.append(found.outcome)
        covered += [entry.lead.low <= 0 <= entry.lead.high for entry in found.comparison.values() if entry.lead]
    print(f"{outcomes.count('helps')} false wins; {sum(covered)} of {len(covered)} intervals cover 0")
    assert outcomes.count("helps") <= 1
    assert np.mean(covered) >= 0.95


def test_a_model_that_weighs_classes_equally_is_scored_so():
    y = np.arange(30) % 3 == 0
    found = diagnose(QSVC("precomputed", class_weight="balanced"), np.eye(30) + np.equal.outer(y, y), y)
    assert found.metric == "balanced accuracy"
    assert found.comparison["constant guess"].score.mean == pytest.approx(0.5)
