"""Putting a logical circuit on a graph in several ways, for the best to be chosen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from qkern.compile.device import Costs, Usage
from qkern.compile.graph import Graph
from qkern.compile.optimize.layers import brickwork
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import optimized_on_edges, resynthesize_pairs
from qkern.compile.route.blocks import BlockCircuit, grouped, layered
from qkern.compile.route.chains import on_caterpillar
from qkern.compile.route.fourier import fourier_shape, on_all_pairs_network
from qkern.compile.route.placement import near_placements, placements, regions
from qkern.compile.route.router import Layout, Route, Router
from qkern.compile.steps import Phase, StepCircuit
from qkern.compile.synthesis.parity_networks import all_pairs

_EFFORT, _WIDEST_BEAM = 1500, 16
"""The width of the router's beam times the number of blocks, and the most that the width may be."""
_PASSES = (16, 1), (4, 1), (2, 3)
"""For each pass of the router, the most layouts that it starts from and the number of beams that they share."""
_NARROW = 6
"""Up to this many qubits, every kind of route is tried, and the search by whole layers has a beam."""
_LAYER_EFFORT, _WIDEST_LAYER_BEAM = 400, 4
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
        self.direct_layouts = cache(self._direct_layouts)
        self._groups, entangling = grouped(logical.steps), logical.entangling_steps()
        self._layers = BlockCircuit(layered(self._groups), logical)
        layers = [layer for layer in self._layers.blocks if layer.pairs]
        pairs = Counter(pair for layer in layers for pair in layer.pairs)
        self._usage = Usage(pairs, Counter(range(self.width)), logical.measured)
        self._has_many_pairs = len(self._usage.graph.edges) >= _DENSE_ENOUGH * self.width**2
        couplings = [step for step in entangling if isinstance(step, Phase) and len(step.qubits) == 2]
        self._is_ising = len(couplings) == len(entangling) and any(len(layer.qubits) > 2 for layer in layers)
        # A fixed coupling may be a CZ, or merge with its neighbours, and then costs less than a term of a layer.
        self.is_all_pairs = (
            self._is_ising
            and all(coupling.angle.terms for coupling in couplings)
            and all(2 * len(layer.pairs) == self.width * (self.width - 1) for layer in layers)
        )
        """Whether each layer has a symbolic ZZ rotation on every pair, so that no search for SWAPs can help."""

    def candidates(self, graph: Graph) -> list[StepCircuit]:
        """Equal circuits whose two-qubit steps are on edges. There are none if it does not fit."""
        found = []
        if direct := self.direct_layouts(graph):
            unrouted = self.logical._replace(steps=brickwork(self.logical.steps)).on(direct[0])
            if graph.holds((), (step.qubits for step in unrouted.entangling_steps())):
                found.append(simplified(resynthesize_pairs(unrouted, self._has_rzz), widest=2))
                if not self._has_many_pairs or self._usage.graph.is_chains:
                    return found
        elif self._is_ising and self._usage.graph.is_chains:
            if shallow := on_caterpillar(self.logical, self._usage.graph.dfs_order, graph, self._costs):
                return [optimized_on_edges(shallow, self._has_rzz)]
        elif self.is_all_pairs:
            router, starts = Router(self._layers, graph), [(*r.dfs_order,) for r in self._dense_regions(graph)]
            return [simplified(router.circuit(router.routes([start], 1)[0]), widest=0) for start in starts]
        elif self._has_many_pairs and (shape := fourier_shape(self.logical)):
            # A path takes more gates than a branched region, but far fewer layers.
            places = [*self._dense_regions(graph), *map(graph.subgraph, self._paths(graph))]
            found = [on_all_pairs_network(shape, self.logical, region) for region in places]
            enough = _HARD_TO_BEAT * len(self._usage.graph.edges)
            if self.width > _NARROW and any(routed.count_entangling(self._has_rzz) < enough for routed in found):
                return found
        return found + [optimized_on_edges(routed, self._has_rzz) for routed in self._searched(direct, graph)]

    def _searched(self, direct: list[Layout], graph: Graph) -> Iterator[StepCircuit]:
        """A route block by block, and one by whole layers, which may be cheaper than their parts."""
        if not (starts := direct or self._first_starts(graph)):
            return
        blocks = BlockCircuit(self._groups, self.logical)
        router, beam = Router(blocks, graph), 1 if direct else _beam(blocks, _EFFORT, _WIDEST_BEAM)
        routes = router.routes(starts, beam) if direct else _refined(router, starts, beam)
        found = [(router, routes[0])]
        if len(self._layers.blocks) < len(blocks.blocks):
            beam = _beam(self._layers, _LAYER_EFFORT, min(beam, _WIDEST_LAYER_BEAM if self.width <= _NARROW else 1))
            router, starts = Router(self._layers, graph), [*dict.fromkeys(route.start for route in routes)]
            found.append((router, router.routes(starts[: 2 * beam - 1], beam)[0]))
        most = _WORTH_FINISHING * min(route.cost for _, route in found)
        yield from (router.circuit(route) for router, route in found if route.cost <= most)

    def _direct_layouts(self, graph: Graph) -> list[Layout]:
        """A layout in which all qubits that interact are neighbours, if one is found."""
        return [placement.nodes for placement in placements(self._usage, graph, self._costs, _DIRECT_BEAM)[:1]]

    def _near(self, usage: Usage, order: Sequence[int], graph: Graph) -> list[Layout]:
        return [placement.nodes for placement in near_placements(usage, order, graph, self._costs, _NEAR_BEAM)]

    def _paths(self, graph: Graph) -> list[Layout]:
        """A path through as many nodes as there are qubits, if one is found."""
        chain = Usage(Counter(pairwise(range(self.width))), Counter(), range(self.width))
        return [placement.nodes for placement in placements(chain, graph, self._costs, _DIRECT_BEAM)[:1]]

    def _dense_regions(self, graph: Graph) -> list[Graph]:
        """The region on which the network for all pairs is shortest, if the circuit fits."""
        return sorted(regions(graph, self.width, self._costs), key=lambda region: len(all_pairs(region)))[:1]

    def _first_starts(self, graph: Graph) -> list[Layout]:
        """Layouts that keep the qubits that interact close, and layouts along a path and a ring."""
        first_use = [qubit for step in self.logical.entangling_steps() for qubit in step.qubits]
        qubits = range(self.width)
        orders = self._usage.graph.dfs_order, [*dict.fromkeys([*first_use, *qubits])]
        starts = [layout for order in orders for layout in self._near(self._usage, order, graph)[:1]]
        ring = Usage(Counter(pairwise([*qubits, 0])), Counter(), ())
        for line in self._paths(graph) + self._near(ring, qubits, graph)[:1]:
            starts += [tuple(line[order.index(qubit)] for qubit in qubits) for order in (qubits, *orders)]
        return [*dict.fromkeys(starts)]


def _refined(router: Router, starts: list[Layout], beam: int) -> list[Route]:
    """Routes, the best first. Passes go forwards and backwards, each from the best ends of the last, as in SABRE."""
    forward: list[Route] = []
    for number, (most, beams) in enumerate(_PASSES):
        starts, backwards = starts[:most], number % 2 == 1
        routes = router.routes(starts, max(1, beams * beam // len(starts)), backwards)
        starts = [*dict.fromkeys(route.end for route in routes)]
        if backwards:
            starts.insert(1, forward[0].start)
        else:
            forward = sorted(forward + routes, key=lambda route: route.score)
    return forward


def _beam(circuit: BlockCircuit, effort: int, widest: int) -> int:
    """Blocks on four or more qubits count many times, as they have many networks and each is searched for."""
    widths = [len(block.qubits) for block in circuit.blocks if block.pairs]
    return max(1, min(widest, effort // (1 + sum(width - 1 if width < 4 else 4 * width for width in widths))))
