"""The projected quantum kernel of Huang et al., arXiv 2011.01938."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from qkern.ir import Pauli, Template
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.quantum import QuantumKernel, as_batch
from qkern.mitigation import Estimate
from qkern.primitives.expectations import Expectations
from qkern.primitives.observables import NAMED, Observables
from qkern.runtime import Layout, Plan
from qkern.runtime.pairs import Sides
from qkern.validation import one_of, positive_number

Outer = Callable[[Floats, Floats], Floats]
Curve = Callable[[Floats], Floats]

_PERTURBATIONS = 64
# Rows that are closer than this count as equal.
_EQUAL = 1e-24


def _matern32(s: Floats) -> Floats:
    r = np.sqrt(3 * s)
    return np.asarray((1 + r) * np.exp(-r))


def _matern52(s: Floats) -> Floats:
    r = np.sqrt(5 * s)
    return np.asarray((1 + r + r**2 / 3) * np.exp(-r))


RADIAL: dict[str, tuple[Curve, Curve]] = {
    "gaussian": (lambda s: np.exp(np.negative(s, out=s), out=s), lambda s: -np.exp(-s)),
    "exponential": (lambda s: np.exp(-np.sqrt(s)), lambda s: -np.exp(-np.sqrt(s)) / (2 * np.sqrt(s))),
    "matern32": (_matern32, lambda s: -1.5 * np.exp(-np.sqrt(3 * s))),
    "matern52": (_matern52, lambda s: -5 / 6 * (1 + np.sqrt(5 * s)) * np.exp(-np.sqrt(5 * s))),
    "rational_quadratic": (lambda s: 1 / (1 + s), lambda s: -1 / (1 + s) ** 2),
}
"""Functions of ``s``, which is ``gamma`` times the squared distance, with their derivatives. They may overwrite it."""


@dataclass(frozen=True)
class Radial:
    """``RADIAL[name]`` for each pair. Two states' squared Frobenius distance is half that of their Bloch vectors."""

    name: str
    gamma: float

    def __call__(self, left: Floats, right: Floats) -> Floats:
        # Centring keeps small distances from being lost in the round-off of large norms.
        centre, scale = left.mean(axis=0), np.sqrt(self.gamma)
        first = (left - centre) * scale
        second = first if right is left else (right - centre) * scale
        norms = [np.einsum("ij,ij->i", side, side) / 2 for side in (first, second)]
        round_off = 16 * np.finfo(float).eps * max(norms[0].max(), norms[1].max())
        matrix: Floats = first @ second.T
        step = max(1, 2**15 // len(second))  # a strip stays in the cache through all the passes
        for start in range(0, len(first), step):
            strip = matrix[start : start + step]
            np.subtract(np.add.outer(norms[0][start : start + step], norms[1]), strip, out=strip)
            strip[strip < round_off] = 0
            strip[...] = RADIAL[self.name][0](strip)
        return matrix

    def gradient(self, left: Floats, right: Floats, weights: Floats) -> Floats:
        """The gradient in ``left`` of ``sum(weights * self(left, right))``. Equal rows add nothing to it."""
        s = self.gamma / 2 * cdist(left, right, "sqeuclidean")
        pairs = self.gamma * weights * np.where(s > _EQUAL, RADIAL[self.name][1](s.clip(_EQUAL)), 0)
        return np.asarray(pairs.sum(axis=1)[:, None] * left - pairs @ right)


@dataclass(frozen=True)
class Linear:
    """The mean of ``Tr(rho sigma)`` over a number of reduced ``states`` of a ``dimension``."""

    states: float
    dimension: int

    def __call__(self, left: Floats, right: Floats) -> Floats:
        return np.asarray(1 / self.dimension + (left @ right.T) / (2 * self.states))

    def gradient(self, left: Floats, right: Floats, weights: Floats) -> Floats:
        return weights @ right / (2 * self.states)


@dataclass(frozen=True)
class ProjectedMatrix:
    """An ``outer`` kernel on the quantum ``features`` of the distinct rows, each column times its ``scale``."""

    sides: Sides
    features: Expectations
    scale: Floats
    outer: Any

    def values(self) -> Floats:
        return self.between(self.features.values())

    def estimate(self, shots: Ints | None = None) -> Estimate:
        """Errors come from redrawing the features within their errors, so they cover the bias of noisy distances."""
        found = self.features.estimate(self.sides.row_shots(shots))
        values, rng = self.between(found.values), np.random.default_rng(0)
        squares = np.zeros(values.shape)
        for _ in range(_PERTURBATIONS if found.errors.any() else 0):
            factor = rng.normal(1, found.report.shared_error) if found.report else 1
            squares += (self.between(factor * rng.normal(found.values, found.errors)) - values) ** 2
        raw = values if found.report is None else self.between(found.raw)
        return found.derived(
            values, np.sqrt(squares / _PERTURBATIONS), self.sides.entry_shots(found.shots.min(axis=1)), raw
        )

    def plan(self) -> Plan:
        return self.features.plan()

    def layout(self) -> Layout:
        return self.features.layout()

    def between(self, features: Floats) -> Floats:
        """The matrix for given values of the features."""
        self.sides.require_memory(1)
        return np.asarray(self.outer(*self.sides.of(features * self.scale)), dtype=np.float64)

    def pull_back(self, sides: list[Floats], grad_matrix: Floats) -> list[Floats]:
        """From a gradient in the matrix to those in the features of its sides, which are one or two."""
        left, right = self.scale * sides[0], self.scale * sides[-1]
        found = self.outer.gradient(left, right, grad_matrix), self.outer.gradient(right, left, grad_matrix.T)
        return [self.scale * each for each in (found if len(sides) == 2 else [found[0] + found[1]])]


@dataclass(eq=False, repr=False, kw_only=True)
class ProjectedKernel(QuantumKernel):
    """``K(x, y) = exp(-gamma sum_q ||rho_q(x) - rho_q(y)||^2)``, over the reduced states of qubits or of pairs.

    It is a classical kernel on the columns of ``QuantumFeatures``, so a sample costs one simulation, or three circuits
    where it is measured (nine for pairs). The matrix is positive semidefinite with shots too. It also takes the
    ``RunOptions``.

    Args:
        feature_map: ``ZZMap()`` by default.
        observables: ``"local"`` for the state of each qubit, or ``"pairs"`` for that of each two that share a gate.
            If none do, ``"pairs"`` is ``"local"``, whereas ``"neighbours"`` takes consecutive qubits. With a list,
            as for ``QuantumFeatures``, the sum above is half the squared distance between the rows of expectations.
        outer: ``"gaussian"``, ``"exponential"``, ``"matern32"``, ``"matern52"`` or ``"rational_quadratic"``, each a
            function of ``gamma`` times the sum above; ``"linear"``, the mean of ``Tr(rho_q(x) rho_q(y))``; or a
            function of two matrices of quantum features, such as a kernel from ``sklearn.gaussian_process``.
        gamma: A positive number, or ``"scale"``: ``fit`` sets it to the inverse of the training states' total variance,
            and before any fit it is 1.

    Attributes:
        gamma_: The value that ``fit`` fixed.

    >>> from qkern.feature_maps import AngleMap
    >>> ProjectedKernel(AngleMap(), gamma=1.0)([[0.0], [np.pi / 2]]).round(3)
    array([[1.   , 0.368],
           [0.368, 1.   ]])
    """

    observables: Any = "local"
    outer: str | Outer = "gaussian"
    gamma: float | str = "scale"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fix ``gamma_``. What is measured for it is kept, so the training matrix costs no further shots."""
        gamma = self._gamma()
        if self._is_radial() and self.gamma == "scale":
            matrix = self.measurement(*self.angles(X))
            variance = (self._features_of(matrix.features) * matrix.scale)[matrix.sides.left].var(axis=0).sum() / 2
            gamma = 1 / float(variance) if variance > 1e-20 else 1.0
        self.gamma_ = gamma
        return self

    def measurement(self, template: Template, left: Floats, right: Floats | None = None) -> ProjectedMatrix:
        observables, sides = Observables.of(self.observables, template.circuit), Sides(left, right)
        is_named, columns = isinstance(self.observables, str) and self.observables in NAMED, len(observables.sums)
        scale, count, size = _reduced_states(observables.paulis) if is_named else (np.ones(columns), columns / 3, 2)
        if callable(outer := self.outer):
            scale = np.ones(len(scale))
        else:
            outer = Radial(outer, self._gamma()) if self._is_radial() else Linear(count, size)
        return ProjectedMatrix(sides, Expectations(self.executor, template, sides.rows, observables), scale, outer)

    def bloch_vectors(self, X: Any) -> Floats:
        """The expectations of X, Y and Z on each qubit, of shape ``(samples, qubits, 3)``."""
        template, angles, _ = self.angles(X)
        matrix, local = self.measurement(template, angles), Observables.of("local", template.circuit)
        task, columns = matrix.features, len(local.sums)
        if task.observables.sums[:columns] != local.sums:
            task = Expectations(self.executor, template, matrix.sides.rows, local)
        return task.values()[matrix.sides.left, :columns].reshape(len(angles), -1, 3)

    def diag(self, X: Any) -> Floats:
        if self._is_radial():
            return super().diag(X)
        matrix = self.measurement(*self.angles(X))
        rows = (matrix.features.values() * matrix.scale)[matrix.sides.left, None]
        return np.array([np.asarray(matrix.outer(row, row)).item() for row in rows], dtype=np.float64)

    def to_qasm(self, x: Any) -> list[str]:
        """OpenQASM 3 for each circuit of one sample as compiled, on physical qubits, with its measurements."""
        return self.measurement(*self.angles(as_batch(x))).features.to_qasm()

    def _values_of(self, matrix: ProjectedMatrix) -> Floats:
        return matrix.between(self._features_of(matrix.features))

    def _is_radial(self) -> bool:
        return not callable(self.outer) and one_of("outer", self.outer, [*RADIAL, "linear"]) != "linear"

    def _gamma(self) -> float:
        if not isinstance(self.gamma, str):
            return positive_number("gamma", self.gamma)
        if self.gamma != "scale":
            raise ValueError(f"gamma must be 'scale' or a positive number, not {self.gamma!r}")
        return getattr(self, "gamma_", 1.0)


def _reduced_states(paulis: tuple[Pauli, ...]) -> tuple[Floats, int, int]:
    """A scale for each feature, the number of reduced states, and their dimension.

    Half the squared distance of two scaled rows is the sum of the squared Frobenius distances of their states.
    """
    groups = {pauli.qubits for pauli in paulis if len(pauli.qubits) == 2}
    if not groups:
        return np.ones(len(paulis)), len(paulis) // 3, 2
    pairs_with = np.bincount(np.ravel(list(groups)), minlength=len(paulis))
    return np.sqrt([(pairs_with[p.qubits[0]] if len(p.qubits) == 1 else 1) / 2 for p in paulis]), len(groups), 4
