"""Qiskit Aer, IBM's calibration snapshots and IBM Quantum Platform. The SDKs are imported on first use."""

from collections.abc import Iterator
from typing import Any

from qkern.backend import Backend, CircuitFormat, Plugin, hookimpl
from qkern.ir import Circuit
from qkern.ir.importing import ImportedCircuit

_INSTALL = "qkern[ibm]"


def _open(device: str, /, **options: Any) -> Backend:
    if device == "least_busy" or device.startswith("ibm_"):
        from qkern_ibm.cloud.device import CloudDevice

        return CloudDevice(device, **options)
    if device in ("", "aer"):
        from qkern_ibm.aer import open_aer

        return open_aer(**options)
    from qkern_ibm.snapshots import open_snapshot

    return open_snapshot(device, **options)


def _load_qiskit(circuit: Any) -> ImportedCircuit:
    from qkern_ibm.from_qiskit import load_qiskit

    return load_qiskit(circuit)


def _dump_qiskit(circuit: Circuit) -> Any:
    from qkern_ibm.to_qiskit import dump_qiskit

    return dump_qiskit(circuit)


@hookimpl
def qkern_plugins() -> Iterator[Plugin]:
    yield Plugin(
        "ibm",
        _open,
        "Qiskit Aer, calibration snapshots and IBM Quantum devices",
        ("aer", "essex", "melbourne", "fake_fez", "ibm_fez", "least_busy"),
        ("qiskit", "qiskit_aer", "qiskit_ibm_runtime"),
        _INSTALL,
    )


@hookimpl
def qkern_formats() -> Iterator[CircuitFormat]:
    yield CircuitFormat("qiskit", _load_qiskit, _dump_qiskit, ("qiskit",), _INSTALL)
