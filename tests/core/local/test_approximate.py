import itertools
import json
import math
import time

import numpy as np
import pytest

import qkern
from qkern import QuantumFeatures, get_backend
from qkern.backend import BackendError, Task
from qkern.feature_maps import ZZMap
from qkern.ir import Circuit, Feature, Pauli, Template, gate, lower, one_qubit_paulis
from qkern.progress import watch_progress
from qkern_local.approximate import ApproximationWarning, propagation, race
from qkern_local.approximate.graph import CircuitGraph
from qkern_local.approximate.method import Job
from qkern_local.approximate.states import GraphState
from qkern_local.auto import LocalSimulator
from support.circuits import clifford_gates, random_circuit, random_job, reference_states
from support.devices import grid, line
from support.engines import random_paulis, reference_expectations
from support.entangled import entangled_case
from support.manual import ROOT

DENSE, NO_ANGLES = get_backend("local:statevector"), np.empty((1, 0))
EXPERIMENT = ROOT.parent / "shared/experiments/kicked_ising.json"
may_miss = pytest.mark.filterwarnings("ignore::qkern_local.approximate.ApproximationWarning")


def zz_job(width, rows=1, **options):
    template, table = lower(ZZMap(**options).circuit(width))
    return template, table.evaluate(np.random.default_rng(width).random((rows, width)))


def graph_state(job):
    return GraphState(job, CircuitGraph(job.template, job.paulis))


def after_levels(count, kind, template, angles, paulis):
    """One method's values and errors."""
    method = kind(Job(template, angles, paulis, 1e-9, 1 << 26))
    for _ in range(count):
        method.refine(np.arange(len(angles)), 1.0, np.ones(method.values.shape, dtype=bool), lambda: None)
    return method.values, method.errors


@pytest.mark.parametrize("seed", range(6))
def test_pauli_propagation_without_truncation_is_exact(seed, monkeypatch):
    monkeypatch.setattr(propagation, "_FIRST_FLOOR", 1e-15)
    monkeypatch.setattr(propagation, "_OPERATIONS_PER_CHECK", 1000)
    template, angles = random_job(random_circuit(5, 25, seed), 2)
    paulis = random_paulis(5, 10)
    expected = reference_expectations(reference_states(template, angles), paulis)
    # The same circuit across the boundaries of three words.
    places = [31, 63, 64, 127, 129]
    wide = Template(Circuit(130, [template.circuit.on(places)]), template.num_slots)
    moved = tuple(Pauli(tuple(places[q] for q in pauli.qubits), pauli.letters) for pauli in paulis)
    values, errors = after_levels(1, propagation.PauliPropagation, wide, angles, moved)
    np.testing.assert_allclose(values, expected, atol=1e-11)
    assert errors.max() < 1e-10


@pytest.mark.parametrize("seed", range(4))
def test_a_network_on_trees_is_exact_once_its_bonds_are_large_enough(seed):
    """Two trees, of which one has neighbours with three legs each, and a qubit that nothing entangles."""
    edges, rng = [(0, 1), (2, 1), (1, 3), (3, 4), (5, 3), (5, 6), (7, 8)], np.random.default_rng(seed)
    parts = [random_circuit(2, 6, rng, max_controls=1, blocks=False).on(edges[k]) for k in rng.integers(7, size=30)]
    template, angles = random_job(Circuit(10, [*parts, gate("rx", 9, angle=Feature(0))]), 3)
    for paulis in random_paulis(10, 20), (Pauli.parse("Z0"), Pauli.parse("X8")):
        values, errors = after_levels(2, graph_state, template, angles, paulis)
        np.testing.assert_allclose(values, DENSE.expectations(template, angles, paulis), atol=1e-7)
        assert errors.max() < 1e-6


def test_a_network_reports_what_a_cycle_hides_from_it():
    """Belief propagation finds 0 for the product of all X on a ring's graph state, though nothing is truncated."""
    ring = [*(gate("h", q) for q in range(8)), *(gate("cz", q, (q + 1) % 8) for q in range(8))]
    template, paulis = Template(Circuit(8, ring), 0), (Pauli(tuple(range(8)), "X" * 8), Pauli.parse("Z2 X3 Z4"))
    assert DENSE.expectations(template, NO_ANGLES, paulis)[0] == pytest.approx([1, 1])
    (values,), (errors,) = after_levels(2, graph_state, template, NO_ANGLES, paulis)
    assert abs(values[0] - 1) <= errors[0] + 1e-9
    assert values[1] == pytest.approx(1)
    assert errors[1] < 1e-6


@may_miss
@pytest.mark.parametrize("seeds", [range(6000, 6020), pytest.param(range(7000, 7360), marks=pytest.mark.slow)], ids=len)
def test_estimates_hold_on_circuits_that_they_were_not_tuned_on(seeds):
    """Little memory and loose tolerances keep the methods from converging, with no help from the clock."""
    worst = {}
    limits = [(0.1, 1 << 20), (0.03, 1 << 17), (0.01, 1 << 19), (3e-3, 1 << 18), (1e-4, 1 << 17)]
    for seed, (tolerance, memory) in zip(seeds, itertools.cycle(limits)):
        name, template, paulis = entangled_case(seed)
        backend = get_backend("local:approximate", tolerance=tolerance, memory_limit=memory, row_seconds=100)
        values, errors = backend.expectations_with_errors(template, NO_ANGLES, paulis)
        true = abs(values - DENSE.expectations(template, NO_ANGLES, paulis))
        worst[name] = (true / errors).max(), true.max(), errors.max()
    ratios, true, estimated = np.array([*worst.values()]).T
    print(f"{np.mean(ratios < 1 + 1e-6):.1%} within, worst {ratios.max():.2f}x, {np.mean(true > 1e-4):.0%} truncated")
    assert {name: figures for name, figures in worst.items() if figures[0] > 3} == {}
    assert np.mean(ratios < 1 + 1e-6) >= 0.95
    assert np.mean(true > 1e-4) > 0.5
    assert np.mean(estimated <= 0.1) > 0.4


@may_miss
@pytest.mark.parametrize("scale", [0.1, 0.3, 1.0])
def test_estimates_hold_on_a_wide_chain(scale):
    step = [gate("rx", q, angle=Feature(q)) for q in range(40)]
    step += [gate("rzz", *edge, angle=Feature(40 + edge[0])) for edge in line(40)]
    template, angles = random_job(Circuit(40, step * 12), 1)
    job = template, scale / 3 * angles, one_qubit_paulis(40)
    backend = get_backend("local:approximate", tolerance=0.02, memory_limit=1 << 18, row_seconds=100)
    values, errors = backend.expectations_with_errors(*job)
    assert (abs(values - get_backend("local:fermion").expectations(*job)) <= errors).all()
    assert np.median(errors) < 0.1


def test_many_small_rotations_add_up():
    ghz = Circuit(150, [gate("h", 0), *(gate("cx", 0, q) for q in range(1, 150))])
    sensing = ghz.then(*(gate("rz", q, angle=0.003) for q in range(150)), ghz.inverse())
    found = qkern.expectations(sensing, ["Y0", "Z0"], backend="local:approximate")
    assert (abs(found.values - [-math.sin(0.45), math.cos(0.45)]) <= found.errors).all()
    assert found.errors.max() <= 0.01
    encoder = Circuit(30, clifford_gates(30, 400, np.random.default_rng(0)))
    step = Circuit(30).add("rx", 0, angle=Feature(0)).add("rzz", 1, 2, angle=Feature(0))
    paulis = [f"Z{q}" for q in range(30)]
    one = qkern.expectations(encoder.then(step, encoder.inverse()), paulis, [[0.6]], backend="local:fermion")
    many = encoder.then(step.repeat(200), encoder.inverse())
    found = qkern.expectations(many, paulis, [[0.003]], backend="local:approximate")
    assert one.values.min() < 0.83
    assert (abs(found.values - one.values) <= found.errors).all()


@pytest.mark.parametrize("tolerance", [0.03, 1e-7])
def test_the_tolerance_is_met_and_rows_are_independent(tolerance):
    template, angles = zz_job(14, rows=3, reps=12, data_map="product", bandwidth=0.3)
    paulis, backend = one_qubit_paulis(14), get_backend("local:approximate", tolerance=tolerance, row_seconds=100)
    values, errors = backend.expectations_with_errors(template, angles, paulis)
    assert errors.max() <= tolerance
    assert (abs(values - DENSE.expectations(template, angles, paulis)) <= errors).all()
    np.testing.assert_allclose(backend.expectations(template, angles[2:], paulis), values[2:], atol=1e-9)


def test_a_gate_with_many_controls_is_left_to_matrix_product_states():
    template, angles = random_job(
        Circuit(30, [*(gate("ry", q, angle=2.9) for q in range(29)), gate("mcx", *range(30))]), 1
    )
    found = get_backend("local:approximate").expectations(template, angles, (Pauli.parse("Z29"),))
    np.testing.assert_allclose(found, [[1 - 2 * math.sin(1.45) ** 58]], atol=1e-9)


def test_circuits_with_nothing_to_approximate():
    for circuit, value in (Circuit(1), 1), (Circuit(1).add("rx", 0, angle=1), math.cos(1)), (Circuit(3).add("h", 0), 0):
        assert qkern.expectations(circuit, ["Z0"], backend="local:approximate").values[0] == pytest.approx([value])


def test_local_approximates_only_on_request_and_only_where_it_must():
    template, angles = zz_job(100, reps=8, entanglement=grid(10), data_map="product", bandwidth=0.1)
    paulis = one_qubit_paulis(100)[150:165]
    assert get_backend("local").cost(Task("expectations", template, 1, paulis=paulis)) == math.inf
    tolerant = get_backend("local", tolerance=0.01, row_seconds=100)
    _, errors = tolerant.expectations_with_errors(template, angles, paulis)
    assert 1e-6 < errors.max() <= 0.01
    assert not np.any(tolerant.expectations_with_errors(*zz_job(100, entanglement=grid(10)), paulis)[1])


@pytest.mark.parametrize("edges", [line(36), grid(6)], ids=["line", "grid"])
def test_work_ends_on_time_with_progress_and_a_wide_error(edges, monkeypatch):
    """The clock here moves a millisecond each time that it is read, as if the machine were very slow."""
    ticks, reports = itertools.count(), []
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 1000)
    backend = get_backend("local", tolerance=0.01, row_seconds=0.2)
    features, X = QuantumFeatures(ZZMap(reps=24, entanglement=edges), backend=backend), np.full((2, 36), 0.7)
    warns = pytest.warns(ApproximationWarning, match="miss tolerance=0.01.*cannot tell.*row_seconds=2")
    with warns, watch_progress(lambda task, done, total: reports.append(done / total)):
        found = features.fit(X).estimate(X * [[1], [0.9]])
    assert time.monotonic() <= 1.5 * 2 * 0.2
    assert found.errors.max() > 0.25
    assert len(set(reports)) > 20
    assert max(reports[:-1]) < reports[-1] == 1
    with pytest.raises(BackendError, match=r"miss tolerance=0.01.*estimate\(\)"):
        features.transform(X)


@may_miss
@pytest.mark.parametrize("slow", [(race, "methods_for"), (LocalSimulator, "_offers")], ids=["analysis", "engines"])
def test_the_analysis_and_the_choice_of_methods_count_against_the_time(slow, monkeypatch):
    """Only the analysis, the forecasts and the checks move the clock here."""
    now, analyse, forecast = [0.0], getattr(*slow), race.Race._next

    def taking(seconds, function):
        return lambda *arguments: now.append(now.pop() + seconds) or function(*arguments)

    monkeypatch.setattr(time, "monotonic", taking(0.001, lambda: now[0]))
    monkeypatch.setattr(*slow, taking(0.45, analyse))
    monkeypatch.setattr(race.Race, "_next", taking(0.05, forecast))
    backend = get_backend("local", tolerance=0.01, row_seconds=1)
    backend.expectations_with_errors(*zz_job(36, reps=24, entanglement=grid(6)), one_qubit_paulis(36))
    assert 0.6 < now[0] < 1.1


@may_miss
@pytest.mark.skipif(not EXPERIMENT.exists(), reason="needs the published values of the kicked Ising experiment")
def test_the_kicked_ising_experiment():
    data = json.loads(EXPERIMENT.read_text())
    step = [gate("rx", q, angle=Feature(0)) for q in range(127)]
    step = Circuit(127, step + [gate("rzz", *edge, angle=-math.pi / 2) for edge in data["edges"]])
    thetas, backend = np.array(data["theta"])[:, None], get_backend("local:approximate", row_seconds=100)
    heavy = [data["steps_5"][name] for name in ("weight10", "weight17")]
    found = qkern.expectations(step.repeat(5), [case["observable"] for case in heavy], thetas, backend=backend)
    assert abs(found.values.T - [case["values"] for case in heavy]).max() < 0.002
    found = qkern.expectations(step.repeat(20), ["Z62"], thetas[2:3], backend=backend)
    assert found.values[0, 0] == pytest.approx(data["z62_steps_20"][2], abs=0.01)


@pytest.mark.parametrize("option", ["tolerance", "row_seconds"])
@pytest.mark.parametrize("value", [0, -1, math.inf, "0.1", math.nan])
def test_a_bad_option_is_refused_at_once(option, value):
    with pytest.raises(ValueError, match=f"{option} must be"):
        get_backend("local", **{option: value})
