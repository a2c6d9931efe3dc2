"""Sampling on Aer under a calibration's noise, one connected group of qubits at a time.

As in ``NoiseModel.from_backend``, noise follows each gate, readout errors are symmetric and idle qubits do not decay.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import rustworkx
from qiskit.circuit import Instruction, ParameterExpression, QuantumCircuit
from qiskit.quantum_info import SuperOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import pauli_error

from qkern.backend import Counts
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern_ibm.aer_runs import MAX_DENSITY_QUBITS, run_rows, sample_rows
from qkern_ibm.calibration import Calibration, GateFigures
from qkern_ibm.channels import GateNoise, bit_flip
from qkern_ibm.native import NativeGate, Program, native_gates

_MAX_STATEVECTOR_QUBITS = 20
_MAX_JOINT_BITS = 10


@cache
def _simulator(method: str) -> Any:
    # Rows run in parallel and share one copy of the circuit. Fixed gates are fused here, once for all rows.
    shared = {"max_parallel_experiments": 0, "runtime_parameter_bind_enable": True, "fusion_enable": False}
    return AerSimulator(method=method, **(shared if method == "density_matrix" else {}))


@dataclass(frozen=True)
class Group:
    """Qubits that no gate joins to the others, and the bits of the whole outcome that they give."""

    program: Program
    bits: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        return bool(self.program.circuit.num_qubits <= MAX_DENSITY_QUBITS)

    def probabilities(self, angles: Floats) -> Floats:
        rows = angles if self.program.circuit.num_parameters else angles[:1]
        found = [data.probabilities for data in run_rows(_simulator("density_matrix"), self.program, rows, shots=1)]
        return np.broadcast_to(found, (len(angles), 1 << len(self.bits)))

    def shots(self, angles: Floats, shots: int, rng: np.random.Generator) -> Ints:
        """The bits of each shot of each row, in random order."""
        if self.is_dense:
            counts = Counts.draw(self.probabilities(angles), shots, rng)
        else:
            wide = self.program.circuit.num_qubits > _MAX_STATEVECTOR_QUBITS
            simulator = _simulator("matrix_product_state" if wide else "statevector")
            counts = sample_rows(simulator, self.program, angles, shots, int(rng.integers(2**62)), per_shot=True)
        order = np.repeat(np.arange(len(counts.tally)), counts.tally).reshape(len(angles), shots)
        return counts.bits.take(rng.permuted(order, axis=1), axis=0)


def sample_groups(groups: Sequence[Group], angles: Floats, shots: int, seed: int) -> Counts:
    """The joint counts of independent groups."""
    rng = np.random.default_rng(seed)
    bits = [bit for group in groups for bit in group.bits]
    if all(group.is_dense for group in groups) and (len(groups) == 1 or len(bits) <= _MAX_JOINT_BITS):
        joint = np.ones((len(angles), 1))
        for group in groups:
            joint = (group.probabilities(angles)[:, :, None] * joint[:, None]).reshape(len(angles), -1)
        return Counts.draw(joint, shots, rng).marginal(np.argsort(bits).tolist())
    samples = np.empty((len(angles), shots, len(bits)), dtype=np.uint8)
    for group in groups:
        samples[:, :, group.bits] = group.shots(angles, shots, rng)
    return Counts.from_samples(samples)


class DeviceNoise:
    """Builds noisy programs, working out each gate's channel when it is first used."""

    def __init__(self, calibration: Calibration) -> None:
        self.calibration = calibration
        self._error = cache(self._gate_error)
        self._channel = cache(self._noisy_channel)

    def groups(self, template: Template, measured: tuple[int, ...]) -> list[Group]:
        """The connected parts of a circuit that hold a measured qubit."""
        gates = list(native_gates(template, self.calibration.supports))
        graph: rustworkx.PyGraph[Any, Any] = rustworkx.PyGraph(multigraph=False)
        graph.add_nodes_from(range(template.num_qubits))
        graph.add_edges_from_no_data([(g.qubits[0], g.qubits[1]) for g in gates if len(g.qubits) == 2])
        groups = []
        for members in rustworkx.connected_components(graph):
            if bits := tuple(bit for bit, qubit in enumerate(measured) if qubit in members):
                wires = {qubit: wire for wire, qubit in enumerate(sorted(members))}
                build = self._density_circuit if len(wires) <= MAX_DENSITY_QUBITS else self._trajectory_circuit
                circuit = build([g for g in gates if g.qubits[0] in wires], wires, [measured[bit] for bit in bits])
                groups.append(Group(Program(circuit), bits))
        return groups

    def _density_circuit(self, gates: list[NativeGate], wires: dict[int, int], measured: list[int]) -> Any:
        """Fixed gates, their noise and the readout error are multiplied into as few superoperators as can be."""
        steps: list[tuple[Any, tuple[int, ...]]] = []
        last: dict[int, int] = {}

        def add(step: Any, qubits: tuple[int, ...]) -> None:
            before = {last.get(qubit, -1) for qubit in qubits}
            fusable = [i for i in before if i >= 0 and isinstance(steps[i][0], SuperOp) and isinstance(step, SuperOp)]
            if fusable and len(before) == 1:
                earlier, span = steps[fusable[0]]
                steps[fusable[0]] = earlier.compose(step, [span.index(qubit) for qubit in qubits]), span
                return
            for index in fusable:
                earlier, span = steps[index]
                if len(span) == 1:
                    step = step.compose(earlier, [qubits.index(span[0])], front=True)
                    steps[index] = None, span
            last.update(dict.fromkeys(qubits, len(steps)))
            steps.append((step, qubits))

        for gate in gates:
            if not any(isinstance(angle, ParameterExpression) for angle in gate.angles):
                add(self._channel(gate), gate.qubits)
                continue
            add(gate.operation(), gate.qubits)
            if error := self._error(gate.name, gate.qubits):
                add(error.superoperator, gate.qubits)
        for qubit in measured:
            add(bit_flip(self.calibration.qubits[qubit].readout[0]), (qubit,))
        circuit = QuantumCircuit(len(wires))
        for step, qubits in steps:
            if isinstance(step, SuperOp):
                step = Instruction("superop", len(qubits), 0, [step.data])
            if step is not None:
                circuit.append(step, [wires[qubit] for qubit in qubits], copy=False)
        circuit.save_probabilities([wires[qubit] for qubit in measured])
        return circuit

    def _trajectory_circuit(self, gates: list[NativeGate], wires: dict[int, int], measured: list[int]) -> Any:
        circuit = QuantumCircuit(len(wires), len(measured))
        for gate in gates:
            qubits = [wires[qubit] for qubit in gate.qubits]
            circuit.append(gate.operation(), qubits)
            if error := self._error(gate.name, gate.qubits):
                for part, positions in error.errors:
                    circuit.append(part, [qubits[position] for position in positions])
        for qubit in measured:
            chance, _ = self.calibration.qubits[qubit].readout
            circuit.append(pauli_error([("X", chance), ("I", 1 - chance)]), [wires[qubit]])
        circuit.measure([wires[qubit] for qubit in measured], circuit.clbits)
        return circuit

    def _noisy_channel(self, gate: NativeGate) -> Any:
        unitary, error = gate.operation().to_matrix(), self._error(gate.name, gate.qubits)
        ideal = np.kron(unitary.conj(), unitary)
        return SuperOp(error.superoperator.data @ ideal if error else ideal)

    def _gate_error(self, name: str, qubits: tuple[int, ...]) -> GateNoise | None:
        figures = self.calibration.gates[name].get(qubits, GateFigures())
        return GateNoise(figures, [self.calibration.qubits[qubit] for qubit in qubits]) if any(figures) else None
