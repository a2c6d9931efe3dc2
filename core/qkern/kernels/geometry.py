"""The tools of Huang et al., "Power of data in quantum machine learning", arXiv 2011.01938.

As in the paper, each Gram matrix is first scaled so that its trace is its number of rows.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh
from sklearn.utils import check_array

from qkern.ir.arrays import Floats
from qkern.kernels.precomputed import symmetric_gram
from qkern.numerics import require_memory
from qkern.validation import one_of

_ROUND_OFF = 1e-14
_INDEFINITE = 1e-6


def geometric_difference(classical: Any, quantum: Any, *, regularization: float = 0.0) -> float:
    """``g = sqrt(||sqrt(Kq) Kc^-1 sqrt(Kq)||)``, in the spectral norm: how far any labels could favour ``quantum``.

    Near 1, the classical kernel learns any labels about as well. Near the square root of the number of rows or above,
    some labels are learnt much better by the quantum one. If ``classical`` is singular in a direction in which
    ``quantum`` is not, the result is in the millions rather than infinite.

    Args:
        classical: The Gram matrix of one kernel.
        quantum: That of another, on the same samples.
        regularization: The paper's lambda, which replaces ``Kc^-1`` with ``Kc (Kc + lambda)^-2``.

    >>> round(geometric_difference([[1, 0.75], [0.75, 1]], np.eye(2)), 6)
    2.0
    """
    return math.sqrt(max(_widest_gap(classical, quantum, regularization)[0], 0))


def model_complexity(gram: Any, y: Any, *, regularization: float = 0.0) -> float:
    """``s = y K^-1 y``. The test error of a kernel model fitted to ``y`` is bounded by about ``sqrt(s / rows)``.

    ``y`` holds numbers, which are used as they are; code two classes as -1 and 1. ``regularization`` is as in
    ``geometric_difference``.

    >>> round(model_complexity(np.eye(3), [1, -1, 1]), 6)
    3.0
    """
    matrix = _invertible(_scaled(gram, "gram"), regularization)
    targets = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    if targets.shape != (len(matrix),):
        raise ValueError(f"y must hold one number for each of the {len(matrix)} rows, not the shape {targets.shape}")
    return float(targets @ cho_solve(cho_factor(matrix), targets))


def engineered_labels(
    classical: Any, quantum: Any, *, task: str = "classification", regularization: float = 0.0
) -> Any:
    """The labels that favour ``quantum`` over ``classical`` most.

    For ``task="regression"`` they are the real numbers whose ``model_complexity`` is 1 for the quantum kernel and the
    square of the ``geometric_difference`` for the classical one. For ``"classification"`` they are 1 where those lie
    above their median, and -1 elsewhere. The other arguments are those of ``geometric_difference``.

    >>> engineered_labels([[1, 0.75], [0.75, 1]], np.eye(2)).prod().item()
    -1
    """
    one_of("task", task, ("classification", "regression"))
    square, direction = _widest_gap(classical, quantum, regularization)
    values = direction * np.sign(direction[np.abs(direction).argmax()]) / math.sqrt(square)
    return values if task == "regression" else np.where(values > np.median(values), 1, -1)


def _widest_gap(classical: Any, quantum: Any, regularization: float) -> tuple[float, Floats]:
    """``g^2`` and ``Kq u``, for the largest solution of ``Kq u = g^2 Kc u`` with ``u Kc u = 1``."""
    first, second = _scaled(classical, "classical"), _scaled(quantum, "quantum")
    if first.shape != second.shape:
        raise ValueError(f"both matrices must be of the same samples, but have {len(first)} and {len(second)} rows")
    levels, vectors = eigh(second, _invertible(first, regularization), subset_by_index=[len(first) - 1] * 2)
    return float(levels[0]), second @ vectors[:, 0]


def _scaled(gram: Any, name: str) -> Floats:
    matrix = symmetric_gram(gram, name)
    require_memory(6 * matrix.nbytes, f"factorising a matrix of {len(matrix):,} rows", "use a sample of the rows")
    if matrix.trace() <= 0:
        raise ValueError(f"{name} must be a Gram matrix, but its trace is {matrix.trace():g}")
    return np.asarray(matrix / matrix.diagonal().mean())


def _invertible(gram: Floats, regularization: float) -> Floats:
    """``(K + lambda)^2 K^-1``, after lifting eigenvalues that are lost in round-off."""
    if not (isinstance(regularization, Real) and 0 <= regularization < math.inf):
        raise ValueError(f"regularization must be a number, 0 or more, not {regularization!r}")
    lowest, identity = eigh(gram, eigvals_only=True, subset_by_index=[0, 0])[0], np.eye(len(gram))
    if lowest < -_INDEFINITE * len(gram):
        raise ValueError(f"a matrix has the eigenvalue {lowest:.2g}; pass a measured one through repair_gram first")
    if not regularization:
        return np.asarray(gram + max(0, _ROUND_OFF * len(gram) - lowest) * identity)
    levels, vectors = eigh(gram)
    return np.asarray(vectors * ((levels + regularization) ** 2 / levels.clip(1e-12 * regularization)) @ vectors.T)
