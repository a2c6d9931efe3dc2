"""The ``qkern`` command, which gathers the others, and ``qkern reproduce``, which reruns a published study."""

import gc
import os
import re
import signal
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from qkern.cli.circuits import run
from qkern.cli.devices import backends, jobs
from qkern.cli.learning import evaluate, features, fit, kernel, plan, predict
from qkern.cli.options import as_json
from qkern.cli.output import Progress, library_notes, note, print_json, write_table
from qkern.io.tables import BUILT_IN
from qkern.progress import watch_progress

_STUDIES = {"grover": "grover:run", "table1": "entangled:table1", "devices": "entangled:devices"}


class _Interrupted(click.ClickException):
    exit_code = 128 + signal.SIGINT


class _Commands(click.Group):
    """Runs a command with progress shown, warnings as notes and any error as one message."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Most of a command's time goes on imports. They make about 350,000 objects, none of which is garbage.
        gc.set_threshold(500_000)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            gc.freeze()

    def invoke(self, ctx: click.Context) -> Any:
        progress = Progress()
        try:
            with library_notes(), watch_progress(progress):
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get("QKERN_TRACEBACK"):
                raise
            failure = _Interrupted if isinstance(error, KeyboardInterrupt) else click.ClickException
            raise failure("\n".join([_message(error), *getattr(error, "__notes__", ())])) from error
        finally:
            progress.clear()


def _message(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, MemoryError):
        return f"out of memory; use fewer rows or columns. {error}"
    if isinstance(error, ValueError | RuntimeError | OSError | ImportError):
        return str(error)
    return f"{type(error).__name__}: {error} (set QKERN_TRACEBACK=1 to see where)"


@click.group(
    cls=_Commands,
    commands=[evaluate, fit, predict, kernel, features, plan, run, backends, jobs],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=f"DATA is a CSV, TSV, .xlsx, Parquet, ARFF, libsvm or .npy file, - for standard input, "
    f"or one of {', '.join(BUILT_IN)}.",
)
@click.version_option(package_name="qkern")
def main() -> None:
    """Quantum kernel machine learning. Start with: qkern evaluate breast-cancer"""


@main.command()
@click.argument("name", type=click.Choice(list(_STUDIES)))
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), help="[default: qkern-NAME]")
@click.option("--quick", is_flag=True, help="Fewer seeds and smaller sizes.")
@as_json
def reproduce(name: str, output: Path | None, quick: bool, as_json: bool) -> None:
    """Rerun a study. Its tables are printed, and saved with its figures in a folder."""
    folder = output or Path(f"qkern-{name}")
    folder.mkdir(parents=True, exist_ok=True)
    results = resolve_name(f"qkern.studies.{_STUDIES[name]}")(folder, quick=quick)
    tables = {title: table.reset_index(drop=not any(table.index.names)) for title, table in results.items()}
    for title, table in tables.items():
        stem = re.sub(r"\W+", "-", title.lower()).strip("-")[:100]
        write_table(list(table.astype(object).fillna("").items()), folder / f"{stem}.csv")
        if not as_json:
            click.echo(f"{title}\n{table.to_string(index=False, float_format='{:.4g}'.format, na_rep='')}\n")
    if as_json:
        print_json({title: table.to_dict("records") for title, table in tables.items()})
    note(f"the tables and figures are in {folder}")
