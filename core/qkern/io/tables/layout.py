"""Finding the table among the rows of a sheet or of delimited text: its separator, its header and its end."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import dropwhile, islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from qkern.io.tables.numbers import is_number
from qkern.io.tables.table import MISSING, Column, DataError, Table, listed, note, tidy
from qkern.ir.arrays import Ints
from qkern.numerics.threads import map_tasks, threads_for

Row = tuple[int, list[str]]  # a line number and its cells
Body = tuple[list[Column], Ints]  # the columns below the header, and the line of each row

_SAMPLE_ROWS, _SAMPLE_COLUMNS, _SAMPLE_BYTES = 100, 200, 1 << 20
_SECONDS_PER_CELL = 2e-8
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)
_QUOTED_LINES = re.compile(rb'("(?=.*[,;\t])([^"\n]|"")*"[,;]*\r?\n){2}')


def read_delimited(source: str, content: bytes, header_line: int | None) -> Table:
    """The table in UTF-8 text. Arrow reads a regular body, and the ``csv`` module the first rows and ragged ones."""
    if _QUOTED_LINES.match(content):
        raise DataError(
            f"{source} has each whole line in quotes, so it is a single column. In the spreadsheet, split it with "
            "Text to Columns, and save it again"
        )
    # The right separator is the one that yields most numbers. A tie goes against the comma, which may be decimal.
    present = [mark for mark in "\t;|, " if mark == "," or mark.encode() in content[:_SAMPLE_BYTES]]
    delimiter = max(present, key=lambda mark: _delimiter_score(content, mark)) if len(present) > 1 else ","
    layout = Layout(source, _rows(content, delimiter, source), header_line)
    body = _regular_body(content, delimiter, layout.lines_above) or layout.body(_rows(content, delimiter, source))
    return layout.table(body, delimiter, content)


def _rows(content: bytes, delimiter: str, source: str = "") -> Iterator[Row]:
    """The rows. Bad quoting is an error only if the ``source`` is given to name in it."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=bool(source)), 0
    try:
        for cells in reader:
            yield (line := reader.line_num), cells
    except csv.Error as error:
        if source:
            raise DataError(f"{source}, line {line + 1} has a stray or unclosed quote ({error})") from None


def _delimiter_score(content: bytes, delimiter: str) -> tuple[bool, int, bool]:
    """Whether it splits the rows regularly, how many numbers it gives, and whether it splits at all."""
    rows = [cells for _, cells in first_rows(islice(_rows(content, delimiter), 10 * _SAMPLE_ROWS))]
    numbers = sum(is_number(cell) for cells in rows for cell in cells[:12])
    splits = 2 * sum(len(cells) > 1 for cells in rows) > len(rows)
    # Spaces also occur inside cells, so they separate only where nothing else does.
    regular = numbers > 0 or len({len(cells) for cells in rows[:3]}) == 1
    return splits and regular and delimiter != " ", numbers, splits or delimiter == ","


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
    return list(map(Column, table.columns)), lines_above + 1 + np.arange(len(table))


class Layout:
    """Where the data starts, as the first rows show or as ``header_line`` says.

    Attributes:
        header: The column names, if there are any.
        lines_above: The number of lines before the data, the header's included.
    """

    def __init__(self, source: str, rows: Iterable[Row], header_line: int | None) -> None:
        sample = first_rows(row for row in rows if row[0] >= (header_line or 0))
        if header_line and not (sample and sample[0][0] == header_line):
            raise DataError(f"line {header_line} of {source} is blank or past its end")
        if not sample:
            raise DataError(f"{source} is empty")
        header, start = (sample[0][1], 1) if header_line else ([], 0) if header_line == 0 else _header(source, sample)
        if above := sample[: start - bool(header)]:
            note(f"skipped {len(above)} line(s) above the table, from {' '.join(above[0][1]).strip()[:60]!r}")
        self.source, self.header, self.lines_above = source, header, sample[start - 1][0] if start else 0
        self.width = len(header) or max(len(cells) for _, cells in sample[start:])

    def body(self, rows: Iterable[Row]) -> Body:
        """The body among rows of any widths."""
        below = [row for row in rows if row[0] > self.lines_above]
        for row in filter(lambda row: len(row[1]) > self.width, below):
            self._check_width(*_trimmed(row))
        columns = islice(zip_longest(*(cells for _, cells in below), fillvalue=""), self.width)
        return [Column(pa.array(cells, pa.string())) for cells in columns], np.array([line for line, _ in below])

    def table(self, body: Body, delimiter: str | None = None, content: bytes = b"") -> Table:
        """The table in a body, without repeated headers, a total, footnotes, or the blank lines of its ``content``."""
        source, header, (columns, lines) = self.source, self.header, body
        if not (fitting := _rows_like([], columns[self.width :], len(lines))).all():
            self._check_width(*_row(body, int(fitting.argmin())))
        columns = (columns + [Column(pa.repeat("", len(lines)))] * self.width)[: self.width]
        empty = _rows_like([], columns, len(lines))
        wanted = ~empty
        if header and (repeats := _rows_like(header, columns, len(lines))).any():
            note(f"skipped {repeats.sum()} repeat(s) of the header, the first on line {lines[repeats][0]}")
            wanted &= ~repeats
        if not len(rows := _without_footer((columns, lines), np.flatnonzero(wanted))):
            raise DataError(f"{source} has a header but no rows")
        if empty.any():
            # A blank line is a row only between the values of a single column. Empty rows around a footer are spacing.
            blank = [number for number, line in enumerate(content.splitlines(), 1) if not line.strip(b" ")]
            inside = np.arange(len(lines)) < rows[-1]
            is_row = ~np.isin(lines, blank) | (inside & (self.width == 1))
            rows = np.union1d(rows, np.flatnonzero(empty & is_row & (inside | ~wanted[rows[-1] + 1 :].any())))
        if len(rows) < len(lines):
            columns, lines = [Column(column.cells.take(rows)) for column in columns], lines[rows]
        used = [(tidy(name or ""), c) for name, c in zip_longest(header, columns) if name or c[0] or c.examples]
        names, columns = [name for name, _ in used] if header else [], [column for _, column in used]
        if twice := [name for name, times in Counter(names).items() if name and times > 1]:
            raise DataError(f"the header of {source}, on line {self.lines_above}, has {listed(twice)} more than once")
        # Arrow converts outside the interpreter's lock. In Python 3.11, the cached property has a lock of its own.
        converted = map_tasks(Column.to_plain, columns, threads_for(_SECONDS_PER_CELL * len(columns) * len(lines)))
        for column, values in zip(columns, converted, strict=True):
            column.plain = values
        return Table(source, names, columns, lines, delimiter, empty_rows=np.flatnonzero(empty[rows]))

    def _check_width(self, line: int, cells: list[str]) -> None:
        if len(cells) > self.width:
            other = f"the header on line {self.lines_above} has" if self.header else "the first lines have"
            raise DataError(
                f"{self.source}, line {line} has {len(cells)} cells, but {other} {self.width}. Name every column and "
                "quote cells that hold the separator, or give --header-line"
            )


def first_rows(rows: Iterable[Row]) -> list[Row]:
    """A sample of the rows that are not blank, without spaces around cells or empty cells at the end."""
    return list(islice(filter(lambda row: row[1], map(_trimmed, rows)), _SAMPLE_ROWS))


def _trimmed(row: Row) -> Row:
    return row[0], list(dropwhile(lambda cell: not cell, map(str.strip, reversed(row[1]))))[::-1]


def _rows_like(cells: list[str], columns: list[Column], count: int) -> Any:
    """Whether each row is these cells, and then empty ones."""
    same = np.ones(count, dtype=bool)
    for position, column in enumerate(columns):
        if same.any():
            same &= column.equals(cells[position] if position < len(cells) else "")
    return same


def _row(body: Body, row: int) -> Row:
    return _trimmed((body[1][row], [column[row] for column in body[0]]))


def _header(source: str, rows: list[Row]) -> tuple[list[str], int]:
    """The header, if there is one, and the position of the first row of data."""
    sample = [cells for _, cells in rows]
    numbers = [{index for index, cell in enumerate(cells[:_SAMPLE_COLUMNS]) if is_number(cell)} for cells in sample]
    words = [_words(cells[:_SAMPLE_COLUMNS], found) for cells, found in zip(sample, numbers, strict=True)]
    filled = [len(cells) - cells.count("") for cells in sample]
    later = range(len(sample) // 2, len(sample))
    votes = Counter(index for position in later for index in numbers[position])
    numeric = {index for index, times in votes.items() if times >= sum(index in words[p] for p in later)}
    width = max(filled[position] for position in later)
    # Only wide rows can be the header or data: a header lacks at most an index's name, but a title has few cells.
    wide = [p for p, cells in enumerate(sample) if 2 * filled[p] > width or len(cells) >= width]
    # Data starts where numbers outweigh words in the columns of numbers or, with none of those, where cells recur.
    if numeric:
        first = next((p for p in wide if len(numbers[p] & numeric) > len(words[p] & numeric)), later[0])
    else:
        top, below = sample[wide[0]], [cells for cells in sample[wide[0] + 1 :] if cells != sample[wide[0]]]
        if 2 * len({i for cells in below for i, cell in enumerate(cells) if top[i : i + 1] == [cell]}) <= len(top):
            return top, wide[0] + 1
        first = wide[0]
    candidates = [position for position in wide if position < first]
    if _names_columns(sample[first], sample[first + 1 :], numeric, bool(candidates)):
        note(f"took line {rows[first][0]} as the header, though it holds numbers (--header-line 0 if there is none)")
        return sample[first], first + 1
    if candidates:
        # Among equally full lines, take the first after the last blank line. A line of units below it raises an error.
        best = max(candidates, key=lambda p: (filled[p], p if rows[p][0] > rows[p - 1][0] + 1 else -p))
        return sample[best], best + 1
    note(f"{source} has no header, so its columns are called 1, 2, ... (--header-line names one)")
    return [], first


def _names_columns(cells: list[str], below: list[list[str]], numeric: set[int], text_above: bool) -> bool:
    """Whether a row that is mostly numbers is still a header, such as ``0,1,2`` or ``400,410,label``."""
    if text_above or not below:
        return False
    counted = {index: cell for index, cell in enumerate(cells) if is_number(cell)}
    if len(counted) > 2 and list(counted.values()) == [str(number) for number in range(len(counted))]:
        return True
    # A word is a column name if the cells below it are numbers, or are recurring classes that do not include it.
    columns = {index: [row[index] for row in below if index < len(row)] for index in _words(cells, counted)}
    foreign = [cells[i] not in column and 2 * len(set(column)) <= len(column) for i, column in columns.items()]
    return bool(numeric & columns.keys() or (foreign and all(foreign)))


def _without_footer(body: Body, rows: Ints) -> Ints:
    while len(rows) > 1:
        line, cells = _row(body, rows[-1])
        position, lead = next((position, cell) for position, cell in enumerate(cells) if cell)
        first = _row(body, rows[0])[1]
        # One word under a column of text is a row whose other cells are missing.
        footnote = len(cells) == 1 < len(first) and _words(cells, ()) and not is_number(lead)
        footnote = footnote and (" " in lead or is_number(first[0]))
        if not (footnote or _SUMMARY.fullmatch(lead)) or body[0][position].equals(lead).sum() > 1:
            break
        note(f"skipped line {line} below the table: {lead[:60]!r}")
        rows = rows[:-1]
    return rows


def _words(cells: list[str], numbers: Collection[int]) -> set[int]:
    return {index for index, cell in enumerate(cells) if index not in numbers and cell.lower() not in MISSING}
