"""Tiles, files and Dask.

`FidelityKernel()` matrices through `kernel.matrix`. The Dask workers are processes with one thread each, and
share the machine with the scheduler and the client.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, best_time
from benchmarks.suites.mps import gram_time, samples
from qkern import FidelityKernel


def to_file(X: np.ndarray) -> float:
    """The seconds to fill a new file, without those to delete it."""
    with tempfile.TemporaryDirectory() as folder:
        return best_time(lambda: FidelityKernel().matrix(X, out=Path(folder) / "K.npy"), seconds=0, warm_up=False)


def files() -> Iterator[Row]:
    X, kernel = samples(6000, 30), FidelityKernel()
    small = min(to_file(X[:600]) for _ in range(4))
    whole = best_time(lambda: kernel(X), warm_up=False)
    tiled = best_time(lambda: kernel.matrix(X), warm_up=False)
    filed = to_file(X)
    yield Row("6,000 rows, 30 qubits, in tiles", tiled, "one call", whole, must=0.8)
    yield Row("The same into a file", filed, "one call", whole, must=None, note="each tile is flushed to the disk")
    yield Row("Time to a file, 6,000 rows over 600", filed / small, unit="x", at_most=120, note="100 times the entries")
    tracemalloc.start()
    to_file(samples(7000, 4))
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    yield Row("Peak memory, 7,000 rows to a file", peak, unit="MiB", at_most=128, note="the matrix is 374 MiB")


def workers() -> Iterator[Row]:
    from distributed import Client, LocalCluster

    jobs = {
        "4,500 rows, 165 qubits, exact": (FidelityKernel(), samples(4500, 165)),
        "5,000 rows, 30 qubits, 1,000 shots": (FidelityKernel(shots=1000, random_state=0), samples(5000, 30)),
    }
    seconds = {}
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        for count in 1, 2:
            cluster.scale(count)
            client.wait_for_workers(count)
            for job, (kernel, X) in jobs.items():
                client.run(kernel, X[:200])
                start = time.perf_counter()
                matrix = kernel.matrix(X, client=client, tile=512)
                seconds[job, count] = time.perf_counter() - start
                np.testing.assert_allclose(matrix[::100, ::100], kernel(X[::100]), atol=1e-12)
    notes = "", "entries are so cheap that receiving them takes a share of the same cores"
    for job, must, note in zip(jobs, (1.7, None), notes, strict=True):
        yield Row(f"{job}, two workers", seconds[job, 2], "one worker", seconds[job, 1], must=must, note=note)


def cores() -> Iterator[Row]:
    with threadpool_limits(1):
        one = gram_time(1200, 165)
    with threadpool_limits(2):
        two = gram_time(1200, 165)
    note = "without Dask: what this machine's second core adds to such work"
    yield Row("1,200 rows, 165 qubits, exact, two threads", two, "one thread", one, must=None, note=note)


def rows() -> Iterator[Row]:
    yield from files()
    yield from workers()
    yield from cores()
