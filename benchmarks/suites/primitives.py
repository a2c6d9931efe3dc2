"""`qkern.run` and `qkern.expectations` on `local`.

Each job has 1,000 rows of a ZZ map with two repetitions. Counts take 1,024 shots, and the observables are Z on each
qubit and XX on each two neighbours. A peer gets all rows in one batched call, and its values are checked.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

import qkern
from benchmarks.dense_peers import Job
from benchmarks.harness import Row, best_time
from qkern.feature_maps import ZZMap

ROWS, SHOTS = 1000, 1024
# Each job with the rows on which the peers are timed.
JOBS = {Job(ROWS, 4): 200, Job(ROWS, 16): 16, Job(ROWS, 16, "full"): 16}

Call = Callable[[np.ndarray], Any]


def terms(qubits: int) -> list[tuple[str, list[int]]]:
    return [("Z", [q]) for q in range(qubits)] + [("XX", list(pair)) for pair in pairwise(range(qubits))]


def ours(job: Job) -> tuple[Call, Call]:
    feature_map = ZZMap(entanglement=job.kind)
    observables = [" ".join(map("{}{}".format, *term)) for term in terms(job.qubits)]
    return partial(
        qkern.run, feature_map, shots=SHOTS
    ), lambda X: qkern.expectations(feature_map, observables, X).values


def aer(job: Job) -> tuple[Call, Call]:
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.primitives import EstimatorV2, SamplerV2

    circuit = QuantumCircuit(job.qubits)
    for name, qubits, angle in job.gates(ParameterVector("x", job.qubits)):
        getattr(circuit, name)(*([] if angle is None else [angle]), *qubits)
    measured, sampler, estimator = circuit.measure_all(inplace=False), SamplerV2(), EstimatorV2()
    observables = [SparsePauliOp.from_sparse_list([(*term, 1)], job.qubits) for term in terms(job.qubits)]
    return (
        lambda X: sampler.run([(measured, X)], shots=SHOTS).result(),
        lambda X: estimator.run([(circuit, observables, X[:, None])]).result()[0].data.evs,
    )


def lightning(job: Job) -> tuple[Call, Call]:
    import pennylane as qml

    device = qml.device("lightning.qubit", wires=job.qubits)
    operations = {"h": qml.Hadamard, "rz": qml.RZ, "rzz": qml.IsingZZ}
    observables = [qml.Z(on[0]) if name == "Z" else qml.X(on[0]) @ qml.X(on[1]) for name, on in terms(job.qubits)]

    def circuit(measure: Callable[[], Any], X: np.ndarray) -> Any:
        for name, qubits, angle in job.gates(X.T):
            operations[name](*([] if angle is None else [angle]), wires=qubits)
        return measure()

    sample = qml.QNode(lambda X: circuit(qml.sample, X), device, shots=SHOTS, diff_method=None)
    values = qml.QNode(lambda X: circuit(lambda: [*map(qml.expval, observables)], X), device, diff_method=None)
    return sample, lambda X: np.transpose(values(X))


def rows() -> Iterator[Row]:
    for job, count in JOBS.items():
        X, own = job.samples(), ours(job)
        times, note = [best_time(partial(call, X)) for call in own], f"peer timed on {count} rows and scaled"
        for name, peer in ("Aer's primitives", aer(job)), ("`lightning.qubit`", lightning(job)):
            np.testing.assert_allclose(peer[1](X[:2]), own[1](X[:2]), atol=1e-9)
            peer[0](X[:2])
            for kind, seconds, call in zip(("run", "expectations"), times, peer, strict=True):
                theirs = best_time(partial(call, X[:count]), seconds=0.2, warm_up=False) * ROWS / count
                yield Row(f"`{kind}`, {job}", seconds, name, theirs, must=10, note=note)
