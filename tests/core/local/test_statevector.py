"""The executors of the dense engine against the plain reference simulator."""

import sys

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from qkern import numerics
from qkern.backend import Task
from qkern.feature_maps import AmplitudeMap, ZZMap
from qkern.ir import GATES, Circuit, Feature, GateKind, Pauli, gate, lower, one_qubit_paulis
from qkern_local.statevector import StatevectorEngine, compiled, engine, fusion
from qkern_local.statevector.passes import passes
from qkern_local.statevector.steps import Layer, Permutation, Phases, Repeat
from qkern_local.statevector.tree import find_tree
from qkern_local.statevector.unit_diagonal import UnitDiagonalForm
from support.circuits import random_circuit, random_job, reference_overlaps, reference_states
from support.engines import assert_gradients, random_paulis, reference_bloch_vectors, reference_expectations


@pytest.fixture(params=["numpy", "numba", "gpu"])
def open_engine(request, monkeypatch, cupy):
    """Opens the engine with every job sent to one executor."""
    monkeypatch.setattr(engine, "_SMALL_JOB", 0 if request.param == "numba" else sys.maxsize)
    return lambda **options: StatevectorEngine(device="gpu" if request.param == "gpu" else "cpu", **options)


def layers(width, names=("ry", "rx"), reps=2):
    turns = [gate(name, q, angle=Feature(q) + k) for k, name in enumerate(names) for q in range(width)]
    return Circuit(width, (turns + [gate("cx", q, q + 1) for q in range(width - 1)]) * reps)


def kinds(circuit):
    return [type(step) for step in fusion.fuse(lower(circuit)[0]).steps]


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 9, 13])
def test_states_of_random_circuits(open_engine, width):
    for seed in range(3 if width < 9 else 1):
        template, angles = random_job(random_circuit(width, 40, seed, max_controls=4), 2)
        assert open_engine().states(template, angles) == pytest.approx(reference_states(template, angles), abs=1e-12)


@pytest.mark.parametrize("circuit", [ZZMap(entanglement="full").circuit(13), layers(17)], ids=["phases", "layers"])
def test_states_larger_than_a_cache_block(circuit):
    template, angles = random_job(circuit, 1)
    found = StatevectorEngine().states(template, angles)
    np.testing.assert_allclose(found, reference_states(template, angles), atol=1e-12)


@pytest.mark.parametrize("names", [None, ["h", "x", "x", "rzz", "ry", "t"]])
def test_states_and_gradients_of_many_tiles(monkeypatch, names):
    monkeypatch.setattr(compiled, "_TILE_QUBITS", 12)
    monkeypatch.setattr(fusion, "_MOST_UNROLLED", 0)
    once = random_circuit(14, 60, 5, names=names, max_controls=1 if names else 4)
    template, angles = random_job(Circuit(14, [*layers(14, reps=1).operations, once.on(range(14), repeat=2)]), 1)
    simulator, paulis, weights = StatevectorEngine(), random_paulis(14, 4, longest=2), np.ones((1, 4))
    np.testing.assert_allclose(simulator.states(template, angles), reference_states(template, angles), atol=1e-12)
    step = 1e-6 * np.random.default_rng(0).normal(size=angles.shape)
    up, down = (simulator.expectations(template, angles + change, paulis).sum() for change in (step, -step))
    gradient = simulator.expectation_gradient(template, angles, paulis, weights)
    assert (gradient * step).sum() == pytest.approx((up - down) / 2, rel=1e-5)


def sparse_layers(width, depth, seed):
    """Rotations between sparse two-qubit gates, with now and then a step that the unit-diagonal form must leave."""
    rng, gates = np.random.default_rng(seed), []
    for layer in range(depth):
        for qubit in range(width):
            turns = [gate(name, qubit, angle=Feature(qubit) + rng.uniform(0, 7)) for name in ("rz", "ry", "rz")]
            gates += [turns, turns, turns, [gate("x", qubit)], [gate("h", qubit)], []][rng.integers(6 if layer else 1)]
        for pair in rng.permutation(width)[: width // 2 * 2].reshape(-1, 2).tolist():
            name = rng.choice(["cz", "cp", "rzz", "cx", "cry"] if layer % 8 == 7 else ["cz", "cp", "rzz"])
            gates.append(gate(str(name), *pair, angle=None if name in ("cz", "cx") else rng.uniform(0, 7)))
    return Circuit(width, gates)


@pytest.mark.parametrize(("precision", "error"), [("double", 1e-12), ("single", 1e-6)])
@pytest.mark.parametrize(("width", "depth"), [(2, 12), (6, 40), (14, 12)])
def test_the_unit_diagonal_form_gives_the_same_states(monkeypatch, width, depth, precision, error):
    monkeypatch.setattr(engine, "_SMALL_JOB", 0)
    monkeypatch.setattr(compiled, "_TILE_QUBITS", 13)
    for module in compiled, fusion:
        monkeypatch.setattr(module, "DEEP_FORM_QUBITS", 0)
    template, angles = random_job(sparse_layers(width, depth, width), 2)
    assert UnitDiagonalForm(fusion.fuse(template)).tables_saved >= 4
    found = StatevectorEngine(precision=precision).states(template, angles)
    np.testing.assert_allclose(found, reference_states(template, angles), atol=error)


def test_amplitudes_stay_within_single_precision_in_a_long_circuit(monkeypatch):
    monkeypatch.setattr(compiled, "DEEP_FORM_QUBITS", 0)
    layer = [*(gate("rx", q, angle=Feature(q)) for q in range(4)), gate("cz", 0, 1), gate("cz", 2, 3)]
    template, angles = lower(Circuit(4, layer * 200))[0], np.full((1, 4), 1.5)
    found = StatevectorEngine(precision="single").states(template, angles)
    np.testing.assert_allclose(found, reference_states(template, angles), atol=1e-4)


def test_a_cx_between_rotations_needs_no_permutation_in_a_wide_circuit():
    turns = [gate("ry", q, angle=Feature(q)) for q in range(18)]
    bricks, ladder = ([gate("cx", q, q + 1) for q in range(0, 17, step)] for step in (2, 1))
    assert Permutation not in kinds(Circuit(18, turns + bricks + turns))
    assert kinds(Circuit(18, turns + ladder[:-1] + turns)).count(Layer) == 1


def test_a_deep_circuit_takes_few_passes_over_a_large_state():
    bricks = [[gate("cz", q, q + 1) for q in range(first, 23, 2)] for first in (0, 1)]
    turns = [gate("ry", q, angle=Feature(q)) for q in range(24)]
    fused = fusion.fuse(lower(Circuit(24, (turns + bricks[0] + turns + bricks[1]) * 10))[0])
    assert len(list(passes(fused.all_steps, 24, 15, 5))) <= 10


def test_a_long_run_of_cx_is_replaced_by_a_short_one():
    pairs = np.random.default_rng(0).permuted(np.tile(np.arange(6), (200, 1)), axis=1)[:, :2].tolist()
    flips = [gate("cx", *pair) if k % 7 else gate("x", pair[0]) for k, pair in enumerate(pairs)]
    template, angles = random_job(Circuit(6, [gate("ry", q, angle=Feature(q)) for q in range(6)] + flips), 600)
    assert len(fusion.fuse(template).steps[0].flips) <= 36
    found = StatevectorEngine().states(template, angles)[:2]
    np.testing.assert_allclose(found, reference_states(template, angles[:2]), atol=1e-12)


def test_controlled_gates_on_the_high_qubits_of_a_wide_state():
    controlled = [gate("cry", 16, 12, angle=Feature(0)), gate("ch", 10, 16), gate("ccx", 1, 14, 11)]
    template, angles = random_job(Circuit(17, [*(gate("h", q) for q in range(1, 17)), *controlled]), 1)
    np.testing.assert_allclose(
        StatevectorEngine().states(template, angles), reference_states(template, angles), atol=1e-12
    )


@pytest.mark.parametrize("names", [None, ["ry", "x", "h", "z"], ["rz", "x", "h", "rzz", "swap", "t"]])
@pytest.mark.parametrize("width", [2, 5])
def test_overlaps(open_engine, width, names):
    template, angles = random_job(random_circuit(width, 30, 7, names=names), 9)
    expected, simulator = reference_overlaps(template, angles), open_engine()
    np.testing.assert_allclose(simulator.overlaps(template, angles), expected, atol=1e-12)
    np.testing.assert_allclose(simulator.overlaps(template, angles[:2], angles), expected[:2], atol=1e-12)
    np.testing.assert_allclose(simulator.overlaps(template, angles, angles[:5]), expected[:, :5], atol=1e-12)


@pytest.mark.parametrize("width", [1, 3, 7])
def test_expectations(open_engine, width):
    template, angles = random_job(random_circuit(width, 40, 3), 3)
    states, paulis = reference_states(template, angles), random_paulis(width, 30)
    np.testing.assert_allclose(
        open_engine().bloch_vectors(template, angles), reference_bloch_vectors(states), atol=1e-12
    )
    expected = reference_expectations(states, paulis)
    np.testing.assert_allclose(open_engine().expectations(template, angles, paulis), expected, atol=1e-12)
    np.testing.assert_allclose(numerics.expectations(states, paulis), expected, atol=1e-12)


@pytest.mark.parametrize("precision", ["double", "single"])
def test_a_state_is_measured_in_parts(monkeypatch, precision):
    monkeypatch.setattr(engine, "_SMALL_JOB", 0)
    monkeypatch.setattr(compiled, "_MEASURED_QUBITS", 4)
    monkeypatch.setattr(compiled, "threads_for", lambda seconds: 3)
    template, angles = random_job(random_circuit(7, 60, 2, max_controls=3), 4)
    paulis, simulator = (*random_paulis(7, 30), *one_qubit_paulis(7)), StatevectorEngine(precision=precision)
    expected = reference_expectations(reference_states(template, angles), paulis)
    np.testing.assert_allclose(simulator.expectations(template, angles, paulis), expected, atol=1e-5)
    if precision == "double":
        assert_gradients(simulator, template, angles)


def test_few_shots_of_a_wide_state_hit_only_its_outcomes(open_engine):
    circuit = Circuit(8, [gate("ry", 0, angle=Feature(0)), gate("cx", 0, 7), gate("x", 5), gate("h", 3)])
    counts = open_engine().sample((lower(circuit)[0], tuple(range(8))), np.full((200, 1), np.pi / 3), 100, seed=0)
    seen = np.bincount(counts.bits @ (1 << np.arange(8)), counts.tally, 256) / 20_000
    assert np.flatnonzero(seen).tolist() == [32, 40, 161, 169]
    assert seen[seen > 0] == pytest.approx([0.375, 0.375, 0.125, 0.125], abs=0.012)


@pytest.mark.parametrize("shots", [15, 4000])
def test_samples_follow_the_probabilities(open_engine, shots):
    template, angles = random_job(random_circuit(5, 40, 1), 1)
    measured, simulator = (3, 0, 4, 1), open_engine()
    counts = simulator.sample((template, measured), np.repeat(angles, 60_000 // shots, axis=0), shots, seed=0)
    assert set(counts.shots) == {shots}
    seen = np.bincount(counts.bits @ [1, 2, 4, 8], counts.tally, 16) / 60_000
    assert seen == pytest.approx(numerics.probabilities(reference_states(template, angles), measured)[0], abs=0.008)


@pytest.mark.parametrize("width", [1, 2, 4, 7])
def test_gradient_equals_finite_differences(open_engine, width):
    assert_gradients(open_engine(), *random_job(random_circuit(width, 40, width, max_controls=4), 4))


@pytest.mark.parametrize(("width", "rows"), [(1, 3), (3, 8), (5, 21)])
def test_the_engine_for_training_on_few_qubits(width, rows):
    template, angles = random_job(random_circuit(width, 40, width, max_controls=3), rows)
    narrow, paulis = (
        StatevectorEngine().for_training(Task("overlaps", template, rows, gradient=True)),
        random_paulis(width, 9),
    )
    assert type(narrow).__name__ == "NarrowEngine"
    expected, square = reference_overlaps(template, angles), narrow.overlaps(template, angles)
    np.testing.assert_allclose(square, expected, atol=1e-12)
    np.testing.assert_array_equal(square, square.T)
    np.testing.assert_allclose(narrow.overlaps(template, angles[1:], angles), expected[1:], atol=1e-12)
    expected = reference_expectations(reference_states(template, angles), paulis)
    np.testing.assert_allclose(narrow.expectations(template, angles, paulis), expected, atol=1e-12)
    assert_gradients(narrow, template, angles)


def test_gradient_in_blocks_with_shared_slots(open_engine):
    template, angles = random_job(layers(5).then(ZZMap().circuit(5)), 9)
    assert_gradients(open_engine(memory_limit=24_000), template, 0.2 * angles)


def test_a_long_repetition_stays_a_loop(open_engine):
    body = layers(4, reps=1).then(gate("rzz", 0, 3, angle=Feature(1)))
    circuit = Circuit(5, [gate("h", 4), body.on([2, 0, 3, 1], repeat=91), gate("crx", 4, 0, angle=Feature(0))])
    assert kinds(circuit) == [Repeat, Layer]
    template, angles = random_job(circuit, 1)
    assert open_engine().states(template, angles) == pytest.approx(reference_states(template, angles), abs=1e-11)


def test_nested_loops_and_their_gradient(open_engine, monkeypatch):
    monkeypatch.setattr(fusion, "_MOST_UNROLLED", 0)
    inner = layers(4, reps=1).repeat(3).then(gate("cp", 0, 2, angle=Feature(3)))
    template, angles = random_job(Circuit(4, [inner.on(range(4), repeat=2)], "nested loops"), 3)
    assert open_engine().states(template, angles) == pytest.approx(reference_states(template, angles), abs=1e-12)
    assert_gradients(open_engine(), template, angles)


def test_a_new_gate_needs_only_its_row_in_the_table(open_engine, monkeypatch):
    x, y = GATES["x"].operator, GATES["y"].operator

    def definition(angle, a, b):
        return [gate("rxx", a, b, angle=angle / 2), gate("ryy", a, b, angle=angle / 2)]

    monkeypatch.setitem(GATES, "xy", GateKind((np.kron(x, x) + np.kron(y, y)) / 2, None, definition))
    monkeypatch.setitem(GATES, "tilt", GateKind(np.array([[0.3, 1 - 2j], [1 + 2j, -1]])))
    template, angles = random_job(random_circuit(4, 20, 0, names=["xy", "tilt", "h"]), 3)
    assert open_engine().states(template, angles) == pytest.approx(reference_states(template, angles), abs=1e-11)
    assert_gradients(open_engine(), template, angles)
    fusion.fuse.cache_clear()


def test_long_sums_in_single_precision_keep_their_digits():
    turns = [gate("ry", q, angle=0.1 + 0.01 * q) for q in range(22)]
    template, angles = random_job(Circuit(22, [*(gate("h", q) for q in range(22)), *turns]), 1)
    paulis = Pauli.parse("X21"), Pauli.parse("X0 X20")
    found = StatevectorEngine(precision="single").expectations(template, angles, paulis)
    np.testing.assert_allclose(found[0], [np.cos(0.31), np.cos(0.1) * np.cos(0.3)], atol=2e-6)


def test_amplitude_encoding_takes_a_few_steps_per_qubit(open_engine):
    samples = np.random.default_rng(0).normal(size=(3, 200))
    template, angles = AmplitudeMap().angles(AmplitudeMap().encode(samples))
    assert len(fusion.fuse(template).steps) < 4 * template.num_qubits
    unit = samples / np.linalg.norm(samples, axis=1, keepdims=True)
    np.testing.assert_allclose(open_engine().overlaps(template, angles), (unit @ unit.T) ** 2, atol=1e-12)


def test_fusion_finds_patterns_in_the_gates():
    assert kinds(ZZMap(entanglement="full").circuit(6)) == [Phases, Layer, Phases]
    assert kinds(layers(6)) == [Permutation, Layer, Permutation]
    ladder = [gate("cx", 0, 1), gate("cx", 1, 2)]
    parity = [*ladder, gate("p", 2, angle=Feature(0)), *ladder[::-1]]
    assert kinds(Circuit(3, [gate("h", q) for q in range(3)] + parity)) == [Phases]
    assert kinds(Circuit(4, [gate("rxx", q, q + 1, angle=Feature(q)) for q in range(3)])) == [Phases, Layer]
    assert len(fusion.fuse(lower(layers(6))[0]).for_overlaps.steps) == 2


def test_no_rows_and_no_slots(open_engine):
    template, angles = random_job(random_circuit(4, 10, 0, num_features=0), 3)
    simulator = open_engine()
    assert simulator.overlaps(template, angles) == pytest.approx(np.ones((3, 3)))
    assert simulator.overlap_gradient(template, angles, np.ones((3, 3))).shape == (3, 0)
    assert simulator.overlaps(template, angles[:0], angles).shape == (0, 3)
    assert simulator.states(template, angles[:0]).shape == (0, 16)


@pytest.mark.parametrize("width", [1, 4, 5, 12])
def test_everything_in_single_precision_is_close_to_double(monkeypatch, width):
    monkeypatch.setattr(engine, "_SMALL_JOB", 0)
    template, angles = random_job(random_circuit(width, 80, width, max_controls=2), 2)
    single, double, paulis = StatevectorEngine(precision="single"), StatevectorEngine(), random_paulis(width, 30)
    np.testing.assert_allclose(single.states(template, angles), reference_states(template, angles), atol=5e-6)
    for measure in (
        lambda simulator: simulator.bloch_vectors(template, angles),
        lambda simulator: simulator.expectations(template, angles, paulis),
        lambda simulator: simulator.expectation_gradient(template, angles, paulis, np.ones((2, 30))) / 30,
        lambda simulator: simulator.sample((template, tuple(range(width))), angles, 9, seed=0).bits,
    ):
        np.testing.assert_allclose(measure(single), measure(double), atol=1e-5)


def test_single_precision(open_engine):
    template, angles = random_job(layers(6).then(ZZMap().circuit(6)), 5)
    angles = 1000 + angles / 10
    found = open_engine(precision="single").overlaps(template, angles)
    assert found.dtype == np.float64
    assert 1e-10 < np.abs(found - reference_overlaps(template, angles)).max() < 2e-5


@pytest.mark.slow
def test_many_random_circuits(open_engine, request):
    widest = 13 if request.node.callspec.id == "gpu" else 18  # the stand-in for a GPU runs its kernels in Python
    for seed in range(150):
        names = [None, ["x", "rz", "h", "rzz", "p"], ["ry", "x"]][seed % 3]
        template, angles = random_job(
            random_circuit(1 + seed % widest, 60, seed, names=names, max_controls=seed % 5), 2
        )
        np.testing.assert_allclose(
            open_engine().states(template, angles), reference_states(template, angles), atol=1e-11
        )
        expected = reference_overlaps(template, angles)
        np.testing.assert_allclose(open_engine().overlaps(template, angles), expected, atol=1e-11)


def test_only_a_whole_tree_on_fresh_qubits_is_built_by_doubling():
    whole = [g.on([2, 0, 1]) for g in AmplitudeMap().build(7).gates()]
    spoilt = [whole[:-1], whole[::-1], [gate("h", 1), *whole], [*whole, gate("cx", 1, 2)], [*whole[1:], whole[0]]]
    for operations in whole, *spoilt, [gate("ry", q % 3, angle=Feature(q)) for q in range(7)]:
        template, angles = random_job(Circuit(3, operations), 4)
        assert (find_tree(template) is not None) == (operations is whole)
        found = StatevectorEngine().overlaps(template, angles)
        np.testing.assert_allclose(found, reference_overlaps(template, angles), atol=1e-12)


@pytest.mark.parametrize("features", [2, 3, 33, 3000])
def test_amplitude_overlaps_are_squared_cosines(features):
    samples = np.random.default_rng(0).normal(size=(20, features))
    unit = samples / np.linalg.norm(samples, axis=1, keepdims=True)
    template, angles = AmplitudeMap().angles(AmplitudeMap().encode(np.asfortranarray(samples)))
    assert AmplitudeMap().lowered(angles.shape[1]).table.evaluate(angles).tolist() == angles.tolist()
    np.testing.assert_allclose(StatevectorEngine().overlaps(template, angles), (unit @ unit.T) ** 2, atol=1e-12)
    single = StatevectorEngine(precision="single").overlaps(template, angles[:1], angles)
    np.testing.assert_allclose(single, (unit[:1] @ unit.T) ** 2, atol=1e-5)
    with pytest.raises(IndexError, match="columns of angles"):
        StatevectorEngine().overlaps(template, angles[:, 1:])


def test_threads_share_one_large_state(monkeypatch):
    template, angles = random_job(layers(20), 1)
    paulis, seen, run = one_qubit_paulis(20) + random_paulis(20, 6), set(), compiled.run_tasks
    monkeypatch.setattr(compiled, "run_tasks", lambda *job: (seen.add(job[2]), run(*job)))
    found = {}
    for threads in 1, 2:
        with threadpool_limits(threads):
            found[threads] = StatevectorEngine().expectations(template, angles, paulis)
        assert seen == {threads}
        seen.clear()
    assert abs(found[1]).max() > 0.01
    np.testing.assert_array_equal(found[1], found[2])
