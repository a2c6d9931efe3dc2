"""Reading texts, images and patterns over any alphabet."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from qkern.algorithms.bits import index_width
from qkern.ir.arrays import Floats, Ints

# Characters other than digits are numbered from here, clear of any number that a text may hold.
_CHARACTERS = 2.0**52


class Pattern:
    """A pattern of bits, numbers or characters, along one axis or more. The digit ``"1"`` equals the number 1."""

    def __init__(self, pattern: Any) -> None:
        if pattern is None:
            raise ValueError("give the pattern to look for, such as pattern='GATTACA' or pattern=[1, 0, 1]")
        self.symbols = _symbols(pattern, "the pattern")
        if not self.symbols.size:
            raise ValueError("the pattern is empty")

    def read(self, X: Any) -> list[Floats]:
        """Check the samples, and give each as an array of symbols."""
        if isinstance(X, str | bytes):
            raise ValueError("X must be a list of texts; for a single one, pass [text]")
        samples = X.toarray() if sparse.issparse(X) else X.to_numpy() if hasattr(X, "to_numpy") else X
        texts = [_symbols(sample, f"row {row}") for row, sample in enumerate(samples)]
        if not texts:
            raise ValueError("X has no samples")
        axes = self.symbols.ndim
        # A table with one column of strings holds one text in each row.
        texts = [text[0] if text.ndim == axes + 1 and len(text) == 1 else text for text in texts]
        for row, text in enumerate(texts):
            if text.ndim != axes:
                raise ValueError(f"row {row} is {text.ndim}-dimensional, but the pattern is {axes}-dimensional")
        return texts

    def fits(self, text: Floats) -> bool:
        """Whether the text is at least as large as the pattern."""
        return all(length >= extent for length, extent in zip(text.shape, self.symbols.shape, strict=True))

    def unrolled(self, text: Floats) -> Floats:
        """The text with its start repeated at its end, so that wrapped matches become plain ones."""
        return np.pad(text, [(0, extent - 1) for extent in self.symbols.shape], mode="wrap")

    def occurrences(self, text: Floats, wrap: bool) -> Ints:
        """The position of each match, one to a row. This checks input; the circuits never see it."""
        if not self.fits(text):
            return np.empty((0, text.ndim), dtype=np.intp)
        windows = sliding_window_view(self.unrolled(text) if wrap else text, self.symbols.shape)
        return np.argwhere((windows == self.symbols).all(axis=tuple(range(text.ndim, 2 * text.ndim))))

    def matches(self, text: Floats, position: Sequence[int], wrap: bool) -> bool:
        """Whether the pattern lies at one position, reading only the symbols there."""
        window = text
        for axis, (start, extent) in enumerate(zip(position, self.symbols.shape, strict=True)):
            if start + (1 if wrap else extent) > text.shape[axis]:
                return False
            window = window.take(range(start, start + extent), axis=axis, mode="wrap")
        return bool((window == self.symbols).all())

    def coded(self, texts: Sequence[Floats]) -> tuple[Ints, Ints, int]:
        """Codes for the pattern and for texts of one shape, and the qubits that a code takes.

        Bits are their own codes. Otherwise the pattern's symbols are numbered from 1 and all others share 0, so
        the alphabet of the texts never matters.
        """
        stacked = np.array(texts)
        if all(((each == 0) | (each == 1)).all() for each in (self.symbols, stacked)):
            return self.symbols.astype(np.int64), stacked.astype(np.int64), 1
        alphabet = np.unique(self.symbols)
        pattern, codes = ((np.searchsorted(alphabet, a) + 1) * np.isin(a, alphabet) for a in (self.symbols, stacked))
        return pattern, codes, index_width(len(alphabet) + 1)


def _symbols(sample: Any, name: str) -> Floats:
    if isinstance(sample, bytes):
        sample = sample.decode("latin-1")
    if isinstance(sample, str):
        points = np.frombuffer(sample.encode("utf-32-le"), dtype="<u4").astype(np.float64)
        return np.where((points >= ord("0")) & (points <= ord("9")), points - ord("0"), points + _CHARACTERS)
    array = np.asarray(sample, dtype=None if isinstance(sample, np.ndarray) else object)
    if array.dtype.kind in "OSU" and array.size and all(isinstance(item, str | bytes) for item in array.flat):
        lines = [_symbols(line, name) for line in array.flat]
        if len(lengths := {len(line) for line in lines}) > 1:
            raise ValueError(f"{name} has lines of different lengths")
        return np.reshape(lines, array.shape if lengths == {1} else (*array.shape, len(lines[0])))
    try:
        numbers = array.astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} is neither a string nor a rectangular array of numbers or characters") from None
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} has a missing or infinite value")
    if not numbers.ndim:
        raise ValueError(f"{name} is the single number {sample}, not a string or a row of symbols")
    return numbers
