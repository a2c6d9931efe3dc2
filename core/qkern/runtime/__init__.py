"""Running circuits on any back end without losing or repeating work: plans, budgets, retries and the journal."""

from qkern.runtime.client import BackendClient
from qkern.runtime.coverage import Coverage
from qkern.runtime.executor import Executor
from qkern.runtime.hashing import distinct_rows, row_hashes
from qkern.runtime.jobs import JobSummary, cancel_jobs, list_jobs
from qkern.runtime.journal import JournalError, default_journal_path
from qkern.runtime.layout import Layout, Region
from qkern.runtime.options import RunOptions
from qkern.runtime.plan import Plan, Usage
from qkern.runtime.request import Measurements, Request
from qkern.runtime.runner import Runner

__all__ = [
    "BackendClient",
    "Coverage",
    "Executor",
    "JobSummary",
    "JournalError",
    "Layout",
    "Measurements",
    "Plan",
    "Region",
    "Request",
    "RunOptions",
    "Runner",
    "Usage",
    "cancel_jobs",
    "default_journal_path",
    "distinct_rows",
    "list_jobs",
    "row_hashes",
]
