"""Overlaps and counts without the gates whose angle is zero, against whole circuits on the exact simulator."""

from unittest import mock

import numpy as np
import pytest

import qkern
from qkern import FidelityKernel
from qkern.feature_maps import HamiltonianMap
from qkern.primitives import overlaps, pieces
from qkern.primitives.pieces import Piece
from qkern.testing.probe import frequencies, true_probabilities
from support.backends import MemoryDevice, line_target
from support.circuits import reference_states

MAP = HamiltonianMap("heisenberg", reps=3)
ONE_HOT = np.diag(np.linspace(0.5, 1.3, 9))[[0, 3, 4, 8]]
DENSE = np.random.default_rng(0).uniform(0.1, 0.3, (1, 9))


def paid(**options):
    """A device that states noise and has none."""
    device = MemoryDevice(target=line_target(10, paid=True))
    return {"backend": device, "mitigation": None, "twirl": False, "pack": False, "max_shots": 10**7} | options


def test_the_pieces_of_any_pair_have_the_overlap_of_the_whole():
    rng = np.random.default_rng(0)
    template, angles = MAP.angles(rng.normal(size=(12, 9)) * (rng.random((12, 9)) < 0.15))
    pairs, found = np.transpose(np.triu_indices(12)), np.full(78, np.nan)
    parts = Piece.whole(template, (), angles, pairs).without_zero_gates()
    for part in parts:
        first, second = reference_states(part.template, part.angles)[part.inputs.T]
        found[part.rows] = abs(np.sum(first.conj() * second, axis=1)) ** 2
    states = reference_states(template, angles)
    assert found == pytest.approx((abs(states.conj() @ states.T) ** 2)[*pairs.T], abs=1e-10)
    assert {part.template.num_qubits for part in parts} >= {2, 4, 10}


def test_two_one_hot_rows_take_four_qubits_of_any_width():
    kernel = FidelityKernel(
        HamiltonianMap("heisenberg", reps=6), backend=MemoryDevice(target=line_target(61)), pack=False
    )
    rows = np.eye(60)[[5, 40]]
    plan = kernel.plan(rows[:1], rows[1:])
    assert (plan.two_qubit_gates <= 12, len(plan.qubits)) == (True, 4)
    assert kernel.to_qasm(*rows).count("measure") == 4


def test_sparse_dense_and_empty_rows_share_a_matrix_and_its_plan():
    rows, kernel = np.vstack([ONE_HOT, DENSE, 0 * DENSE]), FidelityKernel(MAP, **paid(shots=2000))
    plan, found = kernel.plan(rows), kernel.estimate(rows)
    assert found.values == pytest.approx(FidelityKernel(MAP)(rows), abs=0.04)
    assert (plan.entries, plan.shots, plan.jobs) == (21, kernel.usage.shots, kernel.usage.jobs)
    assert np.array_equal(kernel(rows[[3, 0]], rows[1:5]), found.values[[3, 0], 1:5])
    assert kernel.usage.shots == plan.shots


def test_dropping_the_gates_lowers_the_error_under_noise():
    device = qkern.get_backend("emulator", device=MemoryDevice(target=line_target(10, edge_error=0.01)))
    kernel = FidelityKernel(MAP, backend=device, shots=4096, random_state=0)
    found, exact = kernel.estimate(ONE_HOT), FidelityKernel(MAP)(ONE_HOT)
    assert np.all(abs(found.values - exact) <= np.minimum(4 * found.errors + 1e-9, 0.06))
    assert found.raw[0, 0] > 0.7  # the whole circuit keeps a few per cent


@pytest.mark.parametrize("call", [lambda **o: FidelityKernel(MAP, **o), lambda **o: lambda X: qkern.run(MAP, X, **o)])
def test_what_was_measured_whole_is_not_paid_for_again(call):
    options = paid(shots=10)
    with mock.patch.object(pieces, "_MAX_GATES", 0):
        call(**options)(ONE_HOT[:2])
    spent = options["backend"].ledger.shots
    call(**options)(ONE_HOT[:2])
    assert options["backend"].ledger.shots == spent
    call(**options)(ONE_HOT[:3])
    assert options["backend"].ledger.shots - spent == {30: 30, 20: 10}[spent]


@pytest.mark.parametrize(("first", "later"), [(0, 200), (200, 0)])
def test_the_first_call_decides_whether_overlaps_lose_their_gates(first, later):
    kernel = FidelityKernel(MAP, **paid(shots=10))
    with mock.patch.object(overlaps, "_MOST_ZERO_PATTERNS", first):
        kernel(ONE_HOT[:1], ONE_HOT[1:2])
    with mock.patch.object(overlaps, "_MOST_ZERO_PATTERNS", later):
        plan = kernel.plan(ONE_HOT[:1], ONE_HOT[[1, 3]])
    assert (plan.shots, plan.two_qubit_gates <= 12) == (10, bool(first))


def test_a_feature_map_runs_without_its_zero_gates():
    options, rows = paid(shots=20_000), np.vstack([ONE_HOT[1:3], DENSE])
    assert qkern.plan(MAP, X=rows[:2], **options).two_qubit_gates <= 3
    found = qkern.run(MAP, rows, measure=[4, 0, 3], **options)
    assert frequencies(found) == pytest.approx(true_probabilities(MAP.circuit(9), (4, 0, 3), rows), abs=0.015)
    assert qkern.plan(MAP.circuit(9), X=rows[:1], trial=1, **options).two_qubit_gates > 70
