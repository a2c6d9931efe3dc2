"""The tokens of an OpenQASM program, and the values of its expressions."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from qkern.ir.expr import Expr, call

Scope: TypeAlias = dict[str, Any]
"""The value of each name: a number, an angle, or a register."""

CONSTANTS: Scope = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau} | dict.fromkeys(
    ["euler", "ℇ", "E"], math.e
)

# Each match is a token with the spaces and comments before it. The end of the text is the empty token.
_TOKEN = re.compile(
    r"""(?:\s+|//[^\n]*|/\*.*?(?:\*/|\Z))*
    ((?:\#|\b)pragma\b[^\n]* | [^\W\d]\w* | (?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)? | \$\d+
    | "[^"\n]*" | '[^'\n]*' | \*\* | -> | \S | \Z)""",
    re.VERBOSE | re.DOTALL,
)
_OPERATORS = {
    "+": (1, "add"),
    "-": (1, "subtract"),
    "*": (2, "multiply"),
    "/": (2, "divide"),
    "%": (2, "remainder"),
    "**": (4, "power"),
    "^": (4, "power"),
}
_SIGN_PRECEDENCE = 3
_FUNCTION_NAMES = {"ln": "log", "pow": "power", "abs": "absolute", "Abs": "absolute"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan")
}
_Item = TypeVar("_Item")


class Tokens:
    """A position among a program's tokens. Expressions are evaluated as they are read."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.tokens: list[str] = _TOKEN.findall(text)
        self.position = 0
        self.is_version_2 = self.tokens[:1] == ["OPENQASM"] and self.tokens[1].startswith("2")
        # OpenQASM 2 has no integer division, and Braket, which includes no library, writes fractions as 1/3.
        self._rounds_division = not self.is_version_2 and any(
            quote + "stdgates.inc" + quote in self.tokens for quote in "'\""
        )

    def line(self, position: int) -> int:
        """The line that a token is on."""
        found = next(islice(_TOKEN.finditer(self._text), position, None), None)
        return self._text.count("\n", 0, found.start(1) if found else None) + 1

    def peek(self) -> str:
        return self.tokens[self.position]

    def take(self) -> str:
        if not (token := self.tokens[self.position]):
            raise self.unexpected()
        self.position += 1
        return token

    def accept(self, token: str) -> bool:
        """Step over the next token if it is this one."""
        if found := self.tokens[self.position] == token:
            self.position += 1
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected()

    def name(self) -> str:
        if not self.peek().isidentifier():
            raise self.unexpected()
        return self.take()

    def unexpected(self) -> SyntaxError:
        place = repr(self.peek()) if self.peek() else "the end"
        return SyntaxError(f"not valid OpenQASM: line {self.line(self.position)}, at {place}")

    def listed(self, item: Callable[[], _Item], end: str) -> list[_Item]:
        """Items separated by commas, and then the token ``end``."""
        items = []
        while not self.accept(end):
            items.append(item())
            if not self.accept(",") and self.peek() != end:
                raise self.unexpected()
        return items

    def skip_body(self) -> None:
        """Step over one statement, or over several in braces."""
        is_loop = self.peek() == "for"
        depth = 0
        while True:
            token = self.take()
            depth += (token == "{") - (token == "}")
            if token == "{" and is_loop and self.tokens[self.position - 2] == "in":
                self.position = self.tokens.index("}", self.position) + 1
                depth -= 1
            elif depth <= 0 and token in (";", "}"):
                return

    def value(self, scope: Scope, least_precedence: int = 1) -> Any:
        """An expression, as an integer, a float or a symbolic angle."""
        left = self._operand(scope)
        while (symbol := self.peek()) in _OPERATORS and _OPERATORS[symbol][0] >= least_precedence:
            precedence, function = _OPERATORS[symbol]
            if symbol == "^" and not self.is_version_2:
                raise ValueError("^ is not a power in OpenQASM 3; write **")
            self.position += 1
            left = self._applied(function, left, self.value(scope, precedence + (function != "power")))
        return left

    def whole(self, scope: Scope) -> int:
        return whole_value(self.value(scope))

    def indices(self, scope: Scope, size: int | None = None) -> Sequence[int]:
        """A set in braces, one index, or a range that includes its end. ``size`` is that of what is indexed."""
        if self.accept("{"):
            return self.listed(lambda: self.whole(scope), "}")
        parts = [None if self.peek() == ":" else self.whole(scope)]
        while self.accept(":"):
            parts.append(None if self.peek() in (":", "]") else self.whole(scope))
        start, end = parts[0], parts[-1]
        if len(parts) == 1 and start is not None:
            return [start]
        step = parts[1] if len(parts) == 3 and parts[1] is not None else 1
        if size is not None:
            defaults = (0, -1) if step > 0 else (-1, 0)
            ends = (default if given is None else given for given, default in zip((start, end), defaults, strict=True))
            start, end = (index + size if index < 0 else index for index in ends)
        if start is None or end is None or not step or len(parts) > 3:
            raise ValueError("a range needs a start and an end, and a step that is not 0")
        return range(start, end + (1 if step > 0 else -1), step)

    def _operand(self, scope: Scope) -> Any:
        token = self.peek()
        if token[:1].isdigit() or (token[:1] == "." and token != "."):
            self.position += 1
            return int(token) if token.replace("_", "").isdigit() else float(token)
        if token in ("-", "+"):
            self.position += 1
            value = self.value(scope, _SIGN_PRECEDENCE)
            return -value if token == "-" else value
        if self.accept("("):
            value = self.value(scope)
            self.expect(")")
            return value
        name = self.name()
        if self.accept("("):
            return call(_FUNCTION_NAMES.get(name, name), *self.listed(lambda: self.value(scope), ")"))
        if name not in scope:
            raise ValueError(f"{name} is not declared")
        if not isinstance(scope[name], int | float | Expr):
            raise ValueError(f"{name} is a register, but an expression may only use numbers and inputs")
        return scope[name]

    def _applied(self, function: str, left: Any, right: Any) -> Any:
        if function == "remainder":
            if not right:
                raise ValueError(f"{left} % 0 has no value")
            return int(math.fmod(whole_value(left), whole_value(right)))
        result: Any = call(function, left, right)
        if not (isinstance(left, int) and isinstance(right, int)):
            return result
        if function == "divide" and self._rounds_division and not result.is_integer():
            raise ValueError(f"{left} / {right} is rounded in OpenQASM 3 but not in 2; write {left}.0 / {right}")
        return int(result) if result.is_integer() else result


def whole_value(value: Any) -> int:
    if not isinstance(value, int | float) or not float(value).is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(value)
