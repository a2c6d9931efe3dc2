"""What a journal holds. A job is written three times: its intent, its handle, then its counts."""

import functools
import io
import json
import os
import secrets
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from qkern.backend import Counts, JobState, JobStatus
from qkern.backend.contract import EarlierJob
from qkern.ir import Template, circuit_from_data, circuit_to_data
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.runtime.journal.file import JournalError, JournalFile, deferrable
from qkern.runtime.layout import Layout, Region
from qkern.runtime.request import Measurements, Request, Run

INTENT, REJECTED = "intent", "rejected"
DRAWN = "drawn"
"""The layout of a job that only records shots which a noiseless simulator drew from exact values."""
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_BILL_PENDING = " (its bill is pending)"
"""Ends the message of a job that has ended but still counts against the budget for its whole time limit."""


def default_journal_path() -> Path:
    """Where remote devices are journalled when no file is named: ``$QKERN_JOURNAL``, or the user's data folder."""
    return Path(os.environ.get("QKERN_JOURNAL") or platformdirs.user_data_path("qkern") / "journal.qkj")


@dataclass(frozen=True)
class Job:
    """One submission of ``circuits`` with ``shots`` each. ``state`` is ``INTENT``, ``REJECTED`` or a ``JobState``."""

    experiment: str
    layout: str
    run: str
    """Format 1 had no runs, so there a job's layout stands for one."""
    circuits: int
    shots: int
    backend: str
    options: str | None
    account: str | None
    notes: str | None
    """As JSON, from format 3 on."""
    dollars: float = 0.0
    expected_seconds: float = 0.0
    seconds: float = 0.0
    """What it counts for against the budget: its time limit, and then its bill."""
    key: str = field(default_factory=lambda: secrets.token_hex(16))
    number: int = 0
    created: str = ""
    ended: str | None = None
    state: str = INTENT
    handle: str | None = None
    message: str = ""
    retry: bool = False
    split: bool = False
    counts: Counts | None = None
    """Those of a job that has just run in this process, which need not be read back."""

    @property
    def is_open(self) -> bool:
        return self.state in (INTENT, JobState.PENDING)

    @property
    def awaits_bill(self) -> bool:
        return _BILL_PENDING in self.message


class Experiment(NamedTuple):
    """One subject on one back end. Results are shared only within an experiment."""

    name: str
    former_names: tuple[tuple[str, int], ...] = ()
    """The other names that older journals have for it, each with the last format that used that name."""


class Program(NamedTuple):
    """The compiled circuit that the jobs of a layout share."""

    template: Template
    measured: tuple[int, ...]
    is_physical: bool = False
    calibration: Sequence[dict[str, Any]] = ()


class Journal(JournalFile):
    """The jobs that a journal holds, and their counts."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(path)
        self._regions: dict[str, tuple[Region, ...]] = {}
        self._indexes: dict[str, tuple[defaultdict[int, list[str]], int]] = {}
        """For each experiment: the keys of the jobs that hold each row hash, and the newest job among them."""

    def jobs(self, experiment: str | None = None, after: int = 0) -> list[Job]:
        """The jobs of one experiment that are numbered above ``after``, or all jobs."""
        return self._jobs("experiment = ? AND number > ?", experiment, after) if experiment else self._jobs("TRUE")

    def job(self, key: str) -> Job:
        return self._jobs("key = ?", key)[0]

    def all_jobs(self, experiment: Experiment) -> list[Job]:
        """The jobs of an experiment, under any name that it has had."""
        return self.jobs(experiment.name) + self.former_jobs(experiment)

    def former_jobs(self, experiment: Experiment) -> list[Job]:
        """The jobs that older formats wrote under its former names. Format 2 added runs, and format 3 notes."""
        return [
            job
            for name, last_format in experiment.former_names
            for job in self._jobs("experiment = ? AND state != ? AND facts IS NULL", name, REJECTED)
            if last_format == 2 or job.run == job.layout
        ]

    def jobs_of(self, run: Run, experiment: Experiment) -> list[Job]:
        if run.name == run.layout:
            return [job for job in self.all_jobs(experiment) if job.run == run.name]
        return self._jobs("run = ?", run.name)

    def jobs_holding(self, experiment: Experiment, request: Request) -> tuple[list[Job], int]:
        """The jobs that may hold an item of a request, and the number of the newest job seen."""
        with self._mutex:
            index, newest = self._indexes.get(experiment.name) or (defaultdict(list), 0)
            for job in self.jobs(experiment.name, after=newest):
                rows = np.concatenate(self.draw(job)[:2]) if job.layout == DRAWN else self.item_hashes(job)
                for row in np.unique(rows).tolist():
                    index[row].append(job.key)
                self._indexes[experiment.name] = index, (newest := job.number)
            # Training rows are in the jobs of every earlier prediction, so the side that is in fewer jobs is searched.
            sides = [request.hashes[side].tolist() for side in request.sides] if index else [[]]
            found = [[index[row] for row in side if row in index] for side in sides]
            keys = set().union(*min(found, key=lambda lists: sum(map(len, lists))))
        return sorted(map(self.job, keys), key=lambda job: job.number) + self.former_jobs(experiment), newest

    def earlier(self, experiment: str) -> list[EarlierJob]:
        """What is known of the back ends on which an experiment has results or open jobs."""
        query = """
            SELECT DISTINCT IFNULL(options, '{}'), IFNULL(facts, '{}') FROM jobs LEFT JOIN notes USING (key)
            WHERE experiment = ? AND (state IN (?, ?) OR key IN (SELECT key FROM results))
        """
        rows = self._read(query, experiment, INTENT, JobState.PENDING)
        return [EarlierJob(json.loads(options), json.loads(facts).get("traits", {})) for options, facts in rows]

    def first_key(self, experiment: str) -> str | None:
        """The key of an experiment's first job: a random number on which all that use the journal agree."""
        rows = self._read("SELECT key FROM jobs WHERE experiment = ? ORDER BY number LIMIT 1", experiment)
        return rows[0][0] if rows else None

    def run(self, name: str) -> Run | None:
        if not (rows := self._read("SELECT * FROM runs WHERE name = ?", name)):
            return None
        _, layout, variant, items, references, inputs, calibrating, _ = rows[0]
        return Run(name, layout, variant, items, references, np.load(io.BytesIO(inputs)), calibrating)

    def run_of(self, job: Job, known_items: Floats | None) -> Run:
        """A job's run. If it had no references of its own, the ``known_items`` that it holds serve as those."""
        run = self.run(job.run) or Run(job.layout, job.layout, "plain", is_final=True)
        if known_items is None or run.reference_circuits:
            return run
        # Format 1 ran two fixed rows, each paired with itself, as the references of every matrix of overlaps.
        arity, slots = known_items.shape[1:]
        fixed = (np.arange(1, 2 * slots + 1) * _GOLDEN_ANGLE % (2 * np.pi)).reshape(2, 1, slots).repeat(arity, axis=1)
        return replace(run, references=np.concatenate([known_items, fixed]) if run.is_final else known_items)

    def runs_with_references(self, experiment: Experiment, near: Run) -> Iterator[Run]:
        """An experiment's runs on the layout of ``near`` that have references and results, nearest to it first."""
        query = """
            SELECT name FROM runs WHERE experiment IN (?, ?) AND layout = ? AND reference_circuits
            AND EXISTS (SELECT 1 FROM details JOIN results USING (key) WHERE run = name)
            ORDER BY abs(rowid - (SELECT TOTAL(rowid) FROM runs WHERE name = ?)), rowid
        """
        former = next((name for name, last_format in experiment.former_names[::-1] if last_format == 2), None)
        names = self._read(query, experiment.name, former, near.layout, near.name)
        return filter(None, (self.run(name) for (name,) in names))

    def spent(self, account: str | None) -> tuple[int, float, float]:
        """The shots, dollars and seconds used under a budget. Failed jobs count, as they may have been billed."""
        query = """
            SELECT IFNULL((SELECT shots FROM accounts WHERE name = ?), 0), TOTAL(dollars), TOTAL(seconds)
            FROM details JOIN jobs USING (key) WHERE account = ?
        """
        return rows[0] if account and (rows := self._read(query, account, account)) else (0, 0.0, 0.0)

    def slowdown(self, account: str | None) -> float:
        """By what factor, if any, the bills of a budget's finished or overlong jobs have exceeded their plans."""
        query = """
            SELECT TOTAL(seconds) / TOTAL(expected_seconds) FROM details JOIN jobs USING (key)
            WHERE account = ? AND (state = ? OR split) AND NOT instr(message, ?)
        """
        return max([1.0, *(ratio or 1 for (ratio,) in self._read(query, account, JobState.DONE, _BILL_PENDING))])

    def open_jobs(self, account: str | None) -> list[Job]:
        """A budget's jobs that are not known to have ended."""
        return self._jobs("account = ? AND state IN (?, ?)", account, INTENT, JobState.PENDING) if account else []

    def unbilled(self, account: str | None, backend: str) -> list[Job]:
        """The ended jobs whose bill was still pending when it was last asked for."""
        return self._jobs("account = ? AND backend = ? AND instr(message, ?)", account, backend, _BILL_PENDING)

    def regions(self, layout: str) -> tuple[Region, ...]:
        if layout not in self._regions:
            stored = json.loads(self._read("SELECT regions FROM layouts WHERE name = ?", layout)[0][0])
            self._regions[layout] = tuple(
                Region(r["name"], tuple(map(tuple, r["readout"])), r["error"], tuple(r.get("qubits", ())))
                for r in stored
            )
        return self._regions[layout]

    def program(self, layout: str) -> Program | None:
        """The compiled circuit. Formats 1 and 2 kept it only for remote devices."""
        for (stored,) in self._read("SELECT program FROM layouts WHERE name = ? AND program NOT NULL", layout):
            circuit, slots, measured, *device = json.loads(stored)
            return Program(Template(circuit_from_data(circuit), slots), tuple(measured), *device)
        return None

    def angles(self, job: Job) -> Floats | None:
        """``[circuit, slot]``. Formats 1 and 2 dropped them once the job had a handle."""
        for (stored,) in self._read("SELECT angles FROM inputs WHERE key = ? AND angles NOT NULL", job.key):
            return np.frombuffer(stored, "<f8").reshape(job.circuits, len(stored) // 8 // job.circuits).copy()
        return None

    def item_hashes(self, job: Job) -> Ints:
        """The row hashes of each item, of shape ``(circuits, regions, rows per item)``; 0 marks an unused region."""
        (stored,) = self._checked(job, "seats, crc FROM inputs")
        return np.frombuffer(stored, "<u8").reshape(job.circuits, len(self.regions(job.layout)), -1)

    def returned(self, job: Job) -> Ints:
        """The shots that came back for each circuit of an ended job."""
        if job.counts is not None:
            return job.counts.shots[:: len(job.counts) // job.circuits]
        rows = self._read("SELECT returned FROM results WHERE key = ?", job.key)
        return np.frombuffer(rows[0][0], "<i8") if rows else np.zeros(job.circuits, np.int64)

    def counts(self, job: Job, *, raw: bool = False) -> Counts:
        """The counts of each region of each circuit of an ended job. Any readout twirl is undone, unless ``raw``."""
        if job.counts is not None:
            return job.counts
        _, circuit, packed, tally = self._checked(job, "returned, circuit, bits, tally, crc FROM results")
        regions, numbers = self.regions(job.layout), np.frombuffer(circuit, "<i4").astype(np.intp)
        total, width = job.circuits * len(regions), len(regions[0].readout)
        bits = _unpacked(packed, len(numbers), width)
        if not raw and job.run != job.layout and (flips := self._checked(job, "flips, crc FROM details")[0]):
            bits ^= _unpacked(flips, total, width).take(numbers, 0)
        return Counts(total, numbers, bits, np.frombuffer(tally, "<i8"))

    def draw(self, job: Job) -> tuple[Ints, Ints, int | Ints]:
        """The hashes of the rows and columns of a drawn matrix, and the shots of every cell or of each."""
        rows, columns, stored = self._checked(job, "rows, columns, shots, crc FROM draws")
        left, right, shots = np.frombuffer(rows, "<u8"), np.frombuffer(columns, "<u8"), np.frombuffer(stored, "<i8")
        return left, right, shots.item() if shots.size == 1 else shots.reshape(len(left), -1)

    def choice(self, name: str, default: Any = None) -> Any:
        """The decision that was claimed under a name."""
        rows = self._read("SELECT choice FROM choices WHERE experiment = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def claim(self, choices: dict[str, Any]) -> bool:
        """Keep all these decisions and return true; or keep none, if another call has made one of them first."""
        with self._transaction() as db:
            rows = [(name, json.dumps(choice)) for name, choice in choices.items()]
            if is_taken := db.executemany("INSERT OR IGNORE INTO choices VALUES (?, ?)", rows).rowcount < len(rows):
                db.rollback()
        return not is_taken

    def add_run(self, run: Run, experiment: str, layout: Layout) -> None:
        """Write down a run and its layout, unless they are there."""
        self._regions.setdefault(layout.name, layout.regions)
        self._add_run(run, experiment, layout)

    @deferrable
    def add(self, job: Job, item_hashes: Ints, angles: Floats, flips: Bools | None) -> None:
        """Write down an intent, or a job that has its counts. ``flips[circuit, bit]`` is its readout twirl."""
        hashes = item_hashes.astype("<u8").tobytes()
        stored = angles.astype("<f8").tobytes() if self.path or job.is_open else None
        with self._transaction() as db:
            _insert(db, job, job.circuits * job.shots, b"" if flips is None else np.packbits(flips).tobytes())
            db.execute("INSERT INTO inputs VALUES (?, ?, ?, ?)", (job.key, hashes, stored, _crc([hashes])))
            if job.counts is not None:
                _end(db, job, JobStatus(JobState.DONE, job.counts))

    @deferrable
    def add_draw(self, job: Job, draw: tuple[Ints, Ints, int | Ints], added_shots: int) -> None:
        """Write down a ``draw`` as a finished job, and count the shots that it adds to earlier ones."""
        blobs = [np.asarray(part, kind).tobytes() for part, kind in zip(draw, ("<u8", "<u8", "<i8"), strict=True)]
        with self._transaction() as db:
            _insert(db, job, added_shots, b"")
            db.execute("INSERT INTO draws VALUES (?, ?, ?, ?, ?)", (job.key, *blobs, _crc(blobs)))
            _end(db, job, JobStatus(JobState.DONE))

    def set_handle(self, key: str, handle: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE jobs SET handle = ?, state = ? WHERE key = ?", (handle, JobState.PENDING, key))

    def reject(self, job: Job, message: str) -> None:
        """Close an intent that is known never to have reached the device, and refund it."""
        with self._transaction() as db:
            query = "UPDATE jobs SET state = ?, message = ? WHERE key = ? AND state = ?"
            if db.execute(query, (REJECTED, message, job.key, INTENT)).rowcount:
                _charge(db, job.account, -job.circuits * job.shots)
                db.execute("UPDATE details SET dollars = 0, seconds = 0 WHERE key = ?", (job.key,))

    def end(self, job: Job, status: JobStatus) -> None:
        """Record how a job ended, with its counts split by region. A second record of it is ignored."""
        with self._transaction() as db:
            _end(db, job, status)

    def set_bill(self, key: str, seconds: float) -> None:
        with self._transaction() as db:
            db.execute("UPDATE details SET seconds = ? WHERE key = ?", (seconds, key))
            db.execute("UPDATE jobs SET message = replace(message, ?, '') WHERE key = ?", (_BILL_PENDING, key))

    @deferrable
    def _add_run(self, run: Run, experiment: str, layout: Layout) -> None:
        np.save(inputs := io.BytesIO(), run.references.astype("<f8"))
        sizes, regions = (run.item_circuits, run.reference_circuits), json.dumps(list(map(vars, layout.regions)))
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO layouts VALUES (?, ?, NULL)", (run.layout, regions))
            db.execute(
                "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (run.name, run.layout, run.variant, *sizes, inputs.getvalue(), run.calibrating, experiment),
            )

    def keep_program(self, layout: Layout) -> None:
        """Write down a layout's circuit, for an export and for whichever process has to finish submitting a job."""
        if self._read("SELECT 1 FROM layouts WHERE name = ? AND program IS NULL", layout.name):
            program = [circuit_to_data(layout.template.circuit), layout.template.num_slots, layout.measured]
            program += [layout.target.edges is not None, layout.calibration()]
            with self._transaction() as db:
                db.execute("UPDATE layouts SET program = ? WHERE name = ?", (json.dumps(program), layout.name))

    def _jobs(self, condition: str, *parameters: object) -> list[Job]:
        query = f"""
            SELECT experiment, layout, IFNULL(run, layout), circuits, shots, backend, options, account, facts, dollars,
                expected_seconds, seconds, key, number, created, ended, state, handle, message, retry, split
            FROM jobs LEFT JOIN details USING (key) LEFT JOIN notes USING (key) WHERE {condition} ORDER BY number
        """
        return [Job(*row) for row in self._read(query, *parameters)]

    def _checked(self, job: Job, selection: str) -> list[bytes]:
        """A job's arrays, once they match the checksum selected after them. SQLite itself keeps none."""
        rows = self._read(f"SELECT {selection} WHERE key = ?", job.key)
        if not rows or _crc(rows[0][:-1]) != rows[0][-1]:
            raise JournalError(f"{self.path} is damaged: job {job.key} fails its checksum; it was left untouched")
        return list(rows[0][:-1])


def stored_hits(parts: Sequence[Measurements], num_items: int, width: int) -> Floats:
    """``[item, draw]``, or NaN. Formats 1 and 2 listed the hits of an item's ``width`` draws in turn, as outcome 0."""
    hits = np.full((num_items, width), np.nan)
    hits[np.concatenate([part.items for part in parts])] = 0
    for part in parts:
        counts, lines = part.counts, np.flatnonzero(part.counts.bits[:, 0] == 0)
        np.add.at(hits, (part.items[counts.circuit[lines]], np.arange(len(lines)) % width), counts.tally[lines])
    return hits


def _insert(db: sqlite3.Connection, job: Job, charged_shots: int, flips: bytes) -> None:
    query = """
        INSERT INTO jobs (key, experiment, layout, backend, options, account, circuits, shots, state)
        VALUES (:key, :experiment, :layout, :backend, :options, :account, :circuits, :shots, 'intent')
    """
    db.execute(query, vars(job))
    db.execute("INSERT INTO notes VALUES (?, ?, NULL)", (job.key, job.notes))
    details = job.key, job.run, flips, job.dollars, job.seconds, job.expected_seconds, _crc([flips])
    db.execute("INSERT INTO details VALUES (?, ?, ?, ?, ?, ?, ?)", details)
    _charge(db, job.account, charged_shots)


def _end(db: sqlite3.Connection, job: Job, status: JobStatus) -> None:
    query = "UPDATE jobs SET state = ?, message = ?, retry = ?, split = ? WHERE key = ? AND state IN (?, ?)"
    message, key = status.message + _BILL_PENDING * status.bill_pending, job.key
    if not db.execute(query, (status.state, message, status.retry, status.split, key, INTENT, "pending")).rowcount:
        return
    db.execute("UPDATE notes SET ended = CURRENT_TIMESTAMP WHERE key = ?", (key,))
    if not status.bill_pending and (status.seconds is not None or status.state == JobState.DONE):
        db.execute("UPDATE details SET seconds = COALESCE(?, expected_seconds) WHERE key = ?", (status.seconds, key))
    if (counts := status.counts) is not None:
        returned = counts.shots[:: len(counts) // job.circuits].astype("<i8")
        arrays = returned, counts.circuit.astype("<i4"), np.packbits(counts.bits), counts.tally.astype("<i8")
        blobs = [array.tobytes() for array in arrays]
        db.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)", (key, *blobs, _crc(blobs)))


def _charge(db: sqlite3.Connection, account: str | None, shots: int) -> None:
    if account is not None:
        query = "INSERT INTO accounts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET shots = shots + excluded.shots"
        db.execute(query, (account, shots))


def _unpacked(blob: bytes, rows: int, width: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(blob, np.uint8), count=rows * width).reshape(rows, width)


def _crc(blobs: Sequence[bytes]) -> int:
    return functools.reduce(lambda crc, blob: zlib.crc32(blob, crc), blobs, 0)
