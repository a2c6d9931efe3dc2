"""From a job's options to its data, kernel and pipeline."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

import qkern
from qkern.cli.data.dataset import Dataset, training_set
from qkern.cli.data.files import open_table
from qkern.cli.options import Job
from qkern.cli.output import note
from qkern.ir.arrays import Floats
from qkern.learn.auto_map import AutoMap
from qkern.runtime import Usage

_NEED_OTHER_SAMPLES = ("CircuitMap", "FeatureMap", "GroverMap", "PatternMap")


def load_job(job: Job, *, needs_target: bool) -> tuple[Job, Dataset]:
    """The job's data, and the job with the defaults that depend on it filled in."""
    data = training_set(open_table(job.data, job.reading), job, needs_target=needs_target)
    if job.rows is not None and job.rows < len(data.X):
        rows = np.sort(np.random.default_rng(job.seed).permutation(len(data.X))[: job.rows])
        data = Dataset(data.X[rows], data.names, None if data.y is None else data.y[rows])
    if job.data == "ad-hoc" and job.feature_map is None:
        note("ad-hoc is labelled by the ZZ map of its raw features, so --map zz --no-scale is the default")
        job = replace(job, feature_map="zz", scale=job.scale or False)
    elif job.feature_map not in (None, "auto", "amplitude") and job.bandwidth is None and needs_target:
        note("a named map is not tuned: if it scores badly, try --bandwidth 0.1 or less")
    return job, data


def preparation(job: Job, data: Dataset, rows: int) -> list[tuple[str, Any]]:
    """The steps that scale the features and reduce them to the qubits, to be fitted on this many rows."""
    steps: list[tuple[str, Any]] = [] if job.scale is False else [("scale", StandardScaler())]
    if width := _reduced_width(job, data):
        if width > rows:
            raise ValueError(f"{rows} training rows cannot be reduced to {width} features; lower --qubits")
        from sklearn.decomposition import PCA

        steps.append(("reduce", PCA(width, random_state=0)))
    if job.feature_map == "chebyshev" and job.scale is not False:
        # The map takes the arccosine of each feature, and new rows may lie beyond the training range.
        steps.append(("bound", MinMaxScaler((-1, 1), clip=True)))
    return steps


def prepared(job: Job, data: Dataset) -> Floats:
    """All rows after ``preparation``."""
    X = data.X
    for _, step in preparation(job, data, len(X)):
        X = step.fit(X).transform(X)
    return X


def make_kernel(job: Job, data: Dataset) -> Any:
    """The unfitted kernel."""
    kind = getattr(qkern, f"{job.kernel.title()}Kernel")
    running = {name: getattr(job, name) for name in ("shots", "max_shots", "journal", "trial")}
    return kind(_make_map(job, data), backend=job.backend or "local", random_state=job.seed, **running)


def quantum_steps(job: Job, data: Dataset, y: Any, kernel: Any) -> list[tuple[str, Any]]:
    """The learner for the training targets ``y``. All learners made from one kernel share its budget."""
    penalties = _penalties(job, data, y)
    if job.landmarks is None:
        return [("svm", (qkern.QSVR if data.regression else qkern.QSVC)(kernel, **penalties))]
    # The linear solver penalises its intercept, unless the constant feature is as large as the targets' offset.
    offset = {"intercept_scaling": 1 + abs(y.mean()) / (y.std() or 1)} if data.regression else {}
    linear = (LinearSVR if data.regression else LinearSVC)(random_state=0, max_iter=10_000, **penalties, **offset)
    return [("landmarks", qkern.QNystroem(kernel, n_components=job.landmarks, random_state=job.seed)), ("svm", linear)]


def baseline_steps(job: Job, data: Dataset, y: Any) -> list[tuple[str, Any]]:
    """The same learner with scikit-learn's default RBF kernel."""
    if job.landmarks is None:
        return [("svm", (SVR if data.regression else SVC)(**_penalties(job, data, y)))]
    from sklearn.kernel_approximation import Nystroem

    gamma = 1 / (prepared(job, data).var(axis=0).sum() or 1)
    landmarks = Nystroem(gamma=gamma, n_components=min(job.landmarks, len(y)), random_state=job.seed)
    return [("landmarks", landmarks), quantum_steps(job, data, y, None)[-1]]


def kernels_in(model: Any) -> list[Any]:
    """The fitted kernels of an estimator or pipeline."""
    steps = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
    return [step.kernel_ for step in steps if hasattr(step, "kernel_")]


def describe(job: Job, data: Dataset, kernel: Any) -> dict[str, Any]:
    """The data and the fitted kernel, as every JSON result starts."""
    feature_map = kernel.resolved_map()
    encoded = feature_map.encode(np.ones((1, _reduced_width(job, data) or len(data.names))))
    task = None if data.y is None else "regression" if data.regression else "classification"
    return {
        "data": job.data,
        "rows": len(data.X),
        "features": data.names,
        "task": task,
        "classes": np.unique(data.y).tolist() if task == "classification" else None,
        "kernel": job.kernel,
        "map": job.feature_map or "auto",
        "bandwidth": feature_map.get_params().get("bandwidth"),
        "qubits": feature_map.lowered(encoded.shape[1]).template.num_qubits,
        "backend": kernel.backend,
        "exact": kernel.is_exact,
    }


def headline(result: dict[str, Any]) -> str:
    """``describe`` in two lines."""
    task = f", {len(result['classes'])} classes" if result["classes"] else ", regression" if result["task"] else ""
    return (
        f"{result['data']}: {result['rows']:,} rows, {len(result['features']):,} features{task}\n"
        f"{result['kernel']} kernel, {result['map']} map on {result['qubits']} qubits, "
        f"{'exact' if result['exact'] else 'sampled'} on {result['backend']}"
    )


def report_usage(kernels: list[Any]) -> dict[str, int]:
    """What the kernels ran together. Shots and reuse are also noted."""
    usages = [asdict(getattr(kernel, "usage", Usage())) for kernel in kernels]
    total = {name: sum(usage[name] for usage in usages) for name in asdict(Usage())}
    if total["shots"] or total["reused_entries"]:
        text = "ran {circuits:,} circuits with {shots:,} shots in {jobs:,} job(s); reused {reused_entries:,} entries"
        note(text.format(**total) + (" (a new --trial measures afresh)" if total["reused_entries"] else ""))
    return total


def _penalties(job: Job, data: Dataset, y: Any) -> dict[str, Any]:
    """For regression, these give the fit that standardised targets would, in the targets' own units."""
    unit = (float(y.std()) or 1.0) if data.regression else 1.0
    return {"C": job.penalty * unit} | ({"epsilon": 0.1 * unit} if data.regression else {})


def _reduced_width(job: Job, data: Dataset) -> int | None:
    if job.qubits is None:
        return None
    room = 2 ** min(job.qubits, 32) if job.feature_map == "amplitude" else job.qubits
    return room if room < len(data.names) else None


def _make_map(job: Job, data: Dataset) -> Any:
    names = [name for name in qkern.feature_maps.__all__ if name.endswith("Map") and name not in _NEED_OTHER_SAMPLES]  # type: ignore[attr-defined]
    known = {name.removesuffix("Map").lower(): name for name in names}
    if job.feature_map in (None, "auto"):
        feature_map, reduced = AutoMap(), _reduced_width(job, data)
        if job.qubits is not None:
            feature_map.copies = max(1, job.qubits // len(data.names))
        if reduced and job.scale is not False:
            # One scale for all principal components, so that the weak ones are not blown up.
            feature_map.scale = math.sqrt(len(data.names) / reduced)
    elif job.feature_map in known:
        feature_map = getattr(qkern.feature_maps, known[job.feature_map])()
    else:
        raise ValueError(f"unknown map {job.feature_map!r}; the known ones are auto, {', '.join(sorted(known))}")
    given = {name: value for name in ("reps", "entanglement", "bandwidth") if (value := getattr(job, name)) is not None}
    if foreign := given.keys() - feature_map.get_params().keys():
        raise ValueError(f"the {job.feature_map} map has no --{min(foreign)}")
    return feature_map.set_params(**given)
