import math

import numpy as np
import pytest

from qkern import get_backend, numerics
from qkern.algorithms import ShorLogarithm, adder
from qkern.backend import Task, TooLargeError
from qkern.feature_maps import GroverMap, PatternMap, ZZMap
from qkern.ir import Circuit, Feature, Pauli, gate, lower
from qkern.progress import watch_progress
from qkern.testing import CHECKS
from qkern_local.sparse import SparseEngine, evolution
from qkern_local.sparse.factors import Factor
from qkern_local.sparse.schedule import schedule_of
from support.circuits import random_circuit, random_job, reference_overlaps, reference_states
from support.engines import reference_bloch_vectors
from support.intervals import runs_of_ones

NO_ANGLES = np.empty((1, 0))
FAMILIES = {
    "any": None,
    "reversible": ["x", "x", "x", "swap", "swap", "h", "rx", "p"],
    "clifford": ["x", "h", "h", "z", "s", "y", "swap"],
}


@pytest.fixture(params=[2, 4096], ids=["cramped", "roomy"])
def room(request, monkeypatch):
    """With little room, small circuits take the paths of large ones: growing, splitting and measuring early."""
    monkeypatch.setattr(evolution, "_FIRST_CAPACITY", request.param)
    monkeypatch.setattr(evolution, "_WIDE", 3 * request.param)


def job(family, seed):
    width = 1 + seed % 15
    template, angles = random_job(random_circuit(width, 6 * width, seed, names=FAMILIES[family]), 4, seed)
    angles[2:] = np.pi * np.round(angles[2:])  # rotations that only flip, or do nothing
    return template, angles


def final_state(circuit, max_terms=1 << 20):
    return evolution.Evolution(schedule_of(lower(circuit)[0]), max_terms).run(NO_ANGLES[0])


def check_against_dense(family, seed):
    template, angles = job(family, seed)
    engine, expected = SparseEngine(), get_backend("local:statevector").states(template, angles)
    inner = np.einsum("ra,ra->r", expected.conj(), found := engine.states(template, angles))
    np.testing.assert_allclose(found, inner[:, None] * expected, atol=1e-10)
    np.testing.assert_allclose(abs(inner), 1, atol=1e-10)
    np.testing.assert_allclose(engine.overlaps(template, angles), abs(expected @ expected.conj().T) ** 2, atol=1e-10)
    np.testing.assert_allclose(engine.bloch_vectors(template, angles), reference_bloch_vectors(expected), atol=1e-10)
    rng = np.random.default_rng(seed)
    supports = [np.sort(rng.permutation(template.num_qubits)[: rng.integers(1, 6)]).tolist() for _ in range(12)]
    paulis = tuple(Pauli(tuple(qubits), "".join(rng.choice(list("XYZ"), len(qubits)))) for qubits in supports)
    found = engine.expectations(template, angles, paulis)
    np.testing.assert_allclose(found, numerics.expectations(expected, paulis), atol=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
def test_random_circuits_agree_with_the_dense_engine(family, room):
    for seed in range(10):
        check_against_dense(family, seed)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_many_more_random_circuits(family, room):
    for seed in range(10, 150):
        check_against_dense(family, seed)


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check):
    check(get_backend("local:sparse"))


@pytest.mark.parametrize("memory_limit", [1, 2 << 30])
def test_overlaps_of_repeated_rows_in_any_batches(memory_limit):
    template, angles = job("any", 4)
    left, right = angles[[1, 0, 1, 2]], angles[[3, 2, 2, 0, 3]]
    engine = SparseEngine(memory_limit=memory_limit, max_terms=64)
    for matrices in (left,), (left, right), (right, left), (left[:1], right):
        expected = reference_overlaps(template, *matrices)
        np.testing.assert_allclose(engine.overlaps(template, *matrices), expected, atol=1e-10)


def test_a_repeated_row_is_simulated_once():
    template, angles = job("any", 4)
    reports = []
    with watch_progress(lambda task, done, total: reports.append((done, total))):
        SparseEngine().overlaps(template, angles[[0, 1, 0, 1, 1]], angles[[1, 0]])
    assert reports == [(1, 2), (2, 2)]


@pytest.mark.parametrize("shots", [300, 10**9])
def test_samples_follow_the_state(shots):
    template, angles = job("any", 5)
    measured, rows = (4, 0, 3), angles[[0, 2, 0]]
    counts = SparseEngine().sample((template, measured), rows, shots, seed=1)
    table = np.zeros((3, 8))
    np.add.at(table, (counts.circuit, counts.bits @ [1, 2, 4]), counts.tally)
    expected = numerics.probabilities(reference_states(template, rows), measured)
    np.testing.assert_allclose(table / shots, expected, atol=2 / math.sqrt(shots))
    assert counts.shots.tolist() == [shots] * 3
    assert counts[0] != counts[2]


def test_measuring_early_keeps_the_distribution_and_the_terms_few(monkeypatch):
    monkeypatch.setattr(evolution, "_FIRST_CAPACITY", 2)
    links = [[gate("ry", q, angle=0.8), gate("cp", q - 1, q, angle=2.0), gate("h", q)] for q in range(1, 6)]
    template, _ = lower(Circuit(6, [gate("h", 0), *(g for link in links for g in link)]))
    with pytest.raises(TooLargeError):
        SparseEngine(max_terms=16).bloch_vectors(template, NO_ANGLES)
    counts = SparseEngine(max_terms=16).sample((template, (2, 3, 5)), NO_ANGLES, 250, seed=0)
    found = np.bincount(counts.bits @ [1, 2, 4], counts.tally, 8) / 250
    np.testing.assert_allclose(
        found, numerics.probabilities(reference_states(template, NO_ANGLES), (2, 3, 5))[0], atol=0.09
    )


def test_thousands_of_qubits():
    width = 3000
    ghz = Circuit(width, [gate("ry", 0, angle=Feature(0)), *(gate("cx", q, q + 1) for q in range(width - 1))])
    template, angles = lower(ghz)[0], np.array([[0.0], [1.0], [np.pi]])
    np.testing.assert_allclose(
        SparseEngine().overlaps(template, angles), np.cos((angles - angles.T) / 2) ** 2, atol=1e-12
    )
    counts = SparseEngine().sample((template, tuple(range(width))), angles[1:2], 100, seed=0)
    assert set(counts[0]) == {"0" * width, "1" * width}
    with pytest.raises(TooLargeError, match="3000 qubits do not fit"):
        SparseEngine().states(template, angles)


def test_wide_terms_interfere():
    spread = [gate("h", 0), gate("h", 1), *(gate("cx", q % 2, q) for q in range(2, 100))]
    circuit = Circuit(100, [*spread, gate("h", 99), gate("z", 99), gate("h", 99), *reversed(spread)])
    state = final_state(circuit)
    assert not state.factors
    assert np.flatnonzero(state.loose[:, 1]).tolist() == [99]


def test_unentangled_registers_stay_apart():
    pairs = [g for q in range(0, 200, 2) for g in (gate("h", q), gate("cx", q, q + 1))]
    assert [len(factor) for factor in final_state(Circuit(200, pairs), max_terms=4).factors] == [2] * 100


def test_registers_come_apart_again():
    """A sum is computed and uncomputed along a chain of registers, which as one factor would have 2^60 terms."""
    operations = [gate("ry", q, angle=0.3 + q / 100) for q in range(60)]
    for first in range(0, 57, 3):
        operations += [adder(3).on(range(first, first + 6)), adder(3).inverse().on(range(first, first + 6))]
    vectors = SparseEngine(max_terms=1 << 14).bloch_vectors(lower(Circuit(60, operations))[0], NO_ANGLES)[0]
    np.testing.assert_allclose(vectors[:, 2], np.cos(0.3 + np.arange(60) / 100), atol=1e-10)


def test_split_finds_interleaved_factors_and_leaves_weak_entanglement():
    def factor(qubits, amplitudes):
        bits = (np.arange(len(amplitudes))[:, None] >> np.arange(len(qubits)) & 1).astype(np.uint8)
        return Factor(np.array(qubits), bits, np.array(amplitudes, dtype=complex) / np.linalg.norm(amplitudes))

    parity, weak = factor([0, 3, 5], [1, 0, 0, 1, 0, 1, 1, 0]), factor([1, 4], [1, 1, 1, 1 + 1e-9])
    parts = (weak * factor([2], [1, 2j]) * parity).split()
    assert sorted(sorted(part.qubits.tolist()) for part in parts) == [[0, 3, 5], [1, 4], [2]]


def test_too_many_terms_are_refused():
    template, angles = ZZMap().angles(np.full((1, 40), 0.3))
    with pytest.raises(
        TooLargeError, match=r"needs [\d,]+ terms, but local:sparse is limited to 5,000; raise max_terms"
    ):
        SparseEngine(max_terms=5000).overlaps(template, angles)
    with pytest.raises(ValueError, match="max_terms must be a whole number"):
        SparseEngine(max_terms=0)


@pytest.mark.parametrize("name", ["sparse", "sequential"])
def test_the_default_limit_follows_the_free_memory(name, monkeypatch):
    monkeypatch.setattr(numerics.memory, "available_memory", lambda: 1 << 20)
    assert get_backend(f"local:{name}").memory_limit == 1 << 19


def test_expectations_on_a_wide_ghz_state():
    ghz = Circuit(500, [gate("ry", 0, angle=0.7), *(gate("cx", 0, q) for q in range(1, 500))])
    every = tuple(range(500))
    paulis = Pauli((3, 499), "ZZ"), Pauli((7,), "Z"), Pauli(every, "X" * 500), Pauli(every, "YY" + "X" * 498)
    found = SparseEngine().expectations(lower(ghz)[0], NO_ANGLES, (*paulis, Pauli((1, 2), "XX")))
    assert found[0] == pytest.approx([1, math.cos(0.7), math.sin(0.7), -math.sin(0.7), 0])


def test_what_it_would_refuse_costs_infinity():
    cost, logic = SparseEngine().cost, GroverMap(8).lowered(1 << 12).template
    wide = lower(Circuit(40, [gate("h", 0), adder(20).on(range(40))]))[0]
    assert cost(Task("states", wide, 1)) == math.inf > cost(Task("samples", wide, 1, shots=100))
    assert cost(Task("overlaps", logic, 2, 1, gradient=True)) == math.inf > cost(Task("overlaps", logic, 2, 1))
    assert cost(Task("samples", ZZMap().lowered(40).template, 1, shots=1)) == math.inf
    few, many = (cost(Task("expectations", wide, 1, paulis=(Pauli((0,), "Z"),) * n)) for n in (1, 10_000))
    assert many > 10 * few


def test_shots_that_cannot_be_held_are_refused():
    engine, spread = SparseEngine(), lower(Circuit(60, [gate("h", q) for q in range(60)]))[0]
    with pytest.raises(TooLargeError, match="take fewer shots"):
        engine.sample(engine.compile(spread, tuple(range(60))), NO_ANGLES, 1 << 44, 0)


def test_local_chooses_it_for_reversible_logic_only():
    def chosen(template):
        return isinstance(get_backend("local").engine(Task("overlaps", template, 100, 5000)), SparseEngine)

    for feature_map, X in [
        (GroverMap(16), np.eye(128)[:1]),
        (GroverMap(128), np.eye(1024)[:1]),
        (PatternMap("111", 4), runs_of_ones([2], 16, 3)),
        (PatternMap("111", 16), runs_of_ones([2], 128, 3)),
    ]:
        assert chosen(feature_map.angles(feature_map.encode(X))[0])
    assert chosen(lower(ShorLogarithm.of(11).circuit())[0])
    for width in 12, 24, 40:
        rotations = [gate("rx", q, angle=Feature(q)) for q in range(width)]
        toffolis = [gate("ccx", q, q + 1, q + 2) for q in range(width - 2)]
        for first in [], [gate("h", q) for q in range(width)]:
            assert not chosen(lower(Circuit(width, first + rotations + toffolis))[0])
    for width in 2, 6, 12, 20, 60:
        for entanglement in "linear", "full":
            assert not chosen(ZZMap(entanglement=entanglement).lowered(width).template)
