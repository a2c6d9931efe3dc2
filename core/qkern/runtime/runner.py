"""Measuring one request, a job at a time. The caller decides what to compile, when to send and how long to wait."""

import uuid
from collections import Counter
from dataclasses import replace

import numpy as np

from qkern.backend import BudgetError, QueuedDevice, TooLargeError
from qkern.runtime.batches import Batch, Batcher, Progress, needs_of
from qkern.runtime.coverage import Coverage, RunRecord
from qkern.runtime.dispatch import Dispatch
from qkern.runtime.executor import Executor
from qkern.runtime.hashing import array_digest, as_seed, digest, mix, row_hashes
from qkern.runtime.journal import NewJob
from qkern.runtime.options import require_countable
from qkern.runtime.plan import Plan
from qkern.runtime.request import Circuits, Request, Run

MAX_ITEMS = 50_000_000


class Runner:
    """Sends what a journal lacks of one request, under a budget. Sending and collecting are separate steps.

    Under ``journal.locked()``, call ``dispatch.catch_up``, ``begin`` once, and ``send``; repeat while it sends a job.
    ``dispatch`` collects and cancels jobs, and ``coverage`` holds the counts. With ``planning``, only ``plan`` works.
    """

    def __init__(self, executor: Executor, request: Request, *, planning: bool = False) -> None:
        if request.num_items > MAX_ITEMS and not planning:
            raise TooLargeError(
                f"{request.num_items:,} entries are more than the {MAX_ITEMS:,} that one call can measure; "
                "use fewer rows at a time"
            )
        require_countable(request.num_items * int(np.max(request.shots, initial=0)), most=2**62)
        self.request, self.backend, self.budget = request, executor.backend, executor.budget
        self.journal = executor.journal(planning=planning)
        self.coverage = Coverage(self.journal, executor.experiment(request.subject), request, sparse=planning)
        self.record: RunRecord | None = None
        """The run that ``begin`` started or resumed."""
        self.sent = np.zeros(len(self.coverage.held), dtype=bool)
        """Whether this runner sent each item."""
        self.dispatch, self._notes = Dispatch(executor, self.coverage), executor.notes
        self._choices = executor.choices

    def needs(self) -> Counter[int]:
        """How many items lack each number of shots."""
        needs = needs_of(self.coverage.missing)
        if unlisted := self.request.num_items - len(self.coverage.held):
            needs[int(self.request.shots)] += unlisted
        return needs

    def select_device(self) -> None:
        """Let a name that stands for several devices pick one. This comes before anything is compiled."""
        if isinstance(self.backend, QueuedDevice):
            handles = (job.handle for job in reversed(self.journal.jobs(self.coverage.experiment.name)))
            shots = sum(need * items for need, items in self.needs().items())
            self.backend.select(shots, next(filter(None, handles), None))

    def run_name(self, circuits: Circuits, with_references: bool) -> str:
        """The name of this request's run, by which the same call finds it again after an interruption."""
        request, experiment = self.request, self.coverage.experiment.name
        content, sides = array_digest(request.hashes, request.shots), request.pairs and request.pairs.sides
        label = array_digest(*sides) if sides else ""
        return digest(experiment, circuits.layout.name, circuits.variant, content, label, with_references)

    def count_circuits(self, circuits: Circuits, needs: Counter[int]) -> int:
        """How many circuits items with these ``needs`` take on all regions."""
        return Batcher(self.request.shots, circuits, np.arange(len(circuits.regions))).item_circuits(needs)

    def plan(self, circuits: Circuits, run: Run) -> Plan:
        """What is left to send of a run."""
        items, needs = self.request.num_items, self.needs()
        batcher, progress = self._batcher(circuits, run)
        plan = Plan(items, reused_entries=items - needs.total(), entries_per_circuit=len(batcher.alive))
        plan += batcher.plan(needs, progress, self.backend.target)
        return replace(plan, twirls=circuits.twirls).on(circuits.layout)

    def begin(self, circuits: Circuits, run: Run) -> None:
        """Write down the run that ``send`` adds jobs to."""
        if self._choices:
            self.journal.add_choices(self._choices)
        self.journal.add_run(run, self.coverage.experiment.name, circuits.regions)
        self.record = self.coverage.record(run)

    def send(self, circuits: Circuits, queued: int) -> bool:
        """Send the next job, unless nothing is missing or it must wait for the call's ``queued`` jobs."""
        if self.record is None or queued >= circuits.limits.queued_jobs:
            return False
        try:
            found = self._next_job(circuits, self.record.run, queued)
        except BudgetError:
            # Queued jobs give back the part of their time limit that they do not use.
            if queued and self.budget.options.max_seconds is not None:
                return False
            raise
        if found is None:
            return False
        batch, job = found
        self.dispatch.send(job, batch, circuits.layout)
        self.sent[batch.items[batch.items >= 0]] = True
        return True

    def _batcher(self, circuits: Circuits, run: Run, shots_per_job: int | None = None) -> tuple[Batcher, Progress]:
        record, limits = self.coverage.records.get(run.name), circuits.limits
        record = record if record and record.run is run else None
        alive = np.flatnonzero(~record.dead) if record and not record.dead.all() else np.arange(len(circuits.regions))
        most_shots = min(filter(None, (limits.shots_per_job, self.dispatch.shots_per_job, shots_per_job)))
        limits = replace(limits, shots_per_job=most_shots)
        if circuits.least_jobs > 1:
            share = -(-(run.item_circuits + run.reference_circuits) // circuits.least_jobs)
            limits = replace(limits, circuits_per_job=min(limits.circuits_per_job, max(share, 1)))
        batcher = Batcher(self.request.shots, replace(circuits, limits=limits), alive)
        return batcher, record.progress if record else Progress(run)

    def _next_job(self, circuits: Circuits, run: Run, queued: int) -> tuple[Batch, NewJob] | None:
        budget, journal, target, missing = self.budget, self.journal, self.backend.target, self.coverage.missing
        batcher, progress = self._batcher(circuits, run)
        if (batch := batcher.next(missing, progress)) is None:
            return None
        cost = batcher.billed(batch.size, target)
        seconds = cost.qpu_seconds or 0.0
        if budget.account or target.paid:
            rest = batcher.plan(needs_of(missing), progress, target)
            if shots := budget.shortened_shots(cost, rest, journal):
                if queued:
                    return None
                batch = self._batcher(circuits, run, shots)[0].next(missing, progress) or batch
                cost = batcher.billed(batch.size, target)
            budget.require(cost, journal, rest)
            if isinstance(self.backend, QueuedDevice) and cost.qpu_seconds and rest.qpu_seconds:
                seconds = budget.time_allowance(cost, rest, journal)
                self.backend.allow_seconds(seconds, budget.seconds_left(journal))
        return batch, self._job(batch, batcher, run, cost, seconds)

    def _job(self, batch: Batch, batcher: Batcher, run: Run, cost: Plan, seconds: float) -> NewJob:
        """The row hashes and the angles of a batch. An unused region repeats the last item."""
        request, is_reference = self.request, batch.references >= 0
        rows, rounds = request.items[batch.items], batch.held // batcher.shots_per_twirl
        inputs, hashes = request.rows[rows], request.hashes[rows] * (batch.items >= 0)[..., None]
        if is_reference.any():
            rounds[is_reference], which = np.divmod(batch.references[is_reference], len(run.references))
            chosen = run.references[which]
            inputs[is_reference] = chosen[:, None]
            hashes[is_reference] = row_hashes(chosen.reshape(-1, chosen.shape[2])).reshape(len(chosen), 1, -1)
        keys = mix(mix(hashes).sum(axis=(1, 2), dtype=np.uint64) ^ np.uint64(as_seed(run.name)))
        calibrating = is_reference & run.calibrating
        angles, flips = batcher.circuits.layout.angles(inputs.reshape(len(inputs), -1), keys, rounds, calibrating)
        place = uuid.uuid4().hex, self.coverage.experiment.name, run, self.backend, self.budget.account
        kind, width = request.subject.circuit[0], len(batcher.circuits.regions[0].readout)
        notes = self._notes(f"{request.num_items:,} x {width}-bit {kind} {request.subject.rewrite}".strip())
        return NewJob(*place, hashes, batch.shots, angles, flips, cost, seconds, notes)
