"""A paid device that several processes can share, and what those processes run."""

import json
from pathlib import Path

import numpy as np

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
