"""From an estimator's ``kernel`` parameter to the kernel that it runs, with the defaults filled in."""

import inspect
from typing import Any, Self

from sklearn.base import clone
from sklearn.gaussian_process import kernels

from qkern.backend import QueuedDevice, Target
from qkern.ir.arrays import Floats
from qkern.kernels.base import ClassicalKernel, Kernel, ProductKernel, SumKernel, as_term
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.precomputed import PrecomputedKernel
from qkern.kernels.quantum import MapClient, QuantumKernel
from qkern.kernels.reuse import Reuse
from qkern.learn.auto_map import AutoMap
from qkern.runtime import Plan


class HoldsKernel:
    """An object with a ``kernel`` parameter, which may be left as ``None``."""

    kernel: Any

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``kernel__...`` and ``kernel__feature_map__...`` also reach the default kernel and map."""
        if any(name.startswith("kernel__") for name in params):
            kernel = params.get("kernel", self.kernel)
            params["kernel"] = kernel if isinstance(kernel, kernels.Kernel) else or_default(kernel)
            parts = {f"kernel__{name}": part for name, part in params["kernel"].get_params().items()} | params
            for path, part in parts.items():
                name = f"{path}__feature_map"
                is_missing = isinstance(part, QuantumKernel) and params.get(name, part.feature_map) is None
                if is_missing and any(other.startswith(f"{name}__") for other in params):
                    params = {name: None} | params | {name: AutoMap()}  # first, as scikit-learn's kernels go in order
        return super().set_params(**params)  # type: ignore[misc, no-any-return]


class SupervisedKernel(HoldsKernel, Kernel):
    """A kernel whose ``fit`` trains an inner ``kernel`` on the targets. An estimator fills in ``task`` and ``C``."""

    kernel: QuantumKernel | None
    task: str
    C: float | None

    def plan_training(self, X: Any) -> Plan:
        """The most that ``fit(X, y)`` would run."""
        raise NotImplementedError


def or_default(kernel: Any) -> Kernel:
    """The kernel that an estimator's ``kernel`` parameter stands for.

    scikit-learn's sums and products become qkern's if one of their terms is a qkern kernel.
    """
    if kernel is None:
        return FidelityKernel()
    if isinstance(kernel, str) and kernel == "precomputed":
        return PrecomputedKernel()
    if term := as_term(kernel):
        return term
    if not isinstance(kernel, kernels.Kernel):
        raise TypeError(
            "kernel must be a qkern kernel such as FidelityKernel(ZZMap()), one of scikit-learn's such as RBF(), a "
            f"function of two matrices, or 'precomputed', not {kernel!r}"
        )
    if not any(isinstance(part, Kernel) for part in kernel.get_params().values()):
        return ClassicalKernel(kernel)
    if not isinstance(kernel, kernels.Sum | kernels.Product):
        raise TypeError(f"only sums and products may hold a qkern kernel here, not a {type(kernel).__name__}")
    return (SumKernel if isinstance(kernel, kernels.Sum) else ProductKernel)(
        or_default(kernel.k1), or_default(kernel.k2)
    )


def kernel_parts(kernel: Any) -> list[Kernel]:
    """A kernel and all those inside it, such as the terms of a sum or the kernel that is to be trained."""
    held = (value for name, value in vars(kernel).items() if isinstance(value, Kernel) and not name.endswith("_"))
    return [kernel, *(part for inner in held for part in kernel_parts(inner))]


def quantum_parts(kernel: Kernel) -> list[QuantumKernel]:
    """Those of ``kernel_parts`` that run circuits."""
    return [part for part in kernel_parts(kernel) if isinstance(part, QuantumKernel)]


def adapted_kernel(
    kernel: Kernel | str | None, X: Any, weights: Floats | None = None, reuse: Reuse | None = None
) -> Kernel:
    """A copy of ``kernel`` in which each missing feature map is an ``AutoMap`` adapted to ``X``. No circuit is run.

    It shares exact values with other fits only if it is for a cloned estimator, which passes its ``reuse``.
    """
    adapted: Kernel = clone(or_default(kernel))
    for outer in kernel_parts(adapted):
        if isinstance(outer, SupervisedKernel) and outer.kernel is None:
            outer.kernel = FidelityKernel()
    for part in quantum_parts(adapted):
        if part.feature_map is None:
            part.feature_map = AutoMap()
        adapt_map(part, X, weights)
        part._reuse = reuse and Reuse(reuse.family)
    return adapted


def adapt_map(client: MapClient, X: Any, weights: Floats | None = None) -> None:
    """If the client's map is an ``AutoMap``, replace it by one that is adapted to ``X`` and fits the back end."""
    if isinstance(client.feature_map, AutoMap):
        adapted = clone(client.feature_map)
        adapted.adapt(X, weights, _known_qubits(client), client.opened_backend().noisy)
        client.feature_map = adapted


def _known_qubits(client: MapClient) -> int | None:
    """How many qubits the client may use, as far as that is known without asking a remote device.

    A run that a journal covers must need no network. Devices in the cloud all have room for the default map's copies.
    """
    options, backend = client.executor.options, client.opened_backend()
    size = None
    if not isinstance(backend, QueuedDevice) or isinstance(inspect.getattr_static(backend, "target"), Target):
        size = backend.target.num_qubits
    if options.qubits is None and size is None:
        return None
    return len(set(options.qubits or range(size or 0)).difference(options.exclude_qubits or ()))


def fitted_kernel(kernel: Kernel | None, X: Any, y: Any = None) -> Kernel:
    """The fitted copy of ``kernel`` that an estimator would keep as ``kernel_``."""
    return adapted_kernel(kernel, X).fit(X, y)
