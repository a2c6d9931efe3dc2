"""The four learners of Muser et al., Figure 1b, with their oracle queries counted."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, fields
from itertools import chain, combinations, product
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from qkern.algorithms import count_queries
from qkern.feature_maps.indicators import Indicator, read_indicators
from qkern.feature_maps.intervals import GroverMap
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.interval import NOT_FOUND, IntervalKernel
from qkern.learn.search import GroverSearch
from qkern.learn.svc import QSVC
from qkern.runtime import BackendClient, RunOptions, Usage
from qkern.validation import one_of, whole_number

APPROACHES = ("classical kernel", "classical preprocessing", "quantum kernel", "quantum preprocessing")
_SHARED_OPTIONS = {option.name for option in fields(RunOptions)} - {"shots", "mitigation"}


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


def _truth_tables(indicators: list[Indicator]) -> Any:
    starts = np.cumsum([0, *(len(each.marked) for each in indicators)])
    marked = np.concatenate([each.marked for each in indicators])
    return csr_array((np.ones(len(marked), dtype=np.int8), marked, starts), (len(indicators), indicators[0].size))


def _queries_per_shot(kernel: Any, tables: Any, others: Any) -> int:
    """A shot prepares one state and undoes another, in each region of the device that it is packed into."""
    is_packed = kernel.executor.packing != "one"
    regions = len(kernel.measurement(*kernel.angles(tables, others)).layout().regions) if is_packed else 1
    return regions * 2 * count_queries(kernel.angles(tables[:1], None)[0].circuit)


def _scanned(indicator: Indicator) -> tuple[int, int]:
    """The position that a classical scan finds, and its number of queries."""
    position = indicator.scan()
    return (NOT_FOUND, indicator.size) if position is None else (position, position + 1)


@dataclass(eq=False, repr=False)
class IndicatorLearner(ClassifierMixin, BackendClient):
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
        mitigation: For the quantum kernel. A search checks its answers instead.

    It also takes the other ``RunOptions``, which apply to the quantum approaches.

    Attributes:
        svc_: The fitted ``QSVC``.
        training_cost_: The ``Cost`` of ``fit``.

    >>> X, y = np.eye(16), np.arange(16) < 8
    >>> IndicatorLearner("quantum preprocessing", interval=4).fit(X[::2], y[::2]).predict_with_cost(X[3:4])
    (array([ True]), Cost(queries=4, shots=1, reads=0))
    """

    approach: str = "quantum preprocessing"
    interval: int = 2
    _: KW_ONLY
    size: int | None = None
    C: float = 100.0
    shots: int = 1024

    @property
    def usage(self) -> Usage:
        """What the last ``fit`` and all calls since have run."""
        if not hasattr(self, "svc_"):
            return Usage()
        kernel = getattr(self.svc_, "kernel_", None)
        return (kernel if isinstance(kernel, FidelityKernel) else self.search_).usage

    def fit(self, X: Any, y: Any) -> Self:
        """Train on samples as ``GroverMap`` takes them."""
        running = {name: value for name, value in self.get_params().items() if name in _SHARED_OPTIONS}
        one_of("approach", self.approach, APPROACHES)
        self.search_ = GroverSearch(size=self.size, **running).fit(X)
        self.search_._session.account = self._session.account
        self.n_features_in_ = self.search_.n_features_in_
        kernel: Any = IntervalKernel(self.interval, self.n_features_in_)
        if self.approach == "quantum kernel":
            feature_map = GroverMap(self.interval, size=self.n_features_in_)
            kernel = FidelityKernel(
                feature_map, shots=whole_number("shots", self.shots), mitigation=self.mitigation, **running
            )
            kernel._session.account = self._session.account
        self.svc_ = QSVC(kernel, C=self.C)
        indicators = read_indicators(X, self.n_features_in_)
        _, self.training_cost_ = self._counted(lambda samples: self.svc_.fit(samples, y), indicators, None)
        self.classes_, self._supports = self.svc_.classes_, [indicators[row] for row in self.svc_.support_]
        return self

    def predict(self, X: Any) -> Any:
        """The class of each sample."""
        return self.predict_with_cost(X)[0]

    def predict_with_cost(self, X: Any) -> tuple[Any, Cost]:
        """The classes, and the total cost of finding them."""
        check_is_fitted(self)
        self.search_._check_columns(X)
        indicators = read_indicators(X, self.n_features_in_)
        return self._counted(self.svc_.predict, indicators, self._scanned_supports())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_supports"}

    def _scanned_supports(self) -> list[Indicator]:
        """What the classical kernel scans for its support vectors. A stored model holds only their positions."""
        if self.approach != "classical kernel" or hasattr(self, "_supports"):
            return getattr(self, "_supports", [])
        positions = np.asarray(self.svc_.support_vectors_, dtype=np.int64)
        return [Indicator(self.n_features_in_, position[position != NOT_FOUND]) for position in positions]

    def _counted(
        self, step: Callable[[Any], Any], indicators: list[Indicator], supports: list[Indicator] | None
    ) -> tuple[Any, Cost]:
        """The result of one step of the SVM, with all that was run for it. Training has no ``supports`` yet."""
        before = self.usage.shots
        if self.approach == "quantum preprocessing":
            found = self.search_.search(indicators)
            result, queries = step(found.positions), found.oracle_calls + int(found.checks.sum())
        elif self.approach == "quantum kernel":
            tables = _truth_tables(indicators)
            result, others = step(tables), None if supports is None else self.svc_.support_vectors_
            queries = (self.usage.shots - before) * _queries_per_shot(self.svc_.kernel_, tables, others)
        else:
            entries: Iterable[tuple[Indicator, ...]] = zip(indicators)
            if self.approach == "classical kernel":
                entries = combinations(indicators, 2) if supports is None else product(indicators, supports)
            positions, queries = {}, 0
            for indicator in chain.from_iterable(entries):
                positions[indicator], calls = _scanned(indicator)
                queries += calls
            result = step(np.array([[positions.get(indicator, NOT_FOUND)] for indicator in indicators]))
        return result, Cost(queries, self.usage.shots - before, sum(each.reads for each in indicators))
