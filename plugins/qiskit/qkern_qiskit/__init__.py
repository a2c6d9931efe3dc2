"""Qiskit's circuits, observables and transpiler, any ``BackendV2``, and the primitives ``Sampler`` and ``Estimator``.

It needs neither Aer nor IBM's runtime, and imports Qiskit on first use.
"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import lazy_loader

from qkern.backend import CircuitFormat, Plugin, hookimpl
from qkern.backend.registry import on_first_use

if TYPE_CHECKING:
    from qkern_qiskit.primitives import Estimator as Estimator
    from qkern_qiskit.primitives import Sampler as Sampler
else:
    __getattr__, _, __all__ = lazy_loader.attach(__name__, submod_attrs={"primitives": ["Estimator", "Sampler"]})

_INSTALL = "qkern[qiskit]"


def _device_name(given: Any) -> str | None:
    providers = sys.modules.get("qiskit.providers")
    return str(given.name) if providers and isinstance(given, providers.BackendV2) else None


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    summary = "any provider's Qiskit BackendV2, given as backend="
    opener = on_first_use("qkern_qiskit.provider:open_backend")
    yield Plugin("qiskit", opener, summary, requires=("qiskit",), install=_INSTALL, device_name=_device_name)


@hookimpl
def qkern_formats() -> Iterator[CircuitFormat]:
    load = on_first_use("qkern_qiskit.from_qiskit:load_qiskit")
    dump = on_first_use("qkern_qiskit.to_qiskit:dump_qiskit")
    observable = on_first_use("qkern_qiskit.observables:load_observable")
    yield CircuitFormat("qiskit", load, dump, ("qiskit",), _INSTALL, load_observable=observable)
