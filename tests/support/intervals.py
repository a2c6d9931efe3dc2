"""The closed form of the Grover kernel, texts with a known match, and the checks that every SDK must pass."""

import numpy as np

from qkern import FidelityKernel, GroverSearch, PatternSearch
from qkern.feature_maps import GroverMap, PatternMap


def closed_form(left, right, size, interval):
    """``max(0, 1 - d / M) ** 2`` at the cyclic distance ``d``."""
    distance = np.abs(np.subtract.outer(left, right))
    return np.maximum(0, 1 - np.minimum(distance, size - distance) / interval) ** 2


def runs_of_ones(positions, length, run):
    """Rows of zeros with ``run`` ones from each position, wrapping around."""
    return ((np.arange(length) - np.array(positions)[:, None]) % length < run).astype(int)


def check_smallest_kernels(backend):
    """The Grover and pattern maps at N = 4, and the Grover map at N = 8, give the closed form on a back end."""
    for feature_map, X in [
        (GroverMap(interval=2), np.eye(4)),
        (GroverMap(interval=4), np.eye(8)),
        (PatternMap(pattern="11", interval=2, wrap=True), runs_of_ones(range(4), 4, 2)),
    ]:
        kernel = FidelityKernel(feature_map, backend=backend)
        expected = closed_form(range(len(X)), range(len(X)), len(X), feature_map.interval)
        np.testing.assert_allclose(kernel(X), expected, atol=1e-9 if kernel.is_exact else 0.07)


def check_smallest_searches(backend):
    """Without noise, one shot finds each element and each match."""
    for search, X in (GroverSearch(), np.eye(8)), (PatternSearch("11"), runs_of_ones(range(3), 4, 2)):
        result = search.set_params(backend=backend).search(X)
        assert result.positions.ravel().tolist() == list(range(len(X)))
        assert (result.shots == 1).all()
