"""The form of a circuit that the optimiser and the router work on."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

from qkern.compile.angles import Linear
from qkern.compile.matrices import Matrix
from qkern.ir import Gate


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


class Opaque(NamedTuple):
    """A step that the optimiser takes for an unknown unitary, so that nothing merges with it or moves across it.

    ``gate`` is sent as it is, on ``qubits``. With no gate the step is a fence on one qubit: nothing is sent, and the
    one-qubit gates on its two sides are still written as one.
    """

    qubits: tuple[int, ...]
    gate: Gate | None = None


Step: TypeAlias = Local | Phase | Cx | Opaque


class _OnQubits(Protocol):
    @property
    def qubits(self) -> tuple[int, ...]: ...


_Item = TypeVar("_Item", bound=_OnQubits)


class StepCircuit(NamedTuple):
    """Steps that start from all zeros. With ``zero_only``, nothing matters but the chance of measuring all zeros."""

    steps: Sequence[Step]
    measured: tuple[int, ...]
    zero_only: bool

    def qubits(self) -> list[int]:
        return sorted({qubit for step in self.steps for qubit in step.qubits}.union(self.measured))

    def on(self, places: Mapping[int, int] | Sequence[int]) -> "StepCircuit":
        """The same with each qubit ``q`` moved to ``places[q]``."""
        steps = [moved(step, places) for step in self.steps]
        return StepCircuit(steps, tuple(places[qubit] for qubit in self.measured), self.zero_only)

    def compacted(self) -> "StepCircuit":
        """The same on qubits numbered from 0 without gaps."""
        names = {qubit: number for number, qubit in enumerate(self.qubits())}
        return self if all(qubit == number for qubit, number in names.items()) else self.on(names)

    def entangling_steps(self) -> list[Step]:
        return [step for step in self.steps if is_entangling(step)]

    def count_entangling(self, has_rzz: bool) -> int:
        return sum(entangling_gates(step, has_rzz) for step in self.entangling_steps())

    def count_unrouted(self, has_rzz: bool) -> int:
        """An estimate of the two-qubit gates before routing. Wide parities share CX gates, so each counts as two."""
        return sum(min(2, entangling_gates(step, has_rzz)) for step in self.entangling_steps())


def is_entangling(step: Step) -> bool:
    """Whether it makes qubits interact, so that they must be neighbours."""
    return len(step.qubits) > 1 and not (isinstance(step, Opaque) and step.gate and not step.gate.is_entangling)


def entangling_gates(step: Step, has_rzz: bool) -> int:
    """How many gates on two qubits a step takes where all pairs are wired."""
    if isinstance(step, Phase) and not step.is_cz:
        return max(0, 2 * len(step.qubits) - 2 - has_rzz)
    return len(step.qubits) - 1


def transposed(steps: Sequence[Step]) -> list[Step]:
    """The steps of the transposed unitary, which has the same amplitude from all zeros to all zeros."""
    return [
        Local(step.qubits, (step.matrix[0], step.matrix[2], step.matrix[1], step.matrix[3]))
        if isinstance(step, Local)
        else step
        for step in reversed(steps)
    ]


def moved(step: Step, places: Mapping[int, int] | Sequence[int]) -> Step:
    qubits = tuple([places[qubit] for qubit in step.qubits])
    if isinstance(step, Local):
        return Local(qubits, step.matrix)
    if isinstance(step, Phase):
        return Phase(tuple(sorted(qubits)), step.angle)
    return Cx(qubits) if isinstance(step, Cx) else Opaque(qubits, step.gate)


def stages(items: Iterable[_Item], in_layer: Callable[[_Item], bool]) -> list[list[_Item]]:
    """Steps or blocks in as few stages as keep their order, where layers and stages of all other items alternate."""
    found: defaultdict[int, list[_Item]] = defaultdict(list)
    reached: defaultdict[int, int] = defaultdict(int)
    for item in items:
        stage = max([reached[qubit] for qubit in item.qubits])
        stage += stage % 2 != in_layer(item)
        found[stage].append(item)
        for qubit in item.qubits:
            reached[qubit] = stage
    return [stage for _, stage in sorted(found.items())]
