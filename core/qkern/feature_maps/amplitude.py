"""Amplitude encoding by uniformly controlled rotations (Mottonen et al., quant-ph/0407010)."""

from functools import cache
from typing import Any

import numpy as np

from qkern.algorithms.bits import index_width
from qkern.errors import TooLargeError
from qkern.feature_maps.base import FeatureMap
from qkern.ir import Circuit, Feature, Template, gate
from qkern.ir.arrays import Floats, Ints

MAX_FEATURES = 1 << 16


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
        from qkern.numerics.rotation_tree import angles_of

        samples = super().encode(X)
        if not 2 <= (count := samples.shape[1]) <= MAX_FEATURES:
            problem = f"amplitude encoding takes 2 to {MAX_FEATURES:,} features, but X has {count:,}"
            raise ValueError(problem) if count < 2 else TooLargeError(f"{problem}; reduce them first, such as by PCA")
        if not (filled := samples.any(axis=1)).all():
            raise ValueError(f"row {filled.argmin()} is all zeros, so amplitude encoding has no state for it")
        return angles_of(samples, _tree_places(index_width(count)))

    def angles(self, features: Floats) -> tuple[Template, Floats]:
        # The circuit reads each feature once and in order, so the features are already its angle matrix.
        return self.lowered(features.shape[1]).template, features

    def build(self, n_features: int) -> Circuit:
        width = index_width(n_features)
        gates = []
        for target in range(width):
            flips = [gate("cx", control, target) for control in range(target)]
            for step in range(1 << target):
                gates.append(gate("ry", target, angle=Feature((1 << target) - 1 + step)))
                if flips:  # controlled by the bit that changes next in the Gray code
                    gates.append(flips[min((step ^ step + 1).bit_length(), target) - 1])
        return Circuit(width, gates, "amplitude_map")


@cache
def _tree_places(width: int) -> Ints:
    """The nodes of a binary tree, with each level in the order of the Gray code."""
    levels = (np.arange(1 << level) for level in range(width))
    return np.concatenate([len(steps) - 1 + (steps ^ steps >> 1) for steps in levels])
