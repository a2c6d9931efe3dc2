"""The SQLite journal. A job is written three times: its intent, its handle, then its counts.

docs/formats.md describes the tables. A change to them needs a new ``FORMAT_VERSION`` and a migration.
"""

import functools
import json
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from qkern.backend import Backend, Counts, JobState, JobStatus
from qkern.ir import Template, circuit_from_data, circuit_to_data
from qkern.ir.arrays import Floats, Ints
from qkern.runtime.index import JobIndex
from qkern.runtime.layout import Region
from qkern.runtime.request import Request

FORMAT_VERSION = 1
INTENT = "intent"
REJECTED = "rejected"

_APPLICATION_ID = int.from_bytes(b"qkrn")
_SCHEMA = f"""
BEGIN;
CREATE TABLE layouts (name TEXT PRIMARY KEY, regions TEXT NOT NULL, program TEXT);
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    experiment TEXT NOT NULL, layout TEXT NOT NULL, backend TEXT NOT NULL, options TEXT, account TEXT,
    circuits INTEGER NOT NULL, shots INTEGER NOT NULL, state TEXT NOT NULL, handle TEXT,
    message TEXT NOT NULL DEFAULT '', retry INTEGER NOT NULL DEFAULT 0, split INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE inputs (key TEXT PRIMARY KEY, seats BLOB NOT NULL, angles BLOB, crc INTEGER NOT NULL);
CREATE TABLE results (key TEXT PRIMARY KEY, returned BLOB, circuit BLOB, bits BLOB, tally BLOB, crc INTEGER NOT NULL);
CREATE TABLE accounts (name TEXT PRIMARY KEY, shots INTEGER NOT NULL);
CREATE INDEX jobs_by_experiment ON jobs (experiment);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class JournalError(RuntimeError):
    """A journal cannot be read or written."""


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


class Journal:
    """A journal file, or with no path a private one that vanishes with this object.

    Whoever decides what to run holds ``locked()`` until the job is written down. The operating system frees the lock
    when its holder dies, so an intent seen under the lock is never still being submitted.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._mutex = threading.RLock()
        self._regions: dict[str, tuple[Region, ...]] = {}
        self._indexes: dict[str, JobIndex] = {}
        if path and path.is_dir():
            raise JournalError(f"the journal {path} is a folder; name a file, such as {path / 'run.qkj'}")
        self._connect()
        if self._is_blank():
            with self.locked(), self._transaction() as db:
                if self._is_blank():
                    db.executescript(_SCHEMA)

    @property
    def is_current(self) -> bool:
        """Whether ``path`` is still the file that was opened, rather than deleted or replaced."""
        return self._inode == _inode(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out all other threads and processes that would start jobs."""
        with ExitStack() as stack:
            if self.path is None:
                stack.enter_context(self._mutex)
            else:
                from filelock import FileLock

                try:
                    stack.enter_context(FileLock(f"{self.path.resolve()}.lock"))
                except OSError as error:
                    raise JournalError(f"cannot write to the journal {self.path}: {error}") from None
            yield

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

    def _connect(self, copy_of: sqlite3.Connection | None = None) -> None:
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            db = sqlite3.connect(self.path or "", timeout=600, check_same_thread=False)
            weakref.finalize(self, db.close)
            if copy_of:
                copy_of.backup(db)
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot open the journal {self.path}: {error}") from None
        self._db, self._inode = db, _inode(self.path)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction. A file deleted during a run is first restored, as it alone knows of the queued jobs."""
        with self._mutex:
            if not self.is_current:
                if _inode(self.path):
                    raise JournalError(f"the journal {self.path} was replaced by another file during the run")
                self._connect(copy_of=self._db)
            with self._transaction() as db:
                yield db

    def _is_blank(self) -> bool:
        """Whether the file is empty. One that is neither that nor a journal of a known version is refused."""
        ((application, version, tables),) = self._read(
            "SELECT *, (SELECT COUNT(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != _APPLICATION_ID:
            raise JournalError(f"{self.path} is a database, but not a qkern journal; it was left untouched")
        if tables and version > FORMAT_VERSION:
            raise JournalError(
                f"{self.path} has journal format {version}, but this qkern reads up to {FORMAT_VERSION}; upgrade qkern"
            )
        return not tables

    def _checked(self, query: str, job: Job) -> list[bytes]:
        """A job's arrays, once they match the checksum selected after them. SQLite itself keeps none."""
        rows = self._read(query, job.key)
        if not rows or _crc(rows[0][:-1]) != rows[0][-1]:
            raise JournalError(f"{self.path} is damaged: job {job.key} fails its checksum; it was left untouched")
        return list(rows[0][:-1])

    def _read(self, query: str, *parameters: object) -> Sequence[Any]:
        with self._transaction() as db:
            return db.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._mutex, self._db:
                yield self._db
        except sqlite3.OperationalError as error:
            raise JournalError(f"cannot use the journal {self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise JournalError(
                f"{self.path} is damaged or not a qkern journal ({error}); it was left untouched"
            ) from None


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


def _inode(path: Path | None) -> int | None:
    try:
        return path.stat().st_ino if path else None
    except OSError:
        return None


def _crc(blobs: Sequence[bytes]) -> int:
    return functools.reduce(lambda crc, blob: zlib.crc32(blob, crc), blobs, 0)


def _options(backend: Backend) -> str | None:
    """The options that reopen a back end, if they are plain data."""
    try:
        return json.dumps(dict(backend.options))
    except TypeError:
        return None
