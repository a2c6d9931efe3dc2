"""Kinds of circuit that the optimiser has a method for: their sizes, and that their unitary is kept."""

import math
from itertools import combinations, pairwise

import numpy as np
import pytest

from qkern.backend import Placed
from qkern.compile import compile_circuit, compile_overlap, two_qubit_depth
from qkern.ir import Circuit, Feature, gate, lower
from support.compiled import assert_same_outcomes, assert_same_unitary
from support.devices import TEE, device, grid, heavy_hex, ladder, line, outcomes, used_qubits


def optimized(circuit, edges, **options):
    backend = device(edges, "rz sx x cz barrier")
    (placed,) = compile_circuit(circuit, (*range(circuit.num_qubits),), backend, preserve="unitary", **options)
    backend.target.check(placed.circuit)
    return placed


def fourier(width):
    gates = []
    for a in range(width):
        gates += [gate("h", a), *(gate("cp", b, a, angle=math.pi / 2 ** (b - a)) for b in range(a + 1, width))]
    return Circuit(width, gates + [gate("swap", q, width - 1 - q) for q in range(width // 2)])


def turns(width, seed=0):
    rng = np.random.default_rng(seed)
    return [gate(name, q, angle=rng.uniform(0.3, 2.8)) for name in ("ry", "rz") for q in range(width)]


@pytest.mark.parametrize(("edges", "most"), [(line(32), 32**2 - 1), (heavy_hex(), 960), (grid(8), 800)])
@pytest.mark.parametrize("inverse", [False, True])
def test_a_fourier_transform_takes_about_two_gates_a_pair_in_linear_depth(edges, most, inverse):
    circuit = optimized(fourier(32).inverse() if inverse else fourier(32), edges).circuit
    assert circuit.count_entangling() <= most
    assert two_qubit_depth(circuit) <= 10 * 32


@pytest.mark.parametrize("edges", [heavy_hex(2), grid(4)])
def test_phase_estimation_finds_its_phase(edges):
    kicks = [gate("cp", q, 9, angle=2 * math.pi * 301 / 2 ** (q + 1)) for q in range(9)]
    circuit = Circuit(10, [*(gate("h", q) for q in range(9)), gate("x", 9), *kicks]).then(fourier(9).inverse())
    placed = optimized(circuit.add("barrier", *range(10)), edges)
    assert placed.circuit.count_entangling() <= 10**2
    assert outcomes(placed, []).max() == pytest.approx(1)
    assert_same_outcomes(placed, circuit, (*range(10),), [])


@pytest.mark.parametrize("seed", range(12))
def test_circuits_with_or_nearly_with_the_shape_of_a_fourier_transform(seed):
    rng = np.random.default_rng(seed)
    order, gates = rng.permutation(8).tolist(), []
    for k, a in enumerate(order):
        gates += [gate("rx", a, angle=rng.uniform(-3, 3)), gate("rz", a, angle=Feature(0))]
        gates += [gate("crz", a, b, angle=Feature(1) * rng.uniform(1, 2)) for b in order[k + 1 :] if rng.random() < 0.9]
    strays = [gate("h", order[2]), gate("barrier", *order[2:5]), gate("rzz", order[0], order[5], angle=0.4)]
    if seed % 2:
        gates.insert(rng.integers(10, len(gates)), strays[seed % 3])
    circuit = Circuit(8, turns(8) + gates + turns(8, 1))
    placed = optimized(circuit, [line(8), ladder(4), heavy_hex(2)][seed // 4])
    assert seed % 2 or placed.circuit.count_entangling() < 8**2
    assert_same_outcomes(placed, circuit, (*range(8),), [0.7, 1.3])


@pytest.mark.parametrize("edges", [line(5), TEE])
def test_a_fourier_transform_keeps_its_unitary(edges):
    assert_same_unitary(optimized(fourier(5), edges), fourier(5))


def test_trotter_steps_take_three_gates_a_link():
    links = [*line(8)[::2], *line(8)[1::2]]
    step = Circuit(8, [gate(name, *link, angle=0.3) for link in links for name in ("rxx", "ryy", "rzz")])
    placed = optimized(Circuit(8, turns(8)).then(step.repeat(3)), heavy_hex(2))
    assert (placed.circuit.count_entangling(), two_qubit_depth(placed.circuit)) == (3 * 3 * 7, 3 * 2 * 3)


@pytest.mark.parametrize("edges", [line(6), [*combinations(range(6), 2)]])
def test_cx_gates_on_all_pairs_become_a_chain(edges):
    layer = [gate("cx", *pair) for pair in combinations(range(6), 2)]
    circuit = Circuit(6, [*turns(6), *layer, *turns(6, 1), *layer])
    placed = optimized(circuit, edges)
    assert placed.circuit.count_entangling() == 2 * 5
    assert_same_unitary(placed, circuit)
    (as_written,) = compile_circuit(circuit, (*range(6),), device(edges), preserve=True)
    assert as_written.circuit.count_entangling() >= 2 * 15


@pytest.mark.parametrize("seed", range(6))
def test_a_rebuilt_layer_of_cx_gates_keeps_its_unitary(seed):
    rng = np.random.default_rng(seed)
    circuit = Circuit(4, [gate("cx", *rng.permutation(4)[:2].tolist()) for _ in range(16)])
    assert_same_unitary(optimized(circuit, line(4)), circuit)


def test_runs_join_where_the_run_between_them_does_nothing():
    outer = [gate("rxx", 0, 1, angle=0.3), gate("ryy", 0, 1, angle=0.5), gate("rzz", 0, 1, angle=0.7)]
    nothing = [gate(name, 1, 2, angle=sign * 0.4) for sign in (1, -1) for name in ("rxx", "ryy")]
    circuit = Circuit(3, [*outer, *nothing, *outer])
    placed = optimized(circuit, line(3))
    assert placed.circuit.count_entangling() == 3
    assert_same_unitary(placed, circuit)


def test_swaps_merge_with_general_unitaries_on_pairs():
    """All pairs of a line meet in a network of SWAPs, each of which then costs nothing."""
    order, gates = [*range(4)], []
    for k, (a, b) in enumerate([(0, 1), (2, 3), (1, 2)] * 2):
        for layer in range(4):
            gates += [turn.on([order[a], order[b]]) for turn in turns(2, 4 * k + layer)]
            gates.append(gate("cx", order[a], order[b]))
        order[a], order[b] = order[b], order[a]
    placed = optimized(Circuit(4, gates), line(4))
    assert placed.circuit.count_entangling() == 3 * 6
    assert_same_unitary(placed, Circuit(4, gates))


def test_commuting_gates_run_in_the_order_that_suits_the_wiring():
    ring = [*pairwise([*range(14), 0])]
    graph_state = Circuit(14, [*(gate("h", q) for q in range(14)), *(gate("cz", *pair) for pair in ring)])
    assert two_qubit_depth(optimized(graph_state, heavy_hex(2)).circuit) <= 12
    fan_in = Circuit(12, [gate("cx", q, 11) for q in (4, 9, 0, 7, 2, 10, 5, 1, 8, 3, 6)])
    assert optimized(fan_in.then(*turns(12), fan_in), line(12)).circuit.count_entangling() <= 2 * 2 * 11


@pytest.mark.parametrize("label", ["t", "h", "sx"])
def test_cx_gates_keep_their_order_across_a_gate_on_their_target(label):
    gates = [part for q in (2, 0, 4, 1, 3, 0, 2) for part in (gate("cx", q, 5), gate(label, 5), gate("ry", q, angle=1))]
    assert_same_unitary(optimized(Circuit(6, gates), line(6)), Circuit(6, gates))


@pytest.mark.parametrize("edges", [heavy_hex(), grid(6)])
def test_many_controls_take_one_more_qubit_of_the_device(edges):
    placed = optimized(Circuit(17, [gate("mcx", *range(17))]), edges)
    assert placed.circuit.count_entangling() <= 14 * 16


@pytest.mark.parametrize(("label", "angle"), [("mcx", None), ("mcp", Feature(0)), ("mcy", None)])
def test_the_ancilla_is_left_as_zero(label, angle):
    circuit = Circuit(6, [gate(label, *range(6), angle=angle)])
    placed = optimized(circuit, line(7))
    assert len(used_qubits(placed)) == 7
    assert_same_unitary(placed, circuit, [0.8])


def test_no_ancilla_is_taken_from_qubits_that_are_not_allowed():
    circuit = Circuit(6, [*turns(6), gate("mcx", *range(6))])
    placed = optimized(circuit, line(9), qubits=frozenset(range(2, 8)))
    assert used_qubits(placed) == set(range(2, 8))
    assert_same_outcomes(placed, circuit, (*range(6),), [])


def test_a_qubit_of_the_circuit_is_not_taken_for_zero():
    circuit = Circuit(5, [gate("mcx", 0, 1, 2, 3), gate("h", 4)])
    assert_same_unitary(optimized(circuit, [*combinations(range(5), 2)]), circuit)


def test_an_overlap_takes_the_ancilla_and_does_not_measure_it():
    rotations = [gate("ry", q, angle=Feature(q)) for q in range(7)]
    template = lower(Circuit(7, [*rotations, gate("mcx", *range(7)), *rotations, gate("mcz", *range(7)), *rotations]))[
        0
    ]
    (placed,), (x, y) = compile_overlap(template, device(ladder(4))), np.random.default_rng(0).uniform(2, 2.6, (2, 7))
    plain = template.circuit.bind(x.tolist()).then(template.circuit.bind(y.tolist()).inverse())
    assert (len(placed.measured), len(used_qubits(placed))) == (7, 8)
    assert outcomes(placed, [*x, *y])[0] == pytest.approx(outcomes(Placed(plain, (*range(7),)), [])[0])
