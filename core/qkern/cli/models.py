"""From a job's options to its training rows and its unfitted model: the preparation, the kernel and the learner."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

import qkern
from qkern.cli.options import Job
from qkern.cli.output import note
from qkern.io.tables.dataset import Dataset, training_set
from qkern.io.tables.sources import open_table
from qkern.io.tables.table import Table, listed
from qkern.kernels.base import Kernel
from qkern.kernels.quantum import MapClient
from qkern.learn.auto_map import AutoMap
from qkern.learn.kernel_setup import adapt_map

Steps = list[tuple[str, Any]]

_MAP_OPTIONS = ("reps", "entanglement", "bandwidth", "pattern", "interval")
# Each category takes a qubit, so beyond this many the rarest share one.
_MOST_CATEGORIES = 10


def load_job(job: Job, *, needs_target: bool, table: Table | None = None) -> tuple[Job, Dataset]:
    """The job's data, and the job with the defaults that depend on it filled in."""
    table = table or open_table(job.data, job.reading)
    X, y = training_set(table, job.reading, needs_target=needs_target, verbatim=job.searches)
    if job.rows is not None and job.rows < len(X):
        # The same rows with or without targets, so that `plan` and `kernel` see what `fit` does.
        rows = np.sort(np.random.default_rng(job.seed).permutation(len(X))[: job.rows])
        X, y = X.iloc[rows], None if y is None else y[rows]
    if job.searches:
        return _with_search_defaults(job, X), Dataset(X, y)
    if categories := _categories(X):
        note(f"one-hot encoded the categories in {listed(categories)}, which makes {_encoded_width(X):,} features")
    if crowded := [name for name in categories if X[name].nunique(dropna=False) > _MOST_CATEGORIES]:
        note(f"kept the {_MOST_CATEGORIES - 1} commonest categories of {listed(crowded)}, and merged the others")
    note_missing(X)
    if job.data == "ad-hoc" and job.feature_map is None:
        note("ad-hoc is labelled by the ZZ map of its raw features, so --map zz --no-scale is the default")
        job = replace(job, feature_map="zz", scale=job.scale or False)
    elif job.feature_map not in (None, "auto", "amplitude") and not (job.bandwidth or job.searches) and needs_target:
        note("a named map is not tuned: if it scores badly, try --bandwidth 0.1 or less")
    return job, Dataset(X, y)


def _with_search_defaults(job: Job, X: Any) -> Job:
    if job.width or job.scale:
        raise ValueError(f"the {job.feature_map} map reads samples as they are, so it takes no --qubits or --scale")
    if job.feature_map == "pattern" and not job.pattern:
        raise ValueError("--map pattern needs the pattern to look for, such as --pattern GATTACA")
    if job.interval is None:
        job = replace(job, interval=1 << max(0, int(_lengths(X).min()).bit_length() - 3))
        note(f"positions less than {job.interval} apart count as similar (--interval changes this)")
    return job


def _lengths(X: Any) -> Any:
    """The length of each text or row of indicators."""
    return X.iloc[:, 0].map(len) if _categories(X) else np.array([X.shape[1]])


def note_missing(X: Any) -> None:
    """Say where cells are missing, and what takes their place."""
    counts, categories = X.isna().sum(), _categories(X)
    if len(gaps := counts.drop(categories).loc[lambda count: count > 0]):
        note(f"filled {gaps.sum():,} missing cell(s) in {listed(list(gaps.index))} from the training rows")
    if gaps := [name for name in categories if counts[name]]:
        note(f"took an empty cell in {listed(gaps)} as a category of its own")


def _categories(X: Any) -> list[str]:
    """The names of the columns that hold categories."""
    return [name for name, dtype in X.dtypes.items() if dtype.kind == "O"]


def _encoded_width(X: Any) -> int:
    """The number of features once the categories are encoded."""
    return int(X.shape[1] + sum(min(X[name].nunique(dropna=False), _MOST_CATEGORIES) - 1 for name in _categories(X)))


def _reduced_width(job: Job, X: Any) -> int | None:
    """The number of principal components that ``--qubits`` asks for, if it needs any."""
    room = 2 ** min(job.width, 32) if job.width and job.feature_map == "amplitude" else job.width
    return room if room and room < _encoded_width(X) else None


def prepared_width(job: Job, X: Any) -> int:
    """The number of features that the training rows ``X`` have after their ``preparation``."""
    return _reduced_width(job, X) or _encoded_width(X)


def preparation(job: Job, X: Any) -> Steps:
    """The unfitted steps that impute, encode, scale and reduce the training rows ``X``."""
    if job.searches:
        return []
    steps: Steps = [("impute", SimpleImputer(strategy="median", keep_empty_features=True))]
    steps += [] if job.scale is False else [("scale", StandardScaler())]
    if categories := _categories(X):
        from sklearn.compose import ColumnTransformer

        # Indicators are not scaled: two categories are then as far apart as two standardised numbers are on average.
        one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_CATEGORIES, sparse_output=False)
        numbers = [name for name in X if name not in categories]
        parts = [("numbers", Pipeline(steps), numbers), ("categories", one_hot, categories)]
        steps = [("encode", ColumnTransformer(parts))]
    if width := _reduced_width(job, X):
        if width > len(X):
            raise ValueError(f"{len(X)} training rows cannot be reduced to {width} features; lower --qubits")
        from sklearn.decomposition import PCA

        steps.append(("reduce", PCA(width, random_state=0)))
    if job.feature_map == "chebyshev" and job.scale is not False:
        # The map takes the arccosine of each feature, and new rows may lie beyond the training range.
        steps.append(("bound", MinMaxScaler((-1, 1), clip=True)))
    return steps


def prepared(job: Job, X: Any) -> Any:
    """All rows after ``preparation``."""
    for _, step in preparation(job, X):
        X = step.fit(X).transform(X)
    return np.asarray(X)


def make_quantum(job: Job, data: Dataset) -> Any:
    """The unfitted part of the model that runs circuits: a kernel, features or a search. Its clones share a budget."""
    running = {**job.running, "random_state": job.seed}
    feature_map = _make_map(job, data)
    if job.observables is not None:
        if job.kernel not in ("features", "projected"):
            raise ValueError("--observable is for --kernel features or --kernel projected")
        running["observables"] = job.observables
    if job.kernel == "features":
        if job.landmarks:
            raise ValueError("--kernel features needs no Gram matrix, so it takes no --landmarks")
        return qkern.QuantumFeatures(feature_map, **running)
    if job.kernel != "interval":
        return getattr(qkern, f"{job.kernel.title()}Kernel")(feature_map, **running)
    if not job.searches:
        raise ValueError("--kernel interval compares the results of a search, so it needs --map grover or pattern")
    if unused := running.keys() & {"shots", "mitigation"}:
        raise ValueError(f"a search repeats until its answer is checked, so --kernel interval takes no --{min(unused)}")
    return qkern.PatternSearch(job.pattern, **running) if job.pattern else qkern.GroverSearch(**running)


def _make_map(job: Job, data: Dataset) -> Any:
    names = [name for name in qkern.feature_maps.__all__ if name.endswith("Map")]  # type: ignore[attr-defined]
    known = {name.removesuffix("Map").lower(): name for name in names if name not in ("CircuitMap", "FeatureMap")}
    if job.feature_map in (None, "auto"):
        feature_map, reduced = AutoMap(), _reduced_width(job, data.X)
        if job.width is not None:
            feature_map.copies = max(1, job.width // _encoded_width(data.X))
        if (reduced or _categories(data.X)) and job.scale is not False:
            # One scale for all features, so that weak principal components and rare categories are not blown up.
            feature_map.scale = math.sqrt(data.X.shape[1] / (reduced or _encoded_width(data.X)))
    elif job.feature_map in known:
        feature_map = getattr(qkern.feature_maps, known[job.feature_map])()
    else:
        raise ValueError(f"unknown map {job.feature_map!r}; the known ones are auto, {', '.join(sorted(known))}")
    given = {name: value for name in _MAP_OPTIONS if (value := getattr(job, name)) is not None}
    if foreign := given.keys() - feature_map.get_params().keys():
        raise ValueError(f"the {job.feature_map or 'auto'} map has no --{min(foreign)}")
    return feature_map.set_params(**given)


def adapted(quantum: Any, X: Any) -> Any:
    """A copy of a kernel or of features, with its default map adapted to the prepared rows. Nothing is run."""
    adapt_map(copy := clone(quantum), X)
    return copy


def is_exact(quantum: Any) -> bool:
    """Whether results are computed without shots."""
    return isinstance(quantum, Kernel | MapClient) and quantum.is_exact


def quantum_model(job: Job, data: Dataset, quantum: Any) -> Pipeline:
    """The unfitted model for these training rows, around what ``make_quantum`` gave."""
    steps = preparation(job, data.X)
    if job.kernel == "features":
        features = adapted(quantum, prepared(job, data.X))
        return Pipeline([*steps, ("features", features), ("svm", _linear_svm(job, data))])
    if job.kernel == "interval":
        steps, lengths = [("search", clone(quantum))], set(_lengths(data.X))
        quantum = qkern.IntervalKernel(job.interval or 1, int(lengths.pop()) if len(lengths) == 1 else None)
    if job.landmarks:
        landmarks = qkern.QNystroem(quantum, n_components=job.landmarks, random_state=job.seed)
        return Pipeline([*steps, ("landmarks", landmarks), ("svm", _linear_svm(job, data))])
    options = _penalties(job, data)
    if not data.regression:
        options |= {"break_ties": True, "probability": job.probability, "random_state": job.seed}
    return Pipeline([*steps, ("svm", (qkern.QSVR if data.regression else qkern.QSVC)(quantum, **options))])


def rbf_model(job: Job, data: Dataset) -> Pipeline:
    """The same model with scikit-learn's default RBF kernel. It sees a text as its symbol at each position."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.kernel_approximation import Nystroem

    steps = preparation(job, data.X)
    if texts := job.searches and _categories(data.X):
        symbols = CountVectorizer(analyzer=enumerate, dtype=float)
        steps = [("texts", FunctionTransformer(np.ravel)), ("symbols", symbols)]
    if job.landmarks is None:
        return Pipeline([*steps, ("svm", (SVR if data.regression else SVC)(**_penalties(job, data)))])
    spread = _lengths(data.X).mean() if texts else prepared(job, data.X).var(axis=0).sum()
    landmarks = Nystroem(gamma=1 / (spread or 1), n_components=min(job.landmarks, len(data.y)), random_state=job.seed)
    return Pipeline([*steps, ("landmarks", landmarks), ("svm", _linear_svm(job, data))])


def _linear_svm(job: Job, data: Dataset) -> Any:
    if not data.regression:
        return LinearSVC(random_state=0, max_iter=10_000, **_penalties(job, data))
    # The linear solver penalises its intercept, unless the constant feature is as large as the targets' offset.
    offset = 1 + abs(data.y.mean()) / (data.y.std() or 1)
    return LinearSVR(random_state=0, max_iter=10_000, intercept_scaling=offset, **_penalties(job, data))


def _penalties(job: Job, data: Dataset) -> dict[str, Any]:
    """For regression, these give the fit that standardised targets would, in the targets' own units."""
    if not data.regression:
        return {"C": job.penalty, "class_weight": "balanced" if job.balance else None}
    unit = float(data.y.std()) or 1.0
    return {"C": job.penalty * unit, "epsilon": 0.1 * unit}
