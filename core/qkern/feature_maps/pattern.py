"""The feature map of the pattern-matching kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qkern.algorithms.bits import index_width, registers, to_bits
from qkern.algorithms.intervals import interval_state
from qkern.algorithms.matching import string_matching
from qkern.feature_maps.interval import IntervalMap, lowered_once, with_description
from qkern.feature_maps.texts import Pattern
from qkern.ir import Angle, Circuit, Feature, Template
from qkern.ir.arrays import Floats


class PatternMap(IntervalMap):
    """Maps a text to the uniform state over the ``interval`` positions from where it holds ``pattern``.

    It is ``GroverMap`` with Niroula and Nam's string matching as the search, and has the same kernel; for images,
    the product of one such kernel per axis. A sample is a string, a row of bits or other numbers, or a
    two-dimensional array, and holds the pattern exactly once. Texts may differ in length: each interval wraps around
    at the end of its own text.

    Args:
        pattern: A string or a sequence of symbols; for images, a two-dimensional array or a list of lines.
        interval: A power of two, at most half the length of a text; for images, one for both axes or one for each.
        wrap: Whether a match may run over the end of a text and go on at its start.
        exact: ``False`` uses plain amplitude amplification, which leaves the ancillas slightly dirty.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(PatternMap(pattern="GAT", interval=4))(["GATTACAC", "CCGATCCA"]).round(9)
    array([[1.  , 0.25],
           [0.25, 1.  ]])
    """

    def __init__(
        self, pattern: Any = None, interval: int | Sequence[int] = 2, *, wrap: bool = False, exact: bool = True
    ) -> None:
        self.pattern = pattern
        self.interval = interval
        self.wrap = wrap
        self.exact = exact

    def build(self, n_features: int) -> Circuit:
        """The circuit for texts of ``n_features`` bits, which are its features."""
        pattern = Pattern(self.pattern).symbols
        if pattern.ndim != 1 or not np.isin(pattern, (0, 1)).all():
            raise ValueError("only the circuit for bit strings follows from a length; use angles(encode(X)) instead")
        return _pattern_circuit(*self._arguments([*pattern, n_features, 1, False], [[n_features]]))

    def encode(self, X: Any) -> Floats:
        return self._encoded(self._checked_texts(X))

    def encode_pair(self, X: Any, Y: Any) -> tuple[Floats, Floats]:
        left, right = self._checked_texts(X), self._checked_texts(Y)
        features = self._encoded(left + right)
        return features[: len(left)], features[len(left) :]

    def angles(self, features: Floats) -> tuple[Template, Floats]:
        pattern = Pattern(self.pattern).symbols
        description = features[0, -(pattern.size + pattern.ndim + 2) :].tolist()
        lowered = lowered_once(_pattern_circuit, *self._arguments(description, [description[pattern.size : -2]]))
        return lowered.template, lowered.table.evaluate(features)

    def _arguments(self, description: Sequence[float], shapes: Any) -> tuple[Any, ...]:
        extents = Pattern(self.pattern).symbols.shape
        return tuple(map(int, description)), extents, self._intervals(shapes), bool(self.wrap), bool(self.exact)

    def _checked_texts(self, X: Any) -> list[Floats]:
        pattern = Pattern(self.pattern)
        texts = pattern.read(X)
        for row, text in enumerate(texts):
            if len(found := pattern.occurrences(text, self.wrap)) > 1:
                places = " and ".join(str(place.item() if len(place) == 1 else place.tolist()) for place in found[:2])
                raise ValueError(
                    f"row {row}: the pattern occurs more than once ({len(found)} times, first at {places}), "
                    "but PatternMap needs exactly one occurrence"
                )
            if not len(found):
                wrapped = len(pattern.occurrences(text, wrap=True))
                hint = "; it only wraps around the end, which wrap=True would count" if wrapped else ""
                raise ValueError(f"row {row}: the pattern is absent, but PatternMap needs exactly one occurrence{hint}")
        self._intervals([text.shape for text in texts])
        return texts

    def _encoded(self, texts: list[Floats]) -> Floats:
        """The bits of each text; if shapes differ, it is padded and followed by the bits of its own moduli."""
        pattern, shapes = Pattern(self.pattern), np.array([text.shape for text in texts])
        shape, moduli = shapes[0], []
        if ragged := bool((shapes != shape).any()):
            texts = [pattern.unrolled(text) if self.wrap else text for text in texts]
            shape = np.max([text.shape for text in texts], axis=0)
            texts = [np.pad(t, [(0, gap) for gap in shape - t.shape], constant_values=np.inf) for t in texts]
            moduli = [to_bits((1 << w) - own, w) for w, own in zip(map(index_width, shape), shapes.T, strict=True)]
        pattern_codes, codes, symbol_width = pattern.coded(texts)
        bits = np.hstack([to_bits(codes, symbol_width).reshape(len(texts), -1), *moduli])
        return with_description(bits, [*pattern_codes.ravel(), *shape, symbol_width, ragged])


def _pattern_circuit(
    description: tuple[int, ...], extents: tuple[int, ...], intervals: tuple[int, ...], wrap: bool, exact: bool
) -> Circuit:
    pattern = np.reshape(description[: math.prod(extents)], extents)
    *shape, symbol_width, ragged = description[pattern.size :]
    search = string_matching(pattern, shape, symbol_width=symbol_width, wrap=wrap and not ragged, exact=exact)
    widths = [index_width(length) for length in shape]
    own_moduli: list[list[Angle]] = [list(map(Feature, bits)) for bits in registers(search.num_features, *widths)[1:]]
    return interval_state(search, widths, intervals, own_moduli if ragged else shape)
