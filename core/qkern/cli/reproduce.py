"""The command that reruns the published studies."""

import re
from importlib import import_module
from pathlib import Path

import click

from qkern.cli.options import as_json
from qkern.cli.output import note, print_json, write_csv


@click.command()
@click.argument("name", type=click.Choice(["grover", "table1", "devices"]))
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="[default: qkern-NAME]")
@click.option("--quick", is_flag=True, help="Fewer seeds and smaller sizes.")
@as_json
def reproduce(name: str, output: Path | None, quick: bool, as_json: bool) -> None:
    """Rerun a study. Its tables are printed, and saved with its figures in a folder."""
    folder = output or Path(f"qkern-{name}")
    folder.mkdir(parents=True, exist_ok=True)
    results = import_module(f"qkern.studies.{name}").run(folder, quick=quick)
    tables = {title: table.reset_index(drop=not any(table.index.names)) for title, table in results.items()}
    for title, table in tables.items():
        stem = re.sub(r"\W+", "-", title.lower()).strip("-")[:100]
        write_csv([table.columns, *table.astype(object).fillna("").itertuples(index=False)], folder / f"{stem}.csv")
    if as_json:
        print_json({title: table.to_dict("records") for title, table in tables.items()})
    else:
        for title, table in tables.items():
            click.echo(f"{title}\n{table.to_string(index=False, float_format='{:.4g}'.format, na_rep='')}\n")
    note(f"the tables and figures are in {folder}")
