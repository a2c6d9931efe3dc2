"""The maps against Qiskit's circuits, and the per-sample kernels and training on Aer."""

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit.library import StatePreparation, pauli_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector, partial_trace

import qkern
from qkern import FidelityKernel, ProjectedKernel, RandomizedKernel, TrainedKernel
from qkern.feature_maps import AmplitudeMap, AngleMap, CovariantMap, PauliMap, ReuploadingMap, ZZMap
from qkern.kernels.alignment import centered_alignment

X = np.random.default_rng(0).uniform(-1, 1, (5, 4))


def covariant(x):
    circuit = QuantumCircuit(2)
    circuit.ry(np.pi / 2, [0, 1])
    circuit.cz(0, 1)
    for qubit in range(2):
        circuit.rz(x[2 * qubit + 1], qubit)
        circuit.rx(x[2 * qubit], qubit)
    return circuit


CASES = [
    (ZZMap(entanglement=name), zz_feature_map(4, entanglement=name).assign_parameters)
    for name in ("linear", "reverse_linear", "pairwise", "circular", "full")
]
CASES += [
    (
        PauliMap(["Y", "XZ", "ZYX"]),
        pauli_feature_map(4, paulis=["Y", "XZ", "ZYX"], entanglement="linear").assign_parameters,
    ),
    (AmplitudeMap(), lambda x: StatePreparation(x, normalize=True)),
    (CovariantMap(weights=[np.pi / 2, np.pi / 2, 0, 0]), covariant),
]


@pytest.mark.parametrize(("feature_map", "circuit_of"), CASES)
def test_kernels_equal_qiskits_states(feature_map, circuit_of):
    states = [Statevector(circuit_of(x)) for x in X]
    overlaps = [[abs(a.inner(b)) ** 2 for b in states] for a in states]
    np.testing.assert_allclose(FidelityKernel(feature_map)(X), overlaps, atol=1e-9)
    qubits = set(range(states[0].num_qubits))
    reduced = np.array([[partial_trace(state, list(qubits - {q})).data for q in qubits] for state in states])
    distances = (abs(reduced[:, None] - reduced) ** 2).sum(axis=(2, 3, 4))
    np.testing.assert_allclose(ProjectedKernel(feature_map)(X), np.exp(-distances), atol=1e-9)


@pytest.mark.parametrize(
    "kernel", [ProjectedKernel(ReuploadingMap()), RandomizedKernel(ReuploadingMap(), n_bases=6)], ids=repr
)
def test_mitigation_brings_per_sample_kernels_nearer_the_truth(kernel):
    data = X[:, :3]
    exact = kernel(data)
    kernel.set_params(backend="ibm:essex", shots=4096, random_state=0)
    mitigated = abs(kernel(data) - exact).mean()
    assert mitigated < 0.03
    assert mitigated < abs(kernel.set_params(mitigation=None)(data) - exact).mean()


def test_training_on_a_noisy_device_improves_the_true_alignment():
    data, y = 0.2 * X[:, :2], X[:, 0] > np.median(X[:, 0])
    kernel = FidelityKernel(AngleMap(), backend="ibm:essex", shots=512, random_state=0)
    trained = TrainedKernel(kernel, max_iter=2).fit(data, y)
    assert trained.gradient_ == "spsa"
    before, after = (FidelityKernel(used.feature_map)(data) for used in (kernel, trained.kernel_))
    assert after.std() > 3 * before.std()
    assert centered_alignment(after, y) > 0.9 * centered_alignment(before, y)


@pytest.mark.parametrize("width", [20, 60, 120])
def test_a_map_on_the_devices_graph_needs_no_routing(width):
    feature_map = ZZMap(reps=1, entanglement="ibm:fake_fez", entangling_gate="cz")
    plan = qkern.plan(feature_map, "local", np.ones((1, width)), backend="ibm:fake_fez", twirl=False, mitigation=None)
    assert plan.two_qubit_gates == feature_map.circuit(width).count_entangling() >= width - 1
    assert plan.depth <= 3
    assert feature_map.circuit(156).num_qubits == 156
