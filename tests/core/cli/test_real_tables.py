"""Categories, missing cells, rare classes and texts, through evaluate, fit and predict."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import qkern
from qkern.datasets import make_indicators, make_pattern_texts
from support.commands import answer, rows, run

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)


@pytest.fixture
def mixed():
    """The class is whether the colour is red or the size is large, but not both."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"colour": rng.choice(["red", "green", "blue"], 120), "size": rng.normal(size=120)})
    frame["noise"] = np.where(rng.random(120) < 0.2, np.nan, rng.normal(size=120))
    frame["kind"] = np.where((frame.colour == "red") ^ (frame["size"] > 0), "yes", "no")
    frame.to_csv("data.csv", index_label="id")
    return frame


@pytest.mark.parametrize("options", ["", "--qubits 4", "--landmarks 40", "--kernel projected"])
def test_categories_and_gaps_are_learnt_from(mixed, options):
    assert answer(f"evaluate data.csv --folds 3 -C 10 {options}")["quantum"]["mean"] > 0.8


def test_a_category_that_a_fold_never_saw(mixed):
    mixed.loc[:9, "colour"] = list("abcdeabcdf")
    mixed.to_csv("data.csv", index=False)
    assert answer("evaluate data.csv -C 10")["quantum"]["mean"] > 0.7


def test_predict_fills_gaps_from_the_training_rows_and_names_new_categories(mixed):
    said = run("fit data.csv -o model.qkm").stderr
    assert "encoded the categories in 'colour'" in said
    assert f"filled {mixed.noise.isna().sum()} missing cell(s) in 'noise'" in said
    new = pd.DataFrame({"noise": 0, "size": [None, mixed["size"].median(), 2, 2], "colour": ["red", "red", "7", None]})
    new.to_csv("new.csv", index=False)
    result = run("predict model.qkm new.csv --scores")
    header, gap, median, unseen, empty = rows(result)
    assert header == ["prediction", "score yes"]
    assert float(gap[1]) == pytest.approx(float(median[1]))
    assert float(unseen[1]) == pytest.approx(float(empty[1]))
    assert "'colour' has '7', which the model never saw" in result.stderr


@pytest.mark.parametrize("named", [True, False])
def test_predict_takes_a_pipeline_made_in_python(mixed, named):
    X = mixed[["size", "colour"]] if named else mixed[["size", "colour"]].to_numpy()
    model = make_pipeline(make_column_transformer((OneHotEncoder(), [1]), remainder="passthrough"), qkern.QSVC())
    qkern.save(model.fit(X, mixed.kind), "model.qkm")
    mixed[["size", "colour"]].to_csv("new.csv", index=False)
    assert answer("predict model.qkm new.csv")["predictions"] == model.predict(X).tolist()


@pytest.fixture
def rare():
    X, y = make_classification(500, 5, n_informative=4, n_redundant=0, weights=[0.94], class_sep=0.6, random_state=1)
    pd.DataFrame(X).add_prefix("x").assign(label=np.where(y, "fraud", "ok")).to_csv("data.csv", index=False)
    return X, y


def test_rare_classes_are_weighed_and_scored_as_scikit_learn_does(rare):
    result = answer("evaluate data.csv --metric f1")
    model = make_pipeline(StandardScaler(), SVC(class_weight="balanced"))
    expected = cross_validate(model, *rare, cv=FOLDS, scoring=list(result["rbf"]["metrics"]))
    assert list(result["rbf"]["metrics"]) == ["f1", "balanced_accuracy", "accuracy", "roc_auc"]
    for name, found in result["rbf"]["metrics"].items():
        assert found["scores"] == pytest.approx(expected[f"test_{name}"].tolist(), abs=0.005)
    confusion = metrics.confusion_matrix(rare[1], cross_val_predict(model, *rare, cv=FOLDS), labels=[1, 0])
    assert result["rbf"]["confusion"] == confusion.tolist()
    found = result["quantum"]["confusion"][0][0]
    assert found > 10 + answer("evaluate data.csv --no-balance")["quantum"]["confusion"][0][0]
    assert ["true", "fraud", str(found)] in [line.split()[:3] for line in run("evaluate data.csv").stdout.splitlines()]


def test_a_rival_is_ranked_by_its_decision_values_whichever_metric_leads(rare):
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    expected = cross_validate(model, *rare, cv=FOLDS, scoring="roc_auc")["test_score"]
    assert answer("evaluate data.csv")["linear"]["metrics"]["roc_auc"]["scores"] == pytest.approx(expected.tolist())


def test_a_metric_of_probabilities_is_calibrated_without_further_shots(rare):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    expected = cross_validate(model, *rare, cv=FOLDS, scoring="neg_log_loss")["test_score"].mean()
    assert answer("evaluate data.csv --metric log_loss")["linear"]["mean"] == pytest.approx(expected, abs=0.015)
    plain, found = (answer(f"evaluate iris --rows 60 --shots 100 {more}") for more in ("", "--metric log_loss"))
    assert found["usage"]["shots"] == plain["usage"]["shots"]
    assert found["quantum"]["metrics"]["roc_auc"] == plain["quantum"]["metrics"]["roc_auc"]
    assert found["quantum"]["mean"] > 0.6 * np.log(1 / 3)


def test_the_auc_of_several_classes_is_the_mean_of_each_against_the_rest():
    X, y = load_iris(return_X_y=True)
    train, test = next(FOLDS.split(X, y))
    scores = make_pipeline(StandardScaler(), SVC()).fit(X[train], y[train]).decision_function(X[test])
    expected = metrics.roc_auc_score(np.eye(3)[y[test]], scores)
    assert answer("evaluate iris --metric ROC-AUC")["rbf"]["scores"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    "job", ["iris --metric f1", "diabetes --metric log_loss", "diabetes --metric accuracy", "iris --metric x"]
)
def test_a_metric_that_does_not_fit_fails_before_any_shot(job):
    assert "cannot score this task" in run(f"evaluate {job} --shots 10 --max-shots 0", 1).stderr


def test_probabilities(rare):
    run("fit data.csv -o model.qkm")
    assert "--probabilities" in run("predict model.qkm data.csv --probabilities", 1).stderr
    run("fit data.csv --probabilities -o model.qkm")
    found = answer("predict model.qkm data.csv --probabilities --scores")
    assert np.mean(found["probabilities"]["fraud"]) == pytest.approx(rare[1].mean(), abs=0.03)
    assert metrics.roc_auc_score(1 - rare[1], found["scores"]["ok"]) > 0.9


def test_scores_cost_no_further_shots():
    run("fit iris --rows 12 --shots 20 --probabilities -o model.qkm")
    plain, full = (answer(f"predict model.qkm iris {more}")["usage"] for more in ("", "--scores --probabilities"))
    assert plain["shots"] == full["shots"] > 0


@pytest.mark.parametrize("kernel", ["fidelity", "interval"])
@pytest.mark.parametrize("samples", ["grover", "pattern --pattern 111"])
def test_the_search_learners(samples, kernel):
    if samples == "grover":
        X, y = make_indicators(60, 16, random_state=0)
        frame = pd.DataFrame(X).add_prefix("bit")
    else:
        X, y = make_pattern_texts(60, 16, "111", random_state=0)
        frame = pd.DataFrame({"text": ["".join(map(str, text)) for text in X]})
    frame.assign(label=y).to_csv("data.csv", index_label="id")
    job = f"data.csv --map {samples} --kernel {kernel} -C 100"
    assert answer(f"evaluate {job} --folds 1")["quantum"]["mean"] > 0.85
    run(f"fit {job} -o model.qkm")
    assert answer("predict model.qkm data.csv")["predictions"] == list(map(str, y))


def test_a_kept_cell_with_a_carriage_return_stays_one_cell(mixed):
    run("fit data.csv -o model.qkm")
    mixed[:2].assign(remark=["x\r=2+2", "a\r\nb"]).to_csv("new.csv", index=False, lineterminator="\r\n")
    assert [row[0] for row in rows(run("predict model.qkm new.csv --keep remark"))] == ["remark", "x\r=2+2", "a\r\nb"]


@pytest.mark.parametrize("name", ["new.csv", "new.xlsx"])
@pytest.mark.parametrize("command", ["predict model.qkm {} --scores", "features {} --fit-on data.csv --target kind"])
def test_a_row_of_missing_cells_gets_its_line(mixed, name, command):
    run("fit data.csv -o model.qkm")
    new = mixed[["size", "noise", "colour"]].iloc[:6].copy()
    new.loc[2] = None
    new.to_parquet("new.parquet", index=False)
    (new.to_csv if name.endswith("csv") else new.to_excel)(name, index=False)
    found, expected = (pd.DataFrame(rows(run(command.format(file)))[1:]) for file in (name, "new.parquet"))
    assert len(found) == 6
    np.testing.assert_allclose(found.iloc[:, 1:].astype(float), expected.iloc[:, 1:].astype(float), atol=1e-9)


def test_features_are_not_fitted_to_an_empty_row():
    Path("clean.csv").write_text("a,b\n1,2\n3,5\n4,9\n")
    Path("gap.csv").write_text("a,b\n1,2\n,\n3,5\n4,9\n")
    clean, gap = (answer(f"features {name}.csv")["values"] for name in ("clean", "gap"))
    np.testing.assert_allclose(np.delete(gap, 1, axis=0), clean, atol=1e-12)


@pytest.mark.parametrize(
    ("fitted", "given"), [("{}", "{}.0"), ("{}.0", "{}"), ("00{}", "{}.0"), ("{}.50", "{}.5"), ("a{}", "A{}")]
)
def test_a_category_is_known_in_any_spelling(fitted, given):
    groups = np.arange(30) % 3 + 1
    frame = pd.DataFrame({"a": np.cos(np.arange(30)), "g": map(fitted.format, groups), "label": groups == 2})
    frame.to_csv("data.csv", index=False)
    frame.assign(g=list(map(given.format, groups))).to_csv("new.csv", index=False)
    run("fit data.csv --category g -o model.qkm")
    assert answer("predict model.qkm new.csv")["predictions"] == list(map(str, groups == 2))


def test_the_plan_takes_the_target_and_the_rows_that_fit_takes(mixed):
    mixed.loc[::4, "kind"] = None
    mixed[:16].to_csv("data.csv", index=False)
    job = "data.csv --shots 10 -C 3"
    plan, fit = answer(f"plan {job}"), answer(f"fit {job} -o model.qkm")
    assert (plan["features"], plan["rows"]) == (["colour", "size", "noise"], 12)
    assert (plan["qubits"], plan["shots"]) == (fit["qubits"], fit["usage"]["shots"])
    assert answer(f"plan {job} --no-target")["shots"] == answer("kernel data.csv --shots 10")["usage"]["shots"]
