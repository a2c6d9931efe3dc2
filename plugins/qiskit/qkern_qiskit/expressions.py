"""Reading Qiskit's expressions: those of parameters as angles, and classical ones as conditions on bits."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qiskit.circuit import ClassicalRegister, Clbit, Parameter, ParameterExpression
from qiskit.circuit.classical import expr, types

from qkern.ir import Angle, Condition, call
from qkern.ir.conditions import FALSE, TRUE, any_of, compare, digits

Digits = list[Condition]
"""An unsigned number, as the condition that each binary digit is 1. The least significant comes first."""
Lookup = Callable[[Any], Digits]
"""Gives the value of a classical bit or of a variable."""

_BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power"}
_UNARY = {"ABS": "absolute", "ASIN": "arcsin", "ACOS": "arccos", "ATAN": "arctan"} | {
    name.upper(): name for name in ("sin", "cos", "tan", "exp", "log")
}
_BITWISE = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}
_COMPARISONS = {
    "EQUAL": "==",
    "NOT_EQUAL": "!=",
    "LESS": "<",
    "LESS_EQUAL": "<=",
    "GREATER": ">",
    "GREATER_EQUAL": ">=",
}


def read_angle(value: Any, angles: Mapping[Any, Angle], substitutions: Sequence[Mapping[Any, Any]] = ()) -> Angle:
    """A number or expression after each of ``substitutions`` in turn, with ``angles[p]`` for each parameter ``p``."""
    if isinstance(value, Parameter):
        if substitutions:
            return read_angle(substitutions[0].get(value, value), angles, substitutions[1:])
        return angles[value]
    if not isinstance(value, ParameterExpression) or not value.parameters:
        if complex(value).imag:
            raise ValueError(f"angles must be real, but one uses {value}")
        return float(complex(value).real)
    # Qiskit's only view of an expression that needs no SymPy: the stack program that it saves in QPY files.
    steps = value._qpy_replay
    # In Qiskit 2.1 the codes are a Python enum, and a substitution is a step that applies to all the steps before it.
    codes = [getattr(step.op, "name", None) or str(step.op).removeprefix("OpCode.") for step in steps]
    later = [*(step.binds for step, code in zip(steps, codes, strict=True) if code == "SUBSTITUTE"), *substitutions]
    stack: list[Angle] = []
    for step, code in zip(steps, codes, strict=True):
        if code == "SUBSTITUTE":
            later = later[1:]
            continue
        stack += [read_angle(operand, angles, later) for operand in (step.lhs, step.rhs) if operand is not None]
        if code in _UNARY:
            stack.append(call(_UNARY[code], stack.pop()))
        elif code.removeprefix("R") in _BINARY:
            right, left = stack.pop(), stack.pop()
            stack.append(call(_BINARY[code], left, right) if code in _BINARY else call(_BINARY[code[1:]], right, left))
        elif code != "CONJ":
            raise ValueError(f"the angle {value} uses {code.lower()}, which qkern's angles do not have")
    return stack.pop()


def read_condition(given: Any, value_of: Lookup) -> Condition:
    """An expression or a ``(bit or register, value)`` pair."""
    if isinstance(given, tuple):
        return compare("==", read_digits(given[0], value_of), digits(int(given[1])))
    return any_of(read_digits(given, value_of))


def read_digits(given: Any, value_of: Lookup) -> Digits:
    """A bit, a register, or an expression of Booleans and unsigned integers that needs no arithmetic."""
    if isinstance(given, Clbit | ClassicalRegister):
        return [digit for bit in ([given] if isinstance(given, Clbit) else given) for digit in value_of(bit)]
    if given.type.kind not in (types.Bool, types.Uint):
        raise ValueError(f"a condition can use only Booleans and unsigned integers, not {given.type}")
    width = given.type.width if given.type.kind is types.Uint else 1
    return (_unsized(given, value_of) + [FALSE] * width)[:width]


def _unsized(given: Any, value_of: Lookup) -> Digits:
    if isinstance(given, expr.Var):
        return value_of(given) if given.standalone else read_digits(given.var, value_of)
    if isinstance(given, expr.Value):
        return digits(int(given.value))
    if isinstance(given, expr.Cast):
        operand = read_digits(given.operand, value_of)
        return [any_of(operand)] if given.type.kind is types.Bool else operand
    if isinstance(given, expr.Index):
        return read_digits(given.target, value_of)[_constant(read_digits(given.index, value_of)) :]
    name = given.op.name
    if name in ("BIT_NOT", "LOGIC_NOT"):
        return [~digit for digit in read_digits(given.operand, value_of)]
    if name not in _COMPARISONS and not name.startswith(("BIT_", "LOGIC_", "SHIFT_")):
        raise ValueError(f"a condition uses the arithmetic operation {name.lower()}; only logic on bits can be run")
    left, right = read_digits(given.left, value_of), read_digits(given.right, value_of)
    if name in _COMPARISONS:
        return [compare(_COMPARISONS[name], left, right)]
    if name.startswith("SHIFT_"):
        places = min(_constant(right), len(left))
        return [FALSE] * places + left if name == "SHIFT_LEFT" else left[places:]
    return list(map(_BITWISE[name.partition("_")[2]], left, right))


def _constant(number: Digits) -> int:
    if any(digit.bits for digit in number):
        raise ValueError("an index or a shift in a condition depends on measured bits, but must be a constant")
    return sum((digit == TRUE) << place for place, digit in enumerate(number))
