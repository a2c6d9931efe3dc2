"""The gate table, and gates applied to qubits.

To add a gate, add a row to ``GATES``: simulators, the compiler and OpenQASM output all work from the table.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from qkern.ir.arrays import Complexes, Floats
from qkern.ir.expr import Angle, Expr, Feature

DIRECTIVES = ("barrier", "delay")

Qubits: TypeAlias = tuple[int, ...]


class _Operation(Protocol):
    def inverse(self) -> Self: ...

    def controlled(self, controls: Qubits) -> Self: ...


_Step = TypeVar("_Step", bound=_Operation)


@dataclass(frozen=True, eq=False)
class GateKind:
    """A fixed gate, or the rotation ``exp(-i angle operator / 2)``. The first target is the leftmost factor.

    Attributes:
        operator: The unitary of a fixed gate, or the Hermitian generator of a rotation.
        inverse: The name of a fixed gate's inverse; ``None`` marks a rotation.
        definition: ``(angle, *targets)`` to simpler gates, global phase included. Every gate with several targets
            needs one, as does any that OpenQASM's standard library lacks.
    """

    operator: np.ndarray
    inverse: str | None = None
    definition: Callable[..., list[Gate]] | None = None

    @property
    def is_rotation(self) -> bool:
        return self.inverse is None

    @cached_property
    def arity(self) -> int:
        return len(self.operator).bit_length() - 1

    @cached_property
    def is_diagonal(self) -> bool:
        return not np.any(self.operator - np.diag(np.diag(self.operator)))

    @cached_property
    def computes_angles(self) -> bool:
        """Whether ``expand`` turns its angle into other expressions, such as half of it."""
        if not self.is_rotation or self.arity == 1 or self.definition is None:
            return False
        parts = expand(self.definition(Feature(0), *range(self.arity)))
        return any(isinstance(part.angle, Expr) and part.slot is None for part in parts)

    def matrix(self, angle: float | Floats | None = None) -> Complexes:
        """The unitary on the targets; an array of angles gives a stack of them."""
        if angle is None:
            return self.operator
        levels, projectors = self._spectrum
        return np.tensordot(np.exp(-0.5j * np.multiply.outer(angle, levels)), projectors, axes=1)

    @cached_property
    def _spectrum(self) -> tuple[Floats, Complexes]:
        levels, vectors = np.linalg.eigh(self.operator)
        return levels.round(14), np.einsum("ik,jk->kij", vectors, vectors.conj()).round(14)


@dataclass(frozen=True, slots=True)
class Gate:
    """A gate from ``GATES`` on ``targets``, applied where every qubit in ``controls`` is 1.

    It may also be a directive, which leaves the state as it is: a ``barrier`` on any qubits, which the compiler moves
    no gate across, or a ``delay`` on one qubit, whose ``angle`` is its length in seconds.
    """

    name: str
    targets: tuple[int, ...]
    angle: Angle | None = None
    controls: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        kind = GATES.get(self.name)
        if kind is None and self.is_directive:
            self._check_directive()
            return
        if kind is None:
            raise ValueError(f"unknown gate {self.name!r}; the gates are {', '.join(GATES)}")
        if len(self.targets) != kind.arity:
            raise ValueError(f"{self.name} acts on {kind.arity} qubit(s), not on {self.targets}")
        if kind.is_rotation == (self.angle is None):
            raise ValueError(f"{self.name} takes {'an' if kind.is_rotation else 'no'} angle")
        if len(set(qubits := self.qubits)) != len(qubits):
            raise ValueError(f"{self.label} names a qubit twice: {qubits}")
        if self.angle is not None and not isinstance(self.angle, Expr):
            object.__setattr__(self, "angle", float(self.angle))
            if not math.isfinite(self.angle):
                raise ValueError(f"{self.label} has the angle {self.angle}")

    def _check_directive(self) -> None:
        if self.controls or not self.targets or len(set(self.targets)) != len(self.targets):
            raise ValueError(f"a {self.name} takes distinct qubits and no controls, not {self.qubits}")
        if self.name == "barrier":
            if self.angle is not None:
                raise ValueError("a barrier takes no angle")
        elif (
            len(self.targets) > 1
            or self.angle is None
            or isinstance(self.angle, Expr)
            or not 0 <= self.angle < math.inf
        ):
            raise ValueError(f"a delay takes one qubit, and its length in seconds as the angle, not {self.angle}")
        else:
            object.__setattr__(self, "angle", float(self.angle))

    @property
    def is_directive(self) -> bool:
        """Whether this is a barrier or a delay, which has no ``kind``."""
        return self.name in DIRECTIVES

    @property
    def kind(self) -> GateKind:
        return GATES[self.name]

    @property
    def qubits(self) -> tuple[int, ...]:
        """The controls, then the targets."""
        return self.controls + self.targets

    @property
    def label(self) -> str:
        """The name with its controls: ``x``, ``cx``, ``ccx``, then ``mcx`` for three or more."""
        return controlled_label(self.name, len(self.controls))

    @property
    def caption(self) -> str:
        """The short text that stands for it in a drawing."""
        if self.angle is None:
            return "#" if self.name == "barrier" else self.name
        if self.name == "delay":
            return f"delay({self.angle * 1e9:g} ns)"
        text = str(self.angle)
        if text.startswith("("):
            text = text[1:-1]
        text = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.3g}", text)
        return f"{self.name}({text})"

    @property
    def slot(self) -> int | None:
        """In a template, the column of the angle matrix that this gate reads."""
        return self.angle.index if isinstance(self.angle, Feature) else None

    def value(self, columns: Any) -> Any:
        """In a template, ``columns[slot]``, or else the fixed angle (``None`` for a gate that takes none)."""
        return self.angle if self.slot is None else columns[self.slot]

    def inverse(self) -> Gate:
        if self.is_directive:
            return self
        angle = None if self.angle is None else -self.angle
        return Gate(self.kind.inverse or self.name, self.targets, angle, self.controls)

    def expanded(self) -> list[Gate]:
        """The gates of its definition, under its controls."""
        if self.kind.definition is None:
            raise ValueError(f"the gate table must give {self.name} a definition, as it has several targets")
        return under_controls(self.kind.definition(self.angle, *self.targets), self.controls)

    def controlled(self, controls: Qubits) -> Gate:
        """This gate under further controls, which a directive ignores."""
        return self if self.is_directive else Gate(self.name, self.targets, self.angle, controls + self.controls)

    def on(self, qubits: Sequence[int], controls: tuple[int, ...] = ()) -> Gate:
        """This gate with each qubit ``q`` moved to ``qubits[q]``, under further ``controls``."""
        moved = () if self.is_directive else controls + tuple([qubits[q] for q in self.controls])
        return Gate(self.name, tuple([qubits[q] for q in self.targets]), self.angle, moved)


def controlled_label(name: str, num_controls: int) -> str:
    return ("mc" if num_controls > 2 else "c" * num_controls) + name


def gate(label: str, *qubits: int, angle: Angle | None = None) -> Gate:
    """A gate by its label, controls first: ``gate("cx", 0, 1)``, ``gate("mcp", 0, 1, 2, 3, angle=0.5)``."""
    if label in DIRECTIVES:
        return Gate(label, qubits, angle)
    name = label if label in GATES else label.removeprefix("m").lstrip("c")
    if name not in GATES:
        raise ValueError(f"unknown gate {label!r}; the gates are {', '.join(GATES)}, with 'c' for each control")
    arity = GATES[name].arity
    controls = max(0, len(qubits) - arity) if label == "mc" + name else len(label) - len(name)
    if len(qubits) != controls + arity:
        raise ValueError(f"{label} acts on {controls + arity} qubit(s), not on {qubits}")
    return Gate(name, qubits[controls:], angle, qubits[:controls])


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
        if len(whole.targets) == 1 or whole.is_directive or whole.kind.definition is None or keep(whole):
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


def _between(outer: list[Gate], *inner: Gate) -> list[Gate]:
    return [*outer, *inner, *undo(outer)]


def _ecr(_: None, a: int, b: int) -> list[Gate]:
    return _between([gate("h", b), gate("rzz", a, b, angle=math.pi / 4)], gate("x", a))


_X: Any = np.array([[0, 1], [1, 0]], dtype=complex)
_Y: Any = np.array([[0, -1j], [1j, 0]])
_Z: Any = np.array([[1, 0], [0, -1]], dtype=complex)
_I = np.eye(2, dtype=complex)
_SX = ((1 + 1j) * _I + (1 - 1j) * _X) / 2
_T = np.diag([1, np.exp(0.25j * np.pi)])

GATES: dict[str, GateKind] = {
    "x": GateKind(_X, "x"),
    "y": GateKind(_Y, "y"),
    "z": GateKind(_Z, "z"),
    "h": GateKind((_X + _Z) / math.sqrt(2), "h"),
    "s": GateKind(np.diag([1, 1j]), "sdg"),
    "sdg": GateKind(np.diag([1, -1j]), "s"),
    "t": GateKind(_T, "tdg"),
    "tdg": GateKind(_T.conj(), "t"),
    "sx": GateKind(_SX, "sxdg"),
    "sxdg": GateKind(_SX.conj(), "sx", lambda _, q: _between([gate("h", q)], gate("sdg", q))),
    "rx": GateKind(_X),
    "ry": GateKind(_Y),
    "rz": GateKind(_Z),
    "p": GateKind(_Z - _I),
    "swap": GateKind(
        np.eye(4, dtype=complex)[[0, 2, 1, 3]], "swap", lambda _, a, b: _between([gate("cx", a, b)], gate("cx", b, a))
    ),
    "ecr": GateKind((np.kron(_X, _I) - np.kron(_Y, _X)) / math.sqrt(2), "ecr", _ecr),
    "rzz": GateKind(np.kron(_Z, _Z), None, lambda t, a, b: _between([gate("cx", a, b)], gate("rz", b, angle=t))),
    "rxx": GateKind(
        np.kron(_X, _X), None, lambda t, a, b: _between([gate("h", a), gate("h", b)], gate("rzz", a, b, angle=t))
    ),
    "ryy": GateKind(
        np.kron(_Y, _Y), None, lambda t, a, b: _between([gate("sx", a), gate("sx", b)], gate("rzz", a, b, angle=t))
    ),
}
