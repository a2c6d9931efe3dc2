"""Samples that hide a position, labelled by the half of a cycle in which it lies (Muser et al., Equation 8)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import check_random_state

from qkern.algorithms import ShorLogarithm
from qkern.datasets.numeric import require_samples
from qkern.errors import refuses_too_large
from qkern.ir.arrays import Ints
from qkern.numerics import require_memory
from qkern.validation import whole_number

_SWEEPS = 2


@refuses_too_large
def make_indicators(
    n_samples: int = 100,
    size: int = 64,
    *,
    start: int = 0,
    sparse: bool = False,
    return_positions: bool = False,
    random_state: Any = None,
) -> tuple[Any, ...]:
    """Truth tables that each mark one random element.

    Args:
        n_samples: The number of rows.
        size: N, the number of elements.
        start: The label is +1 for the half of the cycle that begins here, and -1 for the other.
        sparse: Whether to return a sparse array.
        return_positions: Whether to return the hidden positions too, with one column per axis.
        random_state: Makes the draw repeatable.

    Returns:
        ``X, y``, and the positions if asked for.

    >>> make_indicators(2, size=4, random_state=0)
    (array([[1, 0, 0, 0],
           [0, 0, 0, 1]], dtype=int8), array([ 1, -1]))
    """
    positions = _positions(n_samples, [whole_number("size", size, least=2)], check_random_state(random_state))
    require_memory(0 if sparse else n_samples * size, f"a table of {n_samples:,} x {size:,}", "pass sparse=True")
    cells = np.arange(n_samples, dtype=np.int32), positions[:, 0].astype(np.int32)
    tables = csr_array((np.ones(n_samples, dtype=np.int8), cells), shape=(n_samples, size))
    return _labelled(tables if sparse else tables.toarray(), positions, [size], start, return_positions)


@refuses_too_large
def make_pattern_texts(
    n_samples: int = 100,
    length: int = 32,
    pattern: str | Sequence[int] = (1, 0, 1, 1, 0, 1),
    *,
    alphabet: str | Sequence[int] | None = None,
    wrap: bool = False,
    start: int = 0,
    return_positions: bool = False,
    random_state: Any = None,
) -> tuple[Any, ...]:
    """Random texts that each hold ``pattern`` exactly once, even if read as a cycle.

    Args:
        n_samples: The number of texts.
        length: N, the symbols in each.
        pattern: A string gives an array of strings, and numbers give rows of numbers.
        alphabet: The symbols of the texts; by default bits for a pattern of bits, and else those of the pattern.
        wrap: Whether the pattern may run over the end of a text.

    The other arguments and the result are as for ``make_indicators``.

    >>> X, y = make_pattern_texts(3, length=12, pattern="GAT", alphabet="ACGT", random_state=0)
    >>> [text.count("GAT") for text in X.tolist()]
    [1, 1, 1]
    """
    symbols = np.array(list(pattern))
    texts, positions = _planted(n_samples, [length], symbols, alphabet, wrap, check_random_state(random_state))
    samples = np.array(["".join(text) for text in texts.tolist()]) if isinstance(pattern, str) else texts
    return _labelled(samples, positions, [length], start, return_positions)


@refuses_too_large
def make_pattern_images(
    n_samples: int = 100,
    shape: Sequence[int] = (8, 8),
    pattern: Any = ((1, 1, 1), (1, 0, 1)),
    *,
    alphabet: Sequence[int] | None = None,
    wrap: bool = False,
    start: int | Sequence[int] = 0,
    return_positions: bool = False,
    random_state: Any = None,
) -> tuple[Any, ...]:
    """Random images of the given ``shape`` that each hold a two-dimensional ``pattern`` exactly once.

    The label is the product of one label per axis, so opposite quadrants agree and both coordinates matter. The
    other arguments are as for ``make_pattern_texts``.

    >>> make_pattern_images(5, shape=(4, 6), random_state=0)[0].shape
    (5, 4, 6)
    """
    rng = check_random_state(random_state)
    images, positions = _planted(n_samples, shape, np.asarray(pattern), alphabet, wrap, rng)
    return _labelled(images, positions, shape, start, return_positions)


@refuses_too_large
def make_discrete_logs(
    n_samples: int = 100,
    prime: int = 251,
    generator: int | None = None,
    *,
    start: int = 0,
    return_positions: bool = False,
    random_state: Any = None,
) -> tuple[Any, ...]:
    """Random numbers modulo ``prime``, whose position is their logarithm (Liu, Arunachalam and Temme).

    The base is ``generator``, by default the smallest. The rest is as for ``make_indicators``.

    >>> X, y, logarithms = make_discrete_logs(3, prime=11, generator=2, return_positions=True, random_state=0)
    >>> bool((2**logarithms % 11 == X).all())
    True
    """
    group = ShorLogarithm.of(prime, generator)
    positions = _positions(n_samples, [prime - 1], check_random_state(random_state))
    elements = np.array([[pow(group.generator, exponent, group.prime)] for exponent in positions.ravel().tolist()])
    return _labelled(elements, positions, [prime - 1], start, return_positions)


def _positions(n_samples: int, bounds: Sequence[int], rng: np.random.RandomState) -> Ints:
    require_samples(n_samples, 40 * len(bounds))
    return rng.randint(0, bounds, (n_samples, len(bounds)))


def _labelled(X: Any, positions: Ints, sizes: Sequence[int], start: Any, return_positions: bool) -> tuple[Any, ...]:
    y = np.where((positions - np.asarray(start)) % sizes < np.divide(sizes, 2), 1, -1).prod(axis=1)
    return (X, y, positions) if return_positions else (X, y)


def _planted(
    n_samples: int, shape: Sequence[int], pattern: np.ndarray, alphabet: Any, wrap: bool, rng: np.random.RandomState
) -> tuple[np.ndarray, Ints]:
    """Texts with one occurrence each, and its position.

    Rejecting whole texts would never end for a short pattern. So the pattern is set on a plain background, and each
    other cell is then redrawn wherever that makes no second occurrence.
    """
    shape = [whole_number("the length of a sample", length) for length in shape]
    if pattern.ndim != len(shape) or not pattern.size or np.greater(pattern.shape, shape).any():
        raise ValueError(f"a pattern of shape {pattern.shape} does not fit samples of shape {tuple(shape)}")
    require_samples(n_samples, 48 * math.prod(shape))
    bits = np.array([0, 1]).astype(pattern.dtype)
    if alphabet is None:
        alphabet = bits if np.isin(pattern, bits).all() else pattern.ravel()
    letters = np.unique(np.array(list(alphabet)).astype(str if pattern.dtype.kind == "U" else None))
    if len(letters) < 2 or not np.isin(pattern, letters).all():
        raise ValueError(f"the alphabet needs two symbols or more, with all of the pattern's; it is {letters.tolist()}")
    codes, offsets = np.searchsorted(letters, pattern).ravel(), np.argwhere(np.ones(pattern.shape))
    cells = np.argwhere(np.ones(shape))

    def numbered(places: Ints) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), shape, mode="wrap"))

    # The window at cell c covers covered[c], and the windows in covering[c] cover c.
    covered, covering = numbered(cells[:, None] + offsets), numbered(cells[:, None] - offsets)
    plain = np.full(math.prod(shape), (codes[0] + 1) % len(letters))
    plain[covered[0]] = codes
    mismatches = (plain[covered] != codes).sum(axis=1)
    if np.count_nonzero(mismatches == 0) > 1:
        raise ValueError(
            f"the pattern overlaps itself around a sample of shape {tuple(shape)}; make the samples larger"
        )
    positions = _positions(n_samples, shape if wrap else (np.subtract(shape, pattern.shape) + 1).tolist(), rng)
    texts, mismatches = np.tile(plain[:, None], n_samples), np.tile(mismatches[:, None], n_samples)
    for cell in np.tile(rng.permutation(np.setdiff1d(np.arange(len(plain)), covered[0])), _SWEEPS):
        proposed = rng.randint(len(letters), size=n_samples)
        after = mismatches[covering[cell]] + (proposed != codes[:, None]) - (texts[cell] != codes[:, None])
        accepted = after.all(axis=0)
        texts[cell, accepted] = proposed[accepted]
        mismatches[np.ix_(covering[cell], accepted)] = after[:, accepted]
    moved = np.take_along_axis(texts.T, numbered(cells - positions[:, None]), axis=1)
    return letters[moved].reshape(n_samples, *shape), positions
