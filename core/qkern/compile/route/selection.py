"""Choosing the routed circuit, and the place for it, with the least estimated error."""

from collections.abc import Sequence
from typing import NamedTuple

from qkern.backend import Placed, Target
from qkern.compile.device import Usage, costs_of, fault_rate
from qkern.compile.graph import Graph
from qkern.compile.route.candidates import Mapper
from qkern.compile.route.packing import disjoint_placements, worst_cost
from qkern.compile.route.placement import Placement, placement_at, placements
from qkern.compile.steps import StepCircuit, entangling_gates
from qkern.compile.synthesis.emission import emit, has_rzz_gate
from qkern.compile.timing import finish_times

_PLACEMENT_EFFORT = 1500
"""The beam times the number of qubits."""


class Choice(NamedTuple):
    """A routed circuit, what it asks of its qubits, and its best placement."""

    routed: StepCircuit
    usage: Usage
    placement: Placement
    placed: Placed

    def at(self, placement: Placement, target: Target) -> Placed:
        return self.placed if placement == self.placement else _emitted(self.routed, self.usage, placement, target)


def choose(candidates: Sequence[StepCircuit], graph: Graph, target: Target) -> Choice:
    """The least estimated error. Where the calibration does not decide, the fewest two-qubit gates, then layers."""
    sizes = [_count_and_depth(routed, has_rzz_gate(target)) for routed in candidates]
    choices = [
        _best_placed(routed, graph, target)
        for (count, depth), routed in sorted(zip(sizes, candidates, strict=True), key=lambda entry: entry[0])
        if not any(fewer < count and shallower <= depth for fewer, shallower in sizes)
    ]
    return choices[0] if len(choices) == 1 else min(choices, key=lambda choice: fault_rate(choice.placed, target))


def packed(choice: Choice, mapper: Mapper, graph: Graph, target: Target, fill: bool) -> tuple[Placed, ...]:
    """Copies on disjoint qubits, the least noisy first. With ``fill``, their number counts for more than quality."""
    worst = worst_cost(choice.placement.cost, fill)
    copies = []
    while choice.placement.cost <= worst:
        chosen = disjoint_placements(choice.usage, graph, costs_of(target), choice.placement, worst, fill or worst == 0)
        copies += [choice.at(placement, target) for placement in chosen]
        # What is left of the device may hold further copies that are routed another way.
        graph = graph.subgraph(set(graph.nodes).difference(*(placement.nodes for placement in chosen)))
        if len(graph) < mapper.width or not (candidates := [*mapper.candidates(graph)]):
            break
        choice = choose(candidates, graph, target)
    return tuple(sorted(copies, key=lambda placed: fault_rate(placed, target)))


def _count_and_depth(routed: StepCircuit, has_rzz: bool) -> tuple[int, float]:
    steps = routed.entangling_steps()
    counts = [entangling_gates(step, has_rzz) for step in steps]
    return sum(counts), max(finish_times([step.qubits for step in steps], counts), default=0)


def _best_placed(routed: StepCircuit, graph: Graph, target: Target) -> Choice:
    """The gates and idle times are counted where the circuit was routed, and priced wherever else it fits."""
    placed, costs = emit(routed, target), costs_of(target)
    usage = Usage.of(placed, target).including(routed.qubits())
    here = placement_at(usage, {qubit: qubit for qubit in usage.qubits}, costs)
    best = min([here, *placements(usage, graph, costs, 20 + _PLACEMENT_EFFORT // (1 + len(usage.qubits)))[:1]])
    return Choice(routed, usage, best, placed if best == here else _emitted(routed, usage, best, target))


def _emitted(routed: StepCircuit, usage: Usage, placement: Placement, target: Target) -> Placed:
    return emit(routed.on(dict(zip(usage.graph.dfs_order, placement.nodes, strict=True))), target)
