"""Data sets whose samples are rows of numbers: ad hoc data, lattices of spins, and points in subspaces."""

import math
from typing import Any

import numpy as np
from scipy.special import betainc

from qkern.backend import Simulator, TooLargeError, get_backend
from qkern.errors import refuses_too_large
from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.pauli import ZZMap
from qkern.ir.arrays import Floats, Ints
from qkern.numerics import require_memory
from qkern.validation import whole_number

CURIE_TEMPERATURE = 2 / math.log(1 + math.sqrt(2))
MAX_QUBITS = 10
_BATCH_AMPLITUDES = _BATCH_SPINS = 1 << 18
# A gap is refused if fewer than about one random point in this many lies beyond it.
_RAREST = 20_000
_BASES = 64


def require_samples(n_samples: int, bytes_each: int) -> None:
    """Refuse a bad ``n_samples``, or more samples than there is memory to draw."""
    size = whole_number("n_samples", n_samples) * bytes_each
    require_memory(size, "the data set", "ask for fewer or smaller samples")


@refuses_too_large
def make_ad_hoc(
    n_samples: int = 100,
    n_features: int = 2,
    *,
    gap: float = 0.3,
    feature_map: FeatureMap | None = None,
    random_state: Any = None,
) -> tuple[Floats, Ints]:
    """Points drawn uniformly from ``[0, 2 pi)``, labelled by the parity of their state in a random basis.

    This is the data of Havlicek et al. (Nature 567, 209), which the feature map separates by construction.
    With a Haar-random unitary ``V``, a point is kept as class 1 if the expected parity of ``V |psi(x)>`` is above
    ``gap``, and as class 0 if it is below ``-gap``. The classes are equally large, and in random order. Each call draws
    its own ``V``, so split one call into training and test rows.

    Args:
        gap: From 0 to below 1. Parities shrink as ``2 ** (-qubits / 2)``, so beyond 7 qubits 0.3 is out of reach and
            is refused; about ``2 ** (-qubits / 2)`` works at any width up to the limit of 10 qubits.
        feature_map: ``ZZMap()`` by default.

    >>> X, y = make_ad_hoc(40, n_features=3, random_state=0)
    >>> X.shape, int(y.sum())
    ((40, 3), 20)
    """
    require_samples(n_samples, 24 * (whole_number("n_features", n_features) + 1))
    if not 0 <= gap < 1:
        raise ValueError(f"gap must be at least 0 and below 1, not {gap!r}")
    feature_map = ZZMap() if feature_map is None else feature_map
    if not isinstance(feature_map, FeatureMap) or not feature_map.numeric:
        raise TypeError(f"feature_map must be a FeatureMap of real numbers, not {feature_map!r}")
    probe = feature_map.encode(np.ones((1, n_features)))
    qubits = feature_map.lowered(probe.shape[1]).circuit.num_qubits
    if qubits > MAX_QUBITS:
        raise TooLargeError(f"make_ad_hoc takes maps of up to {MAX_QUBITS} qubits, not {qubits}")
    rng = np.random.default_rng(random_state)
    wanted = np.array([n_samples - n_samples // 2, n_samples // 2])
    # Over random bases, a state's chance of even parity follows a beta distribution.
    reachable = betainc(2 ** (qubits - 1), 2 ** (qubits - 1), (1 - gap) / 2) > 1 / _RAREST
    # The states of a narrow map cover few directions, so an unlucky basis leaves a class empty and is drawn again.
    for _ in range(max(1, _BASES >> qubits) if reachable else 0):
        # All that matters of V is an orthonormal basis of the states to which it gives even parity.
        even = np.linalg.qr(rng.normal(size=(2**qubits, 2**qubits)).view(np.complex128)).Q
        if (points := _draw(feature_map, n_features, even, gap, wanted, rng)) is not None:
            order = rng.permutation(n_samples)
            return points[order], np.repeat([0, 1], wanted)[order]
    smaller = min(gap / 2, 2 ** (-qubits / 2))
    raise ValueError(f"almost no point lies beyond gap={gap} on {qubits} qubit(s); try a gap of {smaller:.2g}")


def _draw(
    feature_map: FeatureMap, n_features: int, even: Any, gap: float, wanted: Ints, rng: np.random.Generator
) -> Floats | None:
    """The points of class 0 and then of class 1, or ``None`` if one is out of reach."""
    simulator = get_backend("local:statevector")
    assert isinstance(simulator, Simulator)
    kept: tuple[list[Floats], ...] = ([], [])
    found, drawn = np.zeros(2, dtype=np.int64), 0
    while (found < wanted).any():
        if ((found < wanted) & (drawn > _RAREST * (found + 3))).any():
            return None
        batch = min(max(8 * int(wanted.sum()), drawn), _BATCH_AMPLITUDES // len(even))
        points = rng.uniform(0, 2 * math.pi, (batch, n_features))
        amplitudes = simulator.states(*feature_map.angles(feature_map.encode(points))) @ even
        parity = 2 * np.square(amplitudes.view(np.float64)).sum(axis=1) - 1
        for label, chosen in enumerate([parity < -gap, parity > gap]):
            kept[label].append(points[chosen][: wanted[label] - found[label]])
            found[label] += len(kept[label][-1])
        drawn += batch
    return np.concatenate(kept[0] + kept[1])


@refuses_too_large
def make_ising(
    n_samples: int = 100,
    size: int = 16,
    *,
    temperatures: tuple[float, float] = (1.0, 3.54),
    sweeps: int = 300,
    random_state: Any = None,
) -> tuple[Floats, Ints]:
    """Rows of ``size * size`` spins of +1 or -1, labelled 0 below the Curie temperature of 2.269 and 1 above it.

    Each row is its own Metropolis chain on a periodic lattice, started from one of the two ordered states.

    Args:
        size: The side of the lattice: even, and at least 4.
        temperatures: The range from which each row's temperature is drawn uniformly, in units of the coupling. The
            default is centred on the Curie temperature, so the classes are about equally large.
        sweeps: The updates of every spin.

    >>> X, y = make_ising(20, random_state=0)
    >>> X.shape, bool(abs(X[y == 0].mean(axis=1)).mean() > 0.8)
    ((20, 256), True)
    """
    whole_number("sweeps", sweeps)
    if whole_number("size", size, least=4) % 2:
        raise ValueError(f"size must be even, not {size}")
    if np.shape(temperatures) != (2,) or not 0 < temperatures[0] <= temperatures[1] < math.inf:
        raise ValueError(f"temperatures must be (lowest, highest), both above 0, not {temperatures!r}")
    require_samples(n_samples, 10 * int(size) ** 2)
    rng = np.random.default_rng(random_state)
    drawn = rng.uniform(*temperatures, n_samples)
    batches = np.array_split(drawn, min(n_samples, math.ceil(n_samples * size**2 / _BATCH_SPINS)))
    spins = np.concatenate([_metropolis(batch, size, sweeps, rng) for batch in batches], dtype=np.float64)
    return spins, (drawn > CURIE_TEMPERATURE).astype(np.int64)


def _metropolis(temperatures: Floats, size: int, sweeps: int, rng: np.random.Generator) -> Any:
    """All chains at once. Sites whose row and column have given parities are not neighbours, so they move together."""
    half, chains = size // 2, len(temperatures)
    lattice = np.empty((2, 2, half, half, chains), dtype=np.int8)
    lattice[:] = rng.choice([-1, 1], chains)
    # A flip costs twice the spin times the sum of its neighbours, so 4 or 8 where it costs anything.
    chances = np.exp(-np.array([[4], [8]]) / temperatures).astype(np.float32)
    partners = np.roll(np.arange(half), 1), np.roll(np.arange(half), -1)
    for _ in range(sweeps):
        for row, column in (0, 0), (1, 1), (0, 1), (1, 0):
            spins, vertical, horizontal = lattice[row, column], lattice[1 - row, column], lattice[row, 1 - column]
            neighbours = vertical + vertical[partners[row]] + horizontal + horizontal.take(partners[column], axis=1)
            draws = rng.random(spins.shape, dtype=np.float32)
            affordable = (draws < chances[0]).view(np.int8) + (draws < chances[1]).view(np.int8)
            spins *= 1 - 2 * (spins * neighbours <= 2 * affordable).view(np.int8)
    return lattice.transpose(4, 2, 0, 3, 1).reshape(chains, size * size)


@refuses_too_large
def make_subspaces(
    n_samples: int = 60, n_features: int = 100, *, n_classes: int = 3, dimension: int = 2, random_state: Any = None
) -> tuple[Floats, Ints]:
    """Unit vectors, each drawn uniformly from the random subspace of its class. The classes take turns.

    This follows Agliardi et al., arXiv 2412.07915.

    >>> X, y = make_subspaces(30, 10, random_state=0)
    >>> int(np.linalg.matrix_rank(X[y == 0])), int(np.linalg.matrix_rank(X))
    (2, 6)
    """
    if whole_number("dimension", dimension) >= whole_number("n_features", n_features):
        raise ValueError(f"dimension must be less than n_features, which is {n_features}, not {dimension}")
    require_samples(n_samples, 16 * int(n_features) * int(dimension))
    rng, labels = np.random.default_rng(random_state), np.arange(n_samples) % whole_number("n_classes", n_classes)
    bases = np.linalg.qr(rng.normal(size=(labels.max() + 1, n_features, dimension))).Q
    points = np.einsum("sfd,sd->sf", bases[labels], rng.normal(size=(n_samples, dimension)))
    return points / np.linalg.norm(points, axis=1, keepdims=True), labels
