"""PennyLane's devices and circuits, and ``qml.device("qkern")``. PennyLane is imported when first used."""

from collections.abc import Iterator
from typing import Any

from qkern.backend import CircuitFormat, Plugin, hookimpl
from qkern.backend.registry import on_first_use

_NEEDS: dict[str, Any] = {"requires": ("pennylane",), "install": "qkern[pennylane]"}


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    open_device = on_first_use("qkern_pennylane.backends:open_device")
    yield Plugin("pennylane", open_device, "Any PennyLane device", ("default.qubit", "lightning.qubit"), **_NEEDS)


@hookimpl
def qkern_formats() -> Iterator[CircuitFormat]:
    yield CircuitFormat(
        "pennylane",
        load=on_first_use("qkern_pennylane.tracing:trace"),
        dump=on_first_use("qkern_pennylane.operations:quantum_function"),
        load_observable=on_first_use("qkern_pennylane.observables:read_observable"),
        **_NEEDS,
    )
