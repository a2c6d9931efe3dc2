"""Sending only light cones and gates with an angle, against whole circuits on the exact simulator."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import qkern
from qkern import Circuit, QuantumFeatures, numerics
from qkern.backend import BudgetError, TooLargeError
from qkern.feature_maps import HamiltonianMap, ZZMap
from qkern.ir import Pauli, gate
from qkern.primitives import pieces
from qkern.primitives.pieces import Piece
from support.backends import MemoryDevice, RecordingSampler, line_target
from support.circuits import random_circuit, random_job, reference_states

MAP = ZZMap(bandwidth=0.5)
X = np.random.default_rng(0).uniform(-1, 1, (3, 40))


def emulator(width, **target):
    return qkern.get_backend("emulator", device=MemoryDevice(target=line_target(width, **target)))


def rms(values):
    return np.sqrt(np.mean(values**2))


def assembled(parts, shape):
    values = np.full(shape, np.nan)
    for part in parts:
        assert {qubit for pauli in part.paulis for qubit in pauli.qubits} == set(range(part.num_read))
        assert np.isnan(values[part.rows[:, None], part.columns]).all()
        states = reference_states(part.template.without_directives(), part.angles[part.inputs[:, 0]])
        values[part.rows[:, None], part.columns] = numerics.expectations(states, part.paulis)
    return values


@pytest.mark.parametrize("seed", range(40))
def test_the_pieces_of_any_circuit_give_the_values_of_the_whole(seed, monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_ZERO_SHARE", 0)
    monkeypatch.setattr(pieces, "_FEWEST_ZERO_GATES", 1)
    rng, operations = np.random.default_rng(seed), []
    for start in rng.integers(6, size=7).tolist():
        names = ["h", "rx", "rz", "rzz", "rxx", "p", "z"] if seed % 2 else None
        operations += [random_circuit(3, 3, rng, names=names, max_controls=1).on(range(start, start + 3))]
        operations += [gate("barrier", start, 7), gate("delay", start, angle=1e-7)] * (rng.random() < 0.2)
    template, angles = random_job(Circuit(8, operations), 4, seed)
    angles[1:] *= rng.random(angles[1:].shape) < 0.5
    supports = [rng.choice(8, rng.integers(1, 3), replace=False) for _ in range(7)]
    paulis = tuple({Pauli.on(qubits, rng.choice([*"XYZ"], len(qubits))): 0 for qubits in supports})
    expected = numerics.expectations(reference_states(template.without_directives(), angles), paulis)
    for width in 1, 5, 8:
        parts = [
            part for rest in Piece.whole(template, paulis, angles).without_zero_gates() for part in rest.cut(width)
        ]
        assert assembled(pieces.merged(parts), expected.shape) == pytest.approx(expected, abs=1e-10)


def test_an_observable_runs_only_its_light_cone():
    features = QuantumFeatures(MAP, ["X20"], backend=emulator(40), pack=False, shots=4096, random_state=0)
    plan, found, (text,) = features.plan(X), features.estimate(X), features.to_qasm(X[0])
    assert (len(plan.qubits), text.count("measure")) == (5, 1)
    assert np.all(abs(found.values - qkern.expectations(MAP, ["X20"], X).values) < 3 * found.errors)


def test_a_small_circuit_runs_as_written():
    twice = Circuit(2).add("cx", 0, 1).add("cx", 0, 1)
    assert qkern.plan(twice, ["Z0"], backend=emulator(2)).two_qubit_gates == 2


@pytest.mark.parametrize("observables", ["local", "pairs"])
def test_a_map_wider_than_the_device_is_cut(observables):
    features = QuantumFeatures(MAP, observables, backend=emulator(8, edge_error=0.01), shots=4096, random_state=0)
    plan, found, exact = features.plan(X), features.estimate(X), qkern.expectations(MAP, observables, X).values
    assert rms(found.values - exact) < min(0.03, rms(found.raw - exact) / 2)
    assert np.mean(abs(found.values - exact) < 2 * found.errors) > 0.9
    assert (plan.circuits, plan.shots, plan.jobs) == (
        features.usage.circuits,
        features.usage.shots,
        features.usage.jobs,
    )
    assert found.report.references.run.nunique() == 3


def test_a_ring_on_a_line_is_cut_into_packed_cones_that_need_no_swaps():
    ring = ZZMap(reps=1, entanglement="circular", bandwidth=0.5)
    features = QuantumFeatures(ring, backend=emulator(16), pack=True, mitigation=None)
    plan = features.plan(X[:, :12])
    assert plan.entries_per_circuit > 1
    assert plan.two_qubit_gates <= 2 * (len(features.layout(X[:, :12]).regions[0].qubits) + 1) < 2 * 12


def test_a_cone_wider_than_the_device_is_refused_by_name():
    with pytest.raises(TooLargeError, match="light cone of one observable needs 5, but the device has 4"):
        qkern.plan(MAP, "local", X, backend=emulator(4))


def test_gates_with_no_angle_are_not_sent_and_one_hot_rows_share_a_circuit():
    heisenberg, rows = HamiltonianMap("heisenberg", reps=4), np.vstack([0.7 * np.eye(9)[[0, 3, 8]], X[0, :9]])
    options = {"backend": emulator(10), "shots": 4096, "random_state": 0, "mitigation": None}
    sparse, dense = (qkern.plan(heisenberg, "local", part, **options) for part in (rows[:3], rows[3:]))
    assert (sparse.jobs, sparse.two_qubit_gates <= 3, dense.two_qubit_gates > 100) == (1, True, True)
    found = qkern.expectations(heisenberg, "local", rows[:3], **options).values
    assert rms(found / 0.93 - qkern.expectations(heisenberg, "local", rows[:3]).values) < 0.04
    assert qkern.plan(heisenberg.circuit(9), "local", rows[:1], **options).two_qubit_gates > 100


@pytest.mark.parametrize("terms", [{f"Z{q}": 1 for q in range(12)}, {f"Z{q}": (-1) ** q for q in range(12)}])
def test_the_error_of_a_sum_allows_for_pieces_that_share_their_counts(terms):
    """The six pairs are the same circuit, which runs once, and the two qubits of each always agree."""
    pairs = Circuit(12, [g for q in range(0, 12, 2) for g in (gate("h", q), gate("cx", q, q + 1))])
    found = qkern.expectations(pairs, [terms], backend=MemoryDevice(target=line_target(2, noisy=False)), shots=10_000)
    assert found.errors.item() == pytest.approx(abs(sum(terms.values())) / 100, abs=0.002)


class Offline(MemoryDevice):
    noisy, target = False, property(lambda self: pytest.fail("the device was contacted"))

    def __init__(self):
        self.name = "MemoryDevice"


def test_the_same_pieces_are_found_again_offline_and_on_a_changed_device():
    def measure(device, rows, **more):
        return QuantumFeatures(ZZMap(reps=1), backend=device, shots=10, **{"max_shots": 10**6} | more).fit_transform(
            rows
        )

    first = measure(MemoryDevice(target=line_target(5, noisy=False, paid=True)), X[:1, :9])
    assert np.array_equal(measure(Offline(), X[:1, :9]), first)
    wider, narrower = (MemoryDevice(target=line_target(width, noisy=False, paid=True)) for width in (9, 4))
    assert np.array_equal(measure(wider, X[:2, :9])[:1], first)
    assert wider.ledger.shots == 3 * 3 * 10
    assert np.array_equal(measure(narrower, X[:, :9])[:1], first), "rows that are complete keep their pieces"


def test_rows_that_were_measured_whole_are_not_paid_for_again():
    device = MemoryDevice(target=line_target(6, noisy=False, paid=True))
    features = QuantumFeatures(ZZMap(reps=1), ["Z0"], backend=device, shots=10, max_shots=10**6)
    with mock.patch.object(pieces, "_MAX_GATES", 0):
        whole = features.fit_transform(X[:2, :6])
    assert (features.plan(X[:, :6]).shots, features.plan(X[:, :6]).reused_entries) == (10, 2)
    assert np.array_equal(features.transform(X[:, :6])[:2], whole)
    assert device.ledger.shots == 30


def test_all_pieces_are_refused_together():
    device = MemoryDevice(target=line_target(5, noisy=False, paid=True))
    features = QuantumFeatures(ZZMap(reps=1), backend=device, shots=10).fit(X[:, :9])
    with pytest.raises(BudgetError):
        features.set_params(max_shots=features.plan(X[:, :9]).shots - 1).transform(X[:, :9])
    assert device.jobs == {}


def test_a_simulator_that_cannot_hold_the_circuit_runs_its_light_cones(caplog):
    class Narrow(RecordingSampler):
        def sample(self, program, angles, shots, seed):
            if program[0].num_qubits > 5:
                raise TooLargeError("it holds five qubits")
            return super().sample(program, angles, shots, seed)

    found = qkern.expectations(MAP, "local", X[:1, :9], backend=Narrow(), shots=10_000, random_state=0)
    assert found.values == pytest.approx(qkern.expectations(MAP, "local", X[:1, :9]).values, abs=0.04)
    assert "one by one, on the qubits that suit each best, because it holds five" in caplog.text
    with pytest.raises(TooLargeError, match="five qubits"):
        qkern.expectations(ZZMap(entanglement="full"), "local", X[:1, :9], backend=Narrow())


def test_a_noise_model_of_the_user_keeps_the_whole_circuit():
    device = emulator(8)
    device.target = replace(device.target, noise_by_gate=True)
    assert len(qkern.plan(MAP, ["Z0"], X[:, :8], backend=device).qubits) == 8
