import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from qkern import FidelityKernel
from support import braket_devices as devices
from support.faults import Fate, RequestFault, Schedule, prove

# Each guard against a second task must hold alone: the client token, and the search.
SERVICES = [(arn, by_token) for arn in (devices.IQM, devices.IONQ_ZZ, devices.SIMULATOR) for by_token in (True, False)]


def run_schedules(service, cloud, folder, arn, by_token, seeds):
    service.deduplicates, service.lists_tasks = by_token, not by_token
    service.devices[devices.IQM]["action"][devices.PROGRAM_SET]["maximumExecutables"] = 3
    device, injected = cloud(arn), Counter()
    for seed in seeds:
        service.restart(Schedule(f"{arn} {by_token} {seed}"))
        (folder / str(seed)).mkdir()
        prove(lambda: device, service.schedule, service.ledger, folder / str(seed))
        injected += service.schedule.injected
    return injected


@pytest.mark.parametrize(("arn", "by_token"), SERVICES)
def test_nothing_is_lost_or_repeated(service, cloud, tmp_path, arn, by_token):
    assert set(run_schedules(service, cloud, tmp_path, arn, by_token, range(2))) >= set(RequestFault)


@pytest.mark.slow
@pytest.mark.parametrize(("arn", "by_token"), SERVICES)
def test_nothing_is_lost_or_repeated_over_many_schedules(service, cloud, tmp_path, arn, by_token):
    kills = {f"killed {when} {name}" for when in ("before", "after") for name in ("submit", "find", "poll")}
    injected = run_schedules(service, cloud, tmp_path, arn, by_token, range(2, 42))
    assert set(injected) >= {*RequestFault, Fate.FAILED, Fate.PARTIAL, Fate.CANCELLED, *kills}


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 2)) for seed in range(40)])
def test_nothing_is_lost_or_repeated_with_twirls_and_references(service, cloud, tmp_path, seed):
    service.deduplicates, service.lists_tasks = seed % 2 == 0, seed % 2 == 1
    service.devices[devices.IQM]["action"][devices.PROGRAM_SET]["maximumExecutables"] = 25
    service.restart(Schedule(seed))
    device = cloud(devices.IQM)
    prove(lambda: device, service.schedule, service.ledger, tmp_path, rows=3, shots=400, mitigated=True)


def test_the_proof_fails_with_neither_guard(service, cloud, tmp_path):
    service.deduplicates = service.lists_tasks = False
    service.restart(Schedule(0, rate=0.4))
    device = cloud(devices.SIMULATOR)
    with pytest.raises(AssertionError, match="submitted twice"):
        prove(lambda: device, service.schedule, service.ledger, tmp_path)


CLIENT = """
import pytest_socket
pytest_socket.socket_allow_hosts(["127.0.0.1"])
import sys, numpy, qkern
qkern.FidelityKernel(backend="braket:" + sys.argv[1], shots=100, max_shots=600)(numpy.eye(4))
"""


def test_a_client_killed_before_its_reply_is_resumed(service, cloud):
    service.deduplicates = False
    with subprocess.Popen([sys.executable, "-c", CLIENT, devices.SIMULATOR]) as client:

        def kill_at_the_third_task(operation):
            if operation == "create" and len(service.tasks) == 3:
                client.kill()
                client.wait()

        service.before_reply = kill_at_the_third_task
        assert client.wait(120) == -9
    found = FidelityKernel(backend=cloud(devices.SIMULATOR), shots=100, max_shots=600)(np.eye(4))
    assert (len(service.tasks), service.ledger.shots) == (6, 600)
    assert round(100 * np.triu(found, 1).sum()) == service.ledger.all_zero_shots
