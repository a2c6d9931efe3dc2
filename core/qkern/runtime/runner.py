"""Measuring one request, a job at a time. The caller decides what to compile, when to send and how long to wait."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qkern.backend import (
    Backend,
    Counts,
    JobCancelledError,
    JobState,
    JobStatus,
    PermanentError,
    QueuedDevice,
    Sampler,
    TooLargeError,
)
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.runtime.batches import Batch, Batcher, Progress, needs_of
from qkern.runtime.coverage import Coverage, RunRecord
from qkern.runtime.executor import Executor
from qkern.runtime.hashing import array_digest, as_seed, mix, row_hashes
from qkern.runtime.journal import INTENT
from qkern.runtime.layout import Layout
from qkern.runtime.plan import Plan
from qkern.runtime.remote import Remote, check_counts
from qkern.runtime.request import MAX_ITEMS, Circuits, Request, Run

_MAX_TRIES = 8


class Runner:
    """Sends what a journal lacks of one request, under a budget. A sampler's job ends before ``send`` returns.

    Under ``journal.locked()``, call ``catch_up``, ``begin`` once, and ``send``; repeat while it sends a job.
    ``coverage`` holds the counts. With ``planning``, only ``plan`` works, but for a request of any size.
    """

    def __init__(self, executor: Executor, request: Request, *, planning: bool = False) -> None:
        if request.num_items > MAX_ITEMS and not planning:
            raise TooLargeError(
                f"{request.num_items:,} entries are more than the {MAX_ITEMS:,} that one call can measure; "
                "use fewer rows at a time"
            )
        self.executor, self.request, self.backend = executor, request, executor.backend
        self.journal, self.budget = executor.journal(), executor.budget
        self.coverage = Coverage(self.journal, executor.experiment(request.subject), request, sparse=planning)
        self.record: RunRecord | None = None
        """The run that ``begin`` started or resumed."""
        self.sent = np.zeros(len(self.coverage.held), dtype=bool)
        """Whether this runner sent each item."""
        self.share_of_call = 1.0
        """This request's part of the device time of a call that has several."""
        self._remote = Remote(self.backend, self.journal) if isinstance(self.backend, QueuedDevice) else None
        self._own_jobs = set[str]()
        self._shots_per_job: int | None = None
        """A lower limit than the device's own, once a job has failed for its size."""

    @property
    def has_sent_all(self) -> bool:
        """Whether it has begun a run, and nothing more is due for that."""
        return bool(self.record and not (self.coverage.missing.any() or self.record.progress.references_due(0)))

    def needs(self) -> Counter[int]:
        """How many items lack each number of shots."""
        needs = needs_of(self.coverage.missing)
        if unlisted := self.request.num_items - len(self.coverage.held):
            needs[int(self.request.shots)] += unlisted
        return needs

    def select_device(self) -> None:
        """Let a name that stands for several devices pick one. This comes before anything is compiled."""
        if self._remote:
            handles = (job.handle for job in reversed(self.journal.jobs(self.coverage.experiment.name)))
            shots = sum(need * items for need, items in self.needs().items())
            self._remote.device.select(shots, next(filter(None, handles), None))

    def plan(self, circuits: Circuits, run: Run) -> Plan:
        """What is left to send of a run."""
        needs, batcher, items = self.needs(), self._batcher(circuits, run), self.request.num_items
        plan = replace(batcher.plan(needs, self.backend.target), entries=items, reused_entries=items - needs.total())
        return replace(plan, entries_per_circuit=len(batcher.alive), twirls=circuits.twirls).on(circuits.layout)

    def catch_up(self) -> None:
        """Read what other processes have written, and settle the jobs that an interrupted call left."""
        self._refresh()
        if intents := [job for job in self.coverage.open.values() if job.state == INTENT]:
            for job in intents:
                if self._remote:
                    self._remote.resume(job)
                else:  # a sampler's job is open only while its process holds the lock, so that process has died
                    self.journal.end(job, JobStatus(JobState.FAILED, message="it was interrupted"))
            self._refresh()

    def begin(self, circuits: Circuits, run: Run) -> None:
        """Write down the run that ``send`` adds jobs to."""
        self.journal.add_run(run, self.coverage.experiment.name, circuits.layout)
        if self.executor.is_remote or self.executor.journal_path:
            self.journal.keep_program(circuits.layout)
        self.record = self.coverage.record(run)

    def send(self, circuits: Circuits, queued: int) -> bool:
        """Send the next job, unless nothing is missing or it must wait for the call's ``queued`` jobs."""
        if self.record is None or self.has_sent_all or queued >= circuits.limits.queued_jobs:
            return False
        budget, run, target, missing = self.budget, self.record.run, self.backend.target, self.coverage.missing
        batcher = self._batcher(circuits, run)
        batch = batcher.next(missing)
        cost = batcher.billed(target, len(batch.items), batch.shots)
        seconds = cost.qpu_seconds or 0.0
        if budget.account or target.paid:
            rest = batcher.plan(needs_of(missing), target)
            # Queued jobs give back the part of their time limit that they do not use, so they are worth waiting for.
            if shots := budget.shortened_shots(cost, rest):
                if queued:
                    return False
                batch = self._batcher(circuits, run, shots).next(missing)
                cost = batcher.billed(target, len(batch.items), batch.shots)
            budget.require(cost, rest)
            if self._remote and cost.qpu_seconds and rest.qpu_seconds:
                seconds = budget.time_allowance(cost, rest, self.share_of_call)
                self._remote.device.allow_seconds(seconds, budget.seconds_left())
        self._start(batch, batcher, cost, seconds)
        self.sent[batch.items[batch.items >= 0]] = True
        return True

    def collect(self) -> bool:
        """Ask the device about the queued jobs, without waiting, and say whether any has ended."""
        states = {self._remote.poll(job).state for job in self.coverage.open.values() if self._remote and job.handle}
        self._refresh()
        return bool(states - {JobState.PENDING})

    def cancel(self, *, only_own: bool = True) -> None:
        """Cancel the queued jobs that were sent from here, or also those of other calls that hold the same items."""
        for job in self.coverage.open.values():
            if self._remote and (job.key in self._own_jobs or not only_own):
                self._remote.cancel(job)

    def _batcher(self, circuits: Circuits, run: Run, shots_per_job: int | None = None) -> Batcher:
        record, limits = self.coverage.records.get(run.name), circuits.limits
        record = record if record and record.run is run else None
        alive = np.flatnonzero(~record.dead) if record and not record.dead.all() else np.arange(len(circuits.regions))
        if lower := [shots for shots in (self._shots_per_job, shots_per_job) if shots]:
            limits = replace(limits, shots_per_job=min(limits.shots_per_job, *lower))
        if circuits.least_jobs > 1:
            share = -(-(run.item_circuits + run.reference_circuits) // circuits.least_jobs)
            limits = replace(limits, circuits_per_job=min(limits.circuits_per_job, max(share, 1)))
        return Batcher(self.request.shots, circuits, limits, alive, record.progress if record else Progress(run))

    def _start(self, batch: Batch, batcher: Batcher, cost: Plan, seconds: float) -> None:
        """Hand a batch to the back end, with each step written in the journal. It may take these ``seconds``."""
        executor, journal, layout, subject = self.executor, self.journal, batcher.circuits.layout, self.request.subject
        bits = len(layout.regions[0].readout)
        work = f"{self.request.num_items:,} x {bits}-bit {subject.circuit[0]} {subject.rewrite}"
        place = self.coverage.experiment.name, layout.name, batcher.progress.run.name
        job = executor.new_job(work.strip(), *place, len(batch.items), batch.shots)
        job = replace(job, dollars=cost.price or 0.0, expected_seconds=cost.qpu_seconds or 0.0, seconds=seconds)
        hashes, angles, flips = self._inputs(batch, batcher)
        program = _program(self.backend, self.backend.target, layout)
        if not executor.is_remote:
            job = replace(job, state=JobState.DONE, counts=self._sample(program, layout, angles, batch))
        # Paid shots are written down before they run, so that they count against the budget however the job ends.
        journal.add(job, hashes, angles, flips)
        if self._remote:
            self._remote.submit(job, partial(self._remote.device.submit, program, angles, job.shots, job.key))
            self._own_jobs.add(job.key)
        executor.session.usage.add_job(job.circuits, job.shots)
        if executor.is_remote and not self._remote:  # a paid sampler
            status = JobStatus(JobState.FAILED, message="it raised an error or was interrupted")
            try:
                status = JobStatus(JobState.DONE, self._sample(program, layout, angles, batch))
            finally:
                journal.end(job, status)
        if job.counts is not None and flips is None:  # they are ready for use, so nothing has to be read back
            self.coverage.add(job, batch.items)
        else:
            self._refresh()

    def _inputs(self, batch: Batch, batcher: Batcher) -> tuple[Ints, Floats, Bools | None]:
        """The row hashes, the angles and the readout twirl of a batch. An unused region repeats the last item."""
        request, run, is_reference = self.request, batcher.progress.run, batch.references >= 0
        rows, rounds = request.items[batch.items], batch.held // batcher.shots_per_twirl
        inputs, hashes = request.rows[rows], request.hashes[rows] * (batch.items >= 0)[..., None]
        if is_reference.any():
            rounds[is_reference], which = np.divmod(batch.references[is_reference], len(run.references))
            chosen = run.references[which]
            inputs[is_reference] = chosen[:, None]
            hashes[is_reference] = row_hashes(chosen.reshape(-1, chosen.shape[2])).reshape(len(chosen), 1, -1)
        layout, inputs = batcher.circuits.layout, inputs.reshape(len(inputs), -1)
        keys = mix(mix(hashes).sum(axis=(1, 2), dtype=np.uint64) ^ np.uint64(as_seed(run.name)))
        return hashes, *layout.angles(inputs, keys, rounds, is_reference * run.calibrating)

    def _sample(self, program: Any, layout: Layout, angles: Floats, batch: Batch) -> Counts:
        """The counts of each region of each circuit. Their seed follows from the items and the shots that they had."""
        sampler, regions, request = self.backend, len(layout.regions), self.request
        if not isinstance(sampler, Sampler):
            raise TypeError(f"{sampler!r} is neither a Sampler nor a QueuedDevice")
        hashes = request.hashes[request.items[batch.items.max(axis=1)]]
        content = array_digest(hashes, batch.held, batch.references[batch.references >= 0])
        seed = as_seed(self.executor.seed, layout.name, batch.shots, content)
        counts = sampler.sample_regions(program, angles, batch.shots, seed, regions)
        check_counts(counts, len(angles) * regions, len(layout.measured) // regions, sampler.name)
        if not counts.shots.all():
            raise PermanentError(f"{sampler.name} returned no shots for a circuit")
        return counts

    def _refresh(self) -> None:
        """Read the journal. Raise if a queued job has failed for good, and halve jobs if one was too large."""
        ended = self.coverage.refresh()
        for job in ended if self._remote else ():
            name, shots = f"job {job.handle or job.key} on {job.backend}", job.circuits * job.shots
            if job.state == JobState.CANCELLED:
                raise JobCancelledError(f"{name} was cancelled")
            if job.state == JobState.FAILED and job.split and shots > self.backend.target.limits.min_shots:
                self._shots_per_job = min(self._shots_per_job or shots, -(-shots // 2))
            elif job.state == JobState.FAILED and not job.retry:
                raise PermanentError(f"{name} failed: {job.message}")
            if self.coverage.most_failures >= _MAX_TRIES:
                raise PermanentError(f"{name} gave no result for circuits now tried {_MAX_TRIES} times: {job.message}")


@lru_cache(maxsize=16)
def _program(backend: Backend, target: object, layout: Layout) -> Any:
    """The back end's own form of a circuit. The target is in the key, as a back end may move to another device."""
    return backend.compile(layout.template, layout.measured)
