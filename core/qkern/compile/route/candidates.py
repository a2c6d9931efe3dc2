"""Putting a logical circuit on a graph in several ways, for the best to be chosen."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from qkern.compile.device import Costs, Usage
from qkern.compile.graph import Graph
from qkern.compile.optimize.layers import brickwork
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import optimized_on_edges, resynthesize_pairs
from qkern.compile.route.blocks import Block, Item, grouped, layered
from qkern.compile.route.chains import on_caterpillar
from qkern.compile.route.fourier import fourier_shape, on_all_pairs_network
from qkern.compile.route.placement import near_placements, placements, regions
from qkern.compile.route.router import Layout, Route, Router
from qkern.compile.steps import Opaque, Phase, StepCircuit
from qkern.compile.synthesis.parity_networks import all_pairs

_EFFORT = 1500
"""The width of the router's beam times the number of blocks."""
_WIDEST_BEAM = 16
_PASSES = (16, 1), (4, 1), (2, 3)
"""For each pass of the router, the most layouts that it starts from and the number of beams that they share."""
_FEWEST_STARTS = 8
_NARROW = 6
"""Up to this many qubits, every kind of route is tried, and the search by whole layers has a beam."""
_LAYER_BEAM, _LAYER_EFFORT = 4, 400
_REGION_SEEDS = 8
_DIRECT_BEAM, _NEAR_BEAM = 20, 40
"""The beams of the searches for a layout that needs no SWAP, and for one that needs few."""
_WORTH_FINISHING = 1.1
"""A route is simplified and placed if it has at most this many times the CX gates of the shortest."""
_DENSE_ENOUGH = 0.2
"""With this many pairs for each squared number of qubits, the all-pairs network may be the shortest way."""
_HARD_TO_BEAT = 2.5
"""A search is not expected to route ZZ rotations on many pairs in fewer CX gates each than this."""


class Mapper:
    """The ways to run one logical circuit, whose qubits are numbered from 0 without gaps."""

    def __init__(self, logical: StepCircuit, costs: Costs, has_rzz: bool) -> None:
        self.logical, self.width = logical, len(logical.qubits())
        self._costs, self._has_rzz = costs, has_rzz
        self._direct, self._chain = cache(self._direct_starts), cache(self._chain_layouts)
        self._blocks = grouped(logical.steps)
        self._layers = layered(self._blocks)
        blocks = _wide_blocks(self._layers)
        pairs: Counter[tuple[int, ...]] = Counter(pair for block in blocks for pair in block.pairs)
        pairs.update(step.qubits for step in logical.entangling_steps() if isinstance(step, Opaque))
        self._usage = Usage(pairs, Counter(range(self.width)), logical.measured)
        self.has_layers = len(blocks) < len(_wide_blocks(self._blocks))
        """Whether some blocks join into layers that are synthesised as a whole."""
        self._has_many_pairs = len(self._usage.graph.edges) >= _DENSE_ENOUGH * self.width**2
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
        found = [routed for start in starts for routed in self._in_brickwork(start, graph)]
        if not starts and self._is_ising and self._usage.graph.is_chains:
            chain = self._usage.graph.dfs_order
            if found := [*on_caterpillar(self.logical, chain, graph, self._costs)]:
                return [optimized_on_edges(routed, self._has_rzz) for routed in found]
        if not starts and self._has_many_pairs and (shape := fourier_shape(self.logical)):
            # A path takes more gates than a branched region, but far fewer layers.
            places = [*self._dense_regions(graph), *map(graph.subgraph, self._chain(graph))]
            distinct = {region.edges: region for region in places}.values()
            found += [on_all_pairs_network(shape, self.logical, region) for region in distinct]
            enough = _HARD_TO_BEAT * len(shape.couplings)
            if found and self.width > _NARROW and found[0].count_entangling(self._has_rzz) < enough:
                return found
        if self._is_dense and not starts:
            layouts = [tuple(region.dfs_order) for region in self._dense_regions(graph)]
            found += [simplified(self._by_layers(layout, graph), widest=0) for layout in layouts]
        if self.needs_no_search(graph) and not (self._has_rzz and starts):
            return found + [self._by_layers(start, graph) for start in starts]
        searched = self._searched(starts, graph, only_shorter=bool(starts and found))
        return found + [optimized_on_edges(routed, self._has_rzz) for routed in searched]

    def _in_brickwork(self, start: Layout, graph: Graph) -> Iterator[StepCircuit]:
        """The circuit in brickwork order, if its steps need no routing."""
        direct = self.logical._replace(steps=brickwork(self.logical.steps)).on(start)
        if graph.holds(start, (step.qubits for step in direct.entangling_steps())):
            yield simplified(resynthesize_pairs(direct, self._has_rzz), widest=2)

    def _by_layers(self, start: Layout, graph: Graph) -> StepCircuit:
        router = self._router(self._layers, graph)
        return router.circuit(router.routes([start], 1)[0], self.logical.measured)

    def _searched(self, direct: list[Layout], graph: Graph, only_shorter: bool) -> Iterator[StepCircuit]:
        """A route block by block, and one by whole layers, which may be cheaper than their parts.

        With ``only_shorter``, a route must take fewer gates than the blocks would as they are.
        """
        if not (starts := direct or self._first_starts(graph)):
            return
        router = self._router(self._blocks, graph)
        beam = 1 if direct else _beam(router, _EFFORT, _WIDEST_BEAM)
        routes = router.routes(starts, beam) if direct else _refined(router, starts, beam)
        found = [(router, routes[0])]
        if self.has_layers:
            by_layers = self._router(self._layers, graph)
            beam = _beam(by_layers, _LAYER_EFFORT, min(beam, _LAYER_BEAM if self.width <= _NARROW else 1))
            starts = [*dict.fromkeys(route.start for route in routes)][: 2 * beam - 1]
            if self._has_many_pairs and self.width > _NARROW and not direct:
                starts += [tuple(region.dfs_order) for region in self._dense_regions(graph)]
            found.append((by_layers, by_layers.routes(starts, beam)[0]))
        most = router.length - 1 if only_shorter else _WORTH_FINISHING * min(route.cost for _, route in found)
        yield from (router.circuit(route, self.logical.measured) for router, route in found if route.cost <= most)

    def _router(self, items: list[Item], graph: Graph) -> Router:
        return Router(items, graph, self.width, self.logical.zero_only)

    def _direct_starts(self, graph: Graph) -> list[Layout]:
        """A layout in which all qubits that interact are neighbours, if one is found."""
        found = placements(self._usage, graph, self._costs, _DIRECT_BEAM)[:1]
        return [self._layout(self._usage.graph.dfs_order, placement.nodes) for placement in found]

    def _chain_layouts(self, graph: Graph) -> list[Layout]:
        """A path through as many nodes as there are qubits, if one is found."""
        chain = Usage(Counter(pairwise(range(self.width))), Counter(), ()).including(range(self.width))
        return [placement.nodes for placement in placements(chain, graph, self._costs, _DIRECT_BEAM)[:1]]

    def _dense_regions(self, graph: Graph) -> list[Graph]:
        """The region on which the network for all pairs is shortest. A path is always one of those compared."""
        found = regions(graph, self.width, self._costs, _REGION_SEEDS)
        found += map(graph.subgraph, self._chain(graph))
        return sorted(found, key=lambda region: len(all_pairs(region)))[:1]

    def _first_starts(self, graph: Graph) -> list[Layout]:
        """Layouts that keep the qubits that interact close, layouts along a path and a ring, and shuffles of them."""
        first_use = [q for step in self.logical.entangling_steps() for q in step.qubits]
        orders = self._usage.graph.dfs_order, [*dict.fromkeys([*first_use, *range(self.width)])]
        grown = [(order, near_placements(self._usage, order, graph, self._costs, _NEAR_BEAM)) for order in orders]
        starts = [self._layout(order, found[0].nodes) for order, found in grown if found]
        if not starts:
            return self._split_start(graph)
        ring = Usage(Counter(pairwise([*range(self.width), 0])), Counter(), ())
        lines = [*self._chain(graph), near_placements(ring, range(self.width), graph, self._costs, _NEAR_BEAM)[0].nodes]
        shapes, shuffler = [*starts, *lines], random.Random(0)
        starts += [self._layout(order, line) for order in (range(self.width), *orders) for line in lines]
        starts += [self._layout(order, found[k].nodes) for order, found in grown for k in (len(found) // 2, -1)]
        starts += [tuple(shuffler.sample(shape, self.width)) for shape in shapes]
        return [*dict.fromkeys(starts)]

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


def _refined(router: Router, starts: list[Layout], beam: int) -> list[Route]:
    """Routes, the best first. Passes go forwards and backwards, each from the best ends of the last, as in SABRE."""
    forward: list[Route] = []
    for number, (most, beams) in enumerate(_PASSES):
        starts, backwards = starts[: min(most, max(_FEWEST_STARTS, beam))], number % 2 == 1
        routes = router.routes(starts, max(1, beams * beam // len(starts)), backwards)
        starts = [*dict.fromkeys(route.end for route in routes)]
        if backwards:
            starts.insert(1, forward[0].start)
        else:
            forward = sorted(forward + routes, key=lambda route: route.score)
    return forward


def _beam(router: Router, effort: int, widest: int) -> int:
    """Blocks on four or more qubits count many times, as they have many networks and each is searched for."""
    widths = [len(block.qubits) for block in router.blocks if block.is_entangling]
    return max(1, min(widest, effort // (1 + sum(width - 1 if width < 4 else 4 * width for width in widths))))


def _wide_blocks(items: Sequence[Item]) -> list[Block]:
    return [item for item in items if isinstance(item, Block) and len(item.qubits) > 1]
