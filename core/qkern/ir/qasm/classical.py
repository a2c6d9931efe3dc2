"""OpenQASM's classical statements: declarations, assignments, branches and loops.

What is known before the program runs is worked out here. A branch on measured bits becomes conditions on operations.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from qkern.errors import TooLargeError
from qkern.ir.conditions import FALSE, TRUE, Condition, any_of
from qkern.ir.expr import Feature
from qkern.ir.importing import require_unrolled
from qkern.ir.qasm.expressions import CONSTANTS, TYPES, BitRegister, Expressions, NameUseError, Scope, Variable
from qkern.ir.qasm.values import Duration, as_condition, binary, cast

_ROLES = ("const", "input", "output")
_OWN_NAMES = " own names"
"""The entry of a scope that lists the names declared in it rather than around it."""


class LineError(ValueError):
    """An error whose message already names its line."""


class ClassicalReader(Expressions, ABC):
    """Carries out the classical statements, and leaves the quantum ones to a subclass."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.globals = self.inner_scope(CONSTANTS)
        self.inputs: list[str] = []
        self.declared_bits: list[int] = []
        self.output_bits: list[int] = []
        self.num_bits = self.steps = 0
        self.is_checking = False
        """Whether the statements being read never run, and are only checked."""
        self._branch: object = None
        self.keywords: dict[str, Callable[[Scope], None]] = {"for": self._for, "if": self._if, "switch": self._switch}
        """For each keyword that starts a statement, the method that reads the rest of it."""
        self.keywords |= {word: partial(self._declaration, word) for word in (*TYPES, "creg", *_ROLES)}
        self.keywords["{"] = self.block

    @abstractmethod
    def statement(self, scope: Scope) -> None:
        """Read one statement of any kind."""

    @abstractmethod
    def measurement(self, scope: Scope, bits: Sequence[int] | None = None) -> None:
        """Read what follows ``measure``."""

    def inner_scope(self, scope: Scope) -> Scope:
        return scope | {_OWN_NAMES: set()}

    def declare(self, scope: Scope, name: str, entry: Any) -> None:
        if name in scope[_OWN_NAMES] or name == "pi" or (name in self.keywords and not self.is_version_2):
            raise NameUseError(f"{name} is declared twice, or is a reserved word")
        scope[_OWN_NAMES].add(name)
        scope[name] = entry

    def new_bits(self, count: int) -> range:
        self.num_bits += count
        return range(self.num_bits - count, self.num_bits)

    def bits(self, scope: Scope) -> Sequence[int]:
        if not isinstance(register := scope.get(name := self.name()), BitRegister):
            raise NameUseError(f"{name} is not a declared bit")
        return self.indexed(name, register.numbers, scope)

    def block(self, scope: Scope) -> None:
        """The statements after an opening brace."""
        inner = self.inner_scope(scope)
        while not self.accept("}"):
            self.statement(inner)

    def check_statement(self, scope: Scope) -> None:
        """Step over a statement that never runs. Its syntax and names must be right, but its values need not be."""
        start, was_checking, self.is_checking = self.position, self.is_checking, True
        try:
            with self.recorder.when(FALSE):
                self.statement(self.inner_scope(scope))
        except (LineError, TooLargeError) as error:
            if isinstance(error.__cause__, NameUseError):
                raise
            self.position = start
            self.skip_statement()
        self.is_checking = was_checking

    def assignment(self, scope: Scope) -> None:
        """A statement that starts with the name of a variable or of a bit register."""
        if isinstance(variable := scope[name := self.peek()], BitRegister):
            bits = self.bits(scope)
            if not (self.accept("=") and self.accept("measure")):
                raise ValueError(f"qkern can only write measurements into {name}; compute with a bool or a uint")
            self.measurement(scope, bits)
            return
        symbol = self.tokens[self.position + 1]
        if not symbol.endswith("=") or symbol in ("==", "!=", "<=", ">="):
            raise ValueError("qkern does not read assignments to part of a variable, or statements with no effect")
        if not isinstance(variable, Variable) or variable.is_constant:
            raise NameUseError(f"{name} is a constant or an input, and cannot be assigned to")
        earlier = None if symbol == "=" else self.value(scope, least_precedence=99)
        self.position += 1 + (symbol == "=")
        value = self._assigned_value(scope) if earlier is None else binary(symbol[:-1], earlier, self.value(scope))
        self.expect(";")
        if not self.is_checking:
            if variable.branch is not self._branch:
                raise ValueError(f"qkern cannot make the value of {name} depend on a branch on measured bits")
            self._set(variable, value)

    def _assigned_value(self, scope: Scope) -> Any:
        if self.peek() == "measure":
            raise ValueError("qkern can only write a measurement into a bit")
        return self.value(scope)

    def _set(self, variable: Variable, value: Any) -> None:
        variable.value, variable.set_at = cast(variable.kind, variable.width, value), len(self.recorder.gates)

    def _type(self, scope: Scope) -> tuple[str, int | None]:
        if self.peek() in ("array", "complex"):
            raise ValueError(f"qkern does not read {self.peek()} variables; declare one number for each value")
        if self.peek() not in (*TYPES, "creg"):
            raise self.unexpected()
        return self.take(), self.size(scope)

    def _declaration(self, keyword: str, scope: Scope) -> None:
        role, (kind, width) = (keyword, self._type(scope)) if keyword in _ROLES else ("", (keyword, self.size(scope)))
        name = self.name()
        if role == "input":
            if kind not in ("float", "angle"):
                raise ValueError(f"qkern reads inputs of the types float and angle, not {kind}")
            self.declare(scope, name, Variable(kind, width, cast(kind, width, Feature(len(self.inputs))), True))
            self.inputs.append(name)
        elif kind in ("bit", "creg") and role != "const":
            size = self.size(scope) if kind == "creg" else width
            self.declare(scope, name, BitRegister(bits := self.new_bits(1 if size is None else size)))
            self.declared_bits += bits if scope is self.globals else ()
            self.output_bits += bits if role else ()
            if not role and self.accept("="):
                if self.accept("measure"):
                    self.measurement(scope, bits)
                    return
                if as_condition(self.value(scope)) != FALSE:
                    raise ValueError(f"qkern starts bits as 0; declare {name} as const if it is never measured into")
        elif role == "output":
            raise ValueError(f"qkern returns bits, and not an output of the type {kind}")
        else:
            unset = Duration(math.nan) if kind == "stretch" else None
            variable = Variable(kind, width, unset, role == "const", branch=self._branch)
            if role or self.peek() == "=":
                self.expect("=")
                self._set(variable, self.constant(scope) if role else self._assigned_value(scope))
            self.declare(scope, name, variable)
        self.expect(";")

    def _statement_if(self, condition: Condition, tested_at: int, scope: Scope) -> None:
        if condition == FALSE:
            self.check_statement(scope)
            return
        outer, self._branch = self._branch, self._branch if condition == TRUE else object()
        try:
            with self.recorder.when(condition, tested_at):
                self.statement(self.inner_scope(scope))
        finally:
            self._branch = outer

    def _if(self, scope: Scope) -> None:
        condition, tested_at = as_condition(self.enclosed(scope)), len(self.recorder.gates)
        self._statement_if(condition, tested_at, scope)
        if self.accept("else"):
            self._statement_if(~condition, tested_at, scope)

    def _switch(self, scope: Scope) -> None:
        value, tested_at, unmatched = self.enclosed(scope), len(self.recorder.gates), TRUE
        self.expect("{")
        seen: set[int] = set()
        while self.accept("case"):
            if repeated := seen.intersection(labels := self.listed(lambda: self.whole(scope), "{")):
                raise NameUseError(f"the switch has the case {min(repeated)} twice")
            seen.update(labels)
            self.position -= 1
            matches = any_of(as_condition(binary("==", value, label)) for label in labels)
            self._statement_if(matches, tested_at, scope)
            unmatched &= ~matches
        if self.accept("default"):
            self._statement_if(unmatched, tested_at, scope)
        self.expect("}")

    def _for(self, scope: Scope) -> None:
        kind, width = ("int", None) if self.tokens[self.position + bool(self.peek())] == "in" else self._type(scope)
        counter = self.name()
        self.expect("in")
        values: Sequence[Any]
        if self.accept("["):
            values = self.indices(scope)
            self.expect("]")
        elif self.accept("{"):
            values = self.listed(lambda: self.value(scope), "}")
        else:
            raise ValueError("qkern reads for loops over a range or a set")
        body, before, set_at = self.position, self.steps, len(self.recorder.gates)
        require_unrolled(len(values))
        if not values:
            self.check_statement(scope | {counter: Variable(kind, width, cast(kind, width, 0))})
        for done, value in enumerate(values[:1] if self.is_checking else values):
            if done == 1:
                require_unrolled(before + (self.steps - before) * len(values))
            self.position = body
            variable = Variable(kind, width, cast(kind, width, value), False, set_at, self._branch)
            self.statement(self.inner_scope(scope) | {counter: variable})
