"""OpenQASM 3 output."""

from collections.abc import Iterable, Sequence

from qkern.ir.expr import Expr, Weight
from qkern.ir.gates import Gate

_STANDARD = {"x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "rx", "ry", "rz", "p", "swap"}
_STANDARD_CONTROLLED = {"cx", "cy", "cz", "ch", "cp", "crx", "cry", "crz", "ccx", "cswap"}


def write_qasm(
    gates: Iterable[Gate], num_qubits: int, inputs: Iterable[Expr], measured: Sequence[int], physical: bool
) -> str:
    """The program text. It has no sub-circuits, since a gate definition may not multiply its arguments."""
    wires = [f"${q}" if physical else f"q[{q}]" for q in range(num_qubits)]
    definitions: dict[str, str] = {}
    body = [_statement(gate, wires, definitions) for gate in gates]
    lines = ["OPENQASM 3.0;", 'include "stdgates.inc";', *definitions.values()]
    lines += [f"input float[64] {leaf};" for leaf in inputs]
    lines += [] if physical else [f"qubit[{num_qubits}] q;"]
    lines += [f"bit[{len(measured)}] c;"] if measured else []
    lines += body + [f"c[{bit}] = measure {wires[qubit]};" for bit, qubit in enumerate(measured)]
    return "\n".join(lines) + "\n"


def _statement(gate: Gate, wires: Sequence[str], definitions: dict[str, str]) -> str:
    """One line. A gate that the standard library lacks is added to ``definitions``, after those it needs."""
    if gate.name == "delay":
        return f"delay[{gate.angle}s] {wires[gate.targets[0]]};"
    if gate.name not in _STANDARD and gate.name not in definitions and not gate.is_directive and gate.kind.definition:
        own = Gate(gate.name, tuple(range(gate.kind.arity)), Weight(0) if gate.kind.is_rotation else None)
        names = [f"a{q}" for q in own.targets]
        body = [_statement(part, names, definitions) for part in own.expanded()]
        definitions[gate.name] = f"gate {_call(own, names)} {{ {' '.join(body)} }}"
    return _call(gate, wires) + ";"


def _call(gate: Gate, wires: Sequence[str]) -> str:
    plain = not gate.controls or gate.label in _STANDARD_CONTROLLED
    name = gate.label if plain else f"ctrl({len(gate.controls)}) @ {gate.name}"
    return name + ("" if gate.angle is None else f"({gate.angle})") + " " + ", ".join(wires[q] for q in gate.qubits)
