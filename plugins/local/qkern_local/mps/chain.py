"""Matrix product states with dense site tensors: how a deep circuit evolves them, and what can be read from them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from qkern.backend import Counts
from qkern.ir import Template
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.threads import map_tasks, slices, threads_for
from qkern_local.mps.network import networks
from qkern_local.mps.tensors import SiteTensors

MOST_GATES_KEPT = 20_000
"""A longer circuit is cut into sweeps only while it runs."""

# A Schmidt weight below this is round-off, and dropping it does not count as truncation.
_ROUND_OFF = 1e-26
_WORKING_VALUES = 1 << 18
# Sampling is cut into tasks whatever the number of threads. Where rows are few, so are each row's shots.
_SHOTS_PER_SHARE, _MOST_SHARES = 1 << 14, 16
_SECONDS_PER_BRANCH = 1.2e-7


class Truncation(NamedTuple):
    """What may be dropped at each cut: all but ``max_bond`` Schmidt values, and a total weight of ``cutoff``."""

    max_bond: int | None
    cutoff: float


@dataclass
class Chain:
    """``tensors[q]`` has the shape ``(rows, left bond, 2, right bond)``."""

    tensors: list[Complexes]

    @classmethod
    def of(cls, direct: SiteTensors, angles: Floats) -> "Chain":
        """The states of a shallow circuit."""
        tensors = direct.evaluate(angles)
        return cls([tensors[site][:, :, :, 0] for site in range(len(tensors))])

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, rows: slice) -> "Chain":
        return Chain([tensor[rows] for tensor in self.tensors])

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    @property
    def bond(self) -> int:
        """The largest bond dimension."""
        return max(int(tensor.shape[1]) for tensor in self.tensors)

    def split(self, rows: int) -> list["Chain"]:
        return [self[part] for part in slices(len(self), rows)]

    def move_centre(self, start: int, stop: int) -> None:
        """Make the sites from ``start`` up to but without ``stop`` isometries that point at ``stop``."""
        tensors, rows = self.tensors, len(self)
        for site in range(start, stop):
            q, r = np.linalg.qr(tensors[site].reshape(rows, -1, tensors[site].shape[3]))
            tensors[site], tensors[site + 1] = q.reshape(rows, -1, 2, q.shape[2]), from_left(r, tensors[site + 1])
        for site in range(start, stop, -1):
            q, r = np.linalg.qr(tensors[site].reshape(rows, tensors[site].shape[1], -1).mT)
            tensors[site] = q.mT.reshape(rows, q.shape[2], 2, -1)
            tensors[site - 1] = from_right(tensors[site - 1], r.mT)

    def compress(self, site: int, truncation: Truncation) -> Floats:
        """Shrink the bond before ``site``, the centre, and move the centre over it. Gives the discarded weights."""
        tensors, rows = self.tensors, len(self)
        u, values, vh = np.linalg.svd(tensors[site].reshape(rows, tensors[site].shape[1], -1), full_matrices=False)
        weights = values**2 / np.vecdot(values, values)[:, None]
        kept = (weights > _ROUND_OFF) & (weights[:, ::-1].cumsum(axis=1)[:, ::-1] > truncation.cutoff)
        kept[:, 0] = True
        bond = min(int(kept.sum(axis=1).max()), truncation.max_bond or kept.shape[1])
        kept[:, bond:] = False
        # Each row keeps what it would keep alone, so that no entry depends on the batch.
        values = (values * kept)[:, None, :bond]
        values /= np.linalg.norm(values, axis=2, keepdims=True)
        tensors[site] = (vh[:, :bond] * kept[:, :bond, None]).reshape(rows, bond, 2, -1)
        tensors[site - 1] = from_right(tensors[site - 1], u[..., :bond] * values)
        return np.asarray(weights.sum(axis=1, where=~kept & (weights > _ROUND_OFF)))

    def vectors(self) -> Complexes:
        """The state vectors, with qubit 0 as the lowest bit."""
        rows, middle = len(self), len(self.tensors) // 2
        low = high = np.ones((rows, 1, 1), dtype=complex)
        for tensor in self.tensors[:middle]:
            low = from_left(low, tensor).transpose(0, 2, 1, 3).reshape(rows, -1, tensor.shape[3])
        for tensor in reversed(self.tensors[middle:]):
            high = from_right(tensor, high).transpose(0, 1, 3, 2).reshape(rows, tensor.shape[1], -1)
        return np.asarray(high.mT @ low.mT).reshape(rows, -1)

    def overlaps(self, other: "Chain") -> Floats:
        """Squared overlaps by matrix products, which pays for large bonds."""
        step = max(1, int((_WORKING_VALUES / (self.bond * other.bond)) ** 0.5))
        threads = threads_for(len(self) * len(other) * site_seconds(self.bond))
        rows, columns = self.split(min(step, -(-len(self) // threads))), other.split(step)
        return np.block(map_tasks(lambda kets: [kets._overlaps(bras) for bras in columns], rows, threads))

    def sample(self, measured: tuple[int, ...], shots: int, rng: np.random.Generator) -> Counts:
        """Counts of the ``measured`` qubits. The work grows with the distinct outcomes, not with the shots."""
        depth = max(measured, default=0) + 1
        shares = max(1, min(_MOST_SHARES // len(self), min(shots, 1 << depth) // _SHOTS_PER_SHARE))
        branches = min(-(-shots // shares), 1 << depth)
        step = min(_WORKING_VALUES // self.bond, _SHOTS_PER_SHARE) // branches
        # A power of two of equal runs keeps the usual numbers of threads equally busy.
        runs = 1 << ((len(self) - 1) // max(1, step)).bit_length()
        tasks = list(product(slices(len(self), -(-len(self) // runs)), range(shares)))
        seed = int(rng.integers(2**63))

        def run(task: tuple[slice, int]) -> Counts:
            (rows, share), stream = task, np.random.default_rng([seed, task[0].start, task[1]])
            return self[rows]._sample(depth, (shots + share) // shares, stream).marginal(list(measured)).merged()

        parts = map_tasks(run, tasks, threads_for(len(self) * shares * branches * _SECONDS_PER_BRANCH))
        return Counts.stack(parts).regroup(np.concatenate([np.arange(len(self))[rows] for rows, _ in tasks]), len(self))

    def _overlaps(self, other: "Chain") -> Floats:
        rows, columns = len(self), len(other)
        environment = np.ones((rows, columns, 1, 1), dtype=complex)
        for ket, bra in zip(self.tensors, other.tensors, strict=True):
            half = environment.reshape(rows, -1, ket.shape[1]) @ ket.reshape(rows, ket.shape[1], -1)
            half = half.reshape(rows, columns, -1, ket.shape[3])
            environment = bra.reshape(columns, -1, bra.shape[3]).conj().mT @ half
        return np.minimum(abs(environment[:, :, 0, 0]) ** 2, 1)

    def _sample(self, depth: int, shots: int, rng: np.random.Generator) -> Counts:
        """Split each row's shots qubit by qubit between the two values; a branch is one outcome so far."""
        self.move_centre(len(self.tensors) - 1, 0)
        rows = np.arange(len(self))[:, None]
        tally: Ints = np.full((len(self), 1), shots)
        branches = np.ones((len(self), 1, 1), dtype=complex)
        choices = []
        for tensor in self.tensors[:depth]:
            children = from_left(branches, tensor)
            weights = np.maximum(np.vecdot(children, children).real, np.finfo(float).tiny)
            ones = rng.binomial(tally, weights[..., 1] / weights.sum(axis=2))
            tally = np.stack([tally - ones, ones], axis=2).reshape(len(self), -1)
            kept = np.argsort(tally == 0, axis=1, kind="stable")[:, : np.count_nonzero(tally, axis=1).max()]
            parents, bits = np.divmod(kept, 2)
            tally = tally[rows, kept]
            branches = children[rows, parents, bits] * weights[rows, parents, bits, None] ** -0.5
            choices.append(kept.astype(np.uint32))
        circuit, branch = np.nonzero(tally)
        counts = Counts(len(self), circuit, np.empty((len(circuit), depth), np.uint8), tally[circuit, branch])
        for site in reversed(range(depth)):
            branch, counts.bits[:, site] = np.divmod(choices[site][circuit, branch], 2)
        return counts


def evolve(
    template: Template, angles: Floats, truncation: Truncation, max_bytes: int, check: Callable[[int], None]
) -> tuple[Chain, Floats]:
    """The states of a deep circuit, and the weights ``[sweep, row]`` that were discarded on the way.

    Each sweep applies a run of gates and then compresses the cuts that they cross. ``check`` gets each new bond
    dimension, and may raise to end the work. States that outgrow ``max_bytes`` raise a ``MemoryError``.
    """
    rows, width = len(angles), template.num_qubits
    chain = Chain([np.tile(np.array([1, 0], dtype=complex)[:, None], (rows, 1, 1, 1))] * width)
    centre, discarded = 0, []
    for sweep in sweeps(template):
        crossed = [cut for cut, bond in enumerate(sweep.bonds) if bond > 1]
        first, last = (crossed[0] - 1, crossed[-1]) if crossed else (centre, centre)
        chain.move_centre(centre, min(max(centre, first), last))
        for site, operator in sweep.evaluate(angles).items():
            grown = np.einsum("rasTb,rcTd->racsbd", operator, chain.tensors[site])
            chain.tensors[site] = grown.reshape(rows, grown.shape[1] * grown.shape[2], 2, -1)
        chain.move_centre(first, last)
        centre, weights = first, np.zeros(rows)
        for site in range(last, first, -1):
            weights += chain.compress(site, truncation)
            check(chain.tensors[site].shape[1])
        discarded.append(weights)
        if chain.nbytes > max_bytes:
            raise MemoryError
    return chain, np.array(discarded)


def sweeps(template: Template) -> Iterable[SiteTensors]:
    """Runs of gates, as matrix product operators of bond 2. Those of a long circuit are made as they are needed."""
    is_long = template.circuit.gate_counts().total() > MOST_GATES_KEPT
    return _made_sweeps(template) if is_long else _kept_sweeps(template)


def _made_sweeps(template: Template) -> Iterator[SiteTensors]:
    return (SiteTensors(network, operator=True) for network in networks(template.gates(), template.num_qubits, limit=1))


@lru_cache(maxsize=4)
def _kept_sweeps(template: Template) -> list[SiteTensors]:
    return list(_made_sweeps(template))


def site_seconds(bond: Any) -> Any:
    """About how long one row's contraction takes at a site. Threads pay only if each NumPy call is long."""
    return 1e-7 + 2e-8 * bond**2 + 1.5e-9 * bond**3


def from_right(tensor: Complexes, matrix: Complexes) -> Complexes:
    """Site tensors with a matrix applied to their right bonds."""
    return np.asarray(tensor.reshape(len(tensor), -1, tensor.shape[3]) @ matrix).reshape(*tensor.shape[:3], -1)


def from_left(matrix: Complexes, tensor: Complexes) -> Complexes:
    """Site tensors with a matrix applied to their left bonds."""
    return np.asarray(matrix @ tensor.reshape(*tensor.shape[:2], -1)).reshape(len(tensor), -1, *tensor.shape[2:])
