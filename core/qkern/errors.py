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
    """The work needs more than a budget leaves, or a paid device was given no budget."""


class WeakSignalError(BackendError):
    """Noise has left too little signal for mitigation to recover."""

    def __str__(self) -> str:
        return (
            f"the signal is too weak to recover: {self.args[0]}. Use a narrower or shallower circuit, a quieter device "
            "or more shots, pack=False, or bit_flips for a wide fidelity kernel. A new trial= measures afresh, and "
            "mitigation=None gives the raw values."
        )


class TooLargeError(BackendError, ValueError):
    """The job is past a stated limit of qubits, memory or terms."""


class UnknownBackendError(BackendError, ValueError):
    """No plugin or device has that name."""


class MissingSDKError(BackendError, ImportError):
    """A plugin needs a package that is not installed."""
