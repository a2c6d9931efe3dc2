"""Finding where on a device a circuit fits without SWAPs, and which of those places is least noisy."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import rustworkx

from qkern.compile.device import Costs, Usage
from qkern.compile.graph import Graph
from qkern.compile.route.chains import long_paths
from qkern.ir.arrays import Floats, Ints

_UNLINKED_CHOICES = 12
"""How many nodes are tried for a qubit that interacts with none placed so far."""
_VF2_STEPS = 30_000
_VF2_MATCHES = 50
_GATES_PER_SWAP = 3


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
    return _grown(usage, shape.dfs_order, graph, costs, beam, math.inf) or sorted(
        placement_at(usage, match, costs) for match in _matches(shape, graph, costs)
    )


def near_placements(usage: Usage, order: Sequence[int], graph: Graph, costs: Costs, beam: int) -> list[Placement]:
    """Places where the qubits that interact are close, with the nodes in this order of the qubits."""
    typical = statistics.median([costs.pair[edge] for edge in graph.edges] or [0]) or 1.0
    return _grown(usage, order, graph, costs, beam, _GATES_PER_SWAP * typical)


def _grown(usage: Usage, order: Sequence[int], graph: Graph, costs: Costs, beam: int, detour: float) -> list[Placement]:
    """Place one qubit after another, keeping the ``beam`` cheapest partial placements.

    ``detour`` is the cost of each edge too many between two qubits. If it is infinite, none may need a SWAP.
    """
    pair, figures, room, degrees = _node_costs(graph, costs, detour)
    shape, totals, nodes = usage.graph, np.zeros(1), np.zeros((1, 0), dtype=np.intp)
    rank = {qubit: position for position, qubit in enumerate(order)}
    last_partner = [max(map(rank.__getitem__, shape.neighbours[qubit]), default=0) for qubit in order]
    for position, qubit in enumerate(order):
        partners, rows = shape.neighbours[qubit], np.arange(len(nodes))[:, None]
        own = np.array([usage.pulses[qubit], usage.idle.get(qubit, 0.0), qubit in usage.measured]) @ figures
        own[degrees < len(partners) if detour == math.inf else room < len(order)] = math.inf
        longer, excess = totals[:, None] + own, np.zeros((1, 1), dtype=np.int32)
        longer[rows, nodes] = math.inf
        for earlier, other in enumerate(order[:position]):
            if other in partners:
                longer += (usage.pairs[qubit, other] + usage.pairs[other, qubit]) * pair[nodes[:, earlier]]
            elif last_partner[earlier] > position:  # it must stay within reach of the qubits between the two
                excess = np.maximum(excess, graph.distance_array[nodes[:, earlier]] - shape.distances[qubit][other])
        if position and all(rank[other] > position for other in partners):
            longer[rows, longer.argsort(kind="stable")[:, _UNLINKED_CHOICES if partners else 1 :]] = math.inf
        scores = (longer + np.where(excess, detour, 0) * excess).ravel()
        kept = np.flatnonzero(scores < math.inf)
        if len(kept) > beam:
            kept = kept[scores[kept] <= np.partition(scores[kept], beam)[beam]]
        parents, chosen = np.divmod(kept[scores[kept].argsort(kind="stable")[:beam]], len(own))
        totals, nodes = longer[parents, chosen], np.column_stack([nodes[parents], chosen])
        if not len(nodes):
            break
    return sorted(map(Placement, totals.tolist(), map(tuple, nodes.tolist())))


@lru_cache(maxsize=8)
def _node_costs(graph: Graph, costs: Costs, detour: float) -> tuple[Floats, Floats, Ints, Ints]:
    """Arrays by node: the cost of a gate with each other node, that of a pulse, an idle second and a readout, the size
    of the node's connected part, and its number of neighbours. The last two are -1 for nodes that the graph lacks.
    """
    labels = range(len(graph.distance_array))
    pair = detour * np.maximum(graph.distance_array - 1 + 1 / _GATES_PER_SWAP, 1)
    for a, b in graph.edges:
        # A SWAP runs on some edge too, so no edge is priced above a detour.
        pair[a, b], pair[b, a] = min(costs.pair[a, b], detour / 2), min(costs.pair[b, a], detour / 2)
    figures = np.array([[each[node] for node in labels] for each in (costs.pulse, costs.idle_second, costs.readout)])
    room, degrees = np.full((2, len(labels)), -1)
    for part in graph.components:
        room[part], degrees[part] = len(part), [len(graph.neighbours[node]) for node in part]
    return pair, figures, room, degrees


def _matches(shape: Graph, graph: Graph, costs: Costs) -> Iterator[dict[int, int]]:
    """Places found by subgraph matching, for when the beam search completes none."""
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
