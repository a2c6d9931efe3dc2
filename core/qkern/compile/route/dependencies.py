"""The order that blocks must keep, as the arrays that the route search reads."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from qkern.compile.matrices import H
from qkern.compile.route import search
from qkern.compile.route.blocks import Block, FixedBlock, Item
from qkern.compile.steps import Local, Opaque, Phase, Step
from qkern.ir.arrays import Ints

_CX_PER_EDGE = 2.0
"""The expected CX gates for each edge too many between two qubits of a coming block."""
_ROUTING_DEPTH = 1.5
"""About how many times deeper routing makes a circuit."""
_DEPTH_WEIGHT = 0.2
"""A route may take this share more gates for each equal share of its layers that it saves."""
_MOST_GATES_PER_LAYER = 3


class Dependencies:
    """The blocks on several qubits, and the one-qubit steps between them. Qubits are numbered from 0 without gaps.

    Consecutive blocks on one pair become a single block, as they will be resynthesised together.
    """

    def __init__(self, items: Sequence[Item], width: int, zero_only: bool) -> None:
        self.zero_only = zero_only
        self.blocks: list[Block | FixedBlock] = []
        self.singles: list[list[Step]] = [[] for _ in range(width)]
        self.singles_before: list[list[int]] = []
        """For each qubit of each block, the number of earlier one-qubit steps."""
        open_runs: dict[int, int] = {}
        for item in items:
            qubits = item.qubits
            if isinstance(item, Opaque):
                for qubit in qubits:
                    open_runs.pop(qubit, None)
            if isinstance(item, Local) or len(qubits) == 1:
                self.singles[qubits[0]] += item.steps if isinstance(item, Block) else [item]
                continue
            run = open_runs.get(qubits[0], -1)
            if (
                isinstance(item, Block)
                and run == open_runs.get(qubits[1])
                and len(qubits) == 2 == len(self.blocks[run].qubits)
            ):
                self._join(run, item)
                continue
            if isinstance(item, Block):
                open_runs.update(dict.fromkeys(qubits, len(self.blocks)))
            self.blocks.append(item.simplest() if isinstance(item, Block) else FixedBlock(qubits, [item]))
            self.singles_before.append([len(self.singles[qubit]) for qubit in qubits])

    def _join(self, run: int, block: Block) -> None:
        steps: list[Step] = [*self.blocks[run].steps]
        for qubit, before in zip(block.qubits, self.singles_before[run], strict=True):
            steps += self.singles[qubit][before:]
            del self.singles[qubit][before:]
        self.blocks[run] = FixedBlock(block.qubits, steps + block.steps)

    @cached_property
    def forward(self) -> search.Blocks:
        blocks, tasks = self.blocks, dict[object, int]()
        qubits = _integers([qubit for block in blocks for qubit in block.qubits])
        from_plus, projected = [], []
        for block, befores in zip(blocks, self.singles_before, strict=True):
            for qubit, before in zip(block.qubits, befores, strict=True):
                singles = self.singles[qubit] if isinstance(block, Block) else []
                from_plus.append(before == 1 and isinstance(block, Block) and block.is_diagonal and _is_h(singles[0]))
                projected.append(self.zero_only and len(singles) == before + 1 and _is_h(singles[-1]))
        return search.Blocks(
            starts=_integers([0, *accumulate(len(block.qubits) for block in blocks)]),
            qubits=qubits,
            groups=_integers([group for groups in self._groups for group in groups]),
            from_plus=np.array(from_plus, dtype=bool),
            projected=np.array(projected, dtype=bool),
            totals=np.bincount(qubits, minlength=len(self.singles)),
            kinds=_integers([_kind(block) for block in blocks]),
            tasks=_integers([tasks.setdefault(block.task, len(tasks)) for block in blocks]),
            lengths=_integers([block.length for block in blocks]),
            tails=self._tails(range(len(blocks))[::-1]),
            pair_starts=_integers([0, *accumulate(len(block.pairs) for block in blocks)]),
            pairs=_integers([pair for block in blocks for pair in block.pairs]).reshape(-1, 2),
            # A block needs its qubits connected, not every pair of them adjacent.
            weights=_CX_PER_EDGE
            * np.array([min(1.0, 1.5 * (len(b.qubits) - 1) / (len(b.pairs) or 1)) for b in blocks]),
        )

    @property
    def backward(self) -> search.Blocks:
        """The same for the blocks in reverse order, whose networks have about the same lengths."""
        forward, tails = self.forward, self._tails(range(len(self.blocks)))
        return forward._replace(from_plus=forward.projected, projected=forward.from_plus, tails=tails)

    @property
    def layer_cost(self) -> float:
        """How many gates a layer of depth is worth."""
        gates_per_layer = _ROUTING_DEPTH * self.forward.lengths.sum() / self.forward.tails.max(initial=1)
        return _DEPTH_WEIGHT * float(min(gates_per_layer, _MOST_GATES_PER_LAYER))

    @cached_property
    def _groups(self) -> list[list[int]]:
        """For each qubit of each block, a number that it shares with the neighbouring blocks that commute there."""
        groups = []
        latest = [(0, "", 0)] * len(self.singles)  # each qubit's group, its axis, and the one-qubit steps before it
        for block, befores in zip(self.blocks, self.singles_before, strict=True):
            for qubit, axis, before in zip(block.qubits, block.axes, befores, strict=True):
                group, last_axis, last_before = latest[qubit]
                between = self.singles[qubit][last_before:before]
                commutes = axis == last_axis != "" and all(axis == "Z" and isinstance(s, Phase) for s in between)
                latest[qubit] = group + (not commutes), axis, before
            groups.append([latest[qubit][0] for qubit in block.qubits])
        return groups

    def _tails(self, from_last: Sequence[int]) -> Ints:
        """The layers of the longest chain of blocks from each one to the end."""
        tails, width = np.zeros(len(self.blocks), dtype=np.int64), len(self.singles)
        current, after_group, from_group = [-1] * width, [0] * width, [0] * width
        for index in from_last:
            block = self.blocks[index]
            for qubit, group in zip(block.qubits, self._groups[index], strict=True):
                if current[qubit] != group:
                    current[qubit], after_group[qubit] = group, from_group[qubit]
            tails[index] = tail = round(_ROUTING_DEPTH * block.length) + max([after_group[q] for q in block.qubits])
            for qubit in block.qubits:
                from_group[qubit] = max(from_group[qubit], tail)
        return tails


def _kind(block: Block | FixedBlock) -> int:
    return search.PARITIES if isinstance(block, Block) else search.FIXED if block.is_entangling else search.UNWIRED


def _integers(values: Sequence[object]) -> Ints:
    return np.array(values, dtype=np.int64)


def _is_h(step: Step) -> bool:
    return isinstance(step, Local) and step.matrix == H
