"""An order of the qubits along the chain that keeps those which interact close together."""

from itertools import pairwise

import numpy as np
from scipy.sparse import coo_array

from qkern.ir import Circuit, Gate, Template
from qkern.ir.arrays import Ints


def closer_order(template: Template) -> tuple[Template, tuple[int, ...]] | None:
    """The template in reverse Cuthill-McKee order, and each qubit's site, if fewer links then cross the worst cut."""
    if joins_only_neighbours(template):
        return None
    width, links = template.num_qubits, np.array(list(_links(template.circuit)))
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    sites = np.argsort(reverse_cuthill_mckee(coo_array((np.ones(len(links)), links.T), (width, width)).tocsr()))
    if _worst_cut(sites[links], width) >= _worst_cut(links, width):
        return None
    return Template(Circuit(width, [template.circuit.on(sites.tolist())]), template.num_slots), tuple(sites.tolist())


def joins_only_neighbours(template: Template) -> bool:
    """Whether every gate acts on consecutive qubits."""
    return all(second - first == 1 for first, second in _links(template.circuit))


def _links(circuit: Circuit) -> set[tuple[int, int]]:
    """The pairs that gates join, found without unrolling."""
    links: set[tuple[int, int]] = set()
    for operation in circuit.operations:
        if isinstance(operation, Gate) or operation.controls:
            links.update(pairwise(sorted(operation.qubits)))
        if not isinstance(operation, Gate):
            ends = ((operation.targets[a], operation.targets[b]) for a, b in _links(operation.circuit))
            links.update((min(pair), max(pair)) for pair in ends)
    return links


def _worst_cut(links: Ints, width: int) -> int:
    starts, stops = (np.bincount(ends, minlength=width) for ends in np.sort(links, axis=1).T)
    return int(np.cumsum(starts - stops).max())
