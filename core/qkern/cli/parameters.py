"""The kinds of value that options take."""

import re
from pathlib import Path
from typing import Any

import click

from qkern.io.files import check_writable

_MOST_QUBITS = 100_000
_TERM = re.compile(r"\s*([-+]?)\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)?[\s*]*((?:[IXYZ]\d+[\s*]*)+|I)\s*")


class Switch(click.Choice[str]):
    """``auto``, ``on`` or ``off``, as ``"auto"``, ``True`` or ``False``."""

    def __init__(self) -> None:
        super().__init__(["auto", "on", "off"], case_sensitive=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return "auto" if value.lower() == "auto" else click.BOOL.convert(value, param, ctx)


class QubitList(click.ParamType):  # type: ignore[type-arg]  # it is not generic in Click 8.2
    """Numbers and inclusive ranges, such as ``3,5,10-20``, in the order given."""

    name = "list"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        qubits: list[int] = []
        for part in value.removesuffix(",").split(","):
            ends = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
            if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < _MOST_QUBITS:
                self.fail(f"{value!r} is not a list of qubits such as 3,5,10-20", param, ctx)
            qubits += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        return qubits


class QubitsOrCount(QubitList):
    """A list of qubits, or with a single number, how many."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return click.IntRange(1).convert(value, param, ctx) if value.isdigit() else super().convert(value, param, ctx)


class Observable(click.ParamType):  # type: ignore[type-arg]  # it is not generic in Click 8.2
    """``local``, ``pairs``, or a weighted sum of Pauli strings as a dict."""

    name = "observable"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in ("local", "pairs"):
            return value
        terms = _TERM.findall(value)
        if not terms or _TERM.sub("", value) or not all(sign for sign, _, _ in terms[1:]):
            self.fail(f"{value!r} is not local, pairs, or a sum such as 'Z0 Z1 - 0.5 X2'", param, ctx)
        weights: dict[str, float] = {}
        for sign, size, string in terms:
            weights[string.strip()] = weights.get(string.strip(), 0) + float(sign + (size or "1"))
        return weights


class OutputFile(click.Path):
    """A file to write, checked before any work is done."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-":
            self.fail("give a file name; without this option, results go to standard output", param, ctx)
        path = Path(str(super().convert(value, param, ctx)))
        try:
            check_writable(path)
        except OSError as error:
            self.fail(str(error), param, ctx)
        return path
