"""A table of named columns, whatever it was read from."""

import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

from qkern.cli.data.column import Column


class DataError(ValueError):
    """The data cannot be read without guessing."""


@dataclass(frozen=True)
class Table:
    """Named columns. ``lines`` has the place of each row in the source."""

    source: str
    names: list[str]
    columns: list[Column]
    lines: Any
    named: bool
    """Whether the names come from a header. Otherwise they are positions, from 1."""
    delimiter: str | None

    @classmethod
    def of(
        cls,
        source: str,
        names: list[str] | None,
        columns: list[Column],
        lines: Any = None,
        delimiter: str | None = None,
    ) -> Self:
        """A table in which columns with no names and rows with no lines are counted from 1."""
        if not columns or not len(columns[0]):
            raise DataError(f"{source} is empty")
        positions = [str(position + 1) for position in range(len(columns))]
        lines = range(1, len(columns[0]) + 1) if lines is None else lines
        return cls(source, names or positions, columns, lines, bool(names), delimiter)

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


def tidy(text: str) -> str:
    """Text with one spelling for each accented letter, and without invisible marks or doubled spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def name_key(name: str) -> str:
    """A column name without its letter case, spaces, hyphens and underscores."""
    return tidy(name).casefold().replace(" ", "").replace("_", "").replace("-", "")


def listed(names: list[str], most: int = 6) -> str:
    """The first few names, quoted."""
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")
