"""Chains of qubits that fill much of a device: on a long path, or on a path and the nodes beside it."""

import statistics
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, pairwise

from qkern.compile.device import Costs
from qkern.compile.graph import Graph
from qkern.compile.optimize.layers import brickwork
from qkern.compile.steps import Cx, Phase, Step, StepCircuit, is_entangling, moved

Path = tuple[int, ...]

_BEAM = 400
_KEPT = 50
_TAIL = 12
"""A path may enter a dead end only within this many nodes of its full length."""
_GATES_PER_EDGE = 3
_NOISE_WEIGHTS = 2.0, 0.3, 0.0
"""The weight of noise against the number of nodes that a path leaves reachable. Each is tried until a path is found."""


@lru_cache(maxsize=16)
def long_paths(graph: Graph, length: int, costs: Costs) -> list[Path]:
    """Low-error paths of ``length`` nodes, or if none is found, the longest ones that are."""
    steps = {
        (a, b): _GATES_PER_EDGE * costs.pair[a, b] + costs.readout[b] for a in graph.nodes for b in graph.neighbours[a]
    }
    typical = statistics.median(steps.values()) if steps else 0.0
    found: list[Path] = []
    for weight in _NOISE_WEIGHTS if typical else [0.0]:
        found += _searched(graph, length, {step: weight * cost / (typical or 1) for step, cost in steps.items()})
        if whole := [path for path in found if len(path) == length]:
            return whole
    return found


def _searched(graph: Graph, length: int, penalties: dict[tuple[int, int], float]) -> list[Path]:
    """A beam search that scores a path by the nodes that it leaves reachable, minus the penalties of its edges."""
    masks = {node: sum(1 << other for other in others) for node, others in graph.neighbours.items()}
    everywhere = sum(1 << node for node in graph.nodes)
    paths: dict[tuple[int, int], tuple[float, Path]] = {(everywhere ^ 1 << n, n): (0.0, (n,)) for n in graph.nodes}
    for size in range(2, length + 1):
        longer: dict[tuple[int, int], tuple[float, Path]] = {}
        for (free, end), (penalty, path) in paths.items():
            for node in graph.neighbours[end]:
                if free >> node & 1:
                    rest = free & ~(1 << node)
                    # Drop the dead ends that this step makes, unless the path is nearly whole and may end in one.
                    stack = [other for other in graph.neighbours[end] if rest >> other & 1]
                    while stack and size < length - _TAIL:
                        other = stack.pop()
                        if rest >> other & 1 and (masks[other] & (rest | 1 << node)).bit_count() < 2:
                            rest &= ~(1 << other)
                            stack += graph.neighbours[other]
                    if masks[node] & rest or size == length:
                        longer.setdefault((rest, node), (penalty + penalties[end, node], (*path, node)))
        if not longer:
            break
        paths = dict(sorted(longer.items(), key=lambda entry: entry[1][0] - entry[0][0].bit_count())[:_BEAM])
    return [path for _, path in islice(paths.values(), _KEPT)]


def on_caterpillar(logical: StepCircuit, chain: list[int], graph: Graph, costs: Costs) -> Iterator[StepCircuit]:
    """Layers of phases on a chain, at a depth that does not grow with it, where no path of the device is that long.

    Some nodes of a path get a leg, a neighbour off the path, and the two hold two qubits in turn. In each layer the
    qubit on the path meets its other partner, the two qubits meet and swap, and the second meets its other partner.
    """
    options = [
        (path, _legs(path, len(chain) - len(path), graph, costs)) for path in long_paths(graph, len(chain), costs)
    ]
    options = [(path, legs) for path, legs in options if len(path) + len(legs) == len(chain)]
    if not options:
        return
    path, legs = min(options, key=lambda option: _cost(option[0], option[1], costs))
    places: dict[int, int] = {}
    for index, node in enumerate(path):
        own = [node, legs[node]] if node in legs else [node]
        places.update(zip(chain[len(places) :], own[:: 1 if index % 2 else -1], strict=False))
    position = {node: index for index, node in enumerate(path)} | {leg: path.index(node) for node, leg in legs.items()}
    colours: dict[tuple[int, ...], int] = {}
    for pair in pairwise(chain):
        first, second = (position[places[qubit]] for qubit in pair)
        colours[tuple(sorted(pair))] = 1 if first == second else 2 * (first % 2)
    steps: list[Step] = []
    for step in brickwork(logical.steps, colours):
        placed = moved(step, places)
        if isinstance(placed, Phase) and colours.get(step.qubits) == 1:
            leg, node = sorted(placed.qubits, key=legs.__contains__)
            steps += [Cx((node, leg)), Phase((leg,), placed.angle), Cx((leg, node)), Cx((node, leg))]
            a, b = step.qubits
            places[a], places[b] = places[b], places[a]
        elif not is_entangling(step) or graph.holds((), [placed.qubits]):
            steps.append(placed)
        else:
            return
    yield StepCircuit(steps, tuple(places[qubit] for qubit in logical.measured), logical.zero_only)


def _legs(path: Path, count: int, graph: Graph, costs: Costs) -> dict[int, int]:
    """Up to ``count`` nodes of a path, each with a low-error neighbour of its own that is off the path."""
    beside = [(node, other) for node in path for other in set(graph.neighbours[node]).difference(path)]
    legs: dict[int, int] = {}
    for node, other in sorted(beside, key=lambda edge: (costs.pair[edge], edge)):
        if len(legs) < count and node not in legs and other not in legs.values():
            legs[node] = other
    return legs


def _cost(path: Path, legs: dict[int, int], costs: Costs) -> tuple[float, int]:
    """A leg takes about twice the gates of a link of the path."""
    edges = [*pairwise(path), *legs.items(), *legs.items()]
    readout = sum(costs.readout[node] for node in (*path, *legs.values()))
    return readout + _GATES_PER_EDGE * sum(costs.pair[edge] for edge in edges), len(legs)
