"""Braket circuits as IR circuits."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from math import pi
from typing import Any

import numpy as np
from braket import circuits
from braket.circuits.measure import Measure

from qkern.ir import Angle, Circuit, Gate, call, gate, undo
from qkern.ir.naming import parameter_roles
from qkern_braket.names import NAMES
from qkern_braket.writing import SYMPY_FUNCTIONS

_LABELS = {name: label for label, name in NAMES.items()}
_FUNCTIONS = {function: name for name, function in SYMPY_FUNCTIONS.items()}


def _turned(inner: Gate, *phases: Angle) -> list[Gate]:
    """``inner`` with its axis turned about Z by one phase for each qubit."""
    turns = [gate("rz", qubit, angle=phase) for qubit, phase in enumerate(phases)]
    return [*(turn.inverse() for turn in turns), inner, *turns]


def _phase_on(zeros: Sequence[int], angle: Angle) -> list[Gate]:
    flips = [gate("x", qubit) for qubit in zeros]
    return [*flips, gate("cp", 0, 1, angle=angle), *flips]


def _xy(angle: Angle) -> list[Gate]:
    return [gate("rxx", 0, 1, angle=-angle / 2), gate("ryy", 0, 1, angle=-angle / 2)]


def _u(theta: Angle, phi: Angle, lam: Angle) -> list[Gate]:
    return [gate("p", 0, angle=lam), gate("ry", 0, angle=theta), gate("p", 0, angle=phi)]


# Braket's other gates on qubits 0 and 1, global phase included.
_DEFINITIONS: dict[str, Callable[..., list[Gate]]] = {
    "i": list,
    "u": _u,
    "xy": _xy,
    "iswap": partial(_xy, pi),
    "pswap": lambda t: [gate("cx", 0, 1), gate("p", 1, angle=t), gate("cx", 1, 0), gate("cx", 0, 1)],
    "cphaseshift00": partial(_phase_on, (0, 1)),
    "cphaseshift01": partial(_phase_on, (0,)),
    "cphaseshift10": partial(_phase_on, (1,)),
    "prx": lambda theta, phi: _turned(gate("rx", 0, angle=theta), phi),
    "gpi": lambda phi: _turned(gate("x", 0), phi),
    "gpi2": lambda phi: _turned(gate("rx", 0, angle=pi / 2), phi),
    "ms": lambda first, second, theta: _turned(gate("rxx", 0, 1, angle=theta), first, second),
}


def read_circuit(circuit: Any, *, features: Any = None) -> Circuit:
    """The gates of a Braket circuit. Its qubits are numbered from 0 in ascending order."""
    if not isinstance(circuit, circuits.Circuit):
        raise TypeError(f"expected a braket.circuits.Circuit, not a {type(circuit).__name__}")
    if not circuit.qubits:
        raise ValueError("the Braket circuit is empty")
    leaves = parameter_roles(sorted((parameter.name for parameter in circuit.parameters), key=_natural_order), features)
    qubits = {qubit: index for index, qubit in enumerate(sorted(circuit.qubits))}
    gates: list[Gate] = []
    measured: set[int] = set()
    for instruction in circuit.instructions:
        if isinstance(instruction.operator, Measure):
            measured.update(instruction.target)
        elif not isinstance(instruction.operator, circuits.CompilerDirective):
            if measured & {*instruction.target, *instruction.control}:
                raise ValueError("the circuit measures a qubit before its last gate, so it makes no single state")
            gates.extend(_gates(instruction, qubits, leaves))
    return Circuit(len(qubits), gates, "braket")


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _gates(instruction: Any, qubits: Mapping[int, int], leaves: Mapping[str, Angle]) -> Iterator[Gate]:
    made, name = instruction.operator, instruction.operator.name.lower()
    targets, controls = [qubits[q] for q in instruction.target], tuple(qubits[q] for q in instruction.control)
    angles = [_angle(getattr(value, "expression", value), leaves) for value in getattr(made, "parameters", ())]
    if name == "gphase":
        targets, controls = list(controls[-1:]), controls[:-1]
        body = [gate("p", 0, angle=angles[0])] if targets else []
    elif name in _LABELS:
        body = [gate(_LABELS[name], *range(len(targets)), angle=angles[0] if angles else None)]
    elif name in _DEFINITIONS:
        body = _DEFINITIONS[name](*angles)
    elif name == "unitary" and len(targets) == 1:
        body = _one_qubit(made.to_matrix())
    else:
        raise ValueError(
            f"the circuit holds {made.name} on {len(targets)} qubit(s), which is not a gate qkern can read"
        )
    if instruction.power != int(instruction.power):
        raise ValueError(f"{made.name} is raised to the power {instruction.power}; write it as a rotation instead")
    if instruction.power < 0:
        body = undo(body)
    states = zip(instruction.control, instruction.control_state, strict=True)
    flips = [gate("x", qubits[qubit]) for qubit, state in states if not state]
    yield from (*flips, *[inner.on(targets, controls) for inner in body] * abs(int(instruction.power)), *flips)


def _one_qubit(matrix: Any) -> list[Gate]:
    phase = np.angle(np.linalg.det(matrix)) / 2
    upper, lower = matrix[:, 0] * np.exp(-1j * phase)
    total, difference = -np.angle(upper), np.angle(lower)
    angles = {"p": 2 * phase, "rz": total - difference - 2 * phase, "ry": 2 * np.arctan2(abs(lower), abs(upper))}
    return [*(gate(name, 0, angle=angle) for name, angle in angles.items()), gate("rz", 0, angle=total + difference)]


def _angle(value: Any, leaves: Mapping[str, Angle]) -> Angle:
    if not getattr(value, "free_symbols", None):
        return float(value)
    if value.is_Symbol:
        return leaves[value.name]
    if value.func not in _FUNCTIONS:
        raise ValueError(f"the angle {value} uses {value.func}; angles may use {', '.join(SYMPY_FUNCTIONS)}")
    name, args = _FUNCTIONS[value.func], [_angle(arg, leaves) for arg in value.args]
    return reduce(partial(call, name), args) if len(args) > 1 else call(name, *args)
