"""Approximation by truncated states, whose bond dimension doubles with each level."""

import math
from abc import abstractmethod
from functools import cache, partial

import numpy as np

from qkern.backend import Task
from qkern.ir import one_qubit_paulis
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.numerics.threads import map_tasks, run_tasks, threads_for
from qkern_local.approximate.graph import CircuitGraph, Update, unitary
from qkern_local.approximate.method import Check, Job, Method
from qkern_local.approximate.network import Network
from qkern_local.mps.chain import Truncation, evolve
from qkern_local.mps.observables import observables
from qkern_local.mps.planning import arranged, seconds

# Rows share the fixed costs of a level, so a row is charged its share of a batch of this size.
_BATCH = 4
# The time of a network's update: fixed, and for each operation of its decomposition and of its matrix products.
_SECONDS_PER_UPDATE, _SECONDS = 7e-5, np.array([1.2e-7, 2e-10])
_SMALL_TENSOR = 16**3
# What each update may add to the error of a value.
_SINGLE_ROUND_OFF, _DOUBLE_ROUND_OFF = 1e-7, 5e-10


class TruncatedState(Method):
    """A value's error is about proportional to the discarded weight, so two levels extrapolate it to none."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # All Bloch vectors are watched, since one observable could stand still by chance.
        self._watched = tuple(dict.fromkeys(one_qubit_paulis(job.template.num_qubits) + job.paulis))
        places = {pauli: place for place, pauli in enumerate(self._watched)}
        self._columns = [places[pauli] for pauli in job.paulis]
        self._qubits = np.concatenate([pauli.qubits for pauli in job.paulis])
        self._starts = np.cumsum([0, *(len(pauli.qubits) for pauli in job.paulis[:-1])])
        self._previous, self._discarded = np.zeros((len(job.angles), len(places))), np.zeros((len(job.angles), 1))

    @abstractmethod
    def _row_bytes(self, rows: Ints, step: float) -> float:
        """The most memory that one of the rows would take at its next level."""

    @abstractmethod
    def _simulate(self, rows: Ints, bond: int, max_bytes: int, check: Check) -> tuple[Floats, Floats, Floats | float]:
        """The watched values, the weights ``[truncation, row]`` that were discarded, and errors of any other origin."""

    def refine(self, rows: Ints, step: float, wanted: Bools, check: Check) -> None:
        fitting = max(1, int(self._job.memory_limit / self._row_bytes(rows, step)))
        # Rows are split only for long work, since a batch shares its fixed costs.
        threads = min(len(rows), fitting, threads_for(self.seconds(rows, step, wanted).sum() / 100))
        batches = np.array_split(rows, min(len(rows), max(threads, math.ceil(len(rows) / (fitting // threads)))))
        run_tasks(lambda batch: self._refine(batch, step, self._job.memory_limit // threads, check), batches, threads)

    def _refine(self, rows: Ints, step: float, max_bytes: int, check: Check) -> None:
        found, weights, other_errors = self._simulate(rows, _bond(self.levels[rows[0]] + step), max_bytes, check)
        discarded, before, moved = weights.sum(axis=0)[:, None], self._discarded[rows], found - self._previous[rows]
        # How many times the last change is still to come.
        remaining = discarded / np.maximum(before - discarded, discarded / 3 + 1e-300)
        shift = remaining * moved[:, self._columns] * (before > 0)
        by_qubit = self._bloch_lengths(moved)
        change = np.maximum(abs(moved[:, self._columns]), self._on_support(by_qubit)) + by_qubit.mean(1, keepdims=True)
        # A signal that both levels have lost does not change, and leaves the qubits mixed.
        hidden = self._on_support(1 - self._bloch_lengths(found)) ** 2 * -np.expm1(-discarded)
        estimate = np.where(before > 0, (0.1 + np.sqrt(remaining) + remaining) * change + hidden, math.inf)
        # Each truncation moves the state by the root of its weight, which bounds the error where little is discarded.
        errors = np.minimum(estimate, 2 * np.sqrt(weights).sum(axis=0)[:, None] + abs(shift))
        self.likely_errors[rows] = np.where(before > 0, abs(shift), math.inf) + other_errors
        self.values[rows], self.errors[rows] = found[:, self._columns] + shift, errors + other_errors
        self.exhausted[rows] = ((errors <= other_errors / 5) & np.isfinite(other_errors)).all(axis=1)
        self.shortfalls[rows] = np.where(before[:, 0] > 0, np.median(self.errors[rows], axis=1), self.shortfalls[rows])
        self._previous[rows], self._discarded[rows] = found, discarded
        self.levels[rows] += step

    def _bloch_lengths(self, watched: Floats) -> Floats:
        vectors = watched[:, : 3 * self._job.template.num_qubits].reshape(len(watched), -1, 3)
        return np.asarray(np.linalg.norm(vectors, axis=2))

    def _on_support(self, by_qubit: Floats) -> Floats:
        """For each observable, the largest entry among its qubits."""
        return np.maximum.reduceat(by_qubit[:, self._qubits], self._starts, axis=1)


class GraphState(TruncatedState):
    """A tensor network on the circuit's own graph, read by belief propagation."""

    def __init__(self, job: Job, graph: CircuitGraph) -> None:
        super().__init__(job)
        self._graph, self._trees = graph, [graph.tree(pauli.qubits) for pauli in self._watched]
        self._degree, self._updates = max(map(len, graph.neighbours)), 1 + job.template.circuit.count_entangling()
        self._covered = np.array([len(self._trees[column]) for column in self._columns])
        # A level's decompositions and matrix products grow with these powers of the bond.
        self._powers = np.array([2.4, self._degree + 1])
        # What each row's last level counted for those, and its memory. Before the first, they are those of bond 2.
        self._costs = np.tile(self._updates * _SECONDS * [1, 4] * 2**self._powers, (len(job.angles), 1))
        self._bytes = np.full(len(job.angles), 32.0 * sum(2 ** len(others) for others in graph.neighbours))
        self._cycle_errors = np.full(self.values.shape, math.inf if graph.cycles else 0.0)

    def seconds(self, rows: Ints, step: float, wanted: Bools) -> Floats:
        fits = self._bytes[rows] * 2 ** (step * self._degree) <= self._job.memory_limit
        readable = (wanted[rows] & (self._covered < self._graph.girth)).any(axis=1)
        fixed = _SECONDS_PER_UPDATE * self._updates * max(1, self._degree - 1) / _BATCH
        return np.where(fits & readable, fixed + self._costs[rows] @ 2 ** (step * self._powers), math.inf)

    def _row_bytes(self, rows: Ints, step: float) -> float:
        return float(self._bytes[rows].max() * 2 ** (step * self._degree))

    def _simulate(self, rows: Ints, bond: int, max_bytes: int, check: Check) -> tuple[Floats, Floats, Floats]:
        graph, size = self._graph, bond**self._degree
        double = size < _SMALL_TENSOR or self._job.tolerance < 10 * _SINGLE_ROUND_OFF * self._updates
        network = Network(graph.neighbours, len(rows), double)
        unitary_of = cache(partial(unitary, angles=self._job.angles[rows]))
        weights: list[Floats] = [np.zeros(len(rows))]
        costs, recent = np.zeros((len(rows), 2)), 0.0

        def apply(update: Update) -> Floats:
            check()
            return network.update(update[0], unitary_of(update), bond)

        for layer in graph.layers:
            # Short updates would only take turns at the GIL.
            weights += map_tasks(apply, layer, threads_for(recent * len(layer)) if recent > 4e-4 else 1)
            bonds = np.array([network.bond(edge) for edge, _ in layer])
            sizes = np.array([network.sizes[first] + network.sizes[second] for (first, second), _ in layer])
            added = _SECONDS * np.column_stack([(bonds**2.4).sum(axis=0), (bonds * sizes).sum(axis=0)])
            costs, recent = costs + added, added.sum() / len(layer)
        self._costs[rows] = costs
        self._bytes[rows] = (16 if double else 8) * (network.sizes.sum(axis=0) + 8 * network.sizes.max(axis=0))
        # Cycles are measured at the second level, and again where that is quick and truncation does not outweigh them.
        due = np.isinf(self._cycle_errors[rows, 0]) | ((size <= _SMALL_TENSOR) & (sum(weights) < 0.1))
        if self.levels[rows[0]] >= 0 and due.any():
            norms = network.cycle_norms(graph.cycles, self._job.tolerance / 10, check)
            whole, shorter = (norms.take(self._covered + more, axis=1, mode="clip") for more in range(2))
            # A cycle that is weak along its length tends to transmit what the observable does not read.
            self._cycle_errors[rows[due]] = (whole * np.clip(np.sqrt(shorter), 0.5, 1))[due]
        round_off = self._updates * (_DOUBLE_ROUND_OFF if double else _SINGLE_ROUND_OFF)
        found = network.expectations(self._watched, self._trees, check)
        return found, np.array(weights), self._cycle_errors[rows] + round_off


class ChainState(TruncatedState):
    """A matrix product state, for gates on many qubits and for graphs whose short cycles mislead belief propagation."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._template, sites = arranged(job.template)
        self._observables = observables(self._watched, sites)

    def seconds(self, rows: Ints, step: float, wanted: Bools) -> Floats:
        task = Task("expectations", self._job.template, _BATCH, paulis=self._watched)
        levels, number = np.unique(self.levels[rows] + step, return_inverse=True)
        return np.array([seconds(task, None, _bond(level), False) / _BATCH for level in levels])[number]

    def _row_bytes(self, rows: Ints, step: float) -> float:
        sites = self._template.num_qubits + max(self._observables.prefixes)
        return 128.0 * sites * _bond(self.levels[rows[0]] + step) ** 2

    def _simulate(self, rows: Ints, bond: int, max_bytes: int, check: Check) -> tuple[Floats, Floats, float]:
        angles, truncation = self._job.angles[rows], Truncation(bond, 0)
        chain, weights = evolve(self._template, angles, truncation, max_bytes // 4, lambda _: check())
        return self._observables.measure(chain), weights, 0.0


def _bond(level: float) -> int:
    return round(4 * math.exp2(level))
