"""The one loop that runs whatever a request still lacks."""

import hashlib
import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qkern.backend import (
    Backend,
    BackendError,
    Counts,
    JobCancelledError,
    JobState,
    JobStatus,
    Limits,
    PermanentError,
    QueuedDevice,
    Sampler,
    TooLargeError,
)
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.progress import report_progress
from qkern.runtime.budget import Budget
from qkern.runtime.coverage import Coverage, known_part
from qkern.runtime.journal import INTENT, Job, Journal
from qkern.runtime.layout import Layout, digest
from qkern.runtime.plan import Batch, Plan, Usage, make_plan, next_batch
from qkern.runtime.remote import Remote, check_counts
from qkern.runtime.request import Measurements, Request

MAX_ITEMS = 50_000_000
_MAX_BLANKS = 8
_log = logging.getLogger("qkern")


@lru_cache(maxsize=16)
def _program(backend: Backend, template: Template, measured: tuple[int, ...]) -> Any:
    return backend.compile(template, measured)


@dataclass
class Runner:
    """Runs requests on a back end, through a journal and under a budget."""

    backend: Backend
    journal: Journal
    budget: Budget
    usage: Usage
    seed: int
    series: object
    """Results are shared only between runners with the same series."""

    def plan(self, request: Request) -> Plan:
        """What ``run`` would submit now."""
        experiment = self._experiment(request)
        if isinstance(request.shots, int) and not (request.num_items and self.journal.jobs(experiment)):
            return make_plan(request, np.empty(0, np.int64), self.backend.target)
        known = known_part(self.journal, experiment, request)
        if not known.num_items:
            return make_plan(request, np.empty(0, np.int64), self.backend.target)
        coverage = Coverage(self.journal, experiment, known)
        missing = coverage.missing if known.num_items == request.num_items else known.shots - coverage.held
        return make_plan(request, missing, self.backend.target)

    def run(self, request: Request) -> Iterator[Measurements]:
        """Measure what the journal lacks, then return everything that it holds of the request."""
        return self.complete(request).measurements() if request.num_items else iter(())

    def complete(self, request: Request) -> Coverage:
        """Measure what the journal lacks of a request that has items. The result can be read more than once."""
        if request.num_items > MAX_ITEMS:
            raise TooLargeError(f"{request.num_items:,} entries are more than the {MAX_ITEMS:,} one call can measure")
        coverage = Coverage(self.journal, self._experiment(request), request)
        run = _Run(self, coverage, np.zeros(request.num_items + 1, dtype=bool), self.backend.target.limits)
        # With nothing to run or await, nothing is written, so a finished journal may be read-only.
        if coverage.open or coverage.missing.max() > 0:
            with self.journal.locked():
                run.refresh()
                plan = make_plan(request, coverage.missing, self.backend.target)
                if not self.budget.allows(plan.shots, self.journal):
                    raise self.budget.refusal(plan, self.journal)
            try:
                run.work()
            except (BackendError, KeyboardInterrupt) as error:
                if path := self.journal.path:
                    error.add_note(f"Finished and queued work is in {path}; the same call runs only the rest.")
                raise
        if reused := int(np.count_nonzero(~run.measured[request.references : -1])):
            _log.info(
                "reused %d of %d entries measured or queued earlier", reused, request.num_items - request.references
            )
            self.usage.reused_entries += reused
        return coverage

    def _experiment(self, request: Request) -> str:
        return digest(request.subject, self.backend.identity(), self.series)


@dataclass
class _Run:
    """One call's work of bringing a coverage up to its request."""

    runner: Runner
    coverage: Coverage
    measured: Ints
    """Whether each item was sent by this call; the last cell takes the spare seats."""
    limits: Limits
    started: set[str] = field(default_factory=set)
    screened: bool = False

    def work(self) -> None:
        backend = self.runner.backend
        if isinstance(backend, QueuedDevice):
            self._work_queued(backend)
        elif isinstance(backend, Sampler):
            while self._sample_next(backend):
                pass
        else:
            raise TypeError(f"{backend!r} is neither a Sampler nor a QueuedDevice")

    def refresh(self) -> None:
        """Catch up with the journal, under its lock."""
        if isinstance(self.runner.backend, QueuedDevice):
            self.limits = _after(self.coverage.refresh(), self.coverage, self.limits)
            return
        self.coverage.refresh()
        # A sampler's job is open only while its process holds the lock, so these were left by one that died.
        for job in self.coverage.open.values():
            self.runner.journal.end(job.key, JobStatus(JobState.FAILED, message="it was interrupted"))
        if self.coverage.open:
            self.coverage.refresh()

    def _sample_next(self, sampler: Sampler) -> bool:
        request, journal = self.coverage.request, self.runner.journal
        with journal.locked():
            self.refresh()
            self._report()
            if (batch := self._next()) is None:
                return False
            self._screen()
            if not (sampler.target.paid and request.layout):
                self._count(batch, self._write(batch, self._sample(sampler, batch)))
                return True
            # Paid shots are written down first, so that they count against the budget however the job ends.
            _program(sampler, request.layout.template, request.layout.measured)
            job = self._write(batch, _angles(request, request.layout, batch))
            self._count(batch, job)
            status = JobStatus(JobState.FAILED, message="it raised an error or was interrupted")
            try:
                status = JobStatus(JobState.DONE, self._sample(sampler, batch))
            finally:
                journal.end(job.key, status)
            return True

    def _sample(self, sampler: Sampler, batch: Batch) -> Counts:
        request, first = self.coverage.request, batch.seats[:, 0]
        held = self.coverage.held[first]
        if request.draw:
            counts = request.draw(request.items[first], batch.shots, held)
        elif layout := request.layout:
            chunk = hashlib.sha256(request.hashes[request.items[first]].tobytes() + held.tobytes())
            seed = int(digest(self.runner.seed, layout.name, batch.shots, chunk.hexdigest())[:15], 16)
            program = _program(sampler, layout.template, layout.measured)
            counts = sampler.sample(program, _angles(request, layout, batch), batch.shots, seed)
            check_counts(counts, len(first), len(layout.measured), sampler.name)
        if not counts.shots.all():
            raise PermanentError(f"{sampler.name} returned no shots for a circuit")
        return counts

    def _work_queued(self, device: QueuedDevice) -> None:
        coverage, journal = self.coverage, self.runner.journal
        request, remote = coverage.request, Remote(device, journal)
        if (layout := request.layout) is None:
            raise TypeError("a queued device needs a compiled layout")
        pause = 0.0
        try:
            while True:
                with journal.locked():
                    self.refresh()
                    self._screen(remote)
                    for job in coverage.open.values():
                        if job.state == INTENT:
                            remote.resume(job)
                    batch = self._next() if len(coverage.open) < self.limits.queued_jobs else None
                    if batch:
                        program = _program(device, layout.template, layout.measured)
                        angles = _angles(request, layout, batch)
                        job = self._write(batch, angles)
                        remote.submit(job, partial(device.submit, program, angles, job.shots, job.key))
                        self._count(batch, job)
                        continue
                self._report()
                if not coverage.open:
                    return
                if sum(remote.poll(job) for job in coverage.open.values() if job.handle):
                    pause = 0.0
                else:
                    pause = min(device.poll_seconds, max(2 * pause, device.poll_seconds / 50))
                    time.sleep(pause)
        finally:
            try:
                device.finish()
            except Exception as error:
                _log.warning("could not close the batch on %s: %s", device.name, device.classify(error))

    def _screen(self, remote: Remote | None = None) -> None:
        """Once the references are back, stop if they rule the rest out, and cancel what this call has queued."""
        if self.screened or not self.coverage.has_references:
            return
        self.screened = True
        try:
            self.coverage.screen(self.coverage.request.layout_name)
        except BackendError:
            for key, job in self.coverage.open.items():
                if remote and key in self.started:
                    remote.cancel(job)
            raise

    def _next(self) -> Batch | None:
        request, missing, runner = self.coverage.request, self.coverage.missing, self.runner
        batch = next_batch(request, missing, self.limits)
        if batch and not runner.budget.allows(len(batch.seats) * batch.shots, runner.journal):
            raise runner.budget.refusal(make_plan(request, missing, runner.backend.target), runner.journal)
        return batch

    def _write(self, batch: Batch, work: Floats | Counts) -> Job:
        request, runner = self.coverage.request, self.runner
        seats = request.hashes[request.items[batch.seats]] * (batch.seats >= 0)[..., None]
        key, experiment, account = uuid.uuid4().hex, self.coverage.experiment, runner.budget.account
        return runner.journal.add(key, experiment, request, runner.backend, account, seats, batch.shots, work)

    def _count(self, batch: Batch, job: Job) -> None:
        self.started.add(job.key)
        self.measured[batch.seats] = True
        self.runner.usage.add_job(job.circuits, job.shots)

    def _report(self) -> None:
        coverage = self.coverage
        queued = sum(job.circuits for job in coverage.open.values()) * len(coverage.request.regions)
        done = max(0, int(np.count_nonzero(coverage.missing <= 0)) - queued)
        report_progress(f"measuring on {self.runner.backend.name}", done, coverage.request.num_items)


def _angles(request: Request, layout: Layout, batch: Batch) -> Floats:
    """The angle matrix of a job. A spare region repeats the last item, and its counts are never read."""
    return layout.table.evaluate(request.rows[request.items[batch.seats]].reshape(len(batch.seats), -1))


def _after(ended: list[Job], coverage: Coverage, limits: Limits) -> Limits:
    """Stop if one of the jobs ended for good; otherwise return the limits to go on with."""
    for job in ended:
        name = f"job {job.handle or job.key} on {job.backend}"
        if job.state == JobState.CANCELLED:
            raise JobCancelledError(f"{name} was cancelled")
        if job.state == JobState.FAILED and job.split and job.circuits * job.shots > limits.min_shots:
            limits = replace(limits, shots_per_job=min(limits.shots_per_job, -(-job.circuits * job.shots // 2)))
        elif job.state == JobState.FAILED and not job.retry:
            raise PermanentError(f"{name} failed: {job.message}")
        if coverage.most_blanks >= _MAX_BLANKS:
            raise PermanentError(f"{name} gave no result for circuits now tried {_MAX_BLANKS} times: {job.message}")
    return limits
