"""Saved models: a zip of JSON and ``.npy`` arrays, with a version and size limits, that runs no code when loaded."""

import json
import os
import zipfile
from typing import Any

import numpy as np

from qkern.backend import Backend, BackendError
from qkern.errors import TooLargeError
from qkern.io.files import atomic_write
from qkern.io.model_data import Decoder, Encoder, ModelFileError
from qkern.numerics import require_memory
from qkern.runtime import RunOptions

FORMAT = "qkern model"
VERSION = 1
REVISION = 1
"""Counts changes to the meaning of a parameter, which leave the format as it is."""
MAX_BYTES = 8 << 30
MAX_JSON_BYTES = 64 << 20
_MANIFEST = "model.json"


class ModelTooLargeError(ModelFileError, TooLargeError):
    """A model is past the limit on its size."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, kernel, feature map, circuit or ``Pipeline`` to a file, completely or not at all.

    The file holds the training rows that prediction needs. It holds no code, credential, journal path or budget.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("the model comes first: save(model, path)")
    encoder = Encoder()
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "revision": REVISION, "model": encoder.encode(model)})
    _check_sizes(len(manifest) + sum(array.nbytes + 1024 for array in encoder.arrays), len(manifest))
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str], *, backend: str | Backend | None = None, **run_options: Any) -> Any:
    """Read what ``save`` wrote. No code from the file runs, and the file is never changed.

    Args:
        path: The file.
        backend: Run here instead of on the saved back end.
        **run_options: Other ``RunOptions``, such as ``journal`` or ``pack``, in place of the saved ones. A model on a
            paid device refuses to run without a budget: ``max_shots``, ``max_cost`` or ``max_seconds``.

    Raises:
        ModelFileError: The file is damaged, too large, from a newer version, or not a model.
    """
    settings = run_options if backend is None else run_options | {"backend": backend}
    RunOptions(**settings)  # refuses an unknown name or a wrong value
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                return _read(archive, settings)
        except ModelFileError as error:
            raise type(error)(f"{path} cannot be loaded: {error}") from None
        except BackendError:
            raise
        except Exception as error:  # zipfile, json, NumPy and the constructors each have their own
            raise ModelFileError(f"{path} is damaged or is not a qkern model: {error}") from error


def _read(archive: zipfile.ZipFile, settings: dict[str, Any]) -> Any:
    size = sum(member.file_size for member in archive.infolist())
    _check_sizes(size, archive.getinfo(_MANIFEST).file_size)
    require_memory(size, "the model", "load it where there is more memory")
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != FORMAT:
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] > VERSION:
        raise ModelFileError(f"its format version {manifest['version']} is newer than {VERSION}; upgrade qkern")
    arrays, members = list[Any](), set(archive.namelist())
    while (name := f"arrays/{len(arrays)}.npy") in members:
        with archive.open(name) as member:
            arrays.append(np.lib.format.read_array(member, allow_pickle=False))
            if member.read(1):  # the checksum is verified only at the end
                raise ValueError(f"{name} is longer than its header says")
    return Decoder(arrays, settings, manifest.get("revision", 0)).decode(manifest["model"])


def _check_sizes(total: int, manifest: int) -> None:
    for part, size, limit in ("model", total, MAX_BYTES), ("model's description", manifest, MAX_JSON_BYTES):
        if size > limit:
            raise ModelTooLargeError(f"the {part} is too large: {size:,} bytes, and the limit is {limit:,}")
