"""The back end ``local:sparse``."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from qkern.backend import Counts, Simulator, Task, TooLargeError
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics import require_memory
from qkern.numerics.memory import checked_limit, default_limit
from qkern.numerics.threads import map_tasks, parts_for, slices, threads_for
from qkern.progress import report_progress
from qkern.validation import whole_number
from qkern_local.sparse import cost
from qkern_local.sparse.factors import State, letter_table, overlaps
from qkern_local.sparse.schedule import schedule_of

if TYPE_CHECKING:
    from qkern_local.sparse.evolution import Evolution

# The most that a term takes while a gate is applied outside the inner loop.
_BYTES_PER_TERM, _BYTES_PER_TERM_AND_QUBIT = 256, 4
# Working out their overlaps takes several times the memory of the states themselves.
_SHARE_FOR_STATES = 1 / 16
# All shots are drawn from one state, unless it passes this many terms a shot. Then one run for each shot is quicker.
_TERMS_PER_SHOT = 256
# Shorter runs would only take turns at the GIL.
_WORTH_A_THREAD = 3e-4
_TASK = "simulating sparse states"

_Result = TypeVar("_Result")


class SparseEngine(Simulator):
    """Exact simulation that stores only the non-zero terms of a state, and keeps unentangled qubits apart.

    It takes any gate and any number of qubits, and is quick where most gates are reversible logic.

    Args:
        memory_limit: The working memory of a job in bytes, apart from its result: by default 2 GiB, or half of the
            free memory if that is less.
        max_terms: The most terms that a state may have. By default, as many as ``memory_limit`` holds.
    """

    def __init__(self, *, memory_limit: int | None = None, max_terms: int | None = None) -> None:
        self.memory_limit = default_limit(2 << 30) if memory_limit is None else checked_limit(memory_limit)
        self.max_terms = None if max_terms is None else whole_number("max_terms", max_terms)

    def cost(self, task: Task) -> float:
        if task.gradient or (task.kind == "states" and not self._holds_states(task.template, task.rows)):
            return math.inf
        return cost.seconds(task, self._term_limit(task.template))

    def states(self, template: Template, angles: Floats) -> Complexes:
        if not self._holds_states(template, len(angles)):
            raise TooLargeError(
                f"{len(angles)} full state vector(s) of {template.num_qubits} qubits do not fit in memory_limit="
                f"{self.memory_limit:,} bytes; overlaps, expectations and samples have no such limit"
            )
        rows, number = _distinct_rows(angles)
        vectors = list(self._each(template, len(rows), lambda own, row: own.run(rows[row]).vector()))
        return np.reshape(vectors, (len(rows), 1 << template.num_qubits))[number]

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        rows, number = _distinct_rows(angles)
        letters = letter_table(paulis)
        values = self._each(template, len(rows), lambda own, row: own.run(rows[row]).expectations(letters, len(paulis)))
        return np.reshape(list(values), (len(rows), len(paulis)))[number]

    def support(self, template: Template, angles: Floats) -> Ints:
        """The basis states that occur in the state of one row of angles, as rows of bits."""
        return next(self._each(template, 1, lambda own, _: own.run(angles).support(own.max_terms), ""))

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        shape = len(left), len(left if right is None else right)
        require_memory(4 * 8 * shape[0] * shape[1], f"a {shape[0]:,} x {shape[1]:,} matrix", "use fewer rows at a time")
        rows, number = _distinct_rows(left if right is None else np.concatenate([left, right]))
        # Distinct rows are numbered as they appear, so those of `left` come first.
        of_left, num_left = number[: len(left)], number[: len(left)].max(initial=-1) + 1
        wanted, of_right = np.unique(number[0 if right is None else len(left) :], return_inverse=True)
        result, limit = np.empty((num_left, len(wanted))), self._term_limit(template)
        for batch, states in self._batches(template, rows, np.arange(num_left)):
            held = np.isin(wanted, batch)
            if held.any():
                own = states if held.sum() == len(batch) else [states[k] for k in wanted[held] - batch[0]]
                result[np.ix_(batch, held)] = overlaps(states, own, limit)
            pending = ~held if right is not None else wanted > batch[-1]
            for others, other_states in self._batches(template, rows, wanted[pending]):
                result[np.ix_(batch, wanted.searchsorted(others))] = overlaps(states, other_states, limit)
        if right is None:
            result = np.triu(result) + np.triu(result, 1).T
        return result[of_left][:, of_right]

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program[0], np.array(program[1], dtype=np.intp)
        rows, number = _distinct_rows(angles)

        def draw(evolution: "Evolution", index: int) -> tuple[Counts, Ints]:
            """The counts of a distinct row, and the circuit that each of their parts belongs to."""
            row, copies, rng = rows[index], np.flatnonzero(number == index), np.random.default_rng([seed, index])
            state = evolution.run(row, rng, min(_TERMS_PER_SHOT * shots * len(copies), self._term_limit(template) // 4))
            if not evolution.measured_early:
                return Counts.stack([state.draw(measured, shots, rng) for _ in copies]), copies

            def one_shot(own: "Evolution", shot: int) -> Counts:
                stream = np.random.default_rng([seed, index, 1 + shot])
                return own.run(row, stream).draw(measured, 1, stream)

            others = self._each(template, shots * len(copies) - 1, one_shot, "")
            return Counts.stack([state.draw(measured, 1, rng), *others]), copies.repeat(shots)

        parts, circuits = zip(*self._each(template, len(rows), draw), strict=True)
        return Counts.stack(parts).regroup(np.concatenate(circuits), len(angles))

    def _holds_states(self, template: Template, rows: int) -> bool:
        return 16 * rows << template.num_qubits <= self.memory_limit

    def _term_limit(self, template: Template) -> int:
        fitting = self.memory_limit // (_BYTES_PER_TERM + _BYTES_PER_TERM_AND_QUBIT * template.num_qubits)
        return self.max_terms or fitting

    def _each(
        self, template: Template, count: int, work: Callable[["Evolution", int], _Result], task: str = _TASK
    ) -> Iterator[_Result]:
        """What ``work`` returns for an ``Evolution`` and each number below ``count``.

        Several run side by side, each with a share of the limit on terms. One that needs more runs again, alone.
        """
        from qkern_local.sparse.evolution import Evolution  # which loads Numba

        schedule, limit = schedule_of(template), self._term_limit(template)
        seconds = min(1.0, cost.seconds(Task("overlaps", template, 1), limit)) if count > 1 else 0
        side_by_side = min(count, parts_for(count * seconds)) if seconds > _WORTH_A_THREAD else 1
        alone, threads = Evolution(schedule, limit), threads_for(side_by_side * seconds)

        def attempt(number: int) -> _Result | None:
            with suppress(TooLargeError):
                return work(Evolution(schedule, limit // side_by_side), number) if side_by_side > 1 else None
            return None

        for numbers in (range(count)[group] for group in slices(count, side_by_side)):
            for number, found in zip(numbers, map_tasks(attempt, numbers, threads), strict=True):
                yield work(alone, number) if found is None else found
                if task:
                    report_progress(task, number + 1, count)

    def _batches(self, template: Template, rows: Floats, chosen: Ints) -> Iterator[tuple[Ints, list[State]]]:
        """The states of the chosen rows, in groups that fit in memory."""
        states: list[State] = []
        used = 0
        for stop, state in enumerate(self._each(template, len(chosen), lambda own, k: own.run(rows[chosen[k]])), 1):
            states.append(state)
            used += state.nbytes
            if used > _SHARE_FOR_STATES * self.memory_limit or stop == len(chosen):
                yield chosen[stop - len(states) : stop], states
                states, used = [], 0


def _distinct_rows(angles: Floats) -> tuple[Floats, Ints]:
    """The distinct rows in order of appearance, and the number of each row among them."""
    numbers: dict[bytes, int] = {}
    number = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in angles], dtype=np.intp)
    return angles[np.unique(number, return_index=True)[1]], number
