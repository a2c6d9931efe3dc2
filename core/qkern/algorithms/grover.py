"""Amplitude amplification, exact or plain, and Grover's search with a truth table, a predicate or a circuit."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qkern.algorithms.bits import index_width, phase_on_value, to_bits
from qkern.algorithms.oracles import as_oracle, tabulate
from qkern.foreign import as_circuit, is_circuit
from qkern.ir import Angle, Circuit, Feature, Operation, gate
from qkern.ir.circuit import ORACLE

_ROUND_OFF = 1e-12


def iterations_and_phase(probability: float, *, exact: bool = True) -> tuple[int, float]:
    """How many iterations raise a success probability to 1, and the phase of both reflections (Long, 2001).

    Plain amplification reflects by pi, and stops at the iteration that comes closest.

    >>> iterations_and_phase(1 / 4)
    (1, 3.141592653589793)
    """
    if not 0 < probability <= 1:
        raise ValueError(f"the probability of a marked state must be above 0 and at most 1, not {probability!r}")
    amplitude = math.sqrt(probability)
    quarter_turn = math.pi / (4 * math.asin(amplitude))
    if not exact:
        return math.floor(quarter_turn), math.pi
    iterations = math.ceil(quarter_turn - 0.5 - _ROUND_OFF)
    ratio = _exact_amplitude(iterations) / amplitude
    return iterations, math.pi if ratio > 1 - _ROUND_OFF else 2 * math.asin(ratio)


def amplify(prepare: Any, oracle: Any, probability: float, *, exact: bool = True) -> Circuit:
    """Turn the state that ``prepare`` makes into its marked part, which has the given probability.

    Args:
        prepare: Acts on the first qubits. Any further qubits of the oracle must end as they began.
        oracle: A function from a phase to a circuit that gives the marked states that phase, or a circuit that
            flips their sign. To be exact, the latter may need one more qubit, which comes last and ends in 0.
        probability: The chance of a marked state after ``prepare``.
        exact: Whether to end on the marked part exactly, rather than as near as plain reflections come.
    """
    iterations, phase = iterations_and_phase(probability, exact=exact)
    prepare, flips_signs = as_circuit(prepare)[0], is_circuit(oracle)
    marker = as_oracle(oracle, prepare.num_qubits) if flips_signs else oracle(phase)
    if marker.num_qubits < prepare.num_qubits:
        raise ValueError(f"the oracle has {marker.num_qubits} qubits, but the search is over {prepare.num_qubits}")
    marker = Circuit(marker.num_qubits, marker.operations, ORACLE)
    width, searched = marker.num_qubits, tuple(range(prepare.num_qubits))
    query = marker.on(range(width))
    finish: list[Operation] = []
    if flips_signs and phase != math.pi:
        # This oracle has no adjustable phase, so an ancilla lowers the marked amplitude until plain steps are exact.
        lowering = 2 * math.asin(_exact_amplitude(iterations) / math.sqrt(probability))
        prepare = Circuit(len(searched) + 1, prepare.operations, prepare.name).add("ry", len(searched), angle=lowering)
        query, finish = marker.on(range(width), controls=[width]), [gate("x", width)]
        searched, width, phase = (*searched, width), width + 1, math.pi
    reflect = [prepare.inverse().on(searched), *phase_on_value([0] * len(searched), searched, phase)]
    step = Circuit(width, [query, *reflect, prepare.on(searched)], "iteration")
    return Circuit(width, [prepare.on(searched), step.on(range(width), repeat=iterations), *finish], "amplify")


def uniform(width: int) -> Circuit:
    """A Hadamard gate on every qubit."""
    return Circuit(width, [gate("h", qubit) for qubit in range(width)], "uniform")


def count_queries(circuit: Circuit) -> int:
    """How often one run of a circuit calls its oracle or the oracle's inverse."""
    blocks = circuit.block_counts()
    return blocks[ORACLE] + blocks[f"{ORACLE}_inv"]


def _exact_amplitude(iterations: int) -> float:
    """The amplitude that this many plain iterations raise to exactly 1."""
    return math.sin(math.pi / (4 * iterations + 2))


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
