"""Routing: a beam search over the order of the blocks, the SWAPs before each, and the network that runs it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from qkern.compile.graph import FAR, Graph
from qkern.compile.route import search
from qkern.compile.route.blocks import Block, BlockCircuit
from qkern.compile.steps import Cx, Opaque, Phase, Step, StepCircuit, moved
from qkern.compile.synthesis.parity_networks import Network, parities_after
from qkern.compile.timing import finish_times
from qkern.ir.arrays import Ints

Layout: TypeAlias = tuple[int, ...]
"""The node of each qubit."""

_WINDOW = 32
"""The next block to run is among this many first ones that are left, or as many as there are qubits."""
_DEPTH_WEIGHT = 0.2
"""A route may take this share more gates for each equal share of its layers that it saves."""
_MOST_GATES_PER_LAYER = 3
_WIDEST_BRIDGED = 3
"""A block on up to this many qubits may reach across a node instead of swapping with it."""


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
    """Runs a circuit's blocks on a graph."""

    def __init__(self, circuit: BlockCircuit, graph: Graph) -> None:
        self._circuit, self._graph, self._arrays = circuit, graph, _as_arrays(circuit)
        blocks, width, distances = circuit.blocks, circuit.width, graph.distance_array
        lengths = [block.length for block in blocks]
        depth = max(finish_times([block.qubits for block in blocks], lengths), default=0)
        self._layer_cost = _DEPTH_WEIGHT * min(sum(lengths) / (depth or 1), _MOST_GATES_PER_LAYER)
        self._networks: dict[int, list[Network]] = {}
        self._known = search.Networks(*np.empty((3, 0), dtype=np.int64))
        widest = max((len(block.qubits) for block in blocks if block.pairs), default=0)
        most_swaps = widest * distances.max(where=distances < FAR, initial=0)
        most_pairs = search.LOOKAHEAD + width + max((len(block.pairs) for block in blocks), default=0)
        self._work = search.Scratch.empty(width, most_swaps, most_pairs)

    def routes(self, starts: Sequence[Layout], beam: int, backwards: bool = False) -> list[Route]:
        """The best route found from each layout, the best first. Those that run ``backwards`` only find layouts."""
        count, width, work = len(self._circuit.blocks), self._circuit.width, self._work
        window = min(max(_WINDOW, width), count)
        order = [*range(count)][:: -1 if backwards else 1] + [-1] * window
        old, new = (search.Routes.empty(len(starts) * beam, width, window, len(work.move)) for _ in range(2))
        old.scores[::beam], old.qubits[::beam, search.NODE], old.coming[:] = 0, starts, order[:window]
        history, wiring = [], (self._graph.distance_array, self._graph.neighbour_array)
        for incoming in order[window:]:
            arguments = old, new, work, beam, incoming, self._layer_cost
            while (swaps := search.extend(self._arrays, *wiring, self._known, *arguments)) < 0:
                self._add_networks()
            history.append(new.moves[:, : search.SWAPS + 1 + 2 * swaps].copy())
            old, new = new, old
        rows = (old.scores.reshape(-1, beam).argmin(axis=1) + beam * np.arange(len(starts))).tolist()
        costs, ends = old.costs + self._arrays.lengths.sum(), old.qubits[:, search.NODE]
        found = [
            Route(float(old.scores[row]), int(costs[row]), start, tuple(ends[row].tolist()), history, row)
            for start, row in zip(starts, rows, strict=True)
        ]
        return sorted(found, key=lambda route: route.score)

    def circuit(self, route: Route) -> StepCircuit:
        """The steps of a route, on the graph's nodes."""
        moves, row = [], route.row
        for level in reversed(route.history):
            moves.append(level[row].tolist())
            row = moves[-1][search.PARENT]
        circuit, layout = self._circuit, [*route.start]
        occupants = {node: qubit for qubit, node in enumerate(layout)}
        singles = [dict(enumerate([*circuit.before[qubit], circuit.after[qubit]])) for qubit in range(circuit.width)]

        def permute(nodes: Sequence[int], outputs: Sequence[int]) -> None:
            for qubit, output in zip([occupants.pop(node, None) for node in nodes], outputs, strict=True):
                if qubit is not None:
                    layout[qubit], occupants[nodes[output]] = nodes[output], qubit

        # An opening fence goes before all SWAPs, or the optimiser would take its qubit for zero until its first gate.
        steps: list[Step] = []
        for qubit, own in enumerate(singles):
            if own[0][:1] == [Opaque((qubit,))]:
                steps.append(moved(own[0][0], layout))
                own[0] = own[0][1:]
        for _, index, shape, number, bridge, count, *swaps in reversed(moves):
            for a, b in zip(swaps[: 2 * count : 2], swaps[1::2], strict=False):
                # Into a vacant node, which holds 0, the first CX of the three would do nothing.
                steps += [Cx((b, a))] * (b in occupants) + [Cx((a, b)), Cx((b, a))]
                permute((a, b), (1, 0))
            block, network = circuit.blocks[index], self._networks[shape][number]
            for qubit, group in zip(block.qubits, circuit.groups[index], strict=True):
                steps += [moved(step, layout) for step in singles[qubit].pop(group, ())]
            wires = [layout[qubit] for qubit in block.qubits] + [bridge] * (bridge >= 0)
            steps += [] if block.task else [moved(step, layout) for step in block.steps]
            steps += _synthesised(block, network, wires)
            permute(wires, network.outputs)
        steps += [moved(step, layout) for own in singles for last in own.values() for step in last]
        return StepCircuit(steps, tuple(layout[qubit] for qubit in circuit.logical.measured), circuit.logical.zero_only)

    def _add_networks(self) -> None:
        """Find the networks for the move at which the search stopped."""
        _, index, shape, _, bridge = self._work.move[: search.SWAPS].tolist()
        block, distances = self._circuit.blocks[index], self._graph.distances
        wires = self._work.wires[: len(block.qubits) + (bridge >= 0)].tolist()
        edges = tuple([(i, j) for i, j in combinations(range(len(wires)), 2) if distances[wires[i]][wires[j]] == 1])
        options = block.networks(len(wires), edges)
        self._networks[shape] = [network for _, network in options]
        (shapes, offsets, data), place = self._known, bisect_left(self._known.shapes, shape)
        rows = [number for length, network in options for number in (length, *network.outputs)]
        self._known = search.Networks(
            np.concatenate([shapes[:place], [shape], shapes[place:]]),
            np.concatenate([offsets[:place], [len(data)], offsets[place:]]),
            np.concatenate([data, [len(options), *rows]]),
        )


def _as_arrays(circuit: BlockCircuit) -> search.Blocks:
    blocks, tasks = circuit.blocks, dict[object, int]()
    keys = [(b.task, b.from_plus, b.projected, len(b.qubits), b.length, isinstance(b.steps[0], Opaque)) for b in blocks]
    return search.Blocks(
        starts=np.array([0, *accumulate(len(block.qubits) for block in blocks)], np.int64),
        qubits=np.array([qubit for block in blocks for qubit in block.qubits], np.int64),
        groups=np.array([group for groups in circuit.groups for group in groups], np.int64),
        may_bridge=np.array([bool(block.task) and len(block.qubits) <= _WIDEST_BRIDGED for block in blocks], bool),
        tasks=np.array([tasks.setdefault(key, len(tasks)) for key in keys], np.int64),
        lengths=np.array([block.length for block in blocks], np.int64),
        pair_starts=np.array([0, *accumulate(len(block.pairs) for block in blocks)], np.int64),
        pairs=np.array([pair for block in blocks for pair in block.pairs], np.int64).reshape(-1, 2),
    )


def _synthesised(block: Block, network: Network, wires: Sequence[int]) -> Iterator[Step]:
    """The CX gates of a network, with each of the block's rotations where its parity first appears."""
    gates, angles, backwards = network.gates, dict(block.angles), block.runs_backwards(len(wires))
    rows = parities_after(gates if backwards else (), len(wires))
    yield from (Phase((wires[k],), angles.pop(row)) for k, row in enumerate(rows) if row in angles)
    for control, target in reversed(gates) if backwards else gates:
        yield Cx((wires[control], wires[target]))
        rows[target] ^= rows[control]
        if rows[target] in angles:
            yield Phase((wires[target],), angles.pop(rows[target]))
