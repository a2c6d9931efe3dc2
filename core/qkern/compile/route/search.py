"""The router's inner loop: one step of a beam search, which extends each partial route by one block.

A route's score is its CX gates so far, plus a term for how far apart the qubits of the coming blocks are, plus a term
for the depth that the whole circuit will have. Nothing here allocates, so the caller supplies all arrays.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from qkern.ir.arrays import Bools, Floats, Ints

_inner = njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")

UNWIRED, FIXED, PARITIES = range(3)
"""The kinds of block: one whose qubits may be anywhere, one that is run as it is, and one that a network runs."""
NODE, TIME, DONE = range(3)
"""The rows of ``Routes.qubits``: where each qubit is, the layer after its last gate, and how many blocks it has had."""
PARENT, BLOCK, SHAPE, NETWORK, BRIDGE, BACKWARDS, SWAPS = range(7)
"""The first columns of ``Routes.moves``. The last counts the SWAPs, whose pairs of nodes follow."""
LOOKAHEAD = 16
"""A layout is scored by about this many coming pairs of qubits, or by as many as there are qubits."""
_LAYERS_AHEAD = 8
_DECAY = 0.6
"""The weight of each layer of coming blocks, relative to the layer before."""
_WIDEST_WITH_ANY_ANCHOR = 5
_WIDEST_BRIDGED = 3
"""A block on up to this many qubits may reach across a node instead of swapping with it."""
_HUGE = 1 << 30
_HASH = 0x2545F4914F6CDD1D


class Blocks(NamedTuple):
    """A circuit's blocks. The entries ``starts[b]:starts[b + 1]`` describe the qubits of block ``b``."""

    starts: Ints
    qubits: Ints
    groups: Ints
    """For each entry, a number that consecutive blocks on its qubit share if they commute there."""
    from_plus: Bools
    """For each entry, whether the qubit is in the plus state if this is its first block."""
    projected: Bools
    """For each entry, whether the qubit is then projected on the plus state if this is its last block."""
    totals: Ints
    """For each qubit, its number of blocks."""
    kinds: Ints
    tasks: Ints
    """Blocks with the same number here have the same networks."""
    lengths: Ints
    """About how many CX gates each block takes where its qubits are neighbours. Costs are counted beyond these."""
    tails: Ints
    """About how many layers lie between each block's start and the circuit's end."""
    pair_starts: Ints
    pairs: Ints
    """The qubits that a block wants close, in the rows ``pair_starts[b]:pair_starts[b + 1]``."""
    weights: Floats
    """For each block, the expected CX gates for each edge too many between one of its pairs."""


class Routes(NamedTuple):
    """Partial routes, one to a row. An infinite score marks an empty row."""

    scores: Floats
    costs: Ints
    hashes: Ints
    qubits: Ints
    coming: Ints
    """The first blocks that have not run, in the circuit's order, padded with -1."""
    moves: Ints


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
    tails: Ints
    """The tail of each qubit's next block."""
    pairs: Ints
    weights: Floats
    """The pairs of qubits that lie ahead, and the cost of each edge too many between them."""
    wires: Ints
    occupants: Ints
    free: Bools
    """The nodes of the network, the qubit on each or -1, and whether it need not be restored."""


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
        # Two qubits may meet at several points. More of them gather around one, which may go half way.
        ways = 1 if gap == 0 else min(gap, 4) + 1 if size == 2 else 2 * size if size <= _WIDEST_WITH_ANY_ANCHOR else 2
        for way in range(ways + (gap == 1 and size <= _WIDEST_BRIDGED and blocks.kinds[block] == PARITIES)):
            move[PARENT], move[BLOCK], move[BRIDGE], move[SWAPS] = parent, block, -1, 0
            _copy(old.qubits[parent], work.qubits)
            cost = old.costs[parent] - blocks.lengths[block]
            if gap:
                anchor, share = (0, way / (ways - 1)) if size == 2 else (way // 2 % size, way % 2 / 2)
                cost += _gather(blocks, distances, neighbours, work, ahead, anchor, share, way == ways)
            width = _describe_wires(blocks, distances, work)
            place = np.searchsorted(known.shapes, move[SHAPE])
            if place == len(known.shapes) or known.shapes[place] != move[SHAPE]:
                return -1
            for network in range(known.data[known.offsets[place]]):
                entry = known.offsets[place] + 1 + network * (width + 1)
                total = cost + known.data[entry]
                depth, layout = _run_network(known.data[entry : entry + width + 1], work)
                score = total + _spread(distances, work.trial, work, ahead) + layer_cost * depth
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
    for step in range(0 if blocks.kinds[block] == UNWIRED else len(own) - 1):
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
    """List the weighted pairs of the blocks that follow ``running``, and the tail of each qubit's next block.

    Returns the number of pairs, and a hash of which blocks are left.
    """
    layers, count, progress = work.marks, 0, 0
    for qubit in range(len(work.tails)):
        layers[qubit] = work.tails[qubit] = 0
    for block in coming:
        if block < 0 or block == running:
            continue
        progress += _mixed(block)
        layer = 0
        for entry in range(blocks.starts[block], blocks.starts[block + 1]):
            layer = max(layer, layers[blocks.qubits[entry]])
        for entry in range(blocks.starts[block], blocks.starts[block + 1]):
            qubit = blocks.qubits[entry]
            layers[qubit], work.tails[qubit] = layer + 1, max(work.tails[qubit], blocks.tails[block])
        if count < max(LOOKAHEAD, len(layers)) and layer < _LAYERS_AHEAD:
            for pair in range(blocks.pair_starts[block], blocks.pair_starts[block + 1]):
                work.pairs[count, 0], work.pairs[count, 1] = blocks.pairs[pair, 0], blocks.pairs[pair, 1]
                work.weights[count] = blocks.weights[block] * _DECAY**layer
                count += 1
    return count, progress


@_inner
def _spread(distances: Ints, qubits: Ints, work: Scratch, ahead: int) -> float:
    """The expected cost of bringing together the pairs that lie ahead."""
    cost = 0.0
    for k in range(ahead):
        cost += work.weights[k] * (distances[qubits[NODE, work.pairs[k, 0]], qubits[NODE, work.pairs[k, 1]]] - 1)
    return cost


@_inner
def _gather(
    blocks: Blocks,
    distances: Ints,
    neighbours: Ints,
    work: Scratch,
    ahead: int,
    anchor: int,
    share: float,
    bridge: bool,
) -> int:
    """Connect the block's qubits by SWAPs, and return their CX gates.

    The qubit at position ``anchor`` goes ``share`` of the way to its nearest partner, and the others join them, nearest
    first. With ``bridge``, nothing moves and the one node that is missing is lent to the network.
    """
    qubits, move, is_joined, cost = work.qubits, work.move, work.free, 0
    own = blocks.qubits[blocks.starts[move[BLOCK]] : blocks.starts[move[BLOCK] + 1]]
    for k in range(len(own)):
        is_joined[k] = k == anchor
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
            node = _best_hop(distances, neighbours, work, ahead, qubit, qubits[NODE, other])
            if bridge:
                move[BRIDGE] = node
                return 0
            move[SWAPS + 1 + 2 * move[SWAPS]], move[SWAPS + 2 + 2 * move[SWAPS]] = qubits[NODE, qubit], node
            move[SWAPS] += 1
            displaced = _swap(qubits, qubit, node)
            gates = 2 if displaced < 0 else 3
            cost += gates
            displaced = qubit if displaced < 0 else displaced
            qubits[TIME, qubit] = qubits[TIME, displaced] = max(qubits[TIME, qubit], qubits[TIME, displaced]) + gates
    return cost


@_inner
def _best_hop(distances: Ints, neighbours: Ints, work: Scratch, ahead: int, qubit: int, goal: int) -> int:
    """The neighbouring node nearer to ``goal`` that is best for the pairs ahead."""
    qubits, here, options = work.qubits, work.qubits[NODE, qubit], 0
    best, least = -1, np.inf
    for node in neighbours[here]:
        if distances[goal, node] < distances[goal, here]:
            best, options = node, options + 1
    for node in neighbours[here]:
        if options > 1 and distances[goal, node] < distances[goal, here]:
            cost = (_swap(qubits, qubit, node) >= 0) + _spread(distances, qubits, work, ahead)
            _swap(qubits, qubit, here)
            if cost < least:
                best, least = node, cost
    return best


@_inner
def _swap(qubits: Ints, qubit: int, node: int) -> int:
    """Move a qubit to a node, and return the qubit that takes its place, or -1 if the node was vacant."""
    displaced: int = _occupant(qubits, node)
    if displaced >= 0:
        qubits[NODE, displaced] = qubits[NODE, qubit]
    qubits[NODE, qubit] = node
    return displaced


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
    backwards = width == size
    for k in range(size):
        qubit = work.occupants[k] = blocks.qubits[start + k]
        work.wires[k] = qubits[NODE, qubit]
        backwards &= blocks.from_plus[start + k] and qubits[DONE, qubit] == 0
        qubits[DONE, qubit] += 1
        work.free[k] = blocks.projected[start + k] and qubits[DONE, qubit] == blocks.totals[qubit]
    if width > size:
        work.wires[size], work.occupants[size], work.free[size] = move[BRIDGE], _occupant(qubits, move[BRIDGE]), False
    shape = _mixed(blocks.tasks[block]) + width
    for k in range(width if blocks.kinds[block] == PARITIES else 0):
        work.free[k] |= backwards
        shape = _mixed(shape + work.free[k])
        for other in range(k):
            if distances[work.wires[k], work.wires[other]] == 1:
                shape = _mixed(shape + other + 2)
    move[SHAPE], move[BACKWARDS] = shape, backwards
    return width


@_inner
def _run_network(network: Ints, work: Scratch) -> tuple[int, int]:
    """Leave in ``work.trial`` the qubits after a network, and return the circuit's expected depth and their hash."""
    qubits, start, depth, layout = work.trial, 0, 0, 0
    _copy(work.qubits, qubits)
    for k in range(len(network) - 1):
        start = max(start, qubits[TIME, work.occupants[k]] if work.occupants[k] >= 0 else 0)
    for k in range(len(network) - 1):
        qubit = work.occupants[k]
        if qubit >= 0:
            qubits[NODE, qubit], qubits[TIME, qubit] = work.wires[network[k + 1]], start + network[0]
    for qubit in range(qubits.shape[1]):
        depth = max(depth, qubits[TIME, qubit] + work.tails[qubit])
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
