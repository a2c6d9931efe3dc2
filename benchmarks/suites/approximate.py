"""Approximate expectation values

All Bloch vectors of a ZZ map on the product of the features, per row, with `get_backend("local:approximate")`.
The true error is the largest in the Bloch vectors of five qubits, against a run at a far lower tolerance. pauli-prop
gets the largest threshold, in steps of two, at which it is as accurate there, and is scaled by the width. Its time
leaves out the conversion of the circuit and the search for that threshold.
"""

import time
from collections.abc import Iterator
from itertools import product

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.suites.lightcone import GRID, LINE, Edges
from qkern import get_backend
from qkern.feature_maps import ZZMap
from qkern.ir import lower, one_qubit_paulis

# Past this, the search for pauli-prop's threshold stops, and its time is a lower bound.
PATIENCE = 1.5


def by_pauli_prop(x: np.ndarray, edges: Edges, reps: int, qubits: range) -> Iterator[tuple[np.ndarray, float]]:
    """Some Bloch vectors and their time at ever lower thresholds. H turns every other layer from Z to X."""
    import pauli_prop
    from qiskit import QuantumCircuit
    from qiskit.quantum_info import SparsePauliOp

    circuit = QuantumCircuit(len(x))
    for single, pair in [(circuit.rx, circuit.rxx), (circuit.rz, circuit.rzz)] * (reps // 2):
        for q, value in enumerate(x):
            single(2 * value, q)
        for a, b in edges:
            pair(2 * x[a] * x[b], a, b)
    gates = pauli_prop.circuit_to_rotation_gates(circuit)
    for threshold in 0.01 / 2.0 ** np.arange(30):
        start, vector = time.perf_counter(), []
        for qubit, letter in product(qubits, "XYZ"):
            observable = SparsePauliOp.from_sparse_list([(letter, [qubit], 1)], len(x))
            moved, _ = pauli_prop.propagate_through_rotation_gates(observable, gates, 200_000, threshold, "h")
            vector.append(moved.coeffs[~moved.paulis.x.any(axis=1)].sum().real)
        yield np.array(vector), time.perf_counter() - start


def compare(name: str, edges: Edges, reps: int, bandwidth: float, count: int, tolerance: float = 0.01) -> Row:
    width = 1 + max(map(max, edges))
    x, paulis, qubits = (
        np.random.default_rng(0).uniform(0, bandwidth, width),
        one_qubit_paulis(width),
        range(3, width, width // 5 + 1),
    )
    template, table = lower(ZZMap(reps=reps, entanglement=edges, data_map="product").circuit(width))
    angles, watched = table.evaluate(x[None]), [3 * q + k for q in qubits for k in range(3)]
    backend = get_backend("local:approximate", tolerance=tolerance)
    values, errors = backend.expectations_with_errors(template, angles, paulis)
    batch = table.evaluate(np.random.default_rng(0).uniform(0, bandwidth, (count, width)))
    ours = best_time(lambda: backend.expectations(template, batch, paulis), warm_up=False) / count
    careful = get_backend("local:approximate", tolerance=tolerance / 30, row_seconds=20)
    truth = careful.expectations(template, angles, tuple(paulis[k] for k in watched))[0]
    error = abs(values[0, watched] - truth).max()
    assert error <= errors[0, watched].max() <= tolerance
    for vector, seconds in by_pauli_prop(x, edges, reps, qubits):
        if (theirs := abs(vector - truth).max()) <= error or seconds > PATIENCE:
            break
    note = f"estimate {errors[0, watched].max():.1g}; true error {error:.1g}, and pauli-prop's {theirs:.1g}"
    return Row(
        f"{name}, {reps} repetitions, features up to {bandwidth}, {count} row(s)",
        ours,
        "pauli-prop",
        seconds * width / len(qubits),
        must=10,
        note=note,
    )


def rows() -> Iterator[Row]:
    full = [(a, b) for a in range(30) for b in range(a + 1, 30)]
    yield compare("line of 60", LINE, 24, 0.2, 32)
    yield compare("line of 60", LINE, 24, 0.6, 1)
    yield compare("30 qubits, fully entangled", full, 2, 0.15, 32)
    yield compare("30 qubits, fully entangled", full, 2, 0.4, 1)
    yield compare("10 x 10 grid", GRID, 6, 0.15, 32)
