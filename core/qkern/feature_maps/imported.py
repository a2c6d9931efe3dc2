"""Feature maps made from users' own circuits."""

from typing import Any

from qkern.backend import get_format
from qkern.feature_maps.base import FeatureMap
from qkern.ir import Circuit


class CircuitMap(FeatureMap):
    """A fixed IR circuit as a feature map.

    Args:
        source: A circuit whose angles read ``Feature(0)``, ``Feature(1)``, ... and perhaps weights.
        bandwidth: The factor by which features are multiplied.
        weights: The value of each ``Weight``.
    """

    def __init__(self, source: Circuit, bandwidth: float = 1.0, weights: Any = None) -> None:
        self.source = source
        self.bandwidth = bandwidth
        self.weights = weights

    def build(self, n_features: int) -> Circuit:
        if self.source.num_features not in (0, n_features):
            raise ValueError(f"the circuit has {self.source.num_features} data parameters, but X has {n_features}")
        return self.source


def _imported(form: str, source: Any, weights: Any, /, **options: Any) -> CircuitMap:
    circuit = get_format(form).load(source, **options)
    feature_map = CircuitMap(circuit, weights=weights)
    feature_map.lowered(circuit.num_features)
    return feature_map


def from_qiskit(circuit: Any, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """A parameterised Qiskit circuit as a feature map.

    Args:
        circuit: A ``QuantumCircuit``.
        features: The parameters, or their names, that read the data, in column order. By default all of
            ``circuit.parameters`` do. The others become weights.
        weights: The values of the weights, in the order of ``circuit.parameters``.
    """
    return _imported("qiskit", circuit, weights, features=features)


def from_braket(circuit: Any, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """A Braket circuit with free parameters as a feature map.

    ``features`` and ``weights`` are as in ``from_qiskit``; parameters are ordered by name, ``x_2`` before ``x_10``.
    """
    return _imported("braket", circuit, weights, features=features)


def from_qasm(text: str, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """An OpenQASM 3 program with ``input`` angles as a feature map.

    ``features`` and ``weights`` are as in ``from_qiskit``; inputs are ordered as they are declared.
    """
    return _imported("qasm", text, weights, features=features)


def from_pennylane(function: Any, n_features: int, *, weights: Any = None) -> CircuitMap:
    """A PennyLane quantum function or QNode, ``function(x)`` or ``function(x, weights)``, as a feature map."""
    return _imported("pennylane", function, weights, n_features=n_features, weights=weights)
