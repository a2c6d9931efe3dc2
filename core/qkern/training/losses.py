"""Losses of a Gram matrix. Each takes it with the matching rows of ``target_columns``, and gives value and gradient."""

from collections.abc import Callable

import numpy as np
from sklearn.svm import SVC, SVR

from qkern.ir.arrays import Floats
from qkern.kernels.alignment import alignment_with_gradient

Loss = Callable[[Floats, Floats], tuple[float, Floats]]

# Alignment ignores scale, so alone it often shrinks the bandwidth until all entries are near 1 and an SVM sees nothing.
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
    columns = targets if regression else 2 * targets[:, 1:] - 1 if targets.shape[1] == 2 else 2 * targets - 1
    duals = np.zeros(columns.shape)
    for dual, column in zip(duals.T, columns.T, strict=True):
        if np.ptp(column):  # a batch may lack a class
            machine = SVR(epsilon=_EPSILON) if regression else SVC()
            machine.set_params(kernel="precomputed", C=C, tol=_TOLERANCE).fit(gram, column)
            dual[machine.support_] = machine.dual_coef_[0]
    gain = np.vdot(duals, columns) - (_EPSILON * np.abs(duals).sum() if regression else 0)
    scale = C * duals.size
    return float(gain - np.vdot(duals, gram @ duals) / 2) / scale, duals @ duals.T / (-2 * scale)
