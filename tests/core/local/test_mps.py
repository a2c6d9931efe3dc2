import math

import numpy as np
import pytest

from qkern import FidelityKernel, get_backend, numerics
from qkern.backend import Task, TooLargeError
from qkern.feature_maps.pauli import PauliMap, ZMap, ZZMap
from qkern.ir import Circuit, Feature, gate
from qkern.progress import watch_progress
from qkern_local.mps import MpsEngine, TruncationWarning
from support.circuits import random_circuit, random_job, reference_overlaps, reference_states
from support.engines import assert_gradients, random_paulis, reference_bloch_vectors, reference_expectations


def job(feature_map, rows, width, scale=0.3):
    return feature_map.angles(np.random.default_rng(width).normal(scale=scale, size=(rows, width)))


def assert_equals_reference(template, angles):
    engine, states = MpsEngine(), reference_states(template, angles)
    gram = abs(states @ states.conj().T) ** 2
    found = engine.overlaps(template, angles)
    np.testing.assert_allclose(found, gram, atol=1e-11)
    np.testing.assert_array_equal(found, found.T)
    np.testing.assert_allclose(engine.overlaps(template, angles[:2], angles), gram[:2], atol=1e-11)
    np.testing.assert_allclose(engine.bloch_vectors(template, angles), reference_bloch_vectors(states), atol=1e-11)
    paulis = random_paulis(template.num_qubits, 20)
    np.testing.assert_allclose(
        engine.expectations(template, angles, paulis), reference_expectations(states, paulis), atol=1e-11
    )
    np.testing.assert_allclose(abs(np.vecdot(engine.states(template, angles), states)), 1, atol=1e-11)
    assert engine.error_bound == 0


@pytest.mark.parametrize("seed", [*range(18), *(pytest.param(s, marks=pytest.mark.slow) for s in range(18, 400))])
def test_random_circuits_equal_the_reference(seed):
    circuit = random_circuit(1 + seed % 7, [4, 9, 20][seed % 3], seed, max_controls=3)
    assert_equals_reference(*random_job(circuit, 3, seed))


@pytest.mark.parametrize(
    "feature_map",
    [
        ZMap(),
        ZZMap(),
        ZZMap(reps=4),
        ZZMap(entanglement="circular"),
        ZZMap(entanglement="full"),
        PauliMap(["XY", "ZYZ"]),
    ],
    ids=repr,
)
def test_maps_equal_the_reference(feature_map):
    assert_equals_reference(*job(feature_map, 19, 6))


@pytest.mark.parametrize("seed", range(6))
def test_gradients_of_random_circuits(seed):
    circuit = Circuit(4, [gate("ry", q, angle=Feature(q % 3)) for q in range(4)])
    assert_gradients(
        MpsEngine(), *random_job(circuit.then(random_circuit(4, 5, seed, max_controls=seed % 3, blocks=False)), 4)
    )


@pytest.mark.parametrize(
    ("feature_map", "rows", "width", "limit"),
    [
        (ZZMap(), 11, 60, None),
        (ZZMap(entanglement="circular"), 4, 50, None),
        (ZZMap(entanglement=[(q, q + 25) for q in range(25)]), 4, 50, None),
        (PauliMap(["Y", "XZ"], reps=1), 21, 5, 300_000),
    ],
    ids=["linear", "circular", "reordered", "batches"],
)
def test_gradients_of_wide_maps_and_in_batches(feature_map, rows, width, limit):
    template, angles = job(feature_map, rows, width, scale=0.02)
    assert_gradients(MpsEngine(memory_limit=limit), template, angles, random_paulis(width, 25, longest=2))


def test_costs_are_infinite_where_the_engine_would_refuse():
    engine, (deep, angles), shallow = MpsEngine(), job(ZZMap(reps=6), 2, 40), job(ZZMap(), 2, 40)[0]
    deeper, paulis = job(ZZMap(reps=7), 2, 40)[0], random_paulis(40, 3)
    for kind in "overlaps", "expectations":
        assert engine.cost(Task(kind, shallow, 2, paulis=paulis, gradient=True)) < 1
        assert engine.cost(Task(kind, deep, 2, paulis=paulis, gradient=True)) == math.inf
        assert engine.cost(Task(kind, deep, 2, paulis=paulis)) < math.inf
        assert engine.cost(Task(kind, deeper, 2, paulis=paulis)) == math.inf
        assert MpsEngine(max_bond=8).cost(Task(kind, deeper, 2, paulis=paulis)) < 1
    assert engine.overlap_gradient(deep, angles, np.ones((2, 2))) is None
    assert engine.expectation_gradient(deep, angles, paulis, np.ones((2, 3))) is None
    assert engine.cost(Task("states", shallow, 1)) == math.inf


def test_a_wide_map_equals_its_closed_form():
    # With one repetition and no single-qubit terms, each bond of an open Ising chain gives a cosine.
    template, angles = job(PauliMap(["ZZ"], reps=1), 40, 300, scale=0.01)
    expected = np.prod(np.cos((angles[:, None] - angles) / 2) ** 2, axis=2)
    assert expected.min() > 0.1
    np.testing.assert_allclose(MpsEngine().overlaps(template, angles), expected, atol=1e-11)


def test_rotations_written_with_cx_cost_no_more_than_rzz():
    def layers(couple):
        layer = [gate("h", q) for q in range(40)] + [g for q in range(39) for g in couple(q, q + 1, Feature(q))]
        return random_job(Circuit(40, layer * 3), 3)

    plain, angles = layers(lambda a, b, t: [gate("rzz", a, b, angle=t)])
    spelt, _ = layers(lambda a, b, t: [gate("cx", a, b), gate("rz", b, angle=t), gate("cx", a, b)])
    engine = MpsEngine()
    np.testing.assert_allclose(engine.overlaps(spelt, angles / 30), engine.overlaps(plain, angles / 30), atol=1e-12)
    assert engine.cost(Task("overlaps", spelt, 100, 5000)) <= 1.5 * engine.cost(Task("overlaps", plain, 100, 5000))


def test_a_deep_wide_circuit_with_little_entanglement_is_exact():
    ladder = Circuit(40, [gate("cx", q, q + 1) for q in range(39)])
    circuit = Circuit(40).add("ry", 0, angle=Feature(0)).then(*[ladder, ladder.inverse()] * 4, ladder)
    template, angles = random_job(circuit, 70)
    np.testing.assert_allclose(MpsEngine().overlaps(template, angles), np.cos((angles - angles.T) / 2) ** 2, atol=1e-11)


@pytest.mark.parametrize(
    ("feature_map", "limit"), [(ZZMap(), 100_000), (ZZMap(entanglement="full"), 100_000)], ids=repr
)
def test_little_memory_gives_the_same_matrix_with_progress(feature_map, limit):
    template, angles = job(feature_map, 50, 5)
    steps = []
    with watch_progress(lambda *step: steps.append(step)):
        found = MpsEngine(memory_limit=limit).overlaps(template, angles)
    np.testing.assert_allclose(found, reference_overlaps(template, angles), atol=1e-11)
    np.testing.assert_allclose(
        MpsEngine(memory_limit=limit).overlaps(template, angles[:20], angles), found[:20], atol=1e-11
    )
    assert len(steps) > 3
    assert steps[-1] == ("overlaps", 2500, 2500)


@pytest.mark.parametrize("feature_map", [ZZMap(), ZZMap(entanglement="full")], ids=repr)
def test_too_little_memory_is_refused(feature_map):
    with pytest.raises(TooLargeError, match="memory_limit=1_000"):
        MpsEngine(memory_limit=1000).overlaps(*job(feature_map, 2, 8))


def test_kept_states_follow_a_change_made_in_place():
    engine, (template, angles) = MpsEngine(), job(ZZMap(), 5, 4)
    engine.overlaps(template, angles[:1], angles)
    angles[3] += 1
    expected = reference_overlaps(template, angles[:1], angles)
    for _ in range(2):
        np.testing.assert_allclose(engine.overlaps(template, angles[:1], angles), expected, atol=1e-12)


@pytest.mark.parametrize("measured", [(3, 1), (0,), (4, 0, 2, 1, 3)])
def test_samples_follow_the_exact_distribution(measured):
    template, angles = random_job(random_circuit(5, 25, 4), 3)
    engine, shots = MpsEngine(), 10**9
    counts = engine.sample(engine.compile(template, measured), angles, shots, seed=1)
    found = np.zeros((3, 2 ** len(measured)))
    np.add.at(found, (counts.circuit, counts.bits @ (1 << np.arange(len(measured)))), counts.tally / shots)
    np.testing.assert_allclose(found, numerics.probabilities(reference_states(template, angles), measured), atol=1e-4)
    assert engine.sample((template, measured), angles, shots, seed=1)[2] == counts[2]


def test_a_wide_ghz_state_gives_two_outcomes():
    circuit = Circuit(120, [gate("h", 0), *(gate("cx", q, q + 1) for q in range(119))])
    template, angles = random_job(circuit, 1)
    counts = MpsEngine().sample((template, tuple(range(120))), angles, 4000, seed=0)[0]
    assert counts.keys() == {"0" * 120, "1" * 120}
    assert abs(counts["0" * 120] - 2000) < 5 * math.sqrt(1000)


@pytest.mark.parametrize("options", [{"max_bond": 6}, {"cutoff": 1e-5}], ids=str)
def test_truncation_stays_within_the_bound_it_reports(options):
    template, angles = job(ZZMap(entanglement="full", data_map="product"), 6, 8, scale=0.15)
    engine = MpsEngine(**options)
    with pytest.warns(TruncationWarning, match="at most"):
        found, vectors, alone = (
            engine.overlaps(template, angles),
            engine.bloch_vectors(template, angles),
            engine.overlaps(template, angles[4:]),
        )
    assert 1e-9 < abs(found - reference_overlaps(template, angles)).max() <= engine.error_bound < 0.2
    assert abs(vectors - reference_bloch_vectors(reference_states(template, angles))).max() <= engine.error_bound
    np.testing.assert_allclose(alone, found[4:, 4:], atol=1e-9)


def test_a_truncated_expectation_comes_with_its_bound_and_no_warning():
    (template, angles), paulis = job(ZZMap(entanglement="full", data_map="product"), 6, 8, 0.15), random_paulis(8, 30)
    values, bounds = MpsEngine(max_bond=4).expectations_with_errors(template, angles, paulis)
    errors = abs(values - reference_expectations(reference_states(template, angles), paulis))
    assert errors.max() > 1e-6
    assert (errors <= bounds).all()
    assert bounds.max() < 0.5


def test_a_deep_linear_map_is_not_told_to_be_linear_or_dense():
    with pytest.raises(TooLargeError, match="fewer repetitions") as refusal:
        MpsEngine().overlaps(*job(ZZMap(reps=12), 2, 40, scale=1))
    assert "linear" not in str(refusal.value)
    assert "state vectors" not in str(refusal.value)


def test_too_much_entanglement_is_refused_with_the_ways_out():
    X = np.random.default_rng(0).normal(size=(1000, 24))
    with pytest.raises(TooLargeError, match=r"too entangled.*'linear'.*fewer qubits.*memory_limit.*max_bond="):
        FidelityKernel(ZZMap(entanglement="full"), backend="local:mps")(X)


@pytest.mark.parametrize(
    "options", [{"max_bond": 0}, {"max_bond": 2.5}, {"cutoff": 1}, {"memory_limit": "1G"}], ids=str
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        get_backend("local:mps", **options)


def test_state_vectors_are_in_the_order_of_the_qubits_whatever_that_of_the_chain():
    assert_equals_reference(*job(ZZMap(entanglement=[(0, 5), (5, 1), (1, 4), (4, 2), (2, 3)]), 3, 6))


def test_rows_that_outgrow_the_first_are_batched_again():
    template, angles = job(ZZMap(reps=7), 40, 6)
    angles[0] = 0
    found = MpsEngine(memory_limit=100_000).bloch_vectors(template, angles)
    np.testing.assert_allclose(found, reference_bloch_vectors(reference_states(template, angles)), atol=1e-11)


def test_distant_partners_are_moved_together():
    def paired(pairs):
        return ZZMap(entanglement=list(pairs), bandwidth=0.05)

    X, far = np.random.default_rng(0).normal(size=(3, 60)), paired((q, q + 30) for q in range(30))
    template, angles = far.angles(X)
    parts = [paired([(0, 1)]).angles(X[:, [q, q + 30]]) for q in range(30)]
    expected = np.prod([reference_overlaps(*part) for part in parts], axis=0)
    assert expected.min() > 1e-3
    np.testing.assert_allclose(FidelityKernel(far)(X), expected, atol=1e-12)
    vectors = np.stack([reference_bloch_vectors(reference_states(*part)) for part in parts], axis=2).reshape(3, 60, 3)
    np.testing.assert_allclose(MpsEngine().bloch_vectors(template, angles), vectors, atol=1e-12)
    counts = MpsEngine().sample((template, (41, 2, 17)), angles[:1], 20_000, seed=0)
    assert 1 - 2 * counts.tally @ counts.bits / 20_000 == pytest.approx(vectors[0, [41, 2, 17], 2], abs=0.03)
