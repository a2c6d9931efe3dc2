"""What the estimators share: checking input, fitting the kernel, and computing and repairing its matrix."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from qkern.backend import Simulator
from qkern.errors import RefusesTooLarge
from qkern.feature_maps.base import FeatureMap
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.base import CompositeKernel, Kernel, count, require_budgets, take
from qkern.kernels.precomputed import PrecomputedKernel, symmetric_gram
from qkern.kernels.quantum import QuantumKernel
from qkern.kernels.repair import REPAIRS, Repair, repair_gram
from qkern.kernels.reuse import SharesWithClones
from qkern.learn.kernel_setup import HoldsKernel, SupervisedKernel, adapted_kernel, kernel_parts, or_default
from qkern.learn.products import kernel_product
from qkern.numerics import require_memory
from qkern.runtime import BackendClient, Plan
from qkern.validation import indexable_samples

_REPAIR_COPIES = 5
_SMALLER_FIT = "use fewer rows, or QNystroem with a linear model"


class TrainingSet(NamedTuple):
    """Checked training data without its rows of weight zero. ``kept`` holds the positions of the other rows."""

    samples: Any
    y: Any
    weights: Floats
    kept: Ints


@dataclass(eq=False, repr=False)
class KernelEstimator(HoldsKernel, SharesWithClones, RefusesTooLarge, BaseEstimator):
    """An estimator whose output is a kernel matrix against samples that it kept, times fixed coefficients."""

    kernel: Kernel | str | None = None
    _: KW_ONLY
    repair: str | None = "clip"

    def plan(self, X: Any, y: Any = None) -> Plan:
        """What fitting would run, with the map that it would choose and any training. Nothing is run."""
        samples = checked_samples(or_default(self.kernel), X)
        return adapted_kernel(self.kernel, samples).plan(samples, self.planned_columns(samples))

    def planned_columns(self, samples: Any) -> Any:
        """Those of the training samples whose columns of the kernel matrix a fit needs."""
        return samples

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self._is_precomputed()
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "gram_")

    def _is_precomputed(self) -> bool:
        return (
            self.kernel == "precomputed" if isinstance(self.kernel, str) else isinstance(self.kernel, PrecomputedKernel)
        )

    def _training_set(self, X: Any, y: Any, sample_weight: Any, **y_checks: Any) -> TrainingSet:
        for name in vars(self).keys() & {"gram_", "feature_names_in_", "n_features_in_"}:
            delattr(self, name)  # a fit that fails must not leave parts of two models
        if self.repair is not None and self.repair not in REPAIRS:
            raise ValueError(f"repair must be one of {', '.join(REPAIRS)} or None, not {self.repair!r}")
        if not _is_finite_array(y, 1, "biuf") and self.__sklearn_tags__().target_tags.required:
            y = validate_data(self, y=y, **y_checks)
        samples = self._samples(X, or_default(self.kernel), reset=True)
        samples, size = symmetric_gram(samples) if self._is_precomputed() else samples, count(samples)
        if y is not None and len(y := np.asarray(y)) != size:
            raise ValueError(f"X and y have inconsistent numbers of samples: {size} and {len(y)}")
        if sample_weight is None:
            return TrainingSet(samples, y, np.ones(size), np.arange(size))
        given = np.full(size, sample_weight) if np.isscalar(sample_weight) else sample_weight
        weights = check_array(given, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
        if weights.shape != (size,):
            raise ValueError(f"sample_weight has the shape {weights.shape}, but there are {size} samples")
        if weights.min() < 0 or not weights.any():
            raise ValueError("sample_weight must not be negative, and the weights must not all be zero")
        kept = np.flatnonzero(weights)
        return TrainingSet(take(samples, kept), None if y is None else y[kept], weights[kept], kept)

    def _samples(self, X: Any, kernel: Kernel, *, reset: bool) -> Any:
        is_plain = _is_finite_array(X, 2, "f") and X.dtype == np.float64 and not hasattr(self, "feature_names_in_")
        if is_plain and kernel.numeric and (reset or X.shape[1] == self.n_features_in_):
            self.n_features_in_: int = X.shape[1]
            return X
        if not kernel.numeric and not hasattr(X, "columns"):
            return checked_samples(kernel, X)
        for part in kernel.get_params().values() if reset and hasattr(X, "columns") else ():
            if isinstance(part, FeatureMap):
                part.check_columns(X)
        try:
            rows = validate_data(
                self, X, reset=reset, skip_check_array=not kernel.numeric, dtype=np.float64, accept_sparse="csr"
            )
        except ValueError as error:
            if not reset and (change := changed_columns(self, X)):
                raise ValueError(f"{error}{change}") from None
            raise
        return _dense(rows) if kernel.numeric else checked_samples(kernel, rows)

    def _fit_kernel(self, data: TrainingSet, task: str = "auto", C: float | None = None, bandwidth: float = 1) -> None:
        """Fit a copy of the kernel, with its maps' bandwidths multiplied by ``bandwidth``.

        A kernel that trains gets the estimator's ``task`` and ``C``, unless it has its own.
        """
        kernel = adapted_kernel(self.kernel, data.samples, data.weights, self._reuse)
        for part in kernel_parts(kernel):
            if bandwidth != 1 and isinstance(part, QuantumKernel):
                part.resolved_map().bandwidth *= bandwidth
            if isinstance(part, SupervisedKernel):
                part.task, part.C = task if part.task == "auto" else part.task, C if part.C is None else part.C
        if isinstance(kernel, CompositeKernel):  # fitting one term may run circuits before the others are checked
            require_budgets(kernel.terms(), data.samples, self.planned_columns(data.samples))
        self.kernel_ = kernel.fit(data.samples, data.y)

    def _gram(self, samples: Any, kept: Ints, copies: int, way_out: str = _SMALLER_FIT) -> Floats:
        """The training matrix, if there is memory for its repair or for the ``copies`` of it that the solver makes."""
        copies = copies if self.repair is None or self.kernel_.is_exact else _REPAIR_COPIES
        what = f"fitting a {type(self).__name__} to {len(kept):,} rows"
        require_memory(8 * (1 + copies) * len(kept) ** 2, what, way_out)
        return samples[:, kept] if self._is_precomputed() else self.kernel_(samples)

    def _repaired(self, gram: Floats, row_weights: Floats | None = None) -> Repair:
        if self.repair is None or self.kernel_.is_exact:
            return Repair(gram, None)
        return repair_gram(gram, self.repair, row_weights)

    def _basis(self, data: TrainingSet, rows: Ints) -> Any:
        """Some training rows as ``kernel_(X, basis)`` takes them: the samples, or their positions if precomputed."""
        return data.kept[rows] if self._is_precomputed() else take(data.samples, rows)

    def _finish(self, gram: Any) -> Self:
        """Mark the fit as complete. A measured matrix cost shots, so it is kept; an exact one is dropped."""
        self.gram_: Floats | None = None if self.kernel_.is_exact else gram
        return self

    def _product(self, X: Any, basis: Any, coefficients: Floats, then: Callable[[Floats], Any] = np.asarray) -> Any:
        return kernel_product(self.kernel_, self._samples(X, self.kernel_, reset=False), basis, coefficients, then)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check alone would be a tenth of a one-row prediction
            check_is_fitted(self)


def checked_samples(kernel: Kernel | FeatureMap, X: Any) -> Any:
    """The samples as an estimator gives them to this kernel or map. Only that checks texts and oracles."""
    if not kernel.numeric:
        return indexable_samples(np.asarray(X) if hasattr(X, "__array__") else X)
    return _dense(check_array(X, dtype=np.float64, accept_sparse="csr", input_name="X"))


def real_targets(y: Any) -> Floats:
    """Regression targets as finite floats."""
    targets = np.asarray(y, dtype=np.float64)
    if not np.isfinite(targets).all():
        raise ValueError("y contains NaN or infinity")
    return targets


def changed_columns(model: Any, X: Any) -> str:
    """A sentence that shows how a table's columns differ from those at ``fit``. It is empty if they do not."""
    fitted = list(getattr(model, "feature_names_in_", ()))
    given = list(getattr(X, "columns", fitted))
    return f"The columns were {fitted} at fit, but are {given}." if fitted and given != fitted else ""


def _dense(rows: Any) -> Any:
    if not sparse.issparse(rows):
        return rows
    what = "a dense copy of the {:,} x {:,} samples".format(*rows.shape)
    require_memory(8 * rows.shape[0] * rows.shape[1], what, "reduce the features first, as TruncatedSVD does")
    return rows.toarray()


def _is_finite_array(data: Any, ndim: int, kinds: str) -> bool:
    """Whether an array can skip scikit-learn's checks, which would be a third of a small job."""
    shaped = type(data) is np.ndarray and data.ndim == ndim and data.size and data.dtype.kind in kinds
    return bool(shaped and np.isfinite(data).all())


def split_pipeline(model: Any, kinds: tuple[type, ...] = (Kernel, KernelEstimator)) -> tuple[Any, Any]:
    """The steps of a pipeline before the first of one of ``kinds``, or ``None``; and that step, or the model itself."""
    from sklearn.pipeline import Pipeline

    if not isinstance(model, Pipeline):
        return None, model
    holders = [at for at, (_, step) in enumerate(model.steps) if isinstance(step, kinds)]
    if not holders:
        raise TypeError("the pipeline has no quantum kernel; end it with an estimator such as QSVC or QSVR")
    preparation = model[: holders[0]] if holders[0] else None
    if preparation is not None:
        require_simulators(preparation)
    return preparation, model[holders[0]]


def require_simulators(model: Any) -> None:
    """Refuse a model that has a part which would run on a device."""
    for part in model.get_params().values():
        if isinstance(part, BackendClient) and not isinstance(part.opened_backend(), Simulator):
            raise ValueError(f"no shots may be spent here, so give the model's {type(part).__name__} backend='local'")
