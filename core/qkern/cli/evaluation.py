"""Scoring a quantum SVM beside classical models on the same splits."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import confusion_matrix, get_scorer_names
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import qkern
from qkern.cli import models, results
from qkern.cli.options import Job
from qkern.cli.output import note, print_table, write_text
from qkern.diagnostics.candidates import fourier_features
from qkern.diagnostics.comparison import calibrate, tuned
from qkern.diagnostics.learners import Estimator, Learner, Trees, class_decisions
from qkern.diagnostics.objective import Objective
from qkern.io.tables.dataset import Dataset
from qkern.ir.arrays import Floats, Ints
from qkern.learn.calibration import stratified_folds
from qkern.primitives.submission import in_rounds
from qkern.progress import report_progress

_SVMS, _RIVALS = {"quantum": "quantum SVM", "rbf": "RBF SVM"}, ("linear", "boosting", "surrogate")
_MOST_CLASSES_SHOWN = 12
# The surrogate has fewer frequencies on a long table, so that its features stay within about this many numbers.
_MOST_WAVES = 20_000_000


@in_rounds("each fold measures its training rows first, and then its held-out rows")
def evaluate(job: Job, data: Dataset, quantum: Any, folds: int | None, metric: str | None) -> dict[str, Any]:
    """Held-out scores of each learner, with what the quantum one ran. The first metric is the headline."""
    splits = _splits(job, data, folds or (5 if models.is_exact(quantum) else 1))
    usual = ["r2"] if data.regression else ["balanced_accuracy", "accuracy", "roc_auc"]
    objectives = [_objective(job, data, name) for name in [metric or usual[0], *usual]]
    lead, outputs, seconds, clients = objectives[0], defaultdict(list), defaultdict[str, float](float), []
    lead.needs_decisions = not data.regression  # the same outputs are also scored by ROC AUC
    for done, (train, test) in enumerate(splits):
        report_progress("folds", done, len(splits))
        part = Dataset(data.X.iloc[train], data.y[train])
        svms = {"quantum": models.quantum_model(job, part, quantum), "rbf": models.rbf_model(job, part)}
        for name, model in svms.items():
            start = time.perf_counter()
            outputs[name].append(_svm_outputs(model.fit(*part), data.X.iloc[test], lead))
            seconds[name] += time.perf_counter() - start
        clients += results.clients_in(svms["quantum"])
        if not done:
            first = svms["quantum"], part.X
        for name, rival in () if job.searches else _rivals(job, data, train, clients[-1].resolved_map(), lead).items():
            start = time.perf_counter()
            outputs[name].append(_tuned_outputs(rival, lead, train, test, job.seed))
            seconds[name] += time.perf_counter() - start
    report_progress("folds", len(splits), len(splits))
    tests = [test for _, test in splits]
    return {
        **results.describe(job, data, clients[0], splits[0][0]),
        "metric": lead.scoring,
        "folds": len(splits),
        **{name: {**_summary(objectives, tests, outputs[name]), "seconds": seconds[name]} for name in outputs},
        **results.report_run(job, *first, clients=clients),
    }


def _objective(job: Job, data: Dataset, metric: str) -> Objective:
    """The metric under its name in scikit-learn. One that does not suit the task is refused before any shot."""
    plain = metric.lower().replace("-", "_").replace(" ", "_")
    scoring = plain if plain in get_scorer_names() else f"neg_{plain}"
    with suppress(ValueError, AttributeError):
        return Objective(data.y, scoring, data.regression, "balanced" if job.balance else None)
    usual = "r2, neg_mean_absolute_error" if data.regression else "balanced_accuracy, accuracy, roc_auc, f1_macro"
    raise ValueError(f"--metric {metric} cannot score this task. Try {usual}, or another of scikit-learn's")


def _svm_outputs(model: Any, X: Any, objective: Objective) -> Floats:
    """Predictions and decision values from a single pass of the model, as each pass runs circuits."""
    if objective.regression:
        return objective.standardised(model.predict(X))[:, None]
    decisions = class_decisions(model, X)
    return np.column_stack([decisions.argmax(axis=1), decisions])


def _rivals(job: Job, data: Dataset, train: Ints, feature_map: Any, objective: Objective) -> dict[str, Learner]:
    """The models other than SVMs, on the rows as the quantum one gets them. None needs a Gram matrix."""
    X = Pipeline(models.preparation(job, data.X.iloc[train])).fit(data.X.iloc[train]).transform(data.X)
    frequencies = int(np.clip(_MOST_WAVES // (2 * len(X)), 32, 512))
    waves = FunctionTransformer(lambda rows: fourier_features(feature_map, rows, frequencies))
    linear, ridge, class_weight = Ridge(), Ridge(0.5 / job.penalty), "balanced" if job.balance else None
    if not data.regression:
        linear = LogisticRegression(max_iter=1000, class_weight=class_weight)
        ridge = RidgeClassifier(0.5 / job.penalty, class_weight=class_weight)
    linear, surrogate = make_pipeline(StandardScaler(), linear), make_pipeline(waves, ridge)
    return {"linear": Estimator(linear, X), "boosting": Trees(X, objective), "surrogate": Estimator(surrogate, X)}


def _tuned_outputs(learner: Learner, objective: Objective, train: Ints, test: Ints, seed: int) -> Floats:
    """The outputs at the setting that scores best on a quarter of the training rows."""
    if len(learner.settings) > 1:
        strata = np.zeros(len(train), np.intp) if objective.regression else objective.targets[train]
        held = stratified_folds(strata, 4, np.random.default_rng(seed)) == 0
        learner.settings = [learner.settings[tuned(objective, learner, [(train[~held], train[held])])]]
    return np.asarray(learner.held_out(objective, train, test)[0])


def _summary(objectives: list[Objective], tests: list[Ints], outputs: list[Floats]) -> dict[str, Any]:
    scores = {}
    for objective in objectives:
        scored = _calibrated(objective, tests, outputs) if objective.needs_probabilities else outputs
        scores[objective.scoring] = list(map(objective.score, tests, scored))
    each = {m: {"mean": np.mean(values), "std": np.std(values), "scores": values} for m, values in scores.items()}
    lead, predicted = objectives[0], np.concatenate(outputs)[:, 0]
    truth = lead.targets[np.concatenate(tests)]
    confusion = None if lead.regression else confusion_matrix(truth, predicted, labels=range(len(lead.classes)))
    return {**each[lead.scoring], "metrics": each, "confusion": confusion}


def _calibrated(objective: Objective, tests: list[Ints], outputs: list[Floats]) -> list[Floats]:
    """The outputs with log-probabilities. Each fifth of the held-out rows is calibrated on the rest."""
    rows, pooled = np.concatenate(tests), np.concatenate(outputs)
    parts, found = stratified_folds(objective.targets[rows], 5, np.random.default_rng(0)), pooled.copy()
    for held in (parts == part for part in np.unique(parts)):
        calibrate(objective, rows[~held], [pooled[~held]], asked := pooled[held])
        found[held] = asked
    return np.split(found, np.cumsum(list(map(len, tests)))[:-1])


def print_evaluation(result: dict[str, Any]) -> None:
    """The result of ``evaluate`` for a reader."""
    folds, classes = result["folds"], result["classes"] or ()
    click.echo(results.headline(result) + "\n")
    titles = [{"r2": "R2", "roc_auc": "ROC AUC"}.get(m, m.replace("_", " ")) for m in result["rbf"]["metrics"]]
    rows = [[f"{folds}-fold" if folds > 1 else "held out", *titles, "seconds"]]
    for name in filter(result.get, [*_SVMS, *_RIVALS]):
        cells = [f"{m['mean']:.3f}" + f" +- {m['std']:.3f}" * (folds > 1) for m in result[name]["metrics"].values()]
        rows.append([_SVMS.get(name, name), *cells, f"{result[name]['seconds']:.2f}"])
    print_table(rows)
    if 0 < len(classes) <= _MOST_CLASSES_SHOWN:
        rows = []
        for name, caption in _SVMS.items():
            counts = zip(classes, result[name]["confusion"], strict=True)
            rows += [[""] * (len(classes) + 1), [f"{caption} predicts", *classes]]
            rows += [[f"  true {label}", *row] for label, row in counts]
        print_table(rows)


def write_report(job: Job, data: Dataset, kernel: Any, metric: str, path: Path) -> dict[str, Any]:
    """Write the page of ``diagnose`` for the metric that leads the table, and return its findings."""
    task, title = "regression" if data.regression else "classification", Path(job.data).name
    model = models.quantum_model(replace(job, landmarks=None), data, kernel)
    diagnosis = qkern.diagnose(model, *data, scoring=metric, title=title, task=task, random_state=job.seed)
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
