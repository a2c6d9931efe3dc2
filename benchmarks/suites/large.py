"""A large Gram matrix.

6,400 rows of 165 features, the size of the study by Metcalf et al. (SC24), through `FidelityKernel()` with its default
nearest-neighbour map. The rows are random. Memory is the peak resident size of the whole process.
"""

import resource
import sys
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Row
from qkern import FidelityKernel


def rows() -> Iterator[Row]:
    X = np.random.default_rng(0).normal(scale=0.01, size=(6400, 165))
    start = time.perf_counter()
    matrix = FidelityKernel()(X)
    yield Row("6,400 rows, 165 qubits", time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    np.testing.assert_allclose(matrix[::640, ::640], FidelityKernel()(X[::640]), atol=1e-12)
    yield Row("Peak memory", peak / 2**20, unit="MiB", at_most=2048, note=f"the matrix is {matrix.nbytes >> 20} MiB")
