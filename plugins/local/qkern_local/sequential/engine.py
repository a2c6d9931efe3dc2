"""Decides which qubits are held at each gate, and divides the shots among threads."""

import math
from typing import Any, NamedTuple

import numpy as np

from qkern.backend import Counts, Task, TooLargeError
from qkern.ir import Template, expand
from qkern.ir.arrays import Floats, Ints
from qkern.numerics.memory import checked_limit, default_limit
from qkern.numerics.threads import map_tasks, parts_for, shared, slices, threads_for
from qkern_local.clifford import StructureEngine
from qkern_local.statevector.coefficients import Chain, CoefficientTable
from qkern_local.survey import is_deep_logic

_MOST_GATES = 200_000
_SECONDS_PER_GATE, _SECONDS_PER_BRANCH, _SECONDS_PER_AMPLITUDE = 1.5e-5, 1.5e-8, 1e-9
_QUICK_SEARCH = 0.02
_BYTES_PER_AMPLITUDE = 64
"""With the states of the branches that wait."""
_MOST_REPEATED = 0.1
"""A row's shots are divided among tasks only if that adds no more than this share of work, by repeating branches."""

# A gate with one target, the ``qubit``. That has the ``bit`` in the index of a state of ``size`` amplitudes, or 0 if it
# is not held. The controls that are held are a mask of such bits, and the others a range of the program's ``controls``.
_FIELDS = "qubit", "bit", "size", "held_controls", "first_control", "last_control", "matrix", "measures"


class _Program(NamedTuple):
    steps: np.ndarray
    controls: Ints
    chains: list[Chain]

    def seconds(self, shots: int) -> float:
        """For one row, if every measurement divides its shots."""
        branches = np.minimum(2.0 ** np.minimum(self.steps["measures"].cumsum() - self.steps["measures"], 64), shots)
        return float(branches @ (_SECONDS_PER_BRANCH + _SECONDS_PER_AMPLITUDE * self.steps["size"]))


class SequentialEngine(StructureEngine):
    """Counts of circuits of any width in which few qubits are in superposition at a time.

    Args:
        memory_limit: The working memory of a job in bytes, apart from its result.
    """

    def __init__(self, *, memory_limit: int | None = None) -> None:
        self.memory_limit = default_limit() if memory_limit is None else checked_limit(memory_limit)

    def search_seconds(self, task: Task) -> float:
        return _SECONDS_PER_GATE * task.template.circuit.gate_counts().total()

    def is_promising(self, task: Task) -> bool:
        return task.kind == "samples" and self.search_seconds(task) < _QUICK_SEARCH

    def cost(self, task: Task) -> float:
        # Long reversible logic is left to the sparse engine, which would finish before it is even unrolled here.
        long_logic = not self.is_promising(task) and is_deep_logic(task.template.circuit)
        if task.kind != "samples" or long_logic or not (program := self._program(task.template)):
            return math.inf
        return 1e-3 + _SECONDS_PER_GATE * len(program.steps) + shared(task.rows * program.seconds(task.shots))

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        from qkern_local.sequential.kernel import sample_branches

        template, measured = program
        if not (own := self._program(template)):
            raise TooLargeError("the circuit is too long, or has too many qubits in superposition at once; use 'local'")
        table, seconds = CoefficientTable(own.chains, [], template.num_slots), len(angles) * own.seconds(shots)
        parts, size = parts_for(seconds), int(own.steps["size"].max(initial=1))
        shares = min(shots, -(-parts // len(angles)))
        while shares > 1 and shares * own.seconds(shots // shares) > (1 + _MOST_REPEATED) * own.seconds(shots):
            shares //= 2
        step = min(len(angles) // parts, self.memory_limit // (parts * (1 + table.row_bytes)))
        tasks = [(rows, share) for rows in slices(len(angles), step) for share in range(shares)]

        def run(task: tuple[slice, int]) -> tuple[Ints, Ints, Ints]:
            (rows, share), rng = task, np.random.default_rng([seed, task[0].start, task[1]])
            matrices = table.evaluate(angles[rows]).matrices.reshape(rows.stop - rows.start, len(own.chains), 4)
            found = sample_branches(*own[:2], matrices, template.num_qubits, size, (shots + share) // shares, rng)
            return rows.start + found[0], found[1][:, measured], found[2]

        found = map_tasks(run, tasks, min(self.memory_limit // (_BYTES_PER_AMPLITUDE * size), threads_for(seconds)))
        return Counts(len(angles), *map(np.concatenate, zip(*found, strict=True))).merged()

    def _program(self, template: Template) -> _Program | None:
        """The circuit's steps, unless it is too long or holds too many qubits."""
        if template.circuit.gate_counts().total() > _MOST_GATES:
            return None
        gates = list(expand(template.gates()))
        coherent: set[int] = set()  # the qubits whose 0 and 1 a later gate may make interfere
        stays_coherent = []
        for gate in reversed(gates):
            stays_coherent.append(gate.targets[0] in coherent)
            if not gate.kind.is_diagonal and (gate.name != "x" or not coherent.isdisjoint(gate.controls)):
                coherent.add(gate.targets[0])
        steps, controls, chains, held = [], list[int](), dict[Chain, int](), list[int]()
        for gate, stays in zip(gates, reversed(stays_coherent), strict=True):
            (target,), first = gate.targets, len(controls)
            if target not in held and (gate.name != "x" or not set(held).isdisjoint(gate.controls)):
                held.append(target)
            if _BYTES_PER_AMPLITUDE << len(held) > self.memory_limit:
                return None
            bit, *inside = (1 << held.index(q) if q in held else 0 for q in (target, *gate.controls))
            controls += [qubit for qubit in gate.controls if qubit not in held]
            matrix, measures = chains.setdefault(((gate.kind, gate.angle),), len(chains)), bit and not stays
            steps.append((target, bit, 1 << len(held), sum(inside), first, len(controls), matrix, measures))
            if measures:
                held.remove(target)
        return _Program(
            np.array(steps, [(name, np.int64) for name in _FIELDS]), np.array(controls, np.int64), list(chains)
        )
