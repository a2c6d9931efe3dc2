"""From samples and weights to a template's angles, and from a gradient in the angles back."""

from collections.abc import Sequence

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.ir import Feature, Weight
from qkern.ir.arrays import Bools, Floats
from qkern.ir.expr import leaves

_STEP = 1e-6
# Across two such steps, a smooth encoding bends by far less than this.
_MOST_BEND = 1e-3


class Encoder:
    """A feature map for samples with as many columns as ``example``."""

    def __init__(self, feature_map: FeatureMap, example: Floats, weights: Floats) -> None:
        self._map, width = feature_map, feature_map.encode(example).shape[1]
        lowered = feature_map.lowered(width)
        self.template, self._table, self.num_weights = lowered.template, lowered.table, lowered.circuit.num_weights
        self._bandwidth = np.asarray(1.0 if feature_map.bandwidth is None else feature_map.bandwidth)
        self._check(weights)
        feature_map.angles(feature_map.encode(example))  # refuses a bad bandwidth

    def angles(self, samples: Floats, weights: Floats) -> Floats:
        self._check(weights)
        return self._table.evaluate(self._bandwidth * self._map.encode(samples), weights)

    def moving(self, samples: bool, weights: bool) -> Bools:
        """Which columns of the angles change with the samples or the weights, as far as those are asked about."""
        asked = {Feature: samples, Weight: weights}
        return np.array([any(asked[type(leaf)] for leaf in leaves([angle])) for angle in self._table.angles])

    def pull_back(
        self, sides: Sequence[Floats], weights: Floats, by_angles: Sequence[Floats], wanted: Sequence[bool]
    ) -> list[Floats]:
        """From the gradient in each side's angles to those in each side that is ``wanted``, and in the weights."""
        gradients, total = [], np.zeros(len(weights))
        for samples, by_angle, is_wanted in zip(sides, by_angles, wanted, strict=True):
            features = self._map.encode(samples)
            by_feature, by_weight = self._table.pull_back(self._bandwidth * features, weights, by_angle)
            by_feature *= self._bandwidth
            total += by_weight
            if features is not samples:
                by_feature = self._through_encode(samples, features, by_feature) if is_wanted else 0 * samples
            gradients.append(by_feature)
        return [*gradients, total]

    def _check(self, weights: Floats) -> None:
        if len(weights) != self.num_weights:
            raise ValueError(f"the feature map has {self.num_weights} weights here, but {len(weights)} were given")
        if not np.isfinite(weights).all():
            raise ValueError("the weights are not all finite; a lower learning rate may keep them so")

    def _through_encode(self, samples: Floats, features: Floats, by_feature: Floats) -> Floats:
        """A map's own ``encode`` is any classical function of a row, so central differences give its derivative."""
        gradient, largest = np.empty(samples.shape), abs(samples).max(axis=1)
        steps = _STEP * np.where(largest > 0, largest, 1)
        for column in range(samples.shape[1]):
            moved = np.stack([samples, samples])
            moved[:, :, column] += [steps, -steps]
            ahead, behind = np.split(self._map.encode(np.concatenate(moved)), 2)
            if (jumps := (abs(ahead - 2 * features + behind) > _MOST_BEND * (1 + abs(features))).any(axis=1)).any():
                raise ValueError(
                    f"{type(self._map).__name__} has no derivative in column {column} of row {jumps.argmax()}, as "
                    f"its angles jump at {samples[jumps.argmax(), column]:g}; keep the samples away from that value, "
                    "for example with a smooth activation"
                )
            gradient[:, column] = np.vecdot(by_feature, ahead - behind) / (2 * steps)
        return gradient
