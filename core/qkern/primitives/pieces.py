"""Reducing a circuit to the parts that a call needs: light cones, and the gates whose angle is not zero.

Parts that differ only in their angles and in which qubits they stand for become rows of one template. They are then
compiled once, packed side by side, and share their reference circuits.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from qkern.backend import Backend, QueuedDevice
from qkern.ir import Circuit, Feature, Gate, Pauli, Template, light_cones, lower
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation import Estimate, NoiseReport
from qkern.runtime import distinct_rows

_MAX_GATES = 200_000
_LEAST_ZERO_SHARE, _FEWEST_ZERO_GATES = 0.75, 12
"""A row gets a circuit of its own only if this share, and this many, of its entangling gates have no angle. That takes
further jobs and references, which a smaller saving does not repay."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A circuit whose first ``num_read`` qubits are measured, and what each of its instances adds to a call's result.

    Instance ``k`` runs the row ``angles[inputs[k, 0]]``, and its ``paulis`` give the columns ``columns[k]`` of the
    result's row ``rows[k]``. A piece with no ``paulis`` gives the overlap of the two rows ``angles[inputs[k]]``.
    """

    template: Template
    paulis: tuple[Pauli, ...]
    num_read: int
    angles: Floats
    inputs: Ints
    rows: Ints
    columns: Ints

    @classmethod
    def whole(cls, template: Template, paulis: tuple[Pauli, ...], angles: Floats, pairs: Ints | None = None) -> Piece:
        """One instance for each row of ``angles``, or for each of some ``pairs`` of them."""
        inputs = np.arange(len(angles))[:, None] if pairs is None else pairs
        columns = np.broadcast_to(np.arange(len(paulis)), (len(inputs), len(paulis)))
        return cls(template, paulis, template.num_qubits, angles, inputs, np.arange(len(inputs)), columns)

    @property
    def cones(self) -> Cones:
        return _cones(self.template, self.paulis)

    def take(self, instances: Ints | Bools) -> Piece:
        used, inputs = np.unique(chosen := self.inputs[instances], return_inverse=True)
        own = self.angles[used], inputs.reshape(chosen.shape), self.rows[instances], self.columns[instances]
        return Piece(self.template, self.paulis, self.num_read, *own)

    def without_zero_gates(self, must_stay: Bools | bool = False) -> list[Piece]:
        """Instances whose entangling gates mostly have an angle of zero lose those gates, unless they ``must_stay``.

        An overlap loses the gates that have no angle in both its rows, and then the qubits that no angle reaches.
        """
        if self.angles.all():
            return [self]
        gates, width = list(self.template.gates()), self.template.num_qubits
        patterns, pattern_of_row = np.unique(_zeros(self.template, self.angles), axis=0, return_inverse=True)
        kinds, kind_of = np.unique(np.sort(pattern_of_row.ravel()[self.inputs]), axis=0, return_inverse=True)
        zeros = _zeros(self.template, np.asarray(~patterns[kinds].all(axis=1)))
        kind_of = np.where(zeros.any(axis=1).take(kind_of.ravel()) & ~np.asarray(must_stay), kind_of.ravel(), -1)
        slots = np.array([-1 if gate.slot is None or not gate.is_entangling else gate.slot for gate in gates])
        order, found = np.argsort(kind_of, kind="stable"), []
        for instances in np.split(order, np.flatnonzero(np.diff(kind_of[order])) + 1):
            if (kind := kind_of[instances[0]]) < 0:
                found.append(self.take(instances))
                continue
            kept = [gates[position] for position in np.flatnonzero(~np.append(zeros[kind], False)[slots])]
            # Connected parts go from the largest to the smallest, so that equal shapes give equal templates.
            parts = sorted(_connected_parts(kept, width), key=lambda part: (-len(part), part))
            if not self.paulis:
                varying = {gate.qubits[0] for gate in kept if gate.slot is not None}
                parts = [part for part in parts if not varying.isdisjoint(part)] or parts[:1]
            rank = {qubit: number for number, part in enumerate(parts) for qubit in part}
            kept = sorted((gate for gate in kept if gate.qubits[0] in rank), key=lambda gate: rank[gate.qubits[0]])
            found.append(self.take(instances)._part(kept, range(len(self.paulis)), list(rank), True))
        return merged(found)

    def cut(self, width: int) -> list[Piece]:
        """Unions of the strings' light cones, each on at most ``width`` qubits or else one cone. 0 cuts nothing."""
        if not width:
            return [self]
        gates, cones, found = list(self.template.gates()), self.cones, []
        groups = cones.groups(width)
        for strings, mask in groups:
            kept = [gates[position] for position in sorted(set().union(*(cones.gates[string] for string in strings)))]
            qubits = [qubit for qubit in range(mask.bit_length()) if mask >> qubit & 1]
            found.append(self._part(kept, strings, qubits, len(groups) > 1))
        return merged(found)

    def _part(self, gates: Iterable[Gate], strings: Sequence[int], qubits: list[int], is_shared: bool) -> Piece:
        """Some gates and strings on these ``qubits``, renumbered in that order with the observed ones first.

        If the template ``is_shared`` with other parts, its fixed one-qubit angles become slots, as they may differ.
        """
        observed = {qubit for string in strings for qubit in self.paulis[string].qubits}
        place = {qubit: k for k, qubit in enumerate(sorted(qubits, key=lambda qubit: qubit not in observed))}
        fixed: dict[float, int] = {}

        def moved(gate: Gate) -> Gate:
            angle = gate.angle
            is_fixed = gate.is_unitary and not gate.is_entangling and isinstance(angle, float)
            # The compiler can simplify multiples of an eighth of a turn, so those stay fixed.
            if is_shared and is_fixed and abs(math.remainder(value := gate.value(None), math.pi / 4)) > 1e-12:
                angle = Feature(self.template.num_slots + fixed.setdefault(value, len(fixed)))
            targets = tuple(place[qubit] for qubit in gate.targets if qubit in place)
            return Gate(gate.name, targets, angle, tuple(place[qubit] for qubit in gate.controls))

        inside = (gate for gate in gates if not place.keys().isdisjoint(gate.targets))
        template, table = lower(Circuit(len(place), map(moved, inside), "piece"))
        angles = table.evaluate(np.hstack([self.angles, np.tile(list(fixed), (len(self.angles), 1))]))
        paulis = {s: Pauli.on(map(place.__getitem__, self.paulis[s].qubits), self.paulis[s].letters) for s in strings}
        order = sorted(paulis, key=lambda string: (paulis[string].qubits, paulis[string].letters))
        own = tuple(map(paulis.__getitem__, order))
        return Piece(template, own, len(observed), angles, self.inputs, self.rows, self.columns[:, order])


class Cones:
    """The light cone of each Pauli string: the positions of its ``gates``, and its ``qubits`` as a bit mask."""

    def __init__(self, template: Template, paulis: tuple[Pauli, ...]) -> None:
        self._paulis, self.gates = paulis, light_cones(template.circuit, paulis)
        supports = [() if gate.is_directive else gate.qubits for gate in template.gates()]
        self.qubits = [
            sum(1 << qubit for qubit in set(pauli.qubits).union(*map(supports.__getitem__, cone)))
            for pauli, cone in zip(paulis, self.gates, strict=True)
        ]

    @property
    def widest(self) -> int:
        """The qubits of the widest cone, which no cut can go below."""
        return max(mask.bit_count() for _, mask in self._by_support())

    def groups(self, width: int) -> list[tuple[list[int], int]]:
        """The strings and the qubits of each part. A part grows by the cone that adds the fewest qubits."""
        left, groups = self._by_support(), []
        while left:
            strings, mask = left.pop(0)
            while left and (fewest := min(sizes := [(mask | own).bit_count() for _, own in left])) <= width:
                more, own = left.pop(sizes.index(fewest))
                strings, mask = strings + more, mask | own
            groups.append((strings, mask))
        return groups

    def _by_support(self) -> list[tuple[list[int], int]]:
        """Strings on the same qubits stay together, as they need different bases of the same circuit."""
        found: dict[tuple[int, ...], tuple[list[int], int]] = {}
        for string, pauli in enumerate(self._paulis):
            strings, mask = found.get(pauli.qubits, ([], 0))
            found[pauli.qubits] = [*strings, string], mask | self.qubits[string]
        return [found[support] for support in sorted(found)]


_cones = lru_cache(maxsize=16)(Cones)


def merged(pieces: Iterable[Piece]) -> list[Piece]:
    """One piece, with distinct rows of angles, for all the instances of each circuit and set of strings."""
    alike: defaultdict[object, list[Piece]] = defaultdict(list)
    for piece in pieces:
        if len(piece.rows):
            alike[piece.template.digest, piece.paulis, piece.num_read].append(piece)
    joined = []
    for same in alike.values():
        starts = np.cumsum([0, *(len(piece.angles) for piece in same)])
        tables = ((p.angles, p.inputs + start, p.rows, p.columns) for p, start in zip(same, starts, strict=False))
        angles, inputs, rows, columns = map(np.concatenate, zip(*tables, strict=True))
        angles, position = distinct_rows(angles)
        joined.append(replace(same[0], angles=angles, inputs=np.sort(position[inputs]), rows=rows, columns=columns))
    return joined


def single_cones(pieces: list[Piece], backend: Backend) -> list[Piece]:
    """The pieces cut as narrow as they can be, or nothing if that leaves the widest as wide as it is."""
    width = max(piece.template.num_qubits for piece in pieces)
    if not all(is_reducible(piece.template, backend) and piece.cones.widest < width for piece in pieces):
        return []
    return merged(part for piece in pieces for part in piece.cut(piece.cones.widest))


def assembled(shape: tuple[int, int], places: Sequence[tuple[Piece, Ints]], found: Sequence[Estimate]) -> Estimate:
    """A call's result from what was ``found`` for its pieces. A place has a piece, and each instance's row in that."""
    values, errors, shots, raw = tables = np.zeros((4, *shape))
    for (piece, position), own in zip(places, found, strict=True):
        for table, part in zip(tables, (own.values, own.errors, own.shots, own.raw), strict=True):
            table[piece.rows[:, None], piece.columns if piece.paulis else 0] = part[position]
    reports = [own.report for own in found if own.report]
    report = NoiseReport.joined(reports, raw, values, errors) if reports else None
    return Estimate(values, errors, shots.astype(np.int64), report)


def is_reducible(template: Template, backend: Backend) -> bool:
    """Whether pieces may run in place of a template. A user's noise model is tied to the qubits and gates written."""
    circuit = template.circuit
    if circuit.is_dynamic or circuit.pins or circuit.gate_counts().total() > _MAX_GATES:
        return False
    return isinstance(backend, QueuedDevice) or not (backend.target.noise_by_gate or backend.target.fixed_qubits)


def count_zero_patterns(backend: Backend, template: Template, angles: Floats) -> int:
    """How many different sets of gates the rows could lose, on a back end where that would lower their error."""
    if not backend.noisy or angles.all() or not is_reducible(template, backend):
        return 0
    zeros = _zeros(template, angles)
    return len(np.unique(np.packbits(zeros[zeros.any(axis=1)], axis=1), axis=0))


def _zeros(template: Template, angles: Floats | Bools) -> Bools:
    """``[row, slot]``: the slots of entangling gates that are zero, in the rows that have enough of those."""
    entangling = [gate.slot for gate in template.gates() if gate.is_entangling]
    uses = np.bincount([slot for slot in entangling if slot is not None], minlength=template.num_slots)
    is_zero = (angles == 0) & (uses > 0)
    return np.asarray(
        is_zero & (is_zero @ uses >= max(_LEAST_ZERO_SHARE * len(entangling), _FEWEST_ZERO_GATES))[:, None]
    )


def _connected_parts(gates: list[Gate], width: int) -> set[tuple[int, ...]]:
    """The sets of qubits that the gates join."""
    members: list[tuple[int, ...]] = [(qubit,) for qubit in range(width)]
    for support in {gate.qubits for gate in gates if len(gate.qubits) > 1}:
        joined = tuple(sorted({member for qubit in support for member in members[qubit]}))
        for qubit in joined:
            members[qubit] = joined
    return set(members)
