"""What a job would run, beside the other ways to do it."""

from dataclasses import asdict, replace
from typing import Any

import click

from qkern.backend import BackendError
from qkern.cli import models, results
from qkern.cli.options import Job
from qkern.cli.output import print_table
from qkern.io.tables.dataset import Dataset
from qkern.learn.nystroem import QNystroem
from qkern.runtime import Plan

_METHODS = ("fidelity", "projected", "randomized", "nystroem")
_COLUMNS = {"circuits": ",d", "shots": ",d", "jobs": ",d", "price": ",.2f", "qpu_seconds": ",.1f"}
_COSTS = ("price", "qpu_seconds", "shots", "circuits")  # in the order in which they decide what is cheapest


def plan(job: Job, data: Dataset) -> dict[str, Any]:
    """The plan of the job's training matrix, and of each other method that can do it."""
    if job.kernel == "interval":
        raise ValueError("a search repeats until its answer is checked, so its cost is not known in advance")
    X, asked = models.prepared(job, data.X), "nystroem" if job.landmarks else job.kernel
    own, plans, refusals = models.make_quantum(job, data), dict[str, Plan](), {}
    for method in dict.fromkeys([asked, *_METHODS]):
        # Landmarks approximate the job's own kernel, if it has one.
        kind = method if method != "nystroem" else job.kernel if job.kernel in _METHODS else "fidelity"
        observables = job.observables if kind in ("projected", "features") else None
        try:
            kernel = models.make_quantum(replace(job, kernel=kind, observables=observables), data)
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
        **results.describe(job, data, models.adapted(own, X)),
        "method": asked,
        "methods": {method: asdict(found) for method, found in plans.items()},
        "refused": refusals,
        "cheapest": min(plans, key=lambda method: [getattr(plans[method], cost) or 0 for cost in _COSTS]),
    }


def print_plan(result: dict[str, Any]) -> None:
    """The result of ``plan`` for a reader."""
    click.echo(f"{results.headline(result)}\n\n{Plan(**result['methods'][result['method']])}\n")
    plans = result["methods"]
    columns = {name: form for name, form in _COLUMNS.items() if all(each[name] is not None for each in plans.values())}
    rows = [["method", *(name.replace("_", " ") for name in columns), ""]]
    for method, found in plans.items():
        mark = "cheapest" if method == result["cheapest"] else ""
        rows.append([method, *(format(found[name], form) for name, form in columns.items()), mark])
    print_table(rows)
    for method, reason in result["refused"].items():
        click.echo(f"{method} cannot do this job: {reason}")
