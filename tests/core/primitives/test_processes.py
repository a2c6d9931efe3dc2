"""Separate processes that share a journal and a paid device."""

import json
import multiprocessing
from pathlib import Path

import numpy as np
import pytest

import qkern
from qkern import Circuit
from qkern.backend import Counts, JobState, JobStatus, QueuedDevice, Target
from qkern.runtime.journal import Journal
from support.backends import run_reference

SHOTS = 200


class FolderDevice(QueuedDevice):
    """Keeps each job as a file. Its jobs end once the folder holds a file named ``open``."""

    target, poll_seconds = Target(paid=True), 0.01

    def __init__(self, folder):
        self.folder = Path(folder)

    def submit(self, program, angles, shots, key):
        counts = run_reference(program, angles, shots, np.random.default_rng())
        (self.folder / f"{key}.job").write_text(json.dumps(list(counts)))
        return key

    def find(self, key):
        return key if (self.folder / f"{key}.job").exists() else None

    def poll(self, handle):
        if not (self.folder / "open").exists():
            return JobStatus(JobState.PENDING)
        return JobStatus(JobState.DONE, Counts.from_dicts(json.loads((self.folder / f"{handle}.job").read_text()), 2))

    def cancel(self, handle):
        raise AssertionError


def paid_circuits(folder):
    return [tally for job in folder.glob("*.job") for tally in json.loads(job.read_text())]


def submit(folder, angles):
    circuits = [Circuit(2).add("ry", 0, angle=a).add("ry", 1, angle=b) for a, b in angles]
    return qkern.submit(circuits, backend=FolderDevice(folder), shots=SHOTS, journal=folder / "j", max_shots=10**6)


def submit_together(folder, angles, barrier):
    """Neither process writes a choice before both have made theirs."""
    claim, first = Journal.claim, [True]

    def claim_late(journal, choices):
        if first and first.pop():
            barrier.wait(300)
        return claim(journal, choices)

    Journal.claim = claim_late
    assert submit(folder, angles).status() == "pending"


@pytest.fixture(scope="module")
def submitted(tmp_path_factory):
    """Two processes have submitted lists that share a circuit, and in which different angles vary, and have ended."""
    folder, context = tmp_path_factory.mktemp("device"), multiprocessing.get_context("spawn")
    barrier, lists = context.Barrier(2), ([(1.0, 2.0), (1.5, 2.0)], [(1.0, 2.0), (1.0, 0.5)])
    workers = [context.Process(target=submit_together, args=(folder, own, barrier)) for own in lists]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    return folder, lists


def test_processes_that_start_together_pay_once_for_a_circuit_that_their_lists_share(submitted):
    assert len(paid_circuits(submitted[0])) == 3


def test_a_new_process_collects_the_jobs_that_others_submitted(submitted):
    folder, lists = submitted
    before, jobs = paid_circuits(folder), [submit(folder, own) for own in lists]
    assert [job.status() for job in jobs] == ["pending"] * 2
    (folder / "open").touch()
    first, second = ([counts[0] for counts in job.result()] for job in jobs)
    assert first[0] == second[0]
    assert all(tally in before for tally in first + second)
    assert len(paid_circuits(folder)) == len(before)
