"""Losses of a Gram matrix. Each takes it with the matching rows of ``target_columns``, and gives value and gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qkern.ir.arrays import Bools, Floats
from qkern.kernels.alignment import alignment_with_gradient
from qkern.learn.solver import solve

Loss = Callable[[Floats, Any], tuple[float, Floats]]

# Alignment ignores scale, so it often shrinks the bandwidth until all entries are near 1, where an SVM learns nothing.
# Counting each entry as uncertain by this much prevents that.
_ENTRY_NOISE = 0.05
_TOLERANCE = 1e-6
_EPSILON = 0.1


def alignment_loss(gram: Floats, targets: Floats) -> tuple[float, Floats]:
    """One minus the centred alignment."""
    alignment, gradient = alignment_with_gradient(gram, targets, _ENTRY_NOISE)
    return 1 - alignment, np.negative(gradient, out=gradient)


def svm_loss(gram: Floats, targets: Floats, *, C: float, regression: bool) -> tuple[float, Floats]:
    """The optimum of an SVM, per sample and unit of ``C``: one machine for each class against the rest, or each target.

    At an optimum the dual coefficients may be held fixed while differentiating (Danskin's theorem).
    """
    columns = _machine_targets(targets, regression)
    duals, _ = _fit_machines(gram, columns, C, regression)
    gain = np.vdot(duals, columns) - (_EPSILON * np.abs(duals).sum() if regression else 0)
    scale = C * duals.size
    return float(gain - np.vdot(duals, gram @ duals) / 2) / scale, duals @ duals.T / (-2 * scale)


def held_out_losses(gram: Floats, targets: Floats, held: Bools, *, C: float, regression: bool) -> Floats:
    """The hinge loss or squared error of each ``held`` row, under the machines of ``svm_loss`` on the others."""
    columns = _machine_targets(targets, regression)
    duals, intercepts = _fit_machines(gram[~held][:, ~held], columns[~held], C, regression)
    decisions = gram[held][:, ~held] @ duals + intercepts
    losses = (decisions - columns[held]) ** 2 if regression else np.maximum(0, 1 - decisions * columns[held])
    return np.asarray(losses.sum(axis=1))


def own_loss(function: Callable[[Floats, Any], Any], gram: Floats, y: Any) -> tuple[float, Any]:
    """The checked value of a user's loss, and its gradient in ``gram`` or ``None``."""
    found = function(gram, y)
    value, gradient = found if isinstance(found, tuple) else (found, None)
    if np.ndim(value) or not np.isfinite(value) or not (gradient is None or np.shape(gradient) == gram.shape):
        raise ValueError(f"loss(gram, y) must return a finite number, or that and its gradient in gram, not {found!r}")
    return float(value), None if gradient is None else np.asarray(gradient, dtype=np.float64)


def _machine_targets(targets: Floats, regression: bool) -> Floats:
    return targets if regression else 2 * targets[:, 1:] - 1 if targets.shape[1] == 2 else 2 * targets - 1


def _fit_machines(gram: Floats, columns: Floats, C: float, regression: bool) -> tuple[Floats, Floats]:
    """The dual coefficients and the intercept for each column."""
    duals, intercepts = np.zeros(columns.shape), columns[0].copy()
    for position in np.flatnonzero(np.ptp(columns, axis=0)):  # a batch may lack a class
        task = "regression" if regression else "classification"
        found = solve(task, gram, columns[:, position], C=C, epsilon=_EPSILON, tol=_TOLERANCE)
        (duals[:, position],), (intercepts[position],), _ = found
    return duals, intercepts
