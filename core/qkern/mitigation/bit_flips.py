"""Bit-flip tolerance (arXiv 2412.07915): the chance that an overlap circuit gives at most ``d`` ones, without noise.

The number of ones in an outcome is its Hamming weight. Self-overlaps should give weight zero, so their weights show how
many bits the noise flips. Undoing that exactly would multiply the variance at every qubit. Instead, each weight gets
the score whose mean comes closest to the noiseless chance over a wide family of true distributions, counting both bias
and shot noise (ridge regression).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np
from scipy.special import gammaln
from scipy.stats import binom

from qkern.ir import Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation.estimate import Estimate
from qkern.mitigation.overlaps import OverlapReader, scored_sums
from qkern.mitigation.pooling import Fit, Range, Sums
from qkern.mitigation.references import Reader
from qkern.mitigation.report import Columns
from qkern.runtime import Coverage, Measurements, Region
from qkern.runtime.coverage import RunRecord
from qkern.runtime.request import Circuits

_CLUSTERS = [(1,), (0.5, 0.5), (0, 1), (0.3, 0.3, 0.4), (0, 0.8, 0, 0.2)]
"""The ones of a true outcome come in independent clusters. These are their shares in clusters of one to four bits."""
_TABULATED_ENTRIES = 2000


class BitFlipReader(OverlapReader):
    """Reads overlaps that tolerate ``bit_flips`` ones. In place of signs it has scores, ``[region, weight]``."""

    simulates = False

    def __init__(
        self, template: Template, rows: Floats, left: Ints, right: Ints, is_wanted: bool, bit_flips: int
    ) -> None:
        super().__init__(template, rows, left, right, is_wanted)
        self._width, self._bit_flips = template.num_qubits, bit_flips
        self.range = Range(0.0, min(float(binom.cdf(bit_flips, self._width, 0.5)), 1 - 1e-9))

    def check(self, source: Circuits) -> None:
        """A shot with faults still tells of the weight, so the chance of having none is no reason to refuse."""

    def estimate(
        self, coverage: Coverage, num_rows: int, amplified: Sequence[tuple[Reader, Coverage]] = ()
    ) -> Estimate:
        found = super().estimate(coverage, num_rows, amplified)
        return replace(found, report=found.report and replace(found.report, _tolerances=self._tolerances(coverage)))

    def _tolerances(self, coverage: Coverage) -> Columns:
        """The columns of ``NoiseReport.bit_flips``, from a sample of the entries between different rows."""
        entries = np.flatnonzero(np.diff(coverage.request.items))
        entries = entries[:: 1 + len(entries) // _TABULATED_ENTRIES]
        position = np.full(coverage.request.num_items, -1)
        position[entries] = np.arange(len(entries))
        sums = np.zeros((3, len(entries), self._width + 1))
        for record in list(coverage.records.values()):
            tallies = np.zeros((len(record.regions), len(entries) + 1, self._width + 1))
            for part in record.of_items():
                own = part.counts
                where = part.regions[own.circuit], position[part.items][own.circuit], own.bits.sum(axis=1)
                np.add.at(tallies, where, own.tally)
            scores = self._scores(self.donor(coverage, record))[0]
            sums += [(tallies[:, :-1] @ scores**power).sum(axis=0) for power in range(3)]
        found = Sums(*sums[:, sums[0, :, 0] > 0, 1:-1])
        if not found.shots.size:
            return {}
        values, variance = np.clip(found.total / found.shots, 0, 1), self.range.shot_variance(found) / found.shots
        table = {"mean": values.mean(axis=0), "spread": values.std(axis=0), "error": np.sqrt(variance.mean(axis=0))}
        return {"bit_flips": np.arange(1, self._width)} | table

    def _scores(self, counts: RunRecord) -> tuple[Floats, Floats]:
        """``weight_scores`` for each region. The calibration counts as one shot, in case there are no others."""
        misread = np.mean([region.readout for region in counts.regions], axis=(1, 2))
        flipped, references = binom.pmf(np.arange(self._width + 1), self._width, misread[:, None]), set()
        for part in counts.of_references():
            np.add.at(flipped, (part.regions[part.counts.circuit], part.counts.bits.sum(axis=1)), part.counts.tally)
            references.update(part.items.tolist())
        found = []
        for region, tallies in zip(counts.regions, flipped, strict=True):
            lost = max(float(np.mean(np.diff(region.readout))), 0) * (counts.run.variant != "twirled")
            found.append(
                weight_scores(tallies / tallies.sum(), max(tallies.sum() / max(len(references), 1), 100), lost)
            )
        scores, biases = map(np.array, zip(*found, strict=True))
        return scores, biases

    def _raw_signs(self, regions: Sequence[Region]) -> Floats:
        return np.tile(np.arange(self._width + 1) <= self._bit_flips, (len(regions), 1)).astype(float)

    def _signs(self, counts: RunRecord, parts: list[Measurements]) -> Floats:
        return self._scores(counts)[0][:, :, self._bit_flips]

    def _fitted(self, counts: RunRecord) -> Fit:
        """Self-overlaps cannot show the bias of the scores at other weights, so twice its expected size is added."""
        fit, bias = super()._fitted(counts), self._scores(counts)[1][:, [self._bit_flips]]
        return replace(
            fit, line=fit.line._replace(variance=fit.line.variance + np.multiply.outer([4, 0, 0, 0], bias**2))
        )

    def _sums(self, part: Measurements, signs: Floats, columns: Bools, groups: Ints) -> Sums:
        counts = part.counts
        return scored_sums(counts, signs[part.regions[counts.circuit], counts.bits.sum(axis=1)], columns[groups])

    def _expected_slope(self, region: Region) -> float:
        return 1.0

    def _survival(self, counts: RunRecord, parts: list[Measurements], fit: Fit) -> tuple[Floats, Floats, Floats]:
        """The mean over the bits, as a few dead ones only add to the weight."""
        of_bits, error = self._bit_survival(counts, parts)
        return of_bits.mean(axis=1, keepdims=True), error, of_bits


def weight_scores(flipped: Floats, shots: float, lost: float = 0.0) -> tuple[Floats, Floats]:
    """``[weight, d]``: scores whose mean estimates the chance of a true weight up to ``d``. Then their RMS bias.

    Args:
        flipped: The distribution of the number of bits that noise flips. They are taken to be at random places.
        shots: Those of one value. With more of them, the scores may vary more to remove bias.
        lost: How much more often a 1 is misread than a 0.
    """
    weights, (true, prior) = np.arange(len(flipped)), _plausible_distributions(len(flipped) - 1)
    measured = true @ binom.pmf(weights, weights[:, None], 1 - lost) @ _transitions(flipped)
    moments = (measured.T * prior) @ measured + np.diag(prior @ measured / shots + 1e-15)
    scores = np.linalg.solve(moments, (measured.T * prior) @ (true.cumsum(axis=1) - 0.5)) + 0.5
    return scores, np.sqrt(prior @ (measured @ scores - true.cumsum(axis=1)) ** 2)


@lru_cache(maxsize=4)
def _plausible_distributions(width: int) -> tuple[Floats, Floats]:
    """``[distribution, weight]``, and the prior chance of each. A few have one or two bits that are always 1."""
    found, prior = [], []
    for mean, shares in product(np.sinh(np.linspace(0, np.arcsinh(width), 30)), _CLUSTERS):
        chances = np.ones(1)
        for size, share in enumerate(shares, 1):
            clusters = binom.pmf(np.arange(width // size + 1), width // size, min(share * mean / width, 1))
            chances = np.convolve(chances, np.bincount(size * np.arange(len(clusters)), clusters))
        for certain in range(3):
            found.append(np.bincount(np.minimum(np.arange(len(chances)) + certain, width), chances, width + 1))
            prior.append((0.02 if certain else 1) * (1 if mean else 5))
    return np.array(found), np.array(prior) / np.sum(prior)


def _transitions(flipped: Floats) -> Floats:
    """``[true weight, measured weight]``. Of ``count`` flipped bits, a hypergeometric number were ones."""
    width = len(flipped) - 1
    matrix, true = np.zeros((width + 1, width + 1)), np.arange(width + 1)[:, None]
    for count in np.flatnonzero(flipped > 1e-9).tolist():
        ones = np.arange(count + 1)
        ways = _log_choose(true, ones) + _log_choose(width - true, count - ones) - _log_choose(width, count)
        np.add.at(matrix, (true, np.clip(true + count - 2 * ones, 0, width)), flipped[count] * np.exp(ways))
    return matrix


def _log_choose(total: Ints | int, chosen: Ints | int) -> Floats:
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))
