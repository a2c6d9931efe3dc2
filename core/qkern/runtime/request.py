"""What the runner is asked to measure, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Protocol, TypeAlias

import numpy as np

from qkern.backend import Counts, Limits
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.runtime.hashing import row_hashes
from qkern.runtime.layout import Layout, Region

Variant: TypeAlias = Literal["plain", "plain by default", "twirled"]
"""How circuits were sent. It is ``"plain by default"`` where ``twirl="auto"`` chose not to twirl."""


@dataclass(frozen=True)
class Circuits:
    """A request's items as compiled circuits. The shots of an average item are spread over ``twirls`` of them."""

    layout: Layout
    limits: Limits
    variant: Variant = "plain by default"
    twirls: int = 1

    @property
    def name(self) -> str:
        return self.layout.name

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.layout.regions


@dataclass(frozen=True)
class Draws:
    """A request's items as random draws from exact values, which stand for their circuits on a noiseless simulator."""

    draw: Callable[[Ints, int, Ints], Counts]
    """Makes the counts of ``(items, shots, shots held so far)``."""
    bits: int
    limits: Limits
    variant: Variant = "plain by default"
    twirls: int = 1

    @property
    def name(self) -> str:
        return f"exact {self.bits} bits"

    @property
    def regions(self) -> tuple[Region, ...]:
        return (Region(f"{self.name}/0", ((0.0, 0.0),) * self.bits, 0.0),)


Source: TypeAlias = Circuits | Draws


@dataclass(frozen=True, eq=False)
class Run:
    """The jobs that one call sent on one layout, which share their reference circuits."""

    name: str
    layout: str
    variant: Variant
    item_circuits: int = 0
    """How many circuits of items were planned."""
    reference_circuits: int = 0
    """How many circuits of references are spread evenly among them. They take turns through ``references``."""
    references: Floats = field(default_factory=lambda: np.empty((0, 0, 0)))
    """``[reference, row, input]``: like the items, but belonging to no sample."""
    calibrating: bool = False
    """Whether the references ignore their inputs, and are made to give all zeros."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """Counts of one job. Their circuit ``c`` measured ``items[c]``, in the region ``regions[c]`` of the layout."""

    items: Ints
    regions: Ints
    times: Floats
    """When each ran, from 0 at the start of its run to 1 at the end."""
    counts: Counts


class RunCounts(Protocol):
    """What a journal holds of one run."""

    run: Run
    regions: tuple[Region, ...]

    @property
    def num_ended(self) -> int:
        """How many of its jobs have ended."""

    def of_items(self) -> Iterator[Measurements]:
        """The counts of the request's items, but for those from dead regions."""

    def of_references(self) -> Iterator[Measurements]:
        """The counts of ``run.references``, whose positions stand in ``items``."""


class References(Protocol):
    """Chooses the reference circuits of a noisy run, and judges its regions by them."""

    is_wanted: bool
    """Whether references are to be run. If not, those of earlier runs still tell which regions were dead."""

    def are_possible(self, variant: Variant) -> bool:
        """Whether circuits that are sent in this way can have references at all."""

    def size(self, items: int, circuits: int, source: Circuits) -> int:
        """How many reference circuits to run among the ``circuits`` that measure this many ``items``."""

    def choose(self, circuits: int, source: Circuits, rng: np.random.Generator) -> tuple[Floats, bool]:
        """The ``references`` and ``calibrating`` of a run with this many reference circuits."""

    def substitutes(self) -> Floats:
        """Items of known value that a run with no references of its own may hold."""

    def dead_regions(self, counts: RunCounts) -> Bools:
        """The regions whose references show that they have too little signal to be of use."""

    def refusal(self, counts: RunCounts) -> Exception:
        """The error for a run whose regions are all dead."""

    def check(self, source: Circuits) -> None:
        """Raise if the calibration alone shows that the circuits are not worth paying for."""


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
    prepare: Callable[[], Source]
    """Compiles the circuits. It is called only if something must run, as it may contact the device."""
    variants: tuple[Variant, ...] = ("plain", "plain by default", "twirled")
    """The variants whose earlier counts may be reused. Those of a format 1 journal always may."""
    references: References | None = None
    among: Callable[[Ints], Ints] | None = None
    """Returns those of the given row numbers that are items, without listing all items."""
    label: str = ""
    """Tells apart requests that take different items from the same rows."""
    former_subject: str | None = None
    """The subject under which a format 1 journal holds the same items, where that differs."""

    def require_signal(self) -> None:
        """Raise if the calibration alone shows that the circuits are not worth paying for."""
        if self.wanted_references and isinstance(self.source, Circuits):
            self.wanted_references.check(self.source)

    @property
    def wanted_references(self) -> References | None:
        return self.references if self.references and self.references.is_wanted else None

    @cached_property
    def items(self) -> Ints:
        return self.list_items()

    @cached_property
    def hashes(self) -> Ints:
        return row_hashes(self.rows)

    @cached_property
    def source(self) -> Source:
        return self.prepare()


def mean_shots(shots: int | Ints) -> int:
    """The shots of an average item, among those that want any."""
    return max(1, -(-int(np.sum(shots)) // max(1, int(np.count_nonzero(shots)))))
