"""Moving journalled jobs along on a queued device, without ever making one twice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from qkern.backend import Counts, JobState, JobStatus, PermanentError, QueuedDevice
from qkern.backend.retry import retried
from qkern.runtime.journal import Job, Journal, JournalError


def check_counts(counts: Counts, circuits: int, bits: int, source: str) -> None:
    """Refuse counts that cannot belong to the job they came for."""
    if (len(counts), counts.num_bits) != (circuits, bits):
        raise PermanentError(
            f"{source} returned {len(counts)} circuits of {counts.num_bits} bits for a job of {circuits} of {bits}"
        )


class Remote:
    """A device and the journal that records its jobs."""

    def __init__(self, device: QueuedDevice, journal: Journal) -> None:
        self.device = device
        self.journal = journal

    def submit(self, job: Job, send: Callable[[], str], *, maybe_sent: bool = False) -> None:
        """Give an intent its handle. After any attempt that may have arrived, look for the job before sending."""
        attempts = int(maybe_sent)

        def find_or_send() -> str:
            nonlocal attempts
            if attempts and (handle := self.device.find(job.key)):
                return handle
            attempts += 1
            return send()

        try:
            handle = retried(self.device, find_or_send)
        except PermanentError as error:
            if attempts == 1 and not maybe_sent:
                self.journal.reject(job, str(error))
                raise
            raise PermanentError(
                f"{error}\nJob {job.key} may have reached the device, so the same call looks for it again; "
                "`qkern jobs` can cancel it."
            ) from None
        self.journal.set_handle(job.key, handle)

    def resume(self, job: Job) -> None:
        """Settle an intent that an earlier run left."""
        device = self.device
        if device.ignores_repeated_keys:
            program, angles = self.journal.program(job.layout), self.journal.angles(job)
            if program is None or angles is None:
                raise JournalError(f"{self.journal.path} is damaged: job {job.key} has no circuit")
            compiled = partial(device.compile, program.template, program.measured)
            self.submit(job, lambda: device.submit(compiled(), angles, job.shots, job.key), maybe_sent=True)
        elif handle := retried(device, partial(device.find, job.key)):
            self.journal.set_handle(job.key, handle)
        else:  # its work is planned afresh, for the device as it is now
            self.journal.reject(job, "it never reached the device")

    def cancel(self, job: Job) -> None:
        """Ask the device to drop an open job, and keep whatever it has finished."""
        handle = job.handle or retried(self.device, partial(self.device.find, job.key))
        if handle is None:
            self.journal.end(job, JobStatus(JobState.CANCELLED, message="cancelled before it had a handle"))
            return
        if job.handle is None:
            self.journal.set_handle(job.key, handle)
        retried(self.device, partial(self.device.cancel, handle))
        self.poll(self.journal.job(job.key))

    def fetch_bill(self, job: Job) -> None:
        """Record the device time of an ended job, if the service has reported it by now."""
        if (seconds := retried(self.device, partial(self.device.billed_seconds, str(job.handle)))) is not None:
            self.journal.set_bill(job.key, seconds)

    def poll(self, job: Job) -> JobStatus:
        """Ask the device about a job, and record its end if it has come."""
        status = retried(self.device, partial(self.device.poll, str(job.handle)))
        if status.state is JobState.PENDING:
            return status
        if status.counts is not None:
            regions = self.journal.regions(job.layout)
            check_counts(status.counts, job.circuits, len(regions) * len(regions[0].readout), self.device.name)
            status = replace(status, counts=status.counts.split(len(regions)))
        self.journal.end(job, status)
        return status
