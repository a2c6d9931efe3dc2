"""Finding where on a device a circuit fits without SWAPs, and which of those places is least noisy."""

import random
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

import rustworkx

from qkern.compile.device import Costs, Usage
from qkern.compile.graph import Graph
from qkern.compile.route.chains import long_paths

_UNLINKED_CHOICES = 12
"""How many nodes are tried for a qubit that interacts with none placed so far."""
_VF2_STEPS = 30_000
_VF2_MATCHES = 50
_MOST_ANNEALING_STEPS = 40_000


class Placement(NamedTuple):
    """A fault rate, and a node for each qubit in the depth-first order of the circuit's own graph."""

    cost: float
    nodes: tuple[int, ...]


def placement_at(usage: Usage, places: Mapping[int, int], costs: Costs) -> Placement:
    return Placement(usage.cost(places, costs), tuple(places[qubit] for qubit in usage.graph.dfs_order))


def placements(usage: Usage, graph: Graph, costs: Costs, beam: int) -> list[Placement]:
    """Places where every pair that interacts is an edge, the cheapest first. There may be more than are found."""
    shape = usage.graph
    degrees = [sorted(map(len, g.neighbours.values()), reverse=True) for g in (shape, graph)]
    if len(shape) > len(graph) or any(need > have for need, have in zip(*degrees, strict=False)):
        return []
    return _grown(usage, graph, costs, beam) or sorted(
        placement_at(usage, match, costs) for match in _matches(shape, graph, costs)
    )


def _grown(usage: Usage, graph: Graph, costs: Costs, beam: int) -> list[Placement]:
    """Place one qubit after another, keeping the ``beam`` cheapest partial placements."""
    order, neighbours = usage.graph.dfs_order, graph.neighbours
    rank = {qubit: position for position, qubit in enumerate(order)}
    by_role: dict[object, dict[int, float]] = {}
    partial: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for position, qubit in enumerate(order):
        partners = usage.graph.neighbours[qubit]
        role = usage.pulses[qubit], round(usage.idle.get(qubit, 0), 12), qubit in usage.measured, len(partners)
        if role not in by_role:
            eligible = (node for node in graph.nodes if len(neighbours[node]) >= len(partners))
            by_role[role] = {node: usage.own_cost(qubit, node, costs) for node in eligible}
        own = by_role[role]
        links = [(rank[p], usage.pairs[p, qubit] + usage.pairs[qubit, p]) for p in partners if rank[p] < position]
        cheapest = [] if links else sorted(own, key=own.__getitem__)
        longer = []
        for cost, nodes in partial:
            if links:
                options = [node for node in neighbours[nodes[links[0][0]]] if node in own and node not in nodes]
            else:
                most = len(graph) if not position else _UNLINKED_CHOICES if partners else 1
                options = [*islice((node for node in cheapest if node not in nodes), most)]
            for node in options:
                total = cost + own[node]
                for earlier, uses in links:
                    if nodes[earlier] not in neighbours[node]:
                        break
                    total += uses * costs.pair[nodes[earlier], node]
                else:
                    longer.append((total, (*nodes, node)))
        partial = sorted(longer)[:beam]
    return [Placement(*entry) for entry in partial]


def _matches(shape: Graph, graph: Graph, costs: Costs) -> Iterator[dict[int, int]]:
    """Places for circuits so large or tight that the cheapest partial placements cannot be completed."""
    for nodes in shape.nodes, graph.nodes[: len(shape)]:  # a circuit may be written for this very graph
        places = dict(zip(shape.nodes, nodes, strict=True))
        if graph.holds(nodes, [(places[a], places[b]) for a, b in shape.edges]):
            yield places
    if shape.is_chains:
        for path in long_paths(graph, len(shape), costs):
            if len(path) == len(shape):
                yield dict(zip(shape.dfs_order, path, strict=True))
    found = rustworkx.vf2_mapping(
        graph.indexed, shape.indexed, subgraph=True, induced=False, id_order=False, call_limit=_VF2_STEPS
    )
    for match in islice(found, _VF2_MATCHES):
        yield {qubit: node for node, qubit in match.items()}


def annealed(usage: Usage, graph: Graph, layout: tuple[int, ...]) -> tuple[int, ...]:
    """The same nodes, exchanged among qubits ``0, 1, ...`` so that those that interact are close."""
    nodes, distances, rng = list(layout), graph.distances, random.Random(0)
    partners = [
        [(other, usage.pairs[qubit, other] + usage.pairs[other, qubit]) for other in others]
        for qubit, others in usage.graph.neighbours.items()
    ]
    steps, temperature = min(len(nodes) ** 3, _MOST_ANNEALING_STEPS), 2 * max(usage.pairs.values(), default=0)
    for left in range(steps, 0, -1):
        a, b = rng.randrange(len(nodes)), rng.randrange(len(nodes))
        from_a, from_b = distances[nodes[a]], distances[nodes[b]]
        change = sum([uses * (from_b[nodes[q]] - from_a[nodes[q]]) for q, uses in partners[a] if q != b])
        change += sum([uses * (from_a[nodes[q]] - from_b[nodes[q]]) for q, uses in partners[b] if q != a])
        if change <= temperature * left / steps * rng.expovariate(1):
            nodes[a], nodes[b] = nodes[b], nodes[a]
    return tuple(nodes)


def regions(graph: Graph, size: int, costs: Costs, seeds: int) -> list[Graph]:
    """Connected groups of ``size`` nodes, compact or branched, each shape once and in its least noisy place."""
    eligible = [node for part in graph.components if len(part) >= size for node in part]
    noise = {
        n: costs.readout[n] + size * min((costs.pair[n, m] for m in graph.neighbours[n]), default=0) for n in eligible
    }
    ranked = sorted(eligible, key=lambda n: (-len(graph.neighbours[n]), sum(noise[m] for m in graph.neighbours[n])))
    grown = {_region(graph, seed, size, noise, branched) for seed in ranked[:seeds] for branched in (False, True)}
    shapes: dict[object, Graph] = {}
    for nodes in sorted(grown, key=lambda nodes: (sum(noise[node] for node in nodes), nodes)):
        region = graph.subgraph(nodes)
        degrees = {node: len(others) for node, others in region.neighbours.items()}
        signature = tuple(sorted((*sorted(degrees[m] for m in others),) for others in region.neighbours.values()))
        shapes.setdefault(signature, region)
    return list(shapes.values())


def _region(graph: Graph, seed: int, size: int, noise: dict[int, float], branched: bool) -> tuple[int, ...]:
    neighbours, distance = graph.neighbours, graph.distances[seed]
    inside = {seed}

    def priority(node: int) -> tuple[float, ...]:
        links = sum(other in inside for other in neighbours[node])
        if branched:
            hub = max(sum(n in inside for n in neighbours[other]) for other in neighbours[node] if other in inside)
            beyond = max((len(neighbours[other]) for other in neighbours[node] if other not in inside), default=0)
            return hub, len(neighbours[node]), beyond, -distance[node], -noise[node]
        return links, -distance[node], -noise[node]

    frontier = set(neighbours[seed])
    while len(inside) < size:
        inside.add(node := max(sorted(frontier), key=priority))
        frontier = frontier.union(neighbours[node]) - inside
    return tuple(sorted(inside))
