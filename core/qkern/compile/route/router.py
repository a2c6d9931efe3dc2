"""Routing: a beam search over the order of the blocks, the SWAPs before each, and the network that runs it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from qkern.compile.graph import Graph
from qkern.compile.route import search
from qkern.compile.route.blocks import Block, Item
from qkern.compile.route.dependencies import Dependencies
from qkern.compile.steps import Cx, Opaque, Phase, Step, StepCircuit, moved
from qkern.compile.synthesis.parity_networks import Network, networks, parities_after
from qkern.ir.arrays import Ints

Layout: TypeAlias = tuple[int, ...]
"""The node of each qubit."""

_WINDOW = 32
"""The next block to run is among this many first ones that are left, or as many as there are qubits."""


class Route(NamedTuple):
    """All blocks, run from the layout ``start`` to ``end`` for ``cost`` CX gates. The score adds a term for depth."""

    score: float
    cost: int
    start: Layout
    end: Layout
    history: list[Ints]
    """The moves of all partial routes at each step of the search."""
    row: int


class Router:
    """Runs blocks on a graph. The qubits of the items are numbered from 0 without gaps."""

    def __init__(self, items: Sequence[Item], graph: Graph, width: int, zero_only: bool) -> None:
        self.graph, self._width = graph, width
        self._dependencies = Dependencies(items, width, zero_only)
        self.blocks = self._dependencies.blocks
        self.length = sum(block.length for block in self.blocks)
        """About how many CX gates the blocks take with no routing."""
        self._networks: dict[int, list[Network]] = {}
        self._known = search.Networks(*np.empty((3, 0), dtype=np.int64))

    def routes(self, starts: Sequence[Layout], beam: int, backwards: bool = False) -> list[Route]:
        """The best route found from each layout, the best first. Those that run ``backwards`` only find layouts."""
        blocks, graph = self._dependencies.backward if backwards else self._dependencies.forward, self.graph
        window = min(max(_WINDOW, self._width), len(self.blocks))
        order = [*range(len(self.blocks))][:: -1 if backwards else 1] + [-1] * window
        work = self._scratch()
        old, new = (self._empty(len(starts) * beam, window, len(work.move)) for _ in range(2))
        old.scores[::beam], old.qubits[::beam, search.NODE], old.coming[:] = 0, starts, order[:window]
        history, layer_cost, wiring = [], self._dependencies.layer_cost, (graph.distance_array, graph.neighbour_array)
        for incoming in order[window:]:
            arguments = old, new, work, beam, incoming, layer_cost
            while (swaps := search.extend(blocks, *wiring, self._known, *arguments)) < 0:
                self._add_networks(work)
            history.append(new.moves[:, : search.SWAPS + 1 + 2 * swaps].copy())
            old, new = new, old
        rows = (old.scores.reshape(-1, beam).argmin(axis=1) + beam * np.arange(len(starts))).tolist()
        scores, costs, ends = old.scores + self.length, old.costs + self.length, old.qubits[:, search.NODE]
        found = [
            Route(float(scores[row]), int(costs[row]), start, tuple(ends[row].tolist()), history, row)
            for start, row in zip(starts, rows, strict=True)
        ]
        return sorted(found, key=lambda route: route.score)

    def circuit(self, route: Route, measured: Sequence[int]) -> StepCircuit:
        """The steps of a route, on the graph's nodes."""
        moves, row = [], route.row
        for level in reversed(route.history):
            moves.append(level[row].tolist())
            row = moves[-1][search.PARENT]
        layout, singles = [*route.start], self._dependencies.singles
        occupants, emitted = {node: qubit for qubit, node in enumerate(layout)}, [0] * len(layout)
        steps: list[Step] = []

        def catch_up(qubit: int, count: int) -> None:
            steps.extend([moved(step, layout) for step in singles[qubit][emitted[qubit] : count]])
            emitted[qubit] = max(emitted[qubit], count)

        def permute(nodes: Sequence[int], outputs: Sequence[int]) -> None:
            for qubit, output in zip([occupants.pop(node, None) for node in nodes], outputs, strict=True):
                if qubit is not None:
                    layout[qubit], occupants[nodes[output]] = nodes[output], qubit

        # An opening fence goes before all SWAPs, or the optimiser would take its qubit for zero until its first gate.
        for qubit, own in enumerate(singles):
            catch_up(qubit, own[:1] == [Opaque((qubit,))])
        for _, index, shape, number, bridge, backwards, count, *swaps in reversed(moves):
            for a, b in zip(swaps[: 2 * count : 2], swaps[1::2], strict=False):
                # Into a vacant node, which holds 0, the first CX of the three would do nothing.
                steps += [Cx((b, a))] * (b in occupants) + [Cx((a, b)), Cx((b, a))]
                permute((a, b), (1, 0))
            block, network = self.blocks[index], self._networks[shape][number]
            for qubit, before in zip(block.qubits, self._dependencies.singles_before[index], strict=True):
                catch_up(qubit, before)
            wires = [layout[qubit] for qubit in block.qubits] + [bridge] * (bridge >= 0)
            if isinstance(block, Block):
                steps += _synthesised(block, network, wires, backwards)
            else:
                steps += [moved(step, layout) for step in block.steps]
                steps += [Cx((wires[control], wires[target])) for control, target in network.gates]
            permute(wires, network.outputs)
        for qubit in range(len(layout)):
            catch_up(qubit, len(singles[qubit]))
        return StepCircuit(steps, tuple(layout[qubit] for qubit in measured), self._dependencies.zero_only)

    def _add_networks(self, work: search.Scratch) -> None:
        """Find the networks for the move at which the search stopped."""
        _, index, shape, _, bridge = work.move[: search.BRIDGE + 1].tolist()
        block, distances = self.blocks[index], self.graph.distances
        wires = work.wires[: len(block.qubits) + (bridge >= 0)].tolist()
        if isinstance(block, Block):
            edges = tuple([(i, j) for i, j in combinations(range(len(wires)), 2) if distances[wires[i]][wires[j]] == 1])
            found = networks(block.task, len(wires), edges, frozenset(work.free[: len(wires)].nonzero()[0].tolist()))
            options = [(len(network.gates), network) for network in found]
        else:
            options = block.networks()
        self._networks[shape] = [network for _, network in options]
        (shapes, offsets, data), place = self._known, bisect_left(self._known.shapes, shape)
        rows = [number for length, network in options for number in (length, *network.outputs)]
        self._known = search.Networks(
            np.concatenate([shapes[:place], [shape], shapes[place:]]),
            np.concatenate([offsets[:place], [len(data)], offsets[place:]]),
            np.concatenate([data, [len(options), *rows]]),
        )

    def _empty(self, rows: int, window: int, move_size: int) -> search.Routes:
        costs, hashes = np.zeros((2, rows), dtype=np.int64)
        qubits, coming = np.zeros((rows, 3, self._width), dtype=np.int32), np.zeros((rows, window), dtype=np.int32)
        return search.Routes(
            np.full(rows, np.inf), costs, hashes, qubits, coming, np.empty((rows, move_size), np.int64)
        )

    def _scratch(self) -> search.Scratch:
        widest = max((len(block.qubits) for block in self.blocks if block.is_entangling), default=0)
        move = np.zeros(search.SWAPS + 1 + 2 * widest * self.graph.diameter, dtype=np.int64)
        ahead = search.LOOKAHEAD + self._width + max((len(block.pairs) for block in self.blocks), default=0)
        pairs, free = np.zeros((ahead, 2), dtype=np.int32), np.zeros(self._width + 1, dtype=bool)
        (qubits, trial), (marks, tails) = np.zeros((2, 3, self._width), np.int32), np.zeros((2, self._width), np.int32)
        wires, occupants = np.zeros((2, self._width + 1), dtype=np.int32)
        return search.Scratch(move, qubits, trial, marks, tails, pairs, np.zeros(ahead), wires, occupants, free)


def _synthesised(block: Block, network: Network, wires: Sequence[int], backwards: bool) -> Iterator[Step]:
    """The CX gates of a network, with each rotation where its parity first appears.

    CX gates leave the plus state unchanged, so from there a network may run ``backwards``, starting from any parities.
    """
    gates, angles = network.gates, dict(block.angles)
    rows = parities_after(gates if backwards else (), len(wires))
    yield from (Phase((wires[k],), angles.pop(row)) for k, row in enumerate(rows) if row in angles)
    for control, target in reversed(gates) if backwards else gates:
        yield Cx((wires[control], wires[target]))
        rows[target] ^= rows[control]
        if rows[target] in angles:
            yield Phase((wires[target],), angles.pop(rows[target]))
