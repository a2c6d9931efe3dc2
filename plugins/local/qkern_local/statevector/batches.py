"""Shares the rows of a job among batches and threads, within the memory limit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qkern.backend.dense.threads import run_tasks, threads_for
from qkern.backend.progress import report_progress
from qkern.ir.arrays import Floats
from qkern_local.statevector.executor import Executor

# Batches may take this part of the memory limit. The rest is for states that are kept, and for tiles.
_SHARE = 4
# A row that is being worked on needs room for itself, a bra, and what is measured from them.
_WORKING_COPIES = 4


class Batches:
    """Runs an executor over angle matrices."""

    def __init__(self, executor: Executor, memory_limit: int) -> None:
        self.executor, self.memory_limit = executor, memory_limit
        self.scratch_bytes = memory_limit // _SHARE

    def planes(self, angles: Floats) -> Any:
        """The states as ``qkern.backend.dense`` takes them."""
        executor, program = self.executor, self.executor.program
        planes = executor.empty_planes(len(angles))

        def fill(rows: slice) -> None:
            executor.fill(planes[rows, ...], program.table.evaluate(angles[rows]))

        self.run(len(angles), fill, lambda *_: None, copies=executor.spare_copies)
        return planes[:, : 1 if program.real else 2, : executor.size]

    def amplitudes(self, angles: Floats) -> Any:
        """The states as a complex matrix on the executor's device."""
        executor = self.executor
        states = executor.xp.empty((len(angles), executor.size), dtype=executor.complex)

        def fill(rows: slice) -> None:
            states[rows, :] = executor.to_complex(self.prepare(angles[rows]))

        self.run(len(angles), fill, lambda *_: None)
        return states

    def prepare(self, angles: Floats) -> Any:
        """One batch of states in the executor's own form."""
        return self.executor.prepare(self.executor.program.table.evaluate(angles))

    def gather(self, angles: Floats, work: Callable[[slice], Any], task: str = "") -> Any:
        """The NumPy arrays that ``work`` returns for each batch of rows, as one."""
        results: list[Any] = []

        def finish(rows: slice, found: Any) -> None:
            if not results:
                results.append(np.empty((len(angles), *found.shape[1:]), np.result_type(found, float)))
            results[0][rows] = found
            if task:
                report_progress(task, rows.stop, len(angles))

        self.run(len(angles), work, finish)
        return results[0]

    def run(
        self,
        count: int,
        work: Callable[[slice], Any],
        finish: Callable[[slice, Any], object],
        copies: int | None = None,
    ) -> None:
        """``run_tasks`` on batches of ``count`` rows, each of which needs memory for ``copies`` states."""
        executor, program = self.executor, self.executor.program
        copies = _WORKING_COPIES + executor.spare_copies if copies is None else copies
        row_bytes = copies * executor.state_bytes + executor.table_bytes
        threads = threads_for(count * program.seconds) if executor.threaded else 1
        threads = max(1, min(threads, self.scratch_bytes // row_bytes))
        step = min(executor.batch_bytes, self.scratch_bytes // threads) // row_bytes
        if threads > 1:
            step = min(step, -(-count // threads), int(0.02 / program.seconds))
        step = max(1, step)
        batches = [slice(start, min(start + step, count)) for start in range(0, max(1, count), step)]
        run_tasks(work, batches, threads, finish)
