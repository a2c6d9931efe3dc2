"""The dense engine."""

import math

import numpy as np

from qkern.backend import Simulator, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Complexes, Floats


class StatevectorEngine(Simulator):
    """Exact simulation with one state vector per row."""

    def __init__(self, *, memory_limit: int = 1 << 30, precision: str = "double", device: str = "cpu") -> None:
        self.memory_limit = memory_limit

    def cost(self, template: Template, rows: int, entries: int) -> float:
        if 64 << template.num_qubits > self.memory_limit:
            return math.inf
        gates = template.circuit.gate_counts().total()
        return float((rows * gates * 1e-10 + entries * 6e-11) * 2**template.num_qubits)

    def states(self, template: Template, angles: Floats) -> Complexes:
        rows, width = len(angles), template.num_qubits
        if 64 << width > self.memory_limit:
            raise TooLargeError(f"state vectors of {width} qubits do not fit in memory_limit")
        states = np.zeros((rows, 1 << width), dtype=complex)
        states[:, 0] = 1
        tensor = states.reshape(rows, *(2,) * width)
        for gate in template.gates():
            moved = np.moveaxis(tensor, [width - qubit for qubit in gate.qubits], range(1, len(gate.qubits) + 1))
            part = moved[(slice(None), *(1,) * len(gate.controls))]
            matrix = gate.kind.matrix(gate.value(angles.T))
            part[...] = (matrix @ part.reshape(rows, matrix.shape[-1], -1)).reshape(part.shape)
        return states
