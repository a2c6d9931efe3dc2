"""CSV and other delimited text. Arrow reads a regular body, and the ``csv`` module the first rows and ragged ones."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from qkern.cli.data.column import SAMPLE_ROWS, Column
from qkern.cli.data.layout import Body, Row, arrange, body_of, find_layout, first_rows
from qkern.cli.data.numbers import is_number
from qkern.cli.data.table import DataError, Table
from qkern.cli.options import Reading

_DELIMITERS = "\t;|, "


def read_delimited(source: str, content: bytes, reading: Reading) -> Table:
    """The table in the bytes of a text file."""
    content = _as_utf8(source, content, reading.encoding)
    # The right separator is the one that yields most numbers. A tie goes against the comma, which may be decimal.
    delimiter = max(_DELIMITERS, key=lambda candidate: _yield(content, candidate))
    try:
        layout = find_layout(source, _rows(content, delimiter), reading.header_line)
        body = _regular_body(content, delimiter, layout.lines_above)
        return arrange(layout, body or body_of(_rows(content, delimiter), layout), delimiter)
    except csv.Error as error:
        raise DataError(f"{source}, {error}") from None


def _as_utf8(source: str, content: bytes, encoding: str) -> bytes:
    try:
        if not (encoding == "utf-8" and content.isascii()):
            content = content.decode(encoding).encode()
        if b"\0" in content:
            raise UnicodeError("it holds zero bytes")
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{source} is not {encoding} text ({error}). Save it as CSV UTF-8, or name its encoding: --encoding cp1252 "
            "for Excel's plain CSV in Western languages, or --encoding utf-16 for its Unicode Text. A compressed file "
            "must be unpacked, and a workbook needs its own suffix, such as .xlsx"
        ) from None
    return content


def _rows(content: bytes, delimiter: str, *, strict: bool = True) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            line = reader.line_num
            yield line, cells
    except csv.Error as error:
        if strict:
            raise csv.Error(f"line {line + 1} has a stray or unclosed quote ({error})") from None


def _yield(content: bytes, delimiter: str) -> tuple[bool, int, bool]:
    rows = [cells for _, cells in first_rows(islice(_rows(content, delimiter, strict=False), 10 * SAMPLE_ROWS))]
    numbers = sum(is_number(cell) for cells in rows for cell in cells[:12])
    splits = 2 * sum(len(cells) > 1 for cells in rows) > len(rows)
    # Spaces also occur inside cells, so they separate only where nothing else does.
    return splits and numbers > 0 and delimiter != " ", numbers, splits or delimiter == ","


def _regular_body(content: bytes, delimiter: str, lines_above: int) -> Body | None:
    """The body, if each line is blank or one row of the same width."""
    quoted = b'"' in content
    # Arrow does not skip spaces, before a quote or as repeated separators.
    if delimiter == " " or (quoted and b' "' in content):
        return None
    width = next((len(cells) for line, cells in _rows(content, delimiter) if line > lines_above and cells), 1)
    names = [str(position) for position in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(skip_rows=lines_above, column_names=names, block_size=max(1 << 20, width << 13)),
            arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow lets an unclosed quote swallow the lines below it.
    if quoted and lines_above + len(table) != content.count(b"\n") + (not content.endswith(b"\n")):
        return None
    return Body(list(map(Column, table.columns)), lines_above + 1 + np.arange(len(table)))
