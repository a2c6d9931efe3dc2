"""The classical kernels that a projected kernel applies to rows of Bloch-vector components."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from qkern.ir.arrays import Floats

_EQUAL = 1e-24
Curve = Callable[[Floats], Floats]


def _matern32(s: Floats) -> Floats:
    r = np.sqrt(3 * s)
    return np.asarray((1 + r) * np.exp(-r))


def _matern52(s: Floats) -> Floats:
    r = np.sqrt(5 * s)
    return np.asarray((1 + r + r**2 / 3) * np.exp(-r))


RADIAL: dict[str, tuple[Curve, Curve]] = {
    "gaussian": (lambda s: np.exp(np.negative(s, out=s), out=s), lambda s: -np.exp(-s)),
    "exponential": (lambda s: np.exp(-np.sqrt(s)), lambda s: -np.exp(-np.sqrt(s)) / (2 * np.sqrt(s))),
    "matern32": (_matern32, lambda s: -1.5 * np.exp(-np.sqrt(3 * s))),
    "matern52": (_matern52, lambda s: -5 / 6 * (1 + np.sqrt(5 * s)) * np.exp(-np.sqrt(5 * s))),
    "rational_quadratic": (lambda s: 1 / (1 + s), lambda s: -1 / (1 + s) ** 2),
}
"""Functions of ``s``, which is ``gamma`` times the squared distance, with their derivatives. They may overwrite it."""


class Radial(NamedTuple):
    """``RADIAL[name]`` for each pair. Two states' squared Frobenius distance is half that of their Bloch vectors."""

    name: str
    gamma: float

    def __call__(self, left: Floats, right: Floats) -> Floats:
        # Centring keeps small distances from being lost in the round-off of large norms.
        centre, scale = left.mean(axis=0), np.sqrt(self.gamma)
        first = (left - centre) * scale
        second = first if right is left else (right - centre) * scale
        norms = [np.einsum("ij,ij->i", side, side) / 2 for side in (first, second)]
        round_off = 16 * np.finfo(float).eps * max(norms[0].max(), norms[1].max())
        matrix: Floats = first @ second.T
        step = max(1, 2**15 // len(second))  # a strip stays in the cache through all the passes
        for start in range(0, len(first), step):
            strip = matrix[start : start + step]
            np.subtract(np.add.outer(norms[0][start : start + step], norms[1]), strip, out=strip)
            strip[strip < round_off] = 0
            strip[...] = RADIAL[self.name][0](strip)
        return matrix

    def gradient(self, left: Floats, right: Floats, weights: Floats) -> Floats:
        """The gradient in ``left`` of ``sum(weights * self(left, right))``. Equal rows add nothing to it."""
        s = self.gamma / 2 * cdist(left, right, "sqeuclidean")
        pairs = self.gamma * weights * np.where(s > _EQUAL, RADIAL[self.name][1](s.clip(_EQUAL)), 0)
        return np.asarray(pairs.sum(axis=1)[:, None] * left - pairs @ right)


class Linear(NamedTuple):
    """The mean of ``Tr(rho sigma)`` over a number of reduced ``states`` of a ``dimension``."""

    states: float
    dimension: int

    def __call__(self, left: Floats, right: Floats) -> Floats:
        return np.asarray(1 / self.dimension + (left @ right.T) / (2 * self.states))

    def gradient(self, left: Floats, right: Floats, weights: Floats) -> Floats:
        return weights @ right / (2 * self.states)
