"""What a job would run, beside the other ways to do it."""

from dataclasses import asdict, replace
from typing import Any

import click

from qkern.backend import BackendError
from qkern.cli import models
from qkern.cli.options import Job
from qkern.cli.output import print_table
from qkern.cli.preparation import prepared
from qkern.io.tables.dataset import Dataset
from qkern.learn.nystroem import QNystroem
from qkern.runtime import Plan

_METHODS = ("fidelity", "projected", "randomized", "nystroem")


def plan(job: Job, data: Dataset) -> dict[str, Any]:
    """The plan of the job's training matrix, and of each other method that can do it."""
    if job.kernel == "interval":
        raise ValueError("a search repeats until its answer is checked, so its cost is not known in advance")
    X = prepared(job, data.X)
    asked = "nystroem" if job.landmarks else job.kernel
    plans: dict[str, Plan] = {}
    refusals = {}
    for method in asked, *(other for other in _METHODS if other != asked):
        try:
            kernel = models.make_quantum(job if method == asked else _with_method(job, method), data)
            if method == "nystroem":
                plans[method] = QNystroem(kernel, n_components=job.landmarks or 100, random_state=job.seed).plan(X)
            else:
                plans[method] = models.adapted(kernel, X).plan(X)
        except (BackendError, ValueError) as error:
            if method == asked:
                raise
            refusals[method] = str(error)
    return {
        **asdict(plans[asked]),
        "physical_qubits": plans[asked].qubits,
        **models.describe(job, data, models.adapted(models.make_quantum(job, data), X)),
        "method": asked,
        "methods": {method: asdict(found) for method, found in plans.items()},
        "refused": refusals,
        "cheapest": min(plans, key=lambda method: _cost(plans[method])),
    }


def _with_method(job: Job, method: str) -> Job:
    if method == "nystroem":
        return job if job.kernel in _METHODS else _with_method(job, "fidelity")
    return replace(job, kernel=method, observables=job.observables if method == "projected" else None)


def print_plan(result: dict[str, Any]) -> None:
    """The result of ``plan`` for a reader."""
    click.echo(f"{models.headline(result)}\n\n{Plan(**result['methods'][result['method']])}\n")
    columns = {"circuits": ",d", "shots": ",d", "jobs": ",d", "price": ",.2f", "qpu_seconds": ",.1f"}
    columns = {
        name: form for name, form in columns.items() if all(p[name] is not None for p in result["methods"].values())
    }
    rows = [["method", *(name.replace("_", " ") for name in columns), ""]]
    for method, found in result["methods"].items():
        mark = "cheapest" if method == result["cheapest"] else ""
        rows.append([method, *(format(found[name], form) for name, form in columns.items()), mark])
    print_table(rows)
    for method, reason in result["refused"].items():
        click.echo(f"{method} cannot do this job: {reason}")


def _cost(found: Plan) -> tuple[float, ...]:
    return found.price or 0, found.qpu_seconds or 0, found.shots, found.circuits
