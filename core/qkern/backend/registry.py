"""The hooks by which a package offers back ends and circuit formats, and the registry that finds them by name.

Plugins are found through the ``qkern`` entry-point group, and called through pluggy.
"""

import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import entry_points
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, TypeVar

import pluggy

from qkern.backend.contract import Backend, QueuedDevice
from qkern.errors import BackendError, MissingSDKError, UnknownBackendError
from qkern.ir import Circuit, Observable
from qkern.ir.importing import ImportedCircuit
from qkern.ir.qasm.reader import read_qasm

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
    device_name: Callable[[Any], str | None] | None = None
    """Lets users give the SDK's own device objects as ``backend=``. It names such an object, and gives ``None`` for any
    other without importing the SDK. The object is then opened as ``get_backend("name:device", backend=object)``."""


@dataclass(frozen=True)
class CircuitFormat:
    """Conversion between the IR and another library's circuits and observables."""

    name: str
    load: Callable[..., Circuit | ImportedCircuit]
    """Reads one of the library's circuits. Import the SDK here, not earlier."""
    dump: Callable[[Circuit], Any] | None = None
    requires: tuple[str, ...] = ()
    """The top-level modules that it needs."""
    install: str = ""
    """What to give ``pip install`` when one of them is missing."""
    owns: Callable[[Any], bool] | None = None
    """Whether an object is this library's. By default, whether its class or a base class comes from the package
    ``name`` or from one in ``requires``. It is asked about any object, and so must not import the SDK."""
    load_observable: Callable[[Any, Sequence[Hashable]], Observable | list[Observable]] | None = None
    """Reads an observable, or a collection of them. It is also given the ``wires`` of the circuit to be measured."""


def on_first_use(function: str) -> Callable[..., Any]:
    """The function named as ``"package.module:function"``, whose module is imported only when it is called."""
    return lambda *args, **options: resolve_name(function)(*args, **options)


@hookspec
def qkern_plugins() -> Iterable[Plugin] | None:
    """The families of back ends that this package offers."""


@hookspec
def qkern_formats() -> Iterable[CircuitFormat] | None:
    """The circuit formats that this package converts."""


_Offer = TypeVar("_Offer", Plugin, CircuitFormat)


@dataclass(frozen=True)
class PluginInfo:
    """What ``list_backends`` knows of a plugin. ``problem`` is empty when it is ready to use."""

    summary: str
    devices: tuple[str, ...]
    problem: str


@dataclass
class _Registry:
    plugins: dict[str, Plugin] = field(default_factory=dict)
    formats: dict[str, CircuitFormat] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    opened: dict[str, Backend] = field(default_factory=dict)


@cache
def _registry() -> _Registry:
    registry = _Registry(formats={"qasm": CircuitFormat("qasm", read_qasm, Circuit.to_qasm)})
    # Built-in plugins load first, so that another package cannot take their names.
    for entry in sorted(entry_points(group="qkern"), key=lambda e: (getattr(e.dist, "name", "") != "qkern", e.name)):
        # Each plugin has its own manager, so that one that raises does not hide the others.
        manager = pluggy.PluginManager("qkern")
        manager.add_hookspecs(sys.modules[__name__])
        try:
            manager.register(entry.load(), entry.name)
            manager.check_pending()
            plugins = {plugin.name: plugin for offer in manager.hook.qkern_plugins() for plugin in offer}
            formats = {form.name: form for offer in manager.hook.qkern_formats() for form in offer}
        except Exception as error:
            registry.broken[entry.name] = f"failed to load: {type(error).__name__}: {error}"
            continue
        registry.plugins = registry.plugins | plugins | registry.plugins
        registry.formats = registry.formats | formats | registry.formats
    return registry


def _missing_sdk(offer: Plugin | CircuitFormat) -> str:
    missing = [module for module in offer.requires if find_spec(module) is None]
    return f'needs {", ".join(missing)}: pip install "{offer.install or missing[0]}"' if missing else ""


def _look_up(kind: str, name: str, offers: dict[str, _Offer]) -> _Offer:
    if name not in offers:
        if problem := _registry().broken.get(name):
            raise BackendError(f"the {name} plugin {problem}")
        raise UnknownBackendError(f"unknown {kind} {name!r}; the known ones are {', '.join(sorted(offers))}")
    if problem := _missing_sdk(offers[name]):
        raise MissingSDKError(f"the {name} {kind} {problem}")
    return offers[name]


def list_backends() -> dict[str, PluginInfo]:
    """Every installed plugin by name, without importing any SDK.

    >>> list_backends()["local"].problem
    ''
    """
    registry = _registry()
    broken = {name: PluginInfo("", (), problem) for name, problem in registry.broken.items()}
    return broken | {name: PluginInfo(p.summary, p.devices, _missing_sdk(p)) for name, p in registry.plugins.items()}


def get_backend(name: str, /, **options: Any) -> Backend:
    """Open the back end ``plugin[:device]`` with the plugin's ``options``.

    >>> get_backend("local:statevector")
    get_backend('local:statevector')
    """
    plugin, _, device = name.partition(":")
    backend = _look_up("back end", plugin, _registry().plugins).open(device, **options)
    backend.name, backend.options = name, options
    backend._reopen = partial(get_backend, name, **options)
    return backend


def adopted(given: Any) -> Any:
    """The back end for an SDK's own device object, if a plugin recognises it. Anything else is returned as it is."""
    for plugin in () if isinstance(given, str | Backend) else _registry().plugins.values():
        if plugin.device_name and (device := plugin.device_name(given)) is not None:
            return get_backend(f"{plugin.name}:{device}", backend=given)
    return given


def holds_device_object(backend: Backend) -> bool:
    """Whether it was opened from an SDK's own device object, without which its name opens nothing."""
    plugin = _registry().plugins.get(backend.name.partition(":")[0])
    return bool(plugin and plugin.device_name and plugin.device_name(backend.options.get("backend")) is not None)


def resolve_backend(backend: Any) -> Backend:
    """A back end itself, or the one of that name. Local ones are opened once; remote ones are read afresh."""
    if isinstance(backend := adopted(backend), Backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(
            f"backend must be a name, the result of get_backend() or a Qiskit BackendV2, not a {type(backend).__name__}"
        )
    opened = _registry().opened.get(backend) or get_backend(backend)
    if not isinstance(opened, QueuedDevice):
        _registry().opened[backend] = opened
    return opened


def get_format(name: str) -> CircuitFormat:
    """The converter for ``qiskit``, ``braket``, ``pennylane`` or another plugin's circuits."""
    return _look_up("circuit format", name, _registry().formats)


def format_of(source: Any) -> CircuitFormat | None:
    """The converter of the library that an object belongs to, if a plugin offers one."""
    packages = {str(kind.__module__).partition(".")[0] for kind in type(source).__mro__}
    for name, form in _registry().formats.items():
        if form.owns(source) if form.owns else not packages.isdisjoint((name, *form.requires)):
            return get_format(name)
    return None


def export(circuit: Circuit, to: str) -> Any:
    """An IR circuit as a ``"qiskit"``, ``"braket"`` or ``"pennylane"`` circuit."""
    if (dump := get_format(to).dump) is None:
        raise ValueError(f"{to} circuits can be read but not written; most libraries read circuit.to_qasm()")
    return dump(circuit)
