"""Overlaps from counts: the chance that ``U(x)`` and then the inverse of ``U(y)`` give all zeros.

A quarter of the references pair a row with itself. They should give all zeros, so they show how often each bit flips.
The others pair two different rows, as the data do, and their true values are simulated.
"""

from collections.abc import Sequence

import numpy as np

from qkern.backend import Counts, Simulator, Task, TooLargeError
from qkern.errors import WeakSignalError
from qkern.ir import Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation import readout
from qkern.mitigation.pooling import MIN_SURVIVAL, Fit, Range, Sums
from qkern.mitigation.references import JITTER, SCALED_ROWS, Reader, simulator_for
from qkern.runtime import Measurements, Region
from qkern.runtime.coverage import RunRecord
from qkern.runtime.request import Circuits, Run


class OverlapReader(Reader):
    """Reads overlaps between the ``rows`` of a template that are numbered in ``left`` and those in ``right``."""

    share, least_doubt, scaled_items, uncancelled, excess_loss = 0.18, 0.15, 10, 0.8, 0.2

    def __init__(self, template: Template, rows: Floats, left: Ints, right: Ints, is_wanted: bool) -> None:
        super().__init__(is_wanted)
        self._template, self._rows, self._sides = template, rows, (left, right)
        self.range = Range(0.0, 0.5**template.num_qubits)

    def substitutes(self) -> Floats | None:
        """Each row with itself, unless the references have to be those of the other noise scales."""
        return None if self.scale else np.repeat(self._rows[:, None], 2, axis=1)

    def check(self, source: Circuits) -> None:
        predicted = 1 - source.regions[0].error
        if source.layout.target.paid and predicted < MIN_SURVIVAL / 10:
            raise WeakSignalError(f"the calibration predicts that {predicted:.2%} of it survives, so nothing was run")

    def _references(self, count: int, rng: np.random.Generator) -> Floats:
        if self.scale:
            rows = self._rows[np.arange(count) % SCALED_ROWS * len(self._rows) // SCALED_ROWS]
            # The journal tells references from samples, and from each other, by their angles.
            return np.repeat((rows + rng.normal(0, 1e-6, rows.shape))[:, None], 2, axis=1)
        first, second = (self._rows[rng.choice(side, count)] for side in self._sides)
        # Some pairs are drawn closer together, so that the true values span the whole range.
        distance = np.resize([0.0, 1.0, 0.5, 1.0], count)[:, None] * rng.uniform(0.7, 1, (count, 1))
        if not self._simulator(count):
            distance[:] = 0
        start = first + rng.normal(0, JITTER, first.shape)
        return np.stack([start, start + distance * (second - first)], axis=1)

    def _true_values(self, run: Run) -> tuple[Floats, bool]:
        apart, true = ~_self_overlaps(run), np.ones((len(run.references), 1))
        if not apart.any():
            return true, False
        true[apart], (first, second) = np.nan, np.moveaxis(run.references[apart], 1, 0)
        try:
            if simulator := self._simulator(len(first)):
                true[apart, 0] = np.diagonal(simulator.overlaps(self._template, first, second))
        except TooLargeError:  # only running a circuit shows how entangled it is
            pass
        return true, not np.isnan(true).any()

    def _simulator(self, count: int) -> Simulator | None:
        return simulator_for(Task("overlaps", self._template, 2 * count, count**2)) if self.simulates else None

    def _placement(self, items: Ints) -> tuple[Ints, Bools, Ints]:
        return items, np.ones((1, 1), dtype=bool), np.zeros(len(items), dtype=np.intp)

    def _sums(self, part: Measurements, signs: Floats, columns: Bools, groups: Ints) -> Sums:
        counts, zero = part.counts, (1 + signs) / 2
        scores, start = np.ones(len(counts.tally)), 2 * part.regions[counts.circuit]
        for bit, read in enumerate(counts.bits.T):
            scores *= zero[:, bit].take(start + read)
        return scored_sums(counts, scores, columns[groups])

    def _expected_slope(self, region: Region) -> float:
        return float(np.clip((1 - region.error) / _read_right([region])[0], MIN_SURVIVAL, 1))

    def _unverified(self) -> tuple[float, float, float, float]:
        return 0, 0, 0, 0.15**2

    def _gate_signal(self, fit: Fit) -> Floats:
        """The slope would not do, as the signs have already undone the errors that flip single bits."""
        return fit.survival[0][:, :1] if fit.survival else fit.line.slope

    def _signs(self, counts: RunRecord, parts: list[Measurements]) -> Floats:
        signs = super()._signs(counts, parts)
        for region, (shots, singles, products) in enumerate(
            zip(*_self_overlap_moments(counts, parts, signs), strict=True)
        ):
            if shots:
                noise = np.maximum(np.diag(products) - singles**2, 1 / shots) / shots
                pairs = products[np.triu_indices(len(singles), 1)]
                signs[region] = readout.corrected_signs(signs[region], singles, pairs, noise)
        return signs

    def _survival(self, counts: RunRecord, parts: list[Measurements], fit: Fit) -> tuple[Floats, Floats, Floats]:
        """The share of a self-overlap that is left, and then that of each bit, as one dead bit spoils an overlap."""
        raw, own = readout.raw_signs(counts.regions), _self_overlaps(counts.run)[:, None]
        pooled = np.zeros((len(raw), 3, 1))
        for part in parts:
            np.add.at(pooled, part.regions, np.stack(self._sums(part, raw, own, part.items), axis=1))
        sums, floor = Sums(*pooled.swapaxes(0, 1)), self.range.floor
        shots, scale = np.maximum(sums.shots, 1), (1 - floor) * _read_right(counts.regions)[:, None]
        whole, error = (sums.total / shots - floor) / scale, np.sqrt(self.range.shot_variance(sums) / shots) / scale
        of_bits, bit_error = self._bit_survival(counts, parts)
        return np.hstack([whole, of_bits]), np.hstack([error, bit_error + 0 * of_bits]), of_bits

    def _bit_survival(self, counts: RunRecord, parts: list[Measurements]) -> tuple[Floats, Floats]:
        """``[region, bit]``: the mean raw sign in self-overlaps; and ``[region, 1]``: a bound on its standard error."""
        shots, signs, _ = _self_overlap_moments(counts, parts, readout.raw_signs(counts.regions))
        return signs, np.maximum(shots, 1)[:, None] ** -0.5


def scored_sums(counts: Counts, scores: Floats, columns: Bools) -> Sums:
    """The sums of one score for each outcome, in the ``[circuit, 1]`` cells that count."""
    return Sums(*(columns * counts.total(values)[:, None] for values in (1.0, scores, scores**2)))


def _self_overlaps(run: Run) -> Bools:
    return np.asarray((run.references[:, 0] == run.references[:, 1]).all(axis=1))


def _read_right(regions: Sequence[Region]) -> Floats:
    return np.maximum([readout.read_right(region) for region in regions], MIN_SURVIVAL)


def _self_overlap_moments(counts: RunRecord, parts: list[Measurements], signs: Floats) -> tuple[Floats, Floats, Floats]:
    """For each region: the shots of its self-overlaps, each bit's mean sign, and the mean products of two signs."""
    (regions, width, _), is_own = signs.shape, _self_overlaps(counts.run)
    shots, singles, products = np.zeros(regions), np.zeros((regions, width)), np.zeros((regions, width, width))
    for part in parts:
        found = part.counts.regroup(np.where(is_own[part.items], part.regions, -1), regions).merged()
        for region in np.unique(found.circuit):
            own = found.circuit == region
            scores, tally = np.where(found.bits[own], *signs[region].T[::-1]), found.tally[own]
            shots[region] += tally.sum()
            singles[region] += tally @ scores
            products[region] += (scores.T * tally) @ scores
    return shots, singles / np.maximum(shots, 1)[:, None], products / np.maximum(shots, 1)[:, None, None]
