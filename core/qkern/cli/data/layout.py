"""Finding the header and the data among the rows of a text file or sheet."""

import re
from collections import Counter
from itertools import zip_longest

from qkern.cli.data.numbers import is_number
from qkern.cli.data.table import DataError, Table, listed, tidy
from qkern.cli.output import note

Row = tuple[int, list[str]]
"""A line number and its cells, without empty ones at the end."""

SAMPLE_ROWS = 100
_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average):?", re.IGNORECASE)


def arrange(source: str, rows: list[Row], header_line: int | None, delimiter: str | None) -> Table:
    """The table in rows that are not blank, without its title, repeated headers, total and footnotes."""
    if not rows:
        raise DataError(f"{source} is empty")
    header, start = _header(source, rows) if header_line is None else _given_header(source, rows, header_line)
    above = rows[: start - (header is not None)]
    body = _without_footer([row for row in rows[start:] if row[1] != header], header)
    if above:
        note(f"skipped {len(above)} line(s) above the table, from {' '.join(above[0][1]).strip()[:60]!r}")
    if repeats := [line for line, cells in rows[start:] if cells == header]:
        note(f"skipped {len(repeats)} repeat(s) of the header, the first on line {repeats[0]}")
    if not body:
        raise DataError(f"{source} has a header but no rows")
    for line, cells in body:
        if header and len(cells) > len(header):
            raise DataError(
                f"{source}, line {line} has {len(cells)} cells, but the header on line {rows[start - 1][0]} has "
                f"{len(header)}. Name every column and quote cells that hold the separator, or give --header-line"
            )
    columns = [list(cells) for cells in zip_longest(header or [], *(cells for _, cells in body), fillvalue="")]
    columns = [cells for cells in columns if any(cells)]
    names = [tidy(cells.pop(0)) for cells in columns]
    if header is None:
        names = [str(position + 1) for position in range(len(columns))]
    elif twice := [name for name, times in Counter(names).items() if times > 1]:
        raise DataError(f"the header of {source}, on line {rows[start - 1][0]}, has {listed(twice)} more than once")
    return Table(source, names, columns, [line for line, _ in body], header is not None, delimiter)


def _given_header(source: str, rows: list[Row], header_line: int) -> tuple[list[str] | None, int]:
    if not header_line:
        return None, 0
    for position, (line, cells) in enumerate(rows):
        if line == header_line:
            return cells, position + 1
    raise DataError(f"line {header_line} of {source} is blank or past its end")


def _header(source: str, rows: list[Row]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the position of the first row of data."""
    sample = [cells for _, cells in rows[:SAMPLE_ROWS]]
    numbers = [{index for index, cell in enumerate(cells) if is_number(cell)} for cells in sample]
    with_numbers = [position for position, found in enumerate(numbers) if found]
    if not with_numbers:
        return sample[0], 1
    later = with_numbers[len(with_numbers) // 2 :]
    numeric = {
        index for index, times in Counter(i for p in later for i in numbers[p]).items() if 2 * times >= len(later)
    }
    width = max(_filled(sample[position]) for position in later)
    # A header may lack only the name of a leading index, where a title fills a cell or two.
    wide = [p for p, cells in enumerate(sample) if 2 * _filled(cells) > width or len(cells) >= width]
    first = next((p for p in wide if 2 * len(numbers[p] & numeric) > len(numeric)), later[0])
    candidates = [position for position in wide if position < first]
    if _names_columns(sample[first], sample[first + 1 :], numeric, bool(candidates)):
        note(f"took line {rows[first][0]} as the header, though it holds numbers (--header-line 0 if there is none)")
        return sample[first], first + 1
    if candidates:
        # Of equally full lines, the first after the last gap: a line of units then fails as data, loudly.
        best = max(candidates, key=lambda p: (_filled(sample[p]), p if rows[p][0] > rows[p - 1][0] + 1 else -p))
        return sample[best], best + 1
    note(f"{source} has no header, so its columns are called 1, 2, ... (--header-line names one)")
    return None, first


def _names_columns(cells: list[str], below: list[list[str]], numeric: set[int], text_above: bool) -> bool:
    """Whether a row that is mostly numbers is still a header, such as ``0,1,2`` or ``400,410,label``."""
    if text_above or not below:
        return False
    counted = [cell for cell in cells if is_number(cell)]
    if len(counted) > 2 and counted == [str(number) for number in range(len(counted))]:
        return True
    words = [(index, cell) for index, cell in enumerate(cells) if cell and not is_number(cell)]
    columns = [[row[index] for row in below if index < len(row)] for index, _ in words]
    return any(
        index in numeric or (cell not in column and 2 * len(set(column)) <= len(column))
        for (index, cell), column in zip(words, columns, strict=True)
    )


def _without_footer(body: list[Row], header: list[str] | None) -> list[Row]:
    while len(body) > 1:
        line, cells = body[-1]
        lead = next(filter(None, cells))
        footnote = _filled(cells) == 1 and len(header or body[0][1]) > 1 and bool(cells[0]) and not is_number(lead)
        if not footnote and not (_SUMMARY.fullmatch(lead) and all(lead not in other for _, other in body[:-1])):
            break
        note(f"skipped line {line} below the table: {lead[:60]!r}")
        body.pop()
    return body


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")
