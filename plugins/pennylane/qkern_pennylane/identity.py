"""Telling devices apart for the journal, by their settings and by what their transforms do to a circuit."""

import hashlib
import json
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cache, partial
from itertools import permutations
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pennylane as qml

from qkern.ir import GATES, Gate
from qkern_pennylane.operations import LABELS, operation

# A new token or a used device must not look like another device, or finished work would be paid for again.
_CREDENTIAL = "token|key|secret|passw|credential|auth|header|cookie|session|client"
_RUN_STATE = "track|debug|logg|rng|seed|execut|call|cache|job|task|sample|state|result|circuit|shot|propert|status"
_IGNORED_OPTION = re.compile(_CREDENTIAL, re.IGNORECASE)
_IGNORED_ATTRIBUTE = re.compile(f"{_CREDENTIAL}|{_RUN_STATE}", re.IGNORECASE)
_DEPTH = 8
_FULLY_PROBED_WIRES = 4

_before_running: dict[str, str] = {}
"""For each hash that running a circuit left a device with, the hash that it had when it was first opened."""


def fingerprint(options: Mapping[str, Any]) -> str:
    """A hash of the settings in ``options``, device objects included, that is the same in every process."""
    found = _hash(_settings(options, _DEPTH, {}))
    return _before_running.get(found, found)


@contextmanager
def keeping_fingerprint(options: Mapping[str, Any]) -> Iterator[None]:
    """What a device changes in itself while it runs, such as a counter, does not make it another device."""
    before = fingerprint(options)
    try:
        yield
    finally:
        _before_running.setdefault(_hash(_settings(options, _DEPTH, {})), before)


def effect_of_transforms(device: Any, wires: Sequence[Hashable]) -> str:
    """A hash of what a transformed device makes of a circuit with every gate on every wire.

    A noise model is code, which may read anything, so its settings alone cannot identify it.
    """
    chain = []
    while hasattr(device, "original_device"):
        chain.append(device)
        device = device.original_device
    tapes = [_probe(tuple(wires))]
    try:
        for step in reversed(chain):
            tapes, _ = step.transform(tapes, *step.targs, **step.tkwargs)
    except Exception as error:  # it may take only circuits of its own kind
        return type(error).__name__
    operations = [op for tape in tapes for op in tape.operations]
    return _hash([[op.name, repr(op.wires), [repr(np.asarray(x).tolist()) for x in op.data]] for op in operations])


@cache
def _probe(wires: tuple[Hashable, ...]) -> Any:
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
    with qml.QueuingManager.stop_recording():
        return qml.tape.QuantumScript([operation(g, g.angle, wires) for g in gates], [qml.probs(wires=wires)])


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _settings(value: Any, depth: int, seen: dict[int, object]) -> object:
    if value is None or isinstance(value, str | bytes | Number | range):
        return repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, type | ModuleType):
        return value.__name__
    if not depth or id(value) in seen:
        return type(value).__name__
    seen[id(value)] = value  # kept alive, so that its id is not used again
    inner = partial(_settings, depth=depth - 1, seen=seen)
    if isinstance(value, Mapping):
        return {str(inner(name)): inner(item) for name, item in value.items() if not _IGNORED_OPTION.search(str(name))}
    if isinstance(value, set | frozenset):
        return sorted(str(inner(item)) for item in value)
    if isinstance(value, Sequence | np.ndarray):
        return list(map(inner, value.ravel().tolist() if isinstance(value, np.ndarray) else value))
    if isinstance(value, qml.transforms.core.Transform):  # it caches the types that it has been applied to
        return inner(value.tape_transform)
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType):  # as in a noise model
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        if value.__module__ == qml.noise.partial_wires.__module__:  # it keeps the wires of its latest call
            cells = [{k: v for k, v in c.items() if k != "wires"} if isinstance(c, dict) else c for c in cells]
        return [value.__qualname__, *map(inner, (code.co_consts, code.co_names, cells, value.__defaults__))]
    slots = {field.name: getattr(value, field.name, None) for field in fields(value)} if is_dataclass(value) else {}
    attributes = {k: v for k, v in getattr(value, "__dict__", slots).items() if not _IGNORED_ATTRIBUTE.search(k)}
    return [type(value).__name__, _settings(attributes, depth, seen)]
