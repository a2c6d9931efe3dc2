"""The hashes under which results are stored, and finding rows by them.

Journals depend on these hashes, so they must not change.
"""

import hashlib
import json

import numpy as np

from qkern.ir.arrays import Floats, Ints

_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_FACTORS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def digest(*content: object) -> str:
    """A hash of JSON data that is the same in every process. Other objects than NumPy's count by ``repr``."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def array_digest(*arrays: np.ndarray | int) -> str:
    """A hash of the bytes of arrays, for those too large for ``digest``."""
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()


def as_seed(*content: object) -> int:
    """A 60-bit seed that follows from JSON data."""
    return int(digest(*content)[:15], 16)


def row_hashes(rows: Floats) -> Ints:
    """A non-zero 64-bit name for each row. Angles are rounded to 2^-32 first, so round-off does not rename a row."""
    words = (np.rint(np.ldexp(rows, 32)) + 0.0).view(np.uint64)
    columns = mix(np.arange(1, rows.shape[1] + 1, dtype=np.uint64))
    return np.maximum(mix(mix(mix(words) ^ columns).sum(axis=1, dtype=np.uint64)), 1)


def distinct_rows(rows: Floats) -> tuple[Floats, Ints]:
    """The distinct rows, ordered by hash, and the position of each given row among them."""
    if len(rows) == 1:
        return rows, np.zeros(1, dtype=np.intp)
    _, first, position = np.unique(row_hashes(rows), return_index=True, return_inverse=True)
    return rows[first], position


def mix(words: Ints) -> Ints:
    """The SplitMix64 finaliser."""
    words = (words ^ words >> _SHIFTS[0]) * _FACTORS[0]
    words = (words ^ words >> _SHIFTS[1]) * _FACTORS[1]
    return words ^ words >> _SHIFTS[2]


class Positions:
    """Finds the positions of values in an array of distinct ones."""

    def __init__(self, values: Ints) -> None:
        self._order = np.argsort(values, kind="stable")
        self._sorted = values[self._order]

    def find(self, values: Ints) -> Ints:
        """The position of each value, or -1."""
        if not len(self._sorted):
            return np.full(values.shape, -1)
        near = np.minimum(np.searchsorted(self._sorted, values), len(self._sorted) - 1)
        return np.where(self._sorted[near] == values, self._order[near], -1)


class ItemIndex:
    """Finds items, which are tuples of row numbers, by the hashes of their rows."""

    def __init__(self, row_hashes: Ints, items: Ints) -> None:
        self._place_values = len(row_hashes) ** np.arange(items.shape[1])[::-1]
        self._rows, self._items = Positions(row_hashes), Positions(items @ self._place_values)

    def find(self, hashes: Ints) -> Ints:
        """The item that each tuple of row hashes names, or -1."""
        rows = self._rows.find(hashes)
        return np.where(rows.min(axis=-1) >= 0, self._items.find(rows @ self._place_values), -1)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)
