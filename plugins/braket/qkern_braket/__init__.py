"""Amazon Braket's simulators, QPUs and circuits. The SDK is imported when first used."""

from collections.abc import Iterator
from typing import Any

from qkern.backend import Backend, CircuitFormat, Plugin, UnknownBackendError, hookimpl
from qkern.backend.registry import on_first_use

_NEEDS: dict[str, Any] = {"requires": ("braket",), "install": "qkern[braket]"}


def _open(device: str, /, **options: Any) -> Backend:
    if device.startswith("arn:"):
        from qkern_braket.cloud import CloudDevice

        return CloudDevice(device, **options)
    if device not in ("", "sv", "dm"):
        raise UnknownBackendError(f"unknown Braket device {device!r}; use braket:sv, braket:dm or braket:<ARN>")
    from qkern_braket.local import open_simulator

    return open_simulator(device == "dm", **options)


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    yield Plugin("braket", _open, "Amazon Braket's simulators and QPUs", ("sv", "dm", "<ARN>"), **_NEEDS)


@hookimpl
def qkern_formats() -> Iterator[CircuitFormat]:
    yield CircuitFormat(
        "braket",
        load=on_first_use("qkern_braket.reading:read_circuit"),
        dump=on_first_use("qkern_braket.writing:write_circuit"),
        load_observable=on_first_use("qkern_braket.reading:read_observable"),
        **_NEEDS,
    )
