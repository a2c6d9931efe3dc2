"""Transforms of whole arrays of angles."""

from functools import cache

import numpy as np

from qkern.ir.arrays import Complexes, Floats

# A pass of a Walsh transform is one matrix product over this many bits.
_BITS_PER_PASS = 5


def cos_sin(halves: Floats) -> tuple[Floats, Floats]:
    """The cosines and sines of ``2 * halves``, from one tangent, which NumPy finds far more quickly."""
    sines = np.tan(halves)
    cosines = sines * sines
    cosines += 1
    np.divide(2, cosines, out=cosines)
    sines *= cosines
    cosines -= 1
    return cosines, sines


def turns(halves: Floats) -> Complexes:
    """``exp(2j * halves)``."""
    result = np.empty(halves.shape, dtype=complex)
    result.real, result.imag = cos_sin(halves)
    return result


def walsh_by_level(tree: Floats, scale: float, per_bit: float) -> Floats:
    """The Walsh transform of each level of a binary tree in each row. Level ``k`` starts at column ``2**k - 1``.

    It works in place, and multiplies by ``scale * per_bit**k``.

    >>> walsh_by_level(np.array([[1.0, 2.0, 3.0]]), 1, 1)
    array([[ 1.,  5., -1.]])
    """
    rows, count = tree.shape
    top = min(count, (1 << _BITS_PER_PASS) - 1)
    tree[:, :top] = tree[:, :top] @ _top_levels(scale, per_bit)[:top, :top]
    for bits in range(_BITS_PER_PASS, count.bit_length()):
        columns = slice((1 << bits) - 1, (2 << bits) - 1)
        level = tree[:, columns].reshape(-1, 1 << _BITS_PER_PASS)
        level = level @ _hadamard(_BITS_PER_PASS, scale * per_bit**bits)
        for low in range(_BITS_PER_PASS, bits, _BITS_PER_PASS):
            matrix = _hadamard(min(_BITS_PER_PASS, bits - low), 1.0)
            level = matrix @ level.reshape(-1, len(matrix), 1 << low)
        tree[:, columns] = level.reshape(rows, -1)
    return tree


@cache
def _hadamard(bits: int, scale: float) -> Floats:
    indices = np.arange(1 << bits)
    return np.asarray(scale * (-1.0) ** np.bitwise_count(indices[:, None] & indices))


@cache
def _top_levels(scale: float, per_bit: float) -> Floats:
    matrix = np.zeros(((1 << _BITS_PER_PASS) - 1,) * 2)
    for bits in range(_BITS_PER_PASS):
        level = slice((1 << bits) - 1, (2 << bits) - 1)
        matrix[level, level] = _hadamard(bits, scale * per_bit**bits)
    return matrix
