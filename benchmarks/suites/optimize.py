"""Optimising any circuit.

``optimize=True`` beside Qiskit's level 3 on 48 public circuits of 3 to 98 qubits, on the snapshots of Fez (heavy-hex)
and Miami (square). Each figure is qkern's over Qiskit's, so less is better. Half of the circuits were set aside while
the compiler's searches were first tuned, but both halves have guided later changes.
Set ``QASMBENCH`` to a folder with pnnl/QASMBench's files, or its 26 are left out.

Qiskit runs once, with one seed and one thread. qkern's time includes reading the Qiskit circuit. qkern is given only
the device's target, so these are also its figures where Qiskit is not installed.
"""

import os
import statistics
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import Row
from benchmarks.public_circuits import HELD_OUT, TUNED, circuits
from qkern import get_backend
from qkern.backend import Backend
from qkern.compile import compile_circuit, two_qubit_depth
from qkern.foreign import read_runnable

# The figure, and the most that its geometric mean and its worst ratio may be.
_FIGURES = ("Two-qubit gates", 0.95, 1.25), ("Two-qubit depth", 1.0, 1.5), ("Time", 2.0, None)


def rows() -> Iterator[Row]:
    os.environ["RAYON_NUM_THREADS"] = "1"
    from qiskit_ibm_runtime import fake_provider

    halves = {"tuned": dict(circuits(TUNED)), "set-aside": dict(circuits(HELD_OUT))}
    for device, fake in ("fez", fake_provider.FakeFez()), ("miami", fake_provider.FakeMiami()):
        backend = Backend()
        backend.target = get_backend(f"ibm:fake_{device}").target
        _ratios(halves["tuned"]["qaoa_14"], backend, fake.target)  # loads both compilers
        for half, sources in halves.items():
            ratios = [_ratios(source, backend, fake.target) for source in sources.values()]
            for (figure, mean, worst), values in zip(_FIGURES, zip(*ratios, strict=True), strict=True):
                job = f"{figure}, {len(sources)} {half} circuits on {device}"
                note = f"median {statistics.median(values):.2f}x"
                yield Row(
                    f"{job}: geometric mean", statistics.geometric_mean(values), unit="x", at_most=mean, note=note
                )
                most, name = max(zip(values, sources, strict=True))
                yield Row(f"{job}: worst", most, unit="x", at_most=worst, note=f"`{name}`")


def _ratios(source: Any, backend: Backend, target: Any) -> tuple[float, float, float]:
    """qkern's two-qubit gates, two-qubit depth and time, each over Qiskit's."""
    from qiskit.transpiler import generate_preset_pass_manager

    manager = generate_preset_pass_manager(3, target=target, seed_transpiler=0)
    start = time.process_time()
    theirs = manager.run(source)
    middle = time.process_time()
    read = read_runnable(source)
    (ours,) = compile_circuit(
        read.circuit,
        tuple(dict.fromkeys(qubit for qubit in read.measured if qubit is not None)),
        backend,
        preserve="unitary",
    )
    end = time.process_time()
    backend.target.check(ours.circuit)
    return (
        ours.circuit.count_entangling() / theirs.count_ops()["cz"],
        two_qubit_depth(ours.circuit) / theirs.depth(lambda instruction: instruction.name == "cz"),
        (end - middle) / (middle - start),
    )
