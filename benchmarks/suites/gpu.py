"""The GPU.

This suite has rows only on a machine with a CUDA device and the `gpu` extra. Each matrix is checked against its peer's.
The CPU path is held to two threads.
"""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import dense_peers as peers
from benchmarks.dense_peers import Gram, Job
from benchmarks.harness import Row, best_time
from qkern import get_backend
from qkern.backend import BackendError

DENSE, CHAIN = Job(4000, 16, "full"), Job(6400, 165)
CPU = "qkern on two CPU threads"


def timed(gram: Gram, X: np.ndarray) -> tuple[float, np.ndarray]:
    gram(X[:100])
    found = []
    return best_time(lambda: found.append(gram(X)), seconds=0, warm_up=False), found[0]


def product_seconds(job: Job) -> float:
    """The card's time for the `3 m^2 2^n` operations of a Gram matrix, at the rate of one large product."""
    import cupy

    side = 8192
    square = cupy.ones((side, side))
    seconds = best_time(lambda: (square @ square)[0, 0].item())
    return seconds * (3 * job.rows**2 << job.qubits) / (2 * side**3)


def rows() -> Iterator[Row]:
    try:
        backend = get_backend("local", device="gpu")
    except BackendError:
        return
    for job, must in (DENSE, 20), (CHAIN, 50):
        X, gram = job.samples(), peers.ours(job, backend)
        ours, matrix = best_time(partial(gram, X)), gram(X)
        rivals = {CPU: (peers.ours(job), must)}
        if job is DENSE and find_spec("torch"):
            rivals["batched PyTorch on the GPU"] = peers.pytorch(job, "cuda"), 2
        for name, (rival, least) in rivals.items():
            with threadpool_limits(2):
                theirs, found = timed(rival, X)
            np.testing.assert_allclose(found, matrix, atol=1e-9)
            yield Row(str(job), ours, name, theirs, must=least)
        if job is DENSE:
            yield Row(
                str(job), ours, "the card's matrix products alone", product_seconds(job), must=None, note="aim: 0.8x"
            )
