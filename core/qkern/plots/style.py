"""What the plots share."""

from collections.abc import Iterable
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.text import Text

INK, FAINT = "#1c2430", "#c5ccd6"
MAX_NAMED_CLASSES = 12
_LONGEST = 28


def axis(ax: Axes | None) -> Axes:
    """``ax``, or the axis of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def colour(index: int) -> Any:
    """The colour of a class or region: ten strong ones, then their light forms."""
    return colormaps["tab20"](2 * index % 20 + index // 10 % 2)


def write(artists: Iterable[Text], values: Iterable[object]) -> None:
    """Show users' labels as the text they are: never as mathtext or TeX, on one line, and cut if long."""
    for artist, value in zip(artists, values, strict=True):
        artist.set(text=shortened(value), parse_math=False, usetex=False)


def shortened(value: object) -> str:
    """A label without control characters, which no font or SVG file can hold."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
