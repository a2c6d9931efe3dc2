"""Integer tallies of measured outcomes, for a batch of circuits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.numerics.threads import map_tasks, parts_for, threads_for

_SHOWN_CIRCUITS, _SHOWN_OUTCOMES = 4, 8
_SECONDS_PER_OUTCOME = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class Counts:
    """Circuit ``circuit[k]`` gave the outcome ``bits[k]`` in ``tally[k]`` shots; a pair may be listed twice.

    Column ``b`` of ``bits``, like character ``b`` of a bit string, is the ``b``-th measured qubit.

    >>> counts = Counts.from_dicts([{"10": 3, "00": 1}], num_bits=2)
    >>> (counts + counts)[0], counts.shots
    ({'00': 2, '10': 6}, array([4]))
    """

    num_circuits: int
    circuit: Ints
    bits: Ints
    tally: Ints

    @classmethod
    def from_dicts(cls, tallies: Sequence[Mapping[str, int]], num_bits: int) -> Counts:
        """From one mapping of bit strings per circuit; an empty one is a circuit that gave no result."""
        circuit = np.repeat(np.arange(len(tallies)), [len(tally) for tally in tallies])
        text = "".join(outcome for tally in tallies for outcome in tally)
        bits = np.frombuffer(text.encode(), dtype=np.uint8).reshape(len(circuit), num_bits) & 1
        return cls(len(tallies), circuit, bits, np.array([n for t in tallies for n in t.values()], dtype=np.int64))

    @classmethod
    def from_table(cls, table: Ints) -> Counts:
        """From ``table[circuit, outcome]``, where bit ``b`` of ``outcome`` is the ``b``-th measured qubit."""
        circuit, outcome = np.nonzero(table)
        size = table.shape[1]
        as_bytes = outcome.astype("<u8").view(np.uint8).reshape(-1, 8)
        bits = np.unpackbits(as_bytes, axis=1, count=size.bit_length() - 1, bitorder="little")
        return cls(len(table), circuit, bits, table[circuit, outcome].astype(np.int64))

    @classmethod
    def from_samples(cls, samples: Ints) -> Counts:
        """From ``samples[circuit, shot, bit]``."""
        circuits, shots, width = samples.shape
        bits = samples.reshape(-1, width).astype(np.uint8)
        return cls(circuits, np.repeat(np.arange(circuits), shots), bits, np.ones(len(bits), np.int64)).merged()

    @classmethod
    def draw(cls, probabilities: Floats, shots: int, rng: np.random.Generator) -> Counts:
        """Sample each row of ``probabilities``, indexed like the table of ``from_table``."""

        def part(task: tuple[Floats, np.random.Generator]) -> Counts:
            weights = np.maximum(task[0], 0, dtype=np.float64)
            return cls.from_table(task[1].multinomial(shots, weights / weights.sum(axis=1, keepdims=True)))

        seconds = _SECONDS_PER_OUTCOME * probabilities.size
        if (parts := min(len(probabilities), parts_for(seconds))) < 2:
            return part((probabilities, rng))
        streams = map(np.random.default_rng, rng.integers(2**63, size=parts))
        tasks = list(zip(np.array_split(probabilities, parts), streams, strict=True))
        return cls.stack(map_tasks(part, tasks, threads_for(seconds)))

    @classmethod
    def stack(cls, parts: Sequence[Counts]) -> Counts:
        """One batch holding the circuits of all ``parts``, in order."""
        starts = np.cumsum([0, *(part.num_circuits for part in parts)])
        circuit = np.concatenate([part.circuit + start for part, start in zip(parts, starts, strict=False)])
        bits, tally = np.concatenate([p.bits for p in parts]), np.concatenate([p.tally for p in parts])
        return cls(int(starts[-1]), circuit, bits, tally)

    @classmethod
    def side_by_side(cls, parts: Sequence[Counts], rng: np.random.Generator) -> Counts:
        """The joint counts of independent groups of qubits with equal shots, which are paired at random."""
        if len(parts) == 1:
            return parts[0]
        columns = []
        for part in parts:
            order = np.argsort(part.circuit, kind="stable")
            shots = np.repeat(order, part.tally[order]).reshape(len(part), -1)
            columns.append(part.bits.take(rng.permuted(shots, axis=1), axis=0))
        return cls.from_samples(np.concatenate(columns, axis=2))

    @property
    def num_bits(self) -> int:
        return int(self.bits.shape[1])

    @property
    def shots(self) -> Ints:
        """The shots that came back for each circuit."""
        return self.total(1.0).astype(np.int64)

    def total(self, values: Floats | float) -> Floats:
        """For each circuit, the sum over its shots of ``values``, which has one number per row of ``bits``."""
        return np.asarray(np.bincount(self.circuit, self.tally * values, self.num_circuits), dtype=np.float64)

    def marginal(self, columns: slice | Sequence[int]) -> Counts:
        """The counts of some of the bits."""
        return Counts(self.num_circuits, self.circuit, self.bits[:, columns], self.tally)

    def split(self, parts: int) -> Counts:
        """Cut each circuit's bits into equal ``parts``: circuit ``c`` becomes ``c * parts``, ``c * parts + 1``, ..."""
        if parts == 1:
            return self
        width = self.num_bits // parts
        pieces = [self.marginal(slice(part * width, (part + 1) * width)).merged() for part in range(parts)]
        places = np.arange(len(self) * parts).reshape(-1, parts).T.ravel()
        return Counts.stack(pieces).regroup(places, len(places))

    def regroup(self, groups: Ints, num_groups: int) -> Counts:
        """Add circuit ``c`` into circuit ``groups[c]`` of a new batch; a negative group drops it."""
        circuit = groups[self.circuit]
        kept = slice(None) if groups.min(initial=0) >= 0 else circuit >= 0
        return Counts(num_groups, circuit[kept], self.bits[kept], self.tally[kept])

    def take(self, circuits: Ints) -> Counts:
        """The batch of these distinct circuits, in this order."""
        groups = np.full(len(self), -1)
        groups[circuits] = np.arange(len(circuits))
        return self.regroup(groups, len(circuits))

    def merged(self) -> Counts:
        """The same counts with each pair of circuit and outcome listed once."""
        if 0 < int(self.num_circuits) << self.num_bits <= 8 * len(self.tally):
            cells = (self.circuit << self.num_bits) + self.bits @ (1 << np.arange(self.num_bits))
            table = np.bincount(cells, self.tally, self.num_circuits << self.num_bits)
            return Counts.from_table(table.astype(np.int64).reshape(-1, 1 << self.num_bits))
        packed = np.packbits(self.bits, axis=1)
        order = np.lexsort((*packed.T, self.circuit))
        circuit, packed = self.circuit[order], packed[order]
        changed = (circuit[1:] != circuit[:-1]) | (packed[1:] != packed[:-1]).any(axis=1)
        starts = np.flatnonzero(np.concatenate([[True], changed])[: len(order)])
        tally = np.add.reduceat(self.tally[order], starts)
        return Counts(self.num_circuits, circuit[starts], self.bits[order[starts]], tally)

    def shuffled(self, shots: int | None, rng: np.random.Generator) -> Iterator[Ints]:
        """For each circuit, the line of ``bits`` that each shot gave, in a random order and for at most ``shots``."""
        lines = np.repeat(order := self._by_circuit[0], self.tally[order])
        return (rng.permutation(own)[:shots] for own in np.split(lines, np.cumsum(self.shots)[:-1]))

    def __len__(self) -> int:
        return self.num_circuits

    def __getitem__(self, index: int) -> dict[str, int]:
        """One circuit's tallies by bit string."""
        (order, starts), number = self._by_circuit, range(self.num_circuits)[index]
        rows = order[starts[number] : starts[number + 1]]
        text, width = (self.bits[rows].astype(np.uint8) + ord("0")).tobytes().decode(), self.num_bits
        result = Counter[str]()
        for row, tally in enumerate(self.tally[rows].tolist()):
            result[text[row * width : (row + 1) * width]] += tally
        return dict(sorted(result.items()))

    def __repr__(self) -> str:
        """The commonest outcomes of the first few circuits."""
        lines = []
        for number in range(min(len(self), _SHOWN_CIRCUITS)):
            tallies = Counter(self[number])
            shots, rest = tallies.total(), len(tallies) - _SHOWN_OUTCOMES
            lines.append(f"row {number}: {shots:,} shots")
            lines += [
                f"  {bits}  {n:>{len(f'{shots:,}')},}  {n / shots:6.1%}"
                for bits, n in tallies.most_common(_SHOWN_OUTCOMES)
            ]
            lines += [f"  and {rest:,} rarer outcomes"] * (rest > 0)
        return "\n".join(lines + [f"and {len(self) - _SHOWN_CIRCUITS:,} more rows"] * (len(self) > _SHOWN_CIRCUITS))

    @cached_property
    def _by_circuit(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.circuit, kind="stable")
        return order, np.searchsorted(self.circuit[order], np.arange(len(self) + 1))

    def __add__(self, other: Counts) -> Counts:
        if (len(self), self.num_bits) != (len(other), other.num_bits):
            raise ValueError("only counts of the same circuits and bits can be added")
        return Counts.stack([self, other]).regroup(np.tile(np.arange(len(self)), 2), len(self))
