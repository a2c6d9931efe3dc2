"""IR circuits as Braket circuits."""

from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Any

import sympy
from braket import circuits
from braket.circuits.translations import BRAKET_GATES

from qkern.compile import decompose
from qkern.compile.dynamic import with_deferred_outcome
from qkern.ir import Angle, Call, Circuit, Expr
from qkern.ir.expr import OPERATORS
from qkern.ir.library import BRAKET_NAMES

_LABELS = frozenset(BRAKET_NAMES)
SYMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{same: getattr(sympy, same) for same in ("exp", "log", "sin", "cos", "tan", "tanh")},
    "arcsin": sympy.asin,
    "arccos": sympy.acos,
    "arctan": sympy.atan,
    "absolute": sympy.Abs,
    "add": sympy.Add,
    "multiply": sympy.Mul,
    "power": sympy.Pow,
}
_WRITTEN_AS: dict[str, Callable[..., Any]] = {
    **SYMPY_FUNCTIONS,
    **OPERATORS,
    "sqrt": sympy.sqrt,
    # OpenQASM lacks these two.
    "absolute": lambda a: sympy.sqrt(a**2),
    "tanh": lambda a: 1 - 2 / (sympy.exp(2 * a) + 1),
}


def write_circuit(circuit: Circuit) -> Any:
    """A Braket circuit on the same qubits, with the free parameters ``x_0``, ``x_1``, ... and ``w_0``, ``w_1``, ...

    Braket's circuits measure only at their end, so a dynamic one is deferred and then measures its bits in their order.
    """
    measured: tuple[int, ...] = ()
    if circuit.is_dynamic:
        bits = sorted({gate.bit for gate in circuit.gates() if gate.bit is not None})
        circuit, measured = with_deferred_outcome(circuit, tuple(~bit for bit in bits))

    @cache
    def symbolic(angle: Angle) -> Any:
        if isinstance(angle, Call):
            return _WRITTEN_AS[angle.function](*map(symbolic, angle.args))
        return sympy.Symbol(str(angle)) if isinstance(angle, Expr) else sympy.Float(angle, 17)

    def parameter(angle: Angle) -> Any:
        if isinstance(angle, Call):
            value = symbolic(angle)
            return circuits.FreeParameterExpression(value) if value.free_symbols else float(value)
        return circuits.FreeParameter(str(angle)) if isinstance(angle, Expr) else angle

    written = circuits.Circuit()
    for is_directive, gates in groupby(circuit.gates(), lambda gate: gate.is_directive):
        for gate in gates if is_directive else decompose(Circuit(circuit.num_qubits, gates), _LABELS).gates():
            if is_directive:  # Braket has no delay, so a barrier takes its place
                written.barrier(gate.targets)
            else:
                made = BRAKET_GATES[BRAKET_NAMES[gate.label]](*([] if gate.angle is None else [parameter(gate.angle)]))
                written.add_instruction(circuits.Instruction(made, gate.qubits))
    for qubit in sorted(set(range(circuit.num_qubits)) - set(written.qubits)):  # Braket drops idle qubits
        written.i(qubit)
    return written.measure(measured) if measured else written
