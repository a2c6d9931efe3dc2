"""CSV and other delimited text, spreadsheets, Parquet and ``.npy`` files as tables."""

import csv
import io
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from qkern.cli.data.layout import SAMPLE_ROWS, Row, arrange
from qkern.cli.data.numbers import is_number
from qkern.cli.data.table import DataError, Reading, Table, cell_text, listed, tidy

MAX_TEXT_BYTES = 512 << 20
MAX_CELLS = 500_000_000
_DELIMITERS = "\t;|, "
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def read_table(source: str, reading: Reading) -> Table:
    """The table in a file, chosen by its suffix; ``-`` is delimited text on standard input."""
    suffix = Path(source).suffix.lower()
    if suffix in _SHEETS:
        return arrange(source, _sheet_rows(source, reading.sheet), reading.header_line, None)
    if suffix in (".parquet", ".pq"):
        return _parquet(source)
    return _npy(source) if suffix == ".npy" else _delimited(source, reading)


def _delimited(source: str, reading: Reading) -> Table:
    with sys.stdin.buffer if source == "-" else open(source, "rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    _check_size(source, len(content))
    try:
        text = content.decode(reading.encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{source} is not {reading.encoding} text ({error}). Save it as CSV UTF-8, or name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16"
        ) from None
    # The right separator is the one that yields most numbers. A tie goes against the comma, which may be decimal.
    delimiter = max(_DELIMITERS, key=lambda candidate: _yield(text[:1_000_000], candidate))
    with _as(source, "a table of text"):
        rows = list(_text_rows(text, delimiter, strict=True))
    return arrange(source, rows, reading.header_line, delimiter)


def _text_rows(text: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        yield from _rows((reader.line_num, list(map(str.strip, cells))) for cells in reader)
    except csv.Error as error:
        if strict:
            raise ValueError(f"line {reader.line_num} has a stray or unclosed quote ({error})") from None


def _yield(text: str, delimiter: str) -> tuple[bool, int, bool]:
    rows = [cells for _, cells in islice(_text_rows(text, delimiter, strict=False), SAMPLE_ROWS)]
    numbers = sum(is_number(cell) for cells in rows for cell in cells[:50])
    splits = 2 * sum(len(cells) > 1 for cells in rows) > len(rows)
    # Spaces also occur inside cells, so they separate only where nothing else does.
    return splits and numbers > 0 and delimiter != " ", numbers, splits or delimiter == ","


def _rows(numbered: Iterable[Row]) -> Iterator[Row]:
    for line, cells in numbered:
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells


def _sheet_rows(source: str, wanted: str | None) -> list[Row]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with _as(source, "a spreadsheet"):
        if zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                _check_size(source, sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(source) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            if wanted is not None and wanted not in book.sheet_names:
                raise DataError(f"{source} has no sheet {wanted!r}; it has {listed(book.sheet_names)}")
            names = visible if wanted is None else [wanted]
            grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    sheets = {
        name: rows
        for name, grid in grids.items()
        if (rows := list(_rows(enumerate((list(map(cell_text, cells)) for cells in grid), 1))))
    }
    tables = [name for name, rows in sheets.items() if sum(any(map(is_number, cells)) for _, cells in rows[:9]) > 1]
    if len(tables) > 1:
        raise DataError(f"{source} has numbers on the sheets {listed(tables)}; choose one with --sheet")
    return sheets[(tables or list(sheets))[0]] if sheets else []


def _parquet(source: str) -> Table:
    from pyarrow import parquet, types

    with _as(source, "a Parquet file"), parquet.ParquetFile(source) as file:
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise DataError(f"{source} is too large: the limit is {MAX_CELLS:,} cells")
        stored = file.read()
    columns = [
        column.to_numpy()
        if types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count)
        else list(map(cell_text, column.to_pylist()))
        for column in stored.columns
    ]
    return _typed(source, [tidy(name) for name in stored.column_names], columns)


def _npy(source: str) -> Table:
    with _as(source, "a .npy array of numbers"):
        array = np.lib.format.open_memmap(source, mode="r")
    if array.ndim != (1 if array.dtype.names else 2) or array.size > MAX_CELLS:
        raise DataError(
            f"{source} has the shape {array.shape}; it must be rows by columns, {MAX_CELLS:,} cells at most"
        )
    columns = [array[name] for name in array.dtype.names] if array.dtype.names else list(array.T)
    columns = [cells if cells.dtype.kind in "iuf" else cells.astype(str).tolist() for cells in columns]
    return _typed(source, list(array.dtype.names or ()), columns)


def _typed(source: str, names: list[str], columns: list[Any]) -> Table:
    if not columns or not len(columns[0]):
        raise DataError(f"{source} is empty")
    positions = [str(position + 1) for position in range(len(columns))]
    return Table(source, names or positions, columns, range(1, len(columns[0]) + 1), bool(names))


def _check_size(source: str, size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise DataError(f"{source} is too large: the limit is {MAX_TEXT_BYTES >> 20} MiB; save it as Parquet")


@contextmanager
def _as(source: str, kind: str) -> Iterator[None]:
    """Turns whatever a reader raises on a damaged file into one message."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(f"{source} cannot be read as {kind}: {error}") from error
