"""The back end ``local:lightcone``."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import takewhile

import numpy as np

from qkern.backend import Simulator, Task, TooLargeError
from qkern.backend.simulator import check_weights
from qkern.ir import Circuit, Pauli, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics import require_memory
from qkern.numerics.memory import gibibytes
from qkern.numerics.threads import run_rows, shared, threads_for
from qkern.progress import report_progress
from qkern_local import gpu
from qkern_local.lightcone.schedule import ENTRY_BYTES, Batch, Room, Schedule
from qkern_local.statevector import StatevectorEngine

_MOST_GATES = 200_000
_LANES = 8
# The GPU's kernel counts the places of a network in 32 bits.
_MOST_NETWORK_BYTES = 1 << 34
# Short batches keep their values in the cache and the threads evenly loaded, and let an interrupt through.
_BATCH_BYTES = 1 << 24
_BATCH_SECONDS = 0.05
# With fewer blocks of rows than this for each thread, the threads share the cones of each block instead.
_ENOUGH_BLOCKS = 4
_GPU_BATCH_BYTES = 1 << 31
# What a row needs for each entry of the template, in all the forms that it passes through.
_VALUE_BYTES = 128
# A gradient takes this many times as long as the values.
_ADJOINT = 3.5
# The analysis of a template is cached, so the cost of one call includes only this share of it.
_ANALYSIS_SHARE = 0.25
_ANALYSIS_PER_GATE = 3e-5
# What a GPU takes for any job, and how many times quicker than one core it is for the rest.
_GPU_SECONDS = 3e-3
_GPU_SPEEDUP = 80

_Contract = Callable[[list[Batch], Complexes, int], Complexes]


class LightConeEngine(Simulator):
    """Exact expectation values at any width, each from the gates that can affect its observable.

    Args:
        memory_limit: The working memory of a job in bytes, apart from its result: by default 1 GiB, or half of a GPU's
            free memory.
        device: ``"cpu"``, or ``"gpu"`` for CuPy's current device.

    >>> from qkern.ir import gate
    >>> chain = [gate("h", q) for q in range(500)] + [gate("cz", q, q + 1) for q in range(499)]
    >>> stabilizer = Pauli.parse("Z6 X7 Z8")
    >>> LightConeEngine().expectations(Template(Circuit(500, chain), 0), np.empty((1, 0)), (stabilizer,)).round(9)
    array([[1.]])
    """

    def __init__(self, *, memory_limit: int | None = None, device: str = "cpu") -> None:
        self._gpu = gpu.wanted(device)
        self.memory_limit = gpu.memory_limit(memory_limit, self._gpu)
        self._dense = StatevectorEngine(memory_limit=self.memory_limit, device=device)
        self._rooms: dict[bool, Room] = {}

    def cost(self, task: Task) -> float:
        if task.kind != "expectations" or (gates := task.template.circuit.gate_counts().total()) > _MOST_GATES:
            return math.inf
        # Finding the cones of a small job would take longer than simulating all its qubits.
        if not task.paulis or self._dense.cost(task) < _ANALYSIS_PER_GATE * gates:
            return 2 * _ANALYSIS_PER_GATE * gates
        schedule = self._schedule(task.template, task.paulis, task.gradient)
        seconds = max(task.rows, _LANES) * schedule.row_seconds * (_ADJOINT if task.gradient else 1)
        if seconds == math.inf:
            return seconds
        running = _GPU_SECONDS + seconds / _GPU_SPEEDUP if self._gpu else shared(seconds)
        return 3e-4 + _ANALYSIS_SHARE * schedule.analysis_seconds + running

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        require_memory(8 * len(angles) * len(paulis), "the table of expectation values", "ask for fewer rows at a time")
        result = np.zeros((len(angles), len(paulis)))
        if not result.size:
            return result
        schedule = self._schedule(template, paulis, False)
        if cone := schedule.too_large:
            raise TooLargeError(
                f"the light cone of {paulis[cone.columns[0]]} has {cone.qubits.bit_count()} qubits, and is too "
                f"entangled for a memory_limit of {gibibytes(self.memory_limit)}. Use fewer repetitions or fewer "
                "entangled pairs, raise the limit, or accept an approximation with an error estimate: "
                "get_backend('local', tolerance=0.01)"
            )

        def fill(rows: slice, contract: _Contract) -> None:
            values = schedule.entries.evaluate(angles[rows], gpu.upload if self._gpu else None)
            found = contract(schedule.batches, values, schedule.readout.shape[1])
            if self._gpu:
                gpu.fetch((gpu.upload(schedule.readout) @ found.T).real.T, result[rows])
            else:
                result[rows] = (schedule.readout @ found.T).real.T

        self._run(fill, schedule, schedule.batches, len(angles), "expectation values")
        for done, dense in enumerate(schedule.dense, 1):
            found = self._dense.expectations(dense.template, dense.angles.evaluate(angles), dense.paulis)
            result[:, dense.columns] = found
            report_progress("light cones", done, len(schedule.dense))
        return result

    def expectation_gradient(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], weights: Floats
    ) -> Floats | None:
        check_weights(weights, len(angles), len(paulis))
        gradient = np.zeros(angles.shape)
        if not gradient.size or not paulis:
            return gradient
        if self.cost(Task("expectations", template, len(angles), paulis=paulis, gradient=True)) == math.inf:
            return None
        if (schedule := self._schedule(template, paulis, True)).too_large:
            return None

        def fill(rows: slice, contract: _Contract) -> None:
            values = schedule.entries.evaluate(angles[rows])
            given = np.hstack([values, weights[rows] @ schedule.readout])
            slopes = contract(schedule.adjoint_batches, gpu.upload(given) if self._gpu else given, values.shape[1])
            slopes = gpu.fetch(slopes) if self._gpu else slopes
            gradient[rows] = schedule.entries.pull_back(angles[rows], values, slopes)

        self._run(fill, schedule, schedule.adjoint_batches, len(angles), "gradient")
        for dense in schedule.dense:
            own = dense.angles.evaluate(angles)
            part = self._dense.expectation_gradient(dense.template, own, dense.paulis, weights[:, dense.columns])
            if part is None:
                return None
            gradient += dense.angles.pull_back(angles, np.empty(0), part)[0]
        return gradient

    def _schedule(self, template: Template, paulis: tuple[Pauli, ...], gradient: bool) -> Schedule:
        if (gates := template.circuit.gate_counts().total()) > _MOST_GATES:
            raise TooLargeError(f"light cones are found for up to {_MOST_GATES:,} gates, not {gates:,}; use 'local'")
        if gradient not in self._rooms:
            tasks = (Task("expectations", Template(Circuit(n), 0), 1, gradient=gradient) for n in range(1, 64))
            widest = sum(1 for _ in takewhile(math.isfinite, map(self._dense.cost, tasks)))
            self._rooms[gradient] = Room(min(self.memory_limit * 3 // 4, _MOST_NETWORK_BYTES), widest)
        return _scheduled(template, paulis, self._rooms[gradient], gradient)

    def _run(
        self, fill: Callable[[slice, _Contract], None], schedule: Schedule, batches: list[Batch], rows: int, task: str
    ) -> None:
        """Call ``fill`` on runs of rows, in as many threads as the work and the memory allow."""
        if not batches:
            return
        row_bytes = _VALUE_BYTES * (len(schedule.entries) + schedule.readout.shape[1])
        contract: _Contract
        if self._gpu:
            from qkern_local.lightcone import cuda

            contract = partial(cuda.contract, memory_limit=self.memory_limit * 3 // 4)
            row_bytes += 16 * max(batch.targets.size for batch in batches)
            threads, step = 1, max(1, min(self.memory_limit // 4, _GPU_BATCH_BYTES) // row_bytes)
        else:
            from qkern_local.lightcone import compiled

            buffer = ENTRY_BYTES * max(batch.contraction.layout[1] for batch in batches)
            require_memory(buffer, "the largest light cone", "use fewer repetitions or a lower memory_limit")
            fitting = max(1, self.memory_limit // (buffer + _BATCH_BYTES // 4))
            threads = min(threads_for(max(rows, _LANES) * schedule.row_seconds), fitting)
            # On several threads, short NumPy calls would spend their time waiting for the GIL.
            batch_bytes = min(_BATCH_BYTES * min(threads, 2), self.memory_limit // threads - buffer)
            step = min(batch_bytes // row_bytes, int(_BATCH_SECONDS / schedule.row_seconds), -(-rows // threads))
            step = _LANES * max(1, -(-step // _LANES))
            contract = compiled.contract
            if rows < _ENOUGH_BLOCKS * threads * _LANES and schedule.row_seconds * _LANES > _BATCH_SECONDS / 10:
                contract, threads = partial(compiled.contract, threads=threads), 1
        run_rows(lambda run: fill(run, contract), rows, step, threads, task)


_scheduled = lru_cache(maxsize=8)(Schedule)
