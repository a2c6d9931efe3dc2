"""Plots of Gram matrices, and of how they change with the bandwidth."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils import check_array

from qkern.kernels.alignment import resolve_task
from qkern.plots.style import FAINT, INK, MAX_NAMED_CLASSES, axis, colour, shortened, write


def plot_gram(gram: Any, y: Any = None, *, task: str = "auto", ax: Axes | None = None) -> Axes:
    """A kernel matrix with its colour bar. With ``y``, rows and columns are sorted by it and classes are named."""
    matrix = check_array(gram, input_name="gram")
    if y is not None and matrix.shape != (np.size(y),) * 2:
        raise ValueError(f"y has {np.size(y)} values, so gram must be square of that size, not {matrix.shape}")
    ax = axis(ax)
    order = slice(None) if y is None else np.argsort(np.ravel(y), kind="stable")
    image = ax.imshow(matrix[order][:, order], vmin=min(0, matrix.min()), cmap="magma", interpolation="none")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    classes, sizes = np.unique([] if y is None else y, return_counts=True)
    if y is None or resolve_task(y, task) == "regression" or len(classes) > MAX_NAMED_CLASSES:
        ax.set_xlabel("samples" if y is None else "samples, by rising target")
        return ax
    ends = np.cumsum(sizes) - 0.5
    crowded = sum(len(shortened(name)) + 2 for name in classes) > 36
    for side in ax.xaxis, ax.yaxis:
        side.set_ticks(ends - sizes / 2, [shortened(name) for name in classes])
        write(side.get_ticklabels(), classes)
    ax.tick_params(length=0, labelbottom=not crowded)
    if max(len(shortened(name)) for name in classes) * len(classes) <= 30:
        for label in ax.get_yticklabels():
            label.set(rotation=90, verticalalignment="center")
    for end in ends[:-1]:
        ax.axhline(end, color="white", linewidth=0.6)
        ax.axvline(end, color="white", linewidth=0.6)
    return ax


def plot_spectrum(gram: Any, *, ax: Axes | None = None) -> Axes:
    """The eigenvalues of a Gram matrix as shares of its trace, beside the flat spectrum of the identity."""
    matrix = check_array(gram, input_name="gram")
    shares = np.linalg.eigvalsh(matrix)[::-1] / (matrix.trace() or 1)
    shown = shares[shares > 1e-12]
    ax = axis(ax)
    ax.loglog(np.arange(1, len(shown) + 1), shown, ".-", color=colour(0), markersize=4, label="kernel")
    ax.axhline(1 / len(shares), color=INK, linestyle=":", linewidth=1, label="identity matrix")
    ax.set(xlabel="rank", ylabel="eigenvalue / trace", xlim=(0.9, 1.1 * len(shares)))
    ax.legend(fontsize="small", frameon=False)
    return ax


def plot_sweep(diagnosis: Any, *, ax: Axes | None = None) -> Axes:
    """The score, alignment and mean entry at each bandwidth that ``diagnose`` tried."""
    if not diagnosis.sweep:
        raise ValueError(f"a {diagnosis.kernel} has no bandwidth, so there is no sweep to plot")
    ax = axis(ax)
    bandwidths = [point.bandwidth for point in diagnosis.sweep]
    for index, (name, label) in enumerate({"score": diagnosis.metric, "alignment": "", "mean": "mean entry"}.items()):
        values = [getattr(point, name) for point in diagnosis.sweep]
        ax.semilogx(bandwidths, values, ".--" if index else "o-", color=colour(index), label=label or name)
    if "RBF" in diagnosis.comparison:
        ax.axhline(diagnosis.comparison["RBF"].score.mean, color=INK, linestyle=":", linewidth=1, label="tuned RBF")
    given = next(point.bandwidth for point in diagnosis.sweep if point.factor == 1)
    ax.axvline(given, color=FAINT, linewidth=4, zorder=0, label="as given")
    ax.set(xlabel="bandwidth", ylim=(max(ax.get_ylim()[0], -0.25), 1.04))
    ax.legend(fontsize="small", frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax
