"""The checked rows of a diagnosis, and their folds."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from qkern.ir.arrays import Floats, Ints
from qkern.kernels.alignment import resolve_task, target_columns
from qkern.kernels.base import Kernel, count
from qkern.learn.base import real_targets, take
from qkern.learn.svm import QOneClassSVM
from qkern.validation import whole_number

FOLDS = 5
MIN_ROWS = 2 * FOLDS
# A class of three rows is still in the training set when an outer and an inner fold are held out.
_MIN_CLASS = 3
_IMBALANCE = 3
_MAX_CLASSICAL_FEATURES = 1 << 16


@dataclass(frozen=True, eq=False)
class Problem:
    """Samples with their targets ``y`` as given, ``targets`` as class codes or standardised, and each row's fold."""

    samples: Any
    y: Any
    targets: Any
    task: str
    folds: Ints
    names: list[str]
    total_rows: int

    @cached_property
    def metric(self) -> str:
        if self.task == "regression":
            return "R2"
        sizes = np.bincount(self.targets)
        return "balanced accuracy" if sizes.max() > _IMBALANCE * sizes.min() else "accuracy"

    @cached_property
    def weights(self) -> Floats:
        """What each row counts for; the mean is 1."""
        if self.metric != "balanced accuracy":
            return np.ones(len(self.targets))
        sizes = np.bincount(self.targets)
        return np.asarray(sizes.mean() / sizes[self.targets])

    @cached_property
    def features(self) -> Floats | None:
        """The samples as rows of numbers for a classical kernel, if they are such. Images are flattened."""
        rows = self.samples
        if sparse.issparse(rows) and rows.shape[1] <= _MAX_CLASSICAL_FEATURES:
            rows = rows.toarray()
        with suppress(ValueError):  # rows of different lengths
            if (array := np.asarray(rows)).dtype.kind in "biuf":
                return array.reshape(len(array), -1).astype(np.float64)
        return None


def checked_problem(kernel: Kernel | None, X: Any, y: Any, task: str, max_rows: int, random_state: Any) -> Problem:
    """Check all rows as an estimator would, keep about ``max_rows`` of them, and deal those into folds."""
    whole_number("max_rows", max_rows, least=MIN_ROWS)
    samples = QOneClassSVM(kernel)._training_data(X, None, None)[0]
    task = resolve_task(y, task)
    values = np.array(np.asarray(y).tolist())  # objects become numbers or strings
    if len(values) != count(samples):
        raise ValueError(f"X and y have inconsistent numbers of samples: {count(samples)} and {len(values)}")
    if values.size != len(values):
        raise ValueError(f"diagnose takes one target column, but y has {values.size // len(values)}")
    if len(values) < MIN_ROWS:
        raise ValueError(f"diagnose needs {MIN_ROWS} rows or more to cross-validate, but X has {len(values)}")
    values = real_targets(values.ravel()) if task == "regression" else values.ravel()
    strata = np.zeros(len(values), dtype=np.intp) if task == "regression" else _class_codes(values, max_rows)
    rows, folds = _dealt(strata, max_rows, np.random.default_rng(random_state))
    values = values[rows]
    target_columns(values, task)  # refuses a constant target
    targets = (values - values.mean()) / values.std() if task == "regression" else strata[rows]
    width = samples.shape[1] if getattr(samples, "ndim", 0) == 2 and not sparse.issparse(samples) else 0
    names = [str(name) for name in getattr(X, "columns", (f"x{index}" for index in range(width)))]
    return Problem(take(samples, rows), values, targets, task, folds, names, count(samples))


def _class_codes(labels: Any, max_rows: int) -> Ints:
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if np.count_nonzero(sizes >= _MIN_CLASS) < 2:
        raise ValueError(
            f"diagnose needs two classes of {_MIN_CLASS} rows or more, but y has {len(sizes):,} class(es), of which "
            f"{np.count_nonzero(sizes >= _MIN_CLASS)} are that large; for a numeric target, give task='regression'"
        )
    if FOLDS * len(sizes) > max_rows < len(labels):
        raise ValueError(f"the {len(sizes):,} classes of y need max_rows={FOLDS * len(sizes)} or more, not {max_rows}")
    return np.asarray(codes)


def _dealt(strata: Ints, max_rows: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Each stratum's share of the rows, and at least one for every fold, dealt round like cards."""
    sizes = np.bincount(strata)
    quotas = np.maximum(FOLDS, np.diff(np.cumsum(sizes) * max_rows // len(strata), prepend=0))
    shuffled = rng.permutation(len(strata))
    groups = np.split(shuffled[np.argsort(strata[shuffled], kind="stable")], np.cumsum(sizes)[:-1])
    dealt = np.concatenate([group[:quota] for group, quota in zip(groups, quotas, strict=True)])
    order = np.argsort(dealt)
    return dealt[order], order % FOLDS
