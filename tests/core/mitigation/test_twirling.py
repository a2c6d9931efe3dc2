"""Twirled circuits do what the plain ones do, and cancel coherent errors."""

from dataclasses import replace

import numpy as np
import pytest

import qkern
from qkern import Circuit, get_backend
from qkern.backend import Limits, Placed, Price, Target
from qkern.compile import schedule
from qkern.feature_maps import ZMap
from qkern.ir import Feature, gate
from qkern.ir.unitary import matrix_of
from qkern.mitigation.decoupling import decoupled
from qkern.mitigation.references import EIGENSTATES, SUPERPOSITIONS
from qkern.mitigation.twirling import TwirledLayout
from qkern.primitives.overlaps import Overlaps
from qkern.runtime import Executor, Layout, RunOptions
from qkern.testing.probe import true_probabilities
from support.backends import MemoryDevice, line_target
from support.unstated_noise import UnstatedNoise

ENTANGLERS = {"cx": 2, "cz": 2, "ecr": 2, "swap": 2, "rzz": 2, "ryy": 2, "cp": 2, "cry": 2, "ccx": 3, "mcz": 4}


def random_layout(entangler, one_qubit):
    rng, gates = np.random.default_rng(0), []
    for k in range(6):
        for name in rng.choice(one_qubit, 3).tolist():
            gates.append(gate(name, int(rng.integers(4)), angle=Feature(k % 3) if name[0] == "r" else None))
        turns = entangler[0] == "r" or entangler in ("cp", "cry")
        qubits = rng.permutation(4)[: ENTANGLERS[entangler]].tolist()
        gates += [gate(entangler, *qubits, angle=Feature(k % 2) if turns else None)] + [gate("barrier", 0, 1)] * (
            k == 2
        )
    return Layout(
        [Placed(Circuit(4, gates), (2, 0, 3))], 3, Target(gates=frozenset({entangler, "barrier", *one_qubit}))
    )


def unflipped(layout, rows, calibrating=0):
    count = len(rows)
    angles, flips = layout.angles(rows, np.ones(count, np.uint64), np.arange(count), np.full(count, calibrating))
    chances = true_probabilities(layout.template.circuit, layout.measured, angles)
    return np.take_along_axis(chances, np.arange(8) ^ (flips @ [1, 2, 4])[:, None], axis=1), flips


@pytest.mark.parametrize("entangler", ENTANGLERS)
@pytest.mark.parametrize("one_qubit", [["rz", "sx", "x"], ["rx", "ry", "h"]])
def test_every_twirl_gives_the_outcomes_of_the_plain_circuit(entangler, one_qubit):
    plain, rows = random_layout(entangler, one_qubit), np.random.default_rng(1).uniform(-4, 4, (2, 3)).repeat(4, axis=0)
    twirled = TwirledLayout(plain)
    found, flips = unflipped(twirled, rows)
    assert found == pytest.approx(true_probabilities(plain.placements[0].circuit, plain.measured, rows), abs=1e-9)
    assert flips.mean(axis=0).tolist() == [0.5] * 3
    for kind in EIGENSTATES, SUPERPOSITIONS:
        assert unflipped(twirled, rows, calibrating=kind)[0][:, 0] == pytest.approx(1)
    plain.target.check(twirled.template.circuit)


@pytest.mark.parametrize("noise", [{"zz": 0.1}, {"over_rotation": 0.04}, {"readout": (0, 0.1)}])
def test_twirling_leaves_no_first_order_error(noise):
    """Each of these expectations is zero, which no Pauli error can change."""
    circuit = Circuit(2).add("h", 0).add("h", 1).add("cz", 0, 1).add("sx", 1).add("cz", 0, 1)
    zero = abs(qkern.expectations(circuit, "pairs").values) < 1e-9
    options = {"backend": UnstatedNoise(2, **noise), "shots": 16 * 10**7, "mitigation": None, "random_state": 0}
    plain, twirled = (
        abs(qkern.expectations(circuit, "pairs", twirl=t, **options).values[zero]).max() for t in (False, "auto")
    )
    assert plain > 0.04
    assert twirled < plain / 9  # a readout bias of 0.1 on two bits leaves up to its square


def plan_on(shots=8192, twirl="auto", **target):
    return qkern.plan(
        Circuit(2).add("cx", 0, 1),
        ["Z0 Z1"],
        backend=MemoryDevice(target=line_target(2, **target)),
        shots=shots,
        twirl=twirl,
        mitigation=None,
    )


def test_twirls_follow_the_noise_the_shots_and_the_fees():
    assert [plan_on(shots).twirls for shots in (1, 24, 32, 1000, 1024, 8192)] == [1, 1, 4, 20, 16, 32]
    assert [plan_on(noisy=False).twirls, plan_on(noise_by_gate=True).twirls, plan_on(twirl=False).twirls] == [1, 1, 1]
    assert plan_on(limits=Limits(min_shots=1000)).twirls == 8
    by_task = {"limits": Limits(circuits_per_job=1), "price": Price(per_job=0.3, per_shot=0.0009)}
    assert plan_on(**by_task).twirls == 4
    assert plan_on(**by_task).price < 1.25 * plan_on(twirl=False, **by_task).price
    assert [plan_on(800, **by_task).twirls, plan_on(800, True, **by_task).twirls] == [1, 16]
    assert plan_on(limits=Limits(circuits_per_job=1), seconds_per_job=2.0, seconds_per_shot=1e-4).twirls == 1


def test_two_twirls_are_sent_only_on_request():
    """Both would read a bit the same way round, which hides a readout bias that plain counts are corrected for."""
    few = {"limits": Limits(min_shots=4096)}
    assert [plan_on(**few).twirls, plan_on(twirl=True, **few).twirls] == [1, 2]


def test_entries_get_twirls_in_proportion_to_their_shots():
    device, feature_map = MemoryDevice(target=line_target(2)), ZMap(reps=1)
    shots, options = np.array([[128, 128], [128, 512]]), RunOptions(device, mitigation=None, pack=False)
    Overlaps(Executor(options), *feature_map.angles(np.arange(2.0)[:, None])).estimate(shots)
    assert [job["size"] for job in device.jobs.values()] == [(3 * 16, 16)]


def test_a_huge_simulated_call_gets_fewer_twirls():
    kernel = qkern.FidelityKernel(backend=UnstatedNoise(2))
    assert [kernel.plan(np.arange(2.0 * rows).reshape(-1, 2)).twirls for rows in (100, 200, 600)] == [16, 4, 1]


WAITING = Circuit(
    3, [gate("sx", 0), gate("barrier", 0, 1, 2), *[gate("cx", 1, 2)] * 9, gate("barrier", 0, 1, 2), gate("sx", 0)]
)
WITH_DELAYS = replace(line_target(3), gates=line_target(3).gates | {"delay", "barrier"})


def test_decoupling_fills_waits_and_keeps_the_schedule():
    filled = decoupled(WAITING, WITH_DELAYS)
    assert [g.name for g in filled.gates() if g.qubits == (0,)][:7] == ["sx", "delay", "x", "delay", "rz", "x", "rz"]
    assert filled.gate_counts()["x"] == 2
    assert schedule(filled, WITH_DELAYS).duration == pytest.approx(schedule(WAITING, WITH_DELAYS).duration)
    assert decoupled(WAITING, line_target(3)) is WAITING


def test_the_over_rotations_of_the_two_pulses_cancel():
    pulses = [g for g in decoupled(WAITING, WITH_DELAYS).gates() if g.qubits == (0,) and g.name in ("x", "rz")]
    too_far = [gate("rx", 0, angle=1.1 * np.pi) if g.name == "x" else g for g in pulses]
    assert abs(matrix_of(too_far, [0])) == pytest.approx(np.eye(2))


def test_neighbours_are_pulsed_at_different_times():
    both = Circuit(4, [gate("sx", 0), gate("sx", 1), gate("barrier", *range(4)), *[gate("cx", 2, 3)] * 9])
    both = both.then(Circuit(4, [gate("barrier", *range(4)), gate("sx", 0), gate("sx", 1)]))
    filled = decoupled(both, replace(line_target(4), gates=WITH_DELAYS.gates))
    waits = [[float(g.angle) for g in filled.gates() if g.name == "delay" and g.qubits == (q,)] for q in (0, 1)]
    shares = sorted((np.array(wait) / (9 * 4e-7 - 2 * 5e-8)).round(6).tolist() for wait in waits)
    assert shares == [[0.25, 0.5, 0.25], [0.5, 0.5]]


def test_decoupling_undoes_a_detuning():
    backend = get_backend("emulator", device=MemoryDevice(target=WITH_DELAYS), detuning=1e5)
    options = {"backend": backend, "shots": 4096, "measure": [0], "random_state": 0}
    plain, twirled = (qkern.run(WAITING, twirl=twirl, **options)[0]["1"] / 4096 for twirl in (False, True))
    assert twirled > 0.9 > plain + 0.1
