"""What lasts from one call of an object to the next: its seed, its usage, its open handles and its shared budget."""

from __future__ import annotations

import os
import secrets
import tempfile
import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from qkern.runtime.journal import Journal
from qkern.runtime.plan import Usage
from qkern.validation import whole_number

_Kept = TypeVar("_Kept")


class Account:
    """The name under which an object and all its clones and pickled copies share one budget.

    Calls of ``run`` and ``expectations`` share one when they are given the same ``account=``.
    """

    def __init__(self, name: str | None = None) -> None:
        self.name = name or secrets.token_hex(16)
        self.in_memory: Journal | None = None if name else Journal(None)
        """The journal of the shots drawn under the budget, until another process or a sampler needs it in a file."""
        _accounts[self.name] = self

    def file(self) -> Path:
        """The file for the budget when there is no journal. It is removed with the last copy in the first process."""
        path = Path(tempfile.gettempdir()) / f"qkern-{self.name}.qkj"
        if journal := self.in_memory:
            with journal.locked():
                if self.in_memory:
                    weakref.finalize(self, _remove_file, path, os.getpid())
                    journal.move_to(path)
                    self.in_memory = None
        return path

    def __deepcopy__(self, memo: object) -> Account:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        self.file()
        return _account_named, (self.name,)


_accounts: weakref.WeakValueDictionary[str, Account] = weakref.WeakValueDictionary()
shared_account: ContextVar[Account | None] = ContextVar("qkern_account", default=None)
"""While it is set, every new object and call is under this one budget."""


def _account_named(name: str) -> Account:
    return _accounts.get(name) or Account(name)


def _move_accounts_to_files() -> None:
    for account in list(_accounts.values()):
        account.file()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_move_accounts_to_files)


def _remove_file(path: Path, creator: int) -> None:
    if creator == os.getpid():
        for file in path, Path(f"{path}.lock"):
            file.unlink(missing_ok=True)


@dataclass
class Session:
    """The state behind an ``Executor``. A pickled copy keeps the account, the seed and the usage, but no handle."""

    account: Account = field(default_factory=lambda: shared_account.get() or Account())
    entropy: int = field(default_factory=lambda: secrets.randbits(63))
    """The seed while ``random_state`` is ``None``."""
    usage: Usage = field(default_factory=Usage)
    _generator_seed: tuple[object, int] = None, 0
    _handles: dict[int, dict[Hashable, Any]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": {}}

    def kept(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        """What ``make`` first gave for this key. A forked process has its own, as connections do not survive a fork."""
        handles = self._handles.setdefault(os.getpid(), {})
        value: _Kept = handles[key] if key in handles else handles.setdefault(key, make())
        return value

    def journal(self, path: Path | None) -> Journal:
        """The open journal at ``path``, or with ``None`` a private one."""
        if not self.kept(path, lambda: Journal(path)).is_current:
            del self._handles[os.getpid()][path]
        return self.kept(path, lambda: Journal(path))

    def seed(self, random_state: Any) -> int:
        """The whole-number ``random_state`` that would sample as the given one does. A generator is drawn from once."""
        if isinstance(random_state, np.random.RandomState | np.random.Generator):
            if self._generator_seed[0] is not random_state:
                self._generator_seed = random_state, int.from_bytes(random_state.bytes(7))
            return self._generator_seed[1]
        return self.entropy if random_state is None else whole_number("random_state", random_state, least=0)
