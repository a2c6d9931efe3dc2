"""The one retry policy for requests to remote devices."""

import logging
from collections.abc import Callable
from typing import TypeVar

from tenacity import Retrying, before_sleep_log, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from qkern.backend.contract import QueuedDevice
from qkern.errors import BackendError, TransientError

_Result = TypeVar("_Result")


def retried(device: QueuedDevice, action: Callable[[], _Result], attempts: int = 25) -> _Result:
    """Run ``action`` until it gives a result or a permanent error, with jittered exponential backoff."""

    def classified() -> _Result:
        try:
            return action()
        except BackendError:
            raise
        except Exception as error:
            fault = device.classify(error)
        # Raised out here, so that the SDK's error, whose request may hold a credential, is not chained to it.
        raise fault

    try:
        return Retrying(
            retry=retry_if_exception_type(TransientError),
            wait=wait_random_exponential(multiplier=device.poll_seconds / 5, max=12 * device.poll_seconds),
            stop=stop_after_attempt(attempts),
            before_sleep=before_sleep_log(logging.getLogger("qkern"), logging.INFO),
            reraise=True,
        )(classified)
    except TransientError as error:
        raise TransientError(f"{device.name or 'the device'} still failed after {attempts} attempts: {error}") from None
