import numpy as np
import pytest
from qiskit import transpile
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator

from qkern import FidelityKernel, get_backend
from qkern.feature_maps import ZZMap

AER = AerSimulator(method="matrix_product_state", matrix_product_state_truncation_threshold=1e-24)


def run(circuit):
    return AER.run(circuit, shots=1).result().data()


def aer_map(width, reps, entanglement):
    return transpile(zz_feature_map(width, reps, entanglement), basis_gates=["h", "p", "cx"], optimization_level=0)


@pytest.mark.parametrize(
    ("width", "reps", "entanglement"), [(60, 2, "linear"), (40, 3, "linear"), (24, 1, "circular"), (9, 2, "full")]
)
def test_overlaps_equal_aer(width, reps, entanglement):
    x, y = 1 + np.random.default_rng(width).normal(scale=0.01, size=(2, width))
    circuit = aer_map(width, reps, entanglement)
    overlap = circuit.assign_parameters(x).compose(circuit.assign_parameters(y).inverse())
    overlap.save_amplitudes_squared([0])
    expected = run(overlap)["amplitudes_squared"][0]
    assert 0.01 < expected < 0.99
    found = FidelityKernel(ZZMap(reps, entanglement), backend="local:mps")([x], [y]).item()
    assert found == pytest.approx(expected, abs=1e-8)


def test_bloch_vectors_equal_aer():
    X = np.random.default_rng(0).uniform(0, 2, size=(1, 50))
    circuit = aer_map(50, 2, "linear").assign_parameters(X[0])
    for qubit in range(50):
        for axis in "XYZ":
            circuit.save_expectation_value(Pauli(axis), [qubit], label=f"{axis}{qubit}")
    data = run(circuit)
    expected = [[data[f"{axis}{qubit}"] for axis in "XYZ"] for qubit in range(50)]
    np.testing.assert_allclose(get_backend("local:mps").bloch_vectors(*ZZMap().angles(X))[0], expected, atol=1e-8)
