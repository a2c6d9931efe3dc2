"""Reading indicator functions: truth tables, dense or sparse, predicates and oracle circuits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qkern.algorithms.bits import index_width
from qkern.algorithms.oracles import as_oracle, marked_by, predicate_size, tabulate
from qkern.foreign import is_circuit
from qkern.ir import Circuit
from qkern.ir.arrays import Ints
from qkern.validation import whole_number


@dataclass(eq=False)
class Indicator:
    """A function on ``range(size)`` that is 1 on some elements. A predicate is not called until it is needed."""

    size: int
    known: Ints | None = None
    """The marked elements, once they are known."""
    circuit: Circuit | None = None
    predicate: Callable[[int], object] | None = None
    reads: int = 0
    """The elements on which a predicate or a circuit was evaluated to learn ``marked``."""

    @property
    def marked(self) -> Ints:
        """The elements on which it is 1, in ascending order."""
        if self.known is None:
            assert self.predicate is not None
            self.known, self.reads = np.flatnonzero(tabulate(self.predicate, self.size)), self.size
        return self.known

    def scan(self) -> int | None:
        """The first marked element, found by asking for 0, 1, 2, ... in turn."""
        if self.predicate is not None:
            return next(filter(self.predicate, range(self.size)), None)
        return int(self.marked[0]) if len(self.marked) else None


def read_indicators(X: Any, size: int | None = None) -> list[Indicator]:
    """Check the samples, which must all have the same number of elements."""
    size = None if size is None else whole_number("size", size, least=2)
    if is_circuit(X) or callable(X) or getattr(X, "ndim", 1) == 0:
        raise ValueError("X must be a list of samples; for a single one, pass [sample]")
    if sparse.issparse(X) and X.ndim == 2:
        table = sparse.csr_array(X, copy=True)
        table.sum_duplicates()
        rows = zip(np.split(table.indices, table.indptr[1:-1]), np.split(table.data, table.indptr[1:-1]), strict=True)
        found = [_from_entries(row, X.shape[1], *entries) for row, entries in enumerate(rows)][: X.shape[0]]
    else:
        samples = X.to_numpy() if hasattr(X, "to_numpy") else np.asarray(X) if isinstance(X, np.matrix) else X
        found = [_read(row, sample, size) for row, sample in enumerate(samples)]
    if not found:
        raise ValueError("X has no samples")
    expected = found[0].size if size is None else size
    for row, indicator in enumerate(found):
        if indicator.size != expected:
            raise ValueError(f"row {row} has {indicator.size} elements, but {expected} were expected")
    return found


def _read(row: int, sample: Any, size: int | None) -> Indicator:
    if isinstance(sample, Indicator):
        return sample
    if is_circuit(sample):
        try:
            oracle = as_oracle(sample, size and index_width(size))
            size = size or 1 << oracle.num_qubits
            return Indicator(size, marked_by(oracle, size), oracle, reads=size)
        except ValueError as error:
            raise type(error)(f"row {row}: {error}") from None
    if callable(sample):
        return Indicator(predicate_size(size), predicate=sample)
    table = sample.toarray().ravel() if sparse.issparse(sample) else np.asarray(sample)
    if table.ndim != 1:
        raise ValueError(
            f"row {row} is not a truth table, a predicate or an oracle circuit; X needs one of these for each sample"
        )
    columns = np.flatnonzero(table != 0)
    return _from_entries(row, len(table), columns, table[columns])


def _from_entries(row: int, size: int, columns: Ints, values: Any) -> Indicator:
    if len(foreign := np.flatnonzero((values != 0) & (values != 1))):
        raise ValueError(
            f"row {row} holds {values.tolist()[foreign[0]]!r} in column {columns[foreign[0]]}, "
            "but a truth table holds only 0 and 1"
        )
    return Indicator(size, columns[values == 1])
