"""The dense engine as a back end: its options, limits, and choice of executor."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from qkern import numerics
from qkern.backend import BackendError, Counts, MissingSDKError, Simulator, Task, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics.memory import checked_limit, gibibytes
from qkern.numerics.threads import shared
from qkern.progress import report_progress
from qkern_local.statevector.arrays import ArrayExecutor
from qkern_local.statevector.batches import Batches
from qkern_local.statevector.executor import Executor
from qkern_local.statevector.fusion import fuse
from qkern_local.statevector.gradient import overlap_gradient
from qkern_local.statevector.program import Program
from qkern_local.statevector.tree import find_tree

# NumPy runs a job of up to this many amplitudes times steps in under a millisecond, and Numba need not be loaded.
# The choice depends on the job alone, so that a call gives the same bits in every process.
_SMALL_JOB = 1 << 15
# What a step costs NumPy before it touches an amplitude, in amplitudes.
_STEP_OVERHEAD = 2000
# The states of one side are kept for the next call if the other is this many times shorter.
_LOPSIDED = 4
_KEPT_SHARE = 8
# A longer circuit is not fused just to estimate its cost.
_MOST_FUSED_UNASKED = 2000
_SAMPLED_BYTES = 1 << 26


@dataclass(frozen=True)
class _Kept:
    """The states of the long side of the last lopsided call, such as a model's support vectors."""

    template: Template
    angles: Floats
    planes: Any


class StatevectorEngine(Simulator):
    """Exact simulation with one state vector per row, and matrix products for the overlaps.

    Args:
        memory_limit: The working memory of a job in bytes, apart from its result: by default 1 GiB, which is enough
            for 24 qubits, or half of a GPU's free memory.
        precision: ``"double"``, or ``"single"`` for half the memory and time at errors of about 1e-6.
        device: ``"cpu"``, or ``"gpu"`` for CuPy's current device.
    """

    def __init__(self, *, memory_limit: int | None = None, precision: str = "double", device: str = "cpu") -> None:
        if precision not in ("double", "single"):
            raise ValueError(f"precision must be 'double' or 'single', not {precision!r}")
        if device not in ("cpu", "gpu"):
            raise ValueError(f"device must be 'cpu' or 'gpu', not {device!r}")
        self._single = precision == "single"
        self._gpu: Any
        self._gpu, default_limit = _open_gpu() if device == "gpu" else (None, numerics.MEMORY_LIMIT)
        self.memory_limit = default_limit if memory_limit is None else checked_limit(memory_limit)
        self._kept: _Kept | None = None

    def cost(self, task: Task) -> float:
        """Estimated seconds for ``rows`` states and ``entries`` overlaps; infinite if they do not fit."""
        template, rows, entries = task.template, task.rows, task.entries
        if self._needed(template) > self.memory_limit:
            return math.inf
        per_row, per_entry = _seconds(template, entries > 0)
        seconds = (rows * per_row + entries * per_entry) / (2 if self._single else 1)
        return 1.2e-4 + (seconds / 40 if self._gpu else shared(seconds))

    def states(self, template: Template, angles: Floats) -> Complexes:
        batches = self._batches(template, len(angles))
        numerics.require_memory(len(angles) * 16 << template.num_qubits, f"{len(angles):,} states", "ask for fewer")
        executor = batches.executor
        states = np.empty((len(angles), executor.size), dtype=np.complex128)
        return batches.gather(
            states, lambda rows: executor.fetch(executor.to_complex(batches.prepare(angles[rows]))), "states"
        )

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        short, long = sorted((len(left), len(left if right is None else right)))
        source = self._source(template, long)
        kept_bytes = long * (source.state_bytes + 8 * template.num_slots)
        if long < _LOPSIDED * short or kept_bytes > min(self.memory_limit, numerics.MEMORY_LIMIT) // _KEPT_SHARE:
            self._kept = None
            return numerics.tiled_overlaps(source, left, right, self.memory_limit)

        def planes(angles: Floats) -> Any:
            return self._kept_planes(template, source, angles) if len(angles) == long else source.planes(angles)

        return numerics.tiled_overlaps(replace(source, planes=planes), left, right, self.memory_limit)

    def bloch_vectors(self, template: Template, angles: Floats) -> Floats:
        batches, qubits = self._batches(template, len(angles)), tuple(range(template.num_qubits))

        def vectors(rows: slice) -> Floats:
            states = batches.prepare(angles[rows])
            found = batches.executor.couplings(states, states, qubits)
            coherence = 2 * found[..., 0, 1]
            return np.stack([coherence.real, coherence.imag, (found[..., 0, 0] - found[..., 1, 1]).real], axis=2)

        return batches.gather(np.empty((len(angles), len(qubits), 3)), vectors, "Bloch vectors")

    def overlap_gradient(self, template: Template, angles: Floats, weights: Floats) -> Floats | None:
        if np.shape(weights) != (len(angles), len(angles)):
            raise ValueError(f"weights must be a {len(angles)} x {len(angles)} matrix, not {np.shape(weights)}")
        # Training asks again and again, so loading Numba always pays.
        batches = self._batches(template, len(angles), for_overlaps=True, compiled=True)
        # It holds about twice as many states at once as a matrix does.
        return overlap_gradient(batches, angles, weights) if 2 * self._needed(template) <= self.memory_limit else None

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, measured = program
        batches, parts = self._batches(template, len(angles)), []
        executor, rng = batches.executor, np.random.default_rng(seed)
        # Rows are drawn in order from one stream, so the counts do not depend on the number of threads.
        step = max(1, min(_SAMPLED_BYTES, batches.scratch_bytes) // executor.state_bytes)
        for start in range(0, len(angles), step):
            planes = executor.fetch(batches.planes(angles[start : start + step]))
            parts.append(Counts.measure(np.einsum("rpa,rpa->ra", planes, planes), measured, shots, rng))
            report_progress("samples", start + len(planes), len(angles))
        return Counts.stack(parts)

    def _needed(self, template: Template) -> int:
        """The least memory limit for a template: two states, one to spare, and the room that tiles take."""
        copies = 4 * ArrayExecutor.spare_copies if self._gpu else 4
        return copies * (8 if self._single else 16) << template.num_qubits

    def _check_room(self, template: Template, rows: int) -> None:
        width, needed = template.num_qubits, self._needed(template)
        if needed > self.memory_limit:
            raise TooLargeError(
                f"state vectors of {width} qubits need {gibibytes(needed)} of working memory, but memory_limit is "
                f"{gibibytes(self.memory_limit)}. Use fewer qubits (fewer features, or PCA first), a map that "
                "entangles only near neighbours (the back end 'local' then runs it at any width), or a higher limit: "
                "get_backend('local', memory_limit=...)"
            )
        if not self._gpu:
            most = min(self.memory_limit, needed * max(1, rows))
            numerics.require_memory(most, f"simulating {width} qubits", "use fewer qubits or a lower memory_limit")

    def _source(self, template: Template, rows: int) -> numerics.StateSource:
        """What prepares states for overlaps."""
        width = template.num_qubits
        if not self._gpu and (tree := find_tree(template)):
            self._check_room(template, rows)
            planes = partial(tree.planes, dtype=np.float32 if self._single else np.float64)
            return numerics.StateSource(planes, width, (4 if self._single else 8) << width, self.memory_limit // 4)
        batches = self._batches(template, rows, for_overlaps=True)
        executor = batches.executor
        fetch = executor.fetch if self._gpu else None
        return numerics.StateSource(
            batches.planes, width, executor.state_bytes, batches.scratch_bytes, executor.xp, fetch
        )

    def _batches(self, template: Template, rows: int, *, for_overlaps: bool = False, compiled: bool = False) -> Batches:
        self._check_room(template, rows)
        program = fuse(template).for_overlaps if for_overlaps else fuse(template)
        small = not compiled and program.passes * ((rows << template.num_qubits) + _STEP_OVERHEAD) <= _SMALL_JOB
        if self._gpu:  # not cached, as its tables belong to the current device
            return Batches(ArrayExecutor(program, self._gpu, self._single), self.memory_limit)
        return Batches(_cpu_executor(program, small, self._single), self.memory_limit)

    def _kept_planes(self, template: Template, source: numerics.StateSource, angles: Floats) -> Any:
        kept = self._kept
        if kept is None or kept.template != template or not np.array_equal(kept.angles, angles):
            self._kept = kept = None
            self._kept = kept = _Kept(template, angles.copy(), source.planes(angles))
        return kept.planes


@lru_cache(maxsize=32)
def _cpu_executor(program: Program, small: bool, single: bool) -> Executor:
    if small:
        return ArrayExecutor(program, np, single)
    from qkern_local.statevector.compiled import CompiledExecutor

    return CompiledExecutor(program, single)


@lru_cache(maxsize=32)
def _seconds(template: Template, for_overlaps: bool) -> tuple[float, float]:
    """What one thread takes to prepare and read one state, and for one overlap."""
    size, gates = 1 << template.num_qubits, template.circuit.gate_counts().total()
    if for_overlaps and find_tree(template):
        preparing, real = 3e-9 * size, True
    elif gates > _MOST_FUSED_UNASKED:
        preparing, real = gates * (2e-8 + 4e-11 * size), False
    else:
        program = fuse(template).for_overlaps if for_overlaps else fuse(template)
        preparing, real = program.seconds, program.real
    reading = 2.5e-9 if for_overlaps else 3e-10 * template.num_qubits
    return preparing + reading * size, 5e-9 + (5e-11 if real else 1.4e-10) * size


def _open_gpu() -> tuple[Any, int]:
    """CuPy's array API namespace, and half of the free memory of its current device."""
    if find_spec("cupy") is None:
        raise MissingSDKError('device="gpu" needs cupy: pip install "qkern[gpu]"')
    try:
        free, _ = import_module("cupy").cuda.runtime.memGetInfo()
    except (ImportError, RuntimeError) as error:
        raise BackendError(f'device="gpu" found no working CUDA device: {error}') from error
    return import_module("array_api_compat.cupy"), free // 2
