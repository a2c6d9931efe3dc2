"""What decides a kernel's matrix, so that tiles from different processes and days can be joined."""

import copy
import inspect
import pickle
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from joblib.hashing import NumpyHasher
from scipy import sparse
from sklearn.gaussian_process.kernels import Kernel

from qkern.backend.fingerprint import SettingsReader
from qkern.runtime import BackendClient, row_hashes
from qkern.runtime.hashing import digest

_ADDED = {"twirl": "auto", "observables": "local"} | dict.fromkeys(
    ["qubits", "exclude_qubits", "max_cost", "max_seconds"]
)


class _Hasher(NumpyHasher):
    """``joblib.hash``, but the same on every Python: joblib pickles dtypes at the default protocol, which changes."""

    def save(self, obj: Any) -> None:
        if isinstance(obj, np.dtype):
            self._hash.update(b"_HASHED_DTYPE" + pickle.dumps(obj, protocol=4))
        else:
            super().save(obj)


def fingerprint(kernel: Any, X: Any, Y: Any) -> str:
    """A hash of the samples and of all that the kernel's values depend on, but for a seed that nobody chose."""
    settings = kernel.get_params(deep=False) | {name: v for name, v in vars(kernel).items() if name.endswith("_")}
    if (terms := kernel.terms()) != [kernel]:
        settings = {name: fingerprint(v, X, Y) if isinstance(v, Kernel) else v for name, v in settings.items()}
        settings["terms"] = len(terms)
    if isinstance(kernel, BackendClient):
        seed = int(kernel.random_state) if isinstance(kernel.random_state, Integral) else None
        backend = digest(kernel.opened_backend().identity())
        settings |= {"backend": backend, "random_state": seed, "journal": None, "max_shots": None}
        # Parameters that were added after the first files were written count only where they are set.
        settings |= {"max_cost": None, "max_seconds": None}
        settings = {name: v for name, v in settings.items() if name not in _ADDED or repr(v) != repr(_ADDED[name])}
    # A sparse matrix caches flags about itself, which must not count.
    samples: Any = [(s.shape, s.data, s.indices, s.indptr) if sparse.issparse(s) else s for s in (X, Y)]
    if isinstance(kernel, BackendClient):
        # The circuit and its angles say all about the map and the data, however they were written.
        template, *sides = kernel.angles(X, Y)
        settings["feature_map"] = template.digest
        samples = [None if angles is None else row_hashes(angles) for angles in sides], Y is None
    named = {name: getattr(v, "__qualname__", "") if _is_function(v) else v for name, v in settings.items()}
    return str(_Hasher("sha1").hash([type(kernel).__qualname__, named, samples]))


def functions_hash(kernel: Any) -> str:
    """A hash of the code and the values in any parameters that are functions. It may change with Python's version."""
    functions = [v for term in kernel.terms() for v in term.get_params(deep=False).values() if _is_function(v)]
    return SettingsReader.fingerprint({"functions": functions}) if functions else ""


def is_accounted(kernel: Any) -> bool:
    """Whether the kernel keeps a journal or a budget, or runs on a device that is remote or paid."""
    parts = kernel, *kernel.get_params().values()
    return any(part.executor.is_recorded for part in parts if isinstance(part, BackendClient))


def clients_of(model: Any) -> list[Any]:
    """The model itself, or those of its terms, that run circuits."""
    terms = model.terms() if isinstance(model, Kernel) else [model]
    return [term for term in terms if isinstance(term, BackendClient)]


def seed_of(model: Any) -> int | list[int]:
    """The seed from which the model samples, or one for each term that runs circuits."""
    seeds = [client._session.seed(client.random_state) for client in clients_of(model)]
    return seeds[0] if isinstance(model, BackendClient) else seeds


def with_seed(model: Any, seed: int | list[int] | None) -> Any:
    """A copy that shares the model's usage and samples from ``seed``, in whichever process it is used."""
    if isinstance(seed, list):
        seeds = dict(zip(clients_of(model), seed, strict=True))
        return model.map_terms(lambda term: with_seed(term, seeds.get(term)))
    if seed is None or isinstance(model.random_state, Integral):
        return model
    pinned = copy.copy(model)
    pinned.random_state, pinned._session = None, replace(model._session, entropy=seed)
    return pinned


def _is_function(value: object) -> bool:
    return inspect.isroutine(value) or isinstance(value, partial)
