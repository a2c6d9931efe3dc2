"""The back end ``local:clifford``."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qkern.backend import Counts, Simulator, Task, TooLargeError
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Floats, Ints
from qkern.numerics import require_matrix
from qkern.numerics.threads import run_tasks, shared, threads_for
from qkern.progress import report_progress
from qkern_local.rotations import NOT_CLIFFORD, Rotations, Strings, quarter_turns, rotations_of
from qkern_local.survey import count_toffolis

_MOST_GATES = 5_000_000
_MOST_QUBITS = 10_000
_ANGLES_PER_BATCH = 1 << 20


class StructureEngine(Simulator):
    """An engine for the circuits that have an exact structure at the angles of a call, whatever their size."""

    @abstractmethod
    def search_seconds(self, task: Task) -> float:
        """About how long it takes to look for the structure, which ``cost`` does."""

    @abstractmethod
    def is_promising(self, task: Task) -> bool:
        """Whether, at a glance, the structure is worth looking for before other engines analyse the circuit."""

    @staticmethod
    def _rotations(template: Template) -> Rotations | None:
        """The rotations, unless the circuit is too large or has a gate on three qubits, which has no such structure."""
        too_large = template.circuit.gate_counts().total() > _MOST_GATES or template.num_qubits > _MOST_QUBITS
        return None if too_large or count_toffolis(template.circuit) else rotations_of(template)

    @staticmethod
    def _turns(rotations: Rotations, task: Task) -> Iterator[Ints]:
        """The quarter turns of a task's rows, in batches. The first row comes alone, as it rules out most tasks."""
        step = max(1, _ANGLES_PER_BATCH // max(1, len(rotations)))
        for rows in [*filter(len, task.angles)] or [np.full((1, task.template.num_slots), math.nan)]:
            for start in range(1 - step, len(rows), step):
                yield quarter_turns(rotations.angles(rows[max(0, start) : start + step]))

    @staticmethod
    def _frame_seconds(rotations: Rotations, width: int, strings: int) -> float:
        """The time to move one row's rotations, and some observables, to the start of the circuit."""
        return 3e-5 + (len(rotations) + strings) * (2e-8 + 2e-11 * width) + 2e-11 * width**2

    @staticmethod
    def _each(work: Callable[[int], object], count: int, seconds: float, what: str) -> None:
        """Call ``work`` on each number below ``count``. Short calls would only take turns at the GIL."""
        threads = threads_for(count * seconds) if seconds > 3e-4 else 1
        run_tasks(work, range(count), threads, lambda number, _: report_progress(what, number + 1, count))


class CliffordEngine(StructureEngine):
    """Exact simulation by a stabiliser tableau, for rows at whose angles every gate is a Clifford gate.

    >>> from qkern.ir import Circuit, gate
    >>> ghz = Circuit(1000, [gate("h", 0), *(gate("cx", 0, q) for q in range(1, 1000))])
    >>> CliffordEngine().expectations(Template(ghz, 0), np.empty((1, 0)), (Pauli.parse("Z0 Z999"),))
    array([[1.]])
    """

    def search_seconds(self, task: Task) -> float:
        return 5e-4 + 1e-6 * task.template.circuit.gate_counts().total()

    def is_promising(self, task: Task) -> bool:
        return all(abs(math.remainder(rows[0, 0], math.pi / 2)) < 1e-9 for rows in task.angles if rows.size)

    def cost(self, task: Task) -> float:
        if task.gradient or task.kind == "states" or (rotations := self._checked(task)) is None:
            return math.inf
        width = task.template.num_qubits
        frame = self._frame_seconds(rotations, width, len(task.paulis) or width)
        if task.kind == "expectations":
            return 1e-4 + shared(task.rows * frame)
        if task.kind == "overlaps":
            return 1e-4 + shared(task.entries * (2 * frame + _elimination_seconds(width)))
        return 1e-4 + task.rows * (frame + _elimination_seconds(width) + 3e-10 * task.shots * width)

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        rotations = self._required(Task("expectations", template, len(angles), angles=(angles,)))
        require_matrix(len(angles), len(paulis))
        values, observables = np.empty((len(angles), len(paulis))), Strings.of(paulis)

        def fill(row: int) -> None:
            values[row] = _frame(template, rotations, angles[row]).moved(observables).expectations()

        self._each(fill, len(angles), self._frame_seconds(rotations, template.num_qubits, len(paulis)), "expectations")
        return values

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        """Each is the probability of all zeros after one row's gates and the inverse of the other's."""
        others, width = left if right is None else right, template.num_qubits
        rotations = self._required(Task("overlaps", template, len(left), angles=(left, others)))
        require_matrix(len(left), len(others))
        result, measured = np.ones((len(left), len(others))), _z_strings(tuple(range(width)))

        def fill(row: int) -> None:
            for column in range(row if right is None else len(others)):
                frame = _frame(template, rotations, left[row])
                frame.apply(rotations.axes, _row_turns(rotations, others[column]), inverse=True)
                fixed, _, parities = _parity_checks(frame.moved(measured))
                result[row, column] = 0 if parities.any() else 2.0 ** (len(fixed) - width)
                if right is None:
                    result[column, row] = result[row, column]

        self._each(fill, len(left), _elimination_seconds(width), "overlaps")
        return result

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program
        rotations = self._required(Task("samples", template, len(angles), angles=(angles,)))
        strings, parts = _z_strings(measured), [Counts.from_dicts([], len(measured))] * len(angles)

        def fill(row: int) -> None:
            checks = _parity_checks(_frame(template, rotations, angles[row]).moved(strings))
            parts[row] = _draw(checks, len(measured), shots, np.random.default_rng([seed, row]))

        self._each(fill, len(angles), _elimination_seconds(template.num_qubits), "samples")
        return parts[0] if len(parts) == 1 else Counts.stack(parts)

    def _checked(self, task: Task) -> Rotations | None:
        """The rotations, if they are Clifford gates in every row."""
        rotations = self._rotations(task.template)
        if rotations is None or any(NOT_CLIFFORD in turns for turns in self._turns(rotations, task)):
            return None
        return rotations

    def _required(self, task: Task) -> Rotations:
        if (rotations := self._checked(task)) is None:
            raise TooLargeError(
                f"local:clifford takes only Clifford gates, such as h, s, cx and rotations by multiples of pi / 2: up "
                f"to {_MOST_GATES:,} of them, on up to {_MOST_QUBITS:,} qubits. Use backend='local' for other circuits"
            )
        return rotations


def _elimination_seconds(width: int) -> float:
    return 5e-5 + 3e-9 * width**2 + 3e-12 * width**3


def _row_turns(rotations: Rotations, row: Floats) -> Ints:
    return np.asarray(quarter_turns(rotations.angles(row))[rotations.columns])


def _frame(template: Template, rotations: Rotations, row: Floats) -> Any:
    from qkern_local.clifford.tableau import Frame  # which loads Numba

    frame = Frame(template.num_qubits)
    frame.apply(rotations.axes, _row_turns(rotations, row))
    return frame


def _z_strings(qubits: tuple[int, ...]) -> Strings:
    return Strings(np.arange(len(qubits) + 1), np.array(qubits, dtype=np.int64), np.full(len(qubits), 2, np.uint8))


def _parity_checks(measured: Any) -> tuple[Ints, Ints, Ints]:
    """The outcome bits that earlier ones fix, each with a mask of bits and their parity. All others are fair coins.

    A product of measured strings has a definite value if it flips no qubit. Each string is given a qubit of its own to
    flip, which after elimination shows the factors of each product.
    """
    from qkern_local.clifford.tableau import Packed

    own, physical = np.eye(len(measured.words), dtype=bool), measured.x.shape[1]
    products = measured.beside(Packed.of(own, np.zeros_like(own)))
    fixed = np.flatnonzero(products.eliminate(len(own)) >= 64 * physical)
    return fixed, products.x[fixed, physical:], products.phases[fixed] >> 1


def _draw(checks: tuple[Ints, Ints, Ints], num_bits: int, shots: int, rng: np.random.Generator) -> Counts:
    from qkern_local.clifford.tableau import pack, satisfy, unpack

    if (size := 1 << num_bits - len(checks[0])) <= shots:
        table = Counts.draw(np.ones((1, size)), shots, rng)
        bits = np.zeros((len(table.tally), num_bits), dtype=bool)
        bits[:, np.setdiff1d(range(num_bits), checks[0])] = table.bits
        outcomes, tally = pack(bits), table.tally
    else:
        outcomes, tally = rng.integers(1 << 64, size=(shots, -(-num_bits // 64)), dtype=np.uint64), np.ones(shots, int)
    satisfy(outcomes, *checks)
    return Counts(1, np.zeros(len(tally), dtype=int), unpack(outcomes, num_bits).view(np.uint8), tally)
