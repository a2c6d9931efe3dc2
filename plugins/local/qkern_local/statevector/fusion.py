"""Fusion: sorts the gates of a template into as few steps as their order allows.

Gates are told apart by their row of the gate table alone. Diagonal gates, X and CX gather in runs, each of which
becomes one table of phases and one permutation; other one-qubit gates gather in layers; a gate on several targets that
is not diagonal is replaced by its definition.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce
from itertools import groupby, pairwise
from operator import xor
from typing import TypeAlias, TypeVar

import numpy as np

from qkern.ir import Angle, Block, Circuit, Gate, GateKind, Operation, Template, expand
from qkern.numerics.masks import mask_of
from qkern_local.statevector.coefficients import Chain, CoefficientTable, Sum
from qkern_local.statevector.steps import DEEP_FORM_QUBITS, FusedCircuit, Layer, Operator, Permutation, Phases, Repeat

_Step: TypeAlias = Operator | Repeat[Operator]

# A diagonal gate on k qubits adds up to 2**k phases, and alone touches 2**(1-k) of the state.
_WIDEST_PHASE_GATE = 3
# A repeated block of more gates than this in all stays a loop.
_MOST_UNROLLED = 1000
_SHORTEST_MULTIPLEXOR = 8


@lru_cache(maxsize=32)
def fuse(template: Template) -> FusedCircuit:
    """The fused circuit that prepares the template's states, global phase included."""
    width, numbering = template.num_qubits, _Numbering()
    steps = numbering.steps(template.circuit, tuple(range(width)), (), width)
    start = dict.fromkeys(range(width), numbering.chain([]))
    if steps and isinstance(first := steps[0], Layer) and not first.controls:
        start.update(zip(first.qubits, first.matrices, strict=True))
        del steps[0]
    table = CoefficientTable(list(numbering.chains), list(numbering.sums), template.num_slots)
    return FusedCircuit(tuple(start.values()), tuple(steps), table, all(map(_is_real, numbering.kinds)))


@dataclass
class _Chains:
    """A layer being gathered."""

    gates: dict[int, list[Gate]] = field(default_factory=dict)


@dataclass
class _Run:
    """Diagonal gates and flips being gathered."""

    gates: list[Gate] = field(default_factory=list)


_Group = TypeVar("_Group", _Chains, _Run)


class _Schedule:
    """Puts each gate into the earliest group of its sort that follows all earlier gates on its qubits."""

    def __init__(self, width: int) -> None:
        self.groups: list[_Chains | _Run | Gate | Repeat[Operator]] = [_Chains()]
        self._visits = [[0] for _ in range(width)]  # for each qubit, the groups that touch it

    def add(self, gate: Gate) -> None:
        qubits = gate.qubits
        if len(qubits) == 1 and not (_fits_run(gate) and isinstance(self._last(qubits[0]), _Run)):
            self._add_to_chain(gate, qubits[0])
        elif _fits_run(gate):
            self._add_to_run(gate)
        else:
            self.add_alone(gate, qubits)

    def add_alone(self, item: Gate | Repeat[Operator], qubits: Iterable[int]) -> None:
        self.groups.append(item)
        self._visit(len(self.groups) - 1, qubits)

    def _add_to_chain(self, gate: Gate, qubit: int) -> None:
        layer = self._join(_Chains, (qubit,))
        chain = layer.gates.setdefault(qubit, [])
        if chain and gate.angle is None and chain[-1].name == gate.kind.inverse:
            chain.pop()
        else:
            chain.append(gate)
        if not chain and len(self._visits[qubit]) > 1:
            self._visits[qubit].pop()

    def _add_to_run(self, gate: Gate) -> None:
        # Phases cost nothing in a run, and without them a chain is often real or the same for every row.
        moved: list[Gate] = []
        for qubit in gate.qubits:
            if isinstance(layer := self._last(qubit), _Chains):
                chain = layer.gates.get(qubit, [])
                while chain and chain[-1].kind.is_diagonal:
                    moved.append(chain.pop())
        self._join(_Run, gate.qubits).gates += [*moved, gate]

    def _last(self, qubit: int) -> object:
        return self.groups[self._visits[qubit][-1]]

    def _join(self, sort: type[_Group], qubits: tuple[int, ...]) -> _Group:
        index = max(self._visits[qubit][-1] for qubit in qubits)
        while not isinstance(group := self.groups[index], sort):
            index += 1
            if index == len(self.groups):
                self.groups.append(sort())
        self._visit(index, qubits)
        return group

    def _visit(self, index: int, qubits: Iterable[int]) -> None:
        for qubit in qubits:
            if self._visits[qubit][-1] != index:
                self._visits[qubit].append(index)


class _Numbering:
    """Turns groups of gates into steps, giving each distinct chain and phase one number."""

    def __init__(self) -> None:
        self.chains: dict[Chain, int] = {}
        self.sums: dict[Sum, int] = {}
        self.kinds: set[GateKind] = set()

    def chain(self, gates: list[Gate]) -> int:
        return self.chains.setdefault(tuple((gate.kind, gate.angle) for gate in gates), len(self.chains))

    def steps(self, circuit: Circuit, qubits: tuple[int, ...], controls: tuple[int, ...], width: int) -> list[_Step]:
        schedule = _Schedule(width)
        self._schedule(schedule, circuit, qubits, controls, width)
        steps: list[_Step] = []
        for group in schedule.groups:
            if isinstance(group, _Run):
                steps += self._run_steps(group.gates, width)
            elif not isinstance(group, _Chains):
                steps.append(self._lone(group) if isinstance(group, Gate) else group)
            elif used := sorted(qubit for qubit, chain in group.gates.items() if chain):
                steps.append(Layer(tuple(used), tuple(self.chain(group.gates[qubit]) for qubit in used)))
        return steps

    def _schedule(
        self, schedule: _Schedule, circuit: Circuit, qubits: tuple[int, ...], controls: tuple[int, ...], width: int
    ) -> None:
        in_place = not controls and qubits == tuple(range(len(qubits)))
        wide = width >= DEEP_FORM_QUBITS and not controls
        for operation in _stretches(_lone_cx_as_cz(circuit.operations) if wide else circuit.operations):
            if not isinstance(operation, Block):
                placed = operation if in_place else [gate.on(qubits, controls) for gate in operation]
                gates = list(expand(placed, _fits_run))
                self.kinds.update(gate.kind for gate in gates)
                for gate in _diagonalised(gates):
                    schedule.add(gate)
                continue
            inner, times = operation.circuit, operation.repeat
            targets = tuple(qubits[q] for q in operation.targets)
            under = controls + tuple(qubits[q] for q in operation.controls)
            if times > 1 and times * max(1, inner.gate_counts().total()) > _MOST_UNROLLED:
                if body := self.steps(inner, targets, under, width):
                    schedule.add_alone(Repeat(tuple(body), times), targets + under)
            else:
                for _ in range(times):
                    self._schedule(schedule, inner, targets, under, width)

    def _lone(self, gate: Gate) -> Layer:
        return Layer(gate.targets, (self.chain([gate]),), mask_of(gate.controls))

    def _run_steps(self, gates: list[Gate], width: int) -> Iterator[_Step]:
        """A run as a phase polynomial in the run's input bits, followed by the permutation that its X and CX make."""
        entered = [1 << qubit for qubit in range(width)]
        parities, negated = entered.copy(), 1 << width
        sums: defaultdict[int, list[tuple[Angle, float]]] = defaultdict(list)
        flips = []
        for gate in gates:
            if not gate.kind.is_diagonal:
                parities[gate.targets[0]] ^= parities[gate.controls[0]] if gate.controls else negated
                flips.append(gate)
                continue
            qubits, angle = gate.qubits, 1.0 if gate.angle is None else gate.angle
            for positions, factor in _walsh_terms(gate.kind, len(gate.controls)):
                parity = reduce(xor, [parities[qubits[position]] for position in positions], 0)
                sums[parity & ~negated].append((angle, -factor if parity & negated else factor))
        if sums:
            yield Phases(tuple(sums), tuple(self.sums.setdefault(tuple(s), len(self.sums)) for s in sums.values()))
        if parities != entered:
            written = tuple((mask_of(gate.controls), gate.targets[0]) for gate in flips)
            yield Permutation(min(written, _synthesised(parities), key=len), self.chain([Gate("x", (0,))]))


def _synthesised(parities: list[int]) -> tuple[tuple[int, int], ...]:
    """X and CX gates that leave each qubit with its parity of the input bits, found by Gaussian elimination."""
    rows, undoing = parities.copy(), []

    def add_row(control: int, target: int) -> None:
        rows[target] ^= rows[control]
        undoing.append((1 << control, target))

    for pivot in range(len(rows)):
        if not rows[pivot] >> pivot & 1:
            add_row(next(qubit for qubit in range(pivot, len(rows)) if rows[qubit] >> pivot & 1), pivot)
        # Adding the next row that has the bit, rather than the pivot's, undoes a ladder with one gate for each qubit.
        holders = [qubit for qubit in range(pivot, len(rows)) if rows[qubit] >> pivot & 1]
        for control, target in reversed(list(pairwise(holders))):
            add_row(control, target)
    for pivot in reversed(range(len(rows))):
        for target in range(pivot):
            if rows[target] >> pivot & 1:
                add_row(pivot, target)
    return *((0, qubit) for qubit, row in enumerate(rows) if row >> len(rows)), *reversed(undoing)


def _lone_cx_as_cz(operations: Sequence[Operation]) -> Iterator[Operation]:
    """A CX becomes H, CZ, H if its target has one-qubit gates on both sides that take in the two H at no cost."""
    mixed: set[int] = set()  # qubits with a gate that is not diagonal since their last operation on several qubits
    waiting: dict[int, int] = {}
    lone = set()
    for place, op in enumerate(operations):
        qubits = op.qubits
        if not isinstance(op, Gate) or len(qubits) > 1:
            is_candidate = isinstance(op, Gate) and op.label == "cx" and op.targets[0] in mixed
            mixed.difference_update(qubits)
            for qubit in qubits:
                waiting.pop(qubit, None)
            if is_candidate:
                waiting[op.targets[0]] = place
        elif not op.kind.is_diagonal:
            mixed.add(qubits[0])
            lone.add(waiting.pop(qubits[0], -1))
    for place, op in enumerate(operations):
        if place in lone:
            hadamard = Gate("h", op.targets)
            yield from (hadamard, Gate("z", op.targets, controls=op.controls), hadamard)
        else:
            yield op


def _stretches(operations: Iterable[Operation]) -> Iterator[Block | list[Gate]]:
    """The blocks, and the gates between them in stretches that share their targets."""
    for _, group in groupby(operations, lambda op: isinstance(op, Gate) and op.targets):
        stretch = list(group)
        gates = [op for op in stretch if isinstance(op, Gate)]
        yield from [gates] if gates else (op for op in stretch if isinstance(op, Block))


def _diagonalised(gates: list[Gate]) -> list[Gate]:
    """A long multiplexor of RY and CX as one run: SX turns RY into RZ and commutes with CX on its target."""
    if len(gates) < _SHORTEST_MULTIPLEXOR or len({gate.targets for gate in gates}) > 1:
        return gates
    if not all((gate.name, len(gate.controls)) in (("ry", 0), ("x", 1)) for gate in gates):
        return gates
    into = Gate("sx", gates[0].targets)
    return [into, *(Gate("rz", g.targets, g.angle) if g.name == "ry" else g for g in gates), into.inverse()]


def _fits_run(gate: Gate) -> bool:
    if gate.kind.is_diagonal:
        return len(gate.qubits) <= _WIDEST_PHASE_GATE
    return len(gate.controls) <= 1 and _is_flip(gate.kind)


@cache
def _is_flip(kind: GateKind) -> bool:
    return not kind.is_rotation and np.array_equal(kind.operator, [[0, 1], [1, 0]])


def _is_real(kind: GateKind) -> bool:
    return not np.any(kind.operator.real if kind.is_rotation else kind.operator.imag)


@cache
def _walsh_terms(kind: GateKind, num_controls: int) -> list[tuple[list[int], float]]:
    """A diagonal gate's phase per unit of angle, as factors of the parities of some of its qubits."""
    rotations = kind.pauli_rotations(num_controls, with_phase=True)
    return [([place for place, letter in enumerate(word) if letter == "Z"], -angle / 2) for word, angle in rotations]
