"""What the plots share."""

from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes

INK, FAINT = "#1c2430", "#c5ccd6"
_LONGEST = 28
_HUES = (0, 2, 4, 6, 8, 10, 12, 16, 18)


def axis(ax: Axes | None) -> Axes:
    """``ax``, or the axis of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def colour(index: int) -> Any:
    """The colour of a class or region: nine strong ones, then their light forms. Grey is left for what is unused."""
    return colormaps["tab20"](_HUES[index % len(_HUES)] + index // len(_HUES) % 2)


def shortened(value: object) -> str:
    """A label without control characters, which no font or SVG file can hold."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
