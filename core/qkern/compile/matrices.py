"""One-qubit unitaries as plain tuples, which multiply faster than arrays of this size and can be cache keys."""

import cmath
import math
from functools import cache, lru_cache
from typing import TypeAlias

import numpy as np

from qkern.compile.angles import TOLERANCE
from qkern.ir import GATES

Matrix: TypeAlias = tuple[complex, complex, complex, complex]
IDENTITY: Matrix = (1, 0, 0, 1)


def from_array(array: np.ndarray) -> Matrix:
    a, b, c, d = array.ravel().tolist()
    return a, b, c, d


@lru_cache(maxsize=4096)
def matrix_of(name: str, angle: float | None = None) -> Matrix:
    return from_array(GATES[name].matrix(angle))


def rz(angle: float) -> Matrix:
    phase = cmath.exp(0.5j * angle)
    return phase.conjugate(), 0, 0, phase


def then(first: Matrix, second: Matrix) -> Matrix:
    """The product in circuit order."""
    if first is IDENTITY:
        return second
    (a, b, c, d), (e, f, g, h) = second, first
    return a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h


def adjoint(matrix: Matrix) -> Matrix:
    a, b, c, d = matrix
    return a.conjugate(), c.conjugate(), b.conjugate(), d.conjugate()


def is_diagonal(matrix: Matrix) -> bool:
    return abs(matrix[1]) < TOLERANCE


def is_flip(matrix: Matrix) -> bool:
    """Whether it exchanges 0 and 1, whatever the phases."""
    return abs(matrix[0]) < TOLERANCE


def is_identity(matrix: Matrix) -> bool:
    """Whether it is a global phase."""
    return abs(matrix[1]) + abs(matrix[0] - matrix[3]) < TOLERANCE


@lru_cache(maxsize=4096)
def euler_angles(matrix: Matrix) -> tuple[float, float, float]:
    """``(before, theta, after)`` such that it is ``rz(before)``, ``rx(theta)``, ``rz(after)`` up to a phase."""
    a, b, c, d = matrix
    if is_diagonal(matrix):
        return cmath.phase(d / a), 0.0, 0.0
    if is_flip(matrix):
        return cmath.phase(b / c), math.pi, 0.0
    return cmath.phase(1j * b / a), 2 * math.atan2(abs(b), abs(a)), cmath.phase(1j * c / a)


@cache
def eigenbasis(name: str) -> tuple[Matrix, float, float]:
    """``(V, a, b)`` such that a one-qubit gate is ``V diag(exp(ia), exp(ib)) V^-1``.

    For a rotation, ``a`` and ``b`` are per unit of its angle.
    """
    kind = GATES[name]
    low, high = kind.spectrum.phases.tolist()
    return IDENTITY if kind.is_diagonal else from_array(kind.spectrum.vectors), low, high


def kron(first: Matrix, second: Matrix) -> np.ndarray:
    return np.multiply.outer(first, second).reshape(2, 2, 2, 2).transpose(0, 2, 1, 3).reshape(4, 4)


def split_product(unitary: np.ndarray) -> tuple[Matrix, Matrix] | None:
    """The two factors of a two-qubit unitary, if it is a tensor product."""
    left, weights, right = np.linalg.svd(unitary.reshape(2, 2, 2, 2).transpose(0, 2, 1, 3).reshape(4, 4))
    return (from_array(left[:, 0] * 2**0.5), from_array(right[0] * 2**0.5)) if weights[1] < 1e-9 else None


X, Z, H = matrix_of("x"), matrix_of("z"), matrix_of("h")
PAULIS = IDENTITY, Z, X, matrix_of("y")
AXES = IDENTITY, H, matrix_of("sx")
"""The changes of basis that take Z, X and Y to Z."""
