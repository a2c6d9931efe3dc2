"""Gates and their noise as Pauli transfer matrices. The first qubit is the leftmost factor; the order is I, X, Y, Z."""

import math
from functools import cache, reduce
from itertools import product

import numpy as np

from qkern.backend import EdgeCalibration, QubitCalibration, Target
from qkern.ir import GATES, Gate
from qkern.ir.arrays import Complexes, Floats

_VIRTUAL = ("rz", "p", "z", "s", "sdg", "t", "tdg")  # frame changes, which take no time and add no error


@cache
def _paulis(width: int) -> Complexes:
    single = [np.eye(2), *(GATES[name].matrix() for name in "xyz")]
    return np.array([reduce(np.kron, factors) for factors in product(single, repeat=width)])


def _transfer(name: str, controls: int, angle: float | None) -> Floats:
    matrix = GATES[name].matrix(angle)
    unitary = np.eye(len(matrix) << controls, dtype=complex)
    unitary[-len(matrix) :, -len(matrix) :] = matrix
    paulis = _paulis(len(unitary).bit_length() - 1)
    return np.asarray(np.einsum("iab,jba->ij", paulis, unitary @ paulis @ unitary.conj().T).real / len(unitary))


@cache
def harmonics(name: str, controls: int) -> Floats | None:
    """``[A, B, C]`` such that a rotation by ``t`` is ``A + B cos t + C sin t``, or ``None`` if there are none."""
    zero, quarter, half, probe = (_transfer(name, controls, t) for t in (0, math.pi / 2, math.pi, 1))
    parts = np.array([(zero + half) / 2, (zero - half) / 2, quarter - (zero + half) / 2])
    return parts if np.allclose(np.tensordot([1, math.cos(1), math.sin(1)], parts, 1), probe) else None


def noisy_gate(gate: Gate, target: Target) -> Floats:
    """The gate and then its noise: ``[A]`` for a fixed gate, ``[A, B, C]`` for one that reads a slot."""
    controls = len(gate.controls)
    ideal = (
        harmonics(gate.name, controls)
        if gate.slot is not None
        else _transfer(gate.name, controls, gate.value(()))[None]
    )
    if ideal is None:
        raise ValueError(f"the emulator has no {gate.label} gate")
    if gate.label in _VIRTUAL:
        return ideal
    qubits = tuple(target.qubit_calibration.get(qubit, QubitCalibration()) for qubit in gate.qubits)
    edge = (gate.qubits[0], gate.qubits[-1])
    figures = qubits[0] if len(qubits) == 1 else target.edge_calibration.get(edge, EdgeCalibration())
    return _noise(qubits, figures.gate_error, figures.gate_time) @ ideal


def _noise(qubits: tuple[QubitCalibration, ...], error: float, seconds: float) -> Floats:
    """Depolarising, then relaxation. The first makes up whatever part of the gate's error the second leaves."""
    relaxation: Floats = reduce(np.kron, [_relaxation(qubit, seconds) for qubit in qubits])
    size = 2 ** len(qubits)
    fidelity = (np.trace(relaxation) / size + 1) / (size + 1)
    unexplained = min(error, size / (size + 1)) - (1 - fidelity)
    strength = min(size * unexplained / (size * fidelity - 1), size**2 / (size**2 - 1)) if unexplained > 0 else 0.0
    return np.asarray(relaxation * np.array([1, *[1 - strength] * (size**2 - 1)]))


def _relaxation(qubit: QubitCalibration, seconds: float) -> Floats:
    t1 = qubit.t1 or math.inf
    population, coherence = math.exp(-seconds / t1), math.exp(-seconds / min(qubit.t2 or math.inf, 2 * t1))
    matrix = np.diag([1, coherence, coherence, population])
    matrix[3, 0] = 1 - population
    return matrix


def readout(qubit: QubitCalibration) -> Floats:
    """The chances of reading 0 and 1, as rows, from a qubit's I and Z components."""
    false_one, false_zero = qubit.readout
    misread = np.array([[1 - false_one, false_zero], [false_one, 1 - false_zero]])
    return np.asarray(misread @ np.array([[0.5, 0.5], [0.5, -0.5]]))
