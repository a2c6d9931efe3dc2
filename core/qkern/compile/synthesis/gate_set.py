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
from qkern.ir import GATES, Angle, Gate

_QUARTER = math.pi / 2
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
        self._names = [name for name, kind in GATES.items() if kind.arity == 1 and name in labels]
        rotations = [name for name in self._names if GATES[name].is_rotation]
        if not rotations:
            raise self._incomplete("has no one-qubit rotation")
        self._z_gate = min(rotations, key=lambda name: not GATES[name].is_diagonal)
        # Everything is worked out in the basis in which that rotation is about Z.
        self._basis, low, high = eigenbasis(self._z_gate)
        self._rate = high - low
        self._any_pulse, self._half_pi_pulse, self._pi_pulse = (
            self._pulse(x_angle) for x_angle in (None, _QUARTER, math.pi)
        )
        if not self._any_pulse and not self._half_pi_pulse:
            raise self._incomplete("rotates qubits about one axis only")

    def run(self, qubit: int, steps: Sequence[Matrix | Linear]) -> list[Gate]:
        """Fixed unitaries and Z rotations in a row, in the fewest pulses."""
        angles = {k: step for k, step in enumerate(steps) if isinstance(step, Linear) and step.terms}
        pattern = tuple([Linear.placeholder(k) if k in angles else step for k, step in enumerate(steps)])
        return [
            Gate(name, (qubit,), angle and (angle.filled(angles).angle() if angle.terms else angle.constant))
            for name, angle in self._plan(pattern)
        ]

    def _planned(self, steps: tuple[Matrix | Linear, ...]) -> _Plan:
        """The name and the angle of each gate of a run."""
        z_angles, x_angles = self._euler_sequence(steps)
        gates: _Plan = []
        z_angle = z_angles[0]
        for x_angle, following in zip(x_angles, z_angles[1:], strict=True):
            if self._half_pi_pulse and x_angle.shifted(-_QUARTER).is_multiple_of(math.tau):
                pulses = [(self._half_pi_pulse, 0.0, 0.0)]
            elif self._pi_pulse and x_angle.shifted(-math.pi).is_multiple_of(math.tau):
                pulses = [(self._pi_pulse, 0.0, 0.0)]
            elif self._any_pulse:
                pulses = [(self._any_pulse, 0.0, 0.0)]
            else:
                assert self._half_pi_pulse
                pulses = [
                    (self._half_pi_pulse, _QUARTER, math.pi + x_angle.constant),
                    (self._half_pi_pulse, 0.0, _QUARTER),
                ]
            for pulse, before, after in pulses:
                gates += self._z_rotation(z_angle.shifted(before - pulse.before))
                gates.append((pulse.name, x_angle if pulse is self._any_pulse else None))
                z_angle = Linear(after - pulse.after)
            z_angle = z_angle.plus(following)
        return gates + self._z_rotation(z_angle)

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

    def _pulse(self, x_angle: float | None) -> _Pulse | None:
        """The fixed gate whose Euler X angle is this, or with ``None`` the rotation whose angle it is."""
        for name in sorted(self._names, key=lambda name: name == "h"):
            if GATES[name].is_rotation == (x_angle is None):
                matrix = matrix_of(name, 1.0 if x_angle is None else None)
                before, found, after = euler_angles(then(then(self._basis, matrix), adjoint(self._basis)))
                if abs(found - (x_angle or 1.0)) < TOLERANCE:
                    return _Pulse(name, before, after)
        return None

    def _euler_sequence(self, steps: Iterable[Matrix | Linear]) -> tuple[list[Linear], list[Linear]]:
        """The run as rotations about Z, with one about X between each two."""
        z_angles, x_angles = [Linear()], []
        pending = self._basis
        for step in (*steps, adjoint(self._basis), None):
            if isinstance(step, Linear) and not step.terms:
                step = rz(step.constant)
            if step is not None and not isinstance(step, Linear):
                pending = then(pending, step)
                continue
            before, x_angle, after = euler_angles(pending)
            z_angles[-1] = z_angles[-1].shifted(before)
            if not is_diagonal(pending):
                x_angles.append(Linear(x_angle))
                z_angles.append(Linear(after))
                if (
                    self._any_pulse
                    and len(x_angles) > 1
                    and all(t.shifted(-_QUARTER).is_multiple_of(math.tau) for t in x_angles[-2:])
                ):
                    # Two pi/2 pulses around a Z rotation are one X rotation.
                    x_angles[-2:] = [z_angles[-2].shifted(-math.pi)]
                    z_angles[-3:] = [z_angles[-3].shifted(-_QUARTER), z_angles[-1].shifted(-_QUARTER)]
            if step is not None:
                z_angles[-1] = z_angles[-1].plus(step)
            pending = IDENTITY
        return z_angles, x_angles

    def _z_rotation(self, z_angle: Linear) -> _Plan:
        if z_angle.is_multiple_of(math.tau):
            return []
        z_angle = Linear(math.remainder(z_angle.constant, math.tau), z_angle.terms)
        return [(self._z_gate, z_angle.times(1 / self._rate))]

    def _incomplete(self, reason: str) -> PermanentError:
        return PermanentError(f"the gate set {', '.join(sorted(self.labels))} {reason}")


native_gates = cache(NativeGates)


def euler_gates(gates: frozenset[str] | None, qubit: int, first: Angle, tilt: Angle, last: Angle) -> list[Gate]:
    """``rz(first)``, ``ry(tilt)``, ``rz(last)`` up to a global phase, in the fewest gates of a gate set.

    >>> from qkern.ir import Feature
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
