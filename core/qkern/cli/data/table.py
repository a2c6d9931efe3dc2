"""A table of named columns, whatever it was read from."""

import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any


class DataError(ValueError):
    """The data cannot be read without guessing."""


@dataclass(frozen=True)
class Reading:
    """The options that settle what a file leaves open."""

    encoding: str = "utf-8"
    decimal: str | None = None
    header_line: int | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class Table:
    """Columns of text cells or arrays of numbers. ``lines`` has the place of each row in the source."""

    source: str
    names: list[str]
    columns: list[Any]
    lines: Any
    named: bool = True
    """Whether the names come from a header. Otherwise they are positions, from 1."""
    delimiter: str | None = None

    def find(self, name: str) -> int | None:
        """The column of this name; letter case and spacing matter only where they tell two columns apart."""
        matches = self._by_key.get(name_key(name), [])
        matches = [index for index in matches if self.names[index] == name] or matches
        if len(matches) > 1:
            raise DataError(f"{name!r} could mean any of {listed([self.names[index] for index in matches])}")
        return matches[0] if matches else None

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            positions.setdefault(name_key(name), []).append(index)
        return positions

    def require(self, name: str) -> int:
        """Like ``find``, with an error for a column that is not there."""
        if (index := self.find(name)) is None:
            hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, self.names, 1))
            raise DataError(f"{self.source} has no column {name!r}. Its columns are {listed(self.names, 12)}{hint}")
        return index

    def place(self, row: int, column: int) -> str:
        """Where a cell is, for a message."""
        return f"{self.source}, {'line' if self.delimiter else 'row'} {self.lines[row]}, column {self.names[column]!r}"

    def texts(self, column: int) -> list[str]:
        """A column's cells as text."""
        cells = self.columns[column]
        return cells if isinstance(cells, list) else [cell_text(value) for value in cells.tolist()]


def cell_text(value: Any) -> str:
    """A typed cell as a spreadsheet shows it: 3.0 is 3, and a missing value is empty."""
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def tidy(text: str) -> str:
    """Text with one spelling for each accented letter, and without invisible marks or doubled spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def name_key(name: str) -> str:
    """A column name without its letter case, spaces, hyphens and underscores."""
    return tidy(name).casefold().replace(" ", "").replace("_", "").replace("-", "")


def listed(names: list[str], most: int = 6) -> str:
    """The first few names, quoted."""
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
