"""The gradient of a weighted sum of overlaps, by the adjoint method (arXiv 2009.02823).

With ``bra_i = sum_j (W_ij + W_ji) <psi_j|psi_i> psi_j``, the change in ``sum W_ij |<psi_j|psi_i>|^2`` is
``2 Re sum_i <bra_i|d psi_i>``. One walk back through the program, undoing each step on both vectors, gives every term.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from qkern.ir.arrays import Floats
from qkern.progress import report_progress
from qkern_local.statevector.batches import Batches
from qkern_local.statevector.executor import Executor
from qkern_local.statevector.program import Layer, Permutation, Phases, unrolled

# The states of two blocks, the bras of one, and the temporaries of their products.
_COPIES = 6


def overlap_gradient(batches: Batches, angles: Floats, weights: Floats) -> Floats:
    """The gradient of ``sum(weights * overlaps)`` in ``angles``, a block of rows at a time."""
    executor = batches.executor
    xp, room = executor.xp, batches.memory_limit - batches.scratch_bytes
    step = max(1, min(room // (_COPIES * executor.state_bytes), int((room / 128) ** 0.5)))
    blocks = [slice(start, start + step) for start in range(0, len(angles), step)]
    gradient = np.empty(angles.shape)
    for rows in blocks:
        kets = batches.amplitudes(angles[rows])
        bras = xp.zeros_like(kets)
        for columns in blocks:
            others = kets if columns is rows else batches.amplitudes(angles[columns])
            pulls = xp.asarray(weights[rows, columns] + weights[columns, rows].T, dtype=executor.real)
            bras += (pulls * (kets @ xp.matrix_transpose(xp.conj(others)))) @ others
        batches.gather(gradient[rows], _walker(executor, angles[rows], bras, kets))
        report_progress("gradient", min(rows.stop, len(angles)), len(angles))
    return gradient


def _walker(executor: Executor, angles: Floats, all_bras: Any, all_kets: Any) -> Callable[[slice], Floats]:
    program = executor.program
    start = Layer(tuple(range(program.num_qubits)), program.start)

    def walk_back(rows: slice) -> Floats:
        coefficients = program.table.evaluate(angles[rows])
        undoing = executor.bind(coefficients.inverse())
        bras, kets = (executor.from_complex(vectors[rows, :]) for vectors in (all_bras, all_kets))
        couplings, phases = np.zeros_like(coefficients.matrices), np.zeros_like(coefficients.phases)

        def note(step: Layer | Phases | Permutation) -> None:
            if isinstance(step, Layer) and program.varies(step):
                found = executor.couplings(bras, kets, step.qubits, step.controls)
                np.add.at(couplings.swapaxes(0, 1), list(step.matrices), found.swapaxes(0, 1))
            elif isinstance(step, Phases) and program.varies(step):
                np.add.at(phases.T, list(step.terms), executor.phase_gradient(step, bras, kets).T)

        for step in unrolled(program.steps, -1):
            note(step)
            undone = step.inverse() if isinstance(step, Permutation) else step
            bras, kets = executor.apply(undone, bras, undoing), executor.apply(undone, kets, undoing)
        note(start)
        return program.table.pull_back(angles[rows], couplings, phases)

    return walk_back
