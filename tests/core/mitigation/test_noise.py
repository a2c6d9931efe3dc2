"""The emulator against closed forms, and mitigation and packing against the exact kernel."""

from dataclasses import replace

import numpy as np
import pytest

from qkern import Circuit, FidelityKernel, get_backend
from qkern.backend import Limits, QubitCalibration, Target, TooLargeError
from qkern.feature_maps import ZMap, ZZMap
from qkern.ir import Feature, gate, lower
from qkern.kernels import WeakSignalError
from qkern.testing.probe import frequencies, true_probabilities
from support.backends import MemoryDevice, line_target

X = np.random.default_rng(0).uniform(-1, 1, (12, 3))
MAP = ZZMap(bandwidth=0.3)
EXACT = FidelityKernel(MAP)(X)


def emulator(target, **noise):
    return get_backend("emulator", device=MemoryDevice(target=target), **noise)


def emulated_queue(target):
    """A remote device whose jobs run on the emulator."""
    local = emulator(target)

    def run(program, angles, shots, rng):
        return local.sample(local.compile(*program), angles, shots, int(rng.integers(2**60)))

    return MemoryDevice(target=target, run=run)


def outcomes(backend, circuit, measured, rows=((0.0,),), shots=10**12):
    template, table = lower(circuit)
    return frequencies(backend.sample(backend.compile(template, measured), table.evaluate(np.array(rows)), shots, 0))


def rms(matrix):
    return np.sqrt(np.mean((matrix - EXACT) ** 2))


def test_without_noise_it_is_the_reference_simulator():
    rng = np.random.default_rng(0)
    labels = {
        "rx": 1,
        "ry": 1,
        "rz": 1,
        "p": 1,
        "rzz": 2,
        "rxx": 2,
        "cp": 2,
        "h": 1,
        "sx": 1,
        "cx": 2,
        "ecr": 2,
        "swap": 2,
    }
    backend = emulator(Target(5, frozenset(labels), qubit_calibration={0: QubitCalibration()}))
    for _ in range(5):
        gates = [
            gate(
                label,
                *rng.permutation(5)[: labels[label]].tolist(),
                angle=Feature(k % 7) if label[0] == "r" or label in ("p", "cp") else None,
            )
            for k, label in enumerate(rng.choice(list(labels), 60).tolist())
        ]
        circuit, rows = Circuit(5, gates), rng.uniform(-7, 7, (3, 7))
        assert outcomes(backend, circuit, (3, 0, 4), rows) == pytest.approx(
            true_probabilities(circuit, (3, 0, 4), rows), abs=1e-5
        )


@pytest.mark.parametrize(
    ("noise", "circuit", "expected"),
    [
        ({"readout_error": (0.02, 0.1)}, Circuit(1), [0.98, 0.02]),
        ({"readout_error": (0.02, 0.1), "scale": 2}, Circuit(1).add("x", 0), [0.2, 0.8]),
        ({"gate_error": 0.05}, Circuit(1).add("x", 0), [0.05, 0.95]),
        ({"two_qubit_error": 0.03}, Circuit(2).add("cx", 0, 1), [0.97, 0.01, 0.01, 0.01]),
        ({"t1": 1e-6, "gate_time": 1e-6}, Circuit(1).add("x", 0), [1 - 1 / np.e, 1 / np.e]),
        ({"t2": 1e-6, "gate_time": 1e-6}, Circuit(1).add("sx", 0).add("sx", 0), [0.5 - 0.5 / np.e, 0.5 + 0.5 / np.e]),
    ],
)
def test_stated_noise_has_its_closed_form(noise, circuit, expected):
    found = outcomes(get_backend("emulator", **noise), circuit, tuple(range(circuit.num_qubits)))
    assert found[0] == pytest.approx(expected, abs=1e-5)


def test_separate_groups_keep_their_bits():
    circuit = Circuit(4).add("x", 3).add("cx", 3, 0).add("x", 0)
    assert outcomes(emulator(line_target(4), scale=0), circuit, (1, 3, 2, 0), shots=10).argmax() == 0b0010


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("emulator", {}, "name a device"),
        ("emulator:local", {}, "no calibration"),
        ("emulator", {"readout_error": 1.5}, "readout_error must be"),
        ("emulator", {"redout_error": 0.1}, "redout_error"),
    ],
)
def test_a_bad_emulator_is_refused(name, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        get_backend(name, **options)


def test_too_many_interacting_qubits_are_refused():
    with pytest.raises(TooLargeError, match="12 interacting qubits"):
        FidelityKernel(backend=emulator(line_target(13)))(np.eye(13)[:2])


def test_mitigation_recovers_the_kernel_on_one_scale():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)), shots=4096, random_state=0)
    assert kernel.plan(X).entries == 78
    gram = kernel(X)
    assert rms(gram) < 0.02
    assert np.array_equal(kernel(X[:1], X), gram[:1])
    raw = kernel.set_params(mitigation=None)(X)
    assert rms(raw) > 4 * rms(gram)
    assert np.array_equal(kernel.diag(X), np.diag(raw))
    assert kernel.usage.circuits == 78


@pytest.mark.parametrize("pack", [False, True])
def test_error_bars_match_the_scatter(pack):
    backend = emulator(line_target(6))
    runs = [
        FidelityKernel(MAP, backend=backend, shots=500, pack=pack, random_state=seed).estimate(X[:5])
        for seed in range(40)
    ]
    values, errors = (
        np.array([getattr(run, name)[np.triu_indices(5, 1)] for run in runs]) for name in ("values", "errors")
    )
    assert np.mean(values.std(axis=0, ddof=1) / errors.mean(axis=0)) == pytest.approx(1, abs=0.15)


def test_noise_that_flips_single_bits_is_undone():
    """Readout errors that the calibration does not state are far from depolarising, and can be undone exactly."""
    device = emulated_queue(line_target(3, edge_error=0, readout=(0.1, 0.1)))
    device.target = line_target(3, readout=(0, 0))
    assert rms(FidelityKernel(MAP, backend=device, shots=10**6)(X)) < 0.004


def test_each_packed_region_has_its_own_reference():
    target = line_target(9)
    edges = {
        edge: replace(figures, gate_error=0.005 + 0.005 * min(edge))
        for edge, figures in target.edge_calibration.items()
    }
    kernel = FidelityKernel(
        MAP, backend=emulator(replace(target, edge_calibration=edges)), shots=8192, pack=True, random_state=0
    )
    plan = kernel.plan(X)
    assert plan.entries_per_circuit == 3
    assert rms(kernel(X)) < 0.02
    assert kernel.usage.circuits == plan.circuits < 78 / 3 + 5


def test_auto_packs_on_devices_and_not_on_simulators():
    assert FidelityKernel(backend=emulator(line_target(9))).plan(X).entries_per_circuit == 1
    assert FidelityKernel(backend=emulated_queue(line_target(9))).plan(X).entries_per_circuit == 3


def test_results_from_before_a_recalibration_are_kept_and_stay_on_scale():
    options = {"shots": 8192, "pack": False}
    FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.003)), **options)(X[:8])
    later = FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.03, readout=(0.05, 0.1))), **options)
    assert rms(later(X)) < 0.02
    assert later.usage.reused_entries == 36


def test_a_recalibration_costs_nothing_when_all_is_measured():
    first = FidelityKernel(MAP, backend=emulated_queue(line_target(3)))(X[:3])
    later = FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.03)))
    assert (later.plan(X[:3]).circuits, later.plan(X[:4]).circuits) == (0, 6)
    assert np.array_equal(later(X[:3]), first)
    assert later.usage.circuits == 0


def test_a_day_of_hopeless_noise_does_not_spoil_later_runs():
    with pytest.raises(WeakSignalError):
        FidelityKernel(MAP, backend=emulated_queue(line_target(3, edge_error=0.5)), shots=8192)(X[:5])
    later = FidelityKernel(MAP, backend=emulated_queue(line_target(3)), shots=8192)
    assert later(X[5:]) == pytest.approx(EXACT[5:, 5:], abs=0.06)
    before, plan = later.usage.circuits, later.plan(X)
    assert rms(later(X)) < 0.02
    assert later.usage.circuits - before == plan.circuits == 78 - 28


def test_two_emulated_devices_do_not_share_counts():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)))
    kernel(X[:3])
    assert kernel.set_params(backend=emulator(line_target(3, edge_error=0.03))).plan(X[:3]).circuits == 6


def test_a_raw_diagonal_is_one_job_of_the_entries_in_the_matrix():
    kernel = FidelityKernel(MAP, backend=emulator(line_target(3)), mitigation=None)
    diagonal = kernel.diag(X[[0, 1, 2, 0]])
    assert (kernel.usage.jobs, kernel.usage.circuits) == (1, 3)
    assert np.array_equal(diagonal, np.diag(kernel(X[[0, 1, 2, 0]])))


def test_a_device_far_worse_than_its_calibration_is_stopped_after_the_first_jobs():
    device = emulated_queue(line_target(3, edge_error=0.5))
    device.target = line_target(3, paid=True, limits=Limits(circuits_per_job=4, queued_jobs=3))
    waits = iter([0])
    device.schedule.queue_polls = lambda: next(waits, 9)
    for _ in range(2):
        with pytest.raises(WeakSignalError, match="survived the noise"):
            FidelityKernel(MAP, backend=device, max_shots=10**6)(X)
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


def test_bit_flip_tolerance_counts_outcomes_of_low_weight():
    stay = np.cos(X[:4, None] - X[None, :4]) ** 2
    expected = stay.prod(axis=2) * (1 + ((1 - stay) / stay).sum(axis=2))
    for backend in "local", emulator(line_target(3)):
        found = FidelityKernel(ZMap(reps=1), backend=backend, shots=50_000, bit_flips=1, random_state=0)(X[:4])
        assert found == pytest.approx(expected, abs=0.015)
