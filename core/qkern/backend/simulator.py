"""Noiseless simulators: the tasks that they may offer, and what each would cost."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeGuard

import numpy as np

from qkern import numerics
from qkern.backend.contract import Backend, Sampler
from qkern.backend.counts import Counts
from qkern.errors import PermanentError
from qkern.ir import Pauli, Template, one_qubit_paulis
from qkern.ir.arrays import Complexes, Floats

_SECONDS_PER_AMPLITUDE = 1e-8


@dataclass(frozen=True)
class Task:
    """One call of a simulator, described before it is made."""

    kind: Literal["states", "overlaps", "expectations", "samples"]
    template: Template
    rows: int
    entries: int = 0
    """The overlaps that are wanted."""
    paulis: tuple[Pauli, ...] = ()
    """The expectations that are wanted of each row."""
    shots: int = 0
    gradient: bool = False
    """Whether the task is the gradient of the overlaps or expectations."""
    angles: tuple[Floats, ...] = field(default=(), compare=False)
    """The angle matrices of the call, or some typical rows. Without them, a cost holds for any angles."""


class Simulator(Sampler):
    """A noiseless back end. It writes ``states``, from which every other task follows, or only the tasks it can do."""

    depends_on_angles: bool = False
    """Whether a task of infinite cost may still succeed, as the work depends on the angles."""

    def traits(self) -> Mapping[str, str]:
        return {}  # all noiseless simulators give the same distribution

    def cost(self, task: Task) -> float:
        """The estimated seconds for a task, or infinity if this simulator cannot do it."""
        if task.gradient:
            methods = [{"overlaps": "overlap_gradient", "expectations": "expectation_gradient"}[task.kind]]
        else:
            methods = ["sample" if task.kind == "samples" else task.kind, "states"]
        if all(getattr(type(self), name) is getattr(Simulator, name) for name in methods):
            return math.inf
        passes = task.rows * (task.template.circuit.gate_counts().total() + len(task.paulis)) + task.entries
        return _SECONDS_PER_AMPLITUDE * passes * 2.0 ** min(task.template.num_qubits, 1000)

    def states(self, template: Template, angles: Floats) -> Complexes:
        """One state vector per row of ``angles``, up to a phase each. Qubit 0 is the lowest bit of the index."""
        raise PermanentError(f"{self.name or type(self).__name__} gives no state vectors, which this job needs")

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        """Squared overlaps of the states of two angle matrices, or the symmetric matrix of one."""
        return numerics.overlaps(lambda angles: self.states(template, angles), template.num_qubits, left, right)

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        """The expectation of each Pauli string, none of which is the identity, of shape ``(rows, paulis)``."""
        batches = numerics.batches(angles, template.num_qubits)
        return np.concatenate([numerics.expectations(self.states(template, batch), paulis) for batch in batches])

    def expectations_with_errors(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]
    ) -> tuple[Floats, Floats | float]:
        """The expectations and an estimate of their errors. Only a simulator that approximates writes this."""
        return self.expectations(template, angles, paulis), 0.0

    def bloch_vectors(self, template: Template, angles: Floats) -> Floats:
        """The expectations of X, Y and Z on each qubit, of shape ``(rows, qubits, 3)``."""
        return self.expectations(template, angles, one_qubit_paulis(template.num_qubits)).reshape(len(angles), -1, 3)

    def overlap_gradient(self, template: Template, angles: Floats, weights: Floats) -> Floats | None:
        """The gradient of ``sum(weights * overlaps(template, angles))`` in ``angles``, if it has a closed form."""
        return None

    def cross_overlap_gradient(
        self, template: Template, left: Floats, right: Floats, weights: Floats
    ) -> tuple[Floats, Floats] | None:
        """The gradients of ``sum(weights * overlaps(template, left, right))`` in ``left`` and in ``right``."""
        square = np.pad(weights, ((0, len(right)), (len(left), 0)))
        gradient = self.overlap_gradient(template, np.concatenate([left, right]), square)
        return None if gradient is None else (gradient[: len(left)], gradient[len(left) :])

    def expectation_gradient(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], weights: Floats
    ) -> Floats | None:
        """The gradient of ``sum(weights * expectations(...))`` in ``angles``, if it has a closed form."""
        return None

    def for_training(self, task: Task) -> Simulator:
        """The simulator for a gradient task that will be repeated many times, each after its values."""
        return self

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program
        rng = np.random.default_rng(seed)
        states = (self.states(template, batch) for batch in numerics.batches(angles, template.num_qubits))
        return Counts.stack([Counts.draw(numerics.probabilities(batch, measured), shots, rng) for batch in states])


def runs_any_gate(backend: Backend) -> TypeGuard[Simulator]:
    """Whether a back end is a free simulator whose methods take any template, with no compilation first."""
    return isinstance(backend, Simulator) and backend.target.gates is None and not backend.target.paid


def check_weights(weights: Floats, rows: int, columns: int) -> None:
    """Refuse the weights of a gradient if they are not shaped like the values that they weigh."""
    if np.shape(weights) != (rows, columns):
        raise ValueError(f"weights must be a {rows} x {columns} matrix, not {np.shape(weights)}")
