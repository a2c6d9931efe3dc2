"""Products of a kernel matrix with coefficients, without holding the matrix.

For a fidelity kernel, ``sum_j c_j K(x, y_j)`` is the expectation in the state of ``x`` of the one operator
``sum_j c_j |y_j><y_j|``. On few qubits that is much cheaper than the entries.
"""

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from qkern.backend.simulator import Task, runs_any_gate
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.kernels.base import Kernel, count, take
from qkern.kernels.fidelity import FidelityKernel
from qkern.progress import report_progress

_BATCH_ENTRIES = 1 << 23
_BATCH_ROWS = 1 << 15
_MOST_AMPLITUDES = 256
# The most amplitudes that are held during a fit, and cached between predictions.
_FIT_AMPLITUDES, _CACHED_AMPLITUDES = 1 << 25, 1 << 16
_FEW_ROWS = 8
# One kernel entry takes as long as this many elements of an operator, and a call's overhead as this many entries.
_OPERATOR_ELEMENTS_PER_ENTRY, _ENTRIES_PER_CALL = 128, 50


def kernel_product(
    kernel: Kernel, samples: Any, basis: Any, coefficients: Floats, then: Callable[[Floats], Any] = np.asarray
) -> Any:
    """``then(kernel(samples, basis) @ coefficients)``, a batch of rows at a time. ``coefficients`` may be a matrix."""
    kernel, total = kernel.resolved(), count(samples)
    simulated = _simulated_basis(kernel, total, basis, coefficients)

    def of_batch(rows: Any) -> Any:
        if simulated:
            return then(simulated.product(kernel, rows))
        return then((kernel(rows, basis) if len(coefficients) else np.empty((count(rows), 0))) @ coefficients)

    width = simulated.width if simulated else max(1, *coefficients.shape)
    if total <= (step := min(_BATCH_ROWS, max(1, _BATCH_ENTRIES // width))):
        return of_batch(samples)
    for start in range(0, total, step):
        part = of_batch(take(samples, slice(start, start + step)))
        if not start:
            result = np.empty((total, *part.shape[1:]), part.dtype)
        result[start : start + step] = part
        report_progress("rows", start + len(part), total)
    return result


class LazyMatrix:
    """``kernel(rows, columns)`` of an exact kernel. Like an array, it takes ``np.ix_``, ``np.asarray`` and ``@``."""

    def __init__(self, kernel: Kernel, rows: Any, columns: Any) -> None:
        self._kernel, self._rows, self._columns = kernel.resolved(), rows, columns
        self._states: Complexes | None = None

    def __getitem__(self, index: tuple[Ints, ...]) -> "LazyMatrix":
        rows, columns = map(np.ravel, index)
        left = take(self._rows, rows)
        is_symmetric = self._rows is self._columns and np.array_equal(rows, columns)
        return LazyMatrix(self._kernel, left, left if is_symmetric else take(self._columns, columns))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self._kernel(self._rows, None if self._rows is self._columns else self._columns)

    def __matmul__(self, vector: Floats) -> Floats:
        """Only the columns of the non-zero elements are computed. A symmetric matrix keeps its states, if they fit."""
        used, size = np.flatnonzero(vector), state_size(self._kernel, self._rows)
        fits = self._rows is self._columns and 0 < size * len(vector) <= _FIT_AMPLITUDES
        if not fits or size**2 > _OPERATOR_ELEMENTS_PER_ENTRY * len(used):
            return np.asarray(kernel_product(self._kernel, self._rows, take(self._columns, used), vector[used]))
        if self._states is None:
            self._states = _states(self._kernel, self._rows)
        operator = _operators(self._states[used], vector[used])
        batches = np.array_split(self._states, 1 + 16 * self._states.size // _BATCH_ENTRIES)
        return np.concatenate([_expectations(states, operator)[:, 0] for states in batches])


def state_size(kernel: Kernel, samples: Any) -> int:
    """The length of the kernel's state vectors if it is a simulated fidelity kernel on few qubits, else 0."""
    if type(kernel) is not FidelityKernel or not (kernel.numeric and kernel.is_exact):
        return 0
    template, simulator = kernel.angles(samples[:1])[0], kernel.opened_backend()
    if (size := 1 << template.num_qubits) > _MOST_AMPLITUDES or not runs_any_gate(simulator):
        return 0
    return size if simulator.cost(Task("states", template, 1)) < math.inf else 0


class _Basis:
    """Simulated training rows with their coefficients: as operators, or else as the states themselves."""

    def __init__(self, kernel: Any, rows: Any, coefficients: Floats, *, as_operators: bool) -> None:
        states = _states(kernel, rows)
        self._simulator, self._encode = kernel.opened_backend(), kernel.feature_map.encode
        self._template, self._angles = kernel.feature_map.angle_function(self._encode(rows[:1]).shape[1])
        self._matrix = _operators(states, coefficients) if as_operators else states.conj().T
        self._coefficients, self.as_operators, self.width = coefficients, as_operators, 4 * self._matrix.shape[1]

    def product(self, kernel: Any, rows: Any) -> Floats:
        states = self._simulator.states(self._template, self._angles(self._encode(rows)))
        kernel.count_simulations(len(states))
        if self.as_operators:
            return _expectations(states, self._matrix).reshape(-1, *self._coefficients.shape[1:])
        return np.asarray(abs(states @ self._matrix) ** 2 @ self._coefficients)


_last_basis: WeakKeyDictionary[Kernel, tuple[list[Any], _Basis | None]] = WeakKeyDictionary()


def _simulated_basis(kernel: Kernel, rows: int, basis: Any, coefficients: Floats) -> _Basis | None:
    """The basis, if it is the quicker way for this many rows. It is cached until any of its inputs changes."""
    if type(kernel) is not FidelityKernel or kernel.feature_map is None:
        return None
    if len(coefficients) <= math.prod(coefficients.shape[1:]) or (kernel._reuse and kernel._reuse.expects(rows)):
        return None
    inputs = kernel.feature_map, kernel.backend, kernel.shots, kernel.bit_flips, basis, coefficients
    key = [v.tobytes() if type(v) is np.ndarray else v for v in (*inputs, *vars(kernel.feature_map).values())]
    known, found = _last_basis.get(kernel, ([], None))
    if len(key) != len(known) or not all(
        a is b or (type(a) is bytes and a == b) for a, b in zip(key, known, strict=True)
    ):
        # Making the operators costs as much as using them on the basis, so they must be cheaper by a margin.
        worth = _OPERATOR_ELEMENTS_PER_ENTRY * (len(coefficients) + _ENTRIES_PER_CALL) // 3
        size = state_size(kernel, basis)
        cheaper = size**2 * coefficients[0].size <= worth
        is_useful = size and (cheaper or size * len(coefficients) <= _CACHED_AMPLITUDES)
        found = _Basis(kernel, basis, coefficients, as_operators=cheaper) if is_useful else None
        _last_basis[kernel] = key, found
    # On many rows, the simulator's own overlaps are quicker than products of states.
    return found if found and (found.as_operators or rows <= _FEW_ROWS) else None


def _states(kernel: Any, samples: Any) -> Complexes:
    states: Complexes = kernel.opened_backend().states(*kernel.angles(samples)[:2])
    kernel.count_simulations(len(states))
    return states


def _operators(states: Complexes, coefficients: Floats) -> Complexes:
    """The transposed operator of each column of coefficients, side by side."""
    columns, adjoint = coefficients.reshape(len(states), -1).T, states.conj().T
    return np.hstack([(adjoint * column) @ states for column in columns])


def _expectations(states: Complexes, operators: Complexes) -> Floats:
    applied = (states @ operators).reshape(len(states), -1, states.shape[1])
    return np.asarray(np.vecdot(applied.view(np.float64), states.view(np.float64)[:, None]))
