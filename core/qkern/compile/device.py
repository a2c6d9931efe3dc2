"""A target's wiring, and the error that a circuit will suffer on it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import combinations
from typing import TypeVar

from qkern.backend import Placed, QubitCalibration, Target
from qkern.compile.graph import Graph
from qkern.compile.timing import schedule
from qkern.ir import GATES, Circuit

_Part = TypeVar("_Part")
_FREE = frozenset(name for name, kind in GATES.items() if kind.arity == 1 and kind.is_diagonal)


def estimated_error(placed: Placed, target: Target) -> float:
    """The chance that a shot suffers a fault in a gate, in readout, or from relaxation while a qubit idles."""
    return -math.expm1(-fault_rate(placed, target))


def fault_rate(placed: Placed, target: Target) -> float:
    """Minus the logarithm of the chance of no fault, which still ranks circuits whose error is all but 1."""
    usage = Usage.of(placed, target)
    return usage.cost({qubit: qubit for qubit in usage.qubits}, costs_of(target))


class Costs:
    """The fault rates of a device's parts. A part with no figure counts as the worst that has one."""

    def __init__(self, target: Target) -> None:
        qubits = target.qubit_calibration.items()
        self.pulse = _or_worst({qubit: _cost(figures.gate_error) for qubit, figures in qubits})
        self.readout = _or_worst({qubit: _cost(sum(figures.readout) / 2) for qubit, figures in qubits})
        self.idle_second = _or_worst({qubit: _decay_rate(own) for qubit, own in qubits if own.t1 or own.t2})
        pairs = {edge: _cost(figures.gate_error) for edge, figures in target.edge_calibration.items()}
        self.pair = _or_worst({(b, a): cost for (a, b), cost in pairs.items()} | pairs)


costs_of = lru_cache(maxsize=32)(Costs)


class Usage:
    """How a circuit uses its qubits: gates on each pair, pulses and idle seconds on each qubit, and readout."""

    def __init__(
        self,
        pairs: Counter[tuple[int, ...]],
        pulses: Counter[int],
        measured: Iterable[int],
        idle: Mapping[int, float] | None = None,
    ) -> None:
        self.pairs, self.pulses, self.measured, self.idle = pairs, pulses, frozenset(measured), idle or {}
        self.qubits = self.measured.union(pulses, self.idle, *pairs)

    @staticmethod
    def of(placed: Placed, target: Target) -> "Usage":
        """Diagonal one-qubit gates are free. A qubit idles from its first pulse until it is read or last used."""
        pairs: Counter[tuple[int, ...]] = Counter()
        pulses: Counter[int] = Counter()
        idle: dict[int, float] = {}
        free_since: dict[int, float] = {}
        gates = [gate for gate in placed.circuit.gates() if gate.name not in _FREE or gate.controls or gate.condition]
        starts, lengths, duration = schedule(Circuit(placed.circuit.num_qubits, gates), target)
        for gate, start, length in zip(gates, starts, lengths, strict=True):
            qubits = gate.qubits
            if gate.is_directive:
                continue
            if len(qubits) == 1:
                pulses[qubits[0]] += 1
            else:
                pairs[qubits[-2:]] += 1
            for qubit in qubits:
                idle[qubit] = idle.get(qubit, 0.0) + start - free_since.get(qubit, start)
                free_since[qubit] = start + length
        for qubit in free_since.keys() & placed.measured:
            idle[qubit] += duration - free_since[qubit]
        return Usage(pairs, pulses, placed.measured, idle)

    def including(self, qubits: Iterable[int]) -> "Usage":
        """The same, with these qubits added so that they are placed even if no gate acts on them."""
        return Usage(self.pairs, self.pulses, self.measured, dict.fromkeys(qubits, 0.0) | dict(self.idle))

    @cached_property
    def graph(self) -> Graph:
        """The qubits, joined where they share a gate."""
        return Graph(self.qubits, self.pairs)

    def own_cost(self, qubit: int, node: int, costs: Costs) -> float:
        """The fault rate of a qubit on a node, apart from its two-qubit gates."""
        cost = self.pulses[qubit] * costs.pulse[node] + self.idle.get(qubit, 0.0) * costs.idle_second[node]
        return cost + costs.readout[node] if qubit in self.measured else cost

    def cost(self, places: Mapping[int, int], costs: Costs) -> float:
        """The fault rate with each qubit ``q`` on ``places[q]``."""
        cost = sum(uses * costs.pair[places[a], places[b]] for (a, b), uses in self.pairs.items())
        return cost + sum(self.own_cost(qubit, places[qubit], costs) for qubit in sorted(self.qubits))


@lru_cache(maxsize=32)
def coupling_graph(target: Target, width: int, qubits: frozenset[int] | None = None) -> Graph:
    """The usable qubits and pairs. With no edges all pairs are, on ``width`` qubits unless the target says how many."""
    if target.edges is not None:
        wired = {qubit for edge in target.edges for qubit in edge} or set(range(target.num_qubits or width))
        return Graph(wired if qubits is None else wired & qubits, target.edges)
    nodes = range(target.num_qubits or width) if qubits is None else sorted(qubits)
    return Graph(nodes, combinations(nodes, 2))


def _or_worst(costs: dict[_Part, float]) -> defaultdict[_Part, float]:
    worst = max(costs.values(), default=0.0)
    return defaultdict(lambda: worst, costs)


def _cost(error: float) -> float:
    return -math.log1p(-min(error, 1 - 1e-9))


def _decay_rate(figures: QubitCalibration) -> float:
    """The slope at ``t = 0`` of relaxation's average infidelity, ``1/2 - exp(-t/T1)/6 - exp(-t/T2)/3``."""
    t1 = figures.t1 or math.inf
    return 1 / (6 * t1) + 1 / (3 * min(figures.t2 or math.inf, 2 * t1))
