"""Users' own circuits: as feature maps, and as circuits to run."""

import re
from collections.abc import Sequence
from typing import Any

from qkern.backend import get_format
from qkern.feature_maps.base import FeatureMap
from qkern.ir import Angle, Circuit, Feature, Weight
from qkern.ir.importing import ImportedCircuit
from qkern.ir.naming import Roles, in_number_order, parameter_roles
from qkern.ir.qasm.reader import read_qasm
from qkern.ir.unrouting import on_own_qubits

_LIBRARIES = ("qiskit", "braket", "pennylane")
_DEVICE_WIDTH = 15
"""A register of this many qubits or more, most of them idle, is taken to be a device's."""


class CircuitMap(FeatureMap):
    """A fixed IR circuit as a feature map.

    Args:
        source: A circuit whose angles read ``Feature(0)``, ``Feature(1)``, ... and perhaps weights.
        bandwidth: The factor by which features are multiplied.
        weights: The value of each ``Weight``.
        unused_columns: Columns of the data that the circuit skips. The data may hold all of them or none.
    """

    unused_columns: Sequence[int] = ()

    def __init__(
        self, source: Circuit, bandwidth: float = 1.0, weights: Any = None, unused_columns: Sequence[int] = ()
    ) -> None:
        self.source = source
        self.bandwidth = bandwidth
        self.weights = weights
        self.unused_columns = unused_columns

    def build(self, n_features: int) -> Circuit:
        count, unused = self.source.num_features, set(self.unused_columns)
        if count in (0, n_features):
            return self.source
        if n_features != count + len(unused):
            numbered = f" among {count + len(unused)} numbered columns" if unused else ""
            raise ValueError(f"the circuit has {count} data parameters{numbered}, but X has {n_features}")
        return self.source.bind([Feature(column) for column in range(n_features) if column not in unused])


def as_circuit(source: Any) -> tuple[Circuit, tuple[int, ...] | None]:
    """The IR of a ``Circuit``, a Qiskit or Braket circuit, a PennyLane tape or OpenQASM text, and what it measures.

    Free parameters become features, numbered names in numeric order. Qubit numbers, barriers and delays are kept. The
    measured qubits are in the order of their classical bits, or ``None`` if the source measures nothing.
    """
    if isinstance(source, Circuit):
        return source, None
    read = read_qasm(source) if isinstance(source, str) else _read(_library_of(source), source)
    if read.untimed_delay:
        raise ValueError(
            "the circuit has a delay whose length is in a device's time steps (dt), or is not a number; "
            "give it in s, ms, us or ns"
        )
    return _bound(read.circuit, read.names, Roles(in_number_order(read.names), [], ())), read.measured or None


def from_qiskit(circuit: Any, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """A parameterised Qiskit circuit as a feature map. A transpiled circuit gives the map of its original qubits.

    Args:
        circuit: A ``QuantumCircuit``.
        features: The parameters, vectors or names that read the data, in column order. A stem such as ``"x"`` gives
            column ``i`` to ``x[i]``, ``x_i`` or ``xi``. By default all parameters do, in the order of
            ``circuit.parameters`` but with ``x_2`` before ``x_10``. The others become weights.
        weights: The values of the weights, in that same order.
    """
    return _feature_map(_read("qiskit", circuit), features, weights)


def from_braket(circuit: Any, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """A Braket circuit with free parameters as a feature map, on its qubits in ascending order.

    ``features`` and ``weights`` are as in ``from_qiskit``; parameters are ordered by name.
    """
    return _feature_map(_read("braket", circuit), features, weights)


def from_qasm(text: str, *, features: Any = None, weights: Any = None) -> CircuitMap:
    """An OpenQASM program with ``input`` angles as a feature map.

    ``features`` and ``weights`` are as in ``from_qiskit``; inputs are ordered as they are declared.
    """
    return _feature_map(read_qasm(text, expand_definitions=True), features, weights)


def from_pennylane(function: Any, n_features: int, *, weights: Any = None) -> CircuitMap:
    """A PennyLane quantum function or QNode, ``function(x)`` or ``function(x, weights)``, as a feature map."""
    return _checked(
        CircuitMap(_read("pennylane", function, n_features=n_features, weights=weights).circuit, 1.0, weights)
    )


def _library_of(source: Any) -> str:
    for kind in type(source).__mro__:
        if (library := kind.__module__.partition(".")[0]) in _LIBRARIES:
            return library
    raise TypeError(
        "a circuit must be a qkern Circuit, a feature map, a Qiskit or Braket circuit, a PennyLane tape or OpenQASM "
        f"text, not a {type(source).__name__}"
    )


def _read(library: str, source: Any, **options: Any) -> ImportedCircuit:
    read: Any = get_format(library).load(source, **options)
    assert isinstance(read, ImportedCircuit)
    return read


def _feature_map(read: ImportedCircuit, features: Any, weights: Any) -> CircuitMap:
    # In qkern's own spelling, the names say which parameters are the weights.
    if features is None and weights is not None and all(re.fullmatch(r"[xw](_\d+|\[\d+\])", n) for n in read.names):
        features = "x"
    roles, circuit = parameter_roles(read.names, features), read.circuit.without_directives()
    used = {qubit for gate in circuit.gates() for qubit in gate.qubits}
    if read.physical or circuit.num_qubits >= max(_DEVICE_WIDTH, 2 * len(used) + 1):
        # Without a layout, the measurements of a transpiled circuit say where its qubits end.
        circuit = on_own_qubits(circuit, read.layout or read.measured * (len(used) < circuit.num_qubits))
    return _checked(CircuitMap(_bound(circuit, read.names, roles), 1.0, weights, roles.unused_columns))


def _bound(circuit: Circuit, names: Sequence[str], roles: Roles) -> Circuit:
    """The circuit with each parameter in its role."""
    leaves: dict[str, Angle] = {name: Feature(index) for index, name in enumerate(roles.features)}
    leaves |= {name: Weight(index) for index, name in enumerate(roles.weights)}
    if list(names) != roles.features:
        circuit = circuit.bind([leaves[name] for name in names])
    # A parameter that no gate reads still takes its place among the columns or the weights.
    qubit = min((q for gate in circuit.gates() for q in gate.qubits), default=0)
    for leaf, wanted, found in (
        (Feature, roles.features, circuit.num_features),
        (Weight, roles.weights, circuit.num_weights),
    ):
        if found < len(wanted):
            circuit = circuit.add("p", qubit, angle=0 * leaf(len(wanted) - 1))
    return circuit


def _checked(feature_map: CircuitMap) -> CircuitMap:
    feature_map.lowered(feature_map.source.num_features)
    return feature_map
