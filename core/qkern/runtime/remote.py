"""Talking to a queued device: retries, and submission that never makes a job twice."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from tenacity import Retrying, before_sleep_log, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from qkern.backend import BackendError, Counts, JobState, PermanentError, QueuedDevice, TransientError
from qkern.ir.arrays import Floats
from qkern.runtime.journal import Job, Journal

_ATTEMPTS = 25
_Result = TypeVar("_Result")
_log = logging.getLogger("qkern")


def check_counts(counts: Counts, circuits: int, bits: int, source: str) -> None:
    """Refuse counts that cannot belong to the job they came for."""
    if (len(counts), counts.num_bits) != (circuits, bits):
        raise PermanentError(
            f"{source} returned {len(counts)} circuits of {counts.num_bits} bits for a job of {circuits} of {bits}"
        )


class Remote:
    """Moves journalled jobs along on a device."""

    def __init__(self, device: QueuedDevice, journal: Journal) -> None:
        self.device = device
        self.journal = journal

    def submit(self, job: Job, program: Any, angles: Floats, *, maybe_sent: bool) -> None:
        """Give an intent its handle. After any attempt that may have arrived, look for the job before sending."""
        attempts = int(maybe_sent)

        def find_or_send() -> str:
            nonlocal attempts
            if attempts and (handle := self.device.find(job.key)):
                return handle
            attempts += 1
            return self.device.submit(program, angles, job.shots, job.key)

        try:
            handle = self.retried(find_or_send)
        except PermanentError as error:
            if attempts == 1 and not maybe_sent:
                self.journal.reject(job.key, str(error))
                raise
            raise PermanentError(
                f"{error}\nJob {job.key} may have reached the device, so the same call looks for it again; "
                "`qkern jobs` can cancel it."
            ) from None
        self.journal.set_handle(job.key, handle)

    def resume(self, job: Job) -> None:
        """Finish submitting an intent that an earlier run left."""
        template, measured, angles = self.journal.submission(job)
        if handle := self.retried(lambda: self.device.find(job.key)):
            self.journal.set_handle(job.key, handle)
        else:
            self.submit(job, self.device.compile(template, measured), angles, maybe_sent=True)

    def poll(self, job: Job) -> bool:
        """Record the job's end if it has come, and say whether it has."""
        status = self.retried(lambda: self.device.poll(str(job.handle)))
        if status.state is JobState.PENDING:
            return False
        if status.counts is not None:
            bits = sum(len(region.readout) for region in self.journal.regions(job.layout))
            check_counts(status.counts, job.circuits, bits, self.device.name)
        self.journal.end(job.key, status)
        return True

    def retried(self, action: Callable[[], _Result]) -> _Result:
        """Run ``action`` until it gives a result or a permanent error, with jittered exponential backoff."""

        def classified() -> _Result:
            try:
                return action()
            except BackendError:
                raise
            except Exception as error:
                fault = self.device.classify(error)
            # Raised out here, so that the SDK's error, whose request may hold a credential, is not chained to it.
            raise fault

        pause = self.device.poll_seconds
        try:
            return Retrying(
                retry=retry_if_exception_type(TransientError),
                wait=wait_random_exponential(multiplier=pause / 5, max=12 * pause),
                stop=stop_after_attempt(_ATTEMPTS),
                before_sleep=before_sleep_log(_log, logging.INFO),
                reraise=True,
            )(classified)
        except TransientError as error:
            raise TransientError(f"{self.device.name} still failed after {_ATTEMPTS} attempts: {error}") from None
