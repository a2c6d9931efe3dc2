import math
import warnings

import numpy as np
import pytest

from qkern import get_backend
from qkern.backend import Task
from qkern.feature_maps import ZZMap
from qkern.ir import Circuit, Feature, Pauli, Template, gate, lower, one_qubit_paulis
from qkern_local.approximate import ApproximationWarning
from qkern_local.approximate.methods import PauliPropagation, TruncatedMps
from support.circuits import random_circuit, random_job, reference_states
from support.devices import grid, line
from support.engines import random_paulis, reference_expectations


def zz_job(width, rows=1, **options):
    template, table = lower(ZZMap(**options).circuit(width))
    return template, table.evaluate(np.random.default_rng(width).random((rows, width)))


def heisenberg_job(width, step, steps):
    layer = [gate(name, a, b, angle=step) for a, b in line(width) for name in ("rxx", "ryy", "rzz")]
    return random_job(Circuit(width, [gate("ry", q, angle=Feature(q)) for q in range(width)] + layer * steps), 1)


def kicked_ising_job(side, kick):
    layer = [gate("rx", q, angle=kick) for q in range(side * side)]
    layer += [gate("rzz", *edge, angle=-math.pi / 2) for edge in grid(side)]
    return random_job(Circuit(side * side, layer * 6), 1)


def levels(kind, template, angles, paulis, count):
    """The values and errors after each of some refinements."""
    method, wanted = kind(template, angles, paulis, 1 << 26), np.ones((len(angles), len(paulis)), dtype=bool)
    for _ in range(count):
        method.next_seconds(wanted)
        method.refine(np.arange(len(angles)), wanted, 100)
        yield method.values, method.errors


@pytest.mark.parametrize("seed", range(6))
def test_pauli_propagation_without_truncation_is_exact(seed, monkeypatch):
    monkeypatch.setattr(PauliPropagation, "_FIRST_FLOOR", 1e-15)
    template, angles = random_job(random_circuit(5, 25, seed), 2)
    paulis = random_paulis(5, 10)
    expected = reference_expectations(reference_states(template, angles), paulis)
    # The same circuit across the boundaries of three words.
    places = [31, 32, 63, 64, 69]
    wide = Template(Circuit(70, [template.circuit.on(places)]), template.num_slots)
    moved = tuple(Pauli(tuple(places[q] for q in pauli.qubits), pauli.letters) for pauli in paulis)
    values, errors = next(levels(PauliPropagation, wide, angles, moved, 1))
    np.testing.assert_allclose(values, expected, atol=1e-11)
    assert errors.max() < 1e-10


def coverage_cases(width, side):
    return {
        "deep line": lambda: zz_job(width, reps=24),
        "deep line, small bandwidth": lambda: zz_job(width, reps=24, bandwidth=0.02),
        "deep line, small angles": lambda: zz_job(width, reps=24, data_map="product", bandwidth=0.5),
        "full": lambda: zz_job(width, entanglement="full"),
        "full, nearly symmetric": lambda: zz_job(width, entanglement="full", bandwidth=0.02),
        "full, small angles": lambda: zz_job(width, entanglement="full", data_map="product", bandwidth=0.4),
        "grid": lambda: zz_job(side * side, reps=6, entanglement=grid(side), data_map="product", bandwidth=0.3),
        "many short steps": lambda: heisenberg_job(width, 0.02, 20),
        "few long steps": lambda: heisenberg_job(width, 0.4, 4),
        "kicked Ising": lambda: kicked_ising_job(side, 0.3),
    }


@pytest.mark.parametrize(("width", "side"), [(10, 3), pytest.param(18, 4, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", coverage_cases(0, 0))
@pytest.mark.parametrize("kind", [PauliPropagation, TruncatedMps])
def test_estimates_cover_the_true_errors(kind, case, width, side):
    template, angles = coverage_cases(width, side)[case]()
    paulis = (*one_qubit_paulis(9)[9:18], Pauli.parse("Z3 Z4"), Pauli.parse("X7 Y8"))
    exact = get_backend("local:statevector").expectations(template, angles, paulis)
    for values, errors in levels(kind, template, angles, paulis, 3 if width == 10 else 4):
        assert (abs(values - exact) <= errors + 1e-10).all()


@pytest.mark.parametrize("tolerance", [0.03, 1e-5])
def test_the_tolerance_is_met_and_rows_are_independent(tolerance):
    template, angles = zz_job(14, rows=3, reps=12, data_map="product", bandwidth=0.3)
    paulis, backend = one_qubit_paulis(14), get_backend("local:approximate", tolerance=tolerance)
    values, errors = backend.expectations_with_errors(template, angles, paulis)
    assert errors.max() <= tolerance
    assert (abs(values - get_backend("local:statevector").expectations(template, angles, paulis)) <= errors).all()
    np.testing.assert_allclose(backend.expectations(template, angles[2:], paulis), values[2:], atol=1e-10)


def test_long_strings_of_a_clifford_circuit_are_kept():
    ghz = Circuit(80, [gate("h", 0), *(gate("cx", *edge) for edge in line(80)), gate("rz", 5, angle=Feature(0))])
    paulis = (Pauli(tuple(range(80)), "X" * 80), Pauli.parse("Z0 Z79"))
    values, errors = next(levels(PauliPropagation, lower(ghz)[0], np.array([[0.4]]), paulis, 1))
    np.testing.assert_allclose(values, [[math.cos(0.4), 1]], atol=1e-12)
    assert errors.max() < 1e-9


def test_a_gate_with_many_controls_is_left_to_matrix_product_states():
    template, angles = random_job(
        Circuit(30, [*(gate("ry", q, angle=2.9) for q in range(29)), gate("mcx", *range(30))]), 1
    )
    found = get_backend("local:approximate").expectations(template, angles, (Pauli.parse("Z29"),))
    np.testing.assert_allclose(found, [[1 - 2 * math.sin(1.45) ** 58]], atol=1e-9)


def test_local_approximates_only_on_request_and_only_where_it_must():
    template, angles = zz_job(100, reps=8, entanglement=grid(10), data_map="product", bandwidth=0.1)
    paulis = one_qubit_paulis(100)[150:165]
    assert get_backend("local").cost(Task("expectations", template, 1, paulis=paulis)) == math.inf
    tolerant = get_backend("local", tolerance=0.01)
    _, errors = tolerant.expectations_with_errors(template, angles, paulis)
    assert 1e-6 < errors.max() <= 0.01
    assert not np.any(tolerant.expectations_with_errors(*zz_job(100, entanglement=grid(10)), paulis)[1])


def test_a_missed_tolerance_is_reported_with_honest_errors():
    template, angles = zz_job(16, reps=24)
    paulis, backend = one_qubit_paulis(16), get_backend("local:approximate", tolerance=1e-4, row_seconds=0.05)
    with pytest.warns(ApproximationWarning, match="miss tolerance=0.0001.*row_seconds=0.5"):
        values, errors = backend.expectations_with_errors(template, angles, paulis)
    assert (abs(values - get_backend("local:statevector").expectations(template, angles, paulis)) <= errors).all()


def test_an_estimate_that_assumes_scrambling_says_so():
    template, angles = zz_job(30, entanglement="full")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        get_backend("local:approximate", tolerance=0.6).expectations(template, angles, (Pauli.parse("X3"),))
    assert [str(warning.message)[:30] for warning in caught] == ["The circuit scrambles 1 values"]


@pytest.mark.parametrize("tolerance", [0, -1, 1, "0.1", math.nan])
def test_a_bad_tolerance_is_refused_at_once(tolerance):
    with pytest.raises(ValueError, match="tolerance must be"):
        get_backend("local", tolerance=tolerance)
