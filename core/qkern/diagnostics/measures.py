"""Measures that need no targets: concentration, spectrum, geometric difference, wrap-around and simulation time."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh
from sklearn.base import clone

from qkern.diagnostics.subject import scalable_map
from qkern.feature_maps.base import FeatureMap
from qkern.ir import GATES, Feature
from qkern.ir.arrays import Floats
from qkern.ir.expr import leaves
from qkern.kernels.base import Kernel, take
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.projected import ProjectedKernel
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.kernel_setup import quantum_parts

_RIDGE = 0.01
_SIGNAL_TO_NOISE, _LEAST_SIGNAL_TO_NOISE = 10, 3
_SAMPLED_ROWS = 16
_ROUND_OFF = 1e-14
# At nine tenths of a period, the ends of a range already have a fidelity of 0.9.
_WRAPS = 0.9
_PROBED_FEATURES, _PROBED_VALUES = 8, 40


@dataclass(frozen=True)
class Concentration:
    """How far the entries of a typical row differ, beside the noise of measuring them."""

    mean: float
    spread: float
    """The median over the rows of the standard deviation of a row's entries, the diagonal aside."""
    shots: int | None = None
    shot_noise: float | None = None
    shots_needed: int | None = None
    """The shots per circuit that bring the noise down to a tenth of the spread; ``None`` if no number would."""
    concentrated: bool = False
    """Whether the noise at ``shots`` is more than a third of the spread."""


@dataclass(frozen=True)
class Spectrum:
    """The eigenvalues of a Gram matrix as shares of its trace, largest first."""

    eigenvalues: list[float]
    effective_rank: float
    """The exponential of their entropy: 1 if all samples look alike, the number of rows if none do."""


@dataclass(frozen=True)
class Simulation:
    """The estimated time of an exact simulation of the diagnosed rows, or ``None`` if no engine can do it."""

    qubits: int
    seconds: float | None


@dataclass(frozen=True)
class WrapAround:
    """The features that wrap, and the most periods that any gate's angle spans over the data."""

    wraps: bool
    features: list[str]
    periods: float | None


def simulation(kernel: Kernel, samples: Any) -> Simulation | None:
    """What it takes to simulate an exact kernel's Gram matrix on this machine, if it runs circuits."""
    if not (parts := quantum_parts(kernel)):
        return None
    seconds = [part.plan(samples).classical_seconds for part in parts]
    total = None if None in seconds else sum(filter(None, seconds))
    return Simulation(max(num_qubits(part, samples) for part in parts), total)


def concentration(gram: Floats, shots: int | None = None, variances: Floats | float = 0.0) -> Concentration:
    """``variances`` are those of one shot, for each entry or for all. A classical kernel has no ``shots``."""
    entries = _off_diagonal(gram)
    mean, spread = float(entries.mean()), float(np.median(entries.std(axis=1)))
    if shots is None:
        return Concentration(mean, spread)
    variance = float(np.median(_off_diagonal(np.broadcast_to(variances, gram.shape)).mean(axis=1)))
    resolvable = spread > _ROUND_OFF * mean and spread > 1e-100
    needed = max(1, math.ceil(variance * (_SIGNAL_TO_NOISE / spread) ** 2)) if resolvable else None
    noise = math.sqrt(variance / shots)
    return Concentration(mean, spread, shots, noise, needed, not resolvable or _LEAST_SIGNAL_TO_NOISE * noise > spread)


def shot_variances(kernel: Any, samples: Any, gram: Floats, shots: int, survival: float) -> Floats | float:
    """The variance of one shot for a fitted exact kernel, after mitigation has made up for a ``survival`` below 1."""
    if isinstance(kernel, FidelityKernel):
        chance = survival * gram.clip(0, 1) + (1 - survival) * 0.5 ** num_qubits(kernel, samples)
        return np.asarray(chance * (1 - chance) / survival**2)
    # No closed form covers every outer kernel, so a few rows are sampled on the local simulator.
    fixed = {"gamma": kernel.gamma_} if isinstance(kernel, ProjectedKernel) else {}
    rows = np.linspace(0, len(gram) - 1, min(len(gram), _SAMPLED_ROWS)).astype(np.intp)
    sampled = clone(kernel).set_params(shots=shots, random_state=0, **fixed)(take(samples, rows))
    return float(np.mean(_off_diagonal(sampled - gram[rows][:, rows]) ** 2)) * shots / survival**2


def spectrum(gram: Floats) -> Spectrum:
    """The spectrum, with round-off below zero removed."""
    values = np.linalg.eigvalsh(gram)[::-1].clip(0)
    shares = values / (values.sum() or 1)
    return Spectrum(shares.tolist(), float(np.prod(shares**-shares)))


def ridged_difference(classical: Floats, quantum: Floats) -> float:
    """The geometric difference from a classical kernel with a small ridge, without which a smooth one is singular.

    The ridge makes the checks of ``geometric_difference`` needless, and they would take half of the time.
    """
    ridged = classical / classical.diagonal().mean() + _RIDGE * np.eye(len(classical))
    (largest,) = eigh(quantum, ridged, eigvals_only=True, subset_by_index=[len(ridged) - 1] * 2)
    return math.sqrt(max(largest, 0) * (1 + _RIDGE) / (quantum.diagonal().mean() or 1))


def num_qubits(kernel: QuantumKernel, samples: Any) -> int:
    """The width of the kernel's feature map on these samples."""
    return kernel.angles(take(samples, slice(1)))[0].num_qubits


def _off_diagonal(matrix: Floats) -> Floats:
    return np.asarray(matrix[~np.eye(len(matrix), dtype=bool)].reshape(len(matrix), -1))


def wrap_around(kernel: Kernel, samples: Floats, names: list[str]) -> WrapAround:
    """The features that turn a rotation so far that distant values give the same gate.

    Both the circuit's angles and the kernel itself are examined, as only the kernel shows what several gates add up to.
    """
    feature_map = scalable_map(kernel)
    periods = None if feature_map is None else _periods(feature_map, samples)
    suspects = samples.std(axis=0) if periods is None else periods
    wrapped = set() if periods is None else set(np.flatnonzero(periods > _WRAPS).tolist())
    widest = np.argsort(-suspects, kind="stable")[:_PROBED_FEATURES].tolist()
    wrapped |= {feature for feature in widest if feature not in wrapped and _revives(kernel, samples, feature)}
    most = None if periods is None else float(periods.max())
    return WrapAround(bool(wrapped), [names[feature] for feature in sorted(wrapped)], most)


def _periods(feature_map: FeatureMap, samples: Floats) -> Floats | None:
    """For each feature, the most periods spanned by an angle that reads it; ``None`` if encoding remakes columns."""
    features = feature_map.encode(samples)
    if features.shape != samples.shape:
        return None
    template, angles = feature_map.angles(features)
    expressions, spans = feature_map.lowered(features.shape[1]).table.angles, np.ptp(angles, axis=0)
    rotations = {(g.name, bool(g.controls), g.angle.index) for g in template.gates() if isinstance(g.angle, Feature)}
    periods = np.zeros(features.shape[1])
    for name, controlled, slot in rotations:
        read = [leaf.index for leaf in leaves([expressions[slot]]) if isinstance(leaf, Feature)]
        # A rotation repeats up to a global phase. A control makes that phase visible, and so the period longer.
        periods[read] = np.maximum(periods[read], spans[slot] * GATES[name].frequencies(controlled)[0] / math.tau)
    return periods


def _revives(kernel: Kernel, samples: Floats, feature: int) -> bool:
    """Whether the kernel between a sample and its shifted copy falls and then rises again along one feature."""
    values = np.unique(samples[:, feature])
    values = values[np.linspace(0, len(values) - 1, min(len(values), _PROBED_VALUES)).astype(np.intp)]
    line = np.repeat(samples[:1], len(values), axis=0)
    line[:, feature] = values
    try:
        gram = kernel(line)
    except ValueError:  # not every mixture of two samples is a valid one
        return False
    distances = np.triu(np.add.outer(gram.diagonal(), gram.diagonal()) / 2 - gram)
    furthest = np.maximum.accumulate(distances, axis=1)
    return bool(((furthest > max(distances.max() / 2, 1e-6)) & (distances < (1 - _WRAPS) * furthest)).any())


def rounded(number: float) -> str:
    """A figure as the verdict and the page show it, with two significant digits."""
    return f"{float(f'{number:.2g}'):,.0f}" if 10 <= number < 10**9 else f"{number:.2g}"
