"""From the few IR gates offered to the compiler to each vendor's native gates.

Every two-qubit gate is a ZZ rotation, which commutes with Z rotations. So these need no pulse: they are added up in a
frame per qubit that turns the axes of later pulses, and what is left at the end cannot be measured.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import pi
from typing import Any, NamedTuple

import numpy as np

from qkern.ir import Template
from qkern.ir.arrays import Floats

ENTANGLERS = ("cz", "zz", "ms", "xx", "iswap")


class Pulse(NamedTuple):
    """A Braket gate. Each argument is a number, or an array with one number per circuit."""

    name: str
    qubits: tuple[int, ...]
    arguments: tuple[Any, ...] = ()


def drive_of(native: Collection[str]) -> str | None:
    """The kind of one-qubit pulse among a device's native gates, if it is a known one."""
    needs = {"prx": {"prx"}, "gpi": {"gpi", "gpi2"}, "rx": {"rx", "rz"}}
    return next((drive for drive, gates in needs.items() if gates <= set(native)), None)


@dataclass(frozen=True)
class Dialect:
    """A device's native gates."""

    drive: str
    """``prx`` (IQM, AQT), ``gpi`` with ``gpi2`` (IonQ), or ``rx`` by quarter and half turns with ``rz`` (Rigetti)."""
    entangler: str
    listed: Mapping[frozenset[int], tuple[int, ...]]
    """The order in which the device lists each pair. All the entanglers are symmetric."""

    @property
    def gates(self) -> frozenset[str]:
        """The IR gates to offer the compiler."""
        turns = ["rx", "ry"] if self.drive == "prx" else []
        return frozenset(["rz", "sx", "x", "cz", *turns, *([] if self.entangler == "cz" else ["rzz"])])

    def pulses(self, template: Template, measured: tuple[int, ...], angles: Floats) -> list[Pulse]:
        """Gates with the same outcome probabilities. Which gates they are does not depend on ``angles``."""
        writer = _Writer(self)
        for gate in template.gates():
            angle, qubits = gate.value(angles.T), gate.qubits
            if gate.label == "barrier":
                writer.pulses.append(Pulse("barrier", qubits))
            elif gate.label == "rz":
                writer.turn(qubits[0], angle)
            elif len(qubits) == 1:
                size = {"sx": pi / 2, "x": pi}.get(gate.name, angle)
                writer.drive(qubits[0], size, pi / 2 if gate.name == "ry" else 0.0)
            else:
                writer.entangle(self.listed.get(frozenset(qubits), qubits), angle)
        used = {qubit for pulse in writer.pulses if pulse.name != "barrier" for qubit in pulse.qubits}
        for qubit in sorted(set(measured) - used):
            writer.hold(qubit)
        return writer.pulses


def _wrapped(angle: Any, period: float = 2 * pi) -> Any:
    """The equivalent angle nearest to 0."""
    return angle - period * np.round(angle / period)


class _Writer:
    def __init__(self, dialect: Dialect) -> None:
        self.pulses: list[Pulse] = []
        self._dialect = dialect
        self._frames: defaultdict[int, Any] = defaultdict(float)

    def turn(self, qubit: int, angle: Any) -> None:
        self._frames[qubit] = _wrapped(self._frames[qubit] + angle)

    def drive(self, qubit: int, size: Any, axis: Any = 0.0) -> None:
        """Rotate by ``size`` about the axis at the angle ``axis`` from X."""
        if self._dialect.drive == "rx":
            # Its axis is fixed, so the frame is turned to it.
            self.turn(qubit, -axis)
            if np.ndim(frame := self._frames[qubit]) or abs(frame) > 1e-12:
                self._add("rz", qubit, frame)
            self._add("rx", qubit, size)
            self._frames[qubit] = axis
            return
        phase = axis - self._frames[qubit]
        if self._dialect.drive == "gpi":
            self._add("gpi" if size == pi else "gpi2", qubit, phase % (2 * pi))
        else:
            size = _wrapped(size)
            self._add("prx", qubit, abs(size), (phase + pi * (size < 0)) % (2 * pi))

    def entangle(self, pair: tuple[int, ...], angle: Any) -> None:
        """A ZZ rotation, or with no angle a CZ."""
        name = self._dialect.entangler
        if name == "cz":
            self.pulses.append(Pulse(name, pair))
            return
        # A half turn of ZZ is a half turn of each Z, which keeps the gate within a quarter turn.
        small = pi / 2 if angle is None else _wrapped(angle, pi)
        for qubit in pair:
            self.turn(qubit, -pi / 2 if angle is None else angle - small)
        if name == "zz":
            self.pulses.append(Pulse(name, pair, (small,)))
        elif name == "iswap":
            self._by_iswaps(pair, small)
        else:
            # Z is brought to X on both qubits, or on the first to -X, as the gate turns one way only.
            axes = [self._frames[q] + pi / 2 + flip for q, flip in zip(pair, (pi * (small < 0), 0.0), strict=True)]
            for qubit, axis in zip(pair, axes, strict=True):
                self.drive(qubit, pi / 2, axis)
            self.pulses.append(Pulse(name, pair, (abs(small),) if name == "xx" else (0.0, 0.0, abs(small))))
            for qubit, axis in zip(pair, axes, strict=True):
                self.drive(qubit, pi / 2, axis + pi)

    def hold(self, qubit: int) -> None:
        """Name a qubit without changing it, as Braket drops idle ones."""
        if self._dialect.drive == "gpi":
            self.drive(qubit, pi)
            self.drive(qubit, pi)
        elif self._dialect.drive == "prx":
            self.drive(qubit, 0.0)
        else:
            self._add("rz", qubit, 0.0)

    def _by_iswaps(self, pair: tuple[int, ...], angle: Any) -> None:
        """Between iSWAP and its inverse, X on the first qubit is -ZY. The inverse is an iSWAP between two Zs."""
        first, second = pair
        self.drive(second, pi / 2, pi)
        self._iswap(first, second)
        self.drive(first, pi / 2, -pi / 2)
        self.turn(first, -angle)
        self.drive(first, pi / 2, pi / 2)
        self.turn(first, pi)
        self._iswap(first, second)
        self.turn(first, pi)
        self.drive(second, pi / 2)

    def _iswap(self, first: int, second: int) -> None:
        self.pulses.append(Pulse("iswap", (first, second)))
        self._frames[first], self._frames[second] = self._frames[second], self._frames[first]

    def _add(self, name: str, qubit: int, *arguments: Any) -> None:
        self.pulses.append(Pulse(name, (qubit,), arguments))
