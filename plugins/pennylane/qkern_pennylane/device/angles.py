"""A tape as a circuit with free parameters and its rows of angles, so that tapes of one structure are read once."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml

from qkern.ir import Circuit, Feature
from qkern.ir.arrays import Floats
from qkern_pennylane.noise import REMADE
from qkern_pennylane.operations import CONTROLLED, OPERATIONS
from qkern_pennylane.reading import operations_circuit
from qkern_pennylane.symbols import Symbol

_GATES = {qml.GlobalPhase, *OPERATIONS.values(), *CONTROLLED.values(), *(getattr(qml, name) for name in REMADE)}
_CONTROLLED = {kind for kind in _GATES if issubclass(kind, qml.ops.Controlled)}
# How many axes the angles of each kind of operation have, unless it is broadcast.
_AXES = dict.fromkeys(_GATES, 0) | {qml.PauliRot: 0, qml.AngleEmbedding: 1, qml.IQPEmbedding: 1}
_AXES |= {qml.BasicEntanglerLayers: 2, qml.StronglyEntanglingLayers: 3}
_MOST_KEPT_FORMS = 64


class Form(NamedTuple):
    """What tapes share if they differ only in their angles."""

    circuit: Circuit
    columns: list[slice | None]
    """For each parameter of the tape's operations, its columns in the rows; ``None`` if it is not an angle."""
    batch_size: int | None


_forms: dict[Hashable, Form] = {}


def angle_axes(op: Any) -> int | None:
    """The axes of an operation's angles, apart from one to broadcast over; ``None`` if its gates depend on values."""
    axes = _AXES.get(type(op))
    return angle_axes(op.base) if axes is None and isinstance(op, qml.ops.Adjoint) else axes


def read_angles(operations: Sequence[Any], wires: tuple[Hashable, ...]) -> tuple[Form, Floats]:
    """The form, in which ``wires[q]`` is qubit ``q``, and a row of angles for each broadcast value."""
    structures = tuple(map(_structure, operations))
    values = [
        value for op, key in zip(operations, structures, strict=True) if key and op.num_params for value in op.data
    ]
    shapes = tuple([getattr(value, "shape", ()) for value in values])
    if (form := _forms.get(key := (structures, shapes, wires))) is None:
        form = _form(operations, wires)
        if len(_forms) >= _MOST_KEPT_FORMS:
            _forms.clear()
        if all(structures):
            _forms[key] = form
    if not any(shapes):
        return form, np.array([values], dtype=float)
    columns = list(filter(None, form.columns))
    rows = np.empty((form.batch_size or 1, columns[-1].stop))
    for value, own in zip(values, columns, strict=True):
        rows[:, own] = np.asarray(value).reshape(-1, own.stop - own.start)
    return form, rows


def _structure(op: Any) -> tuple[Any, ...] | None:
    """All that decides an operation's gates apart from its angles, or ``None``."""
    if (kind := type(op)) in _CONTROLLED:  # their own list of wires is slow to make
        return kind, op.control_wires.labels, op.base.wires.labels
    if kind in _AXES:
        return kind, op.wires.labels, kind in _GATES or repr(op.hyperparameters)
    return None if angle_axes(op) is None else (kind, _structure(op.base))


def _form(operations: Sequence[Any], wires: tuple[Hashable, ...]) -> Form:
    symbolic, width, batch_size = [], 0, None
    columns: list[slice | None] = []
    for op in operations:
        if (axes := angle_axes(op)) is None or not op.data:
            symbolic.append(op)
            columns += [None] * len(op.data)
            continue
        features = []
        for value in map(np.asarray, op.data):
            shape, batch_size = value.shape[value.ndim - axes :], len(value) if value.ndim > axes else batch_size
            columns.append(own := slice(width, width := width + math.prod(shape)))
            features.append(np.array([Symbol(Feature(k)) for k in range(width)[own]], dtype=object).reshape(shape)[()])
        with qml.QueuingManager.stop_recording():
            symbolic.append(qml.ops.functions.bind_new_parameters(op, features))
    return Form(operations_circuit(symbolic, wires), columns, batch_size)
