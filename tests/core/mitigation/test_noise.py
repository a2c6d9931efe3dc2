"""Mitigation and packing on the emulator, against the exact kernel."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

from qkern import Circuit, FidelityKernel, QuantumFeatures, expectations, get_backend
from qkern.backend import Limits
from qkern.feature_maps import ZMap, ZZMap
from qkern.kernels import WeakSignalError
from qkern.mitigation.overlaps import OverlapReader
from support.backends import MemoryDevice, line_target

X = np.random.default_rng(0).uniform(-1, 1, (12, 3))
MAP = ZZMap(bandwidth=0.3)
EXACT = FidelityKernel(MAP)(X)


def emulator(target, **noise):
    return get_backend("emulator", device=MemoryDevice(target=target), **noise)


def emulated_queue(target, **noise):
    """A remote device whose jobs run on the emulator."""
    local = emulator(target, **noise)

    def run(program, angles, shots, rng):
        return local.sample(local.compile(*program), angles, shots, int(rng.integers(2**60)))

    return MemoryDevice(target=target, run=run)


def rms(matrix):
    return np.sqrt(np.mean((matrix - EXACT) ** 2))


def test_mitigation_recovers_the_kernel_on_one_scale():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)), shots=4096, random_state=0)
    plan = kernel.plan(X)
    assert plan.entries == 78
    gram = kernel(X)
    assert rms(gram) < 0.02
    assert np.array_equal(kernel(X[:1], X), gram[:1])
    raw = kernel.set_params(mitigation=None)(X)
    assert rms(raw) > 4 * rms(gram)
    assert np.array_equal(kernel.diag(X), np.diag(raw))
    assert kernel.usage.circuits == plan.circuits


@pytest.mark.parametrize("pack", [False, True])
def test_error_bars_match_the_scatter(pack):
    backend = emulator(line_target(6))
    runs = [
        FidelityKernel(MAP, backend=backend, shots=500, pack=pack, random_state=seed).estimate(X[:5])
        for seed in range(60)
    ]
    values, errors = (
        np.array([getattr(run, name)[np.triu_indices(5, 1)] for run in runs]) for name in ("values", "errors")
    )
    misses = np.sqrt(np.mean((values - EXACT[np.triu_indices(5, 1)]) ** 2, axis=0))
    assert 0.75 < np.mean(misses / errors.mean(axis=0)) < 1.1


def test_noise_that_flips_single_bits_is_undone():
    """Readout errors that the calibration does not state are far from depolarising, and can be undone exactly."""
    device = emulated_queue(line_target(3, edge_error=0, readout=(0.1, 0.1)), idle_decay=False)
    device.target = line_target(3, readout=(0, 0))
    assert rms(FidelityKernel(MAP, backend=device, shots=10**6)(X)) < 0.004


def uneven(*errors, width=9, readouts=None):
    """A device whose three regions are not alike, although its calibration says that they are."""
    real = line_target(width)
    edges = {
        edge: replace(figures, gate_error=errors[min(edge) // 3]) for edge, figures in real.edge_calibration.items()
    }
    qubits = {
        q: replace(figures, readout=(readouts or {}).get(q, figures.readout))
        for q, figures in real.qubit_calibration.items()
    }
    device = emulated_queue(replace(real, edge_calibration=edges, qubit_calibration=qubits))
    device.target = real
    return device


def test_each_packed_region_has_its_own_reference():
    kernel = FidelityKernel(MAP, backend=uneven(0.002, 0.03, 0.08), shots=8192, pack=True)
    plan, found = kernel.plan(X), kernel.estimate(X)
    assert plan.entries_per_circuit == 3
    assert rms(found.values) < 0.025  # one fit for all regions gives 0.040
    assert kernel.usage.shots == plan.shots < 8192 * (78 / 3 + 5)
    assert set(found.report.qubits.qubit[:3]) == {6, 7, 8}


@pytest.mark.parametrize("kind", [FidelityKernel, QuantumFeatures])
@pytest.mark.parametrize(
    "faults", [{"errors": (0.01, 0.7, 0.01)}, {"errors": (0.01,) * 3, "readouts": {4: (0.5, 0.5)}}]
)
def test_the_entries_of_a_dead_region_move(kind, faults):
    device = uneven(*faults["errors"], readouts=faults.get("readouts"))
    client, exact = kind(MAP, backend=device, shots=8192, pack=True), kind(MAP).estimate(X).values
    plan, found = client.plan(X), client.estimate(X)
    assert np.sqrt(np.mean((found.values - exact) ** 2)) < 0.025
    assert found.shots.max() == found.shots.min() == 8192
    assert plan.shots < client.usage.shots < 1.6 * plan.shots
    assert set(found.report.qubits.qubit[:1]) <= {3, 4, 5}
    assert clone(client).plan(X).circuits == 0
    assert clone(client).set_params(mitigation=None).estimate(X).values == pytest.approx(found.raw)


def test_one_dead_qubit_leaves_the_other_features_and_says_so_in_its_bars():
    device = uneven(0.01, width=3, readouts={1: (0.5, 0.5)})
    found, exact = QuantumFeatures(MAP, backend=device, shots=4096).estimate(X), QuantumFeatures(MAP).estimate(X).values
    dead = found.errors.mean(axis=0) > 0.15
    assert dead.sum() == 3
    assert abs(found.values - exact)[:, ~dead].max() < 0.08
    assert np.mean(abs(found.values - exact)[:, dead] <= 2 * found.errors[:, dead]) > 0.8
    assert found.report.qubits.measured_error[0] == pytest.approx(0.5, abs=0.05)


def test_auto_packs_on_devices_and_their_snapshots_only():
    assert FidelityKernel(backend=get_backend("emulator", gate_error=0.01)).plan(X).entries_per_circuit == 1
    real, rehearsed = (FidelityKernel(backend=b(line_target(9))).plan(X) for b in (emulated_queue, emulator))
    assert (real, real.entries_per_circuit) == (rehearsed, 3)


def test_counts_taken_without_mitigation_only_need_references_later():
    kernel = FidelityKernel(MAP, backend=emulated_queue(line_target(3)), shots=4096, mitigation=None)
    raw = kernel(X[:6], X[6:])
    plan = kernel.set_params(mitigation="auto").plan(X[:6], X[6:])
    assert plan.shots == plan.mitigation_shots == 12 * 4096
    found = kernel.estimate(X[:6], X[6:])
    assert (kernel.usage.shots, kernel.plan(X[:3], X[6:]).shots) == (48 * 4096, 0)
    assert np.array_equal(found.raw, raw)
    assert found.values == pytest.approx(EXACT[:6, 6:], abs=0.04)


def test_raw_counts_keep_the_references_nearest_to_them_in_time():
    device = emulated_queue(line_target(3, edge_error=0.003))
    kernel = FidelityKernel(MAP, backend=device, mitigation=None)
    kernel(X[:2], X[2:4])
    before = kernel.set_params(mitigation="auto")(X[:2], X[2:4])
    device.run = emulated_queue(line_target(3, edge_error=0.06)).run
    kernel(X[4:6])
    assert np.array_equal(kernel(X[:2], X[2:4]), before)


def test_raw_values_are_not_measured_again_for_a_dead_region():
    kernel = FidelityKernel(MAP, backend=uneven(0.01, 0.7, 0.01), shots=4096, pack=True, twirl=False, mitigation=None)
    plan, first = kernel.plan(X), kernel(X)
    assert np.array_equal(kernel(X), first)
    assert kernel.usage.shots == plan.shots


def test_regions_are_judged_each_time_that_the_ended_jobs_have_doubled():
    device, ended = emulated_queue(line_target(3, limits=Limits(circuits_per_job=1, queued_jobs=1))), []

    def judge(self, counts):
        ended.append(counts.num_ended)
        return np.zeros(1, dtype=bool)

    with mock.patch.object(OverlapReader, "dead_regions", judge):
        FidelityKernel(MAP, backend=device, twirl=False)(X[:4])
    assert ended == [1, 2, 4, 8, 16, len(device.jobs)]


def test_references_are_simulated_once_however_often_they_are_read():
    device = emulated_queue(line_target(3, limits=Limits(circuits_per_job=5, queued_jobs=1)))
    with mock.patch.object(
        OverlapReader, "_true_values", autospec=True, side_effect=OverlapReader._true_values
    ) as true:
        FidelityKernel(MAP, backend=device, twirl=False)(X[:4])
    assert (len(device.jobs), true.call_count) == (5, 1)


def test_each_call_has_references_of_its_own_time():
    device = emulated_queue(line_target(3, edge_error=0.003))
    kernel = FidelityKernel(MAP, backend=device, shots=8192)
    before = kernel(X[:7])
    device.run = emulated_queue(line_target(3, edge_error=0.06)).run
    found = kernel.estimate(X)
    assert rms(found.values) < 0.024
    assert np.array_equal(found.values[:7, :7], before)
    assert set(found.report.references.run) == {0, 1}


@pytest.mark.parametrize(
    ("first", "second", "reused"), [(False, "auto", 0), ("auto", False, 0), (True, "auto", 6), ("auto", True, 6)]
)
def test_twirled_and_plain_counts_are_kept_apart(first, second, reused):
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)), twirl=first)
    kernel(X[:3])
    assert kernel.set_params(twirl=second).plan(X[:3]).reused_entries == reused


def test_references_whose_true_values_are_all_zero_keep_the_bars_small():
    bell = Circuit(2).add("h", 0).add("cx", 0, 1)
    found = expectations(bell, "Z0", backend=emulator(line_target(2)), random_state=0)
    assert abs(found.values.item()) < 3 * found.errors.item() < 0.3


def test_a_wide_overlap_is_recovered():
    rows, backend = np.random.default_rng(1).uniform(-0.02, 0.02, (4, 40)), emulator(line_target(40, edge_error=0.008))
    found, exact = FidelityKernel(backend=backend, shots=4096, random_state=0).estimate(rows), FidelityKernel()(rows)
    assert found.raw.max() < 0.15
    assert np.all(abs(found.values - exact) <= 3 * found.errors)
    assert found.errors.max() < 0.15


def test_results_from_before_a_recalibration_are_kept_and_stay_on_scale():
    options = {"shots": 8192, "pack": False}
    FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.003)), **options)(X[:8])
    later = FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.03, readout=(0.05, 0.1))), **options)
    assert rms(later(X)) < 0.02
    assert later.usage.reused_entries == 36


def test_a_recalibration_costs_nothing_when_all_is_measured():
    first = FidelityKernel(MAP, backend=emulated_queue(line_target(3)))(X[:3])
    later = FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.03)))
    assert (later.plan(X[:3]).circuits, later.plan(X[:4]).reused_entries) == (0, 6)
    assert np.array_equal(later(X[:3]), first)
    assert later.usage.circuits == 0


def test_a_day_of_hopeless_noise_does_not_spoil_later_runs():
    with pytest.raises(WeakSignalError):
        FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.5)), shots=8192)(X[:5])
    later = FidelityKernel(MAP, backend=emulated_queue(line_target(3)), shots=8192)
    assert later(X[5:]) == pytest.approx(EXACT[5:, 5:], abs=0.06)
    before, plan = later.usage.circuits, later.plan(X)
    assert rms(later(X)) < 0.02
    assert later.usage.circuits - before == plan.circuits
    assert plan.entries - plan.reused_entries == 78 - 28


def test_two_emulated_devices_do_not_share_counts():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)))
    kernel(X[:3])
    assert kernel.set_params(backend=emulator(line_target(3, edge_error=0.03))).plan(X[:3]).reused_entries == 0


def test_a_raw_diagonal_is_one_job_of_the_entries_in_the_matrix():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)), mitigation=None, twirl=False)
    diagonal = kernel.diag(X[[0, 1, 2, 0]])
    assert (kernel.usage.jobs, kernel.usage.circuits) == (1, 3)
    assert np.array_equal(diagonal, np.diag(kernel(X[[0, 1, 2, 0]])))


def test_a_device_far_worse_than_its_calibration_is_stopped_after_the_first_jobs():
    device = emulated_queue(line_target(3, edge_error=0.5))
    device.target = line_target(3, paid=True, limits=Limits(circuits_per_job=200, queued_jobs=3))
    waits = iter([0])
    device.schedule.queue_polls = lambda: next(waits, 9)
    for _ in range(2):
        with pytest.raises(WeakSignalError, match="survived the noise"):
            FidelityKernel(MAP, backend=device, max_shots=10**6, shots=4096)(X)
        assert [job["status"].state for job in device.jobs.values()] == ["done", "cancelled", "cancelled"]


def test_a_signal_too_weak_to_recover_is_refused_but_kept():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3, edge_error=0.5)), random_state=0)
    with pytest.raises(WeakSignalError, match="too weak"):
        kernel(X)
    assert kernel.set_params(mitigation=None).plan(X).circuits == 0


def test_a_hopeless_job_is_not_sent_to_a_paid_device():
    device = MemoryDevice(target=line_target(3, edge_error=0.6, paid=True))
    with pytest.raises(WeakSignalError, match="nothing was run"):
        FidelityKernel(backend=device, max_shots=10**9)(X)
    assert device.jobs == {}


def test_nothing_is_paid_for_if_only_the_extrapolated_circuit_is_hopeless():
    device = MemoryDevice(target=line_target(3, edge_error=0.25, paid=True))
    kernel = FidelityKernel(backend=device, max_shots=10**9, mitigation="zne")
    assert kernel.plan(X[:2]).estimated_error < 0.99
    with pytest.raises(WeakSignalError, match="nothing was run"):
        kernel(X[:2])
    assert device.jobs == {}


def test_bit_flip_tolerance_counts_outcomes_of_low_weight():
    stay = np.cos(X[:4, None] - X[None, :4]) ** 2
    expected = stay.prod(axis=2) * (1 + ((1 - stay) / stay).sum(axis=2))
    for backend in "local", emulator(line_target(3)):
        found = FidelityKernel(ZMap(reps=1), backend=backend, shots=50_000, bit_flips=1, random_state=0)(X[:4])
        assert found == pytest.approx(expected, abs=0.015)
