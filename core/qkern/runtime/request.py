"""What the runner is asked to measure, and what it hands back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from qkern.backend import Counts, Limits
from qkern.ir.arrays import Floats, Ints
from qkern.runtime.hashing import array_digest, digest, row_hashes
from qkern.runtime.layout import Layout, Region
from qkern.runtime.options import require_countable
from qkern.runtime.pairs import Pairs

MAX_ITEMS = 50_000_000

Variant: TypeAlias = Literal["plain", "plain by default", "twirled", "twirled on request"]
"""Whether circuits were twirled. ``"plain by default"`` is the choice of ``twirl="auto"``, and ``"twirled on request"``
that of ``twirl=True`` in a call that is not twirled by default."""


class Subject(NamedTuple):
    """Names what is measured, whatever its compiled form, so that results outlive a recalibration."""

    circuit: tuple[object, ...]
    """JSON data that identifies the uncompiled circuit."""
    packing: str | None = None
    """``None`` for shots that are drawn from exact values."""
    flags: tuple[object, ...] = ()
    """Further settings of the compiler."""
    rewrite: str = ""
    """The name of what mitigation did to the compiled circuit."""
    qubits: tuple[object, ...] = ()
    """The options ``qubits`` and ``exclude_qubits``, if either is set."""


@dataclass(frozen=True, eq=False)
class Request:
    """Distinct items to measure. An item is the inputs of one circuit: one of ``rows``, or one of their ``pairs``."""

    subject: Subject
    rows: Floats
    shots: int | Ints
    """The shots wanted in all, for every item or for each."""
    pairs: Pairs | Ints | None = None
    """Those of a matrix, or a list of pairs of row numbers."""
    variants: tuple[Variant, ...] = ("plain", "plain by default", "twirled")
    """The variants whose earlier counts may be reused."""
    known_items: Floats | None = None
    """``[item, row, input]``: items of known value, which serve as references in an earlier run that had none."""

    def __post_init__(self) -> None:
        require_countable(self.num_items * most_of(self.shots), most=2**62)

    @property
    def num_items(self) -> int:
        return len(self.rows if self.pairs is None else self.pairs)

    @cached_property
    def items(self) -> Ints:
        """``[item, k]``: the row numbers of each item. Planning does not list them, as there may be billions."""
        if self.pairs is None:
            return np.arange(len(self.rows))[:, None]
        return self.pairs.items() if isinstance(self.pairs, Pairs) else self.pairs

    @cached_property
    def hashes(self) -> Ints:
        return self.pairs.hashes if isinstance(self.pairs, Pairs) else row_hashes(self.rows)

    @property
    def sides(self) -> tuple[Ints, ...]:
        """For each place in an item, the numbers of the rows that take it."""
        return self.pairs.sides if isinstance(self.pairs, Pairs) else tuple(self.items.T)

    def run_name(self, experiment: str, circuits: "Circuits", with_references: bool) -> str:
        """The name by which the same call finds its run again after an interruption."""
        content, pairs = array_digest(self.hashes, self.shots), "" if self.pairs is None else array_digest(*self.sides)
        return digest(experiment, circuits.layout.name, circuits.variant, content, pairs, with_references)


@dataclass(frozen=True)
class Circuits:
    """A request's items as compiled circuits. The shots of an average item are spread over ``twirls`` of them."""

    layout: Layout
    limits: Limits
    variant: Variant = "plain by default"
    twirls: int = 1
    least_jobs: int = 1
    """A run is cut into at least this many jobs, so that those of several runs can alternate."""

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.layout.regions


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
    calibrating: int = 0
    """Unless 0, the references ignore their inputs and are made to give all zeros. The layout knows the kinds."""
    is_final: bool = False
    """Whether its counts answer a request for any variant as they are, with no references added later."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """Counts of one job. Their circuit ``c`` measured ``items[c]``, in the region ``regions[c]`` of the layout."""

    items: Ints
    regions: Ints
    times: Floats
    """When each ran, from 0 at the start of its run to 1 at the end."""
    counts: Counts


def mean_shots(shots: int | Ints) -> int:
    """The shots of an average item, among those that want any."""
    return max(1, -(-int(np.sum(shots)) // max(1, int(np.count_nonzero(shots)))))


def most_of(shots: int | Ints) -> int:
    """The shots of the item that wants the most."""
    return shots if isinstance(shots, int) else int(shots.max(initial=0))


def most_shots(shots: int | Ints, position: Ints) -> int | Ints:
    """For each distinct row, the most ``shots`` of the rows that have its ``position``."""
    if isinstance(shots, int):
        return shots
    np.maximum.at(most := np.zeros(position.max() + 1, dtype=np.int64), position, shots)
    return most
