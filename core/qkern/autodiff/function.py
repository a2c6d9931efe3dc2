"""A kernel or ``QuantumFeatures`` as a differentiable function of samples and of its feature maps' weights."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from qkern.autodiff.circuits import Backward, Features, Fidelity, Wanted
from qkern.feature_maps.base import FeatureMap, Lowered
from qkern.ir.arrays import Floats
from qkern.kernels.base import CompositeKernel, Kernel, require_plans
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.projected import ProjectedKernel
from qkern.numerics import require_memory
from qkern.primitives.observables import Observables
from qkern.runtime import Plan

# The values, a loss's gradient in them, and a copy of each.
_MATRICES_HELD = 4
_STEP = 1e-6
# A larger second difference over that step means that the encoding jumps.
_MAX_SECOND_DIFFERENCE = 1e-3


class Function:
    """A model as a function of ``sides``, which are ``[X]`` or ``[X, Y]``, and of one flat vector of weights.

    The weights of the terms of a sum or product follow one another. The copy in ``model`` shares usage and budget.
    """

    def __init__(self, model: Any) -> None:
        self.takes_pairs = isinstance(model, Kernel)
        self.model: Any = _with_separate_terms(model)
        self._terms = [_Term(term) for term in (self.model.terms() if self.takes_pairs else [self.model])]
        self._is_composite = isinstance(self.model, CompositeKernel)

    def __reduce__(self) -> tuple[Any, ...]:
        return Function, (self.model,)  # without the circuits and simulators that it has looked up

    def known_weights(self) -> Floats | None:
        """The weights that the model has now, or ``None`` if they depend on the number of features."""
        known = [weights for term in self._terms if (weights := term.known_weights()) is not None]
        return np.concatenate(known) if len(known) == len(self._terms) else None

    def initial_weights(self, n_features: int) -> Floats:
        """The weights that the model has now, for rows of ``n_features``."""
        return np.concatenate([term.initial_weights(n_features) for term in self._terms])

    def with_weights(self, weights: Floats, n_features: int) -> Any:
        """A copy of the model with these weights. It shares the model's usage and budget."""
        copies = {term.model: term.with_weights(own) for term, own in self._shares(weights, n_features)}
        return self.model.map_terms(copies.get) if self._is_composite else copies[self.model]

    def output_shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, int]:
        """The shape of the values for sides of these shapes."""
        if self.takes_pairs:
            return shapes[0][0], shapes[-1][0]
        feature_map = self.model.resolved_map()
        template = feature_map.lowered(feature_map.encode(np.ones((1, shapes[0][1]))).shape[1]).template
        return shapes[0][0], len(Observables.of(self.model.observables, template.circuit).sums)

    def check(self, shapes: Sequence[tuple[int, ...]]) -> None:
        """Refuse sides of the wrong shapes, or too long for memory."""
        if len(shapes) > 1 and not self.takes_pairs:
            raise TypeError(f"{type(self.model).__name__} takes X alone, and no Y; give weights by keyword")
        for name, shape in zip("XY", shapes, strict=False):
            if len(shape) != 2 or 0 in shape:
                raise ValueError(f"{name} must be a matrix with one row for each sample, but its shape is {shape}")
        if shapes[0][1] != shapes[-1][1]:
            raise ValueError(f"X has {shapes[0][1]} features, but Y has {shapes[-1][1]}")
        if self.takes_pairs:
            rows, columns = shapes[0][0], shapes[-1][0]
            what = f"a kernel matrix of {rows:,} x {columns:,} with its gradient"
            require_memory(_MATRICES_HELD * 8 * rows * columns, what, "train on smaller batches")

    def plan(self, sides: Sequence[Floats], weights: Floats, wanted: Wanted) -> Plan:
        """What the values and their gradient would run."""
        return sum((term.plan(sides, own, wanted) for term, own in self._shares(weights, sides[0].shape[1])), Plan())

    def forward(self, sides: Sequence[Floats], weights: Floats) -> tuple[Floats, Backward]:
        """The values, and the function that computes the backward pass."""
        shares = self._shares(weights, sides[0].shape[1])

        def require_budgets(wanted: Wanted) -> None:
            """No term or side runs unless all can afford what is not yet measured."""
            require_plans((term.model, partial(term.plan, sides, own, wanted)) for term, own in shares)

        if self._is_composite:
            require_budgets(Wanted([False] * len(sides), False))
        parts, backwards = zip(*(term.forward(sides, own) for term, own in shares), strict=True)

        def backward(grad_output: Floats, wanted: Wanted) -> list[Floats]:
            if self._is_composite or len(sides) > 1:
                require_budgets(wanted)
            if not self._is_composite:
                return list(backwards[0](grad_output, wanted))
            found = (back(self.model.slope(parts, at) * grad_output, wanted) for at, back in enumerate(backwards))
            *grad_sides, grad_weights = zip(*found, strict=True)
            return [*(np.sum(by_term, axis=0) for by_term in grad_sides), np.concatenate(grad_weights)]

        return self.model.combined(parts) if self._is_composite else parts[0], backward

    def _shares(self, weights: Floats, n_features: int) -> list[tuple["_Term", Floats]]:
        """Each term with its weights. The last takes all that remain, and refuses a wrong number."""
        sizes = [len(term.initial_weights(n_features)) for term in self._terms[:-1]]
        return list(zip(self._terms, np.split(weights, np.cumsum(sizes)) if sizes else [weights], strict=True))


def _with_separate_terms(model: Any) -> Any:
    """A copy in which a kernel that occurs twice, as in ``k * k``, is two terms, so that each has its own weights."""
    copied = copy.copy(model.resolved() if isinstance(model, Kernel) else model)
    for name, operand in copied._operands().items() if isinstance(copied, CompositeKernel) else ():
        setattr(copied, name, _with_separate_terms(operand))
    return copied


class _Term:
    """A model that runs one feature map. It differentiates the steps from samples to the features of the circuit."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, FidelityKernel | ProjectedKernel | QuantumFeatures):
            raise TypeError(
                f"qkern cannot differentiate a {type(model).__name__}; give a FidelityKernel, a ProjectedKernel, a "
                "sum, product or multiple of those, or QuantumFeatures"
            )
        if isinstance(model, ProjectedKernel) and callable(model.outer):
            raise TypeError(
                "qkern cannot differentiate a function given as outer; wrap QuantumFeatures instead, and apply the "
                "function to its output in your framework"
            )
        self.model, self._map = model, model.resolved_map()
        if not self._map.numeric:
            raise TypeError(f"{type(self._map).__name__} does not read rows of real numbers, so it has no gradient")
        self._map.check_noise(model.opened_backend)
        self._circuit = (Fidelity if isinstance(model, FidelityKernel) else Features)(model)
        self._lowered: dict[int, tuple[Lowered, Floats]] = {}

    def known_weights(self) -> Floats | None:
        if self._map.weights is not None:
            return np.array(self._map.weights, dtype=np.float64).ravel()
        return np.empty(0) if type(self._map).initial_weights is FeatureMap.initial_weights else None

    def initial_weights(self, n_features: int) -> Floats:
        return self._map.weight_values(n_features) if (known := self.known_weights()) is None else known

    def with_weights(self, weights: Floats) -> Any:
        model = copy.copy(self.model)
        if weights.size:
            model.feature_map = copy.copy(self._map)
            model.feature_map.weights = weights.copy()
        return model

    def plan(self, sides: Sequence[Floats], weights: Floats, wanted: Wanted) -> Plan:
        lowered, bandwidth, encoded = self._encode(sides, weights)
        return self._circuit.plan(lowered, [bandwidth * features for features in encoded], weights, wanted)

    def forward(self, sides: Sequence[Floats], weights: Floats) -> tuple[Floats, Backward]:
        lowered, bandwidth, encoded = self._encode(sides, weights)
        values, to_features = self._circuit.forward(lowered, [bandwidth * features for features in encoded], weights)

        def backward(grad_output: Floats, wanted: Wanted) -> list[Floats]:
            gradients = to_features(grad_output, wanted)
            for at, (samples, features) in enumerate(zip(sides, encoded, strict=True)):
                gradients[at] *= bandwidth
                if features is not samples:
                    is_wanted = wanted.samples[at]
                    gradients[at] = self._through_encode(samples, features, gradients[at]) if is_wanted else 0 * samples
            return gradients

        return values, backward

    def _encode(self, sides: Sequence[Floats], weights: Floats) -> tuple[Lowered, Floats, list[Floats]]:
        """Check the arguments, and give the circuit, the bandwidth and each side's features."""
        encoded = list(map(self._map.encode, sides))
        if (width := encoded[0].shape[1]) not in self._lowered:
            self._lowered[width] = self._map.lowered(width), self._map._checked_bandwidth(width)
        lowered, bandwidth = self._lowered[width]
        if len(weights) != (expected := lowered.circuit.num_weights):
            raise ValueError(f"the feature map has {expected} weights here, but {len(weights)} were given")
        if not np.isfinite(weights).all():
            raise ValueError("the weights are not all finite; a lower learning rate may keep them so")
        return lowered, bandwidth, encoded

    def _through_encode(self, samples: Floats, features: Floats, grad_feature: Floats) -> Floats:
        """A map's own ``encode`` is any classical function of a row, so central differences give its derivative."""
        gradient, largest = np.empty(samples.shape), abs(samples).max(axis=1)
        steps = _STEP * np.where(largest > 0, largest, 1)
        for column in range(samples.shape[1]):
            moved = np.stack([samples, samples])
            moved[:, :, column] += [steps, -steps]
            ahead, behind = np.split(self._map.encode(np.concatenate(moved)), 2)
            jumps = (abs(ahead - 2 * features + behind) > _MAX_SECOND_DIFFERENCE * (1 + abs(features))).any(axis=1)
            if jumps.any():
                raise ValueError(
                    f"{type(self._map).__name__} has no derivative in column {column} of row {jumps.argmax()}, as "
                    f"its angles jump at {samples[jumps.argmax(), column]:g}; keep the samples away from that value, "
                    "for example with a smooth activation"
                )
            gradient[:, column] = np.vecdot(grad_feature, ahead - behind) / (2 * steps)
        return gradient
