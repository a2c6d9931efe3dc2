"""Zero-noise extrapolation of values that were measured at several noise scales (arXiv 1612.02058).

Under twirled noise, a value is a sum over Pauli paths, each of which decays exponentially with the noise scale at a
rate of its own. If the paths have random signs, the value is a Gaussian process in the scale, and its covariance at
scales ``s`` and ``t`` is the mean of ``exp(-(s + t) rate)``. The distribution of rates is inferred from all the values
of a call together, and each value is then predicted at scale 0 (Gaussian-process regression). With many shots this is
close to a polynomial through the value's own points. With few, it is close to one factor that all values share.
"""

from collections.abc import Sequence

import numpy as np

from qkern.ir.arrays import Floats
from qkern.mitigation.estimate import Estimate
from qkern.mitigation.pooling import Normalised, Range
from qkern.numerics.threads import slices

_MEANS, _DEVIATIONS = 0.1 * np.sinh(np.linspace(-1.5, 3.6, 52)), np.geomspace(0.01, 0.8, 12)
"""The distributions of rates that are tried, as they are seen at scale 1. Each is a shifted Poisson distribution."""
_BACKGROUNDS = np.array([0.005, 0.03])
"""Noise also adds a part that is unrelated to the value, as where faults give an overlap's zeros by chance. These are
its sizes at scale 1, as shares of the RMS value."""
_MOST_INDEPENDENT_VALUES = 60
"""The model is approximate, so more values than this do not make its parameters any surer."""
_DOUBTED_STEP = 0.08
"""The share of its change by which an extrapolated value is taken to be in doubt, whatever the model says."""
_FOLDING_ERROR, _MEASURED_SCALE_ERROR = 0.03, 0.35
"""How far the noise that a value sees is from a scale that folding made as planned, and from one that it did not."""
_HEAVY_LOSS = 0.35
"""Beyond this rate, the model's own variance grows enough to cover the fastest paths."""
_HIDING_NOISE = 0.04
"""A variance at the last scale of this share of the mean squared value hides the fastest paths altogether."""
_BLOCK = 1 << 16


def extrapolated(
    corrected: Estimate, points: Sequence[tuple[int, Normalised]], limits: Range, excess_loss: float, unseen: Floats
) -> Estimate:
    """The estimate from each scale's values, whose error bars include the errors that are ``unseen`` at any scale.

    Values that did not run at every scale, with references of one kind, stay as references ``corrected`` them.
    """
    scales, position = np.unique([scale for scale, _ in points], return_inverse=True)
    averaging = np.eye(len(scales))[position] / np.bincount(position)
    tables = np.stack([point for _, point in points], axis=-1)
    if not (scaled := np.ptp(tables[-1], axis=-1) < 0.01).any():
        return corrected
    values, variances, gain_variances, signals, _ = tables[:, scaled]
    found, variance = extrapolate(
        scales.astype(float),
        values @ averaging / limits.top,
        variances @ averaging**2 / limits.top**2,
        gain_variances @ averaging**2,
        np.median(-np.log(signals) @ averaging, axis=0),
        excess_loss,
    )
    result, errors = corrected.values.copy(), corrected.errors.copy()
    result[scaled] = np.clip(limits.floor + limits.top * found, limits.lowest, 1)
    errors[scaled] = np.minimum(np.hypot(limits.top * np.sqrt(variance), unseen[scaled]), 1)
    return Estimate(result, errors, corrected.shots)


def extrapolate(
    scales: Floats, values: Floats, variances: Floats, gain_variances: Floats, losses: Floats, excess_loss: float = 1.0
) -> tuple[Floats, Floats]:
    """The values at scale 0 and their variances, from ``[value, scale]`` arrays whose first scale is 1.

    Args:
        values: Divided by what references of the largest possible value give at the same scale.
        variances: Those of the values, from shots and twirls.
        gain_variances: The relative variance of that division, which many values share.
        losses: For each scale, minus the logarithm of the share of their signal that the references keep.
        excess_loss: As in ``Reader``.
    """
    planned_span = scales[-1] - 1
    scales, loss, distrust = _checked_scales(scales, losses, np.median(gain_variances, axis=0))
    total, rate, first = variances.sum(axis=1), loss * excess_loss, values[:, 0]
    weights = 1 / (1 + total / (4 * np.median(total))) ** 2
    weights /= weights.sum()
    # Any factor that is 1 at scale 0 leaves the limit as it is. This one evens out the rates.
    factors = np.exp(np.outer(_rates_by_size(values, weights, scales[-1] - 1, rate), scales))
    values, variances = values * factors, (variances + gain_variances * values**2) * factors**2
    moments, noise = (values.T * weights) @ values, weights @ variances
    power = max(moments[0, 0] - noise[0], noise[0])
    paths, background = _covariances(scales, moments / power, noise / power, float(weights @ weights), rate, distrust)

    found, variance = np.empty((2, len(values)))
    for block in slices(len(values), _BLOCK):
        # A large value has large paths, so its own size counts beside that of the others.
        size = 0.75 + 0.25 * values[block, :1, None] ** 2 / (power + noise[0])
        prior, errors = power * (size * paths + background), variances[block, :, None] * np.eye(len(scales))
        factors = np.linalg.solve(prior[:, 1:, 1:] + errors, prior[:, 1:, :1])[..., 0]
        found[block] = (factors * values[block]).sum(axis=1)
        variance[block] = prior[:, 0, 0] - (factors * prior[:, 0, 1:]).sum(axis=1)
    # The less the noise grew, the more of the rate is unseen.
    unseen = 0.7 * rate * max(1 - np.ptp(scales) / planned_span, 0) ** 2
    doubt = (_DOUBTED_STEP * (found - first)) ** 2 + unseen**2 * (found**2 + power)
    # Where much is lost, some paths decay far faster than the model's, and shot noise hides them.
    hidden = 0.5 * min(rate, _HEAVY_LOSS) ** 3 * min(noise[-1] / _HIDING_NOISE, power)
    return found, np.maximum(variance, 0) + doubt + hidden


def _checked_scales(planned: Floats, losses: Floats, variances: Floats) -> tuple[Floats, float, float]:
    """The noise scales, the references' loss at scale 1, and the distrust of the ``planned`` scales, from 0 to 1.

    The references at the second scale are held out, and predicted from the others. That fails if the noise drifted
    between the scales' jobs. It can also be that folding added little to their loss. As far as either is so, the
    scales are taken from the references' losses instead. Those are rough, so each value's own trend then counts for
    less, and the result moves towards the correction by references alone.
    """
    rate, middle = (losses[-1] - losses[0]) / (planned[-1] - 1), (planned[1] - 1) / (planned[-1] - 1)
    unit = max(losses[0], rate / 2, 1e-3)
    miss = abs(losses[1] - losses[0] - rate * (planned[1] - 1))
    miss -= 2 * np.sqrt(variances[[0, 1, -1]] @ np.array([1 - middle, 1, middle]) ** 2)
    most_rate = rate + 2 * np.sqrt(variances[0] + variances[-1]) / (planned[-1] - 1)
    # A sum of exponentials is slightly curved, so a miss of a twentieth of the loss is no sign of drift.
    distrust = float(np.clip(max(5 * (miss / unit - 0.05), 1 - 5 * most_rate / unit), 0, 1))
    measured = np.clip(1 + (losses - losses[0]) / unit, 0.25, 2 * planned)
    return planned + distrust * (measured - planned), max(rate + distrust * (unit - rate), 0), distrust


def _rates_by_size(values: Floats, weights: Floats, span: float, rate: float) -> Floats:
    """How much faster than usual each value decays, judged by its size and by the ``span`` from first to last scale.

    A value near 1 comes from short paths, as the references' values do, and a small one from long paths. So rates fall
    along a line in the squared value. Its slope is fitted by ridge regression, with half of ``rate`` as the prior.
    """
    first, last, size = values[:, 0], values[:, -1], np.minimum(values[:, 0] ** 2, 1)
    smallness = rate * (np.average(size, weights=weights * size + 1e-18) - size)
    ratio = max(float(weights @ (first * last) / (weights @ first**2 + 1e-18)), 0.1)
    residual, effect = last - ratio * first, -span * ratio * first * smallness
    precision = weights * min(1 / float(weights @ weights), _MOST_INDEPENDENT_VALUES) / (weights @ residual**2 + 1e-12)
    slope = (precision @ (effect * residual) + 0.5 / 0.5**2) / (precision @ effect**2 + 1 / 0.5**2)
    return np.asarray(np.clip(slope * smallness, -1, 1))


def _covariances(
    scales: Floats, moments: Floats, noise: Floats, concentration: float, rate: float, distrust: float
) -> tuple[Floats, Floats]:
    """The covariances of the paths and of the background at 0 and at ``scales``, averaged over the posterior.

    ``moments`` and ``noise`` are means over the values, and ``concentration`` is 1 over their effective number.
    """
    mean, deviation, background = (axis.reshape(-1, 1, 1) for axis in np.meshgrid(_MEANS, _DEVIATIONS, _BACKGROUNDS))
    points, scale_error = np.append(0, scales), distrust * _MEASURED_SCALE_ERROR
    sums, products = points[:, None] + points - 2, points[:, None] * points
    paths = np.exp(np.minimum(np.expm1(-sums * deviation) + sums * (deviation - mean), 15))
    mismatch = ((_FOLDING_ERROR + scale_error) * deviation) ** 2 + (scale_error * mean) ** 2 + (0.005 * rate) ** 2
    paths *= 1 + np.eye(len(points)) * mismatch
    added = background**2 * (products + (products / 4) ** 2) * np.exp(-sums * np.maximum(mean, 0))
    measured = (paths + added)[:, 1:, 1:] + np.diag(noise)
    misfit = (np.linalg.inv(measured) * moments).sum(axis=(1, 2)) + np.linalg.slogdet(measured)[1]
    # The mean rate is expected to be of about the size of ``rate``, and the rates to differ by about half of that.
    prior = (mean / (0.1 + rate)) ** 2 + (np.log(deviation / (abs(mean) / 4 + 0.4 * rate + 0.01)) / 0.7) ** 2
    cost = misfit / (concentration + 1 / _MOST_INDEPENDENT_VALUES) + prior.ravel()
    posterior = np.exp((cost.min() - cost) / 2)
    return np.average(paths, 0, posterior), np.average(added, 0, posterior)
