"""Scoring a quantum SVM beside its RBF twin on the same splits."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline

from qkern.cli import models
from qkern.cli.data.dataset import Dataset
from qkern.cli.options import Job
from qkern.cli.output import note, print_table, write_text
from qkern.progress import report_progress


def evaluate(job: Job, data: Dataset, kernel: Any, folds: int | None) -> dict[str, Any]:
    """Held-out scores of both learners, with what the quantum one ran."""
    if folds is None:
        folds = 5 if kernel.is_exact else 1
    splits = _splits(job, data, folds)
    learners: dict[str, Any] = {"quantum": partial(models.quantum_steps, kernel=kernel), "rbf": models.baseline_steps}
    scores: dict[str, list[float]] = {name: [] for name in learners}
    seconds = dict.fromkeys(learners, 0.0)
    kernels = []
    for done, (train, test) in enumerate(splits):
        report_progress("folds", done, len(splits))
        for name, steps in learners.items():
            start = time.perf_counter()
            model = Pipeline(models.preparation(job, data, len(train)) + steps(job, data, data.y[train]))
            scores[name].append(model.fit(data.X[train], data.y[train]).score(data.X[test], data.y[test]))
            seconds[name] += time.perf_counter() - start
            kernels += models.kernels_in(model)
    report_progress("folds", len(splits), len(splits))
    return {
        **models.describe(job, data, kernels[0]),
        "metric": "r2" if data.regression else "accuracy",
        "folds": len(splits),
        **{
            name: {"mean": np.mean(values), "std": np.std(values), "scores": values, "seconds": seconds[name]}
            for name, values in scores.items()
        },
        "usage": models.report_usage(kernels),
    }


def print_evaluation(result: dict[str, Any]) -> None:
    """The result of ``evaluate`` for a reader."""
    click.echo(models.headline(result) + "\n")
    several = result["folds"] > 1
    metric = {"r2": "R2", "accuracy": "accuracy"}[result["metric"]]
    rows = [["", f"{metric} ({result['folds']}-fold)" if several else f"{metric} (held out)", "seconds"]]
    for caption, name in ("quantum SVM", "quantum"), ("RBF SVM", "rbf"):
        spread = f" +- {result[name]['std']:.3f}" if several else ""
        rows.append([caption, f"{result[name]['mean']:.3f}{spread}", f"{result[name]['seconds']:.2f}"])
    print_table(rows)


def write_report(job: Job, data: Dataset, kernel: Any, path: Path) -> dict[str, Any]:
    """Write the page of ``diagnose``, and return its findings."""
    import pandas as pd

    from qkern import diagnose

    X, task = models.prepared(job, data), "regression" if data.regression else "classification"
    named = pd.DataFrame(X, columns=data.names) if X.shape == data.X.shape else X
    diagnosis = diagnose(kernel, named, data.y, title=Path(job.data).name, task=task, random_state=job.seed)
    write_text(diagnosis.to_html(), path)
    note(f"wrote {path}")
    return diagnosis.to_dict()


def _splits(job: Job, data: Dataset, folds: int) -> list[Any]:
    """``folds`` of 1 holds out a quarter."""
    parts = 4 if folds == 1 else folds
    if data.regression:
        most, cause = len(data.y) // 2, f"there are only {len(data.y)} rows"
    else:
        labels, sizes = np.unique(data.y, return_counts=True)
        most, cause = sizes.min(), f"the class {str(labels[sizes.argmin()])!r} has only {sizes.min()} row(s)"
    if most < 2:
        raise ValueError(f"nothing can be held out for a score: {cause}")
    if most < parts:
        note(f"split the rows {most} ways instead of {parts}: {cause}")
    splitter = (KFold if data.regression else StratifiedKFold)(min(parts, most), shuffle=True, random_state=job.seed)
    return list(splitter.split(data.X, data.y))[:folds]
