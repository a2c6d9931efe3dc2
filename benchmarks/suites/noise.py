"""Noisy devices: emulation, mitigation and packing.

ZZ map, two repetitions, linear, 4,096 shots, rows uniform in [-1, 1], on IBM's calibration snapshots. Aer runs the very
circuits that qkern compiled, and is timed on a sample of entries, as is Qiskit ML. Errors are RMS over the entries off
the diagonal. Snapshots do not model crosstalk, so packing may cost more on a real device.
"""

import time
from functools import partial

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import minmax_scale

from benchmarks.harness import Row, best_time
from qkern import QSVC, FidelityKernel
from qkern.datasets import make_ising
from qkern.feature_maps import ZZMap

SHOTS = 4096


def rows_of(count, width):
    return np.random.default_rng(width).uniform(-1, 1, (count, width))


def kernel_on(backend, **options):
    return FidelityKernel(ZZMap(), backend=backend, shots=SHOTS, random_state=0, **options)


def rms_error(matrix, X):
    return np.sqrt(np.mean((matrix - FidelityKernel(ZZMap())(X))[np.triu_indices(len(X), 1)] ** 2))


def qiskit_ml(snapshot, X):
    from qiskit import generate_preset_pass_manager
    from qiskit.circuit.library import zz_feature_map
    from qiskit_aer.primitives import SamplerV2
    from qiskit_machine_learning.kernels import FidelityQuantumKernel
    from qiskit_machine_learning.state_fidelities import ComputeUncompute

    sampler = SamplerV2.from_backend(snapshot, default_shots=SHOTS)
    fidelity = ComputeUncompute(sampler, pass_manager=generate_preset_pass_manager(3, snapshot, seed_transpiler=0))
    kernel = FidelityQuantumKernel(feature_map=zz_feature_map(3, entanglement="linear"), fidelity=fidelity)
    start = time.perf_counter()
    return kernel.evaluate(X), time.perf_counter() - start


def aer_seconds_per_entry(snapshot, X):
    from qiskit import qasm3
    from qiskit_aer import AerSimulator

    circuits = [qasm3.loads(kernel_on("ibm:melbourne").to_qasm(X[0], row)) for row in X[1:41]]
    simulator = AerSimulator.from_backend(snapshot, method="density_matrix", max_parallel_experiments=0)
    return best_time(lambda: simulator.run(circuits, shots=SHOTS).result()) / len(circuits)


def fit_and_predict(kernel, X, y):
    half = len(X) // 2
    model = QSVC(kernel).fit(X[:half], y[:half])
    model.predict(X[half:])
    return model


def rows():
    from qiskit_ibm_runtime.fake_provider import FakeEssexV2, FakeMelbourneV2

    for width, count, must in (3, 300, 100), (6, 300, 20):
        X = rows_of(count, width)
        kernel_on("emulator:ibm:melbourne")(X[:3])
        ours = best_time(lambda X=X: kernel_on("emulator:ibm:melbourne")(X), warm_up=False) / (count * (count + 1) / 2)
        theirs = aer_seconds_per_entry(FakeMelbourneV2(), X)
        yield Row(f"One entry on emulated Melbourne, {count} x {width}", ours, "Aer, density matrix", theirs, must=must)

    X = rows_of(20, 3)
    for name, snapshot in ("essex", FakeEssexV2()), ("melbourne", FakeMelbourneV2()):
        matrix, seconds = qiskit_ml(snapshot, X)
        ours = rms_error(kernel_on(f"ibm:{name}")(X), X)
        yield Row(f"Kernel error on {name.title()}, 20 x 3", ours, "Qiskit ML", rms_error(matrix, X), "", at_most=0.025)

    spins, phases = make_ising(880, random_state=0)
    X = minmax_scale(PCA(3, random_state=0).fit_transform(spins), (-1, 1))
    ours = best_time(lambda: fit_and_predict(kernel_on("emulator:ibm:melbourne"), X, phases))
    note = "the peer's time is scaled from 190 entries to 2,380"
    yield Row(
        "Ising 440 + 440 on emulated Melbourne", ours, "Qiskit ML, 40 + 40", seconds * 2380 / 190, must=1, note=note
    )

    X = rows_of(80, 3)
    for device, must in ("melbourne", 4), ("fake_fez", 20):
        packed = partial(kernel_on, f"emulator:ibm:{device}", pack=True)
        kernel = packed()
        error, unpacked = (rms_error(k(X[:40]), X[:40]) for k in (kernel, kernel_on(f"emulator:ibm:{device}")))
        kernel(X[40:], X[:40])
        note = f"{kernel.plan(X).entries_per_circuit} entries a circuit; error {error:.3f}, unpacked {unpacked:.3f}"
        job = f"All entries of 40 + 40, packed, {device.removeprefix('fake_').title()}"
        yield Row(job, kernel.usage.circuits, "Qiskit ML", 2380, "circuits", must=must, note=note)
