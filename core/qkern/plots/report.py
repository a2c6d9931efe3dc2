"""The figure by which a noisy run is judged."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qkern.mitigation import Estimate, NoiseReport

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 5000
_WEAKEST_SHOWN = 16


def plot_report(found: Estimate | NoiseReport) -> Figure:
    """Four panels for a mitigated estimate: its values, its held-out references, the drift and the weakest qubits."""
    from matplotlib import pyplot

    from qkern.plots.style import FAINT, INK, colour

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
