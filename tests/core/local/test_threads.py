"""Each engine shares its work among threads, and gives the same results on one as on three."""

import numpy as np
import pytest

from qkern import get_backend, numerics
from qkern.backend import Counts
from qkern.feature_maps import ReuploadingMap, ZZMap
from qkern.ir import one_qubit_paulis
from qkern.numerics import threads
from qkern_local.statevector.narrow import NarrowEngine
from support.circuits import random_job, reference_states
from support.engines import reference_expectations

SHOTS = 4001


@pytest.fixture
def on_one_and_three(monkeypatch):
    """Runs a job both ways, with even the least work cut into parts."""
    monkeypatch.setattr(threads, "_SHARE", 1e-12)
    monkeypatch.setattr(threads, "_PART_SECONDS", 1e-12)
    monkeypatch.setattr("qkern_local.sparse.engine._WORTH_A_THREAD", 0)
    monkeypatch.setattr("qkern_local.sequential.engine._MOST_REPEATED", 100)
    monkeypatch.setattr("qkern_local.mps.chain._SHOTS_PER_SHARE", 4)
    monkeypatch.setattr("qkern_local.lightcone.engine._BATCH_SECONDS", 0)
    pools, pool = [], threads.ThreadPoolExecutor
    monkeypatch.setattr(threads, "ThreadPoolExecutor", lambda size: pools.append(size) or pool(size))

    def run(job):
        found = []
        for count in 1, 3:
            monkeypatch.setattr(threads, "_blas_threads", lambda count=count: count)
            found.append(job())
            assert bool(pools) == (count > 1)
        return found

    return run


def frequencies(counts):
    table = np.zeros((len(counts), 1 << counts.num_bits))
    np.add.at(table, (counts.circuit, counts.bits @ (1 << np.arange(counts.num_bits))), counts.tally)
    return table / SHOTS


@pytest.mark.parametrize(
    ("name", "reps", "rows"),
    [
        ("sequential", 2, 1),
        ("sequential", 2, 20),
        ("mps", 2, 1),
        ("mps", 7, 9),
        ("sparse", 2, 5),
        ("statevector", 2, 5),
    ],
)
def test_counts(on_one_and_three, name, reps, rows):
    (template, angles), measured = random_job(ZZMap(reps).circuit(4), rows), (3, 0, 2)
    job = get_backend(f"local:{name}").sample
    one, three = on_one_and_three(lambda: job((template, measured), angles, SHOTS, 0))
    assert one.shots.tolist() == [SHOTS] * rows
    np.testing.assert_array_equal(frequencies(one), frequencies(three))
    expected = numerics.probabilities(reference_states(template, angles), measured)
    np.testing.assert_allclose(frequencies(one), expected, atol=2 / SHOTS**0.5)


def test_clifford_counts(on_one_and_three, monkeypatch):
    monkeypatch.setattr("qkern_local.clifford.engine._elimination_seconds", lambda _: 1)
    template, angles = ZZMap(reps=1).angles(np.zeros((5, 4)))
    program = template, (0, 1, 2, 3)
    one, three = on_one_and_three(lambda: get_backend("local:clifford").sample(program, 0 * angles, SHOTS, 0))
    np.testing.assert_array_equal(frequencies(one), frequencies(three))
    assert len(np.unique(frequencies(one), axis=0)) == 5


def test_parts_of_a_table_draw_from_streams_of_their_own(on_one_and_three):
    one, three = on_one_and_three(lambda: Counts.draw(np.ones((6, 16)), SHOTS, np.random.default_rng(0)))
    np.testing.assert_array_equal(frequencies(one), frequencies(three))
    assert len(np.unique(frequencies(one), axis=0)) == 6


@pytest.mark.parametrize(("name", "options"), [("lightcone", {}), ("sparse", {}), ("sparse", {"max_terms": 128})])
def test_expectations_of_a_few_rows(on_one_and_three, name, options):
    (template, angles), paulis = random_job(ZZMap().circuit(6), 3), one_qubit_paulis(6)
    for found in on_one_and_three(
        lambda: get_backend(f"local:{name}", **options).expectations(template, angles, paulis)
    ):
        np.testing.assert_allclose(
            found, reference_expectations(reference_states(template, angles), paulis), atol=1e-12
        )


@pytest.mark.parametrize("name", ["narrow", "mps", "statevector"])
def test_gradients(on_one_and_three, name):
    (template, angles), paulis = random_job(ReuploadingMap().circuit(7), 37), one_qubit_paulis(7)
    engine, weights = NarrowEngine() if name == "narrow" else get_backend(f"local:{name}"), np.sin(angles @ angles.T)

    def job():
        by_overlaps = engine.overlap_gradient(template, angles, weights * engine.overlaps(template, angles))
        values = engine.expectations(template, angles, paulis)
        return by_overlaps, engine.expectation_gradient(template, angles, paulis, values)

    np.testing.assert_allclose(*on_one_and_three(job), atol=1e-11)
