"""Listing, refreshing and cancelling the jobs in a journal, and listing its budgets."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from qkern.backend import BackendError, JobState, JobStatus, QueuedDevice, get_backend
from qkern.runtime.journal import Job, Journal, JournalError, default_journal_path
from qkern.runtime.remote import Remote

JournalPath = str | os.PathLike[str] | None
SHORT_KEY = 8
"""This many characters of a key or an experiment are enough to name it."""


@dataclass(frozen=True)
class JobSummary:
    """A job as the journal last saw it. Times are in UTC, and what is not known is ``None``.

    Attributes:
        experiment: Equal for the jobs that share results: those of one circuit, back end and trial.
        description: The entries of the call that sent it, and the program that made the call.
        ended: When qkern learned that it had ended.
        queue_position: Known only after a refresh, and only where the service reports it.
        shots: The shots of all its ``circuits`` together, as in a ``Plan``.
        price: In US dollars, at the device's stated prices.
        qpu_seconds: As planned while it waits; then as billed, or its time limit until the bill arrives.
        account: The budget that it counts against.
    """

    key: str
    experiment: str
    description: str | None
    trial: str | None
    backend: str
    created: str
    ended: str | None
    state: str
    queue_position: int | None
    circuits: int
    shots: int
    price: float | None
    qpu_seconds: float | None
    account: str | None
    handle: str | None
    message: str


@dataclass(frozen=True)
class BudgetSummary:
    """One ``option``, such as ``max_cost``, of a budget, with the ``limit`` that its newest job was sent under."""

    account: str
    backend: str
    option: str
    limit: float
    spent: float
    left: float


def list_jobs(
    journal: JournalPath = None, keys: Collection[str] | None = None, *, refresh: bool = False
) -> list[JobSummary]:
    """The jobs in a journal, oldest first; by default in the one that remote devices use.

    Args:
        keys: Only the jobs with these keys, handles or experiments.
        refresh: Whether to ask the devices about unfinished jobs and bills, and store the counts that have arrived.
    """
    if journal is None and not (keys or default_journal_path().exists()):
        return []
    opened = open_journal(journal)
    waiting = _refresh(opened, chosen_jobs(opened, keys)) if refresh else {}
    return [summary(job, waiting.get(job.key)) for job in chosen_jobs(opened, keys)]


def list_budgets(journal: JournalPath = None) -> list[BudgetSummary]:
    """What is spent and left of each budget in a journal. A waiting job counts for its whole time limit."""
    if journal is None and not default_journal_path().exists():
        return []
    opened, options = open_journal(journal), ("max_shots", "max_cost", "max_seconds")
    newest = {job.account: (job.backend, json.loads(job.notes)) for job in opened.jobs() if job.account and job.notes}
    return [
        BudgetSummary(account, backend, option, limit, spent, max(limit - spent, 0))
        for account, (backend, notes) in newest.items()
        for option, limit, spent in zip(options, notes["limits"], opened.spent(account), strict=True)
        if limit is not None
    ]


def cancel_jobs(journal: JournalPath = None, keys: Collection[str] | None = None) -> list[JobSummary]:
    """Cancel the unfinished jobs with these keys, handles or experiments, or all. Results that arrived are kept."""
    opened = open_journal(journal)
    with opened.locked():
        chosen = [job for job in chosen_jobs(opened, keys) if job.is_open]
        for jobs in _by_device(chosen):
            remote = Remote(_device(jobs[0]), opened)
            for job in jobs:
                remote.cancel(job)
    return [summary(opened.job(job.key)) for job in chosen]


def open_journal(journal: JournalPath) -> Journal:
    path = default_journal_path() if journal is None else Path(journal).expanduser()
    if not path.is_file():
        raise JournalError(f"there is no journal at {path}")
    return Journal(path)


def chosen_jobs(journal: Journal, keys: Collection[str] | None) -> list[Job]:
    """The jobs that ``keys`` name, or all. A name of no job is refused."""
    jobs, wanted = journal.jobs(), {keys} if isinstance(keys, str) else set(keys or ())
    names = [{job.key, job.key[:SHORT_KEY], job.experiment, job.experiment[:SHORT_KEY], job.handle} for job in jobs]
    if unknown := wanted.difference(*names):
        raise JournalError(f"{journal.path} has no job {min(unknown)}")
    return [job for job, own in zip(jobs, names, strict=True) if keys is None or own & wanted]


def summary(job: Job, now: JobStatus | None = None) -> JobSummary:
    """``now`` is the device's answer about a job that still waits."""
    seconds = job.expected_seconds if job.is_open else job.seconds
    known = vars(job) | json.loads(job.notes or "{}")
    known |= {"shots": job.circuits * job.shots, "price": job.dollars or None, "qpu_seconds": seconds or None}
    known |= {"queue_position": now.queue_position, "message": now.message} if now else {}
    return JobSummary(*map(known.get, JobSummary.__annotations__))


def _refresh(journal: Journal, jobs: list[Job]) -> dict[str, JobStatus]:
    """The status of each job that still waits. A device that cannot be reached gives a warning."""
    statuses = {}
    for own in _by_device([job for job in jobs if job.handle and (job.is_open or job.awaits_bill)]):
        try:
            remote = Remote(_device(own[0]), journal)
            for job in own:
                if not job.is_open:
                    remote.fetch_bill(job)
                elif (status := remote.poll(job)).state is JobState.PENDING:
                    statuses[job.key] = status
        except BackendError as error:
            warnings.warn(f"the jobs on {own[0].backend or 'a device'} are as last seen: {error}", stacklevel=3)
    return statuses


def _by_device(jobs: list[Job]) -> list[list[Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[job.backend, job.options].append(job)
    return list(groups.values())


def _device(job: Job) -> QueuedDevice:
    device = get_backend(job.backend, **json.loads(job.options)) if job.backend and job.options else None
    if not isinstance(device, QueuedDevice):
        raise BackendError(f"the back end of job {job.key} cannot be reopened by name; use its provider's own tools")
    return device
