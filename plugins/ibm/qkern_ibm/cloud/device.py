"""A device of IBM Quantum Platform as a queue of jobs."""

import logging
import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

from qkern.backend import BackendError, JobState, JobStatus, PermanentError, QueuedDevice, Target, TransientError
from qkern.backend.contract import EarlierJob
from qkern.backend.retry import retried
from qkern.errors import UnknownBackendError
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern_ibm.calibration import LONGEST_JOB_SECONDS, IBMCalibration, IBMDevice
from qkern_ibm.cloud.account import Account, working_qubits
from qkern_ibm.cloud.errors import http_status, is_refusal, request_fault, sign_in_fault, unless
from qkern_ibm.cloud.executor import PROGRAM_ID, job_inputs, job_status
from qkern_qiskit.device_gates import device_gates
from qkern_qiskit.native import native_circuit

_Result = TypeVar("_Result")
_log = logging.getLogger("qkern")

_USUAL_SHOTS = 1_000_000
_OPENING_ATTEMPTS = 8
_SETTLING_POLLS = 6
_DRY_RUN_POLLS = 12
_NO_RESULT = (400, 404, 409, 410)
_RESENT = "qkern-resent"
"""The tag of a job whose earlier submission got no clear reply, and so may have made a job that is not yet listed."""
_STATES_BY_PROGRESS = ("COMPLETED", "RUNNING", "QUEUED", "FAILED")


class CloudDevice(IBMDevice, QueuedDevice):
    """A real device, reached with an account that ``QiskitRuntimeService.save_account`` has saved.

    The account and the device are read when they are first needed. Collecting a job needs only the account, so it
    works after the device is retired.

    Args:
        device: A name such as ``ibm_fez``, or ``least_busy``.
        account: The name of the saved account; the default one when left out.
        instance: The name or CRN of the instance to charge; the account's own choice when left out.
        batch: Whether the jobs of one call go into a batch, where the plan allows it.
        dry_run: Whether each circuit first goes to IBM's mock of the device, where the account has one.
        use_fractional_gates: Whether to use ``rzz`` and ``rx``; by default, where the device has them.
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
        dry_run: bool = True,
        use_fractional_gates: bool | None = None,
        **other: Any,
    ) -> None:
        if other:
            raise TypeError(
                f"{min(other)} is not an option of an IBM device; they are account, instance, batch, dry_run and "
                "use_fractional_gates. An API key is saved once, with "
                "qiskit_ibm_runtime.QiskitRuntimeService.save_account"
            )
        self.name, self._requested = f"ibm:{device}", device
        self._account_name, self._instance = account, instance
        self._wants_batch, self._wants_dry_run, self._fractional = batch, dry_run, use_fractional_gates
        self._choice: tuple[str, str] | None = None
        self._width = 1
        self._batch = ""
        self._job_seconds: int | None = None
        self._usage_checked = False
        self._dry_run_passed: WeakSet[Any] = WeakSet()
        self._settled_at: dict[str, float] = {}  # by key, the time after which a job that is not listed does not exist
        self._unanswered: set[str] = set()  # the keys whose submission got no clear reply

    @property
    def noisy(self) -> bool:
        return True

    @property
    def device_name(self) -> str:
        """IBM's name for the device; for ``least_busy``, that of the one chosen."""
        return self._chosen()[1]

    @cached_property
    def calibration(self) -> IBMCalibration:  # type: ignore[override]
        configuration = self._with_retries(partial(self._client.backend_configuration, self.device_name))
        properties = self._with_retries(partial(self._client.backend_properties, self.device_name))
        if not properties:
            raise PermanentError(f"IBM has no calibration for {self.device_name}")
        return IBMCalibration.from_documents(
            configuration, properties, symmetric_readout=False, use_fractional_gates=self._fractional
        )

    @cached_property
    def target(self) -> Target:  # type: ignore[override]
        return self.calibration.target(paid=True)

    def identity(self) -> object:
        # Neither the account nor the device that least_busy stands for today: paid results stay valid without them.
        return ["ibm", self._requested, *([] if self._fractional is None else [{"fractional": self._fractional}])]

    def identity_for(self, earlier: Callable[[object], list[EarlierJob]]) -> object:
        # Journals up to format 2 have all settings of use_fractional_gates under one identity, and it in each job.
        shared = ["ibm", self._requested]
        jobs = [] if self._fractional is None else earlier(shared)
        began_there = any(job.options.get("use_fractional_gates") == self._fractional for job in jobs)
        return shared if began_there else self.identity()

    def compile(self, template: Template, measured: tuple[int, ...]) -> Any:
        width = self._checked_width(template, measured)
        return native_circuit(device_gates(template, self.calibration), width, measured, self.calibration.timing.dt)

    def expect_qubits(self, count: int) -> None:
        self._width = max(self._width, count)

    def select(self, shots: int, earlier: str | None) -> None:
        if self._requested != "least_busy" or earlier is None:
            if self._choice is None or (self._requested == "least_busy" and working_qubits(self.target) < self._width):
                self._choose(shots)
            return
        try:
            name = self._with_retries(partial(self._locate, earlier))[1][0]["backend"]
            choice = self._account.instance_with(name), name
        except (PermanentError, UnknownBackendError) as error:
            raise PermanentError(
                f"this work must go on where it began, but {error}. To start afresh on another device, use a new trial"
            ) from None
        self._move_to(choice)

    def allow_seconds(self, job: float, run: float) -> None:
        # A batch's own limit is on wall-clock time, so it cannot hold ``run``. IBM takes 0 for no limit.
        self._job_seconds = None if math.isinf(job) else max(1, min(int(job), LONGEST_JOB_SECONDS))

    def submit(self, program: Any, angles: Floats, shots: int, key: str) -> str:
        self._settled_at[key] = 0.0
        self._warn_if_out_of_time()
        if self._wants_dry_run and program not in self._dry_run_passed:
            self._dry_run(job_inputs(program, angles[:1], 1))
            self._dry_run_passed.add(program)
        inputs = job_inputs(program, angles, shots)
        # A batch closes by itself when its time is up, and then answers 409. A refused request has made no job.
        for _ in range(2):
            if not (batch := self._open_batch()):
                break
            try:
                return self._post(inputs, key, batch)
            except Exception as error:
                if not is_refusal(error):
                    raise
                closed = http_status(error) == 409
            if not closed:
                self.finish()
                break
            self._batch = ""
        return self._post(inputs, key, None)

    def find(self, key: str) -> str | None:
        def search(client: Any) -> str | None:
            jobs = client.jobs_get(limit=1, job_tags=[_tag(key)], descending=False)["jobs"]
            return str(jobs[0]["id"]) if jobs else None

        # A request that lost its reply may still be making its job, so an empty search counts only after a pause.
        settled_at = self._settled_at.setdefault(key, self._after_settling())
        pause = settled_at - time.monotonic()
        if (handle := self._ask_instances(search)) or pause <= 0:
            return handle
        time.sleep(pause)
        return self._ask_instances(search)

    def poll(self, handle: str) -> JobStatus:
        client, copies = self._locate(handle)
        job, *duplicates = copies
        for duplicate in duplicates:
            if _state(duplicate) in ("RUNNING", "QUEUED"):
                unless([409], client.job_cancel, duplicate["id"])
        results = partial(unless, _NO_RESULT, client.job_results, job["id"])
        status = job_status(job["state"], results, self._account.token)
        if status.state is JobState.PENDING:
            return status
        if status.counts is None and not (status.retry or status.split) and _batch_timed_out(client, job):
            status = replace(status, state=JobState.FAILED, retry=True)
        seconds = _total_bill(client, copies)
        return replace(status, seconds=seconds, bill_pending=seconds is None)

    def billed_seconds(self, handle: str) -> float | None:
        try:
            return _total_bill(*self._locate(handle))
        except PermanentError:  # a deleted job keeps counting for its time limit
            return None

    def cancel(self, handle: str) -> None:
        client, copies = self._locate(handle)
        for copy in copies:
            unless([409], client.job_cancel, copy["id"])

    def classify(self, error: Exception) -> BackendError:
        if isinstance(error, BackendError):
            return error
        signed_in = "_account" in vars(self)
        return request_fault(error, self._account.token) if signed_in else sign_in_fault(error, self._account_name)

    def finish(self) -> None:
        """Close the batch to new jobs. Those already in it still run."""
        if batch := self._batch:
            self._batch = ""
            self._with_retries(partial(self._client.close_session, batch))

    @cached_property
    def _account(self) -> Account:
        return self._with_retries(partial(Account, self._account_name, self._instance, self._with_retries))

    @property
    def _client(self) -> Any:
        return self._account.clients[self._chosen()[0]]

    def _chosen(self) -> tuple[str, str]:
        """The instance to charge and the device's name, chosen on first use."""
        return self._choice or self._choose(_USUAL_SHOTS)

    def _choose(self, shots: int) -> tuple[str, str]:
        if self._requested != "least_busy":
            self._choice = self._account.instance_with(self._requested), self._requested
            return self._choice
        choice = self._account.quickest_device(shots, self._width, self._least_busy)
        _log.info("the IBM device that should finish first is %s", choice[1])
        return self._move_to(choice)

    def _move_to(self, choice: tuple[str, str]) -> tuple[str, str]:
        """Let ``least_busy`` stand for this instance and device from now on."""
        if self._choice not in (None, choice):
            self.finish()
            for stale in "calibration", "target":
                vars(self).pop(stale, None)
        self._choice, self._least_busy[choice[0]] = choice, choice[1]
        return choice

    def _ask_instances(self, question: Callable[[Any], _Result | None]) -> _Result | None:
        return self._account.ask_each(self._choice[0] if self._choice else None, question)

    def _dry_run(self, inputs: Any) -> None:
        """Do what the SDK's ``dry_run=True`` does: send the job to the device's mock, which takes no QPU time.

        Only a job that the mock runs and fails stops the work. Access to mocks may be restricted, and they may be slow.
        """
        mock = "mock_" + self.device_name.partition("_")[2]
        listed = unless([400, 403], partial(self._client.list_backends, include_mocks=True)) or []
        if all(device["name"] != mock for device in listed):
            self._wants_dry_run = False
            return
        send = partial(self._client.program_run, PROGRAM_ID, mock, inputs, None, None, None, ["qkern-dry-run"])
        if not (reply := unless([400, 403, 404, 409], send)):
            return
        for _ in range(_DRY_RUN_POLLS):
            status = job_status(self._client.job_get(reply["id"])["state"], None, self._account.token)
            if status.state is JobState.FAILED and not (status.retry or status.split):
                raise PermanentError(f"IBM's dry run refused the circuit, so it was not sent: {status.message}")
            if status.state is not JobState.PENDING:
                return
            time.sleep(self.poll_seconds)

    def _open_batch(self) -> str:
        if self._wants_batch and not self._batch:
            instance, name = self._chosen()
            try:
                self._batch = str(self._client.create_session(name, instance, None, "batch")["id"])
            except Exception as error:
                if isinstance(fault := self.classify(error), TransientError):
                    raise
                _log.info("sending single jobs, since a batch was refused: %s", fault)
                self._wants_batch = False
        return self._batch

    def _post(self, inputs: Any, key: str, batch: str | None) -> str:
        tags = ["qkern", *[_RESENT] * (key in self._unanswered), _tag(key)]
        try:
            reply = self._client.program_run(
                PROGRAM_ID, self.device_name, inputs, None, None, batch, tags, self._job_seconds
            )
            if not isinstance(reply, dict) or "id" not in reply:
                raise TransientError("IBM's reply to a submission names no job")
        except BaseException as error:
            if not 400 <= (http_status(error) or 0) < 500:
                self._settled_at[key] = self._after_settling()
                self._unanswered.add(key)
            raise
        return str(reply["id"])

    def _after_settling(self) -> float:
        return time.monotonic() + _SETTLING_POLLS * self.poll_seconds

    def _locate(self, handle: str) -> tuple[Any, list[Mapping[str, Any]]]:
        """The client of the instance that has a job, and the job's ``_copies``."""

        def lookup(client: Any) -> tuple[Any, Any] | None:
            job = unless([404], client.job_get, handle)
            return None if job is None else (client, job)

        if found := self._ask_instances(lookup):
            return found[0], _copies(*found)
        raise PermanentError(f"this IBM account has no job {handle}; it was deleted, or belongs to another account")

    def _warn_if_out_of_time(self) -> None:
        if not self._usage_checked and (unless([403], self._client.cloud_usage) or {}).get("usage_limit_reached"):
            warnings.warn("this IBM instance has used up its QPU time; jobs will wait until it has more", stacklevel=2)
        self._usage_checked = True

    def _with_retries(self, action: Callable[[], _Result]) -> _Result:
        """For the requests that the runner does not retry: reading the device and closing a batch."""
        return retried(self, action, _OPENING_ATTEMPTS)


def _tag(key: str) -> str:
    return f"qkern-{key}"


def _copies(client: Any, job: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A job and any others that were made for its key. The one to keep is first: the most advanced, then the oldest."""
    tags = job.get("tags") or ()
    if _RESENT not in tags:
        return [job]
    listed = client.jobs_get(job_tags=[tag for tag in tags if tag != _RESENT], descending=False)["jobs"]
    copies = [*(client.job_get(other["id"]) for other in listed if other["id"] != job["id"]), job]
    return sorted(copies, key=lambda copy: (*_STATES_BY_PROGRESS, _state(copy)).index(_state(copy)))


def _state(job: Mapping[str, Any]) -> str:
    return str(job["state"]["status"]).upper()


def _total_bill(client: Any, copies: list[Mapping[str, Any]]) -> float | None:
    """The QPU seconds of a job and its copies, once IBM has finished counting all of them."""
    metrics = [unless([403, *_NO_RESULT], client.job_metadata, copy["id"]) or {} for copy in copies]
    usages = [each.get("usage") or {} for each in metrics]
    bills = [None if u.get("status", "pending") == "pending" else u.get("qpu_charge_time_seconds") for u in usages]
    return None if None in bills else sum(filter(None, bills))


def _batch_timed_out(client: Any, job: Mapping[str, Any]) -> bool:
    """Whether the job's batch ran out of time, at which IBM cancels the jobs that still wait in it."""
    batch = job.get("session_id") and unless([403, 404], client.session_details, job["session_id"])
    if not batch or not all(batch.get(field) for field in ("started_at", "closed_at", "max_ttl")):
        return False
    lasted = datetime.fromisoformat(batch["closed_at"]) - datetime.fromisoformat(batch["started_at"])
    return bool(lasted.total_seconds() >= batch["max_ttl"] - 1)
