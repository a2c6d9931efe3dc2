"""One column of a table, held by Arrow so that checks on every cell are quick."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qkern.ir.arrays import Floats, Ints

SAMPLE_ROWS = 100


class Column:
    """Cells as they were written, from an Arrow array of text, or the numbers of a NumPy array."""

    def __init__(self, cells: Any) -> None:
        self._cells = cells
        self.is_written = not isinstance(cells, np.ndarray)

    @classmethod
    def of(cls, values: Iterable[Any]) -> Self:
        """The column of a typed source. An array of numbers stays one, and anything else becomes text."""
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
            return cls(values)
        if isinstance(values, np.ndarray) and values.dtype.kind == "S":
            values = np.char.decode(values)
        return cls(pa.array(list(map(cell_text, values)), pa.string()))

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, row: int) -> str:
        return cell_text(self._cells[row].as_py() if self.is_written else self._cells[row].item())

    def take(self, rows: Ints) -> "Column":
        """The column with only these rows."""
        return Column(self._cells.take(rows))

    @cached_property
    def sample(self) -> list[str]:
        """The first cells."""
        first = self._cells[:SAMPLE_ROWS]
        return list(map(cell_text, first.to_pylist() if self.is_written else first.tolist()))

    @cached_property
    def text(self) -> Any:
        """The cells as an Arrow array, without the spaces around them."""
        return pc.utf8_trim_whitespace(self._cells) if self.is_written else Column.of(self._cells.tolist()).text

    @cached_property
    def distinct(self) -> list[str]:
        """The different cells, in the order in which they first occur."""
        return list(pc.unique(self.text).to_pylist())

    def examples(self) -> Iterator[str]:
        """Every different cell at least once, and the first ones without a look at the rest."""
        yield self[0]
        yield from self.sample
        yield from self.distinct

    @cached_property
    def plain(self) -> Floats | None:
        """The values, if every cell is a number as a program writes one."""
        if not self.is_written:
            return np.asarray(self._cells, dtype=np.float64)
        try:
            self._cells[:1].cast(pa.float64())  # Arrow is slow to fail on many cells
            return np.asarray(self._cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    def equals(self, cell: str) -> Any:
        """Whether each cell is this one."""
        return np.asarray(pc.equal(self.text, cell))


def cell_text(value: Any) -> str:
    """A typed cell as a spreadsheet shows it: 3.0 is 3, and a missing value is empty."""
    if isinstance(value, float):
        return "" if value != value else repr(float(value)).removesuffix(".0")
    return "" if value is None else str(value).strip()
