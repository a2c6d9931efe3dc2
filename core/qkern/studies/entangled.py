"""The two studies of Cao, Hsueh and Zhang, "Quantum estimation of classically intractable kernels for highly-entangled
feature maps": its Table 1, and its job on devices with the questions that it leaves open.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from qkern.backend import get_backend
from qkern.datasets import make_ad_hoc, make_ising
from qkern.diagnostics.candidates import FACTORS, polynomial, rbf_family
from qkern.diagnostics.comparison import tuned
from qkern.diagnostics.learners import Family
from qkern.diagnostics.measures import concentration
from qkern.diagnostics.objective import Objective
from qkern.feature_maps import ZZMap
from qkern.ir.arrays import Floats, Ints
from qkern.kernels import FidelityKernel, WeakSignalError
from qkern.learn.svc import QSVC
from qkern.numerics.threads import map_tasks, threads_for
from qkern.progress import report_progress

PAPER_PIPELINE = "standardise, PCA, min-max"
_TUNING_FOLDS = 3
# The data, the preprocessing, the kernel and the test error that the paper gives.
_TABLE_1 = [
    # The paper's table gives the ad hoc sets three features and its text two, so both are run.
    ("ad hoc 3", "", "RBF", (0.125 + 0.05 + 0.075) / 3),
    ("ad hoc 3", "", "ZZ linear", 0.0),
    ("ad hoc 2", "", "RBF", (0.125 + 0.05 + 0.075) / 3),
    ("ad hoc 2", "", "ZZ linear", 0.0),
    ("breast cancer", PAPER_PIPELINE, "ZZ linear", 0.15),
    ("Ising", "", "polynomial 2", 0.050),
    ("Ising", "PCA, standardise", "polynomial 2", 0.064),
    ("Ising", PAPER_PIPELINE, "ZZ linear", 0.114),
    ("Ising", PAPER_PIPELINE, "ZZ full", 0.143),
    ("Ising", "PCA, min-max", "ZZ linear", 0.054),
]
_ROWS, _SHOTS = 40, 1024
_NOISE = "calibrated gate, relaxation and readout noise, not twirled"
_USUAL = {"qubits": 3, "noise level": 1, "entangling gate": "rzz"}  # each question varies one of these
_QUESTIONS: dict[str, list[Any]] = {
    "qubits": [2, 3, 4, 5, 6],
    "noise level": [0.25, 0.5, 1, 2, 4],
    "entangling gate": ["rzz", "rxx", "ryy", "cp", "crx", "cx", "cz"],
}
_QUICK_QUESTIONS: dict[str, list[Any]] = {"qubits": [2, 3], "noise level": [1, 3], "entangling gate": ["rzz", "cz"]}


@dataclass(frozen=True, eq=False)
class Split:
    """Rows of which the first ``size`` are for training, and the rest for testing."""

    X: Floats
    y: Ints
    size: int

    def prepared(self, pipeline: str, width: int = 3) -> "Split":
        """The rows after the comma-separated steps, which are fitted to the training rows."""
        if not pipeline:
            return self
        steps = {"standardise": StandardScaler(), "PCA": PCA(width, random_state=0), "min-max": MinMaxScaler((-1, 1))}
        fitted = make_pipeline(*(steps[name] for name in pipeline.split(", "))).fit(self.X[: self.size])
        return Split(fitted.transform(self.X), self.y, self.size)

    def error(self, gram: Floats, C: float = 1.0) -> float:
        """The test error of an SVM on a matrix of all rows."""
        (train, test), objective = np.split(np.arange(len(self.y)), [self.size]), Objective(self.y, "accuracy", False)
        return 1 - objective.score(test, Family([{}], [gram], [C]).held_out(objective, train, test)[0])

    def tuned(self, family: Family) -> dict[str, float]:
        """The setting that cross-validation within the training rows picks."""
        labels = self.y[: self.size]
        folds = StratifiedKFold(_TUNING_FOLDS, shuffle=True, random_state=0).split(labels, labels)
        return family.settings[tuned(Objective(labels, "accuracy", False), family, list(folds))]


def breast_cancer(train: int, test: int, seed: int) -> Split:
    """A stratified draw from the Wisconsin diagnostic data, as scikit-learn ships it."""
    X, y = load_breast_cancer(return_X_y=True)
    parts = train_test_split(np.arange(len(y)), train_size=train, test_size=test, stratify=y, random_state=seed)
    rows = np.concatenate(parts)
    return Split(X[rows], y[rows], train)


def zz_family(feature_map: ZZMap, X: Floats) -> Family:
    """The exact matrix at each bandwidth from 1/128 up to the paper's 1."""
    parameters = [{"bandwidth": bandwidth} for bandwidth in (FACTORS / FACTORS[-1]).tolist()]
    return Family(parameters, [FidelityKernel(clone(feature_map).set_params(**each))(X) for each in parameters])


def table1(output: Path, *, quick: bool) -> dict[str, pd.DataFrame]:
    """Return Table 1 over several seeds, and draw it into ``output``. ``quick`` has two seeds and fewer rows."""
    seeds, size = (2, 110) if quick else (20, 440)
    results = []
    for seed in range(seeds):
        report_progress("seeds", seed, seeds)
        splits = {
            **{f"ad hoc {n}": Split(*make_ad_hoc(size + 40, n, random_state=seed), size) for n in (2, 3)},
            "breast cancer": breast_cancer(min(size, 200), 40, seed),
            "Ising": Split(*make_ising(2 * size, random_state=seed), size),
        }
        jobs = [(splits[data].prepared(preprocessing), kernel) for data, preprocessing, kernel, _ in _TABLE_1]
        results.append(map_tasks(_errors, [_kernels(*job) for job in jobs], threads_for(1)))
    report_progress("seeds", seeds, seeds)
    table = pd.DataFrame(_TABLE_1, columns=["data", "preprocessing", "kernel", "paper"])
    for columns, errors in zip([["error", "sd"], ["tuned", "tuned sd"]], np.transpose(results), strict=True):
        table[columns] = np.column_stack([errors.mean(axis=1), errors.std(axis=1, ddof=1)])

    figure = Figure(figsize=(9, 6), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(table))
    axes.barh(places - 0.19, table["error"], 0.36, xerr=table["sd"], ecolor="0.4", label="as in the paper")
    axes.barh(places + 0.19, table["tuned"], 0.36, xerr=table["tuned sd"], ecolor="0.4", label="tuned")
    axes.plot(table["paper"], places - 0.19, "kD", clip_on=False, zorder=3, label="the paper's figure")
    axes.set_yticks(places, (table["data"] + ", " + table["kernel"] + "\n" + table["preprocessing"]).str.strip())
    axes.set(xlabel=f"test error: mean and standard deviation over {seeds} seeds", xlim=(0, None), title="Table 1")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(output / "table1.png", dpi=130)
    return {f"Test error over {seeds} seeds{', at reduced sizes' * quick}": table.round(4)}


def _kernels(split: Split, kernel: str) -> tuple[Split, Floats, Family]:
    """The matrix as the paper describes it, with scikit-learn's defaults where it is silent, and those to tune over."""
    if kernel.startswith("ZZ"):
        family = zz_family(ZZMap(entanglement=kernel.split()[1]), split.X)
        return split, family.grams[-1], family
    training = split.X[: split.size]
    family, gamma = rbf_family(split.X, training), 1 / (training.shape[1] * training.var())
    if kernel == "RBF":
        return split, family.grams[0] ** (gamma / family.parameters[0]["gamma"]), family
    products = split.X @ split.X.T
    grams = [polynomial(products, 2, setting["gamma"]) for setting in family.parameters]
    return split, (gamma * products) ** 2, Family(family.parameters, grams)


def _errors(job: tuple[Split, Floats, Family]) -> tuple[float, float]:
    split, plain, family = job
    setting = split.tuned(family)
    return split.error(plain), split.error(family.gram_of(setting), setting["C"])


def devices(output: Path, *, quick: bool) -> dict[str, pd.DataFrame]:
    """Return the tables of means on emulated Essex and Melbourne, and draw them into ``output``.

    The noise is that of the calibration. It has no coherent part, so twirling would only multiply the circuits to
    emulate, and is turned off. ``quick`` has one seed and fewer settings.
    """
    seeds, questions = (range(1), _QUICK_QUESTIONS) if quick else (range(10), _QUESTIONS)
    job = pd.DataFrame([row for name in ("essex", "melbourne") for row in _job(name, seeds)])
    job = job.groupby(["device", "method"], sort=False).mean()
    _job_figure(job).savefig(output / "job.png", dpi=130)
    tables = {f"The job of {_ROWS} + {_ROWS} rows, under {_NOISE}": job}

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    figure.suptitle(f"Test accuracy on Melbourne, {_NOISE}: mean and standard error of {len(seeds)} seed(s)")
    for panels, (question, values) in zip(figure.subplots(2, 3, sharey=True).T, questions.items(), strict=True):
        rows = []
        for done, value in enumerate(values, 1):
            rows += [{question: value, **row} for row in _accuracies(_USUAL | {question: value}, seeds)]
            report_progress(question, done, len(values))
        groups = (found := pd.DataFrame(rows)).groupby([question, "bandwidth"], sort=False)
        extras = {"mitigated sd": groups["mitigated"].std(), "refused": groups["refused"].sum()}
        tables[f"Accuracy against {question}"] = groups.mean().assign(**extras)
        for axes, (bandwidth, own) in zip(panels, found.groupby("bandwidth"), strict=True):
            scores = own.groupby(question, sort=False)[["exact", "raw", "mitigated"]]
            scores.mean().plot.bar(yerr=scores.sem(), rot=0, ylabel=f"accuracy, {bandwidth} bandwidth", ax=axes)
            axes.legend(loc="lower left")
    figure.savefig(output / "open-questions.png", dpi=130)
    return {title: table.reset_index().round(4) for title, table in tables.items()}


def _job(name: str, seeds: range) -> Iterator[dict[str, Any]]:
    """The paper's map, with the shots that fitting and predicting took and the error of the training matrix."""
    device = get_backend(f"emulator:ibm:{name}", scale=1)
    for seed in seeds:
        split = breast_cancer(_ROWS, _ROWS, seed).prepared(PAPER_PIPELINE)
        truth = FidelityKernel(ZZMap())(split.X)
        for method, mitigation, pack in ("raw", None, False), ("mitigated", "auto", False), ("packed", "auto", True):
            kernel = FidelityKernel(ZZMap(), backend=device, shots=_SHOTS, twirl=False, random_state=seed)
            model: Any = QSVC(kernel.set_params(mitigation=mitigation, pack=pack))
            plan, accuracy = kernel.plan(split.X[:_ROWS]), _accuracy(model, split)
            yield {
                "device": name,
                "method": method,
                "entries per circuit": plan.entries_per_circuit,
                "two-qubit gates": plan.two_qubit_gates,
                "shots": model.kernel_.usage.shots,
                "kernel RMS error": np.sqrt(np.mean((model.gram_ - truth[:_ROWS, :_ROWS]) ** 2)),
                "accuracy": accuracy,
                "exact accuracy": 1 - split.error(truth),
            }


def _accuracies(setting: dict[str, Any], seeds: range) -> Iterator[dict[str, Any]]:
    """Test accuracies with the paper's bandwidth and C, and with those tuned on the training rows."""
    device = get_backend("emulator:ibm:melbourne", scale=setting["noise level"])
    feature_map = ZZMap(entangling_gate=setting["entangling gate"])
    for seed in seeds:
        split = breast_cancer(_ROWS, _ROWS, seed).prepared(PAPER_PIPELINE, setting["qubits"])
        for name, chosen in ("paper", {"bandwidth": 1.0, "C": 1.0}), ("tuned", _tuned(split, feature_map)):
            scaled, C = clone(feature_map).set_params(bandwidth=chosen["bandwidth"]), chosen["C"]
            kernel = FidelityKernel(scaled, backend=device, shots=_SHOTS, twirl=False, pack=False, random_state=seed)
            mitigated = _accuracy(QSVC(kernel, C=C), split)
            yield {
                "bandwidth": name,
                "two-qubit gates": kernel.plan(split.X[:2]).two_qubit_gates,
                "exact": 1 - split.error(FidelityKernel(scaled)(split.X), C),
                "raw": _accuracy(QSVC(kernel.set_params(mitigation=None), C=C), split),
                "mitigated": mitigated,
                "refused": int(np.isnan(mitigated)),
            }


def _tuned(split: Split, feature_map: ZZMap) -> dict[str, float]:
    """The best bandwidth and C on exact matrices, among bandwidths whose entries the shots can resolve.

    Without that condition, tuning favours bandwidths so small that shot noise drowns the kernel.
    """
    family = zz_family(feature_map, split.X[:_ROWS])
    needed = [concentration(gram, _SHOTS, gram * (1 - gram)).shots_needed or np.inf for gram in family.grams]
    usable = np.flatnonzero(np.less_equal(needed, max(_SHOTS, min(needed))))
    return split.tuned(Family([family.parameters[at] for at in usable], [family.grams[at] for at in usable]))


def _accuracy(model: QSVC, split: Split) -> float:
    """NaN where too little signal is left to mitigate."""
    try:
        return float(model.fit(split.X[:_ROWS], split.y[:_ROWS]).score(split.X[_ROWS:], split.y[_ROWS:]))
    except WeakSignalError:
        return np.nan


def _job_figure(job: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(f"Breast cancer, {_ROWS} + {_ROWS} rows on 3 qubits, {_SHOTS:,} shots, {_NOISE}")
    labels = list(map(", ".join, job.index))
    formats = {"shots": "{:,.0f}", "kernel RMS error": "{:.3f}", "accuracy": "{:.2f}"}
    for axes, (column, form) in zip(figure.subplots(1, 3, sharey=True), formats.items(), strict=True):
        axes.bar_label(axes.barh(labels, job[column], color=["C3", "C0", "C2"]), fmt=form, padding=3)
        axes.set(xlabel=column, xmargin=0.45, ylim=(len(job) - 0.4, -0.6))
    axes.set_xlabel(f"accuracy (exact kernel: {job['exact accuracy'].iloc[0]:.2f})")
    return figure
