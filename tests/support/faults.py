"""Seeded fault schedules, and the proof that the runner loses and repeats nothing under them.

A fake service (in memory, or an HTTP server on loopback) holds a ``Schedule`` and a ``Ledger``:

- for each request it asks ``schedule.request_fault()``, and misbehaves as told;
- for each job that it really creates (not for a repeat that it deduplicates) it calls ``ledger.created(key)`` with
  the job's tag or client token, and asks ``schedule.fate()`` and ``schedule.queue_polls()``;
- for each circuit whose counts it will hand out it calls ``ledger.executed(shots, all_zero_shots)``, once.

``prove(open_device, schedule, ledger, folder)`` then computes a small Gram matrix, killing the client around its
calls and starting it again, and checks the result against the ledger. ``Schedule(seed, rate=0)`` injects nothing.
"""

import random
import threading
from collections import Counter
from contextlib import ExitStack
from enum import Enum, auto
from unittest import mock

import numpy as np

from qkern import FidelityKernel
from qkern.backend import JobCancelledError
from qkern.feature_maps import ZZMap


class RequestFault(Enum):
    THROTTLE = auto()  # 429, nothing done
    ERROR_BEFORE = auto()  # 5xx, nothing done
    ERROR_AFTER = auto()  # the request takes effect, then 5xx
    DROP_BEFORE = auto()  # the connection closes, nothing done
    DROP_AFTER = auto()  # the request takes effect, then the connection closes


class Fate(Enum):
    DONE = auto()
    FAILED = auto()  # for a reason worth another try
    PARTIAL = auto()  # only some circuits give results
    CANCELLED = auto()


class Killed(BaseException):
    """Stands for the death of the client: nothing in qkern catches it."""


class Schedule:
    """Separate streams for requests, jobs and kills, so that the timing of polls does not change a job's fate."""

    def __init__(self, seed, rate=0.2):
        self.rate = rate
        self.injected = Counter()
        self._requests, self._jobs, self._kills = (random.Random(f"{seed} {name}") for name in range(3))
        self._lock = threading.Lock()

    def request_fault(self):
        return self._pick(self._requests, self.rate, list(RequestFault))

    def fate(self):
        return self._pick(self._jobs, self.rate, [Fate.FAILED, Fate.PARTIAL, Fate.CANCELLED]) or Fate.DONE

    def queue_polls(self):
        """How many polls find a new job still waiting."""
        return self._pick(self._jobs, 2 * self.rate, [1, 2, 5]) or 0

    def kill(self, stage):
        if self._pick(self._kills, self.rate / 3, [f"killed {stage}"]):
            raise Killed(stage)

    def _pick(self, stream, chance, options):
        with self._lock:
            choice = stream.choice(options) if stream.random() < chance else None
            self.injected[choice] += 1
            return choice


class Ledger:
    """What the service really did."""

    def __init__(self):
        self.jobs = Counter()
        self.shots = 0
        self.all_zero_shots = 0
        self._lock = threading.Lock()

    def created(self, key):
        with self._lock:
            self.jobs[key] += 1

    def executed(self, shots, all_zero_shots):
        with self._lock:
            self.shots += shots
            self.all_zero_shots += all_zero_shots


def _mortal(device, name, schedule):
    method = getattr(device, name)

    def call(*args):
        schedule.kill(f"before {name}")
        result = method(*args)
        schedule.kill(f"after {name}")
        return result

    return mock.patch.object(device, name, call)


def prove(open_device, schedule, ledger, folder, *, rows=4, shots=100, mitigated=False):
    """``open_device()`` gives the back end for each life of the client; keep its jobs and its pauses small.

    With ``mitigated``, the jobs also hold twirls and reference circuits.
    """
    X = np.random.default_rng(0).uniform(0, 1, (rows, 2))
    options = {"shots": shots, "pack": False, "journal": folder / "proof.qkj", "max_shots": 10**9}
    options |= {"twirl": mitigated, "mitigation": "auto" if mitigated else None}
    plan = FidelityKernel(ZZMap(reps=1), backend=open_device(), **options).plan(X) if mitigated else None
    for _ in range(200):
        device = open_device()
        kernel = FidelityKernel(ZZMap(reps=1), backend=device, **options)
        try:
            with ExitStack() as patches:
                for name in "submit", "find", "poll":
                    patches.enter_context(_mortal(device, name, schedule))
                estimate = kernel.estimate(X)
            break
        except (Killed, JobCancelledError):
            continue
    else:
        raise AssertionError("the client never finished")

    assert max(ledger.jobs.values()) == 1, "a job was submitted twice"
    assert kernel.plan(X).circuits == 0
    distinct = np.triu_indices(rows, 0 if device.target.noisy else 1)
    assert np.all(estimate.shots[distinct] == shots), "an entry was measured twice, or too little"
    if plan:
        assert min(plan.twirls - 1, plan.mitigation_shots) > 0
        # The references in a failed job need not be run again.
        assert plan.shots - plan.mitigation_shots < ledger.shots <= plan.shots, "shots were paid for twice"
        exact = FidelityKernel(ZZMap(reps=1))(X)
        assert abs(estimate.raw - exact).max() < 2.5 / shots**0.5, "counts were read under the wrong twirl"
        return
    assert estimate.shots[distinct].sum() == ledger.shots, "shots that the service ran were lost"
    assert round((estimate.values * estimate.shots)[distinct].sum()) == ledger.all_zero_shots, "counts were changed"
