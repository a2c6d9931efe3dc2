"""From counts to estimates: readout correction and self-overlap rescaling, with their standard errors.

Once ``flips`` has evened it out, the noise is taken as depolarising. A circuit survives with chance ``s`` and otherwise
gives random bits, so it reads ``floor + s (K - floor)``. For rows ``i`` and ``j`` in region ``r``,
``s = a_r sqrt(b_i b_j)``: fixed reference circuits measure each ``a_r``, and each row's self-overlap its ``b_i``.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np

from qkern.backend import BackendError
from qkern.ir.arrays import Floats, Ints
from qkern.kernels import flips
from qkern.runtime import Coverage, Measurements, Region

_Found = TypeVar("_Found")

MIN_SURVIVAL = 0.05
_MIN_STANDARD_ERRORS = 3


class WeakSignalError(BackendError):
    """Noise has left too little signal for mitigation to recover."""

    def __init__(self, finding: str) -> None:
        super().__init__(
            f"the signal is too weak to recover: {finding}. Use a narrower or shallower feature map, a quieter device "
            "or more shots, pack=False, or bit_flips for a wide map. A new trial= measures afresh, and "
            "mitigation=None gives the raw frequencies."
        )


@dataclass(frozen=True, eq=False)
class Estimate:
    """Values, their standard errors, and the shots behind each (0 where a value is exact)."""

    values: Floats
    errors: Floats
    shots: Ints


def readout_inverses(region: Region) -> Floats:
    """``[bit, read, true]``: the weights that turn a reading into an unbiased vote for each true value."""
    false_one, false_zero = np.transpose(region.readout)
    contrast = 1 - false_one - false_zero
    if contrast.min() < MIN_SURVIVAL:
        raise WeakSignalError(f"the readout of bit {contrast.argmin()} is no better than a guess")
    votes = np.array([[1 - false_zero, -false_one], [-false_zero, 1 - false_one]]) / contrast
    return np.asarray(np.moveaxis(votes, -1, 0))


def _success_scores(bits: Ints, votes: Floats, bit_flips: int) -> Floats:
    """For each outcome, an unbiased score for "at most ``bit_flips`` of the true bits are 1"."""
    by_weight = np.zeros((bit_flips + 1, len(bits)))
    by_weight[0] = 1
    for column, vote in zip(bits.T, votes, strict=True):
        flipped = by_weight[:-1] * vote[:, 1].take(column) if bit_flips else 0
        by_weight *= vote[:, 0].take(column)
        by_weight[1:] += flipped
    return np.asarray(by_weight.sum(axis=0))


@dataclass(frozen=True, eq=False)
class _Sums:
    """Per item of one batch of measurements: the shots, the sum of their scores, and its variance."""

    items: Ints
    shots: Ints
    total: Floats
    variance: Floats


def _sums(part: Measurements, scores: Floats) -> _Sums:
    counts = part.counts
    shots, total = counts.shots, counts.total(scores)
    return _Sums(part.items, shots, total, shot_variance(shots, total, counts.total(scores**2)))


def _corrected_sums(part: Measurements, bit_flips: int) -> _Sums:
    return _sums(part, _success_scores(part.counts.bits, readout_inverses(part.region), bit_flips))


def shot_variance(shots: Ints | int, total: Floats, squares: Floats) -> Floats:
    """The variance of a sum of scores. Half a hit and half a miss are added, so no error bar is ever zero."""
    mean = (total + 0.5) / (shots + 1)
    return np.asarray(shots * np.maximum((squares + 0.5) / (shots + 1) - mean**2, 0))


def raw_frequencies(parts: Iterable[Measurements], num_items: int, bit_flips: int) -> Estimate:
    """Each item's share of successful shots."""
    batches = (_sums(part, (part.counts.bits.sum(axis=1) <= bit_flips).astype(float)) for part in parts)
    return _pooled(((sums, 1.0) for sums in batches), num_items, floor=0.0)


def _pooled(batches: Iterable[tuple[_Sums, float]], num_items: int, floor: float) -> Estimate:
    """Each item's mean score above ``floor``, per unit of the survival of the regions where it ran."""
    shots = np.zeros(num_items, dtype=np.int64)
    total, variance, exposure = np.zeros((3, num_items))
    for sums, survival in batches:
        for into, values in (
            (shots, sums.shots),
            (total, sums.total - floor * sums.shots),
            (variance, sums.variance),
            (exposure, survival * sums.shots),
        ):
            np.add.at(into, sums.items, values)
    return Estimate(total / exposure, np.sqrt(variance) / exposure, shots)


def mitigated_overlaps(measured: Coverage, num_rows: int, bit_flips: int) -> Estimate:
    """The noiseless overlap of each pair that follows the references. The first ``num_rows`` are the self-overlaps."""
    num_references, self_overlaps = measured.request.references, slice(num_rows)
    items = measured.request.items[num_references:]
    if bit_flips or not 1 < len(measured.request.regions[0].readout) <= flips.MAX_BITS:
        by_region = _by_region((part.region, _corrected_sums(part, bit_flips)) for part in measured.measurements())
    else:
        by_region = _by_region(_evened_sums(measured, num_rows))
    floor = _floor(next(iter(by_region)), bit_flips)
    survivals = {region: _region_survival(region, sums, num_references, floor) for region, sums in by_region.items()}

    batches = [(sums, *survivals[region]) for region, all_sums in by_region.items() for sums in all_sums]
    pooled = _pooled(((sums, survival) for sums, survival, _ in batches), num_references + len(items), floor)
    region_survival, region_variance = np.zeros((2, len(pooled.values)))
    for sums, survival, relative_variance in batches:
        region_survival[sums.items], region_variance[sums.items] = survival, relative_variance
    entries = slice(num_references, None)
    signal, noise, shots = pooled.values[entries], pooled.errors[entries], pooled.shots[entries]
    region_survival, region_variance = region_survival[entries], region_variance[entries]

    own, own_noise = signal[self_overlaps] / (1 - floor), noise[self_overlaps] / (1 - floor)
    _check_survival(own * region_survival[self_overlaps], own_noise * region_survival[self_overlaps])
    own_variance = (own_noise / own) ** 2 + region_variance[self_overlaps]
    first, second = items.T
    scale = np.sqrt(own[first] * own[second])
    excess = signal / scale
    relative_variance = region_variance + (own_variance[first] + own_variance[second]) / 4
    values, errors = np.clip(floor + excess, 0, 1), np.sqrt((noise / scale) ** 2 + excess**2 * relative_variance)
    values[self_overlaps], errors[self_overlaps] = 1, 0
    return Estimate(values, errors, shots)


def screen_references(parts: Iterable[Measurements], num_references: int, bit_flips: int) -> None:
    """Raise what ``mitigated_overlaps`` would raise for these references, before the entries are paid for."""
    for region, sums in _by_region((part.region, _corrected_sums(part, bit_flips)) for part in parts).items():
        _region_survival(region, sums, num_references, _floor(region, bit_flips))


def _evened_sums(measured: Coverage, num_rows: int) -> Iterator[tuple[Region, _Sums]]:
    """The sums of scores that correct readout and divide out the profiles of the region and of the item's rows."""
    request, references = measured.request, measured.request.references
    parities = _by_region(
        (part.region, flips.Parities.of(part.items, part.counts, readout_inverses(part.region)))
        for part in measured.measurements(references + num_rows)
    )
    of_region = {region: flips.region_profile(found, references) for region, found in parities.items()}
    located = ((part, of_region[region]) for region, found in parities.items() for part in found)
    of_row = flips.row_profiles(located, references, num_rows, len(request.regions[0].readout))

    @lru_cache(maxsize=len(request.regions))
    def scores_in(region: Region) -> Floats:
        return flips.score_table(of_row * of_region.get(region, 1.0), readout_inverses(region))

    for part in measured.measurements():
        table = scores_in(part.region)
        # The references' rows come after all others, but their profiles first.
        starts = (request.items[part.items] + references) % len(table) * table.shape[1]
        circuit, outcomes = part.counts.circuit, flips.outcome_numbers(part.counts)
        first, second = (table.take(start.take(circuit) + outcomes) for start in starts.T)
        yield part.region, _sums(part, (first + second) / 2)


def _by_region(found: Iterable[tuple[Region, _Found]]) -> dict[Region, list[_Found]]:
    by_region = defaultdict(list)
    for region, value in found:
        by_region[region].append(value)
    return by_region


def _floor(region: Region, bit_flips: int) -> float:
    """The chance that random bits count as a success."""
    width = len(region.readout)
    return sum(math.comb(width, weight) for weight in range(bit_flips + 1)) / (1 << width)


def _region_survival(region: Region, batches: list[_Sums], num_references: int, floor: float) -> tuple[float, float]:
    """A region's survival and its relative variance; without references, what its calibration predicts."""
    shots, total, variance = sum(
        np.array([values[sums.items < num_references].sum() for values in (sums.shots, sums.total, sums.variance)])
        for sums in batches
    ) + np.zeros(3)
    if not shots:
        return max(1 - region.error, MIN_SURVIVAL), 0.0
    survival, noise = np.array([total / shots - floor, math.sqrt(variance) / shots]) / (1 - floor)
    _check_survival(np.array([survival]), np.array([noise]))
    return survival, (noise / survival) ** 2


def _check_survival(survival: Floats, noise: Floats) -> None:
    margin = survival - np.maximum(MIN_SURVIVAL, _MIN_STANDARD_ERRORS * noise)
    if margin.min() < 0:
        worst = margin.argmin()
        raise WeakSignalError(f"only {survival[worst]:.1%} (+-{noise[worst]:.1%}) of a self-overlap survived the noise")
