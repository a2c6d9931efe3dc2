"""The options that several commands share, each declared once and gathered into one value."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from qkern.cli.output import note, print_json
from qkern.io.files import check_writable
from qkern.io.tables import Reading

Command = Callable[..., None]
Option = Callable[[Command], Command]
_POSITIVE = click.FloatRange(0, min_open=True)
_COUNT = click.IntRange(1)
_KERNELS = ["fidelity", "projected", "randomized"]
_MOST_QUBITS = 100_000
_TERM = re.compile(r"\s*([-+]?)\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)?[\s*]*((?:[IXYZ]\d+[\s*]*)+|I)\s*")


@dataclass(frozen=True)
class Job:
    """DATA, how to read it, the model to use and how to run it. An option that a command lacks keeps its default."""

    data: str
    reading: Reading
    running: dict[str, Any]
    """The ``RunOptions`` that were given."""
    noise_report: bool = False
    rows: int | None = None
    width: int | None = None
    """The number of qubits to reduce the features to."""
    scale: bool | None = None
    feature_map: str | None = None
    reps: int | None = None
    entanglement: str | None = None
    bandwidth: float | None = None
    pattern: str | None = None
    interval: int | None = None
    observables: Any = None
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


def _repeatable(*names: str, help: str, metavar: str = "COLUMN", **settings: Any) -> Option:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} May be repeated.", **settings)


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


def qubit_list(text: str) -> list[int]:
    """Numbers and inclusive ranges, such as ``3,5,10-20``, in the order given."""
    qubits: list[int] = []
    for part in text.removesuffix(",").split(","):
        ends = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < _MOST_QUBITS:
            raise click.BadParameter(f"{text!r} is not a list of qubits such as 3,5,10-20")
        qubits += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return qubits


def _qubits_or_count(text: str) -> list[int] | int:
    return _COUNT(text) if text.isdigit() else qubit_list(text)


def _switch(text: str) -> Any:
    return "auto" if text.lower() == "auto" else click.BOOL(text)


def _mitigation(text: str) -> Any:
    from qkern.mitigation.methods import METHODS

    return click.Choice([*METHODS, "none"])(text.lower())


def _observables(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    """``local`` or ``pairs`` alone, or a list of weighted sums of Pauli strings, each as a dict."""
    if given in (("local",), ("pairs",)):
        return given[0]
    sums: list[dict[str, float]] = []
    for text in given:
        if not (terms := _TERM.findall(text)) or _TERM.sub("", text) or not all(sign for sign, _, _ in terms[1:]):
            raise click.BadParameter(f"give local alone, pairs alone, or a sum such as 'Z0 Z1 - 0.5 X2', not {text!r}")
        sums.append(weights := dict[str, float]())
        for sign, size, string in terms:
            weights[string.strip()] = weights.get(string.strip(), 0) + float(sign + (size or "1"))
    return sums or None


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
keep = _repeatable("--keep", help="Copy a column, such as an ID, to the output.")
_OBSERVABLE_HELP = "local, pairs, or a sum of Pauli strings such as 'Z0 Z1 - 0.5 X2'."
observables = _repeatable("--observable", "observables", callback=_observables, metavar="TEXT", help=_OBSERVABLE_HELP)

PARSING = [
    _repeatable("--drop", help="Leave a column out."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a file leaves it open."),
    click.option("--encoding", default="utf-8", show_default=True, help="The encoding of a text file."),
    click.option("--header-line", type=click.IntRange(0), help="The line with the column names; 0 for none."),
    click.option("--sheet", help="The sheet of a workbook."),
]
READING = [click.argument("data"), *PARSING]
ENCODING = [
    click.option("--target", metavar="COLUMN", help="The column to predict; it is never a feature."),
    _repeatable("--feature", "features", help="Use only these columns."),
    _repeatable("--category", help="Read a column of numbers as categories."),
    click.option("--rows", type=click.IntRange(2), help="Use a random sample of this many rows."),
    click.option("--scale/--no-scale", default=None, help="Standardise the features first.  [default: scale]"),
    click.option("--map", "feature_map", type=str.lower, metavar="NAME", help="auto (the default), zz, z, iqp, ..."),
    click.option("--reps", type=_COUNT, help="The repetitions of the map."),
    click.option("--entanglement", metavar="NAME", help="The map's pairs: linear, circular, full, ... or a device."),
    click.option("--bandwidth", type=_POSITIVE, help="The factor on the features."),
    click.option("--pattern", metavar="TEXT", help="What --map pattern looks for in each text."),
    click.option("--interval", type=_COUNT, help="For --map grover or pattern: how far apart similar positions lie."),
    observables,
    click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Fixes splits and simulated shots."),
]
_kernel = partial(click.option, "--kernel", default="fidelity", show_default=True)
KERNEL = _kernel(type=click.Choice(_KERNELS))
LEARNER = [
    _kernel(type=click.Choice([*_KERNELS, "features", "interval"])),
    click.option("--landmarks", type=_COUNT, help="Approximate the kernel from this many rows (Nystroem)."),
    click.option("--task", type=click.Choice(["classification", "regression"]), help="By default, from the target."),
    click.option("-C", "--C", "penalty", type=_POSITIVE, default=1.0, show_default=True, help="The SVM's penalty."),
    click.option("--balance/--no-balance", default=True, help="Weigh classes equally.  [default: balance]"),
]
NOISE_REPORT = click.option("--noise-report", is_flag=True, help="Report how noisy the run was, at no further cost.")

_SWITCH = {"type": _switch, "metavar": "[auto|on|off]", "is_flag": False, "flag_value": "on"}  # on, if no value follows
_RUN_OPTIONS: dict[str, dict[str, Any]] = {
    "backend": {"metavar": "NAME", "help": "local (the default), ibm:melbourne, ...; see `qkern backends`."},
    "shots": {"type": _COUNT, "help": "For each circuit or entry. By default exact where possible, else 1,024."},
    "twirl": {**_SWITCH, "help": "Send circuits in random Pauli frames. auto does so on noisy back ends."},
    "mitigation": {
        "type": _mitigation,
        "metavar": "NAME",
        "help": "How noisy counts are read: auto, zne, ... or none.",
    },
    "pack": {**_SWITCH, "help": "Run circuits side by side. auto does so on devices and their snapshots."},
    "exclude_qubits": {"type": qubit_list, "metavar": "LIST", "help": "Physical qubits to avoid, such as 3,5,10-20."},
    "journal": {"type": OutputFile(), "help": "A file that keeps measured counts between runs."},
    "trial": {"metavar": "LABEL", "help": "A new label asks for a fresh measurement."},
    "max_shots": {"type": click.IntRange(0), "help": "A hard budget. A paid device needs one of the three."},
    "max_cost": {"type": click.FloatRange(0), "metavar": "USD", "help": "A hard budget in dollars."},
    "max_seconds": {"type": click.FloatRange(0), "help": "A hard budget in seconds of device time."},
}
_DETACH = click.option("--detach", is_flag=True, help="Do not wait for a device. Repeat the command for the result.")


def takes_job(*options: Option) -> Option:
    """Add these options and the run options to a command, which receives them as its first argument, a ``Job``."""
    choice = "The only physical qubits to use, such as 3,5,10-20."
    if ENCODING[0] in options:
        reduce = "A single number N instead reduces the features to N by PCA."
        qubits = _repeatable("--qubits", type=_qubits_or_count, metavar="N|LIST", help=f"{choice} {reduce}")
    else:
        qubits = _repeatable("--qubits", type=qubit_list, metavar="LIST", help=choice)
    running = [click.option(f"--{name.replace('_', '-')}", **settings) for name, settings in _RUN_OPTIONS.items()]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathered(detach: bool, **given: Any) -> None:
            _refuse_overwriting_input(given)
            job = _take_job(given)
            _detached(command, job, given) if detach else command(job, **given)

        result: Command = gathered
        for option in reversed([*options, qubits, *running, _DETACH]):
            result = option(result)
        return result

    return decorate


def _detached(command: Command, job: Job, given: dict[str, Any]) -> None:
    """Run a command as far as it gets without waiting. Its repetitions share one budget, whatever its limits."""
    from qkern import Account, Submission
    from qkern.runtime.hashing import digest
    from qkern.runtime.session import shared_account

    account, running = Account(), {name: value for name, value in job.running.items() if not name.startswith("max_")}
    account.name = digest(Path.cwd(), replace(job, running=running), given)
    token = shared_account.set(account)
    try:
        if not Submission(partial(command, job, **given)).is_done:
            if given.get("as_json"):
                print_json({"status": "pending"})
            note("the jobs are queued. `qkern jobs --refresh` shows their state; repeat this command for the result")
    finally:
        shared_account.reset(token)


def _take_job(given: dict[str, Any]) -> Job:
    """The job, whose values are removed from ``given``."""

    def taken(names: Iterable[str]) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    running = {name: value for name, value in taken(_RUN_OPTIONS).items() if value is not None}
    if running.get("mitigation") == "none":
        running["mitigation"] = None
    for choice in given.pop("qubits"):
        if isinstance(choice, int):
            given["width"] = choice
        else:
            running["qubits"] = running.get("qubits", []) + choice
    return Job(reading=Reading(**taken(Reading._fields)), running=running, **taken(f.name for f in fields(Job)))


def _refuse_overwriting_input(given: dict[str, Any]) -> None:
    inputs = {"data": "data", "fit_on": "data", "model": "model", "journal": "journal", "circuit": "circuit"}
    for output in filter(None, map(given.get, ("output", "report", "plot"))):
        for name, kind in inputs.items():
            if given.get(name) and Path(given[name]).resolve() == output.resolve():
                raise click.UsageError(f"the output would overwrite the {kind} file {output}")
