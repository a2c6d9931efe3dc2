"""Kernels and ``QuantumFeatures`` as JAX functions. It needs ``pip install "qkern[jax]"``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from qkern.autodiff import Backward, Function, Wanted
from qkern.errors import MissingSDKError
from qkern.ir.arrays import Floats
from qkern.runtime import Plan

try:
    import jax
    import jax.numpy as jnp
except ImportError as error:
    raise MissingSDKError('qkern.jax needs JAX: pip install "qkern[jax]"') from error

__all__ = ["QuantumFunction", "as_function"]


def as_function(model: Any) -> QuantumFunction:
    """A kernel as ``f(X, Y=None, weights=None)``, or ``QuantumFeatures`` as ``f(X, weights=None)``.

    It works under ``jit``, ``grad`` and ``vmap``, and gradients reach all three arguments. With shots they use the
    parameter-shift rule and count against the model's budget. The model itself is not changed.
    """
    return QuantumFunction(Function(model))


class QuantumFunction:
    """What ``as_function`` returns."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._latest: tuple[list[Floats], Backward] | None = None
        self._apply = jax.custom_vjp(self._values)
        self._apply.defvjp(self._forward, self._backward, symbolic_zeros=True)

    def __call__(self, X: Any, Y: Any = None, weights: Any = None) -> jax.Array:
        """The kernel matrix or the features. ``weights`` is one vector, by default the feature map's own."""
        values: jax.Array = self._apply(self._arguments(X, Y, weights))
        return values

    def initial_weights(self, n_features: int) -> jax.Array:
        """The weights that the model has for rows of ``n_features``."""
        return jnp.asarray(self._function.initial_weights(n_features))

    def plan(self, X: Any, Y: Any = None, weights: Any = None, *, argnums: int | Sequence[int] = (0, 1, 2)) -> Plan:
        """What a call would run, with its gradient in the ``argnums`` of ``X``, ``Y`` and ``weights``."""
        *sides, vector = map(_to_numpy, self._arguments(X, Y, weights))
        *samples, weights_wanted = np.isin([0, 1, 2], argnums).tolist()
        return self._function.plan(sides, vector, Wanted(samples[: len(sides)], weights_wanted))

    def trained(self, weights: Any, n_features: int) -> Any:
        """A copy of the kernel or features with these weights, for rows of ``n_features``."""
        return self._function.with_weights(_to_numpy(weights).ravel(), n_features)

    def _arguments(self, X: Any, Y: Any, weights: Any) -> list[jax.Array]:
        sides = [_floating(side) for side in (X, Y) if side is not None]
        self._function.check([side.shape for side in sides])
        return [*sides, self.initial_weights(sides[0].shape[1]) if weights is None else _floating(weights).ravel()]

    def _values(self, arguments: list[jax.Array]) -> jax.Array:
        sides = arguments[:-1]
        shape = self._function.output_shape([side.shape for side in sides])
        result = jax.ShapeDtypeStruct(shape, jnp.result_type(*sides))
        return _on_host(lambda *arrays: [self._evaluate(list(arrays))[0]], [result], arguments)[0]

    def _forward(self, primals: list[Any]) -> tuple[jax.Array, Any]:
        arguments, (*samples, weights) = [each.value for each in primals], (each.perturbed for each in primals)
        # Partial carries its function, and so the flags, to the backward pass as static data.
        pull_back = jax.tree_util.Partial(partial(self._gradients, Wanted(tuple(samples), weights)))
        return self._values(arguments), (pull_back, arguments)

    def _backward(self, residuals: Any, grad_output: Any) -> tuple[list[jax.Array | None]]:
        pull_back, arguments = residuals
        if isinstance(grad_output, jax.custom_derivatives.SymbolicZero):
            return ([None] * len(arguments),)
        results = [jax.ShapeDtypeStruct(argument.shape, argument.dtype) for argument in arguments]
        return (list(_on_host(pull_back, results, [grad_output, *arguments])),)

    def _evaluate(self, arguments: list[Floats]) -> tuple[Floats, Backward]:
        values, backward = self._function.forward(arguments[:-1], arguments[-1])
        self._latest = arguments, backward
        return values, backward

    def _gradients(self, wanted: Wanted, grad_output: Floats, *arguments: Floats) -> list[Floats]:
        """Only arrays can pass from the forward pass, so its work is reused if it was the latest, and else repeated."""
        latest = self._latest
        if latest and len(latest[0]) == len(arguments) and all(map(np.array_equal, latest[0], arguments)):
            return latest[1](grad_output, wanted)
        return self._evaluate(list(arguments))[1](grad_output, wanted)


def _on_host(work: Callable[..., list[Floats]], results: list[Any], arguments: list[jax.Array]) -> list[jax.Array]:
    """Run NumPy code on JAX arrays: at once where they are known, so that errors keep their types, or as a callback."""

    def run(*arrays: Any) -> list[Any]:
        found = work(*map(_to_numpy, arrays))
        return [np.asarray(array, dtype=result.dtype) for array, result in zip(found, results, strict=True)]

    if any(isinstance(argument, jax.core.Tracer) for argument in arguments):
        return list(jax.pure_callback(run, results, *arguments, vmap_method="sequential"))
    return [jnp.asarray(array) for array in run(*arguments)]


def _floating(values: Any) -> jax.Array:
    array = jnp.asarray(values if isinstance(values, jax.Array | list) else np.asarray(values))
    if jnp.iscomplexobj(array):
        raise TypeError("samples and weights must be real numbers, not complex ones")
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def _to_numpy(array: Any) -> Floats:
    return np.array(array, dtype=np.float64)
