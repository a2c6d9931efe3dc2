"""How a kernel sees a data set: its matrix, its spectrum, the effect of its bandwidth, and a model's predictions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.text import Text
from sklearn.base import is_regressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from qkern.ir.arrays import Floats
from qkern.kernels.alignment import resolve_task
from qkern.kernels.base import Kernel
from qkern.kernels.quantum import MapClient
from qkern.plots.style import FAINT, INK, axis, colour, shortened

_STEPS, _SLICE_STEPS = 160, 64
_MAX_NAMED_CLASSES = 12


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
    if y is None or resolve_task(y, task) == "regression" or len(classes) > _MAX_NAMED_CLASSES:
        ax.set_xlabel("samples" if y is None else "samples, by rising target")
        return ax
    ends = np.cumsum(sizes) - 0.5
    crowded = sum(len(shortened(name)) + 2 for name in classes) > 36
    for side in ax.xaxis, ax.yaxis:
        side.set_ticks(ends - sizes / 2, [shortened(name) for name in classes])
        _write(side.get_ticklabels(), classes)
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


def plot_decision_boundary(
    model: Any, X: Any, y: Any, *, feature_names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """The classes or values that a fitted model predicts, under the samples.

    With more than two features it shows the plane of the first two standardised principal components. That takes
    thousands of predictions, so a model that takes shots is refused.
    """
    parts = [getattr(model, "kernel_", None), *getattr(model, "best_estimator_", model).get_params().values()]
    if any(isinstance(part, Kernel | MapClient) and not part.is_exact for part in parts):
        raise ValueError("a boundary would spend shots on thousands of points; plot a model with an exact kernel")
    rows, y = check_array(X, dtype=np.float64, input_name="X"), np.ravel(y)
    if len(y) != len(rows):
        raise ValueError(f"X and y have inconsistent numbers of samples: {len(rows)} and {len(y)}")
    default_names = getattr(X, "columns", [f"x{index}" for index in range(rows.shape[1])])
    names = list(default_names if feature_names is None else feature_names)
    points, across, up, grid = _plane(rows, y if is_regressor(model) else None)
    predicted = model.predict(pd.DataFrame(grid, columns=X.columns) if hasattr(X, "columns") else grid)

    ax = axis(ax)
    dots: dict[str, Any] = {"s": 16, "edgecolors": "white", "linewidths": 0.5, "clip_on": False}
    if not is_regressor(model):
        classes = np.union1d(model.classes_, y)
        codes, regions = np.searchsorted(classes, y), np.searchsorted(classes, predicted)
        shades = ListedColormap([0.72 + 0.28 * np.array(colour(code)) for code in range(len(classes))])
        _fill(ax, across, up, regions, cmap=shades, vmin=-0.5, vmax=len(classes) - 0.5)
        handles = [ax.scatter(*points[codes == code].T, color=colour(code), **dots) for code in range(len(classes))]
        if len(classes) <= _MAX_NAMED_CLASSES:
            legend = ax.legend(handles, ["class"] * len(classes), fontsize="small", handletextpad=0, framealpha=0.9)
            _write(legend.get_texts(), classes)
    elif rows.shape[1] == 1:
        ax.scatter(*points.T, color=colour(0), **dots)
        ax.plot(across, predicted, color=colour(1))
    else:
        scale: dict[str, Any] = {"cmap": "viridis", "vmin": y.min(), "vmax": y.max()}
        _fill(ax, across, up, predicted, **scale)
        samples = ax.scatter(points[:, 0], points[:, 1], c=y, **dots, **scale)
        ax.figure.colorbar(samples, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    if rows.shape[1] > 2:
        names = ["first principal component", "second principal component"]
    elif rows.shape[1] == 1:
        names.append("target" if is_regressor(model) else "")
        ax.yaxis.set_visible(is_regressor(model))
    _write([ax.xaxis.label, ax.yaxis.label], names)
    return ax


def _plane(rows: Floats, heights: Any) -> tuple[Floats, Floats, Floats, Floats]:
    """The samples in the plane, the steps along both of its sides, and the grid as rows of features."""
    if rows.shape[1] == 1:
        # Classes are spread over the height of the plot, so that their dots do not hide each other.
        points = np.column_stack([rows, np.linspace(0, 1, len(rows)) if heights is None else heights])
        across = np.linspace(rows.min(), rows.max(), 4 * _STEPS)
        return points, across, np.array([0.0, 1.0]), across[:, None]
    if rows.shape[1] == 2:
        points, origin, directions, steps = rows, np.zeros(2), np.eye(2), _STEPS
    else:
        scaler = StandardScaler().fit(rows)
        components = np.linalg.svd(scaler.transform(rows), full_matrices=False)[2][:2]
        points, origin, directions = scaler.transform(rows) @ components.T, scaler.mean_, components * scaler.scale_
        steps = _SLICE_STEPS
    across, up = np.linspace(points.min(axis=0), points.max(axis=0), steps).T
    grid = origin + np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2) @ directions
    return points, across, up, grid.clip(rows.min(axis=0), rows.max(axis=0))


def _fill(ax: Axes, across: Floats, up: Floats, values: Any, **scale: Any) -> None:
    # A constant feature still needs some width.
    sides = [(side[0], side[-1]) if side[0] < side[-1] else (side[0] - 1, side[0] + 1) for side in (across, up)]
    image, extent = np.reshape(values, (-1, len(across))), (*sides[0], *sides[1])
    smooth: dict[str, Any] = {"interpolation": "bicubic", "interpolation_stage": "rgba"}
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", **smooth, **scale)


def _write(artists: Iterable[Text], values: Iterable[object]) -> None:
    """Show users' labels as the text they are: never as mathtext or TeX, on one line, and cut if long."""
    for artist, value in zip(artists, values, strict=True):
        artist.set(text=shortened(value), parse_math=False, usetex=False)
