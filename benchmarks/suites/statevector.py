"""The local simulator.

Symmetric Gram matrices in double precision, through `FidelityKernel(map)(X)`; ZZ maps have two repetitions. Linear ZZ
maps are compared on the default back end, which takes those of about 9 qubits or more to the matrix product state
engine. All other rows, and the one against bare BLAS, are held to `local:statevector`. Every peer runs with the same
threads, and its matrix is checked against qkern's. "+ GEMM" is the faster of Qulacs and PennyLane broadcasting (tried
up to 12 qubits), followed by one complex matrix product. The rows for a GPU appear only where CuPy finds one.
"""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import dense_peers as peers
from benchmarks.dense_peers import Job
from benchmarks.harness import Row, best_time
from qkern import get_backend

DENSE = "local:statevector"
BY_HAND = {
    Job(440, 3): 2,
    Job(500, 5, "full"): 2,
    Job(500, 7): 2,
    Job(569, 8, "full"): 3,
    Job(1000, 10): 3,
    Job(1000, 10, "full"): 3,
    Job(500, 12): 8,
    Job(500, 12, "full"): 8,
    Job(100, 16, "full"): 8,
    Job(20, 20): 8,
    Job(6, 20, "full"): 8,
    Job(440, 4, "layers"): 2,
    Job(500, 10, "layers"): 2,
    Job(100, 16, "layers"): 2,
}


def timed(action: Callable[[], np.ndarray], seconds: float = 0.25) -> tuple[float, np.ndarray]:
    """The best time and the result. A slow action runs once."""
    time.sleep(0.1)  # for the last action's BLAS and OpenMP threads to stop spinning
    start = time.perf_counter()
    result = action()
    first = time.perf_counter() - start
    return (first if first > 1 else min(first, best_time(action, seconds=seconds, warm_up=False))), result


def our_time(job: Job, backend: object = "local") -> tuple[float, np.ndarray]:
    action = partial(peers.ours(job, backend), job.samples())
    action()
    return timed(action)


def compared(job: Job, peer: str, gram: peers.Gram, must: float, note: str = "") -> Row:
    ours, expected = our_time(job, "local" if job.kind == "linear" else DENSE)
    theirs, found = timed(partial(gram, job.samples()))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    return Row(str(job), ours, peer, theirs, must=must, note=note)


def fastest(candidates: dict[str, Callable[[np.ndarray], np.ndarray]], X: np.ndarray) -> str:
    for candidate in candidates.values():
        candidate(X[:2])
    return min(candidates, key=lambda name: best_time(partial(candidates[name], X), seconds=0.02, warm_up=False))


def libraries() -> Iterator[Row]:
    for job in Job(440, 3), Job(500, 12, "full"):
        yield compared(job, "Qiskit ML `FidelityStatevectorKernel`", peers.qiskit_ml(job), 100)
    for job in Job(440, 3), Job(500, 12):
        executors = {name: peers.squlearn(job, name) for name in ("qulacs", "pennylane", "statevector_simulator")}
        name = fastest(executors, job.samples()[:20])
        yield compared(job, f"sQUlearn, {name}", executors[name], 50, "its fastest executor on 20 rows")


def by_hand() -> Iterator[Row]:
    for job, must in BY_HAND.items():
        simulators = {"Qulacs": peers.qulacs_states(job)}
        if job.qubits <= 12:  # beyond, PennyLane takes several times as long as Qulacs
            simulators["PennyLane broadcasting"] = peers.pennylane_states(job)
        name = fastest(simulators, job.samples()[: 1 << 17 >> job.qubits]) if job.qubits <= 12 else "Qulacs"
        yield compared(job, f"{name} + GEMM", lambda X, states=simulators[name]: peers.gemm(states(X)), must)


def bare_products() -> Iterator[Row]:
    job = Job(2000, 10)
    both = np.random.default_rng(0).normal(size=(job.rows, 2 << job.qubits))
    real, imag = map(np.ascontiguousarray, np.hsplit(both, 2))
    first, second = np.empty((2, job.rows, job.rows))

    def products() -> np.ndarray:
        np.matmul(both, both.T, out=first)
        return np.matmul(real, imag.T, out=second)

    note = "one SYRK and one GEMM on states that already exist"
    yield Row(str(job), our_time(job, DENSE)[0], "bare BLAS", timed(products, 0.6)[0], must=1 / 1.6, note=note)


def growth() -> Iterator[Row]:
    def time_of(rows: int, qubits: int) -> float:
        return our_time(Job(rows, qubits, "full"), DENSE)[0]

    factor = time_of(5000, 8) / time_of(500, 8)
    yield Row("Time at 5,000 rows over 500, 8 qubits", factor, unit="x", at_most=120, note="100 times the entries")
    times = [time_of(100, qubits) for qubits in range(12, 19)]
    steps = ", ".join(f"{step:.1f}" for step in np.divide(times[1:], times[:-1]))
    mean = (times[-1] / times[0]) ** (1 / (len(times) - 1))
    yield Row("Time per added qubit, 12 to 18, 100 rows", mean, unit="x", at_most=2.3, note=f"steps: {steps}")
    job = Job(1, 23, "layers")
    with threadpool_limits(1):
        alone = our_time(job, DENSE)[0]
    yield Row(f"{job}, all threads", our_time(job, DENSE)[0], "one thread", alone, must=None)
    job = Job(1000, 12, "full")
    single, _ = our_time(job, get_backend(DENSE, precision="single"))
    yield Row(f"{job}, single precision", single, "double precision", our_time(job, DENSE)[0], must=None)


def memory() -> Iterator[Row]:
    limit = 64
    for job in Job(2000, 12, "full"), Job(6, 20, "layers"):
        kernel, X = peers.ours(job, get_backend(DENSE, memory_limit=limit << 20)), job.samples()
        kernel(X[:2])
        tracemalloc.start()
        matrix = kernel(X)
        beyond = (tracemalloc.get_traced_memory()[1] - matrix.nbytes) / 2**20
        tracemalloc.stop()
        note = f"`memory_limit` of {limit} MiB; all the states would take {job.rows * 16 << job.qubits >> 20} MiB"
        yield Row(f"Peak memory beyond the result, {job}", beyond, unit="MiB", at_most=limit, note=note)


def cold_start() -> Iterator[Row]:
    command = [str(Path(sys.executable).with_name("qkern")), "evaluate", "breast-cancer"]
    imports = [sys.executable, "-c", "import sklearn.svm, pandas"]
    ours, theirs = (partial(subprocess.run, words, check=True, capture_output=True) for words in (command, imports))
    job, peer = "A second `qkern evaluate breast-cancer`", "`import sklearn.svm, pandas`"
    yield Row(job, best_time(ours, seconds=3), peer, best_time(theirs, seconds=2, warm_up=False), must=0.5)


def rows() -> Iterator[Row]:
    for part in libraries, by_hand, bare_products, growth, memory, cold_start:
        yield from part()
