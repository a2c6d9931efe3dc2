"""Qiskit circuits as IR circuits.

An operation is known by its class, never by its name alone. One of no class that is named here is read through its
definition or its matrix, and is refused if it has neither.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from qiskit.circuit import (
    CASE_DEFAULT,
    AnnotatedOperation,
    Barrier,
    BoxOp,
    BreakLoopOp,
    Clbit,
    ContinueLoopOp,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    Delay,
    ForLoopOp,
    IfElseOp,
    Instruction,
    InverseModifier,
    Measure,
    QuantumCircuit,
    Reset,
    Store,
    SwitchCaseOp,
)
from qiskit.circuit import Gate as QiskitGate
from qiskit.circuit.classical import expr
from qiskit.circuit.library import PermutationGate, UnitaryGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford
from qiskit.synthesis import synth_permutation_basic

from qkern.ir import GATES, Angle, Condition, Feature, Gate
from qkern.ir.conditions import FALSE, any_of
from qkern.ir.gates import Qubits
from qkern.ir.importing import (
    Control,
    ImportedCircuit,
    Modifier,
    Recorder,
    modified,
    recorded_phase,
    require_unrolled,
    seconds_per,
)
from qkern.ir.library import QASM_GATES
from qkern.ir.marks import marked
from qkern.ir.unitary import require_small
from qkern_qiskit.expressions import Digits, Lookup, read_angle, read_condition, read_digits
from qkern_qiskit.native import STANDARD_GATES

_IR_GATES = {name: (base, len(name) - len(base)) for name in STANDARD_GATES if (base := name.lstrip("c")) in GATES}
"""The standard gates that are one gate of the IR, each with that gate and its number of controls."""


def load_qiskit(circuit: Any) -> ImportedCircuit:
    """The IR of a ``QuantumCircuit`` or a gate, with any layout. Its parameters become features."""
    if isinstance(circuit, QiskitGate):
        circuit = QuantumCircuit(circuit.num_qubits).compose(circuit)
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(f"expected a Qiskit QuantumCircuit, not a {type(circuit).__name__}")
    parameters = free_parameters(circuit)
    reader = Reader({parameter: Feature(index) for index, parameter in enumerate(parameters)})
    reader.record(circuit, tuple(range(circuit.num_qubits)), range(circuit.num_clbits))
    layout = tuple(circuit.layout.final_index_layout()) if circuit.layout else ()
    names = [parameter.name for parameter in parameters]
    return reader.recorder.result(
        circuit.num_qubits, "qiskit", names, circuit.num_clbits, physical=bool(layout), layout=layout
    )


def free_parameters(circuit: Any) -> list[Any]:
    """``circuit.parameters`` without the counters of loops, which Qiskit 2.1 lists among them."""
    counters = set(_loop_counters(circuit))
    return [parameter for parameter in circuit.parameters if parameter not in counters]


def _loop_counters(circuit: Any) -> Iterator[Any]:
    for instruction in circuit.data if circuit.has_control_flow_op() else ():
        if isinstance(instruction.operation, ForLoopOp):
            yield instruction.operation.params[1]
        for block in instruction.operation.blocks if instruction.is_control_flow() else ():
            yield from _loop_counters(block)


class Reader:
    """Reads one circuit, putting ``angles[parameter]`` in place of each parameter."""

    def __init__(self, angles: dict[Any, Angle]) -> None:
        self.angles, self.recorder = angles, Recorder()
        self._variables: dict[Any, tuple[Digits, int]] = {}
        self._open_tests = 0

    def record(self, circuit: Any, qubits: Qubits, bits: Sequence[int]) -> None:
        """Record a circuit that is under no modifier, and so may measure and reset."""
        wires = dict(zip([*circuit.qubits, *circuit.clbits], [*qubits, *bits], strict=True))
        self.recorder.add(self._phase(circuit.global_phase, ()))
        for instruction in circuit.data:
            own = tuple([wires[qubit] for qubit in instruction.qubits])
            if (name := instruction.name) in _IR_GATES and instruction.is_standard_gate():
                # Most gates take this path, which spares Qiskit from building a Python object for each.
                (base, controls), angles = _IR_GATES[name], instruction.params
                gate = Gate(base, own[controls:], self._angle(angles[0]) if angles else None, own[:controls])
                self.recorder.add(marked(name, own, [gate], instruction.label))
            else:
                self._record(instruction.operation, own, [wires[bit] for bit in instruction.clbits], wires)

    def _record(self, operation: Any, qubits: Qubits, bits: Sequence[int], wires: Mapping[Any, int]) -> None:
        if isinstance(operation, Measure):
            self.recorder.measure(qubits[0], bits[0])
        elif isinstance(operation, Reset):
            self.recorder.reset(qubits)
        elif isinstance(operation, BoxOp):
            self.record(_contents(operation), qubits, bits)
        elif isinstance(operation, ForLoopOp):
            self._loop(operation, qubits, bits)
        elif isinstance(operation, IfElseOp | SwitchCaseOp):
            tested_at, self._open_tests = len(self.recorder.gates), self._open_tests + 1
            for condition, body in _branches(operation, partial(self._value, wires)):
                with self.recorder.when(condition, tested_at):
                    self.record(body, qubits, bits)
            self._open_tests -= 1
        elif isinstance(operation, Store):
            if self._open_tests or not (isinstance(operation.lvalue, expr.Var) and operation.lvalue.standalone):
                raise ValueError("store can set only a whole variable, and only outside if_else and switch_case")
            value = read_digits(operation.rvalue, partial(self._value, wires))
            self._variables[operation.lvalue] = value, len(self.recorder.gates)
        elif _may_measure(operation):
            self.record(_definition(operation), qubits, bits)
        else:
            self.recorder.add(self._operation(operation, qubits, ()))

    def _value(self, wires: Mapping[Any, int], source: Any) -> Digits:
        """A classical bit or a variable, in terms of the measured bits."""
        if isinstance(source, Clbit):
            return [Condition.bit(wires[source])]
        if source not in self._variables:
            raise ValueError(f"the variable {source.name} is an input or a loop's counter, or is read before it is set")
        value, stored_at = self._variables[source]
        self.recorder.require_unchanged({bit for digit in value for bit in digit.bits}, stored_at)
        return value

    def _loop(self, loop: Any, qubits: Qubits, bits: Sequence[int]) -> None:
        values, counter, body = loop.params
        if not isinstance(values, range | tuple):
            raise ValueError("a for_loop must run over a range or a list of numbers")
        require_unrolled(len(values))
        for done, value in enumerate(values):
            self.angles[counter], before = float(value), len(self.recorder.gates)
            self.record(body, qubits, bits)
            require_unrolled(before + (len(self.recorder.gates) - before) * (len(values) - done))

    def _operation(self, operation: Any, qubits: Qubits, controls: Qubits) -> list[Gate]:
        gates = self._gates(operation, qubits, controls)
        if controls or not isinstance(operation, QiskitGate):
            return gates
        return marked(operation.name, qubits, gates, operation.label)

    def _gates(self, operation: Any, qubits: Qubits, controls: Qubits) -> list[Gate]:
        name, standard = operation.name, _is_standard(operation)
        if standard and name in GATES:
            return [Gate(name, qubits, self._angle(operation.params[0]) if operation.params else None, controls)]
        if standard and name in ("u", "id"):
            return [part.on(qubits, controls) for part in QASM_GATES[name].build(*map(self._angle, operation.params))]
        if standard and name == "global_phase":
            return self._phase(operation.params[0], controls)
        if isinstance(operation, Barrier):
            return [Gate("barrier", qubits)] if qubits else []
        if isinstance(operation, Delay):
            unit = seconds_per(operation.unit) if isinstance(operation.params[0], int | float) else None
            return self.recorder.delays(qubits, None if unit is None else operation.params[0] * unit)
        if _controls_a_standard_gate(operation):
            return modified(partial(self._operation, operation.base_gate), [_modifier(operation)], qubits, controls)
        if isinstance(operation, AnnotatedOperation):
            modifiers = [_modifier(modifier) for modifier in reversed(operation.modifiers)]
            return modified(partial(self._operation, operation.base_op), modifiers, qubits, controls)
        body = _definition(operation)
        wires = dict(zip(body.qubits, qubits, strict=True))
        gates = self._phase(body.global_phase, controls)
        for instruction in body.data:
            gates += self._operation(instruction.operation, tuple(wires[q] for q in instruction.qubits), controls)
        return gates

    def _phase(self, angle: Any, controls: Qubits) -> list[Gate]:
        return recorded_phase(self._angle(angle), controls) if controls or not getattr(angle, "parameters", ()) else []

    def _angle(self, value: Any) -> Angle:
        return read_angle(value, self.angles)


def _branches(operation: Any, value_of: Lookup) -> list[tuple[Condition, Any]]:
    """Each body of an ``if_else`` or a ``switch_case``, with the condition under which it runs."""
    if isinstance(operation, IfElseOp):
        condition = read_condition(operation.condition, value_of)
        return list(zip([condition, ~condition], operation.blocks, strict=False))
    branches: list[tuple[Condition, Any]] = []
    earlier = FALSE
    for values, body in operation.cases_specifier():
        if CASE_DEFAULT in values:
            return [*branches, (~earlier, body)]
        condition = any_of(read_condition((operation.target, value), value_of) for value in values)
        branches.append((condition, body))
        earlier |= condition
    return branches


def _modifier(given: Any) -> Modifier:
    if isinstance(given, ControlModifier | ControlledGate):
        return Control(given.num_ctrl_qubits, given.ctrl_state)
    return -1.0 if isinstance(given, InverseModifier) else float(given.power)


def _may_measure(operation: Any) -> bool:
    """Whether it is a composite instruction, which unlike a gate may hold measurements and resets."""
    is_instruction = isinstance(operation, Instruction) and not isinstance(operation, QiskitGate)
    return is_instruction and not isinstance(operation, Barrier | Delay)


def _is_standard(operation: Any) -> bool:
    """Whether it is Qiskit's gate of that name, and not a user's gate that shares the name."""
    return operation.name in STANDARD_GATES and isinstance(operation, STANDARD_GATES[operation.name].base_class)


def _controls_a_standard_gate(operation: Any) -> bool:
    """``cu`` has a phase that its base gate lacks, and some forms of ``mcx`` have spare qubits."""
    return (
        isinstance(operation, ControlledGate)
        and _is_standard(operation.base_gate)
        and len(operation.params) == len(STANDARD_GATES[operation.base_gate.name].params)
        and operation.num_qubits == operation.num_ctrl_qubits + operation.base_gate.num_qubits
    )


def _contents(box: Any) -> Any:
    if box.duration is not None or box.annotations:
        raise ValueError("a box with a duration or annotations cannot be honoured; use delays, and qkern's own twirl=")
    return box.body


def _definition(operation: Any) -> Any:
    if isinstance(operation, ControlFlowOp | BreakLoopOp | ContinueLoopOp):
        raise ValueError(f"{operation.name} cannot be run: a loop must have a fixed number of rounds")
    if isinstance(operation, PermutationGate):
        return synth_permutation_basic(operation.pattern)
    if isinstance(operation, Clifford):
        return operation.to_circuit()
    try:
        definition = getattr(operation, "definition", None)
        if definition is None and isinstance(operation, QiskitGate) and hasattr(operation, "__array__"):
            require_small(operation.num_qubits)
            definition = UnitaryGate(operation.to_matrix()).definition
    except (QiskitError, TypeError) as error:
        raise ValueError(f"Qiskit gives no circuit for {operation.name}; are its parameters bound? {error}") from None
    if definition is None:
        raise ValueError(f"the instruction {operation.name} has neither a definition nor a matrix, so it cannot be run")
    return definition
