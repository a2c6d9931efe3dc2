"""The fidelity kernel from randomized measurements (Haug, Self and Kim, arXiv 2108.01039).

Averaged over random one-qubit bases, ``p' W q`` is ``Tr(rho sigma)``, where ``p`` and ``q`` are the outcome
distributions of two states and ``W`` is the tensor power of ``[[2, -1], [-1, 2]]``. So in each basis a sample has the
feature vector ``sqrt(W) p``, and the kernel is a matrix product.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from qkern.backend import Backend, TooLargeError
from qkern.feature_maps.base import FeatureMap
from qkern.ir import GATES
from qkern.ir.arrays import Floats, Ints
from qkern.ir.tensor import apply_per_qubit
from qkern.kernels.mitigation import MIN_SURVIVAL, Estimate, WeakSignalError
from qkern.kernels.per_sample import PerSampleKernel, Readings, Samples
from qkern.validation import whole_number

MAX_QUBITS = 14

# Narrow bases go side by side into one matrix product, which saves passes over the result.
_COLUMNS_PER_PRODUCT = 2048
_STANDARD_ERRORS = 3
_ROOT = np.array([[1 + 3**0.5, 1 - 3**0.5], [1 - 3**0.5, 1 + 3**0.5]]) / 2


@dataclass(frozen=True, eq=False)
class _Shadows:
    """What is known of each distinct row. Bases are produced one at a time, as all together may not fit in memory."""

    by_basis: Callable[[], Iterator[tuple[Floats, Floats]]]
    """Yields each basis's feature vectors, and its unbiased estimates of the purities."""
    shots: Ints


class RandomizedKernel(PerSampleKernel):
    """An estimate of the fidelity kernel from ``n_bases`` circuits per sample, each half as deep as an overlap circuit.

    The error from the finite number of bases stays even with exact probabilities, and the shots needed grow
    exponentially with the width, which is limited to 14 qubits. Entries are not clipped, so they may leave 0 to 1 by
    about their error. ``FidelityKernel`` describes the parameters that are not listed here.

    Args:
        n_bases: The number of random bases. A larger number keeps the earlier bases, and so what was measured in them.
        basis_seed: Fixes the bases, which must be the same for all samples that are ever compared.
        shots: Per circuit, 2 or more. ``None`` is exact where the back end can be, and 1,024 elsewhere.
        mitigation: ``"auto"`` corrects readout on noisy back ends, and everywhere rescales by the measured purities,
            which undoes depolarising noise and much of the error from the bases. ``None`` gives the unbiased estimate
            of ``Tr(rho(x) rho(y))`` for the states as they were read.

    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> RandomizedKernel(n_bases=8, shots=1000).plan(X).circuits
    1600
    """

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        *,
        n_bases: int = 32,
        basis_seed: int = 0,
        backend: str | Backend = "local",
        shots: int | None = None,
        mitigation: str | None = "auto",
        pack: bool | str = "auto",
        journal: str | os.PathLike[str] | bool | None = None,
        max_shots: int | None = None,
        random_state: Any = None,
        trial: int | str | None = None,
    ) -> None:
        self.feature_map, self.n_bases, self.basis_seed = feature_map, n_bases, basis_seed
        self.backend, self.shots, self.mitigation, self.pack = backend, shots, mitigation, pack
        self.journal, self.max_shots, self.random_state, self.trial = journal, max_shots, random_state, trial

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        samples = self._samples(X, Y)
        return self._values(samples, self._shadows(samples))[0]

    def purities(self, X: Any) -> Floats:
        """An unbiased estimate of ``Tr(rho^2)`` for each sample: 1 for a pure state, less under noise."""
        samples = self._samples(X)
        return np.asarray(np.mean([own for _, own in self._shadows(samples).by_basis()], axis=0)[samples.left])

    def diag(self, X: Any) -> Floats:
        return self.purities(X) if self.mitigation is None else super().diag(X)

    def estimate(self, X: Any, Y: Any = None, *, shots: Ints | None = None) -> Estimate:
        """The matrix as ``values``, with standard ``errors`` and the ``shots`` per circuit behind each entry.

        The errors come from the scatter between bases, so they cover both the bases and the shots. ``shots`` may give
        each cell its own total; a sample then gets the most that any of its cells asks for.
        """
        samples = self._samples(X, Y)
        shadows = self._shadows(samples, None if shots is None else np.where(np.equal(shots, 1), 2, shots))
        values, purities = self._values(samples, shadows)
        floor, left, right = 0.5**samples.template.num_qubits, samples.left, samples.right
        squares = np.zeros(values.shape)
        for features, own in shadows.by_basis():
            deviation = _with_purities(_products(features, samples), own, samples)
            if self.mitigation is None:
                deviation -= values
            else:  # the rescaled value, to first order in this basis's contribution
                relative = (own - floor) / (purities - floor) / 2
                deviation = _rescaled(deviation, purities, samples) - floor
                deviation -= (values - floor) * np.add.outer(relative[left], relative[right])
            squares += deviation**2
        errors = np.sqrt(squares / (self.n_bases * (self.n_bases - 1)))
        return Estimate(values, errors, samples.entry_shots(shadows.shots))

    def _shots(self) -> int:
        return whole_number("shots", super()._shots(), least=2)

    def _samples(self, X: Any, Y: Any = None) -> Samples:
        samples = super()._samples(X, Y)
        width = samples.template.num_qubits
        self._axes(width)  # checks the parameters
        if width > MAX_QUBITS:
            raise TooLargeError(
                f"randomized measurements are limited to {MAX_QUBITS} qubits, but the feature map has {width}; "
                "give it a smaller n_qubits, or use ProjectedKernel"
            )
        return samples

    def _axes(self, num_qubits: int) -> Floats:
        # RandomState's stream is frozen, so a saved model or a journal means the same under any NumPy.
        stream = np.random.RandomState(whole_number("basis_seed", self.basis_seed, least=0))
        uniform = stream.random_sample((whole_number("n_bases", self.n_bases, least=2), 2, num_qubits))
        return np.stack([2 * np.pi * uniform[:, 0], np.arccos(1 - 2 * uniform[:, 1])], axis=1)

    def _shadows(self, samples: Samples, shots: Ints | None = None) -> _Shadows:
        if shots is not None or not self.is_exact:
            most = self._shots() if shots is None else int(np.max(shots))
            if self._mitigated() and _STANDARD_ERRORS * self._purity_noise(samples, most) > 1:
                raise WeakSignalError(
                    f"{most} shots in {self.n_bases} bases cannot measure a purity, so nothing was run"
                )
            return _measured(list(self._readings(samples, shots)), samples, self.n_bases)
        simulator, template, angles = self._simulation(samples)
        states, axes = simulator.states(template, angles), self._axes(template.num_qubits)
        changes = GATES["ry"].matrix(-axes[:, 1]) @ GATES["rz"].matrix(-axes[:, 0])

        def by_basis() -> Iterator[tuple[Floats, Floats]]:
            for change in changes:
                turned = apply_per_qubit(change, states)
                features = apply_per_qubit([_ROOT] * len(change), turned.real**2 + turned.imag**2)
                yield features, np.einsum("ij,ij->i", features, features)

        return _Shadows(by_basis, np.zeros(len(angles), dtype=np.int64))

    def _purity_noise(self, samples: Samples, shots: Ints | int) -> Floats:
        """The standard error that shots give the purity of a fully mixed state: ``W^2`` averages 2.5 per qubit."""
        pairs = np.maximum(shots * (shots - 1.0) / 2, 1)
        return np.asarray(np.sqrt(2.5**samples.template.num_qubits / (pairs * self.n_bases)))

    def _values(self, samples: Samples, shadows: _Shadows) -> tuple[Floats, Floats]:
        """The matrix, and the purity of each distinct row."""
        overlaps, purities = np.zeros((len(samples.left), len(samples.right))), np.zeros(len(samples.angles))
        bases = shadows.by_basis()
        while group := list(islice(bases, max(1, _COLUMNS_PER_PRODUCT >> samples.template.num_qubits))):
            features, own = zip(*group, strict=True)
            overlaps += _products(np.hstack(features), samples)
            purities += np.sum(own, axis=0) / self.n_bases
        overlaps /= self.n_bases
        if self.mitigation is None:
            return _with_purities(overlaps, purities, samples), purities
        floor = 0.5**samples.template.num_qubits
        # A purity below its own shot noise would blow the entries up.
        noise = np.where(shadows.shots, self._purity_noise(samples, shadows.shots), 0)
        margin = purities - floor - np.maximum(_STANDARD_ERRORS * noise, MIN_SURVIVAL**2)
        if self._mitigated() and margin.min() < 0:
            worst = margin.argmin()
            raise WeakSignalError(
                f"a purity is {purities[worst]:.3f} +-{noise[worst]:.3f}, and noise alone gives {floor:.3f}"
            )
        purities = np.maximum(purities, floor + np.maximum(noise, MIN_SURVIVAL**2))
        return _with_purities(_rescaled(overlaps, purities, samples), np.ones(len(purities)), samples), purities


def _products(features: Floats, samples: Samples) -> Floats:
    left = features[samples.left]
    return left @ (left if samples.symmetric else features[samples.right]).T


def _with_purities(matrix: Floats, purities: Floats, samples: Samples) -> Floats:
    """Put the purities where a row meets itself: there the product pairs each shot with itself, which is a bias."""
    rows, columns = np.nonzero(samples.left[:, None] == samples.right)
    matrix[rows, columns] = purities[samples.left[rows]]
    return matrix


def _rescaled(overlaps: Floats, purities: Floats, samples: Samples) -> Floats:
    """Undo depolarising noise, which shrinks overlaps and purities alike towards those of the fully mixed state."""
    floor = 0.5**samples.template.num_qubits
    survival = np.sqrt((purities - floor) / (1 - floor))
    return np.asarray(floor + (overlaps - floor) / np.outer(survival[samples.left], survival[samples.right]))


def _measured(readings: list[Readings], samples: Samples, n_bases: int) -> _Shadows:
    width, size = samples.template.num_qubits, len(samples.angles)
    shots = np.zeros((n_bases, size), dtype=np.int64)
    # For each basis, and each readout calibration: the cell of the table of rows by outcomes, and its tally.
    found: list[dict[bytes, list[tuple[Ints, Ints]]]] = [{} for _ in range(n_bases)]
    roots = {}
    for part in readings:
        counts, calibration = part.counts, part.votes.tobytes()
        roots[calibration] = _ROOT @ part.votes.transpose(0, 2, 1)
        np.add.at(shots, (part.bases, part.rows), counts.shots)
        cells = (part.rows[counts.circuit] << width) + counts.bits @ (1 << np.arange(width))
        bases = part.bases[counts.circuit]
        order = np.argsort(bases, kind="stable")
        for basis, seen in enumerate(np.split(order, np.searchsorted(bases[order], np.arange(1, n_bases)))):
            found[basis].setdefault(calibration, []).append((cells[seen], counts.tally[seen]))

    def by_basis() -> Iterator[tuple[Floats, Floats]]:
        for parts, held in zip(found, shots, strict=True):
            sums, self_pairs = np.zeros((size, 1 << width)), np.zeros(size)
            for calibration, tallies in parts.items():
                cells, tally = map(np.concatenate, zip(*tallies, strict=True))
                rows, local = np.unique(cells >> width, return_inverse=True)
                table = np.bincount((local << width) + cells % (1 << width), tally, len(rows) << width)
                table = table.reshape(len(rows), 1 << width)
                root = roots[calibration]
                sums[rows] += apply_per_qubit(root, table)
                self_pairs[rows] += table @ apply_per_qubit(root.transpose(0, 2, 1) ** 2, np.ones((1, 1 << width)))[0]
            pairs = np.maximum(held * (held - 1.0), 1)
            yield sums / held[:, None], (np.einsum("ij,ij->i", sums, sums) - self_pairs) / pairs

    return _Shadows(by_basis, shots.min(axis=0))
