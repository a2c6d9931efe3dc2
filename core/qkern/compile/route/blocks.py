"""Grouping steps into the blocks that the router runs as a whole, and finding the order that those must keep."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from operator import xor
from typing import NamedTuple

from qkern.compile.angles import Linear
from qkern.compile.graph import Graph
from qkern.compile.matrices import H
from qkern.compile.optimize.layers import stages
from qkern.compile.steps import Cx, Group, Local, Opaque, Phase, Step, StepCircuit, entangling_gates, pair_runs
from qkern.compile.synthesis.parity_networks import Network, Pairs, ParityTask, bits, networks


class Block(NamedTuple):
    """Steps on several qubits. Those with a ``task`` are rebuilt for the wiring, and others are moved as they are."""

    qubits: tuple[int, ...]
    steps: Sequence[Step]
    axes: Sequence[str]
    """For each qubit, the Pauli letter that the block commutes with there, or nothing."""
    length: int
    """About how many CX gates it takes where its qubits are connected."""
    pairs: Sequence[tuple[int, ...]]
    """The qubits that are best kept close."""
    task: ParityTask | None = None
    angles: Mapping[int, Linear] = {}
    """The angle of each parity, given as a mask of positions in ``qubits``."""
    from_plus: bool = False
    """Whether it is diagonal and all its qubits start in the plus state."""
    projected: frozenset[int] = frozenset()
    """The positions of the qubits that are next projected on the plus state."""

    def runs_backwards(self, width: int) -> bool:
        """CX gates leave the plus state unchanged, so from there a network may run backwards, from any parities."""
        return self.from_plus and width == len(self.qubits)

    def networks(self, width: int, edges: Pairs) -> list[tuple[int, Network]]:
        """The ways to run it on these wires, with their total CX gates. With no task, a network follows the steps."""
        if self.task:
            free = frozenset(range(width)) if self.runs_backwards(width) else self.projected
            return [(len(network.gates), network) for network in networks(self.task, width, edges, free)]
        staying = self.length, Network((), tuple(range(width)))
        # A SWAP merges with a run on its pair into at most three CX gates.
        swapping = min(3, self.length + 1), Network(((0, 1), (1, 0), (0, 1)), (1, 0))
        return [staying] if isinstance(self.steps[0], Opaque) else [staying, swapping]


class BlockCircuit:
    """A circuit as blocks, and the one-qubit steps between them. Its qubits are numbered from 0 without gaps.

    On each qubit, consecutive blocks that commute there form a group, within which they may run in any order.
    """

    def __init__(self, items: Sequence[Step | Group], logical: StepCircuit) -> None:
        self.logical, self.width = logical, len(logical.qubits())
        self.blocks: list[Block] = []
        self.groups: list[list[int]] = []
        """For each qubit of each block, the number of its group."""
        self.before: list[list[list[Step]]] = [[] for _ in range(self.width)]
        """For each group of each qubit, the one-qubit steps that run before it."""
        self.after: list[list[Step]] = [[] for _ in range(self.width)]
        """For each qubit, the one-qubit steps that follow its last block."""
        self._axes = [""] * self.width
        for run in pair_runs(items):
            if sum(len(item.qubits) > 1 for item in run) > 1:
                self._add(_fixed(run[-1].qubits, [step for item in run for step in _steps(item)]))
                continue
            for item in run:
                if len(item.qubits) == 1:
                    self.after[item.qubits[0]] += _steps(item)
                else:
                    self._add(_block(item))
        self._mark_plus_states()

    def _add(self, block: Block) -> None:
        for qubit, axis in zip(block.qubits, block.axes, strict=True):
            between, self.after[qubit] = self.after[qubit], []
            if axis == self._axes[qubit] != "" and all(axis == "Z" and isinstance(step, Phase) for step in between):
                self.before[qubit][-1] += between
            else:
                self.before[qubit].append(between)
            self._axes[qubit] = axis
        self.blocks.append(block)
        self.groups.append([len(self.before[qubit]) - 1 for qubit in block.qubits])

    def _mark_plus_states(self) -> None:
        """Mark the blocks that are alone in a qubit's first or last group, with only H between them and its zero."""
        members = defaultdict(list)
        for index, (block, groups) in enumerate(zip(self.blocks, self.groups, strict=True)):
            for qubit, group in zip(block.qubits, groups, strict=True):
                members[qubit, group].append(index)
        for index, block in enumerate(self.blocks):
            is_diagonal = block.task is not None and not block.task.gates
            firsts = (members[q, 0] == [index] and self.before[q][0] == [Local((q,), H)] for q in block.qubits)
            lasts = (
                position
                for position, q in enumerate(block.qubits if self.logical.zero_only else ())
                if members[q, len(self.before[q]) - 1] == [index] and self.after[q] == [Local((q,), H)]
            )
            self.blocks[index] = block._replace(from_plus=is_diagonal and all(firsts), projected=frozenset(lasts))


def _steps(item: Step | Group) -> Sequence[Step]:
    return item.steps if isinstance(item, Group) else [item]


def _fixed(qubits: tuple[int, ...], steps: Sequence[Step], axis: str = "") -> Block:
    length = min(3, sum(entangling_gates(step, has_rzz=False) for step in steps))
    return Block(qubits, steps, [axis] * len(qubits), length, [qubits] if length else [])


def _block(item: Step | Group) -> Block:
    qubits, steps = item.qubits, _steps(item)
    if isinstance(item, Cx):
        return Block(qubits, steps, "ZX", 1, [qubits], ParityTask(frozenset(), ((0, 1),)))
    if not isinstance(item, Group):
        return _fixed(qubits, steps)
    held, angles = {qubit: 1 << position for position, qubit in enumerate(qubits)}, dict[int, Linear]()
    for step in item.steps:
        parity = reduce(xor, map(held.__getitem__, step.qubits))
        if isinstance(step, Cx):
            held[step.qubits[1]] = parity
        else:
            angles[parity] = angles[parity].plus(step.angle) if parity in angles else step.angle
    if len(qubits) == 2 and Phase(qubits, angles[3]).is_cz:  # a network for its parity would take two CX gates
        return _fixed(qubits, [Phase(tuple(qubits[k] for k in bits(p)), angle) for p, angle in angles.items()], "Z")
    parities = frozenset(parity for parity in angles if parity.bit_count() > 1)
    gates = tuple((qubits.index(s.qubits[0]), qubits.index(s.qubits[1])) for s in steps if isinstance(s, Cx))
    pairs = sorted({pair for step in steps for pair in combinations(sorted(step.qubits), 2)})
    widest = max(map(int.bit_count, angles))
    length = max(1, 2 * widest - 2, len(parities) + widest - 1)
    axes = ["" if any(target == position for _, target in gates) else "Z" for position in range(len(qubits))]
    return Block(qubits, steps, axes, length, pairs, ParityTask(parities, gates), angles)


def grouped(steps: Sequence[Step]) -> list[Step | Group]:
    """The steps with their phases in groups. Each group holds a phase and others that lie within its qubits.

    A group on three qubits, as for a Toffoli gate, also takes in the CX gates that follow it within those qubits.
    """
    items: dict[Group | int, Step | Group] = {}
    reachable: defaultdict[int, list[Group]] = defaultdict(list)  # on each qubit, those that a phase commutes back to
    for index, step in enumerate(steps):
        qubits = step.qubits
        if not isinstance(step, Phase):
            last = reachable[qubits[0]][-1:]
            if isinstance(step, Cx) and last and last == reachable[qubits[1]][-1:] and len(last[0].qubits) == 3:
                last[0].steps.append(step)
                qubits = last[0].qubits
            else:
                items[index] = step
            for qubit in qubits:
                reachable[qubit] = []
        elif hosts := [group for group in reachable[qubits[0]] if all(group in reachable[q] for q in qubits[1:])]:
            hosts[-1].steps.append(step)
        else:
            near = {group: None for qubit in qubits for group in reachable[qubit]}
            inner = [group for group in near if all(q in qubits and group in reachable[q] for q in group.qubits)]
            new = Group(qubits, [*(part for group in inner for part in group.steps), step])
            for group in inner:
                del items[group]
            items[new] = new
            for qubit in qubits:
                reachable[qubit] = [*(group for group in reachable[qubit] if group not in inner), new]
    return list(items.values())


def layered(items: Sequence[Step | Group]) -> list[Step | Group]:
    """Within each layer of phases, join the groups that share qubits."""
    joined: list[Step | Group] = []
    for stage in stages(items, lambda item: isinstance(item, Group) and isinstance(item.steps[-1], Phase)):
        groups = [item for item in stage if isinstance(item, Group) and isinstance(item.steps[-1], Phase)]
        links = [(group.qubits[0], qubit) for group in groups for qubit in group.qubits[1:]]
        if len(links) < 2:
            joined += stage
            continue
        parts = Graph({qubit for group in groups for qubit in group.qubits}, links).components
        joined += [Group((*part,), [s for g in groups if g.qubits[0] in part for s in g.steps]) for part in parts]
    return joined
