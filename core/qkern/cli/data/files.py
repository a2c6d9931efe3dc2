"""DATA as a table: delimited text, a spreadsheet, Parquet, ``.npy`` or a built-in set."""

import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from qkern.cli.data.builtin import BUILT_IN, built_in_columns
from qkern.cli.data.column import Column, cell_text
from qkern.cli.data.delimited import read_delimited
from qkern.cli.data.layout import Row, arrange, body_of, find_layout, first_rows
from qkern.cli.data.numbers import is_number
from qkern.cli.data.table import DataError, Table, listed, tidy
from qkern.cli.options import Reading

MAX_TEXT_BYTES = 512 << 20
MAX_CELLS = 500_000_000
_SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")


def open_table(source: str, reading: Reading) -> Table:
    """The table in a file, read as its suffix says, or else a built-in set. ``-`` is text on standard input."""
    path = Path(source)
    if source != "-" and (path.is_dir() or not path.exists()):
        if source not in BUILT_IN:
            raise DataError(f"there is no file {source}, and the built-in sets are {', '.join(BUILT_IN)}")
        columns = built_in_columns(source)
        return Table.of(source, list(columns), list(map(Column.of, columns.values())))
    suffix = path.suffix.lower()
    if suffix in _SHEETS:
        rows = _sheet_rows(source, reading.sheet)
        layout = find_layout(source, iter(rows), reading.header_line)
        return arrange(layout, body_of(rows, layout), None)
    if suffix in (".parquet", ".pq"):
        return _parquet(source)
    if suffix == ".npy":
        return _npy(source)
    with sys.stdin.buffer if source == "-" else path.open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    _check_size(source, len(content))
    return read_delimited(source, content, reading)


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
    sheets = {name: list(enumerate((list(map(cell_text, row)) for row in grid), 1)) for name, grid in grids.items()}
    tables = [
        name for name, rows in sheets.items() if sum(any(map(is_number, cells)) for _, cells in first_rows(rows)) > 1
    ]
    if len(tables) > 1:
        raise DataError(f"{source} has numbers on the sheets {listed(tables)}; choose one with --sheet")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len, default=[])


def _parquet(source: str) -> Table:
    from pyarrow import parquet, types

    with _as(source, "a Parquet file"), parquet.ParquetFile(source) as file:
        if file.metadata.num_rows * file.metadata.num_columns > MAX_CELLS:
            raise DataError(f"{source} is too large: the limit is {MAX_CELLS:,} cells")
        stored = file.read()
    columns = [
        Column.of(cells.to_numpy() if types.is_floating(cells.type) or not cells.null_count else cells.to_pylist())
        for cells in stored.columns
    ]
    return Table.of(source, [tidy(name) for name in stored.column_names], columns)


def _npy(source: str) -> Table:
    with _as(source, "a .npy array of numbers"):
        array = np.lib.format.open_memmap(source, mode="r")
    if array.ndim != (1 if array.dtype.names else 2) or array.size > MAX_CELLS:
        raise DataError(
            f"{source} has the shape {array.shape}; it must be rows by columns, {MAX_CELLS:,} cells at most"
        )
    columns = [array[name] for name in array.dtype.names] if array.dtype.names else list(array.T)
    return Table.of(source, list(array.dtype.names or ()), list(map(Column.of, columns)))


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
