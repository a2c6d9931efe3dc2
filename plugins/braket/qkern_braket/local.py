"""Braket's local simulator, without noise or under a ``NoiseModel``.

Operations go straight to the simulation class behind ``LocalSimulator``, which would print and parse each circuit as
OpenQASM first. It cannot be seeded, so shots are drawn here from its exact probabilities.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from braket.default_simulator import StateVectorSimulation
from braket.default_simulator.gate_operations import BRAKET_GATES
from braket.default_simulator.operation import GateOperation

from qkern import numerics
from qkern.backend import Counts, QubitCalibration, Sampler, Simulator, Target
from qkern.ir import Gate, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.ir.library import BRAKET_NAMES

_MAX_PURE_QUBITS, _MAX_MIXED_QUBITS = 26, 13
# Other controlled gates are decomposed: Braket's local simulators get some gates under a control modifier wrong.
_GATES = frozenset(BRAKET_NAMES)
_SUPEROPERATOR_BYTES = 1 << 25

_Channel = tuple[Any, tuple[int, ...]]
"""A superoperator, or a stack of them with one for each row of angles, and its qubits.

On ``k`` qubits it is a ``4^k`` square matrix. Its index runs over one index of the density matrix and then the other,
each with the first qubit as its highest bit.
"""


def open_simulator(mixed: bool, *, noise_model: Any = None) -> Sampler:
    """``braket:sv`` or, if ``mixed``, ``braket:dm``."""
    if noise_model is None:
        return NoiselessSimulator(_MAX_MIXED_QUBITS if mixed else _MAX_PURE_QUBITS)
    if not mixed:
        raise ValueError("a noise model needs the density-matrix simulator, braket:dm")
    return NoisySimulator(noise_model)


class NoiselessSimulator(Simulator):
    """Without noise the state stays pure, so ``braket:dm`` too holds only a state vector."""

    def __init__(self, max_qubits: int) -> None:
        self.target = Target(max_qubits, _GATES)

    def states(self, template: Template, angles: Floats) -> Complexes:
        width = template.num_qubits
        # Braket works in up to five arrays of the state's size.
        size, work = 80 + 32 * len(angles) << width, f"simulating {width} qubits on {self.name}"
        numerics.require_memory(size, work, "qkern's own 'local' back end needs less")
        backwards = range(width)[::-1]  # Braket's first qubit is the highest bit
        steps = [_operation_for_row(gate.on(backwards)) for gate in template.gates()]
        return np.array([_final_state(width, (step(row) for step in steps)) for row in angles.tolist()])


class _NoisyCircuit(NamedTuple):
    width: int
    steps: list[_Channel]
    """A gate whose angle differs by row stands in place of its superoperator. Qubit 0 is the highest bit."""
    measured: tuple[int, ...]


class NoisySimulator(Sampler):
    """``braket:dm`` with noise, which follows the gates as they were written.

    Braket's density-matrix class works out each channel's superoperator again in every circuit. So the superoperators
    are worked out and fused here, for many rows at once, and Braket applies them to the density matrix as a vector.
    """

    def __init__(self, noise_model: Any) -> None:
        from qkern_braket.noise_model import NoisePlacer  # it imports the whole SDK

        self._noise = noise = NoisePlacer(noise_model, _MAX_MIXED_QUBITS)
        self.target = Target(
            _MAX_MIXED_QUBITS,
            _GATES | {"mark"},
            qubit_calibration={qubit: QubitCalibration(noise.misreadings(qubit)) for qubit in range(_MAX_MIXED_QUBITS)},
            noisy=True,
            noise_by_gate=True,
            written_gates=noise.written_gates,
            fixed_qubits=noise.named_qubits,
        )

    def identity(self) -> object:
        return self._noise.identity()

    def has_noise_on(self, instruction: str) -> bool:
        return self._noise.acts_on(instruction)

    def compile(self, template: Template, measured: tuple[int, ...]) -> _NoisyCircuit:
        used = sorted(template.circuit.used_qubits.union(measured))
        steps = []
        for action, qubits in self._noise.added_to(template.gates(), used, measured):
            if not isinstance(action, Gate):
                action = _superoperator(np.array(action.to_matrix(), complex)).sum(axis=0)
            elif action.slot is None:
                action = _gate_superoperator(action, None)
            steps.append((action, tuple(len(used) - 1 - used.index(qubit) for qubit in qubits)))
        return _NoisyCircuit(len(used), steps, tuple(map(used.index, measured)))

    def sample(self, program: _NoisyCircuit, angles: Floats, shots: int, seed: int) -> Counts:
        work, rng = f"simulating {program.width} qubits on braket:dm", np.random.default_rng(seed)
        numerics.require_memory(80 << 2 * program.width, work, "qkern's own 'emulator' and 'local' back ends need less")
        widest = max((len(qubits) for _, qubits in program.steps), default=0)
        per_row = sum(isinstance(action, Gate) for action, _ in program.steps) * 16 ** (1 + widest)
        parts = 1 + len(angles) * (per_row + (16 << program.width)) // _SUPEROPERATOR_BYTES
        tables = (_probabilities(program, batch) for batch in np.array_split(angles, min(len(angles), parts)))
        return Counts.stack([Counts.draw(numerics.marginals(table, program.measured), shots, rng) for table in tables])


class _Matrix(GateOperation):
    """Any matrix as one of Braket's operations."""

    matrix = _base_matrix = None
    gate_type = "unitary"

    def __init__(self, targets: tuple[int, ...], matrix: Complexes) -> None:
        super().__init__(targets)
        self.matrix = matrix


def _final_state(width: int, operations: Iterable[Any]) -> Any:
    simulation = StateVectorSimulation(width, shots=0, batch_size=1)
    simulation.evolve(list(operations))
    return simulation.state_vector


def _operation_for_row(gate: Gate) -> Callable[[list[float]], Any]:
    """A function from a row of angles to the simulator's operation. One with no slot is built only once."""
    make = partial(BRAKET_GATES[BRAKET_NAMES[gate.label]], gate.qubits)
    if (slot := gate.slot) is not None:
        return lambda row: make(row[slot])
    fixed = make() if gate.angle is None else make(gate.angle)
    return lambda _: fixed


def _probabilities(program: _NoisyCircuit, angles: Floats) -> Floats:
    """The diagonal of each row's density matrix."""
    width = program.width
    steps = _fused((_gate_superoperator(a, angles.T) if isinstance(a, Gate) else a, on) for a, on in program.steps)
    stacks = [np.broadcast_to(action, (len(angles), *action.shape[-2:])) for action, _ in steps]
    targets = [(*qubits, *(width + qubit for qubit in qubits)) for _, qubits in steps]
    states = (_final_state(2 * width, map(_Matrix, targets, [s[row] for s in stacks])) for row in range(len(angles)))
    return np.array([state[:: (1 << width) + 1].real.copy() for state in states])


def _gate_superoperator(gate: Gate, columns: Floats | None) -> Complexes:
    """A gate's superoperator, or a stack of them if it reads one of the ``columns`` of angles."""
    own = gate.kind.matrix(gate.value(columns))
    unitary = np.tile(np.eye(1 << len(gate.qubits), dtype=np.complex128), (*own.shape[:-2], 1, 1))
    unitary[..., -own.shape[-1] :, -own.shape[-1] :] = own
    return _superoperator(unitary)


def _superoperator(matrix: Complexes) -> Complexes:
    """``kron(M, conj(M))``, for a matrix or a stack of them."""
    size = matrix.shape[-1] ** 2
    product = matrix[..., :, None, :, None] * matrix.conj()[..., None, :, None, :]
    return product.reshape(*matrix.shape[:-2], size, size)


def _fused(channels: Iterable[_Channel]) -> list[_Channel]:
    """The same circuit, with each channel multiplied into a neighbour that acts on all of its qubits."""
    result: dict[int, _Channel] = {}
    last: dict[int, int] = {}  # for each qubit, the position of the latest channel on it
    for position, (matrix, qubits) in enumerate(channels):
        before = {last.get(qubit, -1) for qubit in qubits}
        if len(before) == 1 and (index := min(before)) >= 0:
            earlier, onto = result[index]
            result[index] = _widened(matrix, qubits, onto) @ earlier, onto
            continue
        for index in sorted(before - {-1}):
            if len(result[index][1]) == 1:
                matrix = matrix @ _widened(*result.pop(index), qubits)
        result[position] = matrix, qubits
        last.update(dict.fromkeys(qubits, position))
    return list(result.values())


def _widened(matrix: Complexes, qubits: tuple[int, ...], onto: tuple[int, ...]) -> Complexes:
    """A superoperator on ``qubits`` as one on the qubits ``onto``, which include them."""
    if qubits == onto:
        return matrix
    stack, width = matrix.shape[:-2], len(onto)
    idle = [qubit for qubit in onto if qubit not in qubits]

    def axes(some: Iterable[int]) -> list[int]:
        return [part * width + onto.index(qubit) for part in range(4) for qubit in some]

    own = matrix.reshape(*stack, *(2,) * 4 * len(qubits))
    identity = np.eye(4 ** len(idle)).reshape((2,) * 4 * len(idle))
    operands: list[Any] = [own, [..., *axes(qubits)], identity, axes(idle), [..., *axes(onto)]]
    return np.reshape(np.einsum(*operands), (*stack, 4**width, 4**width))
