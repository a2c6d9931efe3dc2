"""Tiles on a Dask cluster."""

import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

from qkern.backend import MissingSDKError
from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.kernels.tiles.grid import Grid, Tile
from qkern.runtime import BackendClient, Usage

# One tile runs and one waits, so that no thread idles while a result travels.
_TILES_PER_THREAD = 2

_task = threading.local()


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    """A client itself, or one that is connected to a scheduler's address for the length of the block."""
    if find_spec("distributed") is None:
        raise MissingSDKError('running on a cluster needs Dask: pip install "qkern[dask]"')
    from distributed import Client

    if isinstance(client, Client):
        yield client
    elif isinstance(client, str) and client:
        with Client(client, set_as_default=False) as opened:
            yield opened
    else:
        raise TypeError(f"client must be a dask.distributed.Client or a scheduler's address, not {client!r}")


def count_threads(client: Any) -> int:
    return max(1, sum(client.nthreads().values()))


def compute_tiles(
    client: Any, kernel: Kernel, grid: Grid, tiles: list[Tile]
) -> Generator[tuple[Tile, Floats], None, None]:
    """The tiles in the order in which they finish. Their usage and warnings become those of ``kernel``."""
    import cloudpickle
    from distributed import as_completed

    def send(value: Any) -> Any:
        # A task rather than `scatter`: the scheduler can then restore what a dead worker held.
        return client.submit(bytes, cloudpickle.dumps(value), pure=False)

    sent_kernel, sent_block = send(kernel), cache(lambda block: send(grid.samples(block)))
    # The smallest go last, so that workers finish together.
    waiting, finished = deque(sorted(tiles, key=grid.entries, reverse=True)), as_completed(loop=client.loop)
    running: dict[Any, Tile] = {}
    try:
        while waiting or running:
            for _ in range(min(len(waiting), _TILES_PER_THREAD * count_threads(client) - len(running))):
                tile = waiting.popleft()
                future = client.submit(kernel_tile, sent_kernel, *map(sent_block, grid.blocks(tile)), pure=False)
                running[future] = tile
                finished.add(future)
            batch = finished.next_batch()
            for future, (values, usage, raised) in zip(batch, client.gather(batch), strict=True):
                if isinstance(kernel, BackendClient):
                    kernel._usage.add(usage)
                for warning in raised:
                    warnings.warn(warning, stacklevel=1)
                yield running.pop(future), values
    finally:
        if running:
            client.cancel(list(running))


def kernel_tile(pickled_kernel: bytes, *blocks: bytes) -> tuple[Floats, Usage, list[Warning]]:
    """One task. It has its own copy of the kernel, so its result does not depend on the worker's other tasks."""
    kernel = pickle.loads(pickled_kernel)
    kernel._usage = usage = Usage()
    if not isinstance(warnings.showwarning, _Forward):
        warnings.showwarning = _Forward(warnings.showwarning)
    _task.raised = []
    try:
        return kernel(*map(pickle.loads, blocks)), usage, _task.raised
    finally:
        del _task.raised


class _Forward:
    """Collects the warnings of each thread's task, which ``warnings.catch_warnings`` cannot do among threads."""

    def __init__(self, show: Callable[..., None]) -> None:
        self._show = show

    def __call__(self, message: Warning | str, *details: Any, **named: Any) -> None:
        if hasattr(_task, "raised"):
            _task.raised.append(message)
        else:
            self._show(message, *details, **named)
