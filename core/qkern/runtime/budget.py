"""Hard limits on shots, dollars and device time, kept in the journal so that they hold across copies and processes."""

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qkern.backend import Backend, BudgetError, QueuedDevice
from qkern.runtime.journal import Journal
from qkern.runtime.options import RunOptions
from qkern.runtime.plan import Plan
from qkern.runtime.remote import Remote

_UNITS = {"max_shots": "shots", "max_cost": "dollars", "max_seconds": "seconds"}
_ROUND_OFF = 1e-9
_BILL_POLLS = 24
_MOST_CUTS = 25
_NO_ROOM = "max_seconds={:_} leaves no room for a job that runs slower than planned"


@dataclass(frozen=True)
class Budget:
    """The limits of ``options``, on what is submitted under ``account``. With none, only free back ends run."""

    options: RunOptions
    account: str | None
    backend: Backend
    journal: Journal

    def require(self, plan: Plan, whole: Plan | None = None, parts: Sequence[Plan] = ()) -> None:
        """Raise unless every limit has room for ``plan``.

        Args:
            whole: The plan that the error shows, if ``plan`` is one job of it.
            parts: The plans that add up to ``plan``, if it is sent as several runs.
        """
        if not (plan.shots and (self.account or self.backend.target.paid)):
            return
        paid, device = self.backend.target.paid, self.backend.name or repr(self.backend)
        amounts = self._amounts(plan)
        seconds = (amounts["max_seconds"] or 0) + (0 if whole else self._reserve(parts or [plan]))
        whole = whole or plan
        if paid and not self.options.has_budget:
            raise self._refusal(f"{device} is a paid device and runs only under a budget", whole, _UNITS)
        self._await_bills(seconds)
        spent = self._spent()
        for name, needed in amounts.items():
            if (limit := getattr(self.options, name)) is None:
                continue
            if needed is None and paid:
                reason = f"{name} cannot be enforced, as {device} does not state what it bills in {_UNITS[name]}"
                raise self._refusal(f"{reason}; use another budget in its place", whole, _UNITS)
            if spent[name] + (needed or 0) - _ROUND_OFF > limit:
                used = f"{round(spent[name], 2):,} {_UNITS[name]}"
                raise self._refusal(f"the budget is {name}={limit:_} and {used} of it are spent", whole, [name])
        if seconds - _ROUND_OFF > self.seconds_left():
            raise self._refusal(_NO_ROOM.format(self.options.max_seconds), whole, ["max_seconds"])

    def require_together(self, plans: Sequence[Plan], queued: int) -> None:
        """Raise unless all the plans fit. ``queued`` jobs may yet give time back, so time is then checked later."""
        if (total := sum(plans, Plan())).qpu_seconds and queued:
            self.require(replace(total, qpu_seconds=0.0), total)
        else:
            self.require(total, parts=plans)

    def safe_seconds(self, plan: Plan) -> float:
        """A time limit under which ``plan`` still finishes if it takes longer than expected, by the device's margin."""
        return self.backend.target.time_margin * (self._amounts(plan)["max_seconds"] or 0)

    def time_allowance(self, job: Plan, rest: Plan, share_of_call: float) -> float:
        """The time limit of a ``job`` that is a part of ``rest``: its share of the budget, or ``safe_seconds`` if more.

        The call's other runs keep what is beyond the ``share_of_call`` of this one. A job that reaches its limit is
        stopped and still billed, so one that cannot have a safe limit is refused.
        """
        safe, left = self.safe_seconds(job), self.seconds_left()
        if safe - _ROUND_OFF > left:
            raise self._refusal(_NO_ROOM.format(self.options.max_seconds), rest, ["max_seconds"])
        share = left * share_of_call * (job.qpu_seconds or 1) / (rest.qpu_seconds or 1)
        return min(left, max(safe, share), safe + 2 * (job.qpu_seconds or 0) + 60)

    def shortened_shots(self, job: Plan, rest: Plan) -> int | None:
        """The shots to cut a ``job`` down to, if the budget holds the ``rest`` but no safe limit for the whole job."""
        target, safe = self.backend.target, self.safe_seconds(job)
        if target.time_margin == 1 or not job.qpu_seconds:
            return None
        self._await_bills(safe)
        left, overhead = self.seconds_left() + _ROUND_OFF, target.seconds_per_job
        if not self.safe_seconds(rest) / target.time_margin + overhead <= left < safe:
            return None
        planned = math.floor(job.qpu_seconds * left / safe)  # a job's time is rounded up to whole seconds
        shots = int(job.shots * (planned - overhead) / (job.qpu_seconds - overhead))
        return shots if shots >= max(target.limits.min_shots, target.limits.min_shots_per_job) else None

    def seconds_left(self) -> float:
        limit = self.options.max_seconds
        return math.inf if limit is None else limit - self._spent()["max_seconds"]

    def _reserve(self, plans: Sequence[Plan]) -> float:
        """The seconds beyond the plans' own that let the last job of each, too, have a safe time limit.

        Each cut sends a part of such a job ahead. That leaves less to make room for, and costs a further job's
        overhead. The jobs can use the same room in turn, so each is cut until it needs no more than the longest.
        """
        if not (limits := [self.safe_seconds(plan) / plan.jobs for plan in plans if plan.qpu_seconds and plan.jobs]):
            return 0.0
        target = self.backend.target
        rooms = np.outer(limits, (1 - 1 / target.time_margin) ** np.arange(1, _MOST_CUTS + 1))  # [plan, cuts]
        return float(min(room + np.sum(rooms > room) * (target.seconds_per_job + 1) for room in rooms.max(axis=0)))

    def _await_bills(self, seconds: float) -> None:
        """A job counts for its whole time limit until it is billed, so ask for bills while ``seconds`` do not fit."""
        device, journal = self.backend, self.journal
        if not isinstance(device, QueuedDevice):
            return
        for attempt in range(_BILL_POLLS):
            if seconds <= self.seconds_left() or not (jobs := journal.unbilled(self.account, device.name)):
                return
            time.sleep(device.poll_seconds if attempt else 0)
            for job in jobs:
                Remote(device, journal).fetch_bill(job)

    def _spent(self) -> dict[str, float]:
        return dict(zip(_UNITS, self.journal.spent(self.account), strict=True))

    def _amounts(self, plan: Plan) -> dict[str, float | None]:
        """What a plan takes of each budget. Its time is scaled up if earlier jobs took longer than their plans."""
        seconds = plan.qpu_seconds and plan.qpu_seconds * self.journal.slowdown(self.account)
        return dict(zip(_UNITS, (plan.shots, plan.price, seconds), strict=True))

    def _refusal(self, reason: str, plan: Plan, names: Collection[str]) -> BudgetError:
        """The error for a plan that is not allowed, with the settings that would allow it."""
        spent, amounts, advice = self._spent(), self._amounts(plan), ""
        if amounts["max_seconds"] and "max_seconds" in names and (margin := self.backend.target.time_margin) > 1:
            amounts["max_seconds"] = self.safe_seconds(plan)
            advice = (
                f" That max_seconds is {margin:g} times the expected time, because a job that reaches its time limit "
                "is stopped and still billed. Only the time that is used is billed."
            )
        totals = {name: spent[name] + amount for name in names if (amount := amounts[name]) is not None}
        rounded = {n: total if n == "max_shots" else math.ceil(100 * total - 1e-7) / 100 for n, total in totals.items()}
        settings = " or ".join(
            f"{name}={total:_} (--{name.replace('_', '-')} {total} on the command line)"
            for name, total in rounded.items()
        )
        error = BudgetError(
            f"{reason}. Still to run:\n{plan}\nTo allow it, add {settings}, and more for any later call, "
            f"such as predict.{advice}"
        )
        error.plan = plan
        return error
