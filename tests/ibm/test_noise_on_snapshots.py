"""The emulator against Aer, and mitigation against the exact kernel, on IBM's calibration snapshots."""

import numpy as np
import pytest
from qiskit import qasm3
from qiskit_aer import AerSimulator
from qiskit_ibm_runtime.fake_provider import FakeMelbourneV2

from qkern import FidelityKernel
from qkern.feature_maps import ZZMap

X = np.random.default_rng(0).uniform(-1, 1, (12, 3))


def test_the_emulator_agrees_with_aers_own_noise_model():
    shots = 200_000
    kernel = FidelityKernel(
        ZZMap(bandwidth=0.2), backend="emulator:ibm:melbourne", shots=shots, mitigation=None, random_state=0
    )
    circuits = [qasm3.loads(kernel.to_qasm(X[0], row)) for row in X[:3]]
    simulator = AerSimulator.from_backend(FakeMelbourneV2(), method="density_matrix")
    expected = [
        counts["000"] / shots for counts in simulator.run(circuits, shots=shots, seed_simulator=0).result().get_counts()
    ]
    assert kernel(X[:1], X[:3])[0] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("device", ["essex", "melbourne", "fake_sherbrooke", "fake_fez"])
def test_the_emulator_agrees_with_the_snapshot_within_shot_noise(device):
    options = {"shots": 50_000, "mitigation": None, "random_state": 0}
    ours, aer = (
        FidelityKernel(ZZMap(bandwidth=0.2), backend=f"{prefix}ibm:{device}", **options).estimate(X[:5])
        for prefix in ("emulator:", "")
    )
    assert np.abs((ours.values - aer.values) / np.hypot(ours.errors, aer.errors)).max() < 4.5


@pytest.mark.parametrize("device", ["essex", "melbourne"])
@pytest.mark.parametrize("feature_map", [ZZMap(), ZZMap(bandwidth=0.2)], ids=["wide", "narrow"])
def test_mitigated_error_at_three_qubits(device, feature_map):
    measured = FidelityKernel(feature_map, backend=f"ibm:{device}", shots=4096, random_state=0)(X)
    assert np.sqrt(np.mean((measured - FidelityKernel(feature_map)(X)) ** 2)) <= 0.025
