"""What training changes in a feature map, as one vector: its weights, then the logarithms of its bandwidths."""

import copy

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.ir import Feature, Weight
from qkern.ir.arrays import Bools, Floats
from qkern.ir.expr import leaves

# The scan's bandwidths, in units of one over the features' standard deviation.
_SCAN = 2.0 ** np.arange(-6, 2)
_LOG_RANGE = np.log(1e3)
# At the very edge of a function's domain, such as arccos(1), its slope is infinite.
_EDGE_MARGIN = 1e-3


class Parameters:
    """Translates between vectors and feature maps, for one matrix of encoded ``features``."""

    def __init__(self, feature_map: FeatureMap, features: Floats, weights: bool, bandwidth: str | None) -> None:
        self.feature_map, self.features = feature_map, features
        self.lowered = feature_map.lowered(features.shape[1])
        feature_map.angles(features)  # refuses bad features, bandwidths and weights
        offered = feature_map.get_params(deep=False)
        self._weights = feature_map.weight_values(features.shape[1])
        self._bandwidth = np.asarray(feature_map.bandwidth, dtype=np.float64)
        self.num_weights = len(self._weights) if weights and "weights" in offered else 0
        self._mode = bandwidth if "bandwidth" in offered else None
        if not self.num_weights and self._mode is None:
            raise ValueError(f"{feature_map!r} has neither weights nor a bandwidth to train under these settings")

        spread = features.std(axis=0)
        varying = spread > 1e-12 * np.abs(features).max(axis=0)
        if self._mode == "per_feature":
            self._shape = np.ones(len(spread))
            given = np.log(self._bandwidth * self._shape)
            self._unit = np.where(varying, -np.log(np.where(varying, spread, 1)), given)
        else:  # one factor, which scales any given bandwidths together
            self._shape = self._bandwidth if self._bandwidth.ndim else np.ones(())
            size = int(self._mode is not None)
            given = np.full(size, 0.0 if self._bandwidth.ndim else np.log(self._bandwidth))
            typical = np.sqrt(np.mean((spread * self._shape)[varying] ** 2)) if varying.any() else 1.0
            self._unit = np.full(size, -np.log(typical))

        highest = np.maximum(given, self._unit + _LOG_RANGE)
        if not self._accepts(highest):
            # New samples that suit the given bandwidth must suit the trained one too.
            highest = given - _EDGE_MARGIN
        free = np.full(self.num_weights, np.inf)
        self.lower = np.concatenate([-free, np.minimum(given - 1, self._unit - _LOG_RANGE)])
        self.upper = np.concatenate([free, highest])
        self.start = self.clipped(np.concatenate([self._weights[: self.num_weights], given]))

    def clipped(self, vector: Floats) -> Floats:
        """The nearest allowed vector."""
        return np.clip(vector, self.lower, self.upper)

    def starts(self) -> list[Floats]:
        """The given map, then the same over a wide range of bandwidths, since the loss has many local minima."""
        weights = self.start[: self.num_weights]
        scan = [self.clipped(np.concatenate([weights, self._unit + np.log(size)])) for size in _SCAN]
        return list({vector.tobytes(): vector for vector in [self.start, *scan]}.values())

    def map_at(self, vector: Floats) -> FeatureMap:
        """A copy of the feature map with these values."""
        feature_map = copy.copy(self.feature_map)
        weights, bandwidth = self._values(vector)
        if self.num_weights:
            feature_map.weights = weights.copy()
        if self._mode is not None:
            feature_map.bandwidth = bandwidth if bandwidth.ndim else float(bandwidth)
        return feature_map

    def untrained_map(self) -> FeatureMap:
        """A copy of the feature map with its own values, in the shapes that ``map_at`` gives."""
        feature_map = self.map_at(self.start)
        if self._mode is not None:
            given = np.broadcast_to(self._bandwidth, np.shape(feature_map.bandwidth))
            feature_map.bandwidth = given.copy() if given.ndim else float(given)
        return feature_map

    def angles(self, vector: Floats, features: Floats) -> Floats:
        """The angle matrix of some encoded rows."""
        weights, bandwidth = self._values(vector)
        return self.lowered.table.evaluate(bandwidth * features, weights)

    def pull_back(self, vector: Floats, features: Floats, angle_gradient: Floats) -> Floats:
        """Turn a gradient in the angle matrix into one in the vector."""
        weights, bandwidth = self._values(vector)
        scaled = bandwidth * features
        by_feature, by_weight = self.lowered.table.pull_back(scaled, weights, angle_gradient)
        if self._mode is None:
            return by_weight
        # A feature of zero is moved by no bandwidth, whatever the slope there.
        by_log = (np.where(scaled == 0, 0, by_feature) * scaled).sum(axis=0)
        return np.append(by_weight[: self.num_weights], by_log if self._mode == "per_feature" else by_log.sum())

    def moving_slots(self) -> Bools:
        """Which columns of the angle matrix depend on the vector."""
        moves = {Weight: self.num_weights > 0, Feature: self._mode is not None}
        return np.array([any(moves[type(leaf)] for leaf in leaves([angle])) for angle in self.lowered.table.angles])

    def _values(self, vector: Floats) -> tuple[Floats, Floats]:
        weights = vector[: self.num_weights] if self.num_weights else self._weights
        if self._mode is None:
            return weights, self._bandwidth
        factor = np.exp(vector[self.num_weights :] if self._mode == "per_feature" else vector[-1])
        return weights, np.asarray(factor * self._shape)

    def _accepts(self, log_bandwidth: Floats) -> bool:
        try:
            self.angles(np.concatenate([self._weights[: self.num_weights], log_bandwidth]), self.features)
        except ValueError:
            return False
        return True
