"""Shots on free simulators: their noise, and how they are counted."""

import pickle
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.base import clone

import qkern
from qkern import Circuit, FidelityKernel, QuantumFeatures, RandomizedKernel
from qkern.backend import BudgetError, TooLargeError
from qkern.runtime import list_jobs
from qkern.runtime.journal import Journal
from support.backends import MemoryDevice, RecordingSampler

X = np.random.default_rng(0).uniform(0, 1, (9, 3))
MODELS = {
    "fidelity": FidelityKernel,
    "features": QuantumFeatures,
    "sums": lambda **options: QuantumFeatures(observables=[{"Z0": 1, "Z1": 1}, "X2"], **options),
    "randomized": lambda **options: RandomizedKernel(n_bases=4, **options),
}


@pytest.mark.parametrize("backend", ["local", qkern.get_backend("emulator", readout_error=0.02)])
@pytest.mark.parametrize("journal", [None, True])
@pytest.mark.parametrize("name", MODELS)
def test_fewer_shots_than_are_held_give_what_a_fresh_object_gives(name, journal, backend):
    fresh = MODELS[name](backend=backend, shots=128, random_state=0)
    used = clone(fresh).set_params(shots=1000, journal=journal)
    used.estimate(X[:3])
    found, expected = used.set_params(shots=128).estimate(X[:3]), fresh.estimate(X[:3])
    assert np.array_equal(found.shots, expected.shots)
    assert found.values == pytest.approx(expected.values, abs=1e-12)


def test_a_sweep_on_a_free_sampler_runs_each_number_of_shots_once():
    kernel = FidelityKernel(backend=(sampler := RecordingSampler()), random_state=0)
    first, _, again, less, _ = (kernel.set_params(shots=n).estimate(X[:3]) for n in (100, 400, 100, 50, 50))
    assert (sampler.jobs, less.shots[0, 1]) == ([(3, 100), (3, 300), (3, 50)], 50)
    assert np.array_equal(first.values, again.values)


def test_counts_hold_the_shots_that_were_asked_for_unless_more_were_paid_for():
    for backend, expected in ("local", 10), (MemoryDevice(), 50):
        found = [qkern.run(Circuit(1).add("h", 0), backend=backend, shots=n, journal=True) for n in (50, 10)]
        assert found[1].shots.tolist() == [expected]


@pytest.mark.parametrize("name", MODELS)
def test_a_budget_or_a_journal_changes_neither_values_nor_usage(name, tmp_path):
    clients = [MODELS[name](random_state=0, **more) for more in ({}, {"max_shots": 10**6}, {"journal": tmp_path / "j"})]
    for part, shots in (X[:5], 100), (X[[3, 3, 6]], 300), (X, 200), (X, 200):
        results = []
        for client in clients:
            before, plan, found = client.usage, client.set_params(shots=shots).plan(part), client.estimate(part)
            assert (plan.circuits, plan.shots) == (
                client.usage.circuits - before.circuits,
                client.usage.shots - before.shots,
            )
            results.append((found.values.tolist(), found.errors.tolist(), plan.shots, plan.reused_entries))
        assert results[0] == results[1] == results[2]
    assert plan.shots == 0


def test_a_budget_in_memory_moves_to_a_file_with_the_draws_that_it_covers():
    kernel = FidelityKernel(shots=100, max_shots=600, random_state=0)
    kernel(X[:3])
    clone(kernel)(X[:2])
    copy = pickle.loads(pickle.dumps(kernel))
    assert copy.plan(X[:4]).shots == 300
    copy(X[:4])
    with pytest.raises(BudgetError, match="600 shots of it are spent"):
        kernel(X[:5])


def test_a_simulation_that_is_refused_spends_nothing():
    kernel = FidelityKernel(shots=10, max_shots=10, backend="local:statevector")
    with pytest.raises(TooLargeError):
        kernel(np.eye(2, 60))
    assert kernel(X[:2]).shape == (2, 2)


def test_planning_after_a_pilot_run_lists_only_the_known_rows():
    kernel, rows = FidelityKernel(shots=10), np.arange(20_000.0)[:, None]
    kernel(rows[:4])
    kernel.plan(rows[:2])
    tracemalloc.start()
    plan = kernel.plan(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (plan.circuits, plan.reused_entries, peak < 10 * 2**20) == (199_990_000 - 6, 6, True)


def test_a_prediction_reads_only_the_earlier_calls_that_had_its_row():
    kernel = FidelityKernel(shots=10)
    for row in X[3:]:
        kernel([row], X[:3])
    kernel.plan(X[:1])
    with mock.patch.object(Journal, "draw", autospec=True, side_effect=Journal.draw) as read:
        assert kernel.set_params(shots=25).plan(X[:3], X[4:6]).shots == 6 * 15
    assert read.call_count == 2


@pytest.mark.parametrize("name", MODELS)
def test_shots_that_a_format_2_journal_drew_are_not_counted_again(name, tmp_path):
    """Each model drew 60 and then 100 shots of the first four rows into this file, with the seed 0."""
    path = shutil.copy(Path(__file__).parents[1] / "data" / "format-2-drawn.qkj", tmp_path)
    model, jobs = MODELS[name](shots=100, random_state=0, journal=path, max_shots=0), list_jobs(path)
    model.estimate(X[:4])
    assert list_jobs(path) == jobs
    assert model.set_params(shots=101).plan(X[:4]).shots == model.usage.reused_entries > 0


@pytest.mark.parametrize("name", MODELS)
def test_a_format_2_journal_gives_the_counts_that_it_stored(name, tmp_path):
    """The archive holds the values that the release gave from this journal, after 60 shots and after 100."""
    data = Path(__file__).parents[1] / "data"
    path, stored = shutil.copy(data / "format-2-drawn.qkj", tmp_path), np.load(data / "format-2-drawn.npz")
    model = MODELS[name](shots=100, random_state=0, journal=path)
    assert model.estimate(X[:4]).values == pytest.approx(stored[name], abs=1e-12)
    rows, columns = stored[name].shape
    assert model.estimate(X[:6]).values[:rows, :columns] == pytest.approx(stored[name], abs=1e-12)
    assert model.set_params(shots=60).estimate(X[:4]).values == pytest.approx(stored[f"{name} 60"], abs=1e-12)
    assert np.array_equal(
        model.set_params(shots=80).estimate(X[:4]).values, model.set_params(journal=None).estimate(X[:4]).values
    )
