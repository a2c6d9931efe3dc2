"""Which of a request's shots a journal already holds or awaits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from qkern.backend import Counts
from qkern.ir.arrays import Bools, Ints
from qkern.runtime.batches import Progress
from qkern.runtime.hashing import ItemIndex, Positions, distinct_rows, row_hashes
from qkern.runtime.journal import DRAWN, Experiment, Job, Journal
from qkern.runtime.pairs import Pairs
from qkern.runtime.request import Measurements, Request, Run

# Devices drop the odd shot. A circuit that returns this share of its shots is not paid for again.
_NEARLY_ALL = 0.9


class RunRecord:
    """The jobs of one run that bear on a request: those that hold its items, and all of a run with references."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self.journal, self.run = journal, run
        self.regions = journal.regions(run.layout)
        self.dead: Bools = np.zeros(len(self.regions), dtype=bool)
        """The regions whose counts are not used."""
        self.jobs: dict[str, Job] = {}
        self.items: dict[str, Ints] = {}
        """For each job, ``[circuit, region]``: the request's item that ran there, or -1."""
        self.credits: dict[str, Ints] = {}
        """For each job, the shots that each circuit counts for."""
        self.progress, self.num_ended = Progress(run), 0

    def note(self, job: Job) -> Ints:
        """Count a job that is new or has ended. Returns the change in the shots that each circuit counts for."""
        shots = np.full(job.circuits, job.shots)
        if not job.is_open:
            returned = self.journal.returned(job)
            shots = np.where(returned >= _NEARLY_ALL * job.shots, shots, returned)
        was = self.credits.get(job.key, 0)
        self.jobs[job.key], self.credits[job.key] = job, shots
        change, (run, items, references) = np.sign(shots) - np.sign(was), self.progress
        added = int(change @ (self._references_in(job)[:, 0] >= 0)) if len(run.references) else 0
        self.progress = Progress(run, items + int(change.sum()) - added, references + added)
        self.num_ended += not job.is_open
        return np.asarray(shots - was)

    def credit(self, totals: Ints, key: str, shots: Ints) -> None:
        """Add the ``shots`` of each circuit of a job to the ``totals`` of the items that it held in live regions."""
        circuits, regions = np.nonzero((self.items[key] >= 0) & ~self.dead)
        np.add.at(totals, self.items[key][circuits, regions], shots[circuits])

    @property
    def has_items(self) -> bool:
        return any(items.max() >= 0 for items in self.items.values())

    @property
    def has_references(self) -> bool:
        """Whether there are references, and all that are due are measured or queued."""
        return self.progress.reference_circuits >= max(1, int(self.progress.references_due(0)))

    def of_items(self) -> Iterator[Measurements]:
        """The counts of the request's items, but for those from dead regions."""
        return self._read(lambda job: np.where(self.dead, -1, self.items[job.key]))

    def of_references(self) -> Iterator[Measurements]:
        """The counts of ``run.references``, whose positions stand in ``items``."""
        return self._read(self._references_in) if len(self.run.references) else iter(())

    def _references_in(self, job: Job) -> Ints:
        return self._reference_index.find(self.journal.item_hashes(job))

    @cached_property
    def _reference_index(self) -> ItemIndex:
        count, arity, width = self.run.references.shape
        rows, position = distinct_rows(self.run.references.reshape(count * arity, width))
        return ItemIndex(row_hashes(rows), position.reshape(count, arity))

    def _read(self, wanted_in: Callable[[Job], Ints]) -> Iterator[Measurements]:
        jobs = sorted(self.jobs.values(), key=lambda job: job.number)
        end, total = 0, sum(job.circuits for job in jobs)
        for job in jobs:
            start, end = end, end + job.circuits
            if job.is_open:
                continue
            wanted = wanted_in(job)
            circuits, regions = np.nonzero((wanted >= 0) & (self.credits[job.key] > 0)[:, None])
            if len(circuits):
                counts = self.journal.counts(job)
                if len(circuits) < len(counts):
                    counts = counts.take(circuits * wanted.shape[1] + regions)
                yield Measurements(wanted[circuits, regions], regions, (start + circuits + 0.5) / total, counts)


class Coverage:
    """Follows the journal's jobs for one request, whichever process started them.

    If it is ``sparse``, it lists only the items that are in the journal, so that a huge request can be planned.
    """

    def __init__(self, journal: Journal, experiment: Experiment, request: Request, *, sparse: bool = False) -> None:
        self.journal, self.experiment, self.request = journal, experiment, request
        self._items = _journalled_items(journal, experiment, request) if sparse else request.items
        self.held = np.zeros(len(self._items), dtype=np.int64)
        """The shots of each item that are measured or queued, outside dead regions."""
        self.most_failures = 0
        """The most jobs that ended, while being followed, with nothing for one item or for the references."""
        self.open: dict[str, Job] = {}
        self.records: dict[str, RunRecord] = {}
        self._failures = np.zeros(len(self._items), dtype=np.uint8)
        self._reference_failures = 0
        earlier, self._newest = journal.jobs_holding(experiment, request)
        for job in earlier:
            self._follow(job)

    @property
    def missing(self) -> Ints:
        """The shots that each item lacks."""
        return np.maximum(self.request.shots - self.held, 0)

    @property
    def queued(self) -> int:
        """The shots of items that are in open jobs."""
        return sum(job.shots * int((self.records[job.run].items[key] >= 0).sum()) for key, job in self.open.items())

    def of_items(self) -> Iterator[Measurements]:
        """The items' counts from all runs."""
        return (part for record in list(self.records.values()) for part in record.of_items())

    def counts(self) -> Counts:
        """Each item's raw counts."""
        parts = list(self.of_items())
        items = np.concatenate([part.items for part in parts])
        counts = parts[0].counts if len(parts) == 1 else Counts.stack([part.counts for part in parts])
        counts = counts.regroup(items, self.request.num_items)
        return counts.merged() if len(items) > self.request.num_items else counts

    def record(self, run: Run) -> RunRecord:
        """Follow a run, with all its jobs if it has references."""
        if run.name not in self.records:
            self.records[run.name] = RunRecord(self.journal, run)
            for job in self.journal.jobs_of(run, self.experiment) if len(run.references) else ():
                self._follow(job)
        return self.records[run.name]

    def donor(self, record: RunRecord, accept: Callable[[Run], bool] = lambda run: True) -> RunRecord:
        """The record whose references describe this one: itself, or else the nearest in time on its layout."""
        if record.has_references and accept(record.run):
            return record
        others = map(self.record, filter(accept, self.journal.runs_with_references(self.experiment, record.run)))
        return next((other for other in others if other.has_references), record)

    def exclude(self, record: RunRecord, dead: Bools) -> None:
        """Stop counting what a run measured in its ``dead`` regions, so that it is measured again elsewhere."""
        if (dead != record.dead).any():
            self.held -= self._shots_in(record)
            record.dead = dead
            self.held += self._shots_in(record)

    def keep_at_most(self, shots: int | Ints) -> None:
        """Leave out a run's counts of an item if, with those of earlier runs, they come to more than ``shots``."""
        if not (self.records and (self.held > shots).any()):
            return
        self.held[:] = 0
        for record in self.records.values():
            own = self._shots_in(record)
            is_surplus = np.append(self.held + own > shots, False)
            record.items = {key: np.where(is_surplus[items], -1, items) for key, items in record.items.items()}
            self.held += own * ~is_surplus[:-1]

    def add(self, job: Job, items: Ints) -> None:
        """Follow a job of a known run, which holds these items, without reading it from the journal."""
        record = self.records[job.run]
        record.items[job.key] = items
        record.credit(self.held, job.key, record.note(job if job.number else replace(job, number=self._newest + 1)))
        if job.is_open:
            self.open[job.key] = job

    def refresh(self) -> list[Job]:
        """Read what is new in the journal, and return the awaited jobs that have ended."""
        self.open = {key: self.journal.job(key) for key in self.open}
        ended = [self.open.pop(key) for key, job in list(self.open.items()) if not job.is_open]
        for job in ended:
            record = self.records[job.run]
            record.credit(self.held, job.key, record.note(job))
            failed = record.items[job.key][record.credits[job.key] == 0]
            self._failures[failed[failed >= 0]] += 1
            self._reference_failures += len(failed) == job.circuits and failed.max() < 0
            most = int(self._failures[failed[failed >= 0]].max(initial=0))
            self.most_failures = max(self.most_failures, most, self._reference_failures)
        for job in self.journal.jobs(self.experiment.name, after=self._newest):
            self._newest = job.number
            self._follow(job)
        return ended

    def _shots_in(self, record: RunRecord) -> Ints:
        shots = np.zeros_like(self.held)
        for key, credit in record.credits.items():
            record.credit(shots, key, credit)
        return shots

    def _follow(self, job: Job) -> None:
        record = self.records.get(job.run)
        if record and job.key in record.jobs:
            if record.jobs[job.key].counts is not None:  # from now on the journal holds them
                record.jobs[job.key] = job
        elif job.layout != DRAWN:
            items = self._index.find(self.journal.item_hashes(job))
            if record is None and items.max() >= 0:
                run = self.journal.run_of(job, self.request.known_items)
                record = self.record(run) if run.is_final or run.variant in self.request.variants else None
            if record and job.key not in record.jobs:
                self.add(job, items)

    @cached_property
    def _index(self) -> ItemIndex:
        return ItemIndex(self.request.hashes, self._items)


def _journalled_items(journal: Journal, experiment: Experiment, request: Request) -> Ints:
    if not isinstance(request.pairs, Pairs) or not isinstance(request.shots, int):
        return request.items
    if not (jobs := journal.all_jobs(experiment)):
        return np.empty((0, 2), np.intp)
    positions, size = Positions(request.hashes), len(request.rows)
    found = (positions.find(journal.item_hashes(job)) for job in jobs)
    pairs = np.concatenate([rows[rows.min(axis=-1) >= 0] for rows in found])
    return request.pairs.among(np.stack(np.divmod(np.unique(pairs @ [size, 1]), size), axis=1))
