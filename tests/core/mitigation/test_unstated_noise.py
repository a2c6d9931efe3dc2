"""Default mitigation under noise that neither the calibration nor the method assumes."""

import numpy as np
import pytest

import qkern
from qkern import FidelityKernel, ProjectedKernel, QuantumFeatures, RandomizedKernel
from qkern.feature_maps import HamiltonianMap, ReuploadingMap, ZZMap
from qkern.mitigation import references
from support.deep_noise import DeepNoise, Noise
from support.unstated_noise import NOISES, UnstatedNoise

MAP = ZZMap(bandwidth=0.15)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def measure(kind, noise, feature_map=MAP, width=4, rows=16, **options):
    """The estimate, its errors and those of its raw values, and its error bars, where these are not zero."""
    X, options = np.random.default_rng(width).normal(size=(rows, width)), {"shots": 8192, "random_state": 0} | options
    plan = kind(feature_map, backend=UnstatedNoise(width), **options).plan(X)
    client = kind(feature_map, backend=UnstatedNoise(width, drift_shots=plan.shots, **NOISES[noise]), **options)
    found, truth = client.estimate(X), kind(feature_map).estimate(X).values
    assert (client.usage.circuits, client.usage.shots, client.usage.jobs) == (plan.circuits, plan.shots, plan.jobs)
    seen = found.errors > 0
    return found, (found.values - truth)[seen], (found.raw - truth)[seen], found.errors[seen]


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("kind", "most"), [(FidelityKernel, 0.011), (QuantumFeatures, 0.016)])
@pytest.mark.parametrize(
    ("feature_map", "width"),
    [
        (MAP, 4),
        pytest.param(ReuploadingMap(bandwidth=0.5), 4, marks=pytest.mark.slow),
        pytest.param(HamiltonianMap(bandwidth=0.3, n_qubits=4), 4, marks=pytest.mark.slow),
        pytest.param(ZZMap(bandwidth=0.1), 8, marks=pytest.mark.slow),
    ],
)
def test_errors_are_small_and_within_their_bars(kind, most, noise, feature_map, width):
    # The values of one run share the error of its references, so coverage is judged over several runs.
    rows, seeds = 16 if width == 4 else 10, range(8 if feature_map is MAP else 3)
    runs = [measure(kind, noise, feature_map, width, rows, random_state=seed)[1:] for seed in seeds]
    errors, raw, bars = np.concatenate(runs, axis=1)
    assert np.mean(abs(errors) <= 2 * bars) >= 0.88
    if feature_map is MAP:
        assert 0.02 < rms(raw) < 0.25
        assert rms(errors) < most
        assert rms(bars) < min(0.04, 2 * rms(errors))
    else:
        assert rms(raw) > 2 * rms(errors)
        # The Hamiltonian map has 29 two-qubit gates, which these noises give raw errors of up to 0.34.
        assert rms(errors) < max(0.022, rms(raw) / 10)
        # Its kernel is extrapolated, and the drift takes four fifths of the last scale's signal during the run.
        is_extrapolated = kind is FidelityKernel and isinstance(feature_map, HamiltonianMap)
        assert rms(bars) < (0.05 if is_extrapolated and noise == "drift" else 0.04)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("kind", [FidelityKernel, QuantumFeatures])
def test_without_twirls_it_is_still_no_worse_than_raw_and_the_bars_hold(kind, noise):
    _, errors, raw, bars = measure(kind, noise, rows=24, twirl=False)
    assert rms(errors) < rms(raw) * (1.1 if noise in ("coherent", "all") else 0.6)
    assert np.mean(abs(errors) <= 2 * bars) >= 0.8


def test_drift_is_fitted_against_time_when_items_do_not_span_the_run():
    found, errors, _, _ = measure(QuantumFeatures, "drift", rows=150, twirl=False, shots=10**6)
    assert rms(errors) < 0.014  # a fit that ignores time gives 0.028
    assert found.report.drift.signal.is_monotonic_decreasing


def test_a_steady_drift_is_not_taken_for_changes_from_job_to_job():
    found, errors, _, bars = measure(FidelityKernel, "drift", ZZMap(reps=6, bandwidth=0.1), width=3, rows=6)
    assert 0 < found.report.drift.signal.min() < 0.8
    assert found.report.shared_error < 0.03
    assert np.mean(abs(errors) <= 2 * bars) >= 0.88


@pytest.mark.parametrize("kind", [ProjectedKernel, RandomizedKernel])
def test_the_other_kernels_are_mitigated_too(kind):
    _, errors, raw, bars = measure(kind, "all", rows=10, shots=2048)
    assert rms(errors) < min(0.025, rms(raw) / 2)
    assert np.mean(abs(errors) <= 2 * bars) >= 0.88


@pytest.mark.parametrize("kind", [FidelityKernel, QuantumFeatures])
def test_references_need_no_simulator(kind, monkeypatch):
    """As for circuits too wide and deep to simulate."""
    monkeypatch.setattr(references, "_SIMULATION_SECONDS", -1)
    _, errors, raw, bars = measure(kind, "all")
    assert rms(errors) < 0.6 * rms(raw)
    assert np.mean(abs(errors) <= 2 * bars) >= 0.9
    assert rms(bars) < rms(raw)


def test_extrapolation_removes_what_such_references_leave(monkeypatch):
    monkeypatch.setattr(references, "_SIMULATION_SECONDS", -1)
    options = {"feature_map": ZZMap(bandwidth=0.05, reps=4), "width": 3, "rows": 4, "shots": 2**22}
    plain, extrapolated = (measure(QuantumFeatures, "damping", mitigation=m, **options)[1] for m in ("auto", "zne"))
    assert rms(extrapolated) < 0.7 * rms(plain)


@pytest.mark.parametrize("kind", [FidelityKernel, QuantumFeatures, RandomizedKernel])
@pytest.mark.parametrize(("width", "pack"), [(4, False), (40, True)])
def test_mitigation_adds_at_most_a_quarter_to_a_40_and_40_job(kind, width, pack):
    X, client = np.random.default_rng(0).normal(size=(80, 4)), kind(MAP, backend=UnstatedNoise(width), pack=pack)
    calls = [(X[:40],), (X[40:],) if kind is QuantumFeatures else (X[40:], X[:40])]
    default = sum((client.plan(*call) for call in calls), qkern.runtime.Plan())
    client.set_params(twirl=False, mitigation=None)
    bare = sum(client.plan(*call).shots for call in calls)
    assert default.shots - default.mitigation_shots == bare
    assert 0.03 * bare < default.mitigation_shots <= 0.25 * bare


def test_the_report_shows_references_drift_and_weak_qubits():
    found = measure(FidelityKernel, "drift")[0]
    report, held_out = found.report, found.report.references
    assert report.values.raw.to_numpy() == pytest.approx(found.raw.ravel())
    assert rms(held_out.mitigated - held_out.true) < 0.02 < 0.05 < rms(held_out.raw - held_out.true)
    assert report.drift.signal.iloc[0] > 1.05 > 0.95 > report.drift.signal.iloc[-1]
    assert "within two error bars" in str(report)
    assert [axis.get_title() for axis in qkern.plots.plot_report(found).axes][2:] == ["Drift", "Weakest qubits"]
    with pytest.raises(ValueError, match="no report"):
        qkern.plots.plot_report(FidelityKernel().estimate([[0.0]]))


@pytest.mark.parametrize("kind", [FidelityKernel, QuantumFeatures])
def test_few_untwirled_references_do_not_understate_coherent_errors(kind):
    feature_map, misses = ZZMap(bandwidth=0.3), []
    for seed in range(15):
        X, device = np.random.default_rng(seed).uniform(-1, 1, (6, 3)), UnstatedNoise(3, **NOISES["coherent"])
        found = kind(feature_map, backend=device, shots=3000, twirl=False, random_state=seed).estimate(X)
        seen = found.errors > 0
        misses += list(abs(found.values - kind(feature_map).estimate(X).values)[seen] / found.errors[seen])
    assert np.mean(np.array(misses) > 3) < 0.015
    assert 0.55 < rms(misses) < 1


@pytest.mark.parametrize("string", ["ZX", "XZ"])
def test_twirled_errors_of_different_gates_do_not_add_coherently(string):
    """Each of 30 rotations by 0.05 shrinks Z by its cosine, where together they would turn it by 1.5."""
    circuit = qkern.Circuit(2)
    for _ in range(30):
        circuit = circuit.add("cz", 0, 1)
    device = DeepNoise(2, Noise(0, coherent=((string, 0.05),), readout=(0, 0), unevenness=0))
    found = qkern.expectations(circuit, ["Z0", "Z1"], backend=device, mitigation=None, shots=10**5, random_state=0)
    assert found.values.min() > np.cos(0.05) ** 30 - 0.02
