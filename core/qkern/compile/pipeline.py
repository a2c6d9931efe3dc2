"""The compiler's entry points: simplify, route, choose, place and pack."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from qkern.backend import Backend, PermanentError, Placed, QueuedDevice, Simulator, Target, TooLargeError
from qkern.compile.device import coupling_graph, fault_rate
from qkern.compile.dynamic import with_deferred_outcome, with_native_outcome
from qkern.compile.optimize.commutation import cancel_gates
from qkern.compile.optimize.peephole import simplified
from qkern.compile.optimize.two_qubit_runs import optimized_on_edges
from qkern.compile.steps import Opaque, StepCircuit
from qkern.compile.synthesis.decomposition import decompose
from qkern.compile.synthesis.emission import emit, gate_labels, has_rzz_gate
from qkern.compile.synthesis.lowering import NEVER_PARITIES, Lowering, fenced, unrolled
from qkern.compile.synthesis.multi_controlled import with_clean_qubits
from qkern.ir import Circuit, Feature, Gate, Template

Packing = Literal["one", "good", "all"]

MAX_GATES = 200_000
"""The most gates, once those with many controls are expanded, that are optimised one by one and routed."""
_MAX_MERGED_ON_SIMULATORS = 25_000
"""Beyond this many gates, unrolling a circuit to merge its middle layers costs a simulator more than it saves."""
_MAX_ALL_TO_ALL = 200
"""A back end with all pairs wired and more qubits than this is taken for a simulator."""
_CONTROLS_FOR_ANCILLA = 4
_ANCILLA_PENALTY = 1.3
"""A circuit takes one more of the device's qubits if it has this many times the two-qubit gates without it."""
_WIDE_LABELS = ("cc", "mc", "cswap", "cecr", "crxx", "cryy", "crzz")
"""How the labels of gates on three or more qubits begin."""


def compile_circuit(
    circuit: Circuit,
    measured: tuple[int, ...],
    backend: Backend,
    packing: Packing = "one",
    *,
    qubits: frozenset[int] | None = None,
    preserve: bool | Literal["unitary"] = False,
) -> tuple[Placed, ...]:
    """Copies of a circuit on disjoint physical qubits, best first, each with the same outcome distribution.

    Nothing is optimised across a barrier, a delay or the boundary of an oracle. A circuit that does not fit raises
    ``TooLargeError``.

    Args:
        circuit: It starts from all zeros. A dynamic one is deferred unless the target lists all that it needs. One
            with ``pins`` stays on those qubits, unless the target has neither wiring nor noise.
        measured: For each bit of the outcome, the qubit that is read at the end, or ``~b`` for classical bit ``b``.
        backend: Its target gives the gates, the wiring and the calibration.
        packing: ``"one"`` copy, as many as are about as ``"good"`` as the best, or ``"all"`` that fit and are usable.
        qubits: The only physical qubits that may be used.
        preserve: With ``True``, every entangling gate is translated, routed and run. With ``"unitary"``, gates may be
            merged, cancelled and resynthesised. With ``False``, they may also be dropped where the initial zeros or
            the measurement make them needless.
    """
    _check_delays(circuit, backend)
    missing = circuit.is_dynamic and circuit.dynamic_operations - (backend.target.gates or frozenset())
    if missing:
        circuit, measured = with_deferred_outcome(circuit, measured)
    elif circuit.is_dynamic:
        (circuit, measured), packing = with_native_outcome(circuit, measured, _narrow_labels(backend.target)), "one"
    try:
        if circuit.pins and (backend.target.noisy or backend.target.edges is not None):
            return (_pinned(circuit, measured, backend.target, qubits, optimize=preserve == "unitary"),)
        return _compile(circuit, measured, backend, packing, qubits, preserve=preserve, zero_only=False)
    except (TooLargeError, PermanentError) as error:
        if not missing:
            raise
        reason = f"the back end has no native {' or '.join(sorted(missing))}, so it needs further qubits"
        raise type(error)(f"{reason}, and then {error}") from None


def compile_overlap(
    template: Template,
    backend: Backend,
    packing: Packing = "one",
    *,
    keep_outcomes: bool = False,
    qubits: frozenset[int] | None = None,
) -> tuple[Placed, ...]:
    """As ``compile_circuit``, for the circuit of a kernel entry: ``U(x)``, then the inverse of ``U(y)``.

    ``Feature(k)`` is slot ``k`` of ``x``, and ``Feature(num_slots + k)`` is slot ``k`` of ``y``. Only the probability
    of all zeros is kept, unless ``keep_outcomes``.
    """
    _check_delays(template.circuit, backend)
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    circuit = Circuit(template.num_qubits, template.circuit.operations + second.inverse().operations, "overlap")
    is_simulator = not backend.target.noise_by_gate and not _is_device(backend.target, circuit)
    measured = tuple(range(circuit.num_qubits))
    if is_simulator:
        circuit = _cancelled(circuit, measured)
    return _compile(circuit, measured, backend, packing, qubits, preserve=False, zero_only=not keep_outcomes)


def _check_delays(circuit: Circuit, backend: Backend) -> None:
    """Refuse a delay that cannot be sent, unless the back end is a simulator in which waiting changes nothing."""
    target = backend.target
    if "delay" not in circuit.gate_counts() or "delay" in (target.gates or ()):
        return
    decays = isinstance(backend, QueuedDevice) or any(q.t1 or q.t2 for q in target.qubit_calibration.values())
    if target.paid or (decays and target.noisy and not target.noise_by_gate):
        raise PermanentError(
            f"the circuit has a delay, which {backend.name or type(backend).__name__} cannot run; "
            "remove it, or put a barrier in its place"
        )


def _cancelled(circuit: Circuit, measured: tuple[int, ...]) -> Circuit:
    """The circuit with inverse pairs cancelled and rotations merged, unless it is too long to be worth unrolling."""
    if circuit.gate_counts().total() > _MAX_MERGED_ON_SIMULATORS:
        return circuit
    merged = (op if isinstance(op, Gate) else op.gate for op in cancel_gates(unrolled(circuit, measured)))
    return Circuit(circuit.num_qubits, filter(None, merged), circuit.name)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause garbage collection, which would take half of the time, as a long circuit has so many small objects."""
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
    *,
    preserve: bool | str,
    zero_only: bool,
) -> tuple[Placed, ...]:
    target, width = backend.target, circuit.num_qubits
    if target.num_qubits is not None and width > target.num_qubits:
        raise TooLargeError(f"the circuit needs {width} qubits, but the device has {target.num_qubits}")
    if isinstance(backend, Simulator):
        packing = "one"  # further copies would only make its work exponentially longer
    if qubits is not None:
        qubits = frozenset(qubit for qubit in qubits if target.num_qubits is None or qubit < target.num_qubits)
        if width > len(qubits):
            raise TooLargeError(f"the circuit needs {width} qubits, but only {len(qubits)} of the device's are allowed")
    if preserve == "unitary" and (target.noise_by_gate or not _is_device(target, circuit)):
        circuit = _cancelled(circuit, measured)
    if preserve and target.fixed_qubits and qubits is None:
        native = decompose(circuit, gate_labels(target))
        if target.edges is None or all(gate.qubits in target.edges for gate in native.gates() if gate.is_entangling):
            return (Placed(native, measured),)
    logical = None
    if _is_device(target, circuit) and circuit.gate_counts().total() <= MAX_GATES:
        if target.noise_by_gate:
            logical = _verbatim(circuit, measured, target)
        else:
            room = coupling_graph(target, width, qubits).largest_component
            logical = _shortest_form(circuit, measured, preserve, zero_only, room)
    if logical is None:
        if target.edges is not None:
            raise TooLargeError(
                f"the circuit expands to over {MAX_GATES:,} gates, too many to route or to run on a device"
            )
        return _unrouted_copies(circuit, measured, target, packing, qubits)
    graph = coupling_graph(target, len(logical.qubits()), qubits)
    if target.noise_by_gate and graph.holds(logical.qubits(), (step.qubits for step in logical.entangling_steps())):
        return (emit(logical, target),)  # such noise may also be tied to the numbers of the qubits
    from qkern.compile.route.mapping import on_device  # it loads Numba, which a simulator may not need

    return on_device(circuit, measured, logical.compacted(), backend, packing, graph)


def _is_device(target: Target, circuit: Circuit) -> bool:
    """Whether two-qubit gates are worth saving: the target is wired or noisy, or has no gate on three qubits."""
    if target.edges is not None:
        return True
    if (
        target.gates is None
        or target.noise_by_gate
        or max(circuit.num_qubits, target.num_qubits or 0) > _MAX_ALL_TO_ALL
    ):
        return False
    return target.noisy or not any(label.startswith(_WIDE_LABELS) for label in target.gates)


def _unrouted_copies(
    circuit: Circuit, measured: tuple[int, ...], target: Target, packing: Packing, qubits: frozenset[int] | None
) -> tuple[Placed, ...]:
    """Copies on a back end that runs any gate anywhere."""
    width = circuit.num_qubits
    native = circuit.without_directives() if target.gates is None else decompose(circuit, target.gates)
    allowed = range(target.num_qubits or width) if qubits is None else sorted(qubits)
    copies = []
    for first in range(0, 1 if packing == "one" else len(allowed) - width + 1, width):
        places = allowed[first : first + width]
        moved = native if places[-1] == width - 1 else Circuit(places[-1] + 1, [native.on(places)])
        copies.append(Placed(moved, tuple(places[qubit] for qubit in measured)))
    if target.noisy and len(copies) > 1:
        copies.sort(key=lambda placed: fault_rate(placed, target))
    return tuple(copies)


def _narrow_labels(target: Target) -> frozenset[str]:
    return frozenset(label for label in gate_labels(target) if not label.startswith(_WIDE_LABELS))


def _pinned(
    circuit: Circuit, measured: tuple[int, ...], target: Target, qubits: frozenset[int] | None, optimize: bool
) -> Placed:
    """The circuit on the physical qubits that it names, with only the gates that the target lacks rewritten."""
    pins, circuit = circuit.pins, _cancelled(circuit, measured) if optimize else circuit
    logical = _verbatim(circuit, measured, target)
    if logical is None:
        raise TooLargeError(f"the circuit expands to over {MAX_GATES:,} gates, too many to run on a device")
    if len(pins) < circuit.num_qubits:
        raise PermanentError("the circuit needs more qubits than the physical ones that it is written for")
    placed, last = logical.on(pins), math.inf if target.num_qubits is None else target.num_qubits - 1
    problems = [f"it has no qubit {q}" for q in pins.values() if q > last]
    if qubits is not None:
        problems += [f"qubits= or exclude_qubits= rules out qubit {q}" for q in pins.values() if q not in qubits]
    for a, b in (step.qubits for step in placed.entangling_steps()) if target.edges is not None else ():
        if not {(a, b), (b, a)} & (target.edges or set()):
            problems.append(f"it has no working edge between qubits {a} and {b}")
    if problems:
        raise PermanentError(
            f"the circuit is written for physical qubits and cannot run there on this device: {problems[0]}. "
            "Transpile it for this device, or write it on logical qubits and let qkern place it"
        )
    if optimize and not target.noise_by_gate:
        gates = unrolled(decompose(circuit, _narrow_labels(target)), measured)
        steps = [*Lowering(circuit.num_qubits, rename_swaps=False).steps(fenced(gates))]
        placed = optimized_on_edges(logical._replace(steps=steps), has_rzz_gate(target)).on(pins)
    return emit(placed, target)


def _verbatim(circuit: Circuit, measured: tuple[int, ...], target: Target) -> StepCircuit | None:
    """Native gates that are only to be routed, or ``None`` if there are too many."""
    native = decompose(circuit, _narrow_labels(target))
    if native.gate_counts().total() > MAX_GATES:
        return None
    steps = [Opaque(op.qubits, op) if isinstance(op, Gate) else op for op in unrolled(native, measured)]
    return StepCircuit(steps, measured, zero_only=False)


def _shortest_form(
    circuit: Circuit, measured: tuple[int, ...], preserve: bool | str, zero_only: bool, room: int
) -> StepCircuit | None:
    """The simplified circuit, or ``None`` if it is too long. The device joins ``room`` qubits.

    Gates with many controls use ancillas where that is shorter: the circuit's own qubits while they are still zeros,
    and one more of the device's.
    """
    gates = unrolled(circuit, measured)
    gates, width = gates if preserve is True else cancel_gates(gates), circuit.num_qubits
    controls = max((len(gate.controls) for gate in gates if isinstance(gate, Gate)), default=0)
    zeros = [*range(width if room >= width and preserve != "unitary" else 0)]
    forms = [(width, gates)]
    if controls > 2 and len(with_ancillas := [*with_clean_qubits(gates, zeros)]) > len(gates):
        forms.append((width, with_ancillas))
    if controls >= _CONTROLS_FOR_ANCILLA and room > width:
        # The ancilla is not measured, so the test for all zeros says nothing of it.
        forms.append((width + 1, [*with_clean_qubits(gates, [*zeros, width]), *[Opaque((width,))] * zero_only]))
        if controls >= NEVER_PARITIES:
            del forms[0]
    sizes = [
        (logical.count_unrouted(has_rzz=False) * (_ANCILLA_PENALTY if needed > width else 1), logical)
        for needed, form in forms
        if (logical := _lowered(form, needed, measured, preserve, zero_only))
    ]
    return min(sizes, key=lambda entry: entry[0])[1] if sizes else None


def _lowered(
    gates: list[Gate | Opaque], width: int, measured: tuple[int, ...], preserve: bool | str, zero_only: bool
) -> StepCircuit | None:
    lowering = Lowering(width, rename_swaps=preserve is not True)
    steps, count = [], 0
    gates = fenced(gates, measured) if preserve else gates
    for step in lowering.separate_steps(gates) if preserve is True else lowering.steps(gates):
        steps.append(step)
        if (count := count + (not isinstance(step, Opaque))) > MAX_GATES:
            return None
    return simplified(StepCircuit(steps, tuple(lowering.places[qubit] for qubit in measured), zero_only))
