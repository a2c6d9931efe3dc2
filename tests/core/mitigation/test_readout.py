"""The signs that undo bit flips, against inverse confusion matrices and closed forms."""

import numpy as np
import pytest

from qkern.mitigation.readout import calibrated_signs, contrasts, corrected_signs, raw_signs
from qkern.runtime import Region

REGIONS = [Region("a", ((0.02, 0.1), (0.2, 0.05)), 0), Region("b", ((0.0, 0.0), (0.3, 0.1)), 0)]
RAW = np.tile([1.0, -1.0], (3, 1))


@pytest.mark.parametrize("twirled", [False, True])
def test_calibrated_signs_invert_the_confusion_matrix(twirled):
    for region, signs in zip(REGIONS, calibrated_signs(REGIONS, twirled), strict=True):
        for errors, found in zip(region.readout, signs, strict=True):
            false_one, false_zero = [np.mean(errors)] * 2 if twirled else errors
            confusion = [[1 - false_one, false_one], [false_zero, 1 - false_zero]]
            assert confusion @ found == pytest.approx([1, -1])


def test_contrasts():
    assert contrasts(calibrated_signs(REGIONS, False)) == pytest.approx(np.array([[0.88, 0.75], [1, 0.6]]))
    assert raw_signs(REGIONS).tolist() == [[[1, -1]] * 2] * 2


def test_a_dead_bit_is_amplified_five_times_at_most():
    assert calibrated_signs([Region("dead", ((0.5, 0.5),), 0)], False).ravel() == pytest.approx([5, -5])
    found = corrected_signs(2 * RAW[:1], np.array([0.1]), np.empty(0), np.zeros(1))
    assert found.ravel() == pytest.approx([5, -5])


def shrunk(own, shared):
    """The mean signs of three bits and of their pairs, after flips of single bits and a global depolarisation."""
    return shared * np.array(own), shared * np.outer(own, own)[np.triu_indices(3, 1)]


@pytest.mark.parametrize("shared", [1, 0.6])
@pytest.mark.parametrize("scale", [1, 1.25])
def test_flips_of_single_bits_are_told_from_an_error_of_the_whole_state(shared, scale):
    own = np.array([0.9, 0.8, 0.5])
    found = corrected_signs(scale * RAW, *shrunk(scale * own, shared), np.full(3, 1e-6))
    assert found == pytest.approx(RAW / own[:, None])


@pytest.mark.parametrize(("errors_from_zero", "last"), [(4.1, 0.4), (3.9, 1)])
def test_a_bit_is_corrected_only_if_it_is_clear_of_its_noise(errors_from_zero, last):
    noise = np.array([1e-6, 1e-6, (0.5 * 0.4 / errors_from_zero) ** 2])
    assert contrasts(corrected_signs(RAW, *shrunk([0.9, 0.8, 0.4], 0.5), noise)) == pytest.approx([0.9, 0.8, last])


@pytest.mark.parametrize(("pairs", "expected"), [(0.1, [0.8, 0.6, 0.4]), (0.9, [1, 0.75, 0.5]), (0, [0.8, 0.6, 0.4])])
def test_no_bit_is_taken_for_better_than_perfect_or_worse_than_it_reads(pairs, expected):
    found = corrected_signs(RAW, np.array([0.8, 0.6, 0.4]), np.full(3, pairs), np.zeros(3))
    assert contrasts(found) == pytest.approx(expected)
