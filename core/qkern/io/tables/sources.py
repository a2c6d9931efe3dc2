"""DATA as a table: delimited text, ARFF, libsvm, a spreadsheet, Parquet, ``.npy`` or a built-in set."""

import io
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import qkern
from qkern.errors import TooLargeError
from qkern.io.tables import BUILT_IN, Reading
from qkern.io.tables.layout import Layout, Row, first_rows, read_delimited
from qkern.io.tables.numbers import is_number
from qkern.io.tables.table import Column, DataError, Table, cell_text, listed, tidy
from qkern.numerics import require_memory

MAX_TEXT_BYTES, MAX_CELLS = 512 << 20, 500_000_000
_BYTES_PER_ARFF_CELL = 64
_ARFF = re.compile(rb"(\s|%.*)*+@relation\s", re.IGNORECASE)
_ARFF_NAME = re.compile(r"""^\s*@attribute\s+(?:(['"])((?:\\.|.)*?)\1|([^\s{]+))[ \t]*(\{.*\}|\w*).*""", re.I)
_ARFF_VALUE = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,]+""")
_ARFF_TYPES = {"integer": "numeric", "date": "string"}
_LIBSVM = re.compile(rb"(\s|#.*|[-+\d.]+\r?\n)*+[-+\d.e]+(\s+qid:\d+)?([ \t]+\d+:[-+\d.eE]+)+[ \t]*(#|\r?$)", re.M)
_MARKUP = re.compile(rb'\s*(\[\s*[\[{]|\{\s*"|<(!|\?xml|html|table))', re.IGNORECASE)


def open_table(source: str, reading: Reading) -> Table:
    """The table in a file, read as its suffix says, or else a built-in set. ``-`` is text on standard input."""
    path = Path(source)
    if source != "-" and (path.is_dir() or not path.exists()):
        return _built_in(source)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        rows = _sheet_rows(source, reading.sheet)
        layout = Layout(source, rows, reading.header_line)
        return layout.table(layout.body(rows))
    if reader := {".parquet": _parquet, ".pq": _parquet, ".npy": _npy}.get(suffix):
        return reader(source)
    with sys.stdin.buffer if source == "-" else path.open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    _check_size(source, len(content), MAX_TEXT_BYTES, "bytes of text; save it as Parquet")
    content = _as_utf8(source, content, reading.encoding)
    if suffix == ".arff" or _ARFF.match(content):
        return _arff(source, content)
    if suffix in (".libsvm", ".svm", ".svmlight") or _LIBSVM.match(content):
        return _libsvm(source, content)
    if _MARKUP.match(content):
        raise DataError(f"{source} is JSON, XML or a web page, not a table; convert it to CSV")
    return read_delimited(source, content, reading.header_line)


def _built_in(name: str) -> Table:
    if name not in BUILT_IN:
        raise DataError(f"there is no file {name}, and the built-in sets are {', '.join(BUILT_IN)}")
    from sklearn import datasets

    if load := getattr(datasets, f"load_{name.replace('-', '_')}", None):
        data = load()
        names, X = data.feature_names, data.data
        y = data.target_names[data.target] if "target_names" in data else data.target
    else:
        make = getattr(datasets, f"make_{name}", None) or getattr(qkern.datasets, f"make_{name.replace('-', '_')}")
        noise = {"moons": {"noise": 0.2}, "circles": {"noise": 0.1, "factor": 0.5}}.get(name, {})
        X, y = make(300 if noise else 200, random_state=0, **noise)
        names = [f"x{index}" for index in range(X.shape[1])]
    return Table(name, [*map(str, names), "target"], list(map(Column.of, [*X.T, y])))


def _as_utf8(source: str, content: bytes, encoding: str) -> bytes:
    try:
        if not (encoding == "utf-8" and content.isascii()):
            content = content.decode(encoding).removeprefix("\ufeff").encode()
        if b"\0" in content:
            raise UnicodeError("it holds zero bytes")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{source} is not {encoding} text ({error}). Save it as CSV UTF-8, or name its encoding: --encoding cp1252 "
            "for Excel's plain CSV in Western languages, or --encoding utf-16 for its Unicode Text. A compressed file "
            "must be unpacked, and a workbook needs its own suffix, such as .xlsx"
        ) from None
    return content


def _arff(source: str, content: bytes) -> Table:
    import arff

    # Weka accepts more than the library, which knows no dates, ranges, tabs or escapes in names, and would truncate
    # the values of integer attributes. So the lines are rewritten first, with numbers for the attributes' names.
    lines, names = [line.decode().strip() for line in content.splitlines()], list[str]()
    for number, line in enumerate(lines):
        if found := _ARFF_NAME.match(line):
            names.append(found[3] or re.sub(r"\\(.)", r"\1", found[2]))
            lines[number] = f"@attribute {len(names)} {_ARFF_TYPES.get(found[4].lower(), found[4])}"
        elif line[:9].lower() == "@relation":
            lines[number] = "@relation data"
        elif line.count(",") != len(names) - 1 and not line.startswith(("%", "@", "{")):
            lines[number] = ",".join(_ARFF_VALUE.findall(line))  # for Weka, any run of spaces and commas separates
    cells = len(names) * (len(lines) - len(names))
    require_memory(_BYTES_PER_ARFF_CELL * cells, f"reading {source}", "keep only some of its rows or columns")
    with _as(source, "ARFF"):
        try:
            loaded = arff.load(lines)
        except arff.ArffException as error:  # its own text fails on a row that holds a percent sign
            raise ValueError(error.message.replace("%d", str(error.line), 1)[:300]) from None
    kinds, columns = [kind for _, kind in loaded["attributes"]], zip(*loaded["data"], strict=True)
    values = [np.array(c, float) if kind in ("NUMERIC", "REAL") else c for kind, c in zip(kinds, columns, strict=False)]
    nominal = [tidy(name) for name, kind in zip(names, kinds, strict=True) if isinstance(kind, list)]
    return Table(source, names, list(map(Column.of, values)), categorical=nominal)


def _libsvm(source: str, content: bytes) -> Table:
    from sklearn.datasets import load_svmlight_file

    with _as(source, "a libsvm file"):
        X, y = load_svmlight_file(io.BytesIO(content), zero_based=True)
    # Columns keep the file's own numbers, so two files agree whichever features each happens to mention.
    first = int(0 not in X.indices)
    _check_size(source, X.shape[1] * max(X.shape[0], 5000), MAX_CELLS, "cells")
    names = [*(f"feature {index}" for index in range(first, X.shape[1])), "target"]
    return Table(source, names, list(map(Column, [*X.T.toarray()[first:], y])), sparse=True)


def _sheet_rows(source: str, wanted: str | None) -> list[Row]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with _as(source, "a spreadsheet"):
        if zipfile.is_zipfile(source):
            with zipfile.ZipFile(source) as archive:
                _check_size(source, sum(member.file_size for member in archive.infolist()), MAX_TEXT_BYTES, "bytes")
        with CalamineWorkbook.from_path(source) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            if wanted is not None and wanted not in book.sheet_names:
                raise DataError(f"{source} has no sheet {wanted!r}; it has {listed(book.sheet_names)}")
            names = visible if wanted is None else [wanted]
            grids = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    sheets = {name: list(enumerate((list(map(cell_text, row)) for row in grid), 1)) for name, grid in grids.items()}
    tables = [n for n, rows in sheets.items() if sum(any(map(is_number, cells)) for _, cells in first_rows(rows)) > 1]
    if len(tables) > 1:
        raise DataError(f"{source} has numbers on the sheets {listed(tables)}; choose one with --sheet")
    return sheets[tables[0]] if tables else max(sheets.values(), key=len, default=[])


def _parquet(source: str) -> Table:
    from pyarrow import parquet, types

    with _as(source, "a Parquet file"), parquet.ParquetFile(source) as file:
        _check_size(source, file.metadata.num_rows * file.metadata.num_columns, MAX_CELLS, "cells")
        stored = file.read()
    columns = (c.to_numpy() if types.is_floating(c.type) or not c.null_count else c.to_pylist() for c in stored)
    return Table(source, stored.column_names, list(map(Column.of, columns)))


def _npy(source: str) -> Table:
    with _as(source, "a .npy array of numbers"):
        array = np.lib.format.open_memmap(source, mode="r")
    if array.ndim != (1 if (names := array.dtype.names or ()) else 2):
        raise DataError(f"{source} has the shape {array.shape}; it must be rows by columns")
    _check_size(source, array.size, MAX_CELLS, "cells")
    return Table(source, names, list(map(Column.of, [array[name] for name in names] or array.T)))


def _check_size(source: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise TooLargeError(f"{source} is too large: the limit is {limit:,} {unit}")
    require_memory(size * (16 if unit == "cells" else 3), f"reading {source}", "keep only some of its rows or columns")


@contextmanager
def _as(source: str, kind: str) -> Iterator[None]:
    """Turns whatever a reader raises on a damaged file into one message."""
    try:
        yield
    except (DataError, TooLargeError):
        raise
    except Exception as error:
        raise DataError(f"{source} cannot be read as {kind}: {error}") from error
