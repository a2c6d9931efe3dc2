"""Time limits on a device whose jobs may take longer than their estimates, and are stopped and billed at the limit."""

from dataclasses import replace

import numpy as np
import pytest

from qkern import FidelityKernel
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
