"""What the vendors' suites share: `qkern.run` and `qkern.expectations` beside an SDK's own batched call."""

import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any
from unittest import mock

import numpy as np

import qkern
from benchmarks.harness import Row, best_time
from qkern.feature_maps import ZZMap

ROWS, QUBITS, SHOTS = 1000, 4, 1024
X = np.random.default_rng(1).uniform(0, 1.5, (ROWS, QUBITS))
CIRCUIT = ZZMap().circuit(QUBITS)
OBSERVABLES = [f"{letter}{qubit}" for qubit in range(QUBITS) for letter in "XYZ"]
seeds = count()


def own_time(action: Callable[[], object], owner: object, name: str) -> tuple[float, float]:
    """The seconds that ``action`` takes, and those of them spent outside the SDK's function ``owner.name``."""
    inner, inside = getattr(owner, name), 0.0

    def timed(*args: object, **options: object) -> object:
        nonlocal inside
        start = time.perf_counter()
        result = inner(*args, **options)
        inside += time.perf_counter() - start
        return result

    with mock.patch.object(owner, name, timed):
        total = best_time(action, seconds=0, warm_up=False)
    return total, total - inside


def primitive_rows(
    backend: str,
    sdk_function: tuple[object, str],
    peer: str,
    counts: Callable[[np.ndarray], list[float]],
    values: Callable[[np.ndarray], Any],
    timed_rows: int = ROWS,
) -> Iterator[Row]:
    """For some rows, the peer's ``counts`` gives how often all bits were 0, and its ``values`` the expectations."""

    def run() -> Any:
        return qkern.run(CIRCUIT, X, backend=backend, shots=SHOTS, twirl=False, random_state=next(seeds))

    def expectations() -> Any:
        return qkern.expectations(CIRCUIT, OBSERVABLES, X, backend=backend).values

    found = run()
    np.testing.assert_allclose([found[row].get("0" * QUBITS, 0) for row in range(5)], counts(X[:5]), atol=0.1 * SHOTS)
    np.testing.assert_allclose(expectations()[:5], values(X[:5]), atol=1e-9)
    note = "" if timed_rows == ROWS else f"peer timed on {timed_rows} rows and scaled"
    for name, ours, theirs in ("run", run, counts), ("expectations", expectations, values):
        job = f"qkern.{name}, {ROWS:,} rows of {QUBITS} qubits on {backend}"
        seconds = best_time(lambda theirs=theirs: theirs(X[:timed_rows]), warm_up=False) * ROWS / timed_rows
        total, own = min(own_time(ours, *sdk_function) for _ in range(2))
        yield Row(job, total, peer, seconds, must=1 / 1.1, note=note)
        yield Row(f"{job}: qkern's own time as a share of the peer's", 100 * own / seconds, unit="%", at_most=10)
