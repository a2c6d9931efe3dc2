"""Getting the counts of a call: deciding what the runner sends next, and waiting for it."""

import logging
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from qkern.backend import BackendError, BudgetError, QueuedDevice
from qkern.ir.arrays import Bools
from qkern.mitigation import Estimate
from qkern.mitigation.references import Reader
from qkern.progress import report_progress
from qkern.runtime import Coverage, Executor, Plan, Request, Runner
from qkern.runtime.batches import Batcher, Progress, needs_of
from qkern.runtime.hashing import as_seed, digest
from qkern.runtime.request import Circuits, Run

_log = logging.getLogger("qkern")
_Reader = TypeVar("_Reader", bound=Reader | None)
_AnyReader = TypeVar("_AnyReader", bound=Reader)


class Acquisition(Generic[_Reader]):
    """The counts of one request, with the reference circuits that its ``reader`` wants beside them.

    Args:
        compile_circuits: Called only if something must run, as it may contact the device.
        reader: What will read the counts, if anything. On a noisy back end, it chooses the references and judges
            the regions by them.
    """

    def __init__(
        self, executor: Executor, request: Request, compile_circuits: Callable[[], Circuits], reader: _Reader
    ) -> None:
        self.executor, self.request, self._compile = executor, request, compile_circuits
        self.reader = reader
        self._reader: Reader | None = reader if executor.backend.noisy else None
        self._active_reader: Reader | None = self._reader if self._reader and self._reader.is_wanted else None
        """The reader, if it wants references to be run."""
        shots = request.shots
        self._total_shots = max(1, shots * request.num_items if isinstance(shots, int) else int(shots.sum()))
        self._screened: dict[object, int] = {}

    @cached_property
    def circuits(self) -> Circuits:
        return self._compile()

    @cached_property
    def runner(self) -> Runner:
        return self._open(planning=False)

    @property
    def coverage(self) -> Coverage:
        """What the journal holds of the request. Reading it compiles nothing and contacts no device."""
        return self.runner.coverage

    @property
    def is_covered(self) -> bool:
        """Whether there is nothing to send or to wait for."""
        return not (self.coverage.open or self._has_work(self.runner))

    @property
    def share_sent(self) -> float:
        """The part of the items' shots that is measured or queued."""
        return 1 - int(self.coverage.missing.sum()) / self._total_shots

    @property
    def share_measured(self) -> float:
        return max(0.0, self.share_sent - self.coverage.queued / self._total_shots)

    def plan(self) -> Plan:
        """What is still to be sent. It writes nothing, and lists only the items that the journal holds."""
        runner, items = self._open(planning=True), self.request.num_items
        if isinstance(self.executor.backend, QueuedDevice) and not self._has_work(runner):
            return Plan(items, reused_entries=items)
        run = self._next_run(runner)
        return runner.plan(self.circuits, run)

    def circuits_if_needed(self) -> Circuits | None:
        """The compiled circuits; but ``None``, without contacting it, if a remote device has nothing to run."""
        if self.executor.is_remote:
            if not self._has_work(runner := self._open(planning=True)):
                return None
            runner.select_device()
        return self.circuits

    def corrected_before(self, job_number: float) -> Bools:
        """The items whose counts have references from a run that began before this job of the journal."""
        found = np.zeros(self.request.num_items + 1, dtype=bool)
        assert self._reader
        for record in list(self.coverage.records.values()):
            donor = self._reader.donor(self.coverage, record)
            is_corrected = record.run.is_final or (donor.run.reference_circuits and self._reader.accepts(donor.run))
            if is_corrected and any(job.number < job_number for job in donor.jobs.values()):
                for items in record.items.values():
                    found[items[:, ~record.dead]] = True
        return found[:-1]

    def require_signal(self) -> None:
        """Raise if the calibration alone shows that the circuits are not worth paying for."""
        if self._active_reader:
            self._active_reader.check(self.circuits)

    def send(self, queued: int) -> bool:
        """Send one job, if there is work and room for it beside the call's other ``queued`` jobs."""
        runner, coverage = self.runner, self.coverage
        with runner.journal.locked():
            if coverage.open or not runner.has_sent_all:
                runner.catch_up()
            self._screen(coverage, sparingly=bool(coverage.open or coverage.missing.any()))
            queued += len(coverage.open)
            try:
                if runner.record is None:
                    self._begin()
                if runner.record and self._reader and runner.record.dead.all():
                    runner.cancel()
                    raise self._reader.refusal(runner.record)
                return runner.record is not None and runner.send(self.circuits, queued)
            except BudgetError:
                if queued and self.executor.options.max_seconds is not None:
                    return False  # queued jobs give back the part of their time limit that they do not use
                raise

    def _open(self, *, planning: bool) -> Runner:
        runner, shots = Runner(self.executor, self.request, planning=planning), self.request.shots
        self._screen(runner.coverage)
        # Paid counts are all worth using. Free ones beyond the request would hide the noise of its number of shots.
        if isinstance(shots, int) and not self.executor.is_remote:
            runner.coverage.keep_at_most(shots + self.executor.backend.target.limits.min_shots - 1)
        return runner

    def _has_work(self, runner: Runner) -> bool:
        return bool(runner.needs() or self._layouts_lacking_references(runner.coverage))

    def _layouts_lacking_references(self, coverage: Coverage) -> set[str]:
        """Those whose items ran without the references that are now wanted, as mitigation was off or jobs failed."""
        if (reader := self._active_reader) is None:
            return set()
        records = [record for record in coverage.records.values() if record.has_items and not record.run.is_final]
        donors = (reader.donor(coverage, record) for record in records)
        lacking = [donor.run for donor in donors if not (donor.has_references and reader.accepts(donor.run))]
        return {run.layout for run in lacking if reader.are_possible(run.variant)}

    def _next_run(self, runner: Runner) -> Run:
        """Compile, and find the run that this request began earlier or size a new one."""
        runner.select_device()
        circuits, coverage, needs, reader = self.circuits, runner.coverage, runner.needs(), self._active_reader
        name = self.request.run_name(coverage.experiment.name, circuits, reader is not None)
        while reader and (begun := runner.journal.run(name)) and not reader.accepts(begun):
            name = digest(name, "with scalable references")
        if (begun := runner.journal.run(name)) and self._has_work(runner):
            record = coverage.record(begun)
            self._screen(coverage)
            return record.run
        run = Run(name, circuits.layout.name, circuits.variant)
        batcher = Batcher(
            self.request.shots, circuits, circuits.limits, np.arange(len(circuits.regions)), Progress(run)
        )
        served = needs or (run.layout in self._layouts_lacking_references(coverage) and needs_of(coverage.held))
        references = reader.size(served.total(), batcher.item_circuits(served), circuits) if served and reader else 0
        return replace(run, item_circuits=batcher.item_circuits(needs), reference_circuits=references)

    def _begin(self) -> None:
        """Start the run that is to measure what is missing, if the budget allows all of it."""
        runner = self.runner
        if not self._has_work(runner):
            return
        run = self._next_run(runner)
        if not (runner.needs() or run.reference_circuits):
            return
        self.require_signal()
        if runner.backend.target.paid or runner.budget.account:
            runner.budget.require(runner.plan(self.circuits, run))
        if self._reader and run.reference_circuits and not len(run.references):
            rng = np.random.default_rng(as_seed(run.name))
            rows, calibrating = self._reader.choose(run.reference_circuits, self.circuits, rng)
            run = replace(run, references=rows, calibrating=calibrating)
        runner.begin(self.circuits, run)

    def _screen(self, coverage: Coverage, *, sparingly: bool = False) -> None:
        """Exclude the regions that the references show to be dead.

        Reading the references takes time, so ``sparingly`` waits until a run has twice the jobs of the last time.
        """
        for record in list(coverage.records.values()):
            ended, before = record.num_ended, self._screened.get(record, 0)
            if self._reader and len(record.run.references) and ended >= max(before + 1, 2 * before * sparingly):
                self._screened[record] = ended
                coverage.exclude(record, self._reader.dead_regions(record))


interceptor: ContextVar[Callable[[Sequence[Acquisition[Any]]], None] | None] = ContextVar("interceptor", default=None)
"""A function that gets the acquisitions of each call before anything is sent. ``Submission`` stops calls with it."""


def complete(acquisitions: Sequence[Acquisition[Any]]) -> None:
    """Measure what the journal lacks of one call's acquisitions, unless any one of them would be refused."""
    if intercept := interceptor.get():
        intercept(acquisitions)
    # With nothing to run or await, nothing is written, so a finished journal may be read-only.
    if pending := [each for each in acquisitions if not each.is_covered]:
        executor = pending[0].executor
        if len(pending) > 1:
            require_all(pending)
        try:
            with executor.sending():
                _send_and_wait(pending)
        except (BackendError, KeyboardInterrupt) as error:
            if path := executor.journal_path:
                error.add_note(f"Finished and queued work is in {path}; the same call runs only the rest.")
            raise
    for each in acquisitions:
        if reused := int(np.count_nonzero(~each.runner.sent)):
            _log.info("reused %d of %d entries measured or queued earlier", reused, each.request.num_items)
            each.executor.session.usage.reused_entries += reused


def completed(groups: list[list[Acquisition[_AnyReader]]]) -> list[list[Acquisition[_AnyReader]]]:
    """The acquisitions of several circuits, once they have been completed together."""
    complete([each for group in groups for each in group])
    return groups


def read(acquisitions: Sequence[Acquisition[_AnyReader]], num_rows: int) -> Estimate:
    """The values from the completed acquisitions of a circuit and of its higher noise scales."""
    first, *amplified = acquisitions
    return first.reader.estimate(first.coverage, num_rows, [(each.reader, each.coverage) for each in amplified])


def send(acquisitions: Sequence[Acquisition[Any]]) -> None:
    """Send as many jobs as the device's queue has room for, and return without waiting for them.

    The acquisition that is least far along goes next, so that all of them see the same drift. The first in the list
    starts last, so a journal that holds its counts alone shows that the others were not wanted.
    """

    def queued_besides(own: Acquisition[Any]) -> int:
        return sum(len(other.coverage.open) for other in acquisitions if other is not own)

    last_first = acquisitions[::-1]
    while any(each.send(queued_besides(each)) for each in sorted(last_first, key=lambda each: each.share_sent)):
        _report(acquisitions)


def collect(acquisitions: Sequence[Acquisition[Any]]) -> bool:
    """Fetch the counts of the jobs that have ended, without waiting, and say whether there were any."""
    has_ended = [each.runner.collect() for each in acquisitions]
    _report(acquisitions)
    return any(has_ended)


def require_all(acquisitions: Sequence[Acquisition[Any]]) -> None:
    """Raise unless all have enough signal, and the budget has room for them together."""
    plans = [each.plan() for each in acquisitions]
    seconds = sum(plan.qpu_seconds or 0 for plan in plans)
    for each, plan in zip(acquisitions, plans, strict=True):
        if plan.shots:
            each.require_signal()
        if plan.qpu_seconds:
            each.runner.share_of_call = plan.qpu_seconds / seconds
    acquisitions[0].executor.budget.require_together(plans, sum(len(each.coverage.open) for each in acquisitions))


def _send_and_wait(acquisitions: Sequence[Acquisition[Any]]) -> None:
    device, pause = acquisitions[0].executor.backend, 0.0
    _report(acquisitions)
    send(acquisitions)
    while isinstance(device, QueuedDevice) and any(each.coverage.open for each in acquisitions):
        if collect(acquisitions):
            pause = 0.0
        else:
            pause = min(device.poll_seconds, max(2 * pause, device.poll_seconds / 50))
            time.sleep(pause)
        send(acquisitions)


def _report(acquisitions: Sequence[Acquisition[Any]]) -> None:
    done = sum(int(each.share_measured * each.request.num_items) for each in acquisitions)
    total = sum(each.request.num_items for each in acquisitions)
    report_progress(f"measuring on {acquisitions[0].executor.backend.name}", done, total)
