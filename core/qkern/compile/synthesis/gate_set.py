"""How a gate set writes one-qubit unitaries and entangles, worked out from the gate table."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from qkern.backend import PermanentError
from qkern.compile.angles import TOLERANCE, Linear
from qkern.compile.matrices import (
    AXES,
    IDENTITY,
    Matrix,
    adjoint,
    eigenbasis,
    euler_angles,
    is_diagonal,
    is_identity,
    kron,
    matrix_of,
    rz,
    split_product,
    then,
)
from qkern.ir import GATES, Angle, Expr, Feature, Gate

_QUARTER = math.pi / 2
_Shape = tuple[Matrix | None, ...]
_Plan = list[tuple[str, Linear | None]]


class Entangler(NamedTuple):
    """A gate on qubits 0 and 1 that makes another when each qubit has ``before`` and ``after`` around it."""

    gate: Gate
    before: tuple[Matrix, Matrix]
    after: tuple[Matrix, Matrix]


class _Pulse(NamedTuple):
    """A gate that is ``rz(before)``, a rotation about X, ``rz(after)``."""

    name: str
    before: float
    after: float


class NativeGates:
    """A gate set. Its diagonal rotation counts as free, and every other one-qubit gate as a pulse."""

    def __init__(self, labels: frozenset[str]) -> None:
        self.labels = labels
        self._plan = lru_cache(maxsize=1024)(self._planned)
        self._placed = lru_cache(maxsize=8192)(self._gates_on)
        self._names = [name for name, kind in GATES.items() if kind.arity == 1 and name in labels]
        turns = [name for name in self._names if GATES[name].is_rotation]
        if not turns:
            raise self._incomplete("has no one-qubit rotation")
        self._turn = min(turns, key=lambda name: not GATES[name].is_diagonal)
        # All is worked out in the frame in which that rotation is about Z.
        self._frame, low, high = eigenbasis(self._turn)
        self._rate = high - low
        self._any, self._half, self._whole = (self._pulse(tilt) for tilt in (None, _QUARTER, math.pi))
        if not self._any and not self._half:
            raise self._incomplete("turns qubits about one axis only")

    def run(self, qubit: int, steps: Sequence[Matrix | Linear]) -> list[Gate]:
        """Fixed unitaries and Z rotations in a row, in the fewest pulses."""
        shape = tuple([(None if s.terms else rz(s.constant)) if isinstance(s, Linear) else s for s in steps])
        gates = [*self._placed(shape, qubit)]
        if None in shape:
            symbolic: dict[Expr, Linear] = {Feature(k): s for k, s in enumerate(steps) if isinstance(s, Linear)}
            for position, (name, angle) in enumerate(self._plan(shape)):
                if angle is not None and angle.terms:
                    total = Linear(angle.constant)
                    for slot, weight in angle.terms.items():
                        step = symbolic[slot]
                        total = total.plus(step if weight == 1 else step.times(weight))
                    gates[position] = Gate(name, (qubit,), total.angle())
        return gates

    def _gates_on(self, shape: _Shape, qubit: int) -> list[Gate]:
        return [Gate(name, (qubit,), None if angle is None else angle.constant) for name, angle in self._plan(shape)]

    def _planned(self, shape: _Shape) -> _Plan:
        """The gates for a run, in which ``Feature(k)`` stands for the angle of step ``k``."""
        steps = [step or Linear(0.0, {Feature(k): 1.0}) for k, step in enumerate(shape)]
        turns, tilts = self._turns_and_tilts(steps)
        gates: _Plan = []
        turn = turns[0]
        for tilt, following in zip(tilts, turns[1:], strict=True):
            if self._half and tilt.shifted(-_QUARTER).is_multiple_of(math.tau):
                pulses = [(self._half, 0.0, 0.0)]
            elif self._whole and tilt.shifted(-math.pi).is_multiple_of(math.tau):
                pulses = [(self._whole, 0.0, 0.0)]
            elif self._any:
                pulses = [(self._any, 0.0, 0.0)]
            else:
                assert self._half
                pulses = [(self._half, _QUARTER, math.pi + tilt.constant), (self._half, 0.0, _QUARTER)]
            for pulse, before, after in pulses:
                gates += self._turned(turn.shifted(before - pulse.before))
                gates.append((pulse.name, tilt if pulse is self._any else None))
                turn = Linear(after - pulse.after)
            turn = turn.plus(following)
        return gates + self._turned(turn)

    def fixed(self, qubit: int, matrix: Matrix) -> list[Gate]:
        """One unitary, by name if the set has it."""
        for name in self._names:
            if not GATES[name].is_rotation and is_identity(then(adjoint(matrix), matrix_of(name))):
                return [Gate(name, (qubit,))]
        return self.run(qubit, [matrix])

    @cached_property
    def cz(self) -> Entangler:
        """The gate that stands for CZ. Fixed gates come first, as devices calibrate them best."""
        target = np.diag([1, 1, 1, -1])
        for gate in sorted(self._pair_gates(), key=lambda gate: (gate.angle is not None, gate.label != "cx")):
            for before in product(AXES, repeat=2):
                if after := split_product(target @ (_pair_matrix(gate) @ kron(*before)).conj().T):
                    return Entangler(gate, (before[0], before[1]), after)
        raise self._incomplete("has no gate that entangles as CZ does")

    @cached_property
    def zz(self) -> Entangler | None:
        """The rotation that stands for ``rzz`` of any angle, if the set has one."""
        for gate in self._pair_gates():
            for first, second in product(AXES, repeat=2) if gate.kind.is_rotation and not gate.controls else ():
                change = kron(first, second)
                if np.allclose(change.conj().T @ gate.kind.operator @ change, GATES["rzz"].operator):
                    return Entangler(gate, (first, second), (adjoint(first), adjoint(second)))
        return None

    def _pair_gates(self) -> Iterator[Gate]:
        for name, kind in GATES.items():
            if kind.arity == 2 and name in self.labels:
                yield Gate(name, (0, 1), _QUARTER if kind.is_rotation else None)
            if kind.arity == 1 and "c" + name in self.labels:
                yield Gate(name, (1,), math.pi if kind.is_rotation else None, (0,))

    def _pulse(self, tilt: float | None) -> _Pulse | None:
        """The gate that tilts by this much, or the rotation that tilts by its angle."""
        for name in sorted(self._names, key=lambda name: name == "h"):
            if GATES[name].is_rotation == (tilt is None):
                matrix = matrix_of(name, 1.0 if tilt is None else None)
                before, found, after = euler_angles(then(then(self._frame, matrix), adjoint(self._frame)))
                if abs(found - (tilt or 1.0)) < TOLERANCE:
                    return _Pulse(name, before, after)
        return None

    def _turns_and_tilts(self, steps: Iterable[Matrix | Linear]) -> tuple[list[Linear], list[Linear]]:
        """The run as rotations about Z, with one about X between each two."""
        turns, tilts = [Linear()], []
        pending = self._frame
        for step in (*steps, adjoint(self._frame), None):
            if step is not None and not isinstance(step, Linear):
                pending = then(pending, step)
                continue
            before, tilt, after = euler_angles(pending)
            turns[-1] = turns[-1].shifted(before)
            if not is_diagonal(pending):
                tilts.append(Linear(tilt))
                turns.append(Linear(after))
                if (
                    self._any
                    and len(tilts) > 1
                    and all(t.shifted(-_QUARTER).is_multiple_of(math.tau) for t in tilts[-2:])
                ):
                    # Two half pulses around a turn are one pulse by that angle.
                    tilts[-2:] = [turns[-2].shifted(-math.pi)]
                    turns[-3:] = [turns[-3].shifted(-_QUARTER), turns[-1].shifted(-_QUARTER)]
            if step is not None:
                turns[-1] = turns[-1].plus(step)
            pending = IDENTITY
        return turns, tilts

    def _turned(self, turn: Linear) -> _Plan:
        if turn.is_multiple_of(math.tau):
            return []
        turn = Linear(math.remainder(turn.constant, math.tau), turn.terms)
        return [(self._turn, turn.times(1 / self._rate))]

    def _incomplete(self, reason: str) -> PermanentError:
        return PermanentError(f"the gate set {', '.join(sorted(self.labels))} {reason}")


native_gates = cache(NativeGates)


def euler_gates(gates: frozenset[str] | None, qubit: int, first: Angle, tilt: Angle, last: Angle) -> list[Gate]:
    """``rz(first)``, ``ry(tilt)``, ``rz(last)`` up to a global phase, in the fewest gates of a gate set.

    >>> [gate.name for gate in euler_gates(frozenset({"rz", "sx", "cz"}), 0, Feature(0), Feature(1), Feature(2))]
    ['rz', 'sx', 'rz', 'sx', 'rz']
    """
    if gates is None or {"rz", "ry"} <= gates:
        return [Gate("rz", (qubit,), first), Gate("ry", (qubit,), tilt), Gate("rz", (qubit,), last)]
    y_to_z = matrix_of("sx")
    return native_gates(gates).run(qubit, [Linear.of(first), y_to_z, Linear.of(tilt), adjoint(y_to_z), Linear.of(last)])


def _pair_matrix(gate: Gate) -> np.ndarray:
    matrix = np.eye(4, dtype=complex)
    own = gate.kind.matrix(gate.value(()))
    matrix[-len(own) :, -len(own) :] = own
    return matrix
