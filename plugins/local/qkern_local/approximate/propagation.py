"""Pauli propagation: each observable is carried back through the circuit as a sum of strings, less its small terms."""

import math
from contextlib import suppress

import numpy as np

from qkern.ir.arrays import Bools, Floats, Ints
from qkern.numerics.threads import run_tasks, threads_for
from qkern_local.approximate.kernel import LONG, Axes, Dropped, Terms, propagate, sweep_ranks
from qkern_local.approximate.method import Check, Job, Method
from qkern_local.clifford.tableau import Frame, Packed
from qkern_local.rotations import NOT_CLIFFORD, Strings, quarter_turns, rotations_of

_FIRST_FLOOR = 0.01
_FLOOR_RATIO = 3
_SECONDS_PER_OPERATION = 1.5e-8
_OPERATIONS_PER_CHECK = 1_000_000


class PauliPropagation(Method):
    """Each level drops terms below a third of the last one's floor.

    The fixed Clifford gates are moved into the other rotations, and so cost nothing. Those are then met in a sweep
    across the qubits, not layer by layer. A qubit is thus done with early, and is measured in its initial state, which
    removes or merges terms before they multiply.

    A long string adds little to an expectation on average, so it is dropped sooner and counts for less in the error.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._rotations = rotations = rotations_of(job.template)
        frame, width = Frame(job.template.num_qubits), job.template.num_qubits
        turns = quarter_turns(rotations.angles(np.full(job.template.num_slots, math.nan)))[rotations.columns]
        axes, self._observables = frame.apply(rotations.axes, turns), frame.moved(Strings.of(job.paulis))
        shape = len(rotations), rotations.width
        ranks = sweep_ranks(rotations.axes.qubits.reshape(shape), rotations.axes.letters.reshape(shape), width)
        order = np.argsort(-ranks[turns == NOT_CLIFFORD], kind="stable")[::-1]
        self._axes = _in_parts(Packed(axes.words[order], axes.phases[order]))
        self._columns, self._signs = rotations.columns[turns == NOT_CLIFFORD][order], axes.signs()[order]
        moved_weights = np.bitwise_count(self._observables.x | self._observables.z).sum(axis=1, dtype=int)
        self._weights = np.minimum(moved_weights, [len(pauli.qubits) for pauli in job.paulis])
        self._work = np.full(self.values.shape, 500.0 + len(order))
        self._work_ratios, self._strides = np.ones((2, len(job.angles)))
        self._lost = np.zeros(self.values.shape)
        # This loads or compiles the kernel, which is then not charged to a row's time.
        self._propagate(0, np.empty(0, complex), np.ones(LONG + 1), Terms.empty(axes.x.shape[1], 0), lambda: None)

    def seconds(self, rows: Ints, step: float, wanted: Bools) -> Floats:
        work = self._work[rows] * (self._work_ratios[rows] ** (step * self._strides[rows]))[:, None]
        # Sums that outgrow the processor's caches take up to four times as long for each operation.
        return np.asarray(_SECONDS_PER_OPERATION * (work * np.clip(work / 4e6, 1, 4)).sum(axis=1, where=wanted[rows]))

    def refine(self, rows: Ints, step: float, wanted: Bools, check: Check) -> None:
        threads = threads_for(self.seconds(rows, step, wanted).sum())
        before, shares = self._work[rows].sum(axis=1, where=wanted[rows]), -(-threads // len(rows))
        tasks = [(row, np.flatnonzero(wanted[row])[share::shares]) for row in rows for share in range(shares)]
        tasks = [task for task in tasks if len(task[1])]
        memory = self._job.memory_limit // 2 // min(threads, len(tasks))
        self.levels[rows] += (steps := step * self._strides)[rows]
        run_tasks(lambda task: self._refine(*task, steps[task[0]], memory, check), tasks, threads)
        ratios = (self._work[rows].sum(axis=1, where=wanted[rows]) / before) ** (1 / steps[rows])
        self._work_ratios[rows] = ratios = np.clip(ratios, 1.5, _FLOOR_RATIO**2)
        shortfalls = np.where(self.levels[rows, None] > 0, self.errors[rows], np.sqrt(self._lost[rows]))
        self.shortfalls[rows] = shortfalls.max(axis=1, where=wanted[rows], initial=0)
        # While the work grows slowly and the errors are far too large, levels are skipped.
        excess = np.median(self.errors[rows], axis=1) / self._job.tolerance
        self._strides[rows] = np.where((ratios < 2) & (excess > _FLOOR_RATIO), 2, 1)

    def _refine(self, row: int, columns: Ints, step: float, memory: int, check: Check) -> None:
        """If time runs out, the observables that are finished keep their new values."""
        terms, found = Terms.empty(self._observables.x.shape[1], memory), []
        turns = np.exp(1j * self._signs * self._rotations.angles(self._job.angles[row])[self._columns])
        floors = _FIRST_FLOOR / _FLOOR_RATIO ** self.levels[row] * 1.25 ** np.arange(LONG + 1)
        with suppress(TimeoutError, MemoryError):
            for column in columns.tolist():
                found.append(self._propagate(column, turns, floors, terms, check))
        self.exhausted[row] |= len(found) < len(columns)
        if found:
            values, work, dropped = map(np.array, zip(*found, strict=True))
            at = row, columns[: len(found)]
            self._work[at] = 500 + work
            self._estimate(at, values * self._observables.signs()[at[1]], Dropped(*dropped.T), step)

    def _propagate(
        self, column: int, turns: np.ndarray, floors: Floats, terms: Terms, check: Check
    ) -> tuple[float, int, Floats]:
        observable, value, work = self._observables.words[column].reshape(2, -1), math.nan, 0
        dropped, state = np.zeros(len(Dropped._fields)), np.zeros(4, np.int64)
        terms.lengths[0] = self._weights[column] - 1
        while math.isnan(value):
            check()
            value, more = propagate(
                observable, tuple(self._axes), turns, floors, tuple(terms), dropped, state, _OPERATIONS_PER_CHECK
            )
            work += more
        if math.isinf(value):
            raise MemoryError
        return value, work, dropped

    def _estimate(self, at: tuple[int, Ints], values: Floats, dropped: Dropped, step: float) -> None:
        """The sum of the dropped terms' sizes bounds the error. Most cancel, so the estimate is usually far smaller.

        It holds only if this level dropped clearly less than the last, and adds these parts to the change since then:

        - The dropped terms added at random, scaled up where they came from small angles, which tend to repeat.
        - The norm that they took from their parents, all of which is error if the circuit undoes its own gates.
        - The diagonal terms, which count in full while the state is near the initial one.
        """
        change, lost = abs(values - self.values[at]), dropped.squares
        at_random = np.sqrt(dropped.weighted_squares * dropped.parent_products / np.maximum(lost, 1e-300))
        estimate = 2 * change / min(step, 1) + at_random + dropped.parent_products + 2 * abs(dropped.diagonal)
        estimate[lost >= 0.9**step * self._lost[at]] = math.inf
        self.errors[at] = np.minimum(np.minimum(dropped.sizes, estimate), self.errors[at] + change)
        self.likely_errors[at] = change + np.minimum(lost, 1) * abs(values)
        self.values[at], self._lost[at] = values, lost


def _in_parts(axes: Packed) -> Axes:
    """Z is left off a qubit that no further rotation flips, since it acts there on the initial state."""
    flipped = np.bitwise_or.accumulate(axes.x[::-1])[::-1]
    settled = flipped ^ np.vstack([flipped[1:], np.zeros_like(flipped[:1])])
    steps, words = parts = np.nonzero(axes.x | axes.z & flipped)
    bits = np.column_stack([axes.x[parts], axes.z[parts] & flipped[parts], settled[parts]])
    salts = np.random.default_rng(0).integers(1 << 64, size=(2, flipped.shape[1], 64), dtype=np.uint64)
    return Axes(np.searchsorted(steps, np.arange(len(flipped) + 1)), words.copy(), bits, salts)
