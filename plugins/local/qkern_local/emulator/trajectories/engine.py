"""Chooses the plans that run a group's circuits as trajectories, and runs them."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from qkern.backend import TooLargeError
from qkern.ir.arrays import Floats, Ints
from qkern.numerics.memory import aligned
from qkern.numerics.threads import run_tasks, threads_for
from qkern_local.emulator.groups import Group
from qkern_local.emulator.operations import Relaxation, Rotation, pauli_twirled
from qkern_local.emulator.trajectories.frame import GENERIC, CliffordFrame
from qkern_local.emulator.trajectories.kernel import QUARTER, run_shots
from qkern_local.emulator.trajectories.order import sweeps
from qkern_local.emulator.trajectories.plan import MAX_WINDOW, Plan, best_plan

_EXACT_WINDOW = 10
"""Relaxation is approximated, where that is allowed, if a group of over ``MAX_WINDOW`` qubits needs more than this."""
_CLIFFORD_TOLERANCE = 1e-6
_PLANNING_SECONDS_PER_OPERATION = 2e-5
_TASK_SECONDS = 0.05
_log = logging.getLogger("qkern")


class TrajectoryEngine:
    """The trajectory simulation of one group. ``may_approximate`` allows Pauli errors to stand in for relaxation."""

    def __init__(self, group: Group, may_approximate: bool) -> None:
        self._exact, self._may_approximate = group, may_approximate
        self._slotted = [op for op in group.operations if isinstance(op, Rotation) and op.slot is not None]
        self.planning_seconds = _PLANNING_SECONDS_PER_OPERATION * len(group.operations)

    def seconds(self, rows: int, shots: int) -> float:
        return self._general.seconds * rows * max(shots, 32)

    def sample(self, angles: Floats, shots: int, rng: np.random.Generator) -> np.ndarray:
        """``bits[circuit, shot, bit]``, for each row of ``angles``."""
        bits = np.empty((len(angles), shots, len(self._exact.bits)), np.uint8)
        for plan, rows in self._plans(angles, shots):
            if plan.seconds == math.inf:
                raise TooLargeError(self._refusal())
            bits[rows] = _run(plan, angles[rows], shots, rng)
        return bits

    def _plans(self, angles: Floats, shots: int) -> Iterator[tuple[Plan, Ints]]:
        """Circuits whose Clifford angles agree up to Pauli gates, as twirls of one circuit do, can share a plan."""
        turns = angles[:, [op.slot for op in self._slotted]] * [op.angle / QUARTER for op in self._slotted]
        nearest = np.rint(turns)
        classes = np.where(abs(turns - nearest) < _CLIFFORD_TOLERANCE, nearest % 2, GENERIC).astype(np.uint8)
        alike: dict[bytes, list[int]] = {}
        for row, pattern in enumerate(classes):
            alike.setdefault(pattern.tobytes(), []).append(row)
        others = []
        for key, rows in alike.items():
            if set(key) <= {GENERIC} or self.seconds(len(rows), shots) < 2 * self.planning_seconds:
                others += rows
            else:
                yield best_plan(CliffordFrame(self._general.frame.group, key), self._sweeps), np.array(rows)
        if others:
            yield self._general, np.array(others)

    @cached_property
    def _sweeps(self) -> list[list[int]]:
        return sweeps(self._exact)

    @cached_property
    def _general(self) -> Plan:
        """The plan that serves any angles."""
        group, classes = self._exact, [GENERIC] * len(self._slotted)
        plan = best_plan(CliffordFrame(group, classes), self._sweeps)
        decay = sum(1 - op.population for op in group.operations if isinstance(op, Relaxation))
        if not (self._may_approximate and decay and group.width > MAX_WINDOW and plan.window > _EXACT_WINDOW):
            return plan
        _log.warning(
            "the emulator replaces relaxation by its Pauli twirl in this circuit of %d qubits; "
            "that leaves out a drift of Z towards 1 of %.2g per qubit on average",
            group.width,
            decay / group.width,
        )
        twirled = [
            new for op in group.operations for new in (pauli_twirled(op) if isinstance(op, Relaxation) else [op])
        ]
        return best_plan(CliffordFrame(replace(group, operations=twirled), classes), self._sweeps)

    def _refusal(self) -> str:
        return (
            f"the emulator holds {MAX_WINDOW} qubits at a time, and this circuit of {self._exact.width} interacting "
            "qubits is too deep for that; use fewer qubits or repetitions, or sparser entanglement"
        )


def _run(plan: Plan, angles: Floats, shots: int, rng: np.random.Generator) -> np.ndarray:
    """Each task has its own random stream, so the number of threads does not change the counts."""
    tables, bits = plan.tables, np.empty((len(angles), shots, len(plan.frame.group.bits)), np.uint8)
    lanes = min(-(-shots // 32) * 32, max(32, min(128, 1 << 15 >> plan.window)))
    task_shots = lanes * math.ceil(_TASK_SECONDS / (plan.seconds * lanes))
    task_rows = max(1, task_shots // shots)
    tasks = [
        (slice(row, row + task_rows), slice(shot, shot + task_shots))
        for row in range(0, len(angles), task_rows)
        for shot in range(0, shots, task_shots)
    ]
    seed = rng.integers(2**63)

    def run(task: tuple[slice, slice]) -> None:
        stream = np.random.default_rng([seed, task[0].start, task[1].start])
        run_shots(tables, angles[task[0]], stream, aligned(2 << plan.window, lanes, dtype=np.float32), bits[task])

    run_tasks(run, tasks, threads_for(plan.seconds * len(angles) * shots))
    return bits
