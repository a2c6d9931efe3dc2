"""States with small bonds, laid out for the vector unit, and the lists of products that give their overlaps."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.numerics.memory import aligned, aligned_zeros, in_blocks
from qkern.numerics.threads import map_tasks, slices, threads_for
from qkern.progress import report_progress
from qkern_local import gpu
from qkern_local.mps.chain import Chain
from qkern_local.mps.tensors import KETS, LANES, STRIDE, Group, Pattern, SiteTensors, offsets_of

GRADIENT_FACTOR = 8
"""How many times longer the gradient of an overlap takes than the overlap."""
SECONDS_PER_ENTRY = 6e-9
"""What one thread takes to compute an entry of a site tensor for one row."""

# What one thread takes for a complex product in one lane.
_SECONDS_PER_PRODUCT = 1.25e-10
# Threads take short tasks in turn, so that none waits long for a slower one.
_TASK_SECONDS = 5e-3
_VALUES_PER_CHUNK = 1 << 13

_Nonzero = tuple[tuple[int, int], ...]  # the entries (ket bond, bra bond) of an environment that can be nonzero


@dataclass(frozen=True, eq=False)
class Packed:
    """``values[block, entry, part, lane]``: the real or imaginary part of an entry in row ``block * LANES + lane``."""

    patterns: tuple[Pattern, ...]
    values: Floats
    rows: int

    @classmethod
    def from_angles(cls, direct: SiteTensors, angles: Floats, on_gpu: bool = False) -> "Packed":
        """The states of some rows, in the host's memory or built on the GPU."""
        columns, offsets = in_blocks(gpu.upload(angles) if on_gpu else angles, LANES), direct.offsets
        shape = len(columns), offsets[-1], 2, LANES
        values = np.empty(shape, like=columns) if on_gpu else aligned(*shape)

        def fill(task: tuple[Group, slice]) -> None:
            group, blocks = task
            for number, value in enumerate(group.values(columns[blocks])):
                entries = offsets[group.sites] + number
                values[blocks, entries, 0], values[blocks, entries, 1] = value.real, value.imag

        # Threads pay only for long NumPy calls, so they take larger chunks.
        threads = 1 if on_gpu else threads_for(SECONDS_PER_ENTRY * len(angles) * offsets[-1] / 10)
        chunk = values.size if on_gpu else _VALUES_PER_CHUNK * min(threads, 4) // LANES
        tasks = [(group, run) for group in direct.groups for run in slices(len(columns), chunk // len(group.sites))]
        map_tasks(fill, tasks, threads)
        return cls(direct.patterns, values, len(angles))

    @classmethod
    def of(cls, chain: Chain) -> "Packed":
        entries = in_blocks(np.hstack([tensor.reshape(len(chain), -1) for tensor in chain.tensors]), LANES)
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
        from qkern_local.mps import kernels

        if len(other) < min(len(self), LANES):
            return other.overlaps(self).T
        contraction = contraction_of(self.patterns, other.patterns)
        given = self.values.ravel(), other.values.ravel(), contraction.stages, contraction.terms
        result = np.empty((len(self), len(other)))
        blocks, seconds = len(other.values), result.size * contraction.seconds
        threads = threads_for(seconds)
        shares = min(blocks, max(threads, int(seconds / _TASK_SECONDS)))

        def run(first: int) -> None:
            work = aligned_zeros((1 + KETS) * contraction.room)
            kernels.overlaps(*given, work, other is self, (first, blocks, shares), result)

        map_tasks(run, range(shares)[::-1], threads)
        return result

    def add_slopes(self, other: "Packed", weights: Floats, by_ket: Floats, by_bra: Floats) -> None:
        """Add the derivatives of ``sum(weights * overlaps) / 2`` in both sides' ``values`` to the last two arrays."""
        from qkern_local.mps import kernels

        contraction, weights = contraction_of(self.patterns, other.patterns), np.array(weights, np.float64, order="C")
        given = self.values.ravel(), other.values.ravel(), contraction.stages, contraction.terms
        sizes = STRIDE * int(2 + (1 + contraction.stages[:, 2]).sum()), 2 * contraction.room, self.values[0].size
        threads = min(len(self), threads_for(GRADIENT_FACTOR * weights.size * contraction.seconds))

        def run(first: int) -> Floats:
            work, own = tuple(map(aligned_zeros, sizes)), aligned_zeros(by_bra.size)
            kernels.gradients(*given, work, weights, (first, len(self), threads), (by_ket.ravel(), own))
            return own

        for own in map_tasks(run, range(threads), threads):
            by_bra += own.reshape(by_bra.shape)


def overlap_gradients(
    direct: SiteTensors, left: Floats, right: Floats | None, weights: Floats, step: int
) -> tuple[Floats, Floats]:
    """The gradients of ``sum(weights * overlaps)`` in both sides, or twice in the only one, ``step`` rows at a time."""

    def in_angles(angles: Floats, slopes: Floats) -> Floats:
        by_entry = np.empty((slopes.shape[1], len(slopes), LANES), dtype=complex)
        by_entry.real, by_entry.imag = slopes.transpose(2, 1, 0, 3)
        return direct.pull_back(angles, by_entry.reshape(len(by_entry), -1)[:, : len(angles)].conj())

    by_left = np.zeros(left.shape)
    others, by_right = (left, by_left) if right is None else (right, np.zeros(right.shape))
    for rows in slices(len(left), step):
        kets = Packed.from_angles(direct, left[rows])
        by_ket = np.zeros_like(kets.values)
        for columns in slices(len(others), step, rows.start if right is None else 0):
            block = weights[rows, columns] + weights[columns, rows].T if right is None else weights[rows, columns]
            if right is None and columns == rows:
                kets.add_slopes(kets, np.triu(block, 1), by_ket, by_ket)
            else:
                bras = Packed.from_angles(direct, others[columns])
                kets.add_slopes(bras, block, by_ket, by_bra := np.zeros_like(bras.values))
                by_right[columns] += in_angles(others[columns], by_bra)
        by_left[rows] += in_angles(left[rows], by_ket)
        report_progress("gradient", rows.stop, len(left))
    return by_left, by_right


@dataclass(frozen=True)
class Contraction:
    """Two stages for each site, which multiply the environment by the ket's tensor and then by the bra's.

    Products with an entry that is always zero are left out.

    Attributes:
        stages: For each, where its tensor starts in a block, its start in ``terms``, its sums and the terms of each.
        terms: The places of each term's factors, in the environment and in the tensor.
        room: The length of the largest environment. Each starts with a zero, which pads short sums.
        seconds: What one thread takes for one overlap.
    """

    stages: Ints
    terms: Ints
    room: int
    seconds: float


@lru_cache(maxsize=16)
def contraction_of(kets: tuple[Pattern, ...], bras: tuple[Pattern, ...]) -> Contraction:
    nonzero: _Nonzero = ((0, 0),)
    tables: dict[int, tuple[int, Ints]] = {}  # each distinct table once, with where it starts
    rows, size = [], 0
    for ket, bra, *offsets in zip(kets, bras, offsets_of(kets), offsets_of(bras), strict=False):
        nonzero, stages = _transfer(nonzero, ket, bra)
        for offset, stage in zip(offsets, stages, strict=True):
            if id(stage) not in tables:
                tables[id(stage)], size = (size, stage), size + stage.size
            rows.append([offset * STRIDE, tables[id(stage)][0], *stage.shape[:2]])
    table = np.array(rows, dtype=np.int64)
    terms = np.concatenate([stage.ravel() for _, stage in tables.values()])
    seconds = _SECONDS_PER_PRODUCT * int(table[:, 2] @ table[:, 3])
    return Contraction(table, terms, int(table[:, 2].max() + 1) * STRIDE, seconds)


@lru_cache(maxsize=512)
def _transfer(nonzero: _Nonzero, ket: Pattern, bra: Pattern) -> tuple[_Nonzero, tuple[Ints, Ints]]:
    """The nonzero entries of the environment after a site, and its contractions with the ket and with the bra."""
    by_ket_bond = defaultdict(list)
    for number, (a, bra_bond) in enumerate(nonzero):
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
    """The offsets of both factors of each term, as ``(sum, term, 2)``. Short sums are padded with input 0, a zero."""
    sums = list(sums)
    length = max(map(len, sums))
    padded = np.array([terms + [(-1, 0)] * (length - len(terms)) for terms in sums])
    return np.asarray(np.add(padded, [1, 0]) * STRIDE, dtype=np.uint32)


@lru_cache(maxsize=512)
def _dense_pattern(left: int, right: int) -> Pattern:
    return Pattern(left, right, tuple(product(range(left), range(2), range(right))))
