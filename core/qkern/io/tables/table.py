"""A table of named columns, whatever it was read from, and the spellings of a name or a cell that count as one."""

import logging
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qkern.ir.arrays import Floats

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."})
_ZERO_DECIMALS = re.compile(r"([-+]?\d+)[.,](?!000$)0+")  # three zeros may be thousands
_DECIMAL = re.compile(r"[-+]?\d+([.,]\d+)?")

note = logging.getLogger(__package__).info


class DataError(ValueError):
    """The data cannot be read without guessing."""


class Column:
    """Cells as they were written, in an Arrow array that can be checked quickly, or numbers in a NumPy array."""

    def __init__(self, cells: Any) -> None:
        self.cells = cells
        self.is_written = not isinstance(cells, np.ndarray)

    @classmethod
    def of(cls, values: Any) -> Self:
        """The column of a typed source. An array of numbers stays one, and anything else becomes text."""
        numeric = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
        return cls(values if numeric else pa.array(list(map(cell_text, values)), pa.string()))

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, row: int) -> str:
        return cell_text(self.cells[row].as_py() if self.is_written else self.cells[row].item())

    @cached_property
    def text(self) -> Any:
        """The cells as an Arrow array, without the spaces around them."""
        return pc.utf8_trim_whitespace(self.cells) if self.is_written else Column.of(self.cells.tolist()).text

    @cached_property
    def distinct(self) -> Any:
        """An Arrow array of the different cells, in the order in which they first occur."""
        return pc.unique(self.text)

    @property
    def examples(self) -> list[str]:
        """The first thousand different cells, without those that mark a missing value."""
        return [cell for cell in self.distinct[:1000].to_pylist() if cell.lower() not in MISSING]

    @property
    def missing(self) -> Any:
        """Whether each cell is empty or marks a missing value."""
        return np.asarray(pc.is_in(pc.ascii_lower(self.text), pa.array(MISSING)))

    def to_plain(self) -> Floats | None:
        """The values, if each cell is missing (NaN) or a number with no thousands mark or decimal comma."""
        if not self.is_written:
            return np.asarray(self.cells, dtype=np.float64)
        with suppress(pa.ArrowInvalid):
            self.cells[:100].cast(pa.float64())  # Arrow is slow to fail on many cells
            return np.asarray(self.cells.cast(pa.float64()))
        gaps = self.missing & ~self.equals("nan")
        return Column(pc.if_else(gaps, "nan", self.text)).plain if gaps.any() else None

    plain = cached_property(to_plain)

    def equals(self, cell: str) -> Any:
        """Whether each cell is this one."""
        return np.asarray(pc.equal(self.text, cell))

    def mapped(self, values: Any) -> Any:
        """An array with each cell replaced by the value at its position in ``distinct``."""
        return values[np.asarray(pc.index_in(self.text, self.distinct))]


@dataclass
class Table:
    """Columns with their names, or with positions from 1 if there is no header. ``lines`` locates each row."""

    source: str
    header: Sequence[str]
    columns: list[Column]
    lines: Any = None
    delimiter: str | None = None
    categorical: Collection[str] = ()  # the columns that the file itself declares to be categories
    sparse: bool = False  # whether a column that the file does not mention is all zeros
    empty_rows: Any = ()  # the positions of the rows of a text file or sheet that hold only empty cells

    def __post_init__(self) -> None:
        if not self.columns or not len(self.columns[0]):
            raise DataError(f"{self.source} is empty")
        self.names = list(map(tidy, self.header)) or [str(index + 1) for index in range(len(self.columns))]
        self._by_key: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._by_key.setdefault(name_key(name), []).append(index)

    def without_empty_rows(self) -> Self:
        """The table without its ``empty_rows``."""
        if not len(self.empty_rows):
            return self
        note(f"left out {len(self.empty_rows):,} empty row(s), the first at {self.place(self.empty_rows[0])}")
        rows = np.delete(np.arange(len(self.lines)), self.empty_rows)
        columns = [Column(column.cells.take(rows)) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows], empty_rows=())

    def find(self, name: str) -> int | None:
        """The column of this name; letter case and spacing matter only where they tell two columns apart."""
        matches = self._by_key.get(name_key(name), [])
        matches = [index for index in matches if self.names[index] == name] or matches
        if len(matches) > 1:
            raise DataError(f"{name!r} could mean any of {self.listed(matches)}")
        return matches[0] if matches else None

    def require(self, name: str) -> int:
        """Like ``find``, with an error for a column that is not there."""
        if (index := self.find(name)) is None:
            hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, self.names, 1))
            raise DataError(f"{self.source} has no column {name!r}. Its columns are {listed(self.names, 12)}{hint}")
        return index

    def listed(self, columns: Sequence[int]) -> str:
        """The names of some columns, for a message."""
        return listed([self.names[index] or "(no name)" for index in columns])

    def place(self, row: int, column: int | None = None) -> str:
        """Where a row or a cell is, for a message."""
        line = row + 1 if self.lines is None else self.lines[row]
        place = f"{self.source}, {'line' if self.delimiter else 'row'} {line}"
        return place if column is None else f"{place}, column {self.names[column]!r}"


def cell_text(value: Any) -> str:
    """A typed cell as a spreadsheet shows it: 3.0 is 3, and a missing value is empty."""
    if isinstance(value, float):
        return "" if value != value else repr(float(value)).removesuffix(".0")
    return "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()


def tidy(text: str) -> str:
    """Text with one spelling for each accented letter, and without invisible marks or doubled spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def name_key(name: str) -> str:
    """A column name without its letter case, spaces, hyphens and underscores."""
    return tidy(name).casefold().replace(" ", "").replace("_", "").replace("-", "")


def as_categories(cells: list[str]) -> list[str]:
    """The cells of one column, with one spelling for 2 and 2.0, as pandas writes 2.0 once a cell is missing.

    Codes such as 07 and 7, or 1.1 and 1.10, stay apart.
    """
    cells = list(map(tidy, cells))
    keys = [whole[1] if (whole := _ZERO_DECIMALS.fullmatch(cell)) else cell for cell in cells]
    shortest = dict(sorted(zip(keys, cells, strict=True), key=lambda pair: -len(pair[1])))
    return [shortest[key] for key in keys]


def known_category(cell: str, known: Collection[str]) -> str:
    """The one category of a model that is the same number as a cell or differs only in case; else the cell."""
    same = [] if cell in known else [category for category in known if _value(category) == _value(cell)]
    return same[0] if len(same) == 1 else cell


def _value(cell: object) -> object:
    text = str(cell)
    return Decimal(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else text.casefold()


def listed(names: Sequence[str], most: int = 6) -> str:
    """The first few names, quoted."""
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
