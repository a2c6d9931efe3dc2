"""Reading counts with the help of reference circuits, whose true values are known.

References go through the same template as the data, with inputs near the data's, and are spread evenly through each
run. ``Reader`` holds what all quantities share. A subclass says how an outcome is scored and what a reference's true
value is.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qkern.backend import Simulator, Task
from qkern.backend.registry import resolve_backend
from qkern.errors import WeakSignalError
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation import readout
from qkern.mitigation.estimate import Estimate
from qkern.mitigation.extrapolation import extrapolated
from qkern.mitigation.pooling import MIN_SURVIVAL, Fit, Pool, Range, Sums
from qkern.mitigation.report import Columns, Findings, NoiseReport, drift_table
from qkern.mitigation.response import Response, fit_response, raw_shares, variance_at
from qkern.runtime import Coverage, Measurements, Region
from qkern.runtime.coverage import RunRecord
from qkern.runtime.request import Circuits, Run, Variant

JITTER = 0.15
"""The radians by which a reference's angles differ from those of a sample, so that no sample is its own reference."""

_SIMULATION_SECONDS = 20
_STALE_LOSS = 0.15
_AMPLIFICATION = 2.0
"""Extrapolation multiplies a chance error in the loss for each unit of noise scale by about this."""
_BALANCED = 16
"""Fewer twirls than this leave a first-order coherent error, which would widen the error bars."""
_FEWEST, _MOST = 12, 192
"""The references of a run take the shots of between this many items, unless it has fewer items itself."""
SCALED_ROWS = 4
"""Under noise scaling, references only normalise the values. This many rows do, and every scale has the same ones."""
EIGENSTATES, SUPERPOSITIONS = 1, 2
"""The kinds of ``Run.calibrating`` reference. In the first, qubits pass each gate in its eigenstates, so the signal
decays smoothly with the noise scale. In the second, half of them are in superpositions, which show phase errors."""


class Reader(ABC):
    """Chooses references for one kind of quantity, and turns counts into estimates of it."""

    share: float
    """The references' shots, as a share of the items'."""
    scaled_items: int
    """Under noise scaling, they take the shots of about this many items instead."""
    uncancelled: float
    """The share of the variance between twirls that stays in their mean. Balanced twirls cancel its first order."""
    excess_loss: float
    """Roughly how much faster than its references a value decays with the noise scale, as a share of their rate."""
    range: Range
    num_columns: int = 1
    num_groups: int = 1
    """How many sets of columns need references of their own."""
    least_doubt: float = 0.0
    """The share of the loss that counts as unverified even for references like the data, which may fit by chance."""

    simulates: bool = True
    """Whether references may be circuits like the data's, whose true values have to be simulated."""
    scale: int = 0
    """The noise scale of its circuits if their values are to be extrapolated, and otherwise 0."""
    needs_eigenstates: bool = False
    """Whether every value is to be combined with a noise scale that has ``EIGENSTATES`` references."""

    def __init__(self, is_wanted: bool) -> None:
        self.is_wanted = is_wanted
        """Whether references are to be run. If not, those of earlier runs still tell which regions were dead."""
        self._fits: dict[str, tuple[int, Fit]] = {}
        self._simulated: dict[str, tuple[Floats, bool]] = {}

    @abstractmethod
    def _references(self, count: int, rng: np.random.Generator) -> Floats:
        """The inputs of ``count`` references."""

    @abstractmethod
    def _true_values(self, run: Run) -> tuple[Floats, bool]:
        """``[reference, column]``, NaN where one tells nothing of a column, and whether they are like the data."""

    @abstractmethod
    def _sums(self, part: Measurements, signs: Floats, columns: Bools, groups: Ints) -> Sums:
        """Score circuit ``c`` in the columns ``columns[groups[c]]``."""

    @abstractmethod
    def _placement(self, items: Ints) -> tuple[Ints, Bools, Ints]:
        """The row of the result that each item adds to, and the ``columns`` and ``groups`` that it is scored in."""

    @abstractmethod
    def _survival(self, counts: RunRecord, parts: list[Measurements], fit: Fit) -> tuple[Floats, Floats, Floats]:
        """``Fit.survival``, and ``[region, bit]``: the factor by which each bit's signal has shrunk."""

    @abstractmethod
    def _unverified(self) -> tuple[float, float, float, float]:
        """The terms of the variance that references unlike the data leave, for each unit of squared loss of signal."""

    def _expected_slope(self, region: Region) -> float:
        """The slope from true values to scores, by the calibration."""
        return 1.0

    def _unmeasured_loss(self, region: Region) -> float:
        """The loss of signal to allow for where there are no references. The calibration may be stale."""
        return _STALE_LOSS + 1 - self._expected_slope(region) * (1 - 2 * float(np.mean(region.readout)))

    def _coherent_variance(self, region: Region) -> float:
        """The variance to allow for untwirled errors where there are no references. They move small values too."""
        return 0.0

    def _gate_signal(self, fit: Fit) -> Floats:
        """``[region, column]``: the share of the signal that is left once the calibrated readout is allowed for."""
        return fit.line.slope + fit.line.offset

    def _signs(self, counts: RunRecord, parts: list[Measurements]) -> Floats:
        return readout.calibrated_signs(counts.regions, counts.run.variant == "twirled")

    def _raw_signs(self, regions: Sequence[Region]) -> Floats:
        return readout.raw_signs(regions)

    def _offset_doubt(self, run: Run) -> float:
        return 0.02

    def are_possible(self, variant: Variant) -> bool:
        """Whether circuits that are sent in this way can have references at all."""
        return True

    def accepts(self, run: Run) -> bool:
        """Whether the references of an earlier run may be used."""
        return True

    def expected_signal(self, region: Region, scale: int) -> float:
        """Roughly the share of a value that the calibration says is left, with the gates' errors at this scale."""
        read_right = readout.read_right(region)
        return read_right * min((1 - region.error) / read_right, 1) ** scale

    def size(self, items: int, circuits: int, source: Circuits) -> int:
        """How many reference circuits to run among the ``circuits`` that measure this many ``items``."""
        if is_scaled := self._only_normalises(source):
            wanted = max(circuits * max(min(self.scaled_items / items, 0.3), min(2 / items, 0.75), 1 / 16), SCALED_ROWS)
        else:
            wanted = max(circuits * max(self.share, min(_FEWEST / items, 2)), 2, self.num_groups)
        total = int(min(wanted, _MOST * source.twirls))
        return total - total % (self._twirls_each(total, source) * (SCALED_ROWS if is_scaled else 1))

    def choose(self, circuits: int, source: Circuits, rng: np.random.Generator) -> tuple[Floats, int]:
        """The ``references`` and ``calibrating`` of a run with this many reference circuits."""
        return self._references(circuits // self._twirls_each(circuits, source), rng), 0

    def substitutes(self) -> Floats | None:
        """Items of known value, which serve as the references of an earlier run that had none."""
        return None

    def check(self, source: Circuits) -> None:
        """Raise if the calibration alone shows that the circuits are not worth paying for."""
        return

    def dead_regions(self, counts: RunRecord) -> Bools:
        """The regions whose references show that they have too little signal to be of use."""
        weak = self._weak(counts) & (self.scale <= 1)  # extrapolation does without a scale that has no signal
        # With a dead qubit in every region, the other qubits' values are still worth having.
        dead = weak.any(axis=1) if self.num_columns == 1 or not weak.any(axis=1).all() else weak.all(axis=1)
        return np.asarray(dead & (self.is_wanted or not dead.all()))

    def refusal(self, counts: RunRecord) -> Exception:
        """The error for a run whose regions are all dead."""
        survival, error = (np.min(part, axis=1) for part in self.fit(counts).survival or ())
        return WeakSignalError(f"only {max(survival.max(), 0):.1%} (+-{error.max():.1%}) of it survived the noise")

    def fit(self, counts: RunRecord) -> Fit:
        """What the references that have come back say."""
        if self._fits.get(counts.run.name, (None,))[0] != counts.num_ended:
            self._fits[counts.run.name] = counts.num_ended, self._fitted(counts)
        return self._fits[counts.run.name][1]

    def estimate(
        self, coverage: Coverage, num_rows: int, amplified: Sequence[tuple[Reader, Coverage]] = ()
    ) -> Estimate:
        """``[row, column]``: the values that a request measured, extrapolated if it also ran ``amplified``."""
        raw, corrected, findings = self._pools(coverage, num_rows)
        plain = raw.estimate()
        if not self.is_wanted:
            return plain
        found, shared = corrected.corrected(plain, self._unverified()), 0.0
        if amplified:
            scaled = [(1, corrected, findings), *((r.scale, *r._pools(own, num_rows)[1:]) for r, own in amplified)]
            points = [(scale, pool.normalised(self.uncancelled)) for scale, pool, _ in scaled]
            is_twirled = all(record.run.variant == "twirled" for record in coverage.records.values())
            # Coherent errors follow no rule as the scale grows, so without twirls the error bars cannot shrink.
            unseen = _unseen_error(found, plain, self.range) if is_twirled else found.errors
            found = extrapolated(found, points, self.range, self.excess_loss, unseen)
            chance = (max((run.unsteadiness for run in runs), default=0) / scale for scale, _, runs in scaled)
            shared = _AMPLIFICATION * self.excess_loss * math.hypot(*chance)
            found = replace(found, errors=np.hypot(found.errors, shared * (found.values - self.range.floor)))
        return replace(
            found, report=NoiseReport(plain.values, found.values, found.errors, findings, shared_error=shared)
        )

    def donor(self, coverage: Coverage, record: RunRecord) -> RunRecord:
        """The run whose references describe this one."""
        return coverage.donor(record, self.accepts)

    def _pools(self, coverage: Coverage, num_rows: int) -> tuple[Pool, Pool, list[Findings]]:
        """The raw scores, the corrected ones, and what the references of each run showed."""
        raw, corrected = (Pool((num_rows, self.num_columns), self.range) for _ in range(2))
        findings = {}
        for record in list(coverage.records.values()):
            donor = self.donor(coverage, record) if self.is_wanted else None
            for part in record.of_items():
                rows, columns, groups = self._placement(part.items)
                raw.add(rows, self._sums(part, self._raw_signs(record.regions), columns, groups), {})
                if donor and (fit := self.fit(donor)):
                    known = {name: table[part.regions] for name, table in self._tables(fit, donor.run).items()}
                    known["slope"] *= 1 + (donor is record) * fit.drift * (part.times[:, None] - 0.5)
                    corrected.add(rows, self._sums(part, fit.signs, columns, groups), known)
                    findings[donor.run.name] = fit.findings
        return raw, corrected, [*filter(None, findings.values())]

    def _tables(self, fit: Fit, run: Run) -> dict[object, Floats]:
        """The ``[region, column]`` arrays that a ``Pool`` corrects with. The terms of the variance are numbered."""
        offset, slope, variance = fit.line
        tables: dict[object, Floats] = dict(enumerate(variance))
        tables |= {"offset": offset, "slope": np.maximum(slope, MIN_SURVIVAL), "coherent": fit.coherent_variance}
        tables |= {"raw_share": fit.raw_share, "error_ratio": fit.error_ratio, "loss": fit.loss}
        if self.scale:
            tables |= {"gain": slope + offset / self.range.top, "gain_variance": fit.gain_variance}
            tables |= {"signal": self._gate_signal(fit), "kind": np.full(slope.shape, run.calibrating)}
        return tables

    def _can_give_zeros(self, variant: Variant) -> bool:
        """Whether circuits that are sent in this way can be made to keep every qubit unentangled and give all zeros."""
        return variant == "twirled"

    def _only_normalises(self, source: Circuits) -> bool:
        """Whether the references need only show each scale's signal, and leave the rest to extrapolation."""
        return bool(self.scale) and self._can_give_zeros(source.variant)

    def _twirls_each(self, circuits: int, source: Circuits) -> int:
        """A reference gets as many twirls as an item, unless that leaves too few references to fit."""
        twirls, groups = source.twirls, 1 if self._only_normalises(source) else self.num_groups
        while twirls > 1 and circuits // twirls < (2 * _FEWEST if twirls > _BALANCED else _FEWEST // 3) * groups:
            twirls //= 2
        return twirls

    def _weak(self, counts: RunRecord) -> Bools:
        """Where too little signal is left, and the references are enough to be sure of it."""
        survival, error = self.fit(counts).survival or np.ones((2, len(counts.regions), 1))
        return np.asarray((survival < np.maximum(MIN_SURVIVAL, 3 * error)) & (survival + 3 * error < 5 * MIN_SURVIVAL))

    def _fitted(self, counts: RunRecord) -> Fit:
        run, regions, parts = counts.run, counts.regions, list(counts.of_references())
        signs, zero = self._signs(counts, parts), np.zeros((len(regions), self.num_columns))
        expected = zero + [[self._expected_slope(region)] for region in regions]
        if parts and run.name not in self._simulated:
            self._simulated[run.name] = self._true_values(run)
        true, verified = self._simulated[run.name] if parts else (np.empty(0), False)
        if np.isnan(true).all():
            loss: Floats = zero + [[self._unmeasured_loss(region)] for region in regions]
            line, coherent = Response(zero, expected, np.array([zero] * 4)), map(self._coherent_variance, regions)
            return Fit(signs, line, zero, 1 + zero, zero, loss, zero + np.c_[list(coherent)])
        references, drift = _ReferenceCounts(self, parts, true, signs), 0.0
        for _ in range(2):
            line, residuals = fit_response(
                *references.pooled(drift), expected, self._offset_doubt(run), run.variant == "twirled"
            )
            drift, over_time, unsteadiness = references.drift(line)
        held_out, raw_share, error_ratio = references.held_out(line, residuals, self._raw_signs(regions))
        # References that only normalise are the same at every scale, so their differences are no error of the gain.
        of_gain = variance_at(line.variance, self.range.top) if verified else references.noise_of_mean()
        fit = Fit(signs, line, raw_share, error_ratio, of_gain, zero, zero, drift)
        survival, error, of_bits = self._survival(counts, parts, fit)
        qubits = {
            "qubit": np.ravel([region.qubits or range(len(region.readout)) for region in regions]),
            "measured_error": (1 - np.minimum(of_bits.ravel(), 1)) / 2,
            "calibrated_error": np.mean([region.readout for region in regions], axis=-1).ravel(),
        }
        loss = (1 - np.clip(survival[:, : self.num_columns], 0, 1)) * (self.least_doubt if verified else 1)
        findings = Findings(held_out, over_time, qubits, unsteadiness)
        return replace(fit, loss=loss, survival=(survival, error), findings=findings)


def simulator_for(task: Task) -> Simulator | None:
    """The local simulator, if it can give the true values of references soon enough."""
    local = resolve_backend("local")
    return local if isinstance(local, Simulator) and local.cost(task) <= _SIMULATION_SECONDS else None


def _unseen_error(corrected: Estimate, raw: Estimate, limits: Range) -> Floats:
    """No noise scale shows the paths that decay very fast. In mid-range, they leave 2.5% of the RMS correction."""
    position = (corrected.values - limits.lowest) / (1 - limits.lowest)
    return np.asarray(
        0.025 * np.sqrt(4 * abs(position * (1 - position)) * np.mean((corrected.values - raw.values) ** 2))
    )


class _ReferenceCounts:
    """The scores of a run's reference circuits, less the reader's floor. Arrays are ``[reference, region, column]``."""

    def __init__(self, reader: Reader, parts: list[Measurements], true: Floats, signs: Floats) -> None:
        self._reader, self._parts, self._informs, self._floor = reader, parts, ~np.isnan(true), reader.range.floor
        self._true = np.repeat(np.nan_to_num(true - self._floor)[:, None], len(signs), axis=1)
        self._items, self._regions, self._times = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("items", "regions", "times")
        )
        self._each, self._pool = self._scored(signs)
        found = self._pool.estimate()
        self._shots = found.shots.reshape(self._true.shape).astype(float)
        self._measured, self._noise = self._seen(found.values - self._floor), self._seen(found.errors**2)

    def pooled(self, drift: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The arguments of ``fit_response``, with each true value scaled by the drift at the times when it ran."""
        exposure = self._seen(1 + drift * (self._pool.mean("time") - 0.5))
        return self._true * exposure, self._measured, self._noise, self._shots

    def noise_of_mean(self) -> Floats:
        """``[region, column]``: the variance that shots and twirls give the mean of all references."""
        shares = self._shots / np.maximum(self._shots.sum(axis=0), 1)
        return np.asarray((shares**2 * self._seen(self._pool.variance(self._reader.uncancelled))).sum(axis=0))

    def drift(self, line: Response) -> tuple[float, Columns, float]:
        """The steady change of the signal, shrunk as far as noise explains it, and two fields of ``Findings``."""
        each, expected = self._each, (line.slope * self._true)[self._items, self._regions]
        found = each.total - each.shots * (line.offset[self._regions] + self._floor)
        products, squares = (expected * found).sum(axis=1), (each.shots * expected**2).sum(axis=1)
        time = self._times - np.average(self._times, weights=squares + 1e-300)
        leverage = max(squares @ time**2, 1e-9)  # zero if all ran at once, or if no true value differs from the floor
        rate = (products - squares) @ time / leverage
        surprise = (products - squares * (1 + rate * time)) ** 2
        variance = surprise @ time**2 / leverage**2
        trust = max(1 - 4 * variance / max(rate**2, 1e-300), 0) * (len(time) >= _FEWEST)
        steady, table = float(np.clip(rate * trust, -1, 1)), drift_table(self._times, products, squares, surprise)
        return steady, table, self._unsteadiness(products - squares * steady * time, squares, surprise)

    def _unsteadiness(self, products: Floats, squares: Floats, surprise: Floats) -> float:
        """From the steps between jobs. All scales see a steady drift or one jump alike, so neither counts."""
        job = np.repeat(np.arange(len(self._parts)), [len(part.items) for part in self._parts])
        found, expected, variance = (np.bincount(job, sums) for sums in (products, squares + 1e-12, surprise))
        steps = np.sort(np.diff(found / expected) ** 2)[:-1]
        excess = steps.mean() / 2 - np.mean(variance / expected**2) if len(steps) else 0
        return float(np.sqrt(max(excess, 0) / len(found)))

    def held_out(self, line: Response, residuals: Floats, raw_signs: Floats) -> tuple[Columns, Floats, Floats]:
        """The columns of ``NoiseReport.references``, ``Fit.raw_share`` and ``Fit.error_ratio``."""
        seen, true, slope = self._shots > 0, self._true + self._floor, np.maximum(line.slope, MIN_SURVIVAL)
        raw = self._seen(self._scored(raw_signs)[1].mean("total"))
        variance = (self._noise + variance_at(line.variance, self._true)) / slope**2
        corrected = self._reader.range.bounded(self._true + residuals / slope, variance)
        share, ratio = raw_shares(seen * (raw - true), seen * (corrected - true), seen.sum(axis=0))
        mitigated, error = corrected + share * (raw - corrected), np.sqrt(np.minimum(variance, 1)) * ratio
        return {"true": true[seen], "raw": raw[seen], "mitigated": mitigated[seen], "error": error[seen]}, share, ratio

    def _scored(self, signs: Floats) -> tuple[Sums, Pool]:
        """The sums of each circuit, and those of each reference in each region."""
        found = (self._reader._sums(part, signs, self._informs, part.items) for part in self._parts)
        each, (count, regions, columns) = Sums(*map(np.concatenate, zip(*found, strict=True))), self._true.shape
        pool = Pool((count * regions, columns), self._reader.range)
        pool.add(self._items * regions + self._regions, each, {"time": self._times[:, None]})
        return each, pool

    def _seen(self, pooled: Floats) -> Floats:
        """An array from a pool, with 0 where there were no shots."""
        return np.asarray(pooled.reshape(self._shots.shape) * (self._shots > 0))
