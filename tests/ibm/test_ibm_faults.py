"""Under seeded faults and kills, no count is lost or added twice and no job is submitted twice."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from qkern import FidelityKernel, get_backend
from qkern.feature_maps import ZZMap
from support.faults import Schedule, prove
from support.ibm_service import confine_to_loopback


def open_device(circuits_per_job=3):
    device = get_backend("ibm:ibm_manila")
    limits = replace(device.target.limits, circuits_per_job=circuits_per_job, queued_jobs=3)
    device.target = replace(device.target, limits=limits)
    return device


def measure():
    kernel = FidelityKernel(
        ZZMap(reps=1), backend=open_device(), shots=100, twirl=False, mitigation=None, pack=False, max_shots=1000
    )
    return kernel.estimate(np.random.default_rng(0).uniform(0, 1, (4, 2)))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 6)) for seed in range(220)])
def test_seeded_schedule(service, tmp_path, seed):
    service.schedule = Schedule(seed)
    prove(open_device, service.schedule, service.ledger, tmp_path)


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 3)) for seed in range(60)])
def test_seeded_schedule_with_twirls_and_references(service, tmp_path, seed):
    service.schedule = Schedule(seed)
    prove(lambda: open_device(25), service.schedule, service.ledger, tmp_path, rows=3, shots=400, mitigated=True)


def test_a_client_killed_before_it_hears_of_its_job_is_resumed(service, tmp_path):
    """SIGKILL arrives after the second job is created and before the reply is sent. The budget has no shot to spare."""

    def kill(reply):
        client.kill()
        client.wait()
        return reply

    service.scripted["POST /jobs"] = [None, kill]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "HOME": str(tmp_path)}
    with subprocess.Popen([sys.executable, __file__], env=environment) as client:
        pass
    assert (client.returncode, len(service.jobs)) == (-signal.SIGKILL, 2)
    estimate = measure()
    assert list(service.ledger.jobs.values()) == [1] * 4
    assert service.ledger.shots == 1000
    assert round(np.triu(estimate.values * estimate.shots).sum()) == service.ledger.all_zero_shots


if __name__ == "__main__":
    confine_to_loopback()
    measure()
