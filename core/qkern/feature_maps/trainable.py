"""Feature maps with weights, which ``TrainedKernel`` can fit."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, product
from typing import Any

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.layers import (
    SIZE_LIMIT,
    Entanglement,
    entangling_layer,
    feature_blocks,
    qubit_groups,
    rotation_layer,
)
from qkern.ir import Circuit, Feature, Gate, Weight, call
from qkern.ir.arrays import Floats
from qkern.ir.expr import leaves
from qkern.validation import one_of, whole_number


class _TrainableMap(FeatureMap):
    entanglement: Entanglement
    entangling_gate: str

    def _entanglers(self, width: int, weights: Iterator[Weight], rep: int = 0) -> list[Gate]:
        pairs = qubit_groups(self.entanglement, width, rep=rep)
        return entangling_layer(self.entangling_gate, pairs, lambda _: next(weights))

    def _trainable_layer(self, width: int, weights: Iterator[Weight], rep: int = 0) -> list[Gate]:
        rotations = rotation_layer("ry", islice(weights, width)) + rotation_layer("rz", islice(weights, width))
        return rotations + self._entanglers(width, weights, rep)


@dataclass(eq=False, repr=False)
class ReuploadingMap(_TrainableMap):
    """A hardware-efficient map: ``reps`` times, trainable RY and RZ on each qubit, entangling gates, and ``RX(x)``.

    The data comes last in each layer because gates after it would cancel in the kernel.

    Args:
        reps: How often the data is uploaded.
        entanglement: The pairs of qubits, as in ``PauliMap``.
        entangling_gate: ``"cz"``, ``"cx"``, ``"cy"`` or ``"ecr"``; or ``"rzz"``, ``"rxx"``, ``"ryy"``, ``"cp"``,
            ``"crx"``, ``"cry"`` or ``"crz"``, each of which gets a weight.
        bandwidth: The factor by which features are multiplied.
        n_qubits: One per feature by default. With fewer, each block of features gets a layer of its own; with more,
            the features repeat.
        weights: In the order of their gates. By default they are drawn between -1 and 1.
        seed: Fixes that draw.

    >>> ReuploadingMap().weight_values(3).shape
    (12,)
    """

    reps: int = 2
    entanglement: Entanglement = "linear"
    entangling_gate: str = "cz"
    bandwidth: float = 1.0
    n_qubits: int | None = None
    weights: Any = None
    seed: int = 0

    def build(self, n_features: int) -> Circuit:
        blocks, weights = feature_blocks(n_features, self.n_qubits), map(Weight, count())
        width = len(blocks[0])
        gates = []
        for rep, block in product(range(whole_number("reps", self.reps, most=SIZE_LIMIT)), blocks):
            gates += self._trainable_layer(width, weights, rep) + rotation_layer("rx", block)
        return Circuit(width, gates, "reuploading_map")

    def initial_weights(self, circuit: Circuit) -> Floats:
        # RandomState's stream is frozen, so a saved model means the same under any NumPy.
        return np.random.RandomState(whole_number("seed", self.seed, least=0)).uniform(-1, 1, circuit.num_weights)


@dataclass(eq=False, repr=False)
class ChebyshevMap(_TrainableMap):
    """Trainable RY gates; ``reps`` times ``RX(w arccos(x))`` and entangling gates; and trainable RY gates again.

    A whole-numbered ``w`` makes the amplitudes Chebyshev polynomials of that degree (Kreplin and Roth, arXiv
    2306.01639). With one qubit or more per feature it is sQUlearn's ``ChebyshevPQC(closed=False)``, weights in the
    same order, wherever the features divide the qubits.

    Args:
        reps: The number of layers.
        entanglement: The pairs of qubits, as in ``PauliMap``.
        entangling_gate: As in ``ReuploadingMap``.
        nonlinearity: ``"arccos"`` takes features from -1 to 1 and refuses others; ``"arctan"`` takes any.
        bandwidth: The factor by which features are multiplied.
        n_qubits: As in ``ReuploadingMap``.
        weights: In the order of their gates. By default the qubits that share a feature have the degrees 1, 2, 3, ...
            and all other weights are 1.

    >>> ChebyshevMap(reps=1, n_qubits=3, entangling_gate="cz").weight_values(1)
    array([1., 1., 1., 1., 2., 3., 1., 1., 1.])
    """

    reps: int = 2
    entanglement: Entanglement = "pairwise"
    entangling_gate: str = "crz"
    nonlinearity: str = "arccos"
    bandwidth: float = 1.0
    n_qubits: int | None = None
    weights: Any = None

    def build(self, n_features: int) -> Circuit:
        function = one_of("nonlinearity", self.nonlinearity, ("arccos", "arctan"))
        blocks, weights = feature_blocks(n_features, self.n_qubits), map(Weight, count())
        width = len(blocks[0])
        gates = rotation_layer("ry", islice(weights, width))
        for rep, block in product(range(whole_number("reps", self.reps, most=SIZE_LIMIT)), blocks):
            gates += rotation_layer("rx", [next(weights) * call(function, feature) for feature in block])
            gates += self._entanglers(width, weights, rep)
        return Circuit(width, gates + rotation_layer("ry", islice(weights, width)), "chebyshev_map")

    def initial_weights(self, circuit: Circuit) -> Floats:
        values = np.ones(circuit.num_weights)
        if circuit.num_qubits > circuit.num_features:
            for g in circuit.gates():
                if g.label == "rx":
                    degree = next(leaf for leaf in leaves([g.angle]) if isinstance(leaf, Weight))
                    values[degree.index] += g.targets[0] // circuit.num_features
        return values


@dataclass(eq=False, repr=False)
class CovariantMap(_TrainableMap):
    """A trainable fiducial state, turned by ``RX(x_2q) RZ(x_2q+1)`` on each qubit ``q`` (arXiv 2105.03406).

    Each pair of features names a rotation, and the fidelity depends only on the rotations that lead from one sample to
    the other. The fiducial state is trainable RY and RZ on each qubit, then the entangling gates.

    Args:
        entanglement: The pairs of qubits, as in ``PauliMap``.
        entangling_gate: As in ``ReuploadingMap``.
        bandwidth: The factor by which features are multiplied.
        weights: In the order of their gates; 1 each by default. ``pi / 2`` for each RY and 0 for each RZ give the
            paper's graph state, which by design cannot tell apart samples that differ by one of its stabilisers.
        shared_angle: Use the paper's fiducial state, which has one trained RY angle for all qubits and no RZ. It is
            the graph state at ``pi / 2``.

    >>> CovariantMap().circuit(6).gate_counts()
    Counter({'rz': 6, 'ry': 3, 'rx': 3, 'cz': 2})
    """

    entanglement: Entanglement = "linear"
    entangling_gate: str = "cz"
    bandwidth: float = 1.0
    weights: Any = None
    shared_angle: bool = False

    def build(self, n_features: int) -> Circuit:
        features, weights = [Feature(index) for index in range(n_features)], map(Weight, count())
        width = (n_features + 1) // 2
        data = rotation_layer("rz", features[1::2]) + rotation_layer("rx", features[::2])
        if self.shared_angle:
            fiducial = rotation_layer("ry", [next(weights)] * width) + self._entanglers(width, weights)
        else:
            fiducial = self._trainable_layer(width, weights)
        return Circuit(width, fiducial + data, "covariant_map")

    def initial_weights(self, circuit: Circuit) -> Floats:
        return np.ones(circuit.num_weights)
