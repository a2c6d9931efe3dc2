"""The three kinds of step that the optimiser and the router work on."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from qkern.compile.linear import Linear
from qkern.compile.matrices import Matrix, adjoint


class Local(NamedTuple):
    """A fixed unitary on one qubit."""

    qubits: tuple[int, ...]
    matrix: Matrix


class Phase(NamedTuple):
    """``exp(-i angle Z...Z / 2)``: a rotation by the parity of some qubits, which are sorted."""

    qubits: tuple[int, ...]
    angle: Linear

    @property
    def is_cz(self) -> bool:
        """Whether it is CZ, up to Z rotations."""
        return len(self.qubits) == 2 and self.angle.shifted(math.pi / 2).is_multiple_of(math.pi)


class Cx(NamedTuple):
    """CX, control first."""

    qubits: tuple[int, ...]


Step: TypeAlias = Local | Phase | Cx


class Program(NamedTuple):
    """Steps that start from all zeros. With ``zero_only``, nothing matters but the chance of measuring all zeros."""

    steps: Sequence[Step]
    measured: tuple[int, ...]
    zero_only: bool

    def qubits(self) -> list[int]:
        return sorted({qubit for step in self.steps for qubit in step.qubits}.union(self.measured))


def undone(steps: Sequence[Step]) -> list[Step]:
    """The inverse."""
    return [_inverse(step) for step in reversed(steps)]


def moved(step: Step, places: Mapping[int, int]) -> Step:
    qubits = [places[qubit] for qubit in step.qubits]
    return step._replace(qubits=tuple(sorted(qubits) if isinstance(step, Phase) else qubits))


def _inverse(step: Step) -> Step:
    if isinstance(step, Local):
        return Local(step.qubits, adjoint(step.matrix))
    return Phase(step.qubits, step.angle.times(-1)) if isinstance(step, Phase) else step
