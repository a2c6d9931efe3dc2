"""Braket circuits as IR circuits."""

import re
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from braket import circuits
from braket.circuits.measure import Measure

from qkern.ir import Angle, Feature, Gate, call
from qkern.ir.gates import Qubits
from qkern.ir.importing import Control, ImportedCircuit, Recorder, modified, recorded_phase
from qkern.ir.library import BRAKET_GATES
from qkern.ir.unitary import unitary_gates
from qkern_braket.writing import SYMPY_FUNCTIONS

_FUNCTIONS = {function: name for name, function in SYMPY_FUNCTIONS.items()}


def read_circuit(circuit: Any) -> ImportedCircuit:
    """The IR of a Braket circuit. Braket knows only the qubits that a circuit names, so they are its layout."""
    if not isinstance(circuit, circuits.Circuit):
        raise TypeError(f"expected a braket.circuits.Circuit, not a {type(circuit).__name__}")
    if not circuit.qubits:
        raise ValueError("the Braket circuit is empty")
    names = sorted((parameter.name for parameter in circuit.parameters), key=_natural_order)
    leaves = {name: Feature(index) for index, name in enumerate(names)}
    layout = tuple(sorted(map(int, circuit.qubits)))
    recorder = Recorder()
    for instruction in circuit.instructions:
        qubits = tuple(map(int, (*instruction.control, *instruction.target)))
        if isinstance(instruction.operator, Measure):
            for qubit in qubits:
                recorder.measure(qubit, len(recorder.measured))
        elif instruction.operator.name == "Barrier":
            recorder.add([Gate("barrier", qubits or layout)])
        elif not isinstance(instruction.operator, circuits.CompilerDirective):
            state = sum(bit << place for place, bit in enumerate(instruction.control_state))
            modifiers = [Control(len(instruction.control), state), instruction.power]
            recorder.add(modified(partial(_gates, instruction.operator, leaves), modifiers, qubits, ()))
    return recorder.result(layout[-1] + 1, "braket", names, physical=True, layout=layout)


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _gates(operator: Any, leaves: Mapping[str, Angle], qubits: Qubits, controls: Qubits) -> list[Gate]:
    name = operator.name.lower()
    if name == "unitary":
        return unitary_gates(operator.to_matrix(), qubits, controls)
    if name != "gphase" and name not in BRAKET_GATES:
        raise ValueError(f"the circuit holds {operator.name}, which is not a unitary gate that qkern can read")
    angles = [_angle(getattr(value, "expression", value), leaves) for value in getattr(operator, "parameters", ())]
    if name == "gphase":
        return recorded_phase(angles[0], controls)
    return [part.on(qubits, controls) for part in BRAKET_GATES[name].build(*angles)]


def _angle(value: Any, leaves: Mapping[str, Angle]) -> Angle:
    if not getattr(value, "free_symbols", None):
        return float(value)
    if value.is_Symbol:
        return leaves[value.name]
    if value.func not in _FUNCTIONS:
        raise ValueError(f"the angle {value} uses {value.func}; angles may use {', '.join(SYMPY_FUNCTIONS)}")
    name, args = _FUNCTIONS[value.func], [_angle(arg, leaves) for arg in value.args]
    return reduce(partial(call, name), args) if len(args) > 1 else call(name, *args)
