"""Tiles on a Dask cluster."""

import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np

from qkern.backend import MissingSDKError
from qkern.ir.arrays import Floats
from qkern.kernels.tiles.identity import clients_of
from qkern.runtime import Usage

# One tile runs and one waits, so that no thread idles while a result travels.
_TILES_PER_THREAD = 2

_Task = TypeVar("_Task")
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


def compute(
    client: Any, estimator: Any, method: str, samples: Callable[[Any], Any], tasks: Mapping[_Task, Sequence[Any]]
) -> Generator[tuple[_Task, Floats], None, None]:
    """Call a method once for each task, on the ``samples`` of its blocks, and yield the results as they come.

    Their usage and warnings become those of ``estimator``.
    """
    import cloudpickle
    from distributed import as_completed

    def send(value: Any) -> Any:
        # A task rather than `scatter`: the scheduler can then restore what a dead worker held.
        return client.submit(bytes, cloudpickle.dumps(value), pure=False)

    sent, sent_block = send(estimator), cache(lambda block: send(samples(block)))
    waiting, finished = deque(tasks), as_completed(loop=client.loop)
    running: dict[Any, _Task] = {}
    try:
        while waiting or running:
            for _ in range(min(len(waiting), _TILES_PER_THREAD * count_threads(client) - len(running))):
                task = waiting.popleft()
                future = client.submit(kernel_tile, sent, method, *map(sent_block, tasks[task]), pure=False)
                running[future] = task
                finished.add(future)
            batch = finished.next_batch()
            for future, (values, usages, raised) in zip(batch, client.gather(batch), strict=True):
                for term, usage in zip(clients_of(estimator), usages, strict=True):
                    term._session.usage.add(usage)
                for warning in raised:
                    warnings.warn(warning, stacklevel=1)
                yield running.pop(future), values
    finally:
        if running:
            client.cancel(list(running))


def kernel_tile(pickled: bytes, method: str, *blocks: bytes) -> tuple[Floats, list[Usage], list[Warning]]:
    """One task. It has its own copy of the estimator, so its result does not depend on the worker's other tasks."""
    estimator = pickle.loads(pickled)
    for term in clients_of(estimator):
        term._session.usage = Usage()
    if not isinstance(warnings.showwarning, _Forward):
        warnings.showwarning = _Forward(warnings.showwarning)
    _task.raised = []
    try:
        values = np.asarray(getattr(estimator, method)(*map(pickle.loads, blocks)))
        return values, [term.usage for term in clients_of(estimator)], _task.raised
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
