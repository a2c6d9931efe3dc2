"""PennyLane devices and circuits. This entry module stays small: PennyLane is imported when first used."""

from collections.abc import Callable, Iterator
from typing import Any

from qkern.backend import Backend, CircuitFormat, Plugin, hookimpl
from qkern.ir import Circuit
from qkern.ir.importing import ImportedCircuit

_NEEDS: dict[str, Any] = {"requires": ("pennylane",), "install": "qkern[pennylane]"}


def _open(name: str, /, **options: Any) -> Backend:
    from qkern_pennylane.backends import open_device

    return open_device(name, **options)


def _load(function: Any, **options: Any) -> ImportedCircuit:
    from qkern_pennylane.tracing import trace

    return trace(function, **options)


def _dump(circuit: Circuit) -> Callable[..., None]:
    from qkern_pennylane.operations import quantum_function

    return quantum_function(circuit)


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    yield Plugin("pennylane", _open, "Any PennyLane device", ("default.qubit", "lightning.qubit"), **_NEEDS)


@hookimpl
def qkern_formats() -> Iterator[CircuitFormat]:
    yield CircuitFormat("pennylane", _load, _dump, **_NEEDS)
