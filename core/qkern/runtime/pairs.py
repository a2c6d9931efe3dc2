"""The distinct rows, and the distinct pairs of rows, behind a kernel matrix."""

from functools import cached_property

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.numerics import require_memory
from qkern.runtime.hashing import row_hashes
from qkern.validation import checked_cell_shots


class Sides:
    """A matrix's distinct ``rows``, their ``hashes``, and the place among them of each ``left`` and ``right`` row."""

    def __init__(self, left: Floats, right: Floats | None) -> None:
        rows = left if right is None else np.concatenate([left, right])
        self.hashes, first, position = np.unique(row_hashes(rows), return_index=True, return_inverse=True)
        self.rows, self.left = rows[first], position[: len(left)]
        self.right = self.left if right is None else position[len(left) :]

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
        shots = np.zeros(len(self.rows), dtype=np.int64)
        np.maximum.at(shots, self.left, cells.max(axis=1))
        np.maximum.at(shots, self.right, cells.max(axis=0))
        return shots

    def entry_shots(self, row_shots: Ints) -> Ints:
        """For each cell, the shots per circuit of whichever of its rows had fewer."""
        return np.asarray(np.minimum.outer(row_shots[self.left], row_shots[self.right]))


class Pairs(Sides):
    """Each unordered pair of distinct rows once, with self-overlaps first, so that few jobs hold them.

    ``with_diagonal`` says whether the rows that are on both sides are also paired with themselves.
    """

    def __init__(self, left: Floats, right: Floats | None, with_diagonal: bool) -> None:
        super().__init__(left, right)
        on_left, on_right = (np.bincount(side, minlength=len(self.rows)) > 0 for side in (self.left, self.right))
        self.sides, shared = (np.flatnonzero(on_left), np.flatnonzero(on_right)), np.flatnonzero(on_left & on_right)
        self._diagonal = shared if with_diagonal else shared[:0]
        self.size = len(self.sides[0]) * len(self.sides[1]) - len(shared) * (len(shared) + 1) // 2 + len(self._diagonal)

    def __len__(self) -> int:
        return self.size

    def items(self) -> Ints:
        """The pairs of row numbers, of shape ``(size, 2)``."""
        first, second = np.divmod(self._codes, len(self.rows))
        return np.stack([np.where(first, first - 1, second), second], axis=1)

    def among(self, candidates: Ints) -> Ints:
        """Those of some pairs of row numbers that are in ``items``, which need not be listed for this."""
        (first, second), (lefts, rights) = candidates.T, self.sides
        crossing = np.isin(first, lefts) & np.isin(second, rights) | np.isin(first, rights) & np.isin(second, lefts)
        return candidates[np.where(first == second, np.isin(first, self._diagonal), crossing & (first < second))]

    @cached_property
    def cells(self) -> Ints:
        """For each cell of the matrix, its position in ``items``; ``size`` for a row with itself that is not listed."""
        lefts, rights = self.sides
        codes = self._code(lefts[:, None], rights)
        position = np.searchsorted(self._codes, codes)
        table = np.where(np.append(self._codes, -1)[position] == codes, position, self.size)
        return table[np.searchsorted(lefts, self.left)].take(np.searchsorted(rights, self.right), axis=1)

    @cached_property
    def _codes(self) -> Ints:
        lefts, rights = self.sides
        mirrored = np.isin(lefts, rights)[:, None] & np.isin(rights, lefts) & (lefts[:, None] >= rights)
        codes = self._code(lefts[:, None], rights)[~mirrored]
        return np.sort(np.concatenate([codes, self._code(self._diagonal, self._diagonal)]))

    def _code(self, first: Ints, second: Ints) -> Ints:
        return np.asarray(
            (np.minimum(first, second) + 1) * (first != second) * len(self.rows) + np.maximum(first, second)
        )
