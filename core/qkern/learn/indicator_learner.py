"""The four learners of Muser et al., Figure 1b, with their oracle queries counted."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from qkern.algorithms import count_queries
from qkern.backend import Backend
from qkern.feature_maps.grover import GroverMap
from qkern.feature_maps.indicators import read_indicators
from qkern.ir.arrays import Ints
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.interval import NOT_FOUND, IntervalKernel
from qkern.learn.search import GroverSearch
from qkern.learn.svc import QSVC
from qkern.validation import one_of, whole_number

APPROACHES = ("classical kernel", "classical preprocessing", "quantum kernel", "quantum preprocessing")


class Cost(NamedTuple):
    """Calls of an indicator function, classical or as an oracle, and runs of a circuit."""

    queries: int
    shots: int


class IndicatorLearner(ClassifierMixin, BaseEstimator):
    """Classifies indicator functions by an SVM on the interval kernel, and counts what that costs.

    The marked element is found by a scan or by Grover's search, once for each sample ("preprocessing") or anew
    inside each kernel entry ("kernel"). The functions count as black boxes: a sample costs the same whether or not
    it has been seen before, although the simulation does not repeat the work.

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
        training_cost_: The ``queries`` and ``shots`` that ``fit`` took.

    >>> X, y = np.eye(16), np.arange(16) < 8
    >>> IndicatorLearner("quantum preprocessing", interval=4).fit(X, y).predict_with_cost(X[:1])
    (array([ True]), Cost(queries=4, shots=1))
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
            kernel = FidelityKernel(self._map(), shots=whole_number("shots", self.shots), **running)
        samples, queries, shots = self._prepare(X)
        self.svc_ = QSVC(kernel, C=self.C).fit(samples, y)
        self.classes_, self.support_queries_ = self.svc_.classes_, queries[self.svc_.support_]
        # In a kernel, each sample is searched once for every other, and each pair is one circuit.
        others = len(queries) - 1
        if self.approach.endswith("kernel"):
            queries, shots = queries * others, self._shots_per_entry() * len(queries) * others // 2
        self.training_cost_ = Cost(int(queries.sum()), shots)
        return self

    def predict(self, X: Any) -> Any:
        """The class of each sample."""
        return self.predict_with_cost(X)[0]

    def predict_with_cost(self, X: Any) -> tuple[Any, Cost]:
        """The classes, and the total cost of finding them."""
        check_is_fitted(self)
        samples, queries, shots = self._prepare(X)
        total, supports = int(queries.sum()), self.support_queries_
        if self.approach.endswith("kernel"):
            total = total * len(supports) + int(supports.sum()) * len(queries)
            shots = self._shots_per_entry() * len(queries) * len(supports)
        return self.svc_.predict(samples), Cost(total, shots)

    def _map(self) -> GroverMap:
        return GroverMap(self.interval, size=self.n_features_in_)

    def _shots_per_entry(self) -> int:
        return self.shots if self.approach == "quantum kernel" else 0

    def _prepare(self, X: Any) -> tuple[Any, Ints, int]:
        """What the SVM is given, the queries that one use of each sample takes, and the shots of any searches."""
        if self.approach == "quantum preprocessing":
            result = self.search_.search(X)
            return result.positions, result.queries, int(result.shots.sum())
        self.search_._check_columns(X)
        indicators = read_indicators(X, self.n_features_in_)
        if self.approach == "quantum kernel":
            per_state = count_queries(self._map().circuit(self.n_features_in_))
            return X, np.full(len(indicators), per_state * self.shots), 0
        # A scan asks for 0, 1, 2, ... and stops at the first marked element.
        positions = np.array([each.marked[0] if len(each.marked) else NOT_FOUND for each in indicators])
        return positions[:, None], np.where(positions == NOT_FOUND, self.n_features_in_, positions + 1), 0
