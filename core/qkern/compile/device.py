"""A target's wiring and calibration, as costs that add up."""

import math
from collections import Counter
from functools import lru_cache
from itertools import combinations

from qkern.backend import Placed, QubitCalibration, Target
from qkern.compile.graph import Graph


def estimated_error(placed: Placed, target: Target) -> float:
    """The chance that a shot suffers a gate or readout fault. Diagonal one-qubit gates are free."""
    costs = costs_of(target)
    uses = Counter(gate.qubits for gate in placed.circuit.gates() if len(gate.qubits) > 1 or not gate.kind.is_diagonal)
    total = sum(
        n * (costs.pulse(*qubits) if len(qubits) == 1 else costs.pair(*qubits[-2:])) for qubits, n in uses.items()
    )
    return -math.expm1(-total - sum(map(costs.readout, placed.measured)))


class Costs:
    """Minus the logarithm of the chance of no fault. A part with no figure counts as the worst that has one."""

    def __init__(self, target: Target) -> None:
        qubits: dict[int, QubitCalibration] = dict(target.qubit_calibration)
        self._pulses = {qubit: _cost(figures.gate_error) for qubit, figures in qubits.items()}
        self._readouts = {qubit: _cost(sum(figures.readout) / 2) for qubit, figures in qubits.items()}
        pairs = {edge: _cost(figures.gate_error) for edge, figures in target.edge_calibration.items()}
        self._pairs = {(b, a): cost for (a, b), cost in pairs.items()} | pairs
        self._worst = [max(costs.values(), default=0.0) for costs in (self._pulses, self._readouts, pairs)]

    def pulse(self, qubit: int) -> float:
        return self._pulses.get(qubit, self._worst[0])

    def readout(self, qubit: int) -> float:
        return self._readouts.get(qubit, self._worst[1])

    def pair(self, a: int, b: int) -> float:
        return self._pairs.get((a, b), self._worst[2])


costs_of = lru_cache(maxsize=32)(Costs)


@lru_cache(maxsize=32)
def coupling_graph(target: Target, width: int, qubits: frozenset[int] | None = None) -> Graph:
    """The usable qubits and pairs. With no edges all pairs are, on ``width`` qubits unless the target says how many."""
    if target.edges is not None:
        wired = {qubit for edge in target.edges for qubit in edge}
        return Graph(wired if qubits is None else wired & qubits, target.edges)
    nodes = range(target.num_qubits or width) if qubits is None else sorted(qubits)
    return Graph(nodes, combinations(nodes, 2))


def _cost(error: float) -> float:
    return -math.log1p(-min(error, 1 - 1e-9))
