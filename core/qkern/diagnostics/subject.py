"""What ``diagnose`` was given to examine: a kernel, quantum features, a model that holds either, or measured values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from qkern.backend.simulator import runs_any_gate
from qkern.feature_maps.base import FeatureMap
from qkern.ir.arrays import Floats
from qkern.kernels.base import Kernel
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.precomputed import PrecomputedKernel, symmetric_gram
from qkern.kernels.projected import ProjectedKernel
from qkern.kernels.quantum import MapClient, QuantumKernel
from qkern.learn.base import KernelEstimator, split_pipeline
from qkern.learn.kernel_setup import SupervisedKernel, kernel_parts, or_default, quantum_parts


@dataclass(frozen=True, eq=False)
class Subject:
    """A kernel with the ``preparation`` that comes before it. Quantum features stand as the Gaussian kernel on them.

    Attributes:
        measured: A Gram matrix or quantum features of all rows. If nothing else is known, the kernel is precomputed
            and ``X`` may be ``None``.
        pipeline: For quantum features that a model follows, an exact copy of the whole.
    """

    X: Any
    kernel: Kernel
    preparation: Pipeline | None = None
    class_weight: Any = None
    measured: Floats | None = None
    measured_features: bool = False
    pipeline: Pipeline | None = None


def read_subject(given: Any, X: Any, measured: Any = None) -> Subject:
    """The parts of ``diagnose``'s first argument. Of a pipeline, the steps after a kernel are left out."""
    if hasattr(given, "__array__") or isinstance(given, list):
        if measured is not None:
            raise ValueError("with measured=, the first argument must be the kernel or features that were measured")
        are_features = len(set(np.shape(given))) == 2
        return Subject(X, PrecomputedKernel(), None, None, _checked(given, are_features), are_features)
    steps = [step for _, step in given.steps] if hasattr(given, "steps") else [given]
    of_features = any(isinstance(step, QuantumFeatures) for step in steps) and not any(map(_is_quantum_kernel, steps))
    preparation, holder = split_pipeline(given, (QuantumFeatures,) if of_features else (Kernel, KernelEstimator))
    class_weight, pipeline = getattr(steps[-1] if of_features else holder, "class_weight", None), None
    if of_features:
        kernel: Kernel = ProjectedKernel(**holder.get_params(deep=False) | {"feature_map": holder.resolved_map()})
        if hasattr(given, "predict"):
            _make_exact((pipeline := clone(given))[steps.index(holder)])
    else:
        kernel = or_default(holder.kernel if isinstance(holder, KernelEstimator) else holder)
    if isinstance(kernel, PrecomputedKernel):
        if preparation is not None or measured is not None:
            raise ValueError("a precomputed matrix takes no pipeline and no measured=; give diagnose(gram, X, y)")
        X, measured = None, np.asarray(X)
    if measured is None:
        return Subject(X, kernel, preparation, class_weight, pipeline=pipeline)
    if not isinstance(kernel, PrecomputedKernel) and isinstance(holder, KernelEstimator):
        # The default map is adapted to the training rows, so only a fitted estimator knows the map that was run.
        check_is_fitted(holder, msg="with measured=, give the kernel that was run, or a fitted %(name)s")
        kernel = holder.kernel_.map_terms(lambda term: term)
    are_features = of_features or (isinstance(kernel, ProjectedKernel) and len(set(np.shape(measured))) == 2)
    return Subject(X, kernel, preparation, class_weight, _checked(measured, are_features), are_features)


def exact_twin(kernel: Kernel) -> Kernel:
    """A copy of the kernel that runs without shots, and so spends nothing."""
    twin: Kernel = clone(kernel)
    for part in quantum_parts(twin):
        _make_exact(part)
        part._reuse = None
    if not twin.is_exact:
        raise ValueError(f"diagnose has no exact form of a {type(kernel).__name__}, and will not spend shots on it")
    return twin


def reads_labels(kernel: Kernel) -> bool:
    """Whether fitting may depend on ``y``. Any ``fit`` that is not known to ignore it counts."""
    return any(type(term).fit not in (Kernel.fit, ProjectedKernel.fit) for term in kernel.terms())


def scalable_map(kernel: Kernel) -> FeatureMap | None:
    """The kernel's feature map, if it has a bandwidth."""
    feature_map = kernel.resolved_map() if isinstance(kernel, QuantumKernel) else None
    return feature_map if feature_map is not None and "bandwidth" in feature_map.get_params() else None


def _make_exact(client: MapClient) -> None:
    """Make it run without shots on its own simulator, or else on the local one."""
    free = dict.fromkeys(["shots", "journal", "max_shots", "max_cost", "max_seconds"]) | {"bit_flips": 0}
    if not runs_any_gate(client.opened_backend()):
        client.backend = "local"
    client.set_params(**{name: value for name, value in free.items() if name in client.get_params(deep=False)})


def _is_quantum_kernel(step: Any) -> bool:
    kernel = or_default(step.kernel) if isinstance(step, KernelEstimator) else step
    return isinstance(kernel, Kernel) and any(isinstance(p, MapClient | SupervisedKernel) for p in kernel_parts(kernel))


def _checked(values: Any, are_features: bool) -> Floats:
    if are_features:
        return np.asarray(check_array(values, dtype=np.float64, input_name="the measured features"))
    return symmetric_gram(values, "the Gram matrix")
