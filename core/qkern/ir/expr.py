"""Angles as expressions of features and weights, from a closed set of functions, and their values on data."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from qkern.ir.arrays import Floats


class Function(NamedTuple):
    """A function that an angle may use: its values, its partial derivatives and its text."""

    values: np.ufunc
    partials: Callable[..., tuple[Any, ...]]
    text: str


FUNCTIONS = {
    "add": Function(np.add, lambda a, b: (1.0, 1.0), "({} + {})"),
    "subtract": Function(np.subtract, lambda a, b: (1.0, -1.0), "({} - {})"),
    "multiply": Function(np.multiply, lambda a, b: (b, a), "({} * {})"),
    "divide": Function(np.divide, lambda a, b: (1 / b, -a / b**2), "({} / {})"),
    "power": Function(np.power, lambda a, b: (b * a ** (b - 1), a**b * np.log(np.where(a > 0, a, 1))), "({} ** {})"),
    "negative": Function(np.negative, lambda a: (-1.0,), "(-{})"),
    "absolute": Function(np.absolute, lambda a: (np.sign(a),), "sqrt({} ** 2)"),
    "sqrt": Function(np.sqrt, lambda a: (0.5 / np.sqrt(a),), "sqrt({})"),
    "exp": Function(np.exp, lambda a: (np.exp(a),), "exp({})"),
    "log": Function(np.log, lambda a: (1 / a,), "log({})"),
    "sin": Function(np.sin, lambda a: (np.cos(a),), "sin({})"),
    "cos": Function(np.cos, lambda a: (-np.sin(a),), "cos({})"),
    "tan": Function(np.tan, lambda a: (1 / np.cos(a) ** 2,), "tan({})"),
    "tanh": Function(np.tanh, lambda a: (1 - np.tanh(a) ** 2,), "(1 - 2 / (exp(2 * {}) + 1))"),
    "arcsin": Function(np.arcsin, lambda a: (1 / np.sqrt(1 - a**2),), "arcsin({})"),
    "arccos": Function(np.arccos, lambda a: (-1 / np.sqrt(1 - a**2),), "arccos({})"),
    "arctan": Function(np.arctan, lambda a: (1 / (1 + a**2),), "arctan({})"),
}


OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
}
"""The functions that are Python operators, which other libraries' symbols also support."""
_NEUTRAL = {"add": 0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0, "power": 1.0}
"""The second argument with which a function returns its first."""


def _operator(function: str, *, reflected: bool = False) -> Callable[[Expr, Angle], Angle]:
    """The method for one of Python's binary operators."""

    def method(self: Expr, other: Angle) -> Angle:
        if not isinstance(other, (float, Expr, Real)):
            return NotImplemented
        return call(function, other, self) if reflected else call(function, self, other)

    return method


class Expr:
    """A symbolic angle. Arithmetic and the NumPy functions named in ``FUNCTIONS`` build new ones.

    >>> print(2 * np.sin(Feature(0)) + Weight(1))
    ((2.0 * sin(x_0)) + w_1)
    """

    __slots__ = ()

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)

    def __neg__(self) -> Angle:
        return call("negative", self)

    def __abs__(self) -> Angle:
        return call("absolute", self)

    abs = __abs__  # as on Qiskit's parameters, for data maps written for them

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self} stands for every sample at once and has no single value; "
            f"use arithmetic and NumPy's {', '.join(FUNCTIONS)}"
        )

    __float__ = __bool__


def _as_method(name: str) -> Callable[[Expr], Angle]:
    return lambda self: call(name, self)


# NumPy applies a function to an object by calling the method of that name.
for _name, _function in FUNCTIONS.items():
    if _function.values.nin == 1:
        setattr(Expr, _name, _as_method(_name))

Angle: TypeAlias = "float | Expr"


@dataclass(frozen=True, slots=True)
class Feature(Expr):
    """Column ``index`` of the matrix that a circuit is evaluated on."""

    index: int

    def __str__(self) -> str:
        return f"x_{self.index}"


@dataclass(frozen=True, slots=True)
class Weight(Expr):
    """Trainable weight ``index``, the same for every sample."""

    index: int

    def __hash__(self) -> int:
        return hash((self.index, 1))

    def __str__(self) -> str:
        return f"w_{self.index}"


@dataclass(frozen=True, slots=True)
class Call(Expr):
    """A function of other angles; build it with ``call``."""

    function: str
    args: tuple[Angle, ...]
    _hash: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_hash", hash((self.function, self.args)))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # String hashes differ between processes, so the stored one is not pickled.
        return Call, (self.function, self.args)

    def __str__(self) -> str:
        first, *rest = map(str, self.args)
        if self.function == "power" and first.startswith("-"):
            first = f"({first})"
        return FUNCTIONS[self.function].text.format(first, *rest)


def call(function: str, *args: Angle) -> Angle:
    """Apply one of ``FUNCTIONS``, folding constants and dropping neutral terms."""
    if function not in FUNCTIONS or len(args) != FUNCTIONS[function].values.nin:
        raise ValueError(f"no function {function!r} of {len(args)} arguments; angles may use {', '.join(FUNCTIONS)}")
    args = tuple([arg if isinstance(arg, Expr) else float(arg) for arg in args])
    first, last = args[0], args[-1]
    if type(first) is type(last) is float:
        with np.errstate(all="ignore"):
            return float(FUNCTIONS[function].values(*args))
    if function == "negative" and isinstance(first, Call) and first.function == function:
        return first.args[0]
    if type(last) is float and last == _NEUTRAL.get(function):
        return first
    if type(first) is float and first == _NEUTRAL.get(function) and function in ("add", "multiply"):
        return last
    return Call(function, args)


def substitute(angle: Angle, replace: Callable[[Feature | Weight], Angle]) -> Angle:
    """Return ``angle`` with each feature and weight replaced by ``replace(leaf)``."""
    if isinstance(angle, Call):
        return call(angle.function, *[substitute(arg, replace) for arg in angle.args])
    return replace(angle) if isinstance(angle, Feature | Weight) else angle


def leaves(angles: Iterable[Angle | None]) -> frozenset[Feature | Weight]:
    """The features and weights that the angles read."""
    seen: set[Expr] = set()
    pending = list(angles)
    while pending:
        angle = pending.pop()
        if isinstance(angle, Expr) and angle not in seen:
            seen.add(angle)
            if isinstance(angle, Call):
                pending.extend(angle.args)
    return frozenset(expr for expr in seen if isinstance(expr, Feature | Weight))


_VALUES_PER_CHUNK = 1 << 17
_NO_WEIGHTS = np.empty(0)


class AngleTable:
    """Turns a matrix of features into a matrix of angles, one column per expression.

    Shared sub-expressions are computed once, and all calls of one function at one depth are one NumPy operation.
    """

    def __init__(self, angles: Sequence[Angle]) -> None:
        self.angles = tuple(angles)
        nodes: dict[Angle, tuple[int, int]] = {}  # each distinct sub-expression's number and depth
        steps: defaultdict[tuple[int, str], list[list[int]]] = defaultdict(list)

        def visit(angle: Angle) -> tuple[int, int]:
            if (node := nodes.get(angle)) is None:
                depth = 0
                if isinstance(angle, Call):
                    numbers, depths = zip(*map(visit, angle.args), strict=True)
                    depth = 1 + max(depths)
                    steps[depth, angle.function].append([len(nodes), *numbers])
                node = nodes[angle] = len(nodes), depth
            return node

        def leaves_of(kind: type[Feature | Weight]) -> np.ndarray:
            pairs = [(number, leaf.index) for leaf, (number, _) in nodes.items() if isinstance(leaf, kind)]
            return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

        self._outputs = np.array([visit(angle)[0] for angle in self.angles], dtype=np.intp)
        columns = ((FUNCTIONS[name], np.array(rows).T.copy()) for (_, name), rows in sorted(steps.items()))
        self._steps = [(function, results, args) for function, (results, *args) in columns]
        self._feature_nodes, self._features = leaves_of(Feature)
        self._weight_nodes, self._weights = leaves_of(Weight)
        self._constants = np.array([0.0 if isinstance(node, Expr) else node for node in nodes])

    def __len__(self) -> int:
        return len(self.angles)

    def evaluate(self, features: Floats, weights: Floats = _NO_WEIGHTS) -> Floats:
        """The angle matrix, of shape ``(len(features), len(self))``. Angles that are not finite are refused."""
        with np.errstate(all="ignore"):
            if len(features) == 1:  # NumPy indexes vectors several times faster than matrices
                result = self._filled(self._constants.copy(), features[0], weights)[self._outputs][None]
            else:
                result = np.empty((len(features), len(self)))
                for rows, values in self._forward(features, weights):
                    result[rows] = values[self._outputs].T
        if not np.isfinite(result).all():
            row, column = np.argwhere(~np.isfinite(result))[0]
            raise ValueError(
                f"row {row} makes the angle {self.angles[column]} {result[row, column]}; "
                "scale the features into the range that the feature map accepts"
            )
        return result

    def pull_back(self, features: Floats, weights: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """Turn a gradient with respect to the angle matrix into gradients for the features and the weights."""
        feature_gradient, weight_gradient = np.zeros(features.shape), np.zeros(len(weights))
        with np.errstate(all="ignore"):
            for rows, values in self._forward(features, weights):
                adjoint = np.zeros_like(values)
                np.add.at(adjoint, self._outputs, gradient[rows].T)
                for function, results, args in reversed(self._steps):
                    for arg, partial in zip(args, function.partials(*(values[arg] for arg in args)), strict=True):
                        np.add.at(adjoint, arg, adjoint[results] * partial)
                feature_gradient[rows, self._features] = adjoint[self._feature_nodes].T
                weight_gradient[self._weights] += adjoint[self._weight_nodes].sum(axis=1)
        return feature_gradient, weight_gradient

    def _forward(self, features: Floats, weights: Floats) -> Iterator[tuple[slice, Floats]]:
        step = max(16, _VALUES_PER_CHUNK // max(1, len(self._constants)))
        for start in range(0, len(features), step):
            rows = slice(start, start + step)
            chunk = features[rows]
            values = self._constants[:, None].repeat(len(chunk), axis=1)
            yield rows, self._filled(values, chunk.T, weights[:, None])

    def _filled(self, values: Floats, features: Floats, weights: Floats) -> Floats:
        """The value of each node, from those of the constants. Any second axis runs over samples."""
        values[self._feature_nodes] = features[self._features]
        values[self._weight_nodes] = weights[self._weights]
        for function, results, args in self._steps:
            values[results] = function.values(*[values[arg] for arg in args])
        return values
