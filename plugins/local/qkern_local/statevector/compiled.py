"""The executor for the CPU: Numba kernels on states whose real and imaginary parts lie apart."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.measure import y_phases
from qkern.numerics.memory import CACHE_LINE, aligned
from qkern.numerics.threads import run_tasks, threads_for
from qkern.numerics.trigonometry import turns
from qkern_local.statevector import kernels
from qkern_local.statevector.coefficients import Coefficients
from qkern_local.statevector.executor import Executor
from qkern_local.statevector.instructions import (
    BLOCK_QUBITS,
    LANE_QUBITS,
    PERMUTE,
    Instructions,
    pauli_instructions,
    split_controls,
)
from qkern_local.statevector.steps import FusedCircuit, Layer, Permutation, Phases, Step

# Rows that lie a power of two apart map to the same cache sets, so long ones are padded.
_PADDED_FROM = 512
# From this width, a pass over one state takes long enough to start threads for it.
_SHARED_QUBITS = 21


class CompiledExecutor(Executor):
    """Takes each row through the whole circuit in one call, a cache-sized block at a time."""

    batch_bytes = 4 << 20
    threaded = True

    def __init__(self, fused: FusedCircuit, single: bool) -> None:
        super().__init__(fused, np, single)
        self._width = max(fused.num_qubits, LANE_QUBITS)
        self._steps: dict[Step, Instructions] = {}
        self.spare_copies = int(self._whole.permutes)

    def empty_planes(self, rows: int) -> Floats:
        return self._buffers(rows, 1 << self._width)

    def fill(self, planes: Any, coefficients: Coefficients, alone: bool = False) -> None:
        matrices, factors = self.bind(coefficients)
        threads = threads_for(self.fused.seconds) if alone and self._width >= _SHARED_QUBITS else 1
        if threads == 1:
            self._run(self._whole, planes, (matrices, factors))
            return
        for row in range(len(planes)):
            self._share(planes[row : row + 1], (matrices[row : row + 1], factors[row : row + 1]), threads)

    def prepare(self, coefficients: Coefficients) -> Floats:
        planes = self.empty_planes(len(coefficients.phases))
        self.fill(planes, coefficients)
        return planes

    def from_complex(self, amplitudes: Complexes) -> Floats:
        planes = self.empty_planes(len(amplitudes))
        planes[:, 0, : self.size], planes[:, 1, : self.size] = amplitudes.real, amplitudes.imag
        planes[:, :, self.size :] = 0
        return planes

    def to_complex(self, states: Floats) -> Complexes:
        amplitudes = np.empty((len(states), self.size), dtype=self.complex)
        amplitudes.real, amplitudes.imag = states[:, 0, : self.size], states[:, 1, : self.size]
        return amplitudes

    def bind(self, coefficients: Coefficients, inverted: bool = False) -> tuple[Complexes, Complexes]:
        rows, chains = coefficients.matrices.shape[:2]
        matrices = np.empty((rows, 1 + chains, 2, 2), dtype=self.complex)
        matrices[:, 0], matrices[:, 1:] = ((1, 0), (0, 1)), coefficients.matrices
        factors = turns(coefficients.phases / 2).astype(self.complex, copy=False)
        return matrices.reshape(rows, 4 * (1 + chains)), factors

    def apply(self, step: Layer | Phases | Permutation, states: Floats, bound: Any) -> Floats:
        if step not in self._steps:
            self._steps[step] = Instructions(self._width, (), [step], self.fused.table.real_matrices)
        self._run(self._steps[step], states, bound)
        return states

    def couplings(self, bras: Floats, kets: Floats, qubits: tuple[int, ...], controls: int = 0) -> Complexes:
        found = np.zeros((len(kets), len(qubits), 2, 2), dtype=self.complex)
        kernels.couple(bras, kets, self._width, np.array(qubits), *split_controls(controls), found)
        return found

    def expectations(self, states: Floats, masks: Ints) -> Floats:
        found = np.zeros((len(states), len(masks)), dtype=self.complex)
        kernels.measure_paulis(states, self._width, pauli_instructions(masks), found)
        return np.asarray((found * y_phases(masks)).real)

    def apply_pauli_sum(self, states: Floats, masks: Ints, weights: Floats) -> Floats:
        total = self.empty_planes(len(states))
        total[:] = 0
        factors = (weights * y_phases(masks)).astype(self.complex, order="C")
        kernels.add_paulis(states, self._width, pauli_instructions(masks), factors, total)
        return total

    def quantiles(self, states: Floats, fractions: Floats) -> Ints:
        found = np.empty(fractions.shape, dtype=np.int64)
        kernels.quantiles(states, self._width, fractions, found)
        return found

    def phase_slopes(self, bras: Floats, kets: Floats) -> Floats:
        slopes = bras[:, 1, : self.size] * kets[:, 0, : self.size]
        slopes -= bras[:, 0, : self.size] * kets[:, 1, : self.size]
        return slopes

    @cached_property
    def _whole(self) -> Instructions:
        return Instructions(self._width, self.fused.start, self.fused.steps, self.fused.table.real_matrices)

    def _run(self, instructions: Instructions, planes: Floats, bound: Any) -> None:
        spare = self.empty_planes(1) if instructions.permutes else planes
        self._call(instructions, planes, spare, bound, (0, len(instructions.code), 0, 1))

    def _share(self, home: Floats, bound: Any, threads: int) -> None:
        """Prepare one state with all threads, which meet after each stage."""
        instructions = self._whole
        state, spare = home, self.empty_planes(1) if instructions.permutes else home
        for at in instructions.stages():
            parts = [(at, at + 1, share, threads) for share in range(threads)]
            run_tasks(partial(self._call, instructions, state, spare, bound), parts, threads)
            if instructions.code[at, 0] == PERMUTE:
                state, spare = spare, state
        if state is not home:
            home[:] = state

    def _call(self, instructions: Instructions, planes: Floats, spare: Floats, bound: Any, part: Any) -> None:
        table, tile = self._buffers(2, 1 << min(self._width, BLOCK_QUBITS))
        work = spare[0], table, tile, np.zeros(len(instructions.code), dtype=np.int64)
        kernels.run(planes, self._width, instructions.code, instructions.data, *bound, work, part)

    def _buffers(self, count: int, length: int) -> Floats:
        """``count`` buffers that start on a cache line."""
        padding = CACHE_LINE // np.dtype(self.real).itemsize if length >= _PADDED_FROM else 0
        return aligned(count, 2, length + padding, dtype=self.real)
