"""Amplitude encoding by uniformly controlled rotations (Mottonen et al., quant-ph/0407010)."""

from typing import Any

import numpy as np

from qkern.feature_maps.base import FeatureMap
from qkern.ir import Circuit, Feature, gate
from qkern.ir.arrays import Floats
from qkern.ir.tensor import apply_per_qubit

MAX_FEATURES = 1 << 16

_HALF_WALSH = np.array([[0.5, 0.5], [0.5, -0.5]])


class AmplitudeMap(FeatureMap):
    """The sample, scaled to length 1 and padded with zeros, as the amplitudes of ``ceil(log2(features))`` qubits.

    Values may be negative. The fidelity is the squared cosine of the angle between two samples, so a sample's length
    and overall sign are lost and there is no bandwidth. ``encode`` turns each sample into the ``2^n - 1`` angles of
    one fixed circuit, which has ``2^n - 2`` CX gates.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(AmplitudeMap())([[1, 0]], [[1, 1]]).round(3)
    array([[0.5]])
    """

    def encode(self, X: Any) -> Floats:
        samples = super().encode(X)
        if not 2 <= samples.shape[1] <= MAX_FEATURES:
            raise ValueError(f"amplitude encoding takes 2 to {MAX_FEATURES:,} features, but X has {samples.shape[1]:,}")
        largest = np.abs(samples).max(axis=1, keepdims=True)
        if not largest.all():
            raise ValueError(f"row {largest.argmin()} is all zeros, so amplitude encoding has no state for it")
        width = _width(samples.shape[1])
        level = np.zeros((len(samples), 1 << width))
        level[:, : samples.shape[1]] = samples / largest
        angles = np.empty((len(samples), (1 << width) - 1))
        for controls in reversed(range(width)):
            # Each pair splits one amplitude of the level above. Only the lowest level has signs.
            zero, one = level[:, ::2], level[:, 1::2]
            steps = np.arange(1 << controls)
            spread = apply_per_qubit([_HALF_WALSH] * controls, 2 * np.arctan2(one, zero))
            angles[:, len(steps) - 1 : 2 * len(steps) - 1] = spread.take(steps ^ steps >> 1, axis=1)
            level = np.sqrt(zero**2 + one**2)
        return angles

    def build(self, n_features: int) -> Circuit:
        width = _width(n_features)
        gates = []
        for controls in range(width):
            target, size = width - 1 - controls, 1 << controls
            for step in range(1, size + 1):
                gates.append(gate("ry", target, angle=Feature(size + step - 2)))
                if controls:
                    flipped = min((step & -step).bit_length(), controls)  # the next change of the Gray code
                    gates.append(gate("cx", target + flipped, target))
        return Circuit(width, gates, "amplitude_map")


def _width(n_features: int) -> int:
    return max(1, (n_features - 1).bit_length())
