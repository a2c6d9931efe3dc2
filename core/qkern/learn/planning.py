"""What a search over parameters would run."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from numbers import Integral
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, ParameterSampler, RandomizedSearchCV, check_cv
from sklearn.utils import _safe_indexing

from qkern.errors import refuses_too_large
from qkern.ir.arrays import Ints
from qkern.kernels.base import count, take
from qkern.kernels.features import QuantumFeatures
from qkern.kernels.quantum import MapClient
from qkern.learn.base import KernelEstimator, checked_samples, split_pipeline
from qkern.learn.kernel_setup import SupervisedKernel, adapted_kernel, or_default
from qkern.runtime import Plan

# Parameters that the sharing key leaves out. It covers the map and back end apart, and the rest change no circuit.
_UNKEYED_PARAMETERS = ("feature_map", "backend", "shots", "gamma", "outer")


@dataclass
class _Work:
    """Calls of one kernel or ``QuantumFeatures``, each as the positions of its rows and any columns in ``samples``."""

    kernel: Any
    samples: Any
    calls: list[tuple[Ints, ...]]
    shareable: bool = True

    def merge(self, other: "_Work") -> None:
        self.kernel = max(self.kernel, other.kernel, key=lambda kernel: kernel.executor.shots)
        self.calls += other.calls

    def plan(self) -> Plan:
        sides = (np.unique(np.concatenate(side)) for side in zip(*self.calls, strict=True))
        plan: Plan = self.kernel.plan(*(take(self.samples, side) for side in sides))
        if not plan.mitigation_shots:
            return plan
        # Each call that measures anything runs its own reference circuits; the plan of three rows estimates them.
        overhead = replace(self.kernel.plan(take(self.samples, slice(3))), entries=0, reused_entries=0)
        return sum([overhead] * (self._measuring_calls() - 1), plan)

    def _measuring_calls(self) -> int:
        if isinstance(self.kernel, QuantumFeatures):
            distinct = accumulate((rows for (rows,) in self.calls), np.union1d)
            return len(set(map(len, distinct)))
        known, calls = np.eye(count(self.samples), dtype=bool), 0
        for rows, columns in self.calls:
            calls += not known[np.ix_(rows, columns)].all()
            known[np.ix_(rows, columns)] = known[np.ix_(columns, rows)] = True
        return calls

    def sharing_key(self) -> Hashable:
        """A key that is equal for all work that shares measured entries, or ``None`` if this shares none."""
        if not (self.shareable and isinstance(kernel := self.kernel, MapClient)) or kernel.is_exact:
            return None
        executor = kernel.executor
        repeats = executor.options.journal or executor.is_remote or isinstance(executor.options.random_state, Integral)
        if not (executor.is_recorded and repeats):
            return None
        template, angles, _ = kernel.angles(self.samples)
        options = {
            name: value for name, value in kernel.get_params(deep=False).items() if name not in _UNKEYED_PARAMETERS
        }
        return str(joblib.hash([type(kernel), template.digest, angles, options, executor.backend.identity()]))


@refuses_too_large
def plan_search(search: GridSearchCV | RandomizedSearchCV, X: Any, y: Any = None, *, groups: Any = None) -> Plan:
    """What ``search.fit(X, y)`` would run for its kernels or ``QuantumFeatures``, with nothing run.

    Where a journal lets folds and candidates share entries, those count once. Every training row is taken to become
    a support vector, and the most expensive candidate to be the one that is refitted.

    >>> from qkern import QSVC, FidelityKernel
    >>> from qkern.feature_maps import ZZMap
    >>> search = GridSearchCV(QSVC(FidelityKernel(ZZMap(), shots=100, journal=True)), {"C": [1, 10, 100]}, cv=3)
    >>> plan_search(search, np.random.default_rng(0).normal(size=(12, 2)), [0, 1] * 6).entries
    66
    """
    models = [clone(search.estimator).set_params(**clone(params, safe=False)) for params in _candidates(search)]
    everything = np.arange(count(X))
    splits = list(check_cv(search.cv, y, classifier=is_classifier(search.estimator)).split(X, y, groups))
    shared: dict[Hashable, _Work] = {}

    def unshared(model: Any, train: Ints, test: Ints) -> Plan:
        """The plan of one fit and its predictions, apart from the work that it adds to ``shared``."""
        plan, works = _fit_and_predict(model, X, y, train, test)
        for work in works:
            if (key := work.sharing_key()) is None:
                plan += work.plan()
            elif shared.setdefault(key, work) is not work:
                shared[key].merge(work)
        return plan

    plans = [unshared(model, train, test) for model in models for train, test in splits]
    refits = [unshared(model, everything, everything[:0]) for model in models] if search.refit else []
    costliest = max(refits, key=lambda plan: (plan.shots, plan.circuits), default=Plan())
    return sum([*plans, *(work.plan() for work in shared.values())], costliest)


def _candidates(search: Any) -> Iterable[dict[str, Any]]:
    if isinstance(search, GridSearchCV):
        return list(ParameterGrid(search.param_grid))
    if not isinstance(search, RandomizedSearchCV):
        raise TypeError(f"only a GridSearchCV or RandomizedSearchCV can be planned, not a {type(search).__name__}")
    if not isinstance(search.random_state, Integral):
        raise ValueError("give the search a whole number as random_state, so that it draws the planned candidates")
    return list(ParameterSampler(search.param_distributions, search.n_iter, random_state=search.random_state))


def _fit_and_predict(model: Any, X: Any, y: Any, train: Ints, test: Ints) -> tuple[Plan, list[_Work]]:
    """The plan of any training of kernels, and the entries that are then needed."""
    preparation, estimator = split_pipeline(model, (KernelEstimator, QuantumFeatures))
    if not isinstance(estimator, KernelEstimator | QuantumFeatures):
        raise TypeError(f"the search must be over one of qkern's estimators, not a {type(estimator).__name__}")
    if preparation is not None:
        known = [None if data is None else _safe_indexing(data, train) for data in (X, y)]
        X = clone(preparation).fit(*known).transform(X)
    if isinstance(estimator, QuantumFeatures):
        return Plan(), [_Work(clone(estimator), checked_samples(estimator.resolved_map(), X), [(train,), (test,)])]
    samples = checked_samples(or_default(estimator.kernel), X)
    known, training, works = take(samples, train), Plan(), []
    columns = estimator.planned_columns(train)
    kernel: Any
    for kernel in adapted_kernel(estimator.kernel, known).terms():
        if trains := isinstance(kernel, SupervisedKernel):
            training += kernel.plan_training(known)
            kernel = clone(kernel.kernel).set_params(journal=False)
        works.append(_Work(kernel, samples, [(train, columns), (test, columns)], shareable=not trains))
    return training, works
