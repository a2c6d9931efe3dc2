"""Reading indicator functions: truth tables, dense or sparse, predicates and oracle circuits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qkern.algorithms.bits import index_width
from qkern.algorithms.oracles import as_oracle, marked_by, tabulate
from qkern.foreign import is_circuit
from qkern.ir import Circuit
from qkern.ir.arrays import Ints
from qkern.validation import whole_number


@dataclass(frozen=True)
class Indicator:
    """A function on ``range(size)`` that is 1 on the ``marked`` elements, and its oracle if it came as one."""

    size: int
    marked: Ints
    circuit: Circuit | None = None
    reads: int = 0
    """The elements on which a predicate or a circuit was evaluated to learn ``marked``."""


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
            return Indicator(size, marked_by(oracle, size), oracle, size)
        except ValueError as error:
            raise type(error)(f"row {row}: {error}") from None
    if callable(sample):
        answers = tabulate(sample, size)
        return Indicator(len(answers), np.flatnonzero(answers), reads=len(answers))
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
