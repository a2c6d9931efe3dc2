"""Cancelling gates that commute back to their inverse, with a record that finds such a gate in constant time."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from qkern.compile.angles import Linear
from qkern.compile.steps import Opaque, Step
from qkern.ir import Gate

Op = TypeVar("Op", bound=Gate | Step)


class CommutingRun(NamedTuple):
    """The indices of consecutive operations on one qubit that all commute with the Pauli letter ``axis`` there.

    An operation that commutes with no Pauli letter has the axis ``""``, and a run to itself.
    """

    axis: str
    members: set[int]


class CommutationRecord(Generic[Op]):
    """A circuit that is being built, which knows the operations that could be commuted to its end.

    Those are the operations that are in the last ``CommutingRun`` of each of their qubits.
    """

    def __init__(self) -> None:
        self.ops: dict[int, Op] = {}
        self.runs: defaultdict[int, list[CommutingRun]] = defaultdict(list)
        self._by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._count = 0

    def add(self, op: Op, axes: Sequence[str], key: Hashable = None) -> None:
        """Append an operation that commutes with ``axes[k]`` on its ``k``-th qubit. ``key`` is for finding it again."""
        index = self._count = self._count + 1
        self.ops[index] = op
        self._by_key[key].append(index)
        for qubit, axis in zip(op.qubits, axes, strict=True):
            runs = self.runs[qubit]
            if axis and runs and runs[-1].axis == axis:
                runs[-1].members.add(index)
            else:
                runs.append(CommutingRun(axis, {index}))

    def latest(self, key: Hashable) -> int | None:
        """The index of the last operation with this key that has not been removed."""
        indices = self._by_key.get(key)
        while indices and indices[-1] not in self.ops:
            indices.pop()
        return indices[-1] if indices else None

    def commutes_to_end(self, index: int) -> bool:
        """Whether an operation commutes with all that follow it."""
        return all(index in self.runs[qubit][-1].members for qubit in self.ops[index].qubits)

    def find(self, key: Hashable) -> int | None:
        """The index of the last operation with this key, if it commutes with all that follow it."""
        index = self.latest(key)
        return index if index is not None and self.commutes_to_end(index) else None

    def remove(self, index: int) -> Op:
        """Take out an operation that commutes with all that follow it."""
        op = self.ops.pop(index)
        for qubit in op.qubits:
            runs = self.runs[qubit]
            runs[-1].members.remove(index)
            if not runs[-1].members:
                runs.pop()
        return op


def _only_commuting_pair_rotations_follow(record: CommutationRecord[Gate | Opaque], index: int) -> bool:
    """Whether a gate and all later ones on its qubits are XX, YY or ZZ rotations of one pair. Those commute."""
    qubits = record.ops[index].qubits
    recent = [set[int]().union(*(run.members for run in record.runs[qubit][-3:])) for qubit in qubits]
    return all(index in members for members in recent) and all(
        isinstance(op, Gate) and op.label in ("rxx", "ryy", "rzz") and {*op.qubits} == {*qubits}
        for op in (record.ops[other] for members in recent for other in members if other >= index)
    )


def cancel_gates(gates: Iterable[Gate | Opaque]) -> list[Gate | Opaque]:
    """Merge rotations and cancel inverse pairs wherever the gates between them commute. No gate changes its name."""
    record: CommutationRecord[Gate | Opaque] = CommutationRecord()
    merged_angles: dict[int, Linear] = {}
    for gate in gates:
        if isinstance(gate, Opaque):
            record.add(gate, ("",) * len(gate.qubits))
            continue
        kind = gate.kind
        place = frozenset(gate.targets) if kind.is_symmetric else gate.targets, frozenset(gate.controls)
        index = record.latest((kind.inverse or gate.name, place))
        at_end = index is not None and record.commutes_to_end(index)
        if index is None or not (at_end or _only_commuting_pair_rotations_follow(record, index)):
            record.add(gate, ("Z",) * len(gate.controls) + kind.axes, (gate.name, place))
            continue
        earlier = record.ops[index]
        if isinstance(earlier, Gate) and earlier.angle is not None and gate.angle is not None:
            merged_angles[index] = (merged_angles.get(index) or Linear.of(earlier.angle)).plus(Linear.of(gate.angle))
        if at_end and merged_angles.get(index, Linear()) == Linear():
            record.remove(index)
    return [
        replace(op, angle=merged_angles[index].angle()) if isinstance(op, Gate) and index in merged_angles else op
        for index, op in record.ops.items()
    ]
