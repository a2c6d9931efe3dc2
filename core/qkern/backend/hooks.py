"""The hooks through which a package offers back ends and circuit formats."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pluggy

from qkern.backend.contract import Backend
from qkern.ir import Circuit
from qkern.ir.importing import ImportedCircuit

hookimpl = pluggy.HookimplMarker("qkern")
hookspec = pluggy.HookspecMarker("qkern")


@dataclass(frozen=True)
class Plugin:
    """A family of back ends, chosen as ``name`` or ``name:device``."""

    name: str
    open: Callable[..., Backend]
    """Called as ``open(device, **options)``; ``device`` is ``""`` when left out. Import the SDK here, not earlier."""
    summary: str = ""
    devices: tuple[str, ...] = ()
    """Example device names, for listings."""
    requires: tuple[str, ...] = ()
    """The top-level modules that it needs."""
    install: str = ""
    """What to give ``pip install`` when one of them is missing."""


@dataclass(frozen=True)
class CircuitFormat:
    """Conversion between the IR and another library's circuits."""

    name: str
    load: Callable[..., Circuit | ImportedCircuit]
    dump: Callable[[Circuit], Any]
    requires: tuple[str, ...] = ()
    install: str = ""


@hookspec
def qkern_plugins() -> Iterable[Plugin] | None:
    """The families of back ends that this package offers."""


@hookspec
def qkern_formats() -> Iterable[CircuitFormat] | None:
    """The circuit formats that this package converts."""
