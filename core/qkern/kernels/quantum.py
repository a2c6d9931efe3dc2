"""What the kernels that run a feature map on a back end share."""

import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from qkern.backend import Backend, Simulator
from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.pauli import ZZMap
from qkern.ir import AngleTable, Template, lower
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.base import Kernel
from qkern.runtime import BackendClient, Plan
from qkern.validation import whole_number

DEFAULT_SHOTS = 1024
# Up to this size the fixed cost of evaluating angles outweighs that of joining both sides.
_FEATURES_WORTH_STACKING = 1 << 14


class QuantumKernel(Kernel, BackendClient):
    """A kernel that is computed by running a feature map on a back end. ``FidelityKernel`` describes the parameters."""

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        *,
        backend: str | Backend = "local",
        shots: int | None = None,
        mitigation: str | None = "auto",
        pack: bool | str = "auto",
        journal: str | os.PathLike[str] | bool | None = None,
        max_shots: int | None = None,
        random_state: Any = None,
        trial: int | str | None = None,
    ) -> None:
        self.feature_map = feature_map
        self.backend = backend
        self.shots = shots
        self.mitigation = mitigation
        self.pack = pack
        self.journal = journal
        self.max_shots = max_shots
        self.random_state = random_state
        self.trial = trial

    @property
    def numeric(self) -> bool:
        return self.resolved_map().numeric

    @property
    def is_exact(self) -> bool:
        return self.shots is None and isinstance(self.opened_backend(), Simulator)

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run, with nothing run."""
        raise NotImplementedError

    def resolved_map(self) -> FeatureMap:
        """The feature map; ``ZZMap()`` if none was given."""
        if self.feature_map is None:
            return ZZMap()
        if not isinstance(self.feature_map, FeatureMap):
            raise TypeError(
                f"feature_map must be a FeatureMap, not a {type(self.feature_map).__name__}; wrap a circuit with "
                "from_qiskit, from_braket, from_pennylane, from_qasm or CircuitMap from qkern.feature_maps"
            )
        return self.feature_map

    def _shots(self) -> int:
        return DEFAULT_SHOTS if self.shots is None else whole_number("shots", self.shots)

    def _mitigated(self) -> bool:
        return self.mitigation is not None and self.opened_backend().target.noisy

    def _lower(self, X: Any, Y: Any = None) -> tuple[Template, Floats, Floats | None]:
        """Check everything, then give the template and both angle matrices; the second is ``None`` if they agree."""
        if self.mitigation not in ("auto", None):
            raise ValueError(f"mitigation must be 'auto' or None, not {self.mitigation!r}")
        self._packing()
        feature_map = self.resolved_map()
        left, right = (feature_map.encode(X), None) if Y is None or Y is X else feature_map.encode_pair(X, Y)
        template, left, right = _angles(
            feature_map, left, None if right is None or np.array_equal(left, right) else right
        )
        self._require_qubits("the feature map", template.num_qubits)
        return template, left, right

    def _simulated(self, template: Template, *matrices: Floats | None) -> tuple[Simulator, Template, list[Any]]:
        """The exact simulator, with the template and angle matrices rewritten to its gates."""
        simulator = self.opened_backend()
        if not isinstance(simulator, Simulator):
            raise TypeError(f"{simulator.name} is not an exact simulator")
        if simulator.target.gates is None:
            return simulator, template, list(matrices)
        native, table = _in_gates(template, simulator.target.gates)
        return simulator, native, [None if angles is None else table.evaluate(angles) for angles in matrices]


def _angles(feature_map: FeatureMap, left: Floats, right: Floats | None) -> tuple[Template, Floats, Floats | None]:
    if right is not None and left.size + right.size <= _FEATURES_WORTH_STACKING:
        with suppress(ValueError):  # raised again below, with the row numbered within its own side
            template, angles = feature_map.angles(np.concatenate([left, right]))
            return template, angles[: len(left)], angles[len(left) :]
    return *feature_map.angles(left), None if right is None else feature_map.angles(right)[1]


def checked_cell_shots(shots: Any, shape: tuple[int, int]) -> Ints:
    """The total shots that a caller wants for each cell of a matrix."""
    cells = np.asarray(shots)
    if cells.shape != shape or cells.dtype.kind not in "iu" or cells.min() < 1:
        raise ValueError(f"shots must be a {shape} matrix of whole numbers, 1 or more")
    return cells.astype(np.int64)


@lru_cache(maxsize=32)
def _in_gates(template: Template, gates: frozenset[str]) -> tuple[Template, AngleTable]:
    from qkern.compile import decompose

    return lower(decompose(template.circuit, gates))
