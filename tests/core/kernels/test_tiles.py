import copy
import os
import signal
import subprocess
import sys

import filelock
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from qkern import FidelityKernel, ProjectedKernel, TrainedKernel
from qkern.backend import BudgetError, MissingSDKError, TooLargeError
from qkern.feature_maps import ZZMap
from qkern.kernels.base import Kernel
from qkern.progress import watch_progress
from support.backends import line_target
from support.emulation import emulator

X = np.random.default_rng(0).normal(size=(23, 3))
X[20] = X[1]


class Letters(Kernel):
    """Counts shared letters of strings, or takes dot products of sparse rows."""

    def evaluate(self, X, Y=None):
        Y = X if Y is None else Y
        if sparse.issparse(X):
            return (X @ Y.T).toarray()
        return np.array([[float(len(set(x) & set(y))) for y in Y] for x in X])


def interrupt(kernel, samples, out, after=2):
    def stop(task, done, total):
        if task == "tiles" and done == after:
            raise KeyboardInterrupt

    with watch_progress(stop), pytest.raises(KeyboardInterrupt):
        kernel.matrix(samples, out=out, tile=8)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("K.npy*")}


@pytest.mark.parametrize("Y", [None, X[3:14]], ids=["symmetric", "rectangular"])
@pytest.mark.parametrize(
    "make",
    [
        FidelityKernel,
        lambda: FidelityKernel(shots=100),
        lambda: FidelityKernel(shots=100, random_state=np.random.default_rng(1)),
        lambda: ProjectedKernel().fit(X),
        lambda: ProjectedKernel(shots=100, random_state=0),
    ],
    ids=["exact", "unseeded", "generator", "fitted", "projected shots"],
)
def test_tiles_equal_one_call(make, Y, tmp_path):
    kernel = make()
    expected = kernel(X, Y)
    np.testing.assert_allclose(kernel.matrix(X, Y, tile=10), expected, atol=1e-12)
    mapped = kernel.matrix(X, Y, tile=10, out=tmp_path / "K.npy")
    assert isinstance(mapped, np.memmap)
    np.testing.assert_allclose(mapped, expected, atol=1e-12)


@pytest.mark.parametrize("samples", [["ab", "bc", "abc", "d", "da"], sparse.coo_matrix(X)], ids=["strings", "sparse"])
def test_samples_need_not_be_dense_numbers(samples, tmp_path):
    expected = Letters()(samples)
    for _ in range(2):
        np.testing.assert_allclose(Letters().matrix(samples, tile=2, out=tmp_path / "K.npy"), expected)
    with pytest.raises(FileExistsError):
        Letters().matrix(samples * 2, out=tmp_path / "K.npy")


def test_data_frames_are_cut_by_position():
    frame = pd.DataFrame(X, index=range(100, 77, -1), columns=list("abc"))
    np.testing.assert_allclose(FidelityKernel().matrix(frame, tile=8), FidelityKernel()(X), atol=1e-12)
    with pytest.raises(ValueError, match="columns"):
        FidelityKernel().matrix(frame, frame[list("bac")])


def test_only_the_upper_triangle_is_measured():
    kernel = FidelityKernel(shots=10)
    kernel.matrix(X[:20], tile=8)
    assert kernel.usage.circuits == 20 * 19 // 2


def test_an_unseeded_kernel_resumes_with_the_seed_that_began_the_file(tmp_path):
    first, second, out = FidelityKernel(shots=100), FidelityKernel(shots=100), tmp_path / "K.npy"
    interrupt(first, X[:20], out)
    assert not out.exists()
    resumed = second.matrix(X[:20], out=out, tile=5)
    assert first.usage.circuits + second.usage.circuits == 20 * 19 // 2
    np.testing.assert_array_equal(resumed, first(X[:20]))


def test_an_unseeded_sum_resumes_with_the_seeds_of_its_terms(tmp_path):
    def make(weight=0.5, outer=lambda a, b: a @ b.T):
        twice, trained = FidelityKernel(shots=100), TrainedKernel(max_iter=1, validate=False).fit(X, X[:, 0] > 0)
        return weight * twice * twice + ProjectedKernel(shots=100, outer=outer) + trained

    first, second, out = make(), make(), tmp_path / "K.npy"
    interrupt(first, X[:20], out)
    np.testing.assert_allclose(second.matrix(X[:20], out=out), copy.deepcopy(first)(X[:20]))
    assert 0 < second.terms()[0].usage.circuits < 20 * 19 // 2
    for other in make(weight=0.6), make(outer=lambda a, b: 2 * a @ b.T):
        with pytest.raises(FileExistsError, match="was made"):
            other.matrix(X[:20], out=out)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_process_killed_while_it_writes_loses_one_tile(tmp_path):
    np.save(tmp_path / "X.npy", X)
    script = """
import itertools, os, signal
import numpy as np
from qkern import FidelityKernel
calls = itertools.count(1)
os.fsync = lambda file: next(calls) == 8 and os.kill(os.getpid(), signal.SIGKILL)  # in the fourth tile
FidelityKernel(backend="local:mps").matrix(np.load("X.npy"), out="K.npy", tile=8)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    kernel = FidelityKernel(backend="local:mps")
    np.testing.assert_allclose(kernel.matrix(X, out=tmp_path / "K.npy"), FidelityKernel()(X), atol=1e-12)
    assert kernel.usage.jobs == 3


def test_damaged_tiles_and_records_are_computed_again(tmp_path):
    interrupt(FidelityKernel(), X, tmp_path / "K.npy", after=4)
    with (tmp_path / "K.npy.partial").open("r+b") as file:
        file.seek(128 + 8 * 23 * 9)  # in the mirror image of the second tile
        file.write(bytes(8))
    record = tmp_path / "K.npy.tiles"
    record.write_bytes(record.read_bytes()[:-3])
    for jobs in 4, 0:
        kernel = FidelityKernel()
        np.testing.assert_allclose(kernel.matrix(X, out=tmp_path / "K.npy"), FidelityKernel()(X), atol=1e-12)
        assert kernel.usage.jobs == jobs


def scaled(factor):
    return lambda left, right: factor * left @ right.T


@pytest.mark.parametrize(
    ("first", "second", "samples"),
    [
        (FidelityKernel(), FidelityKernel(), X[::-1]),
        (FidelityKernel(), FidelityKernel(ZZMap(bandwidth=0.5)), X),
        (FidelityKernel(), FidelityKernel(ZZMap(reps=1)), X),
        (FidelityKernel(shots=10, random_state=0), FidelityKernel(shots=10, random_state=1), X),
        (FidelityKernel(shots=10, random_state=0), FidelityKernel(shots=10), X),
        (FidelityKernel(shots=10), FidelityKernel(shots=20), X),
        (ProjectedKernel(), "fitted", X),
        (ProjectedKernel(outer=scaled(1)), ProjectedKernel(outer=scaled(2)), X),
    ],
)
def test_a_file_for_something_else_is_refused_and_kept(first, second, samples, tmp_path):
    interrupt(first, X, tmp_path / "K.npy")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="left as it is"):
        (ProjectedKernel().fit(X) if second == "fitted" else second).matrix(samples, out=tmp_path / "K.npy")
    assert contents(tmp_path) == before
    np.testing.assert_allclose(first.matrix(X, out=tmp_path / "K.npy"), first(X), atol=1e-12)


def test_a_file_from_a_noisy_back_end_is_reused_only_with_the_same_function(tmp_path):
    def matrix(factor):
        kernel = ProjectedKernel(outer=scaled(factor), backend=emulator(line_target(3)), shots=32)
        return kernel.matrix(X[:4], out=tmp_path / "K.npy")

    first = np.array(matrix(1))
    np.testing.assert_array_equal(matrix(1), first)
    with pytest.raises(FileExistsError, match="another function"):
        matrix(2)


def test_a_foreign_or_changed_file_is_never_overwritten(tmp_path):
    out = tmp_path / "K.npy"
    np.save(out, X)
    with pytest.raises(FileExistsError, match="exists without"):
        FidelityKernel().matrix(X, out=out)
    out.unlink()
    FidelityKernel().matrix(X, out=out)
    np.save(out, np.eye(23))
    with pytest.raises(FileExistsError, match="changed since"):
        FidelityKernel().matrix(X, out=out)
    np.testing.assert_array_equal(np.load(out), np.eye(23))
    out.unlink()
    assert FidelityKernel().matrix(X[:5], out=out).shape == (5, 5)


def test_a_file_has_one_writer(tmp_path):
    with filelock.FileLock(tmp_path / "K.npy.lock"), pytest.raises(BlockingIOError, match="another call"):
        FidelityKernel().matrix(X, out=tmp_path / "K.npy")


def test_bad_input_is_refused_before_any_tile(tmp_path, monkeypatch):
    kernel, out = FidelityKernel(), tmp_path / "K.npy"
    with pytest.raises(ValueError, match="NaN"):
        kernel.matrix(np.vstack([X, [0, np.nan, 0]]), tile=4, out=out)
    with pytest.raises(ValueError, match="tile must be"):
        kernel.matrix(X, tile=0)
    with pytest.raises(TypeError, match="out must be"):
        kernel.matrix(X, out=np.empty((23, 23)))
    with pytest.raises(TooLargeError, match="tiles"):
        kernel.matrix(np.zeros((2000, 2)), tile=1)
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Disk", (), {"free": 1000}))
    with pytest.raises(TooLargeError, match="needs 4,232 more bytes"):
        kernel.matrix(X, tile=8, out=out)
    assert kernel.usage.jobs == 0
    assert set(contents(tmp_path)) <= {"K.npy.lock"}


def test_a_budget_is_checked_for_the_whole_matrix():
    kernel = FidelityKernel(shots=10, max_shots=1000)
    with pytest.raises(BudgetError, match="max_shots=1_900"):
        kernel.matrix(X[:20], tile=4)
    assert kernel.usage.shots == 0


@pytest.mark.parametrize("options", [{"max_shots": 10**9}, {"journal": True}], ids=str)
def test_a_cluster_is_refused_where_shots_are_accounted(options):
    with pytest.raises(ValueError, match="spent twice"):
        FidelityKernel(shots=10, **options).matrix(X, client=object())


def test_missing_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingSDKError, match=r"qkern\[dask\]"):
        FidelityKernel().matrix(X, client=object())
