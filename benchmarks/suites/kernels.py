"""Feature maps, the projected and randomized kernels, and training.

A map's peer is the faster of two hand-written routes that simulate each row once and take one matrix product:
PennyLane with broadcasting, and Qulacs. Both are given their angles ready-made.
"""

import time
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import FidelityKernel, ProjectedKernel, RandomizedKernel, TrainedKernel
from qkern.feature_maps import (
    AmplitudeMap,
    AngleMap,
    ChebyshevMap,
    CovariantMap,
    HamiltonianMap,
    IQPMap,
    ReuploadingMap,
    ZZMap,
)

SIZES = (100, 4), (500, 10)
# Each map, and its number of features at a given width.
MAPS = {
    "angle": (AngleMap, lambda n: n),
    "amplitude": (AmplitudeMap, lambda n: 2**n),
    "IQP": (IQPMap, lambda n: n),
    "re-uploading": (ReuploadingMap, lambda n: n),
    "Chebyshev": (ChebyshevMap, lambda n: n),
    "covariant": (CovariantMap, lambda n: 2 * n),
    "Ising": (partial(HamiltonianMap, "ising"), lambda n: n - 1),
    "Heisenberg": (partial(HamiltonianMap, "heisenberg"), lambda n: n - 1),
}
PENNYLANE_GATES = {"h": "Hadamard", "cx": "CNOT", "rxx": "IsingXX", "ryy": "IsingYY", "rzz": "IsingZZ"}


def data(rows: int, features: int) -> np.ndarray:
    return np.random.default_rng(rows).uniform(-1, 1, (rows, features))


def gram(states: np.ndarray) -> np.ndarray:
    return np.abs(states @ states.conj().T) ** 2


def apply_in_pennylane(template, columns) -> None:
    import pennylane as qml

    for gate in template.gates():
        angle = [] if gate.angle is None else [gate.value(columns)]
        getattr(qml, PENNYLANE_GATES.get(gate.label, gate.label.upper()))(*angle, wires=gate.qubits)


def pennylane_states(apply, width: int) -> np.ndarray:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=width), diff_method=None)
    def run():
        apply()
        return qml.state()

    return run()


def qulacs_states(template, angles: np.ndarray) -> np.ndarray:
    """Qulacs has no controlled rotation with a parameter, so CRZ becomes two Pauli rotations."""
    import qulacs

    circuit, slots, factors = qulacs.ParametricQuantumCircuit(template.num_qubits), [], []
    for gate in template.gates():
        if gate.angle is None:
            getattr(circuit, f"add_{ {'cx': 'CNOT'}.get(gate.label, gate.label.upper()) }_gate")(*gate.qubits)
            continue
        paulis = [" xyz".index(letter) for letter in gate.name[1:]]
        terms = (
            [(gate.targets, paulis, -0.5), (gate.qubits, [3, 3], 0.5)]
            if gate.controls
            else [(gate.targets, paulis, -1)]
        )
        for qubits, letters, factor in terms:
            single = f"R{gate.name[1].upper()}" if len(qubits) == 1 else None
            where, name = ([qubits[0]], single) if single else ([list(qubits), letters], "multi_Pauli_rotation")
            if gate.slot is None:
                getattr(circuit, f"add_{name}_gate")(*where, factor * gate.angle)
            else:
                getattr(circuit, f"add_parametric_{name}_gate")(*where, 0.0)
                slots.append(gate.slot)
                factors.append(factor)
    state, states = qulacs.QuantumState(template.num_qubits), []
    for row in (angles[:, slots] * factors).tolist():
        for index, value in enumerate(row):
            circuit.set_parameter(index, value)
        state.set_zero_state()
        circuit.update_quantum_state(state)
        states.append(state.get_vector())
    return np.array(states)


def compare(job: str, ours, peers: dict, must: float = 2.0, note: str = "") -> Row:
    """``ours`` against the fastest of ``peers``, all of which must give the same matrix."""
    expected, times = ours(), {}
    for name, peer in peers.items():
        start = time.perf_counter()
        found = peer()
        times[name] = time.perf_counter() - start
        np.testing.assert_allclose(found, expected, atol=1e-8)
    name = min(times, key=times.get)
    theirs = times[name] if times[name] > 1 else min(times[name], best_time(peers[name], seconds=0.2, warm_up=False))
    return Row(job, best_time(ours, seconds=0.2), name, theirs, must=must, note=note)


def map_rows() -> Iterator[Row]:
    import pennylane as qml

    for name, (kind, features_at) in MAPS.items():
        for rows, width in SIZES:
            X, feature_map = data(rows, features_at(width)), kind()
            template, angles = feature_map.angles(feature_map.encode(X))
            apply = partial(apply_in_pennylane, template, angles.T)
            simulations = {"Qulacs": partial(qulacs_states, template, angles)}
            if kind is AmplitudeMap:  # the peers copy the amplitudes in, and run no circuit
                apply, simulations = partial(qml.AmplitudeEmbedding, X, range(width), normalize=True), {}
            simulations["PennyLane"] = partial(pennylane_states, apply, width)
            peers = {peer: lambda states=states: gram(states()) for peer, states in simulations.items()}
            yield compare(f"{name} map, {rows} rows, {width} qubits", partial(FidelityKernel(feature_map), X), peers)


def projected_rows() -> Iterator[Row]:
    from squlearn import Executor
    from squlearn.encoding_circuit import ChebyshevPQC
    from squlearn.kernel import ProjectedQuantumKernel

    def squlearn(executor: str, X: np.ndarray, weights: np.ndarray):
        circuit = ChebyshevPQC(X.shape[1], num_layers=2, closed=False)
        kernel = ProjectedQuantumKernel(circuit, Executor(executor), initial_parameters=weights, caching=False)
        kernel.evaluate(X[:2])
        return kernel.evaluate

    for rows, width, must in (100, 4, 2), (500, 8, 20):
        X, weights = data(rows, width), data(1, 6 * width - 2)[0]
        # sQUlearn's gamma multiplies the squared distance of Bloch vectors, which is twice that of the states.
        ours = ProjectedKernel(ChebyshevMap(weights=weights), gamma=2.0)
        peers = {executor: squlearn(executor, X, weights) for executor in ("pennylane", "qulacs", "qiskit")}
        fastest = min(peers, key=lambda name: best_time(partial(peers[name], X[2:6]), seconds=0, warm_up=False))
        job, peer = f"projected kernel, {rows} rows, {width} qubits", partial(peers[fastest], X)
        note = "the fastest of its three executors on 4 rows"
        yield compare(job, partial(ours, X), {f"sQUlearn on {fastest}": peer}, must, note)


def randomized_rows() -> Iterator[Row]:
    import pennylane as qml

    def by_pennylane(kernel: RandomizedKernel, X: np.ndarray) -> np.ndarray:
        template, angles = kernel.feature_map.angles(X)
        width = template.num_qubits
        states = pennylane_states(partial(apply_in_pennylane, template, angles.T), width)
        weights, total = np.ones((1, 1)), 0
        for _ in range(width):
            weights = np.kron(weights, [[2, -1], [-1, 2]])

        def turn(azimuths, polars):
            qml.StatePrep(states, range(width))
            for qubit in range(width):
                qml.Rot(-azimuths[qubit], -polars[qubit], 0, qubit)

        for axes in kernel.axes(width):
            chances = np.abs(pennylane_states(partial(turn, *axes), width)) ** 2
            total += chances @ weights @ chances.T
        return total / kernel.n_bases

    for rows, width in (100, 4), (500, 8):
        X, kernel = data(rows, width), RandomizedKernel(ZZMap(), mitigation=None)
        job = f"randomized kernel, {rows} rows, {width} qubits"
        yield compare(job, partial(kernel, X), {"PennyLane": partial(by_pennylane, kernel, X)})
    X, pairs = data(1000, 4), 1000 * 999 // 2
    for name, kernel in ("projected", ProjectedKernel(shots=1024)), ("randomized", RandomizedKernel(shots=1024)):
        yield Row(f"{name} kernel with shots, 1,000 rows", kernel.plan(X).circuits, "one per pair", pairs, "circuits")


def pennylane_step(feature_map, X: np.ndarray, y: np.ndarray, subset: int = 6) -> float:
    """The gradient of ``target_alignment`` on a few rows, scaled by the number of pairs."""
    import pennylane as qml

    width, times = X.shape[1], []

    def layers(x, weights):
        for layer in weights:
            qml.AngleEmbedding(layer[0], range(width), "Y")
            qml.AngleEmbedding(layer[1], range(width), "Z")
            for qubit in range(width - 1):
                qml.CZ([qubit, qubit + 1])
            qml.AngleEmbedding(x, range(width), "X")

    def overlap(first, second, weights):
        layers(first, weights)
        qml.adjoint(layers)(second, weights)
        return qml.expval(qml.Projector([0] * width, range(width)))

    start = qml.numpy.array(feature_map.weight_values(width).reshape(2, 2, width), requires_grad=True)
    for device in "default.qubit", "lightning.qubit":
        node = qml.QNode(overlap, qml.device(device, wires=width))
        np.testing.assert_allclose(node(X[0], X[1], start), FidelityKernel(feature_map)(X[:2])[0, 1])

        def alignment(weights, node=node):
            kernel = partial(node, weights=weights)
            return qml.kernels.target_alignment(X[:subset], y[:subset], kernel, assume_normalized_kernel=True)

        times.append(best_time(partial(qml.grad(alignment), start), seconds=0, warm_up=False))
    return min(times) * len(X) * (len(X) - 1) / (subset * (subset - 1))


def qiskit_step(feature_map, X: np.ndarray, y: np.ndarray, steps: int = 2) -> float:
    """One step of the trainer's default optimiser, SPSA, without its calibration, on the statevector kernel."""
    from qiskit import QuantumCircuit
    from qiskit.circuit import ParameterVector
    from qiskit_machine_learning.kernels import TrainableFidelityStatevectorKernel
    from qiskit_machine_learning.kernels.algorithms import QuantumKernelTrainer
    from qiskit_machine_learning.optimizers import SPSA

    lowered = feature_map.lowered(X.shape[1])
    symbols = {"x": ParameterVector("x", X.shape[1]), "w": ParameterVector("w", lowered.circuit.num_weights)}
    circuit = QuantumCircuit(X.shape[1])
    for gate in lowered.circuit.gates():
        angle = [] if gate.angle is None else [symbols[str(gate.angle)[0]][gate.angle.index]]
        getattr(circuit, gate.label)(*angle, *gate.qubits)
    kernel = TrainableFidelityStatevectorKernel(feature_map=circuit, training_parameters=symbols["w"])
    optimizer = SPSA(maxiter=steps, learning_rate=0.05, perturbation=0.05)
    trainer = QuantumKernelTrainer(kernel, optimizer=optimizer, initial_point=feature_map.weight_values(X.shape[1]))
    # A step takes two matrices, and the result one more.
    return best_time(partial(trainer.fit, X, y), seconds=0, warm_up=False) * 2 / (2 * steps + 1)


def training_rows() -> Iterator[Row]:
    for rows, width in (100, 4), (300, 8):
        X, feature_map = data(rows, width), ReuploadingMap()
        y = np.where(np.arange(rows) % 2, 1, -1)
        X[:, 0] += 0.5 * y
        trained = TrainedKernel(FidelityKernel(feature_map), train_bandwidth=None, max_iter=20, validate=False)
        ours = best_time(partial(trained.fit, X, y)) / len(trained.loss_curve_)
        job = f"alignment step, {rows} rows, {width} qubits, {4 * width} weights"
        note = "qkern: a whole fit over its steps. Peer: 6 rows, scaled by pairs"
        yield Row(job, ours, "PennyLane target_alignment", pennylane_step(feature_map, X, y), must=50, note=note)
        note = "the peer's step is SPSA on the SVM loss, and gives no exact gradient"
        yield Row(job, ours, "Qiskit ML trainer", qiskit_step(feature_map, X, y), must=50, note=note)


def rows() -> Iterator[Row]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for section in map_rows, projected_rows, randomized_rows, training_rows:
            yield from section()
