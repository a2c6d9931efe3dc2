"""The PennyLane plugin.

Against `pennylane.kernels.square_kernel_matrix` on the same devices, and against a broadcast QNode.
"""

from collections.abc import Iterator
from itertools import count
from math import comb
from typing import Any

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.vendor_calls import OBSERVABLES, own_time, primitive_rows
from qkern import FidelityKernel, get_backend
from qkern.feature_maps import ZZMap

ROWS, QUBITS, SHOTS = 60, 4, 1024
TIMED_ROWS = 12
X = np.random.default_rng(0).uniform(0, 1.5, (ROWS, QUBITS))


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

    def ours(backend: object, shots: int | None, twirl: bool | str = False) -> None:
        found = FidelityKernel(ZZMap(), backend=backend, shots=shots, twirl=twirl, random_state=next(seeds))(X)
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
    total, own = own_time(lambda: ours(backend, SHOTS), qml, "execute")
    job, seconds = (
        f"{ROWS}x{QUBITS} kernel on default.mixed with readout error, {SHOTS:,} shots",
        theirs("default.mixed", SHOTS, 0.01),
    )
    yield Row(job, total, peer, seconds, note=f"{scaled}; no twirling")
    yield Row(f"{job}: qkern's own time as a share of the peer's", 100 * own / seconds, unit="%", at_most=10)
    twirled = best_time(lambda: ours(backend, SHOTS, "auto"), warm_up=False)
    yield Row(f"{job}, at the defaults", twirled, peer, seconds, must=None, note="twirled, which the peer is not")

    device = qml.device("lightning.qubit", wires=QUBITS)

    @qml.qnode(device, shots=SHOTS, diff_method=None)
    def counts(rows: np.ndarray) -> Any:
        encode(rows.T)
        return qml.counts()

    @qml.qnode(device, diff_method=None)
    def values(rows: np.ndarray) -> Any:
        encode(rows.T)
        return [qml.expval(getattr(qml, text[0])(int(text[1]))) for text in OBSERVABLES]

    yield from primitive_rows(
        "pennylane:lightning.qubit",
        (qml, "execute"),
        "a broadcast QNode",
        lambda rows: [tally.get("0" * QUBITS, 0) for tally in counts(rows)],
        lambda rows: np.transpose(values(rows)),
        200,
    )
