"""Reading tables as people save them. What is skipped or assumed is logged to this package's logger."""

from typing import NamedTuple

BUILT_IN = ("breast-cancer", "iris", "wine", "digits", "diabetes", "moons", "circles", "ad-hoc", "ising")
"""The data sets that DATA may name instead of a file."""


class Reading(NamedTuple):
    """The options that settle what a file leaves open. Messages name them as the command line does."""

    encoding: str = "utf-8"
    decimal: str | None = None
    header_line: int | None = None
    sheet: str | None = None
    drop: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    target: str | None = None
    task: str | None = None
