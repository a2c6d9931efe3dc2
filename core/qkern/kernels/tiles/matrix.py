"""``Kernel.matrix``: choose the tiles, compute those that are missing, and put them in place."""

import math
import operator
import os
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qkern.backend import Simulator, TooLargeError
from qkern.ir.arrays import Floats
from qkern.kernels.tiles import cluster, identity
from qkern.kernels.tiles.file import Grid, Label, MatrixFile, Tile, locked
from qkern.numerics import require_memory
from qkern.progress import report_progress
from qkern.validation import count, indexable_samples, whole_number

DEFAULT_EDGE = 2048
MAX_TILES = 1_000_000
# Enough that threads finish together, and few enough that little work is repeated between tiles.
_TILES_PER_THREAD = 8


def tiled_matrix(
    kernel: Any, X: Any, Y: Any, out: str | os.PathLike[str] | None, client: Any, tile: int | None
) -> Floats:
    """See ``Kernel.matrix``."""
    if out is not None and not isinstance(out, str | os.PathLike):
        raise TypeError(f"out must be the name of a .npy file, not a {type(out).__name__}")
    if client is not None:
        _require_unaccounted(kernel)
    X, Y = indexable_samples(X), None if Y is None or Y is X else indexable_samples(Y, "Y")
    for term in identity.clients_of(kernel):
        term.angles(X, Y)  # checks every row before any tile is run
    with nullcontext() if client is None else cluster.connected(client) as connected:
        grid = _grid(kernel, X, Y, connected, tile)
        if out is None:
            return _in_memory(identity.with_seed(kernel, identity.seed_of(kernel)), grid, connected)
        with locked(path := Path(out).expanduser().absolute()):
            functions = identity.functions_hash(kernel)
            label = Label(identity.fingerprint(kernel, X, Y), grid.edge, identity.seed_of(kernel), functions)
            return _in_file(kernel, MatrixFile(path, grid, label), functions, connected)


def tiled_rows(features: Any, X: Any, client: Any, tile: int | None) -> Floats:
    """See ``QuantumFeatures.matrix``."""
    _require_unaccounted(features)
    X, pinned = indexable_samples(X), identity.with_seed(features, identity.seed_of(features))
    features.angles(X)  # checks every row before any is run
    with cluster.connected(client) as connected:
        shares = _TILES_PER_THREAD * cluster.count_threads(connected)
        step = min(DEFAULT_EDGE, math.ceil(count(X) / shares)) if tile is None else whole_number("tile", tile)
        starts, parts = range(0, count(X), step), {}
        tasks = ((start, [X[start : start + step]]) for start in starts)
        with closing(cluster.compute(connected, pinned, type(features)._values, tasks)) as results:
            for start, values in results:
                parts[start] = values
                report_progress("tiles", len(parts), len(starts))
    return np.concatenate([parts[start] for start in starts])


def _require_unaccounted(kernel: Any) -> None:
    if identity.is_accounted(kernel):
        raise ValueError(
            "a journal, a budget or a remote device cannot be shared between Dask workers, and shots could be spent "
            "twice; leave out client=, or use a local back end without journal and max_shots"
        )


def _grid(kernel: Any, X: Any, Y: Any, client: Any, tile: int | None) -> Grid:
    rows, columns = count(X), count(X if Y is None else Y)
    entries = rows * columns / (2 if Y is None else 1)
    edge = DEFAULT_EDGE if tile is None else whole_number("tile", tile)
    if identity.is_accounted(kernel):
        # One request is checked against the budget as a whole, fills the device's queue, and resumes from the journal.
        edge = max(rows, columns)
    elif tile is None and client is not None:
        tiles = _TILES_PER_THREAD * cluster.count_threads(client)
        edge = min(edge, 16 * math.ceil(max(math.sqrt(entries / tiles), entries / tiles / min(rows, columns)) / 16))
    if entries / edge**2 > MAX_TILES:
        raise TooLargeError(f"tile={edge} makes more than {MAX_TILES:,} tiles; choose a larger one")
    return Grid(X, Y, (rows, columns), edge)


def _in_memory(kernel: Any, grid: Grid, client: Any) -> Floats:
    require_memory(8 * math.prod(grid.shape), f"a {grid.shape} matrix", "name a file for it with out=")
    matrix = np.empty(grid.shape)

    def place(tile: Tile, values: Floats) -> None:
        for region, part in grid.placed(tile, values):
            matrix[region] = part

    _compute(kernel, grid, client, list(grid.tiles()), place)
    return matrix


def _in_file(kernel: Any, file: MatrixFile, functions: str, client: Any) -> Floats:
    kernel, missing = identity.with_seed(kernel, file.label.seed), file.missing()
    if functions and (held := set(file.grid.tiles()).difference(missing)):
        if all(isinstance(term.opened_backend(), Simulator) for term in identity.clients_of(kernel)):
            # Computing a few entries again tells functions apart whatever the version of Python.
            corner, tile = replace(file.grid, edge=min(file.grid.edge, 8)), min(held)
            is_same = np.allclose(kernel(*corner.samples(tile)), file.read(corner.regions(tile)[0]), 1e-9, 1e-12)
        else:
            is_same = file.label.functions in ("", functions)
        if not is_same:
            raise file.refusal("was made with another function among the kernel parameters")
    _compute(kernel, file.grid, client, missing, file.write)
    return file.finish()


def _compute(kernel: Any, grid: Grid, client: Any, tiles: list[Tile], store: Callable[[Tile, Floats], None]) -> None:
    total = sum(1 for _ in grid.tiles())
    if client is None:
        results = ((tile, kernel(*grid.samples(tile))) for tile in tiles)
    else:  # the smallest go last, so that workers finish together
        tasks = ((tile, grid.samples(tile)) for tile in sorted(tiles, key=grid.entries, reverse=True))
        results = cluster.compute(client, kernel, operator.call, tasks)
    with closing(results):
        for done, (tile, values) in enumerate(results, total - len(tiles) + 1):
            store(tile, values)
            report_progress("tiles", done, total)
