"""Making a measured training Gram matrix positive semidefinite, and treating test rows to match."""

from dataclasses import dataclass

import numpy as np

from qkern.ir.arrays import Floats

REPAIRS = ("clip", "shift", "flip")


@dataclass(frozen=True, eq=False)
class Repair:
    """A repaired Gram matrix. ``row_map``, where there is one, is the matrix with ``original @ row_map == gram``."""

    gram: Floats
    row_map: Floats | None

    def rows(self, against_training: Floats) -> Floats:
        """Test rows against every training sample, changed as the training rows were."""
        return against_training if self.row_map is None else against_training @ self.row_map


def repair_gram(gram: Floats, method: str = "clip", weights: Floats | None = None) -> Repair:
    """Remove the negative eigenvalues that noise gave a symmetric training matrix.

    ``"clip"`` sets them to zero, which gives the nearest valid matrix and so never moves it further from the truth.
    ``"flip"`` changes their sign. ``"shift"`` raises the diagonal; it leaves all other entries, and so test rows,
    as they are. A matrix that is already valid is returned unchanged. Where rows were measured with unequal care,
    ``weights`` (one positive number each) makes the change fall on those of little weight.

    >>> repair_gram(np.array([[1.0, 2.0], [2.0, 1.0]])).gram
    array([[1.5, 1.5],
           [1.5, 1.5]])
    """
    if method not in REPAIRS:
        raise ValueError(f"repair must be one of {', '.join(REPAIRS)} or None, not {method!r}")
    if gram.ndim != 2 or gram.shape != gram.T.shape or not np.allclose(gram, gram.T):
        raise ValueError("only a symmetric training Gram matrix can be repaired, never a matrix of test rows")
    scale = np.ones(len(gram)) if weights is None else weights / weights.max()
    levels, vectors = np.linalg.eigh(gram * np.outer(scale, scale))
    if levels[0] >= -1e-12 * max(levels[-1], 1):
        return Repair(gram, None)
    if method == "shift":
        return Repair(gram - np.diag(levels[0] / scale**2), None)
    negative = vectors[:, levels < 0]
    row_map = np.eye(len(gram)) - (1 if method == "clip" else 2) * (scale[:, None] * negative) @ (negative.T / scale)
    repaired = gram @ row_map
    return Repair((repaired + repaired.T) / 2, row_map)
