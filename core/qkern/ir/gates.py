"""The gate table, and gates applied to qubits.

To add a gate, add a row to ``GATES``: simulators, the compiler and OpenQASM output all work from the table.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from qkern.errors import TooLargeError
from qkern.ir.algebra import GateKind
from qkern.ir.conditions import FALSE, TRUE, Condition, all_of
from qkern.ir.expr import Angle, Expr, Feature
from qkern.ir.pauli import PAULI_MATRICES

Qubits: TypeAlias = tuple[int, ...]


class Directive(NamedTuple):
    """An operation that leaves the state as it is. No gate is merged or moved across it."""

    takes: str = ""
    """What its angle is, if it has one: ``"seconds"`` for how long it lasts, or the name of a whole number."""
    spans_qubits: bool = False
    """Whether it may be on several qubits. They need not be neighbours, and it alone does not put them to use."""
    stands_for_gate: bool = False
    """Whether it stands for an instruction on which a noise model may have an error."""


DIRECTIVES = {
    "barrier": Directive(spans_qubits=True),
    "delay": Directive(takes="seconds"),
    "mark": Directive(takes="number", spans_qubits=True, stands_for_gate=True),  # see ir/marks.py
    "pin": Directive(takes="physical qubit"),  # its qubit must be that qubit of a device
}
COLLAPSING = ("measure", "reset")
NOT_GATES = frozenset({*DIRECTIVES, *COLLAPSING, "if"})
"""What a device may list among its gates although it is no unitary gate."""
_MAX_BITS = 10**7


class _Invertible(Protocol):
    """A gate or a block."""

    def inverse(self) -> Self: ...

    def controlled(self, controls: Qubits) -> Self: ...


_Step = TypeVar("_Step", bound=_Invertible)


@dataclass(frozen=True, slots=True)
class Gate:
    """A gate from ``GATES`` on ``targets``, applied where every qubit in ``controls`` is 1.

    It may also be a directive, which leaves the state as it is: a ``barrier`` on any qubits, which the compiler moves
    no gate across, or a ``delay`` on one qubit, whose ``angle`` is its length in seconds. Passes and engines ask an
    operation what it allows, through ``is_unitary``, ``is_entangling``, ``uses_qubits`` and ``duration``.

    In a dynamic circuit it may be a ``measure`` of one qubit into the classical ``bit``, or a ``reset`` of one qubit
    to 0. Anything but a directive may have a ``condition``, and is then applied only where that holds.
    """

    name: str
    targets: tuple[int, ...]
    angle: Angle | None = None
    controls: tuple[int, ...] = ()
    bit: int | None = None
    condition: Condition | None = None
    qubits: tuple[int, ...] = field(init=False, repr=False, compare=False)
    """The controls, then the targets."""

    def __post_init__(self) -> None:
        targets, angle = self.targets, self.angle
        object.__setattr__(self, "qubits", qubits := self.controls + targets)
        if (kind := GATES.get(self.name)) is None or self.bit is not None:
            self._check_other_operation()
            return
        if len(targets) != kind.arity:
            raise ValueError(f"{self.name} acts on {kind.arity} qubit(s), not on {targets}")
        if (kind.inverse is None) == (angle is None):
            raise ValueError(f"{self.name} takes {'an' if kind.is_rotation else 'no'} angle")
        if len(qubits) > 1 and len(set(qubits)) != len(qubits):
            raise ValueError(f"{self.label} names a qubit twice: {qubits}")
        if angle is None or isinstance(angle, Expr):
            return
        if type(angle) is not float:
            angle = math.inf if isinstance(angle, int) and angle.bit_length() > 1023 else float(angle)
            object.__setattr__(self, "angle", angle)
        if not math.isfinite(angle):
            raise ValueError(f"{self.label} has the angle {angle}")

    def _check_other_operation(self) -> None:
        if (self.name == "measure") != (isinstance(self.bit, int | np.integer) and self.bit >= 0):
            raise ValueError(f"a measure, and only that, takes the number of a bit; {self.name} has {self.bit!r}")
        if (self.bit or 0) >= _MAX_BITS:
            raise TooLargeError(f"a circuit may have up to {_MAX_BITS:,} classical bits, but it writes bit {self.bit}")
        if not (self.is_directive or self.is_measurement_or_reset):
            raise ValueError(f"unknown gate {self.name!r}; the gates are {', '.join(GATES)}")
        if self.is_directive and self.condition:
            raise ValueError(f"a {self.name} cannot be conditioned on classical bits")
        takes, spans_qubits, _ = DIRECTIVES.get(self.name, Directive())
        if self.controls or not self.targets or len(set(self.targets)) != len(self.targets):
            raise ValueError(f"a {self.name} takes distinct qubits and no controls, not {self.qubits}")
        if len(self.targets) > 1 and not spans_qubits:
            raise ValueError(f"a {self.name} takes one qubit, not {self.targets}")
        if not takes and self.angle is not None:
            raise ValueError(f"a {self.name} takes no angle")
        if takes:
            if self.angle is None or isinstance(self.angle, Expr) or not 0 <= self.angle < math.inf:
                raise ValueError(f"a {self.name} takes its {takes} as the angle, not {self.angle}")
            object.__setattr__(self, "angle", float(self.angle))

    @property
    def is_unitary(self) -> bool:
        """Whether it is a gate with no condition. Nothing is merged or moved across any other operation."""
        return self.name in GATES and self.condition is None

    @property
    def is_measurement_or_reset(self) -> bool:
        return self.name in COLLAPSING

    @property
    def bits(self) -> frozenset[int]:
        """The classical bits that it reads or writes."""
        read = self.condition.bits if self.condition else frozenset()
        return read if self.bit is None else read | {self.bit}

    @property
    def is_entangling(self) -> bool:
        """Whether it makes two or more qubits interact, so that a device must have them wired."""
        return len(self.qubits) > 1 and self.name in GATES

    @property
    def is_directive(self) -> bool:
        """Whether it leaves the state as it is, so that an ideal simulation may leave it out."""
        return self.name in DIRECTIVES

    @property
    def uses_qubits(self) -> bool:
        """Whether its qubits need a place on a device even if nothing else acts on them. A barrier's do not."""
        return self.name not in DIRECTIVES or not DIRECTIVES[self.name].spans_qubits

    @property
    def duration(self) -> float | None:
        """The seconds that a directive takes. For any other operation it is ``None``, as the device decides."""
        if self.name not in DIRECTIVES:
            return None
        return self.angle if DIRECTIVES[self.name].takes == "seconds" and isinstance(self.angle, float) else 0.0

    @property
    def kind(self) -> GateKind:
        try:
            return GATES[self.name]
        except KeyError:
            raise ValueError(f"this needs a circuit of unitary gates, but the circuit has a {self.name}") from None

    @property
    def label(self) -> str:
        """The name with its controls: ``x``, ``cx``, ``ccx``, then ``mcx`` for three or more."""
        return controlled_label(self.name, len(self.controls))

    @property
    def caption(self) -> str:
        """The short text that stands for it in a drawing."""
        if self.condition:
            return f"{replace(self, condition=None).caption} if {self.condition}"
        if self.bit is not None:
            return f"measure c[{self.bit}]"
        if self.angle is None:
            return self.name if self.uses_qubits else "#"
        if self.duration:
            return f"{self.name}({self.duration * 1e9:g} ns)"
        text = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.3g}", str(self.angle))
        return self.name + (text if text.startswith("(") else f"({text})")

    @property
    def slot(self) -> int | None:
        """In a template, the column of the angle matrix that this gate reads."""
        return self.angle.index if isinstance(self.angle, Feature) else None

    def value(self, columns: Any) -> Any:
        """In a template, ``columns[slot]``, or else the fixed angle (``None`` for a gate that takes none)."""
        return columns[self.angle.index] if isinstance(self.angle, Feature) else self.angle

    def inverse(self) -> Gate:
        if self.is_directive:
            return self
        angle = None if self.angle is None else -self.angle
        return Gate(self.kind.inverse or self.name, self.targets, angle, self.controls, None, self.condition)

    def expanded(self) -> list[Gate]:
        """The gates of its definition, under its controls."""
        if self.kind.definition is None:
            raise ValueError(f"the gate table must give {self.name} a definition, as it has several targets")
        parts = under_controls(self.kind.definition(self.angle, *self.targets), self.controls)
        return [replace(part, condition=self.condition) for part in parts] if self.condition else parts

    def controlled(self, controls: Qubits) -> Gate:
        """This gate under further controls, which a directive ignores."""
        if self.is_directive:
            return self
        return Gate(self.name, self.targets, self.angle, controls + self.controls, self.bit, self.condition)

    def on(self, qubits: Sequence[int], controls: tuple[int, ...] = ()) -> Gate:
        """This gate with each qubit ``q`` moved to ``qubits[q]``, under further ``controls``."""
        moved = () if self.is_directive else controls + tuple([qubits[q] for q in self.controls])
        return Gate(self.name, tuple([qubits[q] for q in self.targets]), self.angle, moved, self.bit, self.condition)


def controlled_label(name: str, num_controls: int) -> str:
    return ("mc" if num_controls > 2 else "c" * num_controls) + name


def gate(
    label: str,
    *qubits: int,
    angle: Angle | None = None,
    bit: int | None = None,
    condition: Condition | Mapping[int, int] | None = None,
) -> Gate:
    """An operation by its label, controls first: ``gate("cx", 0, 1)``, ``gate("mcp", 0, 1, 2, 3, angle=0.5)``.

    ``bit`` is for a ``measure``. ``condition`` may be a dict from classical bits to the values that they must have.
    """
    if condition is not None:
        if not isinstance(condition, Condition):
            condition = all_of(Condition.equals([number], value) for number, value in condition.items())
        if condition == FALSE or min(condition.bits, default=0) < 0:
            raise ValueError(f"the condition of {label} can never hold; bits are numbered from 0, and are 0 or 1")
        return replace(gate(label, *qubits, angle=angle, bit=bit), condition=None if condition == TRUE else condition)
    if label in DIRECTIVES or label in COLLAPSING:
        return Gate(label, qubits, angle, (), bit)
    name = label if label in GATES else label.removeprefix("m").lstrip("c")
    if name not in GATES:
        raise ValueError(f"unknown gate {label!r}; the gates are {', '.join(GATES)}, with 'c' for each control")
    arity = GATES[name].arity
    controls = max(0, len(qubits) - arity) if label == "mc" + name else len(label) - len(name)
    if len(qubits) != controls + arity:
        raise ValueError(f"{label} acts on {controls + arity} qubit(s), not on {qubits}")
    return Gate(name, qubits[controls:], angle, qubits[:controls], bit)


def undo(operations: Sequence[_Step]) -> list[_Step]:
    """The operations that reverse these."""
    return [operation.inverse() for operation in reversed(operations)]


def under_controls(operations: Sequence[_Step], controls: Qubits) -> list[_Step]:
    """The operations under further controls. In ``U V U^-1``, only ``V`` needs them."""
    if not controls:
        return list(operations)
    outer = 0
    while 2 * outer + 1 < len(operations) and operations[outer].inverse() == operations[-1 - outer]:
        outer += 1
    end = len(operations) - outer
    return [*operations[:outer], *(inner.controlled(controls) for inner in operations[outer:end]), *operations[end:]]


def expand(gates: Iterable[Gate], keep: Callable[[Gate], object] = lambda _: False) -> Iterator[Gate]:
    """The gates, with each one on several targets replaced by its definition unless ``keep`` accepts it."""
    for whole in gates:
        if len(whole.targets) == 1 or not whole.is_unitary or whole.kind.definition is None or keep(whole):
            yield whole
        else:
            yield from expand(whole.expanded(), keep)


def global_phase(angle: Angle, controls: Qubits) -> list[Gate]:
    """The factor ``exp(i angle)`` under controls. Without any, it has no effect."""
    return [Gate("p", controls[-1:], angle, controls[:-1])] if controls and angle != 0 else []


def open_controls(controls: Sequence[int], state: int, gates: Iterable[Gate]) -> list[Gate]:
    """Controlled gates, made to act where ``controls[k]`` equals bit ``k`` of ``state`` instead of 1."""
    flips = [Gate("x", (qubit,)) for bit, qubit in enumerate(controls) if not state >> bit & 1]
    return [*flips, *gates, *flips]


def _conjugated(outer: list[Gate], *inner: Gate) -> list[Gate]:
    return [*outer, *inner, *undo(outer)]


def _ecr(_: None, a: int, b: int) -> list[Gate]:
    return _conjugated([gate("h", b), gate("rzz", a, b, angle=math.pi / 4)], gate("x", a))


_I, _X, _Y, _Z = PAULI_MATRICES.values()
_QUARTER = math.pi / 2
_SX = ((1 + 1j) * _I + (1 - 1j) * _X) / 2
_T = np.diag([1, np.exp(0.25j * np.pi)])

GATES: dict[str, GateKind] = {
    "x": GateKind(_X, "x"),
    "y": GateKind(_Y, "y"),
    "z": GateKind(_Z, "z"),
    "h": GateKind(
        (_X + _Z) / math.sqrt(2), "h", None, (("Z", _QUARTER), ("X", _QUARTER), ("Z", _QUARTER), ("I", -math.pi))
    ),
    "s": GateKind(np.diag([1, 1j]), "sdg"),
    "sdg": GateKind(np.diag([1, -1j]), "s"),
    "t": GateKind(_T, "tdg"),
    "tdg": GateKind(_T.conj(), "t"),
    "sx": GateKind(_SX, "sxdg"),
    "sxdg": GateKind(_SX.conj(), "sx", lambda _, q: _conjugated([gate("h", q)], gate("sdg", q))),
    "rx": GateKind(_X),
    "ry": GateKind(_Y),
    "rz": GateKind(_Z),
    "p": GateKind(_Z - _I),
    "swap": GateKind(
        np.eye(4, dtype=complex)[[0, 2, 1, 3]],
        "swap",
        lambda _, a, b: _conjugated([gate("cx", a, b)], gate("cx", b, a)),
    ),
    "ecr": GateKind(
        (np.kron(_X, _I) - np.kron(_Y, _X)) / math.sqrt(2),
        "ecr",
        _ecr,
        (("ZX", _QUARTER), ("XI", math.pi), ("II", -math.pi)),
    ),
    "rzz": GateKind(np.kron(_Z, _Z), None, lambda t, a, b: _conjugated([gate("cx", a, b)], gate("rz", b, angle=t))),
    "rxx": GateKind(
        np.kron(_X, _X), None, lambda t, a, b: _conjugated([gate("h", a), gate("h", b)], gate("rzz", a, b, angle=t))
    ),
    "ryy": GateKind(
        np.kron(_Y, _Y), None, lambda t, a, b: _conjugated([gate("sx", a), gate("sx", b)], gate("rzz", a, b, angle=t))
    ),
}
