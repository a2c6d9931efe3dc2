"""Braket's local simulators.

Operations go straight to the simulation classes behind ``LocalSimulator``, which would print and parse each circuit
as OpenQASM first. They cannot be seeded, so shots are drawn here from their exact probabilities.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from braket.default_simulator import DensityMatrixSimulation, StateVectorSimulation
from braket.default_simulator.gate_operations import BRAKET_GATES

from qkern.backend import Backend, Simulator, Target
from qkern.ir import Gate, Template
from qkern.ir.arrays import Complexes, Floats
from qkern_braket.names import LABELS, NAMES

MAX_MIXED_QUBITS = 13
_MAX_PURE_QUBITS = 26

Step = Callable[[Sequence[float]], Any]
"""Gives one of the simulator's operations for a row of angles."""


def open_simulator(mixed: bool, *, noise_model: Any = None) -> Backend:
    """The state-vector or density-matrix simulator; the second may have a Braket ``NoiseModel``."""
    if noise_model is None:
        return DensityMatrix() if mixed else StateVector()
    if not mixed:
        raise ValueError("a noise model needs the density-matrix simulator, braket:dm")
    from qkern_braket.noisy import NoisySimulator

    return NoisySimulator(noise_model)


def gate_step(gate: Gate) -> Step:
    """The step that applies a gate of a template."""
    make = partial(BRAKET_GATES[NAMES[gate.label]], gate.qubits)
    if (slot := gate.slot) is not None:
        return lambda row: make(row[slot])
    fixed = make() if gate.angle is None else make(gate.angle)
    return lambda _: fixed


def evolve(simulation: Any, steps: Sequence[Step], row: Floats) -> Any:
    """``simulation`` after the steps."""
    angles = row.tolist()
    simulation.evolve([step(angles) for step in steps])
    return simulation


@lru_cache(maxsize=16)
def _steps(template: Template) -> list[Step]:
    backwards = range(template.num_qubits)[::-1]  # Braket's first qubit is the highest bit
    return [gate_step(gate.on(backwards)) for gate in template.gates()]


class StateVector(Simulator):
    """``braket:sv``."""

    target = Target(_MAX_PURE_QUBITS, LABELS)

    def states(self, template: Template, angles: Floats) -> Complexes:
        start, steps = partial(StateVectorSimulation, template.num_qubits, shots=0, batch_size=1), _steps(template)
        return np.array([evolve(start(), steps, row).state_vector for row in angles])


class DensityMatrix(Simulator):
    """``braket:dm`` with no noise, whose states are pure."""

    target = Target(MAX_MIXED_QUBITS, LABELS)

    def states(self, template: Template, angles: Floats) -> Complexes:
        start, steps = partial(DensityMatrixSimulation, template.num_qubits, shots=0), _steps(template)
        return np.array([_pure_state(evolve(start(), steps, row)) for row in angles])


def _pure_state(simulation: Any) -> Complexes:
    likeliest = simulation.probabilities.argmax()
    return np.asarray(simulation.density_matrix[:, likeliest] / np.sqrt(simulation.probabilities[likeliest]))
