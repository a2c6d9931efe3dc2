"""The fit from true values to measured ones, against least squares and closed forms."""

import numpy as np
import pytest

from qkern.mitigation.response import _common_slope, _model_variance, fit_response

SIGNS = np.resize([1.0, -1.0], 8)
SPAN = np.linspace(0.1, 0.9, 8)


def fit(true, measured, noise, expected=1.0, offsets=10.0, shots=1000):
    """Takes one column or several. ``noise`` is that of each reference."""
    true, measured, noise, shots = (
        part.reshape(len(true), -1) * 1.0 for part in np.broadcast_arrays(true, measured, noise, shots)
    )
    return fit_response(true, measured, noise * (shots > 0), shots, np.zeros(true.shape[1]) + expected, offsets)


def test_each_column_gets_its_own_line_whatever_the_calibration_says():
    found = fit(SPAN[:, None], [0.05, -0.1] + SPAN[:, None] * [0.8, 0.3], 1e-12)
    assert (found.offset, found.slope) == (pytest.approx([0.05, -0.1]), pytest.approx([0.8, 0.3]))
    assert abs(found.held_out).max() < 1e-7


def test_shot_noise_and_the_priors_give_the_variance_of_the_line():
    noise = 0.04
    found = fit(SIGNS, 0.7 * SIGNS, noise, expected=0.7, offsets=0.1)
    model = noise / np.sqrt(2 * 8) / 2
    precision = 8 / (noise + model)
    assert found.variance.ravel() == pytest.approx([1 / (precision + 0.1**-2), 0, 1 / (precision + 0.5**-2)])
    assert found.spread.ravel() == pytest.approx([model / 2, model / 2])


def test_noisy_references_are_weighed_against_the_priors():
    found = fit(SIGNS, 0.1 + 0.3 * SIGNS, 1.0, expected=0.9, offsets=0.25)
    precision = 8 / (1 + 1 / 8)
    assert found.slope == pytest.approx((0.3 * precision + 0.9 * 4) / (precision + 4))
    assert found.offset == pytest.approx(0.1 * precision / (precision + 16))


def test_a_prediction_is_surest_amid_the_references():
    true = 0.5 + 0.25 * SIGNS
    found = fit(true, 0.7 * true, 1e-8, expected=0.7)
    each = 1e-8 + found.spread[0] + found.spread[1] * np.array([0.25, 0.75])
    assert np.polynomial.polynomial.polyval([0.25, 0.75], found.variance.ravel()) == pytest.approx(each / 4, 1e-4)
    assert found.spread[1] == pytest.approx(2 * found.spread[0])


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
    assert found.spread.sum() == pytest.approx(model, 1e-4)
    assert found.variance.ravel() == pytest.approx([model / 8, 0, model / 8], 1e-4)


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
