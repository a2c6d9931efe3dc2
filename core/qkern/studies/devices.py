"""The entangled-maps paper's job of 40 + 40 rows on emulated Essex and Melbourne, and its open questions.

The noise is that of the calibration: depolarising gates, relaxation and readout errors. It has no coherent part, so the
study turns twirling off, which would only multiply the circuits to emulate.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone

from qkern.backend import Backend, get_backend
from qkern.diagnostics.measures import concentration
from qkern.feature_maps import ZZMap
from qkern.kernels import FidelityKernel, WeakSignalError
from qkern.learn.svc import QSVC
from qkern.progress import report_progress
from qkern.studies.entangled import PAPER_PIPELINE, Split, breast_cancer, zz_family

ROWS, SHOTS = 40, 1024
_NOISE = "calibrated gate, relaxation and readout noise, not twirled"
_QUESTIONS: dict[str, list[Any]] = {
    "qubits": [2, 3, 4, 5, 6],
    "noise level": [0.25, 0.5, 1, 2, 4],
    "entangling gate": ["rzz", "rxx", "ryy", "cp", "crx", "cx", "cz"],
}
_QUICK_QUESTIONS: dict[str, list[Any]] = {"qubits": [2, 3], "noise level": [1, 3], "entangling gate": ["rzz", "cz"]}


def run(output: Path, *, quick: bool) -> dict[str, pd.DataFrame]:
    """Draw the figures into ``output`` and return the tables of means. ``quick`` has one seed and fewer settings."""
    seeds, questions = (range(1), _QUICK_QUESTIONS) if quick else (range(10), _QUESTIONS)
    opened = cache(lambda name, scale: get_backend(f"emulator:ibm:{name}", scale=scale))
    job = pd.DataFrame(
        {"device": name, **found} for name in ("essex", "melbourne") for found in _job(opened(name, 1), seeds)
    )
    job = job.groupby(["device", "method"], sort=False).mean().reset_index()
    answers = {}
    for question, values in questions.items():
        rows = []
        for done, value in enumerate(values):
            report_progress(question, done, len(values))
            setting: dict[str, Any] = {"qubits": 3, "noise level": 1, "entangling gate": "rzz", question: value}
            device = opened("melbourne", setting["noise level"])
            found = _accuracies(device, setting["qubits"], setting["entangling gate"], seeds)
            rows += [{question: value, **row} for row in found]
        report_progress(question, len(values), len(values))
        answers[question] = pd.DataFrame(rows)
    _job_figure(job).savefig(output / "job.png", dpi=130)
    _questions_figure(answers, len(seeds)).savefig(output / "open-questions.png", dpi=130)
    tables = {f"The job of {ROWS} + {ROWS} rows, under {_NOISE}": job}
    for question, found_rows in answers.items():
        groups = found_rows.groupby([question, "bandwidth"], sort=False)
        means = groups.mean().assign(**{"mitigated sd": groups["mitigated"].std(), "refused": groups["refused"].sum()})
        tables[f"Accuracy against {question}"] = means.reset_index()
    return {title: table.round(4) for title, table in tables.items()}


def _split(qubits: int, seed: int) -> Split:
    return breast_cancer(ROWS, ROWS, seed).prepared(PAPER_PIPELINE, qubits)


def _job(device: Backend, seeds: range) -> Iterator[dict[str, Any]]:
    """The paper's map, with the shots that fitting and predicting took and the error of the training matrix."""
    for seed in seeds:
        split, exact = _split(3, seed), FidelityKernel(ZZMap())
        truth = exact(split.X)
        for method, mitigation, pack in ("raw", None, False), ("mitigated", "auto", False), ("packed", "auto", True):
            kernel = FidelityKernel(
                ZZMap(), backend=device, shots=SHOTS, twirl=False, mitigation=mitigation, pack=pack, random_state=seed
            )
            plan, model = kernel.plan(split.X[:ROWS]), QSVC(kernel).fit(split.X[:ROWS], split.y[:ROWS])
            accuracy, fitted = model.score(split.X[ROWS:], split.y[ROWS:]), model.kernel_
            assert isinstance(fitted, FidelityKernel)
            assert model.gram_ is not None
            yield {
                "method": method,
                "entries per circuit": plan.entries_per_circuit,
                "two-qubit gates": plan.two_qubit_gates,
                "shots": fitted.usage.shots,
                "kernel RMS error": np.sqrt(np.mean((model.gram_ - truth[:ROWS, :ROWS]) ** 2)),
                "accuracy": accuracy,
                "exact accuracy": 1 - split.error(truth),
            }


def _accuracies(device: Backend, qubits: int, gate: str, seeds: range) -> Iterator[dict[str, Any]]:
    """Test accuracies with the paper's bandwidth and C, and with those tuned on the training rows."""
    for seed in seeds:
        split, feature_map = _split(qubits, seed), ZZMap(entangling_gate=gate)
        for name, (bandwidth, C) in {"paper": (1.0, 1.0), "tuned": _tuned(split, feature_map)}.items():
            scaled = clone(feature_map).set_params(bandwidth=bandwidth)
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


def _tuned(split: Split, feature_map: ZZMap) -> tuple[float, float]:
    """The best bandwidth and C on exact matrices, among bandwidths whose entries the shots can resolve.

    Without that condition, tuning favours bandwidths so small that shot noise drowns the kernel.
    """
    family = zz_family(feature_map, split.X[:ROWS])
    needed = [concentration(gram, SHOTS, gram * (1 - gram)).shots_needed or np.inf for gram in family.grams]
    usable = np.flatnonzero(np.less_equal(needed, max(SHOTS, min(needed))))
    setting, C = split.tuned(replace(family, grams=[family.grams[index] for index in usable]))
    return family.settings[usable[setting]]["bandwidth"], C


def _accuracy(model: QSVC, split: Split) -> float:
    """NaN where too little signal is left to mitigate."""
    try:
        return float(model.fit(split.X[:ROWS], split.y[:ROWS]).score(split.X[ROWS:], split.y[ROWS:]))
    except WeakSignalError:
        return np.nan


def _job_figure(job: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    figure.suptitle(f"Breast cancer, {ROWS} + {ROWS} rows on 3 qubits, {SHOTS:,} shots, {_NOISE}")
    labels = job["device"] + ", " + job["method"]
    formats = {"shots": "{:,.0f}", "kernel RMS error": "{:.3f}", "accuracy": "{:.2f}"}
    for axes, (column, form) in zip(figure.subplots(1, 3, sharey=True), formats.items(), strict=True):
        axes.bar_label(axes.barh(labels, job[column], color=["C3", "C0", "C2"]), fmt=form, padding=3)
        axes.set(xlabel=column, xmargin=0.45, ylim=(len(job) - 0.4, -0.6))
    axes.set_xlabel(f"accuracy (exact kernel: {job['exact accuracy'][0]:.2f})")
    return figure


def _questions_figure(answers: dict[str, pd.DataFrame], seeds: int) -> Figure:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    figure.suptitle(f"Test accuracy on Melbourne, {_NOISE}: mean and standard error of {seeds} seed(s)")
    panels = figure.subplots(2, len(answers), sharey=True, sharex="col")
    for column, (question, found) in zip(panels.T, answers.items(), strict=True):
        for axes, (bandwidth, rows) in zip(column, found.groupby("bandwidth"), strict=True):
            groups, line = rows.groupby(question, sort=False), "" if question == "entangling gate" else "-"
            places = np.arange(groups.ngroups)
            for shift, method, style in (-0.08, "exact", "ks"), (0, "raw", "C3v"), (0.08, "mitigated", "C0o"):
                axes.errorbar(
                    places + shift, groups[method].mean(), groups[method].sem(), fmt=style + line, label=method
                )
            axes.set_xticks(places, list(map(str, rows[question].unique())))
            axes.set_ylabel(f"accuracy, {bandwidth} bandwidth")
            axes.set_xlabel(question)
            axes.label_outer()
    panels[1, 0].legend()
    return figure
