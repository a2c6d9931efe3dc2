"""The commands that take DATA. Each imports what it needs when it runs, so that help and errors come at once."""

from pathlib import Path
from typing import Any

import click

from qkern.cli.options import KERNEL, LANDMARKS, LEARNER, READING, RUNNING, Job, OutputFile, as_json, takes_job
from qkern.cli.output import note, print_json, write_csv, write_matrix


@click.command()
@takes_job(*READING, *KERNEL, *LEARNER, *LANDMARKS, *RUNNING)
@click.option("--folds", type=click.IntRange(1), help="5 when exact. Otherwise 1, which holds out a quarter.")
@click.option("--report", type=OutputFile(), help="Also diagnose the kernel, and write the findings as an HTML page.")
@as_json
def evaluate(job: Job, folds: int | None, report: Path | None, as_json: bool) -> None:
    """Score a quantum SVM beside an RBF baseline."""
    from qkern.cli import evaluation, models

    job, data = models.load_job(job, needs_target=True)
    kernel = models.make_kernel(job, data)
    result = evaluation.evaluate(job, data, kernel, folds)
    if not as_json:
        evaluation.print_evaluation(result)
    if report:
        result["diagnosis"] = evaluation.write_report(job, data, kernel, report)
    if as_json:
        print_json(result)
    elif report:
        click.echo(f"\n{result['diagnosis']['verdict']}")


@click.command()
@takes_job(*READING, *KERNEL, *LEARNER, *LANDMARKS, *RUNNING)
@click.option("-o", "--output", type=OutputFile(), required=True, metavar="MODEL", help="The model file to write.")
@as_json
def fit(job: Job, output: Path, as_json: bool) -> None:
    """Train on all of DATA and save the model."""
    import pandas as pd
    from sklearn.pipeline import Pipeline

    from qkern import save
    from qkern.cli import models

    job, data = models.load_job(job, needs_target=True)
    learner = models.quantum_steps(job, data, data.y, models.make_kernel(job, data))
    model = Pipeline(models.preparation(job, data, len(data.X)) + learner)
    save(model.fit(pd.DataFrame(data.X, columns=data.names), data.y), output)
    kernels = models.kernels_in(model)
    result = {**models.describe(job, data, kernels[0]), "model": str(output), "usage": models.report_usage(kernels)}
    if as_json:
        print_json(result)
    else:
        click.echo(f"{models.headline(result)}\nsaved {output}")


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@takes_job(*READING, *RUNNING)
@click.option("--keep", metavar="COLUMN", multiple=True, help="Copy a column, such as an ID. May be repeated.")
@click.option("-o", "--output", type=OutputFile(), help="Write the CSV here instead of to standard output.")
@as_json
def predict(job: Job, model: Path, keep: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Predict each row of DATA with a saved model, as CSV."""
    from qkern import load
    from qkern.cli import models
    from qkern.cli.data.dataset import features_for
    from qkern.cli.data.files import open_table

    fitted = load(model, backend=job.backend, max_shots=job.max_shots, journal=job.journal)
    if not hasattr(fitted, "n_features_in_") or not hasattr(fitted, "predict"):
        raise ValueError(f"{model} holds a {type(fitted).__name__}, not a fitted model that predicts from a table")
    table = open_table(job.data, job.reading)
    columns = [(table.names[index], table.columns[index].text.to_pylist()) for index in map(table.require, keep)]
    names = list(getattr(fitted, "feature_names_in_", ())) or None
    X: Any = features_for(table, job, names, fitted.n_features_in_)
    if names:
        import pandas as pd

        X = pd.DataFrame(X, columns=names)
    predictions = fitted.predict(X)
    usage = models.report_usage(models.kernels_in(fitted))
    if output or not as_json:
        targets = predictions.reshape(len(X), -1).T.tolist()
        results = [(f"prediction{index + 1 if len(targets) > 1 else ''}", cells) for index, cells in enumerate(targets)]
        write_csv(zip(*([name, *cells] for name, cells in columns + results), strict=True), output)
    if as_json:
        print_json({"predictions": predictions, "kept": dict(columns), "usage": usage})


@click.command()
@takes_job(*READING, *KERNEL, *RUNNING)
@click.option("-o", "--output", type=OutputFile(), help="Write the matrix here, as .npy if the name ends so.")
@as_json
def kernel(job: Job, output: Path | None, as_json: bool) -> None:
    """Write the Gram matrix of the rows of DATA, as CSV."""
    from qkern.cli import models
    from qkern.learn.base import fitted_kernel

    job, data = models.load_job(job, needs_target=False)
    X = models.prepared(job, data)
    fitted = fitted_kernel(models.make_kernel(job, data), X)
    matrix = fitted(X)
    result = {**models.describe(job, data, fitted), "usage": models.report_usage([fitted])}
    note(models.headline(result).replace("\n", "; "))
    if output or not as_json:
        write_matrix(matrix, output)
    if as_json:
        print_json(result if output else {**result, "matrix": matrix})


@click.command()
@takes_job(*READING, *KERNEL, *LANDMARKS, *RUNNING)
@as_json
def plan(job: Job, as_json: bool) -> None:
    """Show what fitting would run and cost, and the cheapest method. Nothing is run."""
    from qkern.cli import models, planning

    result = planning.plan(*models.load_job(job, needs_target=False))
    (print_json if as_json else planning.print_plan)(result)
