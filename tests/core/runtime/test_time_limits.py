"""Time limits on a device whose jobs may take longer than their estimates, and are stopped and billed at the limit."""

from dataclasses import replace

import numpy as np
import pytest

import qkern
from qkern import Circuit, FidelityKernel
from qkern.backend import BudgetError, Limits, Target
from qkern.feature_maps import ZMap
from support.backends import MemoryDevice

X = np.random.default_rng(0).uniform(0, 1, (5, 1))
PER_SHOT, PER_JOB = 0.01, 2.0


def timed_device(circuits_per_job):
    """A device that bills what it states, and a list of the time limit and the bill of each of its jobs."""
    times = {"seconds_per_shot": PER_SHOT, "seconds_per_job": PER_JOB, "time_margin": 3}
    device = MemoryDevice(target=Target(limits=Limits(circuits_per_job), paid=True, **times))
    limits, jobs, submit, poll = [], {}, device.submit, device.poll

    def timed_submit(program, angles, shots, key):
        jobs[handle := submit(program, angles, shots, key)] = limits[-1], PER_JOB + PER_SHOT * shots * len(angles)
        return handle

    device.allow_seconds, device.submit = lambda job, run: limits.append(job), timed_submit
    device.poll = lambda handle: replace(poll(handle), seconds=jobs[handle][1])
    return device, jobs.values()


@pytest.mark.parametrize(("circuits_per_job", "shots"), [(10, 90), (10, 600), (10, 6000), (3, 200), (9, 500)])
def test_a_budget_is_refused_before_any_job_or_finishes_with_a_safe_limit_for_each(circuits_per_job, shots):
    finished = []
    for spare in range(0, 60, 5):
        device, jobs = timed_device(circuits_per_job)
        kernel = FidelityKernel(ZMap(), backend=device, shots=shots, trial=spare)
        budget = kernel.plan(X).qpu_seconds + spare
        try:
            kernel.set_params(max_seconds=budget)(X)
            finished.append(spare)
        except BudgetError:
            assert not jobs
        assert all(limit >= 3 * bill - 1e-6 for limit, bill in jobs)
        assert sum(bill for _, bill in jobs) <= budget
    assert 0 < finished[0] <= 50


def unlike_circuits(*shots):
    """Circuits of different widths, which cannot share a job."""
    return [{"circuit": Circuit(width).add("x", width - 1), "shots": each} for width, each in enumerate(shots, 1)]


@pytest.mark.parametrize("shots", [(100, 100, 100, 6000), (6000, 100, 100), (3000, 3000, 2000)])
def test_a_call_of_several_runs_is_also_refused_at_once_or_finishes(shots):
    finished = []
    for spare in range(0, 90, 6):
        device, jobs = timed_device(10)
        budget = qkern.plan(unlike_circuits(*shots), backend=device).qpu_seconds + spare
        try:
            qkern.run(unlike_circuits(*shots), backend=device, max_seconds=budget, journal=False)
            finished.append(spare)
        except BudgetError:
            assert not jobs
        assert all(limit >= 3 * bill - 1e-6 for limit, bill in jobs)
        assert sum(bill for _, bill in jobs) <= budget
    assert 0 < finished[0] <= 60


def test_the_suggested_budget_queues_all_runs_together():
    (device, jobs), circuits = timed_device(10), unlike_circuits(100, 6000, 100)
    budget = 3 * qkern.plan(circuits, backend=device).qpu_seconds
    qkern.run(circuits, backend=device, max_seconds=budget, journal=False)
    assert (len(jobs), device.most_waiting) == (3, 3)


@pytest.mark.filterwarnings("ignore:this work needs a further round")
@pytest.mark.parametrize("circuits", [unlike_circuits(3000, 3000, 3000), [Circuit(1).add("x", 0)] * 3])
def test_a_repeated_call_waits_for_the_time_that_its_queued_jobs_hold(circuits, tmp_path):
    device, jobs = timed_device(1)
    options = {"backend": device, "shots": 3000, "max_seconds": 170, "journal": tmp_path / "journal"}
    qkern.submit(circuits, **options)
    assert len(jobs) == 1
    device.jobs["job-0"]["polls"] = 5
    assert qkern.run(circuits, **options)[0][0] == {"1": 3000}
    assert sum(bill for _, bill in jobs) == 96
