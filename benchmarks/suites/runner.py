"""Planning, the journal, and sending only light cones.

Three qubits. The peer for a journal read is the cache that a user would write by hand: one SQLite row per entry. The
peer for shots on the local simulator is Qiskit ML's statevector kernel with its `shots` option.
"""

import sqlite3
import tempfile
import tracemalloc
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import FidelityKernel, QuantumFeatures
from qkern.feature_maps import HamiltonianMap, ZZMap


def rows_of(count):
    return np.random.default_rng(0).uniform(-1, 1, (count, 3))


def read_by_hand(path, X):
    matrix, keys = np.eye(len(X)), [row.tobytes() for row in X]
    with closing(sqlite3.connect(path)) as db:
        for i, j in zip(*np.triu_indices(len(X), 1), strict=True):
            (value,) = db.execute("SELECT value FROM entries WHERE key = ?", (keys[i] + keys[j],)).fetchone()
            matrix[i, j] = matrix[j, i] = value
    return matrix


def write_by_hand(path, X, matrix):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE entries (key BLOB PRIMARY KEY, value REAL) WITHOUT ROWID")
        pairs = zip(*np.triu_indices(len(X), 1), strict=True)
        db.executemany(
            "INSERT INTO entries VALUES (?, ?)", ((X[i].tobytes() + X[j].tobytes(), matrix[i, j]) for i, j in pairs)
        )


def rows():
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    for count in 60, 440:
        X = rows_of(count)
        peer = FidelityStatevectorKernel(
            feature_map=zz_feature_map(3, entanglement="linear"), shots=1024, enforce_psd=False
        )
        ours, theirs = (
            best_time(lambda X=X: FidelityKernel(shots=1024)(X)),
            best_time(lambda X=X, peer=peer: peer.evaluate(X)),
        )
        yield Row(f"Gram matrix with shots, {count} rows", ours, "Qiskit ML", theirs)
        budgeted = best_time(lambda X=X: FidelityKernel(shots=1024, max_shots=10**9)(X))
        yield Row("The same under max_shots, as a multiple", budgeted / ours, unit="x", at_most=1.5)

    for count in 60, 600:
        with tempfile.TemporaryDirectory() as folder:
            X, cache = rows_of(count), Path(folder) / "cache.db"

            def journalled(X=X, folder=folder):
                return FidelityKernel(shots=1024, journal=Path(folder) / "run.qkj")(X)

            write_by_hand(cache, X, journalled())
            assert np.array_equal(journalled(), read_by_hand(cache, X))
            theirs = best_time(lambda X=X, cache=cache: read_by_hand(cache, X))
            yield Row(
                f"Reading {count * (count - 1) // 2:,} entries back", best_time(journalled), "SQLite by hand", theirs
            )

    kernel = FidelityKernel(backend="ibm:melbourne")
    for count in 1415, 14_150:
        X = rows_of(count)
        job = f"Planning {kernel.plan(X).entries:,} entries on Melbourne"
        yield Row(job, best_time(lambda X=X: kernel.plan(X)), note="compiled already, with packing and mitigation")
        tracemalloc.start()
        kernel.plan(X)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        yield Row(f"{job}, peak memory", peak, unit="MiB", at_most=20)

    X, feature_map = np.random.default_rng(0).uniform(-1, 1, (4, 156)), ZZMap(bandwidth=0.5)
    for device, width in ("melbourne", 100), ("fake_fez", 156):
        model = QuantumFeatures(feature_map, backend=f"emulator:ibm:{device}", shots=4096, random_state=0)
        miss = model.fit_transform(X[:, :width]) - QuantumFeatures(feature_map).fit_transform(X[:, :width])
        yield Row(f"{width} features on {device}, 4,096 shots", np.sqrt(np.mean(miss**2)), unit="RMS", at_most=0.04)

    plan = QuantumFeatures(feature_map, ["Z70"], backend="emulator:ibm:fake_fez", pack=False).plan(X)
    yield Row("Z on one of 156 qubits", len(plan.qubits), unit="qubits", at_most=5)
    plan = QuantumFeatures(HamiltonianMap("heisenberg", reps=6), backend="emulator:ibm:fake_fez").plan(np.eye(60)[:1])
    yield Row("A one-hot row under the Heisenberg map", plan.two_qubit_gates, unit="two-qubit gates", at_most=12)
    one_hot = np.eye(60)[[5, 40]]
    kernel = FidelityKernel(HamiltonianMap("heisenberg", reps=6), backend="emulator:ibm:fake_fez")
    plan = kernel.plan(one_hot[:1], one_hot[1:])
    yield Row("The overlap of two such rows", plan.two_qubit_gates, unit="two-qubit gates", at_most=12)
