"""What ``diagnose`` was given to examine: a kernel, an estimator, a pipeline or a Gram matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from qkern.backend import Simulator
from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.kernels.precomputed import PrecomputedKernel, symmetric_gram
from qkern.learn.base import KernelEstimator, or_default
from qkern.runtime import BackendClient


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel with the ``preparation`` that comes before it, or a ``gram`` of all rows. ``X`` may then be ``None``."""

    X: Any
    kernel: Kernel
    preparation: Pipeline | None = None
    class_weight: Any = None
    gram: Floats | None = None


def read_subject(given: Any, X: Any) -> Subject:
    """The parts of ``diagnose``'s first argument. Of a pipeline, the steps after the kernel are left out."""
    if hasattr(given, "__array__") or isinstance(given, list):
        return Subject(X, PrecomputedKernel(), gram=symmetric_gram(given, "the Gram matrix"))
    preparation = None
    if isinstance(given, Pipeline):
        holders = [at for at, (_, step) in enumerate(given.steps) if isinstance(step, Kernel | KernelEstimator)]
        if not holders:
            raise TypeError("the pipeline has no quantum kernel to diagnose; end it with a QSVC or QSVR")
        preparation, given = given[: holders[0]] if holders[0] else None, given[holders[0]]
    for step in () if preparation is None else preparation.get_params().values():
        if isinstance(step, BackendClient) and not isinstance(step.opened_backend(), Simulator):
            raise ValueError(f"diagnose spends no shots, so give the pipeline's {type(step).__name__} backend='local'")
    kernel = or_default(given.kernel if isinstance(given, KernelEstimator) else given)
    class_weight = getattr(given, "class_weight", None)
    if not isinstance(kernel, PrecomputedKernel):
        return Subject(X, kernel, preparation, class_weight)
    if preparation is not None:
        raise ValueError("a precomputed matrix cannot pass through a pipeline; give diagnose(gram, X, y)")
    return Subject(None, kernel, None, class_weight, symmetric_gram(np.asarray(X), "the Gram matrix"))
