"""From the few IR gates offered to the compiler to each vendor's native gates.

Every two-qubit gate is a ZZ rotation, which commutes with Z rotations. So Z rotations are virtual: each qubit's are
summed in a frame that shifts the phase of its later pulses. The frame that remains at the end changes no outcome.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import pi
from typing import Any, NamedTuple

import numpy as np

from qkern.ir import Template
from qkern.ir.arrays import Floats

DRIVES = {"prx": {"prx"}, "gpi": {"gpi", "gpi2"}, "rx": {"rx", "rz"}}
"""Each kind of one-qubit pulse, with the native gates that it needs."""
ENTANGLERS = {"cz": 1, "zz": 1, "ms": 1, "xx": 1, "iswap": 2}
"""The native two-qubit gates, each with how many of it make one of the compiler's two-qubit gates."""


class Pulse(NamedTuple):
    """A Braket gate. Each argument is a number, or an array with one number per circuit."""

    name: str
    qubits: tuple[int, ...]
    arguments: tuple[Any, ...] = ()
    uses_qubits: bool = True
    """False for a barrier."""


def qubits_in_use(pulses: Iterable[Pulse]) -> set[int]:
    """The qubits that Braket keeps. It drops the others as idle."""
    return {qubit for pulse in pulses if pulse.uses_qubits for qubit in pulse.qubits}


@dataclass(frozen=True)
class NativeGates:
    """A device's native gates."""

    drive: str
    """``prx`` (IQM, AQT), ``gpi`` with ``gpi2`` (IonQ), or ``rx`` by pi/2 and pi with ``rz`` (Rigetti)."""
    entangler: str
    pair_order: Mapping[frozenset[int], tuple[int, ...]]
    """The order in which the device lists each pair. All the entanglers are symmetric."""

    @property
    def gates(self) -> frozenset[str]:
        """The IR gates to offer the compiler."""
        rotations = ["rx", "ry"] if self.drive == "prx" else []
        return frozenset(["rz", "sx", "x", "cz", *rotations, *([] if self.entangler == "cz" else ["rzz"])])

    def pulses(self, template: Template, measured: tuple[int, ...], angles: Floats) -> list[Pulse]:
        """Gates with the same outcome probabilities. Which gates they are does not depend on ``angles``."""
        writer = _Writer(self)
        for gate in template.gates():
            angle, qubits = gate.value(angles.T), gate.qubits
            if gate.is_directive:
                writer.pulses.append(Pulse(gate.name, qubits, uses_qubits=gate.uses_qubits))
            elif gate.label == "rz":
                writer.rotate_z(qubits[0], angle)
            elif len(qubits) == 1:
                size = {"sx": pi / 2, "x": pi}.get(gate.name, angle)
                writer.drive(qubits[0], size, pi / 2 if gate.name == "ry" else 0.0)
            else:
                writer.entangle(self.pair_order.get(frozenset(qubits), qubits), angle)
        for qubit in sorted(set(measured) - qubits_in_use(writer.pulses)):
            writer.identity(qubit)
        return writer.pulses


def _wrapped(angle: Any, period: float = 2 * pi) -> Any:
    """The equivalent angle nearest to 0."""
    return angle - period * np.round(angle / period)


class _Writer:
    def __init__(self, native: NativeGates) -> None:
        self.pulses: list[Pulse] = []
        self._native = native
        self._frames: defaultdict[int, Any] = defaultdict(float)

    def rotate_z(self, qubit: int, angle: Any) -> None:
        self._frames[qubit] = _wrapped(self._frames[qubit] + angle)

    def drive(self, qubit: int, size: Any, axis: Any = 0.0) -> None:
        """Rotate by ``size`` about the axis at the angle ``axis`` from X."""
        if self._native.drive == "rx":
            # Rigetti's pulse is always about X, so the frame is applied as a real rz.
            self.rotate_z(qubit, -axis)
            if np.ndim(frame := self._frames[qubit]) or abs(frame) > 1e-12:
                self._add("rz", qubit, frame)
            self._add("rx", qubit, size)
            self._frames[qubit] = axis
            return
        phase = axis - self._frames[qubit]
        if self._native.drive == "gpi":
            self._add("gpi" if size == pi else "gpi2", qubit, phase % (2 * pi))
        else:
            size = _wrapped(size)
            self._add("prx", qubit, abs(size), (phase + pi * (size < 0)) % (2 * pi))

    def entangle(self, pair: tuple[int, ...], angle: Any) -> None:
        """A ZZ rotation, or with no angle a CZ."""
        name = self._native.entangler
        if name == "cz":
            self.pulses.append(Pulse(name, pair))
            return
        # ZZ(pi) equals a Z on each qubit, so the angle can be kept within [-pi/2, pi/2].
        small = pi / 2 if angle is None else _wrapped(angle, pi)
        for qubit in pair:
            self.rotate_z(qubit, -pi / 2 if angle is None else angle - small)
        if name == "zz":
            self.pulses.append(Pulse(name, pair, (small,)))
        elif name == "iswap":
            self._by_iswaps(pair, small)
        else:
            # Change the basis from Z to X. The XX gate takes no negative angle, so for one the first qubit gets -X.
            axes = [self._frames[q] + pi / 2 + flip for q, flip in zip(pair, (pi * (small < 0), 0.0), strict=True)]
            for qubit, axis in zip(pair, axes, strict=True):
                self.drive(qubit, pi / 2, axis)
            self.pulses.append(Pulse(name, pair, (abs(small),) if name == "xx" else (0.0, 0.0, abs(small))))
            for qubit, axis in zip(pair, axes, strict=True):
                self.drive(qubit, pi / 2, axis + pi)

    def identity(self, qubit: int) -> None:
        """Pulses that leave a qubit as it is, since Braket drops a qubit that has none."""
        if self._native.drive == "gpi":
            self.drive(qubit, pi)
            self.drive(qubit, pi)
        elif self._native.drive == "prx":
            self.drive(qubit, 0.0)
        else:
            self._add("rz", qubit, 0.0)

    def _by_iswaps(self, pair: tuple[int, ...], angle: Any) -> None:
        """Conjugating by iSWAP turns X on the first qubit into -ZY. The inverse of iSWAP is Z, iSWAP, Z."""
        first, second = pair
        self.drive(second, pi / 2, pi)
        self._iswap(first, second)
        self.drive(first, pi / 2, -pi / 2)
        self.rotate_z(first, -angle)
        self.drive(first, pi / 2, pi / 2)
        self.rotate_z(first, pi)
        self._iswap(first, second)
        self.rotate_z(first, pi)
        self.drive(second, pi / 2)

    def _iswap(self, first: int, second: int) -> None:
        self.pulses.append(Pulse("iswap", (first, second)))
        self._frames[first], self._frames[second] = self._frames[second], self._frames[first]

    def _add(self, name: str, qubit: int, *arguments: Any) -> None:
        self.pulses.append(Pulse(name, (qubit,), arguments))
