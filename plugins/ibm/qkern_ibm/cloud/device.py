"""A device of IBM Quantum Platform as a queue of jobs."""

import logging
import time
import warnings
from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, TypeVar

from qkern.backend import (
    BackendError,
    JobStatus,
    Limits,
    PermanentError,
    QueuedDevice,
    TransientError,
    UnknownBackendError,
)
from qkern.backend.retry import retried
from qkern.ir.arrays import Floats
from qkern_ibm.calibrated import Calibrated
from qkern_ibm.calibration import Calibration
from qkern_ibm.cloud.account import Account
from qkern_ibm.cloud.errors import http_status
from qkern_ibm.cloud.executor import PROGRAM_ID, job_inputs, job_status

_Result = TypeVar("_Result")
_log = logging.getLogger("qkern")

# A fifth of what IBM allows: a result takes a byte for each bit of each shot, and a failed job is lost whole.
_SHOTS_PER_JOB = 2_000_000
_SECONDS_PER_JOB = 7200  # IBM stops a job after three hours, and the estimate leaves out the gates
_OPENING_ATTEMPTS = 8
_SETTLING_POLLS = 6
_NO_RESULT = (400, 404, 409, 410)


class CloudDevice(Calibrated, QueuedDevice):
    """A real device, reached with an account that ``QiskitRuntimeService.save_account`` has saved.

    Args:
        device: A name such as ``ibm_fez``, or ``least_busy``.
        account: The name of the saved account; the default one when left out.
        instance: The name or CRN of the instance to charge; the account's own choice when left out.
        batch: Whether the jobs of one call go into a batch, where the plan allows it.
    """

    _least_busy: ClassVar[dict[str, str]] = {}
    """The device chosen for each instance. A process keeps to it, so that folds and predictions share one device."""

    def __init__(
        self,
        device: str,
        /,
        *,
        account: str | None = None,
        instance: str | None = None,
        batch: bool = True,
        **other: Any,
    ) -> None:
        if other:
            raise TypeError(
                f"{min(other)} is not an option of an IBM device; they are account, instance and batch. "
                "An API key is saved once, with qiskit_ibm_runtime.QiskitRuntimeService.save_account"
            )
        self.name, self._requested = f"ibm:{device}", device
        self._wants_batch, self._batch = batch, ""
        self._usage_checked = False
        self._settled_at: dict[str, float] = {}
        self._account = self._patiently(partial(Account, account, instance))
        self._instance, self.device_name = self._choose()
        self._client = self._account.clients[self._instance]
        configuration = self._patiently(partial(self._client.backend_configuration, self.device_name))
        properties = self._patiently(partial(self._client.backend_properties, self.device_name))
        if not properties:
            raise PermanentError(f"IBM has no calibration for {self.device_name}")
        self.calibration = Calibration.from_documents(configuration, properties, symmetric_readout=False)
        target = self.calibration.target(Limits(), paid=True)
        per_job = min(_SHOTS_PER_JOB, int(_SECONDS_PER_JOB / (target.seconds_per_shot or 1e-9)))
        per_circuit = min(per_job, configuration.get("max_shots") or per_job)
        self.target = replace(target, limits=Limits(shots_per_circuit=per_circuit, shots_per_job=per_job))

    def identity(self) -> object:
        # Neither the account nor the device that least_busy stands for today: paid results stay valid without them.
        return ["ibm", self._requested]

    def submit(self, program: Any, angles: Floats, shots: int, key: str) -> str:
        self._settled_at[key] = 0.0
        self._warn_if_out_of_time()
        inputs = job_inputs(program, angles, shots)
        if batch := self._open_batch():
            try:
                return self._post(inputs, key, batch)
            except Exception as error:
                if not 400 <= (http_status(error) or 0) < 500 or isinstance(self.classify(error), TransientError):
                    raise
            # Refused, so there is no job. The batch may have run out of time; the next job opens a new one.
            self.finish()
        return self._post(inputs, key, None)

    def find(self, key: str) -> str | None:
        def search(client: Any) -> str | None:
            jobs = client.jobs_get(limit=1, job_tags=[_tag(key)], descending=False)["jobs"]
            return str(jobs[0]["id"]) if jobs else None

        # A request that lost its reply may still be making its job, so an empty search counts only after a pause.
        settled_at = self._settled_at.setdefault(key, self._after_settling())
        pause = settled_at - time.monotonic()
        if (handle := self._account.ask_each(self._instance, search)) or pause <= 0:
            return handle
        time.sleep(pause)
        return self._account.ask_each(self._instance, search)

    def poll(self, handle: str) -> JobStatus:
        client, job = self._locate(handle)
        results = partial(_unless, _NO_RESULT, client.job_results, handle)
        return job_status(job["state"], results, self._account.scrubbed)

    def cancel(self, handle: str) -> None:
        client, _ = self._locate(handle)
        _unless([409], client.job_cancel, handle)

    def classify(self, error: Exception) -> BackendError:
        return error if isinstance(error, BackendError) else self._account.classify(error)

    def finish(self) -> None:
        """Close the batch to new jobs. Those already in it still run."""
        if batch := self._batch:
            self._batch = ""
            self._patiently(partial(self._client.close_session, batch))

    def _choose(self) -> tuple[str, str]:
        """The first of the preferred instances that has the device, and the device's name."""
        offered: set[str] = set()
        for crn in self._account.preferred:
            devices = self._patiently(partial(_unless, [403], self._account.clients[crn].list_backends)) or []
            offered.update(device["name"] for device in devices)
            if self._requested in offered:
                return crn, self._requested
            queues = {d["name"]: d["queue_length"] for d in devices if d["status"]["name"] == "online"}
            if self._requested == "least_busy" and queues:
                if self._least_busy.get(crn) not in queues:
                    self._least_busy[crn] = min(queues, key=queues.__getitem__)
                    _log.info("the least busy IBM device is %s", self._least_busy[crn])
                return crn, self._least_busy[crn]
        known = ", ".join(sorted(offered)) or "none"
        if self._requested == "least_busy":
            raise PermanentError(f"no IBM device is online; this account has {known}")
        raise UnknownBackendError(f"this IBM account has no device {self._requested!r}; it has {known}")

    def _open_batch(self) -> str:
        if self._wants_batch and not self._batch:
            try:
                self._batch = self._client.create_session(self.device_name, self._instance, None, "batch")["id"]
            except Exception as error:
                if isinstance(fault := self.classify(error), TransientError):
                    raise
                _log.info("sending single jobs, since a batch was refused: %s", fault)
                self._wants_batch = False
        return self._batch

    def _post(self, inputs: Any, key: str, batch: str | None) -> str:
        try:
            reply = self._client.program_run(
                PROGRAM_ID, self.device_name, inputs, None, None, batch, ["qkern", _tag(key)]
            )
            if not isinstance(reply, dict) or "id" not in reply:
                raise TransientError("IBM's reply to a submission names no job")
        except BaseException as error:
            if not 400 <= (http_status(error) or 0) < 500:
                self._settled_at[key] = self._after_settling()
            raise
        return str(reply["id"])

    def _after_settling(self) -> float:
        return time.monotonic() + _SETTLING_POLLS * self.poll_seconds

    def _locate(self, handle: str) -> tuple[Any, Any]:
        def lookup(client: Any) -> tuple[Any, Any] | None:
            job = _unless([404], client.job_get, handle)
            return None if job is None else (client, job)

        if found := self._account.ask_each(self._instance, lookup):
            return found
        raise PermanentError(f"this IBM account has no job {handle}; it was deleted, or belongs to another account")

    def _warn_if_out_of_time(self) -> None:
        if not self._usage_checked and (_unless([403], self._client.cloud_usage) or {}).get("usage_limit_reached"):
            warnings.warn("this IBM instance has used up its QPU time; jobs will wait until it has more", stacklevel=2)
        self._usage_checked = True

    def _patiently(self, action: Callable[[], _Result]) -> _Result:
        """Retries for the requests that the runner does not drive: opening the device and closing a batch."""
        return retried(self, action, _OPENING_ATTEMPTS)


def _tag(key: str) -> str:
    return f"qkern-{key}"


def _unless(statuses: Container[int], request: Callable[..., _Result], *args: Any) -> _Result | None:
    """The answer to a request, or ``None`` where it has one of these HTTP statuses."""
    try:
        return request(*args)
    except Exception as error:
        if (http_status(error) or 0) not in statuses:
            raise
        return None
