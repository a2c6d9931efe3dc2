"""``GroverMap`` and ``PatternMap``, which search a sample and turn the position found into an interval state."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from qkern.algorithms.adders import interval_state
from qkern.algorithms.bits import index_width, registers, to_bits
from qkern.algorithms.grover import search_template
from qkern.algorithms.matching import string_matching
from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.indicators import read_indicators
from qkern.feature_maps.texts import Pattern
from qkern.ir import Angle, AngleTable, Circuit, Feature, Template, lower
from qkern.ir.arrays import Floats


class _IntervalMap(FeatureMap):
    """A map whose circuit depends on more than the number of features, such as on the shape of a text.

    ``encode`` therefore ends each row with a few whole numbers that describe the circuit, which ``angles`` reads.
    """

    numeric: ClassVar[bool] = False
    interval: Any

    def _intervals(self, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """The interval along each axis, checked against the shape of each row."""
        axes = len(shapes[0])
        given = tuple(self.interval) if np.ndim(self.interval) else (self.interval,) * axes
        if len(given) != axes or not all(
            isinstance(m, Integral) and int(m) > 0 and int(m).bit_count() == 1 for m in given
        ):
            each = "" if axes == 1 else f", or {axes} of them, one for each axis"
            raise ValueError(f"interval must be a power of two up to N/2{each}, not {self.interval!r}")
        too_short = np.flatnonzero((2 * np.array(given) > np.array(shapes)).any(axis=1))
        if len(too_short):
            size = " x ".join(map(str, shapes[too_short[0]]))
            raise ValueError(
                f"interval must be a power of two up to N/2, but it is {self.interval} "
                f"and row {too_short[0]} has N = {size}"
            )
        return tuple(map(int, given))


def _with_description(bits: Any, description: Sequence[int]) -> Floats:
    """Rows of ``bits``, each followed by ``description``."""
    return np.hstack([bits, np.tile(description, (len(bits), 1))], dtype=np.float64)


@lru_cache(maxsize=32)
def _lowered(build: Callable[..., Circuit], *arguments: Hashable) -> tuple[Template, AngleTable]:
    return lower(build(*arguments))


class GroverMap(_IntervalMap):
    """Maps the indicator of ``j`` to the uniform state over ``j, ..., j + interval - 1`` modulo N (Muser et al.).

    The circuit searches for ``j``, adds it to an interval and undoes the search. Its fidelity kernel is
    ``max(0, 1 - d / interval) ** 2`` at the cyclic distance ``d``. A sample marks exactly one element. It is a truth
    table (a dense or sparse row), a predicate, or a circuit that flips the sign of the marked element. Each is
    compiled to the same form of oracle, whose angles are the only part of the circuit that depends on the sample.

    Args:
        interval: A power of two, at most N/2.
        size: N. Only predicates and circuits with work qubits need it.
        exact: ``False`` uses plain Grover, which leaves the ancillas slightly dirty.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(GroverMap(interval=2))([[1, 0, 0, 0], [0, 0, 0, 1]]).round(9)
    array([[1.  , 0.25],
           [0.25, 1.  ]])
    """

    def __init__(self, interval: int = 2, *, size: int | None = None, exact: bool = True) -> None:
        self.interval = interval
        self.size = size
        self.exact = exact

    def build(self, n_features: int) -> Circuit:
        """The circuit for N = ``n_features``. Its features are the bits that the oracle compares with."""
        return _grover_circuit(n_features, self._intervals([[n_features]]), self.exact)

    def encode(self, X: Any) -> Floats:
        indicators = read_indicators(X, self.size)
        size = indicators[0].size
        self._intervals([[size]])
        for row, indicator in enumerate(indicators):
            if (count := len(indicator.marked)) != 1:
                shown = ", ".join(map(str, indicator.marked[:4])) + ", ..." * (count > 4)
                fault = f"{count} marked elements ({shown})" if count else "no marked element"
                raise ValueError(f"row {row} has {fault}, but GroverMap needs exactly one")
        return _with_description(to_bits([each.marked[0] for each in indicators], index_width(size)), [size])

    def encode_pair(self, X: Any, Y: Any) -> tuple[Floats, Floats]:
        left, right = self.encode(X), self.encode(Y)
        if left[0, -1] != right[0, -1]:
            raise ValueError(f"the samples of X have {left[0, -1]:.0f} elements, but those of Y {right[0, -1]:.0f}")
        return left, right

    def angles(self, features: Floats) -> tuple[Template, Floats]:
        size = int(features[0, -1])
        template, table = _lowered(_grover_circuit, size, self._intervals([[size]]), bool(self.exact))
        return template, table.evaluate(features)


def _grover_circuit(size: int, intervals: tuple[int, ...], exact: bool) -> Circuit:
    width = index_width(size)
    return interval_state(search_template(width, exact=exact), [width], intervals, [size])


class PatternMap(_IntervalMap):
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
        template, table = _lowered(_pattern_circuit, *self._arguments(description, [description[pattern.size : -2]]))
        return template, table.evaluate(features)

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
        return _with_description(bits, [*pattern_codes.ravel(), *shape, symbol_width, ragged])


def _pattern_circuit(
    description: tuple[int, ...], extents: tuple[int, ...], intervals: tuple[int, ...], wrap: bool, exact: bool
) -> Circuit:
    pattern = np.reshape(description[: math.prod(extents)], extents)
    *shape, symbol_width, ragged = description[pattern.size :]
    search = string_matching(pattern, shape, symbol_width=symbol_width, wrap=wrap and not ragged, exact=exact)
    widths = [index_width(length) for length in shape]
    own_moduli: list[list[Angle]] = [list(map(Feature, bits)) for bits in registers(search.num_features, *widths)[1:]]
    return interval_state(search, widths, intervals, own_moduli if ragged else shape)
