"""Samples independent groups, each on its quicker engine, and joins their bits."""

import math
from functools import partial

import numpy as np
from numba import njit

from qkern.backend import Counts
from qkern.ir.arrays import Floats, Ints
from qkern.numerics import require_memory
from qkern.numerics.threads import map_tasks, slices, threads_for
from qkern_local.emulator.density import DensityEngine
from qkern_local.emulator.groups import Group
from qkern_local.emulator.noise import Noise
from qkern_local.emulator.trajectories import TrajectoryEngine

_SHOT_BYTES = 1 << 28
_BITS_PER_TASK = 1 << 21
_SECONDS_PER_MERGED_BIT = 5e-9

_Engine = DensityEngine | TrajectoryEngine


class GroupSampler:
    """The groups of one noisy circuit."""

    def __init__(self, groups: list[Group], noise: Noise) -> None:
        self._engines = [(DensityEngine(group), TrajectoryEngine(group, noise)) for group in groups]

    def can_run(self, angles: Floats) -> bool:
        return all(
            dense.seconds(1) < math.inf or wide.seconds_per_shot(angles) < math.inf for dense, wide in self._engines
        )

    def sample(self, angles: Floats, shots: int, rng: np.random.Generator, regions: int) -> Counts:
        """The counts of each circuit's ``regions``, ordered as by ``Counts.split``."""
        engines = [_quicker(*pair, len(angles), shots) for pair in self._engines]
        width = sum(len(engine.group.bits) for engine in engines) // regions
        if regions == 1 or any(engine.group.bits[0] // width != engine.group.bits[-1] // width for engine in engines):
            return _joint_counts(engines, angles, shots, rng).split(regions)
        by_region = [[engine for engine in engines if engine.group.bits[0] // width == k] for k in range(regions)]
        counts = Counts.stack([_joint_counts(own, angles, shots, rng) for own in by_region])
        return counts.regroup(np.arange(len(counts)).reshape(-1, regions).T.ravel(), len(counts))


def _joint_counts(engines: list[_Engine], angles: Floats, shots: int, rng: np.random.Generator) -> Counts:
    """The counts of some groups together, with their bits in the order of the whole outcome."""
    rows, order = len(angles), np.argsort([bit for engine in engines for bit in engine.group.bits]).tolist()
    dense = [engine for engine in engines if isinstance(engine, DensityEngine)]
    if len(dense) == len(engines) and 1 << len(order) <= shots:
        joint = dense[0].probabilities(angles)
        for other in dense[1:]:
            joint = (other.probabilities(angles)[:, :, None] * joint[:, None]).reshape(rows, -1)
        return Counts.draw(joint, shots, rng).marginal(order)
    # Each shot is held until equal ones are merged, so many rows are drawn in parts.
    size = shots * (3 * len(order) + 48)
    part = max(1, _SHOT_BYTES // size)
    require_memory(min(part, rows) * size, "the list of shots", "use fewer shots for each circuit")
    parts: list[Counts] = []
    for run in slices(rows, part):
        columns = [_shots(engine, angles[run], shots, rng) for engine in engines]
        chunks = slices(len(columns[0]), _BITS_PER_TASK // (shots * len(order)))
        threads = threads_for(_SECONDS_PER_MERGED_BIT * len(columns[0]) * shots * len(order))
        parts += map_tasks(partial(_merged, columns, order), chunks, threads)
    return Counts.stack(parts)


def _merged(columns: list[Ints], order: list[int], rows: slice) -> Counts:
    return Counts.from_samples(np.concatenate([bits[rows] for bits in columns], axis=2).take(order, axis=2))


def _shots(engine: _Engine, angles: Floats, shots: int, rng: np.random.Generator) -> Ints:
    """One group's ``bits[circuit, shot, bit]``."""
    if isinstance(engine, TrajectoryEngine):
        return engine.sample(angles, shots, rng)
    totals = np.cumsum(np.maximum(engine.probabilities(angles), 0), axis=1)
    bits = np.empty((len(angles), shots, len(engine.group.bits)), np.uint8)
    _draw_shots(totals / totals[:, -1:], rng, bits)
    return bits


def _quicker(density: DensityEngine, trajectories: TrajectoryEngine, rows: int, shots: int) -> _Engine:
    seconds = density.seconds(rows)
    # Trajectories are not even planned where that would take longer than the density matrix.
    if seconds < math.inf and (seconds < trajectories.planning_seconds or seconds < trajectories.seconds(rows, shots)):
        return density
    return trajectories


@njit(cache=True, nogil=True)
def _draw_shots(totals: Floats, rng: np.random.Generator, bits: np.ndarray) -> None:
    """Fill ``bits`` by bisection of cumulative probabilities, each step of which gives one bit."""
    for circuit in range(len(bits)):
        for shot in range(bits.shape[1]):
            draw, outcome = rng.random(), 0
            for bit in range(bits.shape[2] - 1, -1, -1):
                one = draw >= totals[circuit, np.uintp(outcome + (1 << bit) - 1)]
                outcome += one << bit
                bits[circuit, shot, bit] = one
