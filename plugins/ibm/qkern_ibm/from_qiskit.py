"""Qiskit circuits as IR circuits."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from qiskit.circuit import (
    AnnotatedOperation,
    ControlledGate,
    ControlModifier,
    ForLoopOp,
    InverseModifier,
    Parameter,
    ParameterExpression,
    QuantumCircuit,
)
from qiskit.circuit.library import PermutationGate
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford
from qiskit.synthesis import synth_permutation_basic

from qkern.ir import GATES, Angle, Circuit, Gate, call, undo
from qkern.ir.naming import parameter_roles
from qkern_ibm.native import STANDARD_GATES

_IGNORED = ("barrier", "delay", "id")
_BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide", "POW": "power"}
_UNARY = {"ABS": "absolute", "ASIN": "arcsin", "ACOS": "arccos", "ATAN": "arctan"} | {
    name.upper(): name for name in ("sin", "cos", "tan", "exp", "log")
}

Qubits = tuple[int, ...]


def load_qiskit(circuit: Any, features: Any = None) -> Circuit:
    """The IR of a ``QuantumCircuit``. Parameters outside ``features`` become weights."""
    if not isinstance(circuit, QuantumCircuit):
        raise TypeError(f"from_qiskit needs a QuantumCircuit, not a {type(circuit).__name__}")
    roles = parameter_roles([parameter.name for parameter in circuit.parameters], features)
    return Reader({parameter: roles[parameter.name] for parameter in circuit.parameters}).read(circuit)


class Reader:
    """Reads one circuit, putting ``angles[parameter]`` in place of each parameter."""

    def __init__(self, angles: Mapping[Any, Angle]) -> None:
        self.angles: dict[Any, Angle] = dict(angles)
        self.measured: dict[Any, int] = {}
        """The qubit that each classical bit is measured from."""
        self._used: set[int] = set()
        self._ended: set[int] = set()

    def read(self, circuit: Any) -> Circuit:
        """The same unitary up to a global phase. Final measurements are noted in ``measured`` and left out."""
        return Circuit(circuit.num_qubits, self._body(circuit, tuple(range(circuit.num_qubits)), ()), "qiskit")

    def _body(self, circuit: Any, qubits: Qubits, controls: Qubits) -> list[Gate]:
        wires = dict(zip(circuit.qubits, qubits, strict=True))
        gates = self._phase(circuit.global_phase, controls)
        for instruction in circuit.data:
            own = tuple(wires[qubit] for qubit in instruction.qubits)
            if instruction.name == "measure":
                self.measured[instruction.clbits[0]] = own[0]
                self._ended.update(own)
            else:
                gates += self._operation(instruction.operation, own, controls)
        return gates

    def _operation(self, operation: Any, qubits: Qubits, controls: Qubits) -> list[Gate]:
        name, standard = operation.name, _is_standard(operation)
        if name in _IGNORED or (name == "reset" and self._used.isdisjoint(qubits)):
            return []
        if not self._ended.isdisjoint(qubits):
            raise ValueError(f"{name} follows a measurement of its qubit; a feature map may only measure at its end")
        if standard and name in GATES:
            return [self._gate(name, qubits, controls, *operation.params)]
        if standard and name == "u":
            theta, phi, lam = operation.params
            return [self._gate(n, qubits, controls, angle) for n, angle in (("p", lam), ("ry", theta), ("p", phi))]
        if standard and name == "global_phase":
            return self._phase(operation.params[0], controls)
        if _controls_a_standard_gate(operation):
            return modified(partial(self._operation, operation.base_gate), [operation], qubits, controls)
        if isinstance(operation, AnnotatedOperation):
            return modified(partial(self._operation, operation.base_op), operation.modifiers, qubits, controls)
        if isinstance(operation, ForLoopOp):
            return self._loop(operation, qubits, controls)
        return self._body(_definition(operation), qubits, controls)

    def _loop(self, loop: Any, qubits: Qubits, controls: Qubits) -> list[Gate]:
        values, counter, body = loop.params
        gates = []
        for value in values:
            self.angles[counter] = float(value)
            gates += self._body(body, qubits, controls)
        return gates

    def _gate(self, name: str, qubits: Qubits, controls: Qubits, angle: Any = None) -> Gate:
        self._used.update(qubits)
        return Gate(name, qubits, None if angle is None else self._angle(angle), controls)

    def _phase(self, angle: Any, controls: Qubits) -> list[Gate]:
        """A global phase matters only under control."""
        return [self._gate("p", controls[-1:], controls[:-1], angle)] if controls and angle != 0 else []

    def _angle(self, value: Any) -> Angle:
        if isinstance(value, Parameter):
            return self.angles[value]
        if not isinstance(value, ParameterExpression) or not value.parameters:
            if complex(value).imag:
                raise ValueError(f"angles must be real, but one uses {value}")
            return float(complex(value).real)
        # Qiskit's only view of an expression that needs no SymPy: the stack program that it saves in QPY files.
        stack: list[Angle] = []
        for step in value._qpy_replay:
            stack += [self._angle(operand) for operand in (step.lhs, step.rhs) if operand is not None]
            code = str(step.op).removeprefix("OpCode.")
            if code in _UNARY:
                stack.append(call(_UNARY[code], stack.pop()))
            elif code.removeprefix("R") in _BINARY:
                right, left = stack.pop(), stack.pop()
                stack.append(
                    call(_BINARY[code], left, right) if code in _BINARY else call(_BINARY[code[1:]], right, left)
                )
            elif code != "CONJ":
                raise ValueError(f"the angle {value} uses {code.lower()}, which qkern's angles do not have")
        return stack.pop()


def modified(
    base: Callable[[Qubits, Qubits], list[Gate]], modifiers: Sequence[Any], qubits: Qubits, controls: Qubits
) -> list[Gate]:
    """``base(qubits, controls)`` under Qiskit's control, inverse and power modifiers, the innermost first."""
    if not modifiers:
        return base(qubits, controls)
    *inner, outer = modifiers
    if isinstance(outer, ControlModifier | ControlledGate):
        own, rest = qubits[: outer.num_ctrl_qubits], qubits[outer.num_ctrl_qubits :]
        flips = [Gate("x", (qubit,)) for bit, qubit in enumerate(own) if not outer.ctrl_state >> bit & 1]
        return [*flips, *modified(base, inner, rest, controls + own), *flips]
    power = -1 if isinstance(outer, InverseModifier) else outer.power
    if power != int(power):
        raise ValueError(f"a gate is raised to the power {power}; only whole powers are supported")
    gates = modified(base, inner, qubits, controls)
    return (gates if power > 0 else undo(gates)) * abs(int(power))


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


def _definition(operation: Any) -> Any:
    if isinstance(operation, PermutationGate):
        return synth_permutation_basic(operation.pattern)
    try:
        definition = operation.to_circuit() if isinstance(operation, Clifford) else operation.definition
    except QiskitError as error:
        raise ValueError(f"{operation.name} has no circuit until its parameters are bound: {error.message}") from None
    if definition is None:
        raise ValueError(f"a feature map must be unitary and made of defined gates, which {operation.name} is not")
    return definition
