"""Pauli strings sorted for measurement on dense states."""

from functools import lru_cache
from typing import Any

import numpy as np

from qkern.ir import Pauli
from qkern.ir.arrays import Floats
from qkern.numerics.measure import pauli_masks
from qkern_local.statevector.executor import Executor


class Observables:
    """One pass over a state gives X, Y and Z on a qubit. Each longer string takes a pass of its own."""

    def __init__(self, paulis: tuple[Pauli, ...]) -> None:
        self.masks = pauli_masks(paulis)
        self._is_single = np.array([len(pauli.qubits) == 1 for pauli in paulis], dtype=bool)
        singles = [pauli for pauli in paulis if len(pauli.qubits) == 1]
        self._qubits = tuple(sorted({pauli.qubits[0] for pauli in singles}))
        self._components = [3 * self._qubits.index(p.qubits[0]) + "XYZ".index(p.letters) for p in singles]
        self.passes = len(self._qubits) + len(paulis) - len(singles)

    def measure(self, executor: Executor, states: Any) -> Floats:
        """The expectations, of shape ``(rows, paulis)``."""
        result = np.empty((states.shape[0], len(self.masks)))
        if self._qubits:
            found = executor.couplings(states, states, self._qubits)
            coherence = 2 * found[..., 0, 1]
            vectors = np.stack([coherence.real, coherence.imag, (found[..., 0, 0] - found[..., 1, 1]).real], axis=2)
            result[:, self._is_single] = vectors.reshape(len(result), -1)[:, self._components]
        if not self._is_single.all():
            result[:, ~self._is_single] = executor.expectations(states, self.masks[~self._is_single])
        return result


observables = lru_cache(maxsize=32)(Observables)
