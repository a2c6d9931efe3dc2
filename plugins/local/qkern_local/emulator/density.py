"""Exact outcome probabilities of a small group, from its density matrix in the Pauli basis.

Operations become Pauli transfer matrices, which are fused into a short list of sparse steps. The kernel runs those on
many circuits at once, one in each SIMD lane.
"""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from numba import njit

from qkern.ir.arrays import Bools, Floats, Ints
from qkern.ir.pauli import pauli_matrix
from qkern.numerics import require_memory
from qkern.numerics.memory import aligned
from qkern.numerics.threads import run_rows, threads_for
from qkern_local.emulator.groups import Group
from qkern_local.emulator.model import Operation, PauliError, Relaxation

MAX_QUBITS = 12

_CACHE_BYTES = 1 << 19
_STATE_BYTES = 1 << 28
_SHARED_BYTES = 1 << 30
"""The most that the states of all threads take together."""
_SECONDS_PER_COMPONENT = 6e-10
_ROWS_PER_COMPILATION = 40
"""Finding the components that each step needs takes as long as running this many rows."""
_IDENTITY = np.eye(4)


class DensityEngine:
    """The density-matrix simulation of one group."""

    def __init__(self, group: Group) -> None:
        self.group = group

    def seconds(self, rows: int) -> float:
        if self.group.width > MAX_QUBITS or any(len(operation.qubits) > 2 for operation in self.group.operations):
            return math.inf
        # Fusion leaves about one step for every four operations.
        components = len(self.group.operations) / 4 * 4.0**self.group.width
        return _SECONDS_PER_COMPONENT * components * (rows + _ROWS_PER_COMPILATION)

    def probabilities(self, angles: Floats) -> Floats:
        """The chance of each outcome for each row of ``angles``, with the first measured qubit as the lowest bit."""
        group, size = self.group, 8 * 4**self.group.width
        lanes = min(len(angles), 128, max(16, _CACHE_BYTES // size), _STATE_BYTES // size)
        threads = min(len(angles), threads_for(self.seconds(len(angles))), _SHARED_BYTES // (size * lanes))
        lanes = min(lanes, -(-len(angles) // threads))
        tables = len(group.operations) * size // 32 + (32 * len(angles) << len(group.bits))
        require_memory(threads * size * lanes + tables, "the density matrix", "use fewer qubits or shots")
        steps, start, read = self._steps, _z_strings(range(group.width)), _z_strings(group.measured)
        result = np.empty((len(angles), len(read)))

        def run(rows: slice) -> None:
            half_tangents = np.tan(np.ascontiguousarray(angles[rows].T[steps.slots] * steps.factors[:, None] / 2))
            _evolve(steps, half_tangents, start, read, group.readout, aligned(4**group.width, lanes), result[rows])

        run_rows(run, len(angles), lanes * (4 if len(angles) > 64 * lanes * threads else 1), threads)
        return result

    @cached_property
    def _steps(self) -> "_Steps":
        steps = list(map(cache(_transfer), self.group.operations))
        return _flattened(_fused(_fused(steps)), self.group.width, self.group.measured)


class _Step:
    """A transfer matrix on one or two qubits. The first qubit is the leftmost factor; the order is I, X, Y, Z.

    It is ``parts[0]``, plus ``parts[1] cos t + parts[2] sin t`` where ``t`` is ``factor`` times the angle in ``slot``.
    """

    def __init__(self, qubits: tuple[int, ...], parts: Floats, slot: int | None = None, factor: float = 1.0) -> None:
        self.qubits, self.parts, self.slot, self.factor = qubits, parts, slot, factor
        self.pattern: Bools = np.asarray((abs(parts) > 1e-14).any(axis=0))
        # Work per component of the state: its terms, and a pass over memory.
        self.cost = np.count_nonzero(self.pattern) / len(self.pattern) + 2

    def widened(self, qubits: tuple[int, ...]) -> Floats:
        if self.qubits == qubits:
            return self.parts
        if len(self.qubits) == 2:
            return self.parts.reshape(-1, 4, 4, 4, 4).transpose(0, 2, 1, 4, 3).reshape(-1, 16, 16)
        order = "pik,jl->pijkl" if self.qubits[0] == qubits[0] else "pjl,ik->pijkl"
        return np.asarray(np.einsum(order, self.parts, _IDENTITY).reshape(-1, 16, 16))


def _transfer(operation: Operation) -> _Step:
    if isinstance(operation, Relaxation):
        matrix = np.diag([1, operation.coherence, operation.coherence, operation.population])
        matrix[3, 0] = 1 - operation.population
        return _Step(operation.qubits, matrix[None])
    if isinstance(operation, PauliError):
        # A string that anticommutes with any generator does so with half of all their products.
        commutes = np.all([_harmonics(generator)[0].diagonal() for generator in operation.generators], axis=0)
        products = 2 ** len(operation.generators)
        shrink = 1 - operation.probability * products / (products - 1)
        return _Step(operation.qubits, np.diag(np.where(commutes, 1.0, shrink))[None])
    parts = _harmonics(operation.pauli)
    if operation.slot is not None:
        return _Step(operation.qubits, parts, operation.slot, operation.angle)
    fixed = parts[:1] + math.cos(operation.angle) * parts[1] + math.sin(operation.angle) * parts[2]
    return _Step(operation.qubits, fixed)


@cache
def _harmonics(pauli: str) -> Floats:
    """``[A, B, C]`` such that a rotation about ``pauli`` by ``t`` is ``A + B cos t + C sin t``."""
    basis = np.array([pauli_matrix(letters) for letters in product("IXYZ", repeat=len(pauli))])
    turned = np.einsum("iab,jba->ij", basis, -1j * pauli_matrix(pauli) @ basis).real / 2 ** len(pauli)
    kept = ~turned.any(axis=0)
    return np.array([np.diag(kept), np.diag(~kept), turned], dtype=float)


def _merged(first: _Step, second: _Step) -> _Step | None:
    """One step for both, if it is cheaper and reads one slot at most."""
    qubits = max(first.qubits, second.qubits, key=len)
    if not {*first.qubits, *second.qubits} <= {*qubits} or None not in (first.slot, second.slot):
        return None
    slotted = second if first.slot is None else first
    step = _Step(qubits, second.widened(qubits) @ first.widened(qubits), slotted.slot, slotted.factor)
    return step if step.cost <= first.cost + second.cost else None


def _fused(steps: Sequence[_Step]) -> list[_Step]:
    """Fold each step into the latest one on its qubits, where that pays."""
    result: list[_Step] = []
    latest: dict[int, int] = {}
    for step in steps:
        position = max(latest.get(qubit, -1) for qubit in step.qubits)
        if position >= 0 and (merged := _merged(result[position], step)):
            result[position] = merged
        else:
            position = len(result)
            result.append(step)
        latest |= dict.fromkeys(step.qubits, position)
    return result


class _Steps(NamedTuple):
    """Steps as flat arrays. A state holds one real number per Pauli string, with qubit ``q`` as its base-4 digit ``q``.

    Angle ``k`` is ``factors[k]`` times column ``slots[k]``, and step ``s`` reads angle ``angles[s]``, or -1 for none.
    For each of ``bases[base_starts[s]:base_starts[s + 1]]``, its terms ``term_starts[s]:term_starts[s + 1]`` add
    ``weight * state[base + source]`` into the new ``state[base + target]``.
    """

    slots: Ints
    factors: Floats
    angles: Ints
    base_starts: Ints
    bases: Ints
    term_starts: Ints
    targets: Ints
    sources: Ints
    weights: Floats


def _z_strings(qubits: Sequence[int]) -> Ints:
    """The components that are I or Z on ``qubits`` and I elsewhere, with the first qubit as the lowest bit."""
    chosen = np.arange(1 << len(qubits))[:, None] >> np.arange(len(qubits)) & 1
    return np.asarray(chosen @ (3 * 4 ** np.array(qubits)))


def _propagated(marks: Bools, step: _Step, pattern: Bools, acting: Bools | bool = True) -> tuple[Bools, Bools]:
    """The Pauli components that a step maps the marked ones to, and the bases that hold a marked component.

    A base is a Pauli string on the other qubits. The step is applied only at the ``acting`` bases.
    """
    axes = [marks.ndim - 1 - qubit for qubit in step.qubits]
    front = np.moveaxis(marks, axes, range(len(axes)))
    table = front.reshape(len(pattern), -1)
    fed = np.where(acting, [table[row].any(axis=0) for row in pattern], table).reshape(front.shape)
    return np.moveaxis(fed, range(len(axes)), axes), np.asarray(table.any(axis=0))


def _flattened(steps: list[_Step], width: int, measured: tuple[int, ...]) -> _Steps:
    """Each step acts only where the state can be non-zero and can still reach a measurement."""
    index = np.arange(4**width, dtype=np.int32).reshape((4,) * width)
    reached, needed = np.isin(index, _z_strings(range(width))), np.isin(index, _z_strings(measured))
    live = []
    for step in steps:
        reached, occupied = _propagated(reached, step, step.pattern)
        live.append(occupied)
    for step, occupied in zip(reversed(steps), reversed(live), strict=True):
        needed, wanted = _propagated(needed, step, step.pattern.T, occupied)
        occupied &= wanted
    bases, terms = [np.empty(0, np.int32)], [np.empty((2, 0), np.intp)]
    weights: list[Floats] = [np.empty((0, 3))]
    for step, occupied in zip(steps, live, strict=True):
        axes = [width - 1 - qubit for qubit in step.qubits]
        table = np.moveaxis(index, axes, range(len(axes))).reshape(4 ** len(axes), -1)
        # A row that is zero still needs a term, to overwrite its component; one that is the identity needs none.
        pattern = step.pattern | np.diag(~step.pattern.any(axis=1))
        parts = np.concatenate([step.parts, np.zeros((3 - len(step.parts), *pattern.shape))])
        unchanged = (pattern.sum(axis=1) == 1) & (abs(np.diag(parts[0]) - 1) < 1e-15)
        rows, columns = np.nonzero(pattern & ~unchanged[:, None])
        bases.append(table[0, occupied])
        terms.append(table[np.array([rows, columns]), 0])
        weights.append(parts[:, rows, columns].T)
    targets, sources = np.concatenate(terms, axis=1)
    slotted = np.array([step.slot is not None for step in steps], dtype=bool)
    return _Steps(
        np.array([step.slot for step in steps if step.slot is not None], dtype=np.intp),
        np.array([step.factor for step in steps])[slotted],
        np.where(slotted, np.cumsum(slotted) - 1, -1),
        np.cumsum(list(map(len, bases))),
        np.concatenate(bases),
        np.cumsum(list(map(len, weights))),
        np.ascontiguousarray(targets),
        np.ascontiguousarray(sources),
        np.ascontiguousarray(np.concatenate(weights)),
    )


@njit(cache=True, nogil=True, fastmath=True)
def _evolve(
    steps: _Steps, half_tangents: Floats, start: Ints, read: Ints, readout: Floats, state: Floats, result: Floats
) -> None:
    """Fill ``result[circuit]`` with the chances of the outcomes, given ``tan(angle / 2)`` as ``[angle, circuit]``.

    The ``start`` components begin as 1, and the ``read`` ones are measured. ``state`` is scratch space of shape
    ``(4 ** qubits, lanes)``.
    """
    lanes = state.shape[1]
    cos, sin = np.zeros(lanes), np.zeros(lanes)
    weights, sums = np.empty((256, lanes)), np.empty((16, lanes))
    written = np.empty(16, np.intp)
    for first in range(0, len(result), lanes):
        count = min(lanes, len(result) - first)
        state[:] = 0
        for component in start:
            state[component] = 1
        for step in range(len(steps.angles)):
            low, high = steps.term_starts[step], steps.term_starts[step + 1]
            if steps.angles[step] >= 0:
                tangents = half_tangents[steps.angles[step], first:]
                for lane in range(count):
                    scale = 2 / (1 + tangents[lane] ** 2)
                    cos[lane], sin[lane] = scale - 1, scale * tangents[lane]
            for term in range(low, high):
                a, b, c = steps.weights[term, 0], steps.weights[term, 1], steps.weights[term, 2]
                for lane in range(lanes):
                    weights[term - low, lane] = a + b * cos[lane] + c * sin[lane]
            for position in range(steps.base_starts[step], steps.base_starts[step + 1]):
                base, row = steps.bases[position], -1
                for term in range(low, high):
                    source, k = np.uintp(base + steps.sources[term]), np.uintp(term - low)
                    if term == low or steps.targets[term] != steps.targets[term - 1]:
                        row += 1
                        written[row] = base + steps.targets[term]
                        for lane in range(lanes):
                            sums[np.uintp(row), lane] = weights[k, lane] * state[source, lane]
                    else:
                        for lane in range(lanes):
                            sums[np.uintp(row), lane] += weights[k, lane] * state[source, lane]
                for done in range(row + 1):
                    target = np.uintp(written[done])
                    for lane in range(lanes):
                        state[target, lane] = sums[done, lane]
        # One qubit at a time, the components I and Z become the chances of reading 0 and 1.
        for bit in range(len(readout)):
            for pair in range(len(read) >> 1):
                outcome = pair + (pair & -(1 << bit))
                zeros, ones = state[read[outcome]], state[read[outcome + (1 << bit)]]
                for lane in range(lanes):
                    zero, one = (zeros[lane] + ones[lane]) / 2, (zeros[lane] - ones[lane]) / 2
                    misread = zero * readout[bit, 0] - one * readout[bit, 1]
                    zeros[lane], ones[lane] = zero - misread, one + misread
        for lane in range(count):
            for column in range(len(read)):
                result[first + lane, column] = state[read[column], lane]
