"""Which device a name stands for, and which of the account's instances pays for it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from qkern.backend import PermanentError, UnknownBackendError
from qkern_ibm.calibration import SECONDS_PER_JOB, repetition_delay
from qkern_ibm.cloud.account import Account
from qkern_ibm.cloud.errors import unless

# IBM gives the length of a queue but not the sizes of its jobs, so each is taken to have this many shots.
_SHOTS_PER_QUEUED_JOB = 100_000

Retry = Callable[[Callable[[], Any]], Any]
"""Makes a request, and makes it again after a passing fault."""


def find_device(account: Account, name: str, retry: Retry) -> str:
    """The first of the preferred instances that has the device."""
    offered: set[str] = set()
    for instance in account.preferred:
        offered.update(_listing(account, instance, retry))
        if name in offered:
            return instance
    raise UnknownBackendError(f"this IBM account has no device {name!r}; it has {_named(offered)}")


def quickest_device(account: Account, shots: int, chosen: Mapping[str, str], retry: Retry) -> tuple[str, str]:
    """The first preferred instance with a device online, and its device that would finish ``shots`` first.

    The device that is already ``chosen`` for that instance is kept while it is online.
    """
    offered: set[str] = set()
    for instance in account.preferred:
        devices = _listing(account, instance, retry)
        offered.update(devices)
        queues = {name: d["queue_length"] for name, d in devices.items() if d["status"]["name"] == "online"}
        if chosen.get(instance) in queues:
            return instance, chosen[instance]
        seconds = {}
        for name, waiting in queues.items():
            configuration = retry(partial(unless, [403, 404], account.clients[instance].backend_configuration, name))
            if configuration and not configuration.get("simulator"):
                per_shot = repetition_delay(configuration)
                seconds[name] = waiting * (SECONDS_PER_JOB + _SHOTS_PER_QUEUED_JOB * per_shot) + shots * per_shot
        if seconds:
            return instance, min(seconds, key=seconds.__getitem__)
    raise PermanentError(f"no IBM device is online; this account has {_named(offered)}")


def _listing(account: Account, instance: str, retry: Retry) -> dict[str, Any]:
    """An instance's devices by name. A mock device returns random bits, so none is included."""
    devices = retry(partial(unless, [403], account.clients[instance].list_backends)) or []
    return {device["name"]: device for device in devices if device.get("class") != "mock"}


def _named(devices: set[str]) -> str:
    return ", ".join(sorted(devices)) or "none"
