"""Shares each row's time among the methods of approximation, and keeps their best values."""

import math
import time
from functools import partial

import numpy as np

from qkern.ir.arrays import Ints
from qkern.progress import report_progress
from qkern_local import call_started
from qkern_local.approximate.method import Job, Method

ROUND_OFF = 1e-11
"""No error estimate is below the round-off of a long circuit."""

WIDE = 0.25
"""An error from which on no method counts as converging."""

# When a whole level would take too long, a part of one uses the time that is left.
_STEPS = np.array([1.0, 0.8, 0.6, 0.4])
# A level that outlasts its forecast is given up at this many times the limit, less the seconds that the caller may
# have spent on building the circuit. It is never given up before the limit.
_OVERTIME, _SECONDS_BEFORE = 1.25, 0.25
# Choosing the engine and analysing the circuit count against the rows' time, but leave them at least this share of it.
_LEAST_LEFT = 0.5
# A gate on k qubits is up to 2**k Pauli rotations.
_WIDEST_GATE, _MOST_ROTATIONS = 10, 2_000_000
_MOST_NEIGHBOURS = 6
_SHORT_CYCLE = 6
# The Gram matrices of a network square its round-off, so a tolerance below this needs the chain as well.
_FINE = 1e-5


class Race:
    """The values and errors of a job.

    Counts of operations decide the order of the levels, and the clock only ends them. So a value that meets its
    tolerance well within the time is the same in every call.
    """

    def __init__(self, job: Job, row_seconds: float) -> None:
        self._job, self._row_seconds, shape = job, row_seconds, (len(job.angles), len(job.paulis))
        self.values, self.errors, self._wanted = np.zeros(shape), np.ones(shape), np.ones(shape, dtype=bool)
        started = call_started.get() or time.monotonic()
        self._methods = methods_for(job) if self.values.size else []
        self._counted, self._clock = np.zeros((len(self._methods), len(job.angles))), time.monotonic()
        analysis = (self._clock - started) / max(1, len(job.angles))
        self._used = np.full(len(job.angles), min(analysis, (1 - _LEAST_LEFT) * row_seconds))
        # For each method, the time that its last level took over the time that was counted for it.
        self._slowness = np.full(len(self._methods), 0.3)

    def run(self, rows: Ints) -> None:
        """Refine the next rows until each meets the tolerance or has no time left."""
        end, most = int(rows[-1]) + 1, max(self._row_seconds, _OVERTIME * self._row_seconds - _SECONDS_BEFORE)
        while choice := self._next(rows := rows[self._wanted[rows].any(axis=1)]):
            number, step, group = choice
            method, started = self._methods[number], time.monotonic()
            counted = method.seconds(group, step, self._wanted)
            self._used[rows] += (started - self._clock) / len(rows)
            allowed = (most - self._used[group]).sum()
            done = end - len(rows) + self._used[rows].sum() / self._row_seconds
            try:
                method.refine(group, step, self._wanted, partial(self._check, started, allowed, done, end))
            except (TimeoutError, MemoryError):
                method.exhausted[group] = True
            self._clock = time.monotonic()
            elapsed = self._clock - started
            self._used[group] += elapsed / len(group)
            self._counted[number, group] += counted
            self._slowness[number] = elapsed / (counted.sum() + 1e-4)
            self._keep_best(group)
        report_progress("approximating", 100 * end, 100 * len(self.values))

    def _check(self, started: float, allowed: float, done: float, end: int) -> None:
        """Report progress, in hundredths of a row's time, and end a level that has taken its ``allowed`` seconds."""
        elapsed = time.monotonic() - started
        reached = min(int(100 * (done + elapsed / self._row_seconds)), 100 * end - 1)
        report_progress("approximating", reached, 100 * len(self.values))
        if elapsed > allowed:
            raise TimeoutError

    def _next(self, rows: Ints) -> tuple[int, float, Ints] | None:
        """A method, its step, and the rows that take it together; or ``None`` if no row has time for any.

        A row takes the method that will then have had the least time, weighted by its shortfall.
        """
        burdens, steps = np.full((2, len(self._methods), len(rows)), math.inf)
        for number, method in enumerate(self._methods):
            undecided, weights = ~method.exhausted[rows], 0.1 + np.minimum(method.shortfalls[rows], 1)
            for step in _STEPS:
                if undecided.any():
                    seconds = method.seconds(rows, step, self._wanted)
                    fits = undecided & (self._slowness[number] * seconds <= self._row_seconds - self._used[rows])
                    burdens[number, fits] = ((self._counted[number, rows] + seconds) * weights)[fits]
                    steps[number, fits], undecided = step, undecided & ~fits & (method.levels[rows] >= 0)
        if not np.isfinite(burdens).any():
            return None
        number, first = divmod(int(burdens.argmin()), len(rows))
        levels, step = self._methods[number].levels[rows], steps[number, first]
        alike = (burdens.argmin(axis=0) == number) & (steps[number] == step) & (levels == levels[first])
        return number, step, rows[alike]

    def _keep_best(self, rows: Ints) -> None:
        tables = [(method.values[rows], method.errors[rows], method.likely_errors[rows]) for method in self._methods]
        values, errors, likely = np.swapaxes(tables, 0, 1)
        values, is_wide = np.clip(values, -1, 1), errors.min(axis=0) > max(WIDE, self._job.tolerance)
        value = np.choose(np.where(is_wide, likely.argmin(axis=0), errors.argmin(axis=0)), values)
        value[is_wide & (likely.min(axis=0) > 2 * WIDE)] = 0  # which is then the better guess
        # The error spans the whole interval of one method, and at least touches that of every other.
        gaps = abs(values - value)
        error = np.clip(np.maximum((gaps + errors).min(axis=0), (gaps - errors).max(axis=0)), ROUND_OFF, 1 + abs(value))
        self.values[rows], self.errors[rows], self._wanted[rows] = value, error, error > self._job.tolerance


def methods_for(job: Job) -> list[Method]:
    """The methods that suit a circuit's gates and graph."""
    from qkern_local.approximate.graph import CircuitGraph
    from qkern_local.approximate.propagation import PauliPropagation  # which loads Numba
    from qkern_local.approximate.states import ChainState, GraphState

    widths = [len(gate.qubits) for gate in job.template.gates()]
    widest, rotations = max(widths, default=1), sum(1 << width for width in widths)
    methods: list[Method] = [PauliPropagation(job)] if widest <= _WIDEST_GATE and rotations <= _MOST_ROTATIONS else []
    if widest <= 2 and max(map(len, (graph := CircuitGraph(job.template, job.paulis)).neighbours)) <= _MOST_NEIGHBOURS:
        methods.append(GraphState(job, graph))
        if graph.girth > _SHORT_CYCLE and job.tolerance >= _FINE:
            return methods
    return [*methods, ChainState(job)]
