"""A user's circuit as a template, its rows of angles, and what is to be read from it: counts or expectations."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qkern.backend import Counts, Sampler, Simulator, Target
from qkern.foreign import is_circuit, read_runnable
from qkern.ir import Circuit, Feature, Gate, Template, lower
from qkern.ir.arrays import Floats, Ints
from qkern.ir.gates import DIRECTIVES
from qkern.ir.importing import ImportedCircuit
from qkern.ir.marks import Destination, reading_for
from qkern.mitigation import Estimate
from qkern.primitives.bases import with_basis_change
from qkern.primitives.expectations import Expectations
from qkern.primitives.inputs import feature_rows
from qkern.primitives.observables import Observables
from qkern.primitives.sampling import Runs
from qkern.primitives.sending import PlainCircuit, Preserve
from qkern.runtime import Executor, Plan
from qkern.validation import whole_number

_SMALL_QUBITS, _SMALL_GATES = 8, 200


class Work(NamedTuple):
    """The functions that plan and run the rows of one template."""

    plan: Callable[[], Plan]
    result: Callable[[], Any]


@dataclass(frozen=True)
class Counting:
    """Counts of the ``measured`` qubits. Classical bit ``b`` is their column ``columns[b]``, or 0 where that is -1."""

    measured: tuple[int, ...]
    columns: tuple[int, ...]
    preserve: Preserve

    def work(self, executor: Executor, template: Template, angles: Floats) -> Work:
        runs = Runs(executor, template, angles, self.measured, self.preserve)
        return Work(runs.plan, lambda: self._classical_bits(runs.counts()))

    def circuit(self, template: Template) -> PlainCircuit:
        """What is sent for a template that runs whole."""
        return PlainCircuit(template.circuit, self.measured, template.num_slots + 1, self.preserve)

    def split(self, counts: Counts, bounds: Ints) -> list[Counts]:
        """The rows between each two ``bounds``."""
        order = np.argsort(counts.circuit, kind="stable")
        parts = np.split(order, np.searchsorted(counts.circuit[order], bounds[1:-1]))
        return [
            Counts(int(stop - start), counts.circuit[own] - start, counts.bits[own], counts.tally[own])
            for (start, stop), own in zip(pairwise(bounds), parts, strict=True)
        ]

    def _classical_bits(self, found: Counts) -> Counts:
        if self.columns == tuple(range(found.num_bits)):
            return found
        return replace(found, bits=np.pad(found.bits, ((0, 0), (0, 1)))[:, self.columns])


@dataclass(frozen=True)
class Estimating:
    """Expectations of ``observables``."""

    observables: Observables
    preserve: Preserve

    def work(self, executor: Executor, template: Template, angles: Floats) -> Work:
        task = Expectations(executor, template, angles, self.observables, self.preserve)
        return Work(task.plan, task.estimate)

    def circuit(self, template: Template) -> PlainCircuit:
        """What is sent for a template that runs whole."""
        turned = with_basis_change(template, template.num_qubits)
        return PlainCircuit(turned.circuit, tuple(range(template.num_qubits)), turned.num_slots, self.preserve)

    def split(self, found: Estimate, bounds: Ints) -> list[Estimate]:
        """The rows between each two ``bounds``."""
        tables: tuple[Any, ...] = found.values, found.errors, found.shots, found.raw
        return [found.derived(*(table[start:stop] for table in tables)) for start, stop in pairwise(bounds)]


def prepared(
    executor: Executor, optimize: bool, circuit: Any, X: Any, observables: Any = None, measure: Any = None
) -> tuple[Counting | Estimating, Template, Floats, tuple[int, ...]]:
    """What is to be read from a circuit, with its template, its angles and any shots that it asks for itself.

    With no ``observables``, counts are to be read.
    """
    if observables is not None and measure is not None:
        raise ValueError("give either observables or measure, not both")
    if not isinstance(optimize, bool | np.bool_):
        raise ValueError(f"optimize must be True or False, not {optimize!r}")
    # A queued device has no noise model, and its target would take a request to read.
    target = executor.backend.target if isinstance(executor.backend, Sampler) else Target()
    if _is_feature_map(circuit):
        if X is None:
            raise ValueError("a feature map needs X, with one row of features for each run")
        template, angles = circuit.angles(circuit.encode(X))
        circuit.check_noise(lambda: executor.backend)
        read = ImportedCircuit(template.circuit)
        preserve: Preserve = False  # a feature map is always optimised, for its outcomes alone
    else:
        with reading_for(Destination(target.written_gates, partial(_clock_period, executor))):
            read, preserve = read_runnable(circuit), "unitary" if optimize else True
        if weights := read.circuit.num_weights:
            raise ValueError(f"the circuit has {weights} weight(s) with no value; use circuit.bind(weights=...)")
        template, table = lower(read.circuit)
        angles = table.evaluate(feature_rows(X, read.circuit.num_features, read.names))
    if observables is not None:
        observables = Observables.of(observables, template.circuit, read.layout, read.wires)
        if preserve:
            observed = [qubit for pauli in observables.paulis for qubit in pauli.qubits]
            used, number = _on_used_qubits(template.circuit, observed or [0], target, read.physical)
            if used is not template.circuit:
                template, observables = Template(used, template.num_slots), observables.on(number)
        if isinstance(executor.backend, Simulator):
            template, angles = _with_numbers_in_slots(template, angles)
        return Estimating(observables, preserve), template, angles, read.shots
    if read.uncountable:
        raise ValueError(f"{read.uncountable}; remove that from the circuit, or give observables to qkern.expectations")
    outcome, rotated = _outcome(read, measure), template.circuit.then(*read.basis) if read.basis else template.circuit
    if executor.backend.noisy:
        outcome, rotated = _read_separately(outcome, rotated)
    measured = list(dict.fromkeys(entry for entry in outcome if entry is not None)) or [0]
    used, number = _on_used_qubits(rotated, [q for q in measured if q >= 0], target, read.physical)
    column: dict[int | None, int] = {qubit: place for place, qubit in enumerate(measured)}
    moved, columns = (number.get(entry, entry) for entry in measured), (column.get(entry, -1) for entry in outcome)
    return Counting(tuple(moved), tuple(columns), preserve), Template(used, template.num_slots), angles, read.shots


def _outcome(read: ImportedCircuit, measure: Sequence[int] | None) -> list[int | None]:
    """For each character of the counts: the qubit read at the end, ``~b`` for classical bit ``b``, or ``None``."""
    width = read.circuit.num_qubits
    if measure is None:
        written = {gate.bit for gate in read.circuit.gates()} if read.circuit.is_dynamic else set()
        return [~b if q is None and b in written else q for b, q in enumerate(read.measured or range(width))]
    if isinstance(measure, str) or not isinstance(measure, Collection) or not len(measure):
        raise ValueError(f"measure must list at least one qubit, such as [0, 1], not {measure!r}")
    qubits = [whole_number("each qubit of measure", qubit, least=0) for qubit in measure]
    if max(qubits) >= width or len(set(qubits)) < len(qubits):
        raise ValueError(f"measure must list distinct qubits of a circuit of {width}, not {qubits}")
    return [*qubits]


def _read_separately(outcome: list[int | None], circuit: Circuit) -> tuple[list[int | None], Circuit]:
    """A further measurement for each repeat of a qubit in the outcome, as each reading has an error of its own."""
    last = {qubit: bit for bit, qubit in enumerate(outcome)}
    repeats = {bit: qubit for bit, qubit in enumerate(outcome) if qubit is not None and last[qubit] != bit}
    if not repeats:
        return outcome, circuit
    earlier = (Gate("measure", (qubit,), bit=bit) for bit, qubit in repeats.items())
    return [~bit if bit in repeats else entry for bit, entry in enumerate(outcome)], circuit.then(*earlier)


def _is_feature_map(source: Any) -> bool:
    """Circuits are ruled out first, as the class loads scikit-learn, which would triple the time of ``qkern run``."""
    if isinstance(source, ImportedCircuit) or is_circuit(source):
        return False
    from qkern.feature_maps import FeatureMap

    return isinstance(source, FeatureMap)


def _clock_period(executor: Executor) -> float | None:
    """Waiting changes nothing on a noiseless simulator, so its time steps have no length."""
    return 0.0 if isinstance(executor.backend, Simulator) else executor.backend.target.dt


def _with_numbers_in_slots(template: Template, angles: Floats) -> tuple[Template, Floats]:
    """A small circuit's numeric angles as its row, so that a simulator plans once for a loop that changes only them.

    Multiples of pi/2 stay, as they make Clifford gates.
    """
    gates, numbers = list(template.circuit.operations), list[float]()
    if angles.shape != (1, 0) or template.num_qubits > _SMALL_QUBITS or len(gates) > _SMALL_GATES:
        return template, angles
    for position, gate in enumerate(gates):
        if isinstance(gate, Gate) and gate.is_unitary and isinstance(gate.angle, float) and gate.angle % (np.pi / 2):
            gates[position] = Gate(gate.name, gate.targets, Feature(len(numbers)), gate.controls)
            numbers.append(gate.angle)
    return Template(Circuit(template.num_qubits, gates), len(numbers)), np.array([numbers])


def _on_used_qubits(
    circuit: Circuit, wanted: Collection[int], target: Target, is_physical: bool
) -> tuple[Circuit, dict[int, int]]:
    """The circuit on just the qubits that it acts on or that are ``wanted``, and the new number of each.

    Qubits that a noise model names keep their numbers. Physical qubits are pinned to the numbers that they had.
    """
    is_plain = not is_physical and circuit.without_directives() is circuit
    if is_plain and len(circuit.used_qubits) == circuit.num_qubits:
        return circuit, {qubit: qubit for qubit in range(circuit.num_qubits)}
    inert = {name for name, directive in DIRECTIVES.items() if not directive.stands_for_gate}
    acting = [op for op in circuit.operations if not (isinstance(op, Gate) and op.name in inert)]
    wanted = [*wanted, *range(min(target.fixed_qubits, circuit.num_qubits))]
    number = {old: new for new, old in enumerate(sorted({*wanted, *(q for op in acting for q in op.qubits)}))}
    if len(number) == circuit.num_qubits and not is_physical:
        return circuit, number
    pins = [Gate("pin", (new,), old) for old, new in number.items()] if is_physical else []
    moved = [
        replace(op, targets=targets, controls=tuple(number[q] for q in op.controls))
        for op in circuit.operations
        if (targets := tuple(number[q] for q in op.targets if q in number))
    ]
    return Circuit(len(number), [*pins, *moved], circuit.name), number
