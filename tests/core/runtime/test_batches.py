"""Cutting missing shots into jobs."""

from types import SimpleNamespace

import numpy as np
import pytest

from qkern.backend import Limits, Target
from qkern.ir import Circuit, Template
from qkern.runtime.batches import Batcher, Progress, needs_of
from qkern.runtime.request import Circuits, Run


def batcher(shots, twirls=1, regions=1, bits=1, alive=None, progress=None, **limits):
    layout = SimpleNamespace(regions=[SimpleNamespace(readout=[0] * bits)] * regions, template=Template(Circuit(1), 0))
    alive = np.arange(regions) if alive is None else np.array(alive)
    return Batcher(shots, Circuits(layout, Limits(**limits), twirls=twirls), Limits(**limits), alive, progress)


def jobs(batcher, missing, progress):
    while missing.max() > 0 or progress.references_due(0):
        batcher.progress = progress
        yield (batch := batcher.next(missing))
        np.subtract.at(missing, batch.items[batch.items >= 0], batch.shots)
        references = int(np.sum(batch.references >= 0))
        items = progress.item_circuits + len(batch.items) - references
        progress = Progress(progress.run, items, progress.reference_circuits + references)


def test_items_go_in_passes_on_the_live_regions_with_references_among_them():
    own = batcher(20, twirls=2, regions=3, alive=[0, 2], circuits_per_job=4)
    first, second = jobs(own, np.full(3, 20), Progress(Run("", "", "twirled", 4, 2)))
    unused, full, rest = [-1] * 3, [0, -1, 1], [2, -1, -1]
    assert (first.items.tolist(), second.items.tolist()) == ([unused, full, rest, unused], [full, rest])
    assert (first.references.tolist(), second.references.tolist()) == ([0, -1, -1, 1], [-1, -1])
    assert (first.held.tolist(), second.held.tolist(), first.shots) == ([0] * 4, [10, 10], 10)


def test_plans_are_the_totals_of_the_jobs():
    draw = np.random.default_rng(0).integers
    for _ in range(150):
        limits = {"circuits_per_job": draw(1, 12), "shots_per_circuit": draw(30, 200), "min_shots": draw(1, 30)}
        missing = draw(1, 300, draw(1, 6))
        own = batcher(missing.copy(), draw(1, 9), draw(1, 4), shots_per_job=draw(100, 900), **limits)
        own.progress = progress = Progress(Run("", "", "twirled", own.item_circuits(needs_of(missing)), draw(9)))
        plan, made = own.plan(needs_of(missing), Target()), list(jobs(own, missing, progress))
        sizes = np.array([(1, len(job.items), len(job.items) * job.shots) for job in made])
        assert [plan.jobs, plan.circuits, plan.shots] == sizes.sum(axis=0).tolist()
        assert plan.mitigation_shots == sum(job.shots * np.sum(job.references >= 0) for job in made)
        assert plan.circuits == progress.run.item_circuits + progress.run.reference_circuits
        assert missing.max() <= 0


@pytest.mark.parametrize(("regions", "bits", "outcomes"), [(1, 48, 2**14), (6, 8, 2**14), (1, 10, 2**10)])
def test_the_counts_of_a_job_fit_in_256_mebibytes(regions, bits, outcomes):
    own = batcher(2**14, regions=regions, bits=bits, circuits_per_job=10**6, progress=Progress(Run("", "", "plain")))
    batch = own.next(np.full(20_000, 2**14))
    assert len(batch.items) == 2**28 // (outcomes * (regions * bits + 16))
