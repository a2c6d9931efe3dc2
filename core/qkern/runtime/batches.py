"""How missing shots are cut into jobs, and what that comes to.

Items that lack the most shots go first. An item whose shots are spread over several circuits therefore gets one in
each pass over all items, so that every item sees the same drift. References are spread evenly among the items.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from qkern.backend import Limits, Target, TooLargeError
from qkern.ir.arrays import Ints
from qkern.runtime.plan import Plan, totals
from qkern.runtime.request import Circuits, Run, mean_shots, most_of

_BYTES_PER_JOB = 1 << 28
_MAX_CIRCUITS_PER_ITEM = 100_000


class Batch(NamedTuple):
    """One job's work."""

    items: Ints
    """``[circuit, region]``: an item, or -1 in an unused region or a circuit of references."""
    references: Ints
    """For each circuit, its number among the run's reference circuits, or -1."""
    held: Ints
    """For each circuit, the shots that its first item has before it."""
    shots: int


class Progress(NamedTuple):
    """How many circuits of a run are measured or queued."""

    run: Run
    item_circuits: int = 0
    reference_circuits: int = 0

    def references_due(self, further: Ints | int) -> Ints | int:
        """How many more reference circuits must have run before ``further`` more circuits of items have."""
        planned, total = self.run.item_circuits, self.run.reference_circuits
        if not total:
            return 0
        share = -(-total * (self.item_circuits + further) // planned) if planned else total
        return np.asarray(np.maximum(np.minimum(share, total) - self.reference_circuits, 0))


class Batcher:
    """Cuts the ``shots`` of a request into jobs within the ``limits``, on the ``alive`` regions of its ``circuits``."""

    def __init__(self, shots: int | Ints, circuits: Circuits, limits: Limits, alive: Ints, progress: Progress) -> None:
        self.shots, self.circuits, self.limits, self.alive, self.progress = shots, circuits, limits, alive, progress
        each = -(-mean_shots(shots) // circuits.twirls) if circuits.twirls > 1 else most_of(shots)
        self.shots_per_twirl = max(limits.min_shots, each)
        """The same for all items, so that each has twirls in proportion to its shots."""
        self._most_shots = min(limits.shots_per_circuit, limits.shots_per_job)

    def next(self, missing: Ints) -> Batch:
        """The next job. Shots must be ``missing``, or references due."""
        lacking, width, progress = missing.copy(), len(self.alive), self.progress
        shots = self._circuit_shots(int(lacking.max(initial=0)))
        capacity, held = self._capacity(shots), self.shots - missing
        chosen, before, count = [lacking[:0]], [held[:0]], 0
        while count < capacity and (need := int(lacking.max(initial=0))) > 0 and self._circuit_shots(need) == shots:
            (items,) = np.nonzero(lacking == need)
            items = items[: (capacity - count) * width]
            chosen += [items, np.full(-len(items) % width, -1)]
            before.append(held[items[::width]])
            lacking[items] -= shots
            held[items] += shots
            count += len(before[-1])
        positions = np.arange(count) + progress.references_due(np.arange(1, count + 1))
        total = count + int(progress.references_due(count))
        placed, earlier = np.full((total, len(self.circuits.regions)), -1), np.zeros(total, dtype=np.int64)
        placed[positions[:, None], self.alive] = np.concatenate(chosen).reshape(-1, width)
        earlier[positions] = np.concatenate(before)
        is_reference, size = placed.max(axis=1) < 0, min(total, capacity)
        references = np.where(is_reference, progress.reference_circuits + is_reference.cumsum() - 1, -1)
        return Batch(placed[:size], references[:size], earlier[:size], self._job_shots(size, shots))

    def item_circuits(self, needs: Counter[int]) -> int:
        """The circuits that items take, given how many lack each number of shots."""
        return sum(circuits for _, circuits in self._passes(needs))

    def plan(self, needs: Counter[int], target: Target) -> Plan:
        """The totals of the jobs that ``next`` would make."""
        stretches = [(each, sum(n for _, n in group)) for each, group in groupby(self._passes(needs), lambda p: p[0])]
        parts, done, references = [], 0, 0
        for each, circuits in stretches or [(self._circuit_shots(0), 0)]:
            done += circuits
            added = int(self.progress.references_due(done)) - references
            references += added
            full, rest = divmod(circuits + added, capacity := self._capacity(each))
            for jobs, size in (full, capacity), (1 if rest else 0, rest or 1):
                parts.append(self.billed(target, size, self._job_shots(size, each), jobs))
            parts.append(Plan(mitigation_shots=added * each))
        return Plan(**totals(parts))

    def billed(self, target: Target, circuits: int, shots_each: int, jobs: int = 1) -> Plan:
        """The plan of some equal jobs, with their price and device time."""
        rates, shots, price, seconds = target.price, circuits * shots_each, None, None
        if rates is not None:
            price = jobs * (rates.per_job + circuits * rates.per_circuit + shots * rates.per_shot)
        if target.seconds_per_shot is not None:
            seconds = target.seconds_per_job + shots * (self.circuits.layout.duration + target.seconds_per_shot)
            # A service that bills for starting a job takes its time limit in whole seconds.
            seconds = jobs * (float(np.ceil(seconds - 1e-9)) if target.seconds_per_job else seconds)
        return Plan(0, jobs * circuits, jobs * shots, jobs, price=price, qpu_seconds=seconds)

    def _passes(self, needs: Counter[int]) -> Iterator[tuple[int, int]]:
        """The shots of each circuit and the number of circuits, for each group of items with the same need."""
        left, most = +needs, self._most_shots
        if max(left, default=0) > _MAX_CIRCUITS_PER_ITEM * most:
            raise TooLargeError(f"{max(left):,} shots are too many for a device that takes {most:,} at a time")
        while (need := max(left, default=0)) > 0:
            each, items = self._circuit_shots(need), left.pop(need)
            yield each, -(-items // len(self.alive))
            left[need - each] += items

    def _circuit_shots(self, need: int) -> int:
        """The shots of the next circuit of an item that lacks ``need``; with 0, of a reference alone."""
        need = need or self.shots_per_twirl
        rounds = -(-need // self._most_shots)
        return max(self.limits.min_shots, min(-(-need // rounds), self.shots_per_twirl))

    def _job_shots(self, circuits: int, shots: int) -> int:
        return max(shots, -(-self.limits.min_shots_per_job // circuits))

    def _capacity(self, shots: int) -> int:
        """The circuits in a full job, whose counts and angles must also fit in memory."""
        regions = self.circuits.regions
        bits = len(regions) * len(regions[0].readout)
        # A packed circuit's outcomes may be held shot by shot until they are split by region.
        outcomes = shots if len(regions) > 1 else min(shots, 2**bits)
        fitting = _BYTES_PER_JOB // (outcomes * (bits + 16) + 32 * self.circuits.layout.template.num_slots)
        return max(1, min(self.limits.circuits_per_job, self.limits.shots_per_job // shots, fitting))


def needs_of(missing: Ints) -> Counter[int]:
    """How many items lack each number of shots."""
    lacking = missing[missing > 0]
    if not len(lacking) or (lacking == lacking[0]).all():  # the usual case needs no sorting
        return Counter(dict.fromkeys(lacking[:1].tolist(), len(lacking)))
    needs, times = np.unique(lacking, return_counts=True)
    return Counter(dict(zip(needs.tolist(), times.tolist(), strict=True)))
