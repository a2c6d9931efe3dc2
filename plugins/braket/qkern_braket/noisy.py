"""Braket's simulator under a ``NoiseModel``.

Its density-matrix class works out each channel's superoperator again in every circuit. So the superoperators are
worked out and fused here, for many rows at once, and Braket applies them to the density matrix as a vector.
"""

import hashlib
from collections import defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
from braket import circuits
from braket.circuits.measure import Measure
from braket.circuits.noise_model import CriteriaKeyResult, MeasureCriteria, NoiseModel, ObservableCriteria
from braket.default_simulator import StateVectorSimulation
from braket.default_simulator.operation import GateOperation

from qkern import numerics
from qkern.backend import Counts, QubitCalibration, Sampler, Target
from qkern.ir import GATES, Circuit, Gate, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.superoperators import Step, fused, superoperator
from qkern_braket.local import MAX_MIXED_QUBITS, require_room
from qkern_braket.names import LABELS
from qkern_braket.writing import write_circuit

_SUPEROPERATOR_BYTES = 1 << 25


@dataclass(frozen=True)
class _NoisyCircuit:
    """Each step is a superoperator, or a gate whose angle differs by row. Qubit 0 is the highest bit."""

    width: int
    steps: list[Step]
    measured: tuple[int, ...]


class _Channel(GateOperation):
    """A superoperator, on the row and column indices of a flattened density matrix."""

    matrix = _base_matrix = None
    gate_type = "unitary"

    def __init__(self, targets: tuple[int, ...], matrix: Complexes) -> None:
        super().__init__(targets)
        self.matrix = matrix


class NoisySimulator(Sampler):
    """``braket:dm`` with noise, which follows the gates as they were written."""

    def __init__(self, noise_model: Any) -> None:
        if not isinstance(noise_model, NoiseModel):
            raise TypeError(f"noise_model must be a Braket NoiseModel, not a {type(noise_model).__name__}")
        if any(getattr(p, "expression", None) for i in noise_model.instructions for p in _parameters(i.noise)):
            raise ValueError("the noise model has free parameters; bind them first")
        self._model = deepcopy(noise_model)
        calibration = {qubit: QubitCalibration(self._misreadings(qubit)) for qubit in range(MAX_MIXED_QUBITS)}
        self.target = Target(MAX_MIXED_QUBITS, LABELS, qubit_calibration=calibration, noisy=True, noise_by_gate=True)

    def identity(self) -> object:
        # Criteria hold sets, whose order differs between processes.
        instructions = [
            [
                [str(matrix.tolist()) for matrix in item.noise.to_matrix()],
                type(item.criteria).__name__,
                [_listed(item.criteria.get_keys(key)) for key in item.criteria.applicable_key_types()],
                *([] if type(item.criteria).__module__.startswith("braket.") else [_matches(item.criteria)]),
            ]
            for item in self._model.instructions
        ]
        # Version 0.1 left out some of a model's noise, so its counts must not match.
        return [*instructions, "noise version 2"]

    def compile(self, template: Template, measured: tuple[int, ...]) -> _NoisyCircuit:
        used = sorted({qubit for gate in template.gates() for qubit in gate.qubits}.union(measured))
        places = {qubit: len(used) - 1 - place for place, qubit in enumerate(used)}

        def channel(noise: Any, qubits: Any) -> Step:
            kraus = np.array(noise.to_matrix(), dtype=np.complex128)
            return Step(superoperator(kraus).sum(axis=0), tuple(places[qubit] for qubit in qubits))

        # The model adds its channels to a Braket circuit, which keeps the order of the gates on each qubit.
        waiting: defaultdict[int, deque[Gate]] = defaultdict(deque)
        for gate in template.gates():
            waiting[gate.qubits[0]].append(gate)
        steps = []
        for instruction in self._model.apply(write_circuit(template.circuit)).instructions:
            if not set(instruction.target) <= set(used) or instruction.operator.name == "I":
                continue
            if isinstance(instruction.operator, circuits.Noise):
                steps.append(channel(instruction.operator, instruction.target))
            else:
                gate = waiting[int(instruction.target[0])].popleft()
                action = gate if gate.slot is not None else _gate_channel(gate, None)
                steps.append(Step(action, tuple(places[qubit] for qubit in gate.qubits)))
        steps += [channel(noise, [qubit]) for qubit in measured for noise in self._readout_noise(qubit)]
        return _NoisyCircuit(len(used), fused(steps), tuple(used.index(qubit) for qubit in measured))

    def sample(self, program: _NoisyCircuit, angles: Floats, shots: int, seed: int) -> Counts:
        require_room(program.width, mixed=True)
        rng = np.random.default_rng(seed)
        per_row = sum(16 ** (1 + len(step.qubits)) for step in program.steps) + (16 << program.width)
        batches = np.array_split(angles, min(len(angles), 1 + len(angles) * per_row // _SUPEROPERATOR_BYTES))
        tables = (numerics.marginals(_probabilities(program, batch), program.measured) for batch in batches)
        return Counts.stack([Counts.draw(table, shots, rng) for table in tables])

    def _readout_noise(self, qubit: int) -> list[Any]:
        """Noise on measuring a qubit or, failing that, on observing its Z. A model with both means them as one."""
        items = self._model.get_instructions_by_type().readout_noise
        measure = circuits.Instruction(Measure(), qubit)
        observe = circuits.ResultType.Sample(circuits.Observable.Z(), qubit)
        return [
            i.noise
            for i in items
            if isinstance(i.criteria, MeasureCriteria) and i.criteria.instruction_matches(measure)
        ] or [
            i.noise
            for i in items
            if isinstance(i.criteria, ObservableCriteria) and i.criteria.result_type_matches(observe)
        ]

    def _misreadings(self, qubit: int) -> tuple[float, float]:
        chances = np.eye(2)
        for noise in self._readout_noise(qubit):
            chances = (np.abs(noise.to_matrix()) ** 2).sum(axis=0) @ chances
        return float(chances[1, 0]), float(chances[0, 1])


def _gate_channel(gate: Gate, columns: Floats | None) -> Complexes:
    """A gate's superoperator, or a stack of them if it reads one of the ``columns`` of angles."""
    own = gate.kind.matrix(gate.value(columns))
    unitary = np.tile(np.eye(1 << len(gate.qubits), dtype=np.complex128), (*own.shape[:-2], 1, 1))
    unitary[..., -own.shape[-1] :, -own.shape[-1] :] = own
    return superoperator(unitary)


def _probabilities(program: _NoisyCircuit, angles: Floats) -> Floats:
    """The diagonal of each row's density matrix."""
    width = program.width
    steps = fused([s if s.is_channel else Step(_gate_channel(s.action, angles.T), s.qubits) for s in program.steps])
    stacks = [np.broadcast_to(step.action, (len(angles), *step.action.shape[-2:])) for step in steps]
    targets = [(*step.qubits, *(width + qubit for qubit in step.qubits)) for step in steps]
    return np.array([_diagonal(width, targets, [stack[row] for stack in stacks]) for row in range(len(angles))])


def _diagonal(width: int, targets: list[tuple[int, ...]], matrices: list[Complexes]) -> Floats:
    simulation = StateVectorSimulation(2 * width, shots=0, batch_size=1)
    simulation.evolve(list(map(_Channel, targets, matrices)))
    return np.array(simulation.state_vector[:: (1 << width) + 1].real)


def _matches(criteria: Any) -> str:
    """A hash of the instructions that a user's own kind of criteria picks out, which its keys need not describe."""
    kinds = [(name, controls) for name in GATES for controls in (0, 1) if "c" * controls + name in LABELS]
    gates = [
        Gate(name, qubits[controls:], 1.0 if GATES[name].is_rotation else None, qubits[:controls])
        for name, controls in kinds
        if controls + GATES[name].arity < 3
        for qubits in permutations(range(MAX_MIXED_QUBITS), controls + GATES[name].arity)
    ]
    probes = [*write_circuit(Circuit(MAX_MIXED_QUBITS, gates)).instructions]
    probes += [circuits.Instruction(Measure(), qubit) for qubit in range(MAX_MIXED_QUBITS)]
    matches = getattr(criteria, "instruction_matches", lambda _: False)
    return hashlib.sha256(bytes(bool(matches(probe)) for probe in probes)).hexdigest()


def _parameters(noise: Any) -> Any:
    return getattr(noise, "parameters", ())


def _listed(keys: Any) -> list[str]:
    return ["all"] if keys is CriteriaKeyResult.ALL else sorted(map(str, keys))
