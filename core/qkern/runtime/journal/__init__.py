"""The SQLite file that records each job before it is sent, then its handle, then its counts."""

from qkern.runtime.journal.file import JournalError
from qkern.runtime.journal.records import DRAWN, INTENT, Experiment, Job, Journal, default_journal_path

__all__ = ["DRAWN", "INTENT", "Experiment", "Job", "Journal", "JournalError", "default_journal_path"]
