"""The ``local:mps`` back end."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import chain as joined
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from qkern.backend import Counts, Simulator, Task, TooLargeError
from qkern.backend.simulator import check_weights
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics import available_memory, require_matrix, require_memory
from qkern.numerics.threads import map_tasks, parts_for, run_rows, slices, threads_for
from qkern.progress import report_progress
from qkern.validation import whole_number
from qkern_local import gpu
from qkern_local.advice import ways_out
from qkern_local.mps import cuda
from qkern_local.mps.chain import Chain, Truncation, evolve, site_seconds
from qkern_local.mps.observables import observables
from qkern_local.mps.packed import Packed, overlap_gradients
from qkern_local.mps.planning import arranged, bond_limit, row_bytes, seconds, site_tensors
from qkern_local.mps.tensors import LANES, SiteTensors

# Past this, matrix products are the quicker way to overlaps.
_PACKED_BOND = 12
_BATCH_BYTES = 1 << 26
_BATCH_ROWS = 1024
# The states that one thread builds and then measures stay in the processor's cache if they take about this much.
_CACHED_BYTES = 1 << 24
# The gradient of a batch holds this many times its states.
_GRADIENT_COPIES = 8
# Compressing a site takes this many times as long as contracting it.
_DECOMPOSITION_FACTOR = 10

_Batch = tuple[slice, Packed | Chain]
_Result = TypeVar("_Result")


class TruncationWarning(UserWarning):
    """Truncation has moved results, by at most the bound that the message gives."""


class MpsEngine(Simulator):
    """Simulation by matrix product states: exact unless told otherwise, and linear in the width for short-range maps.

    Args:
        max_bond: Keep at most this many Schmidt values at each cut.
        cutoff: At each cut, drop the smallest Schmidt values while their squares add up to no more than this.
        memory_limit: The working memory of a job in bytes, apart from its result: by default 1 GiB, or half of the
            free memory if that is less.
        device: ``"cpu"``, or ``"gpu"`` to compute the overlaps of shallow circuits on the current CUDA device.

    Attributes:
        error_bound: The most by which truncation can have moved any overlap or expectation returned so far. A
            ``TruncationWarning`` reports it whenever it grows.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(backend="local:mps")(np.zeros((2, 200))).round(9)
    array([[1., 1.],
           [1., 1.]])
    """

    depends_on_angles = True

    def __init__(
        self, *, max_bond: int | None = None, cutoff: float = 0.0, memory_limit: int | None = None, device: str = "cpu"
    ) -> None:
        if not (isinstance(cutoff, Real | float) and 0 <= cutoff < 1):
            raise ValueError(f"cutoff must be a number from 0 up to but below 1, not {cutoff!r}")
        self._gpu = gpu.wanted(device)
        self.memory_limit = gpu.memory_limit(memory_limit, on_gpu=False)
        self._gpu_limit = gpu.memory_limit(memory_limit, self._gpu) if self._gpu else 0
        self.error_bound = 0.0
        self._truncation = Truncation(None if max_bond is None else whole_number("max_bond", max_bond), cutoff)
        self._batch_bytes = min(_BATCH_BYTES, -(-self.memory_limit // 8))
        self._kept: tuple[Template, Floats, list[_Batch]] | None = None

    def cost(self, task: Task) -> float:
        for_overlaps = task.kind == "overlaps"
        direct = self._site_tensors(task.template, for_overlaps)
        if task.kind == "states" and 32 * task.rows << task.template.num_qubits > available_memory():
            return math.inf
        if (task.gradient and not direct) or (direct and 4 * row_bytes(direct, for_overlaps) > self.memory_limit):
            return math.inf
        return seconds(task, direct, self._truncation.max_bond, self._on_gpu(direct) and not task.gradient)

    def states(self, template: Template, angles: Floats) -> Complexes:
        require_memory(32 * len(angles) << template.num_qubits, "writing out the state vectors", "use fewer qubits")
        found = self._chains(Task("states", template, len(angles)), angles, Chain.vectors)
        by_site = np.concatenate([vectors for vectors, _ in found]).reshape(-1, *[2] * template.num_qubits)
        return by_site.transpose(0, *(-1 - site for site in arranged(template)[1][::-1])).reshape(len(angles), -1)

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        values, errors = self.expectations_with_errors(template, angles, paulis)
        self._report(errors)
        return values

    def expectations_with_errors(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]
    ) -> tuple[Floats, Floats]:
        """The expectations, and for each row the most by which truncation can have moved them."""
        wanted = observables(paulis, arranged(template)[1])
        found = self._chains(Task("expectations", template, len(angles)), angles, wanted.measure, max(wanted.prefixes))
        values, errors = map(np.concatenate, zip((np.empty((0, len(paulis))), np.empty(0)), *found, strict=True))
        return values, errors[:, None]

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        (template, measured), rng = program, np.random.default_rng(seed)
        sites = tuple(arranged(template)[1][qubit] for qubit in measured)
        found = self._chains(Task("samples", template, len(angles)), angles, lambda chain: chain)
        return Counts.stack([chain.sample(sites, shots, rng) for chain, _ in found])

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        shape = len(left), len(left if right is None else right)
        require_matrix(*shape)
        if self._gpu and (direct := self._site_tensors(template, True)) and self._on_gpu(direct):
            return cuda.overlaps(direct, left, right, self._gpu_limit)
        if right is not None and len(right) > len(left):
            return np.ascontiguousarray(self.overlaps(template, right, left).T)
        result, done = np.empty(shape), 0
        for panel in self._panels(template, left, keep=right is not None):
            streamed = self._batches(template, *((left, panel[-1][0].stop) if right is None else (right, 0)))
            for columns, bras in joined(panel if right is None else (), streamed):
                for rows, kets in (held for held in panel if right is not None or held[0].start <= columns.start):
                    result[rows, columns] = block = _overlaps(kets, bras)
                    if mirrored := right is None and rows != columns:
                        result[columns, rows] = block.T
                    report_progress("overlaps", done := done + block.size * (1 + mirrored), result.size)
        return result

    def overlap_gradient(self, template: Template, angles: Floats, weights: Floats) -> Floats | None:
        gradients = self.cross_overlap_gradient(template, angles, None, weights)
        return None if gradients is None else gradients[0]

    def cross_overlap_gradient(
        self, template: Template, left: Floats, right: Floats | None, weights: Floats
    ) -> tuple[Floats, Floats] | None:
        check_weights(weights, len(left), len(left if right is None else right))
        if not (direct := self._site_tensors(template, True)):
            return None
        step = self._rows_per_batch(_GRADIENT_COPIES * row_bytes(direct, True) // LANES)
        return overlap_gradients(direct, left, right, weights, step)

    def expectation_gradient(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], weights: Floats
    ) -> Floats | None:
        check_weights(weights, len(angles), len(paulis))
        if not (direct := self._site_tensors(template, False)):
            return None
        wanted, bond, gradient = observables(paulis, arranged(template)[1]), max(direct.bonds), np.empty(angles.shape)

        def fill(rows: slice) -> None:
            by_site = zip(wanted.gradient(Chain.of(direct, angles[rows]), weights[rows]), direct.patterns, strict=True)
            by_entry = np.concatenate([tensor[:, *np.transpose(pattern.entries)].T for tensor, pattern in by_site])
            gradient[rows] = direct.pull_back(angles[rows], by_entry)

        size = 32 * bond**2 * (sum(wanted.prefixes) + _GRADIENT_COPIES * max(wanted.prefixes))
        step = self._rows_per_batch(size + _GRADIENT_COPIES * row_bytes(direct, False))
        threads = min(step, threads_for(len(angles) * max(wanted.prefixes) * site_seconds(bond)))
        run_rows(fill, len(angles), -(-min(step, len(angles)) // threads), threads, "gradient")
        return gradient

    def _on_gpu(self, direct: SiteTensors | None) -> bool:
        return self._gpu and direct is not None and cuda.suits(direct.patterns)

    def _site_tensors(self, template: Template, for_overlaps: bool) -> SiteTensors | None:
        """The exact site tensors of a shallow circuit, or ``None`` if it is deep or would be truncated."""
        direct, (max_bond, cutoff) = site_tensors(arranged(template)[0], for_overlaps), self._truncation
        return None if not direct or cutoff or max(direct.bonds) > (max_bond or math.inf) else direct

    def _chains(
        self, task: Task, angles: Floats, read: Callable[[Chain], _Result], environments: int = 1
    ) -> Iterator[tuple[_Result, Floats]]:
        """What ``read`` gives for runs of rows, with each row's bound on the error of an overlap or expectation.

        The rows go in batches that fit in memory. Each thread builds the states of a part of a batch, and reads them
        with that many ``environments`` at a site. For a deep circuit the first row runs alone, to size the batches or
        to be refused early.
        """
        direct, start, count = self._site_tensors(task.template, False), 0, 0
        size, bond = (row_bytes(direct, False), max(direct.bonds)) if direct else (self._batch_bytes, 1)

        def run(rows: Floats) -> tuple[_Result, Floats, int, int] | None:
            share = self._batch_bytes * len(rows) // count if count > 1 else self.memory_limit // 8
            try:
                chain, bounds = (Chain.of(direct, rows), 0.0) if direct else self._evolved(task, rows, share)
            except MemoryError:
                if count == 1:
                    raise self._too_large() from None
                return None
            return read(chain), np.full(len(rows), bounds), 2 * chain.nbytes // len(rows), chain.bond

        while start < len(angles):
            count = min(len(angles) - start, self._rows_per_batch(size))
            work = count * site_seconds(bond) * (environments if direct else _DECOMPOSITION_FACTOR + environments)
            # Counts must not depend on the machine, so neither may the rounding of their states.
            parts = parts_for(work) if task.kind == "samples" else threads_for(work)
            if direct and task.kind == "expectations":
                parts *= 1 + count * size // (parts * _CACHED_BYTES)
            batch = np.array_split(angles[start : start + count], min(count, parts))
            for part in map_tasks(run, batch, threads_for(work)):
                if part is None:  # it outgrew its share of the memory, so half as many rows are tried
                    size = self._batch_bytes // (count // 2)
                    break
                result, bounds, grown, bond = part
                size, start = size if direct else min(grown, self._batch_bytes), start + len(bounds)
                if task.kind != "expectations":
                    self._report(bounds)
                yield result, bounds
                if task.kind != "overlaps":
                    report_progress(task.kind, start, len(angles))

    def _evolved(self, task: Task, angles: Floats, max_bytes: int) -> tuple[Chain, Floats]:
        """A deep circuit's states and their error bounds.

        A sweep projects a state in canonical form, so it turns it by at most ``arcsin(sqrt(discarded weight))``. Gates
        keep the angles between states, and so those of the sweeps add up.
        """
        width = task.template.num_qubits

        def check(bond: int) -> None:
            if self._truncation.max_bond is None and bond > bond_limit(width):
                raise TooLargeError(
                    f"this circuit of {width} qubits is too entangled for a matrix product state: it needs a bond "
                    f"dimension above {bond_limit(width)}. {ways_out(task)}"
                )

        chain, discarded = evolve(arranged(task.template)[0], angles, self._truncation, max_bytes, check)
        turned = np.arcsin(np.sqrt(np.minimum(discarded, 1))).sum(axis=0)
        return chain, 2 * np.sin(np.minimum(turned, math.pi / 2))

    def _batches(self, template: Template, angles: Floats, start: int = 0) -> Iterator[_Batch]:
        """The states of the rows from ``start`` on, ready for overlaps."""
        if direct := self._site_tensors(template, True):
            for rows in slices(len(angles), self._rows_per_batch(row_bytes(direct, True) // LANES, LANES), start):
                yield rows, Packed.from_angles(direct, angles[rows])
        else:
            for chain, _ in self._chains(Task("overlaps", template, len(angles)), angles[start:], lambda chain: chain):
                yield slice(start, start := start + len(chain)), chain

    def _panels(self, template: Template, angles: Floats, keep: bool) -> Iterator[list[_Batch]]:
        """Groups of batches that fill half the memory. ``keep`` caches a small one, such as support vectors."""
        if (kept := self._kept) and kept[0] == template and np.array_equal(kept[1], angles):
            yield kept[2]
            return
        panel, size = [], 0
        for rows, batch in self._batches(template, angles):
            panel.append((rows, batch))
            size += batch.nbytes
            if keep and rows.stop == len(angles) and panel[0][0].start == 0 and size <= 2 * self._batch_bytes:
                self._kept = template, angles.copy(), panel
            if rows.stop == len(angles) or size + self._batch_bytes > self.memory_limit / 2:
                yield panel
                panel, size = [], 0

    def _rows_per_batch(self, size: int, multiple: int = 1) -> int:
        if 4 * size * multiple > self.memory_limit:
            raise self._too_large()
        return max(1, min(_BATCH_ROWS, self._batch_bytes // size) // multiple) * multiple

    def _too_large(self) -> TooLargeError:
        return TooLargeError(
            f"the matrix product states of this circuit do not fit in memory_limit={self.memory_limit:_}; raise it, "
            "or truncate them with backend=get_backend('local:mps', max_bond=...)"
        )

    def _report(self, bounds: Floats) -> None:
        if (bound := float(bounds.max(initial=0))) > self.error_bound:
            self.error_bound = bound
            message = f"truncation moves each overlap or expectation by at most {bound:.3g}"
            warnings.warn(message, TruncationWarning, stacklevel=2)


def _overlaps(kets: Any, bras: Any) -> Floats:
    """Of two batches of one kind. Chains with small bonds are packed first, if they have many overlaps."""
    if isinstance(kets, Chain) and max(kets.bond, bras.bond) <= _PACKED_BOND and len(kets) * len(bras) > 4096:
        kets, bras = (Packed.of(kets),) * 2 if bras is kets else (Packed.of(kets), Packed.of(bras))
    block: Floats = kets.overlaps(bras)
    return (block + block.T) / 2 if bras is kets and isinstance(kets, Chain) else block
