"""How a matrix is cut into tiles."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from qkern.ir.arrays import Floats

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

    def blocks(self, tile: Tile) -> list[tuple[str, int]]:
        """Names for the samples of a tile: one block on the diagonal of a symmetric matrix, and two elsewhere."""
        return list(dict.fromkeys([("X", tile[0]), ("X" if self.Y is None else "Y", tile[1])]))

    def samples(self, block: tuple[str, int]) -> Any:
        side, start = block
        return (self.X if side == "X" else self.Y)[start : start + self.edge]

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
