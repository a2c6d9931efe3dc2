"""Text cells as numbers, with a decimal point or a decimal comma."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qkern.cli.data.column import Column
from qkern.cli.data.table import DataError, Table
from qkern.ir.arrays import Floats

_SPACES = " \u00a0\u2009\u202f'\u2019"
_MINUS = "\u2212"


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
    return rf"[-+{_MINUS}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:true|false)"


_NUMBER = {mark: re.compile(_pattern(mark, other), re.ASCII) for mark, other in (".,", ",.")}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


class Numbers:
    """Converts the columns of a table. A mark that could be decimal or thousands is never guessed."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self.table = table
        self.decimal = decimal
        self._telling_mark = cache(_telling_mark)
        with ThreadPoolExecutor(pa.cpu_count()) as pool:  # Arrow converts each column outside the interpreter's lock
            pool.map(attrgetter("plain"), table.columns)

    def column(self, index: int) -> Floats:
        """A column as finite numbers, or an error that names the first wrong cell."""
        column = self.table.columns[index]
        values = column.plain
        if values is None or (column.is_written and self._mark(index) == ","):
            values = _parsed(column, self._mark(index))
        if not np.isfinite(values).all():
            raise self._wrong(int(np.argmin(np.isfinite(values))), index)
        return values

    def _mark(self, index: int) -> str:
        column = self.table.columns[index]
        if mark := self.decimal or self._telling_mark(column):
            return mark
        # What is left is like 1,234 or 1.234. A point is a thousands mark only where commas may be decimal.
        if len(self._marks) == 1 and (self.table.delimiter or self._marks == {"."}):
            return min(self._marks)
        doubtful = ",." if self.table.delimiter == ";" or "," in self._marks else ","
        for cell in column.distinct:
            if any(mark in cell for mark in doubtful) and is_number(cell):
                place = self.table.place(column.equals(cell).argmax(), index)
                raise DataError(
                    f"{place}: {cell!r} could have a decimal mark or a thousands mark. "
                    "Say which mark is decimal with --decimal . or --decimal ,"
                )
        return "."

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's columns are seen to use."""
        marks = (self._telling_mark(column) for column in self.table.columns if column.is_written)
        return {mark for mark in marks if mark}

    def _wrong(self, row: int, index: int) -> DataError:
        cell = self.table.columns[index][row]
        fault = "the cell is empty or NaN" if not cell else f"{cell[:60]!r} is not a finite number"
        if is_number(cell) and ("," in cell or "." in cell):
            fault = f"{cell[:60]!r} does not have the decimal mark {self._mark(index)!r} that the column has"
        return DataError(
            f"{self.table.place(row, index)}: {fault}. Mend or remove the row, or leave the column out with --drop"
        )


def _parsed(column: Column, mark: str) -> Floats:
    """The values under one decimal mark, with NaN for a cell that is not a number."""
    thousands = ".,".replace(mark, "")
    grouped = pc.any(pc.match_substring(column.text, thousands)).as_py()
    if not grouped and (values := Column(pc.replace_substring(column.text, mark, ".")).plain) is not None:
        return values
    text = pc.if_else(pc.match_substring_regex(column.text, f"^({_NUMBER[mark].pattern})$"), column.text, "nan")
    text = pc.ascii_lower(pc.replace_substring_regex(text, f"[{thousands}{_SPACES}]", ""))
    for written, plain in (mark, "."), (_MINUS, "-"), ("true", "1"), ("false", "0"):
        text = pc.replace_substring(text, written, plain)
    return np.asarray(text.cast(pa.float64()))


def _telling_mark(column: Column) -> str | None:
    """The decimal mark of the first cell that is a number under only one."""
    for cell in column.examples():
        if "." in cell or "," in cell:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
    return None
