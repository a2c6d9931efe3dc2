"""The PennyLane plugin.

Against `pennylane.kernels.square_kernel_matrix` on the same devices.
"""

import time
from collections.abc import Callable, Iterator
from itertools import count
from math import comb
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import FidelityKernel, get_backend
from qkern.feature_maps import ZZMap

ROWS, QUBITS, SHOTS = 60, 4, 1024
TIMED_ROWS = 12
X = np.random.default_rng(0).uniform(0, 1.5, (ROWS, QUBITS))


def own_share(action: Callable[[], object], owner: object, name: str) -> tuple[float, float]:
    """The seconds that ``action`` takes, and its time outside ``owner.name`` as a percentage of that inside."""
    inner, inside = getattr(owner, name), 0.0

    def timed(*args: object, **options: object) -> object:
        nonlocal inside
        start = time.perf_counter()
        result = inner(*args, **options)
        inside += time.perf_counter() - start
        return result

    with mock.patch.object(owner, name, timed):
        total = best_time(action, seconds=0, warm_up=False)
    return total, 100 * (total - inside) / inside


def rows() -> Iterator[Row]:
    import pennylane as qml

    seeds, exact = count(), FidelityKernel(ZZMap())(X)
    scaled = f"peer timed on {TIMED_ROWS} rows and scaled by entries"

    def encode(x: np.ndarray) -> None:
        for _ in range(2):
            for q in range(QUBITS):
                qml.Hadamard(q)
                qml.RZ(2 * x[q], q)
            for q in range(QUBITS - 1):
                qml.IsingZZ(2 * (np.pi - x[q]) * (np.pi - x[q + 1]), [q, q + 1])

    def theirs(name: str, shots: int | None, flip: float = 0.0) -> float:
        @qml.qnode(qml.device(name, wires=QUBITS), shots=shots, diff_method=None)
        def overlap(x: np.ndarray, y: np.ndarray) -> Any:
            encode(x)
            qml.adjoint(encode)(y)
            for q in range(QUBITS if flip else 0):
                qml.BitFlip(flip, q)
            return qml.probs(wires=range(QUBITS))

        def matrix() -> None:
            found = qml.kernels.square_kernel_matrix(
                X[:TIMED_ROWS], lambda x, y: overlap(x, y)[0], assume_normalized_kernel=True
            )
            np.testing.assert_allclose(found, exact[:TIMED_ROWS, :TIMED_ROWS], atol=0.12 if shots else 1e-9)

        overlap(X[0], X[1])
        return best_time(matrix, warm_up=False) * comb(ROWS, 2) / comb(TIMED_ROWS, 2)

    def ours(backend: object, shots: int | None) -> None:
        found = FidelityKernel(ZZMap(), backend=backend, shots=shots, random_state=next(seeds))(X)
        assert abs(found - exact).max() < (0.1 if shots else 1e-9)

    peer = "PennyLane square_kernel_matrix"
    for name in "default.qubit", "lightning.qubit":
        for shots in None, SHOTS:
            job = f"{ROWS}x{QUBITS} kernel on {name}, " + (f"{shots:,} shots" if shots else "exact")
            seconds = best_time(lambda name=name, shots=shots: ours(f"pennylane:{name}", shots))
            note = scaled + ("; qkern draws the shots from exact overlaps" if shots else "")
            yield Row(job, seconds, peer, theirs(name, shots), note=note)

    backend = get_backend("pennylane:default.mixed", readout_prob=0.01)
    ours(backend, SHOTS)
    total, share = own_share(lambda: ours(backend, SHOTS), qml, "execute")
    job = f"{ROWS}x{QUBITS} kernel on default.mixed with readout error, {SHOTS:,} shots"
    yield Row(job, total, peer, theirs("default.mixed", SHOTS, 0.01), note=scaled)
    note = "PennyLane's time is that in qml.execute"
    yield Row(f"{job}: qkern's own time as a share of PennyLane's", share, unit="%", at_most=10, note=note)
