"""The executor for the CPU: Numba kernels on states whose real and imaginary parts lie apart."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.measure import y_phases
from qkern.numerics.memory import CACHE_LINE, aligned
from qkern.numerics.threads import map_tasks, run_tasks, slices, threads_for
from qkern.numerics.trigonometry import turns
from qkern_local.statevector import kernels
from qkern_local.statevector.coefficients import Coefficients
from qkern_local.statevector.executor import SECONDS_PER_AMPLITUDE, Executor
from qkern_local.statevector.instructions import Instructions, pauli_instructions, split_controls
from qkern_local.statevector.passes import passes
from qkern_local.statevector.steps import DEEP_FORM_QUBITS, FusedCircuit, Operator, Step, unrolled
from qkern_local.statevector.unit_diagonal import UnitDiagonalForm

# Rows that lie a power of two apart map to the same cache sets, so long ones are padded.
_PADDED_FROM = 512
# A state is worked on in tiles of this many qubits, which fit the second-level cache.
_TILE_QUBITS = 16
# A tile is read from memory in contiguous runs of at least this many qubits.
_RUN_QUBITS = 4
# Observables are measured on this many qubits' amplitudes at a time, so that several such parts fit that cache.
_MEASURED_QUBITS = 13
_MOST_SPANS = 64
# The unit-diagonal form makes the last gate on each qubit dearer, which a shallow circuit does not win back.
_FEWEST_TABLES_SAVED = 4

_Span: TypeAlias = tuple[int, int, int]
_Result = TypeVar("_Result")


class _Stage(NamedTuple):
    """Instructions for every tile of the qubits in a mask."""

    tile: int
    instructions: Instructions


class CompiledExecutor(Executor):
    """Runs the circuit in compiled code. A small state takes one call, and threads share the tiles of a large one."""

    batch_bytes = 4 << 20
    spare_copies = 0
    threaded = True

    def __init__(self, fused: FusedCircuit, single: bool) -> None:
        super().__init__(fused, single)
        self._lane_qubits = 4 if single else 3
        self._width = max(fused.num_qubits, self._lane_qubits)
        form = UnitDiagonalForm(fused) if self._width >= DEEP_FORM_QUBITS else None
        self._form = form if form and form.tables_saved >= _FEWEST_TABLES_SAVED else None

    def empty_planes(self, rows: int) -> Floats:
        return self._buffers(rows, 1 << self._width)

    def fill(self, planes: Any, coefficients: Coefficients) -> None:
        self._run(None, planes, self.bind(self._form.convert(coefficients) if self._form else coefficients))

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

    def apply(self, step: Operator, states: Floats, bound: Any) -> Floats:
        self._run(step, states, bound)
        return states

    def couplings(self, bras: Floats, kets: Floats, qubits: tuple[int, ...], controls: int = 0) -> Complexes:
        def couple(span: _Span) -> Complexes:
            found = np.zeros((len(kets), len(qubits), 2, 2), dtype=complex)
            kernels.couple(bras, kets, span, *selection, found)
            return found

        selection = np.array(qubits), *split_controls(controls, self._lane_qubits)
        return reduce(np.add, self._map_spans(couple, len(kets) * len(qubits)))

    def expectations(self, states: Floats, masks: Ints) -> Floats:
        def measure(span: _Span) -> Complexes:
            found = np.zeros((len(states), len(masks)), dtype=complex)
            kernels.measure_paulis(states, span, paulis, found)
            return found

        paulis = pauli_instructions(masks)
        return np.asarray((reduce(np.add, self._map_spans(measure, len(states) * len(masks))) * y_phases(masks)).real)

    def apply_pauli_sum(self, states: Floats, masks: Ints, weights: Floats) -> Floats:
        total = self.empty_planes(len(states))
        factors, paulis = (weights * y_phases(masks)).astype(self.complex, order="C"), pauli_instructions(masks)
        self._map_spans(lambda span: kernels.add_paulis(states, span, paulis, factors, total), factors.size)
        return total

    def quantiles(self, states: Floats, fractions: Floats) -> Ints:
        found = np.empty(fractions.shape, dtype=np.int64)
        kernels.quantiles(states, self._width, fractions, found)
        return found

    def _phase_slopes(self, bras: Floats, kets: Floats, span: slice) -> Floats:
        slopes = bras[:, 1, span] * kets[:, 0, span]
        slopes -= bras[:, 0, span] * kets[:, 1, span]
        return slopes

    def _stages(self, steps: Sequence[Step]) -> list[_Stage]:
        terms = len(self.table.varying_phases)
        encode = partial(Instructions, lane_qubits=self._lane_qubits, first_controlled=terms)
        if self._width <= _TILE_QUBITS:
            return [_Stage((1 << self._width) - 1, encode(self._width, steps))]
        stage = cache(lambda each: _Stage(each.tile, encode(_TILE_QUBITS, each.steps)))
        return list(map(stage, unrolled(list(passes(steps, self._width, _TILE_QUBITS, _RUN_QUBITS)))))

    def _run(self, step: Operator | None, planes: Floats, bound: Any) -> None:
        """Run one step, or the whole circuit."""
        whole = self._form.steps if self._form else self.fused.all_steps
        stages = self._table(step, lambda: self._stages([step] if step else whole))
        width = min(self._width, _TILE_QUBITS)
        count = 1 << (self._width - width)

        def run_tiles(stage: _Stage, tiles: slice) -> None:
            code, data, bits = stage.instructions.code, stage.instructions.data, stage.instructions.bits
            table, block = self._buffers(2, 1 << bits)
            buffer = self._buffers(1, 1 << width)[0] if stage.tile >> width else block
            work = table, block, np.zeros(len(code), dtype=np.int64), bits
            kernels.run(planes, (stage.tile, width, tiles.start, tiles.stop), code, data, *bound, buffer, work)

        threads = min(count, threads_for(len(planes) * self.size * 4 * SECONDS_PER_AMPLITUDE))
        shares = slices(count, count if threads == 1 else count // (8 * threads))
        for stage in stages:
            run_tasks(partial(run_tiles, stage), shares, threads)

    def _map_spans(self, work: Callable[[_Span], _Result], passes: int) -> list[_Result]:
        """What ``work`` returns for each of some spans that cover the amplitudes, on as many threads as it is worth."""
        size, threads = 1 << self._width, threads_for(passes * self.size * SECONDS_PER_AMPLITUDE)
        step = min(size, 1 << _MEASURED_QUBITS)
        # The spans follow from the size alone, so that sums are rounded alike on any number of threads.
        spans = [(part.start, part.stop, step) for part in slices(size, max(step, size // _MOST_SPANS))]
        return map_tasks(work, spans, threads)

    def _buffers(self, count: int, length: int) -> Floats:
        """``count`` buffers that start on a cache line."""
        padding = CACHE_LINE // np.dtype(self.real).itemsize if length >= _PADDED_FROM else 0
        return aligned(count, 2, length + padding, dtype=self.real)
