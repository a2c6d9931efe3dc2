"""The one loop that runs whatever a request still lacks."""

import hashlib
import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qkern.backend import (
    Backend,
    BackendError,
    Counts,
    JobCancelledError,
    JobState,
    Limits,
    PermanentError,
    QueuedDevice,
    Sampler,
    TooLargeError,
)
from qkern.backend.progress import report_progress
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.runtime.budget import Budget
from qkern.runtime.coverage import Coverage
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
            return make_plan(request, request.shots, self.backend.target)
        return make_plan(request, Coverage(self.journal, experiment, request).missing, self.backend.target)

    def run(self, request: Request) -> Iterator[Measurements]:
        """Measure what the journal lacks, then return everything that it holds of the request."""
        if not request.num_items:
            return iter(())
        if request.num_items > MAX_ITEMS:
            raise TooLargeError(f"{request.num_items:,} entries are more than the {MAX_ITEMS:,} one call can measure")
        with self.journal.lock:
            coverage = Coverage(self.journal, self._experiment(request), request)
            plan = make_plan(request, coverage.missing, self.backend.target)
            if not self.budget.allows(plan.shots, self.journal):
                raise self.budget.refusal(plan, self.journal)
        if plan.reused_entries:
            _log.info("reusing %d of %d entries measured or queued earlier", plan.reused_entries, plan.entries)
        measured_here = np.zeros(request.num_items + 1, dtype=bool)  # the last cell takes the spare seats
        try:
            for batch in self._work(coverage):
                measured_here[batch.seats] = True
                self.usage.add_job(len(batch.seats), batch.shots)
        except BaseException as error:
            if self.journal.path and isinstance(error, BackendError | KeyboardInterrupt):
                error.add_note(f"Finished and queued work is in {self.journal.path}; the same call runs only the rest.")
            raise
        self.usage.reused_entries += int(np.count_nonzero(~measured_here[request.references : -1]))
        return coverage.measurements()

    def _experiment(self, request: Request) -> str:
        return digest(request.subject, self.backend.identity(), self.series)

    def _work(self, coverage: Coverage) -> Iterator[Batch]:
        """Bring the coverage up to the request, yielding each job that is started here."""
        if isinstance(self.backend, QueuedDevice):
            return self._work_queued(self.backend, coverage)
        if isinstance(self.backend, Sampler):
            return self._work_local(self.backend, coverage)
        raise TypeError(f"{self.backend!r} is neither a Sampler nor a QueuedDevice")

    def _work_local(self, sampler: Sampler, coverage: Coverage) -> Iterator[Batch]:
        request = coverage.request
        while True:
            with self.journal.lock:
                coverage.refresh()
                self._report(coverage)
                if (batch := self._next(coverage, sampler.target.limits)) is None:
                    return
                first = batch.seats[:, 0]
                if request.draw:
                    counts = request.draw(request.items[first], batch.shots, coverage.held[first])
                elif layout := request.layout:
                    chunk = hashlib.sha256(
                        request.hashes[request.items[first]].tobytes() + coverage.held[first].tobytes()
                    )
                    seed = int(digest(self.seed, layout.name, batch.shots, chunk.hexdigest())[:15], 16)
                    program = _program(sampler, layout.template, layout.measured)
                    counts = sampler.sample(program, _angles(request, layout, batch), batch.shots, seed)
                    check_counts(counts, len(first), len(layout.measured), sampler.name)
                if not counts.shots.all():
                    raise PermanentError(f"{sampler.name} returned no shots for a circuit")
                self._write(coverage, batch, counts)
            yield batch

    def _work_queued(self, device: QueuedDevice, coverage: Coverage) -> Iterator[Batch]:
        request, remote, limits = coverage.request, Remote(device, self.journal), device.target.limits
        if (layout := request.layout) is None:
            raise TypeError("a queued device needs a compiled layout")
        pause = 0.0
        try:
            while True:
                with self.journal.lock:
                    limits = _after(coverage.refresh(), coverage, limits)
                    for job in coverage.open.values():
                        if job.state == INTENT:
                            remote.resume(job)
                    batch = self._next(coverage, limits) if len(coverage.open) < limits.queued_jobs else None
                    if batch:
                        program = _program(device, layout.template, layout.measured)
                        angles = _angles(request, layout, batch)
                        job = self._write(coverage, batch, angles)
                        remote.submit(job, partial(device.submit, program, angles, job.shots, job.key))
                        limits = _after(coverage.refresh(), coverage, limits)
                self._report(coverage)
                if batch:
                    yield batch
                elif not coverage.open:
                    return
                elif sum(remote.poll(job) for job in coverage.open.values() if job.handle):
                    pause = 0.0
                else:
                    pause = min(device.poll_seconds, max(2 * pause, device.poll_seconds / 50))
                    time.sleep(pause)
        finally:
            try:
                device.finish()
            except Exception as error:
                _log.warning("could not close the batch on %s: %s", device.name, device.classify(error))

    def _next(self, coverage: Coverage, limits: Limits) -> Batch | None:
        batch = next_batch(coverage.request, coverage.missing, limits)
        if batch and not self.budget.allows(len(batch.seats) * batch.shots, self.journal):
            raise self.budget.refusal(make_plan(coverage.request, coverage.missing, self.backend.target), self.journal)
        return batch

    def _write(self, coverage: Coverage, batch: Batch, work: Floats | Counts) -> Job:
        request = coverage.request
        seats = request.hashes[request.items[batch.seats]] * (batch.seats >= 0)[..., None]
        key, account = uuid.uuid4().hex, self.budget.account
        return self.journal.add(key, coverage.experiment, request, self.backend, account, seats, batch.shots, work)

    def _report(self, coverage: Coverage) -> None:
        total = coverage.request.num_items
        queued = sum(job.circuits for job in coverage.open.values()) * len(coverage.request.regions)
        done = max(0, int(np.count_nonzero(coverage.missing <= 0)) - queued)
        report_progress(f"measuring on {self.backend.name}", done, total)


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
        if coverage.blanks.max() >= _MAX_BLANKS:
            raise PermanentError(f"{name} gave no result for circuits now tried {_MAX_BLANKS} times: {job.message}")
    return limits
