"""Choosing disjoint places for copies of a circuit."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from qkern.compile.device import Costs, Usage
from qkern.compile.graph import Graph
from qkern.compile.route.placement import Placement, placements

_POOL = 1500
"""The beam of the search for places to choose from."""
_SHUFFLED_TRIES = 6
HOPELESS = -math.log(0.1)
"""The fault rate at which only one shot in ten has no fault."""


def worst_cost(best: float, fill: bool) -> float:
    """The highest fault rate allowed for a further copy, given the best. A shot is faultless with ``exp(-rate)``."""
    margin = math.log(4) if fill else min(best / 2, math.log(1.25))
    return max(best, min(best + margin, HOPELESS))


def disjoint_placements(
    usage: Usage, graph: Graph, costs: Costs, best: Placement, worst: float, fill: bool
) -> list[Placement]:
    """Disjoint places that cost at most ``worst``. With ``fill``, their number counts for more than their quality."""
    pools: dict[tuple[int, ...], list[Placement]] = {}

    def packed(pick: Callable[[Sequence[Placement]], list[Placement]]) -> list[Placement]:
        chosen: list[Placement] = []
        free = tuple(graph.nodes)
        while True:
            if free not in pools:
                found = sorted(placements(usage, graph.subgraph(free), costs, _POOL) + [best] * (not chosen))
                distinct = {
                    frozenset(placement.nodes): placement for placement in reversed(found) if placement.cost <= worst
                }
                pools[free] = sorted(distinct.values())
            if not pools[free]:
                return sorted(chosen)
            chosen += pick(pools[free])
            used = {node for placement in chosen for node in placement.nodes}
            free = tuple(node for node in free if node not in used)

    tries = [packed(_cheapest_first)]
    for seed in range(_SHUFFLED_TRIES if fill and usage.pairs else 0):
        if len(max(tries, key=len)) < len(graph) // len(best.nodes):
            tries.append(packed(partial(_most_constrained_first, seed=seed)))
    return max(tries, key=lambda chosen: (len(chosen), -math.fsum(placement.cost for placement in chosen)))


def _cheapest_first(pool: Sequence[Placement]) -> list[Placement]:
    chosen, used = [], set[int]()
    for placement in pool:
        if used.isdisjoint(placement.nodes):
            chosen.append(placement)
            used.update(placement.nodes)
    return chosen


def _most_constrained_first(pool: Sequence[Placement], seed: int) -> list[Placement]:
    """Repeatedly take the node in the fewest placements, and the placement on it that overlaps the fewest others."""
    nodes = np.array([placement.nodes for placement in pool])
    jitter = np.random.default_rng(seed).integers(8, 8 + 1 + seed, size=nodes.max() + 1)
    left = np.arange(len(pool))
    chosen = []
    while len(left):
        demand = (np.bincount(nodes[left].ravel(), minlength=len(jitter)) * jitter)[nodes[left]]
        index = left[np.lexsort((demand.sum(axis=1), demand.min(axis=1)))[0]]
        chosen.append(pool[index])
        left = left[~np.isin(nodes[left], nodes[index]).any(axis=1)]
    return chosen
