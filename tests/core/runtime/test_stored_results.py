"""Results that were paid for: their keys, reading them offline, and those of released versions."""

import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import qkern
from qkern import Circuit, FidelityKernel, QuantumFeatures
from qkern.backend import Counts, JobState, JobStatus, Limits
from qkern.feature_maps import ZZMap
from qkern.ir import Feature
from qkern.primitives.sampling import Sampling
from qkern.runtime import Executor, RunOptions, list_jobs
from qkern.runtime.hashing import mix
from qkern.runtime.journal import Journal
from support.backends import MemoryDevice, RecordingSampler, line_target
from support.faults import Fate, Killed, Schedule, _mortal

RELEASED = Path(__file__).parents[4] / "shared" / "released"
X = np.random.default_rng(0).uniform(0, 1, (4, 2))


def test_angle_expressions_are_part_of_the_key():
    executor, row = Executor(RunOptions(RecordingSampler())), np.array([[np.pi]])
    once, twice = (Sampling(executor, Circuit(1).add("rx", 0, angle=k * Feature(0)), (0,), row) for k in (3, 2))
    assert (once.counts(5)[0], twice.counts(5)[0]) == ({"1": 5}, {"0": 5})


def test_the_hashes_that_journals_depend_on_do_not_change():
    assert mix(np.array([0x9E3779B97F4A7C15], np.uint64)).item() == 0xE220A8397B1DCDAF  # SplitMix64 from seed 0


def test_a_job_ends_once(tmp_path):
    path, device = tmp_path / "run.qkj", MemoryDevice()
    kernel = FidelityKernel(backend=device, journal=path, shots=10)
    before, (job,) = kernel(X[:2]), list_jobs(path)
    (journal := Journal(path)).end(
        journal.job(job.key), JobStatus(JobState.FAILED, Counts.from_dicts([{"11": 10}], 2), "a second poller")
    )
    assert list_jobs(path) == [job]
    assert np.array_equal(kernel(X[:2]), before)


class Retired(MemoryDevice):
    noisy = True

    def __init__(self, device):
        self._identity = device.identity()

    @property
    def target(self):
        raise AssertionError("the device was contacted")

    def identity(self):
        return self._identity


@pytest.mark.parametrize("mitigation", ["auto", None])
def test_a_covered_call_contacts_no_device(mitigation):
    def results(device):
        options = {"backend": device, "shots": 64, "mitigation": mitigation, "max_shots": 10**6}
        found = [kind(ZZMap(), **options).estimate(X).values for kind in (FidelityKernel, QuantumFeatures)]
        return [*found, list(qkern.run(ZZMap(), X, **options)[0].values())]

    live = MemoryDevice(target=line_target(2, paid=True))
    for first, again in zip(results(live), results(Retired(live)), strict=True):
        assert np.array_equal(first, again)
    assert FidelityKernel(ZZMap(), backend=Retired(live), shots=64, mitigation=mitigation).plan(X).reused_entries == 10


def test_a_covered_call_that_can_have_no_references_contacts_no_device(monkeypatch):
    monkeypatch.setattr("qkern.mitigation.references._SIMULATION_SECONDS", -1)
    live = MemoryDevice(target=line_target(2))
    first, again = (
        QuantumFeatures(ZZMap(), backend=device, shots=64, twirl=False).estimate(X).values
        for device in (live, Retired(live))
    )
    assert np.array_equal(first, again)


def test_the_device_of_earlier_jobs_is_offered_when_one_is_selected():
    device, calls = MemoryDevice(), []
    device.select = lambda shots, earlier: calls.append((shots, earlier))
    for rows in X[:2], X[:2], X[:3]:
        FidelityKernel(backend=device, shots=10)(rows)
    assert calls == [(10, None), (20, "job-0")]


def test_twirls_run_in_passes_with_references_among_them(tmp_path):
    path, device = (
        tmp_path / "run.qkj",
        MemoryDevice(target=replace(line_target(2), limits=Limits(circuits_per_job=25))),
    )
    rows = np.arange(20.0)[:, None]
    qkern.expectations(
        Circuit(1).add("rx", 0, angle=Feature(0)), ["Z0"], rows, backend=device, shots=128, journal=path, pack=False
    )
    journal = Journal(path)
    order = np.concatenate([journal.item_hashes(job).ravel() for job in journal.jobs()])
    is_item = np.isin(order, qkern.runtime.row_hashes(np.hstack([rows, np.zeros((20, 2))])))
    passes = order[is_item].reshape(16, 20)
    assert (passes == passes[0]).all()
    assert set(np.diff(np.flatnonzero(is_item))) == {1, 2}
    assert not is_item[0]


@pytest.mark.parametrize("seed", range(6))
def test_faults_lose_and_repeat_no_twirl_or_reference(seed, tmp_path):
    target = replace(line_target(2), limits=Limits(circuits_per_job=30, queued_jobs=3))
    device = MemoryDevice(Schedule(seed, rate=0.3), target=target)
    features = QuantumFeatures(observables=["Z0"], backend=device, pack=False, shots=64, journal=tmp_path / "run.qkj")
    plan, found = features.plan(X[:, :1]), None
    while found is None:
        try:
            with _mortal(device, "submit", device.schedule), _mortal(device, "poll", device.schedule):
                found = features.estimate(X[:, :1])
        except (Killed, qkern.backend.JobCancelledError):
            continue
    assert (found.shots.ravel().tolist(), max(device.ledger.jobs.values())) == ([64] * 4, 1)
    assert plan.shots - plan.mitigation_shots / 2 < device.ledger.shots <= plan.shots


def test_references_that_never_come_back_are_given_up_and_later_made_up():
    device = MemoryDevice(target=replace(line_target(2), limits=Limits(circuits_per_job=50)))
    features = QuantumFeatures(observables=["Z0"], backend=device, pack=False, shots=64, mitigation=None)
    features.estimate(X[:1, :1])
    device.fates = [Fate.FAILED] * 8
    with pytest.raises(qkern.backend.PermanentError, match="tried 8 times"):
        features.set_params(mitigation="auto").estimate(X[:1, :1])
    assert len(features.estimate(X[:1, :1]).report.references) > 1
    assert device.ledger.shots == 3 * 64


@pytest.mark.skipif(not RELEASED.exists(), reason="the released files are not beside this checkout")
def test_released_files_open_whole_and_are_not_paid_for_again(tmp_path, monkeypatch):
    shutil.copytree(RELEASED / "3010f62", tmp_path / "files", copy_function=shutil.copyfile)
    (tmp_path / "files").chmod(0o700)
    monkeypatch.chdir(tmp_path / "files")
    expected, stored = np.load("expected.npz"), Path("run.qkj").read_bytes()
    make, small = runpy.run_path(str(RELEASED / "make.py"), run_name="released")["measured_kernels"], expected["small"]
    for name, kernel in make("run.qkj").items():
        exact, found = (
            type(kernel)(**kernel.get_params(False) | {"backend": "local", "shots": None})(small),
            kernel.estimate(small),
        )
        assert np.all(abs(found.values - exact) <= 3 * found.errors + 1e-9)
        assert kernel.set_params(mitigation=None)(small) == pytest.approx(expected[name], abs=1e-12)
        assert kernel.usage.shots == 0
    assert Path("run.qkj").read_bytes() == stored

    kernel, more = make("run.qkj")["fidelity"], np.vstack([small, [0, 0, 0]])
    plan = kernel.plan(more)
    assert (plan.reused_entries, plan.shots - plan.mitigation_shots) == (21, 7 * 500)
    assert kernel(more) == pytest.approx(FidelityKernel(kernel.feature_map)(more), abs=0.08)
    assert kernel.set_params(mitigation=None)(small) == pytest.approx(expected["fidelity"])

    kernel = FidelityKernel(ZZMap())
    assert np.array_equal(kernel.matrix(small, out="K.npy", tile=4), expected["matrix"])
    assert kernel.usage.circuits == 0
    for name in "default", "projected", "trained":
        model = qkern.load(f"{name}.qkm")
        assert getattr(model, "decision_function", model.predict)(expected["X"]) == pytest.approx(expected[name])


@pytest.mark.skipif(not RELEASED.exists(), reason="the released files are not beside this checkout")
def test_released_calls_give_their_stored_values_and_run_nothing(tmp_path):
    script, expected = runpy.run_path(str(RELEASED / "make.py")), np.load(RELEASED / "e637979" / "expected.npz")
    for name in "calls.qkj", "run.qkj":
        shutil.copyfile(RELEASED / "e637979" / name, tmp_path / name)
    for name, call in script["measured_calls"](tmp_path / "calls.qkj", expected["small"]).items():
        assert call() == pytest.approx(expected[f"{name}_call"], abs=1e-12)
    for name, kernel in script["measured_kernels"](tmp_path / "run.qkj").items():
        kernel(expected["small"])
        assert kernel.set_params(mitigation=None)(expected["small"]) == pytest.approx(expected[name], abs=1e-12)
    for name in "calls.qkj", "run.qkj":
        assert (tmp_path / name).read_bytes() == (RELEASED / "e637979" / name).read_bytes()


def test_the_fixed_references_of_format_1_journals_are_recognised():
    job = SimpleNamespace(run="layout", layout="layout")
    fixed = np.deg2rad([[137.50776405, 275.0155281], [52.52329215, 190.0310562]])
    references = Journal(None).run_of(job, np.zeros((1, 2, 2))).references
    assert references[1:] == pytest.approx(np.stack([fixed, fixed], axis=1), abs=1e-9)


def test_run_twirls_only_on_request_and_keeps_the_two_kinds_of_counts_apart():
    options = {"backend": qkern.get_backend("emulator", readout_error=(0.0, 0.2)), "shots": 4096, "journal": True}
    flips = [qkern.run(Circuit(1).add("x", 0), twirl=twirl, **options)[0]["0"] / 4096 for twirl in (True, "auto", True)]
    assert flips == pytest.approx([0.1, 0.2, flips[0]], abs=0.03)
    assert len(list_jobs()) == 2
