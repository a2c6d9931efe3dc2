"""The ``local:mps`` back end."""

import math
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from qkern.backend import Counts, Simulator, Task, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics import MEMORY_LIMIT, require_memory
from qkern.numerics.memory import checked_limit
from qkern.numerics.threads import shared
from qkern.progress import report_progress
from qkern_local.mps.chain import Chain
from qkern_local.mps.evolve import Truncation, bond_limit, evolve
from qkern_local.mps.network import Network, elementary, without_fixed_ending
from qkern_local.mps.order import closer_order
from qkern_local.mps.packed import LANES, Packed, overlap_seconds
from qkern_local.mps.weave import Weave

# Past these, compressing as the circuit goes is the better way, and so are matrix products.
_WOVEN_CHANNELS = 5
_WOVEN_GATES_PER_QUBIT = 500
_PACKED_BOND = 12

_BATCH_BYTES = 1 << 26
_BATCH_ROWS = 1024

_Batch = Packed | Chain


class TruncationWarning(UserWarning):
    """Truncation has moved results, by at most the bound that the message gives."""


class MpsEngine(Simulator):
    """Simulation by matrix product states: exact unless told otherwise, and linear in the width for short-range maps.

    Args:
        max_bond: Keep at most this many Schmidt values at each cut.
        cutoff: At each cut, drop the smallest Schmidt values while their squares add up to no more than this.
        memory_limit: The working memory of a job in bytes, apart from its result.

    Attributes:
        error_bound: The most by which truncation can have moved any overlap or Bloch component returned so far. A
            ``TruncationWarning`` reports it whenever it grows.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(backend="local:mps")(np.zeros((2, 200))).round(9)
    array([[1., 1.],
           [1., 1.]])
    """

    def __init__(self, *, max_bond: int | None = None, cutoff: float = 0.0, memory_limit: int = MEMORY_LIMIT) -> None:
        _check_options(max_bond, cutoff)
        self.memory_limit = checked_limit(memory_limit)
        self.error_bound = 0.0
        self._truncation = Truncation(max_bond, cutoff)
        self._batch_bytes = min(_BATCH_BYTES, self.memory_limit // 8)
        self._kept: tuple[Template, Floats, list[tuple[slice, _Batch]]] | None = None

    def cost(self, task: Task) -> float:
        """Estimated seconds. For a deep circuit it is the worst case, as only running it shows the entanglement."""
        template, rows, entries = task.template, task.rows, task.entries
        width, template = template.num_qubits, _arranged(template)[0]
        if weave := self._weave(template, entries > 0):
            if not entries:
                return 5e-5 * width + rows * sum(1e-7 + 3e-8 * bond**2 + 1.5e-9 * bond**3 for bond in weave.bonds)
            fixed, per_row, per_entry = _woven_seconds(weave)
            # Blocks are filled up, so each row costs some entries more.
            return fixed + rows * per_row + shared((entries + rows * LANES / 2) * per_entry)
        limit = self._truncation.max_bond or bond_limit(width)
        work = sum(float(min(1 << min(cut, width - cut), limit)) ** 3 for cut in range(width))
        sweeps = 1 + template.circuit.count_entangling()
        return sweeps * (3e-4 + rows * (1e-5 * width + 2e-8 * work)) + entries * (2e-8 * width + 4e-10 * work)

    def states(self, template: Template, angles: Floats) -> Complexes:
        require_memory(32 * len(angles) << template.num_qubits, "writing out the state vectors", "use fewer qubits")
        return np.concatenate([chain.vectors() for chain in self._chains(template, angles, "states")])

    def bloch_vectors(self, template: Template, angles: Floats) -> Floats:
        template, sites = _arranged(template)
        chains = self._chains(template, angles, "Bloch vectors")
        return np.concatenate([chain.bloch_vectors()[:, sites] for chain in chains])

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, sites = _arranged(program[0])
        measured, rng = tuple(sites[list(program[1])].tolist()), np.random.default_rng(seed)
        return Counts.stack([chain.sample(measured, shots, rng) for chain in self._chains(template, angles)])

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        if right is not None and len(right) > len(left):
            return np.ascontiguousarray(self.overlaps(template, right, left).T)
        shape = len(left), len(left if right is None else right)
        require_memory(8 * math.prod(shape), "the matrix", "write it to a file with kernel.matrix(X, out=...)")
        template, result, done = _arranged(template)[0], np.empty(shape), 0
        for panel in self._panels(template, left, keep=right is not None):
            if right is None:
                streamed = self._batches(template, left, panel[-1][0].stop)
                pairs = _batch_pairs(panel, streamed, within=True)
            else:
                pairs = _batch_pairs(panel, self._batches(template, right), within=False)
            for (rows, kets), (columns, bras) in pairs:
                result[rows, columns] = block = _overlaps(kets, bras)
                if right is None and rows != columns:
                    result[columns, rows] = block.T
                    done += block.size
                done += block.size
                report_progress("overlaps", done, result.size)
        return result

    def _weave(self, template: Template, for_overlaps: bool) -> Weave | None:
        """The circuit's weave, if it is small enough and nothing is to be cut from it."""
        weave, truncation = _weave(template, for_overlaps), self._truncation
        return None if not weave or truncation.cutoff or max(weave.bonds) > (truncation.max_bond or math.inf) else weave

    def _chains(self, template: Template, angles: Floats, task: str = "") -> Iterator[Chain]:
        weave = self._weave(template, False)
        done = 0
        for chain in self._woven(weave, angles) if weave else self._evolved(template, angles):
            yield chain
            done += len(chain)
            if task:
                report_progress(task, done, len(angles))

    def _woven(self, weave: Weave, angles: Floats) -> Iterator[Chain]:
        step = self._rows_per_batch(32 * sum(left * right for left, right in pairwise(weave.bonds)), 1)
        for start in range(0, len(angles), step):
            tensors = weave.tensors(angles[start : start + step])
            yield Chain([tensors[site][:, :, :, 0] for site in range(len(tensors))])

    def _evolved(self, template: Template, angles: Floats) -> Iterator[Chain]:
        """The first row goes alone: it shows the size of a state, and is refused as quickly as can be."""
        start, step = 0, 1
        while start < len(angles):
            rows = angles[start : start + step]
            found = evolve(template, rows, self._truncation, self._batch_bytes if step > 1 else self.memory_limit // 8)
            if found is None and step == 1:
                raise self._too_large()
            if found is None:
                step = (len(rows) + 1) // 2
                continue
            chain, turned = found
            self._report(2 * math.sin(min(turned.max(), math.pi / 2)))
            yield chain
            start += len(rows)
            step = min(_BATCH_ROWS, max(1, self._batch_bytes * len(rows) // (2 * chain.nbytes)))

    def _batches(self, template: Template, angles: Floats, start: int = 0) -> Iterator[tuple[slice, _Batch]]:
        """The states of the rows from ``start`` on, ready for overlaps."""
        batches: Iterator[_Batch]
        if weave := self._weave(template, True):
            step = self._rows_per_batch(16 * sum(len(pattern.entries) for pattern in weave.patterns), LANES)
            batches = (Packed.woven(weave, angles[row : row + step]) for row in range(start, len(angles), step))
        else:
            batches = self._evolved(template, angles[start:])
        for batch in batches:
            yield slice(start, start + len(batch)), batch
            start += len(batch)

    def _panels(self, template: Template, angles: Floats, keep: bool) -> Iterator[list[tuple[slice, _Batch]]]:
        """Runs of batches that fill half the memory. With ``keep`` a small one stays, as support vectors come again."""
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

    def _rows_per_batch(self, row_bytes: int, multiple: int) -> int:
        if 4 * row_bytes * multiple > self.memory_limit:
            raise self._too_large()
        return max(1, min(_BATCH_ROWS, self._batch_bytes // row_bytes) // multiple) * multiple

    def _too_large(self) -> TooLargeError:
        return TooLargeError(
            f"the matrix product states of this circuit do not fit in memory_limit={self.memory_limit:_}; raise it, "
            "or truncate them with backend=get_backend('local:mps', max_bond=...)"
        )

    def _report(self, bound: float) -> None:
        if bound > self.error_bound:
            self.error_bound = bound
            message = f"truncation moves each overlap or Bloch component by at most {bound:.3g}"
            warnings.warn(message, TruncationWarning, stacklevel=2)


def _check_options(max_bond: Any, cutoff: Any) -> None:
    if max_bond is not None and not (isinstance(max_bond, Integral) and int(max_bond) > 0):
        raise ValueError(f"max_bond must be None or a whole number, 1 or more, not {max_bond!r}")
    if not (isinstance(cutoff, Real) and 0 <= float(cutoff) < 1):
        raise ValueError(f"cutoff must be a number from 0 up to but below 1, not {cutoff!r}")


def _batch_pairs(panel: list[Any], streamed: Iterator[Any], within: bool) -> Iterator[tuple[Any, Any]]:
    """Each batch of a panel with each streamed one, after those of the panel among themselves if ``within``."""
    if within:
        yield from ((first, second) for number, first in enumerate(panel) for second in panel[number:])
    yield from ((held, passing) for passing in streamed for held in panel)


def _overlaps(kets: _Batch, bras: _Batch) -> Floats:
    if isinstance(kets, Packed) and isinstance(bras, Packed):
        return kets.overlaps(bras)
    assert isinstance(kets, Chain)
    assert isinstance(bras, Chain)
    if max(kets.bond, bras.bond) <= _PACKED_BOND and len(kets) * len(bras) > 4096:
        packed = Packed.of(kets)
        return packed.overlaps(packed if bras is kets else Packed.of(bras))
    block = kets.overlaps(bras)
    return (block + block.T) / 2 if bras is kets else block


@lru_cache(maxsize=32)
def _arranged(template: Template) -> tuple[Template, Ints]:
    """The template in the order that is cheaper to simulate, and the site of each of its qubits."""
    given = template, np.arange(template.num_qubits)
    if (closer := closer_order(template)) is None:
        return given

    def per_entry(choice: tuple[Template, Ints]) -> float:
        weave = _weave(choice[0], True)
        return _woven_seconds(weave)[2] if weave else math.inf

    # Links that share a channel count once in a weave, so fewer links need not be cheaper.
    return min(closer, given, key=per_entry)


@lru_cache(maxsize=32)
def _weave(template: Template, for_overlaps: bool) -> Weave | None:
    width = template.num_qubits
    if template.circuit.gate_counts().total() > _WOVEN_GATES_PER_QUBIT * width:
        return None
    gates = elementary(template.gates())
    network = Network(width, _WOVEN_CHANNELS)
    return Weave(network) if all(map(network.add, without_fixed_ending(gates) if for_overlaps else gates)) else None


@lru_cache(maxsize=32)
def _woven_seconds(weave: Weave) -> tuple[float, float, float]:
    """What one thread takes for a call, for one row, and for one overlap."""
    operations = sum(len(group.recipe.entries) + len(group.recipe.steps) for group in weave.groups)
    entries = sum(len(pattern.entries) for pattern in weave.patterns)
    return 5e-5 + 1e-5 * operations, 6e-9 * entries, 5e-9 + overlap_seconds(weave.patterns, weave.patterns)
