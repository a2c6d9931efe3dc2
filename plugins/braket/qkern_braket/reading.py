"""Braket's circuits as IR circuits, and its observables as sums of Pauli strings."""

import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import islice
from operator import matmul
from typing import Any

from braket import circuits
from braket.circuits.compiler_directives import Barrier, EndVerbatimBox, StartVerbatimBox
from braket.circuits.measure import Measure
from braket.circuits.observables import Hermitian, I, StandardObservable, Sum, TensorProduct
from braket.circuits.result_types import Expectation, Probability, Sample, Variance
from braket.experimental_capabilities.iqm.classical_control import CCPRx, MeasureFF

from qkern.ir import Angle, Condition, Feature, Gate, Observable, call
from qkern.ir.gates import Qubits
from qkern.ir.importing import Control, ImportedCircuit, Recorder, modified, recorded_phase
from qkern.ir.library import BRAKET_GATES, BRAKET_NAMES
from qkern.ir.marks import marked
from qkern.ir.unitary import unitary_gates
from qkern_braket.writing import SYMPY_FUNCTIONS

MARKED_NAMES = {name: name for name in (*BRAKET_GATES, "unitary")} | {n: label for label, n in BRAKET_NAMES.items()}
"""For each of Braket's gates, the name under which a noise model finds it: its IR label, if it has one."""
_FUNCTIONS = {function: name for name, function in SYMPY_FUNCTIONS.items()}
_FROM_COUNTS = Sample, Expectation, Variance, Probability


def read_circuit(circuit: Any) -> ImportedCircuit:
    """The IR of a Braket circuit. Braket knows only the qubits that a circuit names, so they are its layout."""
    if not isinstance(circuit, circuits.Circuit):
        raise TypeError(f"expected a braket.circuits.Circuit, not a {type(circuit).__name__}")
    if not circuit.qubits:
        raise ValueError("the Braket circuit is empty")
    names = sorted((parameter.name for parameter in circuit.parameters), key=_natural_order)
    leaves = {name: Feature(index) for index, name in enumerate(names)}
    layout = tuple(sorted(map(int, circuit.qubits)))
    recorder, verbatim = Recorder(), False
    results: list[int] = []
    feedback: dict[int, int] = {}  # the bit of each feedback key, which Braket does not return
    for instruction in circuit.instructions:
        if isinstance(operator := instruction.operator, Measure):
            results.append(len(recorder.measured))
            recorder.measure(int(instruction.target[0]), results[-1])
        elif isinstance(operator, MeasureFF):
            feedback[operator.parameters[0]] = bit = len(recorder.measured)
            recorder.measure(int(instruction.target[0]), bit)
            recorder.add([Gate("rz", (int(instruction.target[0]),), 0.0)])  # so that it is not taken for a final one
        elif isinstance(operator, CCPRx):
            *values, key = operator.parameters
            if key not in feedback:
                raise ValueError(f"cc_prx reads the feedback key {key}, which no measure_ff has written")
            angles = [_angle(getattr(value, "expression", value), leaves) for value in values]
            with recorder.when(Condition.bit(feedback[key])):
                recorder.add(part.on([int(instruction.target[0])]) for part in BRAKET_GATES["prx"].build(*angles))
        elif isinstance(instruction.operator, Barrier):
            recorder.add([Gate("barrier", tuple(map(int, instruction.target)) or layout)])
        elif isinstance(instruction.operator, StartVerbatimBox | EndVerbatimBox):
            verbatim = True
        else:
            recorder.add(_instruction_gates(instruction, leaves))
    uncountable = _uncountable(circuit)
    rotations = [] if uncountable else circuit.basis_rotation_instructions
    basis = [gate for rotation in rotations for gate in _instruction_gates(rotation, {}, label="basis")]
    facts = {"physical": verbatim, "layout": layout, "basis": tuple(basis), "uncountable": uncountable}
    return recorder.result(layout[-1] + 1, "braket", names, results, **facts)


def _uncountable(circuit: Any) -> str:
    """Why the circuit's result types cannot be computed from one set of counts, if they cannot."""
    for result in circuit.result_types:
        if not isinstance(result, _FROM_COUNTS):
            return f"the circuit has the result type {result.name}, which counts do not give"
        if isinstance(getattr(result, "observable", None), Sum):
            return f"the circuit's {result.name} is of a Sum, which has no one basis"
    return "" if circuit.observables_simultaneously_measurable else "the circuit's result types need different bases"


def _instruction_gates(instruction: Any, leaves: Mapping[str, Angle], label: str | None = None) -> list[Gate]:
    qubits = tuple(map(int, (*instruction.control, *instruction.target)))
    state = sum(bit << place for place, bit in enumerate(instruction.control_state))
    modifiers = [Control(len(instruction.control), state), instruction.power]
    gates = modified(partial(_gates, instruction.operator, leaves), modifiers, qubits, ())
    # Braket's noise models go by the gate and its target, whatever its controls and its power are.
    return marked(MARKED_NAMES.get(instruction.operator.name.lower(), "gphase"), qubits, gates, label)


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]


def _gates(operator: Any, leaves: Mapping[str, Angle], qubits: Qubits, controls: Qubits) -> list[Gate]:
    name = operator.name.lower()
    if isinstance(operator, circuits.Gate.Unitary):
        return unitary_gates(operator.to_matrix(), qubits, controls)
    # A user's own class of gate may have the name of one of Braket's.
    if type(operator).__module__ != circuits.gates.__name__ or (name != "gphase" and name not in BRAKET_GATES):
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


def read_observable(observable: Any, _wires: object = ()) -> Observable:
    """On its targets or, if it has none, on all the qubits that the circuit names, in ascending order."""
    if isinstance(observable, Sum):
        parts = list(map(read_observable, observable.summands))
        if len({part.num_qubits for part in parts}) > 1:
            raise ValueError("the terms of a Braket Sum differ in width and name no qubits; write X(0) in place of X()")
        return Observable(tuple(term for part in parts for term in part.terms), parts[0].num_qubits)
    if not isinstance(observable, I | StandardObservable | Hermitian | TensorProduct):
        raise TypeError(
            f"qkern cannot measure a Braket {type(observable).__name__}; it measures X, Y, Z, H, I and Hermitian "
            "observables, and their tensor products and sums"
        )
    if observable.targets:
        return _observable_on(observable, list(map(int, observable.targets)), None)
    return _observable_on(observable, range(observable.qubit_count), observable.qubit_count)


def _observable_on(observable: Any, qubits: Sequence[int], width: int | None) -> Observable:
    if not isinstance(observable, TensorProduct):
        return Observable.from_matrix(observable.to_matrix(), qubits, width)
    rest = iter(qubits)
    factors = [_observable_on(factor, list(islice(rest, factor.qubit_count)), width) for factor in observable.factors]
    return reduce(matmul, factors) * complex(observable.coefficient)
