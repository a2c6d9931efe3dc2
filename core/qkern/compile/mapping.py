"""Putting a logical program on a graph in several ways, for the best to be chosen."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from qkern.compile.blocks import Block, Item, layered, nested, with_single_cx
from qkern.compile.device import Costs
from qkern.compile.graph import Graph
from qkern.compile.networks import all_pairs
from qkern.compile.peephole import simplified
from qkern.compile.placement import Pattern, regions, spots
from qkern.compile.routing import Layout, Router
from qkern.compile.steps import Program, undone

M = {"effort": 2000, "most": 32, "rounds": 2, "shuffles": 6, "lay": 4}
_SEEDS = 8


class Mapper:
    """The ways to run one logical program, whose qubits are numbered from 0 without gaps."""

    def __init__(self, program: Program, costs: Costs, has_rzz: bool) -> None:
        self._program, self._costs, self._has_rzz = program, costs, has_rzz
        self._width = len(program.qubits())
        grouped = nested(program.steps)
        self._small = [*with_single_cx(grouped)]
        self._layers = [*with_single_cx(layered(grouped))]
        blocks = _entangling(self._layers)
        pairs: Counter[tuple[int, ...]] = Counter(pair for block in blocks for pair in block.pairs)
        self._pattern = Pattern(pairs, Counter(range(self._width)), program.measured)
        self._is_ising = all(
            len(block.qubits) == 2 or (block.is_diagonal and all(p.bit_count() == 2 for p in block.task.parities))
            for block in blocks
        ) and any(len(block.qubits) > 2 for block in blocks)
        self._is_dense = self._is_ising and all(2 * len(b.pairs) == self._width * (self._width - 1) for b in blocks)

    def is_settled(self, graph: Graph) -> bool:
        """Whether routing by SWAPs has no chance: layers of ZZ terms on all pairs, or any program that needs none."""
        return self._is_dense or (self._is_ising and bool(self._direct(graph)))

    def programs(self, graph: Graph) -> Iterator[Program]:
        """Equal programs whose two-qubit steps are on edges. There are none if it does not fit."""
        starts = self._direct(graph)
        joined = len(_entangling(self._layers)) < len(_entangling(self._small))
        if self._is_dense and not starts and (chosen := self._dense_starts(graph)):
            router = Router(self._layers, graph, self._program.zero_only)
            yield from (self._finished(router, [start], 1) for start in chosen)
            return
        router = Router(self._small, graph, self._program.zero_only)
        beam = 1 if starts else max(1, min(M["most"], M["effort"] // (len(router.blocks) + 1)))
        starts = starts or self._refined_starts(router, beam)
        if starts:
            yield self._finished(router, starts, beam)
        if starts and joined:
            few = M["lay"] if self._width <= 6 else 1
            yield self._finished(
                Router(self._layers, graph, self._program.zero_only), starts[: 2 * few], min(few, beam)
            )

    def _finished(self, router: Router, starts: Sequence[Layout], beam: int) -> Program:
        return tidied(router.program(router.routes(starts, beam)[0], self._program.measured))

    def _direct(self, graph: Graph) -> list[Layout]:
        """A layout in which all qubits that interact are neighbours."""
        if graph not in self._directs:
            found = spots(self._pattern, graph, self._costs, beam=40)[:1]
            self._directs[graph] = [self._layout(self._pattern.graph.walk, spot.nodes) for spot in found]
        return self._directs[graph]

    @cached_property
    def _directs(self) -> dict[Graph, list[Layout]]:
        return {}

    def _dense_starts(self, graph: Graph) -> list[Layout]:
        """The regions on which all pairs are cheapest. A path is always among those weighed."""
        found = regions(graph, self._width, self._costs, _SEEDS)
        chain = Pattern(Counter(pairwise(range(self._width))), Counter(), ())
        found += [graph.subgraph(spot.nodes) for spot in spots(chain, graph, self._costs, beam=10)[:1]]
        return [tuple(region.walk) for region in sorted(found, key=lambda region: len(all_pairs(region)))[:1]]

    def _refined_starts(self, router: Router, beam: int) -> list[Layout]:
        """Route there and back from many layouts: where the way back ends is a good place to start (as in SABRE)."""
        starts = self._first_starts(router.graph)
        back = Router([*with_single_cx(nested(undone(self._program.steps)))], router.graph, zero_only=True)
        tried = []
        for _ in range(M["rounds"] if beam > 1 else 1):
            there = router.routes(starts, beam)
            tried += there[:2]
            starts = [route.layout for route in back.routes([route.layout for route in there], beam)]
        return [*dict.fromkeys([*starts[:1], *(route.start for route in sorted(tried, key=lambda r: r.cost)), *starts])]

    def _first_starts(self, graph: Graph) -> list[Layout]:
        order, shuffler = self._pattern.graph.walk, random.Random(0)
        starts = []
        for region in regions(graph, self._width, self._costs, _SEEDS)[:6]:
            starts += [self._layout(order, region.walk), self._layout(range(self._width), region.walk)]
            starts += [tuple(shuffler.sample(region.nodes, self._width)) for _ in range(M["shuffles"])]
        chain = Pattern(Counter(pairwise(range(self._width))), Counter(), ())
        for spot in spots(chain, graph, self._costs, beam=10)[:1]:
            starts += [spot.nodes, self._layout(order, spot.nodes)]
        return starts or self._split_start(graph)

    def _split_start(self, graph: Graph) -> list[Layout]:
        """Where no connected part of the device holds all qubits, give each group that interacts the tightest part."""
        rooms = [graph.subgraph(part).walk for part in graph.components]
        qubits, nodes = [], []
        for group in self._pattern.graph.components:
            room = min((room for room in rooms if len(room) >= len(group)), key=len, default=None)
            if room is None:
                return []
            qubits += group
            nodes += [room.pop() for _ in group]
        return [self._layout(qubits, nodes)]

    @staticmethod
    def _layout(qubits: Sequence[int], nodes: Sequence[int]) -> Layout:
        return tuple(node for _, node in sorted(zip(qubits, nodes, strict=True)))


def tidied(program: Program) -> Program:
    """Simplify a routed program, keeping it on its edges. Cancelling comes first, as a folded CX can cancel no more."""
    return simplified(simplified(program, widest=0), widest=2)


def _entangling(items: Sequence[Item]) -> list[Block]:
    return [item for item in items if isinstance(item, Block) and len(item.qubits) > 1]
