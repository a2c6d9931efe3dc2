"""The estimators.

The hand-written peer simulates each row once with Qulacs, keeps the training states, takes one matrix product and
gives it to the scikit-learn twin; on the smallest jobs both sides spend their time on fixed costs per call. Both
sides use the ZZ map with two repetitions. Errors are five-fold, in percent, on standardised data, with both
classifiers at their defaults. The default map's constants were chosen on the first six sets and on other synthetic
ones; the sets marked "held out" played no part.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR, OneClassSVM

from benchmarks.dense_peers import Job, qulacs_states
from benchmarks.harness import Row, best_time, times_in_turn
from qkern import QSVC, QSVR, FidelityKernel, ProjectedKernel, QKernelRidge, QNystroem, QOneClassSVM
from qkern.feature_maps import ZZMap

BY_HAND = "Qulacs + GEMM + scikit-learn"
QISKIT_ML = "Qiskit ML `QSVC`, statevector kernel"
MANY_ROWS = """
import resource, time, numpy as np, qkern
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
X = np.random.default_rng(0).normal(size=(100_000, 10))
y = X[:, 0] + X[:, 1] ** 2 > 1
start = time.perf_counter()
model = make_pipeline(qkern.QNystroem(qkern.FidelityKernel({})), LinearSVC()).fit(X, y)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, model.score(X, y))
"""
WORKING_SETS = """
import resource, time, qkern
from sklearn.datasets import make_classification
from sklearn.preprocessing import scale
from sklearn.svm import SVC
X, y = make_classification(72_000, 6, n_informative=4, flip_y=0.05, random_state=5)
X, model, rows = scale(X), {}, {}
start = time.perf_counter()
model.fit(X[:rows], y[:rows])
seconds = time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, model.score(X[70_000:], y[70_000:]))
"""


def overlaps(left: np.ndarray, conjugates: np.ndarray) -> np.ndarray:
    products = left @ conjugates.T
    return products.real**2 + products.imag**2


class ByHand:
    def __init__(self, twin, qubits: int) -> None:
        self.model, self.states = twin(kernel="precomputed"), qulacs_states(Job(0, qubits))

    def fit(self, X, y):
        states = self.states(X)
        self.kept = states.conj()
        self.model.fit(overlaps(states, self.kept), y)
        return self

    def predict(self, X):
        return self.model.predict(overlaps(self.states(X), self.kept))


def cancer(rows: int, qubits: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = datasets.load_breast_cancer(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    return 0.03 * PCA(qubits, random_state=0).fit_transform(scale(X))[chosen], y[chosen]


def their_qsvc(qubits: int, **options):
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.algorithms import QSVC as TheirQSVC
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    kernel = FidelityStatevectorKernel(feature_map=zz_feature_map(qubits, entanglement="linear"))
    return TheirQSVC(quantum_kernel=kernel, **options)


def each_estimator() -> Iterator[Row]:
    timed = partial(best_time, seconds=0.25)
    for rows, qubits in (100, 4), (569, 12):
        X, y = cancer(rows, qubits)
        size, new = f"{rows} x {qubits}", 1.1 * X
        for kind, twin in (QSVC, SVC), (QSVR, SVR), (QOneClassSVM, OneClassSVM), (QKernelRidge, KernelRidge):
            as_in_sklearn = {"C": 1.0, "epsilon": 0.1} if kind is QSVR else {}
            ours, theirs = kind(FidelityKernel(ZZMap()), **as_in_sklearn), ByHand(twin, qubits)
            mine, peer = (timed(partial(model.fit, X, y)) for model in (ours, theirs))
            assert np.mean(np.abs(ours.predict(new) - theirs.predict(new)) < 0.01) > 0.97
            solving = timed(partial(twin(kernel="precomputed").fit, ours.kernel_(X), y))
            note = f"scikit-learn's `{twin.__name__}.fit` alone is {solving / mine:.0%} of qkern's time"
            yield Row(f"`{kind.__name__}.fit`, {size}", mine, BY_HAND, peer, note=note)
            if kind is QSVC:
                for count in 1, rows:
                    mine, peer = (timed(partial(model.predict, new[:count])) for model in (ours, theirs))
                    yield Row(f"`QSVC.predict`, {count} row(s), trained on {size}", mine, BY_HAND, peer)
        yield nystroem(X, size)


def nystroem(X: np.ndarray, size: str) -> Row:
    ours, states = QNystroem(FidelityKernel(ZZMap()), n_components=50).fit(X), qulacs_states(Job(0, X.shape[1]))

    def by_hand() -> np.ndarray:
        every = states(X)
        columns = overlaps(every, every[ours.component_indices_].conj())
        levels, vectors = np.linalg.eigh(columns[ours.component_indices_])
        return columns @ (vectors / np.sqrt(levels.clip(1e-12)))

    np.testing.assert_allclose(*(part @ part.T for part in (ours.transform(X), by_hand())), atol=1e-4)
    mine, peer = (best_time(action, seconds=0.25) for action in (partial(ours.fit_transform, X), by_hand))
    return Row(f"`QNystroem.fit_transform`, {size}", mine, BY_HAND, peer)


def against_qiskit_ml() -> Iterator[Row]:
    X, y = cancer(100, 4)
    models = QSVC(FidelityKernel(ZZMap())), their_qsvc(4)
    mine, peer = (best_time(partial(model.fit, X, y)) for model in models)
    yield Row("`QSVC.fit`, 100 x 4", mine, QISKIT_ML, peer)
    mine, peer = (best_time(partial(model.predict, 1.1 * X[:1])) for model in models)
    yield Row("`QSVC.predict`, 1 row, trained on 100 x 4", mine, QISKIT_ML, peer)

    X, y = cancer(569, 8)
    grid = {"C": [0.1, 1, 10, 100], "kernel__feature_map__bandwidth": [0.25, 0.5, 1, 2, 4]}

    def searched() -> GridSearchCV:  # a new estimator each time, as one keeps what its clones simulated
        return GridSearchCV(QSVC(FidelityKernel(ZZMap())), grid, refit=False).fit(X, y)

    search, mine = searched(), best_time(searched)
    train, test = next(StratifiedKFold(5).split(X, y))
    start = time.perf_counter()
    score = their_qsvc(8, C=1).fit(X[train], y[train]).score(X[test], y[test])
    peer = 100 * (time.perf_counter() - start)
    assert abs(score - search.cv_results_["split0_test_score"][7]) < 0.01
    job = "5-fold search over 20 settings, breast cancer, 8 qubits"
    yield Row(job, mine, QISKIT_ML, peer, must=50, note="the peer ran 1 of the 100 fits")


def searches() -> Iterator[Row]:
    """By hand, qkern computes one matrix of all rows for each bandwidth, and scikit-learn slices it for each fold."""
    penalties, bandwidths = {"C": [0.1, 1, 10, 100]}, [0.5, 1]
    grid = penalties | {"kernel__feature_map__bandwidth": bandwidths}

    def search(kind, entanglement, X, y):
        model = QSVC(kind(ZZMap(entanglement=entanglement), **options[kind]))
        return GridSearchCV(model, grid, refit=False).fit(X, y).best_score_

    def by_hand(kind, entanglement, X, y):
        grams = (kind(ZZMap(entanglement=entanglement, bandwidth=each), **options[kind])(X) for each in bandwidths)
        return max(GridSearchCV(SVC(kernel="precomputed"), penalties, refit=False).fit(K, y).best_score_ for K in grams)

    options = {FidelityKernel: {}, ProjectedKernel: {"gamma": 1.0}}
    for kind, entanglement, rows, qubits in [
        (FidelityKernel, "linear", 569, 4),
        (FidelityKernel, "full", 400, 14),
        (FidelityKernel, "linear", 400, 30),
        (ProjectedKernel, "full", 400, 14),
    ]:
        ours, theirs = (partial(way, kind, entanglement, *cancer(rows, qubits)) for way in (search, by_hand))
        assert abs(ours() - theirs()) < 0.01
        mine, peer = times_in_turn(ours, theirs)
        job = f"5-fold search over 8 settings, `{kind.__name__}`, {rows} x {qubits}, {entanglement}"
        yield Row(job, mine, "one matrix a bandwidth, sliced by hand", peer, must=0.5)


def labelled_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in "iris", "wine", "breast_cancer", "digits":
        yield name.replace("_", " "), *getattr(datasets, f"load_{name}")(return_X_y=True)
    yield "two moons", *datasets.make_moons(400, noise=0.2, random_state=7)
    yield "circles", *datasets.make_circles(400, noise=0.1, factor=0.6, random_state=7)
    for name, (X, y) in {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "Friedman 1": datasets.make_friedman1(500, noise=1, random_state=7),
        "Friedman 3": datasets.make_friedman3(500, noise=0.1, random_state=7),
        "Swiss roll": datasets.make_swiss_roll(500, noise=1, random_state=7),
    }.items():
        yield f"{name} in thirds (held out)", X, np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    yield "word counts (held out)", *first_label(datasets.make_multilabel_classification(500, 40, random_state=7))
    yield "200 features (held out)", *datasets.make_classification(500, 200, n_informative=40, random_state=7)


def first_label(data: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return data[0], data[1][:, 0]


def default_accuracy() -> Iterator[Row]:
    folds, errors = StratifiedKFold(5, shuffle=True, random_state=7), []
    for name, X, y in labelled_sets():
        ours, rbf = (100 - 100 * cross_val_score(model, scale(X), y, cv=folds).mean() for model in (QSVC(), SVC()))
        errors.append((ours, rbf))
        yield Row(f"Error of `QSVC()`, {name}", ours, "`SVC()`", rbf, "%", must=None, at_most=rbf + 3)
    ours, rbf = np.mean(errors, axis=0)
    yield Row("Error of `QSVC()`, mean", ours, "`SVC()`", rbf, "%", must=None, at_most=rbf + 1)


def many_rows() -> Iterator[Row]:
    for name, feature_map in ("default map", ""), ("ZZ map", "qkern.feature_maps.ZZMap(bandwidth=0.04)"):
        printed = subprocess.check_output([sys.executable, "-c", MANY_ROWS.format(feature_map)])
        seconds, memory, accuracy = map(float, printed.split())
        job = f"`QNystroem` + `LinearSVC`, 100,000 x 10, {name}: peak memory"
        yield Row(job, memory, unit="MiB", at_most=2048, note=f"{seconds:.1f} s to fit; accuracy {accuracy:.3f}")


def working_sets() -> Iterator[Row]:
    ours, rbf = (
        map(float, subprocess.check_output([sys.executable, "-c", WORKING_SETS.format(model, 70_000)]).split())
        for model in ("qkern.QSVC()", "SVC()")
    )
    (seconds, memory, accuracy), (peer, _, theirs) = ours, rbf
    note = f"accuracy {accuracy:.3f} against {theirs:.3f}"
    yield Row("`QSVC().fit`, 70,000 x 6", seconds, "`SVC()`, RBF", peer, must=0.5, note=note)
    yield Row("`QSVC().fit`, 70,000 x 6: peak memory", memory, unit="MiB", at_most=4096)


def rows() -> Iterator[Row]:
    for part in many_rows, working_sets, each_estimator, against_qiskit_ml, searches, default_accuracy:
        yield from part()
