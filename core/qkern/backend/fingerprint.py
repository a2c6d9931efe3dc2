"""A hash of a device's settings, by which the journal tells devices apart without storing those settings.

Every setting counts, however deep it lies, and so do the environment variables that the device's code names. Only
credentials are left out, so that work is not paid for again after a token is renewed. As a credential may itself
choose the machine, a change in one is noticed by its check digits.
"""

import hashlib
import inspect
import json
import logging
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import copy
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

# A name such as ``device_token`` may choose a machine, and so may ``key`` or ``client``.
_CREDENTIAL = re.compile(
    r"(?!.*(device|machine|backend|qpu|target)).*"
    r"((api|access|auth|private|secret|subscription).?key(.?id)?|token|secret|password|credentials?|authorization)",
    re.IGNORECASE,
)
_MACHINE = re.compile(r"_?(device|machine|backend|qpu|target|system|processor)(_?(name|id|arn))?", re.IGNORECASE)
_SHELL_VARIABLE = re.compile("_|(OLD)?PWD|PATH|HOME|USER|HOSTNAME|SHELL|TERM|LANG|TMPDIR|COLUMNS|LINES|QKERN_.*")
_RUN_STATE = logging.Logger | random.Random | np.random.Generator | np.random.RandomState
_MAX_DEPTH = 60

_before_running: dict[str, str] = {}
"""For each hash that running a circuit left a device with, the hash that it had when it was first opened."""


def is_credential(name: object, value: object = None) -> bool:
    """Whether a setting is text under the name of a credential. An object under such a name may hold settings too."""
    return isinstance(value, str | bytes | None) and isinstance(name, str) and bool(_CREDENTIAL.fullmatch(name))


class SettingsReader:
    """Turns settings into JSON data, once. Journals depend on the form of that data, so it must not change."""

    libraries = frozenset({*sys.stdlib_module_names, "numpy", "scipy", "qkern"})
    """Packages whose code does not choose a device, and so is not searched for environment variables."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # each object is kept alive, so that its id is not used again
        self._seen_by_type: Counter[str] = Counter()
        self.left_out: set[str] = set()
        """The credentials that it has met, as text."""
        self.names_machine = False
        """Whether it has met a setting such as ``machine="north"``."""

    @classmethod
    def fingerprint(cls, settings: Mapping[str, object], classes: Iterable[type] = ()) -> str:
        """A hash that is the same in every process. ``classes`` are those whose code runs with these settings.

        >>> fingerprint({"machine": "A", "token": "old"}) == fingerprint({"machine": "A", "token": "new"})
        True
        """
        found = hashlib.sha256(json.dumps(cls().read_all(settings, classes), sort_keys=True).encode()).hexdigest()
        return _before_running.get(found, found)

    @classmethod
    def check_digits(cls, settings: Mapping[str, object], classes: Iterable[type] = ()) -> str:
        """Sixteen bits of a slow hash of the credentials, unless there are none or another setting names the machine.

        That is enough to notice a change, and too little to recover or confirm a credential.
        """
        (reader := cls()).read_all(settings, classes)
        if reader.names_machine or not reader.left_out:
            return ""
        return hashlib.scrypt(repr(sorted(reader.left_out)).encode(), salt=b"qkern", n=2**14, r=8, p=1, dklen=2).hex()

    @classmethod
    @contextmanager
    def keeping_fingerprint(cls, settings: Mapping[str, object], classes: Sequence[type] = ()) -> Iterator[None]:
        """What a device changes in itself inside this block, such as a counter, does not make it another device."""
        before = cls.fingerprint(settings, classes)
        try:
            yield
        finally:
            _before_running.setdefault(cls.fingerprint(settings, classes), before)

    def read_all(self, settings: Mapping[str, object], classes: Iterable[type]) -> object:
        """The settings, and the environment variables that their code and that of ``classes`` names."""
        content = self.read(settings, 0)
        code = [item if isinstance(item, FunctionType) else type(item) for item, _ in self._seen.values()]
        return [content, environment] if (environment := self._environment([*classes, *code])) else content

    def counts(self, name: object, value: object) -> bool:
        """Whether a named value is a setting, rather than one to leave out."""
        if isinstance(name, str) and isinstance(value, str) and value and _MACHINE.fullmatch(name):
            self.names_machine = True
        if (is_secret := is_credential(name, value)) and value:
            self.left_out.add(repr(value))
        return not is_secret

    def read(self, value: Any, depth: int) -> object:
        """Any value as JSON data. An object that was met before is referred to by its type and number."""
        if value is None or isinstance(value, str | bytes | Number | range):
            return repr(value)
        if isinstance(value, os.PathLike):
            return repr(os.fspath(value))
        if isinstance(value, type | ModuleType):
            return value.__name__
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        kind = type(value).__name__
        if depth > _MAX_DEPTH or isinstance(value, _RUN_STATE):
            return kind
        self._seen[id(value)] = value, f"{kind}{self._seen_by_type[kind] or ''}"
        self._seen_by_type[kind] += 1
        return self.contents(value, depth + 1)

    def contents(self, value: Any, depth: int) -> object:
        """What a container, a function or another object holds."""
        read = partial(self.read, depth=depth)
        if isinstance(value, Mapping):
            return {str(read(name)): read(item) for name, item in value.items() if self.counts(name, item)}
        if isinstance(value, set | frozenset):  # the order of a set must not decide which item is met first
            return sorted(str(self._branch().read(item, depth)) for item in value)
        if isinstance(value, Sequence):
            return list(map(read, value))
        if hasattr(type(value), "__array__") and hasattr(value, "shape"):
            return read((value if hasattr(value, "tolist") else np.asarray(value)).tolist())
        if isinstance(value, partial):
            return read([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return read([value.__name__, value.__self__])
        if isinstance(value, CodeType):
            return read([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, FunctionType):
            return self.function(value, list(_closure(value)), depth)
        attributes = self.attributes(value)
        return [type(value).__name__, read(attributes if attributes or hasattr(value, "__dict__") else _pickled(value))]

    def function(self, function: FunctionType, closure: list[Any], depth: int) -> object:
        """A function's constants and closure, and for the user's own also its code and the globals that it reads."""
        code = function.__code__
        parts: list[object] = [code.co_consts, code.co_names, closure, function.__defaults__]
        if self._is_searched(function):
            named = {name: function.__globals__.get(name) for name in code.co_names}
            parts += [code.co_code, function.__kwdefaults__, {k: v for k, v in named.items() if not callable(v)}]
        return [function.__qualname__, *(self.read(part, depth) for part in parts)]

    def attributes(self, value: object) -> dict[str, Any]:
        """The attributes that may be settings."""
        members = (item for kind in type(value).__mro__ if "__slots__" in vars(kind) for item in vars(kind).items())
        slots = {name: getattr(value, name, None) for name, slot in members if isinstance(slot, MemberDescriptorType)}
        found = {**slots, **getattr(value, "__dict__", {})}
        return {name: item for name, item in found.items() if not isinstance(item, _RUN_STATE)}

    def _branch(self) -> "SettingsReader":
        branch = copy(self)
        branch._seen, branch._seen_by_type = self._seen.copy(), self._seen_by_type.copy()
        return branch

    def _is_searched(self, code: Any) -> bool:
        return str(code.__module__).partition(".")[0] not in self.libraries

    def _environment(self, pending: list[Any]) -> list[str]:
        """The environment variables that these classes and functions name, or the code that they refer to does."""
        names, values, searched = set(), set(), set()
        while pending:
            item = pending.pop()
            if isinstance(item, str):  # a global or a default: the name of a variable, or its value read on import
                names.add(item)
                values.add(item)
            elif isinstance(item, property | staticmethod | classmethod):
                pending.append(item.fget if isinstance(item, property) else item.__func__)
            elif isinstance(item, type | FunctionType) and item not in searched and self._is_searched(item):
                searched.add(item)
                if isinstance(item, type):
                    pending += [*item.__bases__, *vars(item).values()]
                    continue
                used = {word for word in _words(item.__code__) if isinstance(word, str)}
                names |= used
                found = [item.__globals__.get(word) for word in used]
                found += [vars(module).get(word) for module in found if isinstance(module, ModuleType) for word in used]
                pending += [*found, *(item.__defaults__ or ()), getattr(item, "__wrapped__", None)]
        return sorted(
            {
                f"{name}={value}" if name in names else value
                for name, value in os.environ.items()
                if value and (name in names or value in values)
                if self.counts(name, value) and not _SHELL_VARIABLE.fullmatch(name)
            }
        )


fingerprint, keeping_fingerprint = SettingsReader.fingerprint, SettingsReader.keeping_fingerprint
_NO_SETTINGS = fingerprint({})


class _ArgumentsHash(str):
    """The hash of a constructor's arguments, marked so that it can be found in an identity that a subclass extends."""


class Arguments:
    """The arguments of a back end that was made directly. Only their hashes are ever shown, journalled or pickled."""

    def __init__(self, kind: Any, args: tuple[Any, ...], kwargs: dict[str, Any], ignored: tuple[type, ...]) -> None:
        given: list[tuple[Any, Any]] = [*enumerate(args), *sorted(kwargs.items())]
        self.scalars = hashlib.sha256(repr([pair for pair in given if np.isscalar(pair[1])]).encode()).hexdigest()
        """A hash of the arguments that are numbers or strings."""
        self.has_objects = any(not (value is None or np.isscalar(value)) for _, value in given)
        parameters = inspect.signature(kind.__init__).parameters.values() if args else ()
        names = dict(enumerate([each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][1:]))
        named = {names.get(key, str(key)): value for key, value in given if not isinstance(value, ignored)}
        self._named = dict(sorted(named.items()))
        self._kind, self._hash = kind, ""
        self._traits: dict[str, str] | None = None

    def hashed(self) -> str:
        """The fingerprint that the arguments had when it was first asked for."""
        self._hash = self._hash or fingerprint(self._named)
        return self._hash

    def identity(self, *, with_arguments: bool = True) -> list[str]:
        """A hash of the arguments and of the environment variables that the class reads; nothing if there are none."""
        settings = {"arguments": self._hash} if self.hashed() != _NO_SETTINGS and with_arguments else {}
        return [] if (found := fingerprint(settings, [self._kind])) == _NO_SETTINGS else [_ArgumentsHash(found)]

    def traits(self) -> dict[str, str]:
        """The class's module and the credentials' check digits, if the back end is known by its arguments."""
        if self._hash and self._traits is None:
            module = self._kind.__module__.replace("__mp_main__", "__main__")  # a script's name in its workers
            self._traits = {"module": module, "check": SettingsReader.check_digits(self._named, [self._kind])}
        return self._traits or {}

    def ignoring_changes(self) -> AbstractContextManager[None]:
        """A back end that is later made from the same objects, as changed in this block, gets the same hash."""
        return keeping_fingerprint(self._named) if self._hash and self.has_objects else nullcontext()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_traits": self.traits(), "_hash": self.hashed(), "_named": {}}


def without_arguments(identity: object) -> object:
    """An identity with the hash of the arguments left out, wherever it stands."""
    if isinstance(identity, list | tuple):
        return [without_arguments(part) for part in identity if not isinstance(part, _ArgumentsHash)]
    return {key: without_arguments(part) for key, part in identity.items()} if isinstance(identity, dict) else identity


def _closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents


def _words(code: CodeType) -> Iterator[object]:
    """The names and constants in a function, and in the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        else:
            yield from constant if isinstance(constant, tuple | frozenset) else [constant]


def _pickled(value: object) -> object:
    """What a compiled object, such as a date, would be rebuilt from. One like a lock has no settings."""
    try:
        return value.__reduce_ex__(4)[1:3]
    except Exception:  # each kind refuses with an error of its own
        return {} if " at 0x" in (text := repr(value)) else text
