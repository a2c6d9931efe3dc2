"""The Braket plugin.

Against Braket's own `LocalSimulator`, in loops and in batches.
"""

from collections.abc import Iterator
from itertools import combinations, count, product

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.suites.pennylane import QUBITS, ROWS, SHOTS, X
from benchmarks.vendor_calls import OBSERVABLES, own_time, primitive_rows
from qkern import FidelityKernel, get_backend
from qkern.feature_maps import ZZMap

PAIRS = list(combinations(range(ROWS), 2))
TIMED_PAIRS = 20


def rows() -> Iterator[Row]:
    from braket.circuits import Circuit, Gate, Noise, Observable
    from braket.circuits.noise_model import GateCriteria, NoiseModel
    from braket.devices import LocalSimulator

    from qkern_braket import local

    def encode(x: np.ndarray) -> Circuit:
        layer = Circuit().h(range(QUBITS))
        for q in range(QUBITS):
            layer.rz(q, 2 * x[q])
        for q in range(QUBITS - 1):
            layer.zz(q, q + 1, 2 * (np.pi - x[q]) * (np.pi - x[q + 1]))
        return layer + layer

    def by_pairs(device: LocalSimulator, expected: np.ndarray, tolerance: float) -> float:
        def loop() -> None:
            for i, j in PAIRS[:TIMED_PAIRS]:
                counts = device.run(encode(X[i]) + encode(X[j]).adjoint(), shots=SHOTS).result().measurement_counts
                assert abs(counts["0" * QUBITS] / SHOTS - expected[i, j]) < tolerance

        device.run(encode(X[0]), shots=1)
        return best_time(loop, warm_up=False) * len(PAIRS) / TIMED_PAIRS

    def by_states() -> np.ndarray:
        states = np.array([LocalSimulator().run(encode(x).state_vector()).result().values[0] for x in X])
        return abs(states @ states.conj().T) ** 2

    def ours(backend: object, **options: object) -> np.ndarray:
        return FidelityKernel(ZZMap(), backend=backend, random_state=next(seeds), **options)(X)

    seeds, job = count(), f"{ROWS}x{QUBITS} kernel on Braket"
    scaled = f"peer timed on {TIMED_PAIRS} of {len(PAIRS):,} entries and scaled"
    exact = ours("braket:sv")
    np.testing.assert_allclose(by_states(), exact, atol=1e-9)
    theirs = best_time(by_states, warm_up=False)
    yield Row(f"{job}, exact", best_time(lambda: ours("braket:sv")), "Braket loop, one state a row", theirs)
    yield Row(
        f"{job}, {SHOTS:,} shots",
        best_time(lambda: ours("braket:sv", shots=SHOTS)),
        "Braket loop, one circuit an entry",
        by_pairs(LocalSimulator(), exact, 0.08),
        note=f"{scaled}; qkern draws the shots from exact overlaps",
    )

    model = NoiseModel().add_noise(Noise.Depolarizing(0.002), GateCriteria(Gate.ZZ))
    backend = get_backend("braket:dm", noise_model=model)
    assert abs(ours(backend, shots=SHOTS) - exact).max() < 0.1
    total, own = own_time(lambda: ours(backend, shots=SHOTS), local, "_final_state")
    theirs = by_pairs(LocalSimulator("braket_dm", noise_model=model), exact, 0.12)
    job = f"{job} with a noise model, {SHOTS:,} shots"
    yield Row(job, total, "Braket loop, one circuit an entry", theirs, note=scaled)
    yield Row(f"{job}: qkern's own time as a share of the peer's", 100 * own / theirs, unit="%", at_most=10)

    def counts(rows: np.ndarray) -> list[float]:
        results = LocalSimulator().run_batch(list(map(encode, rows)), shots=SHOTS).results()
        return [result.measurement_counts["0" * QUBITS] for result in results]

    def values(rows: np.ndarray) -> list[list[float]]:
        circuits = list(map(encode, rows))
        for circuit, text in product(circuits, OBSERVABLES):
            circuit.expectation(getattr(Observable, text[0])(), int(text[1]))
        return [result.values for result in LocalSimulator().run_batch(circuits, shots=0).results()]

    yield from primitive_rows("braket:sv", (local, "_final_state"), "LocalSimulator.run_batch", counts, values, 50)
