"""The study of emulated IBM devices, and their layouts in plots and pages."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from qkern import FidelityKernel, ProjectedKernel, diagnose, plots
from qkern.feature_maps import ZZMap
from qkern.studies.entangled import devices

X = np.random.default_rng(0).uniform(-1, 1, (20, 3))


def test_mitigation_and_packing_pay_in_the_job(tmp_path):
    tables = devices(tmp_path, quick=True)
    job = next(iter(tables.values())).set_index(["method", "device"])
    assert (job.loc["mitigated", "kernel RMS error"] < job.loc["raw", "kernel RMS error"] / 2).all()
    assert job.loc[("packed", "melbourne"), "shots"] < job.loc[("mitigated", "melbourne"), "shots"] / 3
    assert (job.loc["mitigated", "shots"] <= 1.25 * job.loc["raw", "shots"]).all()
    gates = tables["Accuracy against qubits"].groupby("qubits")["two-qubit gates"].mean()
    assert gates[2] < gates[3]
    assert {path.name for path in tmp_path.iterdir()} == {"job.png", "open-questions.png"}


@pytest.mark.parametrize("kind", [FidelityKernel, ProjectedKernel])
def test_the_layout_shows_the_regions_of_the_plan(kind):
    kernel = kind(ZZMap(), backend="emulator:ibm:melbourne", pack=True)
    ax = plots.plot_layout(kernel, X, ax=Figure().subplots())
    colours = np.unique(ax.collections[-1].get_facecolors(), axis=0, return_counts=True)[1]
    assert np.count_nonzero(colours == 3) >= kernel.plan(X).entries_per_circuit > 1
    assert (colours.sum(), kernel.usage.shots) == (15, 0)


def test_a_noisy_device_needs_more_shots_and_is_on_the_page():
    ideal, noisy = (diagnose(FidelityKernel(ZZMap(), backend=name), X, X[:, 0] > 0) for name in ("local", "ibm:essex"))
    assert noisy.comparison == ideal.comparison
    assert noisy.concentration.shots_needed > 1.2 * ideal.concentration.shots_needed
    assert "Device layout" in noisy.to_html()
