"""The kernel matrices that a user could get elsewhere or write by hand, for the dense engine's suites.

Each function takes a ``Job`` and returns a function from samples to their Gram matrix. Setting up is not timed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from qkern import FidelityKernel
from qkern.feature_maps import CircuitMap, ZZMap
from qkern.ir import Circuit, Feature, gate

Gram = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Job:
    """Two repetitions of ZZ on ``"linear"`` or ``"full"`` pairs, or ``"layers"``: three of RY, RX and a CX chain."""

    rows: int
    qubits: int
    kind: str = "linear"

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.qubits}, {'RY/RX/CX layers' if self.kind == 'layers' else f'ZZ {self.kind}'}"

    def samples(self) -> np.ndarray:
        # Close enough together that the entries differ from 0 and agreement means something.
        return 2.5 + np.random.default_rng(0).uniform(0, 1, (self.rows, self.qubits)) / self.qubits

    def gates(self, x: Any) -> Iterator[tuple[str, tuple[int, ...], Any]]:
        """Names, qubits and angles, where ``x[q]`` is feature ``q`` in any form."""
        qubits = range(self.qubits)
        if self.kind == "layers":
            for _ in range(3):
                yield from ((name, (q,), x[q]) for name in ("ry", "rx") for q in qubits)
                yield from (("cx", pair, None) for pair in pairwise(qubits))
            return
        pairs = list(pairwise(qubits) if self.kind == "linear" else combinations(qubits, 2))
        for _ in range(2):
            yield from (("h", (q,), None) for q in qubits)
            yield from (("rz", (q,), 2 * x[q]) for q in qubits)
            yield from (("rzz", (a, b), 2 * (np.pi - x[a]) * (np.pi - x[b])) for a, b in pairs)


def ours(job: Job, backend: Any = "local") -> Gram:
    if job.kind != "layers":
        return FidelityKernel(ZZMap(entanglement=job.kind), backend=backend)
    gates = job.gates([Feature(q) for q in range(job.qubits)])
    circuit = Circuit(job.qubits, [gate(name, *qubits, angle=angle) for name, qubits, angle in gates])
    return FidelityKernel(CircuitMap(circuit), backend=backend)


def gemm(states: Any) -> Any:
    products = states @ states.conj().T
    return products.real**2 + products.imag**2


def qiskit_ml(job: Job) -> Gram:
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    return FidelityStatevectorKernel(feature_map=zz_feature_map(job.qubits, reps=2, entanglement=job.kind)).evaluate


def squlearn(job: Job, executor: str) -> Gram:
    from qiskit.circuit.library import zz_feature_map
    from squlearn import Executor
    from squlearn.encoding_circuit import QiskitEncodingCircuit
    from squlearn.kernel import FidelityKernel as TheirKernel

    circuit = QiskitEncodingCircuit(zz_feature_map(job.qubits, reps=2, entanglement=job.kind))
    # A new kernel each time, or its cache of states would answer.
    return lambda X: TheirKernel(circuit, Executor(executor)).evaluate(X)


def qulacs_states(job: Job) -> Callable[[np.ndarray], np.ndarray]:
    from qulacs import ParametricQuantumCircuit, QuantumState

    circuit, state = ParametricQuantumCircuit(job.qubits), QuantumState(job.qubits)
    for name, qubits, _ in job.gates(np.zeros(job.qubits)):
        if name == "rzz":
            circuit.add_parametric_multi_Pauli_rotation_gate(list(qubits), [3, 3], 0.0)
        elif name.startswith("r"):
            getattr(circuit, f"add_parametric_{name.upper()}_gate")(*qubits, 0.0)
        else:
            (circuit.add_H_gate if name == "h" else circuit.add_CNOT_gate)(*qubits)

    def states(X: np.ndarray) -> np.ndarray:
        # Qulacs turns the other way.
        angles = -np.array([angle for *_, angle in job.gates(X.T) if angle is not None]).T
        result = np.empty((len(X), 1 << job.qubits), dtype=complex)
        for row, values in enumerate(angles.tolist()):
            for index, value in enumerate(values):
                circuit.set_parameter(index, value)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            result[row] = state.get_vector()
        return result

    return states


def pennylane_states(job: Job) -> Callable[[np.ndarray], np.ndarray]:
    import pennylane as qml

    operations = {"h": qml.Hadamard, "cx": qml.CNOT, "rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "rzz": qml.IsingZZ}

    @qml.qnode(qml.device("default.qubit", wires=job.qubits), diff_method=None)
    def states(X: np.ndarray) -> Any:
        for name, qubits, angle in job.gates(X.T):
            operations[name](*([] if angle is None else [angle]), wires=qubits)
        return qml.state()

    return states


def pytorch(job: Job, device: str) -> Gram:
    """The plain batched way for a ZZ job: one pass for each H, and one table of phases for each repetition."""
    import torch

    def gram(X: np.ndarray) -> np.ndarray:
        every = list(job.gates(torch.as_tensor(X, device=device).T))
        terms = [(qubits, angle) for name, qubits, angle in every[: len(every) // 2] if name != "h"]
        index = torch.arange(1 << job.qubits, device=device)
        signs = torch.stack([1 - 2 * (sum(index >> q for q in qubits) & 1) for qubits, _ in terms]).double()
        phases = torch.exp(-0.5j * (torch.stack([angle for _, angle in terms], dim=1) @ signs))
        states = phases
        for qubit in range(job.qubits):
            zero, one = states.reshape(len(X), -1, 2, 1 << qubit).unbind(2)
            states = torch.stack([zero + one, zero - one], dim=2)
        return gemm(states.reshape(phases.shape) * phases / len(index)).cpu().numpy()

    return gram
