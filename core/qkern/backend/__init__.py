"""What a plugin implements, and how back ends are found by name."""

from qkern.backend.contract import Backend, JobState, JobStatus, Placed, QueuedDevice, Sampler
from qkern.backend.counts import Counts
from qkern.backend.registry import (
    CircuitFormat,
    Plugin,
    PluginInfo,
    export,
    format_of,
    get_backend,
    get_format,
    hookimpl,
    list_backends,
)
from qkern.backend.simulator import Simulator, Task
from qkern.backend.target import EdgeCalibration, Limits, Price, QubitCalibration, Target
from qkern.errors import (
    BackendError,
    BudgetError,
    JobCancelledError,
    MissingSDKError,
    PermanentError,
    TooLargeError,
    TransientError,
    UnknownBackendError,
)

__all__ = [
    "Backend",
    "BackendError",
    "BudgetError",
    "CircuitFormat",
    "Counts",
    "EdgeCalibration",
    "JobCancelledError",
    "JobState",
    "JobStatus",
    "Limits",
    "MissingSDKError",
    "PermanentError",
    "Placed",
    "Plugin",
    "PluginInfo",
    "Price",
    "QubitCalibration",
    "QueuedDevice",
    "Sampler",
    "Simulator",
    "Target",
    "Task",
    "TooLargeError",
    "TransientError",
    "UnknownBackendError",
    "export",
    "format_of",
    "get_backend",
    "get_format",
    "hookimpl",
    "list_backends",
]
