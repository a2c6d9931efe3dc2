"""Errors that back ends and the runner raise."""


class BackendError(RuntimeError):
    """A back end could not do what was asked."""


class TransientError(BackendError):
    """A fault that may pass, such as throttling, a server error or a lost reply. The runner tries again."""


class PermanentError(BackendError):
    """A fault that another try will not mend."""


class JobCancelledError(PermanentError):
    """A job was cancelled before it finished."""


class BudgetError(BackendError):
    """The work needs more shots than ``max_shots`` leaves, or a paid device was given no budget."""


class TooLargeError(BackendError, ValueError):
    """The job is past a stated limit of qubits, memory or terms."""


class UnknownBackendError(BackendError, ValueError):
    """No plugin or device has that name."""


class MissingSDKError(BackendError, ImportError):
    """A plugin needs a package that is not installed."""
