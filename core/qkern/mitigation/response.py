"""The straight line from true values to measured ones, fitted to references of known value (arXiv 2005.10189).

Each column, which is an observable in one region of the device, has a line of its own. Slopes are drawn towards their
common mean as far as the references leave them open. What the lines do not explain, beyond shot noise, is the error of
this model, and goes into the error bars. Columns may have any number of axes.
"""

from typing import Any, NamedTuple

import numpy as np

from qkern.ir.arrays import Floats

_OPEN_SLOPE = 0.5
"""The prior standard deviation of a slope."""
_LEAST_SLOPE_SPREAD = 0.02
_POOLED_RESIDUALS = 12
"""A column's model error counts the mean of all columns as this many residuals of its own."""
_GROWING_SHARE = 0.25
"""The share of the model's variance that grows with a value's magnitude. The rest is the same for all values."""
_SHARE_SPREAD = 0.1
"""The prior standard deviation between the columns' weights of raw values."""


class Response(NamedTuple):
    """For each column, ``measured = offset + slope * true``."""

    offset: Floats
    slope: Floats
    variance: Floats
    """``[term, column]``: the variance of a prediction, as the factors of 1, ``true``, its square and its magnitude."""


def variance_at(terms: Any, true: Floats | float) -> Floats:
    """The variance that has these four ``terms``, as ``Response.variance`` has."""
    return np.asarray(np.maximum(terms[0] + terms[1] * true + terms[2] * true**2 + terms[3] * abs(true), 0))


def fit_response(
    true: Floats, measured: Floats, noise: Floats, shots: Floats, expected: Floats, offsets: float, twirled: bool
) -> tuple[Response, Floats]:
    """The lines, and each reference's residual from the line that is fitted without it.

    The first four arrays are ``[reference, column]``. ``shots`` is 0 where a reference tells nothing of a column.

    Args:
        noise: The variance of each measured value from shots alone.
        expected: The slopes that the calibration predicts. The references may scale them all alike.
        offsets: The prior standard deviation of an offset.
        twirled: Without twirls, coherent errors remain. Now and then they are far larger than usual, so a few
            references understate them, and all columns get a further share of the mean model variance.
    """
    seen, count = shots > 0, (shots > 0).sum(axis=0)
    # True values may all be zero, as on one qubit of a Bell pair, but measured ones are no smaller than their noise.
    size = max(abs(true[seen]).mean(), np.sqrt(noise[seen].mean()), 1e-9) if seen.any() else 1.0
    shape = seen * (1 - _GROWING_SHARE + _GROWING_SHARE * abs(true) / size)
    # Weights must not follow each value's own noise, which is lower where chance has made the value extreme.
    typical = (noise * shots).sum(axis=0) / np.maximum(count, 1) / np.maximum(shots, 1)
    # Correcting many bits one by one overshoots where their errors are correlated, so slopes may be far above 1.
    scale = max(1.0, float(np.sum(shots * true * measured) / (np.sum(shots * true**2) + 1)))
    centre, doubt, model = scale * expected, 0 * expected + (scale * _OPEN_SLOPE) ** 2, 0 * expected
    design, prior = np.stack([np.ones(true.shape), true], axis=-1), np.zeros((*expected.shape, 2, 2))
    for step in range(3):
        weights = seen / np.maximum(typical + model, 1e-18)
        prior[..., 0, 0], prior[..., 1, 1] = offsets**-2, 1 / doubt
        inverse = np.linalg.inv(_moments(weights, design) + prior)
        sums = np.einsum("r...,r...i->...i", weights * measured, design) + prior[..., 1] * centre[..., None]
        offset, slope = np.einsum("...ij,...j->i...", inverse, sums)
        leverage = np.minimum(weights * np.einsum("r...i,...ij,r...j->r...", design, inverse, design), 0.95)
        residual = seen * (measured - offset - slope * true)
        model = _model_variance(residual**2 / (1 - leverage), noise, shape)
        covariance = inverse @ (_moments(weights**2 * (noise + model * shape), design) + prior) @ inverse
        if not step and expected.size > 1:
            centre, doubt = _common_slope(slope / scale, covariance[..., 1, 1] / scale**2, expected)
            centre, doubt = scale * centre, scale**2 * doubt
    coherent = (not twirled) * model.mean() * (0.5 + 12 / len(true))
    constant = covariance[..., 0, 0] + model * (1 - _GROWING_SHARE) + coherent
    variance = np.array([constant, 2 * covariance[..., 0, 1], covariance[..., 1, 1], model * _GROWING_SHARE / size])
    return Response(offset, slope, variance), residual / (1 - leverage)


def raw_shares(raw: Floats, corrected: Floats, count: Floats) -> tuple[Floats, Floats]:
    """Choose between raw and corrected values by the errors that each leaves in held-out references.

    Returns each column's weight of the raw values in a blend of the two, and that blend's RMS error as a share of the
    corrected one. A column has only ``count`` references, so its weight is drawn towards that of all columns.
    """
    least = np.minimum((raw**2).sum(axis=0), (corrected**2).sum(axis=0))
    variance = (least + least.sum() / max(count.sum(), 1)) / (count + 1) + 1e-18
    harm, change = (((corrected - raw) * other).sum(axis=0) / variance for other in (corrected, corrected - raw))
    common = np.clip(harm.sum() / (change.sum() + 1e-9), 0, 1)
    best = (harm + common / _SHARE_SPREAD**2) / (change + 1 / _SHARE_SPREAD**2)
    # A line that lacks one of a few references errs more than the whole one, so raw values count only once they win.
    share = np.clip(2 * best - 1, 0, 1)
    left, before = ((errors**2).sum(axis=0) + variance for errors in (corrected + share * (raw - corrected), corrected))
    return share, np.sqrt(np.minimum(left / before, 1))


def _moments(weights: Floats, design: Floats) -> Floats:
    return np.asarray(np.einsum("r...,r...i,r...j->...ij", weights, design, design))


def _model_variance(squares: Floats, noise: Floats, shape: Floats) -> Floats:
    """For each column, the part of its squared residuals that shots do not explain."""
    excess, amount = (squares - noise).sum(axis=0), shape.sum(axis=0)
    # Half the standard error of the estimate is added, as a few residuals may all be small by chance.
    doubt = np.sqrt(2 * np.sum(np.maximum(noise, squares / 2) ** 2))
    pooled = (max(excess.sum(), 0) + 0.5 * doubt) / max(amount.sum(), 1)
    return np.asarray(np.maximum((excess + _POOLED_RESIDUALS * pooled) / (amount + _POOLED_RESIDUALS), pooled / 2))


def _common_slope(slope: Floats, variance: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """The prior mean and variance of each slope, from those that the references determine (empirical Bayes)."""
    informed = np.maximum(1 - variance / _OPEN_SLOPE**2, 0) ** 8 / (variance + _LEAST_SLOPE_SPREAD**2)
    if informed.sum() * _OPEN_SLOPE**2 < 1:
        return expected, np.full(expected.shape, _OPEN_SLOPE**2)
    centre = expected * np.average(slope, weights=informed) / np.average(expected, weights=informed)
    scatter = np.average((slope - centre) ** 2 - variance, weights=informed)
    return centre, np.full(expected.shape, max(scatter, 0) + _LEAST_SLOPE_SPREAD**2 + 1 / informed.sum())
