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
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Complexes, Floats
from qkern.numerics import available_memory, default_limit, require_matrix, require_memory
from qkern.numerics.memory import checked_limit
from qkern.numerics.threads import shared
from qkern.progress import report_progress
from qkern_local.mps.chain import Chain
from qkern_local.mps.evolve import Truncation, bond_limit, crossed_cuts, evolve
from qkern_local.mps.network import Network, elementary, without_fixed_ending
from qkern_local.mps.observables import observables
from qkern_local.mps.order import closer_order
from qkern_local.mps.packed import LANES, Packed, overlap_seconds
from qkern_local.mps.weave import Weave

# Past these, compressing as the circuit goes is the better way, and so are matrix products.
_WOVEN_CHANNELS = 5
_WOVEN_GATES_PER_QUBIT = 500
_PACKED_BOND = 12

_BATCH_BYTES = 1 << 26
_BATCH_ROWS = 1024
# A longer circuit is not cut into sweeps just to estimate its cost.
_MOST_GATES_SURVEYED = 20_000

_Batch = Packed | Chain


class TruncationWarning(UserWarning):
    """Truncation has moved results, by at most the bound that the message gives."""


class MpsEngine(Simulator):
    """Simulation by matrix product states: exact unless told otherwise, and linear in the width for short-range maps.

    Args:
        max_bond: Keep at most this many Schmidt values at each cut.
        cutoff: At each cut, drop the smallest Schmidt values while their squares add up to no more than this.
        memory_limit: The working memory of a job in bytes, apart from its result: by default 1 GiB, or half of the
            free memory if that is less.

    Attributes:
        error_bound: The most by which truncation can have moved any overlap or expectation returned so far. A
            ``TruncationWarning`` reports it whenever it grows.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(backend="local:mps")(np.zeros((2, 200))).round(9)
    array([[1., 1.],
           [1., 1.]])
    """

    def __init__(self, *, max_bond: int | None = None, cutoff: float = 0.0, memory_limit: int | None = None) -> None:
        _check_options(max_bond, cutoff)
        self.memory_limit = default_limit() if memory_limit is None else checked_limit(memory_limit)
        self.error_bound = 0.0
        self._truncation = Truncation(max_bond, cutoff)
        self._batch_bytes = min(_BATCH_BYTES, self.memory_limit // 8)
        self._kept: tuple[Template, Floats, list[tuple[slice, _Batch]]] | None = None

    def cost(self, task: Task) -> float:
        """Estimated seconds. For a deep circuit it is the worst case, as only running it shows the entanglement."""
        template, sites = _arranged(task.template)
        rows, width, weave = task.rows, template.num_qubits, self._weave(template, task.kind == "overlaps")
        if task.gradient or (task.kind == "states" and 32 * rows << width > available_memory()):
            return math.inf
        if weave and 4 * _row_bytes(weave, task.kind == "overlaps") > self.memory_limit:
            return math.inf
        if weave and task.kind == "overlaps":
            fixed, per_row, per_entry = _woven_seconds(weave)
            # Blocks are filled up, so each row costs some entries more.
            return fixed + rows * per_row + shared((task.entries + rows * LANES / 2) * per_entry)
        if weave:
            bonds = np.array(weave.bonds, dtype=float)
            seconds = 5e-5 * width + rows * 1e-8 * (bonds**2).sum()
        else:
            bonds, fixed, per_row = _evolved_seconds(template, self._truncation.max_bond or bond_limit(width))
            seconds = fixed + rows * per_row
        per_site = 1e-7 + 2e-8 * bonds[:-1] ** 2 + 1.5e-9 * bonds[:-1] ** 3
        if task.kind == "expectations":
            seconds += rows * (per_site @ observables(task.paulis, sites).prefixes + 5e-8 * len(task.paulis))
        elif task.kind == "samples":
            outcomes = np.minimum(task.shots, 2.0 ** np.minimum(np.arange(width), 64))
            seconds += rows * (4 * per_site.sum() + outcomes @ (1.5e-7 + 1e-9 * bonds[:-1] ** 2))
        elif task.kind == "states":
            seconds += rows * 2.0**width * (5e-9 + 2e-10 * bonds.max())
        return float(seconds + task.entries * (2e-8 * width + 4e-10 * (bonds**3).sum()))

    def states(self, template: Template, angles: Floats) -> Complexes:
        require_memory(32 * len(angles) << template.num_qubits, "writing out the state vectors", "use fewer qubits")
        return np.concatenate([chain.vectors() for chain, _ in self._chains(template, angles, "states")])

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        values, errors = self.expectations_with_errors(template, angles, paulis)
        self._report(errors)
        return values

    def expectations_with_errors(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]
    ) -> tuple[Floats, Floats]:
        """The expectations, and for each row the most by which truncation can have moved them."""
        template, sites = _arranged(template)
        wanted, values, errors = observables(paulis, sites), [np.empty((0, len(paulis)))], [np.empty(0)]
        for chain, bounds in self._chains(template, angles, "expectations", warn=False):
            step = max(1, self._batch_bytes // (128 * max(wanted.prefixes) * chain.bond**2))
            values += [wanted.measure(chain[row : row + step]) for row in range(0, len(chain), step)]
            errors.append(bounds)
        return np.concatenate(values), np.concatenate(errors)[:, None]

    def sample(self, program: Any, angles: Floats, shots: int, seed: int) -> Counts:
        template, sites = _arranged(program[0])
        measured, rng = tuple(sites[qubit] for qubit in program[1]), np.random.default_rng(seed)
        return Counts.stack([chain.sample(measured, shots, rng) for chain, _ in self._chains(template, angles)])

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        if right is not None and len(right) > len(left):
            return np.ascontiguousarray(self.overlaps(template, right, left).T)
        shape = len(left), len(left if right is None else right)
        require_matrix(*shape)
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

    def _chains(
        self, template: Template, angles: Floats, task: str = "", warn: bool = True
    ) -> Iterator[tuple[Chain, Floats]]:
        """The states in batches, with each row's bound on the error of an overlap or expectation."""
        weave = self._weave(template, False)
        done = 0
        for chain, bounds in self._woven(weave, angles) if weave else self._evolved(template, angles, warn):
            yield chain, bounds
            done += len(chain)
            if task:
                report_progress(task, done, len(angles))

    def _woven(self, weave: Weave, angles: Floats) -> Iterator[tuple[Chain, Floats]]:
        step = self._rows_per_batch(_row_bytes(weave, False))
        for start in range(0, len(angles), step):
            tensors = weave.tensors(angles[start : start + step])
            chain = Chain([tensors[site][:, :, :, 0] for site in range(len(tensors))])
            yield chain, np.zeros(len(chain))

    def _evolved(self, template: Template, angles: Floats, warn: bool = True) -> Iterator[tuple[Chain, Floats]]:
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
            bounds = 2 * np.sin(np.minimum(turned, math.pi / 2))
            if warn:
                self._report(bounds)
            yield chain, bounds
            start += len(rows)
            step = min(_BATCH_ROWS, max(1, self._batch_bytes * len(rows) // (2 * chain.nbytes)))

    def _batches(self, template: Template, angles: Floats, start: int = 0) -> Iterator[tuple[slice, _Batch]]:
        """The states of the rows from ``start`` on, ready for overlaps."""
        batches: Iterator[_Batch]
        if weave := self._weave(template, True):
            step = self._rows_per_batch(_row_bytes(weave, True) // LANES, LANES)
            batches = (Packed.woven(weave, angles[row : row + step]) for row in range(start, len(angles), step))
        else:
            batches = (chain for chain, _ in self._evolved(template, angles[start:]))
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

    def _rows_per_batch(self, row_bytes: int, multiple: int = 1) -> int:
        if 4 * row_bytes * multiple > self.memory_limit:
            raise self._too_large()
        return max(1, min(_BATCH_ROWS, self._batch_bytes // row_bytes) // multiple) * multiple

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
def _arranged(template: Template) -> tuple[Template, tuple[int, ...]]:
    """The template in the order that is cheaper to simulate, and the site of each of its qubits."""
    given = template, tuple(range(template.num_qubits))
    if (closer := closer_order(template)) is None:
        return given

    def per_entry(choice: tuple[Template, tuple[int, ...]]) -> float:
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


@lru_cache(maxsize=32)
def _row_bytes(weave: Weave, for_overlaps: bool) -> int:
    """The memory of the smallest batch of states: a block of rows for overlaps, and otherwise one row."""
    if for_overlaps:
        return 16 * LANES * sum(len(pattern.entries) for pattern in weave.patterns)
    return 32 * sum(left * right for left, right in pairwise(weave.bonds))


@lru_cache(maxsize=32)
def _evolved_seconds(template: Template, max_bond: int) -> tuple[Floats, float, float]:
    """The largest bonds that the circuit can reach, and what it then takes for a call and for one row."""
    cuts = np.arange(template.num_qubits + 1)
    most = np.minimum(np.minimum(cuts, cuts[::-1]), math.log2(max_bond))
    if template.circuit.gate_counts().total() > _MOST_GATES_SURVEYED:
        crossed, repeats = np.ones((1, len(cuts)), dtype=bool), 1 + template.circuit.count_entangling() / len(cuts)
        bonds = 2.0 ** most[None]
    else:
        crossed, repeats = crossed_cuts(template), 1
        bonds = 2.0 ** np.minimum(crossed.cumsum(axis=0), most)
    per_row = (crossed * (1e-5 + 4e-7 * bonds**2 + 2e-8 * bonds**3)).sum()
    return bonds[-1], repeats * (3e-4 * len(crossed) + 1.5e-4 * crossed.sum()), repeats * per_row
