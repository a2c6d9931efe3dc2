"""The default working memory, and the refusal of what the machine cannot hold."""

from qkern.backend.errors import TooLargeError

MEMORY_LIMIT = 1 << 30
"""The bytes that a job may use apart from its result, unless its back end is given a ``memory_limit``."""

_ALWAYS_FITS = 1 << 28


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
