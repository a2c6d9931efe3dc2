"""What a gate is, whatever its qubits: its matrix, its spectrum and its Pauli rotations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from qkern.ir.arrays import Complexes, Floats
from qkern.ir.pauli import pauli_weights


class Spectrum(NamedTuple):
    """A gate as ``vectors @ diag(exp(i phases)) @ vectors^-1``. A rotation's phases are per unit of its angle.

    A diagonal gate keeps the order of its basis states. Any other has its phases ascending.
    """

    phases: Floats
    vectors: Complexes
    projectors: Complexes
    """The projector on each eigenvector."""


class PauliRotation(NamedTuple):
    """``exp(-i angle letters / 2)``, with a letter for each qubit of a gate. A gate's angle multiplies ``angle``."""

    letters: str
    angle: float


@dataclass(frozen=True, eq=False)
class GateKind:
    """A fixed gate, or the rotation ``exp(-i angle operator / 2)``. The first target is the leftmost factor.

    Attributes:
        operator: The unitary of a fixed gate, or the Hermitian generator of a rotation.
        inverse: The name of a fixed gate's inverse; ``None`` marks a rotation.
        definition: ``(angle, *targets)`` to simpler gates, global phase included. Every gate with several targets
            needs one, as does any that OpenQASM's standard library lacks.
        rotations: A fixed gate as ``(letters, angle)`` pairs in circuit order, global phase included. It is needed
            only where the Pauli terms of the gate's logarithm do not commute.
    """

    operator: np.ndarray
    inverse: str | None = None
    definition: Callable[..., list[Any]] | None = None
    rotations: tuple[tuple[str, float], ...] = ()

    @property
    def is_rotation(self) -> bool:
        return self.inverse is None

    @cached_property
    def arity(self) -> int:
        return len(self.operator).bit_length() - 1

    @cached_property
    def is_diagonal(self) -> bool:
        return not np.any(self.operator - np.diag(np.diag(self.operator)))

    @cached_property
    def axes(self) -> tuple[str, ...]:
        """For each target, the Pauli letter that commutes with the gate there, or ``""`` if none does."""
        columns = (set(column) - {"I"} for column in zip(*pauli_weights(self.operator), strict=True))
        return tuple("" if len(letters) > 1 else min(letters, default="Z") for letters in columns)

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether it has two targets, which may be exchanged."""
        exchanged = np.ix_([0, 2, 1, 3], [0, 2, 1, 3])
        return self.arity == 2 and np.allclose(self.operator[exchanged], self.operator)

    @cached_property
    def spectrum(self) -> Spectrum:
        vectors = np.eye(len(self.operator), dtype=complex)
        if not self.is_diagonal:
            # This Hermitian matrix has the operator's eigenvectors, and eigh keeps those of equal levels orthogonal.
            vectors = np.linalg.eigh((turned := np.exp(0.3j) * self.operator) + turned.conj().T)[1]
            vectors /= np.sign(vectors[(abs(vectors) > 1e-9).argmax(axis=0), range(len(vectors))])
        values = np.diag(vectors.conj().T @ self.operator @ vectors)
        half_turns = (np.angle(values) / math.pi).round(14)
        phases = -values.real.round(14) / 2 if self.is_rotation else math.pi * np.where(half_turns == -1, 1, half_turns)
        order = range(len(phases)) if self.is_diagonal else np.argsort(phases, kind="stable")
        vectors = vectors[:, order]
        return Spectrum(phases[order] + 0.0, vectors, np.einsum("ik,jk->kij", vectors, vectors.conj()).round(14))

    def matrix(self, angle: float | Floats | None = None) -> Complexes:
        """The unitary on the targets; an array of angles gives a stack of them."""
        if angle is None:
            return self.operator
        phases, _, projectors = self.spectrum
        factors = np.exp(1j * np.multiply.outer(angle, phases))
        matrices: Complexes = factors @ projectors.reshape(len(phases), -1)
        return matrices.reshape(*factors.shape, len(phases))

    def frequencies(self, controlled: bool) -> Floats:
        """The frequencies, ascending, at which an expectation value varies with a rotation's angle."""
        phases = np.append(self.spectrum.phases, [0.0] * controlled)
        return np.unique(abs(phases[:, None] - phases).round(12))[1:]

    @cache  # noqa: B019 (the kinds in the gate table are never freed)
    def pauli_rotations(self, num_controls: int = 0, *, with_phase: bool = False) -> tuple[PauliRotation, ...]:
        """The gate under controls, which come first, as Pauli rotations in circuit order. A rotation's all commute.

        The rotation about the identity is a global phase, and is left out unless ``with_phase`` is set.

        >>> from qkern.ir import GATES
        >>> GATES["p"].pauli_rotations(num_controls=1)[0]
        PauliRotation(letters='ZI', angle=0.5)
        """
        terms = self.rotations
        if not terms:
            unit = 1.0 if self.is_rotation else math.pi
            generator = np.tensordot(-2 / unit * self.spectrum.phases, self.spectrum.projectors, axes=1)
            terms = tuple((word, unit * weight.real) for word, weight in pauli_weights(generator).items())
            if not all(_commute(first, second) for (first, _), (second, _) in combinations(terms, 2)):
                raise ValueError("the Pauli terms of a gate do not commute, so the gate table must give its rotations")
        # The projector on 1 of each control is (I - Z) / 2.
        found = (
            PauliRotation("".join(controls) + word, angle * (-1) ** controls.count("Z") / 2**num_controls)
            for word, angle in terms
            for controls in product("IZ", repeat=num_controls)
        )
        return tuple(rotation for rotation in found if with_phase or rotation.letters.strip("I"))


def _commute(first: str, second: str) -> bool:
    return sum("I" != a != b != "I" for a, b in zip(first, second, strict=True)) % 2 == 0
