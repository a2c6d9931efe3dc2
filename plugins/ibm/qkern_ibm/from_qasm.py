"""OpenQASM 3 programs as IR circuits.

Qiskit's importer lacks the functions and powers that ``Circuit.to_qasm`` writes, so the syntax tree is read here.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from openqasm3 import ast
from openqasm3.parser import QASM3ParsingError, parse
from qiskit.circuit import ControlModifier, InverseModifier, PowerModifier
from qiskit.circuit import Gate as QiskitGate

from qkern.ir import Circuit, Feature, Gate, call
from qkern.ir.naming import parameter_roles
from qkern_ibm.from_qiskit import Qubits, Reader, modified
from qkern_ibm.native import STANDARD_GATES

_CONSTANTS = {"pi": math.pi, "π": math.pi, "tau": math.tau, "τ": math.tau, "euler": math.e, "ℇ": math.e}
_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}
_ALIASES = {"U": "u", "CX": "cx", "phase": "p", "cphase": "cp"}
_LIBRARIES = ("stdgates.inc", "qelib1.inc")
_MAX_STEPS = 2_000_000

Scope = dict[str, Any]
"""The value of each name: a number, an angle, or a range or tuple of qubits."""


def load_qasm(text: str, features: Any = None) -> Circuit:
    """The IR of a program. Its inputs outside ``features`` become weights, in the order of their declarations."""
    if not isinstance(text, str):
        raise TypeError(f"from_qasm needs the text of a program, not a {type(text).__name__}")
    statements = _parsed(text)
    inputs = [
        s.identifier.name for s in statements if isinstance(s, ast.IODeclaration) and s.io_identifier.name == "input"
    ]
    roles = parameter_roles(inputs, features)
    reader = _ProgramReader()
    gates = reader.statements(statements, _CONSTANTS | roles, ())
    if not reader.width:
        raise ValueError("the OpenQASM program has no qubits")
    circuit = Circuit(reader.width, gates, "qasm")
    # An input that no gate reads is still a column of the data.
    columns = sum(isinstance(role, Feature) for role in roles.values())
    return circuit.add("p", 0, angle=0 * Feature(columns - 1)) if circuit.num_features < columns else circuit


def _parsed(text: str) -> Any:
    try:
        return parse(text.removeprefix("\ufeff"), ignore_version=True).statements if text.strip() else []
    except QASM3ParsingError as error:
        cause = error.__cause__.args[0] if error.__cause__ and error.__cause__.args else None
        token = getattr(cause, "offendingToken", None)
        raise ValueError(f"not valid OpenQASM: {f'line {token.line}, at {token.text!r}' if token else error}") from None


class _ProgramReader(Reader):
    def __init__(self) -> None:
        super().__init__({})
        self.width = 0
        self._definitions: dict[str, tuple[Any, Scope]] = {}
        self._open_definitions: set[str] = set()
        self._steps = 0

    def statements(self, statements: Iterable[Any], scope: Scope, controls: Qubits) -> list[Gate]:
        gates: list[Gate] = []
        for statement in statements:
            try:
                gates += self._statement(statement, scope, controls)
            except (ValueError, TypeError, IndexError) as error:
                placed = str(error).startswith("line ")
                raise ValueError(str(error) if placed else f"line {statement.span.start_line}: {error}") from None
        return gates

    def _statement(self, node: Any, scope: Scope, controls: Qubits) -> Iterator[Gate]:
        self._spend(1)
        match node:
            case ast.QuantumGate() | ast.QuantumPhase():
                yield from self._application(node, scope, controls)
            case ast.QubitDeclaration():
                size = 1 if node.size is None else _whole(_value(node.size, scope))
                scope[node.qubit.name] = range(self.width, self.width + size)
                self.width += size
            case ast.QuantumGateDefinition():
                self._definitions[node.name.name] = node, dict(scope)
            case ast.QuantumMeasurementStatement(measure=ast.QuantumMeasurement(qubit=measured)):
                self._ended.update(self._qubits(measured, scope))
            case ast.ClassicalDeclaration(init_expression=ast.QuantumMeasurement(qubit=measured)):
                self._ended.update(self._qubits(measured, scope))
            case ast.ConstantDeclaration() | ast.ClassicalDeclaration(type=ast.FloatType() | ast.AngleType()):
                value = _value(node.init_expression, scope)
                scope[node.identifier.name] = (
                    _whole(value) if isinstance(node.type, ast.IntType | ast.UintType) else 1.0 * value
                )
            case ast.QuantumReset():
                yield from self._operation(STANDARD_GATES["reset"], tuple(self._qubits(node.qubits, scope)), controls)
            case ast.ForInLoop():
                for value in _indices(node.set_declaration, scope):
                    self._spend(1)
                    yield from self.statements(node.block, scope | {node.identifier.name: value}, controls)
            case ast.Include() if node.filename not in _LIBRARIES:
                raise ValueError(f"only {' and '.join(_LIBRARIES)} can be included, not {node.filename}")
            case ast.IODeclaration(type=ast.ArrayType()):
                raise ValueError("declare one input for each feature, not an array")
            case ast.Include() | ast.IODeclaration() | ast.ClassicalDeclaration(type=ast.BitType()):
                pass
            case ast.QuantumBarrier() | ast.DelayInstruction() | ast.Pragma():
                pass
            case _:
                raise ValueError(f"a feature map cannot hold a statement of the kind {type(node).__name__}")

    def _application(self, node: Any, scope: Scope, controls: Qubits) -> Iterator[Gate]:
        """A gate, once for each qubit of the registers that it is given."""
        is_phase = isinstance(node, ast.QuantumPhase)
        angles = [1.0 * _value(angle, scope) for angle in ([node.argument] if is_phase else node.arguments)]
        base = partial(self._named, "global_phase" if is_phase else node.name.name, angles)
        modifiers = [_modifier(modifier, scope) for modifier in reversed(node.modifiers)]
        self._spend(math.prod(abs(m.power) for m in modifiers if isinstance(m, PowerModifier)))
        operands = [self._qubits(operand, scope) for operand in node.qubits]
        if len(sizes := {len(operand) for operand in operands} - {1}) > 1:
            raise ValueError("the registers of a gate differ in size")
        for index in range(max(sizes, default=1)):
            gates = modified(base, modifiers, tuple(operand[index % len(operand)] for operand in operands), controls)
            self._spend(len(gates))
            yield from gates

    def _named(self, name: str, angles: list[Any], qubits: Qubits, controls: Qubits) -> list[Gate]:
        if name in self._definitions and name not in self._open_definitions:
            node, outer = self._definitions[name]
            _check_call(name, (len(node.arguments), len(node.qubits)), angles, qubits)
            values = [*angles, *((qubit,) for qubit in qubits)]
            scope = outer | {
                own.name: value for own, value in zip([*node.arguments, *node.qubits], values, strict=True)
            }
            self._open_definitions.add(name)
            gates = self.statements(node.body, scope, controls)
            self._open_definitions.remove(name)
            return gates
        if not isinstance(standard := STANDARD_GATES.get(_ALIASES.get(name, name)), QiskitGate):
            raise ValueError(f"the gate {name} is not defined")
        if name != "global_phase":
            _check_call(name, (len(standard.params), standard.num_qubits), angles, qubits)
        self.angles.update(zip(standard.params, angles, strict=True))
        return self._operation(standard, qubits, controls)

    def _qubits(self, node: Any, scope: Scope) -> Sequence[int]:
        if isinstance(node, ast.Identifier) and node.name.startswith("$"):
            self.width = max(self.width, int(node.name[1:]) + 1)
            return (int(node.name[1:]),)
        name = node.name if isinstance(node, ast.Identifier) else node.name.name
        if not isinstance(register := scope.get(name), range | tuple):
            raise ValueError(f"{name} is not a declared qubit")
        for index in getattr(node, "indices", ()):
            chosen = _indices(index if isinstance(index, ast.DiscreteSet) else index[0], scope)
            register = tuple(register[position] for position in chosen)
        return register

    def _spend(self, steps: float) -> None:
        """Loops, powers and nested definitions let a few lines stand for more gates than fit in memory."""
        self._steps += int(steps)
        if self._steps > _MAX_STEPS:
            raise ValueError(f"the program takes more than {_MAX_STEPS:,} steps to unroll")


def _check_call(name: str, wanted: tuple[int, int], angles: list[Any], qubits: Qubits) -> None:
    if wanted != (len(angles), len(qubits)):
        raise ValueError(f"{name} takes {wanted[0]} angle(s) and {wanted[1]} qubit(s)")


def _modifier(node: Any, scope: Scope) -> Any:
    number = 1 if node.argument is None else _value(node.argument, scope)
    if node.modifier.name in ("ctrl", "negctrl"):
        return ControlModifier(_whole(number), 0 if node.modifier.name == "negctrl" else None)
    return InverseModifier() if node.modifier.name == "inv" else PowerModifier(number)


def _indices(node: Any, scope: Scope) -> Sequence[int]:
    """One index, a set, or a range, which includes its end."""
    if isinstance(node, ast.RangeDefinition):
        step = 1 if node.step is None else _whole(_value(node.step, scope))
        return range(_whole(_value(node.start, scope)), _whole(_value(node.end, scope)) + (1 if step > 0 else -1), step)
    return [_whole(_value(item, scope)) for item in (node.values if isinstance(node, ast.DiscreteSet) else [node])]


def _whole(value: Any) -> int:
    if not isinstance(value, int | float) or not float(value).is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(value)


def _value(node: Any, scope: Scope) -> Any:
    """An expression as an integer, a float or a symbolic angle."""
    match node:
        case ast.IntegerLiteral() | ast.FloatLiteral():
            return node.value
        case ast.Identifier():
            if node.name not in scope:
                raise ValueError(f"{node.name} is not declared")
            return scope[node.name]
        case ast.UnaryExpression() if node.op.name == "-":
            return -_value(node.expression, scope)
        case ast.FunctionCall():
            return call(node.name.name, *(_value(argument, scope) for argument in node.arguments))
        case ast.BinaryExpression() if node.op.name in _OPERATORS:
            left, right = _value(node.lhs, scope), _value(node.rhs, scope)
            result = call(_OPERATORS[node.op.name], left, right)
            if not (isinstance(left, int) and isinstance(right, int)):
                return result
            if node.op.name == "/" and not float(result).is_integer():
                raise ValueError(f"{left} / {right} is rounded in OpenQASM 3 but not in 2; write {left}.0 / {right}")
            return _whole(result) if float(result).is_integer() else result
    raise ValueError("an expression may use numbers, inputs, + - * / ** and elementary functions only")
