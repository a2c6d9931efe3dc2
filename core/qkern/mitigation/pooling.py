"""Adding up the circuits of each value, whichever runs and regions they ran in, and correcting their sum."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qkern.ir.arrays import Floats, Ints
from qkern.mitigation.estimate import Estimate
from qkern.mitigation.report import Findings
from qkern.mitigation.response import Response, variance_at

MIN_SURVIVAL = 0.05


class Sums(NamedTuple):
    """``[circuit, column]``: the shots, and the sums of their scores and of the squares of those."""

    shots: Floats
    total: Floats
    squares: Floats


class Range(NamedTuple):
    """The values that a quantity can take, up to 1."""

    lowest: float
    floor: float = 0.0
    """The value that random bits give."""

    @property
    def top(self) -> float:
        """The largest excess over the floor."""
        return 1 - self.floor

    def shot_variance(self, sums: Sums) -> Floats:
        """The variance of one shot's score. Half a shot at each bound is added, so that it is never zero."""
        mean = (sums.total + (self.lowest + 1) / 2) / (sums.shots + 1)
        return np.asarray(np.maximum((sums.squares + (self.lowest**2 + 1) / 2) / (sums.shots + 1) - mean**2, 0))

    def bounded(self, excess: Floats, variance: Floats) -> Floats:
        """Values from their ``excess`` over the floor. One that is mostly noise is drawn towards the floor."""
        return np.asarray(np.clip(self.floor + excess / (1 + (4 * variance) ** 2), self.lowest, 1))


@dataclass(frozen=True)
class Fit:
    """What the references of one run say about its noise. Arrays are ``[region, column]``."""

    signs: Floats
    line: Response
    raw_share: Floats
    """The weight of the raw values in their blend with corrected ones, as held-out references advise."""
    error_ratio: Floats
    """The error of that blend, as a share of the error of corrected values."""
    gain_variance: Floats
    """The variance of the line at the largest true value, by which an extrapolation divides."""
    loss: Floats
    """The loss of signal whose effect on the data the references cannot show."""
    coherent_variance: Floats
    """What coherent errors add to the variance of every value, where no references measure them."""
    drift: float = 0.0
    """The relative change of all slopes from the start of the run to its end."""
    survival: tuple[Floats, Floats] | None = None
    """The share of the signal that is left, and its standard error, in any number of columns."""
    findings: Findings | None = None


class Normalised(NamedTuple):
    """Values at one noise scale, less the floor and divided by their gain, which is what references give there."""

    values: Floats
    variance: Floats
    """From shots and twirls."""
    gain_variance: Floats
    """Relative to the square of the gain."""
    signal: Floats
    """The share of the references' signal that errors other than the calibrated readout's leave."""
    kind: Floats
    """The ``Run.calibrating`` of the references, or NaN where a value was not measured."""


class Pool:
    """``[row, column]``: sums over circuits, and means of what else is known of them, weighted by their shots."""

    def __init__(self, shape: tuple[int, int], limits: Range) -> None:
        self._width, self._range = shape[1], limits
        self._totals: dict[object, Floats] = defaultdict(lambda: np.zeros(shape))

    def add(self, rows: Ints, sums: Sums, known: dict[Any, Floats]) -> None:
        """Add circuits to their ``rows``. ``known`` has named ``[circuit, column]`` arrays."""
        terms = sums._asdict() | {"circuits": np.sign(sums.shots), "between": sums.total**2 / np.maximum(sums.shots, 1)}
        cells = (rows[:, None] * self._width + np.arange(self._width)).ravel()
        for name, term in (terms | {name: sums.shots * table for name, table in known.items()}).items():
            np.add.at(self._totals[name].reshape(-1), cells, term.ravel())

    def estimate(self) -> Estimate:
        """The mean scores, with the errors that shots give them."""
        sums = Sums(*(self._totals[name] for name in Sums._fields))
        variance = self._range.shot_variance(sums) / np.maximum(sums.shots, 1)
        return Estimate(self.mean("total"), np.sqrt(variance), sums.shots.astype(np.int64))

    def variance(self, uncancelled: float) -> Floats:
        """The variance of the mean scores from both shots and twirls, given ``Reader.uncancelled``."""
        found = self.estimate()
        scatter = (self.mean("between") - found.values**2) / np.maximum(self._totals["circuits"] - 1, 1)
        return np.asarray(found.errors**2 + uncancelled * np.maximum(scatter - found.errors**2, 0))

    def corrected(self, raw: Estimate, unverified: Sequence[float]) -> Estimate:
        """The mean scores with the fitted lines inverted, blended with the ``raw`` values as references advise.

        ``unverified`` has the terms of a further variance, for each unit of the square of ``Fit.loss``.
        """
        found, mean = self.estimate(), self.mean
        slope, share = np.maximum(mean("slope"), MIN_SURVIVAL / 2), mean("raw_share")
        excess = np.clip((found.values - self._range.floor - mean("offset")) / slope, -2, 2)
        variance = (found.errors**2 + variance_at([*map(mean, range(4))], excess)) / slope**2
        values = (1 - share) * self._range.bounded(excess, variance) + share * raw.values
        variance = np.maximum(variance * mean("error_ratio") ** 2, (share * raw.errors) ** 2)
        variance += variance_at(unverified, excess) * mean("loss") ** 2 + mean("coherent")
        return Estimate(values, np.sqrt(np.minimum(variance, 1)), found.shots)

    def normalised(self, uncancelled: float) -> Normalised:
        """What is extrapolated. Nothing is clipped, as that would bias it."""
        gain, excess = np.maximum(self.mean("gain"), 1e-3), self.mean("total") - self._range.floor
        variance, of_gain = self.variance(uncancelled), self.mean("gain_variance") / self._range.top**2
        signal = np.maximum(self.mean("signal"), 1e-3)
        kind = np.where(self._totals["shots"], self.mean("kind"), np.nan)
        return Normalised(excess / gain, variance / gain**2, of_gain / gain**2, signal, kind)

    def mean(self, name: object) -> Floats:
        """The mean over the shots of a ``known`` array, or of the scores if the name is ``"total"``."""
        return np.asarray(self._totals[name] / np.maximum(self._totals["shots"], 1))
