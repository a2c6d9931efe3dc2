"""Gradients of the models that run a feature map: by the simulator's adjoint method, or else by parameter shifts."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qkern.autodiff.encoding import Encoder
from qkern.autodiff.function import Backward, Function, Wanted
from qkern.backend import Simulator, Task
from qkern.feature_maps.base import FeatureMap
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.kernels.shift import ShiftRule
from qkern.primitives.expectations import Expectations
from qkern.primitives.observables import Observables
from qkern.runtime import Plan


class MapFunction(Function):
    """A model whose weights are those of its feature map. The copy that it keeps shares usage and budget."""

    def __init__(self, model: Any) -> None:
        super().__init__(copy.copy(model))
        self._map: FeatureMap = model.resolved_map()
        if not self._map.numeric:
            raise TypeError(f"{type(self._map).__name__} does not read rows of real numbers, so it has no gradient")
        self._encoders: dict[int, Encoder] = {}
        self._simulators: dict[Task, Simulator | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encoders": {}, "_simulators": {}}

    @property
    def is_exact(self) -> bool:
        return bool(self.model.is_exact)

    def measurement(self, template: Template, *angles: Floats) -> Any:
        """What the circuits give for some angles. The shift rule differentiates this."""
        return self.model.measurement(template, *angles)

    def initial_weights(self, n_features: int) -> Floats:
        known = self.known_weights()
        return self._map.weight_values(n_features) if known is None else known

    def known_weights(self) -> Floats | None:
        if self._map.weights is not None:
            return np.array(self._map.weights, dtype=np.float64).ravel()
        return np.empty(0) if type(self._map).initial_weights is FeatureMap.initial_weights else None

    def with_weights(self, weights: Floats, n_features: int) -> Any:
        model = copy.copy(self.model)
        if weights.size:
            model.feature_map = copy.copy(self._map)
            model.feature_map.weights = weights.copy()
        return model

    def plan(self, sides: Sequence[Floats], weights: Floats, wanted: Wanted) -> Plan:
        encoder, angles = self._encode(sides, weights)
        plan: Plan = self.model.measurement(encoder.template, *angles).plan()
        return plan if self.is_exact else plan + self._shift_plan(encoder, angles, wanted)

    def _encode(self, sides: Sequence[Floats], weights: Floats) -> tuple[Encoder, list[Floats]]:
        width = sides[0].shape[1]
        if width not in self._encoders:
            self._encoders[width] = Encoder(self.with_weights(weights, width).resolved_map(), sides[0][:1], weights)
        return self._encoders[width], [self._encoders[width].angles(side, weights) for side in sides]

    def _shifted(self, encoder: Encoder, angles: list[Floats], wanted: Wanted) -> list[tuple[ShiftRule, list[Floats]]]:
        """Each side's rule, and the angle matrices that it takes."""
        moving = (encoder.moving(samples, wanted.weights) for samples in wanted.samples)
        return [(ShiftRule(self, encoder.template, slots), [side]) for slots, side in zip(moving, angles, strict=True)]

    def _shift_plan(self, encoder: Encoder, angles: list[Floats], wanted: Wanted) -> Plan:
        return sum((rule.plan(*sides) for rule, sides in self._shifted(encoder, angles, wanted)), Plan())

    def _by_shifts(
        self, encoder: Encoder, angles: list[Floats], by_values: list[Floats], wanted: Wanted
    ) -> list[Floats]:
        """The gradient in each side's angles. Nothing runs unless the budget has room for both."""
        if len(angles) > 1 and self.model.executor.options.has_budget and not self.is_exact:
            self.model.executor.require_budget(self._shift_plan(encoder, angles, wanted))
        rules = self._shifted(encoder, angles, wanted)
        return [rule.gradient(by_value, *sides) for (rule, sides), by_value in zip(rules, by_values, strict=True)]

    def _simulator(self, task: Task) -> Simulator | None:
        """What computes a task directly, if the model is exact and its back end takes the template as it is.

        The task counts towards the model's usage, as it would through the model.
        """
        if task not in self._simulators:
            backend = self.model.opened_backend()
            suits = isinstance(backend, Simulator) and backend.target.gates is None and self.model.is_exact
            self._simulators[task] = backend.for_training(task) if suits else None
        if simulator := self._simulators[task]:
            self.model.executor.session.usage.add_job(task.rows, 0)
        return simulator


class Fidelity(MapFunction):
    """A ``FidelityKernel``."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if model.bit_flips:
            raise ValueError("the parameter-shift rule does not hold for a kernel with bit_flips; use bit_flips=0")

    def forward(self, sides: Sequence[Floats], weights: Floats) -> tuple[Floats, Backward]:
        encoder, angles = self._encode(sides, weights)
        template, entries = encoder.template, len(sides[0]) * len(sides[-1]) // (2 if len(sides) == 1 else 1)
        simulator = self._simulator(Task("overlaps", template, sum(map(len, sides)), entries, gradient=True))

        def adjoint(by_value: Floats) -> Sequence[Floats] | None:
            if simulator and len(angles) == 2:
                return simulator.cross_overlap_gradient(template, angles[0], angles[1], by_value)
            gradient = simulator.overlap_gradient(template, angles[0], by_value) if simulator else None
            return None if gradient is None else [gradient]

        def shifted(by_value: Floats, wanted: Wanted) -> list[Floats]:
            if len(angles) == 2:
                return self._by_shifts(encoder, angles, [by_value, by_value.T], wanted)
            return [self._shifted(encoder, angles, wanted)[0][0].gram_gradient(by_value, angles[0])]

        def backward(by_value: Floats, wanted: Wanted) -> list[Floats]:
            return encoder.pull_back(sides, weights, adjoint(by_value) or shifted(by_value, wanted), wanted.samples)

        values = simulator.overlaps(template, *angles) if simulator else self.measurement(template, *angles).values()
        return values, backward

    def _shifted(self, encoder: Encoder, angles: list[Floats], wanted: Wanted) -> list[tuple[ShiftRule, list[Floats]]]:
        rules = super()._shifted(encoder, angles, wanted)
        return [(rule, [*own, other]) for (rule, own), other in zip(rules, angles[::-1], strict=True)]


class Features(MapFunction):
    """``QuantumFeatures``."""

    takes_pairs = False

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._observables: dict[Template, Observables] = {}

    def output_shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, int]:
        width = self._map.encode(np.ones((1, shapes[0][1]))).shape[1]
        return shapes[0][0], len(self._observables_of(self._map.lowered(width).template).sums)

    def measurement(self, template: Template, *angles: Floats) -> Expectations:
        return Expectations(self.model.executor, template, angles[0], self._observables_of(template))

    def forward(self, sides: Sequence[Floats], weights: Floats) -> tuple[Floats, Backward]:
        encoder, angles = self._encode(sides, weights)
        template, observables = encoder.template, self._observables_of(encoder.template)
        paulis, rows = observables.paulis, sum(map(len, sides))
        simulator = (
            self._simulator(Task("expectations", template, rows, paulis=paulis, gradient=True)) if paulis else None
        )
        joined, ends = np.concatenate(angles), [len(sides[0])][: len(sides) - 1]

        def adjoint(by_column: Floats) -> list[Floats] | None:
            by_pauli = by_column if observables.is_plain else by_column @ observables.weights.T
            gradient = simulator.expectation_gradient(template, joined, paulis, by_pauli) if simulator else None
            return None if gradient is None else np.split(gradient, ends)

        def backward(by_value: Floats, wanted: Wanted) -> list[Floats]:
            by_columns = by_columns_of(by_value)
            by_angles = adjoint(np.concatenate(by_columns)) or self._by_shifts(encoder, angles, by_columns, wanted)
            return encoder.pull_back(sides, weights, by_angles, wanted.samples)

        if simulator:
            columns = observables.combine(simulator.expectations(template, joined, paulis))
        else:
            columns = self.measurement(template, joined).values()
        values, by_columns_of = self._finish(template, np.split(columns, ends))
        return values, backward

    def _finish(self, template: Template, columns: list[Floats]) -> tuple[Floats, Callable[[Floats], list[Floats]]]:
        """The model's values from each side's features, and what turns their gradient into those of the features."""
        return columns[0], lambda by_value: [by_value]

    def _observables_of(self, template: Template) -> Observables:
        if template not in self._observables:
            self._observables[template] = Observables.of(self.model.observables, template.circuit)
        return self._observables[template]
