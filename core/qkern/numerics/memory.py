"""Working memory: its limit, its alignment, and the refusal of what the machine cannot hold."""

import math
from numbers import Real
from typing import Any

import numpy as np

from qkern.errors import TooLargeError

MEMORY_LIMIT = 1 << 30
"""The bytes that a job may use apart from its result, unless its back end is given a ``memory_limit``."""

CACHE_LINE = 64

_ALWAYS_FITS = 1 << 28


def checked_limit(memory_limit: Any) -> int:
    """A user's ``memory_limit`` as a whole number of bytes."""
    if not (isinstance(memory_limit, Real) and 1 <= float(memory_limit) < math.inf):
        raise ValueError(f"memory_limit must be a number of bytes, such as 4 * 2**30, not {memory_limit!r}")
    return int(float(memory_limit))


def aligned(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector load straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, dtype=np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def require_memory(size: int, what: str, way_out: str) -> None:
    """Refuse ``what`` if its ``size`` in bytes is more than the machine has."""
    if size > _ALWAYS_FITS:
        import psutil

        if size > (installed := psutil.virtual_memory().total):
            raise TooLargeError(
                f"{what} takes {gibibytes(size)}, but this machine has {gibibytes(installed)}; {way_out}"
            )


def gibibytes(size: int) -> str:
    return f"{size / 2**30:,.4g} GiB" if size < 1 << 43 else f"about 2^{size.bit_length() - 1} bytes"
