"""States with small bonds, laid out for the vector unit, and the lists of products that contract two of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.numerics.memory import aligned
from qkern.numerics.threads import run_tasks, threads_for
from qkern_local.mps.chain import Chain
from qkern_local.mps.weave import Pattern, Weave

LANES = 16
"""The rows in a block, which go through every product side by side."""
STRIDE = 2 * LANES
KETS = 8
"""The kets that meet a site of the bras while it is in the first-level cache. It divides ``LANES``."""

# What one thread takes for a complex product in one lane.
_SECONDS_PER_PRODUCT = 1.25e-10
_VALUES_PER_CHUNK = 1 << 13
_Live = tuple[tuple[int, int], ...]  # the entries (ket bond, bra bond) of an environment that can be nonzero


@dataclass(frozen=True, eq=False)
class Packed:
    """``values[block, entry, part, lane]``: the real or imaginary part of an entry in row ``block * LANES + lane``."""

    patterns: tuple[Pattern, ...]
    values: Floats
    rows: int

    @classmethod
    def woven(cls, weave: Weave, angles: Floats) -> "Packed":
        columns = _in_blocks(angles)
        offsets = _offsets(weave.patterns)
        values = aligned(len(columns), offsets[-1], 2, LANES)
        for group in weave.groups:
            step = max(1, _VALUES_PER_CHUNK // (LANES * len(group.sites)))
            for start in range(0, len(columns), step):
                blocks = slice(start, start + step)
                for number, value in enumerate(group.values(columns[blocks])):
                    entries = offsets[group.sites] + number
                    values[blocks, entries, 0], values[blocks, entries, 1] = value.real, value.imag
        return cls(weave.patterns, values, len(angles))

    @classmethod
    def of(cls, chain: Chain) -> "Packed":
        entries = _in_blocks(np.concatenate([tensor.reshape(len(chain), -1) for tensor in chain.tensors], axis=1))
        patterns = tuple(_dense_pattern(tensor.shape[1], tensor.shape[3]) for tensor in chain.tensors)
        values = aligned(*entries.shape[:2], 2, LANES)
        return cls(patterns, np.stack([entries.real, entries.imag], axis=2, out=values), len(chain))

    def __len__(self) -> int:
        return self.rows

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def overlaps(self, other: "Packed") -> Floats:
        """Squared overlaps with the states of ``other``; against itself, only one half is computed."""
        from qkern_local.mps.lanes import contract

        if len(other) < min(len(self), LANES):
            return other.overlaps(self).T
        program = _program(self.patterns, other.patterns)
        result = np.empty((len(self), len(other)))
        threads = min(len(other.values), threads_for(result.size * overlap_seconds(self.patterns, other.patterns)))
        kets, bras = (side.values.reshape(len(side.values), -1) for side in (self, other))

        def run(thread: int) -> None:
            work = aligned(1 + KETS, program.room)
            work[:, :STRIDE] = 0
            contract(kets, bras, program.sites, program.terms, work, other is self, thread, threads, result)

        run_tasks(run, range(threads), threads)
        return result


def overlap_seconds(kets: tuple[Pattern, ...], bras: tuple[Pattern, ...]) -> float:
    """What one thread takes for the overlap of two states with these patterns."""
    return _program(kets, bras).products * _SECONDS_PER_PRODUCT


@dataclass(frozen=True)
class _Program:
    """The tables that ``lanes.contract`` describes, and the complex products that they make for one entry."""

    sites: Ints
    terms: Ints
    room: int
    products: int


@lru_cache(maxsize=16)
def _program(kets: tuple[Pattern, ...], bras: tuple[Pattern, ...]) -> _Program:
    live: _Live = ((0, 0),)
    tables: dict[int, tuple[int, Ints]] = {}  # each distinct table once, with where it starts
    sites, size = [], 0
    for ket, bra, *offsets in zip(kets, bras, _offsets(kets), _offsets(bras), strict=False):
        live, stages = _transfer(live, ket, bra)
        site = []
        for offset, stage in zip(offsets, stages, strict=True):
            if id(stage) not in tables:
                tables[id(stage)], size = (size, stage), size + stage.size
            site.append([offset * STRIDE, tables[id(stage)][0], *stage.shape[:2]])
        sites.append(site)
    table = np.array(sites, dtype=np.int64)
    terms = np.concatenate([stage.ravel() for _, stage in tables.values()])
    return _Program(table, terms, int(table[..., 2].max() + 1) * STRIDE, int((table[..., 2] * table[..., 3]).sum()))


@lru_cache(maxsize=512)
def _transfer(live: _Live, ket: Pattern, bra: Pattern) -> tuple[_Live, tuple[Ints, Ints]]:
    """The two stages that carry an environment over one site, and the entries of the new environment."""
    by_ket_bond = defaultdict(list)
    for number, (a, bra_bond) in enumerate(live):
        by_ket_bond[a].append((number, bra_bond))
    by_bra_input = defaultdict(list)
    for entry, (a, value, b) in enumerate(bra.entries):
        by_bra_input[a, value].append((entry, b))
    halves = defaultdict(list)
    for entry, (a, value, b) in enumerate(ket.entries):
        for number, bra_bond in by_ket_bond[a]:
            if (bra_bond, value) in by_bra_input:
                halves[bra_bond, value, b].append((number, entry))
    wholes = defaultdict(list)
    for number, (bra_bond, value, ket_bond) in enumerate(halves):
        for entry, b in by_bra_input[bra_bond, value]:
            wholes[ket_bond, b].append((number, entry))
    order = tuple(sorted(wholes))
    return order, (_stage(halves.values()), _stage(wholes[key] for key in order))


def _stage(sums: Iterable[list[tuple[int, int]]]) -> Ints:
    """Sums of equal length, as offsets ``(sum, term, 2)``. Inputs count from 1: the 0th is zero, and pads."""
    sums = list(sums)
    length = max(map(len, sums))
    padded = np.array([terms + [(-1, 0)] * (length - len(terms)) for terms in sums])
    return np.asarray(np.add(padded, [1, 0]) * STRIDE, dtype=np.uint32)


@lru_cache(maxsize=512)
def _dense_pattern(left: int, right: int) -> Pattern:
    return Pattern(left, right, tuple(product(range(left), range(2), range(right))))


def _offsets(patterns: tuple[Pattern, ...]) -> Ints:
    return np.cumsum([0, *(len(pattern.entries) for pattern in patterns)])


def _in_blocks(matrix: np.ndarray) -> np.ndarray:
    """A matrix as ``(block, column, lane)``, with its last block filled up."""
    blocks = -(-len(matrix) // LANES)
    return matrix.take(np.arange(blocks * LANES), axis=0, mode="clip").reshape(blocks, LANES, matrix.shape[1]).mT
