"""What the runner is asked to measure, and what it hands back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qkern.backend import Counts
from qkern.ir.arrays import Floats, Ints
from qkern.runtime.layout import Layout, Region


def row_hashes(rows: Floats) -> Ints:
    """A non-zero 64-bit name for each row. Angles are rounded to 2^-32 first, so round-off does not rename a row."""
    words = (np.rint(np.ldexp(rows, 32)) + 0.0).view(np.uint64)
    columns = _mix(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))
    return np.maximum(_mix(_mix(_mix(words) ^ columns).sum(axis=1, dtype=np.uint64)), 1)


def _mix(words: Ints) -> Ints:
    """The SplitMix64 finaliser."""
    words = (words ^ words >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> 27) * np.uint64(0x94D049BB133111EB)
    return words ^ words >> 31


def distinct_rows(rows: Floats) -> tuple[Floats, Ints]:
    """The distinct rows, ordered by hash, and the position of each given row among them."""
    _, first, position = np.unique(row_hashes(rows), return_index=True, return_inverse=True)
    return rows[first], position


@dataclass(frozen=True, eq=False)
class Request:
    """Distinct items to measure. An item is a few of ``rows``, which side by side are the inputs of one circuit."""

    subject: str
    """Names what is measured, whatever its compiled form, so that results outlive a recalibration."""
    rows: Floats
    num_items: int
    list_items: Callable[[], Ints]
    """Returns the row numbers of each item. Planning calls it only if there are earlier results to compare with."""
    shots: int | Ints
    """The shots wanted in all, for every item or for each."""
    layout: Layout | None
    draw: Callable[[Ints, int, Ints], Counts] | None = None
    """Without a layout: makes the counts of ``(items, shots, shots held so far)`` from exact probabilities."""
    drawn_bits: int = 1
    """The width of the outcomes that ``draw`` makes."""
    references: int = 0
    """How many of the first items are noise references, which run on every region of the layout."""
    screen: "Callable[[Iterable[Measurements]], None] | None" = None
    """Is shown the references as soon as they are measured, and raises if the rest is not worth running."""
    among: Callable[[Ints], Ints] | None = None
    """Returns the references, then those of the given row numbers that are other items, without listing all items."""

    @cached_property
    def items(self) -> Ints:
        return self.list_items()

    @cached_property
    def hashes(self) -> Ints:
        return row_hashes(self.rows)

    @property
    def regions(self) -> tuple[Region, ...]:
        if self.layout:
            return self.layout.regions
        return (Region(f"{self.layout_name}/0", ((0.0, 0.0),) * self.drawn_bits, 0.0),)

    @property
    def layout_name(self) -> str:
        return self.layout.name if self.layout else f"exact {self.drawn_bits} bits"


@dataclass(frozen=True, eq=False)
class Measurements:
    """The counts that one region of one job gave: circuit ``c`` of ``counts`` measured item ``items[c]``."""

    items: Ints
    counts: Counts
    region: Region
