"""The fit from true values to measured ones, against least squares and closed forms."""

from types import SimpleNamespace

import numpy as np
import pytest

from qkern.mitigation.response import _common_slope, _model_variance, fit_response, raw_shares, variance_at

SIGNS = np.resize([1.0, -1.0], 8)
SPAN = np.linspace(0.1, 0.9, 8)


def fit(true, measured, noise, expected=1.0, offsets=10.0, shots=1000, twirled=True):
    """Takes one column or several. ``noise`` is that of each reference."""
    true, measured, noise, shots = (
        part.reshape(len(true), -1) * 1.0 for part in np.broadcast_arrays(true, measured, noise, shots)
    )
    expected = np.zeros(true.shape[1]) + expected
    line, held_out = fit_response(true, measured, noise * (shots > 0), shots, expected, offsets, twirled)
    return SimpleNamespace(**line._asdict(), held_out=held_out)


def test_each_column_gets_its_own_line_whatever_the_calibration_says():
    found = fit(SPAN[:, None], [0.05, -0.1] + SPAN[:, None] * [0.8, 0.3], 1e-12)
    assert (found.offset, found.slope) == (pytest.approx([0.05, -0.1]), pytest.approx([0.8, 0.3]))
    assert abs(found.held_out).max() < 1e-7


def test_shot_noise_and_the_priors_give_the_variance_of_the_line():
    noise = 0.04
    found = fit(SIGNS, 0.7 * SIGNS, noise, expected=0.7, offsets=0.1)
    model = noise / np.sqrt(2 * 8) / 2
    precision = 8 / (noise + model)
    terms = [1 / (precision + 0.1**-2) + 0.75 * model, 0, 1 / (precision + 0.5**-2), 0.25 * model]
    assert found.variance.ravel() == pytest.approx(terms)
    untwirled = fit(SIGNS, 0.7 * SIGNS, noise, expected=0.7, offsets=0.1, twirled=False)
    assert (untwirled.variance - found.variance).ravel() == pytest.approx([model * (0.5 + 12 / 8), 0, 0, 0])


def test_noisy_references_are_weighed_against_the_priors():
    found = fit(SIGNS, 0.1 + 0.3 * SIGNS, 1.0, expected=0.9, offsets=0.25)
    precision = 8 / (1 + 1 / 8)
    assert found.slope == pytest.approx((0.3 * precision + 0.9 * 4) / (precision + 4))
    assert found.offset == pytest.approx(0.1 * precision / (precision + 16))


def test_a_prediction_is_surest_amid_the_references():
    true = 0.5 + 0.25 * SIGNS
    found = fit(true, 0.7 * true, 1e-8, expected=0.7)
    ends = np.array([0.25, 0.75])
    model = found.variance[3] * (1.5 + ends)  # three quarters of it, at the mean magnitude of 0.5, are constant
    assert variance_at(found.variance, ends) == pytest.approx((1e-8 + model) / 4 + model, 1e-4)


def test_held_out_residuals_are_those_of_a_fit_without_the_reference():
    measured = 0.8 * SPAN + np.random.default_rng(0).normal(0, 1e-3, 8)
    lines = [np.polyfit(np.delete(SPAN, k), np.delete(measured, k), 1) for k in range(8)]
    expected = measured - [np.polyval(line, true) for line, true in zip(lines, SPAN, strict=True)]
    assert fit(SPAN, measured, 1e-6, expected=0.8).held_out.ravel() == pytest.approx(expected, abs=1e-7)


def test_references_count_by_their_shots():
    shots, measured = np.array([3000, 3000, 1000, 1000]), np.array([0.5, -0.5, 0.5004, -0.5004])
    found, model = fit(SIGNS[:4], measured, 1 / shots, expected=0.5, shots=shots), np.sqrt(2 * np.sum(shots**-2.0)) / 16
    weights = 1 / (1 / shots + model)
    assert found.slope == pytest.approx((weights @ abs(measured) + 4 * 0.5) / (weights.sum() + 4), abs=1e-9)


def test_scatter_beyond_shot_noise_is_the_error_of_the_model():
    found = fit(SIGNS, 0.7 * SIGNS + 1e-3 * np.resize([1, 1, -1, -1], 8), 1e-14, expected=0.7)
    unbiased = 1e-6 * 8 / (8 - 2)
    pooled = unbiased * (1 + 1 / 8)
    model = (8 * unbiased + 12 * pooled) / 20
    assert found.variance.ravel() == pytest.approx(model * np.array([1 / 8 + 0.75, 0, 1 / 8, 0.25]), 1e-4)


def test_a_column_without_references_takes_the_share_of_its_calibration_that_the_others_show():
    found = fit(SIGNS[:, None], SIGNS[:, None] * [0.4, 0.3, 9], 1e-10, [0.8, 0.6, 0.9], shots=[1000, 1000, 0])
    assert found.slope == pytest.approx([0.4, 0.3, 0.45])
    assert found.variance[2, 2] == pytest.approx(1.5 * 0.02**2, 1e-4)


def test_the_priors_stretch_for_slopes_far_above_one():
    found = fit(SIGNS[:, None], SIGNS[:, None] * [40, 40, 0], 1e-4, shots=[10**6, 10**6, 0])
    assert found.slope == pytest.approx([40] * 3, 1e-5)
    assert found.variance[2, 2] == pytest.approx(1.5 * (40 * 0.02) ** 2, 1e-3)


def test_model_variance_is_shared_between_columns():
    squares, noise = np.tile([8.0, 1.0], (4, 1)), np.ones((4, 2))
    pooled = (28 + np.sqrt(2 * (4 * 16 + 4)) / 2) / 8
    assert _model_variance(squares, noise, noise) == pytest.approx([(28 + 12 * pooled) / 16, 12 * pooled / 16])


def test_the_common_slope_is_as_open_as_the_slopes_differ_beyond_their_errors():
    variance = 0.05**2
    centre, doubt = _common_slope(np.array([0.4, 0.8]), np.full(2, variance), np.ones(2))
    of_mean = (variance + 0.02**2) / 2 / 0.99**8
    assert (centre, doubt) == (pytest.approx([0.6] * 2), pytest.approx([0.2**2 - variance + 0.02**2 + of_mean] * 2))
    centre, doubt = _common_slope(np.array([0.4, 0.8]), np.full(2, 0.3**2), np.array([0.9, 0.7]))
    assert (centre.tolist(), doubt.tolist()) == ([0.9, 0.7], [0.25, 0.25])


@pytest.mark.parametrize(
    ("raw", "corrected", "share"),
    [(0.1, 0, 0), (0, 0.1, 1), (-0.1, 0.3, 0.5), (-0.1, 0.09, 0), (0.1, 0.05, 0), (0.05, 0.1, 1)],
)
def test_raw_values_count_as_far_as_they_beat_corrected_ones(raw, corrected, share):
    found, ratio = raw_shares(np.full((8, 1), raw), np.full((8, 1), corrected), np.array([8]))
    assert found == pytest.approx([share], abs=1e-6)
    assert ratio < 0.6 if share else ratio == pytest.approx(1)


def test_a_column_gets_a_weight_of_its_own_only_if_its_references_are_clear():
    scatter = np.random.default_rng(0).normal(0, 0.01, (8, 12))
    raw, corrected = scatter + 0.02, scatter.copy()
    raw[:, 0], corrected[:, 0] = scatter[:, 0], scatter[:, 0] + 0.005
    assert raw_shares(raw, corrected, np.full(12, 8))[0].max() < 0.15
    corrected[:, 0] += 0.3
    assert raw_shares(raw, corrected, np.full(12, 8))[0][0] > 0.9
