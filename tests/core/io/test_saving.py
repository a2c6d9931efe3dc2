import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn import compose, decomposition, feature_selection, impute, linear_model, preprocessing, svm
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import qkern
from qkern import QSVC, QSVR, FidelityKernel, QKernelRidge, QNystroem, QOneClassSVM, get_backend, load, save
from qkern.backend import Target, TooLargeError
from qkern.datasets import make_indicators, make_pattern_texts
from qkern.feature_maps import FeatureMap, GroverMap, PatternMap, ReuploadingMap, ZZMap
from qkern.io import model_data, saving
from qkern.io.saving import ModelFileError
from qkern.ir import Circuit, Feature, gate
from support.backends import MemoryDevice

X, Y = (part[::3] for part in load_iris(return_X_y=True))
INDICATORS = make_indicators(12, 8, sparse=True, random_state=0)
TEXTS = make_pattern_texts(12, 8, "ab", random_state=0)
VERSION_1 = Path(__file__).parents[1] / "data" / "iris-v1.qkm"
RELEASED = Path(__file__).parents[4] / "shared" / "released"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.qkm"


def outputs(model, rows):
    methods = [name for name in ("predict", "decision_function", "predict_proba", "transform") if hasattr(model, name)]
    return [getattr(model, name)(rows) for name in methods]


def rewrite(path, change, member="model.json"):
    with zipfile.ZipFile(path) as original:
        members = {name: original.read(name) for name in original.namelist()}
    changed = change(members[member])
    assert changed != members[member]
    with zipfile.ZipFile(path, "w") as copy:
        for name, content in (members | {member: changed}).items():
            copy.writestr(name, content)


@pytest.mark.parametrize(
    "model",
    [
        QSVC(probability=True, class_weight={0: 2.0}, random_state=np.random.RandomState(0)),
        QSVC(FidelityKernel(ZZMap(entanglement=[(0, 2)]), shots=100, random_state=1)),
        QSVC(FidelityKernel(ZZMap(bandwidth=0.2, data_map=lambda x: np.sin(x.sum())))),
        QSVC(qkern.TrainedKernel(FidelityKernel(ReuploadingMap()), max_iter=2)),
        QSVC(FidelityKernel(ZZMap(bandwidth=np.array([0.1, 0.2, 0.3, 0.4])))),
        QSVC(FidelityKernel(ZZMap(bandwidth=0.1), shots=64, random_state=0), shot_budget=200_000),
        QSVR(qkern.ProjectedKernel()),
        QKernelRidge(qkern.RandomizedKernel(ZZMap(), n_bases=4)),
        QOneClassSVM(FidelityKernel(backend=get_backend("local:statevector", memory_limit=2**28))),
        make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(2, whiten=True), QSVC()),
        make_pipeline(preprocessing.MinMaxScaler((0, 2)), feature_selection.SelectKBest(k=2), QSVR()),
        make_pipeline(preprocessing.RobustScaler(), decomposition.TruncatedSVD(2), QNystroem(), svm.LinearSVC()),
        make_pipeline(preprocessing.MaxAbsScaler(), QNystroem(), linear_model.LogisticRegression()),
        make_pipeline(preprocessing.Normalizer(), QNystroem(), linear_model.Ridge()),
        make_pipeline(feature_selection.VarianceThreshold(), QNystroem(), linear_model.LinearRegression()),
    ],
)
def test_a_loaded_model_gives_the_same_outputs(model, path):
    frame = pd.DataFrame(X, columns=list("abcd"))
    save(model.fit(frame, Y), path)
    np.testing.assert_equal(outputs(load(path), frame + 0.1), outputs(model, frame + 0.1))


MIXED = pd.DataFrame(
    {
        "a": np.where(np.arange(50) % 7, X[:, 0], np.nan),
        "b": X[:, 1],
        "colour": pd.Series(["red"] * 30 + ["blue"] * 12 + [np.nan] * 5 + ["teal", "pink", "teal"], dtype=object),
        "size": [1, 2, 2, 3, 3] * 10,
    }
)
NEW = MIXED.assign(colour=MIXED.colour.replace("blue", "unseen"), size=MIXED["size"].replace(3, 9))[::-1]


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    "numbers",
    [impute.SimpleImputer(add_indicator=True), impute.KNNImputer(add_indicator=True), impute.MissingIndicator()],
)
@pytest.mark.parametrize(
    "categories",
    [
        preprocessing.OneHotEncoder(handle_unknown="ignore", dtype=np.float32),
        preprocessing.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3, drop="first"),
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2, min_frequency=0.05
        ),
        preprocessing.TargetEncoder(cv=2),
        make_pipeline(
            impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder(handle_unknown="ignore")
        ),
        make_pipeline(
            impute.SimpleImputer(strategy="constant", fill_value="none"),
            preprocessing.OneHotEncoder(handle_unknown="ignore"),
        ),
    ],
)
def test_imputers_and_encoders(numbers, categories, path):
    parts = [("numbers", numbers, slice(0, 1)), ("categories", categories, ["size", "colour"])]
    model = compose.ColumnTransformer(parts, remainder="passthrough", sparse_threshold=0).fit(MIXED, Y)
    save(model, path)
    save(load(path), path)
    np.testing.assert_equal(load(path).transform(NEW), model.transform(NEW))
    assert load(path).get_feature_names_out().tolist() == model.get_feature_names_out().tolist()


def test_a_column_selector_is_saved_as_its_columns(path):
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = compose.make_column_transformer(
        (encoder, compose.make_column_selector("col")), ("passthrough", [1]), n_jobs=1
    ).set_output(transform="pandas")
    model = make_pipeline(columns, QSVC()).fit(MIXED, Y)
    save(model, path)
    np.testing.assert_equal(outputs(load(path), NEW), outputs(model, NEW))
    assert load(path)[0].n_jobs is None


def test_a_kernel_trained_by_the_users_optimiser_predicts_but_cannot_be_trained_again(path):
    def optimizer(*args, **kwargs):
        return minimize(*args, **kwargs, options={"maxiter": 1})

    model = QSVC(qkern.TrainedKernel(FidelityKernel(ReuploadingMap()), optimizer=optimizer)).fit(X, Y)
    save(model, path)
    np.testing.assert_equal(outputs(load(path), X), outputs(model, X))
    with pytest.raises(ValueError, match="not saved"):
        load(path).fit(X, Y)


def test_a_function_is_not_saved(path):
    with pytest.raises(ModelFileError, match="would run code"):
        save(preprocessing.FunctionTransformer(np.log).fit(X), path)


class RankMap(FeatureMap):
    def __init__(self, step=1.0):
        self.step = step

    def encode(self, X):
        return self.step * super().encode(X).argsort(axis=1)[:, :2]

    def build(self, n_features):
        return Circuit(n_features, [gate("ry", qubit, angle=Feature(qubit)) for qubit in range(n_features)])


def test_a_map_with_its_own_encoding_needs_its_class_and_imports_nothing(path):
    model = QSVC(FidelityKernel(RankMap(0.7))).fit(X, Y)
    save(model, path)
    np.testing.assert_equal(outputs(load(path), X), outputs(model, X))
    rewrite(path, lambda text: text.replace(RankMap.__module__.encode(), b"this"))
    with pytest.raises(ModelFileError, match="define or import that class"):
        load(path)
    assert "this" not in sys.modules


def test_the_best_of_a_search(path):
    grid = {"kernel__feature_map__bandwidth": np.logspace(-2, 0, 2), "C": np.array([1, 2])}
    search = GridSearchCV(QSVC(FidelityKernel(ZZMap())), grid, cv=2).fit(X, Y)
    save(search.best_estimator_, path)
    np.testing.assert_equal(outputs(load(path), X), outputs(search, X))


def test_a_transformer_still_gives_frames(path):
    model = QNystroem(n_components=5).set_output(transform="pandas").fit(X)
    save(model, path)
    pd.testing.assert_frame_equal(load(path).transform(X), model.transform(X))


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (QSVC(FidelityKernel(GroverMap(interval=2))), INDICATORS),
        (QSVC(FidelityKernel(PatternMap(pattern="ab", interval=2))), TEXTS),
        (make_pipeline(qkern.GroverSearch(random_state=0), QSVC(qkern.IntervalKernel(2))), INDICATORS),
        (make_pipeline(qkern.PatternSearch("ab", random_state=0), QSVC(qkern.IntervalKernel(2))), TEXTS),
        (qkern.IndicatorLearner("quantum kernel", random_state=0), INDICATORS),
        (qkern.DiscreteLog(7, 3, random_state=0), ([[1], [2], [3]], None)),
    ],
)
def test_samples_that_are_not_numbers(model, data, path):
    model.fit(*data)
    save(model, path)
    np.testing.assert_equal(outputs(load(path), data[0]), outputs(model, data[0]))


def test_kernels_and_circuits_by_themselves(path):
    save([FidelityKernel(ZZMap(reps=3)), ZZMap().circuit(3)], path)
    kernel, circuit = load(path)
    assert (kernel.feature_map.reps, circuit) == (3, ZZMap().circuit(3))


def test_a_new_process_predicts_without_refitting(path):
    save(QSVC().fit(X, Y), path)
    code = "import qkern, sys; print(qkern.load(sys.argv[1]).predict([[5, 3.4, 1.5, 0.2], [7, 3, 6, 2.2]]))"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "[0 2]"


@pytest.mark.parametrize(("revision", "meant"), [("", "neighbours"), ('"revision":1,', "pairs")])
def test_pairs_keep_the_meaning_that_they_were_saved_with(revision, meant, tmp_path):
    rows, path = np.random.default_rng(0).uniform(size=(4, 3)), tmp_path / "model.qkm"
    save(qkern.QuantumFeatures(qkern.feature_maps.AngleMap(), meant).fit(rows), path)
    expected = load(path).transform(rows)
    rewrite(
        path, lambda text: text.decode().replace("neighbours", "pairs").replace('"revision": 1,', revision).encode()
    )
    assert np.array_equal(load(path).transform(rows), expected)


def test_a_version_1_file_still_predicts_the_same():
    """The file is `qkern fit iris --qubits 3 --rows 30`."""
    model = load(VERSION_1)
    rows = pd.DataFrame(X[[0, 20, 45]], columns=model.feature_names_in_)
    assert model.predict(rows).tolist() == ["setosa", "versicolor", "virginica"]
    np.testing.assert_allclose(model.decision_function(rows).max(axis=1), [2.2287537, 2.2015384, 2.2247049], atol=1e-6)


@pytest.mark.skipif(not RELEASED.is_dir(), reason="the released files are kept beside the checkout")
@pytest.mark.parametrize("name", ["default", "projected", "trained"])
def test_released_models_predict_the_same(name):
    for release in (path.parent for path in RELEASED.glob("*/expected.npz")):
        model, expected = load(release / f"{name}.qkm"), np.load(release / "expected.npz")
        found = getattr(model, "decision_function", model.predict)(expected["X"])
        np.testing.assert_allclose(found, expected[name], atol=1e-9)


def test_journal_and_budget_never_travel(path, tmp_path):
    journal = tmp_path / "private.qkj"
    save(QSVC(FidelityKernel(shots=10, journal=journal, max_shots=10**6)).fit(X, Y), path)
    assert b"private" not in path.read_bytes()
    rewrite(path, lambda text: text.replace(b'"shots":', b'"journal": "notes.txt", "max_shots": 9, "shots":'))
    kernel = load(path).kernel_
    assert (kernel.journal, kernel.max_shots) == (None, None)
    kernel = load(path, journal=journal, max_shots=5, backend="local:mps").kernel_
    assert (kernel.journal, kernel.max_shots, kernel.backend) == (journal, 5, "local:mps")


def test_options_that_could_name_a_file_or_server_need_the_users_choice(path):
    save(FidelityKernel(backend=get_backend("local", memory_limit=123456789)), path)
    rewrite(path, lambda text: text.replace(b"123456789", b'"some/file"'))
    with pytest.raises(ModelFileError, match="could name a file or a server"):
        load(path)
    assert load(path, backend="local").backend == "local"


def test_a_file_cannot_lift_the_budget_of_a_paid_device(path, monkeypatch):
    def open_device(name, paid=True):
        return MemoryDevice(target=Target(paid=paid))

    save(FidelityKernel(backend=get_backend("local", memory_limit=123456789)), path)
    rewrite(path, lambda text: text.replace(b'"memory_limit", 123456789', b'"paid", false'))
    monkeypatch.setattr(model_data, "get_backend", open_device)
    with pytest.raises(ModelFileError, match="spend money"):
        load(path)


def pickled_array(_):
    stream = io.BytesIO()
    np.save(stream, np.array([{}]), allow_pickle=True)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.write_bytes(p.read_bytes()[:-200]), "damaged"),
        (lambda p: p.write_bytes(p.read_bytes().replace(X[0].tobytes(), X[1].tobytes())), "CRC"),
        (lambda p: p.write_text("a,b\n1,2\n"), "not a qkern model"),
        (lambda p: rewrite(p, lambda t: json.dumps(json.loads(t) | {"version": 2}).encode()), "newer"),
        (lambda p: rewrite(p, lambda t: t.replace(b"qkern.QKernelRidge", b"pathlib.Path")), "does not load"),
        (lambda p: rewrite(p, lambda t: t.replace(b"qkern.QKernelRidge", b"qkern.save")), "does not load"),
        (lambda p: rewrite(p, lambda t: t.replace(b'"alpha"', b'"beta"')), "unknown parameter 'beta'"),
        (lambda p: rewrite(p, pickled_array, "arrays/0.npy"), "allow_pickle"),
    ],
)
def test_bad_files_are_refused_and_left_untouched(path, damage, message):
    save(QKernelRidge().fit(X, Y), path)
    damage(path)
    before = path.read_bytes()
    with pytest.raises(ModelFileError, match=message):
        load(path)
    assert path.read_bytes() == before


def test_an_oversized_file_is_refused(monkeypatch):
    monkeypatch.setattr(saving, "MAX_BYTES", 1000)
    with pytest.raises(TooLargeError, match="too large"):
        load(VERSION_1)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    path.write_text("old")
    with pytest.raises(ModelFileError, match="best_estimator_"):
        save(GridSearchCV(QSVC(), {}), path)

    def full_disk(*_, **__):
        raise OSError("no space left")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="no space"):
        save(QSVC().fit(X, Y), path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]
