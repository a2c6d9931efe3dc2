"""Explicit features that approximate a kernel from a few landmark rows."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from qkern.ir.arrays import Floats, Ints
from qkern.kernels.base import count, take
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.base import KernelEstimator
from qkern.validation import whole_number

_FEW_ENTRIES = 1 << 18


@dataclass(eq=False, repr=False, kw_only=True)
class QNystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Features whose inner products approximate a quantum kernel, from rows x landmarks entries.

    Follow it with a linear model to learn from more rows than a Gram matrix could hold. Of a measured landmark
    matrix, only the directions that stand above its noise are used.

    Args:
        kernel: As in ``QSVC``.
        n_components: The number of landmarks, drawn from the training rows; all of them if there are fewer.
        random_state: Fixes the draw. The default is a fixed seed, so that a resumed run measures the same entries.

    >>> X = np.random.default_rng(0).normal(size=(500, 4))
    >>> QNystroem(n_components=30).fit_transform(X).shape
    (500, 30)
    """

    n_components: int = 100
    random_state: Any = 0
    repair: None = field(default=None, init=False)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the landmarks and compute their Gram matrix."""
        samples, rows = self._choose_landmarks(X, y)
        return self._normalise(self._landmark_gram(samples, rows))

    def fit_transform(self, X: Any, y: Any = None) -> Floats:
        """``fit`` and ``transform``. A small job takes the landmarks' matrix from the columns that it needs anyway."""
        samples, rows = self._choose_landmarks(X, y)
        if count(samples) * len(rows) > _FEW_ENTRIES or not isinstance(self.kernel_, QuantumKernel):
            return self._normalise(self._landmark_gram(samples, rows)).transform(X)
        columns = self.kernel_(samples, self.components_)
        return np.asarray(columns @ self._normalise(columns[rows]).normalization_)

    def transform(self, X: Any) -> Floats:
        """One feature per landmark for each sample."""
        self._check_fitted()
        return np.asarray(self._product(X, self.components_, self.normalization_))

    def planned_columns(self, samples: Any) -> Any:
        """The landmarks."""
        return take(samples, self._landmarks(samples))

    def _choose_landmarks(self, X: Any, y: Any) -> tuple[Any, Ints]:
        data = self._training_set(X, y, None)
        self.component_indices_ = self._landmarks(data.samples)
        self.components_ = self._basis(data, self.component_indices_)
        self._fit_kernel(data)
        return data.samples, self.component_indices_

    def _landmark_gram(self, samples: Any, rows: Ints) -> Floats:
        return self._gram(take(samples, rows), rows, copies=4, way_out="lower n_components")

    def _normalise(self, gram: Floats) -> Self:
        levels, vectors = np.linalg.eigh(gram)
        # Noise has a symmetric spectrum, so positive eigenvalues smaller than the most negative one are noise too.
        strong = levels > max(1e-12 * levels[-1], -levels[0])
        self.normalization_: Floats = (vectors[:, strong] / np.sqrt(levels[strong])) @ vectors[:, strong].T
        return self._finish(gram)

    def _landmarks(self, samples: Any) -> Ints:
        size = whole_number("n_components", self.n_components)
        draw = _seeded_draw if isinstance(self.random_state, int) else _draw
        return draw(self.random_state, count(samples), size).copy()

    @property
    def _n_features_out(self) -> int:
        return len(self.normalization_)


def _draw(random_state: Any, total: int, size: int) -> Ints:
    return np.array(check_random_state(random_state).permutation(total)[:size])


_seeded_draw = lru_cache(maxsize=4)(_draw)  # seeding a generator is a ninth of a small fit
