"""The back end ``local:approximate``."""

import math
import warnings
from numbers import Real

import numpy as np

from qkern.backend import PermanentError, Simulator, Task, TooLargeError
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Floats
from qkern.numerics import require_memory
from qkern.numerics.threads import one_blas_thread
from qkern.validation import positive_number
from qkern_local import gpu
from qkern_local.approximate.method import Job
from qkern_local.approximate.race import ROUND_OFF, WIDE, Race

_MOST_GATES = 200_000
_ROWS_PER_BATCH = 32


class ApproximationWarning(UserWarning):
    """Some approximate values missed their tolerance in the time allowed."""


class ApproximateEngine(Simulator):
    """Expectation values to a tolerance, by Pauli propagation and by tensor networks.

    The methods are refined step by step, the cheapest and most accurate first, until one meets the tolerance.

    Args:
        tolerance: The estimated error that is enough for each value. With ``None`` the engine takes no task.
        row_seconds: The time allowed for each row. A call that returns errors then gives the best values so far, with
            an ``ApproximationWarning``, and any other call raises.
        memory_limit: The working memory of a job in bytes, apart from its result.
    """

    def __init__(
        self, *, tolerance: float | None = 0.01, row_seconds: float = 6.0, memory_limit: int | None = None
    ) -> None:
        if tolerance is not None and not (isinstance(tolerance, Real | float) and 0 < tolerance < 1):
            raise ValueError(f"tolerance must be None or a number between 0 and 1, such as 0.01, not {tolerance!r}")
        self.tolerance, self.row_seconds = tolerance, positive_number("row_seconds", row_seconds)
        self.memory_limit = gpu.memory_limit(memory_limit, on_gpu=False)

    def cost(self, task: Task) -> float:
        """The time allowed, as only running shows the need. Any quicker exact engine is preferred."""
        able = self.tolerance and task.kind == "expectations" and not task.gradient
        if not able or task.template.circuit.gate_counts().total() > _MOST_GATES:
            return math.inf
        return max(1, task.rows) * self.row_seconds

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        values, errors = self._approximate(template, angles, paulis, stop_at_miss=True)
        if note := self._missed(errors):
            raise PermanentError(f"{note} estimate() and qkern.expectations() return such values with their errors.")
        return values

    def expectations_with_errors(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]
    ) -> tuple[Floats, Floats]:
        values, errors = self._approximate(template, angles, paulis, stop_at_miss=False)
        if note := self._missed(errors):
            warnings.warn(note, ApproximationWarning, stacklevel=2)
        return values, errors

    def _approximate(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], stop_at_miss: bool
    ) -> tuple[Floats, Floats]:
        if self.tolerance is None or self.cost(Task("expectations", template, 1)) == math.inf:
            raise TooLargeError(f"approximation needs a tolerance, and a circuit of at most {_MOST_GATES:,} gates")
        size = len(angles) * (len(paulis) + template.num_qubits)
        require_memory(160 * size, "the table of expectation values", "ask for fewer rows at a time")
        job = Job(template, angles, paulis, max(self.tolerance, ROUND_OFF), self.memory_limit)
        race = Race(job, self.row_seconds)
        with one_blas_thread():
            for start in range(0, len(angles) if paulis else 0, _ROWS_PER_BATCH):
                race.run(rows := np.arange(start, min(start + _ROWS_PER_BATCH, len(angles))))
                if stop_at_miss and race.errors[rows].max() > job.tolerance:
                    return race.values[: rows[-1] + 1], race.errors[: rows[-1] + 1]
        return race.values, race.errors

    def _missed(self, errors: Floats) -> str:
        """What to tell the user if any errors are above the tolerance."""
        if not (missed := np.count_nonzero(errors > max(self.tolerance or 0, ROUND_OFF))):
            return ""
        unknown = int(np.count_nonzero(errors > max(self.tolerance or 0, WIDE)))
        unconverged = f"No method converged for {unknown:,} of them, so qkern cannot tell how wrong those are. "
        return (
            f"{missed:,} of {errors.size:,} values miss tolerance={self.tolerance:g}, with estimated errors of up to "
            f"{errors.max():.2g}. {unconverged if unknown else ''}Use fewer repetitions or smaller angles, or allow "
            f"more time: get_backend('local', tolerance=..., row_seconds={10 * self.row_seconds:g})."
        )
