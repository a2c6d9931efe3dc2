"""The four learners of Muser et al., Figure 1b, with their oracle queries counted."""

from collections.abc import Callable
from itertools import combinations, product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from qkern.algorithms import count_queries
from qkern.backend import Backend
from qkern.feature_maps.grover import GroverMap
from qkern.feature_maps.indicators import Indicator, read_indicators
from qkern.ir.arrays import Floats
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.interval import NOT_FOUND, IntervalKernel
from qkern.learn.search import GroverSearch
from qkern.learn.svc import QSVC
from qkern.validation import one_of, whole_number

APPROACHES = ("classical kernel", "classical preprocessing", "quantum kernel", "quantum preprocessing")


class Cost(NamedTuple):
    """What one call ran.

    Attributes:
        queries: Calls of an indicator function, classical or as an oracle.
        shots: Runs of a circuit.
        reads: Further evaluations of predicates and oracle circuits, made to build or check their oracles.
    """

    queries: int
    shots: int
    reads: int


class ScanningKernel(IntervalKernel):
    """The interval kernel on indicator functions, which scans both functions anew for each entry."""

    numeric: ClassVar[bool] = False
    queries = 0

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        sides = X, X if Y is None else Y
        positions = np.zeros(len(sides[0])), np.zeros(len(sides[1]))
        for pair in combinations(range(len(X)), 2) if Y is None else product(range(len(X)), range(len(Y))):
            for side, found, index in zip(sides, (positions[0], positions[Y is not None]), pair, strict=True):
                found[index], queries = _scanned(side[index])
                self.queries += queries
        return super().evaluate(positions[0], positions[Y is not None])


def _scanned(indicator: Indicator) -> tuple[int, int]:
    """The position that a classical scan finds, and its number of queries."""
    position = indicator.scan()
    return (NOT_FOUND, indicator.size) if position is None else (position, position + 1)


class IndicatorLearner(ClassifierMixin, BaseEstimator):
    """Classifies indicator functions by an SVM on the interval kernel, and counts what that costs.

    The marked element is found by a scan or by Grover's search, once for each sample ("preprocessing") or anew
    inside each kernel entry ("kernel"). Costs are counted from what runs. The quantum approaches do not repeat a
    circuit that they have already run, so a function that they have seen before costs less.

    Args:
        approach: ``"classical kernel"``, ``"classical preprocessing"``, ``"quantum kernel"`` or
            ``"quantum preprocessing"``.
        interval: The length of an interval, a power of two up to N/2.
        size: N. Only predicates and circuits with work qubits need it.
        C: The SVM's penalty.
        shots: For each entry of the quantum kernel.
        backend: Where the quantum approaches run.
        max_shots: A hard budget, which paid devices require.
        random_state: Makes simulated sampling repeatable.

    Attributes:
        svc_: The fitted ``QSVC``.
        training_cost_: The ``Cost`` of ``fit``.

    >>> X, y = np.eye(16), np.arange(16) < 8
    >>> IndicatorLearner("quantum preprocessing", interval=4).fit(X[::2], y[::2]).predict_with_cost(X[3:4])
    (array([ True]), Cost(queries=4, shots=1, reads=0))
    """

    def __init__(
        self,
        approach: str = "quantum preprocessing",
        interval: int = 2,
        *,
        size: int | None = None,
        C: float = 100.0,
        shots: int = 1024,
        backend: str | Backend = "local",
        max_shots: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.approach = approach
        self.interval = interval
        self.size = size
        self.C = C
        self.shots = shots
        self.backend = backend
        self.max_shots = max_shots
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Train on samples as ``GroverMap`` takes them."""
        running = {"backend": self.backend, "max_shots": self.max_shots, "random_state": self.random_state}
        one_of("approach", self.approach, APPROACHES)
        self.search_ = GroverSearch(size=self.size, **running).fit(X)
        self.n_features_in_ = self.search_.n_features_in_
        kernel: Any = IntervalKernel(self.interval, self.n_features_in_)
        if self.approach == "quantum kernel":
            feature_map = GroverMap(self.interval, size=self.n_features_in_)
            kernel = FidelityKernel(feature_map, shots=whole_number("shots", self.shots), **running)
        elif self.approach == "classical kernel":
            kernel = ScanningKernel(self.interval, self.n_features_in_)
        self.svc_ = QSVC(kernel, C=self.C)
        _, self.training_cost_ = self._counted(lambda samples: self.svc_.fit(samples, y), X)
        self.classes_ = self.svc_.classes_
        return self

    def predict(self, X: Any) -> Any:
        """The class of each sample."""
        return self.predict_with_cost(X)[0]

    def predict_with_cost(self, X: Any) -> tuple[Any, Cost]:
        """The classes, and the total cost of finding them."""
        check_is_fitted(self)
        return self._counted(self.svc_.predict, X)

    def _counted(self, step: Callable[[Any], Any], X: Any) -> tuple[Any, Cost]:
        """The result of one step of the SVM on the samples, with all that was run for it."""
        self.search_._check_columns(X)
        indicators = read_indicators(X, self.n_features_in_)
        samples: Any = indicators
        queries, shots = (-spent for spent in self._spent(indicators))
        if self.approach == "quantum preprocessing":
            found = self.search_.search(indicators)
            samples, queries = found.positions, found.oracle_calls + int(found.checks.sum())
        elif self.approach == "classical preprocessing":
            positions, each = np.transpose([_scanned(indicator) for indicator in indicators])
            samples, queries = positions[:, None], int(each.sum())
        result = step(samples)
        in_kernel, all_shots = self._spent(indicators)
        return result, Cost(queries + in_kernel, shots + all_shots, sum(each.reads for each in indicators))

    def _spent(self, indicators: list[Indicator]) -> tuple[int, int]:
        """The queries that the kernel has made so far, and the shots of the kernel or the search."""
        kernel = getattr(self.svc_, "kernel_", None)
        if not isinstance(kernel, FidelityKernel):
            return getattr(kernel, "queries", 0), self.search_.usage.shots
        # A shot prepares one state and undoes another, in each region that it is packed into.
        per_state = count_queries(kernel.angles(indicators[:1], None)[0].circuit)
        regions = 1 if kernel.executor.packing == "one" else len(kernel.layout(indicators[:1]).regions)
        return kernel.usage.shots * regions * 2 * per_state, kernel.usage.shots
