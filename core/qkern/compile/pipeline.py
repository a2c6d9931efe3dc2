"""The compiler's entry points: simplify, route, choose, place and pack."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Literal, NamedTuple

from qkern.backend import Backend, Placed, Target, TooLargeError
from qkern.compile.commuting import cancel_gates
from qkern.compile.decomposition import decompose
from qkern.compile.device import costs_of, estimated_error, wiring
from qkern.compile.emission import emit, entangling_gates, native_gates_of
from qkern.compile.graph import Graph
from qkern.compile.lowering import Lowering, as_gates
from qkern.compile.mapping import Mapper, tidied
from qkern.compile.packing import disjoint_spots
from qkern.compile.peephole import simplified
from qkern.compile.placement import Pattern, Spot, spots
from qkern.compile.steps import Program, moved
from qkern.ir import Circuit, Feature, Gate, Template

Packing = Literal["one", "good", "all"]

MAX_GATES = 200_000
"""The most gates, once those with many controls are expanded, that are optimised one by one and routed."""
_MAX_ALL_TO_ALL = 200
_BEAM = 150
_GATE_SLACK = 1.05
# A further region may cost this much, given the best one's cost. The chance of a faultless shot is exp(-cost).
_WORST_COST = {"good": lambda best: best + min(best, math.log(1.25)), "all": lambda best: best + math.log(4)}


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
    gates = cancel_gates(circuit.gates()) if circuit.gate_counts().total() <= MAX_GATES else None
    program = _lowered(gates, circuit.num_qubits, measured, zero_only) if _is_device(target, circuit) else None
    if program is not None:
        return _on_device(program, backend, packing)
    if target.edges is not None:
        raise TooLargeError(
            f"the circuit has over {MAX_GATES:,} gates, which is too many to route or to run on a device"
        )
    return _side_by_side(circuit if gates is None else Circuit(circuit.num_qubits, gates), measured, target, packing)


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


def _lowered(gates: Sequence[Gate] | None, width: int, measured: tuple[int, ...], zero_only: bool) -> Program | None:
    """The simplified steps on qubits numbered without gaps, or ``None`` if there are too many."""
    lowering = Lowering(width)
    steps = [*islice(lowering.steps(gates or ()), MAX_GATES + 1)]
    if gates is None or len(steps) > MAX_GATES:
        return None
    program = simplified(Program(steps, tuple(lowering.places[qubit] for qubit in measured), zero_only))
    names = {qubit: number for number, qubit in enumerate(program.qubits())}
    if len(names) == width:
        return program
    return Program(
        [moved(step, names) for step in program.steps], tuple(map(names.__getitem__, program.measured)), zero_only
    )


def _on_device(program: Program, backend: Backend, packing: Packing) -> tuple[Placed, ...]:
    target, width = backend.target, len(program.qubits())
    graph, costs = wiring(target, width), costs_of(target)
    mapper = Mapper(program, costs, native_gates_of(target).zz is not None)
    own = [*mapper.programs(graph)]
    if not own:
        room = len(graph.components[0]) if graph.nodes else 0
        raise TooLargeError(f"the circuit needs {width} qubits, but the device's working edges join at most {room}")
    choice = _choose(own, [] if mapper.is_settled(graph) else _vendor_programs(program, backend), graph, target)
    if packing == "one":
        return (choice.at(choice.spot, target),)
    worst = _WORST_COST[packing](choice.spot.cost) + 1e-9
    copies = []
    while choice.spot.cost <= worst:
        chosen = disjoint_spots(
            choice.pattern, graph, costs, choice.spot, worst, fill=packing == "all" or not choice.spot.cost
        )
        copies += [choice.at(spot, target) for spot in chosen]
        graph = graph.subgraph(set(graph.nodes).difference(*(spot.nodes for spot in chosen)))
        if len(graph) < width or not (own := [*mapper.programs(graph)]):
            break
        choice = _choose(own, [], graph, target)
    return tuple(sorted(copies, key=lambda placed: estimated_error(placed, target)))


def _vendor_programs(program: Program, backend: Backend) -> list[Program]:
    """What the vendor's transpiler makes of it, read back so that it too is simplified, placed and packed."""
    found = []
    for placed in backend.route(Circuit(len(program.qubits()), as_gates(program.steps)), program.measured):
        lowering = Lowering(placed.circuit.num_qubits, rename_swaps=False)
        steps = [*lowering.steps([*placed.circuit.gates()])]
        found.append(tidied(Program(steps, placed.measured, program.zero_only)))
    return found


def _choose(own: list[Program], vendors: list[Program], graph: Graph, target: Target) -> _Choice:
    """The least estimated error, of the programs with nearly the fewest two-qubit gates and no more than a vendor's."""
    native, costs = native_gates_of(target), costs_of(target)
    counts = [sum(entangling_gates(step, native) for step in program.steps) for program in own + vendors]
    most = min([_GATE_SLACK * min(counts), *counts[len(own) :]])
    choices = []
    for count, program in sorted(zip(counts, own + vendors, strict=True), key=lambda entry: entry[0]):
        if count <= most:
            pattern = Pattern.of(program)
            routed = pattern.spot({node: node for node in pattern.graph.nodes}, costs)
            choices.append(_Choice(program, pattern, min([routed, *spots(pattern, graph, costs, _BEAM)[:1]])))
    if len(choices) == 1:
        return choices[0]
    return min(choices, key=lambda choice: estimated_error(choice.at(choice.spot, target), target))
