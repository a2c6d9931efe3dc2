"""Writing a file so that it is either complete or not changed at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now, before any work is done, if ``atomic_write`` could not start."""
    if not _is_stream(path):
        _draft_folder(path).cleanup()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces ``path`` when the block ends without an error. A pipe or device is written to."""
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    with _draft_folder(path) as folder:
        draft = Path(folder, target.name)
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _is_stream(path: str | os.PathLike[str]) -> bool:
    return Path(path).exists() and not Path(path).is_file()


def _draft_folder(path: str | os.PathLike[str]) -> tempfile.TemporaryDirectory[str]:
    parent = Path(path).resolve().parent
    if not parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {parent}")
    try:
        return tempfile.TemporaryDirectory(prefix=".qkern-", dir=parent)
    except OSError as error:
        raise type(error)(f"cannot write {path}: the folder {parent} takes no new file ({error.strerror})") from None
