"""The order that blocks must keep, and what may run next once some have run."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from qkern.compile.matrices import H
from qkern.compile.route.blocks import Block, Item, OpaqueBlock
from qkern.compile.steps import Local, Opaque, Step

_WINDOW = 48
"""A block runs only after all that are more than this many places before it."""
_LOOKAHEAD = 14
"""How many coming blocks a layout is scored by."""
_DECAY = 0.7
"""The weight of each layer of coming blocks, relative to the layer before."""
_CX_PER_EDGE = 1.5
"""The expected CX gates for each edge too many between two qubits of a coming block."""
_CACHE_SIZE = 4096


class Progress(NamedTuple):
    """The blocks that have run: all before ``first``, and those from there on whose bit is set in ``beyond``."""

    first: int = 0
    beyond: int = 0

    def includes(self, index: int) -> bool:
        return index < self.first or bool(self.beyond >> index - self.first & 1)

    def plus(self, index: int) -> Progress:
        beyond = self.beyond | 1 << index - self.first
        solid = (~beyond & beyond + 1).bit_length() - 1
        return Progress(self.first + solid, beyond >> solid)


class Advance(NamedTuple):
    """What follows from running a block next."""

    done: Progress
    from_plus: bool
    """Whether the block is diagonal and all its qubits are in the plus state."""
    projected: frozenset[int]
    """The positions of its qubits that are then projected on the plus state: only H and the test for zero remain."""


class Dependencies:
    """The blocks on several qubits, and the one-qubit steps between them. Qubits are numbered from 0 without gaps."""

    def __init__(self, items: Sequence[Item], zero_only: bool) -> None:
        self.zero_only = zero_only
        self.blocks: list[Block | OpaqueBlock] = []
        self.singles: defaultdict[int, list[Step]] = defaultdict(list)
        self.singles_before: list[list[int]] = []  # for each qubit of a block, the number of earlier one-qubit steps
        self._needs: list[int] = []  # which of the _WINDOW blocks before each it must follow, as a mask
        self._touching: defaultdict[int, list[int]] = defaultdict(list)
        self.ready = lru_cache(_CACHE_SIZE)(self._ready)
        self.lookahead = lru_cache(_CACHE_SIZE)(self._lookahead)
        self.advance = lru_cache(_CACHE_SIZE)(self._advance)
        self._fixed: defaultdict[int, int] = defaultdict(int)  # how many of a qubit's blocks no later one may pass
        for item in items:
            if len(item.qubits) > 1:
                assert not isinstance(item, Local)
                self._add(OpaqueBlock(item) if isinstance(item, Opaque) else item)
            elif isinstance(item, Block):
                self.singles[item.qubits[0]] += item.steps
            else:
                self.singles[item.qubits[0]].append(item)
                self._fixed[item.qubits[0]] = len(self._touching[item.qubits[0]])
        # A block needs its qubits connected, not every pair of them adjacent.
        self._weights = [_CX_PER_EDGE * min(1, 1.5 * (len(b.qubits) - 1) / max(1, len(b.pairs))) for b in self.blocks]

    def _add(self, block: Block | OpaqueBlock) -> None:
        needs, oldest = 0, len(self.blocks) - _WINDOW
        for qubit in block.qubits:
            touching = self._touching[qubit]
            for index in touching[bisect_left(touching, oldest) : self._fixed[qubit] if block.is_diagonal else None]:
                needs |= 1 << index - oldest
            touching.append(len(self.blocks))
            if not block.is_diagonal:
                self._fixed[qubit] = len(touching)
        self._needs.append(needs)
        self.singles_before.append([len(self.singles[qubit]) for qubit in block.qubits])
        self.blocks.append(block)

    def _coming(self, done: Progress) -> list[int]:
        first, beyond = done
        return [k for k in range(first, min(first + _WINDOW, len(self.blocks))) if not beyond >> k - first & 1]

    def _ready(self, done: Progress) -> list[int]:
        """The blocks that may run next."""
        return [k for k in self._coming(done) if not self._needs[k] >> _WINDOW - (k - done.first) & ~done.beyond]

    def _lookahead(self, done: Progress) -> list[tuple[int, int, float]]:
        """Pairs of qubits, and about how many CX gates each edge between them will cost."""
        weights: dict[tuple[int, int], float] = {}
        depths: dict[int, int] = {}
        for index in self._coming(done)[:_LOOKAHEAD]:
            block, depth = self.blocks[index], 0
            for qubit in block.qubits:
                if qubit in depths and depths[qubit] > depth:
                    depth = depths[qubit]
            for qubit in block.qubits:
                depths[qubit] = depth + 1
            weight = self._weights[index] * _DECAY**depth
            for pair in block.pairs:
                weights[pair] = weights.get(pair, 0.0) + weight
        return [(a, b, weight) for (a, b), weight in weights.items()]

    def _advance(self, done: Progress, index: int) -> Advance:
        block, following = self.blocks[index], done.plus(index)
        own = [*zip(block.qubits, self.singles_before[index], strict=True)]
        from_plus = block.is_diagonal and all(self._starts_in_plus(*entry, done) for entry in own)
        return Advance(
            following, from_plus, frozenset([k for k, entry in enumerate(own) if self._is_projected(*entry, following)])
        )

    def _starts_in_plus(self, qubit: int, singles_before: int, done: Progress) -> bool:
        return (
            singles_before == 1 and _is_h(self.singles[qubit][0]) and not any(map(done.includes, self._touching[qubit]))
        )

    def _is_projected(self, qubit: int, singles_before: int, done: Progress) -> bool:
        singles = self.singles[qubit]
        last = self.zero_only and len(singles) == singles_before + 1 and _is_h(singles[-1])
        return last and all(map(done.includes, reversed(self._touching[qubit])))


def _is_h(step: Step) -> bool:
    return isinstance(step, Local) and step.matrix == H
