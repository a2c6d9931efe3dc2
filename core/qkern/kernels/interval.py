"""The classical kernel on positions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.numerics import require_memory

NOT_FOUND = -1
"""The position that a search reports when there is nothing to find."""


@dataclass(eq=False, repr=False)
class IntervalKernel(Kernel):
    """The overlap of two intervals, ``max(0, 1 - d / interval)`` at distance ``d``, or its square.

    Samples are the positions that ``GroverSearch``, ``PatternSearch`` and ``DiscreteLog`` return, with one column per
    axis; the axes multiply. Rows of -1, for "not found", are like each other and unlike any position.

    Args:
        interval: The length of an interval, for all axes or for each.
        size: The length at which positions wrap around, for all axes or for each. ``None`` puts them on a line.
        squared: The square is what ``FidelityKernel`` measures on ``GroverMap`` and ``PatternMap``. ``False`` gives
            the overlap itself, Equation 14 of Muser et al.

    >>> IntervalKernel(interval=4, size=16, squared=False)([[0], [1], [14]])
    array([[1.  , 0.75, 0.5 ],
           [0.75, 1.  , 0.25],
           [0.5 , 0.25, 1.  ]])
    """

    interval: float | Sequence[float] = 2
    size: int | Sequence[int] | None = None
    _: KW_ONLY
    squared: bool = True

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        left = self._positions(X, "X")
        right = left if Y is None else self._positions(Y, "Y")
        if left.shape[1] != right.shape[1]:
            raise ValueError(f"X has {left.shape[1]} features, but Y has {right.shape[1]}")
        what = f"a {len(left):,} x {len(right):,} matrix"
        require_memory(
            8 * min(2, left.shape[1]) * len(left) * len(right), what, "use fewer rows, or matrix(X, out=...)"
        )
        # Positions repeat, so each axis is worked out for its distinct values and then spread out.
        result = None
        for x, y, interval, size in zip(left.T, right.T, *self._axes(left.shape[1]), strict=True):
            (rows, row), (columns, column) = np.unique(x, return_inverse=True), np.unique(y, return_inverse=True)
            distance = abs(rows[:, None] - columns)
            overlap = np.maximum(0, 1 - np.minimum(distance, size - distance) / interval)
            overlap[(rows == NOT_FOUND)[:, None] != (columns == NOT_FOUND)] = 0
            table = (overlap**2 if self.squared else overlap).take(column, axis=1).take(row, axis=0)
            result = table if result is None else np.multiply(result, table, out=result)
        return np.asarray(result)

    def _axes(self, count: int) -> tuple[Floats, Floats]:
        """The interval and the size of each axis."""
        intervals = _per_axis("interval", self.interval, count)
        sizes = np.full(count, np.inf) if self.size is None else _per_axis("size", self.size, count)
        if (2 * intervals > sizes).any():
            raise ValueError(f"interval must be at most half of size={self.size}, not {self.interval}")
        return intervals, sizes

    def _positions(self, samples: Any, name: str) -> Floats:
        array = check_array(samples, dtype=np.float64, ensure_2d=False, input_name=name)
        positions: Floats = array.reshape(len(array), -1)
        valid = ((positions >= 0) & (positions < self._axes(positions.shape[1])[1])).all(axis=1)
        if len(faults := np.flatnonzero(~valid & (positions != NOT_FOUND).any(axis=1))):
            bound = "0 or more" if self.size is None else f"from 0 to below size={self.size}"
            raise ValueError(
                f"row {faults[0]} of {name} is {positions[faults[0]].tolist()}, but a position is {bound}, "
                f"or {NOT_FOUND} for not found"
            )
        return positions


def _per_axis(name: str, value: Any, count: int) -> Floats:
    values = np.asarray(value)
    if values.dtype.kind not in "iuf" or values.shape not in ((), (count,)) or not (values > 0).all():
        raise ValueError(f"{name} must be a positive number, or one for each of the {count} column(s), not {value!r}")
    return np.broadcast_to(values.astype(np.float64), count)
