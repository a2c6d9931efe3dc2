"""Which rows a diagnosis uses, and how they are split for scoring, tuning and error bars."""

from contextlib import suppress
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, TimeSeriesSplit, check_cv
from sklearn.utils import _safe_indexing, check_array, check_consistent_length

from qkern.diagnostics.objective import Objective
from qkern.diagnostics.subject import Subject
from qkern.ir.arrays import Ints
from qkern.kernels.alignment import resolve_task, target_columns
from qkern.learn.base import checked_samples, real_targets
from qkern.learn.calibration import stratified_folds
from qkern.numerics import require_memory
from qkern.validation import whole_number

Split = tuple[Ints, Ints]  # the training rows and the test rows

_FOLDS, _INNER_FOLDS, _BLOCKS = 5, 3, 40
_MOST_SPLITS, _MOST_SHARED_SPLITS = 100, 10
_MIN_ROWS = 2 * _FOLDS
# A class of three rows is still in the training set when an outer and an inner fold are held out.
_MIN_CLASS = 3
_IMBALANCE = 3
# Eight settings of five kernels and a linear one, the same again when they are refitted, and eight being solved.
_MATRICES_HELD = 90


class Problem:
    """All rows checked as an estimator would, of which about ``max_rows`` are kept and split.

    Attributes:
        rows: The positions of those that are kept among the ``total_rows``. ``X`` and ``y`` hold them as given.
        rarest: The rows of the smallest class if the classes differ much in size, and otherwise ``None``.
        splits: The outer splits, which are scored. For each, ``inner`` has the splits on which settings are chosen.
        blocks: Each row's block, for a jackknife. Rows of one group, or close in time, share theirs.
    """

    def __init__(
        self, subject: Subject, y: Any, scoring: Any, cv: Any, groups: Any, task: str, max_rows: int, random_state: Any
    ) -> None:
        whole_number("max_rows", max_rows, least=_MIN_ROWS)
        self.subject, self.task, self._rng = subject, resolve_task(y, task), np.random.default_rng(random_state)
        X, regression = subject.X, self.task == "regression"
        if X is not None and subject.preparation is None:
            samples = checked_samples(subject.kernel, X)
            X = X if hasattr(X, "columns") else samples
        y, strata = _checked_targets(y, regression, max_rows)
        size, self.total_rows = min(max_rows, len(y)), len(y)
        require_memory(_MATRICES_HELD * 8 * size**2, f"diagnosing {size:,} rows", "lower max_rows")
        check_consistent_length(X, subject.measured, y, groups)
        if groups is not None:
            groups = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")

        sizes, class_weight = np.bincount(strata), subject.class_weight
        imbalanced = sizes.max() > _IMBALANCE * sizes.min()
        if scoring is None:
            scoring = (
                "r2" if regression else "balanced_accuracy" if imbalanced or class_weight == "balanced" else "accuracy"
            )
        if class_weight is None and imbalanced and scoring != "accuracy":
            class_weight = "balanced"
        # Rare rows are all kept, and weights restore the classes' shares. A user's own scorer may not take weights.
        evenly = imbalanced and isinstance(scoring, str) and len(y) > max_rows
        self.rows = rows = self._sampled_rows(strata, max_rows, evenly)
        self.X, self.y, self._strata = None if X is None else _safe_indexing(X, rows), y[rows], strata[rows]
        self._groups = None if groups is None else np.unique(groups[rows], return_inverse=True)[1]
        target_columns(self.y, self.task)  # refuses a constant target
        represented = (sizes / np.bincount(self._strata))[self._strata] if evenly else None
        self.objective = Objective(self.y, scoring, regression, class_weight, represented)
        self.rarest = int(np.bincount(self._strata).min()) if imbalanced else None

        self.splits = self._outer_splits(cv, y, groups)
        self.inner = [self._inner_splits(train) for train, _ in self.splits]
        if self._groups is not None:
            self.blocks: Ints = self._groups % _BLOCKS
        elif isinstance(cv, TimeSeriesSplit):
            self.blocks = np.arange(len(rows)) * _BLOCKS // len(rows)
        else:
            self.blocks = stratified_folds(self._strata, _BLOCKS, self._rng)

    def samples(self, fitted_on: Ints | None = None) -> tuple[Any, list[str]]:
        """All rows as the kernel reads them, and the column names. A pipeline is fitted on ``fitted_on``."""
        X, preparation = self.X, self.subject.preparation
        if X is None:
            return None, []
        if preparation is not None:
            known = np.arange(len(self.y)) if fitted_on is None else fitted_on
            preparation = clone(preparation).fit(_safe_indexing(X, known), self.y[known])
            X = preparation.transform(X)
        samples = checked_samples(self.subject.kernel, X)
        width = samples.shape[1] if getattr(samples, "ndim", 0) == 2 and not sparse.issparse(samples) else 0
        names = getattr(X, "columns", [f"x{index}" for index in range(width)])
        if preparation is not None:
            with suppress(AttributeError, ValueError):  # not every step names its output
                names = preparation.get_feature_names_out()
        return samples, [str(name) for name in names]

    def _sampled_rows(self, strata: Ints, max_rows: int, evenly: bool) -> Ints:
        """About ``max_rows`` rows in their given order: each class's share, or as nearly equal numbers as there are."""
        sizes = np.bincount(strata)
        if evenly:
            totals = np.minimum.outer(np.arange(max_rows), sizes).sum(axis=1)
            quotas = np.full(len(sizes), np.searchsorted(totals, max_rows))
        else:
            quotas = np.maximum(_FOLDS, np.diff(np.cumsum(sizes) * max_rows // len(strata), prepend=0))
        shuffled = self._rng.permutation(len(strata))
        return np.sort(
            np.concatenate([shuffled[strata[shuffled] == code][:quota] for code, quota in enumerate(quotas)])
        )

    def _outer_splits(self, cv: Any, y: Any, groups: Any) -> list[Split]:
        """A splitter sees ``y`` and ``groups`` of all rows, kept or not, so that its sizes keep their meaning."""
        if cv is None or isinstance(cv, Integral):
            if self._groups is not None and not self._groups.any():
                raise ValueError("groups has only one value, so no group can be held out")
            splits = self._folds(np.arange(len(self.y)), _FOLDS if cv is None else whole_number("cv", cv, least=2))
        else:
            given = islice(check_cv(cv).split(np.zeros((len(y), 1)), y, groups), _MOST_SPLITS + 1)
            kept = [[np.flatnonzero(np.isin(self.rows, np.arange(len(y))[side])) for side in pair] for pair in given]
            splits = [(train, test) for train, test in kept]
        if len(splits) > _MOST_SPLITS:
            raise ValueError(f"cv makes over {_MOST_SPLITS} splits, and each is tuned anew; use KFold or GroupKFold")
        if any(len(np.intersect1d(*split)) for split in splits):
            raise ValueError("a split of cv tests on rows that it trains on")
        if usable := [(train, test) for train, test in splits if len(train) >= _INNER_FOLDS and len(test)]:
            return usable
        raise ValueError(f"no split of cv has {_INNER_FOLDS} training rows and a test row among the {len(self.y)} used")

    def _inner_splits(self, known: Ints) -> list[Split]:
        """Splits of the ``known`` rows. Where possible they are the other outer splits.

        That keeps groups and the order of time, and lets the model without folds ``i`` and ``j`` serve both.
        """
        others = self.splits if len(self.splits) <= _MOST_SHARED_SPLITS else []
        inner = [(np.intersect1d(train, known), np.intersect1d(test, known)) for train, test in others]
        inner = [(train, test) for train, test in inner if len(test) and 3 * len(train) >= len(known)]
        return inner if 3 * sum(len(test) for _, test in inner) >= len(known) else self._folds(known, _INNER_FOLDS)

    def _folds(self, rows: Ints, folds: int) -> list[Split]:
        """Stratified folds, which keep each group whole if these rows have several."""
        strata, groups = self._strata[rows], None if self._groups is None else self._groups[rows]
        if groups is None or (available := len(np.unique(groups))) < 2:
            assigned = stratified_folds(strata, folds, self._rng)
            return [(rows[assigned != fold], rows[assigned == fold]) for fold in np.unique(assigned)]
        kind = StratifiedGroupKFold if self._strata.any() and np.bincount(strata).min() >= folds else GroupKFold
        splitter = kind(min(folds, available), shuffle=True, random_state=int(self._rng.integers(2**31)))
        pairs = splitter.split(rows, strata, groups)
        return [(rows[train], rows[test]) for train, test in pairs if len(train) and len(test)]


def _checked_targets(y: Any, regression: bool, max_rows: int) -> tuple[Any, Ints]:
    """The targets as one column, and the position of each row's class, which is 0 for regression."""
    values = np.array(np.asarray(y).tolist())  # objects become numbers or strings
    if values.size != len(values):
        raise ValueError(f"diagnose takes one target column, but y has {values.size // len(values)}")
    if len(values) < _MIN_ROWS:
        raise ValueError(f"diagnose needs {_MIN_ROWS} rows or more to cross-validate, but y has {len(values)}")
    if regression:
        return real_targets(values.ravel()), np.zeros(len(values), np.intp)
    _, codes, sizes = np.unique(values.ravel(), return_inverse=True, return_counts=True)
    if (large := np.count_nonzero(sizes >= _MIN_CLASS)) < 2:
        raise ValueError(
            f"diagnose needs two classes of {_MIN_CLASS} rows or more, but y has {len(sizes):,} class(es), of which "
            f"{large} are that large; for a numeric target, give task='regression'"
        )
    if _FOLDS * len(sizes) > max_rows < len(values):
        raise ValueError(f"the {len(sizes):,} classes of y need max_rows={_FOLDS * len(sizes)} or more, not {max_rows}")
    return values.ravel(), codes
