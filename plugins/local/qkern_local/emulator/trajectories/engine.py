"""Chooses the plans that run a group's circuits as trajectories, and runs them."""

import logging
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, product

import numpy as np

from qkern.backend import TooLargeError
from qkern.ir.arrays import Floats, Ints
from qkern.numerics import require_memory
from qkern.numerics.memory import aligned
from qkern.numerics.threads import run_tasks, slices, threads_for
from qkern_local.emulator.groups import Group, piece
from qkern_local.emulator.model import Operation, Relaxation, Rotation, pauli_twirled
from qkern_local.emulator.noise import Noise
from qkern_local.emulator.trajectories.frame import GENERIC, CliffordFrame
from qkern_local.emulator.trajectories.kernel import QUARTER, run_shots
from qkern_local.emulator.trajectories.plan import MAX_WINDOW, Plan, best_plan

MAX_OPERATIONS = 80_000
"""A plan relates each operation to every other, so its size grows with their square."""

_EXACT_WINDOW = 10
"""By default relaxation is approximated if a group of over ``MAX_WINDOW`` qubits would need a larger window."""
_MOST_TWIRLED_DECAY = 0.05
"""It is not approximated by default if a qubit's decay chances add up to more than this, on average."""
_CLIFFORD_TOLERANCE = 1e-6
_PLANNING_SECONDS_PER_OPERATION = 2e-5
_TASK_SECONDS = 0.01
_PIECE_SIZES = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_PIECE_SECONDS_PER_SHOT = 1e-3
_USUAL_SHOTS = 1024
_log = logging.getLogger("qkern")


class TrajectoryEngine:
    """The trajectory simulation of one group."""

    def __init__(self, group: Group, noise: Noise) -> None:
        self.group, self.noise = group, noise
        self._slotted = [op for op in group.operations if isinstance(op, Rotation) and op.slot is not None]
        self.planning_seconds = _PLANNING_SECONDS_PER_OPERATION * len(group.operations)
        self._twirled_decay: Floats = np.zeros(group.width)

    def seconds(self, rows: int, shots: int) -> float:
        if len(self.group.operations) > MAX_OPERATIONS:
            return math.inf
        return self._plan_for_any_angles.seconds * rows * max(shots, 32)

    def seconds_per_shot(self, angles: Floats) -> float:
        """For the least Clifford row of ``angles``. It is infinite if that would be refused."""
        too_long = len(self.group.operations) > MAX_OPERATIONS
        return math.inf if too_long else next(self._plans(angles, _USUAL_SHOTS))[0].seconds

    def sample(self, angles: Floats, shots: int, rng: np.random.Generator) -> np.ndarray:
        """``bits[circuit, shot, bit]``, for each row of ``angles``."""
        if (size := len(self.group.operations)) > MAX_OPERATIONS:
            raise self._refusal(f"takes {MAX_OPERATIONS:,} rotations and errors, and this circuit has {size:,}", angles)
        bits = np.empty((len(angles), shots, len(self.group.bits)), np.uint8)
        plans = self._plans(angles, shots)
        ready = [next(plans)]
        while ready:
            plan, rows = ready.pop()
            if plan.seconds < math.inf:
                _run(plan, angles, np.array(rows), bits, rng, meanwhile=lambda: ready.extend(islice(plans, 1)))
                continue
            whole = TrajectoryEngine(_with_all_measured(self.group), self.noise)
            if whole.group is self.group or whole.seconds_per_shot(angles[rows]) == math.inf:
                limit = f"holds {MAX_WINDOW} qubits at a time, and this circuit is too deep for that"
                raise self._refusal(limit, angles[rows])
            bits[rows] = whole.sample(angles[rows], shots, rng)[..., : bits.shape[2]]
            ready.extend(islice(plans, 1))
        if self._twirled_decay.any():
            _log.warning(
                "to fit %d interacting qubits, the emulator replaced relaxation by its Pauli twirl; this leaves out a "
                "shift of each qubit's Z towards 1, of %.2g on average and %.2g at most",
                self.group.width,
                self._twirled_decay.mean(),
                self._twirled_decay.max(),
            )
        return bits

    def _plans(self, angles: Floats, shots: int) -> Iterator[tuple[Plan, list[int]]]:
        """Circuits whose Clifford angles agree up to Pauli gates, as twirls of one circuit do, can share a plan.

        The least Clifford come first, so that a refusal does not wait for the others.
        """
        slots = np.array([op.slot for op in self._slotted], np.intp)
        turns = angles[:, slots] * [op.angle / QUARTER for op in self._slotted]
        nearest = np.rint(turns)
        classes = np.where(abs(turns - nearest) < _CLIFFORD_TOLERANCE, nearest % 2, GENERIC).astype(np.uint8)
        alike: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(classes):
            alike.setdefault(pattern.tobytes(), []).append(row)
        own = [key for key, rows in alike.items() if self.seconds(len(rows), shots) > 2 * self.planning_seconds]
        own_rows = {key: alike.pop(key) for key in own if set(key) - {GENERIC}}
        if alike:
            yield self._plan_for_any_angles, [row for rows in alike.values() for row in rows]
        for key in sorted(own_rows, key=lambda key: -key.count(GENERIC)):
            yield best_plan(CliffordFrame(self._plan_for_any_angles.frame.group, key)), own_rows[key]

    @cached_property
    def _plan_for_any_angles(self) -> Plan:
        group, classes = self.group, [GENERIC] * len(self._slotted)
        require_memory(len(group.operations) ** 2 // 4, "the emulator's plan", "use a shallower circuit")
        plan = best_plan(CliffordFrame(group, classes))
        if self.noise.pauli_approximation is not None or group.width <= MAX_WINDOW or plan.window <= _EXACT_WINDOW:
            return plan
        twirled, omitted = _twirled_relaxation(group)
        if not 0 < omitted.mean() <= _MOST_TWIRLED_DECAY:
            return plan
        self._twirled_decay = omitted
        return best_plan(CliffordFrame(twirled, classes))

    def _widest_piece(self, angles: Floats) -> list[int]:
        """The device's qubits in the widest piece of the group that runs quickly at full depth."""
        widest = piece(self.group, _PIECE_SIZES[0])
        for size in (size for size in _PIECE_SIZES[1:] if size < self.group.width):
            trial = TrajectoryEngine(piece(self.group, size), self.noise)
            if trial.seconds_per_shot(angles) > _PIECE_SECONDS_PER_SHOT:
                break
            widest = trial.group
        return list(widest.qubits)

    def _refusal(self, limit: str, angles: Floats) -> TooLargeError:
        qubits = self._widest_piece(angles)
        limit += f". At full depth it can run a piece of {len(qubits)} qubits, such as the gates among {qubits}"
        advice = ["rehearse that", "measure fewer qubits in one call", "use fewer repetitions or entangling gates"]
        if self.noise.crosstalk:
            advice.append("set pack=False if crosstalk joins packed circuits")
        return TooLargeError(f"with {self.group.width} interacting qubits the emulator {limit}; {', or '.join(advice)}")


def _with_all_measured(group: Group) -> Group:
    """The group with further bits for its unmeasured qubits, which changes none of its own bits.

    A plan follows the measurements across the qubits, so with these it may need a smaller window.
    """
    if not (others := sorted(set(range(group.width)).difference(group.measured))):
        return group
    measured, readout = (*group.measured, *others), np.pad(group.readout, ((0, len(others)), (0, 0)))
    return replace(group, measured=measured, bits=tuple(range(len(measured))), readout=readout)


def _twirled_relaxation(group: Group) -> tuple[Group, Floats]:
    """The group with Pauli errors for relaxation, and the sum of the decay chances so replaced on each qubit.

    Relaxation after a qubit's last rotation away from Z stays exact, as it does not widen the window.
    """
    backwards: list[Operation] = []
    omitted, rotated = np.zeros(group.width), set[int]()
    for operation in reversed(group.operations):
        if isinstance(operation, Rotation) and operation.pauli != "Z":
            rotated.update(operation.qubits)
        if isinstance(operation, Relaxation) and operation.qubits[0] in rotated:
            omitted[operation.qubits] += 1 - operation.population
            backwards += pauli_twirled(operation)
        else:
            backwards.append(operation)
    return replace(group, operations=backwards[::-1]), omitted


def _run(
    plan: Plan, angles: Floats, rows: Ints, bits: Ints, rng: np.random.Generator, meanwhile: Callable[[], None]
) -> None:
    """Fill some rows of ``bits``. Each task has its own random stream, so threads do not change the counts.

    One thread first calls ``meanwhile``, which makes the next plan in Python while the others run compiled code.
    """
    tables, shots = plan.tables, bits.shape[1]
    lanes = min(-(-shots // 32) * 32, max(32 if plan.window <= MAX_WINDOW else 8, min(128, 1 << 15 >> plan.window)))
    task_shots = lanes * math.ceil(_TASK_SECONDS / (plan.seconds * lanes))
    tasks = list(product(slices(len(rows), task_shots // shots), slices(shots, task_shots)))
    seed, threads = rng.integers(2**63), threads_for(plan.seconds * len(rows) * shots)
    require_memory(threads * lanes * 8 << plan.window, "the emulator's state vectors", "use fewer qubits or threads")

    def run(task: tuple[slice, slice]) -> None:
        stream = np.random.default_rng([seed, task[0].start, task[1].start])
        state = aligned(2 << plan.window, lanes, dtype=np.float32)
        run_shots(tables, angles, rows[task[0]], (task[1].start, task[1].stop), stream, state, bits)

    calls: list[Callable[[], None]] = [meanwhile, *(partial(run, task) for task in tasks)]
    run_tasks(operator.call, calls, threads)
