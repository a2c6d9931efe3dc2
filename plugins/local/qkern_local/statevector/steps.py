"""The fused circuit that every executor runs: a few kinds of step, each one pass or so over a state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern_local.statevector.coefficients import CoefficientTable

DEEP_FORM_QUBITS = 17
"""From this width, circuits are brought into the form of ``unit_diagonal`` where that is quicker."""

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Product:
    """Starts from the product state of the first columns of some matrices of the coefficients, one for each qubit."""

    matrices: tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """Matrix ``matrices[k]`` of the coefficients on ``qubits[k]``, where all the bits of ``controls`` are set."""

    qubits: tuple[int, ...]
    matrices: tuple[int, ...]
    controls: int = 0


@dataclass(frozen=True)
class Phases:
    """Diagonal gates: amplitude ``b`` gains the phase ``terms[k]``, negated where ``b & masks[k]`` has odd parity."""

    masks: tuple[int, ...]
    terms: tuple[int, ...]

    def signs(self, basis_states: Ints) -> Floats:
        """Each term's sign in each of some basis states, of shape ``(basis states, terms)``."""
        return np.asarray(1.0 - 2.0 * (np.bitwise_count(basis_states[:, None] & np.array(self.masks)) & 1))


@dataclass(frozen=True)
class Permutation:
    """A run of X and CX gates, as ``(control mask, target)``. ``matrix`` is the number of X in the coefficients."""

    flips: tuple[tuple[int, int], ...]
    matrix: int

    def inverse(self) -> Permutation:
        return Permutation(self.flips[::-1], self.matrix)

    def sources(self, size: int) -> Ints:
        """The index that each amplitude comes from."""
        index = np.arange(size)
        for control, target in reversed(self.flips):
            index ^= (index & control == control) << target
        return index


@dataclass(frozen=True)
class Repeat(Generic[_Item]):
    """``steps``, ``times`` times."""

    steps: tuple[_Item | Repeat[_Item], ...]
    times: int


Operator: TypeAlias = Layer | Phases | Permutation
Step: TypeAlias = Product | Operator | Repeat[Operator]


@dataclass(frozen=True, eq=False)
class FusedCircuit:
    """The product state of the first columns of the matrices in ``start``, one per qubit, followed by ``steps``."""

    start: tuple[int, ...]
    steps: tuple[Operator | Repeat[Operator], ...]
    table: CoefficientTable
    real: bool
    """Whether every amplitude is real."""

    @property
    def num_qubits(self) -> int:
        return len(self.start)

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return Product(self.start), *self.steps

    @cached_property
    def passes(self) -> float:
        """About how often the circuit passes over a state, if a pass can turn four qubits."""
        return 1 + _passes(self.steps)

    @property
    def seconds(self) -> float:
        """About how long one row takes on one core."""
        return self.passes * (5e-8 + 4e-10 * (1 << self.num_qubits)) + 3e-10 * self.table.row_bytes

    @cached_property
    def for_overlaps(self) -> FusedCircuit:
        """Without the last steps that read no angle: a unitary that all rows share changes no overlap."""
        steps = list(self.steps)
        while steps and not self.varies(steps[-1]):
            last = steps[-1]
            if self.real and isinstance(last, Layer) and not self.table.real_matrices[list(last.matrices)].all():
                break  # it turns the states back to real ones, which are cheaper to multiply
            steps.pop()
        return replace(self, steps=tuple(steps))

    def varies(self, step: Step) -> bool:
        """Whether a step differs from row to row."""
        if isinstance(step, Layer):
            return bool(self.table.varying_matrices[list(step.matrices)].any())
        if isinstance(step, Phases):
            return bool(self.table.varying_phases[list(step.terms)].any())
        return isinstance(step, Repeat) and any(map(self.varies, step.steps))


def unrolled(steps: Sequence[Any], direction: int = 1) -> Iterator[Any]:
    """Steps or passes in the order that they run, or with ``direction=-1`` in reverse."""
    for step in steps[::direction]:
        if isinstance(step, Repeat):
            for _ in range(step.times):
                yield from unrolled(step.steps, direction)
        else:
            yield step


def _passes(steps: Sequence[Step]) -> float:
    def of(step: Step) -> float:
        if isinstance(step, Repeat):
            return step.times * _passes(step.steps)
        if isinstance(step, Layer):
            return -(-len(step.qubits) // 4)
        return 1 + len(step.terms) / 256 if isinstance(step, Phases) else 1

    return sum(map(of, steps))
