"""The maps against PennyLane's own templates, and the per-sample kernels and training on its devices."""

import numpy as np
import pennylane as qml
import pytest

from qkern import FidelityKernel, ProjectedKernel, RandomizedKernel, TrainedKernel
from qkern.feature_maps import AmplitudeMap, AngleMap, ChebyshevMap, IQPMap, ReuploadingMap
from qkern.kernels.alignment import centered_alignment

X = np.random.default_rng(0).uniform(-1, 1, (6, 3))
WEIGHTS = np.random.default_rng(1).uniform(-2, 2, 16)
WIRES = range(3)


def reuploading(x):
    for layer in WEIGHTS.reshape(2, 8):
        qml.AngleEmbedding(layer[:3], WIRES, "Y")
        qml.AngleEmbedding(layer[3:6], WIRES, "Z")
        qml.CRX(layer[6], [0, 1])
        qml.CRX(layer[7], [1, 2])
        qml.AngleEmbedding(x, WIRES, "X")


def chebyshev(x):
    qml.AngleEmbedding(WEIGHTS[:3], WIRES, "Y")
    for layer in WEIGHTS[3:13].reshape(2, 5):
        qml.AngleEmbedding(layer[:3] * np.arccos(x), WIRES, "X")
        qml.CRZ(layer[3], [0, 1])
        qml.CRZ(layer[4], [1, 2])
    qml.AngleEmbedding(WEIGHTS[13:], WIRES, "Y")


@pytest.mark.parametrize(
    ("feature_map", "template"),
    [
        (AngleMap("X"), lambda x: qml.AngleEmbedding(x, WIRES)),
        (AmplitudeMap(), lambda x: qml.AmplitudeEmbedding(x, [1, 0], pad_with=0, normalize=True)),
        (IQPMap(), lambda x: qml.IQPEmbedding(x, WIRES)),
        (IQPMap(3, [(0, 2)], bandwidth=2), lambda x: qml.IQPEmbedding(2 * x, WIRES, 3, [[0, 2]])),
        (ReuploadingMap(entangling_gate="crx", weights=WEIGHTS), reuploading),
        (ChebyshevMap(weights=WEIGHTS), chebyshev),
    ],
)
def test_maps_equal_pennylanes_templates(feature_map, template):
    width = feature_map.angles(feature_map.encode(X))[0].num_qubits

    @qml.qnode(qml.device("default.qubit", wires=width))
    def run(x):
        template(x)
        return qml.state(), [qml.expval(p(q)) for q in range(width) for p in (qml.X, qml.Y, qml.Z)]

    states, vectors = map(np.array, zip(*map(run, X), strict=True))
    np.testing.assert_allclose(FidelityKernel(feature_map)(X), abs(states @ states.conj().T) ** 2, atol=1e-12)
    np.testing.assert_allclose(ProjectedKernel(feature_map).bloch_vectors(X).reshape(6, -1), vectors, atol=1e-12)


@pytest.mark.parametrize("kind", [ProjectedKernel, RandomizedKernel])
@pytest.mark.parametrize(("shots", "tolerance"), [(None, 1e-10), (20_000, 0.05)])
def test_per_sample_kernels_run_on_pennylane(kind, shots, tolerance):
    found = kind(ReuploadingMap(), backend="pennylane", shots=shots, random_state=0)(X)
    np.testing.assert_allclose(found, kind(ReuploadingMap())(X), atol=tolerance)


def test_training_on_pennylane_follows_the_local_simulator():
    y = X[:, 0] > 0
    there, here = (
        TrainedKernel(FidelityKernel(AngleMap(), backend=name), max_iter=5).fit(X, y) for name in ("pennylane", "local")
    )
    assert centered_alignment(there(X), y) == pytest.approx(centered_alignment(here(X), y), abs=1e-4)
