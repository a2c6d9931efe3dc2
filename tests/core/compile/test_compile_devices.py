"""Gate counts, placement, packing and limits on made-up devices."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from qkern.backend import EdgeCalibration, Placed, QubitCalibration, Simulator, TooLargeError
from qkern.compile import compile_circuit, compile_overlap, estimated_error, euler_gates, two_qubit_depth
from qkern.feature_maps import ChebyshevMap, IQPMap, ZMap, ZZMap
from qkern.ir import Circuit, Feature, gate, lower
from qkern.testing import simulate
from support.devices import TEE, device, heavy_hex, ladder, line, outcomes, used_qubits


def zz(width, entanglement="linear", reps=2):
    return lower(ZZMap(reps, entanglement).circuit(width))[0]


def compiled(template, backend, **options):
    (placed,) = compile_overlap(template, backend, **options)
    backend.target.check(placed.circuit)
    return placed


def assert_overlap_kept(template, placed):
    x = np.random.default_rng(0).uniform(-3, 3, template.num_slots)
    y = x + np.random.default_rng(1).normal(0, 0.1, len(x))
    plain = template.circuit.bind(x.tolist()).then(template.circuit.bind(y.tolist()).inverse())
    assert outcomes(placed, [*x, *y])[0] == pytest.approx(outcomes(Placed(plain, (*range(plain.num_qubits),)), [])[0])


@pytest.mark.parametrize(("edges", "width"), [(line(3), 3), (ladder(7), 14), (heavy_hex(), 30), (heavy_hex(), 100)])
def test_a_chain_takes_three_gates_a_link_in_six_layers(edges, width):
    circuit = compiled(zz(width), device(edges, seed=1)).circuit
    assert (circuit.count_entangling(), two_qubit_depth(circuit)) == (3 * (width - 1), 6)


@pytest.mark.parametrize("gates", ["rz sx x cz", "rz sx x ecr", "rz rx sx x cz rzz"])
@pytest.mark.parametrize("reps", [1, 2, 3])
def test_each_layer_of_a_chain_takes_one_gate_a_link(gates, reps):
    template = zz(7, reps=reps)
    placed = compiled(template, device(line(7), gates))
    assert placed.circuit.count_entangling() == (2 * reps - 1) * 6
    assert two_qubit_depth(placed.circuit) == 2 * (2 * reps - 1)
    assert "rzz" not in placed.circuit.gate_counts()
    assert_overlap_kept(template, placed)


@pytest.mark.parametrize(
    ("edges", "width", "most"),
    [
        (line(3), 3, 18),
        (line(13), 13, 3 * 12**2 + 12),
        (ladder(5), 10, 193),
        (ladder(7), 13, 360),
        (heavy_hex(), 11, 280),
    ],
)
def test_all_pairs_beat_the_swap_free_chain(edges, width, most):
    template = zz(width, "full")
    placed = compiled(template, device(edges, "rz sx x cz", seed=1))
    assert placed.circuit.count_entangling() <= most <= 3 * width**2 - 2 * width - 3
    assert_overlap_kept(template, placed)


def test_layers_are_found_in_a_map_written_with_cx_gates():
    layer = [gate("h", q) for q in range(5)]
    for index, (a, b) in enumerate(combinations(range(5), 2)):
        layer += [gate("cx", a, b), gate("p", b, angle=Feature(index)), gate("cx", a, b)]
    template, backend = lower(Circuit(5, layer * 2))[0], device(TEE)
    placed = compiled(template, backend)
    assert placed.circuit.count_entangling() == compiled(zz(5, "full"), backend).circuit.count_entangling()
    assert_overlap_kept(template, placed)


def test_keeping_the_outcomes_costs_only_the_last_layer():
    assert compiled(zz(6), device(line(6)), keep_outcomes=True).circuit.count_entangling() <= 3.5 * 5


@pytest.mark.parametrize("gates", ["rz ry rx rxx", "rz rx rzz", None])
def test_a_native_rotation_on_pairs_is_one_gate_a_term(gates):
    assert compiled(zz(4, "full"), device(None, gates)).circuit.count_entangling() <= 3 * 6


def test_a_native_rotation_is_used_where_it_saves_gates():
    template = lower(ChebyshevMap().circuit(4))[0]
    plain, fractional = (compiled(template, device(line(4), gates)) for gates in ("rz sx cz", "rz rx sx cz rzz"))
    assert fractional.circuit.gate_counts()["rzz"] > 0
    assert fractional.circuit.count_entangling() < plain.circuit.count_entangling()


def test_three_couplings_on_a_pair_take_three_gates():
    turns = [gate("ry", q, angle=Feature(q)) for q in (0, 1)]
    couplings = [gate(name, 0, 1, angle=Feature(k)) for k, name in enumerate(["rxx", "ryy", "rzz"])]
    circuit = Circuit(2, turns + couplings + turns)
    (placed,) = compile_circuit(circuit, (0, 1), device(line(2)))
    assert placed.circuit.count_entangling() == 3
    assert outcomes(placed, [0.3, 1.1, 2.0]) == pytest.approx(outcomes(Placed(circuit, (0, 1)), [0.3, 1.1, 2.0]))


@pytest.mark.parametrize(("gates", "pulses"), [("rz sx x cx", {"sx": 2}), ("rz rx cz", {"rx": 1})])
def test_one_qubit_runs_take_the_fewest_pulses(gates, pulses):
    counts = compiled(lower(ZMap(reps=1).circuit(1))[0], device(line(2), gates)).circuit.gate_counts()
    assert {label: count for label, count in counts.items() if label != "rz"} == pulses


def test_estimated_error_multiplies_the_chances_of_no_fault():
    qubits = {0: QubitCalibration((0.1, 0.3), 0.01), 1: QubitCalibration((0.0, 0.1), 0.02)}
    target = device(line(2), qubit_calibration=qubits, edge_calibration={(0, 1): EdgeCalibration(0.05)}).target
    circuit = Circuit(2).add("sx", 0).add("rz", 0, angle=1.0).add("cx", 0, 1).add("x", 1)
    assert estimated_error(Placed(circuit, (0,)), target) == pytest.approx(1 - 0.99 * 0.95 * 0.98 * 0.8)


def timed(edges, t1=100e-6, t2=100e-6, **changed):
    """A device whose gates take 100 ns and make no error, but for the qubits whose figures are ``changed``."""
    figures = {q: QubitCalibration(gate_time=1e-7, t1=t1, t2=t2) for edge in edges for q in edge}
    figures |= {int(name[1:]): own for name, own in changed.items()}
    pairs = dict.fromkeys(edges, EdgeCalibration(0.0, 1e-7))
    return device(edges, "rz sx x cx delay", qubit_calibration=figures, edge_calibration=pairs, noisy=True)


@pytest.mark.parametrize(("t1", "t2", "effective_t2"), [(1e-4, 5e-5, 5e-5), (1e-4, None, 2e-4), (1e-4, 9e-4, 2e-4)])
def test_estimated_error_counts_relaxation_from_the_first_pulse_on(t1, t2, effective_t2):
    # Qubit 0 waits for two pulses of qubit 1, then for the delay. Qubit 2 stays in its ground state.
    gates = [gate("sx", 0), gate("cx", 0, 1), gate("sx", 1), gate("sx", 1), gate("cx", 0, 1), gate("rz", 2, angle=1.0)]
    circuit, target = Circuit(3, [*gates, gate("delay", 0, angle=3e-7)]), timed(line(3), t1, t2).target

    def infidelity(seconds):
        return 1 / 2 - np.exp(-seconds / t1) / 6 - np.exp(-seconds / effective_t2) / 3

    for measured, idle in ((), 2e-7), ((0, 2), 5e-7), ((0, 1), 8e-7):
        assert estimated_error(Placed(circuit, measured), target) == pytest.approx(infidelity(idle), rel=0.01)


def test_placement_avoids_a_qubit_that_decays_quickly():
    short_lived = QubitCalibration(gate_time=1e-7, t1=1e-6, t2=1e-6)
    assert used_qubits(compiled(zz(3), timed(line(6), q2=short_lived))) == {3, 4, 5}


def test_depth_is_traded_for_gates_only_where_idling_costs_more():
    edges = heavy_hex(2, 8)
    circuit = ZZMap(1, edges).circuit(18).then(*(gate("h", q) for q in range(18)))
    lasting = device(edges, edge_calibration=dict.fromkeys(edges, EdgeCalibration(0.01, 1e-7)))
    (fewest,), (shallowest,) = (compile_circuit(circuit, (*range(18),), backend) for backend in (lasting, timed(edges)))
    assert fewest.circuit.count_entangling() < shallowest.circuit.count_entangling()
    assert two_qubit_depth(shallowest.circuit) <= 5 < two_qubit_depth(fewest.circuit)


@pytest.mark.parametrize("reps", [2, 3])
def test_a_map_on_the_device_s_own_graph_needs_no_swap(reps):
    edges = heavy_hex()
    bases = [gate("rx", q, angle=Feature(156 + q)) for q in range(156)]
    circuit = ZZMap(reps, edges).circuit(156).then(*bases)
    (placed,) = compile_circuit(circuit, (*range(156),), timed(edges))
    assert placed.circuit.count_entangling() < 0.8 * 2 * reps * len(edges)
    assert two_qubit_depth(placed.circuit) == 4 * reps + 1


def test_a_chain_longer_than_any_path_stays_shallow():
    circuit = compiled(zz(68), device(heavy_hex(4), seed=1)).circuit
    assert 3 * 67 < circuit.count_entangling() <= 4 * 67
    assert two_qubit_depth(circuit) == 13


@pytest.mark.parametrize("reps", [1, 2, 3])
@pytest.mark.parametrize("keep_outcomes", [False, True])
def test_a_chain_on_a_path_with_legs(reps, keep_outcomes):
    template = zz(9, reps=reps)
    placed = compiled(template, device([*line(7), (2, 7), (5, 8)]), keep_outcomes=keep_outcomes)
    assert placed.circuit.count_entangling() <= (2 * reps - 1) * (6 + 2 * 3) + 6 * keep_outcomes
    assert_overlap_kept(template, placed)


@pytest.mark.parametrize("gates", [None, "rz sx x cz", "rz rx cz", "rx ry cz", "p h cx"])
def test_euler_gates(gates):
    labels, angles = gates and frozenset(gates.split()), [0.3, 0.7, 1.9]
    native = Circuit(2, euler_gates(labels, 1, Feature(0), Feature(1), Feature(2)))
    plain = Circuit(2, [gate(name, 1, angle=angle) for name, angle in zip(["rz", "ry", "rz"], angles, strict=True)])
    trace = sum(np.vdot(simulate(native.bind(angles), start), simulate(plain, start)) for start in (0, 2))
    assert abs(trace) == pytest.approx(2)
    assert labels is None or native.gate_counts().keys() <= labels
    assert len(native.operations) == (3 if gates in (None, "rz rx cz") else 5)


def spoiled(backend, *, readouts=(), edges=()):
    target = backend.target
    qubits = {q: QubitCalibration((0.5, 0.5) if q in readouts else (0.01, 0.01)) for q in range(target.num_qubits)}
    pairs = {edge: EdgeCalibration(0.5 if tuple(sorted(edge)) in edges else 0.01) for edge in target.edges or ()}
    backend.target = replace(target, qubit_calibration=qubits, edge_calibration=pairs, noisy=True)
    return backend


def test_placement_avoids_bad_readout_and_bad_edges():
    assert used_qubits(compiled(zz(3), spoiled(device(line(8)), readouts=[2], edges=[(4, 5)]))) == {5, 6, 7}
    assert used_qubits(compiled(zz(3), spoiled(device(None, num_qubits=5), readouts=[0, 3]))) == {1, 2, 4}


@pytest.mark.parametrize(("edges", "entanglement", "least"), [(ladder(6), "linear", 4), (heavy_hex(), "full", 48)])
def test_packing_fills_the_device_best_first(edges, entanglement, least):
    backend = device(edges, seed=2)
    every, good = (compile_overlap(zz(3, entanglement), backend, packing) for packing in ("all", "good"))
    errors = [estimated_error(placed, backend.target) for placed in every]
    assert len(every) >= least
    assert errors == sorted(errors)
    assert len(set().union(*map(used_qubits, every))) == 3 * len(every)
    assert 1 < len(good) <= len(every)
    assert estimated_error(good[-1], backend.target) < 1.7 * estimated_error(good[0], backend.target)


def test_packing_leaves_out_a_hopeless_region():
    copies = compile_overlap(zz(3), spoiled(device(line(9)), edges=[(0, 1)]), "all")
    assert [{0, 1} <= used_qubits(placed) for placed in copies] == [False, False]


@pytest.mark.parametrize("gates", [None, "rz sx cx"])
def test_packing_without_edges_needs_a_qubit_count(gates):
    assert len(compile_overlap(zz(3), device(None, gates), "all")) == 1
    assert len(compile_overlap(zz(3), device(None, gates, num_qubits=10), "all")) == 3


def test_an_exact_simulator_is_never_packed():
    simulator = Simulator()
    simulator.target = device(None, num_qubits=26).target
    assert len(compile_circuit(Circuit(2).add("cx", 0, 1), (0, 1), simulator, "all")) == 1


def test_groups_that_do_not_interact_may_sit_on_separate_islands():
    template = zz(6, [(0, 1), (1, 2), (0, 2), (3, 4), (4, 5)])
    assert_overlap_kept(template, compiled(template, device([(1, 2), (2, 3), (7, 8), (8, 9)])))


@pytest.mark.parametrize("entanglement", ["linear", "full"])
@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        (device(line(3)), "needs 4 qubits, but the device has 3"),
        (device(None, None, num_qubits=3), "the device has 3"),
        (device([(0, 1), (1, 2), (3, 4), (4, 5)]), "join at most 3"),
        (device([], num_qubits=5), "join at most 1"),
    ],
)
def test_a_circuit_that_does_not_fit_is_refused(backend, reason, entanglement):
    with pytest.raises(TooLargeError, match=reason):
        compile_overlap(zz(4, entanglement), backend)


def test_a_device_with_no_edges_runs_one_qubit_gates():
    template = lower(ZMap().circuit(1))[0]
    assert_overlap_kept(template, compiled(template, device([], num_qubits=1)))
    with pytest.raises(TooLargeError, match="join at most 0"):
        compile_overlap(template, device(line(2), num_qubits=3), qubits=frozenset({2}))


def test_millions_of_gates_stay_in_blocks_on_a_simulator_and_are_refused_on_a_device():
    step = Circuit(1000, [gate("ccx", q, q + 1, q + 2) for q in range(998)] + [gate("rx", 0, angle=Feature(0))])
    template = lower(step.repeat(10**4))[0]
    assert compiled(template, device(None, None)).circuit.count_entangling() == 2 * 998 * 10**4
    with pytest.raises(TooLargeError, match="gates"):
        compile_overlap(template, device(line(1000)))


@pytest.mark.parametrize("edges", [None, line(2)])
def test_long_sums_of_angles_stay_shallow(edges):
    circuit = Circuit(1, [gate("h", 0), *(gate("rz", 0, angle=Feature(k)) for k in range(1200))])
    placed = compiled(lower(circuit)[0], device(edges, edges and "rz sx cx"))
    assert lower(placed.circuit)[0].num_slots == 1
    assert outcomes(placed, [0.001] * 1200 + [0.0] * 1200)[0] == pytest.approx(np.cos(0.6) ** 2)


def triangles(reps):
    turns = [gate("ry", q, angle=Feature(q)) for q in range(3)]
    return Circuit(3, [*turns, gate("cx", 0, 1), *turns, gate("cx", 1, 2), *turns, gate("cx", 2, 0)] * reps + turns)


def test_a_vendor_wins_only_with_fewer_gates():
    backend = device(line(4))
    own = compile_circuit(triangles(3), (0, 1, 2), backend)[0].circuit.count_entangling()
    for gates, expected in (1, 1), (own + 1, own):
        layer = [gate("ry", 1, angle=Feature(0)), gate("rx", 2, angle=Feature(1)), gate("cx", 1, 2)]
        offer = Placed(Circuit(4, layer * gates), (1, 2, 3))
        backend.route = lambda circuit, measured, offer=offer: [offer]
        assert compile_circuit(triangles(3), (0, 1, 2), backend)[0].circuit.count_entangling() == expected


def test_a_vendor_gets_the_original_gates_and_only_where_it_could_win():
    backend, asked = device(line(4)), []
    backend.route = lambda circuit, measured: asked.append(circuit) or ()
    turns = [gate("ry", q, angle=Feature(q)) for q in range(3)]
    chain, toffoli = (Circuit(3, [*turns, middle, *turns]) for middle in (gate("cx", 0, 2), gate("ccx", 0, 1, 2)))
    for circuit in chain, toffoli, triangles(3):
        compile_circuit(circuit, (0, 1, 2), backend)
    assert asked == [toffoli, triangles(3)]


@pytest.mark.parametrize("width", [7, 10])
def test_one_layer_of_phases_on_all_pairs_needs_less_than_the_whole_network_in_an_overlap(width):
    (placed,) = compile_overlap(lower(IQPMap().circuit(width))[0], device(line(width)))
    assert placed.circuit.count_entangling() < 0.85 * width * (width - 1)


def test_a_layer_of_cz_gates_takes_one_gate_a_link():
    layer = [gate("ry", q, angle=Feature(q)) for q in range(4)] + [gate("cz", q, q + 1) for q in range(3)]
    template = lower(Circuit(4, layer * 3))[0]
    placed = compiled(template, device(line(4)))
    assert placed.circuit.count_entangling() == 4 * 3
    assert_overlap_kept(template, placed)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("axes", "fresh", "most"), [("xyz", False, 3), ("y", False, 2), ("xyz", True, 1)])
def test_fixed_gates_on_a_pair_take_three_cx_or_two_if_real_or_one_from_zeros(axes, fresh, most, seed):
    rng = np.random.default_rng(seed)
    turns = [gate(name, q, angle=Feature(q)) for q in (0, 1) for name in ("rx", "ry")]
    fixed = []
    for k in range(6):
        fixed += [gate("r" + axis, q, angle=rng.uniform(-3, 3)) for q in (0, 1) for axis in axes]
        fixed.append(gate("cx", k % 2, 1 - k % 2))
    circuit = Circuit(2, turns * (not fresh) + fixed + turns)
    (placed,) = compile_circuit(circuit, (0, 1), device(line(2)))
    assert placed.circuit.count_entangling() <= most
    assert outcomes(placed, [0.3, 1.1]) == pytest.approx(outcomes(Placed(circuit, (0, 1)), [0.3, 1.1]), abs=1e-10)


@pytest.mark.parametrize(("controls", "clean"), [(3, 1), (4, 1), (5, 2), (5, 3), (6, 1), (7, 1), (7, 2)])
@pytest.mark.parametrize(("label", "angle"), [("mcx", None), ("mcp", Feature(0))])
def test_untouched_qubits_make_each_control_cost_six_gates(controls, clean, label, angle):
    width, inputs = controls + 1 + clean, np.linspace(1.5, 2.5, controls + 1).tolist()
    turns = [gate("ry", q, angle=Feature(q)) for q in range(controls + 1)]
    circuit = Circuit(width, [*turns, gate(label, *range(controls + 1), angle=angle), *turns])
    (placed,) = compile_circuit(circuit, (*range(width),), device(None, "rz sx x cx"))
    assert placed.circuit.count_entangling() <= 6 * (controls - 1)
    assert outcomes(placed, inputs) == pytest.approx(outcomes(Placed(circuit, (*range(width),)), inputs), abs=1e-10)


def test_a_spare_qubit_that_the_device_does_not_join_is_left_alone():
    turns = [gate("ry", q, angle=Feature(q)) for q in range(4)]
    template = lower(Circuit(5, [*turns, gate("mcx", 0, 1, 2, 3), *turns]))[0]
    assert_overlap_kept(template, compiled(template, device([*line(4), (6, 7)])))


def test_other_processes_compile_the_same_circuits():
    script = """
from qkern.compile import compile_overlap
from qkern.ir import lower
from support.circuits import random_circuit
from qkern.testing import simulate
from support.devices import device, heavy_hex
template = lower(random_circuit(4, 12, 3, max_controls=1))[0]
print([lower(placed.circuit)[0].digest for placed in compile_overlap(template, device(heavy_hex(2), seed=1), "all")])
"""
    environments = [{**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments)
    assert first == second
