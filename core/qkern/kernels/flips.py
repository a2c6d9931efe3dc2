"""Undoing the part of gate noise that flips some groups of bits more often than others.

Pure depolarising noise shrinks the expectation of every parity of the outcome's bits alike. A self-overlap should give
all zeros, so its parities show how much each one really shrinks. Their *profile*, the ratio to their mean, is taken
as a region's (from the references) times a row's, and each outcome gets the score that divides it out.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qkern.backend import Counts
from qkern.ir.arrays import Floats, Ints
from qkern.ir.tensor import apply_per_qubit

MAX_BITS = 10
"""Wider outcomes have too many parities to tabulate, and are treated as depolarised."""

_SIGNS = np.array([[1.0, 1.0], [1.0, -1.0]])
_LEAST_RATIO = 0.25
# Dividing by a noisy ratio is a bias, so a profile whose ratios have this standard error is only half applied.
_TOLERABLE_ERROR = 0.05


@dataclass(frozen=True, eq=False)
class Parities:
    """For some self-overlaps in one region: the sum over shots of each parity's sign, corrected for readout."""

    items: Ints
    sums: Floats
    """``[item, parity]``. The empty parity comes first, and is the number of shots."""

    @classmethod
    def of(cls, items: Ints, counts: Counts, votes: Floats) -> "Parities":
        cells = (counts.circuit << counts.num_bits) + outcome_numbers(counts)
        table = np.bincount(cells, counts.tally, len(counts) << counts.num_bits).reshape(len(counts), -1)
        return cls(items, apply_per_qubit((votes @ _SIGNS).transpose(0, 2, 1), table))


def outcome_numbers(counts: Counts) -> Ints:
    """Each row of ``counts.bits`` as a number, with the first bit lowest."""
    numbers = np.zeros(len(counts.bits), dtype=np.uint16)
    for place, column in enumerate(counts.bits.T):
        numbers |= column.astype(np.uint16) << place
    return numbers


def region_profile(found: Iterable[Parities], num_references: int) -> Floats:
    """The profile of the references measured in one region; flat if there are none."""
    sums = np.sum([part.sums[part.items < num_references].sum(axis=0) for part in found], axis=0)
    return _profiles(sums[None]).ravel()


def row_profiles(found: Iterable[tuple[Parities, Floats]], num_references: int, num_rows: int, bits: int) -> Floats:
    """A flat profile for each reference, then each row's own: that of the region given with it is divided out."""
    sums = np.zeros((num_references + num_rows, 1 << bits))
    for part, of_region in found:
        sums[part.items] += part.sums / of_region
    sums[:num_references] = 0
    return _profiles(sums)


def score_table(profiles: Floats, votes: Floats) -> Floats:
    """``[row, outcome]``: scores for "all zeros" that leave only depolarising noise."""
    return np.asarray(apply_per_qubit(votes @ _SIGNS / 2, 1 / profiles))


def _profiles(sums: Floats) -> Floats:
    """Each parity over the mean of all, drawn towards 1 as far as shot noise explains their scatter (James-Stein)."""
    shots = np.maximum(sums[:, :1], 1)
    means = sums[:, 1:] / shots
    survival = means.mean(axis=1, keepdims=True)
    noise = np.maximum(1 - survival**2, 0) / shots
    trust = np.maximum(1 - noise / np.maximum(means.var(axis=1, keepdims=True), 1e-300), 0)
    inverse = np.maximum(survival, 0) / (survival**2 + noise / _TOLERABLE_ERROR**2)
    ratios = np.maximum(1 + trust * (means - survival) * inverse, _LEAST_RATIO)
    return np.hstack([np.ones(shots.shape), ratios])
