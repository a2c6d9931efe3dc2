import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from qkern import QSVC, FidelityKernel, get_backend
from qkern.algorithms import count_queries, marking_oracle, sign_oracle, to_bits
from qkern.datasets import make_indicators, make_pattern_images, make_pattern_texts
from qkern.feature_maps import GroverMap, PatternMap
from qkern.ir import Circuit, gate
from support.circuits import reference_overlaps
from support.intervals import closed_form, runs_of_ones


def assert_kernel(feature_map, X, positions, size, interval):
    expected = closed_form(np.ravel(positions), np.ravel(positions), size, interval)
    np.testing.assert_allclose(FidelityKernel(feature_map)(X), expected, rtol=0, atol=1e-9)


def ancilla_excitation(feature_map, X, width):
    vectors = get_backend("local:sparse").bloch_vectors(*feature_map.angles(feature_map.encode(X)))
    return (1 - vectors[:, width:, 2]).max() / 2


@pytest.mark.parametrize(("size", "interval"), [(2, 1), (4, 1), (4, 2), (5, 2), (8, 4), (12, 4), (16, 2), (64, 32)])
def test_grover_kernel_is_the_closed_form(size, interval):
    assert_kernel(GroverMap(interval), np.eye(size), range(size), size, interval)
    assert ancilla_excitation(GroverMap(interval), np.eye(size), (size - 1).bit_length()) < 1e-12


def test_the_reference_simulator_agrees():
    for feature_map, X in (GroverMap(2), np.eye(4)), (PatternMap("11", 2, wrap=True), runs_of_ones(range(4), 4, 2)):
        found = reference_overlaps(*feature_map.angles(feature_map.encode(X)))
        np.testing.assert_allclose(found, closed_form(range(4), range(4), 4, 2), atol=1e-12)


def test_plain_grover_leaves_the_ancillas_dirty():
    assert ancilla_excitation(GroverMap(2, exact=False), np.eye(8), 3) > 0.01


def test_only_the_oracle_sees_the_sample():
    def reads_data_outside_oracle(circuit):
        own = any(
            getattr(op, "angle", None) is not None and not isinstance(op.angle, float) for op in circuit.operations
        )
        inner = [op.circuit for op in circuit.operations if hasattr(op, "circuit")]
        return not circuit.name.startswith("oracle") and (own or any(map(reads_data_outside_oracle, inner)))

    circuit = GroverMap(128).circuit(1024)
    assert circuit.num_features == 10
    assert not reads_data_outside_oracle(circuit)
    assert (circuit.num_qubits, count_queries(circuit)) == (20, 2 * 25)


def test_the_smallest_map_has_eight_two_qubit_gates():
    counts = GroverMap(2).circuit(4).gate_counts()
    assert GroverMap(2).circuit(4).count_entangling() == counts["cx"] + counts["cz"] == 8


def test_every_form_of_an_indicator():
    positions = [6, 0, 7]
    tables = np.eye(8, dtype=int)[positions]
    oracles = [marking_oracle([to_bits(j, 3).tolist()], 3) for j in positions]
    forms = [tables.astype(bool), tables.tolist(), pd.DataFrame(tables), sparse.csc_matrix(tables), oracles]
    for X in *forms, sparse.coo_array(tables), [sparse.csr_array(row[None]) for row in tables]:
        assert_kernel(GroverMap(4), X, positions, 8, 4)
    answer = sign_oracle(Circuit(4, [gate("mcx", 0, 1, 2, 3)]))
    assert_kernel(GroverMap(4, size=8), [lambda k: k == 6, tables[1], answer], positions, 8, 4)


@pytest.mark.parametrize(
    ("length", "pattern", "alphabet", "interval"),
    [(8, (1, 0, 1), None, 4), (64, "110100", None, 8), (21, "GATC", "ACGT", 8), (13, "né", "aeéns 日", 2)],
)
@pytest.mark.parametrize("wrap", [False, True])
def test_pattern_kernel_is_the_closed_form(length, pattern, alphabet, interval, wrap):
    options = {"alphabet": alphabet, "wrap": wrap, "return_positions": True, "random_state": 0}
    X, _, positions = make_pattern_texts(16, length, pattern, **options)
    feature_map = PatternMap(pattern, interval, wrap=wrap)
    assert_kernel(feature_map, X, positions, length, interval)
    assert ancilla_excitation(feature_map, X, (length - 1).bit_length()) < 1e-12


def test_a_text_on_more_than_a_thousand_qubits():
    feature_map, X = PatternMap("1111", 128), runs_of_ones([1000, 30], 1024, 4)
    assert_kernel(feature_map, X, [1000, 30], 1024, 128)
    assert feature_map.angles(feature_map.encode(X))[0].num_qubits > 1024


def test_every_form_of_a_text():
    bits = runs_of_ones([0, 1, 5], 8, 2)
    strings = ["".join(map(str, row)) for row in bits]
    tables = [pd.Series(strings), pd.DataFrame({"text": strings}), pd.DataFrame(bits), sparse.csr_array(bits)]
    for X in bits, bits.astype(bool), strings, [s.encode() for s in strings], [list(s) for s in strings], *tables:
        for pattern in "11", [1, 1]:
            assert_kernel(PatternMap(pattern, 4), X, [0, 1, 5], 8, 4)


@pytest.mark.parametrize(("shape", "interval"), [((4, 8), (2, 4)), ((5, 6), 2)])
def test_images_multiply_the_kernels_of_their_axes(shape, interval):
    pattern = [[1, 2], [0, 2]]
    X, _, positions = make_pattern_images(12, shape, pattern, wrap=True, return_positions=True, random_state=0)
    axes = zip(positions.T, positions.T, shape, np.broadcast_to(interval, 2), strict=True)
    expected = np.prod([closed_form(*axis) for axis in axes], axis=0)
    np.testing.assert_allclose(FidelityKernel(PatternMap(pattern, interval, wrap=True))(X), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("pattern", "wrap", "texts", "positions"),
    [
        ("AC", False, ["ACCCCCAA", "GGGGGGAC", "TTTTTTTTTACT", "CCCCCCCCCCCCCCAC"], [0, 6, 9, 14]),
        ("AC", True, ["CCCCCCCA", "TACTTTTTT", "CTTTTTTTTTTA"], [7, 1, 11]),
        ("01", False, ["00010000", "31410159"], [2, 4]),
    ],
)
def test_an_entry_does_not_depend_on_the_lengths_or_alphabets_of_other_rows(pattern, wrap, texts, positions):
    cells = [{(start + k) % len(text) for k in range(4)} for text, start in zip(texts, positions, strict=True)]
    expected = np.array([[len(a & b) ** 2 / 16 for b in cells] for a in cells])
    kernel = FidelityKernel(PatternMap(pattern, 4, wrap=wrap))
    np.testing.assert_allclose(kernel(texts), expected, atol=1e-9)
    for row, text in enumerate(texts):
        np.testing.assert_allclose(kernel([text], texts[:1])[0], expected[row, :1], atol=1e-9)


def test_texts_through_an_estimator():
    X, y = make_pattern_texts(120, 32, "GAT", alphabet="ACGT", random_state=0)
    model = QSVC(kernel=FidelityKernel(PatternMap(pattern="GAT", interval=4)), C=100).fit(list(X[:90]), y[:90])
    assert pickle.loads(pickle.dumps(model)).score(list(X[90:]), y[90:]) > 0.9


@pytest.mark.parametrize("shots", [None, 1024])
@pytest.mark.parametrize("draws", [1, pytest.param(12, marks=pytest.mark.slow)])
def test_the_papers_accuracy_through_the_circuit_kernel(shots, draws):
    scores = []
    for seed in range(draws):
        X, y = make_indicators(800, 1024, start=41 * seed + 7, sparse=True, random_state=seed)
        kernel = FidelityKernel(GroverMap(interval=128), shots=shots, random_state=seed)
        scores.append(QSVC(kernel=kernel, C=100).fit(X[:300], y[:300]).score(X[300:], y[300:]))
    assert np.mean(np.array(scores) >= 0.99) >= 2 / 3


ONE_HOT = [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("feature_map", "X", "message"),
    [
        (GroverMap(2), [ONE_HOT, [0, 0, 0, 0]], "row 1 has no marked element"),
        (GroverMap(2), sparse.csr_array([ONE_HOT, ONE_HOT, [1, 0, 0, 1]]), r"row 2 has 2 marked elements \(0, 3\)"),
        (GroverMap(2), [ONE_HOT, [0, 0.5, 0, 0]], "row 1 holds 0.5 in column 1"),
        (GroverMap(2), [[np.nan, 1, 0, 0]], "row 0 holds nan"),
        (GroverMap(2), [ONE_HOT, [0, 1]], "row 1 has 2 elements, but 4"),
        (GroverMap(2), ONE_HOT, "row 0 is not a truth table"),
        (GroverMap(2), [], "no samples"),
        (GroverMap(2), [lambda k: k == 1], "give size=N"),
        (GroverMap(2), [Circuit(2).add("h", 0)], "row 0: the circuit is not an oracle"),
        (GroverMap(2), [Circuit(2).add("z", 0)], "row 0 has 2 marked"),
        (GroverMap(2), [Circuit(3).add("ccx", 0, 1, 2)], "row 0: the circuit is not an oracle.*sign_oracle"),
        (GroverMap(3), np.eye(8), "power of two up to N/2, not 3"),
        (GroverMap(0), np.eye(8), "power of two up to N/2, not 0"),
        (GroverMap(8), np.eye(8), "power of two up to N/2, but it is 8 and row 0 has N = 8"),
        (PatternMap("11", 2), ["0110", "0100"], "row 1: the pattern is absent"),
        (PatternMap("11", 2), ["1001"], "row 0: the pattern is absent.*wrap=True"),
        (
            PatternMap("11", 2),
            ["0110", "0111"],
            r"row 1: the pattern occurs more than once \(2 times, first at 1 and 2",
        ),
        (PatternMap("11", 2, wrap=True), ["1101"], "row 0: the pattern occurs more than once"),
        (PatternMap("11", 4), ["01100000", "0110"], "row 1 has N = 4"),
        (PatternMap("11", 2), [[0, 1, 1, np.nan]], "row 0 has a missing"),
        (PatternMap("11", 2), ["0110", None], "row 1 has a missing"),
        (PatternMap("11", 2), "0110", "list of texts"),
        (PatternMap([[1, 1]], 2), [[0, 1, 1, 0]], "row 0 is 1-dimensional"),
        (PatternMap("", 2), ["0110"], "pattern is empty"),
        (PatternMap(), ["0110"], "give the pattern"),
    ],
)
def test_bad_input_names_the_row_and_the_reason(feature_map, X, message):
    with pytest.raises(ValueError, match=message):
        FidelityKernel(feature_map)(X)


def test_truth_tables_of_different_sizes_are_refused():
    with pytest.raises(ValueError, match="X have 12 elements, but those of Y 16"):
        FidelityKernel(GroverMap(2))(np.eye(12), np.eye(16))
