"""The commands that take DATA. Each imports what it needs when it runs, so that help and errors come at once."""

from pathlib import Path

import click

from qkern.cli.options import KERNEL, LANDMARKS, LEARNER, READING, RUNNING, Job, OutputFile, as_json, takes_job
from qkern.cli.output import note, print_json, write_csv, write_matrix


@click.command()
@takes_job(*READING, *KERNEL, *LEARNER, *LANDMARKS, *RUNNING)
@click.option("--folds", type=click.IntRange(1), help="5 when exact. Otherwise 1, which holds out a quarter.")
@click.option(
    "--metric", metavar="NAME", help="A scikit-learn scorer to lead with.  [default: balanced_accuracy or r2]"
)
@click.option("--report", type=OutputFile(), help="Also diagnose the kernel, and write the findings as an HTML page.")
@as_json
def evaluate(job: Job, folds: int | None, metric: str | None, report: Path | None, as_json: bool) -> None:
    """Score a quantum SVM beside an RBF baseline."""
    from qkern.cli import evaluation, models

    if report and job.searches:
        raise click.UsageError("--report compares kernels of numbers, so it does not take --map grover or pattern")
    job, data = models.load_job(job, needs_target=True)
    quantum = models.make_quantum(job, data)
    result = evaluation.evaluate(job, data, quantum, folds, metric)
    if not as_json:
        evaluation.print_evaluation(result)
    if report:
        result["diagnosis"] = evaluation.write_report(job, data, quantum, metric and result["metric"], report)
    if as_json:
        print_json(result)
    elif report:
        click.echo(f"\n{result['diagnosis']['verdict']}")


@click.command()
@takes_job(*READING, *KERNEL, *LEARNER, *LANDMARKS, *RUNNING)
@click.option("--probabilities", "probability", is_flag=True, help="Also calibrate the probabilities of the classes.")
@click.option("-o", "--output", type=OutputFile(), required=True, metavar="MODEL", help="The model file to write.")
@as_json
def fit(job: Job, output: Path, as_json: bool) -> None:
    """Train on all of DATA and save the model."""
    from sklearn.pipeline import Pipeline

    from qkern import save
    from qkern.cli import models
    from qkern.cli.preparation import preparation

    job, data = models.load_job(job, needs_target=True)
    if job.probability and (job.landmarks or data.regression):
        raise click.UsageError("--probabilities needs a classification task and no --landmarks")
    model = Pipeline(preparation(job, data.X) + models.quantum_steps(job, data, models.make_quantum(job, data)))
    save(model.fit(*data), output)
    clients = models.clients_in(model)
    result = {**models.describe(job, data, clients[0]), "model": str(output), **models.report_usage(job, clients)}
    if as_json:
        print_json(result)
    else:
        click.echo(f"{models.headline(result)}\nsaved {output}")


@click.command()
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@takes_job(*READING, *RUNNING)
@click.option("--keep", metavar="COLUMN", multiple=True, help="Copy a column, such as an ID. May be repeated.")
@click.option("--scores", is_flag=True, help="Add the SVM's decision values, which rank the rows.")
@click.option("--probabilities", is_flag=True, help="Add each class's probability. Needs `fit --probabilities`.")
@click.option("-o", "--output", type=OutputFile(), help="Write the CSV here instead of to standard output.")
@as_json
def predict(
    job: Job, model: Path, keep: tuple[str, ...], scores: bool, probabilities: bool, output: Path | None, as_json: bool
) -> None:
    """Predict each row of DATA with a saved model, as CSV."""
    from qkern import load
    from qkern.cli import models, prediction
    from qkern.io.tables.sources import open_table

    fitted = load(model, **job.running)
    if not hasattr(fitted, "predict"):
        raise ValueError(f"{model} holds a {type(fitted).__name__}, not a fitted model that predicts from a table")
    table = open_table(job.data, job.reading)
    kept = [(table.names[index], table.columns[index].text.to_pylist()) for index in map(table.require, keep)]
    predictions, extras = prediction.outputs(fitted, prediction.model_input(fitted, table, job), scores, probabilities)
    usage = models.report_usage(job, models.clients_in(fitted))
    if output or not as_json:
        targets = predictions.reshape(len(predictions), -1).T.tolist()
        columns = [(f"prediction{index + 1 if len(targets) > 1 else ''}", cells) for index, cells in enumerate(targets)]
        for key, title in ("scores", "score"), ("probabilities", "probability"):
            columns += [(f"{title} {label}", values.tolist()) for label, values in extras.get(key, {}).items()]
        write_csv(zip(*([name, *cells] for name, cells in kept + columns), strict=True), output)
    if as_json:
        print_json({"predictions": predictions, **extras, "kept": dict(kept), **usage})


@click.command()
@takes_job(*READING, *KERNEL, *RUNNING)
@click.option("-o", "--output", type=OutputFile(), help="Write the matrix here, as .npy if the name ends so.")
@as_json
def kernel(job: Job, output: Path | None, as_json: bool) -> None:
    """Write the Gram matrix of the rows of DATA, as CSV."""
    from qkern.cli import models
    from qkern.cli.preparation import prepared
    from qkern.learn.base import fitted_kernel

    job, data = models.load_job(job, needs_target=False)
    X = prepared(job, data.X)
    fitted = fitted_kernel(models.make_quantum(job, data), X)
    matrix = fitted(X)
    result = {**models.describe(job, data, fitted), **models.report_usage(job, [fitted])}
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
