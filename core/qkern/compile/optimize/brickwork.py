"""Ordering the commuting gates of each layer so that the circuit is shallow and neighbouring layers share gates."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import rustworkx

from qkern.compile.graph import Graph
from qkern.compile.steps import Phase, Step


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
    for stage in _stages(steps):
        if any(step.qubits in colours for step in stage if isinstance(step, Phase)):
            rounds = backwards if layers % 2 else colours
            # In the first layer one-qubit phases go late, as CX gates on qubits still in |+> can be left out.
            singles = 0.5 if layers else max(0.5, last - 0.5)
            stage = [stage[k] for _, k in sorted((rounds.get(step.qubits, singles), k) for k, step in enumerate(stage))]
            layers += 1
        ordered += stage
    return ordered


def _stages(steps: Sequence[Step]) -> list[list[Step]]:
    """Layers of phases on two or more qubits, with the one-qubit phases that they can hold, and what lies between."""
    stages: defaultdict[int, list[Step]] = defaultdict(list)
    reached: defaultdict[int, int] = defaultdict(int)
    for step in steps:
        stage = max([reached[qubit] for qubit in step.qubits])
        stage += stage % 2 != isinstance(step, Phase)
        stages[stage].append(step)
        for qubit in step.qubits:
            reached[qubit] = stage
    return [stage for _, stage in sorted(stages.items())]


def _edge_colours(pairs: set[tuple[int, ...]]) -> dict[tuple[int, ...], int]:
    """Colours from 0 for the pairs, with the two commonest first and last, where gates are saved."""
    graph = Graph({qubit for pair in pairs for qubit in pair}, pairs)
    fewest = rustworkx.graph_bipartite_edge_color if rustworkx.is_bipartite(graph.indexed) else None
    found = (fewest or rustworkx.graph_misra_gries_edge_color)(graph.indexed)
    ranked = [colour for colour, _ in Counter(found[index] for index in range(len(graph.edges))).most_common()]
    order = ranked[:1] + ranked[:0:-1]
    return {pair: order.index(found[index]) for index, pair in enumerate(graph.edges)}
