"""What the kernels and transformers that run a feature map on a back end share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qkern.backend import Simulator
from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.pauli import ZZMap
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.base import Kernel
from qkern.kernels.reuse import SharesWithClones
from qkern.mitigation import Estimate as Estimate
from qkern.primitives.expectations import Expectations
from qkern.runtime import BackendClient, Layout, Plan


@dataclass(eq=False, repr=False)
class MapClient(SharesWithClones, BackendClient):
    """Runs its ``feature_map`` under its ``RunOptions``."""

    feature_map: FeatureMap | None = None

    @property
    def is_exact(self) -> bool:
        """Whether values are free of shot noise."""
        return self.shots is None and isinstance(self.opened_backend(), Simulator)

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

    def angles(self, X: Any, Y: Any = None) -> tuple[Template, Floats, Floats | None]:
        """Check the samples, then give the template and both angle matrices. The second is ``None`` if they agree."""
        feature_map = self.resolved_map()
        feature_map.check_noise(self.opened_backend)
        if Y is None or Y is X:
            return *feature_map.angles(feature_map.encode(X)), None
        left, right = feature_map.encode_pair(X, Y)
        return *feature_map.angles(left), None if np.array_equal(left, right) else feature_map.angles(right)[1]

    def _features_of(self, task: Expectations) -> Floats:
        return self._reuse.expectations(task) if self._reuse and self.is_exact else task.values()


class QuantumKernel(MapClient, Kernel):
    """A kernel that is computed by running a feature map on a back end."""

    @property
    def numeric(self) -> bool:
        return self.resolved_map().numeric

    def measurement(self, template: Template, left: Floats, right: Floats | None = None) -> Any:
        """The matrix of given angles, before anything has run. It has ``values``, ``estimate`` and ``plan``."""
        raise NotImplementedError

    def evaluate(self, X: Any = None, Y: Any = None, *, x_vec: Any = None, y_vec: Any = None) -> Floats:
        """The matrix of ``X`` against ``Y``, or against itself. As in Qiskit ML, either may be a single sample."""
        sides = (X if x_vec is None else x_vec), (Y if y_vec is None else y_vec)
        batches = (np.reshape(side, (1, -1)) if self._is_one_sample(side) else side for side in sides)
        return self._values_of(self.measurement(*self.angles(*batches)))

    def __call__(self, X: Any, Y: Any = None, eval_gradient: Any = False) -> Any:
        if self._is_one_sample(X) or self._is_one_sample(Y):
            self.angles(X, Y)  # raises: a 1-D array could be one sample, or many samples of one feature
        return super().__call__(X, Y, eval_gradient=eval_gradient)

    def estimate(self, X: Any, Y: Any = None, *, shots: Ints | None = None) -> Estimate:
        """The matrix as ``values``, with each entry's standard error in ``errors`` and the ``shots`` behind it.

        ``shots`` may give each cell its own total. Only the shots that are not yet held are run.
        """
        found: Estimate = self.measurement(*self.angles(X, Y)).estimate(shots)
        return found

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run, with nothing run. In exact mode a circuit is the simulation of one row."""
        plan: Plan = self.measurement(*self.angles(X, Y)).plan()
        return plan

    def layout(self, X: Any) -> Layout:
        """The compiled circuit and the regions of the device on which ``kernel(X)`` would run."""
        layout: Layout = self.measurement(*self.angles(X)).layout()
        return layout

    def _values_of(self, matrix: Any) -> Floats:
        values: Floats = matrix.values()
        return values

    def _is_one_sample(self, X: Any) -> bool:
        is_flat = isinstance(X, list | tuple) and len(X) and np.isscalar(X[0])
        return bool((is_flat or getattr(X, "ndim", 2) == 1) and self.numeric)


def as_batch(sample: Any) -> Any:
    """One sample as a batch of one. A sparse row already is one."""
    return sample.reshape(1, -1) if sparse.issparse(sample) else [sample]
