"""The backward light cones of observables: the gates of a circuit that can affect them.

Each qubit's wire is cut into segments at the one-qubit gates that are not diagonal. Going back from an observable, a
segment is *active* if the observable no longer commutes with Z there. A diagonal gate matters only if it touches an
active segment, and it makes the segments before its other ends active. So a layer of diagonal gates widens a cone by
one ring of neighbours, however many gates it has.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations
from operator import or_

import numpy as np

from qkern.ir.circuit import Circuit
from qkern.ir.diagonal import Diagonal, diagonalised
from qkern.ir.expr import Expr
from qkern.ir.gates import Gate
from qkern.ir.pauli import Pauli

WIDEST_REDUCED_STATE = 3
"""Observables on up to this many qubits are read from a reduced density matrix, which they may share."""


def light_cones(circuit: Circuit, paulis: Sequence[Pauli]) -> list[list[int]]:
    """For each Pauli string, the positions in ``circuit.gates()`` of the operations that can affect its expectation.

    Gates that commute with what the string has become at their place are left out. A directive is listed if it
    comes before a listed gate on one of its qubits, or is on a qubit of the string.

    >>> from qkern.ir import gate
    >>> chain = [gate("h", q) for q in range(4)] + [gate("cz", q, q + 1) for q in range(3)]
    >>> light_cones(Circuit(4, chain), [Pauli.parse("X3"), Pauli.parse("Z3")])
    [[2, 3, 6], [3]]
    """
    operations = list(circuit.gates())
    positions = [position for position, gate in enumerate(operations) if not gate.is_directive]
    wires = Wires(circuit.num_qubits, [operations[position] for position in positions])
    couplings = (coupling for segment in wires.segments for coupling in segment.couplings)
    coupled = {positions[source] for coupling in couplings for source in coupling.gate.sources}
    local: defaultdict[int, list[int]] = defaultdict(list)
    for position, gate in enumerate(operations):
        if position not in coupled and not gate.is_entangling:
            for qubit in gate.qubits:
                local[qubit].append(position)

    def reaching(pauli: Pauli) -> list[int]:
        inside = wires.cones([pauli])[0].contents()[1] if pauli.qubits else []
        kept = {positions[source] for _, coupling in inside for source in coupling.gate.sources}
        last = {qubit: position for position in sorted(kept) for qubit in operations[position].qubits}
        for qubit, end in (last | dict.fromkeys(pauli.qubits, len(operations))).items():
            kept.update(local[qubit][: bisect_left(local[qubit], end)])
        return sorted(kept)

    return list(map(reaching, paulis))


@dataclass(eq=False, slots=True)
class Segment:
    """Part of one qubit's timeline: the one-qubit gates ``entry``, then ``couplings`` to other qubits."""

    number: int
    qubit: int
    previous: Segment | None = None
    entry: list[Gate] = field(default_factory=list)
    couplings: list[Coupling] = field(default_factory=list)
    cone_size: int = 0
    """How many segments are active in the light cone of Z on this one. Couplings are sorted by it."""


@dataclass(eq=False, slots=True)
class Coupling:
    """A diagonal gate on several segments. Couplings are numbered in the order that they run."""

    number: int
    gate: Diagonal
    segments: list[Segment]


@dataclass(eq=False)
class Cone:
    """The light cone of some observables, which are ``paulis[column]`` for each of ``columns``.

    Attributes:
        ends: The last segment of each qubit that they act on.
        active: A bit for each active segment, by its number.
        qubits: A bit for each qubit in the cone.
    """

    columns: list[int]
    ends: list[Segment]
    active: int
    qubits: int

    def is_active(self, segment: Segment) -> bool:
        return bool(self.active >> segment.number & 1)

    def contents(self) -> tuple[list[Segment], list[tuple[Segment, Coupling]]]:
        """The segments, breadth first from the ends, and the couplings with the segment that reached each."""
        segments, seen = list(self.ends), set(self.ends)
        couplings: dict[Coupling, Segment] = {}
        for segment in segments:
            reached = [segment.previous] if segment.previous else []
            if self.is_active(segment):
                for coupling in segment.couplings:
                    if coupling not in couplings:
                        couplings[coupling] = segment
                        reached += coupling.segments
            for other in reached:
                if other not in seen:
                    seen.add(other)
                    segments.append(other)
        return segments, [(segment, coupling) for coupling, segment in couplings.items()]

    def circuit(self) -> tuple[Circuit, dict[int, int]]:
        """The gates of the cone on its own qubits, and the new number of each qubit."""
        segments, couplings = self.contents()
        places = {qubit: place for place, qubit in enumerate(sorted({segment.qubit for segment in segments}))}
        gates: list[Gate] = []
        entered: set[Segment] = set()

        def enter(segment: Segment | None) -> None:
            path = []
            while segment and segment not in entered:
                entered.add(segment)
                path.append(segment)
                segment = segment.previous
            gates.extend(gate for step in reversed(path) for gate in step.entry)

        for _, coupling in sorted(couplings, key=lambda pair: pair[1].number):
            for segment in coupling.segments:
                enter(segment)
            gates += coupling.gate.gates()
        for segment in self.ends:
            enter(segment)
        moved = [places.get(qubit, -1) for qubit in range(max(places) + 1)]
        return Circuit(len(places), [gate.on(moved) for gate in gates]), places


class Wires:
    """The segments of a circuit without directives, with the cone that ends at each qubit."""

    def __init__(self, width: int, gates: Iterable[Gate]) -> None:
        self._last = [Segment(qubit, qubit) for qubit in range(width)]
        self.segments = list(self._last)
        # The active segments and the qubits of each qubit's cone, as bit masks: for Z, and for X or Y.
        self._cone_of_z = [(0, 1 << qubit) for qubit in range(width)]
        self._cone_of_xy = [(1 << qubit, 1 << qubit) for qubit in range(width)]
        pending: list[list[Gate]] = [[] for _ in range(width)]
        for number, item in enumerate(diagonalised(gates)):
            if isinstance(item, Gate):
                pending[item.targets[0]].append(item)
                continue
            for qubit in item.qubits:
                if pending[qubit]:
                    self._add_one_qubit_gates(qubit, pending[qubit])
                    pending[qubit] = []
            self._add_coupling(Coupling(number, item, [self._last[qubit] for qubit in item.qubits]))
        for qubit, last_gates in enumerate(pending):
            self._add_one_qubit_gates(qubit, last_gates)
        # This order does not depend on how the gates were listed, so more cones of equal shape are recognised.
        for segment in self.segments:
            segment.couplings.sort(key=lambda coupling: sum(end.cone_size for end in coupling.segments))

    def cones(self, paulis: Sequence[Pauli]) -> list[Cone]:
        """Cones for all observables. A narrow observable shares the cone of another whose qubits include its own."""
        groups: list[list[int]] = []
        group_of: dict[tuple[int, ...], list[int]] = {}
        for column in sorted(range(len(paulis)), key=lambda column: -len(paulis[column].qubits)):
            support = paulis[column].qubits
            if (group := group_of.get(support)) is None:
                groups.append(group := [])
                if len(support) <= WIDEST_REDUCED_STATE:
                    for size in range(1, len(support) + 1):
                        for subset in combinations(support, size):
                            group_of.setdefault(subset, group)
            group.append(column)
        return [self._cone(columns, paulis) for columns in groups]

    def _cone(self, columns: list[int], paulis: Sequence[Pauli]) -> Cone:
        support, members = paulis[columns[0]].qubits, [paulis[column] for column in columns]
        flipped = {
            q for pauli in members for q, letter in zip(pauli.qubits, pauli.letters, strict=True) if letter != "Z"
        }
        parts = [(self._cone_of_xy if qubit in flipped else self._cone_of_z)[qubit] for qubit in support]
        active, qubits = (reduce(or_, masks) for masks in zip(*parts, strict=True))
        return Cone(columns, [self._last[qubit] for qubit in support], active, qubits)

    def _add_one_qubit_gates(self, qubit: int, gates: list[Gate]) -> None:
        last = self._last[qubit]
        if not last.couplings or _is_diagonal(gates):
            last.entry += gates
            return
        active, qubits = self._cone_of_z[qubit] = self._cone_of_xy[qubit]
        self._last[qubit] = segment = Segment(len(self.segments), qubit, last, gates, cone_size=active.bit_count())
        self._cone_of_xy[qubit] = active | 1 << segment.number, qubits
        self.segments.append(segment)

    def _add_coupling(self, coupling: Coupling) -> None:
        active = qubits = 0
        for qubit in coupling.gate.qubits:
            active |= self._cone_of_z[qubit][0]
            qubits |= self._cone_of_z[qubit][1]
        for segment in coupling.segments:
            segment.couplings.append(coupling)
            own = self._cone_of_xy[segment.qubit]
            self._cone_of_xy[segment.qubit] = own[0] | active, own[1] | qubits


def _is_diagonal(gates: list[Gate]) -> bool:
    """Whether the product of some one-qubit gates is diagonal at all angles, as that of ``h, rx, h`` is."""
    off_diagonal = sum(not gate.kind.is_diagonal for gate in gates)
    if off_diagonal < 2:
        return not off_diagonal
    # The product is analytic in the angles, so its value at one generic point decides.
    angles = [math.sqrt(math.pi + place) if isinstance(g.angle, Expr) else g.angle for place, g in enumerate(gates)]
    product = reduce(np.matmul, [gate.kind.matrix(angle) for gate, angle in zip(gates, angles, strict=True)][::-1])
    return bool(abs(product[0, 1]) < 1e-15)
