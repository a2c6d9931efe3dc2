"""Running circuits on any back end without losing or repeating work: planning, budgets, retries and the journal."""

from qkern.runtime.client import BackendClient
from qkern.runtime.coverage import Coverage
from qkern.runtime.jobs import JobSummary, cancel_jobs, list_jobs
from qkern.runtime.journal import default_journal_path
from qkern.runtime.journal_file import JournalError
from qkern.runtime.layout import Layout, Region
from qkern.runtime.plan import Plan, Usage
from qkern.runtime.request import Measurements, Request, distinct_rows, row_hashes
from qkern.runtime.runner import Runner

__all__ = [
    "BackendClient",
    "Coverage",
    "JobSummary",
    "JournalError",
    "Layout",
    "Measurements",
    "Plan",
    "Region",
    "Request",
    "Runner",
    "Usage",
    "cancel_jobs",
    "default_journal_path",
    "distinct_rows",
    "list_jobs",
    "row_hashes",
]
