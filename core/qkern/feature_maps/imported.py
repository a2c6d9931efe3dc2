"""Users' own circuits as feature maps."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from qkern.backend import Backend, Sampler
from qkern.feature_maps.amplitude import AmplitudeMap
from qkern.feature_maps.base import FeatureMap
from qkern.foreign import read_format, with_roles
from qkern.ir import Circuit, Feature
from qkern.ir.arrays import Floats
from qkern.ir.importing import ImportedCircuit
from qkern.ir.marks import Destination, reading_for
from qkern.ir.naming import matching_keys, parameter_roles
from qkern.ir.qasm.reader import read_qasm
from qkern.ir.unrouting import on_own_qubits

_DEVICE_WIDTH = 15
"""A register of this many qubits or more, most of them idle, is taken to be a device's."""
_QUBIT_NUMBERS = "qubit numbers"


@dataclass(eq=False, repr=False)
class CircuitMap(FeatureMap):
    """A fixed IR circuit as a feature map.

    Args:
        source: A circuit whose angles read ``Feature(0)``, ``Feature(1)``, ... and perhaps weights.
        bandwidth: The factor by which features are multiplied.
        weights: The value of each ``Weight``.
        unused_columns: Columns of the data that the circuit skips. The data may hold all of them or none.
        rewritten: The names and labels of the instructions that an importer replaced by qkern's own gates.
        names: The names that the features had in an imported circuit.
    """

    source: Circuit
    bandwidth: float = 1.0
    weights: Any = None
    unused_columns: Sequence[int] = ()
    rewritten: Sequence[str] = ()
    names: Sequence[str] = ()

    def encode(self, X: Any) -> Floats:
        self.check_columns(X)
        return super().encode(X)

    def check_columns(self, X: Any) -> None:
        if self.names and hasattr(X, "columns"):
            keys = matching_keys(self.names, list(X.columns))
            if None not in keys and keys != (order := [column for column in X.columns if column in keys]):
                raise ValueError(
                    f"the map reads its columns in the order {keys}, but X has {order}; reorder X, or import the "
                    "circuit with features= in the order of X"
                )

    def check_noise(self, backend: Callable[[], Backend]) -> None:
        lost = [name for name in self.rewritten if backend().has_noise_on(name)]
        if _QUBIT_NUMBERS in self.rewritten and isinstance(device := backend(), Sampler):
            lost += [_QUBIT_NUMBERS] * bool(device.target.noise_by_gate and device.target.fixed_qubits)
        if lost:
            raise ValueError(
                f"the noise model goes by the {', '.join(lost)} of the imported circuit, which a feature map does not "
                "keep. Give the circuit itself to qkern.run or qkern.expectations, which do; or call "
                "set_params(rewritten=()) on the map, so that the noise acts on the gates of its source.draw()"
            )

    def build(self, n_features: int) -> Circuit:
        count, unused = self.source.num_features, set(self.unused_columns)
        if count in (0, n_features):
            return self.source
        if n_features != count + len(unused):
            numbered = f" among {count + len(unused)} numbered columns" if unused else ""
            raise ValueError(f"the circuit has {count} data parameters{numbered}, but X has {n_features}")
        return self.source.bind([Feature(column) for column in range(n_features) if column not in unused])


def from_qiskit(circuit: Any, *, features: Any = None, weights: Any = None) -> CircuitMap | AmplitudeMap:
    """A parameterised Qiskit circuit as a feature map. A transpiled circuit gives the map of its original qubits.

    Args:
        circuit: A ``QuantumCircuit``.
        features: The parameters, vectors or names that read the data, in column order. A stem such as ``"x"`` gives
            column ``i`` to ``x[i]``, ``x_i`` or ``xi``. By default all parameters do, in the order of
            ``circuit.parameters`` but with ``x_2`` before ``x_10``. The others become weights.
        weights: The values of the weights, in that same order.
    """
    if [step.name for step in getattr(circuit, "data", ()) if hasattr(step, "name")] == ["ParameterizedInitialize"]:
        return AmplitudeMap()  # Qiskit ML's raw_feature_vector, which has no gates until it is bound
    return _feature_map(partial(read_format, "qiskit", circuit), features, weights)


def from_braket(circuit: Any, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """A Braket circuit with free parameters as a feature map, on its qubits in ascending order.

    ``features`` and ``weights`` are as in ``from_qiskit``; parameters are ordered by name.
    """
    return _feature_map(partial(read_format, "braket", circuit), features, weights)


def from_qasm(text: str, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """An OpenQASM program with ``input`` angles as a feature map.

    ``features`` and ``weights`` are as in ``from_qiskit``; inputs are ordered as they are declared.
    """
    return _feature_map(partial(read_qasm, text, expand_definitions=True), features, weights)


def from_pennylane(function: Any, n_features: int, *, weights: Any = None) -> CircuitMap:
    """A PennyLane quantum function or QNode, ``function(x)`` or ``function(x, weights)``, as a feature map."""
    with reading_for(Destination(rewritten=(rewritten := set[str]()))):
        circuit = read_format("pennylane", function, n_features=n_features, weights=weights).circuit
    return _checked(CircuitMap(circuit, 1.0, weights, (), tuple(sorted(rewritten))))


def _feature_map(reader: Callable[[], ImportedCircuit], features: Any, weights: Any) -> CircuitMap:
    with reading_for(Destination(rewritten=(rewritten := set[str]()))):
        read = reader()
    if read.untimed_delay or "delay" in read.circuit.gate_counts():
        rewritten.add("delay")
    # In qkern's own spelling, the names say which parameters are the weights.
    if features is None and weights is not None and all(re.fullmatch(r"[xw](_\d+|\[\d+\])", n) for n in read.names):
        features = "x"
    roles, circuit = parameter_roles(read.names, features), read.circuit.without_directives()
    used = circuit.used_qubits
    if read.physical or read.layout or circuit.num_qubits >= max(_DEVICE_WIDTH, 2 * len(used) + 1):
        # Without a layout, the measurements of a transpiled circuit say where its qubits end.
        measured = dict.fromkeys(qubit for qubit in read.measured if qubit is not None)
        ends = tuple(measured) if len(used) < circuit.num_qubits else ()
        written, circuit = circuit, on_own_qubits(circuit, read.layout or ends)
        if list(written.gates()) != list(circuit.gates()):
            rewritten.add(_QUBIT_NUMBERS)
    circuit = with_roles(circuit, read.names, roles)
    return _checked(CircuitMap(circuit, 1.0, weights, roles.unused_columns, tuple(sorted(rewritten)), roles.features))


def _checked(feature_map: CircuitMap) -> CircuitMap:
    feature_map.lowered(feature_map.source.num_features)
    return feature_map
