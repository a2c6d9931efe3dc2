"""The tiles of a matrix, and a file that is filled with them and survives the death of the process that fills it.

``K.npy`` is called ``K.npy.partial`` until it is whole. ``K.npy.tiles`` holds a line of JSON that says what it is for,
then a line for each tile that has reached the disk: first row, first column and CRC-32.
"""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from qkern.backend import TooLargeError
from qkern.ir.arrays import Floats

_DTYPE = np.dtype("<f8")
_HEADER_BYTES = 128  # NumPy pads the header of any float64 matrix to this

Tile = tuple[int, int]
"""The first row and the first column of a tile."""


@dataclass(frozen=True)
class Grid:
    """Square tiles of ``edge`` rows over ``X`` against ``Y``; with ``Y`` as ``None``, the upper triangle of ``X``."""

    X: Any
    Y: Any
    shape: tuple[int, int]
    edge: int

    def tiles(self) -> Iterator[Tile]:
        for row in range(0, self.shape[0], self.edge):
            for column in range(row if self.Y is None else 0, self.shape[1], self.edge):
                yield row, column

    def samples(self, tile: Tile) -> list[Any]:
        """The arguments of a tile's kernel call: one on the diagonal of a symmetric matrix, and two elsewhere."""
        sides = [self.X, self.X if self.Y is None else self.Y][: 1 if self.Y is None and tile[0] == tile[1] else 2]
        return [side[start : start + self.edge] for side, start in zip(sides, tile, strict=False)]

    def regions(self, tile: Tile) -> list[tuple[slice, slice]]:
        """The cells that a tile fills: its own, then those of its mirror image if it has one."""
        rows, columns = (slice(at, min(at + self.edge, size)) for at, size in zip(tile, self.shape, strict=True))
        return [(rows, columns), (columns, rows)] if self.Y is None and rows != columns else [(rows, columns)]

    def entries(self, tile: Tile) -> int:
        """How many cells a tile fills, which is in proportion to its work."""
        return sum((rows.stop - rows.start) * (columns.stop - columns.start) for rows, columns in self.regions(tile))

    def placed(self, tile: Tile, values: Floats) -> Iterator[tuple[tuple[slice, slice], Floats]]:
        """Each region of a tile with its values."""
        return zip(self.regions(tile), [values, values.T], strict=False)


@dataclass(frozen=True)
class Label:
    """What a file was started with."""

    fingerprint: str
    edge: int
    seed: int | list[int] | None
    functions: str = ""
    """A hash of the functions among the kernel's parameters, of which the ``fingerprint`` has only the names."""


def locked(path: Path) -> Any:
    """Take the lock that a file's one writer holds, and return a context manager that releases it."""
    try:
        return filelock.FileLock(f"{path}.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(f"another call is writing {path}; wait for it, or choose another name") from None


class MatrixFile:
    """Nothing is written before the first tile is ready, so a job that is refused leaves nothing behind.

    An existing file keeps its own ``label``, and so its tile size and seed. It is refused if it is for another matrix.
    """

    def __init__(self, path: Path, grid: Grid, label: Label) -> None:
        self.path, self._partial, self._record, self.label = path, Path(f"{path}.partial"), Path(f"{path}.tiles"), label
        if self._data().exists():
            try:
                self.label = Label(**json.loads(self._record.read_text().partition("\n")[0]))
            except (FileNotFoundError, TypeError, ValueError):
                raise self.refusal(f"exists without a readable {self._record.name} that says what it holds") from None
            if self.label.fingerprint != label.fingerprint:
                raise self.refusal("was made for other data, kernel parameters or random_state")
        self.grid = replace(grid, edge=self.label.edge)

    def missing(self) -> list[Tile]:
        """The tiles that the file lacks, or holds with the wrong checksum."""
        missing = list(self.grid.tiles())
        if self._data().exists():
            lines = re.findall(r"^(\d+) (\d+) (\d+)$", self._record.read_text(), re.MULTILINE)
            sums = {(int(row), int(column)): int(checksum) for row, column, checksum in lines}
            missing = [tile for tile in missing if tile not in sums or sums[tile] != self._checksum(tile)]
        if missing and self.path.exists():
            raise self.refusal("has been changed since it was finished")
        needed = _DTYPE.itemsize * sum(map(self.grid.entries, missing))
        if needed > (free := shutil.disk_usage(self.path.parent).free):
            raise TooLargeError(f"{self.path} needs {needed:,} more bytes, but its disk has {free:,} free")
        return missing

    def write(self, tile: Tile, values: Floats) -> None:
        # Plain writes, since a full disk under a memory map kills the process, and mapped pages count as its memory.
        if not self._partial.exists():
            with self._record.open("wb") as record:
                _write_through(record, json.dumps(asdict(self.label)).encode())
            self._partial.touch()
        checksum = 0
        with self._partial.open("r+b") as file:
            header = {"descr": _DTYPE.str, "fortran_order": False, "shape": self.grid.shape}
            np.lib.format.write_array_header_1_0(file, header)
            for region, part in self.grid.placed(tile, values):
                rows = np.ascontiguousarray(part, dtype=_DTYPE)
                checksum = zlib.crc32(rows.data, checksum)
                for offset, row in zip(self._offsets(region), rows, strict=True):
                    file.seek(offset)
                    file.write(row)
            _write_through(file, b"")
        with self._record.open("ab") as record:
            # The line break comes first, so that a line cut short spoils no other.
            _write_through(record, f"\n{tile[0]} {tile[1]} {checksum}".encode())

    def read(self, region: tuple[slice, slice]) -> Floats:
        values = np.zeros([span.stop - span.start for span in region], dtype=_DTYPE)
        with self._data().open("rb", buffering=0) as file:
            for offset, row in zip(self._offsets(region), values, strict=True):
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

    def _checksum(self, tile: Tile) -> int:
        checksum = 0
        for region in self.grid.regions(tile):
            checksum = zlib.crc32(self.read(region).data, checksum)
        return checksum

    def _offsets(self, region: tuple[slice, slice]) -> Iterator[int]:
        rows, columns = region
        cells = (row * self.grid.shape[1] + columns.start for row in range(rows.start, rows.stop))
        return (_HEADER_BYTES + _DTYPE.itemsize * cell for cell in cells)


def _write_through(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())
