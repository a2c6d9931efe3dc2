"""Mitigation against the exact kernel, under Aer's model of IBM's calibration snapshots.

That model has depolarising gates, relaxation and readout errors, and no coherent errors or drift.
"""

import numpy as np
import pytest

from qkern import FidelityKernel
from qkern.feature_maps import ZZMap

X = np.random.default_rng(0).uniform(-1, 1, (12, 3))


@pytest.mark.parametrize("device", ["essex", "melbourne"])
@pytest.mark.parametrize("feature_map", [ZZMap(), ZZMap(bandwidth=0.2)], ids=["wide", "narrow"])
def test_mitigated_error_at_three_qubits(device, feature_map):
    measured = FidelityKernel(feature_map, backend=f"ibm:{device}", shots=4096, random_state=0)(X)
    assert np.sqrt(np.mean((measured - FidelityKernel(feature_map)(X)) ** 2)) <= 0.025
