"""Which rows a diagnosis uses, and how they are split for scoring, tuning and error bars."""

from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, TimeSeriesSplit, check_cv

from qkern.ir.arrays import Ints
from qkern.learn.calibration import stratified_folds
from qkern.validation import whole_number

FOLDS = 5
_INNER_FOLDS = 3
_MOST_SPLITS, _MOST_SHARED_SPLITS = 100, 10
_BLOCKS = 40


class Split(NamedTuple):
    train: Ints
    test: Ints


def sampled_rows(strata: Ints, max_rows: int, rng: np.random.Generator, *, evenly: bool) -> Ints:
    """About ``max_rows`` rows, in their given order: each stratum's share, or as nearly equal numbers as there are."""
    sizes = np.bincount(strata)
    if evenly:
        quotas = np.full(
            len(sizes), np.searchsorted(np.minimum.outer(np.arange(max_rows), sizes).sum(axis=1), max_rows)
        )
    else:
        quotas = np.maximum(FOLDS, np.diff(np.cumsum(sizes) * max_rows // len(strata), prepend=0))
    shuffled = rng.permutation(len(strata))
    members = np.split(shuffled[np.argsort(strata[shuffled], kind="stable")], np.cumsum(sizes)[:-1])
    return np.sort(np.concatenate([rows[:quota] for rows, quota in zip(members, quotas, strict=True)]))


def outer_splits(
    cv: Any, y: Any, strata: Ints, groups: Ints | None, rows: Ints, rng: np.random.Generator
) -> list[Split]:
    """The scored splits, as positions in ``rows``. A splitter sees all rows, so its sizes keep their meaning."""
    if cv is None or isinstance(cv, Integral):
        folds = FOLDS if cv is None else whole_number("cv", cv, least=2)
        splits = _folds(np.arange(len(rows)), folds, strata[rows], None if groups is None else groups[rows], rng)
    else:
        given = islice(check_cv(cv).split(np.zeros((len(y), 1)), y, groups), _MOST_SPLITS + 1)
        splits = [Split(*(np.flatnonzero(np.isin(rows, np.arange(len(y))[side])) for side in pair)) for pair in given]
    if len(splits) > _MOST_SPLITS:
        raise ValueError(f"cv makes more than {_MOST_SPLITS} splits, and each is tuned anew; use KFold or GroupKFold")
    if any(len(np.intersect1d(*split)) for split in splits):
        raise ValueError("a split of cv tests on rows that it trains on")
    usable = [split for split in splits if len(split.train) >= _INNER_FOLDS and len(split.test)]
    if not usable:
        raise ValueError(f"no split of cv has {_INNER_FOLDS} training rows and a test row among the {len(rows)} used")
    return usable


def inner_splits(outer: list[Split], strata: Ints, groups: Ints | None, rng: np.random.Generator) -> list[list[Split]]:
    """For each outer split, the splits of its training rows on which settings are chosen.

    Where possible they are the other outer splits, which keeps groups and the order of time, and lets the model
    without folds ``i`` and ``j`` serve both.
    """
    found = []
    for known, _ in outer:
        others = outer if len(outer) <= _MOST_SHARED_SPLITS else []
        inner = [Split(np.intersect1d(train, known), np.intersect1d(test, known)) for train, test in others]
        inner = [split for split in inner if len(split.test) and 3 * len(split.train) >= len(known)]
        enough = 3 * sum(len(split.test) for split in inner) >= len(known)
        several = groups is not None and len(np.unique(groups[known])) > 1
        found.append(inner if enough else _folds(known, _INNER_FOLDS, strata, groups if several else None, rng))
    return found


def independent_blocks(cv: Any, strata: Ints, groups: Ints | None, rng: np.random.Generator) -> Ints:
    """Each row's block, for a jackknife. Rows of one group, or close in time, share theirs."""
    if groups is not None:
        return np.asarray(np.unique(groups, return_inverse=True)[1] % _BLOCKS)
    if isinstance(cv, TimeSeriesSplit):
        return np.arange(len(strata)) * _BLOCKS // len(strata)
    return stratified_folds(strata, _BLOCKS, rng)


def _folds(rows: Ints, folds: int, strata: Ints, groups: Ints | None, rng: np.random.Generator) -> list[Split]:
    if groups is None:
        assigned = stratified_folds(strata[rows], folds, rng)
        return [Split(rows[assigned != fold], rows[assigned == fold]) for fold in np.unique(assigned)]
    if (available := len(np.unique(groups[rows]))) < 2:
        raise ValueError("groups has only one value, so no group can be held out")
    kind = StratifiedGroupKFold if strata.any() and np.bincount(strata[rows]).min() >= folds else GroupKFold
    splitter = kind(min(folds, available), shuffle=True, random_state=int(rng.integers(2**31)))
    pairs = splitter.split(rows, strata[rows], groups[rows])
    return [Split(rows[train], rows[test]) for train, test in pairs if len(train) and len(test)]
