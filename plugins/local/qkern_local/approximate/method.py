"""What the approximations have in common: each refines its values level by level, and estimates their errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qkern.ir import Pauli, Template
from qkern.ir.arrays import Bools, Floats, Ints

Check = Callable[[], None]
"""Is called often during long work, and raises ``TimeoutError`` to end it."""


class Job(NamedTuple):
    """A call of the engine."""

    template: Template
    angles: Floats
    paulis: tuple[Pauli, ...]
    tolerance: float
    memory_limit: int


class Method(ABC):
    """Approximations of a job's values. What one row gets does not depend on the others.

    Attributes:
        values, errors: The latest results, which start as 0 with an infinite error.
        likely_errors: The errors that a typical circuit would have. They only rank values whose ``errors`` are wide.
        levels: The level that each row has reached. The first is 0, and each takes several times as long as the last.
        shortfalls: Roughly how far each row is from converging. The further, the less time a method is given.
        exhausted: The rows that a higher level would not help, or for which it would not fit in memory.
    """

    def __init__(self, job: Job) -> None:
        self._job, shape = job, (len(job.angles), len(job.paulis))
        self.values, self.errors, self.likely_errors = np.zeros(shape), np.full(shape, np.inf), np.full(shape, np.inf)
        self.levels, self.exhausted = np.full(len(job.angles), -1.0), np.zeros(len(job.angles), dtype=bool)
        self.shortfalls = np.full(len(job.angles), 0.1)

    @abstractmethod
    def seconds(self, rows: Ints, step: float, wanted: Bools) -> Floats:
        """What it would take one thread to raise each row's level by ``step``, from a count of operations."""

    @abstractmethod
    def refine(self, rows: Ints, step: float, wanted: Bools, check: Check) -> None:
        """Raise the level of some rows, which is the same for all, and compute at least their ``wanted`` values."""
