"""Putting a logical circuit on a graph in several ways, for the best to be chosen."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from qkern.compile.device import Costs, Usage
from qkern.compile.graph import Graph
from qkern.compile.optimize.brickwork import brickwork
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import resynthesize_pairs
from qkern.compile.route.blocks import Block, Item, layered, nested, with_single_cx
from qkern.compile.route.chains import on_caterpillar
from qkern.compile.route.placement import annealed, placements, regions
from qkern.compile.route.router import Layout, Route, Router
from qkern.compile.steps import Opaque, Phase, StepCircuit, transposed
from qkern.compile.synthesis.parity_networks import all_pairs

_EFFORT = 1800
"""The beam times the number of blocks."""
_WIDEST_BEAM = 18
_NARROW = 6
"""Up to this many qubits, whole layers get a beam, and the search ends if the reversed circuit is no cheaper."""
_LAYER_BEAM = 4
_REGION_SEEDS = 8
_REGIONS = 6
_SHUFFLES_PER_REGION = 6
_DIRECT_BEAM = 20


class Mapper:
    """The ways to run one logical circuit, whose qubits are numbered from 0 without gaps."""

    def __init__(self, logical: StepCircuit, costs: Costs, has_rzz: bool) -> None:
        self.logical, self.width = logical, len(logical.qubits())
        self._costs, self._has_rzz = costs, has_rzz
        self._direct = cache(self._direct_starts)
        self._grouped = nested(logical.steps)
        self._layers = [*with_single_cx(layered(self._grouped))]
        blocks = _wide_blocks(self._layers)
        pairs: Counter[tuple[int, ...]] = Counter(pair for block in blocks for pair in block.pairs)
        pairs.update(step.qubits for step in logical.entangling_steps() if isinstance(step, Opaque))
        self._usage = Usage(pairs, Counter(range(self.width)), logical.measured)
        self._is_ising = any(len(block.qubits) > 2 for block in blocks) and all(
            block.is_diagonal and all(parity.bit_count() == 2 for parity in block.task.parities) for block in blocks
        )
        self._is_dense = self._is_ising and all(
            2 * len(block.pairs) == self.width * (self.width - 1) for block in blocks
        )
        # A fixed coupling may be a CZ, or merge with its neighbours, and then costs less than a term of a layer.
        self._is_symbolic_ising = self._is_ising and all(
            isinstance(step, Phase) and step.angle.terms for step in logical.entangling_steps()
        )

    def fits_directly(self, graph: Graph) -> bool:
        """Whether all qubits that interact can be neighbours."""
        return bool(self._direct(graph))

    def needs_no_search(self, graph: Graph) -> bool:
        """Whether no search can help: for layers of symbolic ZZ terms on all pairs, or on the graph's own edges."""
        return self._is_symbolic_ising and (self._is_dense or self.fits_directly(graph))

    def candidates(self, graph: Graph) -> list[StepCircuit]:
        """Equal circuits whose two-qubit steps are on edges. There are none if it does not fit."""
        starts = self._direct(graph)
        found = [routed for start in starts for routed in self._in_rounds(start, graph)]
        if not starts and self._is_ising and self._usage.graph.is_chains:
            chain = self._usage.graph.dfs_order
            if found := [*on_caterpillar(self.logical, chain, graph, self._costs)]:
                return [optimized_on_edges(routed, self._has_rzz) for routed in found]
        if self._is_dense and not starts:
            found += [simplified(self._by_layers(start, graph), widest=0) for start in self._dense_starts(graph)]
        if self.needs_no_search(graph) and not (self._has_rzz and starts):
            return found + [self._by_layers(start, graph) for start in starts]
        return found + [optimized_on_edges(routed, self._has_rzz) for routed in self._searched(starts, graph)]

    def _in_rounds(self, start: Layout, graph: Graph) -> Iterator[StepCircuit]:
        """The circuit in brickwork order, if its steps need no routing."""
        direct = self.logical._replace(steps=brickwork(self.logical.steps)).on(start)
        if graph.holds(start, (step.qubits for step in direct.entangling_steps())):
            yield simplified(resynthesize_pairs(direct, self._has_rzz), widest=2)

    def _by_layers(self, start: Layout, graph: Graph) -> StepCircuit:
        router = Router(self._layers, graph, self.logical.zero_only)
        return router.circuit(router.routes([start], 1)[0], self.logical.measured)

    def _searched(self, starts: list[Layout], graph: Graph) -> Iterator[StepCircuit]:
        """A route block by block, and one by whole layers, which may be cheaper than their parts."""
        router, beam = Router([*with_single_cx(self._grouped)], graph, self.logical.zero_only), 1
        if starts:
            route = router.routes(starts, beam)[0]
        elif starts := self._first_starts(graph):
            beam = max(1, min(_WIDEST_BEAM, _EFFORT // (len(router.blocks) + 1)))
            route, starts = self._refined(router, starts, beam)
        else:
            return
        yield router.circuit(route, self.logical.measured)
        by_layers = Router(self._layers, graph, self.logical.zero_only)
        if len(by_layers.blocks) < len(router.blocks):
            beam = min(beam, _LAYER_BEAM if self.width <= _NARROW else 1)
            other = by_layers.routes(starts[: 2 * beam], beam)[0]
            if other.cost <= route.cost:
                yield by_layers.circuit(other, self.logical.measured)

    def _direct_starts(self, graph: Graph) -> list[Layout]:
        """A layout in which all qubits that interact are neighbours, if one is found."""
        found = placements(self._usage, graph, self._costs, _DIRECT_BEAM)[:1]
        return [self._layout(self._usage.graph.dfs_order, placement.nodes) for placement in found]

    def _chain(self, graph: Graph) -> list[Layout]:
        """A path through as many nodes as there are qubits, if one is found."""
        chain = Usage(Counter(pairwise(range(self.width))), Counter(), ()).including(range(self.width))
        return [placement.nodes for placement in placements(chain, graph, self._costs, _DIRECT_BEAM)[:1]]

    def _dense_starts(self, graph: Graph) -> list[Layout]:
        """The regions on which all pairs are cheapest. A path is always among those weighed."""
        found = regions(graph, self.width, self._costs, _REGION_SEEDS)
        found += map(graph.subgraph, self._chain(graph))
        return [tuple(region.dfs_order) for region in sorted(found, key=lambda region: len(all_pairs(region)))[:1]]

    def _refined(self, router: Router, starts: list[Layout], beam: int) -> tuple[Route, list[Layout]]:
        """The best route, and good starts, such as the final layouts of the reversed circuit (as in SABRE)."""
        back = Router([*with_single_cx(nested(transposed(self.logical.steps)))], router.graph, zero_only=True)
        there = router.routes(starts, max(1, beam // 3))
        returns = back.routes([route.layout for route in there], max(1, 2 * beam // 3))
        ends = [route.layout for route in returns]
        best = [*dict.fromkeys([ends[0], *(route.start for route in there[:2]), *ends])]
        if self.width <= _NARROW and returns[0].cost == there[0].cost:
            return there[0], best
        return router.routes(best, beam)[0], best

    def _first_starts(self, graph: Graph) -> list[Layout]:
        """Ordered, shuffled and annealed layouts on good regions and on a path."""
        order, shuffler = self._usage.graph.dfs_order, random.Random(0)
        starts = []
        for region in regions(graph, self.width, self._costs, _REGION_SEEDS)[:_REGIONS]:
            starts += [self._layout(order, region.dfs_order), self._layout(range(self.width), region.dfs_order)]
            starts += [tuple(shuffler.sample(region.nodes, self.width)) for _ in range(_SHUFFLES_PER_REGION)]
        starts += [annealed(self._usage, graph, start) for start in starts[:1]]
        for path in self._chain(graph):
            starts += [path, self._layout(order, path)]
        return starts or self._split_start(graph)

    def _split_start(self, graph: Graph) -> list[Layout]:
        """Where no connected part holds all qubits, give each group that interacts the smallest part that fits."""
        parts = [graph.subgraph(part).dfs_order for part in graph.components]
        qubits, nodes = [], []
        for group in self._usage.graph.components:
            free = min((free for free in parts if len(free) >= len(group)), key=len, default=None)
            if free is None:
                return []
            qubits += group
            nodes += [free.pop() for _ in group]
        return [self._layout(qubits, nodes)]

    @staticmethod
    def _layout(qubits: Sequence[int], nodes: Sequence[int]) -> Layout:
        return tuple(node for _, node in sorted(zip(qubits, nodes, strict=True)))


def optimized_on_edges(routed: StepCircuit, has_rzz: bool) -> StepCircuit:
    """Simplify a routed circuit, keeping it on its edges. Cancelling comes first, as a folded CX can cancel no more."""
    return simplified(resynthesize_pairs(simplified(routed, widest=0), has_rzz), widest=2, passes=1)


def _wide_blocks(items: Sequence[Item]) -> list[Block]:
    return [item for item in items if isinstance(item, Block) and len(item.qubits) > 1]
