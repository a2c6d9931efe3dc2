"""The base of every scikit-learn object that runs circuits."""

import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypeVar

from sklearn.base import BaseEstimator

from qkern.backend import Backend
from qkern.backend.registry import adopted
from qkern.errors import RefusesTooLarge
from qkern.runtime.executor import Executor
from qkern.runtime.options import RunOptions
from qkern.runtime.plan import Usage
from qkern.runtime.session import Session

_OPTIONS = tuple(option.name for option in fields(RunOptions))
_Model = TypeVar("_Model")


def snapshot(model: _Model) -> _Model:
    """A copy that shares a model's usage and budget, and that a later ``set_params`` leaves as it is."""
    copied = copy.copy(model)
    if "feature_map" in vars(model):
        vars(copied)["feature_map"] = copy.deepcopy(vars(model)["feature_map"])
    return copied


@dataclass(eq=False, repr=False, kw_only=True)
class BackendClient(RefusesTooLarge, BaseEstimator, RunOptions):
    """An estimator whose parameters include the ``RunOptions``. Its clones share one budget."""

    backend: str | Backend = "local"  # declared again, so that it follows a subclass's own parameters
    _session: Session = field(init=False)

    def __post_init__(self) -> None:
        """As scikit-learn requires, parameters are checked when they are used."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self: Self = super().__new__(cls)
        self._session = Session()
        return self

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        clone._session.account = self._session.account
        return clone

    @property
    def executor(self) -> Executor:
        """Runs circuits under the options that this object has now."""
        given = vars(self)
        return Executor(RunOptions(**{name: given[name] for name in _OPTIONS if name in given}), self._session)

    @property
    def usage(self) -> Usage:
        """What this object has run: ``circuits``, ``shots``, ``jobs`` and ``reused_entries``, as of now."""
        return replace(self._session.usage)

    def opened_backend(self) -> Backend:
        """The back end, opened on first use and then kept."""
        return self.executor.backend

    def count_simulations(self, rows: int) -> None:
        """Add exact simulations of ``rows`` samples to ``usage``."""
        self._session.usage.add_job(rows, 0)

    def __setattr__(self, name: str, value: Any) -> None:
        # An SDK's own device object is opened at once, so that neither cloning nor pickling copies its credentials.
        super().__setattr__(name, adopted(value) if name == "backend" else value)
