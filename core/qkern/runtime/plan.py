"""How missing shots are cut into jobs, and what that comes to."""

from collections import Counter
from dataclasses import dataclass, fields

import numpy as np

from qkern.backend import Limits, Target
from qkern.ir.arrays import Ints
from qkern.runtime.request import Request

_COUNTS_BYTES_PER_JOB = 1 << 28


@dataclass(frozen=True)
class Plan:
    """What a call would run."""

    entries: int = 0
    """The distinct quantities that the call needs, reused ones included."""
    circuits: int = 0
    shots: int = 0
    """The shots of all circuits together."""
    jobs: int = 0
    two_qubit_gates: int = 0
    """For one entry, as compiled."""
    entries_per_circuit: int = 1
    reused_entries: int = 0
    """The entries that are already measured or queued."""
    price: float | None = None
    """In US dollars, where the device states its prices."""
    qpu_seconds: float | None = None

    def __str__(self) -> str:
        known = {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}
        return "\n".join(
            f"{_CAPTIONS.get(name, name.replace('_', ' ')):<26}{value:>14,{'.2f' if isinstance(value, float) else 'd'}}"
            for name, value in known.items()
        )


_CAPTIONS = {"two_qubit_gates": "two-qubit gates per entry", "price": "price (USD)", "qpu_seconds": "QPU seconds"}


@dataclass
class Usage:
    """What an object has run so far, and how many entries it found already measured."""

    circuits: int = 0
    shots: int = 0
    jobs: int = 0
    reused_entries: int = 0

    def add(self, other: "Usage") -> None:
        for name, amount in vars(other).items():
            setattr(self, name, getattr(self, name) + amount)

    def add_job(self, circuits: int, shots_each: int) -> None:
        self.circuits += circuits
        self.shots += circuits * shots_each
        self.jobs += 1


@dataclass(frozen=True, eq=False)
class Batch:
    """One job's work: ``seats[circuit, region]`` is an item, or -1 for a region left over."""

    seats: Ints
    shots: int


def _job_shape(need: int, request: Request, limits: Limits) -> tuple[int, int]:
    """The shots per circuit and the circuits per job for items that each lack ``need`` shots."""
    rounds = -(-need // min(limits.shots_per_circuit, limits.shots_per_job))
    shots = max(limits.min_shots, -(-need // rounds))
    bits = sum(len(region.readout) for region in request.regions)
    # A packed circuit's outcomes may be held shot by shot until they are split by region.
    outcomes = shots if len(request.regions) > 1 else min(shots, 2**bits)
    fitting = _COUNTS_BYTES_PER_JOB // (outcomes * (bits + 16))
    return shots, max(1, min(limits.circuits_per_job, limits.shots_per_job // shots, fitting))


def next_batch(request: Request, missing: Ints, limits: Limits) -> Batch | None:
    """The next job: items that lack the most shots go first, and references first among them."""
    need = int(missing.max(initial=0))
    if need <= 0:
        return None
    shots, capacity = _job_shape(need, request, limits)
    width = len(request.regions)
    chosen = np.flatnonzero(missing == need)[: capacity * width]
    references, others = np.split(chosen, [np.searchsorted(chosen, request.references)])
    seats = np.concatenate([np.repeat(references, width), others, np.full(-len(others) % width, -1)])
    return Batch(seats.reshape(-1, width)[:capacity], shots)


def make_plan(request: Request, missing: Ints, target: Target) -> Plan:
    """The totals of the jobs that ``next_batch`` would make.

    ``missing`` is per item. Where it stops short, the other items lack all of the request's shots.
    """
    entries = request.num_items - request.references
    references, others = map(_histogram, np.split(missing, [request.references]))
    if isinstance(request.shots, int) and len(missing) < request.num_items:
        references[request.shots] += max(0, request.references - len(missing))
        others[request.shots] += request.num_items - max(len(missing), request.references)
    width = len(request.regions)
    reused = entries - others.total()
    circuits = shots = jobs = 0
    while (need := max(references + others, default=0)) > 0:
        each, capacity = _job_shape(need, request, target.limits)
        group = references[need] + -(-others[need] // width)
        circuits, shots, jobs = circuits + group, shots + group * each, jobs + -(-group // capacity)
        for lacking in references, others:
            lacking[need - each] += lacking.pop(need, 0)
    layout, price = request.layout, target.price
    seconds = layout.seconds_per_shot if layout else None
    return Plan(
        entries,
        circuits,
        shots,
        jobs,
        two_qubit_gates=layout.two_qubit_gates if layout else 0,
        entries_per_circuit=width,
        reused_entries=reused,
        price=None if price is None else jobs * price.per_job + circuits * price.per_circuit + shots * price.per_shot,
        qpu_seconds=None if seconds is None else shots * seconds,
    )


def _histogram(missing: Ints) -> Counter[int]:
    needs, times = np.unique(missing[missing > 0], return_counts=True)
    return Counter(dict(zip(needs.tolist(), times.tolist(), strict=True)))
