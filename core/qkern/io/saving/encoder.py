"""From a model to JSON data and a list of arrays."""

import inspect
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from qkern.backend import Backend
from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.imported import CircuitMap
from qkern.io.saving.classes import ModelFileError, is_fitted_name, saved_name
from qkern.ir import Circuit, circuit_to_data

LOCAL_SETTINGS = ("journal", "max_shots")
"""Parameters that name a file or allow spending. They belong to whoever runs a model, and never travel with it."""


class Encoder:
    """Describes values as JSON data. Anything but a scalar or a list is an object with one key, its type."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []

    def encode(self, value: Any, width: int | None = None) -> Any:
        """``width`` is the number of features of the nearest fitted estimator around ``value``."""
        match value:
            case np.generic():
                return self.encode(value.item())
            case float() if not np.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.encode(item, width) for item in value]
            case tuple() | range():
                return {"tuple": self.encode(list(value), width)}
            case dict():
                return {"dict": [self.encode([key, item], width) for key, item in value.items()]}
            case np.ndarray() if value.dtype.hasobject:
                return {"objects": [value.shape, self.encode(list(value.flat))]}
            case np.ndarray():
                self.arrays.append(value)
                return {"array": len(self.arrays) - 1}
            case Circuit():
                return {"circuit": circuit_to_data(value)}
            case Backend() if value.name:
                return {"backend": [value.name, self.encode(dict(value.options))]}
            case np.random.RandomState() | np.random.Generator():
                return None  # its draws are already in the fitted state
            case FeatureMap():
                return self._feature_map(value, width)
            case BaseEstimator():
                return self._estimator(value, getattr(value, "n_features_in_", width))
        if sparse.issparse(value):
            rows = value.tocsr()
            return {"sparse": self.encode([rows.data, rows.indices, rows.indptr, list(rows.shape)])}
        if not hasattr(value, "__array__"):
            raise ModelFileError(f"{value!r} cannot be saved, as loading it would run code; use pickle for this model")
        return self.encode(np.asarray(value))

    def _estimator(self, estimator: Any, width: int | None) -> Any:
        name = saved_name(type(estimator))
        params = estimator.get_params(deep=False)
        if name.startswith("qkern."):
            params = {key: value for key, value in params.items() if key not in LOCAL_SETTINGS}
        else:
            # scikit-learn adds and retires parameters, so only those that the user chose are kept.
            defaults = inspect.signature(type(estimator)).parameters
            params = {key: v for key, v in params.items() if key != "memory" and repr(v) != repr(defaults[key].default)}
        fitted = {key: value for key, value in vars(estimator).items() if is_fitted_name(key)}
        # What set_output chose decides whether the next step sees column names. It has no public getter.
        if output := vars(estimator).get("_sklearn_output_config", {}).get("transform"):
            fitted["output"] = output
        parts = ({key: self.encode(value, width) for key, value in part.items()} for part in (params, fitted))
        return {"estimator": [name, *parts]}

    def _feature_map(self, feature_map: FeatureMap, width: int | None) -> Any:
        """A map that holds the user's own code is saved as the circuit that the code builds."""
        try:
            return self._estimator(feature_map, width)
        except ModelFileError:
            kind = type(feature_map)
            if width is None or kind.encode is not FeatureMap.encode or kind.angles is not FeatureMap.angles:
                raise
            circuit = feature_map.lowered(width).circuit
            if circuit.num_features != width:
                raise
        return self._estimator(CircuitMap(circuit, feature_map.bandwidth, feature_map.weight_values(width)), width)
