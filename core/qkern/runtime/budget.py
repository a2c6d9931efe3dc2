"""The hard limit on shots, kept in the journal so that it holds across copies and processes."""

from dataclasses import dataclass

from qkern.backend import BudgetError
from qkern.runtime.journal import Journal
from qkern.runtime.plan import Plan


@dataclass(frozen=True)
class Budget:
    """At most ``max_shots`` may be submitted under ``account``. With no limit, only free back ends run."""

    max_shots: int | None
    account: str | None
    paid_device: str | None

    def allows(self, shots: int, journal: Journal) -> bool:
        if self.max_shots is None:
            return not (shots and self.paid_device)
        return not shots or self._spent(journal) + shots <= self.max_shots

    def refusal(self, plan: Plan, journal: Journal) -> BudgetError:
        """The error for a plan that is not allowed, with the line that would allow it."""
        spent = self._spent(journal)
        reason = (
            f"{self.paid_device} is a paid device and runs only under a budget"
            if self.max_shots is None
            else f"the budget is max_shots={self.max_shots:_} and {spent:,} shots of it are spent"
        )
        total = spent + plan.shots
        return BudgetError(
            f"{reason}. Still to run:\n{plan}\nTo allow it, add max_shots={total:_} (--max-shots {total} on the "
            "command line), and more for any later call, such as predict."
        )

    def _spent(self, journal: Journal) -> int:
        return journal.spent(self.account) if self.account else 0
