"""Folding against unitaries, and extrapolation against closed forms and a real device's data."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from qkern import Circuit
from qkern.backend import Target
from qkern.compile import two_qubit_depth
from qkern.ir import gate
from qkern.ir.unitary import matrix_of
from qkern.mitigation.extrapolation import extrapolate
from qkern.mitigation.methods import METHODS

EAGLE = Path(__file__).parents[4] / "shared" / "experiments" / "kicked_ising.json"
SCALES = np.array([1.0, 2.0, 3.0])
LOSSES = 0.2 * SCALES


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_folding_keeps_the_unitary_and_the_two_halves_together_double_every_gate():
    circuit = Circuit(3)
    for step in range(7):
        circuit = circuit.add("ry", step % 3, angle=0.3).add("rzz", 0, 1, angle=0.1 + step)
        circuit = circuit.add("rxx", 1, 2, angle=0.2 + step)
    folded = [list(scale.fold(circuit, Target()).gates()) for scale in METHODS["auto"].scales]
    for gates in folded:
        assert matrix_of(gates, range(3)) == pytest.approx(matrix_of(circuit.gates(), range(3)))
    first, second, thrice = (Counter(abs(g.angle) for g in gates if g.is_entangling) for gates in folded)
    assert (set((first + second).values()), set(thrice.values()), len(thrice)) == ({4}, {3}, 14)
    assert first.total() == second.total()


def test_each_half_doubles_the_depth_and_so_the_time_in_which_qubits_decay():
    pairs = [(q, q + 1) for _ in range(8) for first in (0, 1) for q in range(first, 9, 2)]
    brickwork = Circuit(10, [gate("cz", *pair) for pair in pairs])
    assert [two_qubit_depth(scale.fold(brickwork, Target())) for scale in METHODS["auto"].scales] == [32, 32, 48]


def sums_of_paths(rates, noise, count=400):
    """Values that are sums of paths with random signs, measured with this standard deviation."""
    rng = np.random.default_rng(0)
    paths = rng.normal(0, 0.4 / len(rates) ** 0.5, (count, len(rates)))
    measured = paths @ np.exp(-np.outer(rates, SCALES)) + rng.normal(0, noise, (count, 3))
    return paths.sum(axis=1), measured, np.full(measured.shape, noise**2)


@pytest.mark.parametrize(("rates", "most"), [([0.4], 0.004), ([0.1, 0.3, 0.4, 0.7], 0.012)])
def test_exponentials_are_followed_further_than_a_straight_line_can(rates, most):
    true, measured, variances = sums_of_paths(rates, 1e-4)
    found, variance = extrapolate(SCALES, measured, variances, 0 * variances, LOSSES)
    assert rms(found - true) < most < rms(2 * measured[:, 0] - measured[:, 1] - true) / 3
    assert np.mean(abs(found - true) <= 2 * variance**0.5) > 0.9


def test_noisy_values_share_one_factor_and_keep_honest_bars():
    true, measured, variances = sums_of_paths([0.3, 0.5], 0.03)
    found, variance = extrapolate(SCALES, measured, variances, 0 * variances, LOSSES)
    best_factor = measured[:, 0] @ true / (measured[:, 0] @ measured[:, 0])
    assert rms(found - true) < 1.05 * rms(best_factor * measured[:, 0] - true)
    assert rms(variance**0.5) == pytest.approx(rms(found - true), 0.25)


def test_a_few_values_that_are_all_noise_do_not_spoil_the_others():
    true, measured, variances = sums_of_paths([0.3, 0.5], 1e-3)
    measured[:20], variances[:20] = np.random.default_rng(1).normal(0, 5, (20, 3)), 25
    found, variance = extrapolate(SCALES, measured, variances, 0 * variances, LOSSES)
    assert rms((found - true)[20:]) < 0.012
    assert variance[:20].min() > 0.3**2


def test_small_values_may_decay_faster_than_large_ones():
    """The shots are too few for any value to show its own rate."""
    true = np.linspace(0.05, 1, 200)
    measured = true[:, None] * np.exp(-0.5 * np.outer(1 - true**2, SCALES))
    variances = np.broadcast_to(np.array([0.005, 0.1, 0.1]) ** 2, measured.shape)
    noisy = np.random.default_rng(0).normal(measured, variances**0.5)
    best_factor = noisy[:, 0] @ true / (noisy[:, 0] @ noisy[:, 0])
    found = extrapolate(SCALES, noisy, variances, 0 * variances, 0.5 * SCALES)[0]
    assert rms(found - true) < 0.5 * rms(best_factor * noisy[:, 0] - true)


@pytest.mark.parametrize(("actual", "most"), [([1, 1.2, 3], 0.05), ([1, 2.9, 3], 0.05), ([1, 1, 1], 0.15)])
def test_references_show_where_the_noise_was_not_scaled_as_planned(actual, most):
    rng, variances = np.random.default_rng(0), np.full((400, 3), 1e-6)
    paths = rng.normal(0, 0.3, (400, 2))
    true, measured = paths.sum(axis=1), paths @ np.exp(-np.outer([0.2, 0.4], actual)) + rng.normal(0, 1e-3, (400, 3))
    found, variance = extrapolate(SCALES, measured, variances, variances, 0.3 * np.array(actual))
    assert rms(found - true) < most
    assert np.mean(abs(found - true) <= 2 * variance**0.5) > 0.9


@pytest.mark.skipif(not EAGLE.exists(), reason="the published data are kept outside the project")
def test_the_data_of_ibms_eagle_processor():
    """Z on qubit 62 of 127 after 20 steps (Kim et al., Nature 618, 500). The Clifford circuit at 0 is the reference."""
    data = json.loads(EAGLE.read_text())["device_z62_steps_20"]
    scales, raw, true = (np.array(data[name]) for name in ("noise_scales", "raw", "true"))
    variances = np.broadcast_to((0.004 / raw[0]) ** 2, raw.shape)
    found, variance = extrapolate(scales, raw / raw[0], variances, variances, -np.log(raw[0]))
    assert rms(np.clip(found, -1, 1) - true) < 0.047  # one factor leaves 0.12, and the paper 0.044
    assert np.sum(abs(found - true) <= 2 * variance**0.5) >= 9
