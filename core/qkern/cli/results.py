"""What a fitted model takes from a table, and what the commands say about it and about the circuits that it ran."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import Pipeline

import qkern
from qkern.cli import models
from qkern.cli.options import Job
from qkern.cli.output import note, show_noise_report
from qkern.io.tables.dataset import Dataset, features_for
from qkern.io.tables.table import Table, known_category, listed
from qkern.kernels.base import CompositeKernel, Kernel
from qkern.kernels.quantum import MapClient
from qkern.learn.base import KernelEstimator
from qkern.learn.kernel_setup import SupervisedKernel
from qkern.runtime import BackendClient, Usage


def model_input(model: Any, table: Table, job: Job) -> Any:
    """The table as ``model.predict`` takes it."""
    names, width = list(getattr(model, "feature_names_in_", ())), getattr(model, "n_features_in_", 1)
    parts, columns = _parts(model), names or list(range(width))
    known = _text_columns(model, columns)
    text = [0] if width == 1 and not _reads_numbers(parts[0]) else [columns.index(column) for column in known]
    imputes = bool(known) or any(isinstance(part, SimpleImputer | KNNImputer) for part in parts)
    X = features_for(table, job.reading, names or width, text, imputes)
    frame = X if names else pd.DataFrame(X).astype({column: float for column in columns if column not in text})
    for column, categories in known.items():
        spellings = {cell: known_category(cell, categories) for cell in frame[column].dropna().unique()}
        frame[column] = frame[column].map(spellings).astype(object)
        if unseen := sorted(set(spellings.values()) - categories):
            note(f"the column {column!r} has {listed(unseen)}, which the model never saw and counts as no category")
    models.note_missing(frame)
    return frame if names else frame.to_numpy()


def _reads_numbers(step: Any) -> bool:
    if isinstance(step, KernelEstimator):
        return step.kernel_.numeric
    if isinstance(step, MapClient):
        return step.resolved_map().numeric
    return not (isinstance(step, BackendClient) and isinstance(step, qkern.PatternSearch))  # imported only if needed


def _parts(model: Any) -> list[Any]:
    """The innermost steps and transformers of a fitted model, in order."""
    inner = getattr(model, "steps", None) or getattr(model, "transformers_", ())
    return [leaf for _, part, *_ in inner for leaf in _parts(part)] or [model]


def _text_columns(model: Any, columns: list[Any]) -> dict[Any, Any]:
    """Those of its input ``columns`` that a fitted model encodes from text, with the categories that it knows."""
    if isinstance(model, Pipeline):
        return next(filter(None, (_text_columns(step, columns) for _, step in model.steps)), {})
    known = zip(columns, getattr(model, "categories_", ()), strict=False)
    found = {column: set(values) for column, values in known if any(isinstance(value, str) for value in values)}
    for _, part, chosen in getattr(model, "transformers_", ()):
        named = not isinstance(chosen, slice) and np.asarray(chosen).dtype.kind in "OU"
        found |= _text_columns(part, list(chosen) if named else np.array(columns, dtype=object)[chosen].tolist())
    return found


def clients_in(model: Any) -> list[Any]:
    """The parts of a fitted model that run circuits."""
    parts = [part.kernel_ if isinstance(part, KernelEstimator) else part for part in _parts(model)]
    return [part for part in parts if isinstance(part, BackendClient | CompositeKernel | SupervisedKernel)]


def describe(job: Job, data: Dataset, client: Any, rows: Any = slice(None)) -> dict[str, Any]:
    """The first keys of every JSON result: the data, and the kernel that was fitted to some of its ``rows``."""
    task = None if data.y is None else "regression" if data.regression else "classification"
    bandwidth = qubits = None
    if job.kernel != "interval":
        feature_map, width = client.resolved_map(), models.prepared_width(job, data.X.iloc[rows])
        template, _ = feature_map.angles(feature_map.encode(data.X if job.searches else np.ones((1, width))))
        bandwidth, qubits = feature_map.get_params().get("bandwidth"), template.num_qubits
    return {
        "data": job.data,
        "rows": len(data.X),
        "features": list(data.X),
        "task": task,
        "classes": np.unique(data.y).tolist() if task == "classification" else None,
        "kernel": job.kernel,
        "map": job.feature_map or "auto",
        "bandwidth": bandwidth,
        "qubits": qubits,
        "backend": client.backend,
        "exact": models.is_exact(client),
    }


def headline(result: dict[str, Any]) -> str:
    """``describe`` in two lines."""
    task = f", {len(result['classes'])} classes" if result["classes"] else ", regression" if result["task"] else ""
    circuit = f"map on {result['qubits']} qubits" if result["qubits"] else "search"
    method = "quantum features" if result["kernel"] == "features" else f"{result['kernel']} kernel"
    return (
        f"{result['data']}: {result['rows']:,} rows, {len(result['features']):,} features{task}\n"
        f"{method}, {result['map']} {circuit}, "
        f"{'exact' if result['exact'] else 'sampled'} on {result['backend']}"
    )


def report_run(job: Job, model: Any, X: Any, *, training: bool = True, clients: Any = None) -> dict[str, Any]:
    """The usage of the model or of ``clients`` and, if asked for, the noise report of its run on the rows ``X``.

    They are noted, and returned for a JSON result. Nothing more is run.
    """
    usages = [asdict(client.usage) for client in clients or clients_in(model)]
    total = {name: sum(usage[name] for usage in usages) for name in asdict(Usage())}
    if total["shots"] or total["reused_entries"]:
        text = "ran {circuits:,} circuits with {shots:,} shots in {jobs:,} job(s); reused {reused_entries:,} entries"
        note(text.format(**total) + (" (a new --trial measures afresh)" if total["reused_entries"] else ""))
    return {"usage": total} | (show_noise_report(_noise_report(model, X, training)) if job.noise_report else {})


def _noise_report(model: Any, X: Any, training: bool) -> Any:
    for _, step in getattr(model, "steps", [("", model)]):
        for client in clients_in(step):
            # Training measures all pairs of rows, and prediction each row against the support vectors.
            basis = getattr(step, "components_", None if training else getattr(step, "support_vectors_", None))
            rows = [X] if basis is None else [np.asarray(X), basis]
            is_held = isinstance(client, Kernel | MapClient) and not client.is_exact and not client.plan(*rows).shots
            return client.estimate(*rows).report if is_held else None
        X = step.transform(X) if hasattr(step, "transform") else X
    return None
