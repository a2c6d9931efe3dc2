"""The results of a run: a histogram of its counts, and the figure by which a noisy one is judged."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qkern.backend import Counts
from qkern.mitigation import Estimate, NoiseReport
from qkern.plots.style import FAINT, INK, axis, colour
from qkern.validation import whole_number

_MOST_ROWS, _MOST_POINTS, _WEAKEST_SHOWN = 8, 5000, 16


def plot_histogram(counts: Counts | Mapping[str, int], *, top: int = 32, ax: Axes | None = None) -> Axes:
    """The share of shots that gave each outcome, for the result of ``run`` or one row of it.

    Args:
        counts: Up to eight rows are drawn side by side.
        top: The number of outcomes to show. Rarer ones are summed in a bar named ``rest``.
    """
    if isinstance(counts, Counts) and len(counts) > _MOST_ROWS:
        raise ValueError(f"a histogram shows up to {_MOST_ROWS} rows, not {len(counts):,}; choose one, as in counts[0]")
    rows = [counts[row] for row in range(len(counts))] if isinstance(counts, Counts) else [counts]
    outcomes = sorted(set().union(*rows))
    shares = np.array([[row.get(outcome, 0) for outcome in outcomes] for row in rows], dtype=float)
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    shown = np.sort(np.argsort(-shares.sum(axis=0), kind="stable")[: whole_number("top", top)])
    labels, heights = [outcomes[column] for column in shown], shares[:, shown]
    if len(shown) < len(outcomes):
        labels, heights = [*labels, "rest"], np.column_stack([heights, 1 - heights.sum(axis=1)])
    ax, width = axis(ax), 0.8 / len(rows)
    for number, row in enumerate(heights):
        centres = np.arange(len(labels)) + (number + 0.5) * width - 0.4
        ax.bar(centres, row, width, color=colour(number), label=f"row {number}")
    upright = len(labels) * max(map(len, labels), default=0) > 48
    ax.set_xticks(range(len(labels)), labels, rotation=90 * upright, family="monospace", parse_math=False)
    ax.set(xlabel="outcome", ylabel="share of shots")
    if len(rows) > 1:
        ax.legend()
    return ax


def plot_report(found: Estimate | NoiseReport) -> Figure:
    """Four panels for a mitigated estimate: its values, its held-out references, the drift and the weakest qubits."""
    from matplotlib import pyplot

    report = found.report if isinstance(found, Estimate) else found
    if report is None:
        raise ValueError("this estimate has no report, as it was not mitigated on a noisy back end")
    figure, ((values, references), (drift, qubits)) = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")
    own, held_out = (table.iloc[:: 1 + len(table) // _MOST_POINTS] for table in (report.values, report.references))

    values.scatter(own.raw, own.mitigated, s=6, color=colour(0))
    values.set(title="What mitigation changed", xlabel="raw", ylabel="mitigated")
    values.axline((0, 0), slope=1, color=FAINT, zorder=0)

    for number, name in (1, "raw"), (0, "mitigated"):
        references.scatter(held_out.true, held_out[name] - held_out.true, s=6, color=colour(number), label=name)
    references.set(title="Held-out references", xlabel="true value", ylabel="error")
    references.axhline(0, color=FAINT, zorder=0)
    references.legend()

    for run, table in report.drift.groupby("run"):
        drift.errorbar(run + table.time, table.signal, table.error, marker="o", markersize=3, color=colour(0))
    drift.set(title="Drift", xlabel="time, in runs", ylabel="signal relative to the run's mean")

    weakest = report.qubits.drop_duplicates("qubit").head(_WEAKEST_SHOWN)
    names = weakest.qubit.astype(str)
    qubits.bar(names, weakest.measured_error, color=colour(0), label="measured")
    qubits.scatter(names, weakest.calibrated_error, marker="_", s=120, color=INK, label="calibrated readout", zorder=3)
    qubits.set(title="Weakest qubits", xlabel="physical qubit", ylabel="chance of a wrong bit")
    qubits.tick_params("x", rotation=90)
    qubits.legend()
    return figure
