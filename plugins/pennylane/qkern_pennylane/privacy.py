"""Keeping a device's credentials out of pickles, journals, reprs and errors.

PennyLane's plugins take credentials under any name and in any object, so nothing of theirs is shown or stored.
"""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from qkern.backend import BackendError, PermanentError

_Result = TypeVar("_Result")
# A new token or a used device must not look like another device, or finished work would be paid for again.
_CREDENTIAL = "token|key|secret|passw|credential|auth|header|cookie|session|client"
_RUN_STATE = "track|debug|logg|rng|seed|execut|call|cache|job|task|sample|state|result|circuit|shot|propert|status"
_IGNORED_OPTION = re.compile(_CREDENTIAL, re.IGNORECASE)
_IGNORED_ATTRIBUTE = re.compile(f"{_CREDENTIAL}|{_RUN_STATE}", re.IGNORECASE)
_DEPTH = 8


@dataclass(frozen=True)
class Withheld:
    """Stands in for an option that may hold a credential."""

    def __repr__(self) -> str:
        return "<withheld>"


def fingerprint(options: Mapping[str, Any]) -> str:
    """A hash of the settings in ``options``, device objects included, that is the same in every process."""
    return hashlib.sha256(json.dumps(_settings(options, _DEPTH, {}), sort_keys=True).encode()).hexdigest()


def _settings(value: Any, depth: int, seen: dict[int, object]) -> object:
    if value is None or isinstance(value, str | bytes | Number | range):
        return repr(value)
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
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType):  # as in a noise model
        code, cells = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__qualname__, *map(inner, (code.co_consts, code.co_names, cells, value.__defaults__))]
    attributes = {k: v for k, v in getattr(value, "__dict__", {}).items() if not _IGNORED_ATTRIBUTE.search(k)}
    return [type(value).__name__, _settings(attributes, depth, seen)]


def discreetly(source: str, action: Callable[[], _Result]) -> _Result:
    """Run ``action``, and report only the type of a device's error: its text may quote a request."""
    try:
        return action()
    except BackendError:
        raise
    except Exception as error:
        kind = type(error).__name__
    # Raised out here, so that the device's error is not chained to it.
    raise PermanentError(
        f"{source} raised {kind}. Its message is withheld, as it may hold a credential; "
        "run a circuit on the device in PennyLane itself to read it."
    )
