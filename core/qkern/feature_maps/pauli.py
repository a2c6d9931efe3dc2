"""The Pauli expansion maps of Havlicek et al., Nature 567, 209 (2019)."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from numbers import Real
from operator import mul
from typing import Any

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.layers import (
    SIZE_LIMIT,
    Entanglement,
    block_layers,
    entangling_layer,
    feature_blocks,
    hadamard_layer,
    pauli_rotation,
    qubit_groups,
)
from qkern.ir import Angle, Circuit, Feature, Gate
from qkern.validation import whole_number

DataMap = Callable[[Any], Angle]

DATA_MAPS: dict[str, DataMap] = {
    "havlicek": lambda x: x[0] if len(x) == 1 else reduce(mul, [math.pi - each for each in x]),
    "product": lambda x: reduce(mul, x),
}


class _PauliExpansion(FeatureMap):
    """The circuit of the maps below. Each takes some of these settings as parameters, and fixes the others."""

    paulis: Sequence[str] = ("Z", "ZZ")
    entanglement: Entanglement = "linear"
    entangling_gate: str = "rzz"
    data_map: str | DataMap
    alpha: float
    reps: int
    n_qubits: int | None

    def build(self, n_features: int) -> Circuit:
        paulis, entanglement, data_map, alpha = self.paulis, self.entanglement, self.data_map, self.alpha
        if isinstance(paulis, str) or not all(isinstance(p, str) and re.fullmatch("[IXYZ]+", p) for p in paulis):
            raise ValueError(f"paulis must be a list of strings of I, X, Y and Z, such as ['Z', 'ZZ'], not {paulis!r}")
        phi = data_map if callable(data_map) else DATA_MAPS.get(data_map)
        if phi is None:
            raise ValueError(f"data_map must be a function or one of {', '.join(DATA_MAPS)}, not {data_map!r}")
        if not isinstance(alpha, Real) or not 0 < abs(float(alpha)) < math.inf:
            raise ValueError(f"alpha must be a finite number other than 0, not {alpha!r}")
        blocks = feature_blocks(n_features, self.n_qubits)
        width = len(blocks[0])

        def layer(rep: int, block: Sequence[Feature]) -> list[Gate]:
            features = np.array(block, dtype=object)

            def angle_of(group: Sequence[int]) -> Angle:
                return alpha * phi(features[list(group)])

            gates = hadamard_layer(width)
            for pauli in paulis:
                groups = [
                    group for group in qubit_groups(entanglement, width, len(pauli), rep) if max(group) < len(block)
                ]
                if pauli == "ZZ":
                    gates += entangling_layer(self.entangling_gate, groups, angle_of)
                else:
                    gates += [g for group in groups for g in pauli_rotation(pauli[::-1], group, angle_of(group))]
            return gates

        reps = whole_number("reps", self.reps, most=SIZE_LIMIT)
        if callable(entanglement) or (isinstance(entanglement, str) and entanglement == "sca"):
            gates = [gate for rep in range(reps) for gate in block_layers(blocks, width, partial(layer, rep))]
        else:
            gates = block_layers(blocks, width, partial(layer, 0)) * reps
        circuit = Circuit(width, gates, "pauli_map")
        if circuit.parameters and (unread := [k for k in range(n_features) if Feature(k) not in circuit.parameters]):
            raise ValueError(f"no gate reads feature {unread[0]}; add a one-letter string such as 'Z' to paulis")
        return circuit


@dataclass(eq=False, repr=False)
class PauliMap(_PauliExpansion):
    """``reps`` times: H on every qubit, then ``exp(-i phi(x_S) P_S)`` for each Pauli string on each group ``S``.

    With the defaults for ``bandwidth``, ``data_map`` and ``n_qubits`` it equals Qiskit's ``pauli_feature_map``.

    Args:
        paulis: Strings of I, X, Y and Z. As in Qiskit, the last letter acts on the first qubit of a group.
        reps: The number of repetitions.
        entanglement: ``"linear"``, ``"reverse_linear"``, ``"pairwise"``, ``"circular"``, ``"sca"`` or ``"full"``; a
            list of groups of qubits; a dictionary from the length of a string to its groups; a function from the
            number of the repetition to one of those; or a device, as ``device_graph`` describes.
        bandwidth: The factor by which features are multiplied.
        data_map: ``phi``. ``"havlicek"`` is ``x`` for one feature and the product of ``pi - x`` for several;
            ``"product"`` is the product of the features. A function receives an array of symbolic features and may
            use arithmetic and NumPy's elementary functions.
        n_qubits: One per feature by default. With fewer, the features enter in blocks, with fixed mixing gates in
            between; with more, they repeat.
        alpha: Each rotation's angle is ``alpha * phi``.

    >>> PauliMap(["Y", "ZZ"], reps=1).circuit(3).gate_counts()
    Counter({'h': 3, 'ry': 3, 'rzz': 2})
    """

    paulis: Sequence[str] = ("Z", "ZZ")
    reps: int = 2
    entanglement: Entanglement = "linear"
    bandwidth: float = 1.0
    data_map: str | DataMap = "havlicek"
    n_qubits: int | None = None
    alpha: float = 2.0


@dataclass(eq=False, repr=False)
class ZZMap(_PauliExpansion):
    """``PauliMap`` with the strings Z and ZZ: Qiskit's ``zz_feature_map``.

    ``entangling_gate`` replaces the ZZ rotation. ``"rxx"``, ``"ryy"``, ``"cp"``, ``"crx"``, ``"cry"`` and ``"crz"``
    turn by the same angle; ``"cx"``, ``"cy"``, ``"cz"`` and ``"ecr"`` carry no data.

    >>> ZZMap(entanglement="full").circuit(4).gate_counts()
    Counter({'rzz': 12, 'h': 8, 'rz': 8})
    """

    reps: int = 2
    entanglement: Entanglement = "linear"
    bandwidth: float = 1.0
    data_map: str | DataMap = "havlicek"
    n_qubits: int | None = None
    entangling_gate: str = "rzz"
    alpha: float = 2.0


@dataclass(eq=False, repr=False)
class ZMap(_PauliExpansion):
    """``PauliMap`` with the string Z alone, which entangles nothing: Qiskit's ``z_feature_map``."""

    paulis = ("Z",)
    reps: int = 2
    bandwidth: float = 1.0
    data_map: str | DataMap = "havlicek"
    n_qubits: int | None = None
    alpha: float = 2.0


@dataclass(eq=False, repr=False)
class IQPMap(_PauliExpansion):
    """``reps`` times: H and ``RZ(x_i)`` on every qubit, then ``RZZ(x_i x_j)`` on each pair.

    It equals PennyLane's ``IQPEmbedding``. ``PauliMap`` describes the parameters.

    >>> IQPMap().circuit(4).gate_counts()
    Counter({'rzz': 6, 'h': 4, 'rz': 4})
    """

    data_map, alpha = "product", 1.0
    reps: int = 1
    entanglement: Entanglement = "full"
    bandwidth: float = 1.0
    n_qubits: int | None = None
