"""The router and the placement searches, against brute force and against the gate counts that they have reached."""

from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest

from qkern.backend import EdgeCalibration, Placed, QubitCalibration
from qkern.compile import compile_circuit, compile_overlap, estimated_error
from qkern.compile.device import Usage, costs_of, coupling_graph
from qkern.compile.graph import Graph
from qkern.compile.optimize.two_qubit_runs import resynthesize_pairs
from qkern.compile.route.blocks import grouped
from qkern.compile.route.chains import long_paths
from qkern.compile.route.placement import near_placements
from qkern.compile.route.router import Router
from qkern.compile.steps import Cx
from qkern.compile.synthesis.emission import emit
from qkern.compile.synthesis.lowering import Lowering
from qkern.feature_maps import ChebyshevMap, PauliMap, ZZMap
from qkern.ir import Circuit, Feature, gate, lower
from support.compiled import assert_same_outcomes
from support.devices import TEE, device, heavy_hex, ladder, line


def mixing(width, length, seed, label="cx", arity=2):
    """Entangling gates on random qubits, with rotations between them so that none cancel."""
    rng = np.random.default_rng(seed)
    gates = [gate("ry", q, angle=Feature(q)) for q in range(width)]
    for _ in range(length):
        qubits = rng.permutation(width)[:arity].tolist()
        gates += [gate(label, *qubits), *(gate("ry", q, angle=Feature(q)) for q in qubits)]
    return Circuit(width, gates)


@pytest.mark.parametrize(("start", "gates"), [((0, 1, 2, 3, 4), 3 * 3 + 1), ((0, 5, 6, 7, 4), 3 * 2 + 1)])
def test_a_swap_takes_three_gates_or_two_into_a_vacant_node(start, gates):
    turns = [gate("ry", q, angle=Feature(q)) for q in range(5)]
    circuit = Circuit(5, [*turns, gate("cx", 1, 2), gate("cx", 2, 3), gate("cx", 0, 4)])
    router = Router(grouped([*Lowering(5).steps(circuit.operations)]), Graph(range(8), line(8)), 5, zero_only=False)
    route = router.routes([start], 1)[0]
    assert route.cost <= gates + 2
    placed = emit(router.circuit(route, range(5)), device(line(8)).target)
    assert placed.circuit.count_entangling() == route.cost
    assert_same_outcomes(placed, circuit, (0, 1, 2, 3, 4), [0.3, 0.8, 1.3, 1.9, 2.4])


@pytest.mark.parametrize("seed", range(4))
def test_a_route_costs_what_it_says_and_keeps_the_state(seed):
    circuit, inputs = mixing(5, 12, seed), [0.3, 0.8, 1.3, 1.9, 2.4]
    router = Router(grouped([*Lowering(5).steps(circuit.operations)]), Graph(range(8), ladder(4)), 5, zero_only=False)
    for route in router.routes([(0, 7, 2, 5, 1), (3, 4, 0, 6, 1)], 12):
        # The cost assumes that a SWAP merges with the run before it.
        routed = router.circuit(route, range(5))
        assert resynthesize_pairs(routed, False).count_entangling(False) <= route.cost <= routed.count_entangling(False)
        placed = emit(routed, device(ladder(4)).target)
    assert_same_outcomes(placed, circuit, (0, 1, 2, 3, 4), inputs)


@pytest.mark.parametrize("following", [(1, 2), (0, 3)])
def test_the_router_looks_ahead_to_choose_which_qubit_moves(following):
    # Qubits 0 and 1 are far apart on a line. The one that is next needed at the other end should make the trip.
    start = (1, 5, 0, 6)
    steps = [Cx((0, 1)), Cx(following)]
    route = Router(grouped(steps), Graph(range(7), line(7)), 4, zero_only=False).routes([start], 1)[0]
    assert route.cost <= 3 * 2 + 1 + 3 + 1


ROUTED = {
    "cx on a line": (mixing(8, 30, 0), line(8), 78),
    "cx on a ladder": (mixing(10, 40, 1), ladder(5), 82),
    "cx on heavy-hex": (mixing(16, 40, 2), heavy_hex(2), 158),
    "few cx on many qubits": (mixing(30, 36, 3), heavy_hex(2), 81),
    "ccx": (mixing(9, 10, 4, "ccx", 3), heavy_hex(2), 83),
    "mcx": (mixing(9, 6, 5, "mcx", 4), heavy_hex(2), 109),
    "ring": (ZZMap(3, "circular").circuit(8), heavy_hex(2), 38),
    "longer ring": (ZZMap(3, "circular").circuit(11), heavy_hex(2), 33),
    "triples": (PauliMap(["Z", "ZZ", "ZZZ"], 3).circuit(7), heavy_hex(2), 34),
}


@pytest.mark.parametrize(("circuit", "edges", "most"), ROUTED.values(), ids=ROUTED)
def test_routes_are_as_short_as_they_have_been(circuit, edges, most):
    (placed,) = compile_circuit(circuit, tuple(range(circuit.num_qubits)), device(edges))
    assert placed.circuit.count_entangling() <= most


@pytest.mark.parametrize("width", [5, 18])
def test_all_pairs_need_no_search(width, monkeypatch):
    monkeypatch.setattr("qkern.compile.route.candidates._refined", None)
    (placed,) = compile_overlap(lower(ZZMap(entanglement="full").circuit(width))[0], device(line(width)))
    assert placed.circuit.count_entangling() <= 3 * (width - 1) ** 2 + width - 1


def test_a_ring_is_placed_on_a_cycle_that_is_a_little_longer():
    ring, graph = [*pairwise([*range(22), 0])], Graph(range(156), heavy_hex())
    usage, costs = Usage(Counter(ring), Counter(), ()), costs_of(device(heavy_hex()).target)
    nodes = near_placements(usage, range(22), graph, costs, 40)[0].nodes
    assert len(set(nodes)) == 22
    assert sum(graph.distances[nodes[a]][nodes[b]] - 1 for a, b in ring) <= 2


def calibrated(edges, seed):
    """Errors, durations and lifetimes that differ from place to place."""
    rng = np.random.default_rng(seed)
    qubits = {
        q: QubitCalibration((r, r), r / 30, 3e-8, *rng.uniform(1e-5, 1e-4, 2))
        for q, r in enumerate(rng.uniform(0.01, 0.02, 1 + np.max(edges)))
    }
    pairs = {edge: EdgeCalibration(rng.uniform(0.008, 0.012), rng.uniform(3e-7, 5e-7)) for edge in edges}
    return device(edges, "rz sx x cx", qubit_calibration=qubits, edge_calibration=pairs)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("pairs", [line(3), TEE])
def test_no_other_place_has_a_lower_error(pairs, seed):
    backend, width = calibrated(heavy_hex(3), seed), len(pairs) + 1
    circuit = Circuit(width, [gate("h", 0), *[gate("cx", *pair) for pair in pairs] * 2])
    (placed,) = compile_circuit(circuit, (*range(width),), backend, preserve=True)
    everywhere = [(node,) for node in range(backend.target.num_qubits)]
    for earlier, _ in pairs:
        everywhere = [
            (*at, b) for at in everywhere for a, b in backend.target.edges if a == at[earlier] and b not in at
        ]
    errors = []
    for nodes in everywhere:
        moved = [g.on(dict(zip(placed.measured, nodes, strict=True))) for g in placed.circuit.gates()]
        errors.append(estimated_error(Placed(Circuit(backend.target.num_qubits, moved), nodes), backend.target))
    assert estimated_error(placed, backend.target) == pytest.approx(min(errors), rel=1e-9 if width == 3 else 0.03)


@pytest.mark.parametrize("width", [4, 5])
def test_a_quiet_path_wins_over_a_noisy_cycle(width):
    ring = [(width + a, width + b) for a, b in [*line(width), (0, width - 1)]]
    edges = dict.fromkeys(line(width), EdgeCalibration(0.001)) | dict.fromkeys(ring, EdgeCalibration(0.02))
    turns = [gate("ry", q, angle=Feature(q)) for q in range(width)]
    pairs = [part for pair in combinations(range(width), 2) for part in (gate("cx", *pair), *turns)]
    (placed,) = compile_circuit(
        Circuit(width, turns + pairs), (*range(width),), device([*edges], edge_calibration=edges)
    )
    assert set(placed.measured) == set(range(width))


def test_the_pulses_of_a_coupling_go_to_the_better_qubit():
    for better in 0, 1:
        qubits = {q: QubitCalibration(gate_error=0.001 if q == better else 0.01) for q in (0, 1)}
        backend = device(line(2), "rz sx x cz", qubit_calibration=qubits)
        (placed,) = compile_circuit(ChebyshevMap().circuit(2), (0, 1), backend)
        pulses = Counter(g.qubits[0] for g in placed.circuit.gates() if g.name == "sx")
        assert pulses[better] > pulses[1 - better]


def paths(edges, length, noisy=()):
    figures = {edge: EdgeCalibration(0.3 if edge in noisy else 0.003) for edge in edges}
    target = device(edges, edge_calibration=figures).target
    found = long_paths(coupling_graph(target, length), length, costs_of(target))
    assert all(len(set(path)) == len(path) and {*pairwise(path)} <= target.edges for path in found)
    return found


def test_a_long_path_avoids_noisy_edges():
    noisy = {(1, 2), (40, 41), (60, 61), (100, 101)}
    best = paths(heavy_hex(), 80, noisy)[0]
    assert len(best) == 80
    assert noisy.isdisjoint(tuple(sorted(pair)) for pair in pairwise(best))


def test_a_long_path_takes_a_noisy_edge_if_it_must():
    edges = heavy_hex(4)
    longest = max(map(len, paths(edges, 64)))
    assert longest >= 59
    assert {len(path) for path in paths(edges, longest, noisy=edges[::5])} == {longest}


def test_packing_tries_other_orders_to_fit_more_copies():
    template = lower(ZZMap().circuit(3))[0]
    assert len(compile_overlap(template, device(heavy_hex(2), seed=0), "all")) == 36 // 3
