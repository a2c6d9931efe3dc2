"""The built-in simulators. This entry module stays small: engines are imported when first used."""

import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import Any

from qkern.backend import Backend, Plugin, UnknownBackendError, hookimpl

ENGINES = {
    "statevector": "qkern_local.statevector:StatevectorEngine",
    "clifford": "qkern_local.clifford:CliffordEngine",
    "fermion": "qkern_local.fermion:FermionEngine",
    "mps": "qkern_local.mps:MpsEngine",
    "sequential": "qkern_local.sequential:SequentialEngine",
    "sparse": "qkern_local.sparse:SparseEngine",
    "lightcone": "qkern_local.lightcone:LightConeEngine",
    "approximate": "qkern_local.approximate:ApproximateEngine",
}

call_started: ContextVar[float | None] = ContextVar("call_started", default=None)
"""When ``local`` began to choose an engine for the present call, by ``time.monotonic``. Time limits count from then."""

# Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise it gives each small job's arrays
# back to the system, and page faults take a third of the next job's time. The block itself is never touched.
bytes(30 << 20)


def _open_local(device: str, /, **options: Any) -> Backend:
    if device and device not in ENGINES:
        raise UnknownBackendError(f"unknown local engine {device!r}; the engines are {', '.join(ENGINES)}")
    engine: type[Backend] = resolve_name(ENGINES.get(device, "qkern_local.auto:LocalSimulator"))
    known = inspect.signature(engine).parameters
    if unknown := options.keys() - known.keys():
        name = f"local:{device}" if device else "local"
        raise TypeError(f"{name} has no option {min(unknown)!r}; its options are {', '.join(known)}")
    return engine(**options)


def _open_emulator(device: str, /, **options: Any) -> Backend:
    from qkern_local.emulator import open_emulator

    return open_emulator(device, **options)


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    yield Plugin("local", _open_local, "Exact simulation on this machine", tuple(ENGINES))
    yield Plugin("emulator", _open_emulator, "Fast local noise simulation of a device", ("ibm:essex", "ibm:melbourne"))
