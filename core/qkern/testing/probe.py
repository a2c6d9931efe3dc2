"""Runs test circuits on a back end exactly as written, and works out what they should give."""

import secrets
from collections.abc import Iterable

import numpy as np

from qkern.backend import Backend, Counts, Placed, Target
from qkern.compile import decompose, estimated_error
from qkern.ir import Circuit, Gate
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics import probabilities
from qkern.primitives.acquisition import Acquisition, complete
from qkern.runtime import Executor, Layout, Request, RunOptions
from qkern.runtime.layout import job_limits
from qkern.runtime.request import Circuits, Subject
from qkern.testing.reference import simulate


class Probe:
    """Sends circuits through the runner without simplifying them, so that each native gate reaches the plugin."""

    def __init__(self, backend: str | Backend, max_shots: int | None = None) -> None:
        self._executor = Executor(RunOptions(backend, journal=False, max_shots=max_shots, random_state=0))
        self.backend = self._executor.backend

    @property
    def target(self) -> Target:
        return self.backend.target

    def shots(self, wanted: int) -> int:
        """The nearest number of shots that one circuit may have."""
        limits = self.target.limits
        return max(limits.min_shots, min(wanted, limits.shots_per_circuit, limits.shots_per_job))

    def native(self, width: int, gates: Iterable[Gate]) -> Circuit:
        """The gates, with only those that the target lacks rewritten."""
        known = self.target.gates
        parts = [
            [g] if known is None or g.label in known else decompose(Circuit(width, [g]), known).gates() for g in gates
        ]
        return Circuit(width, [g for part in parts for g in part])

    def place(self, circuit: Circuit, measured: tuple[int, ...]) -> Placed:
        """The circuit on the device's quietest qubits, with qubits 0 and 1 on a directed edge."""
        target = self.target
        labels = range(target.num_qubits or circuit.num_qubits)
        usable = labels if target.edges is None else sorted({qubit for edge in target.edges for qubit in edge})
        misread = {qubit: sum(figures.readout) for qubit, figures in target.qubit_calibration.items()}
        order = sorted(usable, key=lambda qubit: misread.get(qubit, 0))
        if target.edges:
            faults = {edge: figures.gate_error for edge, figures in target.edge_calibration.items()}
            best = min(sorted(target.edges), key=lambda e: faults.get(e, 0) + sum(misread.get(q, 0) for q in e))
            order = [*best, *(qubit for qubit in order if qubit not in best)]
        qubits = order[: circuit.num_qubits]
        moved = Circuit(max(qubits) + 1, [g.on(qubits) for g in circuit.gates()])
        return Placed(moved, tuple(qubits[q] for q in measured))

    def run(self, circuit: Circuit, measured: tuple[int, ...], rows: Floats, shots: int) -> Counts:
        """Fresh counts for each row, equal rows too."""
        numbered = np.column_stack([rows, np.arange(len(rows))])
        layout = Layout([self.place(circuit, measured)], numbered.shape[1], self.target)
        request = Request(Subject((secrets.token_hex(),)), numbered, shots)
        circuits = Circuits(layout, job_limits(self.backend, layout))
        complete([acquisition := Acquisition(self._executor, request, lambda: circuits, None)])
        return acquisition.coverage.counts()

    def noise_allowance(self, circuit: Circuit, measured: tuple[int, ...]) -> float:
        """How far noise may move the chance of an outcome."""
        return 0.05 + 2 * estimated_error(self.place(circuit, measured), self.target) if self.target.noisy else 0.0


def true_states(circuit: Circuit, rows: Floats) -> Complexes:
    return np.array([simulate(circuit.bind(row.tolist())) for row in rows])


def true_probabilities(circuit: Circuit, measured: tuple[int, ...], rows: Floats) -> Floats:
    return probabilities(true_states(circuit, rows), measured)


def frequencies(counts: Counts) -> Floats:
    """``[circuit, outcome]``, with the first measured qubit as the lowest bit."""
    table = np.zeros((len(counts), 1 << counts.num_bits))
    np.add.at(table, (counts.circuit, counts.bits @ (1 << np.arange(counts.num_bits))), counts.tally)
    return np.asarray(table / np.maximum(table.sum(axis=1, keepdims=True), 1))
