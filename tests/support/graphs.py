"""Coupling graphs as lists of edges, and the observables on them."""

from qkern.ir import Pauli


def line(width):
    return [(q, q + 1) for q in range(width - 1)]


def grid(side):
    across = [(q, q + 1) for q in range(side * side) if (q + 1) % side]
    return across + [(q, q + side) for q in range(side * side - side)]


def heavy_hex():
    """The 156 qubits of a Heron device: eight rows of 16, joined by four qubits each."""
    edges = [(start + k, start + k + 1) for start in range(0, 160, 20) for k in range(15)]
    for row, start in enumerate(range(0, 140, 20)):
        for bridge, column in enumerate(range(1 if row % 2 else 3, 16, 4), start + 16):
            edges += [(start + column, bridge), (bridge, start + 20 + column)]
    return sorted(edges)


def pair_paulis(edges):
    return tuple(Pauli(edge, first + second) for edge in edges for first in "XYZ" for second in "XYZ")
