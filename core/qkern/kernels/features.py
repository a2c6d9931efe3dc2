"""Quantum features: expectations of local observables as the columns of a table."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.kernels.quantum import MapClient, as_batch
from qkern.mitigation import Estimate
from qkern.primitives.expectations import Expectations
from qkern.primitives.observables import Observables
from qkern.primitives.submission import Submission
from qkern.runtime import Layout, Plan
from qkern.runtime.client import snapshot


@dataclass(eq=False, repr=False)
class QuantumFeatures(TransformerMixin, MapClient):
    """Turns each sample into the expectations of observables in its feature map's state, for any model to learn from.

    Unlike overlaps, local observables keep their signal at any width. On a device, all one-qubit observables take three
    circuits a row, and all neighbouring pairs nine. It also takes the ``RunOptions``.

    Args:
        feature_map: ``ZZMap()`` by default.
        observables: ``"local"`` for X, Y and Z on each qubit; ``"pairs"`` for those and then their nine products on
            each two qubits that share a gate; or a list as for ``expectations``.

    Attributes:
        feature_names_out_: The name of each output column.

    >>> from qkern.feature_maps import AngleMap
    >>> features = QuantumFeatures(AngleMap()).fit([[0.0]])
    >>> features.get_feature_names_out().tolist(), features.transform([[np.pi / 3]]).round(3) + 0
    (['X0', 'Y0', 'Z0'], array([[0.866, 0.   , 0.5  ]]))
    """

    observables: Any = "local"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the samples and the parameters, and name the output columns. No circuit is run."""
        names = self.measurement(*self.angles(self._checked(X, reset=True))[:2]).observables.names
        self.feature_names_out_ = np.array(names, dtype=object)
        return self

    def transform(self, X: Any) -> Floats:
        """The values, of shape ``(samples, observables)``."""
        check_is_fitted(self)
        return self._values(self._checked(X, reset=False))

    def estimate(self, X: Any) -> Estimate:
        """The ``values`` that ``transform`` gives, with their standard ``errors``."""
        return self._of(X).estimate()

    def matrix(self, X: Any, *, client: Any, tile: int | None = None) -> Floats:
        """What ``transform`` gives, computed on a Dask cluster.

        Args:
            client: A ``dask.distributed.Client``, or a scheduler's address.
            tile: The rows of one task. By default each thread of the cluster gets about eight tasks.
        """
        from qkern.kernels.tiles.matrix import tiled_rows

        return tiled_rows(self, self._checked(X, reset=False), client, tile)

    def plan(self, X: Any) -> Plan:
        """What ``transform`` would run, with nothing run. In exact mode a circuit is the simulation of one row."""
        return self._of(X).plan()

    def submit(self, X: Any) -> Submission:
        """Send the jobs of ``transform``, and return without waiting for them. It needs no ``fit``."""
        copied = snapshot(self)
        fitted = copied if hasattr(self, "feature_names_out_") else copied.fit(X)
        return Submission(partial(fitted.transform, deepcopy(X)))

    def layout(self, X: Any) -> Layout:
        """The compiled circuit and the regions of the device on which it would run."""
        return self._of(X).layout()

    def to_qasm(self, x: Any) -> list[str]:
        """OpenQASM 3 for each circuit of one sample as compiled, on physical qubits, with its measurements."""
        return self.measurement(*self.angles(as_batch(x))[:2]).to_qasm()

    def measurement(self, template: Template, angles: Floats) -> Expectations:
        """The features of given angles, before anything has run. It has ``values``, ``estimate`` and ``plan``."""
        return Expectations(self.executor, template, angles, Observables.of(self.observables, template.circuit))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """``X0``, ``Y0``, ``Z0``, ``X1``, ..., or the observables as they were given."""
        check_is_fitted(self)
        _check_feature_names_in(self, input_features, generate_names=False)
        return self.feature_names_out_.copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def _values(self, samples: Any) -> Floats:
        return self._features_of(self.measurement(*self.angles(samples)[:2]))

    def _of(self, X: Any) -> Expectations:
        return self.measurement(*self.angles(self._checked(X, reset=False))[:2])

    def _checked(self, X: Any, *, reset: bool) -> Any:
        self.resolved_map().check_columns(X)
        numeric = self.resolved_map().numeric
        if not numeric and not hasattr(X, "columns"):
            return X
        return validate_data(self, X, reset=reset, skip_check_array=not numeric, dtype=np.float64)
