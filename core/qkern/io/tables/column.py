"""One column of a table, held by Arrow so that checks on every cell are quick."""

from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qkern.ir.arrays import Floats

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."})


class Column:
    """Cells as they were written, from an Arrow array of text, or the numbers of a NumPy array."""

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

    @cached_property
    def examples(self) -> list[str]:
        """The first thousand different cells, without those that mark a missing value."""
        return [cell for cell in self.distinct[:1000].to_pylist() if cell.lower() not in MISSING]

    @cached_property
    def missing(self) -> Any:
        """Whether each cell is empty or marks a missing value."""
        return np.asarray(pc.is_in(pc.ascii_lower(self.text), pa.array(MISSING)))

    @cached_property
    def plain(self) -> Floats | None:
        """The values, if every cell is missing (NaN) or a number as a program writes one."""
        if not self.is_written:
            return np.asarray(self.cells, dtype=np.float64)
        with suppress(pa.ArrowInvalid):
            self.cells[:100].cast(pa.float64())  # Arrow is slow to fail on many cells
            return np.asarray(self.cells.cast(pa.float64()))
        gaps = self.missing & ~self.equals("nan")
        return Column(pc.if_else(gaps, "nan", self.text)).plain if gaps.any() else None

    def equals(self, cell: str) -> Any:
        """Whether each cell is this one."""
        return np.asarray(pc.equal(self.text, cell))

    def mapped(self, values: Any) -> Any:
        """An array with each cell replaced by the value at its position in ``distinct``."""
        return values[np.asarray(pc.index_in(self.text, self.distinct))]


def cell_text(value: Any) -> str:
    """A typed cell as a spreadsheet shows it: 3.0 is 3, and a missing value is empty."""
    if isinstance(value, float):
        return "" if value != value else repr(float(value)).removesuffix(".0")
    return "" if value is None else (value.decode() if isinstance(value, bytes) else str(value)).strip()
