"""The base of every scikit-learn object that runs circuits."""

from __future__ import annotations

import os
import secrets
import tempfile
import weakref
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from qkern.backend import Backend, Counts, QueuedDevice, TooLargeError
from qkern.backend.registry import resolve_backend
from qkern.ir import Circuit, lower
from qkern.ir.arrays import Floats, Ints
from qkern.runtime.budget import Budget
from qkern.runtime.journal import Journal, default_journal_path
from qkern.runtime.layout import Layout, digest
from qkern.runtime.plan import Usage
from qkern.runtime.request import Request, distinct_rows
from qkern.runtime.runner import Runner
from qkern.validation import whole_number

if TYPE_CHECKING:
    from qkern.compile import Packing


class _Family:
    """An object and all its clones and pickled copies, which share one budget."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name or secrets.token_hex(16)
        self._founder = None if name else os.getpid()

    def ledger(self) -> Path:
        """A file for the shared budget when there is no journal; it goes with the last member in the first process."""
        path = Path(tempfile.gettempdir()) / f"qkern-{self.name}.qkj"
        if self.name not in _families:
            _families[self.name] = self
            weakref.finalize(self, _remove_ledger, path, self._founder)
        return path

    def __deepcopy__(self, memo: object) -> _Family:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self.ledger()  # a copy may create the file, and this process must tidy it
        return _family_named, (self.name,)


_families: weakref.WeakValueDictionary[str, _Family] = weakref.WeakValueDictionary()


def _family_named(name: str) -> _Family:
    return _families.get(name) or _Family(name)


def _remove_ledger(path: Path, founder: int | None) -> None:
    if founder == os.getpid():
        for file in path, Path(f"{path}.lock"):
            file.unlink(missing_ok=True)


class BackendClient(BaseEstimator):
    """Turns the parameters ``backend``, ``pack``, ``journal``, ``max_shots``, ``random_state`` and ``trial`` into runs.

    A subclass takes those it offers in its constructor; ``FidelityKernel`` describes them.
    """

    backend: str | Backend = "local"
    pack: bool | str = "auto"
    journal: str | os.PathLike[str] | bool | None = None
    max_shots: int | None = None
    random_state: Any = None
    trial: int | str | None = None

    _family: _Family
    _entropy: int
    _usage: Usage
    _live: dict[int, dict[Any, Any]]
    _drawn_seed: tuple[object, int] = None, 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self: Self = super().__new__(cls)
        self._family, self._entropy, self._usage, self._live = _Family(), secrets.randbits(63), Usage(), {}
        return self

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        clone._family = self._family
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_live"}

    @property
    def usage(self) -> Usage:
        """What this object has run: ``circuits``, ``shots``, ``jobs`` and ``reused_entries``, as of now."""
        return replace(self._usage)

    def count_simulations(self, rows: int) -> None:
        """Add exact simulations of ``rows`` samples to ``usage``."""
        self._usage.add_job(rows, 0)

    def opened_backend(self) -> Backend:
        """The back end, opened on first use and then kept."""
        if not isinstance(self.backend, str):
            return resolve_backend(self.backend)
        handles = self._handles()
        backend: Backend = handles.get(self.backend) or handles.setdefault(self.backend, resolve_backend(self.backend))
        return backend

    def _require_qubits(self, what: str, needed: int) -> None:
        available = self.opened_backend().target.num_qubits
        if available is not None and needed > available:
            raise TooLargeError(f"{what} needs {needed} qubits, but {self.backend} has {available}")

    def _handles(self) -> dict[Any, Any]:
        """Open back ends and journals. A forked process gets its own, as connections do not survive a fork."""
        return self._live.setdefault(os.getpid(), {})

    def _is_remote(self) -> bool:
        """Whether the back end is a real device or a service, whose results cannot be had again for nothing."""
        backend = self.opened_backend()
        return isinstance(backend, QueuedDevice) or backend.target.paid

    def _seed(self) -> int:
        """The number from which all of this object's sampling follows; each trial has its own."""
        return int(digest(self._base_seed(), self.trial)[:15], 16)

    def _base_seed(self) -> int:
        """The whole-number ``random_state`` that would sample as this object does."""
        state = self.random_state
        if isinstance(state, np.random.RandomState | np.random.Generator):
            if self._drawn_seed[0] is not state:
                self._drawn_seed = state, int.from_bytes(state.bytes(7))
            state = self._drawn_seed[1]
        return self._entropy if state is None else whole_number("random_state", state, least=0)

    def _packing(self) -> Packing:
        if self.pack == "auto":
            backend = self.opened_backend()
            return "good" if isinstance(backend, QueuedDevice) and backend.target.noisy else "one"
        if not isinstance(self.pack, bool | np.bool_):
            raise ValueError(f"pack must be 'auto', True or False, not {self.pack!r}")
        return "all" if self.pack else "one"

    def _runner(self, *, planning: bool = False) -> Runner:
        backend, seed, remote, journal = self.opened_backend(), self._seed(), self._is_remote(), self.journal
        limit = None if self.max_shots is None else whole_number("max_shots", self.max_shots, least=0)
        path: Path | None
        if isinstance(journal, str | os.PathLike):
            named, path = True, Path(journal).expanduser().absolute()
        elif journal is None or isinstance(journal, bool | np.bool_):
            named, path = False, default_journal_path() if (remote if journal is None else journal) else None
        else:
            raise TypeError(f"journal must be a path, True, False or None, not {journal!r}")
        kept = path is not None
        if not kept and limit is not None:
            path = self._family.ledger()
        opened = self._journal(None if planning and path and not path.exists() else path)
        account = None if limit is None else f"device {backend.name}" if named else self._family.name
        # A seed changes a simulator's counts, but not a device's. Unseeded runs share what a lasting journal holds.
        seeded = not remote and (isinstance(self.random_state, Integral) or not kept)
        budget = Budget(limit, account, (backend.name or repr(backend)) if backend.target.paid else None)
        return Runner(backend, opened, budget, self._usage, seed, [self.trial, seed if seeded else None])

    def _journal(self, path: Path | None) -> Journal:
        handles = self._handles()
        if path in handles and not handles[path].is_current:
            handles[path] = Journal(path)
        journal: Journal = handles.get(path) or handles.setdefault(path, Journal(path))
        return journal

    def _request(
        self, circuit: Circuit, features: Floats, shots: int | Ints, measured: tuple[int, ...] | None = None
    ) -> tuple[Request, Ints]:
        """A request for ``circuit`` on each distinct row of ``features``, and the item of each row."""
        measured = tuple(range(circuit.num_qubits)) if measured is None else measured
        subject, layout = _compiled(circuit, measured, features.shape[1], self.opened_backend(), self._packing())
        rows, position = distinct_rows(features)
        if not isinstance(shots, int):
            shots, given = np.zeros(len(rows), dtype=np.int64), shots
            np.maximum.at(shots, position, given)
        return Request(subject, rows, len(rows), lambda: np.arange(len(rows))[:, None], shots, layout), position

    def _counts(self, request: Request) -> Counts:
        """Run a request and add up each item's raw counts, earlier ones included."""
        parts = list(self._runner().run(request))
        items = np.concatenate([part.items for part in parts])
        return Counts.stack([part.counts for part in parts]).regroup(items, request.num_items).merged()


@lru_cache(maxsize=32)
def _compiled(
    circuit: Circuit, measured: tuple[int, ...], num_inputs: int, backend: Backend, packing: Packing
) -> tuple[str, Layout]:
    from qkern.compile import compile_circuit

    template, table = lower(circuit)
    subject = digest("circuit", template.digest, list(map(str, table.angles)), measured, packing)
    return subject, Layout(compile_circuit(circuit, measured, backend, packing), num_inputs, backend.target)
