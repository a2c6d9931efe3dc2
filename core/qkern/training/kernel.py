"""A kernel that fits its feature map to the targets."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any, Self, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import ThreadpoolController

from qkern.backend import BudgetError
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.alignment import resolve_task, target_columns
from qkern.kernels.base import Kernel
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.base import adapted_kernel, take
from qkern.learn.svc import QSVC
from qkern.mitigation import Estimate
from qkern.runtime import Plan, Usage
from qkern.training.descent import adam, lbfgs
from qkern.training.losses import Loss, alignment_loss, svm_loss
from qkern.training.objective import GRADIENTS, Objective
from qkern.training.parameters import Parameters
from qkern.validation import one_of, positive_number, whole_number

_PRODUCTS_WORTH_THREADS = 1 << 28
_thread_pools = cache(ThreadpoolController)


class TrainedKernel(Kernel):
    """A quantum kernel whose ``fit(X, y)`` trains the weights and the bandwidth of its feature map.

    Estimators fit their kernel, so ``QSVC(kernel=TrainedKernel(...))`` trains on each fold of a pipeline or a grid.
    Every circuit runs through one copy of ``kernel``, under its budget and journal.

    Args:
        kernel: A ``FidelityKernel``, ``ProjectedKernel`` or ``RandomizedKernel``; by default the estimators' own.
        train_weights: Whether to train the map's weights, if it has any.
        train_bandwidth: ``"shared"`` for one, ``"per_feature"``, or ``None`` to keep it. Training starts from the best
            of the given bandwidth and eight others.
        loss: ``"alignment"``, centred; or ``"svm"``, the optimum of a support vector machine.
        C: The penalty of that machine.
        task: ``"classification"``, ``"regression"``, or ``"auto"`` to tell by the number of distinct targets.
        gradient: ``"analytic"``, ``"shift"`` (parameter shift), ``"differences"`` or ``"spsa"``. ``"auto"`` takes the
            first where the simulator has it and the map is narrow, else differences for exact kernels of up to 32
            parameters, else SPSA.
        max_iter: The most steps. Exact gradients on all rows go to L-BFGS, which may stop sooner; others go to Adam.
        learning_rate: The size of Adam's first step.
        batch_size: The most rows in a step. With more, each step draws its own.
        random_state: Fixes the batches and SPSA's directions. A journal can resume only a run that has a seed.

    Attributes:
        kernel_: The kernel with the trained map, which is ``kernel_.feature_map``.
        loss_curve_: The loss at each step.
        gradient_: The method that was used.

    >>> from qkern.feature_maps import AngleMap
    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> trained = TrainedKernel(FidelityKernel(AngleMap()), train_bandwidth="per_feature").fit(X, X[:, 0] > 0)
    >>> useful, useless = trained.kernel_.feature_map.bandwidth
    >>> bool(useful > 5 * useless)
    True
    """

    kernel_: QuantumKernel

    def __init__(
        self,
        kernel: QuantumKernel | None = None,
        *,
        train_weights: bool = True,
        train_bandwidth: str | None = "shared",
        loss: str = "alignment",
        C: float = 1.0,
        task: str = "auto",
        gradient: str = "auto",
        max_iter: int = 50,
        learning_rate: float = 0.2,
        batch_size: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.train_weights = train_weights
        self.train_bandwidth = train_bandwidth
        self.loss = loss
        self.C = C
        self.task = task
        self.gradient = gradient
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a copy of the kernel. A run that cannot fit in the budget is refused before it starts."""
        self.__dict__.pop("kernel_", None)
        objective = self._objective(X, y)
        kernel, parameters, total = objective.kernel, objective.parameters, len(objective.targets)
        method, size = objective.choose(self.gradient), min(total, self.batch_size)

        def batch() -> Ints:
            return np.arange(total) if size == total else objective.rng.choice(total, size, replace=False)

        def step(vector: Floats) -> tuple[float, Floats]:
            found: tuple[float, Floats] = getattr(objective, method)(vector, batch())
            return found

        starts, rows = parameters.starts(), batch()
        if not kernel.is_exact:
            matrices = self.max_iter * objective.matrices_per_step(method, size) + len(starts) * (len(starts) > 1)
            _check_budget(kernel, matrices, take(objective.samples, rows), X)
        with _threads_for(size**2 << parameters.lowered.template.num_qubits):
            start = min(starts, key=partial(objective.value, rows=rows)) if len(starts) > 1 else starts[0]
            if kernel.is_exact and size == total and method != "spsa":
                vector, self.loss_curve_ = lbfgs(step, start, parameters, self.max_iter)
            else:
                vector, self.loss_curve_ = adam(step, start, parameters, self.max_iter, self.learning_rate)
        kernel.feature_map = parameters.map_at(vector)
        self.gradient_, self.kernel_ = method, kernel.fit(X, y)
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``kernel__...`` also reaches the default kernel and map, as it does in an estimator."""
        nested = {name: params.pop(name) for name in list(params) if name.startswith("kernel__")}
        super().set_params(**params)
        if nested:
            holder = QSVC(kernel=self.kernel).set_params(**nested)
            self.kernel = cast(QuantumKernel, holder.kernel)
        return self

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        return self._trained()(X, Y)

    def matrix(self, X: Any, Y: Any = None, **options: Any) -> Floats:
        """The trained kernel's ``matrix``, which takes the same options."""
        return self._trained().matrix(X, Y, **options)

    def diag(self, X: Any) -> Floats:
        return self._trained().diag(X)

    def estimate(self, X: Any, Y: Any = None, *, shots: Ints | None = None) -> Estimate:
        """The trained kernel's matrix with its standard errors."""
        trained: Any = self._trained()
        found: Estimate = trained.estimate(X, Y, shots=shots)
        return found

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run, training aside."""
        current: Any = self._current()
        found: Plan = current.plan(X, Y)
        return found

    @property
    def usage(self) -> Usage:
        """What the last ``fit`` and all calls since have run."""
        return self.kernel_.usage if hasattr(self, "kernel_") else Usage()

    @property
    def numeric(self) -> bool:
        return self._current().numeric

    @property
    def is_exact(self) -> bool:
        return self._current().is_exact

    def _given(self) -> QuantumKernel:
        if self.kernel is not None and not isinstance(self.kernel, QuantumKernel):
            raise TypeError(f"kernel must be a quantum kernel, such as FidelityKernel(ZZMap()), not {self.kernel!r}")
        return FidelityKernel() if self.kernel is None else self.kernel

    def _current(self) -> QuantumKernel:
        return self.kernel_ if hasattr(self, "kernel_") else self._given()

    def _trained(self) -> QuantumKernel:
        check_is_fitted(self, "kernel_", msg="This %(name)s is not trained yet; call fit(X, y) first.")
        return self.kernel_

    def _objective(self, X: Any, y: Any) -> Objective:
        """Check all parameters and the data, and set up the loss. Nothing is run."""
        one_of("gradient", self.gradient, GRADIENTS)
        if self.train_bandwidth is not None:
            one_of("train_bandwidth", self.train_bandwidth, ("shared", "per_feature"))
        whole_number("max_iter", self.max_iter)
        whole_number("batch_size", self.batch_size, least=3)
        positive_number("C", self.C)
        positive_number("learning_rate", self.learning_rate)
        task = resolve_task(y, self.task)
        targets = target_columns(y, task)
        if task == "regression":
            targets = (targets - targets.mean(axis=0)) / np.sqrt(targets.var(axis=0).mean())
        loss: Loss = alignment_loss
        if one_of("loss", self.loss, ("alignment", "svm")) == "svm":
            loss = partial(svm_loss, C=self.C, regression=task == "regression")

        kernel: Any = adapted_kernel(self._given(), X)
        features = kernel.feature_map.encode(X)
        check_consistent_length(features, targets)
        parameters = Parameters(kernel.feature_map, features, bool(self.train_weights), self.train_bandwidth)
        samples = np.asarray(X, dtype=np.float64) if kernel.numeric else X
        return Objective(kernel, parameters, samples, targets, loss, np.random.default_rng(self.random_state))


def _threads_for(products: int) -> AbstractContextManager[Any]:
    """Short steps run on one thread: between them, NumPy's and SciPy's BLAS threads would spin against each other."""
    return _thread_pools().limit(limits=1, user_api="blas") if products < _PRODUCTS_WORTH_THREADS else nullcontext()


def _check_budget(kernel: Any, matrices: float, batch: Any, X: Any) -> None:
    """Half a training run is worth nothing, so the whole of it and the final matrix must be affordable."""
    if kernel.max_shots is None and not kernel.opened_backend().target.paid:
        return
    fresh = clone(kernel).set_params(journal=False, max_shots=None)
    needed = math.ceil(matrices * fresh.plan(batch).shots) + fresh.plan(X).shots
    if needed > (kernel.max_shots or 0):
        raise BudgetError(
            f"training and the final matrix take up to {needed:,} shots on {kernel.opened_backend().name}, but "
            f"max_shots is {kernel.max_shots}. Lower max_iter, batch_size or shots, or give the kernel "
            f"max_shots={needed:_} and more for any later call, such as predict."
        )
