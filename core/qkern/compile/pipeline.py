"""The compiler's entry points: simplify, route, choose, place and pack."""

from itertools import islice
from typing import Literal, NamedTuple

from qkern.backend import Backend, Placed, Target, TooLargeError
from qkern.compile.commuting import cancel_gates
from qkern.compile.decomposition import decompose
from qkern.compile.device import costs_of, estimated_error, wiring
from qkern.compile.emission import emit, native_gates_of
from qkern.compile.graph import Graph
from qkern.compile.lowering import Lowering, as_gates
from qkern.compile.mapping import Mapper, tidied
from qkern.compile.packing import disjoint_spots, worst_cost
from qkern.compile.pairs import with_shorter_pairs
from qkern.compile.peephole import simplified
from qkern.compile.placement import Pattern, Spot, spots
from qkern.compile.steps import Program, moved
from qkern.ir import Circuit, Feature, Template

Packing = Literal["one", "good", "all"]

MAX_GATES = 200_000
"""The most gates, once those with many controls are expanded, that are optimised one by one and routed."""
_MAX_MERGED_ON_SIMULATORS = 25_000
_MAX_ALL_TO_ALL = 200
_PLACEMENT_EFFORT = 1500
"""The beam times the number of qubits."""
_GATE_SLACK = 1.05
_WORTH_ROUTING_TOO = 0.9


def compile_circuit(
    circuit: Circuit, measured: tuple[int, ...], backend: Backend, packing: Packing = "one"
) -> tuple[Placed, ...]:
    """Copies of a circuit on disjoint physical qubits, best first, each with the same outcome distribution.

    ``packing`` asks for ``"one"`` copy, for as many as are about as ``"good"`` as the best, or for ``"all"`` that fit
    and are usable. A circuit that does not fit raises ``TooLargeError``.
    """
    return _compile(circuit, measured, backend, packing, zero_only=False)


def compile_overlap(
    template: Template, backend: Backend, packing: Packing = "one", *, keep_outcomes: bool = False
) -> tuple[Placed, ...]:
    """As compile_circuit, for U(x) then U(y)^-1: Feature(k) is slot k of x, Feature(num_slots + k) is slot k of y.

    Only the all-zero probability is kept, unless keep_outcomes.
    """
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    circuit = Circuit(template.num_qubits, template.circuit.operations + second.inverse().operations, "overlap")
    if not _is_device(backend.target, circuit) and circuit.gate_counts().total() <= _MAX_MERGED_ON_SIMULATORS:
        circuit = Circuit(circuit.num_qubits, cancel_gates(circuit.gates()), circuit.name)
    return _compile(circuit, tuple(range(circuit.num_qubits)), backend, packing, zero_only=not keep_outcomes)


class _Choice(NamedTuple):
    """A routed program, and its best place."""

    program: Program
    pattern: Pattern
    spot: Spot

    def at(self, spot: Spot, target: Target) -> Placed:
        return emit(self.program, dict(zip(self.pattern.graph.walk, spot.nodes, strict=True)), target)


def _compile(
    circuit: Circuit, measured: tuple[int, ...], backend: Backend, packing: Packing, zero_only: bool
) -> tuple[Placed, ...]:
    target = backend.target
    if target.num_qubits is not None and circuit.num_qubits > target.num_qubits:
        raise TooLargeError(f"the circuit needs {circuit.num_qubits} qubits, but the device has {target.num_qubits}")
    if _is_device(target, circuit) and (program := _lowered(circuit, measured, zero_only)):
        return _on_device(program, backend, packing)
    if target.edges is not None:
        raise TooLargeError(f"the circuit expands to over {MAX_GATES:,} gates, too many to route or to run on a device")
    return _side_by_side(circuit, measured, target, packing)


def _is_device(target: Target, circuit: Circuit) -> bool:
    """Whether wiring or noise makes entangling gates costly, as a gate set with none on three qubits suggests."""
    if target.edges is not None:
        return True
    if target.gates is None or max(circuit.num_qubits, target.num_qubits or 0) > _MAX_ALL_TO_ALL:
        return False
    return target.noisy or not any(label.startswith(("cc", "mc", "cswap")) for label in target.gates)


def _side_by_side(circuit: Circuit, measured: tuple[int, ...], target: Target, packing: Packing) -> tuple[Placed, ...]:
    """Copies on a back end that runs any gate anywhere."""
    width = circuit.num_qubits
    native = circuit if target.gates is None else decompose(circuit, target.gates)
    copies = [Placed(native, measured)]
    for first in range(width, 0 if packing == "one" else (target.num_qubits or 0) - width + 1, width):
        shifted = Circuit(first + width, [native.on(range(first, first + width))])
        copies.append(Placed(shifted, tuple(first + qubit for qubit in measured)))
    return tuple(sorted(copies, key=lambda placed: estimated_error(placed, target)) if target.noisy else copies)


def _lowered(circuit: Circuit, measured: tuple[int, ...], zero_only: bool) -> Program | None:
    """The simplified steps on qubits numbered without gaps, or ``None`` if there are too many."""
    if circuit.gate_counts().total() > MAX_GATES:
        return None
    lowering = Lowering(circuit.num_qubits)
    steps = [*islice(lowering.steps(cancel_gates(circuit.gates())), MAX_GATES + 1)]
    if len(steps) > MAX_GATES:
        return None
    return _compacted(simplified(Program(steps, tuple(lowering.places[qubit] for qubit in measured), zero_only)))


def _compacted(program: Program) -> Program:
    names = {qubit: number for number, qubit in enumerate(program.qubits())}
    if all(qubit == number for qubit, number in names.items()):
        return program
    steps = [moved(step, names) for step in program.steps]
    return Program(steps, tuple(names[qubit] for qubit in program.measured), program.zero_only)


def _on_device(program: Program, backend: Backend, packing: Packing) -> tuple[Placed, ...]:
    target, width = backend.target, len(program.qubits())
    graph, costs, has_rzz = wiring(target, width), costs_of(target), _has_rzz(target)
    mappers = [Mapper(program, costs, has_rzz)]
    settled = mappers[0].is_settled(graph)
    if not settled:
        # Shorter stretches on pairs can hide a layer that is cheaper as a whole, so both forms are routed.
        shorter = simplified(with_shorter_pairs(program, has_rzz))
        if shorter.count_entangling(has_rzz) < _WORTH_ROUTING_TOO * program.count_entangling(has_rzz):
            program = _compacted(shorter)
            mappers.append(Mapper(program, costs, has_rzz))
    own = [routed for mapper in mappers for routed in mapper.programs(graph)]
    if not own:
        room = max(map(len, graph.components), default=0)
        raise TooLargeError(f"the circuit needs {width} qubits, but the device's working edges join at most {room}")
    choice = _choose(own, [] if settled else _vendor_programs(program, backend), graph, target)
    if packing == "one" or not choice.spot.nodes:
        return (choice.at(choice.spot, target),)
    worst = worst_cost(choice.spot.cost, fill=packing == "all")
    copies = []
    while choice.spot.cost <= worst:
        chosen = disjoint_spots(choice.pattern, graph, costs, choice.spot, worst, fill=packing == "all" or worst == 0)
        copies += [choice.at(spot, target) for spot in chosen]
        # What is left of the device may hold further copies that are routed another way.
        graph = graph.subgraph(set(graph.nodes).difference(*(spot.nodes for spot in chosen)))
        if len(graph) < width or not (own := [*mappers[-1].programs(graph)]):
            break
        choice = _choose(own, [], graph, target)
    return tuple(sorted(copies, key=lambda placed: estimated_error(placed, target)))


def _has_rzz(target: Target) -> bool:
    return native_gates_of(target).zz is not None


def _vendor_programs(program: Program, backend: Backend) -> list[Program]:
    """What the vendor's transpiler makes of it, read back so that it too is simplified, placed and packed."""
    if not program.count_entangling(has_rzz=False):
        return []
    found = []
    for placed in backend.route(Circuit(len(program.qubits()), as_gates(program.steps)), program.measured):
        steps = [*Lowering(placed.circuit.num_qubits, rename_swaps=False).steps([*placed.circuit.gates()])]
        found.append(tidied(Program(steps, placed.measured, program.zero_only), _has_rzz(backend.target)))
    return found


def _choose(own: list[Program], vendors: list[Program], graph: Graph, target: Target) -> _Choice:
    """The least estimated error, of the programs with nearly the fewest two-qubit gates and no more than a vendor's."""
    costs = costs_of(target)
    counts = [program.count_entangling(_has_rzz(target)) for program in own + vendors]
    most = min([_GATE_SLACK * min(counts), *counts[len(own) :]])
    choices = []
    for count, program in sorted(zip(counts, own + vendors, strict=True), key=lambda entry: entry[0]):
        if count <= most:
            pattern = Pattern.of(program)
            routed = pattern.spot({node: node for node in pattern.graph.nodes}, costs)
            beam = 20 + _PLACEMENT_EFFORT // (1 + len(pattern.graph))
            choices.append(_Choice(program, pattern, min([routed, *spots(pattern, graph, costs, beam)[:1]])))
    if len(choices) == 1:
        return choices[0]
    return min(choices, key=lambda choice: estimated_error(choice.at(choice.spot, target), target))
