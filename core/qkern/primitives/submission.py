"""Sending the jobs of a call without waiting for them.

A call is run until it would wait for a device's queue, and is stopped there. Its jobs are then sent and collected
apart from it. Once the journal holds their counts, the call is run again and finds them.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from qkern.backend import BackendError, JobCancelledError, JobState, QueuedDevice, TransientError
from qkern.primitives.acquisition import Acquisition, collect, complete, interceptor, require_all, send
from qkern.runtime.hashing import array_digest


class _NeedsDevice(BaseException):
    """Stops a call as Ctrl-C would, so that code which tolerates errors, such as a grid search, lets it through."""


class Submission:
    """The handle of work that has been sent to a device. ``submit`` returns one.

    ``Submission(call)`` submits any function of no arguments that runs circuits, such as ``lambda: model.fit(X, y)``.
    The function is called again when its counts have arrived. A back end that has no queue does the work at once.

    Args:
        calls: Functions whose jobs are sent together.
        combine: Makes the result from the list of theirs. By default it takes the first.
        wait: Whether to return only when the work is done.
    """

    def __init__(
        self, *calls: Callable[[], Any], combine: Callable[[list[Any]], Any] = lambda each: each[0], wait: bool = False
    ) -> None:
        self._unfinished, self._combine, self._waits = dict(enumerate(calls)), combine, wait
        self._results: list[Any] = [None] * len(calls)
        self._round: dict[int, list[Acquisition[Any]]] = {}
        """The acquisitions that are awaited, by the session whose budget and device they share."""
        self._first_requests: dict[int, str] = {}
        self._error: BackendError | None = None
        if wait:
            self.result()
        elif reasons := self._advance():
            warnings.warn(
                f"this work needs a further round of jobs, because {' and '.join(sorted(reasons))}. Asking for its "
                "status or its result sends that round, and so does repeating the call",
                stacklevel=2,
            )

    @property
    def is_done(self) -> bool:
        """Whether the result is at hand. Unlike ``status``, it asks no device."""
        return not self._unfinished

    def status(self) -> JobState:
        """``pending``, ``done``, ``failed`` or ``cancelled``. It fetches what has ended, and sends what is then due."""
        if self._error is None:
            try:
                self._advance()
            except TransientError:
                raise
            except BackendError as error:
                self._error = error
        if self._error:
            return JobState.CANCELLED if isinstance(self._error, JobCancelledError) else JobState.FAILED
        return JobState.DONE if self.is_done else JobState.PENDING

    def result(self) -> Any:
        """Wait for the jobs, and return what the blocking call returns, or raise what it raises."""
        if self._error:
            raise self._error
        while self._unfinished:
            for acquisitions in self._round.values():
                complete(acquisitions)
            self._run_calls()
        return self._combine(self._results)

    def cancel(self) -> None:
        """Cancel the jobs that have not ended, and send no more. The journal keeps the counts that have arrived."""
        for each in self._awaited():
            with each.executor.sending():
                each.runner.cancel(only_own=False)
            each.coverage.refresh()
            if not each.is_covered:
                self._error = JobCancelledError("the submission was cancelled; submit it again to run what is missing")

    def _awaited(self) -> list[Acquisition[Any]]:
        return [each for acquisitions in self._round.values() for each in acquisitions]

    def _advance(self) -> set[str]:
        """Collect and send without waiting. Returns the reasons, if any, why the jobs now queued are not the last."""
        while self._unfinished:
            reasons = self._run_calls() if (is_new := not self._round) else set()
            for acquisitions in self._round.values():
                with acquisitions[0].executor.sending():
                    if not is_new:
                        collect(acquisitions)
                    elif len(acquisitions) > 1:
                        require_all(acquisitions)
                    send(acquisitions)
            if any(each.coverage.open for each in self._awaited()):
                if any(each.share_sent < 1 for each in self._awaited()):
                    reasons.add("the device's queue or the time budget has no room for all of them yet")
                return reasons
            self._round = {}
        return set()

    def _run_calls(self) -> set[str]:
        """Run each unfinished call until it ends or needs a device. Returns the reasons that ``in_rounds`` gave."""
        self._round, reasons = {}, set[str]()
        for number, call in list(self._unfinished.items()):
            token = interceptor.set(partial(self._stop_at_queue, number, []))
            try:
                self._results[number] = call()
                del self._unfinished[number]
            except _NeedsDevice as stop:
                reasons.update(getattr(stop, "__notes__", ()))
            finally:
                interceptor.reset(token)
        return reasons

    def _stop_at_queue(self, number: int, requests: list[str], acquisitions: Sequence[Acquisition[Any]]) -> None:
        """``requests`` names what the call ``number`` has asked of devices since it was last started."""
        executor = acquisitions[0].executor
        if not isinstance(executor.backend, QueuedDevice):
            return
        if executor.journal_path is None and not self._waits:
            raise ValueError("submitted jobs are found again through the journal, so submit takes no journal=False")
        requests += [each.coverage.experiment.name + array_digest(each.request.hashes) for each in acquisitions]
        with executor.sending():
            collect(acquisitions)
        pending = [each for each in acquisitions if not each.is_covered]
        needs_device = any(each.coverage.open or each.plan().shots for each in pending)
        if pending and not needs_device:
            with executor.sending():  # the plans may have counted jobs that another process has just sent
                collect(pending)
        if needs_device or any(each.coverage.open for each in pending):
            if self._first_requests.setdefault(number, requests[-1]) not in requests:
                raise ValueError("the submitted call needs other circuits each time that it runs; fix its random_state")
            require_all(pending)  # here, so that the call can add its predictions to a refusal
            self._round.setdefault(id(executor.session), []).extend(pending)
            raise _NeedsDevice


@contextmanager
def in_rounds(reason: str) -> Iterator[None]:
    """Marks work that sends further jobs after the first have ended, so that a submission of it can say why."""
    try:
        yield
    except _NeedsDevice as stop:
        stop.add_note(reason)
        raise
