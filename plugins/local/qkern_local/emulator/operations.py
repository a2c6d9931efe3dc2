"""The three operations that every noisy circuit is made of: Pauli rotations, Pauli errors and relaxation."""

import math
from functools import cache, reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from qkern.ir import GATES, Gate
from qkern.ir.arrays import Complexes

_QUARTER = math.pi / 2
_SPELLED_OUT = {"h": (("Z", _QUARTER), ("X", _QUARTER), ("Z", _QUARTER)), "ecr": (("ZX", _QUARTER), ("XI", math.pi))}


class Rotation(NamedTuple):
    """``exp(-i angle pauli / 2)``. With a ``slot``, ``angle`` multiplies that column of the angle matrix."""

    qubits: tuple[int, ...]
    pauli: str
    angle: float
    slot: int | None = None


class PauliError(NamedTuple):
    """With ``probability``, one of the products of ``generators`` other than the identity, each equally likely."""

    qubits: tuple[int, ...]
    generators: tuple[str, ...]
    probability: float


class Relaxation(NamedTuple):
    """One qubit's excited population is multiplied by ``population``, and its X and Y components by ``coherence``."""

    qubits: tuple[int, ...]
    population: float
    coherence: float


Operation = Rotation | PauliError | Relaxation


def rotations(gate: Gate) -> list[Rotation]:
    """A gate on one or two qubits, up to a global phase."""
    terms = pauli_terms(gate.name, len(gate.controls))
    if terms is None:
        raise ValueError(f"the emulator has no {gate.label} gate")
    factor = gate.angle if isinstance(gate.angle, float) else 1.0
    return [Rotation(gate.qubits, pauli, factor * angle, gate.slot) for pauli, angle in terms]


def pauli_twirled(operation: Operation) -> list[Operation]:
    """The Pauli errors that remain of relaxation or a fixed rotation when it is averaged over Pauli frames."""
    if isinstance(operation, Rotation):
        return [PauliError(operation.qubits, (operation.pauli,), math.sin(operation.angle / 2) ** 2)]
    if isinstance(operation, PauliError):
        return [operation]
    # Independent X and Y errors shrink Z by the square of what they shrink X and Y by.
    shrink = math.sqrt(operation.population)
    flips = [PauliError(operation.qubits, (pauli,), (1 - shrink) / 2) for pauli in "XY"]
    return [*flips, dephasing(operation, shrink)]


def dephasing(relaxation: Relaxation, coherence: float) -> PauliError:
    """The Z error that lowers ``coherence`` to that of ``relaxation``."""
    return PauliError(relaxation.qubits, ("Z",), max(0.0, 1 - relaxation.coherence / coherence) / 2 if coherence else 0)


@cache
def pauli_matrices(width: int) -> dict[str, Complexes]:
    """Every Pauli string, in the order I, X, Y, Z. The first qubit is the leftmost factor."""
    single = {"I": np.eye(2, dtype=complex)} | {letter: GATES[letter.lower()].matrix() for letter in "XYZ"}
    return {"".join(word): reduce(np.kron, map(single.__getitem__, word)) for word in product(single, repeat=width)}


def commute(first: str, second: str) -> bool:
    return sum("I" != a != b != "I" for a, b in zip(first, second, strict=True)) % 2 == 0


@cache
def pauli_terms(name: str, controls: int) -> tuple[tuple[str, float], ...] | None:
    """Pauli strings and their angles, per unit of a rotation's own angle; ``None`` if the gate has no such form."""
    kind = GATES[name]
    if controls + kind.arity > 2:
        return None
    if name in _SPELLED_OUT and not controls:
        return _SPELLED_OUT[name]
    generator = kind.operator
    if not kind.is_rotation:
        values, vectors = np.linalg.eig(kind.operator)
        # The eigenvalue -1 is given the phase +pi whatever its rounding error.
        generator = vectors * -2 * np.angle(values.round(15) + 0j) @ np.linalg.inv(vectors)
    if controls:
        generator = np.kron(np.diag([0, 1]), generator)
    paulis = pauli_matrices(controls + kind.arity)
    weights = {word: float(np.vdot(matrix, generator).real) / len(matrix) for word, matrix in paulis.items()}
    terms = {word: weight for word, weight in weights.items() if word.strip("I") and abs(weight) > 1e-12}
    return tuple(terms.items()) if all(commute(*pair) for pair in combinations(terms, 2)) else None
