"""Gradients in a circuit's features and weights: by the simulator's adjoint method, or else by parameter shifts."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qkern.autodiff.shift import ShiftRule
from qkern.backend import Simulator, Task
from qkern.backend.simulator import runs_any_gate
from qkern.feature_maps.base import Lowered
from qkern.ir import Feature, Template, Weight
from qkern.ir.arrays import Floats
from qkern.ir.expr import leaves
from qkern.kernels.projected import ProjectedKernel
from qkern.primitives.expectations import Expectations
from qkern.primitives.observables import Observables
from qkern.runtime import Plan


class Wanted(NamedTuple):
    """Which gradients are needed: one flag for each matrix of samples, and one for the weights."""

    samples: Sequence[bool]
    weights: bool


Backward = Callable[[Floats, Wanted], list[Floats]]
"""From a loss's gradient in the values, to its gradient in each matrix of samples and then in the weights.

Those that are not wanted have the right shape but arbitrary values.
"""
_AngleBackward = Callable[[Floats, Callable[[list[Floats]], list[Floats]]], Sequence[Floats]]
"""The same, to each matrix of angles. Its second argument applies the parameter-shift rule, should that be needed."""


class CircuitFunction:
    """A model's values for ``sides``, which are one or two matrices of features as its circuit reads them.

    With ``adjoint=False`` it uses the parameter-shift rule even where the simulator could differentiate.
    """

    def __init__(self, model: Any, *, adjoint: bool = True) -> None:
        self.model, self._adjoint = model, adjoint and model.is_exact
        self._simulators: dict[Task, Simulator | None] = {}

    def forward(self, lowered: Lowered, sides: Sequence[Floats], weights: Floats) -> tuple[Floats, Backward]:
        """The values, and the function that computes the backward pass."""
        angles = [lowered.table.evaluate(side, weights) for side in sides]
        values, to_angles = self._at_angles(lowered.template, angles)

        def backward(grad_output: Floats, wanted: Wanted) -> list[Floats]:
            def by_shifts(grads: list[Floats]) -> list[Floats]:
                rules = zip(self._shift_rules(lowered, angles, wanted), grads, strict=True)
                return [rule.gradient(grad, is_exact=self.model.is_exact) for rule, grad in rules]

            pairs = zip(sides, to_angles(grad_output, by_shifts), strict=True)
            found = (lowered.table.pull_back(side, weights, grad_angles) for side, grad_angles in pairs)
            grad_sides, grad_weights = zip(*found, strict=True)
            return [*grad_sides, sum(grad_weights[1:], grad_weights[0])]

        return values, backward

    def plan(self, lowered: Lowered, sides: Sequence[Floats], weights: Floats, wanted: Wanted) -> Plan:
        """What the values and their gradient would run."""
        angles = [lowered.table.evaluate(side, weights) for side in sides]
        values: Plan = self.model.measurement(lowered.template, *angles).plan()
        return sum(map(ShiftRule.plan, [] if self._adjoint else self._shift_rules(lowered, angles, wanted)), values)

    def simulator(self, task: Task) -> Simulator | None:
        """The simulator that computes a task and its gradient directly, if there is one."""
        if task not in self._simulators:
            backend = self.model.opened_backend()
            is_direct = self._adjoint and runs_any_gate(backend) and not task.template.circuit.is_dynamic
            self._simulators[task] = backend.for_training(task) if is_direct else None
        return self._simulators[task]

    def _shift_rules(self, lowered: Lowered, angles: list[Floats], wanted: Wanted) -> list[ShiftRule]:
        """For each side, the rule for those angles that depend on an argument whose gradient is wanted."""
        rules = []
        for side, other, features in zip(angles, angles[::-1], wanted.samples, strict=True):
            asked = {Feature: features, Weight: wanted.weights}
            moving = [any(asked[type(leaf)] for leaf in leaves([angle])) for angle in lowered.table.angles]
            rules.append(ShiftRule(self._measurement, lowered.template, moving, side, other))
        return rules

    def _at_angles(self, template: Template, angles: list[Floats]) -> tuple[Floats, _AngleBackward]:
        raise NotImplementedError

    def _measurement(self, template: Template, angles: Floats, others: Floats) -> Any:
        """The overlaps or expectations that the rule shifts. They are linear in the density matrix of each row."""
        raise NotImplementedError


class Fidelity(CircuitFunction):
    """A ``FidelityKernel``."""

    def __init__(self, model: Any, *, adjoint: bool = True) -> None:
        super().__init__(model, adjoint=adjoint)
        if model.bit_flips:
            raise ValueError("the parameter-shift rule does not hold for a kernel with bit_flips; use bit_flips=0")

    @staticmethod
    def task(template: Template, rows: list[int]) -> Task:
        """The gradient task for sides of these lengths."""
        return Task("overlaps", template, sum(rows), rows[0] * rows[-1] // (2 if len(rows) == 1 else 1), gradient=True)

    def _at_angles(self, template: Template, angles: list[Floats]) -> tuple[Floats, _AngleBackward]:
        simulator = self.simulator(task := self.task(template, list(map(len, angles))))

        def backward(grad: Floats, by_shifts: Callable[[list[Floats]], list[Floats]]) -> Sequence[Floats]:
            if len(angles) == 2:
                both = simulator.cross_overlap_gradient(template, angles[0], angles[1], grad) if simulator else None
                return both or by_shifts([grad, grad.T])
            found = simulator.overlap_gradient(template, angles[0], grad) if simulator else None
            # Each row is on both sides of the matrix, and its overlap with itself is constant.
            return by_shifts([grad + grad.T - 2 * np.diag(grad.diagonal())]) if found is None else [found]

        if not simulator:
            return self.model.measurement(template, *angles).values(), backward
        self.model.count_simulations(task.rows)
        return simulator.overlaps(template, *angles), backward

    def _measurement(self, template: Template, angles: Floats, others: Floats) -> Any:
        return self.model.measurement(template, angles, others)


class Features(CircuitFunction):
    """``QuantumFeatures``, or a ``ProjectedKernel`` of them, whose ``gamma`` is a constant."""

    def _at_angles(self, template: Template, angles: list[Floats]) -> tuple[Floats, _AngleBackward]:
        observables, joined = Observables.of(self.model.observables, template.circuit), np.concatenate(angles)
        unitary, paulis, ends = template.without_directives(), observables.paulis, [len(angles[0])][: len(angles) - 1]
        task = Task("expectations", unitary, len(joined), paulis=paulis, gradient=True)
        if simulator := self.simulator(task) if paulis else None:
            self.model.count_simulations(task.rows)
            features = observables.combine(simulator.expectations(unitary, joined, paulis))
        else:
            features = self._measurement(template, joined, joined).values()
        sides = np.split(features, ends)
        matrix = self.model.measurement(template, joined[:1]) if isinstance(self.model, ProjectedKernel) else None

        def backward(grad: Floats, by_shifts: Callable[[list[Floats]], list[Floats]]) -> Sequence[Floats]:
            grads, found = matrix.pull_back(sides, grad) if matrix else [grad], None
            if simulator:
                grad_features = np.concatenate(grads)
                grad_paulis = grad_features if observables.is_plain else grad_features @ observables.weights.T
                found = simulator.expectation_gradient(unitary, joined, paulis, grad_paulis)
            return by_shifts(grads) if found is None else np.split(found, ends)

        return matrix.outer(*(matrix.scale * sides[end] for end in (0, -1))) if matrix else features, backward

    def _measurement(self, template: Template, angles: Floats, others: Floats) -> Any:
        observables = Observables.of(self.model.observables, template.circuit)
        return Expectations(self.model.executor, template, angles, observables)
