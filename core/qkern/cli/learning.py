"""The commands that take DATA. Each imports what it needs when it runs, so that help and errors come at once."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import qkern
from qkern.cli.options import (
    ENCODING,
    KERNEL,
    LEARNER,
    NOISE_REPORT,
    READING,
    Job,
    OutputFile,
    as_json,
    keep,
    takes_job,
)
from qkern.cli.output import note, print_json, write_table


@click.command()
@takes_job(*READING, *ENCODING, *LEARNER, NOISE_REPORT)
@click.option("--folds", type=click.IntRange(1), help="5 when exact. Otherwise 1, which holds out a quarter.")
@click.option("--metric", metavar="NAME", help="A scikit-learn scorer to lead with, if not balanced_accuracy or r2.")
@click.option("--report", type=OutputFile(), help="Also diagnose the kernel, and write the findings as an HTML page.")
@as_json
def evaluate(job: Job, folds: int | None, metric: str | None, report: Path | None, as_json: bool) -> None:
    """Score a quantum SVM beside classical models."""
    from qkern.cli import evaluation, models

    if report and job.kernel == "interval":
        raise click.UsageError("--report diagnoses a feature map, so it takes no --kernel interval")
    job, data = models.load_job(job, needs_target=True)
    quantum = models.make_quantum(job, data)
    result = evaluation.evaluate(job, data, quantum, folds, metric)
    if not as_json:
        evaluation.print_evaluation(result)
    if report:
        result["diagnosis"] = evaluation.write_report(job, data, quantum, result["metric"], report)
    if as_json:
        print_json(result)
    elif report:
        click.echo(f"\n{result['diagnosis']['verdict']}")


@click.command()
@takes_job(*READING, *ENCODING, *LEARNER, NOISE_REPORT)
@click.option("--probabilities", "probability", is_flag=True, help="Also calibrate the probabilities of the classes.")
@click.option("-o", "--output", type=OutputFile(), required=True, metavar="MODEL", help="The model file to write.")
@as_json
def fit(job: Job, output: Path, as_json: bool) -> None:
    """Train on all of DATA and save the model."""
    from qkern.cli import models, results

    job, data = models.load_job(job, needs_target=True)
    if job.probability and (job.landmarks or job.kernel == "features" or data.regression):
        raise click.UsageError("--probabilities needs a classification task, and no --landmarks or --kernel features")
    model = models.quantum_model(job, data, models.make_quantum(job, data)).fit(*data)
    qkern.save(model, output)
    result = {**results.describe(job, data, results.clients_in(model)[0]), "model": str(output)}
    result |= results.report_run(job, model, data.X)
    print_json(result) if as_json else click.echo(f"{results.headline(result)}\nsaved {output}")


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@takes_job(*READING, NOISE_REPORT)
@keep
@click.option("--scores", is_flag=True, help="Add the SVM's decision values, which rank the rows.")
@click.option("--probabilities", is_flag=True, help="Add each class's probability. Needs `fit --probabilities`.")
@click.option("-o", "--output", type=OutputFile(), help="Write here, as CSV or .parquet, and not to standard output.")
@as_json
def predict(
    job: Job, model: Path, keep: tuple[str, ...], scores: bool, probabilities: bool, output: Path | None, as_json: bool
) -> None:
    """Predict each row of DATA with a saved model, as CSV."""
    from qkern.cli import results
    from qkern.io.tables.sources import open_table

    if not hasattr(fitted := qkern.load(model, **job.running), "predict"):
        raise ValueError(f"{model} holds a {type(fitted).__name__}, not a fitted model that predicts from a table")
    if scores and not hasattr(fitted, "decision_function"):
        raise ValueError("only a classifier has --scores")
    if probabilities and not hasattr(fitted, "predict_proba"):
        raise ValueError("this model has no probabilities; fit a classifier with --probabilities")
    table = open_table(job.data, job.reading)
    kept, X = _kept(table, keep), results.model_input(fitted, table, job)
    extras, classes = {}, [str(label) for label in getattr(fitted, "classes_", ["inlier"])]
    if scores:
        # With two classes there is one score, which is positive for the second.
        values = fitted.decision_function(X).reshape(len(X), -1).T
        extras["scores"] = dict(zip(classes[-len(values) :], values, strict=True))
    if probabilities:
        extras["probabilities"] = dict(zip(classes, fitted.predict_proba(X).T, strict=True))
    predictions, usage = fitted.predict(X), results.report_run(job, fitted, X, training=False)
    if output or not as_json:
        targets = predictions.reshape(len(predictions), -1).T.tolist()
        columns = [(f"prediction{index + 1 if len(targets) > 1 else ''}", cells) for index, cells in enumerate(targets)]
        for key, title in ("scores", "score"), ("probabilities", "probability"):
            columns += [(f"{title} {label}", values.tolist()) for label, values in extras.get(key, {}).items()]
        write_table(kept + columns, output)
    if as_json:
        print_json({"predictions": predictions, **extras, "kept": dict(kept), **usage})


@click.command()
@takes_job(*READING, *ENCODING, KERNEL, NOISE_REPORT)
@click.option("-o", "--output", type=OutputFile(), help="Write the matrix here, as CSV, .parquet or .npy.")
@as_json
def kernel(job: Job, output: Path | None, as_json: bool) -> None:
    """Write the Gram matrix of the rows of DATA, as CSV."""
    from qkern.cli import models, results
    from qkern.learn.kernel_setup import fitted_kernel

    job, data = models.load_job(job, needs_target=False)
    X = models.prepared(job, data.X)
    fitted = fitted_kernel(models.make_quantum(job, data), X)
    matrix = fitted(X)
    result = results.describe(job, data, fitted) | results.report_run(job, fitted, X)
    note(results.headline(result).replace("\n", "; "))
    if output or not as_json:
        write_table([(str(index), column) for index, column in enumerate(matrix.T)], output, header=False)
    if as_json:
        print_json(result if output else {**result, "matrix": matrix})


@click.command()
@takes_job(*READING, *ENCODING, NOISE_REPORT)
@click.option("--fit-on", metavar="DATA", help="The table that fixes the scaling and the map, if not DATA itself.")
@click.option("--errors", is_flag=True, help="Add a column with the standard errors of each feature.")
@keep
@click.option("-o", "--output", type=OutputFile(), help="Write here, as CSV, .parquet or .npy.")
@as_json
def features(
    job: Job, fit_on: str | None, errors: bool, keep: tuple[str, ...], output: Path | None, as_json: bool
) -> None:
    """Write the quantum features of each row of DATA, as CSV.

    Features of two tables can be compared only if both are fitted on one, so give a test set --fit-on TRAINING.
    """
    from sklearn.pipeline import Pipeline

    from qkern.cli import models, results
    from qkern.io.tables.sources import open_table

    if keep and output and output.suffix.lower() == ".npy":
        raise click.UsageError("a .npy file holds only numbers, so it takes no --keep")
    table = open_table(job.data, job.reading)
    table = table.without_empty_rows() if job.rows and not fit_on else table
    training = replace(job, kernel="features", data=fit_on or job.data)
    job, data = models.load_job(training, needs_target=False, table=None if fit_on else table)
    transformer = models.adapted(models.make_quantum(job, data), models.prepared(job, data.X))
    model = Pipeline([*models.preparation(job, data.X), ("features", transformer)]).fit(data.X)
    X = results.model_input(model, table, job) if fit_on or len(table.empty_rows) else data.X
    kept = [(name, [cells[row] for row in X.index]) for name, cells in _kept(table, keep)]
    found = transformer.estimate(X if job.searches else model[:-1].transform(X))
    names = transformer.get_feature_names_out().tolist()
    result = results.describe(job, data, transformer) | {"data": table.source, "rows": len(X), "names": names}
    result |= results.report_run(job, model, X)
    note(results.headline(result).replace("\n", "; "))
    if output or not as_json:
        error_columns = zip([f"{name} error" for name in names], found.errors.T, strict=True) if errors else ()
        write_table([*kept, *zip(names, found.values.T, strict=True), *error_columns], output)
    if as_json:
        print_json(result if output else {**result, "values": found.values, "errors": found.errors, "kept": dict(kept)})


@click.command()
@takes_job(*READING, *ENCODING, *LEARNER)
@click.option("--no-target", is_flag=True, help="Assume no target, as `kernel` and `features` do.")
@as_json
def plan(job: Job, no_target: bool, as_json: bool) -> None:
    """Show what `fit` would run and cost, and the cheapest method. Nothing is run."""
    from qkern.cli import models, planning

    result = planning.plan(*models.load_job(job, needs_target=not no_target))
    (print_json if as_json else planning.print_plan)(result)


def _kept(table: Any, names: tuple[str, ...]) -> list[tuple[str, Any]]:
    return [(table.names[index], table.columns[index].text.to_pylist()) for index in map(table.require, names)]
