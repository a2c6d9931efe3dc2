"""From a model to JSON data and a list of arrays, and back. The data may come from anyone, so it names no code."""

import inspect
import re
from collections import UserList
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.gaussian_process.kernels import Kernel

from qkern.backend import Backend, BackendError, MissingSDKError, QueuedDevice, get_backend
from qkern.backend.registry import holds_device_object
from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.imported import CircuitMap
from qkern.io import sklearn_state
from qkern.ir import Circuit, circuit_from_data, circuit_to_data
from qkern.runtime import BackendClient
from qkern.runtime.session import Account

_OWN_NAMESPACES = ("qkern", "qkern.feature_maps", "qkern.kernels")
# Parameters that name a file or allow spending belong to whoever runs a model, and never travel with it.
_LOCAL_SETTINGS = ("journal", "max_shots", "max_cost", "max_seconds")


class ModelFileError(ValueError):
    """A model cannot be saved, or a file is not a model that this version can load."""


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
            case UserList():  # scikit-learn 1.6 wraps the remaining columns of a ColumnTransformer in one
                return self.encode(value.data, width)
            case slice():
                return {"slice": self.encode([value.start, value.stop, value.step])}
            case np.dtype() | type() if np.dtype(value).kind in "biuf":
                return {"dtype": np.dtype(value).name}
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
                options = {} if holds_device_object(value) else dict(value.options)
                return {"backend": [value.name, self.encode(options)]}
            case np.random.RandomState() | np.random.Generator():
                return None  # its draws are already in the fitted state
            case FeatureMap():
                return self._feature_map(value, width)
            case BaseEstimator() | Kernel():
                return self._estimator(value, getattr(value, "n_features_in_", width))
        if sparse.issparse(value):
            rows = value.tocsr()
            return {"sparse": self.encode([rows.data, rows.indices, rows.indptr, list(rows.shape)])}
        if isinstance(value, type) or not hasattr(value, "__array__"):
            raise ModelFileError(f"{value!r} cannot be saved, as loading it would run code; use pickle for this model")
        return self.encode(np.asarray(value))

    def _estimator(self, estimator: Any, width: int | None) -> Any:
        kind, params, fitted = type(estimator), estimator.get_params(deep=False), _fitted(vars(estimator))
        if _allowed_class(name := f"{kind.__module__.partition('.')[0]}.{kind.__name__}") is not kind:
            known = ", ".join(sorted(short for names in sklearn_state.CLASSES.values() for short in names))
            raise ModelFileError(
                f"a {kind.__name__} cannot be saved without its code. A model may hold qkern's own classes and "
                f"scikit-learn's {known}. Of a search, save best_estimator_; for anything else, use pickle"
            )
        if name.startswith("qkern."):
            params = {key: value for key, value in params.items() if key not in _LOCAL_SETTINGS}
            # Only training calls these. The text in their place makes a new fit fail with the reason.
            own_code = [key for key in ("loss", "optimizer") if not isinstance(params.get(key, ""), str)]
            params |= dict.fromkeys(own_code, "your own code, which was not saved")
        else:
            try:
                params, fitted = sklearn_state.public_state(estimator, params, fitted)
            except ValueError as error:
                raise ModelFileError(f"this {kind.__name__} cannot be saved: {error}") from error
        # What set_output chose decides whether the next step sees column names. It has no public getter.
        if output := vars(estimator).get("_sklearn_output_config", {}).get("transform"):
            fitted["output"] = output
        return {"estimator": [name, self._named(params, width), self._named(fitted, width)]}

    def _named(self, values: dict[str, Any], width: int | None) -> dict[str, Any]:
        return {name: self.encode(value, width) for name, value in values.items()}

    def _feature_map(self, feature_map: FeatureMap, width: int | None) -> Any:
        """A map with the user's own code is saved as the circuit that it builds, or else by the name of its class."""
        kind = type(feature_map)
        try:
            return self._estimator(feature_map, width)
        except ModelFileError:
            if width is not None and kind.encode is FeatureMap.encode and kind.angles is FeatureMap.angles:
                circuit = feature_map.lowered(width).circuit
                if circuit.num_features == width:
                    weights = feature_map.weight_values(width)
                    return self._estimator(CircuitMap(circuit, feature_map.bandwidth, weights), width)
        parts = self._named(feature_map.get_params(deep=False), width), self._named(_fitted(vars(feature_map)), width)
        return {"own_map": [kind.__module__, kind.__qualname__, *parts]}


class Decoder:
    """The inverse of ``Encoder``. ``settings`` replace parameters of every object that runs circuits."""

    def __init__(self, arrays: list[Any], settings: dict[str, Any], revision: int) -> None:
        self._arrays, self._settings, self._revision, self._account = arrays, settings, revision, Account()

    def decode(self, data: Any) -> Any:
        """The value that ``data`` describes."""
        match data:
            case list():
                return [self.decode(item) for item in data]
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"slice": list(bounds)}:
                return slice(*self.decode(bounds))
            case {"dtype": str(name)}:
                return np.dtype(name).type
            case {"dict": list(pairs)}:
                return dict(self.decode(pairs))
            case {"objects": [shape, list(items)]}:
                return np.fromiter(self.decode(items), dtype=object).reshape(shape)
            case {"array": int(number)}:
                return self._arrays[number]
            case {"sparse": list(parts)}:
                *arrays, shape = self.decode(parts)
                rows = sparse.csr_array(tuple(arrays), shape=tuple(shape))
                rows.check_format()
                return rows
            case {"circuit": list(table)}:
                return circuit_from_data(table)
            case {"backend": [str(name), options]}:
                return _backend(name, self.decode(options))
            case {"estimator": [str(name), dict(params), dict(fitted)]}:
                if (kind := _allowed_class(name)) is None:
                    raise ModelFileError(f"it holds a {name!r}, which this version of qkern does not load")
                return self._estimator(kind, params, fitted)
            case {"own_map": [str(module), str(name), dict(params), dict(fitted)]}:
                return self._estimator(_own_map_class(module, name), params, fitted)
            case dict():
                raise ValueError(f"unknown entry {list(data)[:3]}")
        return data

    def _estimator(self, kind: Any, params: dict[str, Any], fitted: dict[str, Any]) -> Any:
        if not self._revision and params.get("observables") == "pairs":  # it then meant neighbouring qubits
            params = params | {"observables": "neighbours"}
        accepted, settings = inspect.signature(kind).parameters, {}
        if from_sklearn := kind.__module__.startswith("sklearn."):
            wanted = params.keys() & accepted.keys() - {*sklearn_state.UNSAVED_PARAMETERS}
        elif unknown := params.keys() - accepted.keys():
            raise ModelFileError(f"its {kind.__name__} has the unknown parameter {min(unknown)!r}; upgrade qkern")
        else:
            settings = {key: value for key, value in self._settings.items() if {key, "backend"} <= accepted.keys()}
            wanted = params.keys() - {*_LOCAL_SETTINGS, *settings}
        estimator = kind(**{key: self.decode(params[key]) for key in wanted}, **settings)
        if isinstance(estimator, BackendClient):  # a budget covers the whole model, however many of its parts run
            estimator._session.account = self._account
        state = {key: self.decode(value) for key, value in _fitted(fitted).items()}
        if from_sklearn:
            sklearn_state.restore_private_state(estimator, state)
        vars(estimator).update(state)
        return estimator.set_output(transform=fitted["output"]) if "output" in fitted else estimator


def _fitted(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are fitted state, by scikit-learn's convention."""
    return {name: value for name, value in attributes.items() if name.endswith("_") and not name.startswith("_")}


def _allowed_class(name: str) -> Any:
    """The class that a file calls ``qkern.Name`` or ``sklearn.Name``, or ``None`` if it is not allowed."""
    library, _, short = name.partition(".")
    modules = [f"sklearn.{module}" for module, names in sklearn_state.CLASSES.items() if short in names]
    if library != "sklearn":
        modules = [own for own in _OWN_NAMESPACES if library == "qkern" and short in import_module(own).__all__]
    found = getattr(import_module(modules[0]), short) if modules else None
    return found if isinstance(found, type) and issubclass(found, BaseEstimator | Kernel) else None


def _own_map_class(module: str, name: str) -> Any:
    """The user's latest ``FeatureMap`` subclass of this name. Nothing is imported: it must be defined already."""
    kinds = [FeatureMap]
    for kind in kinds:
        kinds += kind.__subclasses__()
    # A class may be defined in the script that saves a model, and imported by the script that loads it.
    for kind in reversed(kinds):
        if kind.__qualname__ == name and (kind.__module__ == module or "__main__" in (kind.__module__, module)):
            return kind
    raise ModelFileError(
        f"it needs the feature map {name} from {module}, whose code the file does not hold. "
        "In Python, define or import that class before load"
    )


def _backend(name: str, options: dict[str, Any]) -> Any:
    if not options:
        return name
    # On a device that is remote or paid, even a flag or a plain word may lift the budget or name a bucket.
    if not _harmless(list(options.values())) or not _is_free_and_local(name):
        raise ModelFileError(
            f"it runs on {name!r} with the options {options!r}, which could name a file or a server, or spend "
            "money. Choose the back end yourself, with load(path, backend=...) or --backend"
        )
    return get_backend(name, **options)


def _is_free_and_local(name: str) -> bool:
    try:
        plain = get_backend(name)
    except MissingSDKError:
        raise
    except BackendError:
        return False
    return not plain.target.paid and not isinstance(plain, QueuedDevice)


def _harmless(option: Any) -> bool:
    if isinstance(option, list | tuple):
        return all(map(_harmless, option))
    if isinstance(option, str):
        return re.fullmatch(r"[A-Za-z]\w*", option) is not None
    return option is None or isinstance(option, int | float)
