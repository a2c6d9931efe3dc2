"""From a user's options to a back end, a journal, a budget and a seed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from qkern.backend import Backend, QueuedDevice, Simulator, TooLargeError
from qkern.backend.registry import resolve_backend
from qkern.runtime.budget import Budget
from qkern.runtime.coverage import Coverage
from qkern.runtime.hashing import as_seed
from qkern.runtime.journal import Journal, default_journal_path
from qkern.runtime.options import DEFAULT_SHOTS, RunOptions
from qkern.runtime.plan import Plan
from qkern.runtime.request import Request
from qkern.runtime.runner import Runner
from qkern.runtime.session import Session

if TYPE_CHECKING:
    from qkern.compile import Packing


class Executor:
    """Plans and runs requests under one set of options. Nothing here contacts a device unless it has to run work."""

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

    @property
    def seed(self) -> int:
        """The number from which all sampling follows; each trial has its own."""
        return as_seed(self.session.seed(self.options.random_state), self.options.trial)

    @property
    def is_exact(self) -> bool:
        """Whether values come from a noiseless simulator, with no shots."""
        return self.options.shots is None and isinstance(self.backend, Simulator)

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

    def plan(self, request: Request) -> Plan:
        """What ``complete`` would submit now for one request."""
        return self._runner(planning=True).plan(request)

    def require_budget(self, plan: Plan) -> None:
        """Raise ``BudgetError`` unless the budget has room for a plan, such as the sum of several calls' plans."""
        runner = self._runner(planning=True)
        runner.budget.require(plan, runner.journal)

    def complete(self, requests: Sequence[Request]) -> list[Coverage]:
        """Measure what the journal lacks of the requests, unless any one of them would be refused."""
        if len(requests) > 1:
            plans = list(map(self.plan, requests))
            for request, plan in zip(requests, plans, strict=True):
                if plan.shots:
                    request.require_signal()
            self.require_budget(sum(plans, Plan()))
        return list(map(self._runner().complete, requests))

    def _runner(self, *, planning: bool = False) -> Runner:
        options, session, remote, seed = self.options, self.session, self.is_remote, self.seed
        path: Path | None
        if isinstance(options.journal, str | os.PathLike):
            path, account = Path(options.journal).expanduser().absolute(), f"device {self.backend.name}"
        else:
            wanted = remote if options.journal is None else options.journal
            path, account = default_journal_path() if wanted else None, session.account.name
        # A seed changes a simulator's counts, but not a device's. Unseeded runs share what a lasting journal holds.
        seeded = not remote and (isinstance(options.random_state, Integral) or path is None)
        is_resumable = path is not None
        if path is None and options.has_budget:
            path = session.account.ledger()
        is_unwritten = planning and path and not path.exists()
        journal = session.kept("blank journal", lambda: Journal(None)) if is_unwritten else session.journal(path)
        budget = Budget(options, account if options.has_budget else None, self.backend)
        series = [options.trial, seed if seeded else None]
        return Runner(self.backend, journal, budget, session.usage, seed, series, is_resumable)
