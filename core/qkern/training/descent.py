"""The optimisers. Each returns the final vector and the loss at each step."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize

from qkern.ir.arrays import Floats
from qkern.progress import report_progress
from qkern.training.parameters import Parameters

Value = Callable[[Floats], float]
Step = Callable[[Floats], tuple[float, Floats]]
"""The loss and its gradient."""
Result = tuple[Floats, list[float]]

_TASK = "training the kernel"
_LEAST_FALL = 1e-4
_STEPS_TO_JUDGE = 10


def is_flat(curve: list[float], *, noisy: bool) -> bool:
    """Whether the loss did not fall. A noisy one must fall by two standard errors from one half to the next."""
    if not noisy:
        return len(curve) > 0 and curve[0] - min(curve) <= _LEAST_FALL * abs(curve[0])
    if len(curve) < _STEPS_TO_JUDGE:
        return False
    early, late = np.array_split(curve, 2)
    return bool(early.mean() - late.mean() <= 2 * np.diff(curve).std() * np.sqrt(2 / len(curve)))


def lbfgs(step: Step, start: Floats, parameters: Parameters, max_iter: int) -> Result:
    """For exact losses and gradients. It never ends above its start, and stops once it has converged."""
    curve: list[float] = []

    def evaluate(vector: Floats) -> tuple[float, Floats]:
        loss, gradient = step(vector)
        if not curve:
            curve.append(float(loss))
        return loss, gradient

    def record(intermediate_result: Any) -> None:
        curve.append(float(intermediate_result.fun))
        report_progress(_TASK, len(curve) - 1, max_iter)

    bounds, options = Bounds(parameters.lower, parameters.upper), {"maxiter": max_iter, "ftol": 1e-6}
    result = minimize(evaluate, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options)
    report_progress(_TASK, max_iter, max_iter)
    return result.x, curve


def adam(step: Step, start: Floats, parameters: Parameters, max_iter: int, rate: float) -> Result:
    """For noisy gradients (Kingma and Ba, arXiv 1412.6980). The learning rate decays linearly to zero."""
    vector, curve = start, []
    mean, square = np.zeros((2, len(start)))
    for done in range(1, max_iter + 1):
        value, gradient = step(vector)
        curve.append(float(value))
        mean += 0.2 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        direction = mean / (1 - 0.8**done) / (np.sqrt(square / (1 - 0.99**done)) + 1e-8)
        moved = vector - rate * (1 - (done - 1) / max_iter) * direction
        # Parameters are rounded, so that a resumed run asks for exactly the circuits that its journal holds.
        vector = parameters.clipped(np.round(moved * 2.0**16) * 2.0**-16)
        report_progress(_TASK, done, max_iter)
    return vector, curve


def own_optimizer(
    optimizer: Any, value: Value, step: Step, start: Floats, parameters: Parameters, max_iter: int
) -> Result:
    """A method of SciPy's ``minimize``, a function called like it, or an object that has one, as Qiskit's do."""
    curve: list[float] = []

    def loss(vector: Floats) -> float:
        curve.append(value(parameters.clipped(vector)))
        return curve[-1]

    if isinstance(optimizer, str):
        optimizer = partial(minimize, method=optimizer, options={"maxiter": max_iter})
    function = getattr(optimizer, "minimize", optimizer)
    limits = zip(parameters.lower, parameters.upper, strict=True)
    bounds = [tuple(None if np.isinf(end) else end for end in ends) for ends in limits]
    offered = {"jac": lambda vector: step(parameters.clipped(vector))[1], "bounds": bounds}
    accepted = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Method .* (does not use gradient|cannot handle bounds)")
        result = function(loss, start.copy(), **{k: v for k, v in offered.items() if takes_all or k in accepted})
    vector = np.asarray(getattr(result, "x", result), dtype=np.float64)
    if vector.shape != start.shape or not np.isfinite(vector).all():
        raise ValueError(f"the optimizer must return {len(start)} finite numbers, or hold them in .x, not {result!r}")
    return parameters.clipped(vector), curve
