"""Progress of long work, reported to whoever listens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("qkern_progress", default=None)


def report_progress(task: str, done: int, total: int) -> None:
    """Say that ``done`` of the ``total`` steps of ``task`` are finished."""
    if listener := _listener.get():
        listener(task, done, total)


@contextmanager
def watch_progress(listener: Listener) -> Iterator[None]:
    """Call ``listener(task, done, total)`` for work started inside the ``with`` block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
