"""The command that runs an OpenQASM circuit."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import qkern
from qkern.cli import options
from qkern.cli.options import Job, OutputFile, qubit_list, takes_job
from qkern.cli.output import note, print_json, print_table, show_noise_report, write_table
from qkern.io.files import atomic_write


@click.command()
@click.argument("circuit", metavar="FILE", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@takes_job(click.argument("data", required=False), *options.PARSING, options.observables, options.NOISE_REPORT)
@click.option("--seed", "random_state", type=click.IntRange(0), help="Fixes simulated shots.")
@click.option("--measure", type=qubit_list, metavar="LIST", help="The qubits to read, in order, if not those of FILE.")
@click.option("--optimize", is_flag=True, help="Let the compiler merge, cancel and resynthesise gates.")
@click.option("--plan", is_flag=True, help="Show what would run and its cost, and run nothing.")
@click.option("--plot", type=OutputFile(), help="Draw a histogram of the counts, as .png, .svg or .pdf.")
@click.option("-o", "--output", type=OutputFile(), help="Also write every result here, as CSV or .parquet.")
@options.as_json
def run(
    job: Job,
    circuit: str,
    random_state: int | None,
    measure: list[int] | None,
    optimize: bool,
    plan: bool,
    plot: Path | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Run an OpenQASM 2 or 3 circuit, once for each row of DATA, and print its counts or expectations.

    The first character of an outcome is the first classical bit. Columns of DATA are matched to the circuit's inputs
    by name or, if none has such a name, by position.
    """
    if job.observables and (measure or plot):
        raise click.UsageError("--measure and --plot are for counts, so they do not go with --observable")
    if job.noise_report and not job.observables:
        raise click.UsageError("counts are given as measured, so --noise-report needs --observable")
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("the name after --plot must end in .png, .svg or .pdf")
    if output and output.suffix.lower() == ".npy":
        raise click.UsageError("the results have text in them, so write them as CSV or .parquet")
    from qkern.foreign import read_runnable

    with click.open_file(circuit, encoding="utf-8-sig") as file:
        source = read_runnable(file.read())
    X = _rows(source.names, circuit, job)
    settings = {**job.running, "random_state": random_state, "optimize": optimize}
    if plan:
        planned = qkern.plan(source, job.observables, X, measure=measure, **settings)
        print_json(asdict(planned)) if as_json else click.echo(planned)
    elif job.observables:
        found = qkern.expectations(source, job.observables, X, **settings)
        _show_expectations(job, source.circuit, found, output, as_json)
    else:
        counts = qkern.run(source, X, measure=measure, **settings)
        _show_counts(counts, list(measure or source.measured or range(counts.num_bits)), output, as_json)
        if plot:
            _draw(counts, plot)


def _rows(names: Sequence[str], path: str, job: Job) -> Any:
    """The values of the circuit's inputs."""
    if job.data is None and not names:
        return None
    from qkern.io.tables.dataset import features_for
    from qkern.io.tables.sources import open_table
    from qkern.io.tables.table import listed

    if job.data is None:
        raise ValueError(f"{path} has the input(s) {listed(names)}, so it needs DATA with a column for each")
    if not names:
        raise ValueError(f"{path} has no inputs, so it takes no DATA")
    table = open_table(job.data, job.reading).without_empty_rows()
    by_name = any(table.find(name) is not None for name in names)
    X = features_for(table, job.reading, names if by_name else len(names), (), False)
    if not by_name:
        note(f"the columns give {listed(names)}")
    return X


def _show_counts(counts: Any, measured: Any, output: Path | None, as_json: bool) -> None:
    rows = [counts[row] for row in range(len(counts))] if output or as_json else []
    if output:
        records = [(row, *tally) for row, tallies in enumerate(rows) for tally in tallies.items()]
        write_table(list(zip(("row", "outcome", "count"), zip(*records, strict=True), strict=True)), output)
    print_json({"measured": measured, "counts": rows}) if as_json else click.echo(counts)


def _show_expectations(job: Job, circuit: Any, found: Any, output: Path | None, as_json: bool) -> None:
    from qkern.primitives.observables import Observables

    names = Observables.of(job.observables, circuit).names
    header = "row", "observable", "value", "error"
    records = [
        (row, *cells)
        for row, (values, errors) in enumerate(zip(found.values.tolist(), found.errors.tolist(), strict=True))
        for cells in zip(names, values, errors, strict=True)
    ]
    if output:
        write_table(list(zip(header, zip(*records, strict=True), strict=True)), output)
    report = show_noise_report(found.report) if job.noise_report else {}
    if as_json:
        print_json({"observables": names, "values": found.values, "errors": found.errors, "raw": found.raw, **report})
    else:
        print_table([header, *((row, name, f"{value: .6f}", f"{error:.6f}") for row, name, value, error in records)])


def _draw(counts: Any, path: Path) -> None:
    from matplotlib.figure import Figure

    if many := len(counts) > 8:
        note(f"the histogram shows only the first of the {len(counts):,} rows")
    figure = Figure(layout="constrained")
    qkern.plots.plot_histogram(counts[0] if many else counts, ax=figure.subplots())
    with atomic_write(path) as stream:
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=150)
