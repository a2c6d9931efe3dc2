"""Grover's search for an oracle given as a truth table, a predicate or a circuit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qkern.algorithms.amplification import amplify, uniform
from qkern.algorithms.bits import index_width, phase_on_value, to_bits
from qkern.algorithms.oracles import as_oracle, tabulate
from qkern.foreign import is_circuit
from qkern.ir import Angle, Circuit, Feature
from qkern.ir.circuit import ORACLE


def marking_oracle(elements: Sequence[Sequence[Angle]], width: int, phase: float = math.pi) -> Circuit:
    """Gives ``phase`` to each of the distinct ``elements``, whose ``width`` bits are numbers or features."""
    return Circuit(width, [op for bits in elements for op in phase_on_value(bits, range(width), phase)], ORACLE)


def grover_search(oracle: Any, size: int | None = None, *, num_marked: int = 1, exact: bool = True) -> Circuit:
    """A circuit that leaves a marked element in its first qubits.

    Args:
        oracle: A truth table, a predicate on ``range(size)``, or a circuit that flips the sign of marked elements. The
            circuit may come from Qiskit, Braket or OpenQASM. A predicate is called once on every element.
        size: The number of elements. A predicate needs it, as does a circuit with work qubits after its inputs.
        num_marked: How many marked elements the number of iterations is chosen for.
        exact: ``False`` gives plain Grover, which misses now and then.

    >>> from qkern.testing import simulate
    >>> abs(simulate(grover_search(lambda k: k == 5, size=8))).round(9)
    array([0., 0., 0., 0., 0., 1., 0., 0.])
    """
    if is_circuit(oracle):
        width = None if size is None else index_width(size)
        circuit = as_oracle(oracle, width)
        return _search(circuit, width or circuit.num_qubits, num_marked, exact)
    if callable(oracle):
        oracle = tabulate(oracle, size)
    table = np.asarray(oracle)
    if table.ndim != 1 or not np.isin(table, (0, 1)).all() or size not in (None, len(table)):
        raise ValueError(f"a truth table is one row of {'' if size is None else f'{size} '}zeros and ones")
    width = index_width(len(table))
    elements = to_bits(np.flatnonzero(table), width).tolist()
    return _search(lambda phase: marking_oracle(elements, width, phase), width, num_marked, exact)


def search_template(width: int, *, num_elements: int = 1, num_marked: int = 1, exact: bool = True) -> Circuit:
    """One search for all oracles that mark ``num_elements`` elements: the features are their bits, side by side."""
    elements = [[Feature(element * width + bit) for bit in range(width)] for element in range(num_elements)]
    return _search(lambda phase: marking_oracle(elements, width, phase), width, num_marked, exact)


def _search(oracle: Circuit | Callable[[float], Circuit], width: int, num_marked: int, exact: bool) -> Circuit:
    if not 1 <= num_marked <= 1 << width:
        raise ValueError(f"num_marked must be from 1 to {1 << width}, not {num_marked!r}")
    found = amplify(uniform(width), oracle, num_marked / (1 << width), exact=exact)
    return Circuit(found.num_qubits, found.operations, "search")
