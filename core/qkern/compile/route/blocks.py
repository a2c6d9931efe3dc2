"""Grouping CX gates and phases into blocks that are synthesised as a whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations

from qkern.compile.angles import Linear
from qkern.compile.graph import Graph
from qkern.compile.steps import Cx, Local, Opaque, Phase, Step, entangling_gates, is_entangling, stages
from qkern.compile.synthesis.parity_networks import Network, ParityTask, bits, parities_after

_WIDEST_WITH_CX = 3
"""The most qubits of a block that takes in CX gates, whose network has to be searched for."""
_WIDEST_LAYER_WITH_CX = 5
"""The same for a whole layer."""


class Block:
    """CX gates and phases: together, a rotation on each of some parities and then a linear map of the bits.

    The derived figures are cached, so they are read only once the block is complete.
    """

    is_entangling = True

    def __init__(self, steps: Iterable[Phase | Cx]) -> None:
        self.steps = list(steps)
        self.qubits = tuple(sorted({qubit for step in self.steps for qubit in step.qubits}))
        self.is_diagonal = all(isinstance(step, Phase) for step in self.steps)

    @cached_property
    def angles(self) -> dict[int, Linear]:
        """The angle of each parity, given as a mask of positions in ``qubits``."""
        rows = {qubit: 1 << position for position, qubit in enumerate(self.qubits)}
        angles: dict[int, Linear] = {}
        for step in self.steps:
            parity = 0
            for qubit in step.qubits:
                parity ^= rows[qubit]
            if isinstance(step, Cx):
                rows[step.qubits[1]] = parity
            else:
                angles[parity] = angles[parity].plus(step.angle) if parity in angles else step.angle
        return angles

    @cached_property
    def task(self) -> ParityTask:
        index = self.qubits.index
        gates = tuple((index(step.qubits[0]), index(step.qubits[1])) for step in self.steps if isinstance(step, Cx))
        return ParityTask(frozenset(parity for parity in self.angles if parity.bit_count() > 1), gates)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The qubits that are best kept close."""
        pairs = {pair for parity in self.task.parities for pair in combinations(bits(parity), 2)}
        pairs.update((min(pair), max(pair)) for pair in self.task.gates)
        return [(self.qubits[a], self.qubits[b]) for a, b in sorted(pairs)]

    @property
    def length(self) -> int:
        """About how many CX gates it takes where its qubits are connected."""
        parities, gates = self.task
        widest = max(map(int.bit_count, parities), default=1)
        return max(len(gates), 2 * widest - 2, len(parities) + widest - 1)

    @property
    def axes(self) -> Sequence[str]:
        """For each qubit, the Pauli letter that the block commutes with there, or nothing."""
        if self.is_diagonal:
            return "Z" * len(self.qubits)
        rows = parities_after(self.task.gates, len(self.qubits))
        return [
            "Z"
            if row == 1 << k
            else "X"
            if [r for r in (*rows, *self.angles) if r >> k & 1] == [row] and row >> k & 1
            else ""
            for k, row in enumerate(rows)
        ]

    def simplest(self) -> Block | FixedBlock:
        """A block that is just a CZ is kept as it is, since a network for its parity would take two CX gates."""
        if self.is_diagonal and len(self.qubits) == 2 and Phase(self.qubits, self.angles[3]).is_cz:
            return FixedBlock(
                self.qubits, [Phase(tuple(self.qubits[k] for k in bits(p)), a) for p, a in self.angles.items()]
            )
        return self


class FixedBlock:
    """Steps that the router moves as they are: one opaque step, a CZ, or a run of steps on one pair."""

    def __init__(self, qubits: tuple[int, ...], steps: Sequence[Step]) -> None:
        self.qubits, self.steps = qubits, steps

    @cached_property
    def length(self) -> int:
        return min(3, sum(entangling_gates(step, has_rzz=False) for step in self.steps if is_entangling(step)))

    @property
    def is_entangling(self) -> bool:
        return self.length > 0

    @property
    def axes(self) -> Sequence[str]:
        return ["Z" if all(isinstance(step, Phase) for step in self.steps) else ""] * len(self.qubits)

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        return [self.qubits] if self.length else []

    @property
    def task(self) -> object:
        """What decides its ``networks``."""
        return len(self.qubits), self.length, isinstance(self.steps[0], Opaque)

    def networks(self) -> list[tuple[int, Network]]:
        """What may follow the steps, with the total CX gates. A SWAP merges with a run into at most three."""
        staying = self.length, Network((), tuple(range(len(self.qubits))))
        swapping = min(3, self.length + 1), Network(((0, 1), (1, 0), (0, 1)), (1, 0))
        return [staying] if isinstance(self.steps[0], Opaque) else [staying, swapping]


Item = Block | Local | Opaque


def grouped(steps: Sequence[Step]) -> list[Item]:
    """The steps with their CX gates and phases in blocks. A block takes in only steps that lie within its qubits."""
    items: dict[Block | int, Item] = {}
    # For each qubit, the blocks that a new step could commute back to. All but the first are diagonal.
    runs: defaultdict[int, list[Block]] = defaultdict(list)
    for index, step in enumerate(steps):
        qubits = step.qubits
        if isinstance(step, Local | Opaque):
            items[index] = step
            for qubit in qubits:
                runs[qubit] = []
            continue
        if isinstance(step, Phase):
            hosts = [b for b in runs[qubits[0]] if all(q in b.qubits and b in runs[q] for q in qubits[1:])]
        else:
            hosts = [
                b for b in runs[qubits[0]][-1:] if runs[qubits[1]][-1:] == [b] and len(b.qubits) <= _WIDEST_WITH_CX
            ]
        if hosts:
            block = hosts[-1]
            block.steps.append(step)
            block.is_diagonal &= isinstance(step, Phase)
        else:
            inner = {b: None for q in qubits for b in runs[q] if _can_absorb(qubits, b, runs)}
            for absorbed in inner:
                del items[absorbed]
                for qubit in absorbed.qubits:
                    runs[qubit].remove(absorbed)
            block = Block([*(part for b in sorted(inner, key=lambda b: not b.is_diagonal) for part in b.steps), step])
            items[block] = block
            for qubit in qubits:
                runs[qubit].append(block)
        if not block.is_diagonal and (isinstance(step, Cx) or not hosts):
            runs.update((qubit, [block]) for qubit in qubits)
    return list(items.values())


def _can_absorb(qubits: tuple[int, ...], block: Block, runs: dict[int, list[Block]]) -> bool:
    """Whether a block lies within these qubits and can be moved to the end."""
    if not all(qubit in qubits for qubit in block.qubits):
        return False
    if block.is_diagonal:
        return all(block in runs[qubit] for qubit in block.qubits)
    return len(qubits) <= _WIDEST_WITH_CX and all(runs[qubit] == [block] for qubit in block.qubits)


def layered(items: Sequence[Item]) -> list[Item]:
    """Between two layers of one-qubit gates, join the blocks that share qubits if they are diagonal or narrow."""
    joined: list[Item] = []
    for members in stages(items, lambda item: isinstance(item, Block)):
        blocks = [item for item in members if isinstance(item, Block)]
        joined += [item for item in members if not isinstance(item, Block)]
        links = [(block.qubits[0], qubit) for block in blocks for qubit in block.qubits[1:]]
        for part in map(set, Graph({qubit for block in blocks for qubit in block.qubits}, links).components):
            own = [block for block in blocks if block.qubits[0] in part]
            fits = len(part) <= _WIDEST_LAYER_WITH_CX or all(block.is_diagonal for block in own)
            joined += [Block(step for block in own for step in block.steps)] if fits and len(own) > 1 else own
    return joined
