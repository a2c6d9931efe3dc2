"""What ``diagnose`` was given to examine: a kernel, quantum features, a model that holds either, or measured values."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from qkern.backend.simulator import runs_any_gate
from qkern.feature_maps.base import FeatureMap
from qkern.kernels.base import Kernel
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.precomputed import PrecomputedKernel, symmetric_gram
from qkern.kernels.projected import ProjectedKernel
from qkern.kernels.quantum import MapClient, QuantumKernel
from qkern.learn.base import KernelEstimator, split_pipeline
from qkern.learn.kernel_setup import SupervisedKernel, kernel_parts, or_default, quantum_parts
from qkern.mitigation import Estimate


class Subject:
    """The parts of ``diagnose``'s first argument. Quantum features stand as the Gaussian kernel on them.

    Attributes:
        preparation: The steps of a pipeline before the ``kernel``, if there are any.
        measured: A Gram matrix of all rows or, if ``measured_features``, their quantum features. If nothing else is
            known, the kernel is precomputed and ``X`` may be ``None``.
        pipeline: For quantum features that a model follows, an exact copy of the whole.
    """

    def __init__(self, given: Any, X: Any, measured: Any = None) -> None:
        if only_values := hasattr(given, "__array__") or isinstance(given, list | Estimate):
            if measured is not None:
                raise ValueError("with measured=, the first argument must be the kernel or features that were measured")
            given, measured = "precomputed", given
        steps = [step for _, step in given.steps] if hasattr(given, "steps") else [given]
        parts = [given, *(given.get_params().values() if hasattr(given, "steps") else ())]
        of_features = any(isinstance(part, QuantumFeatures) for part in parts) and not any(map(_runs_kernel, steps))
        if of_features and not any(isinstance(step, QuantumFeatures) for step in steps):
            raise TypeError("QuantumFeatures must be a step of the pipeline itself; give this model in baselines=")
        kinds = (QuantumFeatures,) if of_features else (Kernel, KernelEstimator)
        self.preparation, holder = split_pipeline(given, kinds)
        class_weight = getattr(steps[-1] if of_features else holder, "class_weight", None)
        self.class_weight = "balanced" if class_weight == "balanced_subsample" else class_weight
        self.X, self.pipeline = X, None
        if of_features:
            if hasattr(given, "predict"):
                self.pipeline = clone(given)
                _make_exact(self.pipeline[steps.index(holder)])
            holder = ProjectedKernel(**holder.get_params(deep=False) | {"feature_map": holder.resolved_map()})
        self.kernel = or_default(holder.kernel if isinstance(holder, KernelEstimator) else holder)
        if isinstance(self.kernel, PrecomputedKernel) and not only_values:
            if self.preparation is not None or measured is not None:
                raise ValueError("a precomputed matrix takes no pipeline and no measured=; give diagnose(gram, X, y)")
            self.X, measured = None, X
        elif measured is not None and isinstance(holder, KernelEstimator):
            # The default map is adapted to the training rows, so only a fitted estimator knows the map that was run.
            check_is_fitted(holder, msg="with measured=, give the kernel that was run, or a fitted %(name)s")
            self.kernel = holder.kernel_.map_terms(lambda term: term)
        self.measured: Any = measured.values if isinstance(measured, Estimate) else measured
        may_be_features = measured is not None and (only_values or isinstance(self.kernel, ProjectedKernel))
        self.measured_features = may_be_features and (of_features or len(set(np.shape(self.measured))) == 2)
        if self.measured_features:
            self.measured = check_array(self.measured, dtype=np.float64, input_name="the measured features")
        elif measured is not None:
            self.measured = symmetric_gram(self.measured, "the Gram matrix")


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


def _runs_kernel(step: Any) -> bool:
    kernel = or_default(step.kernel) if isinstance(step, KernelEstimator) else step
    return isinstance(kernel, Kernel) and any(isinstance(p, MapClient | SupervisedKernel) for p in kernel_parts(kernel))
