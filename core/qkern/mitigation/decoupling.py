"""Dynamical decoupling: two X pulses in each long wait, which undo a steady drift of the qubit's phase."""

import math
from collections.abc import Iterable

import rustworkx as rx

from qkern.backend import Target
from qkern.compile import schedule
from qkern.ir import Circuit, Gate, gate

_SHORTEST_WAIT = 8
"""In pulse lengths. In a shorter wait, the pulses' own errors outweigh what they undo."""
_SPACINGS = ((0.25, 0.5, 0.25), (0.5, 0.5, 0.0))
"""The shares of a wait before, between and after the pulses. Neighbours differ, which also undoes ZZ crosstalk."""


def decoupled(circuit: Circuit, target: Target) -> Circuit:
    """The circuit with its waits between gates filled, if the device takes delays and states its gate times."""
    if target.gates is None or not {"delay", "x"} <= target.gates:
        return circuit
    timing, spacing_of = schedule(circuit, target), qubit_colours(target.edges or ())
    gates: list[Gate] = []
    free_since: dict[int, float] = {}
    for own, start, length in zip(circuit.gates(), timing.starts, timing.lengths, strict=True):
        for qubit in own.qubits:
            pulse = target.qubit_calibration[qubit].gate_time if qubit in target.qubit_calibration else 0.0
            if pulse and (wait := start - free_since.get(qubit, start)) >= _SHORTEST_WAIT * pulse:
                for step, share in enumerate(_SPACINGS[spacing_of.get(qubit, 0) % 2]):
                    # The second pulse turns the other way, so that the two pulses' over-rotations cancel.
                    reverse = [gate("rz", qubit, angle=math.pi)] * (step == 2 and "rz" in target.gates)
                    gates += [*reverse, gate("x", qubit), *reverse] * bool(step)
                    gates += [gate("delay", qubit, angle=share * (wait - 2 * pulse))] * bool(share)
            # A qubit that is still in its ground state has no phase to lose.
            if qubit in free_since or not (own.is_directive or (own.is_unitary and own.kind.is_diagonal)):
                free_since[qubit] = start + length
        gates.append(own)
    return Circuit(circuit.num_qubits, gates, circuit.name)


def qubit_colours(edges: Iterable[tuple[int, int]]) -> dict[int, int]:
    """A colour for each qubit, which differs from those of its neighbours."""
    graph: rx.PyGraph[None, None] = rx.PyGraph()
    graph.extend_from_edge_list(sorted(edges))
    return dict(rx.graph_greedy_color(graph, strategy=rx.ColoringStrategy.Saturation))
