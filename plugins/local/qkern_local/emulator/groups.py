"""Splits noisy operations into groups of qubits that can be simulated apart.

Measurements, resets and conditioned gates first become rotations on further qubits, which is all that the engines run.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import rustworkx

from qkern.backend import QubitCalibration, Target
from qkern.ir import Circuit, Condition, Gate
from qkern.ir.arrays import Floats
from qkern.ir.dynamic import Deferral
from qkern_local.emulator.model import Operation, rotations


@dataclass(frozen=True, eq=False)
class Group:
    """Qubits that interact only with each other, numbered from 0."""

    qubits: Sequence[int]
    """The device's qubit that each stands for."""
    operations: Sequence[Operation]
    measured: tuple[int, ...]
    bits: tuple[int, ...]
    """The bit of the whole outcome that each measured qubit gives."""
    readout: Floats
    """For each measured qubit, the chances of reading 1 from a 0, and of reading 0 from a 1."""

    @property
    def width(self) -> int:
        return len(self.qubits)


def split_groups(operations: Sequence[Operation], measured: tuple[int, ...], target: Target) -> list[Group]:
    """The connected parts of the backward light cone of the measured qubits."""
    needed, cone = set(measured), []
    for operation in reversed(operations):
        if not needed.isdisjoint(operation.qubits):
            needed.update(operation.qubits)
            cone.append(operation)
    graph: rustworkx.PyGraph[None, None] = rustworkx.PyGraph(multigraph=False)
    graph.add_nodes_from([None] * (max(needed) + 1))
    graph.add_edges_from_no_data([pair for operation in cone for pair in pairwise(operation.qubits)])
    components = sorted(sorted(members) for members in rustworkx.connected_components(graph) if members <= needed)
    first = {qubit: members[0] for members in components for qubit in members}
    local = {qubit: number for members in components for number, qubit in enumerate(members)}
    own: defaultdict[int, list[Operation]] = defaultdict(list)
    for operation in reversed(cone):
        own[first[operation.qubits[0]]].append(operation._replace(qubits=tuple(local[q] for q in operation.qubits)))
    groups = []
    for members in components:
        bits = tuple(bit for bit, qubit in enumerate(measured) if first[qubit] == members[0])
        qubits = [measured[bit] for bit in bits]
        readout = np.array([target.qubit_calibration.get(qubit, QubitCalibration()).readout for qubit in qubits], float)
        groups.append(Group(members, own[members[0]], tuple(local[qubit] for qubit in qubits), bits, readout))
    return groups


def piece(group: Group, size: int) -> Group:
    """The operations among the ``size`` qubits nearest to a measured one, with all of those measured."""
    graph: rustworkx.PyGraph[None, None] = rustworkx.PyGraph(multigraph=False)
    graph.extend_from_edge_list([pair for operation in group.operations for pair in pairwise(operation.qubits)])
    centre = group.measured[len(group.measured) // 2]
    distances = {centre: 0.0, **rustworkx.dijkstra_shortest_path_lengths(graph, centre, lambda _: 1.0)}
    kept = set(sorted(distances, key=lambda qubit: (distances[qubit], qubit))[:size])
    operations = [operation for operation in group.operations if kept.issuperset(operation.qubits)]
    (found,) = split_groups(operations, tuple(sorted(kept)), Target())
    return replace(found, qubits=[group.qubits[qubit] for qubit in found.qubits])


def deferred_groups(
    steps: Iterable[Operation | Gate], circuit: Circuit, measured: tuple[int, ...], target: Target
) -> list[Group]:
    """The groups of a dynamic ``circuit``, whose noisy ``steps`` still hold its non-unitary gates."""
    deferral, operations = Deferral(circuit.num_qubits + 1), list[Operation]()
    spare_bit = 1 + max([len(measured), *(bit for gate in circuit.gates() for bit in gate.bits)])
    for step in steps:
        if isinstance(step, Gate):
            readout = target.qubit_calibration.get(step.targets[0], QubitCalibration()).readout
            for gate in [step] if step.bit is None else _misread(step, readout, circuit.num_qubits, spare_bit):
                deferral.add(gate)
            moved = []
        else:
            moved = [step._replace(qubits=tuple(map(deferral.writable_wire, step.qubits)))]
        operations += [part for gate in deferral.gates for part in _few_controlled(gate, deferral)] + moved
        deferral.gates.clear()
    final = {bit: qubit for bit, qubit in enumerate(measured) if bit not in deferral.holders}
    wires = tuple(deferral.wires[final[bit]] if bit in final else deferral.holders[bit] for bit in range(len(measured)))
    read_at_end = {wires[bit]: target.qubit_calibration.get(qubit, QubitCalibration()) for bit, qubit in final.items()}
    return split_groups(operations, wires, Target(qubit_calibration=read_at_end))


def _misread(measure: Gate, readout: tuple[float, float], spare: int, true_bit: int) -> list[Gate]:
    """A measurement with its readout error: the bit is read from a ``spare`` qubit, rotated by the true result."""
    from_zero, from_one = (2 * math.asin(math.sqrt(chance)) for chance in (readout[0], 1 - readout[1]))
    return [
        replace(measure, bit=true_bit),
        Gate("reset", (spare,)),
        Gate("rx", (spare,), from_zero),
        Gate("rx", (spare,), from_one - from_zero, condition=Condition.bit(true_bit)),
        replace(measure, targets=(spare,)),
    ]


def _few_controlled(gate: Gate, deferral: Deferral) -> Iterator[Operation]:
    """A gate as rotations. Their number doubles with each control, so Toffoli gates first reduce those to two."""
    while len(gate.controls) > 2:
        both = deferral.new_wire()
        yield from rotations(Gate("x", (both,), None, gate.controls[:2]))
        gate = replace(gate, controls=(both, *gate.controls[2:]))
    yield from rotations(gate)
