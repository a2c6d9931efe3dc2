"""Hard limits on shots, dollars and device time, kept in the journal so that they hold across copies and processes."""

import math
from dataclasses import dataclass

from qkern.backend import Backend, BudgetError
from qkern.runtime.journal import Journal
from qkern.runtime.options import RunOptions
from qkern.runtime.plan import Plan

_UNITS = {"max_shots": "shots", "max_cost": "dollars", "max_seconds": "seconds"}
_ROUND_OFF = 1e-9


@dataclass(frozen=True)
class Budget:
    """The limits of ``options``, on what is submitted under ``account``. With none, only free back ends run."""

    options: RunOptions
    account: str | None
    backend: Backend

    def require(self, plan: Plan, journal: Journal, whole: Plan | None = None) -> None:
        """Raise unless every limit has room for ``plan``. The error shows ``whole``, of which it may be a part."""
        if not plan.shots:
            return
        paid, device = self.backend.target.paid, self.backend.name or repr(self.backend)
        spent, whole = self._spent(journal), whole or plan
        if paid and not self.options.has_budget:
            raise _refusal(f"{device} is a paid device and runs only under a budget", whole, spent, list(_UNITS))
        for name, needed in _amounts(plan).items():
            if (limit := getattr(self.options, name)) is None:
                continue
            if needed is None and paid:
                reason = f"{name} cannot be enforced, as {device} does not state what it bills in {_UNITS[name]}"
                raise _refusal(f"{reason}; use another budget in its place", whole, spent, list(_UNITS))
            if spent[name] + (needed or 0) > limit + _ROUND_OFF:
                used = f"{round(spent[name], 2):,} {_UNITS[name]}"
                raise _refusal(f"the budget is {name}={limit:_} and {used} of it are spent", whole, spent, [name])

    def time_allowance(self, seconds: float, rest: Plan, journal: Journal) -> float:
        """The most device time to allow for work of an estimated ``seconds``, which is a part of ``rest``.

        A job that overruns is stopped, so it gets a margin, but no more than its share of what the budget leaves.
        """
        share = self.seconds_left(journal) * seconds / (rest.qpu_seconds or seconds)
        return min(3 * seconds + 60, max(seconds, share))

    def seconds_left(self, journal: Journal) -> float:
        limit = self.options.max_seconds
        return math.inf if limit is None else limit - self._spent(journal)["max_seconds"]

    def _spent(self, journal: Journal) -> dict[str, float]:
        return dict(zip(_UNITS, journal.spent(self.account) if self.account else (0, 0, 0), strict=True))


def _amounts(plan: Plan) -> dict[str, float | None]:
    return dict(zip(_UNITS, (plan.shots, plan.price, plan.qpu_seconds), strict=True))


def _refusal(reason: str, plan: Plan, spent: dict[str, float], names: list[str]) -> BudgetError:
    """The error for a plan that is not allowed, with the settings that would allow it."""
    totals = {name: spent[name] + amount for name, amount in _amounts(plan).items() if amount is not None}
    rounded = {n: total if n == "max_shots" else math.ceil(100 * total - 1e-7) / 100 for n, total in totals.items()}
    settings = " or ".join(
        f"{name}={total:_} (--{name.replace('_', '-')} {total} on the command line)"
        for name, total in rounded.items()
        if name in names
    )
    return BudgetError(
        f"{reason}. Still to run:\n{plan}\nTo allow it, add {settings}, and more for any later call, such as predict."
    )
