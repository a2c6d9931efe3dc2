"""The two approximations. Each refines its values level by level, and estimates their errors as it goes."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from qkern.backend import Task, TooLargeError
from qkern.ir import Pauli, Template, one_qubit_paulis
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.numerics.threads import run_tasks, threads_for
from qkern_local.approximate.kernel import empty_terms, propagate
from qkern_local.approximate.rotations import Rotations, Strings
from qkern_local.mps import MpsEngine


class Method(ABC):
    """Approximations of some observables for a few rows. What one row gets does not depend on the others.

    Attributes:
        values, errors: The latest results, which start as 0 with an error of 1.
        scrambled: Where most of an observable's norm was dropped, so that its error rests on an average.
        spent: The seconds that each row has taken, by a count of operations, so that a call can be repeated exactly.
    """

    def __init__(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], memory_limit: int) -> None:
        self._template, self._angles, self._paulis, self._memory_limit = template, angles, paulis, memory_limit
        self.values, self.errors = np.zeros((len(angles), len(paulis))), np.ones((len(angles), len(paulis)))
        self.scrambled = np.zeros(self.values.shape, dtype=bool)
        self.spent = np.zeros(len(angles))
        self._levels = np.zeros(len(angles), dtype=int)

    @abstractmethod
    def next_seconds(self, wanted: Bools) -> Floats:
        """What each row's next level would take for the ``wanted`` values."""

    @abstractmethod
    def refine(self, rows: Ints, wanted: Bools, most_seconds: float) -> None:
        """Take some rows to their next level. One that cannot get there is marked as having spent infinite time."""


class TruncatedMps(Method):
    """Matrix product states whose bond doubles with each level."""

    _FIRST_BOND = 4
    # The error is taken to be this many times the change since the level before.
    _SAFETY = 3
    # A row is charged its share of a batch of this size.
    _BATCH = 8

    def __init__(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], memory_limit: int) -> None:
        super().__init__(template, angles, paulis, memory_limit)
        # All Bloch vectors are watched, since one observable could stand still by chance.
        self._watched = tuple(dict.fromkeys(one_qubit_paulis(template.num_qubits) + paulis))
        self._qubits = np.concatenate([pauli.qubits for pauli in paulis])
        self._starts = np.cumsum([0, *(len(pauli.qubits) for pauli in paulis[:-1])])
        places = {pauli: place for place, pauli in enumerate(self._watched)}
        self._columns = [places[pauli] for pauli in paulis]
        self._previous = np.full((len(angles), len(self._watched)), math.inf)
        self._seconds: dict[int, float] = {}

    def next_seconds(self, wanted: Bools) -> Floats:
        task = Task("expectations", self._template, self._BATCH, paulis=self._watched)
        for level in set(self._levels.tolist()) - self._seconds.keys():
            self._seconds[level] = self._engine(level).cost(task) / self._BATCH
        return np.array([self._seconds[level] for level in self._levels.tolist()])

    def refine(self, rows: Ints, wanted: Bools, most_seconds: float) -> None:
        for level in np.unique(self._levels[rows]).tolist():
            group = rows[self._levels[rows] == level]
            try:
                found = self._engine(level).expectations_with_errors(self._template, self._angles[group], self._watched)
            except TooLargeError:
                self.spent[group] = math.inf
                continue
            values, bounds = found
            self.errors[group] = np.minimum(bounds, self._SAFETY * self._change(abs(values - self._previous[group])))
            self.values[group], self._previous[group] = values[:, self._columns], values
            # With nothing truncated, a larger bond would change nothing.
            self.spent[group] += np.where(bounds[:, 0] > 0, self._seconds[level], math.inf)
        self._levels[rows] += 1

    def _change(self, moved: Floats) -> Floats:
        """How far each observable or the Bloch vector of one of its qubits has moved, plus the mean over all qubits."""
        by_qubit = np.linalg.norm(moved[:, : 3 * self._template.num_qubits].reshape(len(moved), -1, 3), axis=2)
        nearby = np.maximum.reduceat(by_qubit[:, self._qubits], self._starts, axis=1)
        return np.asarray(np.maximum(moved[:, self._columns], nearby) + by_qubit.mean(axis=1, keepdims=True))

    def _engine(self, level: int) -> MpsEngine:
        return MpsEngine(max_bond=self._FIRST_BOND << level, memory_limit=self._memory_limit)


class PauliPropagation(Method):
    """Each observable is carried back through the circuit as a sum of Pauli strings, less its smallest terms.

    A long string adds little to an expectation on average: its mean square is at most ``(2/3)**weight`` over random
    local bases. So long strings are dropped sooner, and count for less in the error.
    """

    _FIRST_FLOOR = 0.01
    _FLOOR_RATIO = 3
    _SECONDS_PER_OPERATION = 1.2e-8
    # Strings that have grown by more qubits than this are all treated alike.
    _LONG = 10

    def __init__(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], memory_limit: int) -> None:
        super().__init__(template, angles, paulis, memory_limit)
        self._rotations, self._observables, self._signs = _prepared(template, paulis)
        self._growth = np.clip(np.arange(-template.num_qubits, template.num_qubits + 1), 0, self._LONG)
        self._work = np.full(self.values.shape, len(self._rotations.axes.starts), dtype=float)
        self._ratios = np.ones(len(angles))

    def next_seconds(self, wanted: Bools) -> Floats:
        return np.asarray(self._SECONDS_PER_OPERATION * self._ratios * self._work.sum(axis=1, where=wanted))

    def refine(self, rows: Ints, wanted: Bools, most_seconds: float) -> None:
        threads = min(len(rows), threads_for(self.next_seconds(wanted)[rows].sum()))
        run_tasks(lambda row: self._refine(row, np.flatnonzero(wanted[row]), most_seconds, threads), [*rows], threads)

    def _refine(self, row: int, columns: Ints, most_seconds: float, threads: int) -> None:
        rotations, (starts, factors) = self._rotations, self._observables
        terms = empty_terms(self._template.num_qubits, min(self._memory_limit // threads, 1 << 27))
        turns = np.exp(1j * rotations.angles(self._angles[row : row + 1])[0])
        floors = self._FIRST_FLOOR / self._FLOOR_RATIO ** float(self._levels[row]) * 1.25**self._growth
        dropped, before = np.zeros((len(columns), len(floors), 2)), self._work[row, columns].sum()
        values, allowed = (
            np.full(len(columns), math.nan),
            (most_seconds - self.spent[row]) / self._SECONDS_PER_OPERATION,
        )
        for place, column in enumerate(columns):
            observable, fixed = factors[starts[column] : starts[column + 1]], (tuple(rotations.axes), turns)
            found = propagate(observable, *fixed, rotations.settled, floors, int(allowed), tuple(terms), dropped[place])
            values[place], self._work[row, column] = found
            allowed -= found[1]
            if math.isnan(values[place]):
                break
        done, work = ~np.isnan(values), self._work[row, columns].sum()
        self.spent[row] += self._SECONDS_PER_OPERATION * work if done.all() else math.inf
        self._ratios[row] = np.clip(work / before, 2, self._FLOOR_RATIO**2)
        columns, values, (sizes, squares) = columns[done], (values * self._signs[columns])[done], dropped[done].T
        change = abs(values - self.values[row, columns]) if self._levels[row] else math.inf
        # Short strings tend to add up with one sign, and long ones at random.
        at_random = 2 * np.sqrt((2 / 3) ** (1 + self._growth) @ squares)
        tail = at_random + np.minimum((1 / 3) ** (1 + self._growth) @ sizes, at_random)
        self.errors[row, columns] = np.minimum(sizes.sum(axis=0), 2 * change + tail)
        self.values[row, columns] = values
        self.scrambled[row, columns] = squares.sum(axis=0) > 0.5
        self._levels[row] += 1


@lru_cache(maxsize=8)
def _prepared(template: Template, paulis: tuple[Pauli, ...]) -> tuple[Rotations, Strings, Floats]:
    rotations = Rotations(template)
    return rotations, *rotations.observables(paulis)
