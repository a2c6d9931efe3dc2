"""Exact values that the clones of one estimator share, so that a search simulates each row once for each map.

Values are stored under the gate angles of their rows, and depend on nothing else. A fold therefore gets just what it
would have computed itself. The values are freed with the last of the clones and their original.
"""

import random
import secrets
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from qkern import numerics
from qkern.backend.simulator import Task, runs_any_gate
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.memory import free_share
from qkern.primitives.expectations import Expectations
from qkern.primitives.overlaps import Overlaps

MEMORY_LIMIT = 1 << 29
"""The most bytes that all tables of this process hold together."""
_ALWAYS_FITS = 1 << 25
_BYTES_PER_ROW = 200
_PROBED_ROWS = 8
# Adding a prediction's rows also computes their entries with each other, so they may be at most twice the fit's.
_MOST_GROWTH = 2
_SECONDS_PER_PRODUCT = 5e-11


@dataclass(eq=False)
class _Family:
    """An estimator and all its clones. In a worker process, the tables last from one task to the next."""

    name: str
    split_rows: int = 0
    """The training and test rows of the latest fold together."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _family_named, (self.name,)


@lru_cache(maxsize=4)
def _family_named(name: str) -> _Family:
    return _Family(name)


@dataclass(eq=False)
class _Table:
    """For one circuit on one simulator: each row's features, or each row's position in a Gram matrix."""

    circuit: tuple[Any, ...]
    nbytes: int = 0
    rows: dict[bytes, Any] = field(default_factory=dict)
    gram: Floats = field(default_factory=lambda: np.empty((0, 0)))
    states: Complexes | None = None
    """Only the newest table has them, for the prediction that follows its fit."""


_tables: WeakKeyDictionary[_Family, list[_Table]] = WeakKeyDictionary()
_lock = threading.Lock()


@dataclass
class Reuse:
    """One clone's access to its family's tables. It may add rows twice: for its fit, and for its test fold."""

    family: _Family
    additions_left: int = 2
    fitted_rows: int = 0
    has_predicted: bool = False

    def expects(self, rows: int) -> bool:
        """Whether a prediction for this many rows may be found in a table, or be added to it.

        A search's final model is fitted to all rows. It has no test fold, and predicts just as any other model does.
        """
        is_final = self.fitted_rows == self.family.split_rows
        return not is_final and self.additions_left >= 0 and rows <= _MOST_GROWTH * self.fitted_rows

    def overlaps(self, matrix: Overlaps) -> Floats:
        """``matrix.values()``, for an exact kernel."""
        is_fit, circuit = matrix.right is None, _circuit(matrix)
        if self.additions_left < 0 or not (is_fit or self.expects(len(matrix.left))):
            return matrix.values()
        left = _keys(matrix.left)
        right = left if matrix.right is None else _keys(matrix.right)
        if is_fit:
            self.fitted_rows = len(left)
        elif not self.has_predicted:
            self.family.split_rows, self.has_predicted = self.fitted_rows + len(left), True
        # Each bandwidth or scaling gives other angles, and has a table of its own.
        probes = right[:: 1 + len(right) // _PROBED_ROWS]
        similar = (table for table in self._of(circuit) if 2 * sum(key in table.rows for key in probes) >= len(probes))
        table = next(similar, _Table(circuit))
        if new := [key for key in dict.fromkeys(left + right) if key not in table.rows]:
            size = len(table.rows) + len(new)
            nbytes = size * (8 * size + len(new[0]) + _BYTES_PER_ROW)
            if not (self._may_add(nbytes) and (is_fit or table.rows)):
                return matrix.values()
            table = self._replace(table, _extended(table, new, matrix, nbytes))
        rows, columns = (np.array([table.rows[key] for key in side]) for side in (left, right))
        return np.asarray(table.gram[rows[:, None], columns])

    def expectations(self, task: Expectations) -> Floats:
        """``task.values()``, for exact features."""
        if self.additions_left < 0:
            return task.values()
        circuit, keys = (*_circuit(task), task.observables), _keys(task.angles)
        table = next(iter(self._of(circuit)), _Table(circuit))
        if new := {key: row for row, key in enumerate(keys) if key not in table.rows}:
            nbytes = len(new) * (8 * len(task.observables.sums) + len(keys[0]) + _BYTES_PER_ROW)
            if not self._may_add(table.nbytes + nbytes):
                return task.values()
            angles = task.angles[list(new.values())]
            values = Expectations(task.executor, task.template, angles, task.observables).values()
            table.rows.update(zip(new, values, strict=True))
            table.nbytes += nbytes
            self._replace(table, table)
        return np.array([table.rows[key] for key in keys])

    def _of(self, circuit: tuple[Any, ...]) -> list[_Table]:
        with _lock:
            return [table for table in _tables.get(self.family, ()) if table.circuit == circuit]

    def _may_add(self, nbytes: int) -> bool:
        self.additions_left -= 1
        return self.additions_left >= 0 and _fits(nbytes)

    def _replace(self, old: _Table, new: _Table) -> _Table:
        """Store a table, and drop others until all fit.

        They are dropped at random. A search visits its tables in a cycle, so dropping the oldest would always drop the
        one that is needed next.
        """
        with _lock:
            _tables[self.family] = [table for table in _tables.get(self.family, ()) if table is not old]
            others = [(table, own) for own in _tables.values() for table in own]
            random.Random(len(others)).shuffle(others)
            held = new.nbytes + (0 if new.states is None else new.states.nbytes)
            for table, own in others:
                table.states = None
                if not _fits(held := held + table.nbytes):
                    own.remove(table)
            _tables[self.family].append(new)
        return new


class SharesWithClones:
    """Gives each clone of a scikit-learn object a ``Reuse``. The original computes everything itself."""

    _reuse: Reuse | None = None

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()  # type: ignore[misc]
        family = vars(self).get("_family") or vars(self).setdefault("_family", _Family(secrets.token_hex()))
        vars(clone).update(_family=family, _reuse=Reuse(family))
        return clone


def _circuit(call: Overlaps | Expectations) -> tuple[Any, ...]:
    """What a table is for. A named back end is compared by its options, as a worker reopens it for each task."""
    backend = call.executor.backend
    return call.template.digest, backend.identity() if backend.name else backend


def _keys(angles: Floats) -> list[bytes]:
    return [row.tobytes() for row in angles]


def _fits(nbytes: int) -> bool:
    return nbytes <= MEMORY_LIMIT and (nbytes <= _ALWAYS_FITS or 2 * nbytes <= free_share())


def _extended(table: _Table, new: list[bytes], matrix: Overlaps, nbytes: int) -> _Table:
    """A table with further rows, and all their entries with the known rows and with each other."""
    keys, known, template = [*table.rows, *new], len(table.rows), matrix.template
    angles, states = np.frombuffer(bytearray().join(keys)).reshape(len(keys), -1), table.states
    simulator: Any = matrix.executor.backend
    if states is not None or (not known and _are_states_worth_holding(matrix, nbytes)):
        fresh = simulator.states(template, angles[known:])
        matrix.executor.session.usage.add_job(len(fresh), 0)
        own, cross = _products(fresh), None if states is None else _products(fresh, states)
        states = None if known else fresh
    else:
        own = Overlaps(matrix.executor, template, angles[known:]).values()
        cross = Overlaps(matrix.executor, template, angles[known:], angles[:known]).values() if known else None
    np.fill_diagonal(own, 1)
    gram = own if cross is None else np.block([[table.gram, cross.T], [cross, own]])
    return _Table(table.circuit, nbytes, {key: row for row, key in enumerate(keys)}, gram, states)


def _are_states_worth_holding(matrix: Overlaps, nbytes: int) -> bool:
    """Whether state vectors fit, and their products take about as long as the simulator's own overlaps."""
    simulator, template, rows = matrix.executor.backend, matrix.template, len(matrix.left)
    if not (runs_any_gate(simulator) and _fits(nbytes + (16 * rows << template.num_qubits))):
        return False
    matrix.executor.require_qubits(template.num_qubits)
    products = _SECONDS_PER_PRODUCT * (rows**2 // 2 << template.num_qubits)
    direct = simulator.cost(Task("overlaps", template, rows, rows**2 // 2, angles=(matrix.left,)))
    return simulator.cost(Task("states", template, rows)) + products < 1.5 * direct


def _products(left: Complexes, right: Complexes | None = None) -> Floats:
    return numerics.overlaps(np.asarray, left.shape[1].bit_length() - 1, left, right)  # type: ignore[arg-type]
