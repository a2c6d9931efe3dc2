"""The entangled-maps paper's job of 40 + 40 rows on emulated Essex and Melbourne, and its open questions.

The noise is that of the calibration: depolarising gates, relaxation and readout errors. It has no coherent part, so the
study turns twirling off, which would only multiply the circuits to emulate.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone

from qkern.backend import get_backend
from qkern.diagnostics.learners import Family
from qkern.diagnostics.measures import concentration
from qkern.feature_maps import ZZMap
from qkern.kernels import FidelityKernel, WeakSignalError
from qkern.learn.svc import QSVC
from qkern.progress import report_progress
from qkern.studies.entangled import PAPER_PIPELINE, Split, breast_cancer, zz_family

ROWS, SHOTS = 40, 1024
_NOISE = "calibrated gate, relaxation and readout noise, not twirled"
_USUAL = {"qubits": 3, "noise level": 1, "entangling gate": "rzz"}  # each question varies one of these
_QUESTIONS: dict[str, list[Any]] = {
    "qubits": [2, 3, 4, 5, 6],
    "noise level": [0.25, 0.5, 1, 2, 4],
    "entangling gate": ["rzz", "rxx", "ryy", "cp", "crx", "cx", "cz"],
}
_QUICK_QUESTIONS: dict[str, list[Any]] = {"qubits": [2, 3], "noise level": [1, 3], "entangling gate": ["rzz", "cz"]}


def run(output: Path, *, quick: bool) -> dict[str, pd.DataFrame]:
    """Draw the figures into ``output`` and return the tables of means. ``quick`` has one seed and fewer settings."""
    seeds, questions = (range(1), _QUICK_QUESTIONS) if quick else (range(10), _QUESTIONS)
    job = pd.DataFrame([row for name in ("essex", "melbourne") for row in _job(name, seeds)])
    job = job.groupby(["device", "method"], sort=False).mean()
    _job_figure(job).savefig(output / "job.png", dpi=130)
    tables = {f"The job of {ROWS} + {ROWS} rows, under {_NOISE}": job}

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
        split = breast_cancer(ROWS, ROWS, seed).prepared(PAPER_PIPELINE)
        truth = FidelityKernel(ZZMap())(split.X)
        for method, mitigation, pack in ("raw", None, False), ("mitigated", "auto", False), ("packed", "auto", True):
            kernel = FidelityKernel(
                ZZMap(), backend=device, shots=SHOTS, twirl=False, mitigation=mitigation, pack=pack, random_state=seed
            )
            model: Any = QSVC(kernel)
            plan, accuracy = kernel.plan(split.X[:ROWS]), _accuracy(model, split)
            yield {
                "device": name,
                "method": method,
                "entries per circuit": plan.entries_per_circuit,
                "two-qubit gates": plan.two_qubit_gates,
                "shots": model.kernel_.usage.shots,
                "kernel RMS error": np.sqrt(np.mean((model.gram_ - truth[:ROWS, :ROWS]) ** 2)),
                "accuracy": accuracy,
                "exact accuracy": 1 - split.error(truth),
            }


def _accuracies(setting: dict[str, Any], seeds: range) -> Iterator[dict[str, Any]]:
    """Test accuracies with the paper's bandwidth and C, and with those tuned on the training rows."""
    device = get_backend("emulator:ibm:melbourne", scale=setting["noise level"])
    feature_map = ZZMap(entangling_gate=setting["entangling gate"])
    for seed in seeds:
        split = breast_cancer(ROWS, ROWS, seed).prepared(PAPER_PIPELINE, setting["qubits"])
        for name, chosen in ("paper", {"bandwidth": 1.0, "C": 1.0}), ("tuned", _tuned(split, feature_map)):
            scaled, C = clone(feature_map).set_params(bandwidth=chosen["bandwidth"]), chosen["C"]
            kernel = FidelityKernel(scaled, backend=device, shots=SHOTS, twirl=False, pack=False, random_state=seed)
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
    family = zz_family(feature_map, split.X[:ROWS])
    needed = [concentration(gram, SHOTS, gram * (1 - gram)).shots_needed or np.inf for gram in family.grams]
    usable = np.flatnonzero(np.less_equal(needed, max(SHOTS, min(needed))))
    return split.tuned(Family([family.parameters[at] for at in usable], [family.grams[at] for at in usable]))


def _accuracy(model: QSVC, split: Split) -> float:
    """NaN where too little signal is left to mitigate."""
    try:
        return float(model.fit(split.X[:ROWS], split.y[:ROWS]).score(split.X[ROWS:], split.y[ROWS:]))
    except WeakSignalError:
        return np.nan


def _job_figure(job: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(f"Breast cancer, {ROWS} + {ROWS} rows on 3 qubits, {SHOTS:,} shots, {_NOISE}")
    labels = list(map(", ".join, job.index))
    formats = {"shots": "{:,.0f}", "kernel RMS error": "{:.3f}", "accuracy": "{:.2f}"}
    for axes, (column, form) in zip(figure.subplots(1, 3, sharey=True), formats.items(), strict=True):
        axes.bar_label(axes.barh(labels, job[column], color=["C3", "C0", "C2"]), fmt=form, padding=3)
        axes.set(xlabel=column, xmargin=0.45, ylim=(len(job) - 0.4, -0.6))
    axes.set_xlabel(f"accuracy (exact kernel: {job['exact accuracy'].iloc[0]:.2f})")
    return figure
