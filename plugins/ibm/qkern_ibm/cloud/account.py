"""The user's saved account: its instances, their devices, and the SDK's HTTP clients made safe for paid work.

``QiskitRuntimeService`` finds the account and its instances. Jobs go through its low-level clients, because the layers
above them turn a failed request into "no such device" and then move on to the next instance, which may be a paid one.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import rustworkx
from qiskit_ibm_runtime import QiskitRuntimeService
from requests.adapters import HTTPAdapter

from qkern.backend import PermanentError, Target, TransientError, UnknownBackendError
from qkern_ibm.calibration import SECONDS_PER_JOB, IBMCalibration, shot_seconds
from qkern_ibm.cloud.errors import http_status, unless

_Result = TypeVar("_Result")
# IBM gives the length of a queue but not the sizes of its jobs, so each is taken to have this many shots.
_SHOTS_PER_QUEUED_JOB = 100_000


class Transport(HTTPAdapter):
    """Sends each request once, and gives up on a silent server.

    The SDK's own adapter repeats ``POST /jobs`` after a 5xx, which can make six jobs of one, and most of its requests
    have no read timeout.
    """

    seconds = (15.0, 120.0)
    """How long to wait for a connection, and for each part of a reply."""

    def send(self, request: Any, *args: Any, timeout: Any = None, **options: Any) -> Any:
        # The SDK gives a job submission a longer limit of its own.
        limit = timeout if isinstance(timeout, int | float) else self.seconds
        return super().send(request, *args, timeout=limit, **options)


class _Discovery(QiskitRuntimeService):
    """The service without its listing of devices, which would go out before ``Transport`` is in place."""

    def _discover_backends_from_instance(self, instance: str) -> list[Any]:
        return []


class Account:
    """A client for each instance of a saved account. ``retry`` repeats a request after a transient error."""

    def __init__(self, name: str | None, instance: str | None, retry: Callable[[Callable[[], Any]], Any]) -> None:
        service, self._retry = _Discovery(name=name, instance=instance), retry
        self.token: str = service.active_account()["token"]
        self._preferred: list[str] = [crn for crn, _ in service._resolve_cloud_instances(None)]
        """The instances that new jobs may go to, in the SDK's order: the account's preferences, or free plans first."""
        plans = {found["crn"]: found["plan"] for found in service.instances()}
        if not service._default_instance and len(plans) > 1 and "unknown" in plans.values():
            raise TransientError("IBM did not say which of the account's instances are free; choose one with instance=")
        self.clients = {
            crn: service._create_new_cloud_api_client(crn) for crn in dict.fromkeys([*self._preferred, *plans])
        }
        for client in self.clients.values():
            for scheme in "http://", "https://":
                client._session.mount(scheme, Transport())

    def ask_each(self, first: str | None, question: Callable[[Any], _Result | None]) -> _Result | None:
        """The first answer from any instance, since an earlier process may have used another than ``first``."""
        first = first or next(iter(self.clients), "")
        for crn in sorted(self.clients, key=lambda crn: crn != first):
            try:
                if (answer := question(self.clients[crn])) is not None:
                    return answer
            except Exception as error:
                # An instance that is closed to this user holds none of their jobs.
                if crn == first or http_status(error) not in (401, 403):
                    raise
        return None

    def instance_with(self, device: str) -> str:
        """The first of the preferred instances that has the device."""
        offered: set[str] = set()
        for instance in self._preferred:
            offered.update(self._devices(instance))
            if device in offered:
                return instance
        raise UnknownBackendError(f"this IBM account has no device {device!r}; it has {_named(offered)}")

    def quickest_device(self, shots: int, width: int, chosen: Mapping[str, str]) -> tuple[str, str]:
        """The first preferred instance with a device online, and its device that would finish ``shots`` first.

        Only devices with ``width`` working qubits count or, if there is none, the one with the most. The device that is
        already ``chosen`` for that instance is kept while it is online and wide enough.
        """
        offered: set[str] = set()
        for instance in self._preferred:
            client, devices = self.clients[instance], self._devices(instance)
            offered.update(devices)
            queues = {name: d["queue_length"] for name, d in devices.items() if d["status"]["name"] == "online"}
            configurations, seconds, widths = {}, {}, {}
            for name, waiting in queues.items():
                configuration = self._retry(partial(unless, [403, 404], client.backend_configuration, name))
                if configuration and not configuration.get("simulator"):
                    configurations[name], per_shot = configuration, shot_seconds(configuration)
                    seconds[name] = waiting * (SECONDS_PER_JOB + _SHOTS_PER_QUEUED_JOB * per_shot) + shots * per_shot
            for name in sorted(seconds, key=lambda name: (name != chosen.get(instance), seconds[name])):
                if properties := self._retry(partial(client.backend_properties, name)):
                    found = IBMCalibration.from_documents(configurations[name], properties, symmetric_readout=False)
                    widths[name] = working_qubits(found.target())
                    if widths[name] >= width:
                        break
            if widths:
                return instance, max(widths, key=widths.__getitem__)
        raise PermanentError(f"no IBM device is online; this account has {_named(offered)}")

    def _devices(self, instance: str) -> dict[str, Any]:
        """An instance's devices by name. A mock device returns random bits, so none is included."""
        devices = self._retry(partial(unless, [403], self.clients[instance].list_backends)) or []
        return {device["name"]: device for device in devices if device.get("class") != "mock"}


def working_qubits(target: Target) -> int:
    """The most qubits that working edges join."""
    graph: rustworkx.PyGraph[None, None] = rustworkx.PyGraph()
    graph.extend_from_edge_list(list(target.edges or ()))
    return max(map(len, rustworkx.connected_components(graph)), default=1)


def _named(devices: set[str]) -> str:
    return ", ".join(sorted(devices)) or "none"
