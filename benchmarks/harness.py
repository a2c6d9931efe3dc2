"""What the suites share. A suite is a module in ``suites/`` whose ``rows()`` yields one ``Row`` per measurement.

A suite imports its peers inside ``rows``, times qkern and the peer in the same run, and checks that they agree.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One comparison, in which less is better: ``ratio`` is how many times less qkern needs than the peer.

    A figure with no peer leaves ``peer`` and ``theirs`` out, and may set the bound ``at_most`` on ``ours``.
    """

    job: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    unit: str = "s"
    must: float | None = 2.0
    """The least acceptable ratio; ``None`` for a row that only informs."""
    at_most: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float | None:
        return None if self.theirs is None else self.theirs / max(self.ours, 1e-300)

    @property
    def met(self) -> bool:
        if self.at_most is not None and self.ours > self.at_most:
            return False
        return self.ratio is None or self.must is None or self.ratio >= self.must


def best_time(action: Callable[[], object], *, seconds: float = 0.5, warm_up: bool = True) -> float:
    """The shortest of the runs that fit in ``seconds``, and at least one. Skip the warm-up only for slow peers."""
    if warm_up:
        action()
    times: list[float] = []
    while not times or (sum(times) < seconds and len(times) < 200):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def times_in_turn(*actions: Callable[[], object], rounds: int = 5) -> list[float]:
    """The shortest time of each action. They take turns, so that a slow spell of the machine affects all alike."""
    times = [[best_time(action, seconds=0, warm_up=False) for action in actions] for _ in range(rounds)]
    return [min(own) for own in zip(*times, strict=True)]
