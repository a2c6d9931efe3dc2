import math
from itertools import product

import numpy as np
import pytest

from qkern import get_backend
from qkern.algorithms import (
    ShorLogarithm,
    adder,
    amplify,
    controlled_shift,
    count_queries,
    from_bits,
    grover_search,
    increment_adder,
    iterations_and_phase,
    load_bits,
    marking_oracle,
    modular_adder,
    sign_oracle,
    string_matching,
    to_bits,
)
from qkern.ir import Circuit, Feature, gate, lower
from qkern.testing import simulate


def classically(circuit, bits):
    """What a circuit of X and swap gates does to rows of bits; missing columns start at 0."""
    bits = np.pad(bits, [(0, 0), (0, circuit.num_qubits - bits.shape[1])]).astype(bool)
    for each in circuit.gates():
        rows, targets = np.flatnonzero(bits[:, each.controls].all(axis=1))[:, None], list(each.targets)
        bits[rows, targets] = {"x": ~bits[rows, targets], "swap": bits[rows, targets[::-1]]}[each.name]
    return bits.astype(int)


def sums(circuit, width, bound):
    i, j = np.array(list(product(range(bound), repeat=2))).T
    bits = classically(circuit, np.hstack([to_bits(i, width), to_bits(j, width)]))
    assert (from_bits(bits[:, width:]) == j).all()  # the addend is kept and the work qubits are clean
    return i + j, from_bits(bits[:, :width])


def depth(circuit):
    level = np.zeros(circuit.num_qubits, dtype=int)
    for each in circuit.gates():
        level[list(each.qubits)] = level[list(each.qubits)].max() + 1
    return level.max()


def chances(circuit, width):
    return (abs(simulate(circuit)) ** 2).reshape(-1, 1 << width).sum(axis=0)


@pytest.mark.parametrize("build", [adder, increment_adder])
@pytest.mark.parametrize("width", range(1, 6))
def test_adders(build, width):
    expected, found = sums(build(width), width, 1 << width)
    assert (found == expected % (1 << width)).all()


@pytest.mark.parametrize(("width", "modulus"), [(1, 2), (2, 3), (3, 5), (3, 8), (4, 3), (4, 13)])
def test_modular_adder(width, modulus):
    expected, found = sums(modular_adder(width, modulus), width, modulus)
    assert (found == expected % modulus).all()


def test_the_ripple_adder_is_cheaper_on_a_device():
    from qkern.compile import decompose

    native = frozenset({"rz", "sx", "x", "cx"})
    ripple, paper = (decompose(build(6), native).count_entangling() for build in (adder, increment_adder))
    assert ripple < paper / 2


@pytest.mark.parametrize("size", [2, 3, 4, 8, 16, 37, 256])
def test_search_is_exact(size):
    table = np.eye(size, dtype=int)[size * 2 // 3]
    assert abs(simulate(grover_search(table))[size * 2 // 3]) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize(("size", "chance", "queries"), [(4, 1, 1), (8, 0.9453, 2), (16, 0.9613, 3)])
def test_plain_search_misses_as_known(size, chance, queries):
    circuit = grover_search(lambda k: k == 3, size, exact=False)
    assert abs(simulate(circuit)[3]) ** 2 == pytest.approx(chance, abs=1e-4)
    assert count_queries(circuit) == count_queries(circuit.inverse()) == queries


def test_four_elements_need_two_cz_gates_and_no_more():
    circuit = grover_search([0, 1, 0, 0])
    assert circuit.count_entangling() == circuit.gate_counts()["cz"] == 2


def test_a_large_search_is_a_few_objects():
    circuit = grover_search(marking_oracle([[1] * 40], 40), exact=False)
    assert count_queries(circuit) == math.floor(math.pi / 4 * 2**20)


@pytest.mark.parametrize("width", [2, 3, 5])
def test_a_sign_oracle_is_searched_exactly_with_no_extra_queries(width):
    answer = Circuit(width + 1, [gate("x", 0), gate("mcx", *range(width + 1)), gate("x", 0)])
    circuit = grover_search(sign_oracle(answer), 1 << width)
    assert abs(simulate(circuit)[(1 << width) - 2]) == pytest.approx(1, abs=1e-12)
    assert count_queries(circuit) == iterations_and_phase(2**-width)[0]


def test_several_marked_elements_share_the_amplitude():
    found = chances(grover_search(lambda k: k % 11 == 2, 32, num_marked=3), 5)
    np.testing.assert_allclose(found[[2, 13, 24]], 1 / 3)


@pytest.mark.parametrize("probability", [0.01, 0.3, 0.5, 0.9, 1.0])
def test_amplification_of_any_state(probability):
    prepare = Circuit(2).add("ry", 0, angle=2 * math.asin(math.sqrt(probability))).add("ch", 0, 1)
    for oracle in Circuit(2).add("z", 0), lambda phase: Circuit(2).add("p", 0, angle=phase):
        np.testing.assert_allclose(abs(simulate(amplify(prepare, oracle, probability))[[1, 3]]) ** 2, 0.5)


@pytest.mark.parametrize(("shape", "symbol_width"), [((8,), 1), ((11,), 2), ((40,), 1), ((3, 4), 2)])
def test_controlled_shift(shape, symbol_width):
    text = np.random.default_rng(0).integers(2, size=(*shape, symbol_width))
    widths = [(length - 1).bit_length() for length in shape]
    shifts = list(product(*(range(1 << width) for width in widths)))
    index = np.hstack([to_bits(column, width) for column, width in zip(np.transpose(shifts), widths, strict=True)])
    rolled = [np.roll(text, np.negative(shift), range(len(shape))).ravel() for shift in shifts]
    bits = classically(controlled_shift(shape, symbol_width), np.hstack([index, [text.ravel()] * len(index)]))
    used = sum(widths) + text.size
    assert (bits[:, :used] == np.hstack([index, rolled])).all()
    assert not bits[:, used:].any()


def test_the_shift_has_polylogarithmic_depth():
    for width in 4, 6, 8:
        assert depth(controlled_shift(1 << width)) <= width * (2 * width + 8)


def test_string_matching_finds_a_wrapped_match_only_if_asked():
    text = [1, 0, 0, 0, 1]
    assert chances(string_matching([1, 1], 5, wrap=True).bind(text), 3)[4] == pytest.approx(1)
    np.testing.assert_allclose(chances(string_matching([1, 1], 5).bind(text), 3), 1 / 8)


def test_symbolic_bits_load_like_fixed_ones():
    circuit = Circuit(3, load_bits([Feature(0), 1, Feature(1)], range(3)))
    assert abs(simulate(circuit.bind([0, 1]))[0b110]) == pytest.approx(1)


def test_shors_outcomes_lie_on_the_line_of_the_logarithm():
    """Modulo 5 the order is 4, so both phases are read exactly: k / 4 and k s / 4 for a uniform k."""
    shor = ShorLogarithm.of(5, 2)
    template, table = lower(shor.circuit())
    angles = table.evaluate(shor.features([3]).astype(float))
    counts = get_backend("local:sparse").sample((template, tuple(range(template.num_qubits))), angles, 10**8, 0)
    counts = counts.marginal(shor.measured).merged()
    assert sorted(from_bits(counts.bits.reshape(-1, 2, 5)).tolist()) == [[8 * k, 8 * (3 * k % 4)] for k in range(4)]
    np.testing.assert_allclose(counts.tally / 10**8, 0.25, atol=1e-3)
    assert sorted(map(shor.candidates, counts.bits)) == [[], [1, 3], [3], [3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grover_search(lambda k: k == 1), "give size=N"),
        (lambda: grover_search([0, 2, 0]), "zeros and ones"),
        (lambda: grover_search([0, 1], num_marked=3), "num_marked must be from 1 to 2"),
        (lambda: grover_search(Circuit(2), size=8), "oracle has 2 qubits"),
        (lambda: iterations_and_phase(0), "above 0"),
        (lambda: modular_adder(2, 5), "from 1 to 4"),
        (lambda: string_matching([1, 0, 1], 2), "does not fit"),
        (lambda: string_matching([1], 100_000), "the limit is 16,384 symbols"),
        (lambda: string_matching([2], 4), "from 0 to 1"),
        (lambda: ShorLogarithm.of(15), "prime number"),
        (lambda: ShorLogarithm.of(7, 2), "2 does not generate all of 1 to 6 modulo 7; 3 does"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
