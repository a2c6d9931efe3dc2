"""Samples independent groups, each on its quicker engine, and joins their bits."""

import math

import numpy as np
from numba import njit

from qkern.backend import Counts
from qkern.ir.arrays import Floats
from qkern.numerics import require_memory
from qkern_local.emulator.density import DensityEngine
from qkern_local.emulator.groups import Group
from qkern_local.emulator.noise import Noise
from qkern_local.emulator.trajectories import TrajectoryEngine

_SHOT_BYTES = 1 << 28

_Engine = DensityEngine | TrajectoryEngine


class GroupSampler:
    """The groups of one noisy circuit."""

    def __init__(self, groups: list[Group], noise: Noise) -> None:
        self.groups = groups
        self._engines = [(DensityEngine(group), TrajectoryEngine(group, noise)) for group in groups]

    def sample(self, angles: Floats, shots: int, rng: np.random.Generator) -> Counts:
        rows, columns = len(angles), [bit for group in self.groups for bit in group.bits]
        engines = [_quicker(*pair, rows, shots) for pair in self._engines]
        dense = [engine for engine in engines if isinstance(engine, DensityEngine)]
        if len(dense) == len(engines) and 1 << len(columns) <= shots:
            joint = dense[0].probabilities(angles)
            for other in dense[1:]:
                joint = (other.probabilities(angles)[:, :, None] * joint[:, None]).reshape(rows, -1)
            return Counts.draw(joint, shots, rng).marginal(np.argsort(columns).tolist())
        # Each shot is held until equal ones are merged, so many rows are drawn in parts.
        size = shots * (3 * len(columns) + 48)
        part = max(1, _SHOT_BYTES // size)
        require_memory(min(part, rows) * size, "the list of shots", "use fewer shots for each circuit")
        return Counts.stack(
            [self._shots(engines, angles[row : row + part], shots, rng) for row in range(0, rows, part)]
        )

    def _shots(self, engines: list[_Engine], angles: Floats, shots: int, rng: np.random.Generator) -> Counts:
        bits = np.empty((len(angles), shots, sum(len(group.bits) for group in self.groups)), np.uint8)
        for group, engine in zip(self.groups, engines, strict=True):
            if isinstance(engine, DensityEngine):
                totals = np.cumsum(np.maximum(engine.probabilities(angles), 0), axis=1)
                _draw_shots(np.ascontiguousarray(totals / totals[:, -1:]), np.array(group.bits), rng, bits)
            else:
                bits[:, :, group.bits] = engine.sample(angles, shots, rng)
        return Counts.from_samples(bits)


def _quicker(density: DensityEngine, trajectories: TrajectoryEngine, rows: int, shots: int) -> _Engine:
    seconds = density.seconds(rows)
    # Trajectories are not even planned where that would take longer than the density matrix.
    if seconds < math.inf and (seconds < trajectories.planning_seconds or seconds < trajectories.seconds(rows, shots)):
        return density
    return trajectories


@njit(cache=True, nogil=True)
def _draw_shots(totals: Floats, columns: np.ndarray, rng: np.random.Generator, bits: np.ndarray) -> None:
    """Fill some ``columns`` of ``bits`` by bisection of cumulative probabilities, each step of which gives one bit."""
    for circuit in range(len(bits)):
        for shot in range(bits.shape[1]):
            draw, outcome = rng.random(), 0
            for bit in range(len(columns) - 1, -1, -1):
                one = draw >= totals[circuit, np.uintp(outcome + (1 << bit) - 1)]
                outcome += one << bit
                bits[circuit, shot, np.uintp(columns[bit])] = one
