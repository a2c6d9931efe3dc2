"""Classifying the SDK's errors as transient or permanent, and removing credentials from their text."""

import re
import ssl
from collections.abc import Callable, Container, Iterator
from typing import Any, TypeVar

from qiskit_ibm_runtime.accounts import AccountNotFoundError
from qiskit_ibm_runtime.api.exceptions import RequestsApiError
from qiskit_ibm_runtime.exceptions import IBMInputValueError
from requests import RequestException

from qkern.backend import BackendError, PermanentError, TransientError

_Result = TypeVar("_Result")
_BUSY = (408, 425, 429)
# An Authorization header, or a bare JSON web token.
_CREDENTIAL = re.compile(r"(?i:bearer|apikey)[ =]\S+|eyJ[\w-]+\.[\w.-]+")
_MAX_MESSAGE = 600


def http_status(error: BaseException) -> int | None:
    """The status that the service answered with. The SDK often keeps it only on an error further down the chain."""
    for cause in _causes(error):
        for holder in cause, getattr(cause, "response", None):
            if (status := getattr(holder, "status_code", -1)) > 0:
                return status
    return None


def is_refusal(error: BaseException) -> bool:
    """Whether the service turned the request down for good, so that it had no effect."""
    status = http_status(error) or 0
    return 400 <= status < 500 and status not in _BUSY


def unless(statuses: Container[int], request: Callable[..., _Result], *args: Any) -> _Result | None:
    """The answer to a request, or ``None`` where it has one of these HTTP statuses."""
    try:
        return request(*args)
    except Exception as error:
        if (http_status(error) or 0) not in statuses:
            raise
        return None


def request_fault(error: Exception, token: str) -> BackendError:
    """The error of a request that was made with this token."""
    hint = "; check the saved account's API key" if http_status(error) == 401 else ""
    kind = TransientError if _is_transient(error) else PermanentError
    return kind(scrubbed(token, f"IBM Quantum: {type(error).__name__}: {error}") + hint)


def sign_in_fault(error: Exception, account: str | None) -> BackendError:
    """The error of signing in. The key is not known yet and cannot be taken out, so no reply's text is passed on."""
    if isinstance(error, AccountNotFoundError):
        return PermanentError(
            f"there is no saved IBM Quantum account{'' if account is None else f' named {account!r}'}. Save one with "
            "qiskit_ibm_runtime.QiskitRuntimeService.save_account, or use a snapshot such as 'ibm:fake_fez'"
        )
    if isinstance(error, IBMInputValueError):
        return PermanentError(error.message)
    cause = f"HTTP {status}" if (status := http_status(error)) else type(error).__name__
    if _is_transient(error):
        return TransientError(f"could not reach IBM Cloud ({cause})")
    return PermanentError(f"could not sign in to IBM Cloud ({cause}); check the saved account and its API key")


def scrubbed(token: str, text: str) -> str:
    """Text from the service or a proxy, without the token or any other credential that it may repeat."""
    return _CREDENTIAL.sub("<hidden>", text.replace(token, "<hidden>"))[:_MAX_MESSAGE]


def _is_transient(error: BaseException) -> bool:
    """Throttling, a server fault and a missing or garbled answer are transient."""
    if (status := http_status(error)) is not None:
        return status in _BUSY or status >= 500
    untrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error))
    return not untrusted and any(isinstance(cause, RequestException | RequestsApiError) for cause in _causes(error))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
