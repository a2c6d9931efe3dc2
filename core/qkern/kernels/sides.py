"""The two sides of a matrix, for kernels that measure each sample by itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.numerics import require_memory
from qkern.runtime import distinct_rows
from qkern.validation import checked_cell_shots


@dataclass(frozen=True, eq=False)
class Sides:
    """The distinct angle rows of a call, and the position among them of each row of ``X`` and of ``Y``."""

    angles: Floats
    left: Ints
    right: Ints

    @classmethod
    def of_angles(cls, left: Floats, right: Floats | None) -> Self:
        angles, position = distinct_rows(left if right is None else np.concatenate([left, right]))
        return cls(angles, position, position) if right is None else cls(angles, *np.split(position, [len(left)]))

    def of(self, rows: Floats) -> tuple[Floats, Floats]:
        """Both sides' rows of a table with one for each distinct row. In a symmetric call they are one array."""
        left = rows[self.left]
        return left, left if self.left is self.right else rows[self.right]

    def require_memory(self, matrices: int) -> None:
        shape = len(self.left), len(self.right)
        advice = "use fewer rows at a time, or write it to a file with kernel.matrix(X, out=...)"
        require_memory(8 * matrices * shape[0] * shape[1], f"a {shape[0]:,} x {shape[1]:,} matrix", advice)

    def row_shots(self, cell_shots: Ints | None) -> Ints | None:
        """For each distinct row, the most shots that any of its cells asks for."""
        if cell_shots is None:
            return None
        cells = checked_cell_shots(cell_shots, (len(self.left), len(self.right)))
        shots = np.zeros(len(self.angles), dtype=np.int64)
        np.maximum.at(shots, self.left, cells.max(axis=1))
        np.maximum.at(shots, self.right, cells.max(axis=0))
        return shots

    def entry_shots(self, row_shots: Ints) -> Ints:
        """For each cell, the shots per circuit of whichever of its rows had fewer."""
        return np.asarray(np.minimum.outer(row_shots[self.left], row_shots[self.right]))
