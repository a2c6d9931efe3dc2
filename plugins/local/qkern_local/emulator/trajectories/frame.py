"""A group's operations with the Clifford gates moved to the start, and what each error does to the rest."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache
from typing import NamedTuple, Self

from qkern_local.emulator.groups import Group
from qkern_local.emulator.model import PauliError, Relaxation, Rotation, dephasing
from qkern_local.emulator.trajectories.kernel import DAMP, MEASURE, QUARTER, ROTATE

GENERIC = 2
"""The class of a non-Clifford angle. A Clifford angle, ``k`` quarter turns, has the class ``k % 2``."""

_ROUNDING = 1e-12


class PauliString(NamedTuple):
    """``i ** phase`` times X on the qubits ``x``, times Z on the qubits ``z``."""

    x: list[int]
    z: list[int]
    phase: int

    @classmethod
    def of(cls, letters: str, qubits: tuple[int, ...]) -> Self:
        x = [qubit for letter, qubit in zip(letters, qubits, strict=True) if letter in "XY"]
        z = [qubit for letter, qubit in zip(letters, qubits, strict=True) if letter in "YZ"]
        return cls(x, z, letters.count("Y"))


class PauliTable:
    """Bit ``k`` of ``x[q]`` and ``z[q]`` is string ``k``'s factor on qubit ``q``. A mask is a set of strings."""

    def __init__(self, num_qubits: int) -> None:
        self.x, self.z = [0] * num_qubits, [0] * num_qubits
        self.size = 0
        self._ones = self._twos = 0  # the two bits of each phase

    def copy(self) -> Self:
        other = copy(self)
        other.x, other.z = self.x.copy(), self.z.copy()
        return other

    def append(self, string: PauliString) -> None:
        self.multiply(string, 1 << self.size)
        self.size += 1

    def row(self, index: int, qubits: Iterable[int]) -> PauliString:
        """String ``index``, without its factors outside ``qubits``."""
        bit = 1 << index
        x, z = ([qubit for qubit in qubits if columns[qubit] & bit] for columns in (self.x, self.z))
        return PauliString(x, z, bool(self._ones & bit) + 2 * bool(self._twos & bit))

    def anticommuting(self, string: PauliString) -> int:
        mask = 0
        for qubit in string.x:
            mask ^= self.z[qubit]
        for qubit in string.z:
            mask ^= self.x[qubit]
        return mask

    def commuting_string(self, mask: int, qubits: list[int], z_only: list[int]) -> PauliString | None:
        """A Hermitian string that commutes with those in ``mask`` and is not the identity on ``qubits``, if any.

        It may also have Z factors on the qubits ``z_only``. It is found by Gaussian elimination over single factors.
        """
        z_qubits = [*(qubit for qubit in z_only if self.x[qubit] & mask), *qubits]
        columns = [self.x[qubit] for qubit in z_qubits] + [self.z[qubit] for qubit in qubits]
        pivots: dict[int, tuple[int, int]] = {}
        for number, column in enumerate(columns):
            anticommuting, factors = column & mask, 1 << number
            while pivot := pivots.get(anticommuting.bit_length()):
                anticommuting, factors = anticommuting ^ pivot[0], factors ^ pivot[1]
            if anticommuting:
                pivots[anticommuting.bit_length()] = anticommuting, factors
            elif number >= len(z_qubits) - len(qubits):
                x = [qubit for bit, qubit in enumerate(qubits, len(z_qubits)) if factors >> bit & 1]
                z = [qubit for bit, qubit in enumerate(z_qubits) if factors >> bit & 1]
                return PauliString(x, z, len({*x} & {*z}))
        return None

    def multiply(self, string: PauliString, mask: int) -> None:
        """Multiply the strings in ``mask`` by ``string`` on the left."""
        for qubit in string.z:
            self._twos ^= self.x[qubit] & mask
            self.z[qubit] ^= mask
        for qubit in string.x:
            self.x[qubit] ^= mask
        if string.phase & 1:
            self._twos ^= self._ones & mask
            self._ones ^= mask
        if string.phase & 2:
            self._twos ^= mask

    def move_before(self, string: PauliString, quarter_turns: int) -> None:
        """Move every string from after a rotation about ``string`` to before it."""
        mask = self.anticommuting(string)
        if quarter_turns & 2:
            self._twos ^= mask
        if quarter_turns & 1:
            self.multiply(PauliString(string.x, string.z, string.phase + 1), mask)

    def conjugate_cx(self, control: int, target: int) -> None:
        self.x[target] ^= self.x[control]
        self.z[control] ^= self.z[target]


class CliffordFrame:
    """The measurements, non-Clifford rotations and damping of a group, as strings numbered backwards in time.

    The measurements come first, in the order of their bits. Next is the string ``discard``, which stands for any
    measurement whose result is not kept. Operations that cannot affect a measurement are left out. ``classes`` has the
    class of each rotation that reads a slot, in order.
    """

    def __init__(self, group: Group, classes: Sequence[int]) -> None:
        self.group = group
        self.table = PauliTable(group.width)
        self.actions: list[tuple[int, int, float, int]] = []
        """For each string: its kind, its slot or -1, its angle or strength, and the strings that a decay negates."""
        self.affected: list[int] = []
        """For each string, a mask of the measurements whose results it can affect."""
        self.errors: list[tuple[float, list[int], int]] = []
        """For each error: its chance, the strings that each generator negates, and the damping it triggers or -1."""
        self.half_turns: list[tuple[int, float, int]] = []
        """Clifford rotations that read a slot: the slot, its factor, and the strings that a half turn negates."""
        self._followers: list[int] = []  # for each string, a mask of itself and the later ones that must follow it
        self._string = cache(PauliString.of)
        self.discard = len(group.measured)
        for qubit in group.measured:
            self._add(self._string("Z", (qubit,)), MEASURE, -1, 1.0)
        self._add(self._string("", ()), MEASURE, -1, 1.0)
        remaining = list(classes)
        for operation in reversed(group.operations):
            if isinstance(operation, Rotation):
                self._rotate(operation, None if operation.slot is None else remaining.pop())
            elif isinstance(operation, PauliError):
                self._flip(operation)
            else:
                self._relax(operation)

    def _rotate(self, rotation: Rotation, angle_class: int | None) -> None:
        string, turns = self._string(rotation.pauli, rotation.qubits), rotation.angle / QUARTER
        if rotation.slot is not None and angle_class in (0, 1):
            self.half_turns.append((rotation.slot, rotation.angle, self.table.anticommuting(string)))
            self.table.move_before(string, angle_class)
        elif rotation.slot is None and abs(turns - round(turns)) < _ROUNDING:
            self.table.move_before(string, round(turns))
        elif self.table.anticommuting(string):
            self._add(string, ROTATE, -1 if rotation.slot is None else rotation.slot, rotation.angle)

    def _flip(self, error: PauliError) -> None:
        masks = [self.table.anticommuting(self._string(letters, error.qubits)) for letters in error.generators]
        if error.probability and any(masks):
            self.errors.append((error.probability, masks, -1))

    def _relax(self, relaxation: Relaxation) -> None:
        """Relaxation as dephasing and a stronger amplitude damping that is applied rarely, so most shots skip it."""
        decay, loss = 1 - relaxation.population, 1 - relaxation.coherence
        if loss >= decay:
            chance = decay
            self._flip(dephasing(relaxation, relaxation.population))
        else:
            chance = min(1.0, loss**2 / max(2 * loss - decay, math.ulp(0)))
        string = self._string("Z", relaxation.qubits)
        negated = self.table.anticommuting(self._string("X", relaxation.qubits))
        if chance and (negated or self.table.anticommuting(string)):
            self.errors.append((chance, [], self.table.size))
            self._add(string, DAMP, -1, min(1.0, decay / chance), negated)

    def _add(self, string: PauliString, kind: int, slot: int, value: float, negated: int = 0) -> None:
        followers, unseen = 1 << self.table.size, self.table.anticommuting(string) | negated
        while unseen:
            followers |= self._followers[unseen.bit_length() - 1]
            unseen &= ~followers
        self._followers.append(followers)
        self.affected.append(followers & (1 << self.discard) - 1)
        self.actions.append((kind, slot, value, negated))
        self.table.append(string)
