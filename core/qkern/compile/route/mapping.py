"""From a simplified circuit to copies on a device: route it in several ways, then choose, place and pack."""

from qkern.backend import Backend, Placed, Target, TooLargeError
from qkern.compile.device import costs_of
from qkern.compile.graph import Graph
from qkern.compile.optimize.layers import resynthesize_cx_layers
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import optimized_on_edges, resynthesize_pairs
from qkern.compile.route.candidates import Mapper
from qkern.compile.route.selection import choose, least_error, lower_error_path, packed
from qkern.compile.steps import Opaque, StepCircuit
from qkern.compile.synthesis.emission import has_rzz_gate
from qkern.compile.synthesis.lowering import Lowering
from qkern.ir import Circuit

_WORTH_ROUTING = 0.9
"""A circuit is routed with its runs on pairs resynthesised if that leaves under this share of its two-qubit gates."""
_WORTH_READING = 1.25
"""A vendor's circuit is a candidate if it has at most this many times the two-qubit gates of the best one here."""


def on_device(
    circuit: Circuit, measured: tuple[int, ...], logical: StepCircuit, backend: Backend, packing: str, graph: Graph
) -> tuple[Placed, ...]:
    """Copies of ``logical``, best first. A vendor's transpiler is given the ``circuit`` that it was made from."""
    target, has_rzz = backend.target, has_rzz_gate(backend.target)
    mappers = _mappers(logical, graph, target)
    own = [(mapper, routed) for mapper in mappers for routed in mapper.candidates(graph)]
    if not own:
        width, most = mappers[0].width, graph.largest_component
        raise TooLargeError(f"the circuit needs {width} qubits, but the usable edges of the device join at most {most}")
    mapper, shortest = min(own, key=lambda entry: entry[1].count_entangling(has_rzz))
    fewest, candidates = shortest.count_entangling(has_rzz), [routed for _, routed in own]
    if _vendor_may_win(circuit, mappers, fewest, graph, has_rzz):
        offers = backend.route(circuit, measured)
        near = [placed for placed in offers if placed.circuit.count_entangling() <= _WORTH_READING * fewest]
        read = [_read_back(placed, logical.zero_only, has_rzz) for placed in near]
        candidates += [routed for routed in read if graph.holds(routed.qubits(), ())]
    choice = choose(candidates, graph, target)
    if not mapper.fits_directly(graph) and (path := lower_error_path(choice, graph, target)):
        choice = least_error([choice, choose(mapper.candidates(path), graph, target)], target)
    if packing == "one" or not choice.placement.nodes:
        return (choice.placed,)
    return packed(choice, mapper, graph, target, fill=packing == "all")


def _mappers(logical: StepCircuit, graph: Graph, target: Target) -> list[Mapper]:
    """The circuit resynthesised, or as it is, or both: resynthesis can break up a layer."""
    costs, has_rzz = costs_of(target), has_rzz_gate(target)
    first, shorter = Mapper(logical, costs, has_rzz), resynthesize_cx_layers(logical)
    if not (first.needs_no_search(graph) or first.fits_directly(graph)):
        shorter = resynthesize_pairs(shorter, has_rzz)
    if shorter is logical or shorter.count_entangling(has_rzz) >= (count := logical.count_entangling(has_rzz)):
        return [first]
    if (shorter := simplified(shorter)).count_entangling(has_rzz) >= _WORTH_ROUTING * count:
        return [first]
    second = Mapper(shorter.compacted(), costs, has_rzz)
    return [first, second] if first.has_layers and not second.fits_directly(graph) else [second]


def _vendor_may_win(circuit: Circuit, mappers: list[Mapper], fewest: int, graph: Graph, has_rzz: bool) -> bool:
    """Whether a vendor's transpiler could reach fewer two-qubit gates, and may be asked.

    It needs at least the gates of the simplified circuit before routing, unless a gate on three or more qubits leaves
    it a choice of constructions. It is not given a circuit with opaque steps, since it might optimise across them.
    """
    if not fewest or mappers[0].needs_no_search(graph) or any(isinstance(s, Opaque) for s in mappers[0].logical.steps):
        return False
    if any(len(gate.qubits) > 2 for gate in circuit.gates()):
        return True
    return any(
        mapper.logical.count_unrouted(has_rzz) + (not mapper.fits_directly(graph)) < fewest for mapper in mappers
    )


def _read_back(placed: Placed, zero_only: bool, has_rzz: bool) -> StepCircuit:
    """A vendor's circuit as steps, so that it too is simplified, placed and packed."""
    steps = [*Lowering(placed.circuit.num_qubits, rename_swaps=False).steps([*placed.circuit.gates()])]
    return optimized_on_edges(StepCircuit(steps, placed.measured, zero_only), has_rzz)
