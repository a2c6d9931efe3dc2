"""Accounting for shots that a noiseless simulator draws from exact values.

A drawn value follows from the seed, its rows and its shots, so no count is stored. Plans, usage and budgets only need
to know how many shots each entry has had, and that takes memory for the rows of each call, not for its entries.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qkern.ir.arrays import Ints
from qkern.runtime.coverage import Coverage
from qkern.runtime.executor import Executor
from qkern.runtime.hashing import Positions, as_seed
from qkern.runtime.journal import DRAWN
from qkern.runtime.pairs import Pairs
from qkern.runtime.plan import Plan
from qkern.runtime.request import MAX_ITEMS, Measurements, Request


class Draw(NamedTuple):
    """One call's matrix of entries, given by the hashes of its rows and columns. An entry is an unordered pair."""

    left: Ints
    right: Ints
    shots: int | Ints
    """For every entry, or for each cell."""

    @classmethod
    def of(cls, request: Request) -> Draw:
        """Entries that are single rows are paired with 0, which is no row's hash."""
        hashes, shots, pairs = request.hashes, request.shots, request.pairs
        if not isinstance(pairs, Pairs):
            return cls(hashes, np.zeros(1, np.uint64), shots if isinstance(shots, int) else shots[:, None])
        cells = shots if isinstance(shots, int) else np.append(shots, 0)[pairs.cells]
        return cls(hashes[pairs.left], hashes[pairs.right], cells)

    def shots_of(self, left: Ints, right: Ints) -> Ints:
        """The shots of this call in each cell of another matrix; 0 where it lacked the pair."""
        rows, columns, found = Positions(self.left), Positions(self.right), []
        for first, second in (left, right), (right, left):
            i, j = rows.find(first), columns.find(second)
            shots = self.shots if isinstance(self.shots, int) else self.shots[np.ix_(i, j)]
            found.append(np.outer(i >= 0, j >= 0) * shots)
        return np.asarray(np.maximum(found[0], found[1].T))

    def beyond(self, earlier: list[Draw], num_entries: int) -> Plan:
        """What its ``num_entries`` distinct entries add to some earlier draws."""
        left, right, shots = self
        if not earlier and isinstance(shots, int):
            return Plan(num_entries, num_entries, num_entries * shots, int(num_entries > 0))
        (left, rows), (right, columns) = np.unique(left, return_index=True), np.unique(right, return_index=True)
        if isinstance(shots, int):  # only entries between known rows can be reused, so the others are not listed
            known = np.concatenate([side for other in earlier for side in (other.left, other.right)])
            left, right = left[np.isin(left, known)], right[np.isin(right, known)]
        wanted = shots if isinstance(shots, int) else shots[np.ix_(rows, columns)]
        held = np.zeros((len(left), len(right)), np.int64)
        for other in earlier:
            np.maximum(held, other.shots_of(left, right), out=held)
        is_distinct = ~(np.outer(np.isin(left, right), np.isin(right, left)) & (left[:, None] >= right))
        total = num_entries * wanted if isinstance(wanted, int) else int(wanted[is_distinct].sum())
        fresh = num_entries - int(np.count_nonzero(is_distinct & (held >= wanted)))
        added = total - int(np.minimum(held, wanted)[is_distinct].sum())
        return Plan(num_entries, fresh, added, int(fresh > 0), reused_entries=num_entries - fresh)


class DrawnShots:
    """Plans the shots of one request on a noiseless simulator, and writes them down."""

    def __init__(self, executor: Executor, request: Request) -> None:
        self._executor, self.request, self.draw = executor, request, Draw.of(request)
        self._budget, self._experiment = executor.budget, executor.experiment(request.subject)
        self._planned: tuple[int, Plan] | None = None
        self._counted: Coverage | None = None
        """What the journal holds of the request as counts."""

    def plan(self) -> Plan:
        """The shots that the entries have not had yet."""
        journal, request = self._budget.journal, self.request
        if self._planned is None or journal.jobs(self._experiment.name, after=self._planned[0]):
            jobs, newest = journal.jobs_holding(self._experiment, request)
            earlier = [Draw(*journal.draw(job)) for job in jobs if job.layout == DRAWN]
            if len(earlier) < len(jobs) and request.num_items <= MAX_ITEMS:
                self._counted = Coverage(journal, self._experiment, request)
                earlier.append(Draw.of(replace(request, shots=self._counted.held)))
            self._planned = newest, self.draw.beyond(earlier, request.num_items)
        return self._planned[1]

    def require_budget(self) -> None:
        """Refuse the call before anything is simulated."""
        self._budget.require(self.plan())

    def record(self) -> int:
        """Count the shots against the budget and in the usage, and return the seed to draw them from."""
        executor, journal = self._executor, self._budget.journal
        if (added := self.plan()).shots:
            with journal.locked():
                if (added := self.plan()).shots:
                    self._budget.require(added)
                    work = f"{self.request.num_items:,} x shots drawn from exact values"
                    size = added.circuits, round(added.shots / added.circuits)
                    job = executor.new_job(work, self._experiment.name, DRAWN, DRAWN, *size)
                    journal.add_draw(job, self.draw, added.shots)
        executor.session.usage.add(added)
        return executor.seed if executor.is_seeded else as_seed(journal.first_key(self._experiment.name))

    def stored(self) -> list[Measurements]:
        """After ``record``: the journal's counts of the items that have just the wanted shots, to use as they are."""
        if (coverage := self._counted) is None:
            return []
        coverage.keep_at_most(self.request.shots)
        coverage.keep_at_most(coverage.held * (coverage.held == self.request.shots))
        return list(coverage.of_items())
