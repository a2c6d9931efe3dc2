"""Grover's search for an oracle given as a truth table, a predicate or a circuit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qkern.algorithms.amplification import ORACLE, amplify, uniform
from qkern.algorithms.bits import index_width, phase_on_value, to_bits
from qkern.ir import Angle, Circuit, Feature, gate, undo


def marking_oracle(elements: Sequence[Sequence[Angle]], width: int, phase: float = math.pi) -> Circuit:
    """Gives ``phase`` to each of the distinct ``elements``, whose ``width`` bits are numbers or features."""
    return Circuit(width, [op for bits in elements for op in phase_on_value(bits, range(width), phase)], ORACLE)


def sign_oracle(circuit: Circuit) -> Circuit:
    """From a circuit that flips its last qubit on marked inputs, one that flips their sign and leaves it in 0."""
    minus = [gate("x", circuit.num_qubits - 1), gate("h", circuit.num_qubits - 1)]
    return Circuit(circuit.num_qubits, [*minus, *circuit.operations, *undo(minus)], ORACLE)


def grover_search(oracle: Any, size: int | None = None, *, num_marked: int = 1, exact: bool = True) -> Circuit:
    """A circuit that leaves a marked element in its first qubits.

    Args:
        oracle: A truth table, a predicate on ``range(size)``, or a circuit that flips the sign of marked elements.
        size: The number of elements. A predicate needs it, as does a circuit with work qubits after its inputs.
        num_marked: How many marked elements the number of iterations is chosen for.
        exact: ``False`` gives plain Grover, which misses now and then.

    >>> from qkern.testing import simulate
    >>> abs(simulate(grover_search(lambda k: k == 5, size=8))).round(9)
    array([0., 0., 0., 0., 0., 1., 0., 0.])
    """
    if isinstance(oracle, Circuit):
        width = oracle.num_qubits if size is None else index_width(size)
        return _search(oracle, width, num_marked, exact)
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


def tabulate(predicate: Callable[[int], object], size: int | None) -> list[bool]:
    """The truth table from which a predicate's oracle is built."""
    if size is None:
        raise ValueError("a predicate does not say how many elements there are; give size=N")
    return [bool(predicate(element)) for element in range(size)]


def _search(oracle: Circuit | Callable[[float], Circuit], width: int, num_marked: int, exact: bool) -> Circuit:
    if not 1 <= num_marked <= 1 << width:
        raise ValueError(f"num_marked must be from 1 to {1 << width}, not {num_marked!r}")
    found = amplify(uniform(width), oracle, num_marked / (1 << width), exact=exact)
    return Circuit(found.num_qubits, found.operations, "search")
