"""A complete plugin for a queued, paid device. Install it, then use backend="tiny-queue".

``Service`` stands for a vendor's SDK. It keeps its jobs in a folder, so that they outlive the process as real ones do.
"""

import json
import os
import uuid
from pathlib import Path

import numpy as np

from qkern.backend import (
    Counts,
    JobState,
    JobStatus,
    Limits,
    PermanentError,
    Plugin,
    Price,
    QueuedDevice,
    Target,
    TransientError,
    hookimpl,
)
from qkern.numerics import probabilities
from qkern.testing import simulate


class Service:
    """Runs a job at once, but reports it as waiting when it is first asked."""

    def __init__(self):
        self.folder = Path(os.environ.get("TINY_QUEUE", "tiny-queue"))

    def create(self, program, angles, shots, tag):
        circuit, measured = program
        states = np.array([simulate(circuit.bind(row)) for row in angles])
        counts = Counts.draw(probabilities(states, measured), shots, np.random.default_rng())
        job_id = f"{tag}-{uuid.uuid4().hex[:8]}"
        self.write(job_id, {"status": "QUEUED", "bits": counts.num_bits, "counts": list(counts)})
        return job_id

    def tagged(self, tag):
        return [path.stem for path in self.folder.glob(f"{tag}-*.json")]

    def read(self, job_id, then="COMPLETED"):
        job = json.loads((self.folder / f"{job_id}.json").read_text())
        if job["status"] == "QUEUED":
            self.write(job_id, job | {"status": then})
        return job

    def write(self, job_id, job):
        self.folder.mkdir(exist_ok=True)
        (self.folder / f"{job_id}.json").write_text(json.dumps(job))


class TinyQueue(QueuedDevice):
    target = Target(
        num_qubits=4,
        gates=frozenset({"rx", "rz", "cz"}),
        edges=frozenset({(0, 1), (1, 2), (2, 3)}),
        limits=Limits(circuits_per_job=50, shots_per_circuit=10_000),
        paid=True,
        price=Price(per_job=0.30, per_shot=0.0001),
    )
    poll_seconds = 0.01

    def __init__(self):
        self.service = Service()  # Opening a back end must make no request.

    def compile(self, template, measured):
        """Called once for each template. A real plugin builds its SDK's parameterised circuit here."""
        return template.circuit, measured

    def submit(self, program, angles, shots, key):
        """One request, never retried here: qkern looks for the key before it sends again."""
        return self.service.create(program, angles, shots, tag=key)

    def find(self, key):
        return next(iter(self.service.tagged(key)), None)

    def poll(self, handle):
        job = self.service.read(handle)
        if job["status"] == "COMPLETED":
            return JobStatus(JobState.DONE, Counts.from_dicts(job["counts"], job["bits"]))
        states = {"QUEUED": JobState.PENDING, "CANCELLED": JobState.CANCELLED}
        return JobStatus(states.get(job["status"], JobState.FAILED), message=job["status"], retry=True)

    def cancel(self, handle):
        self.service.read(handle, then="CANCELLED")

    def classify(self, error):
        """Only the error's type is passed on, as its text may hold a credential."""
        kind = TransientError if isinstance(error, ConnectionError | TimeoutError) else PermanentError
        return kind(f"the service raised {type(error).__name__}")


@hookimpl
def qkern_plugins():
    yield Plugin("tiny-queue", lambda device: TinyQueue(), "An example queued device")
