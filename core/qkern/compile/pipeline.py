"""The compiler's entry points: simplify, route, choose, place and pack."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress, islice
from typing import Literal, NamedTuple

from qkern.backend import Backend, Placed, Target, TooLargeError
from qkern.compile.device import costs_of, coupling_graph, estimated_error
from qkern.compile.graph import Graph
from qkern.compile.optimize.commutation import cancel_gates
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import resynthesize_pairs
from qkern.compile.route.candidates import Mapper, optimized_on_edges
from qkern.compile.route.packing import disjoint_placements, worst_cost
from qkern.compile.route.placement import Interactions, Placement, placements
from qkern.compile.steps import StepCircuit
from qkern.compile.synthesis.decomposition import decompose
from qkern.compile.synthesis.emission import emit, native_gates_of
from qkern.compile.synthesis.lowering import Lowering
from qkern.compile.synthesis.multi_controlled import with_clean_qubits
from qkern.ir import Circuit, Feature, Gate, Template

Packing = Literal["one", "good", "all"]

MAX_GATES = 200_000
"""The most gates, once those with many controls are expanded, that are optimised one by one and routed."""
_MAX_MERGED_ON_SIMULATORS = 25_000
"""Beyond this many gates, unrolling a circuit to merge its middle layers costs a simulator more than it saves."""
_MAX_ALL_TO_ALL = 200
"""A back end with all pairs wired and more qubits than this is taken for a simulator."""
_PLACEMENT_EFFORT = 1500
"""The beam times the number of qubits."""
_WORTH_ROUTING_TOO = 0.9
"""A second form of a program is routed too if it has under this share of the first one's two-qubit gates."""
_WORTH_READING = 1.25
"""A vendor's circuit is optimized_on_edges if it has at most this many times the two-qubit gates of the best one here."""


def compile_circuit(
    circuit: Circuit,
    measured: tuple[int, ...],
    backend: Backend,
    packing: Packing = "one",
    *,
    qubits: frozenset[int] | None = None,
    preserve: bool = False,
) -> tuple[Placed, ...]:
    """Copies of a circuit on disjoint physical qubits, best first, each with the same outcome distribution.

    ``packing`` asks for ``"one"`` copy, for as many as are about as ``"good"`` as the best, or for ``"all"`` that fit
    and are usable. ``qubits`` are the only physical qubits that may be used. A circuit that does not fit raises ``TooLargeError``.
    """
    return _compile(circuit.without_directives(), measured, backend, packing, qubits, zero_only=False)


def compile_overlap(
    template: Template,
    backend: Backend,
    packing: Packing = "one",
    *,
    keep_outcomes: bool = False,
    qubits: frozenset[int] | None = None,
) -> tuple[Placed, ...]:
    """As compile_circuit, for U(x) then U(y)^-1: Feature(k) is slot k of x, Feature(num_slots + k) is slot k of y.

    Only the all-zero probability is kept, unless keep_outcomes.
    """
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    circuit = Circuit(
        template.num_qubits, template.circuit.operations + second.inverse().operations, "overlap"
    ).without_directives()
    if not _is_device(backend.target, circuit) and circuit.gate_counts().total() <= _MAX_MERGED_ON_SIMULATORS:
        circuit = Circuit(circuit.num_qubits, cancel_gates(circuit.gates()), circuit.name)
    return _compile(circuit, tuple(range(circuit.num_qubits)), backend, packing, qubits, zero_only=not keep_outcomes)


class _Choice(NamedTuple):
    """A routed program, and its best place."""

    program: StepCircuit
    interactions: Interactions
    placement: Placement

    def at(self, placement: Placement, target: Target) -> Placed:
        return emit(self.program, dict(zip(self.interactions.graph.dfs_order, placement.nodes, strict=True)), target)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The searches make many small objects, which set off scans of every object of every library that is loaded."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def _compile(
    circuit: Circuit,
    measured: tuple[int, ...],
    backend: Backend,
    packing: Packing,
    qubits: frozenset[int] | None,
    zero_only: bool,
) -> tuple[Placed, ...]:
    target = backend.target
    if target.num_qubits is not None and circuit.num_qubits > target.num_qubits:
        raise TooLargeError(f"the circuit needs {circuit.num_qubits} qubits, but the device has {target.num_qubits}")
    if qubits is not None and circuit.num_qubits > len(qubits):
        raise TooLargeError(f"the circuit needs {circuit.num_qubits} qubits, but only {len(qubits)} are allowed")
    if _is_device(target, circuit) and (program := _logical_program(circuit, measured, zero_only, target)):
        return _on_device(circuit, measured, program, backend, packing, qubits)
    if target.edges is not None:
        raise TooLargeError(f"the circuit expands to over {MAX_GATES:,} gates, too many to route or to run on a device")
    return _side_by_side(circuit, measured, target, packing, qubits)


def _is_device(target: Target, circuit: Circuit) -> bool:
    """Whether wiring or noise makes entangling gates costly, as a gate set with none on three qubits suggests."""
    if target.edges is not None:
        return True
    if target.gates is None or max(circuit.num_qubits, target.num_qubits or 0) > _MAX_ALL_TO_ALL:
        return False
    return target.noisy or not any(label.startswith(("cc", "mc", "cswap")) for label in target.gates)


def _side_by_side(
    circuit: Circuit, measured: tuple[int, ...], target: Target, packing: Packing, qubits: frozenset[int] | None
) -> tuple[Placed, ...]:
    """Copies on a back end that runs any gate anywhere."""
    width = circuit.num_qubits
    native = circuit if target.gates is None else decompose(circuit, target.gates)
    allowed = [*range(target.num_qubits or width)] if qubits is None else sorted(qubits)
    copies = []
    for first in range(0, 1 if packing == "one" else len(allowed) - width + 1, width):
        places = allowed[first : first + width]
        moved = native if places[-1] == width - 1 else Circuit(places[-1] + 1, [native.on(places)])
        copies.append(Placed(moved, tuple(places[qubit] for qubit in measured)))
    return tuple(sorted(copies, key=lambda placed: estimated_error(placed, target)) if target.noisy else copies)


def _lowered(gates: list[Gate], width: int, measured: tuple[int, ...], zero_only: bool) -> StepCircuit | None:
    """The simplified steps on qubits numbered without gaps, or ``None`` if there are too many."""
    lowering = Lowering(width)
    steps = [*islice(lowering.steps(gates), MAX_GATES + 1)]
    if len(steps) > MAX_GATES:
        return None
    return simplified(StepCircuit(steps, tuple(lowering.places[qubit] for qubit in measured), zero_only)).compacted()


def _logical_program(
    circuit: Circuit, measured: tuple[int, ...], zero_only: bool, target: Target
) -> StepCircuit | None:
    """The circuit as it is or with its clean qubits put to use, whichever is shorter; ``None`` if both are too long."""
    if circuit.gate_counts().total() > MAX_GATES:
        return None
    forms, width = [cancel_gates(circuit.gates())], circuit.num_qubits
    # Clean qubits are of use only if the device joins them to the others.
    if (
        len(helped := [*with_clean_qubits(forms[0], width)]) > len(forms[0])
        and coupling_graph(target, width).largest_component >= width
    ):
        forms.append(helped)
    programs = [program for gates in forms if (program := _lowered(gates, width, measured, zero_only))]
    return min(programs, key=lambda program: program.count_unrouted(has_rzz=False), default=None)


def _on_device(
    circuit: Circuit,
    measured: tuple[int, ...],
    program: StepCircuit,
    backend: Backend,
    packing: Packing,
    qubits: frozenset[int] | None,
) -> tuple[Placed, ...]:
    target, has_rzz = backend.target, _has_rzz(backend.target)
    graph = coupling_graph(target, len(program.qubits()), qubits)
    mappers = _mappers(program, graph, target)
    own = [(mapper, routed) for mapper in mappers for routed in mapper.programs(graph)]
    if not own:
        width, room = mappers[0].width, graph.largest_component
        raise TooLargeError(f"the circuit needs {width} qubits, but the device's working edges join at most {room}")
    mapper, shortest = min(own, key=lambda entry: entry[1].count_entangling(has_rzz))
    fewest, candidates = shortest.count_entangling(has_rzz), [routed for _, routed in own]
    if _vendor_may_win(circuit, mappers, fewest, graph, has_rzz):
        offers = [
            placed
            for placed in backend.route(circuit, measured)
            if {*placed.measured, *(q for g in placed.circuit.gates() for q in g.qubits)} <= {*graph.nodes}
        ]
        near = [placed for placed in offers if placed.circuit.count_entangling() <= _WORTH_READING * fewest]
        candidates += [_read_back(placed, shortest.zero_only, has_rzz) for placed in near]
    choice = _choose(candidates, graph, target)
    if packing == "one" or not choice.placement.nodes:
        return (choice.at(choice.placement, target),)
    return _packed(choice, mapper, graph, target, fill=packing == "all")


def _mappers(program: StepCircuit, graph: Graph, target: Target) -> list[Mapper]:
    """Shorter stretches on pairs can hide a layer that is cheaper as a whole, so both forms may be routed."""
    costs, has_rzz = costs_of(target), _has_rzz(target)
    first = Mapper(program, costs, has_rzz)
    if first.is_settled(graph):
        return [first]
    shorter = simplified(resynthesize_pairs(program, has_rzz))
    if shorter.count_entangling(has_rzz) >= _WORTH_ROUTING_TOO * program.count_entangling(has_rzz):
        return [first]
    second = Mapper(shorter.compacted(), costs, has_rzz)
    return [second] if second.fits_directly(graph) and not first.fits_directly(graph) else [first, second]


def _has_rzz(target: Target) -> bool:
    return native_gates_of(target).zz is not None


def _vendor_may_win(circuit: Circuit, mappers: list[Mapper], fewest: int, graph: Graph, has_rzz: bool) -> bool:
    """A transpiler cancels gates and shortens pairs, as was done here, and routing only adds to what is left.

    That bounds its count from below, unless a gate on three or more qubits leaves it a choice of constructions.
    """
    if not fewest or mappers[0].is_settled(graph):
        return False
    if any(len(gate.qubits) > 2 for gate in circuit.gates()):
        return True
    return any(mapper.program.count_unrouted(has_rzz) < fewest for mapper in mappers)


def _read_back(placed: Placed, zero_only: bool, has_rzz: bool) -> StepCircuit:
    """A vendor's circuit as steps, so that it too is simplified, placed and packed."""
    steps = [*Lowering(placed.circuit.num_qubits, rename_swaps=False).steps([*placed.circuit.gates()])]
    return optimized_on_edges(StepCircuit(steps, placed.measured, zero_only), has_rzz)


def _choose(programs: list[StepCircuit], graph: Graph, target: Target) -> _Choice:
    """The least estimated error, of the programs with the fewest two-qubit gates."""
    costs = costs_of(target)
    counts = [program.count_entangling(_has_rzz(target)) for program in programs]
    choices = []
    for program in compress(programs, [count == min(counts) for count in counts]):
        interactions = Interactions.of(program)
        routed = interactions.placement({node: node for node in interactions.graph.nodes}, costs)
        beam = 20 + _PLACEMENT_EFFORT // (1 + len(interactions.graph))
        choices.append(_Choice(program, interactions, min([routed, *placements(interactions, graph, costs, beam)[:1]])))
    if len(choices) == 1:
        return choices[0]
    return min(choices, key=lambda choice: estimated_error(choice.at(choice.placement, target), target))


def _packed(choice: _Choice, mapper: Mapper, graph: Graph, target: Target, fill: bool) -> tuple[Placed, ...]:
    """Copies on disjoint qubits, the least noisy first. With ``fill``, their number counts for more than quality."""
    worst = worst_cost(choice.placement.cost, fill)
    copies = []
    while choice.placement.cost <= worst:
        chosen = disjoint_placements(
            choice.interactions, graph, costs_of(target), choice.placement, worst, fill or worst == 0
        )
        copies += [choice.at(placement, target) for placement in chosen]
        # What is left of the device may hold further copies that are routed another way.
        graph = graph.subgraph(set(graph.nodes).difference(*(placement.nodes for placement in chosen)))
        if len(graph) < mapper.width or not (programs := [*mapper.programs(graph)]):
            break
        choice = _choose(programs, graph, target)
    return tuple(sorted(copies, key=lambda placed: estimated_error(placed, target)))
