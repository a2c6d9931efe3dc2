"""OpenQASM 2 and 3 programs as IR circuits, in the dialects that Qiskit, Braket, PennyLane, Cirq and pytket write.

Statements are carried out as they are read. A loop, or a call of a defined gate, reads its body again.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from qkern.errors import TooLargeError
from qkern.ir.expr import Angle, Weight
from qkern.ir.gates import GATES, Gate, Qubits
from qkern.ir.importing import Control, ImportedCircuit, Modifier, modified, recorded_phase, require_unrolled
from qkern.ir.library import BRAKET_GATES, QASM_GATES, QUANTINUUM_GATES
from qkern.ir.marks import marked
from qkern.ir.qasm.classical import ClassicalReader, LineError
from qkern.ir.qasm.expressions import BitRegister, NameUseError, Scope, Variable
from qkern.ir.qasm.values import Duration, WrappedAngle, as_float, as_integer
from qkern.ir.unitary import unitary_gates

_ALWAYS_KNOWN = BRAKET_GATES | QASM_GATES
_LIBRARIES = {"stdgates.inc": {}, "qelib1.inc": {}, "hqslib1.inc": QUANTINUUM_GATES}
"""The files that may be included, with the gates that each adds to those that are always known."""
_USUAL_NAMES = {"U": "u", "CX": "cx", "phase": "p", "cphase": "cp"}
_MODIFIERS = ("ctrl", "negctrl", "inv", "pow")
_UNSUPPORTED = {"while", "break", "continue", "end", "def", "extern", "return", "nop", "array", "complex"}
_UNSUPPORTED |= {"defcal", "defcalgrammar", "cal"}
_TOP_LEVEL_ONLY = ("include", "qubit", "qreg", "gate", "input", "output")
_IN_GATES = ("barrier", "delay", "reset", "for", "{")
"""The keywords that may stand in a gate's body. Qiskit writes ``initialize`` as a gate that resets."""


class _Definition(NamedTuple):
    angles: list[str]
    qubits: list[str]
    body: int
    """The position of its opening brace."""
    scope: Scope
    steps: int
    """About how many statements one call stands for."""


def read_qasm(text: str, *, expand_definitions: bool = False) -> ImportedCircuit:
    """The circuit of a program, whose inputs are its free parameters.

    A gate such as ``rzz`` that the program defines just as the IR does is read as that gate, unless
    ``expand_definitions`` is set.

    >>> read_qasm("qreg q[2]; creg c[2]; h q[0]; cx q[0], q[1]; measure q -> c;").circuit
    <Circuit 'qasm': 2 qubits, 2 gates>
    """
    if not isinstance(text, str):
        raise TypeError(f"from_qasm needs the text of a program, not a {type(text).__name__}")
    try:
        return _Reader(text.removeprefix("\ufeff"), expand_definitions).read()
    except (SyntaxError, LineError) as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("the OpenQASM program nests its expressions or gates too deeply") from None


class _Reader(ClassicalReader):
    def __init__(self, text: str, expand_definitions: bool) -> None:
        super().__init__(text)
        self._expand_definitions = expand_definitions
        self._emit: Callable[[list[Gate]], None] = self.recorder.add
        self._controls: Qubits = ()
        self._known = _ALWAYS_KNOWN
        self._opaque: set[str] = set()
        self._definitions: dict[str, _Definition] = {}
        self._uncalled: dict[str, _Definition] = {}
        self._open_body = math.inf
        """The position of the gate body being read, which can only call gates that were defined before it."""
        self._num_qubits = self._num_physical = 0
        self._uncountable = ""
        self.keywords |= {word: partial(self._register, word) for word in ("qubit", "qreg")}
        self.keywords |= {"include": self._include, "gate": self._define, "opaque": self._declare_opaque}
        self.keywords |= {"let": self._alias, "measure": self.measurement, "reset": self._reset}
        self.keywords |= {"barrier": self._barrier, "delay": self._delay, "box": self._box}

    def read(self) -> ImportedCircuit:
        if self.accept("OPENQASM"):
            if not re.fullmatch(r"[23](\.\d+)?", version := self.take()):
                raise ValueError(f"qkern reads OpenQASM 2 and 3, not {version}")
            self.expect(";")
        while self.peek():
            self.statement(self.globals)
        if self._num_qubits and self._num_physical:
            raise ValueError("qkern reads a program on declared qubits or on physical ones such as $0, but not on both")
        if not (width := self._num_qubits or self._num_physical):
            raise ValueError("the OpenQASM program has no qubits")
        results = self.output_bits or self.declared_bits or self.num_bits
        facts = {"physical": bool(self._num_physical), "uncountable": self._uncountable}
        read = self.recorder.result(width, "qasm", self.inputs, results, **facts)
        for definition in list(self._uncalled.values()):
            self.position = self._open_body = definition.body
            self._emit, angles = lambda _: None, [1.0] * len(definition.angles)
            self.check_statement(_body_scope(definition, angles, range(len(definition.qubits))))
        return read

    def statement(self, scope: Scope) -> None:
        start, word = self.position, self.peek()
        self._count_steps(1)
        try:
            # A variable may have the name of a gate, so the token after the name decides.
            if word in scope and not re.match(r"[\w$(]", self.tokens[start + 1]):
                self.assignment(scope)
            elif word in self._known or word in self._definitions or word in self._opaque:
                self._application(scope)
            elif word in self.keywords:
                if self._open_body < math.inf and word not in _IN_GATES:
                    raise NameUseError(f"{word} cannot be part of a gate")
                if word in _TOP_LEVEL_ONLY and scope is not self.globals:
                    raise NameUseError(f"{word} may only stand at the top level of a program")
                self.keywords[self.take()](scope)
            elif re.match(r"#?pragma\b", word):
                self._pragma(scope)
            elif word in _UNSUPPORTED or word == "@":
                raise ValueError(f"qkern does not read {'annotations' if word == '@' else f'{word} statements'}")
            elif word[:1].isdecimal() or word in ("(", "-", "!", "~"):
                self.value(scope)
                self.expect(";")
            else:
                self._application(scope)
        except (LineError, TooLargeError):
            raise
        except (ValueError, TypeError, ArithmeticError) as error:
            raise LineError(f"line {self.line(start)}: {error}") from error

    def measurement(self, scope: Scope, bits: Sequence[int] | None = None) -> None:
        qubits = self._qubits(scope)
        if bits is None:
            bits = self.bits(scope) if self.accept("->") else self.new_bits(len(qubits))
        self.expect(";")
        if len(bits) != len(qubits):
            raise ValueError("a measurement needs one bit for each qubit")
        for qubit, bit in zip(qubits, bits, strict=True):
            self.recorder.measure(qubit, bit)

    def _include(self, _: Scope) -> None:
        if (name := self.take()[1:-1]) not in _LIBRARIES:
            raise ValueError(f"only {', '.join(_LIBRARIES)} can be included, not {name}")
        self._known = self._known | _LIBRARIES[name]
        self.expect(";")

    def _register(self, keyword: str, scope: Scope) -> None:
        if keyword == "qubit":
            size, name = self.size(scope), self.name()
        else:
            name, size = self.name(), self.size(scope)
        qubits = range(self._num_qubits, self._num_qubits + (1 if size is None else size))
        self.declare(scope, name, qubits)
        self._num_qubits = qubits.stop
        self.expect(";")

    def _alias(self, scope: Scope) -> None:
        name = self.name()
        self.expect("=")
        is_classical = isinstance(scope.get(self.peek()), BitRegister)
        part = self.bits if is_classical else self._qubits
        members = tuple(part(scope))
        while self.accept("+"):
            self.expect("+")
            members += tuple(part(scope))
        if len(set(members)) < len(members):
            raise ValueError(f"the alias {name} names a qubit or a bit twice")
        self.declare(scope, name, BitRegister(members) if is_classical else members)
        self.expect(";")

    def _declare_opaque(self, _: Scope) -> None:
        self._opaque.add(self.name())
        self.skip_statement()

    def _define(self, scope: Scope) -> None:
        name = self.name()
        angles = self.listed(self.name, ")") if self.accept("(") else []
        qubits = self.listed(self.name, "{")
        if name in self._definitions or not qubits or len({*angles, *qubits}) < len(angles) + len(qubits):
            raise ValueError(f"the gate {name} is defined twice, has no qubits, or has two arguments of one name")
        self.position = body = self.position - 1
        self.skip_statement()
        called = (self._definitions.get(token) for token in self.tokens[body : self.position])
        steps = 1 + sum(definition.steps for definition in called if definition)
        visible = ((key, entry) for key, entry in scope.items() if not isinstance(entry, range | tuple))
        classical = {key: entry for key, entry in visible if not isinstance(entry, Variable) or entry.is_constant}
        self._definitions[name] = self._uncalled[name] = _Definition(angles, qubits, body, classical, steps)
        if name in GATES and GATES[name].definition and not self._expand_definitions:
            own = Gate(name, tuple(range(GATES[name].arity)), Weight(0) if GATES[name].is_rotation else None)
            given = [] if own.angle is None else [own.angle]
            fits = (len(angles), len(qubits)) == (len(given), len(own.targets))
            if fits and self._gates_of_definition(name, given, own.targets, ()) == own.expanded():
                del self._definitions[name]

    def _reset(self, scope: Scope) -> None:
        qubits = self._qubits(scope)
        self.expect(";")
        for qubit in qubits:
            self._emit([Gate("reset", (qubit,), None, self._controls)])

    def _barrier(self, scope: Scope) -> None:
        if qubits := self._operands(scope):
            self._emit([Gate("barrier", qubits)])

    def _seconds(self, scope: Scope) -> float | None:
        """The duration in square brackets, or ``None`` if only a device can know it."""
        if not isinstance(length := self.enclosed(scope, "[]"), Duration):
            raise ValueError("a duration needs a unit, such as 100ns")
        return None if math.isnan(length.seconds) else length.seconds

    def _delay(self, scope: Scope) -> None:
        seconds, qubits = self._seconds(scope), self._operands(scope)
        if not self.is_checking:
            self._emit([Gate("barrier", qubits)] * (len(qubits) > 1) + self.recorder.delays(qubits, seconds))

    def _box(self, scope: Scope) -> None:
        """Nothing may be moved into or out of a box, so it stands between barriers on its qubits."""
        if self.peek() == "[":
            self._seconds(scope)
            self.recorder.untimed_delay |= not self.is_checking
        start, gates = len(self.recorder.gates), self.recorder.gates
        self.expect("{")
        self.block(scope)
        if qubits := tuple(sorted({qubit for gate in gates[start:] for qubit in gate.qubits})):
            gates.insert(start, Gate("barrier", qubits))
            gates.append(gates[start])

    def _pragma(self, scope: Scope) -> None:
        """Braket writes unitaries, noise and results as pragmas. The specification has others ignored."""
        text = self.take()
        if found := re.match(r"#?pragma\s+braket\s+result\s+(\w+)(.*)", text):
            in_z = set(re.findall(r"(\w+)\s*(?:\(|all\b)", found[2])) <= {"z", "i"}
            if found[1] != "probability" and not (in_z and found[1] in ("sample", "expectation", "variance")):
                self._uncountable = f"the program asks for Braket's result {found[1]}{found[2].rstrip()}"
        elif found := re.match(r"#?pragma\s+braket\s+unitary\s*\((.*)\)(.*)", text):
            rows = re.findall(r"\[([^][]*)\]", re.sub(r"\s", "", found[1]).replace("im", "j"))
            operands = _Reader(found[2] + ";", False)
            qubits = operands._operands(scope)
            self._num_physical = max(self._num_physical, operands._num_physical)
            self._emit(unitary_gates([list(map(complex, row.split(","))) for row in rows], qubits, self._controls))
        elif found := re.match(r"#?pragma\s+braket\b(?!\s+verbatim\b)(.*)", text):
            advice = "; give the noise to the back end" * ("noise" in text)
            raise ValueError(f"qkern does not read Braket's pragma{found[1].rstrip()}{advice}")

    def _application(self, scope: Scope) -> None:
        """A gate, once for each qubit of the registers that it is given."""
        modifiers = []
        while (name := self.name()) in _MODIFIERS and name not in self._definitions:
            modifiers.append(self._modifier(name, scope))
        if not (name in self._known or name in self._definitions or name == "gphase"):
            if name in self._opaque:
                raise ValueError(f"the gate {name} is opaque, so it has no definition to run")
            raise NameUseError(f"{name} is not declared" if self.peek() == "=" else f"the gate {name} is not defined")
        values = self.listed(lambda: self.argument(scope), ")") if self.accept("(") else []
        if self.peek() == "[":
            raise ValueError("qkern does not read the duration of a gate")
        operands = self.listed(lambda: self._qubits(scope), ";")
        if len(sizes := set(map(len, operands)) - {1}) > 1:
            raise ValueError("the registers of a gate differ in size")
        # A whole turn changes these gates by a global phase at most, so an input angle needs no wrapping.
        is_periodic = values and (name in GATES or name == "cp" or len(operands) == 1)
        is_periodic = is_periodic and not (modifiers or self._controls or name in self._definitions)
        angles = [v.unwrapped if is_periodic and isinstance(v, WrappedAngle) else as_float(v) for v in values]
        base = partial(self._gates_of, name, angles)
        for index in range(max(sizes, default=1)):
            qubits = tuple([operand[index % len(operand)] for operand in operands])
            if len(set(qubits)) < len(qubits):
                raise ValueError(f"{name} names a qubit twice")
            gates = modified(base, modifiers, qubits, self._controls)
            self._count_steps(max(0, len(gates) - (index == 0)))
            self._emit(gates)

    def _modifier(self, name: str, scope: Scope) -> Modifier:
        number = self.enclosed(scope) if name == "pow" or (name != "inv" and self.peek() == "(") else 1
        self.expect("@")
        if name in ("inv", "pow"):
            return -1 if name == "inv" else as_float(number)
        require_unrolled(size := as_integer(number))
        if size < 1:
            raise ValueError(f"a gate cannot have {size} controls")
        return Control(size, (1 << size) - 1 if name == "ctrl" else 0)

    def _gates_of(self, name: str, angles: list[Angle], qubits: Qubits, controls: Qubits) -> list[Gate]:
        if name in self._definitions and self._definitions[name].body < self._open_body:
            gates = self._gates_of_definition(name, angles, qubits, controls)
        elif name == "gphase":
            _check_call(name, (1, len(qubits)), angles, qubits)
            return recorded_phase(angles[0], controls)
        elif (known := self._known.get(name)) is not None:
            _check_call(name, known[:2], angles, qubits)
            gates, name = [part.on(qubits, controls) for part in known.build(*angles)], _USUAL_NAMES.get(name, name)
        else:
            raise NameUseError(f"the gate {name} is not defined")
        return gates if controls else marked(name, qubits, gates)

    def _gates_of_definition(self, name: str, angles: list[Angle], qubits: Qubits, controls: Qubits) -> list[Gate]:
        definition = self._definitions[name]
        _check_call(name, (len(definition.angles), len(definition.qubits)), angles, qubits)
        gates: list[Gate] = []
        if self.is_checking:
            return gates
        require_unrolled(definition.steps)
        self._uncalled.pop(name, None)
        caller = self.position, self._open_body, self._emit, self._controls
        self.position, self._open_body = definition.body + 1, definition.body
        self._emit, self._controls = gates.extend, controls
        self.block(_body_scope(definition, angles, qubits))
        self.position, self._open_body, self._emit, self._controls = caller
        return gates

    def _operands(self, scope: Scope) -> Qubits:
        """The qubits up to the semicolon. None stands for all."""
        everything = range(self._num_qubits or self._num_physical)
        operands = self.listed(lambda: self._qubits(scope), ";") or [everything]
        return tuple(dict.fromkeys(qubit for operand in operands for qubit in operand))

    def _qubits(self, scope: Scope) -> Sequence[int]:
        if self.peek()[:1] == "$" and len(self.peek()) > 1:
            require_unrolled(qubit := int(self.take()[1:]))
            self._num_physical = max(self._num_physical, qubit + 1)
            return (qubit,)
        register: Any = scope.get(name := self.name())
        if type(register) not in (range, tuple):
            raise NameUseError(f"{name} is not a declared qubit")
        return self.indexed(name, register, scope)

    def _count_steps(self, steps: int) -> None:
        self.steps += steps
        require_unrolled(self.steps)


def _body_scope(definition: _Definition, angles: Sequence[Angle], qubits: Sequence[int]) -> Scope:
    values = [*angles, *((qubit,) for qubit in qubits)]
    return definition.scope | dict(zip(definition.angles + definition.qubits, values, strict=True))


def _check_call(name: str, wanted: tuple[int, int], angles: list[Angle], qubits: Qubits) -> None:
    if wanted != (len(angles), len(qubits)):
        raise NameUseError(f"{name} takes {wanted[0]} angle(s) and {wanted[1]} qubit(s)")
