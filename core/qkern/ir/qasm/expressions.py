"""OpenQASM's names and expressions, which are evaluated as they are read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

from qkern.ir.conditions import Condition, digits
from qkern.ir.expr import FUNCTIONS, Expr, call
from qkern.ir.importing import SECONDS, Recorder, require_unrolled, seconds_per
from qkern.ir.library import BRAKET_GATES
from qkern.ir.qasm.tokens import Tokens
from qkern.ir.qasm.values import Bits, Duration, as_float, as_integer, binary, cast, unary

Scope: TypeAlias = dict[str, Any]
"""What each name stands for: a ``Variable``, a ``BitRegister``, a range or tuple of qubits, or a constant number."""

CONSTANTS: Scope = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau}
CONSTANTS |= dict.fromkeys(["euler", "ℇ", "E"], math.e)
TYPES = ("bit", "bool", "int", "uint", "float", "angle", "duration", "stretch")

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %", "unary", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_UNARY_PRECEDENCE = _PRECEDENCE.pop("unary")
_PRECEDENCE_IN_VERSION_2 = {symbol: _PRECEDENCE[symbol] for symbol in ("+", "-", "*", "/", "%", "**", "==")}
_PRECEDENCE_IN_VERSION_2["^"] = _PRECEDENCE["**"]
_FUNCTION_NAMES = {"ln": "log", "abs": "absolute", "Abs": "absolute"}
_FUNCTION_NAMES |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan"}
_UNSUPPORTED = ("durationof", "sizeof", "real", "imag", "complex", "array", "popcount", "rotl", "rotr")


class NameUseError(ValueError):
    """A name that is undeclared or misused, which makes a program invalid even in a branch that never runs."""


@dataclass(frozen=True)
class BitRegister:
    """The numbers of the classical bits that measurements are written into."""

    numbers: Sequence[int]


@dataclass
class Variable:
    """A classical variable that no measurement is written into."""

    kind: str
    width: int | None
    value: Any
    is_constant: bool = False
    set_at: int = 0
    """How many operations had been recorded when it was last set."""
    branch: object = None
    """The branch on measured bits that it was declared in."""


class Expressions(Tokens):
    """Reads expressions at a position among a program's tokens."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.recorder = Recorder()
        includes = {self.tokens[at + 1][1:-1] for at, token in enumerate(self.tokens[:50]) if token == "include"}
        has_version = self.tokens[0] == "OPENQASM"
        self.is_version_2 = self.tokens[1][:1] == "2" if has_version else bool(includes - {"stdgates.inc"})
        self._precedence = _PRECEDENCE_IN_VERSION_2 if self.is_version_2 else _PRECEDENCE
        self._has_library, self._divides_exactly = bool(includes), self.is_version_2
        self._constants_only = False

    @cached_property
    def _is_braket_dialect(self) -> bool:
        """Whether it calls gates that it neither defines nor includes, which only Braket's dialect allows."""
        pairs = list(pairwise(self.tokens))
        called = {name for before, name in pairs if before in (";", "{", "}", "@")}
        defined = {name for before, name in pairs if before == "gate"}
        return not self._has_library and not (called - defined).isdisjoint(BRAKET_GATES)

    def value(self, scope: Scope, least_precedence: int = 0) -> Any:
        """An expression, as one of the values of ``values.py``."""
        left = self._operand(scope)
        while (precedence := self._precedence.get(symbol := self.peek(), -1)) >= least_precedence:
            self.position += 1
            is_power = precedence > _UNARY_PRECEDENCE
            right = self.value(scope, precedence + (not is_power))
            if symbol == "^" and not is_power and any(isinstance(side, float | Expr) for side in (left, right)):
                raise ValueError("^ is not a power in OpenQASM 3; write **")
            if symbol == "/" and self._divides_exactly:
                left = as_float(left)
            left = binary("**" if is_power else symbol, left, right)
        return left

    def argument(self, scope: Scope) -> Any:
        """The angle of a gate. Braket writes fractions beside its inputs as in ``x + 1/3``."""
        start, value = self.position, self.value(scope)
        if isinstance(value, Expr) and not self._divides_exactly and self._is_braket_dialect:
            self.position, self._divides_exactly = start, True
            value, self._divides_exactly = self.value(scope), False
        return value

    def constant(self, scope: Scope) -> Any:
        """An expression that may not read variables."""
        outer, self._constants_only = self._constants_only, True
        try:
            return self.value(scope)
        finally:
            self._constants_only = outer

    def enclosed(self, scope: Scope, brackets: str = "()") -> Any:
        """An expression in parentheses, or in other brackets."""
        self.expect(brackets[0])
        value = self.value(scope)
        self.expect(brackets[1])
        return value

    def whole(self, scope: Scope) -> int:
        return as_integer(self.value(scope))

    def size(self, scope: Scope) -> int | None:
        """The number in square brackets, if there are any."""
        if not self.accept("["):
            return None
        size = as_integer(self.constant(scope))
        self.expect("]")
        if size < 0:
            raise ValueError(f"a size cannot be {size}")
        require_unrolled(size)
        return size

    def indices(self, scope: Scope, size: int | None = None) -> Sequence[int]:
        """A set in braces, one index, or a range that includes its end. ``size`` is that of what is indexed."""
        if self.accept("{"):
            return self.listed(lambda: self.whole(scope), "}")
        parts = [None if self.peek() == ":" else self.whole(scope)]
        while self.accept(":"):
            parts.append(None if self.peek() in (":", "]") else self.whole(scope))
        start, end = parts[0], parts[-1]
        if len(parts) == 1 and start is not None:
            if start < 0 and self.is_version_2:
                raise IndexError
            return [start]
        step = parts[1] if len(parts) == 3 and parts[1] is not None else 1
        if size is not None:
            defaults = (0, -1) if step > 0 else (-1, 0)
            ends = (default if given is None else given for given, default in zip((start, end), defaults, strict=True))
            start, end = (range(size)[index] for index in ends)
        if start is None or end is None or not step or len(parts) > 3:
            raise ValueError("a range needs a start and an end, and a step that is not 0")
        return range(start, end + (1 if step > 0 else -1), step)

    def indexed(self, name: str, items: Sequence[Any], scope: Scope) -> Sequence[Any]:
        """The items that any square brackets select."""
        while self.accept("["):
            try:
                if (first := self.peek()).isdecimal() and self.tokens[self.position + 1] == "]":  # most of all operands
                    items, self.position = [items[int(first)]], self.position + 1
                else:
                    items = [items[index] for index in self.indices(scope, len(items))]
            except IndexError:
                raise ValueError(f"an index is out of range for {name}, which has size {len(items)}") from None
            self.expect("]")
        return items

    def _operand(self, scope: Scope) -> Any:
        token = self.peek()
        if token[:1].isdecimal() or (token[:1] == "." and token != "."):
            return self._number()
        if token in ("-", "+", "!", "~"):
            self.position += 1
            return unary(token, self.value(scope, _UNARY_PRECEDENCE))
        if token == "(":
            return self.enclosed(scope)
        if len(token) > 2 and token[0] == '"' and not token.strip('"01_'):
            return Bits(tuple(digits(int(self.take()[1:-1], 2), len(token.replace("_", "")) - 2)))
        name = self.name()
        if name in scope and self.peek() != "(":
            return self._value_of_name(name, scope)
        if name in _UNSUPPORTED:
            raise ValueError(f"qkern does not read {name}")
        if name in TYPES:
            return cast(name, self.size(scope), self.enclosed(scope))
        if self.accept("("):
            return self._value_of_call(name, self.listed(lambda: self.value(scope), ")"))
        if name not in ("true", "false"):
            raise NameUseError(f"{name} is not declared")
        return name == "true"

    def _number(self) -> Any:
        token = self.peek().replace("_", "")
        try:
            number = int(token) if token.isdecimal() else int(token, 0) if token[1:2] in (*"xXbBo",) else float(token)
        except ValueError:
            raise self.unexpected() from None
        self.position += 1
        if (unit := self.peek()) == "im":
            raise ValueError("qkern does not read complex numbers")
        if unit in SECONDS or unit == "dt":  # a simulator's time step of 0 would spoil ratios, so it counts as unknown
            return Duration(number * (seconds_per(self.take()) or math.nan))
        return number

    def _value_of_name(self, name: str, scope: Scope) -> Any:
        entry = scope[name]
        if isinstance(entry, BitRegister):
            return Bits(tuple(map(Condition.bit, self.indexed(name, entry.numbers, scope))))
        if isinstance(entry, range | tuple):
            raise NameUseError(f"{name} is a qubit, but an expression may only use classical values")
        if not isinstance(entry, Variable):
            return entry
        if self._constants_only and not entry.is_constant:
            raise NameUseError(f"{name} must be declared as const to be used in a size or a constant")
        if (value := entry.value) is None:
            raise ValueError(f"{name} is used before it has a value")
        if isinstance(value, Bits):
            self.recorder.require_unchanged((bit for digit in value.digits for bit in digit.bits), entry.set_at)
        if self.peek() != "[" and not (entry.kind == "uint" and entry.width):  # uint[n] shifts and flips as n bits
            return value
        if not isinstance(value, Bits):
            value = cast("bit", entry.width or 64, cast("uint", entry.width, as_integer(value)))
        return Bits(tuple(self.indexed(name, value.digits, scope)))

    def _value_of_call(self, name: str, args: list[Any]) -> Any:
        if name in ("pow", "mod") and len(args) == 2:
            return binary("**" if name == "pow" else "%", *args)
        numbers = list(map(as_float, args))
        if name in ("floor", "ceiling") and len(args) == 1:
            return float(math.floor(numbers[0]) if name == "floor" else math.ceil(numbers[0]))
        if _FUNCTION_NAMES.get(name, name) not in FUNCTIONS:
            raise NameUseError(f"the function {name} is not defined")
        return call(_FUNCTION_NAMES.get(name, name), *numbers)
