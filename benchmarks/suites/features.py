"""Quantum features with shots, at 156 qubits.

`QuantumFeatures.fit_transform` on `local`, for all Bloch vectors of 200 rows under a ZZ map of two repetitions. The
figure is the time with 1,024 shots over the time of the exact values.
"""

import numpy as np

from benchmarks.harness import Row, best_time
from benchmarks.suites.lightcone import HEAVY_HEX
from qkern import QuantumFeatures
from qkern.feature_maps import ZZMap

X = np.random.default_rng(0).uniform(0, 1, (200, 156))


def seconds(entanglement, shots):
    return best_time(lambda: QuantumFeatures(ZZMap(entanglement=entanglement), shots=shots).fit_transform(X))


def rows():
    for name, entanglement in ("line", "linear"), ("heavy-hex", HEAVY_HEX):
        exact, sampled = seconds(entanglement, None), seconds(entanglement, 1024)
        note = f"{1e3 * sampled:.1f} ms against {1e3 * exact:.1f} ms"
        yield Row(f"Shots against exact values, {name}", sampled / exact, unit="x", at_most=3, note=note)
