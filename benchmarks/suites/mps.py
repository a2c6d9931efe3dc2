"""Matrix product states.

The map is `ZZMap()`: two repetitions, nearest neighbours. Aer runs one overlap circuit per entry. quimb builds each
state once and contracts them pair by pair; the time to build them is left out. Both are timed on a few entries.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import FidelityKernel, get_backend
from qkern.backend import TooLargeError
from qkern.feature_maps import ZZMap

ROWS = 500
PEER_ROWS = 4


def samples(rows: int, qubits: int) -> np.ndarray:
    """Rows near enough to each other that their overlaps are far from zero, and worth comparing."""
    return 1 + np.random.default_rng(qubits).normal(scale=0.1 / np.sqrt(qubits), size=(rows, qubits))


def gram_time(rows: int, qubits: int, backend: str = "local:mps", reps: int = 2) -> float:
    kernel, X = FidelityKernel(ZZMap(reps), backend=backend), samples(rows, qubits)
    return best_time(lambda: kernel(X), seconds=0.3)


def aer(X: np.ndarray, reps: int):
    from qiskit import transpile
    from qiskit.circuit.library import zz_feature_map
    from qiskit_aer import AerSimulator

    simulator = AerSimulator(method="matrix_product_state")
    circuit = transpile(zz_feature_map(X.shape[1], reps, "linear"), basis_gates=["h", "p", "cx"], optimization_level=0)
    circuits = [x.compose(y.inverse()) for x, y in combinations(map(circuit.assign_parameters, X), 2)]
    for overlap in circuits:
        overlap.save_amplitudes_squared([0])

    def entries() -> list[float]:
        result = simulator.run(circuits, shots=1).result()
        return [result.data(number)["amplitudes_squared"][0] for number in range(len(circuits))]

    return entries


def quimb(X: np.ndarray, reps: int):
    from quimb.tensor import CircuitMPS

    states = []
    for row in X:
        circuit = CircuitMPS(len(row), cutoff=1e-20)
        for gate in ZZMap(reps).circuit(len(row)).bind(row.tolist()).gates():
            circuit.apply_gate(gate.name, params=[] if gate.angle is None else [gate.angle], qubits=gate.targets)
        states.append(circuit.psi)
    return lambda: [abs(x.overlap(y)) ** 2 for x, y in combinations(states, 2)]


def peers() -> Iterator[Row]:
    for qubits, reps in (100, 2), (40, 3):
        X = samples(PEER_ROWS, qubits)
        expected = FidelityKernel(ZZMap(reps))(X)[np.triu_indices(PEER_ROWS, 1)]
        ours = gram_time(ROWS, qubits, "local", reps) / (ROWS * (ROWS - 1) / 2)
        for name, peer, must in ("Aer, MPS method", aer, 500), ("quimb", quimb, 5):
            entries = peer(X, reps)
            np.testing.assert_allclose(entries(), expected, atol=1e-5)
            theirs = best_time(entries, warm_up=False) / len(expected)
            job = f"One entry at {qubits} qubits, {reps} repetitions"
            yield Row(job, ours, name, theirs, must=must, note=f"of {ROWS} rows; the peer on {PEER_ROWS}")


def growth() -> Iterator[Row]:
    base = gram_time(300, 30)
    factor = gram_time(3000, 30) / base
    yield Row("Time at 3,000 rows over 300, 30 qubits", factor, unit="x", at_most=120, note="100 times the entries")
    wide = gram_time(300, 300)
    yield Row("Time at 300 qubits over 30, 300 rows", wide / base, unit="x", at_most=15, note="10 times the qubits")
    yield Row("Time per added qubit, 30 to 300, 300 rows", (wide - base) / 270)
    for qubits in 8, 9, 10, 11:
        best = min(gram_time(1000, qubits, engine) for engine in ("local:mps", "local:statevector"))
        job = f"`local` on 1,000 rows of {qubits} qubits"
        yield Row(job, gram_time(1000, qubits, "local"), "the quicker engine", best, must=0.7)


def latency() -> Iterator[Row]:
    kernel, X = FidelityKernel(), samples(301, 100)
    yield Row("One row against 300, 100 qubits", best_time(lambda: kernel(X[:1], X[1:])))

    def refuse() -> None:
        try:
            get_backend("local:mps").overlaps(*job)
        except TooLargeError:
            return
        raise AssertionError("the circuit was not refused")

    job = ZZMap(entanglement="full").angles(np.random.default_rng(0).normal(size=(1000, 100)))
    yield Row("Refusing full entanglement, 100 qubits", best_time(refuse, warm_up=False), at_most=2)


def rows() -> Iterator[Row]:
    for part in peers, growth, latency:
        yield from part()
