"""Which of a request's shots a journal already holds or awaits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from qkern.backend import Counts
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.runtime.batches import Progress
from qkern.runtime.hashing import distinct_rows, row_hashes
from qkern.runtime.journal import Job, Journal
from qkern.runtime.journal.index import ItemIndex, Positions
from qkern.runtime.request import Measurements, Request, Run

# Devices drop the odd shot. A circuit that returns this share of its shots is not paid for again.
_NEARLY_ALL = 0.9


class RunRecord:
    """The jobs of one run that bear on a request: those that hold its items, and all of a run with references."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self.journal, self.run = journal, run
        self.regions = journal.regions(run.layout)
        self.dead: Bools = np.zeros(len(self.regions), dtype=bool)
        self.jobs: dict[str, Job] = {}
        self.items: dict[str, Ints] = {}
        """For each job, ``[circuit, region]``: the request's item that ran there, or -1."""
        self.credits: dict[str, Ints] = {}
        """For each job, the shots that each circuit counts for."""
        self.progress, self.num_ended = Progress(run), 0

    def note(self, job: Job, shots: Ints) -> None:
        """Update ``progress`` for a job whose circuits now count for these shots."""
        was, self.jobs[job.key] = self.credits.get(job.key, 0), job
        change, is_reference = np.sign(shots) - np.sign(was), self._references_in(job)[:, 0] >= 0
        items, references = self.progress.item_circuits, self.progress.reference_circuits
        self.progress = Progress(self.run, items + int(change @ ~is_reference), references + int(change @ is_reference))
        self.credits[job.key] = shots
        self.num_ended += not job.is_open

    @property
    def has_references(self) -> bool:
        """Whether there are references, and all that are due are measured or queued."""
        return self.progress.reference_circuits >= max(1, int(self.progress.references_due(0)))

    def of_items(self) -> Iterator[Measurements]:
        return self._read(lambda job: np.where(self.dead, -1, self.items[job.key]))

    def of_references(self) -> Iterator[Measurements]:
        return self._read(self._references_in)

    def _references_in(self, job: Job) -> Ints:
        if not len(self.run.references):
            return np.full((job.circuits, 1), -1)
        return self._reference_index.find(self.journal.item_hashes(job))

    @cached_property
    def _reference_index(self) -> ItemIndex:
        count, arity, width = self.run.references.shape
        rows, position = distinct_rows(self.run.references.reshape(count * arity, width))
        return ItemIndex(row_hashes(rows), position.reshape(count, arity))

    def _read(self, wanted_in: Callable[[Job], Ints]) -> Iterator[Measurements]:
        jobs = sorted(self.jobs.values(), key=lambda job: job.number)
        starts = np.cumsum([0, *(job.circuits for job in jobs)])
        for job, start in zip(jobs, starts, strict=False):
            if job.is_open or (wanted := wanted_in(job)).max() < 0:
                continue
            circuits, regions = np.nonzero((wanted >= 0) & (self.credits[job.key] > 0)[:, None])
            if len(circuits):
                counts = self.journal.counts(job)
                if len(circuits) < len(counts):
                    groups = np.full(wanted.shape, -1)
                    groups[circuits, regions] = np.arange(len(circuits))
                    counts = counts.regroup(groups.ravel(), len(circuits))
                times: Floats = (start + circuits + 0.5) / starts[-1]
                yield Measurements(wanted[circuits, regions], regions, times, counts)


class Coverage:
    """Follows the journal's jobs for one experiment, whichever process started them."""

    def __init__(self, journal: Journal, experiment: str, request: Request, former: str | None = None) -> None:
        self.journal, self.experiment, self.request = journal, experiment, request
        self.held = np.zeros(request.num_items, dtype=np.int64)
        """The shots of each item that are measured or queued, outside dead regions."""
        self.most_blanks = 0
        """The most jobs that ended, while being followed, with nothing for one item or for the references."""
        self.open: dict[str, Job] = {}
        self.records: dict[str, RunRecord] = {}
        self._blanks = np.zeros(request.num_items, dtype=np.uint8)
        self._blank_references = 0
        self._screened: dict[str, int] = {}
        earlier, self._newest = journal.jobs_holding(experiment, self._item_hashes)
        if former:
            earlier += [job for job in journal.jobs_holding(former, self._item_hashes)[0] if job.run is None]
        for job in earlier:
            self._follow(job)
        self.screen()

    @property
    def missing(self) -> Ints:
        """The shots that each item lacks."""
        return np.maximum(self.request.shots - self.held, 0)

    @property
    def queued(self) -> int:
        """The shots of items that are in open jobs."""
        items = ((job, self.records[job.run or job.layout].items[key]) for key, job in self.open.items())
        return sum(job.shots * int((placed >= 0).sum()) for job, placed in items)

    def counts(self) -> Counts:
        """Each item's raw counts."""
        parts = [part for record in self.records.values() for part in record.of_items()]
        items = np.concatenate([part.items for part in parts])
        counts = Counts.stack([part.counts for part in parts]).regroup(items, self.request.num_items)
        return counts.merged() if len(items) > self.request.num_items else counts

    def record(self, run: Run) -> RunRecord:
        """Follow a run, with all its jobs if it has references."""
        if run.name not in self.records:
            self.records[run.name] = RunRecord(self.journal, run)
            for job in self.journal.jobs_of(run, self.experiment) if len(run.references) else ():
                self._follow(job)
        return self.records[run.name]

    def donor(self, record: RunRecord) -> RunRecord:
        """The record whose references describe this one: itself, or else the nearest in time on its layout."""
        if record.has_references:
            return record
        others = map(self.record, self.journal.runs_with_references(self.experiment, record.run))
        return next((other for other in others if other.has_references), record)

    def refresh(self) -> list[Job]:
        """Read what is new in the journal, and return the awaited jobs that have ended."""
        ended = []
        for key, before in list(self.open.items()):
            record, job = self.records[before.run or before.layout], self.journal.job(key)
            self.open[key] = job
            if not job.is_open:
                ended.append(self.open.pop(key))
                shots = credited_shots(self.journal, job)
                record.note(job, shots)
                self._credit(record, job, shots - job.shots)
                blank = record.items[key][shots == 0]
                self._blanks[blank[blank >= 0]] += 1
                self._blank_references += not shots.any() and blank.max() < 0
                most = int(self._blanks[blank[blank >= 0]].max(initial=0))
                self.most_blanks = max(self.most_blanks, most, self._blank_references)
        for job in self.journal.jobs(self.experiment, after=self._newest):
            self._newest = job.number
            self._follow(job)
        return ended

    def screen(self, *, sparingly: bool = False) -> None:
        """Stop counting what ran in regions that the references show to be dead, so that it is measured again.

        Reading the references takes time, so ``sparingly`` waits until a run has twice the jobs of the last time.
        """
        if (references := self.request.references) is None:
            return
        for name, record in list(self.records.items()):
            ended, before = record.num_ended, self._screened.get(name, 0)
            if len(record.run.references) and ended >= max(before + 1, 2 * before * sparingly):
                self._screened[name] = ended
                if ((dead := references.dead_regions(record)) != record.dead).any():
                    self._credit_all(record, -1)
                    record.dead = dead
                    self._credit_all(record, 1)

    def _credit_all(self, record: RunRecord, sign: int) -> None:
        for job in record.jobs.values():
            self._credit(record, job, sign * record.credits[job.key])

    def _follow(self, job: Job) -> None:
        record = self.records.get(job.run or job.layout)
        if record and job.key in record.jobs:
            return
        items = self._index.find(self.journal.item_hashes(job))
        if record is None:
            run = self._run_of(job)
            if items.max() < 0 or (job.run and run.variant not in self.request.variants):
                return
            record = self.record(run)
            if job.key in record.jobs:
                return
        record.items[job.key] = items
        record.note(job, credited_shots(self.journal, job))
        if job.is_open:
            self.open[job.key] = job
        self._credit(record, job, record.credits[job.key])

    def _run_of(self, job: Job) -> Run:
        """A job's run. Format 1 had none, so there each layout stands for one.

        Raw values get no substitute references, as a region that those showed to be dead would be paid for again.
        """
        run = (job.run and self.journal.run(job.run)) or Run(job.layout, job.layout, "plain")
        if (references := self.request.wanted_references) and not run.reference_circuits:
            return replace(run, references=references.substitutes())
        return run

    def _credit(self, record: RunRecord, job: Job, shots: Ints) -> None:
        circuits, regions = np.nonzero((record.items[job.key] >= 0) & ~record.dead)
        np.add.at(self.held, record.items[job.key][circuits, regions], shots[circuits])

    def _item_hashes(self) -> Ints:
        return self.request.hashes[self.request.items]

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex(self.request.hashes, self.request.items)


def credited_shots(journal: Journal, job: Job) -> Ints:
    """The shots that each circuit of a job counts for: those it was sent with, unless far fewer came back."""
    if job.is_open:
        return np.full(job.circuits, job.shots)
    returned = journal.returned(job)
    return np.where(returned >= _NEARLY_ALL * job.shots, job.shots, returned)


def known_part(journal: Journal, jobs: list[Job], request: Request) -> Request:
    """The items that these jobs hold, so that planning takes memory in proportion to the journal alone."""
    if request.among is None or not isinstance(request.shots, int):
        return request
    items: Ints = np.empty((0, 2), dtype=np.intp)
    if jobs:
        positions = Positions(request.hashes)
        found = (positions.find(journal.item_hashes(job)) for job in jobs)
        rows = np.concatenate([numbers[numbers.min(axis=-1) >= 0] for numbers in found])
        shape = (len(request.rows),) * rows.shape[1]
        distinct = np.unique(np.ravel_multi_index(tuple(rows.T), shape))
        items = request.among(np.stack(np.unravel_index(distinct, shape), axis=1))
    return replace(request, num_items=len(items), list_items=lambda: items)
