"""Routing: a beam search over the order of the blocks, the SWAPs before each, and the network that runs it."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple, TypeAlias

from qkern.compile.blocks import Block, Item
from qkern.compile.graph import Graph
from qkern.compile.matrices import H
from qkern.compile.networks import Network, Pairs, after, networks
from qkern.compile.steps import Cx, Local, Phase, Program, Step, moved

Layout: TypeAlias = tuple[int, ...]
"""The node of each qubit."""

_WINDOW = 48
_LOOKAHEAD = 14
_DECAY = 0.7
_CX_PER_EDGE = 1.5


class Progress(NamedTuple):
    """The blocks that have run: all before ``first``, and those from there on whose bit is set in ``beyond``."""

    first: int = 0
    beyond: int = 0

    def includes(self, index: int) -> bool:
        return index < self.first or bool(self.beyond >> index - self.first & 1)

    def plus(self, index: int) -> Progress:
        beyond = self.beyond | 1 << index - self.first
        solid = (~beyond & beyond + 1).bit_length() - 1
        return Progress(self.first + solid, beyond >> solid)


class Move(NamedTuple):
    """SWAPs, then a block as a network on ``wires``: its own nodes, and any that it reaches across."""

    block: int
    swaps: Pairs
    wires: tuple[int, ...]
    network: Network
    backwards: bool
    """Whether the network runs in reverse, from parities that cost nothing as all wires are in the plus state."""


class Route(NamedTuple):
    """Some blocks, run from the layout ``start`` for ``cost`` CX gates."""

    cost: int
    done: Progress
    start: Layout
    layout: Layout
    move: Move | None = None
    earlier: Route | None = None


class Router:
    """Runs blocks on a graph. The qubits of the items are numbered from 0 without gaps."""

    def __init__(self, items: Sequence[Item], graph: Graph, zero_only: bool) -> None:
        self.graph = graph
        self.blocks: list[Block] = []
        self._needs: list[int] = []  # which of the _WINDOW blocks before each it must follow, as a mask
        self._preludes: list[list[int]] = []  # for each of its qubits, how many one-qubit steps come before it
        self._singles: defaultdict[int, list[Step]] = defaultdict(list)
        self._touching: defaultdict[int, list[int]] = defaultdict(list)
        self._outlooks: dict[Progress, tuple[list[int], list[tuple[int, int, float]]]] = {}
        settled: defaultdict[int, int] = defaultdict(int)  # how many of a qubit's blocks a diagonal one cannot pass
        for item in items:
            if isinstance(item, Local):
                self._singles[item.qubits[0]].append(item)
                settled[item.qubits[0]] = len(self._touching[item.qubits[0]])
            elif len(item.qubits) == 1:
                self._singles[item.qubits[0]] += item.steps
            else:
                needs, oldest = 0, len(self.blocks) - _WINDOW
                for qubit in item.qubits:
                    touching = self._touching[qubit]
                    for index in touching[bisect_left(touching, oldest) : settled[qubit] if item.is_diagonal else None]:
                        needs |= 1 << index - oldest
                    touching.append(len(self.blocks))
                    if not item.is_diagonal:
                        settled[qubit] = len(touching)
                self._needs.append(needs)
                self._preludes.append([len(self._singles[qubit]) for qubit in item.qubits])
                self.blocks.append(item)
        self._zero_only = zero_only

    def routes(self, starts: Sequence[Layout], beam: int) -> list[Route]:
        """Complete routes from some of these layouts, the cheapest first."""
        routes = [Route(0, Progress(), start, start) for start in starts]
        for _ in self.blocks:
            self._outlooks = {route.done: self._outlook(route.done) for route in routes}
            reached: dict[tuple[Progress, Layout], Route] = {}
            for route in routes:
                for longer in self._extended(route):
                    if reached.setdefault((longer.done, longer.layout), longer).cost > longer.cost:
                        reached[longer.done, longer.layout] = longer
            routes = sorted(reached.values(), key=self._promise)[:beam] if len(reached) > 1 else [*reached.values()]
        return routes

    def program(self, route: Route, measured: Sequence[int]) -> Program:
        """The steps of a route, on the graph's nodes."""
        history = []
        while route.move and route.earlier:
            history.append((route.move, route.layout))
            route = route.earlier
        layout = route.start
        emitted = [0] * len(layout)
        steps: list[Step] = []

        def catch_up(qubit: int, count: int) -> None:
            steps.extend(moved(step, {qubit: layout[qubit]}) for step in self._singles[qubit][emitted[qubit] : count])
            emitted[qubit] = max(emitted[qubit], count)

        for move, following in reversed(history):
            for a, b in move.swaps:
                # Into a vacant node, which holds 0, the first CX of the three would do nothing.
                steps += [Cx((b, a))] * (b in layout) + [Cx((a, b)), Cx((b, a))]
                layout = _swapped(layout, a, b)
            block = self.blocks[move.block]
            for qubit, count in zip(block.qubits, self._preludes[move.block], strict=True):
                catch_up(qubit, count)
            steps += _synthesised(block, move)
            layout = following
        for qubit in range(len(layout)):
            catch_up(qubit, len(self._singles[qubit]))
        return Program(steps, tuple(layout[qubit] for qubit in measured), self._zero_only)

    def _outlook(self, done: Progress) -> tuple[list[int], list[tuple[int, int, float]]]:
        """The blocks that may run next, and how much each pair of qubits will gain from being close."""
        if done not in self._outlooks:
            first, beyond = done
            coming = [k for k in range(first, min(first + _WINDOW, len(self.blocks))) if not beyond >> k - first & 1]
            weights: defaultdict[tuple[int, int], float] = defaultdict(float)
            depths: dict[int, int] = {}
            for index in coming[:_LOOKAHEAD]:
                block = self.blocks[index]
                position = max([depths.get(qubit, 0) for qubit in block.qubits])
                depths.update(dict.fromkeys(block.qubits, position + 1))
                share = min(1, 1.5 * (len(block.qubits) - 1) / max(1, len(block.pairs)))
                for pair in block.pairs:
                    weights[pair] += _CX_PER_EDGE * share * _DECAY**position
            ready = [k for k in coming if not self._needs[k] >> _WINDOW - (k - first) & ~beyond]
            self._outlooks[done] = ready, [(a, b, weight) for (a, b), weight in weights.items()]
        return self._outlooks[done]

    def _promise(self, route: Route) -> float:
        distances, layout = self.graph.distances, route.layout
        return route.cost + sum([w * (distances[layout[a]][layout[b]] - 1) for a, b, w in self._outlook(route.done)[1]])

    def _extended(self, route: Route) -> Iterator[Route]:
        gaps = []
        for index in self._outlook(route.done)[0]:
            gap = self._gap([route.layout[qubit] for qubit in self.blocks[index].qubits])
            if not gap:
                yield from self._run(route, index, (), route.layout)
                return
            gaps.append((gap, index))
        for gap, index in sorted(gaps)[:2]:
            qubits = self.blocks[index].qubits
            for layout, swaps in self._gatherings(route.layout, qubits).items():
                yield from self._run(route, index, swaps, layout)
            if gap == 1 and len(qubits) == 2:
                between = self.graph.path(route.layout[qubits[0]], route.layout[qubits[1]])[1]
                yield from self._run(route, index, (), route.layout, between)

    def _gap(self, nodes: list[int]) -> int:
        """About how many SWAPs bring these nodes together: the excess length of the shortest tree through them."""
        distances = self.graph.distances
        if len(nodes) == 2:
            return distances[nodes[0]][nodes[1]] - 1
        reach = {node: distances[nodes[0]][node] for node in nodes[1:]}
        gap = 0
        while reach:
            nearest = min(reach, key=reach.__getitem__)
            gap += reach.pop(nearest) - 1
            reach = {node: min(distance, distances[nearest][node]) for node, distance in reach.items()}
        return gap

    def _gatherings(self, start: Layout, qubits: tuple[int, ...]) -> dict[Layout, Pairs]:
        """Ways to make qubits a connected group: one of them stays or goes half way, and the others come to it."""
        graph = self.graph
        found: dict[Layout, Pairs] = {}
        for anchor, halfway in [(qubit, False) for qubit in qubits[:4]] + [(qubits[0], True)]:
            for choice in 0, -1:
                layout, swaps = start, []
                inside, outside = [anchor], [qubit for qubit in qubits if qubit != anchor]
                while outside:
                    _, mover, goal = min((graph.distances[layout[a]][layout[b]], a, b) for a in outside for b in inside)
                    path = graph.path(layout[mover], layout[goal], choice)
                    cut = len(path) // 2 if halfway and len(inside) == 1 else len(path) - 1
                    for pair in (*pairwise(path[:cut]), *pairwise(path[: cut - 1 : -1])):
                        layout = _swapped(layout, *pair)
                        swaps.append(pair)
                    outside.remove(mover)
                    inside.append(mover)
                found.setdefault(layout, tuple(swaps))
        return found

    def _run(self, route: Route, index: int, swaps: Pairs, layout: Layout, *across: int) -> Iterator[Route]:
        block, done, distances = self.blocks[index], route.done.plus(index), self.graph.distances
        cost, occupied = route.cost, set(route.layout) if swaps else set()
        for a, b in swaps:
            cost += 2 + (b in occupied)
            occupied ^= set() if b in occupied else {a, b}
        wires = (*[layout[qubit] for qubit in block.qubits], *across)
        edges = tuple([(i, j) for i, j in combinations(range(len(wires)), 2) if distances[wires[i]][wires[j]] == 1])
        own = list(enumerate(zip(block.qubits, self._preludes[index], strict=True)))
        backwards = block.is_diagonal and not across and all(self._is_fresh(*entry, route.done) for _, entry in own)
        free = frozenset([k for k, entry in own if backwards or self._is_spent(*entry, done)])
        for network in networks(block.task, len(wires), edges, free):
            places = {wire: wires[output] for wire, output in zip(wires, network.outputs, strict=True)}
            following = tuple(map(places.get, layout, layout))
            move = Move(index, swaps, wires, network, backwards)
            yield Route(cost + len(network.gates), done, route.start, following, move, route)

    def _is_fresh(self, qubit: int, prelude: int, done: Progress) -> bool:
        """Whether the qubit has seen nothing but H."""
        return prelude == 1 and _is_h(self._singles[qubit][0]) and not any(map(done.includes, self._touching[qubit]))

    def _is_spent(self, qubit: int, prelude: int, done: Progress) -> bool:
        """Whether nothing is left for the qubit but H and the test for zero."""
        singles = self._singles[qubit]
        last = self._zero_only and len(singles) == prelude + 1 and _is_h(singles[-1])
        return last and all(map(done.includes, reversed(self._touching[qubit])))


def _is_h(step: Step) -> bool:
    return isinstance(step, Local) and step.matrix == H


def _swapped(layout: Layout, a: int, b: int) -> Layout:
    return tuple([b if node == a else a if node == b else node for node in layout])


def _synthesised(block: Block, move: Move) -> Iterator[Step]:
    """The CX gates of a network, with each rotation where its parity first appears."""
    gates, wires, angles = move.network.gates, move.wires, dict(block.angles)
    rows = after(gates if move.backwards else (), len(wires))
    yield from (Phase((wires[k],), angles.pop(row)) for k, row in enumerate(rows) if row in angles)
    for control, target in reversed(gates) if move.backwards else gates:
        yield Cx((wires[control], wires[target]))
        rows[target] ^= rows[control]
        if rows[target] in angles:
            yield Phase((wires[target],), angles.pop(rows[target]))
