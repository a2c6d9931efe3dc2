"""Tiles on a Dask cluster."""

import pickle
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from itertools import islice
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


def connected(client: Any) -> AbstractContextManager[Any]:
    """A client itself, or one that is connected to a scheduler's address for the length of a block."""
    if find_spec("distributed") is None:
        raise MissingSDKError('running on a cluster needs Dask: pip install "qkern[dask]"')
    from distributed import Client

    if not (isinstance(client, Client | str) and client):
        raise TypeError(f"client must be a dask.distributed.Client or a scheduler's address, not {client!r}")
    return nullcontext(client) if isinstance(client, Client) else Client(client, set_as_default=False)


def count_threads(client: Any) -> int:
    return max(1, sum(client.nthreads().values()))


def compute(
    client: Any, model: Any, method: Callable[..., Floats], tasks: Iterator[tuple[_Task, Sequence[Any]]]
) -> Generator[tuple[_Task, Floats], None, None]:
    """Yield each task with ``method(model, *samples)`` as it finishes. Usage and warnings become those of ``model``."""
    import cloudpickle
    from distributed import as_completed

    finished, running = as_completed(loop=client.loop), dict[Any, _Task]()
    try:
        while True:
            for task, samples in islice(tasks, max(0, _TILES_PER_THREAD * count_threads(client) - len(running))):
                future = client.submit(kernel_tile, cloudpickle.dumps((model, method, samples)), pure=False)
                running[future] = task
                finished.add(future)
            if not running:
                return
            batch = finished.next_batch()
            for future, (values, usages, raised) in zip(batch, client.gather(batch), strict=True):
                for term, usage in zip(clients_of(model), usages, strict=True):
                    term._session.usage.add(usage)
                for warning in raised:
                    warnings.warn(warning, stacklevel=1)
                yield running.pop(future), values
    finally:
        if running:
            client.cancel(list(running))


def kernel_tile(pickled: bytes) -> tuple[Floats, list[Usage], list[Warning]]:
    """One task. It has its own copy of the model, so its result does not depend on the worker's other tasks."""
    model, method, samples = pickle.loads(pickled)
    for term in clients_of(model):
        term._session.usage = Usage()
    if not isinstance(warnings.showwarning, _Forward):
        warnings.showwarning = _Forward(warnings.showwarning)
    _task.raised = []
    try:
        values = np.asarray(method(model, *samples))
        return values, [term.usage for term in clients_of(model)], _task.raised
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
