"""A kernel that fits its feature map to the targets."""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
from scipy.optimize import show_options
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted

from qkern.errors import BudgetError
from qkern.feature_maps.base import FeatureMap
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.kernels.alignment import resolve_task, target_columns
from qkern.kernels.base import Kernel, count, require_budgets, take
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.quantum import QuantumKernel
from qkern.learn.base import checked_samples
from qkern.learn.calibration import stratified_folds
from qkern.learn.kernel_setup import SupervisedKernel, adapted_kernel
from qkern.numerics import require_memory
from qkern.numerics.threads import one_blas_thread
from qkern.runtime import Executor, Plan, Usage
from qkern.training.descent import adam, is_flat, lbfgs, own_optimizer
from qkern.training.objective import GRADIENTS, Loss, Objective, alignment_loss, held_out_losses, own_loss, svm_loss
from qkern.training.parameters import Parameters
from qkern.validation import one_of, positive_number, whole_number

_FOLDS = 3
# Validation needs 12 rows. It uses at most 1,500 rows of an exact kernel, and with shots three batches or 60 rows,
# whichever is more. From 900 rows on, one fold is enough.
_MIN_VALIDATION_ROWS, _MEASURED_VALIDATION_ROWS, _ROWS_FOR_ONE_FOLD, _MAX_VALIDATION_ROWS = 12, 60, 900, 1500
# Training is accepted if it lowers the held-out loss by this many standard errors.
_CLEAR_GAIN = 1.5
_MATRICES_HELD = 4
_LARGEST_PENALTY = 1e6
_PRODUCTS_WORTH_THREADS = 1 << 28
_STALLED = (
    "training did not move: the loss is flat around the given map, or is already at a minimum there. If the kernel's "
    "entries are all near zero, start from other weights or a smaller bandwidth, or use fewer qubits"
)


def _of_trained(name: str) -> Any:
    """A method that calls the trained kernel's method of this name."""

    def method(self: "TrainedKernel", *args: Any, **options: Any) -> Any:
        return getattr(self._trained(), name)(*args, **options)

    method.__doc__ = f"The trained kernel's ``{name}``."
    return method


@dataclass(eq=False, repr=False)
class TrainedKernel(SupervisedKernel):
    """A quantum kernel whose ``fit(X, y)`` trains the weights and the bandwidth of its feature map.

    Estimators fit their kernel, so ``QSVC(kernel=TrainedKernel(...))`` trains on each fold of a pipeline or a grid.
    The result is kept only if cross-validation shows that it helps; otherwise the kernel stays as it was given.
    Every circuit runs through one copy of ``kernel``, under its budget and journal.

    Args:
        kernel: A ``FidelityKernel``, ``ProjectedKernel`` or ``RandomizedKernel``; by default the estimators' own.
        train_weights: Whether to train the map's weights, if it has any.
        train_bandwidth: ``"shared"`` for one, ``"per_feature"``, or ``None`` to keep it. Training starts from the best
            of the given bandwidth and eight others.
        loss: ``"alignment"``, centred; ``"svm"``, the optimum of a support vector machine; or a function
            ``loss(gram, y)`` that returns a number, or a number and its gradient in ``gram``.
        C: The penalty of that machine, and of the one that validates. By default that of the ``QSVC``, or 1.
        optimizer: ``"auto"`` gives exact gradients on all rows to L-BFGS, and others to ``"adam"``. Also a method of
            SciPy's ``minimize``, a function ``f(fun, x0, jac=None, bounds=None)``, or an object with that as
            ``minimize``. ``x0`` holds the weights and then the logarithms of the bandwidths.
        validate: Whether to train on three folds first, and keep the untrained map unless an SVM's loss on the
            held-out rows falls clearly. ``"auto"`` does unless the loss or optimizer is your own. It needs 12 rows.
        task: ``"classification"``, ``"regression"``, or ``"auto"`` to tell by the number of distinct targets.
        gradient: ``"analytic"``, ``"shift"`` (parameter shift), ``"differences"`` or ``"spsa"``. ``"auto"`` takes the
            first where the simulator has it, else differences for exact kernels of up to 32 parameters, else SPSA.
        max_iter: The most steps of each training run.
        learning_rate: The size of Adam's first step.
        batch_size: The most rows in a step. With more, each step draws its own.
        random_state: Fixes the batches and SPSA's directions. A journal can resume only a run that has a seed.

    Attributes:
        kernel_: The kernel with the trained map, which is ``kernel_.feature_map``.
        accepted_: False if the untrained map was kept, because validation preferred it or training did not move.
        loss_curve_: The loss at each step of the last training run.
        gradient_: The method that was used.

    >>> from qkern.feature_maps import AngleMap
    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> trained = TrainedKernel(FidelityKernel(AngleMap()), train_bandwidth="per_feature").fit(X, X[:, 0] > 0)
    >>> useful, useless = trained.kernel_.feature_map.bandwidth
    >>> bool(useful > 5 * useless)
    True
    """

    kernel: QuantumKernel | None = None
    _: KW_ONLY
    train_weights: bool = True
    train_bandwidth: str | None = "shared"
    loss: str | Callable[[Floats, Any], Any] = "alignment"
    C: float | None = None
    optimizer: Any = "auto"
    validate: bool | str = "auto"
    task: str = "auto"
    gradient: str = "auto"
    max_iter: int = 50
    learning_rate: float = 0.2
    batch_size: int = 1000
    random_state: Any = 0

    __call__, evaluate, estimate = _of_trained("__call__"), _of_trained("evaluate"), _of_trained("estimate")
    diag, to_qasm = _of_trained("diag"), _of_trained("to_qasm")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train a copy of the kernel. A run that cannot fit in the budget is refused before it starts."""
        self.__dict__.pop("kernel_", None)
        objective = self._objective(X, y)
        kernel, parameters = objective.kernel, objective.parameters
        try:  # a run that the budget stops halfway would waste its shots
            require_budgets([self] if self._has_known_steps() else [], X)
        except BudgetError as error:
            advice = "This is all of the training: a lower max_iter or batch_size makes it cheaper."
            raise BudgetError(f"{error} {advice}") from None
        is_short = objective.batch_size**2 << parameters.lowered.template.num_qubits < _PRODUCTS_WORTH_THREADS
        with one_blas_thread() if is_short else nullcontext():
            trained = self._validated_map(objective, y)
        if self._stalled and (trained is not None or not objective.is_noisy(count(X))):
            warnings.warn(_STALLED, ConvergenceWarning, stacklevel=3)
            trained = trained if objective.is_noisy(count(X)) else None
        self.accepted_ = trained is not None
        kernel.feature_map = parameters.untrained_map() if trained is None else trained
        self.gradient_ = objective.method
        self.kernel_: QuantumKernel = kernel.fit(X, y)
        return self

    def plan_training(self, X: Any) -> Plan:
        """The most that ``fit(X, y)`` would run, if nothing is in a journal yet."""
        if not self._has_known_steps():
            raise ValueError("training with your own optimizer cannot be planned, as its number of steps is unknown")
        objective = clone(self).set_params(kernel=self._unjournalled())._objective(X, None, planning=True)
        total = count(objective.samples)

        def matrices(rows: int, times: int) -> list[Plan]:
            return [objective.kernel.plan(take(objective.samples, slice(rows)))] * times if times else []

        def training(rows: int) -> list[Plan]:
            size, starts = min(rows, self.batch_size), len(objective.parameters.starts())
            return matrices(size, starts * (starts > 1)) + [objective.plan_step(np.arange(size))] * self.max_iter

        checked, folds = self._validation_sizes(total, objective.kernel.is_exact)
        by_fold = (training(total - len(range(fold, checked, _FOLDS))) for fold in range(folds))
        # Validation measures the untrained map and each fold's. The final map's entries are part of the final matrix.
        return sum(chain(training(total), *by_fold, matrices(checked, folds + bool(folds))), Plan())

    def map_terms(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        return change(self._trained())

    def resolved(self) -> Kernel:
        return self._trained()

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run. Before ``fit``, this includes the training on ``X``."""
        if hasattr(self, "kernel_"):
            return self.kernel_.plan(X, Y)
        untrained: Any = adapted_kernel(self._unjournalled(), X)
        plan: Plan = self.plan_training(X) + untrained.plan(X, Y)
        return plan

    @property
    def executor(self) -> Executor:
        """The trained kernel's executor. Before ``fit`` it leaves out the journal, as the plan does."""
        return self.kernel_.executor if hasattr(self, "kernel_") else self._unjournalled().executor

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

    def _unjournalled(self) -> QuantumKernel:
        """A copy without the journal, for plans: which steps a journal holds cannot be known in advance."""
        kernel: QuantumKernel = clone(self._given()).set_params(journal=False)
        return kernel

    def _current(self) -> QuantumKernel:
        return self.kernel_ if hasattr(self, "kernel_") else self._given()

    def _trained(self) -> QuantumKernel:
        check_is_fitted(self, "kernel_", msg="This %(name)s is not trained yet; call fit(X, y) first.")
        return self.kernel_

    def _has_known_steps(self) -> bool:
        """Whether the optimiser is qkern's own, which takes at most ``max_iter`` steps."""
        return self.optimizer in ("auto", "adam")

    def _validation_sizes(self, total: int, exact: bool) -> tuple[int, int]:
        """How many rows validation uses, and how many of its folds are run."""
        built_in = isinstance(self.loss, str) and self._has_known_steps()
        if not (built_in if self.validate == "auto" else self.validate) or total < _MIN_VALIDATION_ROWS:
            return 0, 0
        checked = min(
            total, _MAX_VALIDATION_ROWS if exact else max(_MEASURED_VALIDATION_ROWS, _FOLDS * self.batch_size)
        )
        return checked, _FOLDS if checked < _ROWS_FOR_ONE_FOLD else 1

    def _validated_map(self, objective: Objective, y: Any) -> FeatureMap | None:
        """The trained map, or ``None`` unless an SVM does clearly better with it on rows that neither has seen."""
        everything = np.arange(len(objective.targets))
        size, folds = self._validation_sizes(len(everything), objective.kernel.is_exact)
        if not folds:
            return self._train(objective, everything)
        trial = replace(objective, rng=deepcopy(objective.rng))  # the final run draws the same with or without this
        rows = np.sort(trial.rng.permutation(everything)[:size])
        targets, regression = _checked_targets(y, self.task)
        targets = targets[rows]
        strata = np.argsort(np.argsort(targets[:, 0])) // _FOLDS if regression else targets.argmax(axis=1)
        held = stratified_folds(strata, _FOLDS, trial.rng) == np.arange(folds)[:, None]

        def losses(feature_map: FeatureMap, masks: Bools) -> Floats:
            gram, C = objective.gram(feature_map, rows), self._penalty()
            return np.concatenate([held_out_losses(gram, targets, mask, C=C, regression=regression) for mask in masks])

        untrained = losses(objective.parameters.untrained_map(), held)
        by_fold = (losses(self._train(trial, np.delete(everything, rows[mask])), mask[None]) for mask in held)
        if not _clearly_lower(np.concatenate(list(by_fold)), untrained):
            return None
        # Training on all rows may end in another minimum than it did on the folds.
        trained = self._train(objective, everything)
        return trained if _clearly_lower(losses(trained, held), untrained) else None

    def _train(self, objective: Objective, rows: Ints) -> FeatureMap:
        """The map after training on some rows."""
        parameters, whole = objective.parameters, len(rows) <= self.batch_size
        gradient = objective.gradient

        def batch() -> Ints:
            return rows if whole else objective.rng.choice(rows, self.batch_size, replace=False)

        starts, first = parameters.starts(), batch()
        value, step = partial(objective.value, rows=first), partial(gradient, rows=first)
        start = min(starts, key=value) if len(starts) > 1 else starts[0]
        noisy = objective.is_noisy(len(rows))

        def descend(start: Floats) -> tuple[Floats, list[float]]:
            if not self._has_known_steps():
                return own_optimizer(self.optimizer, value, step, start, parameters, self.max_iter)
            if self.optimizer == "auto" and not noisy:
                return lbfgs(step, start, parameters, self.max_iter)
            return adam(lambda vector: gradient(vector, batch()), start, parameters, self.max_iter, self.learning_rate)

        vector, curve = descend(start)
        # Trying other weights is not in the plan, so it is done only where it costs no shots.
        if objective.kernel.is_exact and is_flat(curve, noisy=noisy):
            best = min([vector, *parameters.restarts(vector)], key=value)
            if not is_flat([value(vector), value(best)], noisy=False):
                vector, curve = descend(start := best)
        self.loss_curve_ = curve
        # An optimiser's last step is not on its curve, so an exact loss is evaluated again.
        is_stuck = is_flat(curve, noisy=noisy) and (noisy or is_flat([value(start), value(vector)], noisy=False))
        self._stalled = start is starts[0] and is_stuck
        return parameters.map_at(vector)

    def _penalty(self) -> float:
        return 1.0 if self.C is None else min(self.C, _LARGEST_PENALTY)

    def _check_parameters(self) -> None:
        one_of("gradient", self.gradient, GRADIENTS)
        if self.train_bandwidth is not None:
            one_of("train_bandwidth", self.train_bandwidth, ("shared", "per_feature"))
        if not callable(self.loss):
            one_of("loss", self.loss, ("alignment", "svm"))
        if isinstance(self.optimizer, str) and not self._has_known_steps():
            show_options("minimize", self.optimizer, disp=False)  # refuses a method that SciPy lacks
        elif not (self._has_known_steps() or callable(getattr(self.optimizer, "minimize", self.optimizer))):
            raise ValueError(f"optimizer must be a name, a function or have a minimize method, not {self.optimizer!r}")
        if self.validate not in ("auto", True, False):
            raise ValueError(f"validate must be 'auto', True or False, not {self.validate!r}")
        whole_number("max_iter", self.max_iter)
        whole_number("batch_size", self.batch_size, least=3)
        positive_number("C", self._penalty())
        positive_number("learning_rate", self.learning_rate)

    def _objective(self, X: Any, y: Any, *, planning: bool = False) -> Objective:
        """Check all parameters and the data, and set up the loss. Nothing is run. A plan needs no ``y``."""
        self._check_parameters()
        y = np.arange(count(X)) % 2 if planning else y
        targets, regression = _checked_targets(y, self.task)
        check_consistent_length(X, targets)
        loss: Loss = alignment_loss
        has_gradient = True
        if callable(self.loss):
            loss, targets, size = partial(own_loss, self.loss), np.asarray(y), min(len(targets), self.batch_size)
            rows = np.linspace(0, len(targets) - 1, size).astype(np.intp)
            has_gradient = loss((1 + np.eye(size)) / 2, targets[rows])[1] is not None
        elif self.loss == "svm":
            loss = partial(svm_loss, C=self._penalty(), regression=regression)

        kernel: Any = adapted_kernel(self._given(), X)
        features = kernel.feature_map.encode(X)
        parameters = Parameters(kernel.feature_map, features, bool(self.train_weights), self.train_bandwidth)
        samples = checked_samples(kernel, X)
        rng, size = np.random.default_rng(self.random_state), min(len(targets), self.batch_size)
        require_memory(8 * _MATRICES_HELD * size**2, f"a training step on {size:,} rows", "lower batch_size")
        objective = Objective(kernel, parameters, samples, targets, loss, size, rng)
        objective.choose(self.gradient, has_gradient)
        return objective


def _clearly_lower(losses: Floats, others: Floats) -> bool:
    gains = others - losses
    return bool(gains.mean() > _CLEAR_GAIN * gains.std() / math.sqrt(len(gains)))


def _checked_targets(y: Any, task: str) -> tuple[Floats, bool]:
    """A column for each class or standardised target, and whether the task is regression."""
    targets = target_columns(y, task)
    if resolve_task(y, task) == "classification":
        return targets, False
    return (targets - targets.mean(axis=0)) / np.sqrt(targets.var(axis=0).mean()), True
