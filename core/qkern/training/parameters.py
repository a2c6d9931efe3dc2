"""What training changes in a feature map, as one vector: its weights, then the logarithms of its bandwidths."""

import copy

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.ir.arrays import Floats, Ints

# The bandwidths that are tried as starting points, in units of one over the features' standard deviation.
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
        self.trains_bandwidth = self._mode is not None
        if not self.num_weights and not self.trains_bandwidth:
            raise ValueError(f"{feature_map!r} has neither weights nor a bandwidth to train under these settings")

        # A bandwidth is exp(parameter) * _profile, and at the parameter _unit the scaled features have a spread of 1.
        spread = features.std(axis=0)
        varying = spread > 1e-12 * np.abs(features).max(axis=0)
        if self._mode == "per_feature":
            self._profile = np.ones(len(spread))
            given = np.log(self._bandwidth * self._profile)
            self._unit = np.where(varying, -np.log(np.where(varying, spread, 1)), given)
        else:  # one factor, which scales any given bandwidths together
            self._profile = self._bandwidth if self._bandwidth.ndim else np.ones(())
            size = int(self._mode is not None)
            given = np.full(size, 0.0 if self._bandwidth.ndim else np.log(self._bandwidth))
            typical = np.sqrt(np.mean((spread * self._profile)[varying] ** 2)) if varying.any() else 1.0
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

    def restarts(self, vector: Floats) -> list[Floats]:
        """``vector`` with other weights, for a start at which the loss is flat: all equal, and then random."""
        equal = np.outer(np.pi / 4 * np.arange(-3, 5), np.ones(self.num_weights))
        drawn = np.random.default_rng(0).uniform(-np.pi, np.pi, equal.shape)
        return [np.append(weights, vector[self.num_weights :]) for weights in np.vstack([equal, drawn]) if len(weights)]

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

    def inputs(self, vector: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """What the circuit reads: some rows' features times the bandwidth, and the weights."""
        weights, bandwidth = self._values(vector)
        return bandwidth * self.features[rows], weights

    def pull_back(self, scaled: Floats, grad_scaled: Floats, grad_weights: Floats) -> Floats:
        """Turn the gradients in the two ``inputs`` into one in the vector."""
        if self._mode is None:
            return grad_weights
        # No bandwidth moves a feature of zero, even where the gradient in it is infinite.
        grad_logs = (np.where(scaled == 0, 0, grad_scaled) * scaled).sum(axis=0)
        return np.append(
            grad_weights[: self.num_weights], grad_logs if self._mode == "per_feature" else grad_logs.sum()
        )

    def _values(self, vector: Floats) -> tuple[Floats, Floats]:
        weights = vector[: self.num_weights] if self.num_weights else self._weights
        if self._mode is None:
            return weights, self._bandwidth
        factor = np.exp(vector[self.num_weights :] if self._mode == "per_feature" else vector[-1])
        return weights, np.asarray(factor * self._profile)

    def _accepts(self, log_bandwidth: Floats) -> bool:
        try:
            self.map_at(np.append(self._weights[: self.num_weights], log_bandwidth)).angles(self.features)
        except ValueError:
            return False
        return True
