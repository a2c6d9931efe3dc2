"""The IBM plugin.

Against Qiskit Machine Learning, on the same snapshots and on noiseless Aer, and against Aer's primitives.

Both sides compile the circuit and run the whole matrix within the time given.
"""

import time
from collections.abc import Iterator
from itertools import count

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.vendor_calls import CIRCUIT, OBSERVABLES, QUBITS, primitive_rows
from qkern import FidelityKernel, export, get_backend
from qkern.feature_maps import ZZMap

ROWS = 60
SHOTS = 1024


def rows() -> Iterator[Row]:
    from qiskit_ibm_runtime.fake_provider import FakeEssexV2, FakeMelbourneV2

    yield from _snapshot("essex", FakeEssexV2(), 3, with_defaults=True)
    yield from _snapshot("melbourne", FakeMelbourneV2(), 5)
    yield _exact(200, 4)
    yield _exact(200, 10)
    yield from _primitives()


def _data(size: int, qubits: int) -> np.ndarray:
    return np.random.default_rng(qubits).uniform(0, 1.5, (size, qubits))


def _primitives() -> Iterator[Row]:
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.primitives import EstimatorV2, SamplerV2

    from qkern_ibm import aer

    circuit = export(CIRCUIT, "qiskit")
    measured = circuit.measure_all(inplace=False)
    observables = [SparsePauliOp.from_sparse_list([(text[0], [int(text[1])], 1)], QUBITS) for text in OBSERVABLES]

    def counts(rows: np.ndarray) -> list[float]:
        bits = SamplerV2(default_shots=SHOTS).run([(measured, rows)]).result()[0].data.meas
        return [bits.get_counts(row).get("0" * QUBITS, 0) for row in range(len(rows))]

    def values(rows: np.ndarray) -> np.ndarray:
        return EstimatorV2().run([(circuit, observables, rows[:, None])]).result()[0].data.evs

    yield from primitive_rows("ibm:aer", (aer, "_result"), "Aer's primitives", counts, values, 500)


def _snapshot(name: str, fake: object, qubits: int, *, with_defaults: bool = False) -> Iterator[Row]:
    from qiskit.circuit.library import zz_feature_map
    from qiskit.transpiler import generate_preset_pass_manager
    from qiskit_aer.primitives import SamplerV2
    from qiskit_machine_learning.kernels import FidelityQuantumKernel
    from qiskit_machine_learning.state_fidelities import ComputeUncompute

    from qkern_qiskit.routing import transpiled

    X, seeds = _data(ROWS, qubits), count()
    exact = FidelityKernel(ZZMap())(X)

    def ours(backend: object, **options: object) -> np.ndarray:
        options = options or {"twirl": False, "pack": False}
        return FidelityKernel(ZZMap(), backend=backend, shots=SHOTS, random_state=next(seeds), **options)(X)

    def compile_and_run() -> None:
        transpiled.cache_clear()
        ours(get_backend(f"ibm:{name}"))

    from_cold = best_time(compile_and_run, seconds=1.5)
    manager = generate_preset_pass_manager(1, fake, seed_transpiler=0)
    sampler = SamplerV2.from_backend(fake, default_shots=SHOTS)
    peer = FidelityQuantumKernel(
        feature_map=zz_feature_map(qubits, entanglement="linear"),
        fidelity=ComputeUncompute(sampler, pass_manager=manager),
    )

    start = time.perf_counter()
    matrix = peer.evaluate(X)
    theirs = time.perf_counter() - start
    errors = [np.sqrt(np.mean((K - exact) ** 2)) for K in (ours(f"ibm:{name}"), matrix)]
    assert errors[0] < 0.06, errors
    assert errors[1] < 0.3, errors
    job = f"{ROWS}x{qubits} kernel, {SHOTS:,} shots, {name.title()} snapshot"
    note = f"no twirling; peer on Aer's SamplerV2; RMS error {errors[0]:.3f}, the peer's {errors[1]:.3f}"
    yield Row(job, from_cold, "Qiskit ML FidelityQuantumKernel", theirs, note=note)

    if not with_defaults:
        return
    start = time.perf_counter()
    error = np.sqrt(np.mean((ours(f"ibm:{name}", twirl="auto") - exact) ** 2))
    note = f"the default: twirled and packed, which the peer is not; RMS error {error:.3f}"
    seconds = time.perf_counter() - start
    yield Row(f"{job}, at the defaults", seconds, "Qiskit ML FidelityQuantumKernel", theirs, must=None, note=note)


def _exact(size: int, qubits: int) -> Row:
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    X = _data(size, qubits)
    kernel = FidelityKernel(ZZMap(), backend="ibm:aer")
    peer = FidelityStatevectorKernel(feature_map=zz_feature_map(qubits, entanglement="linear"), enforce_psd=False)
    np.testing.assert_allclose(kernel(X[:10]), peer.evaluate(X[:10]), atol=1e-10)
    ours, theirs = best_time(lambda: kernel(X)), best_time(lambda: peer.evaluate(X), warm_up=False)
    return Row(f"{size}x{qubits} exact kernel on Aer", ours, "Qiskit ML FidelityStatevectorKernel", theirs)
