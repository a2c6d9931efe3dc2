"""Text cells as numbers, with a decimal point or a decimal comma."""

import re
from contextlib import suppress
from functools import cached_property

import numpy as np

from qkern.cli.data.table import DataError, Table
from qkern.ir.arrays import Floats

_TRUTHS = {"true": "1", "false": "0"}
_SPACES = " \u00a0\u2009\u202f'\u2019"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:true|false)", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


class Numbers:
    """Converts the columns of a table. A mark that could be decimal or thousands is never guessed."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self.table = table
        self.decimal = decimal

    def column(self, index: int) -> Floats:
        """A column as finite numbers, or an error that names the first wrong cell."""
        cells = self.table.columns[index]
        values = np.asarray(cells, dtype=np.float64) if isinstance(cells, np.ndarray) else self._parsed(index)
        if not np.isfinite(values).all():
            raise self._wrong(int(np.argmin(np.isfinite(values))), index)
        return values

    def _parsed(self, index: int) -> Floats:
        cells = self.table.columns[index]
        joined = "".join(cells)
        if "_" not in joined and ("." not in joined or self._mark(index) == "."):
            with suppress(ValueError):
                return np.array(cells, dtype=np.float64)
        mark = self._mark(index)
        plain = str.maketrans({**dict.fromkeys(".," + _SPACES), mark: ".", "\u2212": "-"})
        for row, cell in enumerate(cells):
            if not _NUMBER[mark].fullmatch(cell):
                raise self._wrong(row, index)
        return np.array([_TRUTHS.get(cell.lower()) or cell.translate(plain) for cell in cells], dtype=np.float64)

    def _mark(self, index: int) -> str:
        cells = self.table.columns[index]
        if mark := self.decimal or _telling_mark(cells):
            return mark
        # What is left is like 1,234 or 1.234. A point is a thousands mark only where commas may be decimal.
        if len(self._marks) == 1 and (self.table.delimiter or self._marks == {"."}):
            return min(self._marks)
        doubtful = ",." if self.table.delimiter == ";" or "," in self._marks else ","
        for row, cell in enumerate(cells):
            if any(mark in cell for mark in doubtful) and is_number(cell):
                raise DataError(
                    f"{self.table.place(row, index)}: {cell!r} could have a decimal mark or a thousands mark. "
                    "Say which mark is decimal with --decimal . or --decimal ,"
                )
        return "."

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the table's columns are seen to use."""
        marks = (_telling_mark(cells) for cells in self.table.columns if isinstance(cells, list))
        return {mark for mark in marks if mark}

    def _wrong(self, row: int, index: int) -> DataError:
        cell = self.table.texts(index)[row]
        fault = "the cell is empty or NaN" if not cell else f"{cell[:60]!r} is not a finite number"
        if is_number(cell) and ("," in cell or "." in cell):
            fault = f"{cell[:60]!r} does not have the decimal mark {self._mark(index)!r} that the column has"
        return DataError(
            f"{self.table.place(row, index)}: {fault}. Mend or remove the row, or leave the column out with --drop"
        )


def _telling_mark(cells: list[str]) -> str | None:
    """The decimal mark of the first cell that is a number under only one."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(marks) == 1:
                return marks[0]
    return None
