"""Default mitigation of deep circuits, on a device whose noise is not the emulator's."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

from qkern import FidelityKernel, ProjectedKernel, QuantumFeatures, RandomizedKernel, get_backend
from qkern.backend import Limits, Price
from qkern.feature_maps import ChebyshevMap, HamiltonianMap, IQPMap, ReuploadingMap, ZZMap
from qkern.mitigation import NoiseReport, methods, references
from support.backends import MemoryDevice, line_target
from support.deep_noise import NOISES, DeepNoise, Noise

KINDS = [QuantumFeatures, FidelityKernel]
DEEP = {QuantumFeatures: ZZMap(reps=16, bandwidth=0.2), FidelityKernel: ZZMap(reps=8, bandwidth=0.08)}
X = np.random.default_rng(3).normal(size=(6, 3))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_meets_the_targets(kind, feature_map, noise, rows):
    options = {"shots": 2**19, "random_state": 0, "mitigation": "scalable"}
    plan = kind(feature_map, backend=DeepNoise(rows.shape[1]), **options).plan(rows)
    client = kind(feature_map, backend=DeepNoise(rows.shape[1], NOISES[noise], int(0.4 * plan.shots)), **options)
    found, truth = client.estimate(rows), kind(feature_map).estimate(rows).values
    errors, raw, bars = (part[found.errors > 0] for part in (found.values - truth, found.raw - truth, found.errors))
    assert 20 <= plan.depth <= 60
    assert (client.usage.circuits, client.usage.shots, client.usage.jobs) == (plan.circuits, plan.shots, plan.jobs)
    assert rms(errors) < rms(raw) / 5
    assert rms(bars) < 2 * rms(errors)
    assert np.mean(abs(errors) <= 2 * bars) >= 0.88
    assert not found.report.concerns


@pytest.mark.parametrize("kind", KINDS)
def test_errors_are_a_fifth_of_the_raw_ones_and_within_their_bars(kind):
    assert_meets_the_targets(kind, DEEP[kind], "mixed", X)


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["exchange", "jump"])
@pytest.mark.parametrize(
    ("kind", "feature_map"),
    [
        (QuantumFeatures, IQPMap(reps=12, entanglement="linear", bandwidth=0.4)),
        (QuantumFeatures, ChebyshevMap(reps=12, bandwidth=0.1)),
        (FidelityKernel, HamiltonianMap(reps=5, n_qubits=4, bandwidth=0.3)),
        (FidelityKernel, ReuploadingMap(reps=12, bandwidth=0.15)),
    ],
)
def test_other_maps_and_noises(kind, feature_map, noise):
    assert_meets_the_targets(kind, feature_map, noise, np.random.default_rng(0).normal(size=(8, 4)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "most"), [(1, 3.5), (2, 3.5), (10, 2.25), (40, 2.0)])
def test_the_plan_shows_the_method_and_its_cost(kind, rows, most):
    client, data = kind(DEEP[kind], backend=DeepNoise(3), shots=4096), np.random.default_rng(0).normal(size=(rows, 3))
    plan, bare = client.plan(data), clone(client).set_params(mitigation=None).plan(data)
    assert (plan.mitigation, bare.mitigation) == ("references and noise scales 1, 2, 3", "none")
    assert plan.mitigation in str(plan)
    assert plan.shots - plan.mitigation_shots == bare.shots
    assert 1.8 * bare.shots < plan.shots <= most * bare.shots


@pytest.mark.parametrize(
    ("feature_map", "edge_error", "options", "method"),
    [
        (ZZMap(), 0.02, {}, "references"),
        (DEEP[FidelityKernel], 0.02, {"twirl": False}, "references"),
        (DEEP[FidelityKernel], 0.02, {}, "references and noise scales 1, 2, 3"),
        (DEEP[FidelityKernel], 0.05, {}, "references and noise scales 1, 2"),
        (DEEP[FidelityKernel], 0.1, {}, "references"),
        (DEEP[FidelityKernel], 1e-5, {}, "references"),
    ],
)
def test_only_scales_that_can_help_are_run(feature_map, edge_error, options, method):
    target = line_target(3, edge_error=edge_error)
    qubits = {q: type(figures)(figures.readout) for q, figures in target.qubit_calibration.items()}
    device = MemoryDevice(target=replace(target, qubit_calibration=qubits))
    assert FidelityKernel(feature_map, backend=device, **options).plan(X).mitigation == method


def test_the_scales_alternate_as_often_as_fees_allow():
    plans = [
        FidelityKernel(DEEP[FidelityKernel], backend=MemoryDevice(target=line_target(3, price=price))).plan(X)
        for price in (Price(per_shot=1e-3), Price(per_job=10, per_shot=1e-3))
    ]
    assert [plan.jobs for plan in plans] == [16, 4]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_deep", [False, True])
def test_scalable_is_auto_with_no_simulator(kind, is_deep, monkeypatch):
    client = kind(DEEP[kind] if is_deep else ZZMap(), backend=DeepNoise(3), shots=256, random_state=0)
    with mock.patch.object(references, "resolve_backend", side_effect=AssertionError("a simulator was asked")):
        scalable = clone(client).set_params(mitigation="scalable").estimate(X[:3])
    monkeypatch.setattr(references, "_SIMULATION_SECONDS", -1)
    beyond = kind(**client.get_params(deep=False)).set_params(backend=DeepNoise(3), journal=False).estimate(X[:3])
    assert np.array_equal(scalable.values, beyond.values)
    assert np.array_equal(scalable.errors, beyond.errors)


def test_scalable_reuses_the_counts_of_auto_but_not_its_simulated_references():
    features = QuantumFeatures(ZZMap(), backend=DeepNoise(3), random_state=0)
    first = features.estimate(X)
    plan = features.set_params(mitigation="scalable").plan(X)
    found = features.estimate(X)
    assert 0 < plan.shots == plan.mitigation_shots
    assert np.array_equal(found.raw, first.raw)
    assert set(found.report.references.true) == {1} != set(first.report.references.true)
    assert features.plan(X).shots == 0


@pytest.mark.parametrize("earlier", ["auto", "scalable"])
def test_references_of_different_kinds_are_not_taken_for_a_trend(earlier):
    feature_map = ZZMap(reps=6, bandwidth=0.2)
    features = QuantumFeatures(feature_map, backend=DeepNoise(3, NOISES["dephasing"]), shots=2**14, random_state=0)
    features.set_params(mitigation=earlier).estimate(X)
    found, truth = features.set_params(mitigation="zne").estimate(X), QuantumFeatures(feature_map).estimate(X).values
    assert rms(found.values - truth) < rms(found.raw - truth) / 2


@pytest.mark.parametrize("noise", ["dephasing", "mixed"])
@pytest.mark.parametrize("circuits", [1, 8])
def test_bars_hold_where_fees_leave_too_few_twirls_to_extrapolate(noise, circuits):
    device, feature_map = DeepNoise(3, NOISES[noise]), DEEP[QuantumFeatures]
    device.target = replace(device.target, limits=Limits(min_shots=2**14 // circuits))
    features = QuantumFeatures(feature_map, backend=device, shots=2**14, random_state=0, mitigation="scalable")
    plan, found, truth = features.plan(X), features.estimate(X), QuantumFeatures(feature_map).estimate(X).values
    assert (plan.mitigation, plan.twirls) == ("references", circuits)
    assert rms(found.values - truth) < rms(found.raw - truth) * (0.7 if circuits > 1 else 1.05)
    assert np.mean(abs(found.values - truth) <= 2 * found.errors) >= 0.88


@pytest.mark.parametrize("feature_map", [ZZMap(bandwidth=0.15), ReuploadingMap(reps=3, bandwidth=0.5)])
def test_bars_without_twirls_or_references_cover_coherent_errors(feature_map):
    options = {"twirl": False, "mitigation": "scalable", "shots": 2**14, "random_state": 0}
    rows = np.random.default_rng(1).normal(size=(12, 4))
    found = QuantumFeatures(feature_map, backend=DeepNoise(4, NOISES["coherent"]), **options).estimate(rows)
    errors = found.values - QuantumFeatures(feature_map).estimate(rows).values
    assert np.mean(abs(errors) <= 2 * found.errors) >= 0.88
    assert rms(found.errors) < 2 * rms(errors)


def test_bars_allow_for_the_fast_decays_that_shot_noise_hides():
    feature_map, rows = ChebyshevMap(reps=12, bandwidth=0.1), np.random.default_rng(12).normal(size=(3, 4))
    device = DeepNoise(4, NOISES["jump"], jump_at=140_000)
    found = QuantumFeatures(feature_map, backend=device, shots=2**14, random_state=11).estimate(rows)
    errors = found.values - QuantumFeatures(feature_map).estimate(rows).values
    assert np.mean(abs(errors) <= 2 * found.errors) >= 0.88
    assert rms(found.errors) < 2 * rms(errors)


@pytest.mark.slow
def test_the_bars_of_a_randomized_kernel_allow_for_noise_that_is_not_depolarising():
    feature_map, device = ZZMap(reps=12, bandwidth=0.05), DeepNoise(3, Noise(dephasing=0.01))
    found = RandomizedKernel(feature_map, n_bases=300, shots=128, backend=device, random_state=0).estimate(X)
    misses = (found.values - FidelityKernel(feature_map)(X))[np.triu_indices(len(X), 1)]
    assert np.mean(abs(misses) <= 2 * found.errors[np.triu_indices(len(X), 1)]) >= 0.88


def test_values_from_several_pieces_keep_the_largest_shared_error():
    tables = np.zeros((3, 1, 1))
    reports = [NoiseReport(*tables, [], shared_error=error) for error in (0.0, 0.1)]
    assert NoiseReport.joined(reports, *tables).shared_error == 0.1


@pytest.mark.parametrize("is_steady", [True, False])
def test_noise_that_changes_from_job_to_job_gives_all_values_a_shared_error(is_steady):
    device, levels = DeepNoise(3), np.random.default_rng(0)

    def sample(*job):
        device.noise = Noise(depolarising=0.008 * (1 if is_steady else levels.uniform(0.3, 1.7)))
        return DeepNoise.sample(device, *job)

    kernel = ProjectedKernel(DEEP[QuantumFeatures], backend=device, shots=2**14, random_state=0)
    with mock.patch.object(device, "sample", sample):
        found = kernel.estimate(X[:3])
    assert found.report.shared_error == (pytest.approx(0, abs=0.01) if is_steady else pytest.approx(0.1, 0.5))
    assert np.all(abs(found.values - ProjectedKernel(kernel.feature_map)(X[:3])) <= 2.5 * found.errors + 1e-9)


def queue(**changes):
    device = DeepNoise(3)

    def run(program, angles, shots, rng):
        return device.sample(program, angles, shots, int(rng.integers(2**60)))

    return MemoryDevice(target=replace(device.target, **changes), run=run)


@pytest.mark.parametrize("kind", KINDS)
def test_values_that_were_measured_before_any_scaling_are_not_paid_for_again(kind, monkeypatch):
    client = kind(DEEP[kind], backend=queue(), shots=256)
    with monkeypatch.context() as earlier:
        earlier.setattr(methods, "_DEEP", 1000)
        before = client.estimate(X[:3])
    assert client.plan(X[:3]).shots == 0
    plan, spent = client.plan(X[:4]), client.usage.shots
    found = client.estimate(X[:4])
    new = 3 if kind is QuantumFeatures else 4
    assert (plan.shots, plan.shots - plan.mitigation_shots) == (client.usage.shots - spent, new * 256)
    assert "scales" in plan.mitigation
    assert plan.shots < 3.5 * new * 256
    assert np.array_equal(found.values[:3, : before.values.shape[1]], before.values)
    assert (client.plan(X[:3]).shots, client.plan(X[:4]).shots) == (0, 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("earlier", [["auto"], ["auto", "scalable"]])
def test_zne_after_other_methods_uses_the_scale_that_it_pays_for(kind, earlier):
    client = kind(ZZMap(), backend=queue(), shots=256)
    before = [client.set_params(mitigation=name).estimate(X[:3]) for name in earlier]
    plan, spent = client.set_params(mitigation="zne").plan(X[:3]), client.usage.shots
    found = client.estimate(X[:3])
    assert plan.shots == plan.mitigation_shots == client.usage.shots - spent
    with mock.patch.object(references, "extrapolated", lambda corrected, *rest: corrected):
        unscaled = client.estimate(X[:3])
    assert np.mean((found.values != unscaled.values)[found.errors > 0]) > 0.6
    assert client.plan(X[:3]).shots == client.set_params(mitigation=earlier[0]).plan(X[:3]).shots == 0
    assert np.array_equal(client.estimate(X[:3]).values, before[0].values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("is_deep", "earlier"), [(True, ["zne"]), (False, ["zne"]), (False, [None, "zne"])])
def test_auto_after_zne_uses_the_scale_that_was_paid_for(kind, is_deep, earlier):
    client = kind(DEEP[kind] if is_deep else ZZMap(), backend=queue(), shots=256)
    *_, before = (client.set_params(mitigation=name).estimate(X[:2]) for name in earlier)
    assert client.set_params(mitigation="auto").plan(X[:2]).shots == 0
    assert np.array_equal(client.estimate(X[:2]).values, before.values)
    assert client.plan(X[:3]).mitigation == "references" + is_deep * " and noise scales 1, 2, 3"


@pytest.mark.parametrize("jobs_before", [2, 5, 14])
def test_an_interrupted_call_goes_on_with_every_scale(jobs_before):
    device, options = DeepNoise(3), {"shots": 256, "random_state": 0}
    features, sample, calls = QuantumFeatures(DEEP[QuantumFeatures], backend=device, **options), device.sample, []
    plan = features.plan(X[:2])

    def interrupted(*job):
        calls.append(job)
        if len(calls) == jobs_before + 1:
            raise KeyboardInterrupt
        return sample(*job)

    with mock.patch.object(device, "sample", interrupted):
        with pytest.raises(KeyboardInterrupt):
            features.estimate(X[:2])
        features.estimate(X[:2])
    assert features.usage.shots == plan.shots


def test_raw_counts_are_extrapolated_later_without_being_measured_again():
    features = QuantumFeatures(DEEP[QuantumFeatures], backend=queue(), shots=256, mitigation=None)
    features.estimate(X[:3])
    plan = features.set_params(mitigation="auto").plan(X[:3])
    assert 0 < plan.shots == plan.mitigation_shots
    assert "scales" in plan.mitigation


def test_a_scale_that_leaves_no_signal_is_done_without():
    feature_map = DEEP[FidelityKernel]
    kernel = FidelityKernel(feature_map, backend=DeepNoise(3, Noise(depolarising=0.06)), shots=8192, random_state=0)
    found, truth = kernel.estimate(X), FidelityKernel(feature_map)(X)
    assert rms(found.values - truth) < rms(found.raw - truth) / 4
    assert np.mean(abs(found.values - truth) <= 2 * found.errors) >= 0.88


def test_packed_regions_of_the_emulator_are_extrapolated():
    device = get_backend("emulator", device=MemoryDevice(target=line_target(9, edge_error=0.004)), over_rotation=0.01)
    features = QuantumFeatures(DEEP[QuantumFeatures], backend=device, shots=2**15, random_state=0)
    plan, found, truth = (
        features.plan(X),
        features.estimate(X),
        QuantumFeatures(DEEP[QuantumFeatures]).estimate(X).values,
    )
    assert (plan.entries_per_circuit, plan.mitigation) == (3, "references and noise scales 1, 2, 3")
    assert rms(found.values - truth) < rms(found.raw - truth) / 5
