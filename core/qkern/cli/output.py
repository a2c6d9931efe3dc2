"""What the commands write: results on standard output, notes and progress on standard error."""

import csv
import json
import logging
import re
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import click

from qkern.io.files import atomic_write

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[-+]+|[-+][\d.,]+([eE][-+]?\d+)?")


def note(message: str) -> None:
    """Tell the user something that is not part of the result."""
    click.echo(f"note: {message}", err=True)


@contextmanager
def library_notes() -> Iterator[None]:
    """Show warnings, and what the table readers log, as notes."""
    logger, handler = logging.getLogger("qkern.io.tables"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("note: %(message)s"))
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(str(message))
            yield
    finally:
        logger.removeHandler(handler)


def print_json(data: Any) -> None:
    """Print strict JSON, in which arrays are lists, and NaN and infinity are ``null``."""
    plain = json.loads(json.dumps(data, default=lambda array: array.tolist()), parse_constant=lambda _: None)
    click.echo(json.dumps(plain, indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def write_table(columns: Sequence[tuple[str, Any]], path: Path | None, *, header: bool = True) -> None:
    """Write named columns as CSV that reads back exactly, or as Parquet or the bare numbers if the suffix says so."""
    import numpy as np

    names, cells = zip(*columns, strict=True)
    suffix = path.suffix.lower() if path else ""
    with _binary_output(path) as stream:
        if suffix == ".npy":
            np.save(stream, np.column_stack(cells))
        elif suffix in (".parquet", ".pq"):
            from pyarrow import array, parquet, table

            parquet.write_table(table(list(map(array, cells)), names=names), stream)
        elif all(isinstance(column, np.ndarray) and column.dtype.kind == "f" for column in cells):
            from pyarrow import csv as arrow_csv
            from pyarrow import table

            options = arrow_csv.WriteOptions(include_header=header, batch_size=256)
            arrow_csv.write_csv(table(list(cells), names=_as_text(names)), stream, options)
        else:
            rows = zip(*(_as_text(np.asarray(column, dtype=object).tolist()) for column in cells), strict=True)
            # The writer quotes a cell that holds a character of its line ending, so that must have both CR and LF.
            lines = SimpleNamespace(write=lambda line: stream.write(line.removesuffix("\r\n").encode() + b"\n"))
            csv.writer(lines).writerows([_as_text(names), *rows])


def _as_text(cells: Sequence[Any]) -> list[Any]:
    """The cells, with an apostrophe before any text that a spreadsheet would run as a formula."""
    texts = (cell for cell in set(cells) if isinstance(cell, str))
    escaped = {text: f"'{text}" for text in texts if _FORMULA.match(text) and not _HARMLESS.fullmatch(text)}
    return list(map(escaped.get, cells, cells))


def show_noise_report(report: Any) -> dict[str, Any]:
    """Print a ``NoiseReport`` beside the notes, and return its tables for a JSON result."""
    if report is None:
        note("there is no noise report, as nothing was mitigated")
        return {"noise_report": None}
    click.echo(f"\n{report}\n", err=True)
    return {"noise_report": {name: getattr(report, name).to_dict("list") for name in ("references", "drift", "qubits")}}


def write_text(text: str, path: Path | None) -> None:
    """Write UTF-8 to a file or standard output."""
    with _binary_output(path) as stream:
        stream.write(text.encode())


@contextmanager
def _binary_output(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that appears only when it is complete."""
    with atomic_write(path) if path else nullcontext(sys.stdout.buffer) as stream:
        yield stream
        stream.flush()


class Progress:
    """Shows work that outlasts a second or two: on one line in a terminal, and now and then in a log."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._due = 0.0
        self._shown = False

    def __call__(self, task: str, done: int, total: int) -> None:
        self._due = self._due or time.monotonic() + 2
        if done >= total:
            self.clear()
        elif time.monotonic() >= self._due:
            self.clear()
            click.echo(f"{task}: {done:,} of {total:,} ({done / total:.0%})", nl=not self._live, err=True)
            self._due, self._shown = time.monotonic() + (0.1 if self._live else 5), self._live

    def clear(self) -> None:
        """Take the line off the terminal."""
        if self._shown:
            click.echo("\r\033[K", nl=False, err=True)
            self._shown = False
