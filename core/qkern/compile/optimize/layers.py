"""Passes on whole layers of a circuit: ordering commuting phases, and shortening networks of CX gates."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import rustworkx

from qkern.compile.graph import Graph
from qkern.compile.steps import Cx, Phase, Step, StepCircuit, stages


def brickwork(steps: Sequence[Step], colours: Mapping[tuple[int, ...], int] | None = None) -> list[Step]:
    """The same unitary, with each layer of phases in rounds that an edge colouring gives.

    Layers go through the colours forwards and backwards in turn, with their one-qubit phases between the first round
    and the last. A pair's ZZ rotations in two layers then have nothing between them but the change of basis. If that
    is H, they are a ZZ and an XX rotation, which take two CZ gates together. A chain so needs one CZ a link and layer.
    """
    if colours is None:
        colours = _edge_colours({step.qubits for step in steps if isinstance(step, Phase) and len(step.qubits) == 2})
    last = max(colours.values(), default=0)
    backwards = {pair: last - colour for pair, colour in colours.items()}
    ordered: list[Step] = []
    layers = 0
    for stage in stages(steps, lambda step: isinstance(step, Phase)):
        if any(step.qubits in colours for step in stage if isinstance(step, Phase)):
            rounds = backwards if layers % 2 else colours
            # In the first layer one-qubit phases go late, as CX gates on qubits still in |+> can be left out.
            singles = 0.5 if layers else max(0.5, last - 0.5)
            stage = [stage[k] for _, k in sorted((rounds.get(step.qubits, singles), k) for k, step in enumerate(stage))]
            layers += 1
        ordered += stage
    return ordered


def _edge_colours(pairs: set[tuple[int, ...]]) -> dict[tuple[int, ...], int]:
    """Colours from 0 for the pairs, with the two commonest first and last, where gates are saved."""
    graph = Graph({qubit for pair in pairs for qubit in pair}, pairs)
    fewest = rustworkx.graph_bipartite_edge_color if rustworkx.is_bipartite(graph.indexed) else None
    found = (fewest or rustworkx.graph_misra_gries_edge_color)(graph.indexed)
    ranked = [colour for colour, _ in Counter(found[index] for index in range(len(graph.edges))).most_common()]
    order = ranked[:1] + ranked[:0:-1]
    return {pair: order.index(found[index]) for index, pair in enumerate(graph.edges)}


def resynthesize_cx_layers(circuit: StepCircuit) -> StepCircuit:
    """The same unitary, with each layer of CX gates rebuilt from its linear map where that takes fewer gates.

    CX gates on all pairs of ``n`` qubits, for example, become ``n - 1`` along a chain.
    """
    if not any(isinstance(step, Cx) for step in circuit.steps):
        return circuit
    layers = stages(circuit.steps, lambda step: isinstance(step, Cx))
    steps = [step for layer in layers for step in (_eliminated(layer) if isinstance(layer[0], Cx) else layer)]
    return circuit._replace(steps=steps) if len(steps) < len(circuit.steps) else circuit


def _eliminated(gates: list[Step]) -> list[Step]:
    """Greedy Gaussian elimination: each CX removes the most ones from the matrix. If that fails, the given gates."""
    qubits = sorted({qubit for gate in gates for qubit in gate.qubits})
    if len(gates) < max(3, len(qubits)):
        return gates
    matrix, shorter = np.eye(len(qubits), dtype=int), list[Step]()
    for control, target in np.searchsorted(qubits, [gate.qubits for gate in gates]):
        matrix[target] ^= matrix[control]
    while len(shorter) < len(gates):
        if matrix.sum() == matrix.trace():
            return shorter[::-1]
        shared = matrix.astype(float) @ matrix.T
        removed = 2 * (shared - np.diag(shared.diagonal())) - shared.diagonal()
        target, control = np.unravel_index(removed.argmax(), removed.shape)
        if removed[target, control] <= 0:
            break
        matrix[target] ^= matrix[control]
        shorter.append(Cx((qubits[control], qubits[target])))
    return gates
