"""The built-in feature maps against closed forms and matrix exponentials."""

import math
from functools import reduce

import numpy as np
import pytest
from scipy.linalg import expm
from sklearn.base import clone

from qkern import FidelityKernel
from qkern.feature_maps import (
    AmplitudeMap,
    AngleMap,
    ChebyshevMap,
    CovariantMap,
    HamiltonianMap,
    IQPMap,
    PauliMap,
    ReuploadingMap,
    ZMap,
    ZZMap,
)
from qkern.feature_maps.layers import FIXED_ENTANGLERS, GOLDEN_ANGLE, ROTATING_ENTANGLERS
from qkern.testing import simulate

PAULIS = {"I": np.eye(2), "X": np.array([[0, 1], [1, 0]]), "Y": np.array([[0, -1j], [1j, 0]]), "Z": np.diag([1, -1])}


def rows(count, width, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, width))


def state(feature_map, x):
    template, angles = feature_map.angles(feature_map.encode([x]))
    return simulate(template.circuit.bind(angles[0].tolist()))


def on(width, **letters):
    """``on(3, q0="X")`` is X on qubit 0 of three."""
    return reduce(np.kron, [PAULIS[letters.get(f"q{q}", "I")] for q in reversed(range(width))])


@pytest.mark.parametrize("rotation", "XYZ")
def test_angle_map_is_a_product_of_cosines(rotation):
    X = 3 * rows(6, 4)
    expected = np.prod(np.cos(0.7 * (X[:, None] - X) / 2) ** 2, axis=2)
    np.testing.assert_allclose(FidelityKernel(AngleMap(rotation, bandwidth=0.7))(X), expected, atol=1e-12)


@pytest.mark.parametrize("width", [2, 3, 4, 7, 8, 33])
def test_amplitude_map_prepares_signed_padded_values(width):
    X = rows(4, width)
    X[1, : width // 2] = 0
    X[2] = -np.eye(width)[-1]
    for x in X:
        prepared = state(AmplitudeMap(), x)
        assert len(prepared) == 2 ** math.ceil(math.log2(width))
        np.testing.assert_allclose(prepared, np.pad(x, (0, len(prepared) - width)) / np.linalg.norm(x), atol=1e-12)


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_amplitude_overlap_of_an_axis_and_a_diagonal_is_a_half(scale):
    assert FidelityKernel(AmplitudeMap())([[scale, 0]], [[scale, scale]]).item() == pytest.approx(0.5)


@pytest.mark.parametrize("model", ["ising", "heisenberg"])
def test_hamiltonian_map_converges_to_the_exact_evolution(model):
    x = [0.9, -0.4, 0.6]
    letters = "Z" if model == "ising" else "XYZ"
    H = sum(x[j] * on(4, **{f"q{j}": p, f"q{j + 1}": p}) for j in range(3) for p in letters)
    if model == "ising":
        H = H + sum(on(4, **{f"q{q}": "X"}) for q in range(4))
    start = reduce(np.kron, [np.array([1, np.exp(1j * q * GOLDEN_ANGLE)]) / 2**0.5 for q in (4, 3, 2, 1)])
    exact = expm(-0.8j * H) @ start
    coarse, fine = (1 - abs(exact.conj() @ state(HamiltonianMap(model, reps, 0.8), x)) ** 2 for reps in (5, 50))
    assert fine < 1e-3
    assert fine == pytest.approx(coarse / 100, rel=0.3)


def test_covariant_kernel_depends_only_on_the_relative_rotations():
    X = 3 * rows(5, 6)
    shifted = X + np.array([0.4, 0, -1.1, 0, 2.0, 0])  # the same further RX on every sample
    kernel = FidelityKernel(CovariantMap(weights=[0.3, 1.2, 2.0, 0.1, 0.5, 0.9]))
    np.testing.assert_allclose(kernel(shifted), kernel(X), atol=1e-12)


def test_covariant_graph_state_is_blind_to_its_stabilisers():
    z0_x1_z2, x1 = [0, np.pi, np.pi, 0, 0, np.pi], [0, 0, np.pi, 0, 0, 0]
    overlaps = FidelityKernel(CovariantMap(weights=[np.pi / 2] * 3 + [0] * 3))([[0] * 6], [z0_x1_z2, x1])
    np.testing.assert_allclose(overlaps, [[1, 0]], atol=1e-12)


def test_chebyshev_map_gives_chebyshev_polynomials():
    tower = ChebyshevMap(reps=1, entanglement=[], n_qubits=3)
    degrees = tower.weight_values(1)[3:6]
    probabilities = abs(state(tower.set_params(weights=[0, 0, 0, *degrees, 0, 0, 0]), [0.3])) ** 2
    expectations = [probabilities @ np.diag(on(3, **{f"q{q}": "Z"})) for q in range(3)]
    np.testing.assert_allclose(expectations, [0.3, 2 * 0.3**2 - 1, 4 * 0.3**3 - 3 * 0.3])


@pytest.mark.parametrize("name", FIXED_ENTANGLERS + ROTATING_ENTANGLERS)
@pytest.mark.parametrize("kind", [ZZMap, ReuploadingMap, ChebyshevMap, CovariantMap])
def test_the_entangling_gate_is_the_one_asked_for(kind, name):
    circuit = kind(entangling_gate=name).circuit(6)
    assert {gate.label for gate in circuit.gates() if len(gate.qubits) > 1} == {name}


FOLDED = [AngleMap("X"), AngleMap("Y"), AngleMap("Z"), ZMap(reps=1), ZZMap(), IQPMap(), PauliMap(["Y", "XZ"])]
FOLDED += [ReuploadingMap(reps=1), ChebyshevMap(reps=1), HamiltonianMap("ising"), HamiltonianMap("heisenberg")]


def weakest_direction(feature_map, x):
    """The least distance that the state moves, phase aside, per unit step of the features in any direction."""
    here = state(feature_map, x)
    slopes = np.array([state(feature_map, x + 1e-6 * step) - here for step in np.eye(len(x))]) / 1e-6
    slopes -= np.outer(slopes @ here.conj(), here)
    return np.linalg.svd(np.hstack([slopes.real, slopes.imag]), compute_uv=False)[-1]


@pytest.mark.parametrize("feature_map", FOLDED, ids=repr)
@pytest.mark.parametrize(("n_features", "n_qubits"), [(4, 3), (10, 4)])
def test_features_that_share_qubits_are_neither_dropped_nor_aliased(feature_map, n_features, n_qubits):
    folded = clone(feature_map).set_params(n_qubits=n_qubits)
    assert folded.circuit(n_features).num_qubits == n_qubits
    for x in np.zeros(n_features), 0.9 * rows(1, n_features)[0]:
        assert weakest_direction(folded, x) > 0.02


@pytest.mark.parametrize("n_features", [1, 4, 5])
def test_the_default_covariant_map_sees_every_feature(n_features):
    assert weakest_direction(CovariantMap(), np.zeros(n_features)) > 0.02


def test_spare_qubits_repeat_the_features():
    X = rows(4, 2)
    np.testing.assert_allclose(FidelityKernel(AngleMap(n_qubits=4))(X), FidelityKernel(AngleMap())(X) ** 2)


def test_a_state_too_small_for_the_features_is_reported():
    with pytest.warns(UserWarning, match="6 degrees of freedom.*n_qubits=3"):
        AngleMap(n_qubits=2).build(7)


def test_default_weights_follow_the_seed():
    first, again, other = (ReuploadingMap(seed=seed).weight_values(2) for seed in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(
    ("feature_map", "X", "message"),
    [
        (AmplitudeMap(), [[1, 2], [0, 0]], "row 1 is all zeros"),
        (AmplitudeMap(), [[1], [2]], "2 to 65,536 features"),
        (AmplitudeMap(), [[1, np.nan]], "NaN"),
        (AngleMap("Q"), [[1]], "rotation must be one of"),
        (AngleMap(n_qubits=0), [[1]], "n_qubits must be"),
        (ChebyshevMap(), [[0.5], [1.5]], "row 1 makes the angle.*arccos"),
        (HamiltonianMap(n_qubits=1), [[1]], "n_qubits must be a whole number, 2 or more"),
        (HamiltonianMap("xy"), [[1]], "model must be one of"),
        (HamiltonianMap(time=0), [[1]], "time must be"),
        (PauliMap(["ZZ"], entanglement=[(0, 1)]), [[1, 2, 3]], "no gate reads feature 2"),
        (ReuploadingMap(weights=[1]), [[1, 2]], "weights must be 8"),
        (ZZMap(entangling_gate="swap"), [[1, 2]], "entangling_gate must be one of"),
    ],
)
def test_bad_input_names_its_cause(feature_map, X, message):
    with pytest.raises(ValueError, match=message):
        FidelityKernel(feature_map)(X)
