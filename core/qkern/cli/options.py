"""The options that several commands share, gathered into one value."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from qkern.io.files import check_writable
from qkern.io.tables import Reading

Command = Callable[..., None]
_POSITIVE = click.FloatRange(0, min_open=True)
_COUNT = click.IntRange(1)


@dataclass(frozen=True)
class Job:
    """DATA, how to read it, and the model to use. An option that a command lacks keeps its default."""

    data: str
    reading: Reading
    running: dict[str, Any]
    """The run options that were given, under their names in Python."""
    rows: int | None = None
    qubits: int | None = None
    scale: bool | None = None
    feature_map: str | None = None
    reps: int | None = None
    entanglement: str | None = None
    bandwidth: float | None = None
    pattern: str | None = None
    interval: int | None = None
    kernel: str = "fidelity"
    penalty: float = 1.0
    balance: bool = True
    probability: bool = False
    landmarks: int | None = None
    seed: int = 0

    @property
    def searches(self) -> bool:
        """Whether samples are texts or indicator rows, in which a circuit searches for a position."""
        return self.feature_map in ("grover", "pattern")


class OutputFile(click.Path):
    """A file to write, checked before any work is done."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-":
            self.fail("give a file name; without this option, results go to standard output", param, ctx)
        path = Path(str(super().convert(value, param, ctx)))
        try:
            check_writable(path)
        except OSError as error:
            self.fail(str(error), param, ctx)
        return path


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")

READING = [
    click.argument("data"),
    click.option("--drop", metavar="COLUMN", multiple=True, help="Leave a column out. May be repeated."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a file leaves it open."),
    click.option("--encoding", default="utf-8", show_default=True, help="The encoding of a text file."),
    click.option("--header-line", type=click.IntRange(0), help="The line with the column names; 0 for none."),
    click.option("--sheet", help="The sheet of a workbook."),
]
KERNEL = [
    click.option("--target", metavar="COLUMN", help="The column to predict; it is never a feature."),
    click.option("--feature", "features", metavar="COLUMN", multiple=True, help="Use only these. May be repeated."),
    click.option("--category", metavar="COLUMN", multiple=True, help="Read as categories. May be repeated."),
    click.option("--rows", type=click.IntRange(2), help="Use a random sample of this many rows."),
    click.option("--qubits", type=_COUNT, help="Reduce the features to this many by PCA. By default all are used."),
    click.option("--scale/--no-scale", default=None, help="Standardise the features first.  [default: scale]"),
    click.option("--map", "feature_map", type=str.lower, metavar="NAME", help="auto (the default), zz, z, iqp, ..."),
    click.option("--reps", type=_COUNT, help="The repetitions of the map."),
    click.option("--entanglement", metavar="NAME", help="The map's pairs: linear, circular, full, ... or a device."),
    click.option("--bandwidth", type=_POSITIVE, help="The factor on the features."),
    click.option("--pattern", metavar="TEXT", help="What --map pattern looks for in each text."),
    click.option(
        "--interval", type=_COUNT, help="For --map grover or pattern: the distance at which positions differ."
    ),
    click.option(
        "--kernel", type=click.Choice(["fidelity", "projected", "randomized", "interval"]), default="fidelity"
    ),
    click.option("--shots", type=_COUNT, help="Per entry. By default exact where possible, else 1,024."),
    click.option("--trial", metavar="LABEL", help="A new label asks for a fresh measurement."),
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes splits and simulated shots."),
]
LEARNER = [
    click.option("--task", type=click.Choice(["classification", "regression"]), help="By default, from the target."),
    click.option("-C", "--C", "penalty", type=_POSITIVE, default=1.0, show_default=True, help="The SVM's penalty."),
    click.option(
        "--balance/--no-balance", default=True, help="Weigh each class equally, however rare.  [default: balance]"
    ),
]
LANDMARKS = [click.option("--landmarks", type=_COUNT, help="Approximate the kernel from this many rows (Nystroem).")]
RUNNING = [
    click.option("--backend", metavar="NAME", help="local (the default), ibm:melbourne, ...; see `qkern backends`."),
    click.option("--max-shots", type=click.IntRange(0), help="A hard budget, which paid devices require."),
    click.option("--journal", type=OutputFile(), help="A file that keeps measured counts between runs."),
]
_RUN_OPTIONS = ("backend", "shots", "trial", "max_shots", "journal")


def takes_job(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Add the options to a command, which receives them as its first argument, a ``Job``."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(**given: Any) -> None:
            _refuse_overwriting_input(given)

            def taken(names: Iterable[str]) -> dict[str, Any]:
                return {name: given.pop(name) for name in names if name in given}

            running = {name: value for name, value in taken(_RUN_OPTIONS).items() if value is not None}
            job = Job(reading=Reading(**taken(Reading._fields)), running=running, **taken(f.name for f in fields(Job)))
            command(job, **given)

        result: Command = gathered
        for option in reversed(options):
            result = option(result)
        return result

    return decorate


def _refuse_overwriting_input(given: dict[str, Any]) -> None:
    for output in filter(None, map(given.get, ("output", "report"))):
        for name in "data", "model", "journal":
            if given.get(name) and Path(given[name]).resolve() == output.resolve():
                raise click.UsageError(f"the output would overwrite the {name} file {output}")
