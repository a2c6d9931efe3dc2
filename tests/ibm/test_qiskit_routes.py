"""Qiskit's transpiler as a rival to qkern's compiler."""

import numpy as np
import pytest
from qiskit.transpiler.passes import VF2Layout

from qkern import Circuit, get_backend
from qkern.feature_maps import ZZMap
from qkern.ir import Feature, gate
from qkern.testing.probe import true_probabilities


def test_the_search_for_a_layout_without_swaps_is_bounded(monkeypatch):
    limits, search = [], VF2Layout.run
    monkeypatch.setattr(VF2Layout, "run", lambda self, dag: limits.append(self.call_limit) or search(self, dag))
    triangle = Circuit(3, [gate("h", 0), *(gate("cry", q, (q + 1) % 3, angle=0.123) for q in range(3))])
    assert get_backend("ibm:essex").route(triangle, (0, 1, 2))
    assert 0 < max(limits) <= 10**6


@pytest.mark.parametrize("name", ["essex", "melbourne", "brisbane", "fez"])
def test_qiskits_routes_run_on_the_target_and_keep_the_outcomes(name):
    backend, rows = get_backend(f"ibm:{name}"), np.random.default_rng(1).uniform(0, 2, (2, 4))
    circuit = ZZMap(reps=1, entanglement="full").circuit(4).add("swap", 0, 3).add("ry", 1, angle=np.sin(Feature(2)))
    circuit, measured = circuit.add("h", 0).add("h", 2), (2, 0, 1)
    placements = backend.route(circuit, measured)
    assert placements
    for placed in placements:
        backend.target.check(placed.circuit)
        used = {qubit: k for k, qubit in enumerate({q for g in placed.circuit.gates() for q in g.qubits})}
        compact = Circuit(len(used), [g.on(used) for g in placed.circuit.gates()])
        found = true_probabilities(compact, tuple(used[q] for q in placed.measured), rows)
        np.testing.assert_allclose(found, true_probabilities(circuit, measured, rows), atol=1e-8)


def test_a_circuit_wider_than_the_device_has_no_route():
    assert not get_backend("ibm:essex").route(ZZMap().circuit(6), tuple(range(6)))
