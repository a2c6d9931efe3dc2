"""A matrix file that is filled tile by tile, and survives the death of the process that fills it.

``K.npy`` is called ``K.npy.partial`` until it is whole. ``K.npy.tiles`` holds a line of JSON that says what it is for,
then a line for each tile that has reached the disk: first row, first column and CRC-32.
"""

import json
import math
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import filelock
import numpy as np

from qkern.backend import TooLargeError
from qkern.ir.arrays import Floats
from qkern.kernels.tiles.grid import Grid, Tile

_DTYPE = np.dtype("<f8")
_HEADER_BYTES = 128  # NumPy pads the header of any float64 matrix to this


@dataclass(frozen=True)
class Label:
    """What a file was started with."""

    fingerprint: str
    edge: int
    seed: int | list[int] | None


class MatrixFile:
    """Nothing is written before the first tile is ready, so a job that is refused leaves nothing behind."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._partial, self._record = Path(f"{self.path}.partial"), Path(f"{self.path}.tiles")

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(f"{self.path}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise BlockingIOError(f"another call is writing {self.path}; wait for it, or choose another name") from None
        try:
            yield
        finally:
            lock.release()

    def earlier_label(self, fingerprint: str) -> Label | None:
        """The label of the file if there is one. A file that is for anything else is refused."""
        if not self._data().exists():
            return None
        try:
            with self._record.open() as record:
                label = Label(**json.loads(record.readline()))
        except (FileNotFoundError, TypeError, ValueError):
            raise self.refusal(f"exists without a readable {self._record.name} that says what it holds") from None
        if label.fingerprint != fingerprint:
            raise self.refusal("was made for other data, kernel parameters or random_state")
        return label

    def missing(self, grid: Grid) -> list[Tile]:
        """The tiles that the file lacks, or holds with the wrong checksum."""
        missing = list(grid.tiles())
        if self._data().exists():
            lines = re.findall(r"^(\d+) (\d+) (\d+)$", self._record.read_text(), re.MULTILINE)
            sums = {(int(row), int(column)): int(checksum) for row, column, checksum in lines}
            missing = [tile for tile in missing if tile not in sums or sums[tile] != self._checksum(grid, tile)]
        if missing and self.path.exists():
            raise self.refusal("has been changed since it was finished")
        needed = sum(_size(region) for tile in missing for region in grid.regions(tile))
        if needed > (free := shutil.disk_usage(self.path.parent).free):
            raise TooLargeError(f"{self.path} needs {needed:,} more bytes, but its disk has {free:,} free")
        return missing

    def write(self, grid: Grid, label: Label, tile: Tile, values: Floats) -> None:
        # Plain writes, since a full disk under a memory map kills the process, and mapped pages count as its memory.
        if not self._partial.exists():
            with self._record.open("wb") as record:
                _write_through(record, json.dumps(asdict(label)).encode())
            self._partial.touch()
        checksum = 0
        with self._partial.open("r+b") as file:
            header = {"descr": _DTYPE.str, "fortran_order": False, "shape": grid.shape}
            np.lib.format.write_array_header_1_0(file, header)
            for region, part in grid.placed(tile, values):
                rows = np.ascontiguousarray(part, dtype=_DTYPE)
                checksum = zlib.crc32(rows.data, checksum)
                for offset, row in zip(_offsets(grid, region), rows, strict=True):
                    file.seek(offset)
                    file.write(row)
            _write_through(file, b"")
        with self._record.open("ab") as record:
            # The line break comes first, so that a line cut short spoils no other.
            _write_through(record, f"\n{tile[0]} {tile[1]} {checksum}".encode())

    def read(self, grid: Grid, region: tuple[slice, slice]) -> Floats:
        values = np.zeros([span.stop - span.start for span in region], dtype=_DTYPE)
        with self._data().open("rb", buffering=0) as file:
            for offset, row in zip(_offsets(grid, region), values, strict=True):
                file.seek(offset)
                file.readinto(row)
        return values

    def finish(self) -> Floats:
        """Give the whole file its name, and map it."""
        if not self.path.exists():  # a finished file may be mapped already, and Windows renames no open file
            self._partial.replace(self.path)
        matrix: Floats = np.load(self.path, mmap_mode="r")
        return matrix

    def refusal(self, reason: str) -> FileExistsError:
        return FileExistsError(f"{self._data()} {reason}, and is left as it is; delete it or choose another name")

    def _data(self) -> Path:
        return self.path if self.path.exists() else self._partial

    def _checksum(self, grid: Grid, tile: Tile) -> int:
        checksum = 0
        for region in grid.regions(tile):
            checksum = zlib.crc32(self.read(grid, region).data, checksum)
        return checksum


def _offsets(grid: Grid, region: tuple[slice, slice]) -> Iterator[int]:
    rows, columns = region
    cells = (row * grid.shape[1] + columns.start for row in range(rows.start, rows.stop))
    return (_HEADER_BYTES + _DTYPE.itemsize * cell for cell in cells)


def _size(region: tuple[slice, slice]) -> int:
    return int(_DTYPE.itemsize * math.prod(span.stop - span.start for span in region))


def _write_through(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())
