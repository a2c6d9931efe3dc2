"""Undirected graphs of qubits."""

from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
import rustworkx

from qkern.ir.arrays import Ints

_FAR = 10**6
"""The distance between nodes that no path joins."""


class Graph:
    """Nodes and edges, always visited in the same order."""

    def __init__(self, nodes: Iterable[int], edges: Iterable[tuple[int, ...]]) -> None:
        linked: dict[int, set[int]] = {node: set() for node in sorted(nodes)}
        for a, b in edges:
            if a in linked and b in linked:
                linked[a].add(b)
                linked[b].add(a)
        self.neighbours = {node: sorted(others) for node, others in linked.items()}
        self.nodes = list(linked)

    def __len__(self) -> int:
        return len(self.nodes)

    @cached_property
    def edges(self) -> tuple[tuple[int, int], ...]:
        return tuple((a, b) for a, others in self.neighbours.items() for b in others if a < b)

    @property
    def indexed(self) -> "rustworkx.PyGraph[int, None]":
        """The same graph, in which a node's index is its label."""
        graph = self._with_gaps()
        graph.remove_nodes_from([label for label in graph.node_indices() if label not in self.neighbours])
        return graph

    @cached_property
    def distance_array(self) -> Ints:
        """The distance in edges between each two labels."""
        return rustworkx.distance_matrix(self._with_gaps(), null_value=_FAR).astype(np.int32)

    @cached_property
    def distances(self) -> list[list[int]]:
        """The same as lists, which Python indexes faster."""
        return self.distance_array.tolist()  # type: ignore[no-any-return]

    @property
    def neighbour_array(self) -> Ints:
        """The neighbours of each label, padded with the label itself."""
        most = max(map(len, self.neighbours.values()))
        rows = [[*self.neighbours.get(label, ()), *[label] * most][:most] for label in range(len(self.distance_array))]
        return np.array(rows, dtype=np.int64)

    @property
    def diameter(self) -> int:
        return int(self.distance_array.max(where=self.distance_array < _FAR, initial=0))

    def _with_gaps(self) -> "rustworkx.PyGraph[int, None]":
        """The rustworkx graph, with an isolated node for each unused label below the largest."""
        graph: rustworkx.PyGraph[int, None] = rustworkx.PyGraph()
        graph.add_nodes_from(range(max(self.nodes, default=-1) + 1))
        graph.add_edges_from_no_data(self.edges)
        return graph

    @property
    def components(self) -> list[list[int]]:
        """The connected components, the largest first."""
        return sorted(map(sorted, rustworkx.connected_components(self.indexed)), key=lambda part: (-len(part), part))

    @property
    def largest_component(self) -> int:
        """The size of the largest connected component."""
        return max(map(len, self.components), default=0)

    @property
    def is_chains(self) -> bool:
        """Whether it has no branch and no cycle."""
        is_forest = len(self.edges) == len(self) - len(self.components)
        return is_forest and all(len(others) < 3 for others in self.neighbours.values())

    def holds(self, nodes: Iterable[int], pairs: Iterable[tuple[int, ...]]) -> bool:
        """Whether it has all these nodes, and an edge for each of these pairs."""
        return all(node in self.neighbours for node in nodes) and all(
            len(pair) == 2 and pair[1] in self.neighbours[pair[0]] for pair in pairs
        )

    def subgraph(self, nodes: Collection[int]) -> "Graph":
        return Graph(nodes, ((node, other) for node in nodes for other in self.neighbours[node]))

    def path(self, start: int, end: int) -> list[int]:
        """A shortest path."""
        distance, path = self.distances[end], [start]
        while path[-1] != end:
            path.append(next(node for node in self.neighbours[path[-1]] if distance[node] < distance[path[-1]]))
        return path

    @cached_property
    def dfs_order(self) -> list[int]:
        """The nodes depth first from a far end, side branches first: a line in order, a ladder in zigzag."""
        order: dict[int, None] = {}
        for part in self.components:
            far = max(part, key=self.distances[part[0]].__getitem__)
            root = max(part, key=lambda node: (self.distances[far][node], -len(self.neighbours[node])))
            stack = [root]
            while stack:
                if (node := stack.pop()) not in order:
                    order[node] = None
                    onward = [other for other in self.neighbours[node] if other not in order]
                    exits = [sum(beyond not in order for beyond in self.neighbours[other]) for other in onward]
                    ranks = [(-count, self.distances[far][other]) for other, count in zip(onward, exits, strict=True)]
                    stack += [other for _, other in sorted(zip(ranks, onward, strict=True))]
        return list(order)
