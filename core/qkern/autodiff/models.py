"""Finds the differentiable function of a model, and combines those of sums, products and multiples of kernels."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from qkern.autodiff.function import Backward, Function, Wanted
from qkern.autodiff.projected import Projected
from qkern.autodiff.quantum import Features, Fidelity
from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel, ProductKernel, ScaledKernel, SumKernel, require_plans
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.projected import ProjectedKernel
from qkern.runtime import Plan


def differentiable(model: Any) -> Function:
    """The function of a kernel, or of ``QuantumFeatures``."""
    if isinstance(model, Kernel):
        model = model.resolved()
    if isinstance(model, FidelityKernel):
        return Fidelity(model)
    if isinstance(model, ProjectedKernel):
        return Projected(model)
    if isinstance(model, QuantumFeatures):
        return Features(model)
    if isinstance(model, SumKernel | ProductKernel):
        return _Combination(model, ["k1", "k2"], multiply=isinstance(model, ProductKernel))
    if isinstance(model, ScaledKernel):
        return _Combination(model, ["kernel"], scale=model.weight)
    raise TypeError(
        f"qkern cannot differentiate a {type(model).__name__}; give a FidelityKernel, a ProjectedKernel, a sum, "
        "product or multiple of those, or QuantumFeatures"
    )


class _Combination(Function):
    """``scale`` times the sum or product of the kernels in some attributes. Their weights follow one another."""

    def __init__(self, model: Any, names: Sequence[str], *, multiply: bool = False, scale: float = 1.0) -> None:
        super().__init__(model)
        self._parts = {name: differentiable(getattr(model, name)) for name in names}
        self._multiply, self._scale = multiply, scale

    def initial_weights(self, n_features: int) -> Floats:
        return np.concatenate([part.initial_weights(n_features) for part in self._parts.values()])

    def known_weights(self) -> Floats | None:
        known = [weights for part in self._parts.values() if (weights := part.known_weights()) is not None]
        return np.concatenate(known) if len(known) == len(self._parts) else None

    def with_weights(self, weights: Floats, n_features: int) -> Any:
        model = copy.copy(self.model)
        for name, (part, own) in zip(self._parts, self._split_weights(weights, n_features), strict=True):
            setattr(model, name, part.with_weights(own, n_features))
        return model

    def forward(self, sides: Sequence[Floats], weights: Floats) -> tuple[Floats, Backward]:
        shares = self._split_weights(weights, sides[0].shape[1])
        self._require_budgets(sides, weights, Wanted([False] * len(sides), False))
        values, backwards = zip(*(part.forward(sides, own) for part, own in shares), strict=True)

        def backward(grad_output: Floats, wanted: Wanted) -> list[Floats]:
            self._require_budgets(sides, weights, wanted)
            factors = values[::-1] if self._multiply else [self._scale] * len(values)
            found = (part(factor * grad_output, wanted) for part, factor in zip(backwards, factors, strict=True))
            *grad_sides, grad_weights = zip(*found, strict=True)
            return [*(np.sum(parts, axis=0) for parts in grad_sides), np.concatenate(grad_weights)]

        return values[0] * values[1] if self._multiply else self._scale * np.sum(values, axis=0), backward

    def plan(self, sides: Sequence[Floats], weights: Floats, wanted: Wanted) -> Plan:
        return sum(
            (part.plan(sides, own, wanted) for part, own in self._split_weights(weights, sides[0].shape[1])), Plan()
        )

    def _require_budgets(self, sides: Sequence[Floats], weights: Floats, wanted: Wanted) -> None:
        """No term runs unless all can afford what is not yet measured."""
        if not self.model.is_exact:
            terms = self._terms(weights, sides[0].shape[1])
            require_plans((term.model, partial(term.plan, sides, own, wanted)) for term, own in terms)

    def _terms(self, weights: Floats, n_features: int) -> Iterator[tuple[Function, Floats]]:
        for part, own in self._split_weights(weights, n_features):
            yield from part._terms(own, n_features) if isinstance(part, _Combination) else [(part, own)]

    def _split_weights(self, weights: Floats, n_features: int) -> list[tuple[Function, Floats]]:
        ends = np.cumsum([len(part.initial_weights(n_features)) for part in self._parts.values()])
        if len(weights) != ends[-1]:
            raise ValueError(f"the feature maps have {ends[-1]} weights here, but {len(weights)} were given")
        return list(zip(self._parts.values(), np.split(weights, ends[:-1]), strict=True))
