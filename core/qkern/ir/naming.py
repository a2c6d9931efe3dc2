"""Which of another library's named parameters are features, and which are weights."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple


class Roles(NamedTuple):
    """The names of the features in column order, and of the weights."""

    features: list[str]
    weights: list[str]
    unused_columns: tuple[int, ...]
    """The columns of the data that no parameter reads, such as column 1 if the features are ``x_0`` and ``x_2``."""


@lru_cache(maxsize=4096)  # each call of a primitive orders its circuit's names again
def split_name(name: str) -> tuple[str, int | None]:
    """A name as its stem and the number at its end, however an SDK or its exporter spells them.

    >>> {split_name(name) for name in ("x[10]", "x_10", "x10", "_x_10_", "x_{10}")}
    {('x', 10)}
    """
    plain = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name)).strip("_")
    stem = plain.rstrip("0123456789")
    return stem.rstrip("_"), int(plain[len(stem) :]) if stem != plain else None


def in_number_order(names: Sequence[str]) -> list[str]:
    """The names, with those of one stem sorted by their numbers within the places that they hold.

    >>> in_number_order(["x10", "b", "x2", "a"])
    ['x2', 'b', 'x10', 'a']
    """
    by_stem = {stem: iter([name for _, name in members]) for stem, members in _by_stem(names).items()}
    parts = map(split_name, names)
    return [name if number is None else next(by_stem[stem]) for name, (stem, number) in zip(names, parts, strict=True)]


def matching_keys(names: Sequence[str], keys: Sequence[Any]) -> list[Any]:
    """For each name the key that equals it, or else the only one that spells it differently, or else ``None``.

    >>> matching_keys(["x[1]", "b", "x[0]"], ["x_0", "x_1", "a"])
    ['x_1', None, 'x_0']
    """
    given, wanted = set(keys), set(names)
    spellings: dict[tuple[str, int | None], list[Any]] = defaultdict(list)
    for key in given - wanted:
        spellings[split_name(str(key))].append(key)
    found = ([name] if name in given else spellings.pop(split_name(name), []) for name in names)
    return [matches[0] if len(matches) == 1 else None for matches in found]


def parameter_roles(names: Sequence[str], features: Any) -> Roles:
    """The parameters that ``features`` chooses, in that order, and the others as weights.

    ``features`` holds parameters, their names, parameter vectors, or stems such as ``x`` for all of ``x[0]``, ``x_1``,
    ``x2`` and so on. ``None`` stands for all the names.
    """
    names, by_stem = in_number_order(names), _by_stem(names)
    if features is None:
        whole = [members for members in by_stem.values() if len(dict(members)) == len(names)]
        columns: list[str | None] = _numbered(whole[0]) if whole else list(names)
    else:
        items = features if isinstance(features, Iterable) and not isinstance(features, str) else [features]
        singles = (single for item in items for single in (item if hasattr(item, "params") else [item]))
        columns = [column for single in singles for column in _columns(single, names, by_stem)]
    chosen = [name for name in columns if name is not None]
    if len(taken := set(chosen)) < len(chosen):
        raise ValueError(f"features names {max(chosen, key=chosen.count)} twice")
    unused = tuple(place for place, name in enumerate(columns) if name is None)
    return Roles(chosen, [name for name in names if name not in taken], unused)


_Members = list[tuple[int, str]]
_MAX_NUMBER = 1 << 20


def _by_stem(names: Iterable[str]) -> dict[str, _Members]:
    by_stem: dict[str, _Members] = defaultdict(list)
    for name in names:
        stem, number = split_name(name)
        if number is not None:
            by_stem[stem].append((number, name))
    return {stem: sorted(members, key=lambda member: member[0]) for stem, members in by_stem.items()}


def _numbered(members: _Members) -> list[str | None]:
    """One entry for each number from 0, which is ``None`` where no parameter has it."""
    by_number, last = dict(members), members[-1][0]
    if len(by_number) < len(members):
        clash = next(name for number, name in members if by_number[number] != name)
        raise ValueError(f"{clash} shares its number with another parameter; list the features by their full names")
    return [by_number.get(number) for number in range(last + 1)] if last < _MAX_NUMBER else list(by_number.values())


def _columns(item: Any, names: Sequence[str], by_stem: dict[str, _Members]) -> list[str | None]:
    """The names that one parameter, name or stem stands for, with ``None`` for each column that is skipped."""
    name = item if isinstance(item, str) else getattr(item, "name", repr(item))
    if name in names:
        return [name]
    stem, number = split_name(name)
    whole_stem, _ = split_name(name + "_0")
    if whole_stem in by_stem:
        return _numbered(by_stem[whole_stem])
    if len(respelled := [other for other in names if split_name(other) == (stem, number)]) == 1:
        return [respelled[0]]
    if stem in by_stem and hasattr(item, "vector"):  # an element of a Qiskit vector that no gate reads
        return [None]
    raise ValueError(f"the circuit has no parameter {name}; it has {', '.join(names) or 'none'}")
