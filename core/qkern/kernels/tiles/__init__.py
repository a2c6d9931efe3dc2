"""Large matrices tile by tile: in memory or in a resumable file, in this process or on a Dask cluster."""

from qkern.kernels.tiles.matrix import tiled_matrix, tiled_rows

__all__ = ["tiled_matrix", "tiled_rows"]
