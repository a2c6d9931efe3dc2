"""What the compiler must leave alone: users' gates, barriers, delays, oracles and gates with noise of their own."""

from itertools import combinations

import numpy as np
import pytest

from qkern.algorithms import adder, grover_search
from qkern.backend import Placed, TooLargeError
from qkern.compile import compile_circuit, compile_overlap, decompose, schedule
from qkern.feature_maps import ZZMap
from qkern.ir import Circuit, Feature, gate, lower
from support.compiled import assert_same_outcomes
from support.devices import device, heavy_hex, ladder, line, used_qubits

WITH_DIRECTIVES = "rz sx x cx barrier delay"


def compiled(circuit, backend, inputs=(), **options):
    """The best copy, checked against the circuit itself."""
    measured = options.pop("measured", tuple(range(circuit.num_qubits)))
    (placed,) = compile_circuit(circuit, measured, backend, **options)
    backend.target.check(placed.circuit)
    assert_same_outcomes(placed, circuit, measured, inputs)
    return placed


def count(circuit, backend, inputs=(), **options):
    return compiled(circuit, backend, inputs, **options).circuit.count_entangling()


@pytest.mark.parametrize("edges", [None, ladder(4)])
def test_the_device_does_the_sum(edges):
    circuit = Circuit(6, [gate("x", 1), gate("x", 3), gate("x", 4)]).then(adder(3))
    written = decompose(circuit, frozenset({"rz", "sx", "cx"})).count_entangling()
    assert count(circuit, device(edges)) < written / 2
    assert written <= count(circuit, device(edges), preserve=True) <= (1.5 if edges else 1) * written


@pytest.mark.parametrize("preserve", [False, True])
def test_the_device_queries_the_oracle(preserve):
    assert count(grover_search([0, 0, 1, 0]), device(line(3)), preserve=preserve) == 2


UNITARIES = {
    "cx": [gate("h", 0), gate("cx", 0, 1), gate("cx", 1, 2)],
    "cz": [gate("cz", 0, 1), gate("cz", 1, 2)],
    "rzz": [gate("rzz", 0, 1, angle=Feature(0)), gate("rz", 1, angle=0.4), gate("rzz", 1, 2, angle=0.3)],
    "ccx": [gate("ccx", 0, 1, 2)],
    "swap": [gate("x", 0), gate("swap", 0, 1)],
    "cp": [gate("cy", 0, 1), gate("cp", 0, 1, angle=0.7)],
}


@pytest.mark.parametrize("gates", UNITARIES.values(), ids=UNITARIES)
@pytest.mark.parametrize("flat", [False, True])
def test_a_folded_circuit_has_three_times_the_gates(gates, flat):
    once, backend = Circuit(3, gates), device(None, num_qubits=3)
    folded = Circuit(3).then(once, once.inverse(), once)
    written = decompose(once, backend.target.gates).count_entangling()
    assert count(once, backend, [0.9], preserve=True) == written
    assert count(Circuit(3, folded.gates()) if flat else folded, backend, [0.9], preserve=True) == 3 * written


def test_gates_that_no_measured_qubit_feels_still_run():
    circuit = Circuit(3, [gate("h", 1), gate("cx", 1, 2), gate("x", 0), gate("rz", 0, angle=0.3)])
    assert count(circuit, device(line(3)), measured=(0,)) == 0
    assert count(circuit, device(line(3)), measured=(0,), preserve=True) == 1
    assert compiled(Circuit(1).add("t", 0), device(line(2)), preserve=True).circuit.gate_counts() == {"rz": 1}


def test_one_qubit_gates_still_merge_around_preserved_gates():
    circuit = Circuit(2, [gate("cx", 0, 1), *[gate("h", 0), gate("x", 1)] * 2, gate("cx", 0, 1)])
    assert compiled(circuit, device(line(2)), preserve=True).circuit.gate_counts() == {"cx": 2}


def test_a_preserved_layer_is_still_routed_as_a_whole():
    circuit, inputs = ZZMap(1, "full").circuit(6), np.linspace(0.1, 2, 6)
    assert 15 < count(circuit, device(line(6)), inputs, preserve=True) <= 6**2 - 1


@pytest.mark.parametrize("gates", ["rz sx x cx", WITH_DIRECTIVES, None])
@pytest.mark.parametrize("directive", [gate("barrier", 0, 1), gate("barrier", 1), gate("delay", 0, angle=1e-6)])
def test_nothing_cancels_across_a_directive(gates, directive):
    turns = [gate("ry", q, angle=Feature(q)) for q in (0, 1)]
    circuit = Circuit(2, [*turns, gate("cx", 0, 1), directive, gate("cx", 0, 1), *turns])
    placed = compiled(circuit, device(line(2), gates), [0.3, 0.8])
    assert placed.circuit.count_entangling() == 2
    assert placed.circuit.gate_counts()[directive.name] == (gates == WITH_DIRECTIVES)


@pytest.mark.parametrize("preserve", [False, True])
def test_a_barrier_keeps_one_qubit_gates_apart(preserve):
    circuit = Circuit(1, [gate("x", 0), gate("barrier", 0), gate("x", 0)])
    assert compiled(circuit, device(line(2)), preserve=preserve).circuit.gate_counts() == {"x": 2}


@pytest.mark.parametrize(("gates", "kept"), [(None, 0), ("h ccx", 0), ("h ccx barrier delay", 1)])
def test_a_simulator_gets_only_the_directives_that_it_lists(gates, kept):
    inner = Circuit(3, [gate("h", 0), gate("barrier", 0, 1), gate("delay", 2, angle=1e-6), gate("h", 0)])
    counts = compiled(Circuit(3).then(inner), device(None, gates)).circuit.gate_counts()
    assert (counts["h"], counts["barrier"], counts["delay"]) == (2, kept, kept)
    (overlap,) = compile_overlap(lower(Circuit(1, [gate("h", 0), gate("barrier", 0)]))[0], device(None, gates))
    assert overlap.circuit.gate_counts()["h"] == 2


def test_a_barrier_in_a_controlled_block_takes_no_control():
    inner = Circuit(2, [gate("h", 0), gate("barrier", 0, 1), gate("cx", 0, 1)])
    circuit = Circuit(3, [gate("h", 0), inner.on([1, 2], controls=[0])])
    assert compiled(circuit, device(None, "h rz cx ccx barrier")).circuit.gate_counts()["barrier"] == 1


@pytest.mark.parametrize("preserve", [False, True])
def test_directives_follow_their_qubits_through_routing(preserve):
    turns = [gate("ry", q, angle=Feature(q)) for q in range(5)]
    mixing = [part for pair in combinations(range(5), 2) for part in (gate("cx", *pair), turns[pair[0]])]
    ending = [gate("barrier", 0, 2, 4), *(gate("delay", q, angle=(q + 1) * 1e-6) for q in range(5))]
    backend = device(line(7), WITH_DIRECTIVES, seed=1)
    placed = compiled(Circuit(5, turns + mixing + ending), backend, np.linspace(0.2, 2, 5), preserve=preserve)
    gates = list(placed.circuit.gates())
    assert {g.qubits[0]: g.angle for g in gates if g.name == "delay"} == {
        node: (q + 1) * 1e-6 for q, node in enumerate(placed.measured)
    }
    assert [g.qubits for g in gates if g.name == "barrier"] == [placed.measured[::2]]
    assert schedule(placed.circuit, backend.target).duration == pytest.approx(5e-6)


def test_a_barrier_claims_no_idle_qubit():
    circuit = Circuit(5, [gate("h", 0), gate("barrier", *range(5)), gate("cx", 0, 4), gate("barrier", 2)])
    assert len(used_qubits(compiled(circuit, device(line(5), WITH_DIRECTIVES), measured=(0, 4)))) == 2


@pytest.mark.parametrize("backend", [device(line(2)), device(None, None)])
@pytest.mark.parametrize(("name", "queries"), [("oracle", 6), ("other", 0)])
def test_every_query_of_an_overlap_is_made(backend, name, queries):
    inner = Circuit(2, [Circuit(2, [gate("cz", 0, 1)], name).on([0, 1], repeat=3)])
    template = lower(Circuit(2, [gate("ry", q, angle=Feature(q)) for q in (0, 1)]).then(inner))[0]
    assert compile_overlap(template, backend)[0].circuit.count_entangling() == queries


def test_a_vendor_is_not_asked_to_route_what_must_be_preserved():
    backend = device(line(3))
    backend.route = lambda circuit, measured: pytest.fail("the vendor was asked")
    toffoli = Circuit(3, [gate("h", 0), gate("h", 1), gate("ccx", 0, 1, 2)])
    assert count(toffoli, backend, preserve=True) >= 6
    assert count(Circuit(3, [gate("barrier", 0, 1, 2)]).then(toffoli), backend) > 0


@pytest.mark.parametrize("edges", [None, line(4)])
def test_gates_with_noise_of_their_own_are_sent_as_written(edges):
    written = [gate("h", 1), gate("h", 1), gate("cz", 0, 1), gate("ry", 0, angle=Feature(0)), gate("rz", 1, angle=0.2)]
    backend = device(edges, "rz sx cx ry h cz", noise_by_gate=True, seed=3, num_qubits=4)
    (placed,) = compile_overlap(lower(Circuit(2, [*written, gate("t", 1)]))[0], backend)
    first = Circuit(2, [*written, gate("rz", 1, angle=np.pi / 4)])
    expected = first.then(first.bind([Feature(1)]).inverse())
    assert [(g.label, g.qubits) for g in placed.circuit.gates()] == [(g.label, g.qubits) for g in expected.gates()]
    assert_same_outcomes(placed, expected, (0, 1), [0.3, 1.0])


@pytest.mark.parametrize("directed", [False, True])
def test_gates_with_noise_of_their_own_are_routed_whole(directed):
    turns = [gate("ry", q, angle=Feature(q)) for q in range(4)]
    couplings = [gate("crz", b, a, angle=0.3 + a) for a, b in combinations(range(4), 2)]
    circuit = Circuit(4, [*turns, *couplings, *turns, gate("ccx", 0, 1, 3)])
    backend = device(line(5), "rz sx cx ry crz ccx", noise_by_gate=True, directed=directed)
    counts = compiled(circuit, backend, [0.3, 0.9, 1.4, 2.0]).circuit.gate_counts()
    assert counts["ry"] >= 8
    assert directed or counts["crz"] >= 6


@pytest.mark.parametrize("entanglement", ["linear", "circular", "full"])
@pytest.mark.parametrize(
    "backend", [device(heavy_hex(), seed=1), device(None, seed=1, num_qubits=40), device(None, None, num_qubits=40)]
)
def test_only_the_allowed_qubits_are_used(backend, entanglement):
    allowed, template = frozenset(range(20, 30)), lower(ZZMap(entanglement=entanglement).circuit(4))[0]
    copies = compile_overlap(template, backend, "all", qubits=allowed)
    assert len(copies) == 2
    assert allowed.issuperset(set().union(*map(used_qubits, copies)))


@pytest.mark.parametrize(("allowed", "reason"), [({0, 1, 99}, "only 2"), ({0, 1, 3, 4}, "join at most 2")])
def test_too_few_allowed_qubits_are_refused(allowed, reason):
    with pytest.raises(TooLargeError, match=reason):
        compile_overlap(lower(ZZMap().circuit(3))[0], device(line(6)), qubits=frozenset(allowed))


def test_a_vendor_s_placement_on_other_qubits_is_ignored():
    turns = [gate("ry", q, angle=Feature(q)) for q in range(3)]
    backend = device(line(6))
    backend.route = lambda circuit, measured: [Placed(Circuit(3, [*turns, gate("cx", 0, 1)]), (0, 1, 2))]
    circuit = Circuit(3, [*turns, gate("ccx", 0, 1, 2), *turns])
    assert used_qubits(compiled(circuit, backend, [0.1, 0.5, 0.9], qubits=frozenset({3, 4, 5}))) == {3, 4, 5}
