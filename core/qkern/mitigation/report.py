"""What is needed to judge a noisy run afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from qkern.ir.arrays import Floats

_DRIFT_INTERVALS = 8
_WEAKEST_SHOWN = 5
_LARGEST_TRUSTED_ERROR = 0.1

Columns = dict[str, Any]


class Findings(NamedTuple):
    """The columns of one run's part in the tables of a ``NoiseReport``."""

    references: Columns
    drift: Columns
    qubits: Columns
    unsteadiness: float = 0.0
    """The standard error that random changes from job to job give the run's mean signal."""


@dataclass(frozen=True, eq=False, repr=False)
class NoiseReport:
    """How noisy a run was, and how well it was mitigated. Print it, or draw it with ``qkern.plots.plot_report``.

    The tables are pandas data frames. Values that were measured by several calls have one ``run`` for each.

    Attributes:
        raw: The values before mitigation.
        mitigated: The values after it.
        errors: Their standard errors.
        shared_error: The standard error of a factor that all extrapolated values share, because the noise changed from
            job to job. ``errors`` include it, but it does not average out when values are combined.
    """

    raw: Floats
    mitigated: Floats
    errors: Floats
    _runs: Sequence[Findings] = ()
    _tolerances: Columns = field(default_factory=dict)
    shared_error: float = 0.0

    @staticmethod
    def joined(reports: Sequence[NoiseReport], raw: Floats, mitigated: Floats, errors: Floats) -> NoiseReport:
        """The findings of several reports, for values that were put together from theirs."""
        runs = [run for report in reports for run in report._runs]
        shared = max(report.shared_error for report in reports)
        return replace(reports[0], raw=raw, mitigated=mitigated, errors=errors, _runs=runs, shared_error=shared)

    def of(self, raw: Floats, mitigated: Floats, errors: Floats) -> NoiseReport:
        """The same findings, for other values that come from the same counts."""
        return replace(self, raw=raw, mitigated=mitigated, errors=errors)

    @property
    def values(self) -> Any:
        """The ``raw`` and ``mitigated`` value and the ``error`` of each ``row`` and ``column`` of the result."""
        row, column = np.indices(self.raw.shape).reshape(2, -1)
        found = {"raw": self.raw, "mitigated": self.mitigated, "error": self.errors}
        return _frame({"row": row, "column": column} | {name: array.ravel() for name, array in found.items()})

    @property
    def references(self) -> Any:
        """Each reference's ``true`` and ``raw`` value, and its ``mitigated`` value and ``error`` when held out."""
        return self._table("references", ["true", "raw", "mitigated", "error"])

    @property
    def drift(self) -> Any:
        """The references' ``signal``, relative to its mean and with its ``error``, at each ``time`` from 0 to 1."""
        return self._table("drift", ["time", "signal", "error"])

    @property
    def qubits(self) -> Any:
        """For each physical ``qubit``, weakest first: how often its bit was wrong, beside its calibrated readout."""
        table = self._table("qubits", ["qubit", "measured_error", "calibrated_error"])
        return table.dropna().sort_values("measured_error", ascending=False, ignore_index=True)

    @property
    def bit_flips(self) -> Any:
        """For a kernel with ``bit_flips``: the ``mean``, ``spread`` and ``error`` of its entries at every tolerance.

        All tolerances from 1 up are read from the same counts. The first rows are those whose spread exceeds the error
        by nearly the most, smallest first, as larger tolerances make a matrix less positive definite.
        """
        if not self._tolerances:
            raise ValueError("only a kernel with bit_flips above 0 and entries between different rows has this table")
        table = _frame(self._tolerances)
        shortfall = table.error - table.spread
        shortfall = shortfall.clip(lower=shortfall.min() + 0.05 * abs(shortfall.min()))
        return table.iloc[np.argsort(shortfall, kind="stable")].reset_index(drop=True)

    @property
    def concerns(self) -> list[str]:
        """The reasons not to trust the run, if there are any."""
        references, found = self.references, []
        miss = abs(references.mitigated - references.true).to_numpy()
        if not len(miss):
            found.append("no references ran, so the values rest on the calibration")
        elif (error := _rms(miss)) > _LARGEST_TRUSTED_ERROR:
            found.append(f"held-out references are off by {error:.2f} after mitigation")
        if (outside := np.sum(miss > 2 * references.error)) > 2 + 0.15 * len(miss):
            found.append(f"{outside} of {len(miss)} held-out reference values miss by more than two error bars")
        measured = np.ma.masked_where(self.errors == 0, self.mitigated)
        if measured.count() > 2 and (bar := _rms(self.errors[self.errors > 0])) > measured.std() / 2:
            found.append(f"error bars of {bar:.3f} hide the differences of {measured.std():.3f} between the values")
        return found

    def __repr__(self) -> str:
        references, drift = self.references, self.drift
        lines = {
            "values": f"{self.raw.size:,}",
            "RMS change by mitigation": f"{_rms(self.mitigated - self.raw):.4f}",
            "RMS error bar": f"{_rms(self.errors):.4f}",
            "held-out reference values": f"{len(references):,}",
        }
        if len(references):
            miss = references.mitigated - references.true
            lines |= {
                "  RMS error, raw": f"{_rms(references.raw - references.true):.4f}",
                "  RMS error, mitigated": f"{_rms(miss):.4f}",
                "  within two error bars": f"{(abs(miss) <= 2 * references.error).mean():.0%}",
            }
        if len(drift):
            lines["signal over time"] = f"{drift.signal.min():.2f} to {drift.signal.max():.2f}"
        for qubit in self.qubits.head(_WEAKEST_SHOWN).itertuples():
            lines[f"bit errors on qubit {qubit.qubit}"] = (
                f"{qubit.measured_error:.1%} (readout calibrated at {qubit.calibrated_error:.1%})"
            )
        if self._tolerances:
            lines["suggested bit_flips"] = str(self.bit_flips.bit_flips[0])
        concerns = [("concern", text) for text in self.concerns] or [("concerns", "none")]
        return "\n".join(f"{caption:<28}{text}" for caption, text in [*lines.items(), *concerns])

    def _table(self, name: str, columns: list[str]) -> Any:
        parts = [getattr(findings, name) for findings in self._runs]
        run = np.repeat(np.arange(len(parts)), [len(part[columns[0]]) for part in parts])
        return _frame({"run": run} | {c: np.concatenate([part[c] for part in parts] or [[]]) for c in columns})


def drift_table(times: Floats, products: Floats, squares: Floats, variances: Floats) -> Columns:
    """Pool each circuit's sums of ``expected * found`` and ``expected^2``, and the former's variance, by interval."""
    interval = np.minimum((times * _DRIFT_INTERVALS).astype(int), _DRIFT_INTERVALS - 1)
    found, expected, variance = (np.bincount(interval, s, _DRIFT_INTERVALS) for s in (products, squares, variances))
    seen = np.flatnonzero(expected > 0)
    signal, error = found[seen] / expected[seen], np.sqrt(variance[seen]) / expected[seen]
    return {"time": (seen + 0.5) / _DRIFT_INTERVALS, "signal": signal, "error": error}


def _frame(columns: Columns) -> Any:
    import pandas as pd

    return pd.DataFrame(columns)


def _rms(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
