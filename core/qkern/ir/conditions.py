"""Boolean functions of classical bits, on which operations are conditioned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal


@dataclass(frozen=True)
class Condition:
    """One classical bit, or the AND or the XOR of other conditions, perhaps negated. ``& | ^ ~`` combine them.

    >>> print(Condition.equals([0, 1], 2) ^ Condition.bit(3))
    (!c[0] && c[1]) ^ c[3]
    """

    operator: Literal["bit", "and", "xor"]
    operands: tuple[Any, ...]
    """The bit's number, or the conditions."""
    negated: bool = False

    @staticmethod
    def bit(number: int) -> Condition:
        """That a bit is 1."""
        return Condition("bit", (int(number),))

    @staticmethod
    def equals(bits: Iterable[int], value: int) -> Condition:
        """That some bits, the least significant first, spell a number."""
        return compare("==", [*map(Condition.bit, bits)], digits(value))

    @property
    def bits(self) -> frozenset[int]:
        """The bits that it reads."""
        return frozenset(self.operands if self.operator == "bit" else (b for part in self.operands for b in part.bits))

    @property
    def factors(self) -> tuple[Condition, ...]:
        """The conditions that must all hold."""
        return self.operands if self.operator == "and" and not self.negated else (self,)

    def substituted(self, new: Callable[[int], Condition]) -> Condition:
        """The condition with ``new(b)`` in place of each bit ``b``."""
        if self.operator == "bit":
            result = new(self.operands[0])
        else:
            result = (all_of if self.operator == "and" else parity_of)(part.substituted(new) for part in self.operands)
        return ~result if self.negated else result

    def holds(self, values: Any) -> bool:
        """Whether it is true where bit ``b`` is ``values[b]``."""
        return self.substituted(lambda bit: TRUE if values[bit] else FALSE) == TRUE

    def __invert__(self) -> Condition:
        return replace(self, negated=not self.negated)

    def __and__(self, other: Condition) -> Condition:
        return all_of([self, other])

    def __or__(self, other: Condition) -> Condition:
        return any_of([self, other])

    def __xor__(self, other: Condition) -> Condition:
        return parity_of([self, other])

    def __str__(self) -> str:
        """OpenQASM 3, with the bits in a register ``c``."""
        if self.operator == "bit":
            return "!" * self.negated + f"c[{self.operands[0]}]"
        parts = (str(part) if part.operator == "bit" or part.negated else f"({part})" for part in self.operands)
        text = (" && " if self.operator == "and" else " ^ ").join(parts) or "true"
        return f"!({text})" if self.negated else text


TRUE = Condition("and", ())
FALSE = ~TRUE


def all_of(conditions: Iterable[Condition]) -> Condition:
    factors = dict.fromkeys(factor for condition in conditions for factor in condition.factors)
    if FALSE in factors or any(~factor in factors for factor in factors):
        return FALSE
    return next(iter(factors)) if len(factors) == 1 else Condition("and", tuple(factors))


def any_of(conditions: Iterable[Condition]) -> Condition:
    return ~all_of(~condition for condition in conditions)


def parity_of(conditions: Iterable[Condition]) -> Condition:
    """That an odd number of the conditions hold."""
    negated, times = False, Counter[Condition]()
    for condition in conditions:
        negated ^= condition.negated
        times.update(condition.operands if condition.operator == "xor" else [replace(condition, negated=False)])
    negated ^= bool(times.pop(TRUE, 0) % 2)
    odd = tuple(term for term, count in times.items() if count % 2)
    result = Condition("xor", odd) if len(odd) > 1 else odd[0] if odd else FALSE
    return ~result if negated else result


def digits(value: int, width: int = 0) -> list[Condition]:
    """A whole number as constant conditions: its binary digits, the least significant first and at least ``width``."""
    if value < 0:
        raise ValueError(f"classical bits cannot be compared with or set to the negative number {value}")
    return [TRUE if value >> place & 1 else FALSE for place in range(max(width, int(value).bit_length()))]


def compare(symbol: str, left: Sequence[Condition], right: Sequence[Condition]) -> Condition:
    """``== != < <= > >=`` between unsigned numbers, each given by its digits with the least significant first."""
    if symbol in ("!=", ">=", "<="):
        return ~compare({"!=": "==", ">=": "<", "<=": ">"}[symbol], left, right)
    pairs = zip_longest(*((right, left) if symbol == ">" else (left, right)), fillvalue=FALSE)
    if symbol == "==":
        return all_of(~(a ^ b) for a, b in pairs)
    less = FALSE
    for a, b in pairs:
        less = (~a & b) | (~(a ^ b) & less)
    return less
