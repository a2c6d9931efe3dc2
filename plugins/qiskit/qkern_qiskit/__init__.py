"""Qiskit's circuits and observables, any ``BackendV2``, and the primitives ``Sampler`` and ``Estimator``.

It needs neither Aer nor IBM's runtime, and imports Qiskit on first use.
"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import lazy_loader

from qkern.backend import Backend, CircuitFormat, Plugin, hookimpl
from qkern.ir import Circuit, Observable
from qkern.ir.importing import ImportedCircuit

if TYPE_CHECKING:
    from qkern_qiskit.primitives.estimator import Estimator as Estimator
    from qkern_qiskit.primitives.sampler import Sampler as Sampler
else:
    __getattr__, _, __all__ = lazy_loader.attach(
        __name__, submod_attrs={"primitives.estimator": ["Estimator"], "primitives.sampler": ["Sampler"]}
    )

_INSTALL = "qkern[qiskit]"


def _open(device: str, /, **options: Any) -> Backend:
    from qkern_qiskit.provider import open_backend

    return open_backend(**options)


def _device_name(given: Any) -> str | None:
    providers = sys.modules.get("qiskit.providers")
    return str(given.name) if providers and isinstance(given, providers.BackendV2) else None


def _load_qiskit(circuit: Any) -> ImportedCircuit:
    from qkern_qiskit.from_qiskit import load_qiskit

    return load_qiskit(circuit)


def _dump_qiskit(circuit: Circuit) -> Any:
    from qkern_qiskit.to_qiskit import dump_qiskit

    return dump_qiskit(circuit)


def _load_observable(observable: Any, _: object) -> Observable | list[Observable]:
    from qkern_qiskit.observables import load_observable

    return load_observable(observable)


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    summary = "any provider's Qiskit BackendV2, given as backend="
    yield Plugin("qiskit", _open, summary, requires=("qiskit",), install=_INSTALL, device_name=_device_name)


@hookimpl
def qkern_formats() -> Iterator[CircuitFormat]:
    yield CircuitFormat("qiskit", _load_qiskit, _dump_qiskit, ("qiskit",), _INSTALL, load_observable=_load_observable)
