"""Choosing the routed circuit, and the place for it, with the least estimated error."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from qkern.backend import Placed, Target
from qkern.compile.device import Usage, costs_of, fault_rate
from qkern.compile.graph import Graph
from qkern.compile.route.candidates import Mapper
from qkern.compile.route.packing import HOPELESS, disjoint_placements, worst_cost
from qkern.compile.route.placement import Placement, placement_at, placements
from qkern.compile.steps import StepCircuit, entangling_gates
from qkern.compile.synthesis.emission import emit, has_rzz_gate
from qkern.compile.timing import finish_times

_PLACEMENT_EFFORT = 1500
"""The beam times the number of qubits."""
_CLOSE = 1.08
_MOST_COMPARED = 8
_COMPARISON_EFFORT = 450
"""Placements within ``_CLOSE`` times the best one's cost are compared exactly, up to this many gates in all."""
_PATH_OVERHEAD = 1.3
"""A route on a path takes more gates than one on branches or cycles, so the path must be this many times less noisy."""


class Choice(NamedTuple):
    """A routed circuit, how it uses its qubits, and its best placement."""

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
    return least_error(choices, target)


def packed(choice: Choice, mapper: Mapper, graph: Graph, target: Target, fill: bool) -> tuple[Placed, ...]:
    """Copies on disjoint qubits, the least noisy first. With ``fill``, their number counts for more than quality."""
    worst = worst_cost(choice.placement.cost, fill)
    copies = []
    while choice.placement.cost <= worst:
        chosen = disjoint_placements(choice.usage, graph, costs_of(target), choice.placement, worst, fill or worst == 0)
        copies += [choice.at(placement, target) for placement in chosen]
        # What is left of the device may hold further copies that are routed another way.
        graph = graph.subgraph(set(graph.nodes).difference(*(placement.nodes for placement in chosen)))
        if len(graph) < mapper.width or not (candidates := mapper.candidates(graph)):
            break
        choice = choose(candidates, graph, target)
    return tuple(sorted(copies, key=lambda placed: fault_rate(placed, target)))


def _count_and_depth(routed: StepCircuit, has_rzz: bool) -> tuple[tuple[int, int], float]:
    """At equal counts, fewer native ZZ rotations rank first, as they can be twirled only in part."""
    steps = routed.entangling_steps()
    counts = [entangling_gates(step, has_rzz) for step in steps]
    return (sum(counts), routed.count_entangling(has_rzz=False)), max(
        finish_times([step.qubits for step in steps], counts), default=0
    )


def lower_error_path(choice: Choice, graph: Graph, target: Target) -> Graph | None:
    """A path whose error is so much lower than the chosen place's that it may make up for a longer route."""
    usage, costs = choice.usage, costs_of(target)
    if usage.graph.is_chains or not 0 < choice.placement.cost < HOPELESS:
        return None
    links = [*pairwise(range(len(usage.qubits)))]
    uses = math.ceil(_PATH_OVERHEAD * usage.pairs.total() / len(links))
    found = placements(Usage(Counter(dict.fromkeys(links, uses)), Counter(), range(len(links) + 1)), graph, costs, 20)
    places = dict(zip(usage.graph.dfs_order, choice.placement.nodes, strict=True))
    if not found or found[0].cost >= Usage(usage.pairs, Counter(), usage.measured).cost(places, costs):
        return None
    return Graph(found[0].nodes, pairwise(found[0].nodes))


def _best_placed(routed: StepCircuit, graph: Graph, target: Target) -> Choice:
    """The routed circuit in its place of least error. Places are ranked by its gates and idle times where it is now.

    Those change a little with the directions and the durations of gates, so the best few are then compared exactly.
    """
    placed, costs = emit(routed, target), costs_of(target)
    usage = Usage.of(placed, target).including(routed.qubits())
    here = placement_at(usage, {qubit: qubit for qubit in usage.qubits}, costs)
    ranked = sorted({here, *placements(usage, graph, costs, 20 + _PLACEMENT_EFFORT // (1 + len(usage.qubits)))})
    most = min(_MOST_COMPARED, _COMPARISON_EFFORT // (1 + len(placed.circuit.operations)))
    close = [ranked[0], *(other for other in ranked[1:most] if other.cost < _CLOSE * ranked[0].cost)]
    choices = [Choice(routed, usage, at, placed if at == here else _emitted(routed, usage, at, target)) for at in close]
    return least_error(choices, target)


def least_error(choices: list[Choice], target: Target) -> Choice:
    """The estimate leaves out crosstalk and drift, so each 2% more two-qubit gates must lower the fault rate by 1%."""

    def score(choice: Choice) -> float:
        return fault_rate(choice.placed, target) * math.sqrt(1 + choice.usage.pairs.total())

    return choices[0] if len(choices) == 1 else min(choices, key=score)


def _emitted(routed: StepCircuit, usage: Usage, placement: Placement, target: Target) -> Placed:
    return emit(routed.on(dict(zip(usage.graph.dfs_order, placement.nodes, strict=True))), target)
