"""When each gate of a compiled circuit runs."""

from collections.abc import Iterable
from typing import NamedTuple

from qkern.backend import Target
from qkern.ir import Circuit, Gate


class Schedule(NamedTuple):
    """The start and the length of each of ``circuit.gates()``, in seconds. All qubits are read at ``duration``."""

    starts: list[float]
    lengths: list[float]
    duration: float


def schedule(circuit: Circuit, target: Target) -> Schedule:
    """Run each gate as late as possible, which keeps a qubit in its ground state until it is needed."""
    gates = list(circuit.gates())
    lengths = [gate_length(gate, target) for gate in gates]
    before_end = _finishes(reversed(gates), reversed(lengths))[::-1]
    duration = max(before_end, default=0.0)
    return Schedule([duration - time for time in before_end], lengths, duration)


def gate_length(gate: Gate, target: Target) -> float:
    """Seconds. Diagonal one-qubit gates take none, nor does a gate that the calibration leaves out."""
    if gate.is_directive:
        return gate.angle if isinstance(gate.angle, float) else 0.0
    if len(gate.qubits) == 1:
        pulse = target.qubit_calibration.get(gate.qubits[0])
        return pulse.gate_time if pulse and not gate.kind.is_diagonal else 0.0
    a, b = gate.qubits[-2:]
    edge = target.edge_calibration.get((a, b)) or target.edge_calibration.get((b, a))
    return edge.gate_time if edge else 0.0


def two_qubit_depth(circuit: Circuit) -> int:
    """The number of layers of gates on two or more qubits."""
    gates = list(circuit.gates())
    return int(max(_finishes(gates, (len(g.qubits) > 1 and not g.is_directive for g in gates)), default=0))


def _finishes(gates: Iterable[Gate], lengths: Iterable[float]) -> list[float]:
    """When each gate ends if it starts as soon as its qubits are free."""
    free: dict[int, float] = {}
    ends = []
    for gate, length in zip(gates, lengths, strict=True):
        ends.append(max(free.get(qubit, 0.0) for qubit in gate.qubits) + length)
        free.update(dict.fromkeys(gate.qubits, ends[-1]))
    return ends
