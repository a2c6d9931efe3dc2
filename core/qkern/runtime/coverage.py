"""Which of a request's shots a journal already holds or awaits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from qkern.backend import BackendError
from qkern.ir.arrays import Ints
from qkern.runtime.index import Positions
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
        self.most_blanks = 0
        """The most jobs that ended, while being followed, with nothing for one item."""
        self._blanks = np.zeros(request.num_items, dtype=np.uint8)
        self.open: dict[str, Job] = {}
        self._seats: dict[str, Ints] = {}
        self._with_results: list[Job] = []
        self._layouts: set[str] = set()
        """Those on which some item other than a reference has run, or is queued."""
        earlier, self._newest = journal.jobs_holding(experiment, lambda: request.hashes[request.items])
        for job in earlier:
            self._follow(job)
        # Counts from a day when the device was too noisy would spoil every later call, so they are measured again.
        if spoiled := {name for name in self._layouts - {request.layout_name} if not self._passes_screen(name)}:
            self.held[:] = 0
            self.open, self._with_results, self._layouts = {}, [], set()
            for job in earlier:
                if job.layout not in spoiled:
                    self._follow(job)

    @property
    def missing(self) -> Ints:
        """The shots that each item lacks. A new calibration needs references only if something else runs on it."""
        missing, references = self.request.shots - self.held, self.request.references
        if references and self.request.layout_name not in self._layouts and missing[references:].max(initial=0) <= 0:
            missing[:references] = 0
        return missing

    @property
    def has_references(self) -> bool:
        """Whether the references have all their shots back."""
        lacking = (self.request.shots - self.held)[: self.request.references]
        return lacking.max(initial=0) <= 0 and not any(map(self._holds_reference, self.open.values()))

    def refresh(self) -> list[Job]:
        """Read what is new in the journal, and return the awaited jobs that have ended."""
        ended = []
        for key in list(self.open):
            job = self.open[key] = self.journal.job(key)
            if not job.is_open:
                ended.append(self.open.pop(key))
                self._credit(job, np.full(job.circuits, -job.shots))
                seats = self._seats[key][self._settle(job) == 0]
                self._blanks[seats[seats >= 0]] += 1
                self.most_blanks = max(self.most_blanks, int(self._blanks[seats[seats >= 0]].max(initial=0)))
        for job in self.journal.jobs(self.experiment, after=self._newest):
            self._newest = job.number
            self._follow(job)
        return ended

    def measurements(self, first: int | None = None) -> Iterator[Measurements]:
        """All counts that bear on the request, or on its ``first`` few items, a job at a time."""
        return self._read(self._layouts, first)

    def screen(self, layout: str) -> None:
        """Raise if the references measured on a layout show that its counts are of no use."""
        if self.request.screen:
            self.request.screen(self._read({layout}, self.request.references))

    def _passes_screen(self, layout: str) -> bool:
        try:
            self.screen(layout)
        except BackendError:
            return False
        return True

    def _read(self, layouts: set[str], first: int | None) -> Iterator[Measurements]:
        for job in (job for job in self._with_results if job.layout in layouts):
            seats = self._seats[job.key]
            bearing = (seats >= 0) & (seats < (self.request.num_items if first is None else first))
            if not bearing.any():
                continue
            bearing &= self.journal.returned(job)[:, None] > 0
            counts = self.journal.counts(job)
            for column, region in enumerate(self.journal.regions(job.layout)):
                if len(wanted := np.flatnonzero(bearing[:, column])):
                    groups = np.full(seats.shape, -1)
                    groups[wanted, column] = np.arange(len(wanted))
                    yield Measurements(seats[wanted, column], counts.regroup(groups.ravel(), len(wanted)), region)

    def _follow(self, job: Job) -> None:
        seats = self._locate(self.journal.seats(job))
        if seats.max() < 0:
            return
        self._seats[job.key] = seats
        if seats.max() >= self.request.references:
            self._layouts.add(job.layout)
        if job.is_open:
            self.open[job.key] = job
            self._credit(job, np.full(job.circuits, job.shots))
        else:
            self._settle(job)

    def _holds_reference(self, job: Job) -> bool:
        first = self._seats[job.key][:, 0]
        return job.layout == self.request.layout_name and bool(((first >= 0) & (first < self.request.references)).any())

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
    def _rows(self) -> Positions:
        return Positions(self.request.hashes)

    @cached_property
    def _items(self) -> Positions:
        return Positions(self._code(self.request.items))


def known_part(journal: Journal, experiment: str, request: Request) -> Request:
    """The references and the items that the journal has seen, for planning in memory that follows only the journal."""
    if request.among is None or not isinstance(request.shots, int):
        return request
    positions = Positions(request.hashes)
    found = (positions.find(journal.seats(job)) for job in journal.jobs(experiment))
    rows = np.concatenate([seats[seats.min(axis=-1) >= 0] for seats in found])
    shape = (len(request.rows),) * rows.shape[1]
    distinct = np.unique(np.ravel_multi_index(tuple(rows.T), shape))
    items = request.among(np.stack(np.unravel_index(distinct, shape), axis=1))
    return replace(request, num_items=len(items), list_items=lambda: items)
