"""Angles as weighted sums of expressions, so that they add and cancel exactly and do not nest deeply."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from qkern.ir import Angle, Call, Expr, Feature

TOLERANCE = 1e-11


class Linear(NamedTuple):
    """``constant + sum(weight * expression)``."""

    constant: float = 0.0
    terms: Mapping[Expr, float] = {}

    @staticmethod
    def of(angle: Angle) -> Linear:
        match angle:
            case Call("negative", (inner,)):
                return Linear.of(inner).times(-1)
            case Call("multiply", (float(factor), inner)) | Call("multiply", (inner, float(factor))) if factor:
                return Linear.of(inner).times(factor)
            case Call("add", (left, right)):
                return Linear.of(left).plus(Linear.of(right))
            case Call("subtract", (left, right)):
                return Linear.of(left).plus(Linear.of(right).times(-1))
            case Expr():
                return Linear(0.0, {angle: 1.0})
        return Linear(angle)

    @staticmethod
    @cache
    def placeholder(number: int) -> Linear:
        """A stand-in for an angle, so that what is worked out once holds for any angles. See ``filled``."""
        return Linear(0.0, {Feature(number): 1.0})

    def filled(self, angles: Mapping[int, Linear]) -> Linear:
        """With ``angles[k]`` for each placeholder ``k``."""
        total = Linear(self.constant)
        for atom, weight in self.terms.items():
            assert isinstance(atom, Feature)
            total = total.plus(angles[atom.index] if weight == 1 else angles[atom.index].times(weight))
        return total

    def __hash__(self) -> int:
        return hash((self.constant, len(self.terms)))

    def plus(self, other: Linear) -> Linear:
        terms = self.terms or other.terms
        if self.terms and other.terms:
            terms = dict(self.terms)
            for atom, weight in other.terms.items():
                if total := terms.pop(atom, 0.0) + weight:
                    terms[atom] = total
        return Linear(self.constant + other.constant, terms)

    def shifted(self, amount: float) -> Linear:
        return Linear(self.constant + amount, self.terms)

    def times(self, factor: float) -> Linear:
        return Linear(self.constant * factor, {atom: weight * factor for atom, weight in self.terms.items()})

    def is_multiple_of(self, period: float) -> bool:
        """Whether it is a constant, and a whole number of periods."""
        return not self.terms and abs(math.remainder(self.constant, period)) < TOLERANCE

    def angle(self) -> Angle:
        parts: list[Angle] = [_scaled(atom, weight) for atom, weight in self.terms.items()]
        if abs(self.constant) > TOLERANCE or not parts:
            parts.append(self.constant)
        return _balanced_sum(parts)


def _scaled(atom: Expr, weight: float) -> Angle:
    return atom if weight == 1 else Call("negative", (atom,)) if weight == -1 else Call("multiply", (weight, atom))


def _balanced_sum(parts: Sequence[Angle]) -> Angle:
    half = len(parts) // 2
    return Call("add", (_balanced_sum(parts[:half]), _balanced_sum(parts[half:]))) if half else parts[0]
