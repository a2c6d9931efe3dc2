"""Finding, in constant time, an earlier operation that a new one can be commuted back to."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from qkern.compile.angles import TOLERANCE, Linear
from qkern.compile.steps import Opaque, Step
from qkern.ir import GATES, Gate

Op = TypeVar("Op", bound=Gate | Step)


class Run(NamedTuple):
    """Consecutive operations on a qubit that all commute with the Pauli ``axis``. With no axis there is only one."""

    axis: str
    members: set[int]


class Wires(Generic[Op]):
    """A growing circuit, with each qubit's operations as a stack of runs."""

    def __init__(self) -> None:
        self.ops: dict[int, Op] = {}
        self.runs: defaultdict[int, list[Run]] = defaultdict(list)
        self._by_key: defaultdict[Hashable, list[int]] = defaultdict(list)
        self._count = 0

    def add(self, op: Op, axes: Sequence[str], key: Hashable = None) -> None:
        index = self._count = self._count + 1
        self.ops[index] = op
        self._by_key[key].append(index)
        for qubit, axis in zip(op.qubits, axes, strict=True):
            runs = self.runs[qubit]
            if axis and runs and runs[-1].axis == axis:
                runs[-1].members.add(index)
            else:
                runs.append(Run(axis, {index}))

    def latest(self, key: Hashable) -> int | None:
        indices = self._by_key.get(key)
        while indices and indices[-1] not in self.ops:
            indices.pop()
        return indices[-1] if indices else None

    def is_exposed(self, index: int) -> bool:
        """Whether it commutes with all that follows it."""
        return all(index in self.runs[qubit][-1].members for qubit in self.ops[index].qubits)

    def find(self, key: Hashable) -> int | None:
        """The exposed operation with this key, if there is one."""
        index = self.latest(key)
        return index if index is not None and self.is_exposed(index) else None

    def remove(self, index: int) -> Op:
        """Take out an exposed operation."""
        op = self.ops.pop(index)
        for qubit in op.qubits:
            runs = self.runs[qubit]
            runs[-1].members.remove(index)
            if not runs[-1].members:
                runs.pop()
        return op


def cancel_gates(gates: Iterable[Gate | Opaque]) -> list[Gate | Opaque]:
    """Merge rotations and cancel inverse pairs wherever the gates between them commute. Names are kept."""
    wires: Wires[Gate | Opaque] = Wires()
    totals: dict[int, Linear] = {}
    for gate in gates:
        if isinstance(gate, Opaque):
            wires.add(gate, ("",) * len(gate.qubits))
            continue
        axes, symmetric = _traits(gate.name)
        place = frozenset(gate.targets) if symmetric else gate.targets, frozenset(gate.controls)
        index = wires.find((gate.kind.inverse or gate.name, place))
        if index is None:
            wires.add(gate, ("Z",) * len(gate.controls) + axes, (gate.name, place))
            continue
        earlier = wires.ops[index]
        if isinstance(earlier, Gate) and earlier.angle is not None and gate.angle is not None:
            totals[index] = (totals.get(index) or Linear.of(earlier.angle)).plus(Linear.of(gate.angle))
        if totals.get(index, Linear()) == Linear():
            wires.remove(index)
    return [
        replace(op, angle=totals[index].angle()) if isinstance(op, Gate) and index in totals else op
        for index, op in wires.ops.items()
    ]


@cache
def _traits(name: str) -> tuple[tuple[str, ...], bool]:
    """The Pauli that a gate commutes with on each target, and whether it has two targets that may be exchanged."""
    operator, arity = GATES[name].operator, GATES[name].arity

    def commutes(other: np.ndarray) -> bool:
        return bool(np.abs(other @ operator - operator @ other).max() < TOLERANCE)

    def axis(target: int) -> str:
        before, after = np.eye(2**target), np.eye(2 ** (arity - 1 - target))
        paulis = ((axis, GATES[axis.lower()].operator) for axis in "ZXY")
        return next(
            (axis for axis, p in paulis if commutes(p if arity == 1 else np.kron(np.kron(before, p), after))), ""
        )

    return tuple(map(axis, range(arity))), arity == 2 and commutes(GATES["swap"].operator)
