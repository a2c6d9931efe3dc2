"""All cores against one.

Each job runs on all of the machine's cores and on one in turn, and the two results are checked to agree. The target is
for two cores.
"""

from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

import qkern
from benchmarks.dense_peers import Job
from benchmarks.harness import Row, times_in_turn
from benchmarks.random_circuits import random_circuit
from benchmarks.suites.dynamic import rounds
from benchmarks.suites.gpu import features, gram, ones
from qkern.backend import Task
from qkern.datasets import make_pattern_texts
from qkern.feature_maps import PatternMap, ReuploadingMap, ZZMap
from qkern.ir import Circuit, one_qubit_paulis


def totals(circuit: Circuit, rows: int, shots: int, backend: object) -> Callable[[], np.ndarray]:
    """The ones of each bit, over all rows and shots."""
    X = np.random.default_rng(0).uniform(0, 1, (rows, circuit.num_features)) if circuit.num_features else None

    def job() -> np.ndarray:
        counts = qkern.run(circuit, X, backend=backend, shots=shots, random_state=0)
        return counts.tally @ counts.bits

    return job


def gradient(backend: str, rows: int, qubits: int, kind: str) -> Callable[[], np.ndarray]:
    template, angles = ReuploadingMap().angles(np.random.default_rng(0).normal(scale=0.1, size=(rows, qubits)))
    paulis = one_qubit_paulis(qubits) if kind == "expectations" else ()
    task = Task(kind, template, rows, 0 if paulis else rows**2 // 2, paulis=paulis, gradient=True)
    engine = qkern.get_backend(backend).for_training(task)
    if paulis:
        return lambda: engine.expectation_gradient(template, angles, paulis, np.ones((rows, len(paulis))))
    return lambda: engine.overlap_gradient(template, angles, np.full((rows, rows), 1 / rows))


def rows() -> Iterator[Row]:
    circuit, X = random_circuit(22, 20), np.random.default_rng(0).uniform(0, 1, (400, 20))
    paulis, deep = [f"{letter}{q}" for q in range(22) for letter in "XYZ"], ZZMap(reps=6, bandwidth=0.1)
    texts = make_pattern_texts(32, 512, "110100", random_state=0)[0]
    noisy = qkern.get_backend("emulator", two_qubit_error=0.01, readout_error=0.02)
    patterns = qkern.FidelityKernel(PatternMap("110100", 64))
    chains = qkern.QuantumFeatures(ZZMap(reps=4), backend="local:mps")
    jobs = {
        "Gram matrix, 1,000 x 14, ZZ full": gram("local", Job(1000, 14, "full")),
        "Gram matrix, 100 x 22, ZZ full": gram("local", Job(100, 22, "full")),
        "Gram matrix, 1,500 x 165, ZZ linear": gram("local", Job(1500, 165)),
        "Gram matrix of compressed chains, 40 x 20": lambda: qkern.FidelityKernel(deep, backend="local:mps")(X[:40]),
        "Features of chains, 400 x 20": lambda: chains.fit_transform(X),
        "Features, 20,000 x 60, two repetitions": features("local", 20_000, 2),
        "Features, 500 x 60, eight repetitions": features("local", 500, 8),
        "`run`, a random circuit of 24 qubits and depth 20": ones("local", 24, 1000),
        "Bloch vectors of a random circuit of 22 qubits": lambda: qkern.expectations(circuit, paulis).values,
        "Features, 4 x 60, ten repetitions": features("local", 4, 10),
        "Gram matrix of sparse states, 32 texts of 512 symbols": lambda: patterns(texts),
        "`run`, 60 rounds of measure and reset on 6 qubits, 20,000 shots": totals(rounds(6), 1, 20_000, "local"),
        "`run` on chains, 100 x 40, 1,000 shots": totals(ZZMap().circuit(40), 100, 1000, "local:mps"),
        "Emulated density matrices, 1,000 x 7": totals(ZZMap(reps=4).circuit(7), 1000, 4000, noisy),
        "Gradient of a Gram matrix, 800 x 10": gradient("local:statevector", 800, 10, "overlaps"),
        "Gradient of a Gram matrix, 200 x 50": gradient("local", 200, 50, "overlaps"),
        "Gradient of one row's Bloch vectors, 22 qubits": gradient("local:statevector", 1, 22, "expectations"),
    }
    for name, job in jobs.items():
        alone = threadpool_limits.wrap(limits=1)(job)
        np.testing.assert_allclose(alone(), job(), atol=1e-12)
        together, single = times_in_turn(job, alone, rounds=2 if "100 x 22" in name else 7)
        yield Row(name, together, "one core", single, must=1.7)
