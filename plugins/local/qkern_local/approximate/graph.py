"""A circuit as two-qubit updates on the edges of its own graph."""

import math
from collections import defaultdict
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import rustworkx as rx

from qkern.ir import Gate, Pauli, Template, light_cones
from qkern.ir.arrays import Complexes, Floats
from qkern.ir.pauli import pauli_matrix

Edge = tuple[int, int]
Update = tuple[Edge, tuple[Gate, ...]]


class CircuitGraph:
    """The gates that can affect some observables, merged into updates of one edge each. All must be on two qubits.

    Attributes:
        neighbours: The qubits that gates join to each qubit. Edges with no gate are added to make the graph connected.
    """

    def __init__(self, template: Template, paulis: tuple[Pauli, ...]) -> None:
        self._template, self._paulis, width = template, paulis, max(2, template.num_qubits)
        self._graph: rx.PyGraph[int, None] = rx.PyGraph(multigraph=False)
        self._graph.add_nodes_from(range(width))
        self._graph.add_edges_from_no_data([(g.qubits[0], g.qubits[1]) for g in template.gates() if g.is_entangling])
        loose_ends = (min(part, key=self._graph.degree) for part in rx.connected_components(self._graph))
        self._graph.add_edges_from_no_data(list(pairwise(loose_ends)))
        self.neighbours = [sorted(self._graph.neighbors(qubit)) for qubit in range(width)]

    def tree(self, qubits: tuple[int, ...]) -> dict[int, int]:
        """Short paths from some qubits to the first, as the next qubit from each. Children come before parents."""
        parents = {qubits[0]: qubits[0]}
        for qubit in qubits:
            if qubit not in parents:
                path = rx.dijkstra_shortest_paths(self._graph, qubits[0], qubit)[qubit]
                parents |= {child: parent for parent, child in pairwise(path) if child not in parents}
        return dict(reversed(parents.items()))

    @cached_property
    def cycles(self) -> list[list[int]]:
        """The shortest cycle through each edge that lies on one."""
        found, rest = {}, self._graph.copy()
        for first, second in self._graph.edge_list():
            rest.remove_edge(first, second)
            for path in rx.dijkstra_shortest_paths(rest, first, second).values():
                found[frozenset(path)] = list(path)
            rest.add_edge(first, second, None)
        return list(found.values())

    @property
    def girth(self) -> float:
        """The length of the shortest cycle."""
        return min(map(len, self.cycles), default=math.inf)

    @cached_property
    def layers(self) -> list[list[Update]]:
        """The updates in order, in layers that share no qubit. A gate joins the last update that has all its qubits."""
        layers: defaultdict[int, list[tuple[Edge, list[Gate]]]] = defaultdict(list)
        latest: dict[int, tuple[int, list[Gate]]] = {}
        waiting: defaultdict[int, list[Gate]] = defaultdict(list)

        def update_on(first: int, second: int) -> list[Gate]:
            (one_layer, one), (other_layer, other) = latest.get(first, (-1, [])), latest.get(second, (-1, []))
            if one is not other:
                layer, one = 1 + max(one_layer, other_layer), waiting.pop(first, []) + waiting.pop(second, [])
                latest[first] = latest[second] = layer, one
                layers[layer].append(((first, second), one))
            return one

        for gate in self._gates_in_cone():
            if gate.is_entangling:
                update_on(*gate.qubits).append(gate)
            else:
                (latest[qubit][1] if (qubit := gate.qubits[0]) in latest else waiting[qubit]).append(gate)
        while waiting:
            update_on(qubit := next(iter(waiting)), self.neighbours[qubit][0])
        return [[(edge, tuple(own)) for edge, own in layer] for layer in layers.values()]

    def _gates_in_cone(self) -> list[Gate]:
        """One string stands for all observables, as the light cone of X or Y on a qubit includes that of Z."""
        gates, letters = list(self._template.gates()), dict[int, str]()
        for pauli in self._paulis:
            letters |= {
                q: own for q, own in zip(pauli.qubits, pauli.letters, strict=True) if letters.get(q, "Z") == "Z"
            }
        if len(letters) == self._template.num_qubits:
            return gates
        return [gates[k] for k in light_cones(self._template.circuit, [Pauli.on(letters, letters.values())])[0]]


def unitary(update: Update, angles: Floats) -> Complexes:
    """An update's matrix for each row of the template's angles, with an axis for each qubit's output and input."""
    edge, gates = update
    product = np.tile(np.eye(4, dtype=complex), (len(angles), 1, 1))
    for gate in gates:
        factor = 1.0 if gate.angle is None else np.reshape(gate.value(angles.T), (-1, 1, 1))
        for letters, angle in gate.kind.pauli_rotations(len(gate.controls)):
            axis = _on_edge(letters, tuple(map(edge.index, gate.qubits)))
            product = np.cos(factor * angle / 2) * product - 1j * np.sin(factor * angle / 2) * (axis @ product)
    return product.reshape(-1, 2, 2, 2, 2)


@cache
def _on_edge(letters: str, places: tuple[int, ...]) -> Complexes:
    placed = dict(zip(places, letters, strict=True))
    return pauli_matrix(placed.get(place, "I") for place in range(2))
