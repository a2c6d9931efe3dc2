"""Which settings of a provider's back end tell it apart from others in the journal."""

import hashlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from qiskit.providers import BackendV2
from qiskit.providers.basic_provider import BasicSimulator
from qiskit.providers.fake_provider import GenericBackendV2

from qkern.backend.fingerprint import SettingsReader, is_credential

_NOT_A_SETTING = re.compile(r"(.*_)?(shots|seed)(_simulator|_transpiler)?|job_name|(job_)?tags?")
"""Options that are given with each job, or that only label it."""
_NOT_IN_FORMAT_2 = re.compile("shots|seed|token|key|secret|passw|credential|auth|job|tag", re.IGNORECASE)
_RUN_STATE = re.compile(
    r"(.*_)?(job|task|call|run|count|counter|cached?|log|history|store|result|submitted|sent|max|timeout|poll|version|"
    r"description|online|option|last|response)s?(_.*)?"
)
"""Attributes that record or limit a back end's work, and so do not say which device it is."""
_SERVER = re.compile(r".*(url|uri|host|endpoint|server)", re.IGNORECASE)
_MACHINE = re.compile(r"(.*_)?(device|machine|computer|resource|qpu)(_name|_id|_alias)?")
"""A client's attributes that choose among the machines behind one address."""
_CLIENT_DEPTH = 4

_first_seen: dict[str, tuple[list[str], list[str]]] = {}
"""By fingerprint, so that the hashes stay the same when a back end changes its own options."""


class BackendReader(SettingsReader):
    """Reads a ``BackendV2`` as its name and its settings, and a noise model as its errors."""

    def read(self, value: Any, depth: int) -> object:
        if isinstance(value, BackendV2):
            return [value.name, self.read(_settings(value), depth + 1)]
        return _plain(value) if _is_noise_model(value) else super().read(value, depth)


def is_qiskits_own(backend: Any) -> bool:
    """Whether it is one of Qiskit's simulators, which cost nothing and which their target and options describe."""
    return isinstance(backend, GenericBackendV2 | BasicSimulator)


def settings_hashes(backend: Any) -> tuple[list[str], list[str]]:
    """A hash of the settings, if there are any; and what stood for it in format 2, which saw only plain options."""
    found = BackendReader.fingerprint({"backend": backend})
    if found not in _first_seen:
        defaults = dict(backend._default_options() or {})
        texts = {
            name: text
            for name, value in sorted(dict(backend.options).items())
            if not _NOT_IN_FORMAT_2.search(name) and (text := _as_json(value)) != _as_json(defaults.get(name))
        }
        former = [hashlib.sha256(json.dumps(texts).encode()).hexdigest()] if texts else []
        is_covered = all(name in texts and _is_plain(value) for name, value in _settings(backend).items())
        _first_seen[found] = former if is_covered else [found], former
    return _first_seen[found]


def error_texts(errors: Iterable[Any]) -> list[str]:
    """The errors of an Aer noise model. Each has a random id, and their order differs between processes."""
    return sorted(repr(error | {"id": None}) for error in errors)


def _settings(backend: Any) -> dict[str, Any]:
    """The options that are not at their defaults, the attributes that describe the device, and its clients' servers."""
    defaults = dict(backend._default_options() or {})
    found = {
        name: value
        for name, value in dict(backend.options).items()
        if not (_NOT_A_SETTING.fullmatch(name) or is_credential(name, value))
        if BackendReader().read(value, 0) != BackendReader().read(defaults.get(name), 0)
    }
    if not is_qiskits_own(backend):
        found |= {f".{name}": value for name, value in vars(backend).items() if _describes_device(name, value)}
        found |= dict.fromkeys(_servers(backend, _CLIENT_DEPTH), "server")
    return found


def _describes_device(name: str, value: Any) -> bool:
    """Clients, calibrations and the private tables derived from them are left out, as they change while it stays."""
    if name == "name" or _RUN_STATE.fullmatch(name) or is_credential(name, value):
        return False
    if isinstance(value, str | int | float | Enum):
        return bool(value)
    if isinstance(value, list | tuple | dict | np.ndarray):
        return len(value) > 0 and not name.startswith("_")
    return isinstance(value, BackendV2) or _is_noise_model(value)


def _servers(client: Any, depth: int) -> Iterator[str]:
    """The addresses and machine names in an object and those that it holds. A user or query may be a credential."""
    for name, value in getattr(client, "__dict__", {}).items():
        if value is None or _RUN_STATE.fullmatch(name):
            continue
        if _SERVER.fullmatch(name) and (isinstance(value, str) or re.match(r"\w+://", str(value))):
            address = urlsplit(str(value))
            yield address.netloc.rpartition("@")[2] + address.path
        elif _MACHINE.fullmatch(name) and isinstance(value, str):
            yield value
        elif depth and not isinstance(value, type | ModuleType):
            yield from _servers(value, depth - 1)


def _is_noise_model(value: Any) -> bool:
    aer = sys.modules.get("qiskit_aer.noise")
    return aer is not None and isinstance(value, aer.NoiseModel)


def _as_json(value: Any) -> str:
    return json.dumps(value, default=_plain, skipkeys=True)


def _plain(value: Any) -> Any:
    """An object as format 2 wrote it. Most counted only by their type."""
    if _is_noise_model(value):
        return error_texts(value.to_dict(serializable=True)["errors"])
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return str(value) if isinstance(value, Enum | complex) else type(value).__name__


def _is_plain(value: Any) -> bool:
    """Whether format 2 wrote all of a value."""
    if isinstance(value, dict):
        return all(type(key) is str and not is_credential(key, own) and _is_plain(own) for key, own in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None) or _plain(value) != type(value).__name__
