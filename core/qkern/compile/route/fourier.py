"""Circuits with the shape of a quantum Fourier transform, run on the all-pairs parity network with no SWAP.

In such a circuit the qubits take turns. Each has one gate that is not diagonal, such as H, and then ZZ rotations with
the qubits whose turn is still to come. The network has a round for each qubit, which visits just those parities. As the
round starts, that qubit's bit is on one wire alone, so a rotation of the wire about X is one of the qubit (Klaver et
al., arXiv 2408.10907). The gate's rotations about Z commute to the two ends of the circuit.
"""

from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from qkern.compile.angles import Linear
from qkern.compile.graph import Graph
from qkern.compile.matrices import euler_angles, matrix_of
from qkern.compile.steps import Cx, Local, Phase, Step, StepCircuit, is_entangling, moved
from qkern.compile.synthesis.parity_networks import all_pairs, rounds


class FourierShape(NamedTuple):
    """``opening``, then for each qubit of ``order`` its X rotation and its later ``couplings``, then ``closing``."""

    opening: list[Step]
    order: list[int]
    x_angles: dict[int, float]
    couplings: dict[tuple[int, ...], Linear]
    closing: list[Step]


def fourier_shape(circuit: StepCircuit) -> FourierShape | None:
    """The circuit in that shape, if it has it. One layer of phases alone has shorter networks."""
    if not all(isinstance(step, Phase) and len(step.qubits) == 2 for step in circuit.entangling_steps()):
        return None
    last = {qubit: k for k, step in enumerate(circuit.steps) if is_entangling(step) for qubit in step.qubits}
    shape, started = FourierShape([], [], {}, {}, []), set[int]()
    coupled: list[tuple[tuple[int, ...], list[bool]]] = []
    for k, step in enumerate(circuit.steps):
        qubits = step.qubits
        if isinstance(step, Phase) and len(qubits) == 2:
            shape.couplings[qubits] = shape.couplings.get(qubits, Linear()).plus(step.angle)
            coupled.append((qubits, [qubit in shape.x_angles for qubit in qubits]))
            started.update(qubits)
        elif started.isdisjoint(qubits):
            shape.opening.append(step)
        elif all(last.get(qubit, -1) < k for qubit in qubits):
            shape.closing.append(step)
            started.update(qubits)
        elif isinstance(step, Phase):
            (shape.closing if qubits[0] in shape.x_angles else shape.opening).append(step)
        elif isinstance(step, Local) and qubits[0] not in shape.x_angles:
            before, shape.x_angles[qubits[0]], after = euler_angles(step.matrix)
            shape.opening.append(Phase(qubits, Linear(before)))
            shape.closing.append(Phase(qubits, Linear(after)))
        else:
            return None
    earlier: dict[int, set[int]] = {qubit: set() for qubit in circuit.qubits()}
    for pair, had_turns in coupled:
        for qubit, other, had_turn in zip(pair, pair[::-1], had_turns, strict=True):
            if qubit in shape.x_angles:
                earlier[other if had_turn else qubit].add(qubit if had_turn else other)
    try:
        return shape._replace(order=[*TopologicalSorter(earlier).static_order()]) if shape.x_angles else None
    except CycleError:
        return None


def on_all_pairs_network(shape: FourierShape, logical: StepCircuit, region: Graph) -> StepCircuit:
    """The circuit on a connected region that has a node for each qubit."""
    turns = [*rounds(region, 1)]
    # The network decides in which order the nodes' bits have their turns, and so where each qubit starts.
    held, starts = {node: {node} for node in region.nodes}, list[int]()
    for wire, gates in turns:
        starts += held[wire].difference(starts[-1:])
        for control, target in gates:
            held[target] = held[target] ^ held[control]
    places = dict(zip(shape.order, [*starts, *set(region.nodes).difference(starts)], strict=True))
    held, couplings = {node: {qubit} for qubit, node in places.items()}, dict(shape.couplings)
    steps = [moved(step, places) for step in shape.opening]
    restoring = all_pairs(region)[sum(len(gates) for _, gates in turns) :]
    for qubit, (wire, gates) in zip(shape.order, [*turns, (-1, restoring)], strict=True):
        if qubit in shape.x_angles:
            steps.append(Local((wire,), matrix_of("rx", shape.x_angles[qubit])))
        for control, target in gates:
            steps.append(Cx((control, target)))
            held[target] = held[target] ^ held[control]
            if qubit in held[target] and (pair := tuple(sorted(held[target]))) in couplings:
                steps.append(Phase((target,), couplings.pop(pair)))
    places = {qubit: node for node, (qubit,) in held.items()}
    steps += [moved(step, places) for step in shape.closing]
    return StepCircuit(steps, tuple(places[qubit] for qubit in logical.measured), logical.zero_only)
