"""The checked rows of a diagnosis, with their splits and their metric."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_array, check_consistent_length
from sklearn.utils.class_weight import compute_sample_weight

from qkern.diagnostics.metrics import Metric, NeedsProbabilitiesError
from qkern.diagnostics.splits import FOLDS, independent_blocks, inner_splits, outer_splits, sampled_rows
from qkern.diagnostics.subject import Subject
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.alignment import resolve_task, target_columns
from qkern.learn.base import checked_samples, real_targets
from qkern.numerics import require_memory
from qkern.validation import whole_number

MIN_ROWS = 2 * FOLDS
# A class of three rows is still in the training set when an outer and an inner fold are held out.
_MIN_CLASS = 3
_IMBALANCE = 3
# Eight settings of five kernels and a linear one, the same again when they are refitted, and eight being solved.
_MATRICES_HELD = 90
_MAX_CLASSICAL_FEATURES = 1 << 16


class Problem:
    """All rows checked as an estimator would, of which about ``max_rows`` are kept and split.

    Attributes:
        rows: The positions of those that are kept among the ``total_rows``. ``X`` and ``y`` hold them as given.
        weights: What each row counts for in fitting, or ``None`` if all count equally.
        rarest: The rows of the smallest class if the classes differ much in size, and otherwise ``None``.
    """

    def __init__(
        self, subject: Subject, y: Any, scoring: Any, cv: Any, groups: Any, task: str, max_rows: int, random_state: Any
    ) -> None:
        whole_number("max_rows", max_rows, least=MIN_ROWS)
        self.subject, self.task = subject, resolve_task(y, task)
        X, regression, rng = subject.X, self.task == "regression", np.random.default_rng(random_state)
        if X is not None and subject.preparation is None:
            samples = checked_samples(subject.kernel, X)
            X = X if hasattr(X, "columns") else samples
        values = _checked_targets(y, regression)
        size, self.total_rows = min(max_rows, len(values)), len(values)
        require_memory(_MATRICES_HELD * 8 * size**2, f"diagnosing {size:,} rows", "lower max_rows")
        check_consistent_length(X, subject.measured, values, groups)
        if groups is not None:
            groups = check_array(groups, ensure_2d=False, dtype=None, input_name="groups")
            groups = np.unique(groups, return_inverse=True)[1]

        classes, strata = (None, np.zeros(len(values), np.intp)) if regression else _classes(values, scoring, max_rows)
        sizes = np.bincount(strata)
        imbalanced, weighs_classes = sizes.max() > _IMBALANCE * sizes.min(), subject.class_weight == "balanced"
        if scoring is None:
            scoring = "r2" if regression else "balanced_accuracy" if imbalanced or weighs_classes else "accuracy"
        elif scoring in (("accuracy", "balanced_accuracy") if regression else ("r2",)):
            raise ValueError(f"scoring={scoring!r} does not suit {self.task}; give another, or set task")
        # Rare rows are all kept, and weights restore the classes' shares. A user's own scorer may not take weights.
        evenly = bool(imbalanced and isinstance(scoring, str) and len(values) > max_rows)
        self.rows = rows = sampled_rows(strata, max_rows, rng, evenly=evenly)
        self.splits = outer_splits(cv, values, strata, groups, rows, rng)
        self.X, self.y = None if X is None else _safe_indexing(X, rows), values[rows]
        strata, groups = strata[rows], None if groups is None else groups[rows]
        target_columns(self.y, self.task)  # refuses a constant target

        represented = (sizes / np.bincount(strata))[strata] if evenly else None
        if regression:
            self.metric = Metric(scoring, (self.y - self.y.mean()) / self.y.std(), [self.y.std(), self.y.mean()], None)
        else:
            self.metric = Metric(scoring, strata, classes, represented)
            try:
                self.metric(np.arange(len(rows)), np.zeros((len(rows), 1 + len(sizes))))
            except NeedsProbabilitiesError:
                self.metric = replace(self.metric, probabilities=True)
        balanced = weighs_classes or (imbalanced and scoring != "accuracy")
        self.weights = _fitting_weights(self.y, subject.class_weight, balanced, represented)
        self.rarest = int(np.bincount(strata).min()) if imbalanced else None
        self.inner = inner_splits(self.splits, strata, groups, rng)
        self.blocks = independent_blocks(cv, strata, groups, rng)

    def samples(self, fitted_on: Ints | None = None) -> tuple[Any, list[str]]:
        """All rows as the kernel reads them, and the column names. A pipeline is fitted on ``fitted_on``."""
        X, preparation = self.X, self.subject.preparation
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


def numeric_features(samples: Any) -> Floats | None:
    """The samples as rows of numbers for a classical kernel, if they are such. Images are flattened."""
    if sparse.issparse(samples) and samples.shape[1] <= _MAX_CLASSICAL_FEATURES:
        samples = samples.toarray()
    with suppress(ValueError):  # rows of different lengths
        if (array := np.asarray(samples)).dtype.kind in "biuf":
            return array.reshape(len(array), -1).astype(np.float64)
    return None


def _checked_targets(y: Any, regression: bool) -> Any:
    values = np.array(np.asarray(y).tolist())  # objects become numbers or strings
    if values.size != len(values):
        raise ValueError(f"diagnose takes one target column, but y has {values.size // len(values)}")
    if len(values) < MIN_ROWS:
        raise ValueError(f"diagnose needs {MIN_ROWS} rows or more to cross-validate, but y has {len(values)}")
    return real_targets(values.ravel()) if regression else values.ravel()


def _classes(labels: Any, scoring: Any, max_rows: int) -> tuple[Any, Ints]:
    """The labels that the scorer sees, and each row's position among them."""
    classes, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if np.count_nonzero(sizes >= _MIN_CLASS) < 2:
        raise ValueError(
            f"diagnose needs two classes of {_MIN_CLASS} rows or more, but y has {len(sizes):,} class(es), of which "
            f"{np.count_nonzero(sizes >= _MIN_CLASS)} are that large; for a numeric target, give task='regression'"
        )
    if FOLDS * len(sizes) > max_rows < len(labels):
        raise ValueError(f"the {len(sizes):,} classes of y need max_rows={FOLDS * len(sizes)} or more, not {max_rows}")
    if isinstance(scoring, str) and len(classes) == 2 and 1 not in classes.tolist():
        # A named scorer takes 1 for the positive class. Where there is none, it is the rarer one.
        return np.arange(2), 1 - codes if sizes[0] < sizes[1] else codes
    return classes, codes


def _fitting_weights(labels: Any, class_weight: Any, balanced: bool, represented: Floats | None) -> Floats | None:
    weights = None if represented is None else represented / represented.mean()
    if isinstance(class_weight, dict):
        return np.asarray(compute_sample_weight(class_weight, labels) * (1 if weights is None else weights))
    return np.asarray(compute_sample_weight("balanced", labels)) if balanced else weights
