"""Tiles, files and Dask.

Exact `FidelityKernel()` matrices through `kernel.matrix`. The Dask workers are processes with one thread each, and
share the machine with the scheduler and the client.
"""

import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.suites.mps import samples
from qkern import FidelityKernel


def to_file(X: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as folder:
        FidelityKernel().matrix(X, out=Path(folder) / "K.npy")


def files() -> Iterator[Row]:
    X, kernel = samples(6000, 30), FidelityKernel()
    small = best_time(lambda: to_file(X[:600]))
    whole = best_time(lambda: kernel(X), warm_up=False)
    tiled = best_time(lambda: kernel.matrix(X), warm_up=False)
    filed = best_time(lambda: to_file(X), warm_up=False)
    yield Row("6,000 rows, 30 qubits, in tiles", tiled, "one call", whole, must=0.8)
    yield Row("The same into a file", filed, "one call", whole, must=None, note="each tile is flushed to the disk")
    yield Row("Time to a file, 6,000 rows over 600", filed / small, unit="x", at_most=120, note="100 times the entries")
    tracemalloc.start()
    to_file(samples(12_000, 4))
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    yield Row("Peak memory, 12,000 rows to a file", peak, unit="MiB", at_most=256, note="the matrix is 1,099 MiB")


def workers() -> Iterator[Row]:
    from distributed import Client, LocalCluster

    X, kernel = samples(3500, 165), FidelityKernel()

    def time_with(count: int) -> float:
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        with LocalCluster(n_workers=count, **options) as cluster, Client(cluster) as client:
            client.run(kernel, X[:20])
            found = []
            seconds = best_time(lambda: found.append(kernel.matrix(X, client=client)), seconds=0, warm_up=False)
        np.testing.assert_allclose(found[0][::100, ::100], kernel(X[::100]), atol=1e-12)
        return seconds

    yield Row("3,500 rows, 165 qubits, two workers", time_with(2), "one worker", time_with(1), must=1.7)


def rows() -> Iterator[Row]:
    yield from files()
    yield from workers()
