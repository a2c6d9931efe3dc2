"""The Pauli expansion maps of Havlicek et al., Nature 567, 209 (2019)."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.layers import Entanglement, pauli_rotation, qubit_groups, whole_number
from qkern.ir import Angle, Circuit, Feature, gate

DataMap = Callable[[Any], Angle]

DATA_MAPS: dict[str, DataMap] = {
    "havlicek": lambda x: x[0] if len(x) == 1 else math.prod(math.pi - value for value in x),
    "product": math.prod,
}


class PauliMap(FeatureMap):
    """``reps`` times: H on every qubit, then ``exp(-i phi(x_S) P_S)`` for each Pauli string on each group ``S``.

    There is one qubit per feature. With the defaults for ``bandwidth`` and ``data_map`` it equals Qiskit's
    ``pauli_feature_map``.

    Args:
        paulis: Strings of I, X, Y and Z. As in Qiskit, the last letter acts on the first qubit of a group.
        reps: The number of repetitions.
        entanglement: ``"linear"``, ``"circular"``, ``"full"``, or a list of groups of qubits.
        bandwidth: The factor by which features are multiplied.
        data_map: ``phi``. ``"havlicek"`` is ``x`` for one feature and the product of ``pi - x`` for several;
            ``"product"`` is the product of the features. A function receives an array of symbolic features and may
            use arithmetic and NumPy's elementary functions.

    >>> PauliMap(["Y", "ZZ"], reps=1).circuit(3).gate_counts()
    Counter({'h': 3, 'ry': 3, 'rzz': 2})
    """

    def __init__(
        self,
        paulis: Sequence[str] = ("Z", "ZZ"),
        reps: int = 2,
        entanglement: Entanglement = "linear",
        bandwidth: float = 1.0,
        data_map: str | DataMap = "havlicek",
    ) -> None:
        self.paulis = paulis
        self.reps = reps
        self.entanglement = entanglement
        self.bandwidth = bandwidth
        self.data_map = data_map

    def build(self, n_features: int) -> Circuit:
        return _pauli_circuit(n_features, self.paulis, self.reps, self.entanglement, self.data_map)


class ZZMap(FeatureMap):
    """``PauliMap`` with the strings Z and ZZ: Qiskit's ``zz_feature_map``.

    >>> ZZMap(entanglement="full").circuit(4).gate_counts()
    Counter({'rzz': 12, 'h': 8, 'rz': 8})
    """

    def __init__(
        self,
        reps: int = 2,
        entanglement: Entanglement = "linear",
        bandwidth: float = 1.0,
        data_map: str | DataMap = "havlicek",
    ) -> None:
        self.reps = reps
        self.entanglement = entanglement
        self.bandwidth = bandwidth
        self.data_map = data_map

    def build(self, n_features: int) -> Circuit:
        return _pauli_circuit(n_features, ("Z", "ZZ"), self.reps, self.entanglement, self.data_map)


class ZMap(FeatureMap):
    """``PauliMap`` with the string Z alone, which entangles nothing: Qiskit's ``z_feature_map``."""

    def __init__(self, reps: int = 2, bandwidth: float = 1.0, data_map: str | DataMap = "havlicek") -> None:
        self.reps = reps
        self.bandwidth = bandwidth
        self.data_map = data_map

    def build(self, n_features: int) -> Circuit:
        return _pauli_circuit(n_features, ("Z",), self.reps, "linear", self.data_map)


def _pauli_circuit(
    width: int, paulis: Sequence[str], reps: int, entanglement: Entanglement, data_map: str | DataMap
) -> Circuit:
    if isinstance(paulis, str) or not all(isinstance(p, str) and re.fullmatch("[IXYZ]+", p) for p in paulis):
        raise ValueError(f"paulis must be a list of strings of I, X, Y and Z, such as ['Z', 'ZZ'], not {paulis!r}")
    phi = data_map if callable(data_map) else DATA_MAPS.get(data_map)
    if phi is None:
        raise ValueError(f"data_map must be a function or one of {', '.join(DATA_MAPS)}, not {data_map!r}")
    features = np.array([Feature(index) for index in range(width)], dtype=object)
    layer = [gate("h", qubit) for qubit in range(width)]
    for pauli in paulis:
        for group in qubit_groups(entanglement, width, len(pauli)):
            layer += pauli_rotation(pauli[::-1], group, 2 * phi(features[list(group)]))
    return Circuit(width, layer * whole_number("reps", reps), "pauli_map")
