"""The emulator's trajectories, against its density matrices and against exact values at full width."""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import qkern
from qkern import Circuit, FidelityKernel, get_backend
from qkern.backend import EdgeCalibration, QubitCalibration, TooLargeError
from qkern.feature_maps import ZZMap
from qkern.ir import Feature, Pauli, gate
from qkern_local.emulator import sampling
from qkern_local.emulator.density import DensityEngine
from qkern_local.emulator.trajectories import TrajectoryEngine, engine, plan
from support.backends import line_target
from support.devices import device, heavy_hex, line
from support.emulation import assert_sampled_from, emulator, largest_group, random_circuit, sample

KICKED_ISING = Path(__file__).parents[4] / "shared/experiments/kicked_ising.json"
STRONG = {"two_qubit_error": 0.04, "gate_error": 0.005, "readout_error": (0.02, 0.06), "t1": 1e-5}
COHERENT = {"over_rotation": 0.05, "detuning": 1e5, "crosstalk": 5e4}


def heron(**noise):
    target = device(heavy_hex(), "rz sx x cz").target
    qubits = dict.fromkeys(range(156), QubitCalibration((0.01, 0.03), 3e-4, 3e-8, 1e-4, 1.2e-4))
    edges = dict.fromkeys(target.edges, EdgeCalibration(0.005, 7e-8))
    return emulator(replace(target, qubit_calibration=qubits, edge_calibration=edges), **noise)


def hadamard(qubit):
    return [gate("rz", qubit, angle=np.pi / 2), gate("sx", qubit), gate("rz", qubit, angle=np.pi / 2)]


def zz_circuit(edges, width, reps):
    """Layers of H and of ZZ rotations made of CZ gates, then H. Feature ``k`` is the angle of edge ``k``."""
    layers = []
    for number, edge in enumerate(edges):
        free = next((layer for layer in layers if not any({*edge} & {*edges[k]} for k in layer)), None)
        layers.append([number]) if free is None else free.append(number)
    every = [g for qubit in range(width) for g in hadamard(qubit)]
    gates = []
    for number in [number for layer in layers for number in layer]:
        a, b = edges[number]
        cx = [*hadamard(b), gate("cz", a, b), *hadamard(b)]
        gates += [*cx, gate("rz", b, angle=Feature(number)), *cx]
    return Circuit(width, (every + gates) * reps + every)


def assert_marginal_is_exact(counts, backend, circuit, row, qubits):
    group, angles = largest_group(backend, circuit, row, qubits)
    assert_sampled_from(counts.bits[:, qubits], counts.tally, DensityEngine(group).probabilities(angles)[0])


@pytest.mark.parametrize(
    "noise",
    [
        {"gate_error": 0},
        STRONG | {"t2": 5e-6},
        STRONG | {"t2": 1.5e-5},
        STRONG,
        STRONG | COHERENT,
        STRONG | COHERENT | {"pauli_approximation": True},
    ],
    ids=["none", "short t2", "long t2", "no dephasing", "coherent", "twirled"],
)
@pytest.mark.parametrize("length", [15, 45])
def test_trajectories_have_the_distribution_of_the_density_matrix(noise, length):
    rng, backend = np.random.default_rng([len(repr(noise)), length]), get_backend("emulator", **noise)
    # Angles of any value, all Clifford, the same up to Pauli gates, and partly Clifford.
    rows = rng.uniform(-7, 7, (4, 7))
    rows[1] = np.pi / 2 * rng.integers(-4, 5, 7)
    rows[2] = rows[1] + np.pi * rng.integers(-2, 3, 7)
    rows[3, :4] = rows[1, :4]
    group, angles = largest_group(backend, random_circuit(5, length, rng), rows, (3, 0, 4, 1))
    trajectories = TrajectoryEngine(group, backend.noise)
    trajectories.planning_seconds = 0
    for bits, chances in zip(
        trajectories.sample(angles, 30_001, rng), DensityEngine(group).probabilities(angles), strict=True
    ):
        assert_sampled_from(bits, np.ones(len(bits)), chances)


@pytest.mark.parametrize("t2", [0.5, 1, 1.3, 2])
@pytest.mark.parametrize("last", [[], [gate("sx", 0)]], ids=["population", "coherence"])
def test_trajectories_relax_with_t1_and_t2(t2, last):
    backend = get_backend("emulator", t1=1, t2=t2, gate_time=0)
    group, angles = largest_group(backend, Circuit(1, [gate("sx", 0), gate("delay", 0, angle=0.7), *last]), [[0]], (0,))
    bits = TrajectoryEngine(group, backend.noise).sample(angles, 100_000, np.random.default_rng(0))
    assert bits.mean() == pytest.approx((1 + np.exp(-0.7 / t2)) / 2 if last else np.exp(-0.7) / 2, abs=0.006)


@pytest.mark.parametrize("noise", [{}, {"over_rotation": 0.03, "detuning": 2e5}], ids=["calibrated", "coherent"])
def test_neighbours_on_a_line_of_100_have_their_exact_joint_distribution(noise, caplog):
    backend, circuit = emulator(line_target(100), scale=0.3, **noise), zz_circuit(line(100), 100, reps=2)
    row = np.random.default_rng(0).uniform(-1, 1, (1, 99))
    counts = sample(backend, circuit, row, 10_000)
    for qubits in (0, 1, 2, 3), (49, 50), (97, 98, 99):
        assert_marginal_is_exact(counts, backend, circuit, row, qubits)
    assert caplog.records == []


def test_the_overlap_circuit_of_100_qubits_gives_the_kernel():
    X = np.random.default_rng(0).uniform(-0.012, 0.012, (3, 100))
    exact = FidelityKernel(ZZMap())(X[:1], X[1:])
    assert ((exact > 0.1) & (exact < 0.9)).all()
    backend = emulator(line_target(100), scale=0)
    found = FidelityKernel(ZZMap(), backend=backend, shots=5000, mitigation=None, random_state=0)(X[:1], X[1:])
    assert found == pytest.approx(exact, abs=0.025)


def test_a_stabilizer_around_a_loop_of_the_heavy_hex_graph_holds():
    """No set of fewer bits shows this parity, so a sampler that is right only locally would miss it."""
    edges = heavy_hex()
    loop = [3, 4, 5, 6, 7, 129, 23, 22, 21, 20, 19, 128]
    assert all({loop[k - 1], loop[k]} in map(set, edges) for k in range(12))
    inner = loop[1::2]
    gates = [g for q in range(156) for g in hadamard(q)] + [gate("cz", *edge) for edge in edges]
    circuit = Circuit(156, gates + [g for q in inner for g in hadamard(q)])
    # The product of the stabilizers of every other qubit of the loop has Z on their neighbours outside it.
    outer = [b for edge in edges for a, b in (edge, edge[::-1]) if a in inner and b not in loop]
    counts = sample(heron(scale=0), circuit, [[0.0]], 500)
    assert not (counts.bits[:, inner + outer].sum(axis=1) % 2).any()
    assert counts.total(counts.bits[:, inner[1:] + outer].sum(axis=1) % 2)[0] == pytest.approx(250, abs=50)


def test_one_repetition_on_156_qubits_has_the_exact_joint_distributions():
    circuit, row = zz_circuit(heavy_hex(), 156, reps=1), np.random.default_rng(0).uniform(-1, 1, (1, 176))
    counts = sample(heron(), circuit, row, 20_000)
    for qubits in (0, 1, 2), (3, 128), (69, 70), (126, 127):
        assert_marginal_is_exact(counts, heron(), circuit, row, qubits)


def test_two_repetitions_on_156_qubits_say_that_relaxation_is_approximated(caplog):
    circuit, row = zz_circuit(heavy_hex(), 156, reps=2), np.random.default_rng(0).uniform(-1, 1, (1, 176))
    with caplog.at_level(logging.WARNING, "qkern"):
        counts = sample(heron(), circuit, row, 2000)
    assert "replaced relaxation by its Pauli twirl" in caplog.text
    assert_marginal_is_exact(counts, heron(), circuit, row, (0, 1))
    # The light cones of inner qubits are too wide for a density matrix, but not for exact trajectories.
    for qubits in (69, 70), (40, 41, 42):
        exact = sample(heron(pauli_approximation=False), circuit, row, 2000, qubits[:1], seed=1)
        assert counts.total(counts.bits[:, qubits[0]]) == pytest.approx(exact.total(exact.bits[:, 0]), abs=120)


def test_approximate_relaxation_stays_within_its_bound():
    backend = emulator(line_target(4), t1=2e-4, t2=2e-4, two_qubit_error=0, readout_error=0)
    steps = [*zz_circuit(line(4), 4, reps=1).gates(), gate("barrier", 0, 1, 2, 3), gate("delay", 0, angle=2e-4)]
    group, angles = largest_group(backend, Circuit(4, steps), [[1.0, 2.0, 0.5]], (0, 1, 2, 3))
    twirled, omitted = engine._twirled_relaxation(group)
    exact, approximate = (DensityEngine(g).probabilities(angles)[0] for g in (group, twirled))
    # The delay, which would add over a half to the bound, comes after the last gate and so stays exact.
    assert 1e-4 < abs(exact - approximate).sum() / 2 < omitted.sum() / 2 < 0.05


def test_packed_copies_are_independent_and_each_exact():
    edges = [(3 * copy + k, 3 * copy + k + 1) for copy in range(30) for k in (0, 1)]
    backend, circuit = emulator(line_target(90)), zz_circuit(edges, 90, reps=2)
    row = np.random.default_rng(0).uniform(-1, 1, (1, 60))
    counts = sample(backend, circuit, row, 20_000)
    first, last = (
        DensityEngine(group).probabilities(angles)[0]
        for group, angles in (largest_group(backend, circuit, row, qubits) for qubits in [(0, 1, 2), (87, 88, 89)])
    )
    assert_sampled_from(counts.bits[:, [0, 1, 2, 87, 88, 89]], counts.tally, np.kron(last, first))


def test_rows_drawn_in_parts_keep_their_order(monkeypatch):
    monkeypatch.setattr(sampling, "_SHOT_BYTES", 2500)
    flip = [gate("sx", 0), gate("rz", 0, angle=Feature(0)), gate("sx", 0)]
    circuit, ones = Circuit(14, flip + [gate("cx", *edge) for edge in line(14)]), [1, 0, 0, 1, 0]
    counts = sample(emulator(line_target(14), scale=0), circuit, np.pi * (1 - np.array(ones))[:, None], 10)
    assert [counts[row] for row in range(5)] == [{str(one) * 14: 10} for one in ones]


def test_a_seed_gives_the_same_shots_on_any_number_of_threads(monkeypatch):
    backend, circuit = emulator(line_target(20), drift=0.3), zz_circuit(line(20), 20, reps=1)
    monkeypatch.setattr(engine, "_TASK_SECONDS", 1e-6)
    runs = []
    for threads, seed in (1, 0), (3, 0), (1, 1):
        monkeypatch.setattr(engine, "threads_for", lambda _, threads=threads: threads)
        counts = sample(backend, circuit, np.ones((2, 19)), 300, seed=seed)
        runs.append([counts[0], counts[1]])
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][0] != runs[0][1]


def test_no_two_tasks_groups_or_jobs_replay_each_others_shots(monkeypatch):
    """Each shot is 40 fair coins in each of two equal groups, so any repeat comes from a shared random stream."""
    monkeypatch.setattr(engine, "_TASK_SECONDS", 1e-9)
    backend, edges = emulator(line_target(80), scale=0), [edge for edge in line(80) if 39 not in edge[:1]]
    circuit = Circuit(80, [gate("sx", qubit) for qubit in range(80)] + [gate("cx", *edge) for edge in edges])
    halves = np.concatenate([sample(backend, circuit, np.zeros((3, 0)), 500, seed=seed).bits for seed in (0, 1)])
    assert len(np.unique(halves.reshape(-1, 40), axis=0)) == 2 * 2 * 3 * 500


@pytest.mark.parametrize(
    ("noise", "reps", "advice"),
    [
        ({"detuning": 1e4, "over_rotation": 0.01}, 2, "pauli_approximation=True"),
        ({"t1": 1e-5}, 2, "pauli_approximation=True"),
        ({"t1": 1e-5}, 4, "repetitions or entangling gates$"),
        ({"crosstalk": 1e4}, 2, "pack=False"),
    ],
)
def test_a_circuit_too_deep_for_its_width_is_refused(noise, reps, advice, caplog):
    with pytest.raises(TooLargeError, match=f"156 interacting qubits the emulator holds 16 qubits at a time.*{advice}"):
        sample(heron(**noise), zz_circuit(heavy_hex(), 156, reps), np.ones((1, 176)), 100)
    assert caplog.records == []


def test_a_refusal_names_a_piece_that_runs_at_full_depth():
    edges, row = heavy_hex(), np.ones((1, 176))
    with pytest.raises(TooLargeError) as refusal:
        sample(heron(), zz_circuit(edges, 156, reps=4), row, 100)
    size, listed = re.search(r"a piece of (\d+) qubits, such as the gates among (\[.*\])", str(refusal.value)).groups()
    qubits = json.loads(listed)
    assert 20 < int(size) == len(qubits) < 156
    gates = [g for g in zz_circuit(edges, 156, reps=4).gates() if set(g.qubits) <= set(qubits)]
    assert sample(heron(), Circuit(156, gates), row, 20, tuple(qubits)).shots == [20]


def test_one_qubit_can_be_read_wherever_all_can():
    """On this star of three arms, a plan that follows only the centre's measurement needs too wide a window."""
    kicks = [gate("rx", qubit, angle=0.5 - 0.01 * qubit) for qubit in range(22)]
    couplings = [gate("rzz", max(qubit - 3, 0), qubit, angle=-np.pi / 2) for qubit in range(1, 22)]
    circuit = Circuit(22, (kicks + couplings) * 8)
    counts = sample(get_backend("emulator", readout_error=(0.1, 0.0)), circuit, np.empty((1, 0)), 10_000, (0,))
    one = (1 - qkern.expectations(circuit, ["Z0"]).values.item()) / 2
    assert counts[0]["1"] / 10_000 == pytest.approx(one + 0.1 * (1 - one), abs=0.015)


@pytest.mark.parametrize("noise", [{"gate_error": 0}, STRONG, STRONG | {"t2": 5e-6}], ids=["none", "t1", "t2"])
@pytest.mark.parametrize("seed", range(4))
def test_tracing_out_unmeasured_qubits_changes_no_result(noise, seed, monkeypatch):
    monkeypatch.setattr(plan, "_WORTH_TRACING_OUT", 1)
    rng, backend = np.random.default_rng(seed), get_backend("emulator", **noise)
    group, angles = largest_group(
        backend, random_circuit(7, 50, rng), rng.uniform(-7, 7, (1, 7)), (5, 2)[: 1 + seed % 2]
    )
    trajectories = TrajectoryEngine(group, backend.noise)
    (bits,) = trajectories.sample(angles, 40_000, rng)
    assert (trajectories._plan_for_any_angles.tables.steps["string"] == len(group.measured)).any()
    assert_sampled_from(bits, np.ones(len(bits)), DensityEngine(group).probabilities(angles)[0])


@pytest.mark.parametrize(("name", "angle", "shots"), [("weight10", 6, 8000), ("weight17", 7, 500)])
def test_five_kicked_ising_steps_on_127_qubits_give_the_published_values(name, angle, shots):
    if not KICKED_ISING.exists():
        pytest.skip("the published values are not here")
    published = json.loads(KICKED_ISING.read_text())
    edges, case = list(map(tuple, published["edges"])), published["steps_5"][name]
    step = [gate("rx", qubit, angle=Feature(0)) for qubit in range(127)]
    step += [gate("rzz", *edge, angle=-np.pi / 2) for edge in edges]
    pauli, turn = Pauli.parse(case["observable"]), {"X": "h", "Y": "sx"}
    basis = [
        gate(turn[letter], qubit) for qubit, letter in zip(pauli.qubits, pauli.letters, strict=True) if letter != "Z"
    ]
    backend = emulator(replace(device(edges, "rx rzz h sx").target, qubit_calibration={0: QubitCalibration()}), scale=0)
    counts = sample(backend, Circuit(127, step * 5 + basis), [[published["theta"][angle]]], shots, pauli.qubits)
    found = 1 - 2 * counts.total(counts.bits.sum(axis=1) % 2)[0] / shots
    assert found == pytest.approx(case["values"][angle], abs=3.5 / np.sqrt(shots))


def test_a_circuit_too_long_to_plan_is_refused(monkeypatch):
    monkeypatch.setattr(engine, "MAX_OPERATIONS", 100)
    with pytest.raises(TooLargeError, match="takes 100 rotations and errors"):
        sample(emulator(line_target(13)), zz_circuit(line(13), 13, reps=1), np.ones((1, 12)), 100)
