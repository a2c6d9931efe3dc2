"""Which of a request's shots a journal already holds or awaits."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from qkern.ir.arrays import Ints
from qkern.runtime.journal import Job, Journal
from qkern.runtime.request import Measurements, Request

# Devices drop the odd shot. A circuit that returns this share of its shots is not paid for again.
_NEARLY_ALL = 0.9


class Coverage:
    """Follows the journal's jobs for one experiment, whichever process started them."""

    def __init__(self, journal: Journal, experiment: str, request: Request) -> None:
        self.journal = journal
        self.experiment = experiment
        self.request = request
        self.held = np.zeros(request.num_items, dtype=np.int64)
        """The shots of each item that are measured or queued."""
        self.blanks = np.zeros(request.num_items, dtype=np.uint8)
        """How many jobs ended, while being followed, with nothing for each item."""
        self.open: dict[str, Job] = {}
        self._seats: dict[str, Ints] = {}
        self._with_results: list[Job] = []
        self._newest = 0
        self.refresh()

    @property
    def missing(self) -> Ints:
        return self.request.shots - self.held

    def refresh(self) -> list[Job]:
        """Read what is new in the journal, and return the awaited jobs that have ended."""
        ended = []
        for key in list(self.open):
            job = self.open[key] = self.journal.job(key)
            if not job.is_open:
                ended.append(self.open.pop(key))
                self._credit(job, np.full(job.circuits, -job.shots))
                seats = self._seats[key][self._settle(job) == 0]
                self.blanks[seats[seats >= 0]] += 1
        for job in self.journal.jobs(self.experiment, after=self._newest):
            self._newest = job.number
            seats = self._locate(self.journal.seats(job))
            if seats.max() < 0:
                continue
            self._seats[job.key] = seats
            if job.is_open:
                self.open[job.key] = job
                self._credit(job, np.full(job.circuits, job.shots))
            else:
                self._settle(job)
        return ended

    def measurements(self) -> Iterator[Measurements]:
        """All counts that bear on the request, a job at a time."""
        for job in self._with_results:
            counts, returned = self.journal.counts(job), self.journal.returned(job)
            seats = self._seats[job.key]
            for column, region in enumerate(self.journal.regions(job.layout)):
                wanted = np.flatnonzero((seats[:, column] >= 0) & (returned > 0))
                if len(wanted):
                    groups = np.full(seats.shape, -1)
                    groups[wanted, column] = np.arange(len(wanted))
                    yield Measurements(seats[wanted, column], counts.regroup(groups.ravel(), len(wanted)), region)

    def _settle(self, job: Job) -> Ints:
        returned = self.journal.returned(job)
        if returned.any():
            self._with_results.append(job)
            self._credit(job, np.where(returned >= _NEARLY_ALL * job.shots, job.shots, returned))
        return returned

    def _credit(self, job: Job, shots: Ints) -> None:
        seats = self._seats[job.key]
        counted = seats >= self.request.references
        # A reference fills its whole circuit, and tells only of the layout it ran on.
        counted[:, 0] |= (seats[:, 0] >= 0) & (job.layout == self.request.layout_name)
        self.held[seats[counted]] += np.broadcast_to(shots[:, None], seats.shape)[counted]

    def _locate(self, hashes: Ints) -> Ints:
        """The item that each tuple of row hashes names, or -1."""
        rows = self._rows.find(hashes)
        return np.where(rows.min(axis=-1) >= 0, self._items.find(self._code(rows)), -1)

    def _code(self, rows: Ints) -> Ints:
        return rows @ len(self.request.rows) ** np.arange(rows.shape[-1])[::-1]

    @cached_property
    def _rows(self) -> "_Index":
        return _Index(self.request.hashes)

    @cached_property
    def _items(self) -> "_Index":
        return _Index(self._code(self.request.items))


class _Index:
    """Finds the positions of values in an array of distinct ones."""

    def __init__(self, values: Ints) -> None:
        self._order = np.argsort(values, kind="stable")
        self._sorted = values[self._order]

    def find(self, values: Ints) -> Ints:
        near = np.minimum(np.searchsorted(self._sorted, values), len(self._sorted) - 1)
        return np.where(self._sorted[near] == values, self._order[near], -1)
