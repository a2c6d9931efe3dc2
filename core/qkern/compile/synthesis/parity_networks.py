"""Parity networks: CX gates on a graph under which each wanted parity appears on some wire."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, pairwise
from typing import NamedTuple, TypeAlias

from qkern.compile.graph import Graph
from qkern.compile.synthesis.parity_search import MAX_WIRES, search

Pairs: TypeAlias = tuple[tuple[int, int], ...]

_WIDEST_WITH_CHOICES = 5
"""Up to this many wires, slightly longer networks are offered too, for the order in which they leave the qubits."""
_MOST_EDGES_SEARCHED = 30
_SEARCHED_TAIL = 10
"""How many wires of a wider all-pairs layer are left to the search."""


class ParityTask(NamedTuple):
    """Visit these parities of the input bits, and end as ``gates`` would. Wire ``k`` starts with bit ``k``."""

    parities: frozenset[int]
    gates: Pairs


class Network(NamedTuple):
    """CX gates, control first, and the wire on which each output ends."""

    gates: Pairs
    outputs: tuple[int, ...]


def bits(mask: int) -> list[int]:
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return found


def parities_after(gates: Iterable[tuple[int, int]], width: int) -> list[int]:
    """The parity that each wire holds after some CX gates."""
    rows = [1 << wire for wire in range(width)]
    for control, target in gates:
        rows[target] ^= rows[control]
    return rows


@lru_cache(maxsize=8192)
def networks(task: ParityTask, width: int, edges: Pairs, free: frozenset[int]) -> list[Network]:
    """The shortest networks found on a connected graph, one for each order of the outputs.

    The ``free`` outputs need not be restored: they are about to be projected on the plus state, which no CX changes.
    """
    graph = _graph(width, edges)
    outputs = {wire: row for wire, row in enumerate(parities_after(task.gates, width)) if wire not in free}
    found = [_term_by_term(task, graph, free)]
    on_edges = not task.gates and task.parities <= {1 << a | 1 << b for a, b in edges}
    only_pairs = not task.gates and all(parity.bit_count() == 2 for parity in task.parities)
    if only_pairs and (not on_edges or len(task.parities) > 2 * width):
        found.append(all_pairs(graph))
        if not outputs and width > _SEARCHED_TAIL and 4 * len(task.parities) > width**2:
            found += _with_searched_tail(graph)
    found = [_trimmed(gates, task, width, outputs.values()) for gates in found]
    sparse = on_edges and len(task.parities) <= width and width > 2
    is_one_wide_term = width > _WIDEST_WITH_CHOICES and not task.gates and len(task.parities) == 1
    if width <= MAX_WIRES and not sparse and not is_one_wide_term:
        slack = 2 if width <= _WIDEST_WITH_CHOICES else 0
        # The limit is rounded up so that similar tasks share one search.
        limit = (min(map(len, found)) + slack) | (0 if slack else 15)
        found += _searched(task, graph, outputs.values(), limit, slack)
    best: dict[tuple[int, ...], Network] = {}
    for gates in sorted(found, key=len):
        wires = {row: wire for wire, row in enumerate(parities_after(gates, width))}
        places = {output: wires[row] for output, row in outputs.items()}
        others = iter(sorted(set(range(width)) - set(places.values())))
        order = tuple(places[output] if output in places else next(others) for output in range(width))
        best.setdefault(order, Network(gates, order))
    return list(best.values())


@lru_cache(maxsize=256)
def _graph(width: int, edges: Pairs) -> Graph:
    """Tasks share a few shapes, and with them the distances and the depth-first order."""
    return Graph(range(width), edges)


def all_pairs(graph: Graph) -> Pairs:
    """Visit the parity of every pair of wires, and restore the bits in some order.

    At the start of a round, each active wire holds ``a + x``, for its own bit ``x`` and one common ``a``. CX gates
    along a spanning tree add ``a + b`` to them all, which leaves ``b + x``, and the wire of ``b`` becomes inactive
    (after arXiv 2408.10907 and 2501.14020). An inner node of the tree costs two CX gates and a leaf one, so the tree is
    chosen to have many leaves.
    """
    restoring = (gate for pair in pairwise(reversed(graph.dfs_order)) for gate in _bridge(graph, *pair))
    return (*(gate for _, gates in rounds(graph, 1) for gate in gates), *restoring)


def _with_searched_tail(graph: Graph) -> list[Pairs]:
    """The rounds of ``all_pairs`` until the active wires are few enough for a search, with nothing restored."""
    head = [gate for _, gates in rounds(graph, _SEARCHED_TAIL) for gate in gates]
    tail = graph.subgraph(graph.dfs_order[:_SEARCHED_TAIL])
    pairs = ParityTask(frozenset(1 << a | 1 << b for a, b in combinations(tail.nodes, 2)), ())
    return [(*head, *gates) for gates in _searched(pairs, tail, (), _SEARCHED_TAIL**2, 0)]


def rounds(graph: Graph, left: int) -> Iterator[tuple[int, Sequence[tuple[int, int]]]]:
    """The rounds of ``all_pairs`` until ``left`` wires are active, each with the wire on which its ``b`` starts."""
    order = graph.dfs_order
    for size in range(len(order), left, -1):
        gates: list[tuple[int, int]] = []
        children = _leafy_tree(graph, order[:size])
        parent = {child: node for node, others in children.items() for child in others}
        route = [max(children, key=graph.distances[order[size - 1]].__getitem__)]
        while route[-1] in parent:
            route.append(parent[route[-1]])
        for previous, node in pairwise([route[0], *route]):
            gates += [] if previous == node else [(node, previous), (previous, node)]
            for child in children[node]:
                if child != previous:
                    below = _tree_edges(children, child)
                    gates += [*reversed(below), (node, child), *below]
        yield route[0], gates


def _leafy_tree(graph: Graph, nodes: Sequence[int]) -> dict[int, list[int]]:
    """The children of the inner nodes of a spanning tree whose root is the last node."""
    rank = {node: position for position, node in enumerate(nodes)}
    missing, leaves = set(nodes[:-1]), [nodes[-1]]
    children: dict[int, list[int]] = {}
    while missing:
        node = max(leaves, key=lambda leaf: (len(missing.intersection(graph.neighbours[leaf])), -rank[leaf]))
        children[node] = [other for other in graph.neighbours[node] if other in missing]
        missing.difference_update(children[node])
        leaves = [leaf for leaf in leaves + children[node] if not missing.isdisjoint(graph.neighbours[leaf])]
    return children


def _tree_edges(children: dict[int, list[int]], root: int) -> list[tuple[int, int]]:
    """The edges below a node, from the top down."""
    edges = [(root, child) for child in children.get(root, ())]
    for _, node in edges:
        edges.extend((node, child) for child in children.get(node, ()))
    return edges


def _term_by_term(task: ParityTask, graph: Graph, free: frozenset[int]) -> Pairs:
    """Compute and uncompute each parity. Those along a tree of free wires come last and are not uncomputed."""
    tree: list[tuple[int, int]] = []
    if not task.gates:
        reached = [graph.dfs_order[len(graph) // 2]]
        for node in reached:
            for other in graph.neighbours[node]:
                if other in free and other not in reached and 1 << node | 1 << other in task.parities:
                    reached.append(other)
                    tree.append((node, other))
    gates: list[tuple[int, int]] = []
    for parity in _in_parallel(sorted(task.parities - {1 << a | 1 << b for a, b in tree})):
        *outside, last = bits(parity)
        inside, ladder = [last], []
        while outside:
            _, source, sink = min((graph.distances[a][b], a, b) for a in outside for b in inside)
            outside.remove(source)
            inside.append(source)
            ladder += _bridge(graph, source, sink)
        gates += [*reversed(ladder), *ladder]
    return (*gates, *reversed(tree), *(gate for pair in task.gates for gate in _bridge(graph, *pair)))


def _in_parallel(parities: list[int]) -> Iterator[int]:
    """In rounds of parities that share no wire, which keeps the circuit shallow."""
    while parities:
        busy, waiting = 0, []
        for parity in parities:
            if parity & busy:
                waiting.append(parity)
            else:
                busy |= parity
                yield parity
        parities = waiting


def _bridge(graph: Graph, control: int, target: int) -> list[tuple[int, int]]:
    """CX at a distance, leaving the wires between as they were."""
    hops = list(pairwise(graph.path(control, target)))
    return hops + hops[-2::-1] + hops[1:] + hops[-2:0:-1]


def _trimmed(gates: Pairs, task: ParityTask, width: int, outputs: Iterable[int]) -> Pairs:
    """The shortest prefix of a network that does the task."""
    rows, missing, needed = parities_after((), width), set(task.parities), set(outputs)
    for count, (control, target) in enumerate(gates):
        if not missing and needed.issubset(rows):
            return gates[:count]
        rows[target] ^= rows[control]
        missing.discard(rows[target])
    return gates


def _searched(task: ParityTask, graph: Graph, outputs: Iterable[int], limit: int, slack: int) -> list[Pairs]:
    """Search with the wires renamed in a standard order, so that similar tasks share one search."""
    if len(graph.edges) > _MOST_EDGES_SEARCHED:
        return []
    order = graph.dfs_order
    rank = {wire: position for position, wire in enumerate(order)}

    def renamed(masks: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted(sum(1 << rank[wire] for wire in bits(mask)) for mask in masks))

    edges = tuple(sorted((rank[a], rank[b]) for a in order for b in graph.neighbours[a]))
    found = search(len(order), edges, renamed(task.parities), renamed(outputs), limit, slack)
    return [tuple((order[a], order[b]) for a, b in gates) for gates in found]
