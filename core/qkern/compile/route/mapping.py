"""From a simplified circuit to copies on a device: route it in several ways, then choose, place and pack."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from qkern.backend import Backend, Placed, Target, TooLargeError
from qkern.compile.device import Usage, costs_of, fault_rate
from qkern.compile.graph import Graph
from qkern.compile.optimize.layers import resynthesize_cx_layers
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import optimized_on_edges, resynthesize_pairs
from qkern.compile.route.candidates import Mapper
from qkern.compile.route.packing import HOPELESS, disjoint_placements, worst_cost
from qkern.compile.route.placement import Placement, placements
from qkern.compile.steps import Opaque, StepCircuit, entangling_gates
from qkern.compile.synthesis.emission import emit, has_rzz_gate
from qkern.compile.synthesis.lowering import Lowering
from qkern.compile.timing import finish_times
from qkern.ir import Circuit

_WORTH_ROUTING = 0.9
"""A circuit is routed in its resynthesised form if that has under this share of its two-qubit gates."""
_PLACEMENT_EFFORT = 1500
"""The beam times the number of qubits."""
_PATH_OVERHEAD = 1.3
"""A route on a path takes more gates than one on branches or cycles, so the path must be this many times less noisy."""


class _Choice(NamedTuple):
    """A routed circuit, its native form, how that uses its qubits, and the best placement for it."""

    routed: StepCircuit
    native: Placed
    usage: Usage
    placement: Placement

    @property
    def score(self) -> float:
        """The estimate leaves out crosstalk and drift, so 2% more two-qubit gates must lower the fault rate by 1%."""
        return self.placement.cost * math.sqrt(1 + self.usage.pairs.total())

    def at(self, placement: Placement, target: Target) -> Placed:
        places = dict(zip(self.usage.qubits, placement.nodes, strict=True))
        return self.native if placement.nodes == self.usage.qubits else emit(self.routed.on(places), target)


def on_device(
    circuit: Circuit, measured: tuple[int, ...], logical: StepCircuit, backend: Backend, packing: str, graph: Graph
) -> tuple[Placed, ...]:
    """Copies of ``logical``, best first. The back end's own router is given the ``circuit`` that it was made from."""
    target = backend.target
    mapper = _mapper(logical, graph, target)
    if not (candidates := mapper.candidates(graph)):
        width, most = mapper.width, graph.largest_component
        raise TooLargeError(f"the circuit needs {width} qubits, but the usable edges of the device join at most {most}")
    if not any(isinstance(step, Opaque) for step in logical.steps):  # another router might optimise across those
        offers = (_read_back(placed, logical.zero_only, target) for placed in backend.route(circuit, measured))
        candidates += [routed for routed in offers if graph.holds(routed.qubits(), ())]
    choice = _choose(candidates, graph, target)
    if not mapper.direct_layouts(graph) and (path := _lower_error_path(choice, graph, target)):
        choice = min(choice, _choose(mapper.candidates(path), graph, target), key=lambda each: each.score)
    if packing == "one" or not choice.placement.nodes:
        return (choice.at(choice.placement, target),)
    copies = _packed(choice, mapper, graph, target, fill=packing == "all")
    return tuple(sorted(copies, key=lambda placed: fault_rate(placed, target)))


def _mapper(logical: StepCircuit, graph: Graph, target: Target) -> Mapper:
    """The circuit is resynthesised before routing only if that gains much, as it can break up a layer."""
    costs, has_rzz = costs_of(target), has_rzz_gate(target)
    mapper = Mapper(logical, costs, has_rzz)
    shorter = resynthesize_cx_layers(logical)
    if not mapper.is_all_pairs and not mapper.direct_layouts(graph):
        shorter = resynthesize_pairs(shorter, has_rzz)
    count = logical.count_entangling(has_rzz)
    shorter = simplified(shorter) if shorter.count_entangling(has_rzz) < count else logical
    is_worthwhile = shorter.count_entangling(has_rzz) < _WORTH_ROUTING * count
    return Mapper(shorter.compacted(), costs, has_rzz) if is_worthwhile else mapper


def _read_back(placed: Placed, zero_only: bool, target: Target) -> StepCircuit:
    """Another router's circuit as steps, so that it too is simplified, placed and packed."""
    steps = [*Lowering(placed.circuit.num_qubits, rename_swaps=False).steps([*placed.circuit.gates()])]
    return optimized_on_edges(StepCircuit(steps, placed.measured, zero_only), has_rzz_gate(target))


def _choose(candidates: Sequence[StepCircuit], graph: Graph, target: Target) -> _Choice:
    """The least estimated error. Where the calibration does not decide, the fewest two-qubit gates, then layers."""
    sizes = [_count_and_depth(routed, has_rzz_gate(target)) for routed in candidates]
    choices = [
        _best_placed(routed, graph, target)
        for (count, depth), routed in sorted(zip(sizes, candidates, strict=True), key=lambda entry: entry[0])
        if not any(fewer < count and shallower <= depth for fewer, shallower in sizes)
    ]
    return min(choices, key=lambda choice: choice.score)


def _count_and_depth(routed: StepCircuit, has_rzz: bool) -> tuple[tuple[int, int], float]:
    """At equal counts, fewer native ZZ rotations rank first, as they can be twirled only in part."""
    steps = routed.entangling_steps()
    counts = [entangling_gates(step, has_rzz) for step in steps]
    depth = max(finish_times([step.qubits for step in steps], counts), default=0)
    return (sum(counts), routed.count_entangling(has_rzz=False)), depth


def _best_placed(routed: StepCircuit, graph: Graph, target: Target) -> _Choice:
    """The routed circuit in its place of least error. Places are ranked by its gates and idle times where it is now."""
    placed, costs = emit(routed, target), costs_of(target)
    usage = Usage.of(placed, target, also=routed.qubits())
    here = Placement(usage.cost(usage.qubits, costs), usage.qubits)
    best = min([here, *placements(usage, graph, costs, 20 + _PLACEMENT_EFFORT // (1 + len(usage.qubits)))])
    return _Choice(routed, placed, usage, best)


def _lower_error_path(choice: _Choice, graph: Graph, target: Target) -> Graph | None:
    """A path whose error is so much lower than the chosen place's that it may make up for a longer route."""
    usage, costs = choice.usage, costs_of(target)
    if usage.graph.is_chains or not 0 < choice.placement.cost < HOPELESS:
        return None
    links = [*pairwise(range(len(usage.qubits)))]
    uses = math.ceil(_PATH_OVERHEAD * usage.pairs.total() / len(links))
    found = placements(Usage(Counter(dict.fromkeys(links, uses)), Counter(), range(len(links) + 1)), graph, costs, 20)
    here = Usage(usage.pairs, Counter(), usage.measured, dict.fromkeys(usage.qubits, 0.0))
    if not found or found[0].cost >= here.cost(choice.placement.nodes, costs):
        return None
    return Graph(found[0].nodes, pairwise(found[0].nodes))


def _packed(choice: _Choice, mapper: Mapper, graph: Graph, target: Target, fill: bool) -> Iterator[Placed]:
    """Copies on disjoint qubits. With ``fill``, their number counts for more than their quality."""
    worst = worst_cost(choice.placement.cost, fill)
    while choice.placement.cost <= worst:
        chosen = disjoint_placements(choice.usage, graph, costs_of(target), choice.placement, worst, fill or worst == 0)
        yield from (choice.at(placement, target) for placement in chosen)
        # What is left of the device may hold further copies that are routed another way.
        graph = graph.subgraph(set(graph.nodes).difference(*(placement.nodes for placement in chosen)))
        if len(graph) < mapper.width or not (candidates := mapper.candidates(graph)):
            break
        choice = _choose(candidates, graph, target)
