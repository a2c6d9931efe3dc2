"""Reading indicator functions: truth tables, dense or sparse, predicates and oracle circuits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qkern.algorithms.amplification import uniform
from qkern.algorithms.bits import from_bits, index_width
from qkern.algorithms.grover import tabulate
from qkern.backend import get_backend
from qkern.ir import Circuit, Operation, gate, lower
from qkern.ir.arrays import Ints
from qkern.validation import whole_number

# So many that every input of an oracle shows up; a simulator draws them all in one step.
_TABULATION_SHOTS = 1 << 44


@dataclass(frozen=True)
class Indicator:
    """A function on ``range(size)`` that is 1 on the ``marked`` elements, and its oracle if it came as one."""

    size: int
    marked: Ints
    circuit: Circuit | None = None


def read_indicators(X: Any, size: int | None = None) -> list[Indicator]:
    """Check the samples, which must all have the same number of elements."""
    size = None if size is None else whole_number("size", size, least=2)
    if isinstance(X, Circuit) or callable(X) or getattr(X, "ndim", 1) == 0:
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
    if isinstance(sample, Circuit):
        return _from_circuit(row, sample, size or 1 << sample.num_qubits)
    if callable(sample):
        sample = tabulate(sample, size)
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


def _from_circuit(row: int, oracle: Circuit, size: int) -> Indicator:
    """Read an oracle's signs by interference with a control qubit, on all inputs at once."""
    width, control = index_width(size), oracle.num_qubits
    if oracle.parameters or width > control:
        raise ValueError(f"row {row} must be an oracle with no free parameters on at least {width} qubits")
    # A copy of the input is made and then undone, which leaves a trace if the oracle changes its input.
    copy = [gate("cx", qubit, control + 1 + qubit) for qubit in range(width)]
    query: list[Operation] = [gate("h", control), oracle.on(range(control), controls=[control]), gate("h", control)]
    template, _ = lower(Circuit(control + 1 + width, [*uniform(width).operations, *copy, *query, *copy]))
    engine: Any = get_backend("local:sparse")
    program = engine.compile(template, tuple(range(template.num_qubits)))
    bits = engine.sample(program, np.empty((1, 0)), _TABULATION_SHOTS, 0).merged().bits
    elements = from_bits(bits[:, :width])
    if np.delete(bits, control, axis=1)[:, width:].any() or not np.array_equal(
        np.sort(elements), np.arange(1 << width)
    ):
        raise ValueError(
            f"row {row} is not an oracle that only flips the sign of marked elements and leaves its work qubits in 0; "
            "give size=N if it has work qubits, and use qkern.algorithms.sign_oracle if it flips an answer qubit"
        )
    marked = np.sort(elements[bits[:, control] == 1])
    return Indicator(size, marked[marked < size], oracle)
