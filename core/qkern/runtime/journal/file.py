"""The journal's SQLite file: its tables, its lock, and refusing a file that is something else.

docs/formats.md describes the tables. A change to them needs a new ``FORMAT_VERSION`` and a migration.
"""

import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

FORMAT_VERSION = 3

_APPLICATION_ID = int.from_bytes(b"qkrn")
_TABLES = {
    "layouts": "name TEXT PRIMARY KEY, regions TEXT NOT NULL, program TEXT",
    "jobs": """number INTEGER PRIMARY KEY, key TEXT UNIQUE NOT NULL, created TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
        experiment TEXT NOT NULL, layout TEXT NOT NULL, backend TEXT NOT NULL, options TEXT, account TEXT,
        circuits INTEGER NOT NULL, shots INTEGER NOT NULL, state TEXT NOT NULL, handle TEXT,
        message TEXT NOT NULL DEFAULT '', retry INTEGER NOT NULL DEFAULT 0, split INTEGER NOT NULL DEFAULT 0""",
    "inputs": "key TEXT PRIMARY KEY, seats BLOB NOT NULL, angles BLOB, crc INTEGER NOT NULL",
    "results": "key TEXT PRIMARY KEY, returned BLOB, circuit BLOB, bits BLOB, tally BLOB, crc INTEGER NOT NULL",
    "accounts": "name TEXT PRIMARY KEY, shots INTEGER NOT NULL",
    "runs": """name TEXT PRIMARY KEY, layout TEXT NOT NULL, variant TEXT NOT NULL, item_circuits INTEGER NOT NULL,
        reference_circuits INTEGER NOT NULL, inputs BLOB NOT NULL, calibrating INTEGER NOT NULL,
        experiment TEXT NOT NULL""",
    "details": """key TEXT PRIMARY KEY, run TEXT NOT NULL, flips BLOB, dollars REAL NOT NULL, seconds REAL NOT NULL,
        expected_seconds REAL NOT NULL, crc INTEGER NOT NULL""",
    "draws": "key TEXT PRIMARY KEY, rows BLOB, columns BLOB, shots BLOB, crc INTEGER NOT NULL",
    "choices": "experiment TEXT PRIMARY KEY, choice TEXT NOT NULL",
    "notes": "key TEXT PRIMARY KEY, facts TEXT NOT NULL, ended TEXT",
}
# Each format has only added tables, so one script makes a new file and upgrades an old one.
_SCHEMA = f"""
BEGIN IMMEDIATE;
{"".join(f"CREATE TABLE IF NOT EXISTS main.{table} ({columns});" for table, columns in _TABLES.items())}
CREATE INDEX IF NOT EXISTS main.jobs_by_experiment ON jobs (experiment);
CREATE INDEX IF NOT EXISTS main.runs_by_layout ON runs (experiment, layout);
CREATE INDEX IF NOT EXISTS main.details_by_run ON details (run);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_Write = TypeVar("_Write", bound=Callable[..., None])


class JournalError(RuntimeError):
    """A journal cannot be read or written."""


class JournalFile:
    """A journal file, or with no path a private one that vanishes with this object. The first write creates it.

    Whoever decides what to run holds ``locked()`` until the job is written down. The operating system frees the lock
    when its holder dies, so an intent seen under the lock is never still being submitted.
    """

    def __init__(self, path: Path | None) -> None:
        if path and path.is_dir():
            raise JournalError(f"the journal {path} is a folder; name a file, such as {path / 'run.qkj'}")
        self.path, self._mutex, self._version = path, threading.RLock(), 0
        self._db: sqlite3.Connection | None = None
        self._inode: int | None = None
        self._deferred: list[tuple[Callable[..., None], tuple[Any, ...]]] = []

    @property
    def is_current(self) -> bool:
        """Whether ``path`` is still the file that was opened, rather than deleted or replaced."""
        return self._db is None or self._inode == _inode(self.path)

    def locked(self) -> AbstractContextManager[object]:
        """Keep out all other threads and processes that would start jobs."""
        if self.path is None:
            return self._mutex
        from filelock import FileLock

        try:
            return FileLock(f"{self.path.resolve()}.lock").acquire()
        except OSError as error:
            raise JournalError(f"cannot write to the journal {self.path}: {error}") from None

    def move_to(self, path: Path) -> None:
        """Turn a private journal into a file that other processes can open."""
        with self._mutex:
            self._read("SELECT 1")  # makes the deferred writes
            self.path = path
            if self._db:
                self._connect()

    def _read(self, query: str, *parameters: object) -> list[Any]:
        """The rows of a query. A journal that does not exist yet has none."""
        with self._mutex:
            if not (self._db or self._deferred or _inode(self.path)):
                return []
            with self._transaction(writing=False) as db:
                return db.execute(query, parameters).fetchall()

    @contextmanager
    def _transaction(self, *, writing: bool = True) -> Iterator[sqlite3.Connection]:
        """A file that was deleted during a run is restored before a write, as it alone knows of the queued jobs."""
        try:
            with self._mutex:
                if (is_lost := writing and not self.is_current) and _inode(self.path):
                    raise JournalError(f"the journal {self.path} was replaced by another file during the run")
                db = self._connect() if is_lost or self._db is None else self._db
                deferred, self._deferred = self._deferred, []
                for write, arguments in deferred:
                    write(self, *arguments)
                if self._version < FORMAT_VERSION:
                    self._check_format(db, upgrade=writing)
                with db:
                    yield db
        except sqlite3.OperationalError as error:
            raise JournalError(f"cannot use the journal {self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise JournalError(
                f"{self.path} is damaged or not a qkern journal ({error}); it was left untouched"
            ) from None

    def _connect(self) -> sqlite3.Connection:
        """Open ``path``, and copy into it what an earlier connection holds."""
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            db = sqlite3.connect(self.path or "", timeout=600, check_same_thread=False)
            weakref.finalize(self, db.close)
            if self._db:
                self._db.backup(db)
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"cannot open the journal {self.path}: {error}") from None
        self._db, self._inode = db, _inode(self.path)
        return db

    def _check_format(self, db: sqlite3.Connection, upgrade: bool) -> None:
        """Refuse a file that is no journal of a known format.

        An older file that is only read stays as it is. Empty temporary tables stand in for those that it lacks, until
        this or another process upgrades it.
        """
        ((application, version, tables),) = db.execute(
            "SELECT *, (SELECT group_concat(name) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if tables and application != _APPLICATION_ID:
            raise JournalError(f"{self.path} is a database, but not a qkern journal; it was left untouched")
        if tables and version > FORMAT_VERSION:
            raise JournalError(
                f"{self.path} has journal format {version}, but this qkern reads up to {FORMAT_VERSION}; upgrade qkern"
            )
        missing, self._version = _TABLES.keys() - set((tables or "").split(",")), version if tables else 0
        for (table,) in db.execute("SELECT name FROM sqlite_temp_master WHERE type = 'table'").fetchall():
            if upgrade or table not in missing:
                db.execute(f"DROP TABLE temp.{table}")
        if upgrade and self._version < FORMAT_VERSION:
            db.executescript(_SCHEMA)
        for table in () if upgrade else missing:
            db.execute(f"CREATE TEMP TABLE IF NOT EXISTS {table} ({_TABLES[table]})")


def deferrable(write: _Write) -> _Write:
    """Marks a write that a new private journal puts off until it is next used.

    Many private journals never are, and setting up their database takes longer than simulating a small circuit.
    """

    def method(journal: JournalFile, *arguments: Any) -> None:
        with journal._mutex:
            if journal.path or journal._db:
                write(journal, *arguments)
            else:
                journal._deferred.append((write, arguments))

    return cast(_Write, method)


def _inode(path: Path | None) -> int | None:
    try:
        return path.stat().st_ino if path else None
    except OSError:
        return None
