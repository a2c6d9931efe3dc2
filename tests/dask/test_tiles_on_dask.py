import os
import signal

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from qkern import FidelityKernel, ProjectedKernel, QuantumFeatures, get_backend
from qkern.backend import TooLargeError
from qkern.feature_maps import ZZMap
from qkern.progress import watch_progress
from qkern_local.mps import TruncationWarning

X = np.random.default_rng(0).normal(scale=0.3, size=(150, 4))


@pytest.fixture(scope="module")
def client():
    with (
        # Otherwise the cluster stops replacing a worker that is down 15 seconds after any earlier death.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        # With TCP and a named host, Dask has no need to look for its own address.
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", protocol="tcp", dashboard_address=None
        ) as pool,
        Client(pool) as client,
    ):
        yield client


def at_tile(number, action):
    return watch_progress(lambda task, done, total: task == "tiles" and done == number and action())


@pytest.mark.parametrize("Y", [None, X[40:90]], ids=["symmetric", "rectangular"])
@pytest.mark.parametrize(
    "make",
    [
        FidelityKernel,
        lambda: FidelityKernel(ZZMap(data_map=lambda x: np.sin(sum(x))), backend="local:mps"),
        lambda: FidelityKernel(shots=200, random_state=3),
        lambda: FidelityKernel(shots=200),
        lambda: FidelityKernel(shots=200, random_state=np.random.default_rng(3)),
        lambda: ProjectedKernel(shots=200, random_state=3).fit(X),
    ],
    ids=["exact", "mps with a function", "seeded", "unseeded", "generator", "projected"],
)
def test_the_matrix_equals_the_single_process_one(client, make, Y):
    kernel = make()
    expected = kernel(X, Y)
    np.testing.assert_allclose(kernel.matrix(X, Y, client=client), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("tile", [None, 64])
@pytest.mark.parametrize(
    ("options", "circuits"),
    [({}, 1), ({"shots": 200, "random_state": 3}, 3), ({"shots": 200}, 3), ({"observables": "pairs", "shots": 200}, 9)],
    ids=["exact", "seeded", "unseeded", "pairs"],
)
def test_features_equal_the_single_process_ones_and_count_usage(client, options, circuits, tile):
    features = QuantumFeatures(**options).fit(X)
    found = features.matrix(X, client=client, tile=tile)
    assert (features.usage.circuits, features.usage.shots) == (150 * circuits, 150 * circuits * options.get("shots", 0))
    assert features.usage.jobs == (3 if tile else 15)
    np.testing.assert_allclose(found, features.transform(X), rtol=0, atol=1e-12)


def test_an_address_and_lists_serve_and_usage_adds_up(client):
    kernel = FidelityKernel(shots=10, random_state=0)
    for calls in 1, 2:
        kernel.matrix(X.tolist(), client=client.scheduler.address, tile=64)
        assert (kernel.usage.circuits, kernel.usage.shots) == (calls * 150 * 149 // 2, calls * 150 * 149 * 5)


def test_each_term_of_a_sum_counts_its_usage(client):
    kernel = FidelityKernel(shots=10) + 2 * FidelityKernel(shots=20)
    found = kernel.matrix(X, client=client, tile=64)
    assert [term.usage.shots for term in kernel.terms()] == [150 * 149 * 5, 150 * 149 * 10]
    np.testing.assert_array_equal(found, kernel(X))


def test_few_tiles_are_on_the_cluster_at_once(client):
    def tiles_known(dask_scheduler):
        return sum("kernel_tile" in str(key) for key in dask_scheduler.tasks)

    seen = []
    with watch_progress(lambda *_: seen.append(client.run_on_scheduler(tiles_known))):
        FidelityKernel().matrix(X, client=client, tile=16)
    assert len(seen) == 55
    assert 0 < max(seen) <= 12


def test_an_interrupted_file_resumes_without_the_cluster(client, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    first, second = FidelityKernel(shots=50), FidelityKernel(shots=50)
    with at_tile(6, interrupt), pytest.raises(KeyboardInterrupt):
        first.matrix(X, client=client, tile=32, out=tmp_path / "K.npy")
    np.testing.assert_array_equal(second.matrix(X, out=tmp_path / "K.npy"), first(X))
    assert second.usage.jobs == 15 - 6


def test_warnings_and_errors_come_back(client):
    with pytest.warns(TruncationWarning, match="at most"):
        FidelityKernel(backend=get_backend("local:mps", max_bond=2)).matrix(X[:20], client=client)
    with pytest.raises(TooLargeError, match="memory_limit"):
        FidelityKernel(backend=get_backend("local:mps", memory_limit=100)).matrix(X, client=client)
    with pytest.raises(TypeError, match="client must be"):
        FidelityKernel().matrix(X, client=4)


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_killed_mid_run_change_nothing(client, victims, tmp_path):
    client.wait_for_workers(2)
    killed = list(client.run(os.getpid).values())[:victims]
    kernel = FidelityKernel(shots=200, random_state=7)
    with at_tile(10, lambda: [os.kill(pid, signal.SIGKILL) for pid in killed]):
        found = kernel.matrix(X, client=client, tile=16, out=tmp_path / "K.npy")
    np.testing.assert_array_equal(found, FidelityKernel(shots=200, random_state=7)(X))
    assert kernel.usage.circuits == 150 * 149 // 2
    client.wait_for_workers(2)
    assert set(killed).isdisjoint(client.run(os.getpid).values())
