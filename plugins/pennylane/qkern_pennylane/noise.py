"""Devices whose transforms, such as ``pennylane.add_noise``, look at each operation that they are sent.

The IR has no ``Rot`` or ``Identity``. While a tape is read for such a device, the gates of each of those operations
stand between two marks (see ``qkern.ir.marks``), and further marks hold its angles, so that it can be made again.
A noise model is code, which may read anything, so what it does is found out by giving it test circuits.
"""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice, permutations
from typing import Any

import numpy as np
import pennylane as qml

from qkern.ir import GATES, Gate
from qkern.ir.arrays import Floats
from qkern.ir.marks import marked, marked_names
from qkern_pennylane.operations import CONTROLLED, LABELS, OPERATIONS, operation

REMADE = (
    *("Identity", "Rot", "CRot", "U1", "U2", "U3", "MultiRZ", "IsingXY", "CCZ", "ISWAP", "SISWAP", "PSWAP"),
    *("CPhaseShift00", "CPhaseShift01", "CPhaseShift10", "QubitCarry", "QubitSum", "OrbitalRotation", "FermionicSWAP"),
    *(f"{size}Excitation{phase}" for size in ("Single", "Double") for phase in ("", "Plus", "Minus")),
)
"""Operations that the IR lacks, and that their angles and wires describe in full."""
_NOT_GATES = qml.Barrier, qml.GlobalPhase, qml.Snapshot, qml.WireCut
_KEPT = {*OPERATIONS.values(), *CONTROLLED.values(), qml.MultiControlledX, qml.ops.MidMeasure, *_NOT_GATES}
_OPERATION, _WIRE = "pennylane.", "pennylane wire "
_FULLY_PROBED_WIRES = 4
_MOST_PROBED_PLACES = 400


def names_to_mark(wires: Iterable[Hashable]) -> tuple[str, ...]:
    """The ``written_gates`` of a device. They also tell the reader the device's wires, which a noise model names."""
    return (*(_OPERATION + name for name in REMADE), *map(_wire_name, wires))


def is_read_for_noise() -> bool:
    return _OPERATION + REMADE[0] in marked_names()


def in_device_order(wires: Sequence[Hashable]) -> list[Hashable]:
    """The device's wires, up to the last of these, so that each operation runs on the wire that it names."""
    own, by_name = marked_names()[len(REMADE) :], {_wire_name(wire): wire for wire in wires}
    if missing := [wire for name, wire in by_name.items() if name not in own]:
        raise ValueError(f"the tape has the wire {missing[0]!r}, which the noisy device lacks; list it in its wires=")
    return [by_name.get(name, name) for name in own[: max(map(own.index, by_name), default=-1) + 1]]


def written_gates(op: Any, wires: Sequence[Hashable], read: Callable[[Any], list[Gate]]) -> list[Gate]:
    """The gates that ``read`` finds in an operation, in a form from which the device gets that operation back."""
    gates, qubits = read(op), tuple(map(wires.index, op.wires))
    if op.name in REMADE and qubits:
        opening, *rest = marked(_OPERATION + op.name, qubits, gates)
        # A mark's number cannot be negative, so each angle is the difference of two.
        angles = [Gate("mark", qubits, max(sign * float(angle), 0.0)) for angle in op.data for sign in (1, -1)]
        return [opening, *angles, *rest]
    if isinstance(op, (qml.Identity, *_NOT_GATES)):
        return gates
    if len(gates) == 1 and gates[0].label in LABELS and operation(gates[0], gates[0].angle, wires).name == op.name:
        return gates
    if _is_decomposed_by_add_noise(op):
        return [gate for step in op.decomposition() for gate in written_gates(step, wires, read)]
    raise ValueError(
        f"qkern cannot send {op.name} as one operation, so the device's noise would not follow it; "
        "write it as gates, for example with qml.transforms.decompose"
    )


def written_operations(gates: Iterable[Gate], angles: Floats, wires: Sequence[Hashable]) -> Iterator[Any]:
    """The operations of a template for these angles, with the marked ones made again."""
    rest = iter(gates)
    for gate in rest:
        if gate.name != "mark":
            yield operation(gate, gate.value(angles), wires)
            continue
        kind = getattr(qml, REMADE[int(gate.value(angles))])
        numbers = (each.value(angles) for each in rest if each.name == "mark")
        own = [next(numbers) - next(numbers) for _ in range(_num_angles(kind))]
        yield kind(*own, wires=[wires[q] for q in gate.qubits])
        next(numbers)  # the closing mark


def note_rewritten(operations: Iterable[Any]) -> None:
    """Tell ``qkern.ir.marks`` of each operation of a feature map that a noise model would see and the IR lacks."""
    for op in operations:
        if isinstance(op, qml.ops.Conditional):
            note_rewritten([op.base])
        elif _is_decomposed_by_add_noise(op):
            note_rewritten(op.decomposition())
        elif type(op) not in _KEPT:
            marked(_OPERATION + op.name, (0,), [])


def transform_chain(device: Any) -> list[Any]:
    """The device after each of its transforms, in the order that they are applied."""
    # PennyLane makes the class of a transformed device inside a function, so only this attribute tells it.
    return [*transform_chain(device.original_device), device] if hasattr(device, "original_device") else []


def has_noise_on(device: Any, wires: Sequence[Hashable], instruction: str) -> bool:
    """Whether the transforms add to an operation on some wires. That is assumed for one that cannot be tried."""

    def count_added(operations: list[Any]) -> int:
        return len(_transformed(device, qml.tape.QuantumScript(operations, [qml.state()]))) - len(operations)

    if not instruction.startswith(_OPERATION):
        return False
    try:
        kind = getattr(qml, instruction.removeprefix(_OPERATION))
        widths = [kind.num_wires] if kind.num_wires else [1, 2, 3]
        places = (on for width in widths for on in islice(permutations(wires, width), _MOST_PROBED_PLACES))
        return count_added([kind(*[1.0] * _num_angles(kind), wires=on) for on in places]) > count_added([])
    except Exception:  # it takes other arguments than angles, or the model's own code cannot take this one
        return True


def effect_of_transforms(device: Any, wires: Sequence[Hashable]) -> str:
    """A hash of what the transforms make of a circuit with every gate on every wire."""
    try:
        operations = _transformed(device, _test_circuit(wires))
    except Exception as error:  # a transform may take only circuits of its own kind
        return type(error).__name__
    described = [[op.name, repr(op.wires), [repr(np.asarray(x).tolist()) for x in op.data]] for op in operations]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def check_readout_noise(device: Any, wires: Sequence[Hashable]) -> None:
    """Refuse readout noise that a model gives to some kinds of measurement only, and that could thus be left out."""
    arguments = [item for step in transform_chain(device) for item in (*step.targs, *step.tkwargs.values())]
    for condition in (each for item in arguments if isinstance(item, qml.NoiseModel) for each in item.meas_map):
        for wire in wires:
            asked = [kind(wires=wire) for kind in (qml.probs, qml.counts, qml.sample)]
            asked += [kind(pauli(wire)) for kind in (qml.expval, qml.var) for pauli in (qml.X, qml.Y, qml.Z)]
            if len({bool(condition(measurement)) for measurement in asked}) > 1:
                raise ValueError(
                    f"the noise model's readout condition {condition} holds for some kinds of measurement only, and "
                    "qkern chooses the kind itself; give it a condition on wires, such as qml.noise.wires_in"
                )


def _transformed(device: Any, tape: Any) -> list[Any]:
    """The operations that the device would run for a tape."""
    tapes = [tape]
    for step in transform_chain(device):
        tapes, _ = step.transform(tapes, *step.targs, **step.tkwargs)
    return [op for each in tapes for op in each.operations]


def _test_circuit(wires: Sequence[Hashable]) -> Any:
    """Each gate on each of the first few wires and pairs, and on the other wires with their neighbours."""
    gates = [
        Gate(name, qubits[controls:], angle if kind.is_rotation else None, qubits[:controls])
        for name, kind in GATES.items()
        for controls in range(3 - kind.arity)
        if "c" * controls + name in LABELS
        for qubits in permutations(range(len(wires)), controls + kind.arity)
        if max(qubits) < _FULLY_PROBED_WIRES or max(qubits) - min(qubits) <= 1
        for angle in [2.9 * np.cos(1 + qubits[0] + 2 * qubits[-1])]
    ]
    return qml.tape.QuantumScript([operation(g, g.angle, wires) for g in gates], [qml.probs(wires=wires)])


def _is_decomposed_by_add_noise(op: Any) -> bool:
    return bool((hasattr(qml.templates, op.name) or isinstance(op, qml.ops.Adjoint)) and op.has_decomposition)


def _num_angles(kind: Any) -> int:
    return kind.num_params if isinstance(kind.num_params, int) else 0


def _wire_name(wire: Any) -> str:
    return _WIRE + repr(wire.item() if hasattr(wire, "item") else wire)  # NumPy's 0 is the wire 0
