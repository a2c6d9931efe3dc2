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

from qkern.backend import Simulator, Target
from qkern.ir import Gate, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics import require_memory
from qkern_braket.names import LABELS, NAMES

MAX_MIXED_QUBITS = 13
_MAX_PURE_QUBITS = 26

_Step = Callable[[Sequence[float]], Any]
"""Gives one of the simulator's operations for a row of angles."""


def _gate_step(gate: Gate) -> _Step:
    """The step that applies a gate of a template."""
    make = partial(BRAKET_GATES[NAMES[gate.label]], gate.qubits)
    if (slot := gate.slot) is not None:
        return lambda row: make(row[slot])
    fixed = make() if gate.angle is None else make(gate.angle)
    return lambda _: fixed


def _evolve(simulation: Any, steps: Sequence[_Step], row: Floats) -> Any:
    """``simulation`` after the steps."""
    angles = row.tolist()
    simulation.evolve([step(angles) for step in steps])
    return simulation


def require_room(num_qubits: int, *, mixed: bool, results: int = 0) -> None:
    """Refuse a simulation that does not fit. Braket works in up to five arrays of the state's size."""
    size = (80 << num_qubits * (2 if mixed else 1)) + (32 * results << num_qubits)
    advice = "qkern's own " + ("'emulator' and 'local' back ends need" if mixed else "'local' back end needs") + " less"
    require_memory(size, f"simulating {num_qubits} qubits on braket:{'dm' if mixed else 'sv'}", advice)


@lru_cache(maxsize=16)
def _steps(template: Template) -> list[_Step]:
    backwards = range(template.num_qubits)[::-1]  # Braket's first qubit is the highest bit
    return [_gate_step(gate.on(backwards)) for gate in template.gates()]


class StateVector(Simulator):
    """``braket:sv``."""

    target = Target(_MAX_PURE_QUBITS, LABELS)

    def states(self, template: Template, angles: Floats) -> Complexes:
        require_room(template.num_qubits, mixed=False, results=len(angles))
        start, steps = partial(StateVectorSimulation, template.num_qubits, shots=0, batch_size=1), _steps(template)
        return np.array([_evolve(start(), steps, row).state_vector for row in angles])


class DensityMatrix(Simulator):
    """``braket:dm`` with no noise, whose states are pure."""

    target = Target(MAX_MIXED_QUBITS, LABELS)

    def states(self, template: Template, angles: Floats) -> Complexes:
        require_room(template.num_qubits, mixed=True, results=len(angles))
        start, steps = partial(DensityMatrixSimulation, template.num_qubits, shots=0), _steps(template)
        return np.array([_pure_state(_evolve(start(), steps, row)) for row in angles])


def _pure_state(simulation: Any) -> Complexes:
    likeliest = simulation.probabilities.argmax()
    return np.asarray(simulation.density_matrix[:, likeliest] / np.sqrt(simulation.probabilities[likeliest]))
