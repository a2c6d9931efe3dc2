"""Histograms of counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from qkern.backend import Counts
from qkern.validation import whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 8


def plot_histogram(counts: Counts | Mapping[str, int], *, top: int = 32, ax: Axes | None = None) -> Axes:
    """The share of shots that gave each outcome, for the result of ``run`` or one row of it.

    Args:
        counts: Up to eight rows are drawn side by side.
        top: The number of outcomes to show. Rarer ones are summed in a bar named ``rest``.
    """
    from qkern.plots.style import axis, colour

    if isinstance(counts, Counts) and len(counts) > _MOST_ROWS:
        raise ValueError(f"a histogram shows up to {_MOST_ROWS} rows, not {len(counts):,}; choose one, as in counts[0]")
    rows = [counts[row] for row in range(len(counts))] if isinstance(counts, Counts) else [counts]
    outcomes = sorted(set().union(*rows))
    shares = np.array([[row.get(outcome, 0) for outcome in outcomes] for row in rows], dtype=float)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    shown = np.sort(np.argsort(-shares.sum(axis=0), kind="stable")[: whole_number("top", top)])
    labels, heights = [outcomes[column] for column in shown], shares[:, shown]
    if len(shown) < len(outcomes):
        labels, heights = [*labels, "rest"], np.column_stack([heights, 1 - heights.sum(axis=1)])
    ax, width = axis(ax), 0.8 / len(rows)
    for number, row in enumerate(heights):
        centres = np.arange(len(labels)) + (number + 0.5) * width - 0.4
        ax.bar(centres, row, width, color=colour(number), label=f"row {number}")
    upright = len(labels) * max(map(len, labels), default=0) > 48
    ax.set_xticks(range(len(labels)), labels, rotation=90 * upright, family="monospace", parse_math=False)
    ax.set(xlabel="outcome", ylabel="share of shots")
    if len(rows) > 1:
        ax.legend()
    return ax
