"""The hashes of its settings by which the journal knows a device: today's, and that of version 0.2."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from functools import partial
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

import numpy as np
import pennylane as qml
import psutil

from qkern.backend.fingerprint import SettingsReader

_RUN_STATE = re.compile(
    "tracker|_debugger|_prng_(key|seed)|_shots|_shot_vector|_raw_shot_sequence|_num_executions|_samples|_statevector"
)
"""What PennyLane's own device classes keep of past runs. Shots are given with each circuit."""
_SESSION = re.compile("session|request|trace|job|task", re.IGNORECASE)
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?4[0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")
# The start is known to about a second, and a time stamp may be rounded down.
_PROCESS_START: float = psutil.Process().create_time() - 2

# The names of the keys, and of the attributes, that version 0.2 left out.
_FORMER_SECRET = re.compile("token|key|secret|passw|credential|auth|header|cookie|session|client", re.IGNORECASE)
_FORMER_LEFT_OUT = re.compile(
    _FORMER_SECRET.pattern
    + "|track|debug|logg|rng|seed|execut|call|cache|job|task|sample|state|result|circuit|shot|propert|status",
    re.IGNORECASE,
)


class DeviceSettings(SettingsReader):
    """Reads a device's settings, without what PennyLane itself changes as it runs."""

    libraries = SettingsReader.libraries | {"pennylane", "pennylane_lightning"}

    def counts(self, name: object, value: object) -> bool:
        if not isinstance(name, str):
            return True
        if _SESSION.search(name) and isinstance(value, str | UUID) and _RANDOM_ID.search(str(value)):
            self.left_out.add(str(value))
            return False
        is_time = "expir" in name.lower() or (_FORMER_LEFT_OUT.search(name) and _is_time_stamp(value))
        return not is_time and super().counts(name, value)

    def read(self, value: Any, depth: int) -> object:
        return [type(value).__name__, {}] if _is_time_stamp(value) else super().read(value, depth)

    def contents(self, value: Any, depth: int) -> object:
        if isinstance(value, qml.transforms.core.Transform):  # it caches the types that it has been applied to
            return self.read(value.tape_transform, depth)
        return super().contents(value, depth)

    def function(self, function: FunctionType, closure: list[Any], depth: int) -> object:
        return super().function(function, _steady_closure(function, closure), depth)

    def attributes(self, value: object) -> dict[str, Any]:
        is_device = isinstance(value, qml.devices.Device | qml.devices.LegacyDevice)
        # What version 0.2 left out counts only once it holds something, so that its journals still match.
        return {
            name: item
            for name, item in super().attributes(value).items()
            if not (is_device and _RUN_STATE.fullmatch(name))
            if not (_FORMER_LEFT_OUT.search(name) and isinstance(item, int | str | list | dict | None) and not item)
        }


def _is_time_stamp(value: Any) -> bool:
    """Whether it is a moment since this process began, which no setting that was chosen beforehand can be."""
    age = time.time() - _PROCESS_START
    if isinstance(value, str) and len(value) >= len("2000-01-01 00:00:00"):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        in_utc = value.replace(tzinfo=value.tzinfo or UTC)
        return any(-1 <= time.time() - moment.timestamp() <= age for moment in (value, in_utc))
    if not isinstance(value, int | float) or not 10 < value < 1e11:
        return False
    # A round number within the range of the monotonic clock is more likely a setting.
    clocks = [time.time, *[time.monotonic] * (value != round(value, 3))]
    return any(0 <= clock() - value <= age for clock in clocks)


def _steady_closure(function: FunctionType, closure: list[Any]) -> list[Any]:
    """A function's closure, without the wires of its latest call, which ``qml.noise.partial_wires`` keeps there."""
    if function.__module__ != qml.noise.partial_wires.__module__:
        return closure
    return [{k: v for k, v in c.items() if k != "wires"} if isinstance(c, dict) else c for c in closure]


def former_fingerprint(settings: Mapping[str, Any]) -> str:
    """The hash under which version 0.2 journalled a device. It must not change, as it finds that work again."""
    return hashlib.sha256(json.dumps(_former_settings(settings, 8, {}), sort_keys=True).encode()).hexdigest()


def _former_settings(value: Any, depth: int, seen: dict[int, object]) -> object:
    if value is None or isinstance(value, str | bytes | Number | range):
        return repr(value)
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, type | ModuleType):
        return value.__name__
    if not depth or id(value) in seen:
        return type(value).__name__
    seen[id(value)] = value  # kept alive, so that its id is not used again
    inner = partial(_former_settings, depth=depth - 1, seen=seen)
    if isinstance(value, Mapping):
        return {str(inner(name)): inner(item) for name, item in value.items() if not _FORMER_SECRET.search(str(name))}
    if isinstance(value, set | frozenset):
        return sorted(str(inner(item)) for item in value)
    if isinstance(value, Sequence | np.ndarray):
        return list(map(inner, value.ravel().tolist() if isinstance(value, np.ndarray) else value))
    if isinstance(value, qml.transforms.core.Transform):  # it caches the types that it has been applied to
        return inner(value.tape_transform)
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType):  # as in a noise model
        code, cells = value.__code__, _steady_closure(value, [cell.cell_contents for cell in value.__closure__ or ()])
        return [value.__qualname__, *map(inner, (code.co_consts, code.co_names, cells, value.__defaults__))]
    slots = {field.name: getattr(value, field.name, None) for field in fields(value)} if is_dataclass(value) else {}
    attributes = {k: v for k, v in getattr(value, "__dict__", slots).items() if not _FORMER_LEFT_OUT.search(k)}
    return [type(value).__name__, _former_settings(attributes, depth, seen)]
