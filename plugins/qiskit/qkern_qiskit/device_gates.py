"""A template's gates as a device takes them, under Qiskit's names. This needs no SDK."""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from qkern.backend import PermanentError
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.ir.gates import NOT_GATES
from qkern_qiskit.calibration import Calibration

_QUARTER = math.pi / 2
_SX, _X = (_QUARTER, -_QUARTER, _QUARTER), (math.pi, 0.0, math.pi)
OLDER_FORMS: dict[str, dict[str, tuple[float, ...]]] = {
    "rz": {"u1": ()},
    "sx": {"u2": _SX[1:], "u3": _SX, "u": _SX},
    "x": {"u3": _X, "u": _X},
}
"""Other names for a gate, each with the fixed angles that it takes."""

Supports = Callable[[str, tuple[int, ...]], bool]
"""Whether a device has the gate of this Qiskit name on these qubits."""

Column = Callable[[Floats], Floats]
"""Gives an angle for each row, from the transposed angle matrix."""


class NativeGate(NamedTuple):
    """A gate under its Qiskit name. Each angle is a number or a ``Column``; a delay's is its length in seconds.

    A ``measure`` has its bit as the angle. An ``if`` has the condition, or ``None``, of all that follows it.
    """

    name: str
    qubits: tuple[int, ...]
    angles: tuple[Any, ...] = ()


def aer_name(label: str) -> str:
    """What Aer calls the gate with this IR label."""
    name = label if label in ("ccx", "ccz") or not label.startswith("cc") else "m" + label[1:]
    return "mcphase" if name == "mcp" else name


def template_gates(template: Template) -> Iterator[NativeGate]:
    """The gates of a template, as they are."""
    columns = [itemgetter(slot) for slot in range(template.num_slots)]
    condition = None
    for gate in template.gates():
        if gate.condition != condition and gate.name != "mark":  # a mark belongs to the gates that it encloses
            yield NativeGate("if", (), (condition := gate.condition,))
        value = gate.value(columns) if gate.bit is None else gate.bit
        yield NativeGate(aer_name(gate.label), gate.qubits, () if value is None else (value,))


def device_gates(template: Template, calibration: Calibration) -> Iterator[NativeGate]:
    """The ``gates_in_range`` under the names that an IBM device has for them."""
    for gate in gates_in_range(template, calibration):
        yield from respelled(gate, calibration.supports)


def gates_in_range(template: Template, calibration: Calibration) -> Iterator[NativeGate]:
    """The gates of a template, with delays on the device's timing grid and entangling angles in [0, pi/2]."""
    for gate in template_gates(template):
        if gate.name == "delay":
            if seconds := calibration.timing.rounded(gate.angles[0]):
                yield gate._replace(angles=(seconds,))
        elif gate.name == "rzz" and calibration.entangler in ("cx", "cz") and gate.qubits not in calibration.rzz_edges:
            yield from _from_fixed_entanglers(gate, calibration.entangler)
        else:
            yield from _folded(gate) if gate.name in ("rzz", "rxx") else [gate]


def respelled(gate: NativeGate, supports: Supports) -> list[NativeGate]:
    """The gate itself or, where a device has only an older form of ``rz``, ``sx``, ``x`` or ``cx``, that form."""
    name, qubits, angles = gate
    if name in NOT_GATES or supports(name, qubits):
        return [gate]
    if name == "cx" and supports("ecr", qubits):
        control, target = qubits[:1], qubits[1:]
        before = [NativeGate("rz", control, (_QUARTER,)), NativeGate("x", control), NativeGate("sx", target)]
        return [*before, NativeGate("ecr", qubits)]
    for older, fixed in OLDER_FORMS.get(name, {}).items():
        if supports(older, qubits):
            return [NativeGate(older, qubits, angles + fixed)]
    raise PermanentError(f"the device has no working {name} gate on qubits {qubits}")


def _from_fixed_entanglers(gate: NativeGate, entangler: str) -> list[NativeGate]:
    """An ``rzz`` as two ``cx`` or two ``cz``."""
    pair, second = gate.qubits, gate.qubits[1:]
    if entangler == "cx":
        return [NativeGate("cx", pair), NativeGate("rz", second, gate.angles), NativeGate("cx", pair)]
    turn = NativeGate("rz", second, (_QUARTER,))
    hadamard, cz = [turn, NativeGate("sx", second), turn], NativeGate("cz", pair)
    return [*hadamard, cz, NativeGate("rx", second, gate.angles), cz, *hadamard]


def _folded(gate: NativeGate) -> list[NativeGate]:
    """An ``rzz`` or ``rxx`` of any angle, from one with an angle in [0, pi/2], which is all that devices take."""
    (angle,), pair = gate.angles, gate.qubits
    along, across = ("rz", "rx") if gate.name == "rzz" else ("rx", "rz")

    def derived(function: Callable[[Any], Any]) -> tuple[Any]:
        return (lambda slots: function(angle(slots)),) if callable(angle) else (float(function(angle)),)

    def remainder(value: Any) -> Any:
        return value - math.pi * np.round(value / math.pi)

    # ZZ by pi is Z on each qubit, and X on one qubit before and after reverses the rotation. Likewise for XX.
    half_turn = derived(lambda value: math.pi * (np.round(value / math.pi) % 2))
    flip = NativeGate(across, pair[:1], derived(lambda value: math.pi * (remainder(value) < 0)))
    folded = NativeGate(gate.name, pair, derived(lambda value: np.minimum(abs(remainder(value)), _QUARTER)))
    parts = [NativeGate(along, pair[:1], half_turn), NativeGate(along, pair[1:], half_turn), flip, folded, flip]
    return [part for part in parts if part is folded or part.angles != (0.0,)]
