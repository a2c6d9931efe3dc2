"""The fidelity kernel from randomized measurements (Haug, Self and Kim, arXiv 2108.01039)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qkern.backend import TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.kernels.quantum import QuantumKernel, as_batch
from qkern.kernels.shadows import ShadowMatrix
from qkern.runtime.pairs import Sides
from qkern.validation import whole_number

MAX_QUBITS = 14
MAX_BASES = 1_000_000


@dataclass(eq=False, repr=False, kw_only=True)
class RandomizedKernel(QuantumKernel):
    """An estimate of the fidelity kernel from ``n_bases`` circuits per sample, each half as deep as an overlap circuit.

    The error from the finite number of bases stays even with exact probabilities, and the shots needed grow
    exponentially with the width, which is limited to 14 qubits. Entries are not clipped, so they may leave 0 to 1 by
    about their error, which ``estimate`` takes from the scatter between bases. It also takes the ``RunOptions``.

    Args:
        feature_map: ``ZZMap()`` by default.
        n_bases: The number of random bases. A larger number keeps the earlier bases, and so what was measured in them.
        basis_seed: Fixes the bases, which must be the same for all samples that are ever compared.
        mitigation: Unless it is ``None``, entries are also rescaled by the measured purities, on every back end. That
            undoes depolarising noise and much of the error from the bases. ``None`` gives the unbiased estimate of
            ``Tr(rho(x) rho(y))`` for the states as they were read.

    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> RandomizedKernel(n_bases=8, shots=1000).plan(X).circuits
    1600
    """

    n_bases: int = 32
    basis_seed: int = 0

    def measurement(self, template: Template, left: Floats, right: Floats | None = None) -> ShadowMatrix:
        executor, axes = self.executor, self.axes(template.num_qubits)
        whole_number("shots", executor.shots, least=2)
        if template.circuit.is_dynamic:
            raise ValueError(
                "RandomizedKernel estimates the fidelity of pure states, which a feature map that measures or resets "
                "qubits does not make; use QuantumFeatures or ProjectedKernel"
            )
        if template.num_qubits > MAX_QUBITS:
            raise TooLargeError(
                f"randomized measurements are limited to {MAX_QUBITS} qubits, but the feature map has "
                f"{template.num_qubits}; use fewer features or a narrower map, or ProjectedKernel"
            )
        return ShadowMatrix(executor, template, Sides(left, right), axes)

    def purities(self, X: Any) -> Floats:
        """An unbiased estimate of ``Tr(rho^2)`` for each sample: 1 for a pure state, less under noise."""
        return self.measurement(*self.angles(X)).purities()

    def diag(self, X: Any) -> Floats:
        return self.purities(X) if self.mitigation is None else super().diag(X)

    def to_qasm(self, x: Any) -> list[str]:
        """OpenQASM 3 for one sample in each basis as compiled, on physical qubits, with its measurements."""
        return self.measurement(*self.angles(as_batch(x))).in_bases.to_qasm()

    def axes(self, num_qubits: int) -> Floats:
        """``[basis, 0 or 1, qubit]``: the azimuth and the polar angle of the axis along which each qubit is read."""
        # RandomState's stream is frozen, so a saved model or a journal means the same under any NumPy.
        stream = np.random.RandomState(whole_number("basis_seed", self.basis_seed, least=0))
        uniform = stream.random_sample((whole_number("n_bases", self.n_bases, least=2, most=MAX_BASES), 2, num_qubits))
        return np.stack([2 * np.pi * uniform[:, 0], np.arccos(1 - 2 * uniform[:, 1])], axis=1)
