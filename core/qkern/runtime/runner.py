"""Decides what a request still lacks, checks it against the budget, and has it run."""

import logging
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from qkern.backend import Backend, BackendError, QueuedDevice, Sampler, TooLargeError
from qkern.runtime.batches import Batcher, Progress, needs_of
from qkern.runtime.budget import Budget
from qkern.runtime.coverage import Coverage, known_part
from qkern.runtime.dispatch import Dispatch, QueueDispatch, SamplerDispatch
from qkern.runtime.hashing import array_digest, as_seed, digest
from qkern.runtime.journal import Journal
from qkern.runtime.plan import Plan, Usage
from qkern.runtime.request import Circuits, Request, Run

MAX_ITEMS = 50_000_000
_log = logging.getLogger("qkern")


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
    is_resumable: bool
    """Whether the journal outlasts the call, unlike the temporary file that only keeps a budget."""

    def plan(self, request: Request) -> Plan:
        """What ``complete`` would submit now."""
        subjects = filter(None, (request.subject, request.former_subject))
        jobs = [job for subject in subjects for job in self.journal.jobs(self._experiment(subject))]
        coverage = self._coverage(known_part(self.journal, jobs, request))
        needs = needs_of(coverage.missing)
        if unseen := request.num_items - coverage.request.num_items:
            needs[int(request.shots)] += unseen
        if isinstance(self.backend, QueuedDevice) and not self._has_work(coverage, needs):
            return Plan(request.num_items, reused_entries=request.num_items)
        return self._whole_plan(needs, *self._start(request, coverage, needs))

    def complete(self, request: Request) -> Coverage:
        """Measure what the journal lacks of a request, and return all that it then holds."""
        if request.num_items > MAX_ITEMS:
            raise TooLargeError(
                f"{request.num_items:,} entries are more than the {MAX_ITEMS:,} that one call can measure; "
                "use fewer rows at a time"
            )
        coverage, sent = self._coverage(request), 0
        # With nothing to run or await, nothing is written, so a finished journal may be read-only.
        if coverage.open or self._has_work(coverage, needs_of(coverage.missing)):
            dispatch = self._dispatch(coverage)
            try:
                dispatch.work(lambda: self._begin(coverage))
            except (BackendError, KeyboardInterrupt) as error:
                if self.is_resumable and (path := self.journal.path):
                    error.add_note(f"Finished and queued work is in {path}; the same call runs only the rest.")
                raise
            sent = int(np.count_nonzero(dispatch.sent))
        if reused := request.num_items - sent:
            _log.info("reused %d of %d entries measured or queued earlier", reused, request.num_items)
            self.usage.reused_entries += reused
        return coverage

    def _dispatch(self, coverage: Coverage) -> Dispatch:
        if isinstance(self.backend, QueuedDevice):
            return QueueDispatch(self.backend, coverage, self.budget, self.usage)
        if isinstance(self.backend, Sampler):
            return SamplerDispatch(self.backend, coverage, self.budget, self.usage, self.seed)
        raise TypeError(f"{self.backend!r} is neither a Sampler nor a QueuedDevice")

    def _begin(self, coverage: Coverage) -> Run | None:
        """Under the journal's lock: write down the run that is to measure what is missing, if the budget allows it."""
        request, needs = coverage.request, needs_of(coverage.missing)
        if not self._has_work(coverage, needs):
            return None
        batcher, progress = self._start(request, coverage, needs)
        run, source, references = progress.run, request.source, request.references
        if not (needs or progress.references_due(0)):
            return None
        request.require_signal()
        if self.backend.target.paid or self.budget.account:
            self.budget.require(self._whole_plan(needs, batcher, progress), self.journal)
        if references and isinstance(source, Circuits) and run.reference_circuits and not len(run.references):
            rows, calibrating = references.choose(
                run.reference_circuits, source, np.random.default_rng(as_seed(run.name))
            )
            run = replace(run, references=rows, calibrating=calibrating)
        self.journal.add_run(run, coverage.experiment, source.regions)
        return run

    def _whole_plan(self, needs: Counter[int], batcher: Batcher, progress: Progress) -> Plan:
        items, source = batcher.request.num_items, batcher.request.source
        plan = Plan(items, reused_entries=items - needs.total(), entries_per_circuit=len(batcher.alive))
        plan = replace(plan + batcher.plan(needs, progress, self.backend.target), twirls=source.twirls)
        return plan.on(source.layout) if isinstance(source, Circuits) else plan

    def _has_work(self, coverage: Coverage, needs: Counter[int]) -> bool:
        return bool(needs or self._unreferenced_layouts(coverage))

    def _unreferenced_layouts(self, coverage: Coverage) -> set[str]:
        """The layouts whose items lack the references that are wanted, as mitigation was off or their jobs failed."""
        if (references := coverage.request.wanted_references) is None:
            return set()
        recorded = [record for record in list(coverage.records.values()) if record.run.name != record.run.layout]
        lacking = [record.run for record in recorded if not coverage.donor(record).has_references]
        return {run.layout for run in lacking if references.are_possible(run.variant)}

    def _start(self, request: Request, coverage: Coverage, needs: Counter[int]) -> tuple[Batcher, Progress]:
        """Compile, and find the run that this request began earlier or size a new one."""
        if isinstance(self.backend, QueuedDevice):
            handles = (job.handle for job in reversed(self.journal.jobs(coverage.experiment)))
            self.backend.select(sum(need * n for need, n in needs.items()), next(filter(None, handles), None))
        source, references = request.source, request.wanted_references
        content = array_digest(request.hashes, request.shots)
        name = digest(coverage.experiment, source.name, source.variant, content, request.label, references is not None)
        batcher = Batcher(request, source.limits, np.arange(len(source.regions)))
        if (run := self.journal.run(name)) and self._has_work(coverage, needs):
            record = coverage.record(run)
            coverage.screen()
            alive = batcher.alive if record.dead.all() else np.flatnonzero(~record.dead)
            return replace(batcher, alive=alive), record.progress
        circuits, added = batcher.item_circuits(needs), 0
        served = needs or (source.name in self._unreferenced_layouts(coverage) and needs_of(coverage.held))
        if served and references and isinstance(source, Circuits):
            added = references.size(served.total(), batcher.item_circuits(served), source)
        return batcher, Progress(Run(name, source.name, source.variant, circuits, added))

    def _coverage(self, request: Request) -> Coverage:
        former = request.former_subject and self._experiment(request.former_subject)
        return Coverage(self.journal, self._experiment(request.subject), request, former)

    def _experiment(self, subject: str) -> str:
        return digest(subject, self.backend.identity(), self.series)
