"""The feature map of the Grover kernel."""

from typing import Any

from qkern.algorithms.bits import index_width, to_bits
from qkern.algorithms.grover import search_template
from qkern.algorithms.intervals import interval_state
from qkern.feature_maps.indicators import read_indicators
from qkern.feature_maps.interval import IntervalMap, lowered_once, with_description
from qkern.ir import Circuit, Template
from qkern.ir.arrays import Floats


class GroverMap(IntervalMap):
    """Maps the indicator of ``j`` to the uniform state over ``j, ..., j + interval - 1`` modulo N (Muser et al.).

    The circuit searches for ``j``, adds it to an interval and undoes the search. Its fidelity kernel is
    ``max(0, 1 - d / interval) ** 2`` at the cyclic distance ``d``. A sample marks exactly one element. It is a truth
    table (a dense or sparse row), a predicate, or a circuit that flips the sign of the marked element. Each is
    compiled to the same form of oracle, whose angles are the only part of the circuit that depends on the sample.

    Args:
        interval: A power of two, at most N/2.
        size: N. Only predicates and circuits with work qubits need it.
        exact: ``False`` uses plain Grover, which leaves the ancillas slightly dirty.

    >>> from qkern import FidelityKernel
    >>> FidelityKernel(GroverMap(interval=2))([[1, 0, 0, 0], [0, 0, 0, 1]]).round(9)
    array([[1.  , 0.25],
           [0.25, 1.  ]])
    """

    def __init__(self, interval: int = 2, *, size: int | None = None, exact: bool = True) -> None:
        self.interval = interval
        self.size = size
        self.exact = exact

    def build(self, n_features: int) -> Circuit:
        """The circuit for N = ``n_features``. Its features are the bits that the oracle compares with."""
        return _grover_circuit(n_features, self._intervals([[n_features]]), self.exact)

    def encode(self, X: Any) -> Floats:
        indicators = read_indicators(X, self.size)
        size = indicators[0].size
        self._intervals([[size]])
        for row, indicator in enumerate(indicators):
            if (count := len(indicator.marked)) != 1:
                shown = ", ".join(map(str, indicator.marked[:4])) + ", ..." * (count > 4)
                fault = f"{count} marked elements ({shown})" if count else "no marked element"
                raise ValueError(f"row {row} has {fault}, but GroverMap needs exactly one")
        return with_description(to_bits([each.marked[0] for each in indicators], index_width(size)), [size])

    def encode_pair(self, X: Any, Y: Any) -> tuple[Floats, Floats]:
        left, right = self.encode(X), self.encode(Y)
        if left[0, -1] != right[0, -1]:
            raise ValueError(f"the samples of X have {left[0, -1]:.0f} elements, but those of Y {right[0, -1]:.0f}")
        return left, right

    def angles(self, features: Floats) -> tuple[Template, Floats]:
        size = int(features[0, -1])
        lowered = lowered_once(_grover_circuit, size, self._intervals([[size]]), bool(self.exact))
        return lowered.template, lowered.table.evaluate(features)


def _grover_circuit(size: int, intervals: tuple[int, ...], exact: bool) -> Circuit:
    width = index_width(size)
    return interval_state(search_template(width, exact=exact), [width], intervals, [size])
