"""The router's inner loop: one step of a beam search, which extends each partial route by one block.

A route's score is its CX gates so far, plus a term for how far apart the qubits of the coming blocks are, plus a term
for its depth. The compiled code allocates nothing, so the caller supplies all arrays.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from qkern.ir.arrays import Bools, Floats, Ints

_inner = njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")

NODE, TIME = range(2)
"""The rows of ``Routes.qubits``: where each qubit is, and the layer after its last gate."""
PARENT, BLOCK, SHAPE, NETWORK, BRIDGE, SWAPS = range(6)
"""The first columns of ``Routes.moves``. The last counts the SWAPs, whose pairs of nodes follow."""
LOOKAHEAD = 16
"""A layout is scored by about this many coming pairs of qubits, or by as many as there are qubits."""
_LAYERS_AHEAD = 8
_CX_PER_EDGE = 2.0
"""The expected CX gates for each edge too many between two qubits of a coming block."""
_DECAY = 0.6
"""The weight of each layer of coming blocks, relative to the layer before."""
_HUGE = 1 << 30
_HASH = 0x2545F4914F6CDD1D


class Blocks(NamedTuple):
    """A circuit's blocks. The entries ``starts[b]:starts[b + 1]`` describe the qubits of block ``b``."""

    starts: Ints
    qubits: Ints
    groups: Ints
    """For each entry, a number that consecutive blocks on its qubit share if they commute there."""
    may_bridge: Bools
    tasks: Ints
    """Blocks with the same number here have the same networks."""
    lengths: Ints
    """About how many CX gates each block takes where its qubits are neighbours. Costs are counted beyond these."""
    pair_starts: Ints
    pairs: Ints
    """The qubits that a block wants close, in the rows ``pair_starts[b]:pair_starts[b + 1]``. A barrier has none."""


class Routes(NamedTuple):
    """Partial routes, one to a row. An infinite score marks an empty row."""

    scores: Floats
    costs: Ints
    hashes: Ints
    qubits: Ints
    coming: Ints
    """The first blocks that have not run, in the circuit's order, padded with -1."""
    moves: Ints

    @staticmethod
    def empty(rows: int, width: int, window: int, move_size: int) -> "Routes":
        costs, hashes = np.zeros((2, rows), np.int64)
        qubits, coming = np.zeros((rows, 2, width), np.int32), np.zeros((rows, window), np.int32)
        return Routes(np.full(rows, np.inf), costs, hashes, qubits, coming, np.empty((rows, move_size), np.int64))


class Networks(NamedTuple):
    """The networks known so far, by the sorted hashes of their tasks and wiring.

    At each offset in ``data`` stands their number, and then for each its length and the wire of each output.
    """

    shapes: Ints
    offsets: Ints
    data: Ints


class Scratch(NamedTuple):
    """Working arrays for the move that is being tried."""

    move: Ints
    qubits: Ints
    """As a row of ``Routes.qubits``, after the move's SWAPs."""
    trial: Ints
    """The same after one of its networks."""
    marks: Ints
    pairs: Ints
    weights: Floats
    """The pairs of qubits that lie ahead, and the cost of each edge too many between them."""
    wires: Ints
    occupants: Ints
    """The nodes of the network, and the qubit on each or -1."""

    @staticmethod
    def empty(width: int, most_swaps: int, most_pairs: int) -> "Scratch":
        move, (qubits, trial) = np.zeros(SWAPS + 1 + 2 * most_swaps, np.int64), np.zeros((2, 2, width), np.int32)
        pairs, (marks, wires, occupants) = np.zeros((most_pairs, 2), np.int32), np.zeros((3, width + 1), np.int32)
        return Scratch(move, qubits, trial, marks, pairs, np.zeros(most_pairs), wires, occupants)


@njit(cache=True, nogil=True, _nrt=False, no_cfunc_wrapper=True, error_model="numpy")
def extend(
    blocks: Blocks,
    distances: Ints,
    neighbours: Ints,
    known: Networks,
    old: Routes,
    new: Routes,
    work: Scratch,
    beam: int,
    incoming: int,
    layer_cost: float,
) -> int:
    """Fill each ``beam`` rows of ``new`` with the best extensions of the same rows of ``old``.

    ``incoming`` is the block that joins the end of ``coming``. Returns the most SWAPs of any move, or -1 if a network
    is not in ``known``. The caller then adds it and calls again.
    """
    move, most_swaps, limit = work.move, 0, np.inf
    for row in range(len(new.scores)):
        new.scores[row] = np.inf
    for parent in range(len(old.scores)):
        first = parent - parent % beam
        limit = np.inf if parent == first else limit
        if old.scores[parent] == np.inf:
            continue
        coming = old.coming[parent]
        block, gap = _next_block(blocks, distances, old.qubits[parent], coming, work)
        size = blocks.starts[block + 1] - blocks.starts[block]
        ahead, progress = _look_ahead(blocks, coming, block, work)
        # The block's first qubit goes a share of the way, and the others come to it. A further way is a bridge.
        ways = 1 if gap == 0 else min(gap, 4) + 1 if size == 2 else 2
        for way in range(ways + (gap == 1 and blocks.may_bridge[block])):
            move[PARENT], move[BLOCK], move[BRIDGE], move[SWAPS] = parent, block, -1, 0
            _copy(old.qubits[parent], work.qubits)
            cost = old.costs[parent] - blocks.lengths[block]
            if gap:
                share = way / (ways - 1) if size == 2 else way / 2
                cost += _gather(blocks, distances, neighbours, work, share, way == ways)
            width = _describe_wires(blocks, distances, work)
            place = np.searchsorted(known.shapes, move[SHAPE])
            if place == len(known.shapes) or known.shapes[place] != move[SHAPE]:
                return -1
            for network in range(known.data[known.offsets[place]]):
                entry = known.offsets[place] + 1 + network * (width + 1)
                total = cost + known.data[entry]
                depth, layout = _run_network(known.data[entry : entry + width + 1], work)
                score, nodes = total + layer_cost * depth, work.trial[NODE]
                for k in range(ahead):
                    score += work.weights[k] * (distances[nodes[work.pairs[k, 0]], nodes[work.pairs[k, 1]]] - 1)
                row = _row_for(new, first, beam, progress + layout, score) if score < limit else -1
                if row < 0:
                    continue
                move[NETWORK], most_swaps = network, max(most_swaps, move[SWAPS])
                new.scores[row], new.costs[row], new.hashes[row] = score, total, progress + layout
                _store(coming, incoming, work, new, row)
                limit = -np.inf
                for other in range(first, first + beam):
                    limit = max(limit, new.scores[other])
    return most_swaps


@_inner
def _next_block(blocks: Blocks, distances: Ints, qubits: Ints, coming: Ints, work: Scratch) -> tuple[int, int]:
    """Of the blocks that may run next, the one that can start first, and about how many SWAPs it needs.

    Any that need no SWAP come before the others.
    """
    first_group, best, best_gap, earliest = work.marks, -1, 0, 0
    for qubit in range(len(first_group)):
        first_group[qubit] = -1
    for block in coming:
        if block < 0:
            break
        is_ready, start = True, 0
        for entry in range(blocks.starts[block], blocks.starts[block + 1]):
            qubit = blocks.qubits[entry]
            if first_group[qubit] < 0:
                first_group[qubit] = blocks.groups[entry]
            is_ready &= first_group[qubit] == blocks.groups[entry]
            start = max(start, qubits[TIME, qubit])
        if is_ready:
            gap = _gap(blocks, distances, qubits, block, work.wires)
            start += _HUGE + 3 * gap if gap else 0
            if best < 0 or start < earliest:
                best, best_gap, earliest = block, gap, start
    return best, best_gap


@_inner
def _gap(blocks: Blocks, distances: Ints, qubits: Ints, block: int, reach: Ints) -> int:
    """About how many SWAPs connect a block's qubits: the excess length of their minimum spanning tree."""
    own = blocks.qubits[blocks.starts[block] : blocks.starts[block + 1]]
    gap, joined = 0, 0
    for step in range(len(own) - 1 if blocks.lengths[block] else 0):
        node, joined = qubits[NODE, own[joined]], -1
        for k in range(len(own)):
            distance = distances[node, qubits[NODE, own[k]]]
            reach[k] = min(reach[k], distance) if step else distance
            if reach[k] and (joined < 0 or reach[k] < reach[joined]):
                joined = k
        gap += reach[joined] - 1
    return gap


@_inner
def _look_ahead(blocks: Blocks, coming: Ints, running: int, work: Scratch) -> tuple[int, int]:
    """List the weighted pairs of the blocks after ``running``. Returns their number, and a hash of those blocks."""
    layers, count, progress = work.marks, 0, 0
    for qubit in range(len(layers)):
        layers[qubit] = 0
    for block in coming:
        if block < 0 or block == running:
            continue
        progress += _mixed(block)
        layer = 0
        for entry in range(blocks.starts[block], blocks.starts[block + 1]):
            layer = max(layer, layers[blocks.qubits[entry]])
        for entry in range(blocks.starts[block], blocks.starts[block + 1]):
            layers[blocks.qubits[entry]] = layer + 1
        if count < max(LOOKAHEAD, work.qubits.shape[1]) and layer < _LAYERS_AHEAD:
            for pair in range(blocks.pair_starts[block], blocks.pair_starts[block + 1]):
                work.pairs[count, 0], work.pairs[count, 1] = blocks.pairs[pair, 0], blocks.pairs[pair, 1]
                work.weights[count] = _CX_PER_EDGE * _DECAY**layer
                count += 1
    return count, progress


@_inner
def _gather(blocks: Blocks, distances: Ints, neighbours: Ints, work: Scratch, share: float, bridge: bool) -> int:
    """Connect the block's qubits by SWAPs, and return their CX gates.

    The first qubit goes ``share`` of the way to its nearest partner, and the others join them, nearest first. With
    ``bridge``, nothing moves and the one node that is missing is lent to the network.
    """
    qubits, move, is_joined, cost = work.qubits, work.move, work.marks, 0
    own = blocks.qubits[blocks.starts[move[BLOCK]] : blocks.starts[move[BLOCK] + 1]]
    for k in range(len(own)):
        is_joined[k] = k == 0
    for step in range(len(own) - 1):
        nearest, mover, goal = _HUGE, 0, 0
        for a in range(len(own)):
            for b in range(0 if is_joined[a] else len(own)):
                distance = distances[qubits[NODE, own[a]], qubits[NODE, own[b]]]
                if is_joined[b] and distance < nearest:
                    nearest, mover, goal = distance, a, b
        is_joined[mover] = True
        for hop in range(nearest - 1):
            qubit, other = own[mover], own[goal]
            if step == 0 and hop + 0.5 <= share * (nearest - 1):
                qubit, other = other, qubit
            node = here = qubits[NODE, qubit]
            to_other = distances[qubits[NODE, other]]
            for neighbour in neighbours[here]:
                node = neighbour if to_other[neighbour] < to_other[here] else node
            if bridge:
                move[BRIDGE] = node
                return 0
            move[SWAPS + 1 + 2 * move[SWAPS]], move[SWAPS + 2 + 2 * move[SWAPS]] = here, node
            move[SWAPS] += 1
            displaced = _occupant(qubits, node)
            gates, displaced = (2, qubit) if displaced < 0 else (3, displaced)
            qubits[NODE, displaced], qubits[NODE, qubit] = here, node
            qubits[TIME, qubit] = qubits[TIME, displaced] = max(qubits[TIME, qubit], qubits[TIME, displaced]) + gates
            cost += gates
    return cost


@_inner
def _occupant(qubits: Ints, node: int) -> int:
    for qubit in range(qubits.shape[1]):
        if qubits[NODE, qubit] == node:
            return qubit
    return -1


@_inner
def _describe_wires(blocks: Blocks, distances: Ints, work: Scratch) -> int:
    """List the nodes that the block's network runs on, hash all that decides the networks, and return the width."""
    qubits, move, block = work.qubits, work.move, work.move[BLOCK]
    start, size = blocks.starts[block], blocks.starts[block + 1] - blocks.starts[block]
    width: int = size + (move[BRIDGE] >= 0)
    for k in range(size):
        work.occupants[k] = blocks.qubits[start + k]
        work.wires[k] = qubits[NODE, work.occupants[k]]
    if width > size:
        work.wires[size], work.occupants[size] = move[BRIDGE], _occupant(qubits, move[BRIDGE])
    shape = _mixed(blocks.tasks[block]) + width
    for k in range(width if blocks.lengths[block] else 0):
        shape = _mixed(shape)
        for other in range(k):
            if distances[work.wires[k], work.wires[other]] == 1:
                shape = _mixed(shape + other + 2)
    move[SHAPE] = shape
    return width


@_inner
def _run_network(network: Ints, work: Scratch) -> tuple[int, int]:
    """Leave in ``work.trial`` the qubits after a network, and return the depth so far and their hash."""
    qubits, start, depth, layout = work.trial, 0, 0, 0
    _copy(work.qubits, qubits)
    for k in range(len(network) - 1):
        start = max(start, qubits[TIME, work.occupants[k]] if work.occupants[k] >= 0 else 0)
    for k in range(len(network) - 1):
        qubit = work.occupants[k]
        if qubit >= 0:
            qubits[NODE, qubit], qubits[TIME, qubit] = work.wires[network[k + 1]], start + network[0]
    for qubit in range(qubits.shape[1]):
        depth = max(depth, qubits[TIME, qubit])
        layout = layout * _HASH + qubits[NODE, qubit]
    return depth, layout


@_inner
def _row_for(routes: Routes, first: int, beam: int, key: int, score: float) -> int:
    """The row that a route replaces: a dearer route to the same state, or else the worst. -1 if it is no gain."""
    worst = first
    for row in range(first, first + beam):
        if routes.hashes[row] == key and routes.scores[row] < np.inf:
            return row if score < routes.scores[row] else -1
        if routes.scores[row] > routes.scores[worst]:
            worst = row
    return worst


@_inner
def _store(coming: Ints, incoming: int, work: Scratch, routes: Routes, row: int) -> None:
    _copy(work.trial, routes.qubits[row])
    for column in range(SWAPS + 1 + 2 * work.move[SWAPS]):
        routes.moves[row, column] = work.move[column]
    count = 0
    for block in coming:
        routes.coming[row, count] = block
        count += block != work.move[BLOCK]
    routes.coming[row, count] = incoming


@_inner
def _copy(source: Ints, target: Ints) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@_inner
def _mixed(value: int) -> int:
    product = (value + 1) * _HASH
    return (product ^ product >> 29) * _HASH
