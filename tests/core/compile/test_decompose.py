import numpy as np
import pytest

from qkern.backend import PermanentError
from qkern.compile import decompose
from qkern.ir import GATES, Circuit, Feature, Gate, gate
from qkern.testing import simulate

GATE_SETS = [
    "rz sx x cx",
    "rz sx cz",
    "rz sx x ecr",
    "rz rx cz",
    "rz ry rx rxx",
    "rz rx rzz",
    "rx ry ryy",
    "p h cp",
    "h x rx ry rz p cx cz cp swap ccx",
    "h x ry rz cx ccx mcx",
    "h x ry p cx cp ccp mcp",
]
CX_BASIS = frozenset(GATE_SETS[0].split())


def assert_same_unitary(circuit, labels):
    """Compare the two circuits on an entangled state with no symmetry."""
    width, rng = circuit.num_qubits, np.random.default_rng(0)
    turns = [gate(name, q, angle=rng.uniform(0.3, 2.8)) for name in ("ry", "rz") for q in range(width)]
    start = Circuit(width, [*turns, *(gate("cx", q, q + 1) for q in range(width - 1)), *turns])
    rewritten = decompose(circuit, frozenset(labels))
    assert rewritten.gate_counts().keys() <= set(labels)
    ours, theirs = (simulate(start.then(c.bind([0.83]))) for c in (rewritten, circuit))
    assert abs(np.vdot(ours, theirs)) == pytest.approx(1, abs=1e-10)


@pytest.mark.parametrize("labels", GATE_SETS)
def test_every_gate_of_the_table_with_controls(labels):
    for controls in range(3):
        for name, kind in GATES.items():
            wires = tuple(range(controls + kind.arity))[::-1]
            for angle in (Feature(0), -2.1) if kind.is_rotation else (None,):
                one = Gate(name, wires[controls:], angle, wires[:controls])
                assert_same_unitary(Circuit(len(wires), [one]), labels.split())


@pytest.mark.parametrize("labels", [GATE_SETS[0], *GATE_SETS[-3:]])
@pytest.mark.parametrize(("controls", "idle"), [(3, 0), (3, 1), (4, 2), (5, 0), (5, 1), (5, 3), (7, 1)])
def test_many_controls_leave_borrowed_qubits_as_they_were(labels, controls, idle):
    wires = range(idle, idle + controls + 1)
    gates = [gate("mcx", *wires), gate("mcp", *wires, angle=Feature(0)), gate("mcry", *wires, angle=1.0)]
    assert_same_unitary(Circuit(idle + controls + 1, gates), labels.split())


def test_controlled_blocks_keep_their_global_phase_and_repeats():
    inner = Circuit(2, [gate("h", 0), gate("ecr", 0, 1), gate("sx", 1), gate("p", 0, angle=Feature(0)), gate("h", 0)])
    middle = Circuit(3, [inner.on((2, 0), (1,), repeat=2), gate("y", 1)])
    assert_same_unitary(Circuit(6, [middle.on((5, 1, 3), (0,), repeat=3), inner.on((4, 2))]), CX_BASIS)
    assert len(decompose(middle.repeat(10**9), CX_BASIS).operations) == 1


@pytest.mark.parametrize(
    ("controls", "idle", "most"),
    [(2, 0, 6), (3, 0, 14), (4, 0, 30), (4, 2, 22), (30, 28, 230), (30, 1, 480), (30, 0, 7200)],
)
def test_size_of_a_multi_controlled_x(controls, idle, most):
    circuit = Circuit(controls + idle + 1, [gate("mcx", *range(controls + 1))])
    assert decompose(circuit, CX_BASIS).count_entangling() <= most


def test_gates_that_the_set_has_are_kept():
    circuit = Circuit(3).add("ccx", 0, 1, 2).add("h", 0).add("cz", 0, 1)
    assert decompose(circuit, frozenset({"ccx", "h", "rz", "cx"})).gate_counts() == {"ccx": 1, "h": 3, "cx": 1}


@pytest.mark.parametrize(("labels", "reason"), [("h cx", "no one-qubit"), ("rz cx", "one axis"), ("rz sx swap", "CZ")])
def test_a_gate_set_that_cannot_make_every_circuit_is_refused(labels, reason):
    with pytest.raises(PermanentError, match=reason):
        decompose(Circuit(2).add("ry", 0, angle=0.3).add("cy", 0, 1), frozenset(labels.split()))


@pytest.mark.parametrize("labels", ["rz sx cx", "rx rz cz", "rx rz rxx"])
def test_ecr_takes_one_entangling_gate(labels):
    assert decompose(Circuit(2).add("ecr", 1, 0), frozenset(labels.split())).count_entangling() == 1
