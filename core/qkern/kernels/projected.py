"""The projected quantum kernel of Huang et al., arXiv 2011.01938."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from qkern.backend import Backend
from qkern.feature_maps.base import FeatureMap
from qkern.ir.arrays import Floats, Ints
from qkern.kernels import outer
from qkern.kernels.mitigation import Estimate
from qkern.kernels.per_sample import PerSampleKernel, Readings, Samples
from qkern.validation import one_of, positive_number

Outer = Callable[[Floats, Floats], Floats]

_XYZ = np.array([[0, np.pi / 2], [np.pi / 2, np.pi / 2], [0, 0]])


class ProjectedKernel(PerSampleKernel):
    """``K(x, y) = exp(-gamma sum_q ||rho_q(x) - rho_q(y)||^2)``, over the reduced state ``rho_q`` of each qubit.

    A sample costs one simulation, or three circuits where it is measured. The matrix is positive semidefinite with
    shots too. ``FidelityKernel`` describes the parameters that are not listed here.

    Args:
        outer: ``"gaussian"``, ``"exponential"``, ``"matern32"``, ``"matern52"`` or ``"rational_quadratic"``, each a
            function of ``gamma`` times the sum above; ``"linear"``, the mean of ``Tr(rho_q(x) rho_q(y))``; or a
            function of two matrices whose rows are ``<X_0>, <Y_0>, <Z_0>, <X_1>, ...``, such as a kernel from
            ``sklearn.gaussian_process``.
        gamma: A positive number, or ``"scale"``: ``fit`` sets it to the inverse of the training states' total variance,
            and before any fit it is 1.
        shots: Per circuit. ``None`` is exact where the back end can be, and 1,024 elsewhere.
        mitigation: ``"auto"`` corrects readout on noisy back ends; ``None`` gives raw frequencies.

    Attributes:
        gamma_: The value that ``fit`` fixed.

    >>> from qkern.feature_maps import AngleMap
    >>> ProjectedKernel(AngleMap(), gamma=1.0)([[0.0], [np.pi / 2]]).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """

    gamma_: float

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        *,
        outer: str | Outer = "gaussian",
        gamma: float | str = "scale",
        backend: str | Backend = "local",
        shots: int | None = None,
        mitigation: str | None = "auto",
        pack: bool | str = "auto",
        journal: str | os.PathLike[str] | bool | None = None,
        max_shots: int | None = None,
        random_state: Any = None,
        trial: int | str | None = None,
    ) -> None:
        self.feature_map, self.outer, self.gamma = feature_map, outer, gamma
        self.backend, self.shots, self.mitigation, self.pack = backend, shots, mitigation, pack
        self.journal, self.max_shots, self.random_state, self.trial = journal, max_shots, random_state, trial

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix ``gamma_``. What is measured for it is kept, so the training matrix costs no further shots."""
        self._outer()
        gamma = self._gamma()
        if self.gamma == "scale" and self._is_radial():
            samples = self._samples(X)
            variance = self._project(samples)[samples.left].var(axis=0).sum() / 2
            gamma = 1 / float(variance) if variance > 1e-20 else 1.0
        self.gamma_ = gamma
        return self

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        function, samples = self._outer(), self._samples(X, Y)
        return _between(function, self._project(samples), samples)

    def bloch_vectors(self, X: Any) -> Floats:
        """The expectations of X, Y and Z on each qubit, of shape ``(samples, qubits, 3)``."""
        samples = self._samples(X)
        return self._project(samples)[samples.left].reshape(len(samples.left), -1, 3)

    def diag(self, X: Any) -> Floats:
        function = self._outer()
        if self._is_radial():
            return super().diag(X)
        return np.array([function(row, row).item() for row in self.bloch_vectors(X).reshape(len(X), 1, -1)])

    def estimate(self, X: Any, Y: Any = None, *, shots: Ints | None = None) -> Estimate:
        """The matrix as ``values``, with ``errors`` and the ``shots`` per circuit behind each entry.

        Shot noise makes samples look further apart, and ``errors`` covers that shift as well as the spread. ``shots``
        may give each cell its own total; a sample then gets the most that any of its cells asks for.
        """
        function, samples = self._outer(), self._samples(X, Y)
        if shots is None and self.is_exact:
            values = _between(function, self._project(samples), samples)
            return Estimate(values, np.zeros(values.shape), np.zeros(values.shape, dtype=np.int64))
        readings = list(self._readings(samples, shots))
        vectors, held = _mean_signs(readings, samples)
        values = _between(function, vectors, samples)
        errors = _errors(function, samples, vectors, _noise_directions(readings, vectors, held), values)
        if self._is_radial():
            errors[samples.left[:, None] == samples.right] = 0
        return Estimate(values, errors, samples.entry_shots(held.min(axis=1)))

    def _axes(self, num_qubits: int) -> Floats:
        return np.repeat(_XYZ[:, :, None], num_qubits, axis=2)

    def _is_radial(self) -> bool:
        return isinstance(self.outer, str) and self.outer in outer.RADIAL

    def _gamma(self) -> float:
        if not isinstance(self.gamma, str):
            return positive_number("gamma", self.gamma)
        if self.gamma != "scale":
            raise ValueError(f"gamma must be 'scale' or a positive number, not {self.gamma!r}")
        return getattr(self, "gamma_", 1.0)

    def _outer(self) -> Outer:
        gamma, given = self._gamma(), self.outer
        if callable(given):
            return lambda left, right: np.asarray(given(left, right), dtype=np.float64)
        name = one_of("outer", given, [*outer.RADIAL, "linear"])
        return outer.linear if name == "linear" else partial(outer.radial, name, gamma)

    def _project(self, samples: Samples) -> Floats:
        """The Bloch vectors of each distinct row, side by side."""
        if not self.is_exact:
            return _mean_signs(list(self._readings(samples, None)), samples)[0]
        simulator, template, angles = self._simulation(samples)
        return np.asarray(simulator.bloch_vectors(template, angles), dtype=np.float64).reshape(len(angles), -1)


def _between(function: Outer, vectors: Floats, samples: Samples) -> Floats:
    left = vectors[samples.left]
    return function(left, left if samples.symmetric else vectors[samples.right])


def _signs(part: Readings) -> Floats:
    """``[qubit, read]``: an unbiased score for the measured Pauli operator."""
    return part.votes[:, :, 0] - part.votes[:, :, 1]


def _mean_signs(readings: list[Readings], samples: Samples) -> tuple[Floats, Ints]:
    """The measured Bloch vectors of each distinct row, side by side, and its shots in each basis."""
    totals = np.zeros((len(samples.angles), 3, samples.template.num_qubits))
    shots = np.zeros(totals.shape[:2], dtype=np.int64)
    for part in readings:
        counts, (if_zero, if_one) = part.counts, _signs(part).T
        ones = np.transpose([counts.total(column) for column in counts.bits.T])
        np.add.at(totals, (part.rows, part.bases), ones * if_one + (counts.shots[:, None] - ones) * if_zero)
        np.add.at(shots, (part.rows, part.bases), counts.shots)
    return (totals / shots[..., None]).transpose(0, 2, 1).reshape(len(shots), -1), shots


def _noise_directions(readings: list[Readings], vectors: Floats, shots: Ints) -> Floats:
    """``[basis, k, row, qubit]``: the principal axes of each row's shot noise, one standard deviation long.

    The qubits of one circuit are read in the same shots, so their errors are correlated.
    """
    means = vectors.reshape(len(vectors), -1, 3).transpose(0, 2, 1)
    width = means.shape[2]
    # One more shot of pure noise is counted, so that no error bar is ever zero.
    scatter = np.tile(np.eye(width), (*shots.shape, 1, 1))
    for part in readings:
        counts, signs = part.counts, _signs(part)
        order = np.argsort(counts.circuit, kind="stable")
        outcomes = np.split(order, np.searchsorted(counts.circuit[order], np.arange(1, len(counts))))
        for row, basis, seen in zip(part.rows, part.bases, outcomes, strict=True):
            deviations = signs[np.arange(width), counts.bits[seen]] - means[row, basis]
            scatter[row, basis] += (deviations.T * counts.tally[seen]) @ deviations
    variances, axes = np.linalg.eigh(scatter)
    return np.asarray(axes * np.sqrt(variances)[:, :, None] / shots[..., None, None]).transpose(1, 3, 0, 2)


def _errors(function: Outer, samples: Samples, vectors: Floats, directions: Floats, values: Floats) -> Floats:
    """How far each entry moves when its rows are displaced along their noise; any outer kernel will do."""
    left, right = vectors[samples.left], vectors[samples.right]
    same = samples.left[:, None] == samples.right
    variance, shift = np.zeros((2, *values.shape))
    for basis, steps in enumerate(directions):
        for step in steps:
            displacement = np.zeros(vectors.shape)
            displacement[:, basis::3] = step
            for moved in vectors + displacement, vectors - displacement:
                of_left = function(moved[samples.left], right) - values
                of_right = of_left.T if samples.symmetric else function(left, moved[samples.right]) - values
                variance += (of_left**2 + of_right**2 + 2 * same * of_left * of_right) / 2
                shift += (of_left + of_right) / 2
    return np.asarray(np.sqrt(variance + shift**2))
