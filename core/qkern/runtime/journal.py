"""The SQLite journal. A job is written three times: its intent, its handle, then its counts."""

import functools
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import platformdirs

from qkern.backend import Backend, Counts, JobState, JobStatus
from qkern.ir import Template, circuit_from_data, circuit_to_data
from qkern.ir.arrays import Floats, Ints
from qkern.runtime.index import JobIndex
from qkern.runtime.journal_file import JournalError, JournalFile
from qkern.runtime.layout import Region
from qkern.runtime.request import Request

INTENT = "intent"
REJECTED = "rejected"


def default_journal_path() -> Path:
    """Where remote devices are journalled when no file is named: ``$QKERN_JOURNAL``, or the user's data folder."""
    return Path(os.environ.get("QKERN_JOURNAL") or platformdirs.user_data_path("qkern") / "journal.qkj")


@dataclass(frozen=True)
class Job:
    """A row of the ``jobs`` table. ``state`` is ``INTENT``, ``REJECTED`` or a ``JobState``."""

    number: int
    key: str
    created: str
    experiment: str
    layout: str
    backend: str
    options: str | None
    account: str | None
    circuits: int
    shots: int
    state: str
    handle: str | None
    message: str
    retry: bool
    split: bool

    @property
    def is_open(self) -> bool:
        return self.state in (INTENT, JobState.PENDING)


class Journal(JournalFile):
    """The jobs that a journal holds, and their counts."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(path)
        self._regions: dict[str, tuple[Region, ...]] = {}
        self._indexes: dict[str, JobIndex] = {}

    def jobs(self, experiment: str | None = None, after: int = 0) -> list[Job]:
        """The jobs numbered above ``after``, of one experiment or of all."""
        if experiment is None:
            return [Job(*row) for row in self._read("SELECT * FROM jobs WHERE number > ?", after)]
        query = "SELECT * FROM jobs WHERE experiment = ? AND number > ? ORDER BY number"
        return [Job(*row) for row in self._read(query, experiment, after)]

    def jobs_holding(self, experiment: str, items: Callable[[], Ints]) -> tuple[list[Job], int]:
        """The jobs that may hold one of the tuples of row hashes ``items()``, and the number of the newest job seen."""
        with self._mutex:
            index = self._indexes.setdefault(experiment, JobIndex())
            for job in self.jobs(experiment, after=index.newest):
                index.add(job.number, job.key, self.seats(job))
            return [self.job(key) for key in (index.candidates(items()) if index.newest else ())], index.newest

    def job(self, key: str) -> Job:
        return Job(*self._read("SELECT * FROM jobs WHERE key = ?", key)[0])

    def spent(self, account: str) -> int:
        """The shots submitted under a budget. Failed jobs count, as they may have been billed."""
        return int(self._read("SELECT TOTAL(shots) FROM accounts WHERE name = ?", account)[0][0])

    def regions(self, layout: str) -> tuple[Region, ...]:
        if layout not in self._regions:
            stored = json.loads(self._read("SELECT regions FROM layouts WHERE name = ?", layout)[0][0])
            self._regions[layout] = tuple(
                Region(r["name"], tuple(map(tuple, r["readout"])), r["error"]) for r in stored
            )
        return self._regions[layout]

    def seats(self, job: Job) -> Ints:
        """The row hashes of each item, of shape ``(circuits, regions, rows per item)``; 0 marks a spare region."""
        (stored,) = self._checked("SELECT seats, crc FROM inputs WHERE key = ?", job)
        return np.frombuffer(stored, "<u8").reshape(job.circuits, len(self.regions(job.layout)), -1)

    def submission(self, job: Job) -> tuple[Template, tuple[int, ...], Floats]:
        """The template, measured qubits and angles of an intent, so that any process can finish submitting it."""
        circuit, slots, measured = json.loads(
            self._read("SELECT program FROM layouts WHERE name = ?", job.layout)[0][0]
        )
        angles = np.frombuffer(self._read("SELECT angles FROM inputs WHERE key = ?", job.key)[0][0], "<f8")
        return Template(circuit_from_data(circuit), slots), tuple(measured), angles.reshape(job.circuits, slots).copy()

    def returned(self, job: Job) -> Ints:
        """The shots that came back for each circuit of an ended job."""
        rows = self._read("SELECT returned FROM results WHERE key = ?", job.key)
        return np.frombuffer(rows[0][0], "<i8") if rows else np.zeros(job.circuits, np.int64)

    def counts(self, job: Job) -> Counts:
        """The counts of each seat of an ended job, in the order of ``seats``."""
        _, circuit, packed, tally = self._checked(
            "SELECT returned, circuit, bits, tally, crc FROM results WHERE key = ?", job
        )
        regions = self.regions(job.layout)
        width = len(regions[0].readout)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=len(tally) // 8 * width).reshape(-1, width)
        return Counts(
            job.circuits * len(regions),
            np.frombuffer(circuit, "<i4").astype(np.intp),
            bits,
            np.frombuffer(tally, "<i8"),
        )

    def add(
        self,
        key: str,
        experiment: str,
        request: Request,
        backend: Backend,
        account: str | None,
        seats: Ints,
        shots: int,
        work: Floats | Counts,
    ) -> Job:
        """Write down a job: the intent to submit the angles ``work``, or a local run that gave the counts ``work``."""
        finished = isinstance(work, Counts)
        program = None
        if request.layout and not finished:
            template = request.layout.template
            program = json.dumps([circuit_to_data(template.circuit), template.num_slots, request.layout.measured])
        with self._writing() as db:
            regions = json.dumps([asdict(region) for region in request.regions])
            db.execute(
                "INSERT INTO layouts VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE SET program = excluded.program "
                "WHERE program IS NULL",
                (request.layout_name, regions, program),
            )
            db.execute(
                "INSERT INTO jobs (key, experiment, layout, backend, options, account, circuits, shots, state) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    key,
                    experiment,
                    request.layout_name,
                    backend.name,
                    _options(backend),
                    account,
                    len(seats),
                    shots,
                    INTENT,
                ),
            )
            _charge(db, account, len(seats) * shots)
            angles = None if isinstance(work, Counts) else work.astype("<f8").tobytes()
            hashes = seats.astype("<u8").tobytes()
            db.execute("INSERT INTO inputs VALUES (?, ?, ?, ?)", (key, hashes, angles, _crc([hashes])))
            if isinstance(work, Counts):
                _end(db, key, JobStatus(JobState.DONE, work), len(request.regions))
        return self.job(key)

    def set_handle(self, key: str, handle: str) -> None:
        with self._writing() as db:
            db.execute("UPDATE jobs SET handle = ?, state = ? WHERE key = ?", (handle, JobState.PENDING, key))
            db.execute("UPDATE inputs SET angles = NULL WHERE key = ?", (key,))

    def reject(self, key: str, message: str) -> None:
        """Close an intent that is known never to have reached the device."""
        job = self.job(key)
        with self._writing() as db:
            query = "UPDATE jobs SET state = ?, message = ? WHERE key = ? AND state = ?"
            if db.execute(query, (REJECTED, message, key, INTENT)).rowcount:
                _charge(db, job.account, -job.circuits * job.shots)

    def end(self, key: str, status: JobStatus) -> None:
        """Record how a job ended. Only the first record counts, so two pollers cannot add its counts twice."""
        regions = len(self.regions(self.job(key).layout))
        with self._writing() as db:
            _end(db, key, status, regions)

    def _checked(self, query: str, job: Job) -> list[bytes]:
        """A job's arrays, once they match the checksum selected after them. SQLite itself keeps none."""
        rows = self._read(query, job.key)
        if not rows or _crc(rows[0][:-1]) != rows[0][-1]:
            raise JournalError(f"{self.path} is damaged: job {job.key} fails its checksum; it was left untouched")
        return list(rows[0][:-1])


def _end(db: sqlite3.Connection, key: str, status: JobStatus, regions: int) -> None:
    changed = db.execute(
        "UPDATE jobs SET state = ?, message = ?, retry = ?, split = ? WHERE key = ? AND state IN (?, ?)",
        (status.state, status.message, status.retry, status.split, key, INTENT, JobState.PENDING),
    ).rowcount
    if changed and status.counts is not None:
        returned, counts = status.counts.shots.astype("<i8"), status.counts.split(regions)
        arrays = returned, counts.circuit.astype("<i4"), np.packbits(counts.bits), counts.tally.astype("<i8")
        blobs = [array.tobytes() for array in arrays]
        db.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)", (key, *blobs, _crc(blobs)))


def _charge(db: sqlite3.Connection, account: str | None, shots: int) -> None:
    if account is not None:
        query = "INSERT INTO accounts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET shots = shots + excluded.shots"
        db.execute(query, (account, shots))


def _crc(blobs: Sequence[bytes]) -> int:
    return functools.reduce(lambda crc, blob: zlib.crc32(blob, crc), blobs, 0)


def _options(backend: Backend) -> str | None:
    """The options that reopen a back end, if they are plain data."""
    try:
        return json.dumps(dict(backend.options))
    except TypeError:
        return None
