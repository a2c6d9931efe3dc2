"""From a user's options to a back end, a journal, a budget and a seed."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from qkern.backend import Backend, QueuedDevice, Simulator, TooLargeError
from qkern.backend.registry import resolve_backend
from qkern.ir.arrays import Ints
from qkern.runtime.budget import Budget
from qkern.runtime.hashing import as_seed
from qkern.runtime.journal import Experiment, Job, Journal, default_journal_path
from qkern.runtime.journal.experiments import find_experiment
from qkern.runtime.options import DEFAULT_SHOTS, RunOptions
from qkern.runtime.plan import Plan
from qkern.runtime.request import Subject
from qkern.runtime.session import Session

if TYPE_CHECKING:
    from qkern.compile import Packing

_log = logging.getLogger("qkern")
_Decided = TypeVar("_Decided")


class Executor:
    """What one set of options stands for: a back end, a journal, a budget and a seed. It contacts no device."""

    def __init__(self, options: RunOptions, session: Session | None = None) -> None:
        self.options, self.session = options, session or Session()
        given = options.backend
        self.backend: Backend = (
            self.session.kept(given, lambda: resolve_backend(given))
            if isinstance(given, str)
            else resolve_backend(given)
        )

    @property
    def shots(self) -> int:
        """The shots to take where values are not exact."""
        return self.options.shots or DEFAULT_SHOTS

    @cached_property
    def seed(self) -> int:
        """The number from which all sampling follows; each trial has its own."""
        return as_seed(self.session.seed(self.options.random_state), self.options.trial)

    @property
    def is_exact(self) -> bool:
        """Whether values come from a noiseless simulator, with no shots."""
        return self.mode() == "exact"

    def mode(self, own_shots: Ints | None = None) -> Literal["exact", "drawn", "measured"]:
        """How a call gets its values, if it gives its entries these shots.

        A noiseless simulator computes values without running their circuits. Its shots are random draws from those
        values, which have the circuits' own statistics. Every other back end measures.
        """
        if not isinstance(self.backend, Simulator):
            return "measured"
        return "exact" if own_shots is None and self.options.shots is None else "drawn"

    @property
    def is_remote(self) -> bool:
        """Whether the back end is a real device or a service, whose results cannot be had again for nothing."""
        return isinstance(self.backend, QueuedDevice) or self.backend.target.paid

    @property
    def is_recorded(self) -> bool:
        """Whether work must be written down, for a journal, a budget or a remote device."""
        return bool(self.options.journal) or self.options.has_budget or self.is_remote

    @property
    def packing(self) -> Packing:
        if self.options.pack != "auto":
            return "all" if self.options.pack else "one"
        is_device = isinstance(self.backend, QueuedDevice) or self.backend.target.snapshot
        return "good" if is_device and self.backend.noisy else "one"

    def allowed_qubits(self) -> frozenset[int] | None:
        """The physical qubits that the options leave, or ``None`` for all."""
        named, excluded = self.options.qubits, self.options.exclude_qubits or ()
        if named is None and not excluded:
            return None
        size = self.backend.target.num_qubits
        if size is None:
            raise ValueError(f"{self.backend.name or 'this back end'} has no physical qubits to choose among")
        if (highest := max([*(named or ()), *excluded], default=0)) >= size:
            raise ValueError(f"there is no qubit {highest}: the device's qubits are numbered 0 to {size - 1}")
        return frozenset(range(size) if named is None else named).difference(excluded)

    def require_qubits(self, needed: int) -> None:
        """Refuse a circuit that is wider than the back end."""
        available = self.backend.target.num_qubits
        if available is not None and needed > available:
            name = self.backend.name or type(self.backend).__name__
            raise TooLargeError(f"the circuit needs {needed} qubits, but {name} has {available}")

    @cached_property
    def journal_path(self) -> Path | None:
        """The journal that outlasts the object, if there is one."""
        given = self.options.journal
        if isinstance(given, str | os.PathLike):
            return Path(given).expanduser().absolute()
        return default_journal_path() if (self.is_remote if given is None else given) else None

    @property
    def account(self) -> str | None:
        """A named journal has one budget for each back end. Otherwise the object and its copies have their own."""
        if not self.options.has_budget:
            return None
        is_named = isinstance(self.options.journal, str | os.PathLike)
        return f"device {self.backend.name}" if is_named else self.session.account.name

    @property
    def budget(self) -> Budget:
        """The budget and its journal. That stays in memory until a sampler, a device or another process needs it."""
        in_memory = self.session.account.in_memory if self.options.has_budget and not self.journal_path else None
        return Budget(self.options, self.account, self.backend, in_memory or self.journal())

    @property
    def is_seeded(self) -> bool:
        """Whether ``seed`` decides the counts. Not on a device, nor where unseeded calls share a lasting journal."""
        return not self.is_remote and (isinstance(self.options.random_state, Integral) or self.journal_path is None)

    def experiment(self, subject: Subject) -> Experiment:
        """The name under which results are kept and reused."""
        series = [self.options.trial, self.seed if self.is_seeded else None]
        return find_experiment(subject, self.backend, series, self.journal)

    def journal(self) -> Journal:
        """The lasting journal, or else the budget's file or a private journal."""
        path = self.journal_path or (self.session.account.file() if self.options.has_budget else None)
        return self.session.journal(path)

    def new_job(self, work: str, experiment: str, layout: str, run: str, circuits: int, shots: int) -> Job:
        """A job to write down, with the notes that ``qkern jobs`` shows beside it."""
        options, backend, program = self.options, self.backend, os.path.basename(sys.argv[0])
        notes = {
            "description": f"{work} ({program})" if program else work,
            "trial": None if options.trial is None else str(options.trial),
            "limits": (options.max_shots, options.max_cost, options.max_seconds),
            "traits": backend.traits(),
        }
        try:
            reopening = json.dumps(dict(backend.options))
        except TypeError:  # only plain data can reopen a back end
            reopening = None
        sender = backend.name, reopening, self.account
        return Job(experiment, layout, run, circuits, shots, *sender, json.dumps(notes))

    def settled(self, decide: Callable[[dict[str, Any]], _Decided]) -> _Decided:
        """The result of ``decide``, once the journal holds the new choices that it puts in the given dict.

        A choice says in which form a circuit is sent, and later calls must repeat it to find its results. If another
        process makes one of them first, ``decide`` runs again and follows that.
        """
        while True:
            choices: dict[str, Any] = {}
            decided = decide(choices)
            if not choices or self.journal().claim(choices):
                return decided

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Surrounds the jobs of one call, and then lets a device close its batch or session."""
        device = self.backend
        with device.keeping_identity():
            try:
                yield
            finally:
                if isinstance(device, QueuedDevice):
                    try:
                        device.finish()
                    except Exception as error:
                        _log.warning("could not close the batch on %s: %s", device.name, device.classify(error))

    def require_budget(self, plan: Plan) -> None:
        """Raise ``BudgetError`` unless the budget has room for a plan, such as the sum of several calls' plans."""
        budget = self.budget
        budget.require_together([plan], len(budget.journal.open_jobs(budget.account)))
