"""Braket's density-matrix simulator under a ``NoiseModel``."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from braket import circuits
from braket.circuits.measure import Measure
from braket.circuits.noise_model import CriteriaKeyResult, MeasureCriteria, NoiseModel, ObservableCriteria
from braket.default_simulator import DensityMatrixSimulation
from braket.default_simulator.noise_operations import Kraus

from qkern import numerics
from qkern.backend import Counts, QubitCalibration, Sampler, Target
from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern_braket.local import MAX_MIXED_QUBITS, Step, evolve, gate_step
from qkern_braket.names import LABELS
from qkern_braket.writing import write_circuit


@dataclass(frozen=True)
class _Program:
    width: int
    steps: list[Step]
    measured: tuple[int, ...]


class NoisySimulator(Sampler):
    """``braket:dm`` with noise, applied to the gates of the compiled circuit."""

    def __init__(self, noise_model: Any) -> None:
        if not isinstance(noise_model, NoiseModel):
            raise TypeError(f"noise_model must be a Braket NoiseModel, not a {type(noise_model).__name__}")
        if any(getattr(p, "expression", None) for i in noise_model.instructions for p in _parameters(i.noise)):
            raise ValueError("the noise model has free parameters; bind them first")
        self._model = deepcopy(noise_model)
        calibration = {qubit: QubitCalibration(self._misreadings(qubit)) for qubit in range(MAX_MIXED_QUBITS)}
        self.target = Target(MAX_MIXED_QUBITS, LABELS, qubit_calibration=calibration, noisy=True)

    def identity(self) -> object:
        # Criteria hold sets, whose order differs between processes.
        return [
            [
                [str(matrix.tolist()) for matrix in item.noise.to_matrix()],
                type(item.criteria).__name__,
                [_listed(item.criteria.get_keys(key)) for key in item.criteria.applicable_key_types()],
            ]
            for item in self._model.instructions
        ]

    def compile(self, template: Template, measured: tuple[int, ...]) -> _Program:
        used = sorted({qubit for gate in template.gates() for qubit in gate.qubits}.union(measured))
        places = [0] * template.num_qubits
        for place, qubit in enumerate(used):
            places[qubit] = len(used) - 1 - place  # Braket's first qubit is the highest bit

        def channel(noise: Any, qubits: Any) -> Step:
            made = Kraus([places[qubit] for qubit in qubits], noise.to_matrix())
            return lambda _: made

        # The model adds its channels to a Braket circuit, which keeps the order of the gates on each qubit.
        waiting = {qubit: iter([gate for gate in template.gates() if gate.qubits[0] == qubit]) for qubit in used}
        steps = []
        for instruction in self._model.apply(write_circuit(template.circuit)).instructions:
            if not set(instruction.target) <= set(used) or instruction.operator.name == "I":
                continue
            if isinstance(instruction.operator, circuits.Noise):
                steps.append(channel(instruction.operator, instruction.target))
            else:
                steps.append(gate_step(next(waiting[int(instruction.target[0])]).on(places)))
        steps += [channel(noise, [qubit]) for qubit in measured for noise in self._readout_noise(qubit)]
        return _Program(len(used), steps, tuple(used.index(qubit) for qubit in measured))

    def sample(self, program: _Program, angles: Floats, shots: int, seed: int) -> Counts:
        rng = np.random.default_rng(seed)
        parts = []
        for batch in numerics.batches(angles, program.width):
            runs = (evolve(DensityMatrixSimulation(program.width, shots=0), program.steps, row) for row in batch)
            magnitudes = np.sqrt([run.probabilities for run in runs], dtype=np.complex128)
            parts.append(Counts.draw(numerics.probabilities(magnitudes, program.measured), shots, rng))
        return Counts.stack(parts)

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


def _parameters(noise: Any) -> Any:
    return getattr(noise, "parameters", ())


def _listed(keys: Any) -> list[str]:
    return ["all"] if keys is CriteriaKeyResult.ALL else sorted(map(str, keys))
