"""Listing and cancelling the jobs in a journal."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from qkern.backend import BackendError, QueuedDevice, get_backend
from qkern.runtime.journal import Job, Journal, JournalError, default_journal_path
from qkern.runtime.remote import Remote


@dataclass(frozen=True)
class JobSummary:
    """A job as the journal last saw it. ``created`` is in UTC and ``shots`` is per circuit."""

    key: str
    created: str
    backend: str
    state: str
    circuits: int
    shots: int
    handle: str | None
    message: str


def list_jobs(journal: str | os.PathLike[str] | None = None) -> list[JobSummary]:
    """The jobs in a journal, oldest first; by default in the one that remote devices use. No device is contacted."""
    if journal is None and not default_journal_path().exists():
        return []
    return [_summary(job) for job in _existing(journal).jobs()]


def cancel_jobs(journal: str | os.PathLike[str] | None = None, keys: Collection[str] | None = None) -> list[JobSummary]:
    """Cancel the unfinished jobs with these keys or handles, or all of them. Results that have arrived are kept."""
    opened, keys = _existing(journal), [keys] if isinstance(keys, str) else keys
    remotes: dict[tuple[str, str | None], Remote] = {}
    with opened.locked():
        jobs = opened.jobs()
        if unknown := set(keys or ()) - {name for job in jobs for name in (job.key, job.handle)}:
            raise JournalError(f"{opened.path} has no job {min(unknown)}")
        chosen = [job for job in jobs if job.is_open and (keys is None or {job.key, job.handle} & set(keys))]
        for job in chosen:
            if (job.backend, job.options) not in remotes:
                remotes[job.backend, job.options] = Remote(_device(job), opened)
            remotes[job.backend, job.options].cancel(job)
    return [_summary(opened.job(job.key)) for job in chosen]


def _device(job: Job) -> QueuedDevice:
    device = get_backend(job.backend, **json.loads(job.options)) if job.backend and job.options else None
    if not isinstance(device, QueuedDevice):
        raise BackendError(f"the back end of job {job.key} cannot be reopened by name; cancel it with its provider")
    return device


def _existing(journal: str | os.PathLike[str] | None) -> Journal:
    path = default_journal_path() if journal is None else Path(journal).expanduser()
    if not path.is_file():
        raise JournalError(f"there is no journal at {path}")
    return Journal(path)


def _summary(job: Job) -> JobSummary:
    return JobSummary(job.key, job.created, job.backend, job.state, job.circuits, job.shots, job.handle, job.message)
