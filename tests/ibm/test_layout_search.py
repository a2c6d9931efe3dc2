"""Qiskit's transpiler, as a rival to qkern's compiler, must not search for long."""

from qiskit.transpiler.passes import VF2Layout

from qkern import Circuit, get_backend
from qkern.ir import gate


def test_the_search_for_a_layout_without_swaps_is_bounded(monkeypatch):
    limits, search = [], VF2Layout.run
    monkeypatch.setattr(VF2Layout, "run", lambda self, dag: limits.append(self.call_limit) or search(self, dag))
    triangle = Circuit(3, [gate("h", 0), *(gate("cry", q, (q + 1) % 3, angle=0.123) for q in range(3))])
    assert get_backend("ibm:essex").route(triangle, (0, 1, 2))
    assert 0 < max(limits) <= 10**6
