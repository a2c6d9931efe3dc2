import json
import pickle

import numpy as np
import pytest
from braket.circuits import FreeParameter, Gate, Noise
from braket.circuits.noise_model import GateCriteria, MeasureCriteria, NoiseModel, ObservableCriteria
from braket.devices import LocalSimulator

from qkern import FidelityKernel, get_backend
from qkern.backend import TooLargeError, UnknownBackendError, export
from qkern.compile import decompose
from qkern.feature_maps import AngleMap, CircuitMap, ZZMap
from qkern.ir import Circuit, lower
from qkern.testing import check_backend
from qkern.testing.probe import frequencies
from support.circuits import random_circuit, reference_overlaps

X = np.random.default_rng(0).uniform(0, 1, (5, 3))


def noise(strength=0.002, readout=MeasureCriteria):
    model = NoiseModel().add_noise(Noise.Depolarizing(strength), GateCriteria([Gate.H, Gate.Rx, Gate.Ry]))
    model.add_noise(Noise.TwoQubitDepolarizing(strength), GateCriteria(Gate.CNot))
    return model.add_noise(Noise.AmplitudeDamping(0.03), readout(qubits=[0, 2]))


@pytest.mark.parametrize("name", ["braket:sv", "braket:dm"])
def test_conformance(name):
    check_backend(name)


def test_conformance_with_noise():
    check_backend(get_backend("braket:dm", noise_model=noise()))


@pytest.mark.parametrize("width", [5, pytest.param(11, marks=pytest.mark.slow)])  # past 10, Braket runs other code
def test_random_circuits_match_the_reference(width):
    feature_map = CircuitMap(random_circuit(width, 120, seed=1, max_controls=3))
    expected = reference_overlaps(*feature_map.angles(X[:3]))
    np.testing.assert_allclose(FidelityKernel(feature_map, backend="braket:sv")(X[:3]), expected, atol=1e-10)


@pytest.mark.parametrize("name", ["braket", "braket:dm"])
def test_an_exact_kernel_costs_one_simulation_a_row(name):
    kernel = FidelityKernel(backend=name)
    np.testing.assert_allclose(kernel(X), FidelityKernel()(X), atol=1e-10)
    assert kernel.usage.circuits == len(X)


@pytest.mark.parametrize("options", [{}, {"noise_model": noise()}])
def test_sampling_follows_the_seed(options):
    backend = pickle.loads(pickle.dumps(get_backend("braket:dm", **options)))
    first, again, other = (FidelityKernel(backend=backend, shots=200, random_state=seed)(X) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_noise_is_that_of_the_sdks_own_simulator():
    backend = get_backend("braket:dm", noise_model=noise(0.05))
    circuit, rows = decompose(random_circuit(3, 25, seed=3, max_controls=2), backend.target.gates), X[:2]
    template, table = lower(circuit)
    counts = backend.sample(backend.compile(template, (2, 0, 1)), table.evaluate(rows), 10**12, seed=0)
    for row, found in zip(rows, frequencies(counts), strict=True):
        noisy = noise(0.05).apply(export(circuit.bind(row), "braket")).amplitude_damping([0, 2], 0.03)
        expected = LocalSimulator("braket_dm").run(noisy.probability([1, 0, 2]), shots=0).result().values[0]
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("criteria", [[MeasureCriteria], [ObservableCriteria], [MeasureCriteria, ObservableCriteria]])
def test_readout_noise_applies_once_however_it_is_stated(criteria):
    model = NoiseModel()
    for kind in criteria:
        model.add_noise(Noise.AmplitudeDamping(0.25), kind(qubits=2))
    backend = get_backend("braket:dm", noise_model=model)
    assert backend.target.qubit_calibration[2].readout == pytest.approx((0, 0.25))
    program = backend.compile(lower(Circuit(3).add("x", 2))[0], (2, 0))
    found = frequencies(backend.sample(program, np.empty((1, 0)), 10**10, seed=0))
    np.testing.assert_allclose(found, [[0.25, 0.75, 0, 0]], atol=1e-4)


def test_mitigation_recovers_the_kernel_under_a_noise_model():
    backend, exact = get_backend("braket:dm", noise_model=noise(0.01)), FidelityKernel()(X)
    raw, mitigated = (
        abs(FidelityKernel(backend=backend, shots=10**6, mitigation=m, random_state=0)(X) - exact).mean()
        for m in (None, "auto")
    )
    assert mitigated < raw / 2


def test_a_noise_models_identity_does_not_follow_the_order_of_its_sets():
    def identity(strength, qubits):
        model = NoiseModel().add_noise(Noise.BitFlip(strength), GateCriteria(qubits=qubits))
        return json.dumps(get_backend("braket:dm", noise_model=model).identity())

    assert identity(0.1, [0, 8]) == identity(0.1, [8, 0]) != identity(0.2, [0, 8])
    assert identity(0.1, [0, 8]) != identity(0.1, [0, 7])


def test_noise_follows_the_gate_that_was_written():
    backend = get_backend(
        "braket:dm", noise_model=NoiseModel().add_noise(Noise.Depolarizing(0.15), GateCriteria(Gate.Ry))
    )
    kernel = FidelityKernel(AngleMap(rotation="Y"), backend=backend, shots=10**6, mitigation=None, random_state=0)
    assert kernel(X[:1], X[1:2])[0, 0] == pytest.approx(np.prod((1 + 0.8**2 * np.cos(X[0] - X[1])) / 2), abs=0.003)


def test_a_users_own_criteria_are_told_apart():
    class OnQubit(GateCriteria):
        def __init__(self, qubit):
            super().__init__()
            self.qubit = qubit

        def instruction_matches(self, instruction):
            return self.qubit in instruction.target and super().instruction_matches(instruction)

    models = (NoiseModel().add_noise(Noise.BitFlip(0.1), OnQubit(qubit)) for qubit in (0, 0, 7))
    first, again, other = (get_backend("braket:dm", noise_model=model).identity() for model in models)
    assert first == again != other


@pytest.mark.parametrize(("name", "options", "qubits"), [("sv", {}, 26), ("dm", {"noise_model": noise()}, 13)])
def test_a_state_that_memory_cannot_hold_is_refused(monkeypatch, name, options, qubits):
    monkeypatch.setattr("qkern.numerics.memory._tightest_limit", lambda: (4 << 30, "this container has"))
    backend = get_backend(f"braket:{name}", **options)
    program = backend.compile(lower(Circuit(qubits))[0], tuple(range(qubits)))
    with pytest.raises(TooLargeError, match=f"{qubits} qubits on braket:{name}"):
        backend.sample(program, np.empty((1, 0)), 10, seed=0)


def test_bad_choices_are_refused():
    with pytest.raises(UnknownBackendError, match="braket:sv"):
        get_backend("braket:sv1")
    with pytest.raises(ValueError, match="braket:dm"):
        get_backend("braket:sv", noise_model=noise())
    with pytest.raises(TypeError, match="NoiseModel"):
        get_backend("braket:dm", noise_model=0.1)
    with pytest.raises(ValueError, match="free parameters"):
        get_backend("braket:dm", noise_model=NoiseModel().add_noise(Noise.BitFlip(FreeParameter("p")), GateCriteria()))
    with pytest.raises(TooLargeError, match="13"):
        FidelityKernel(ZZMap(), backend="braket:dm")(np.ones((2, 14)))
