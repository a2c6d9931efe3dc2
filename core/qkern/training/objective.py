"""The losses of a Gram matrix, and a loss as a function of the trained parameters, with its gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qkern.autodiff import Wanted
from qkern.autodiff.circuits import Fidelity
from qkern.feature_maps.base import FeatureMap
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.kernels.alignment import alignment_with_gradient
from qkern.kernels.base import take
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.quantum import QuantumKernel
from qkern.kernels.repair import repair_gram
from qkern.learn.solver import solve
from qkern.runtime import Plan
from qkern.training.parameters import Parameters

Loss = Callable[[Floats, Any], tuple[float, Floats]]
"""From a Gram matrix and the matching rows of ``target_columns``, to a value and its gradient in the matrix."""

GRADIENTS = ("auto", "analytic", "shift", "differences", "spsa")

_DIFFERENCE_STEP = 1e-5
_SPSA_STEP = 0.1
_MOST_DIFFERENCES = 32
# Alignment ignores scale, so it often shrinks the bandwidth until all entries are near 1, where an SVM learns nothing.
# Counting each entry as uncertain by this much prevents that.
_ENTRY_NOISE = 0.05
_TOLERANCE = 1e-6
_EPSILON = 0.1


@dataclass
class Objective:
    """The loss on some ``rows`` of the training data. All circuits run through ``kernel``, whose map it replaces."""

    kernel: QuantumKernel
    parameters: Parameters
    samples: Any
    targets: Any
    loss: Loss
    batch_size: int
    rng: np.random.Generator
    method: str = "spsa"
    function: Fidelity | None = None
    """The kernel as ``autodiff`` differentiates it, for the methods ``"analytic"`` and ``"shift"``."""

    def choose(self, method: str, loss_has_gradient: bool) -> None:
        """Set the method of ``gradient``, after checking that it can work."""
        kernel, function, has_adjoint = self.kernel, None, False
        if isinstance(kernel, FidelityKernel) and (method == "shift" or kernel.is_exact):
            function = Fidelity(kernel, adjoint=method != "shift")
            simulator = function.simulator(task := function.task(self.parameters.lowered.template, [self.batch_size]))
            has_adjoint = simulator is not None and simulator.cost(task) < np.inf
        if method == "auto":
            differences = kernel.is_exact and len(self.parameters.start) <= _MOST_DIFFERENCES
            method = "analytic" if loss_has_gradient and has_adjoint else "differences" if differences else "spsa"
        if method in ("analytic", "shift") and not loss_has_gradient:
            raise ValueError(f"gradient={method!r} needs a loss that returns its gradient as well as its value")
        if method == "analytic" and not has_adjoint:
            raise ValueError("gradient='analytic' needs an exact FidelityKernel that its simulator can differentiate")
        if method == "shift" and function is None:
            raise ValueError("gradient='shift' needs a FidelityKernel; 'spsa' works with any kernel")
        if method == "differences" and not kernel.is_exact:
            raise ValueError("gradient='differences' would see only shot noise; use 'spsa'")
        self.method, self.function = method, function if method in ("analytic", "shift") else None

    def is_noisy(self, rows: int) -> bool:
        """Whether the loss or its gradient differs from one evaluation to the next, in training on this many rows."""
        return not self.kernel.is_exact or rows > self.batch_size or self.method == "spsa"

    def plan_step(self, rows: Ints) -> Plan:
        """What one gradient would run."""
        if self.function:
            features, weights = self.parameters.inputs(self.parameters.start, rows)
            return self.function.plan(self.parameters.lowered, [features], weights, self._wanted())
        matrices = 2 if self.method == "spsa" else 1 + 2 * len(self.parameters.start)
        return sum([self.kernel.plan(take(self.samples, rows))] * matrices, Plan())

    def gram(self, feature_map: FeatureMap, rows: Ints) -> Floats:
        """The matrix under a map, repaired if it is measured."""
        samples, self.kernel.feature_map = take(self.samples, rows), feature_map
        return self._repaired(self.kernel.fit(samples)(samples))

    def value(self, vector: Floats, rows: Ints) -> float:
        """The loss."""
        return self.loss(self.gram(self.parameters.map_at(vector), rows), self.targets[rows])[0]

    def gradient(self, vector: Floats, rows: Ints) -> tuple[float, Floats]:
        """The loss and its gradient. SPSA estimates both from a step either way in a random direction."""
        if self.function:
            features, weights = self.parameters.inputs(vector, rows)
            gram, backward = self.function.forward(self.parameters.lowered, [features], weights)
            value, grad_gram = self.loss(self._repaired(np.asarray(gram, np.float64)), self.targets[rows])
            return value, self.parameters.pull_back(features, *backward(grad_gram, self._wanted()))
        if self.method == "spsa":
            step = _SPSA_STEP * self.rng.choice([-1, 1], len(vector))
            ahead, behind = self._either_side(vector, step, rows)
            return (ahead + behind) / 2, (ahead - behind) / (2 * step)
        pairs = np.array([self._either_side(vector, step, rows) for step in _DIFFERENCE_STEP * np.eye(len(vector))])
        return self.value(vector, rows), (pairs[:, 0] - pairs[:, 1]) / (2 * _DIFFERENCE_STEP)

    def _wanted(self) -> Wanted:
        return Wanted([self.parameters.trains_bandwidth], self.parameters.num_weights > 0)

    def _either_side(self, vector: Floats, step: Floats, rows: Ints) -> list[float]:
        return [self.value(self.parameters.clipped(moved), rows) for moved in (vector + step, vector - step)]

    def _repaired(self, gram: Floats) -> Floats:
        return gram if self.kernel.is_exact else repair_gram(gram).gram


def alignment_loss(gram: Floats, targets: Floats) -> tuple[float, Floats]:
    """One minus the centred alignment."""
    alignment, gradient = alignment_with_gradient(gram, targets, _ENTRY_NOISE)
    return 1 - alignment, np.negative(gradient, out=gradient)


def svm_loss(gram: Floats, targets: Floats, *, C: float, regression: bool) -> tuple[float, Floats]:
    """The optimum of an SVM, per sample and unit of ``C``: one machine for each class against the rest, or each target.

    At an optimum the dual coefficients may be held fixed while differentiating (Danskin's theorem).
    """
    columns = _machine_targets(targets, regression)
    duals, _ = _fit_machines(gram, columns, C, regression)
    gain = np.vdot(duals, columns) - (_EPSILON * np.abs(duals).sum() if regression else 0)
    scale = C * duals.size
    return float(gain - np.vdot(duals, gram @ duals) / 2) / scale, duals @ duals.T / (-2 * scale)


def held_out_losses(gram: Floats, targets: Floats, held: Bools, *, C: float, regression: bool) -> Floats:
    """The hinge loss or squared error of each ``held`` row, under the machines of ``svm_loss`` on the others."""
    columns = _machine_targets(targets, regression)
    duals, intercepts = _fit_machines(gram[~held][:, ~held], columns[~held], C, regression)
    decisions = gram[held][:, ~held] @ duals + intercepts
    losses = (decisions - columns[held]) ** 2 if regression else np.maximum(0, 1 - decisions * columns[held])
    return np.asarray(losses.sum(axis=1))


def own_loss(function: Callable[[Floats, Any], Any], gram: Floats, y: Any) -> tuple[float, Any]:
    """The checked value of a user's loss, and its gradient in ``gram`` or ``None``."""
    found = function(gram, y)
    value, gradient = found if isinstance(found, tuple) else (found, None)
    if np.ndim(value) or not np.isfinite(value) or not (gradient is None or np.shape(gradient) == gram.shape):
        raise ValueError(f"loss(gram, y) must return a finite number, or that and its gradient in gram, not {found!r}")
    return float(value), None if gradient is None else np.asarray(gradient, dtype=np.float64)


def _machine_targets(targets: Floats, regression: bool) -> Floats:
    """Regression targets, or each class's indicator as -1 or 1. Two classes need only one column."""
    return targets if regression else 2 * targets[:, int(targets.shape[1] == 2) :] - 1


def _fit_machines(gram: Floats, columns: Floats, C: float, regression: bool) -> tuple[Floats, Floats]:
    """The dual coefficients and the intercept for each column."""
    duals, intercepts = np.zeros(columns.shape), columns[0].copy()
    for position in np.flatnonzero(np.ptp(columns, axis=0)):  # a batch may lack a class
        task = "regression" if regression else "classification"
        found = solve(task, gram, columns[:, position], C=C, epsilon=_EPSILON, tol=_TOLERANCE)
        (duals[:, position],), (intercepts[position],), _ = found
    return duals, intercepts
