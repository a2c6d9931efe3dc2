"""Orders the measurements of a Clifford frame, and turns it into the steps of the kernel on a window of qubits."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, reduce
from operator import or_

import numpy as np

from qkern.numerics import require_memory
from qkern.numerics.masks import members
from qkern.numerics.threads import one_blas_thread
from qkern_local.emulator.groups import Group
from qkern_local.emulator.trajectories.frame import CliffordFrame, PauliString
from qkern_local.emulator.trajectories.kernel import DAMP, ERROR, HALF_TURN, MEASURE, ROTATE, STEP, Tables

MAX_WINDOW = 16
"""The most qubits held at once, beyond which the many steps of a wide circuit would take too long."""
MAX_WHOLE_STATE = 20
"""A group of up to this many qubits may be held whole, and so runs at any depth."""

_SECONDS_PER_AMPLITUDE = 2e-10
_AMPLITUDES_PER_PASS = 3
"""What a pass over the state costs apart from its amplitudes."""
_SECONDS_PER_QUBIT = 1e-8
_MEASUREMENT_PASSES = 4
_WORTH_TRACING_OUT = 6
"""In a smaller window, looking for a qubit to trace out takes longer than it saves."""


class Plan:
    """The steps of a frame under one order of measurements.

    ``seconds`` is the estimated time of a shot. It is infinite, and the plan unfinished, if it would exceed ``budget``
    or the ``window``, the most qubits held at once, would exceed its limit.
    """

    def __init__(self, frame: CliffordFrame, order: Sequence[int], budget: float) -> None:
        self.frame, self.window, self.seconds = frame, 0, _SECONDS_PER_QUBIT * len(order)
        self._table = frame.table.copy()
        self._held: list[int] = []  # by their position in an amplitude's index
        self._still_zero = list(range(frame.group.width))
        self._flipping = reduce(or_, self._table.x)  # the strings that have X or Y on one of those qubits
        self._steps: list[tuple[int, ...]] = []
        self._negated: list[int] = []
        chances = {index: chance for chance, _, index in frame.errors}
        limit = MAX_WHOLE_STATE if frame.group.width <= MAX_WHOLE_STATE else MAX_WINDOW
        self._pending = sum(1 << index for index, affected in enumerate(frame.affected) if affected)
        for index in _scheduled(frame.affected, order):
            if self._flipping >> index & 1:
                if len(order) < frame.group.width:
                    self._trace_out()
                self._add_to_window(index)
            kind = frame.actions[index][0]
            # Damping runs for a whole batch of shots if it acts in any one of them.
            passes = 2 * min(1.0, 64 * chances[index]) if kind == DAMP else 1 if kind == ROTATE else _MEASUREMENT_PASSES
            self._add_step(index, self._table.row(index, self._held + self._still_zero * (kind == MEASURE)), passes)
            self._pending ^= 1 << index
            if self.seconds > budget or self.window > limit:
                self.seconds = math.inf
                return

    def _add_to_window(self, index: int) -> None:
        """Add one qubit to the state vector, for a string that flips qubits which are still 0.

        A CX among those qubits changes no state, so conjugating by CXs leaves the string flipping only one of them.
        """
        table = self._table
        entering, *others = table.row(index, self._still_zero).x
        for other in others:
            table.conjugate_cx(entering, other)
        self._still_zero.remove(entering)
        self._flipping = reduce(or_, (table.x[qubit] for qubit in self._still_zero), 0)
        self._held.append(entering)
        self.window = max(self.window, len(self._held))

    def _trace_out(self) -> None:
        """Measure any string that commutes with all those still to come. That frees a qubit and changes no result."""
        while len(self._held) >= _WORTH_TRACING_OUT and (
            string := self._table.commuting_string(self._pending, self._held, self._still_zero)
        ):
            self._add_step(self.frame.discard, string, _MEASUREMENT_PASSES)

    def _add_step(self, index: int, string: PauliString, passes: float) -> None:
        table, held = self._table, self._held
        kind, _, _, negated = self.frame.actions[index]
        held_z, width, leaving = [qubit for qubit in string.z if qubit in held], len(held), -1
        # The lowest bit of an index tells real from imaginary parts, and multiplying by i is XZ on that bit.
        phase = string.phase + (3 if kind == ROTATE else 0)
        x, z = (sum(2 << held.index(qubit) for qubit in qubits) | phase & 1 for qubits in (string.x, held_z))
        if kind == MEASURE and (string.x or held_z):
            # Later strings commute with this one, whose value is known. Multiplying by it takes one qubit out.
            qubit = (string.x or held_z)[-1]
            negated = (table.x if string.x else table.z)[qubit]
            table.multiply(string, negated)
            leaving = held.index(qubit) + 1
            held.remove(qubit)
        self._steps.append((kind, index, 2 << width, x, z, 1 - (phase & 2), leaving))
        self._negated.append(negated)
        self.seconds += _SECONDS_PER_AMPLITUDE * passes * (2 ** len(held) + _AMPLITUDES_PER_PASS)

    @cached_property
    def tables(self) -> Tables:
        frame = self.frame
        rows: dict[int, int] = {0: 0}

        def row(mask: int) -> int:
            return rows.setdefault(mask, len(rows))

        steps = [
            (*step, row(negated), *frame.actions[step[1]][1:3])
            for step, negated in zip(self._steps, self._negated, strict=True)
        ]
        errors = [([*map(row, masks), 0, 0, 0, 0][:4], len(masks), damping) for _, masks, damping in frame.errors]
        half_turns = [(slot, factor, row(mask)) for slot, factor, mask in frame.half_turns if mask]
        words = -(-frame.table.size // 32)
        require_memory(8 * words * len(rows), "the table of errors", "use a shallower circuit")
        masks = np.frombuffer(b"".join(mask.to_bytes(4 * words, "little") for mask in rows), "<u4").reshape(-1, words)
        chances = np.minimum([chance for chance, _, _ in frame.errors], 1 - 1e-15)
        return Tables(
            np.array(steps, STEP),
            np.array(errors, ERROR),
            np.cumsum(-np.log1p(-chances)),
            np.array(half_turns, HALF_TURN),
            masks,
            frame.group.readout,
        )


def best_plan(frame: CliffordFrame) -> Plan:
    """The quickest plan among a few orders of the measurements, of which one should keep the window small."""
    first, *others = _candidate_orders(frame)
    best = Plan(frame, first, math.inf)
    for order in others:
        best = min(best, Plan(frame, order, best.seconds), key=lambda plan: plan.seconds)
    return best


def _scheduled(affected: Sequence[int], order: Sequence[int]) -> list[int]:
    """Each string just before the first measurement that needs it, and otherwise in order of time."""
    rank = {qubit: position for position, qubit in enumerate(order)}
    stage = {mask: min(map(rank.__getitem__, members(mask))) for mask in set(affected) if mask}
    stages: defaultdict[int, list[int]] = defaultdict(list)
    for index in reversed(range(len(affected))):
        if affected[index]:
            stages[stage[affected[index]]].append(index)
    return [index for position in range(len(order)) for index in stages[position]]


def _sweeps(group: Group) -> list[list[int]]:
    """The measurements by qubit, and both ways along the longest axis of the qubits' graph (its Fiedler vector)."""
    coupled = np.zeros((group.width, group.width))
    for pair in {operation.qubits for operation in group.operations if len(operation.qubits) == 2}:
        coupled[pair] = coupled[pair[::-1]] = 1
    with one_blas_thread():
        fiedler = np.linalg.eigh(np.diag(coupled.sum(axis=0)) - coupled)[1][:, min(1, group.width - 1)]
    # Rounding and a fixed sign make the order, and so the counts for a seed, the same with every LAPACK.
    position = (fiedler * np.copysign(1, fiedler[np.argmax(abs(fiedler) > 1e-6)])).round(9)
    along = np.lexsort((group.measured, position[list(group.measured)]))
    return [np.argsort(group.measured).tolist(), along.tolist(), along[::-1].tolist()]


def _candidate_orders(frame: CliffordFrame) -> list[list[int]]:
    """Each sweep, and a greedy variant of it that always takes the measurement that needs the fewest new qubits."""
    bases, cones = _sweeps(frame.group), [0] * len(frame.group.measured)
    by_affected: dict[int, int] = {}
    for index, affected in enumerate(frame.affected):
        by_affected[affected] = by_affected.get(affected, 0) | 1 << index
    for affected, strings in by_affected.items():
        moved = sum(1 << qubit for qubit, column in enumerate(frame.table.x) if column & strings)
        for measurement in members(affected):
            cones[measurement] |= moved
    orders = [_greedy(cones, base) for base in bases] + bases
    return [order for number, order in enumerate(orders) if order not in orders[:number]]


def _greedy(cones: list[int], base: list[int]) -> list[int]:
    order, waiting, held = base[:1], base[1:], 0
    while waiting:
        held |= cones[order[-1]]
        sizes = [(cones[qubit] | held).bit_count() for qubit in waiting]
        order.append(waiting.pop(sizes.index(min(sizes))))
    return order
