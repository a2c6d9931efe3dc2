"""The back end ``local:approximate``."""

import math
import warnings
from contextlib import suppress
from numbers import Real

import numpy as np

from qkern.backend import Simulator, Task, TooLargeError
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Bools, Floats
from qkern.numerics import default_limit, require_memory
from qkern.numerics.memory import checked_limit
from qkern.progress import report_progress

_MOST_GATES = 200_000
_ROWS_PER_BATCH = 32
# No error estimate is below the round-off of a long circuit.
_ROUND_OFF = 1e-11


class ApproximationWarning(UserWarning):
    """An approximation missed its tolerance, or its error estimate rests on an assumption about the circuit."""


class ApproximateEngine(Simulator):
    """Expectation values to a tolerance, by Pauli propagation or a truncated matrix product state.

    Both are refined step by step, the one that has had less time first, until either meets the tolerance.

    Args:
        tolerance: The estimated error that is enough for each value. With ``None`` the engine takes no task.
        row_seconds: About how long each method may work on one row. The best values so far are then returned, with
            their larger errors and an ``ApproximationWarning``.
        memory_limit: The working memory of a job in bytes, apart from its result.
    """

    def __init__(
        self, *, tolerance: float | None = 0.01, row_seconds: float = 3.0, memory_limit: int | None = None
    ) -> None:
        if tolerance is not None and not _between(0, tolerance, 1):
            raise ValueError(f"tolerance must be None or a number between 0 and 1, such as 0.01, not {tolerance!r}")
        if not _between(0, row_seconds, 1e9):
            raise ValueError(f"row_seconds must be a positive number of seconds, not {row_seconds!r}")
        self.tolerance, self.row_seconds = tolerance, row_seconds
        self.memory_limit = default_limit() if memory_limit is None else checked_limit(memory_limit)

    def cost(self, task: Task) -> float:
        """The time allowed to both methods, as only running shows the need. Any quicker exact engine is preferred."""
        able = self.tolerance and task.kind == "expectations" and not task.gradient
        if not able or task.template.circuit.gate_counts().total() > _MOST_GATES:
            return math.inf
        return 2 * max(1, task.rows) * self.row_seconds

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        return self.expectations_with_errors(template, angles, paulis)[0]

    def expectations_with_errors(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]
    ) -> tuple[Floats, Floats]:
        if self.tolerance is None or self.cost(Task("expectations", template, 1)) == math.inf:
            raise TooLargeError(f"approximation needs a tolerance, and a circuit of at most {_MOST_GATES:,} gates")
        shape = len(angles), len(paulis)
        require_memory(17 * math.prod(shape), "the table of expectation values", "ask for fewer rows at a time")
        values, errors, scrambled = np.empty(shape), np.empty(shape), np.zeros(shape, dtype=bool)
        for start in range(0, len(angles) if paulis else 0, _ROWS_PER_BATCH):
            rows = slice(start, min(start + _ROWS_PER_BATCH, len(angles)))
            values[rows], errors[rows], scrambled[rows] = self._race(template, angles[rows], paulis, self.tolerance)
            report_progress("approximating", rows.stop, len(angles))
        self._warn(errors > max(self.tolerance, _ROUND_OFF), errors, scrambled)
        return values, errors

    def _race(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], tolerance: float
    ) -> tuple[Floats, Floats, Bools]:
        """The values, their errors, and where those assume that the circuit scrambles."""
        from qkern_local.approximate.methods import Method, PauliPropagation, TruncatedMps

        job = template, angles, paulis, self.memory_limit
        methods: list[Method] = [TruncatedMps(*job)]
        with suppress(TooLargeError):
            methods.append(PauliPropagation(*job))
        values, errors = methods[0].values.copy(), methods[0].errors.copy()
        wanted, scrambled = np.ones(values.shape, dtype=bool), np.zeros(values.shape, dtype=bool)
        while True:
            totals = np.array([method.spent + method.next_seconds(wanted) for method in methods])
            going = wanted.any(axis=1) & (totals.min(axis=0) <= self.row_seconds)
            if not going.any():
                break
            for number, method in enumerate(methods):
                if len(rows := np.flatnonzero(going & (totals.argmin(axis=0) == number))):
                    method.refine(rows, wanted, self.row_seconds)
            best = np.argmin([method.errors for method in methods], axis=0)
            for number, method in enumerate(methods):
                for kept, found in (values, method.values), (errors, method.errors), (scrambled, method.scrambled):
                    np.copyto(kept, found, where=wanted & (best == number))
            wanted &= errors > max(tolerance, _ROUND_OFF)
        values = np.clip(values, -1, 1)
        return values, np.clip(errors, _ROUND_OFF, 1 + abs(values)), scrambled

    def _warn(self, missed: Bools, errors: Floats, scrambled: Bools) -> None:
        notes = []
        if missed.any():
            notes.append(
                f"{missed.sum():,} of {missed.size:,} values miss tolerance={self.tolerance:g}, with estimated errors "
                f"of up to {errors.max():.2g}. Use fewer repetitions or smaller angles, or allow more time: "
                f"get_backend('local:approximate', tolerance=..., row_seconds={10 * self.row_seconds:g})."
            )
        if scrambled.any():
            notes.append(
                f"The circuit scrambles {scrambled.sum():,} values. Their error estimates assume that long Pauli "
                "strings average out, which fails for a circuit that undoes its own gates."
            )
        if notes:
            warnings.warn(" ".join(notes), ApproximationWarning, stacklevel=3)


def _between(low: float, value: object, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high
