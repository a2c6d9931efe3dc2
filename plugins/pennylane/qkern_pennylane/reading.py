"""PennyLane operations as IR gates. Their parameters may be numbers or symbols."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from math import prod
from numbers import Integral
from operator import ne
from typing import Any

import numpy as np
import pennylane as qml

from qkern.backend import TooLargeError
from qkern.ir import Angle, Circuit, Condition, Gate, undo
from qkern.ir.conditions import FALSE, TRUE
from qkern.ir.gates import Qubits, global_phase, open_controls
from qkern.ir.importing import ImportedCircuit, Recorder, modified
from qkern.ir.unitary import evolution_gates, require_small, unitary_gates
from qkern_pennylane.noise import in_device_order, is_read_for_noise, written_gates
from qkern_pennylane.observables import SAMPLES, measured_basis
from qkern_pennylane.operations import OPERATIONS
from qkern_pennylane.symbols import Symbol, as_angle, as_number, parts

_NAMES = {kind: name for name, kind in OPERATIONS.items()}
_WITHOUT_EFFECT = (qml.Identity, qml.Snapshot, qml.WireCut)
_MOST_TESTED_BITS = 16
"""A PennyLane condition is a Python function, which is called on every value of its bits."""

_Numbering = Mapping[Hashable, int]


def read_tape(tape: Any) -> ImportedCircuit:
    """A tape of numbers. Wires that are whole numbers keep them, and others are numbered as they appear."""
    wires = list(tape.wires)
    if is_read_for_noise():
        wires = in_device_order(wires)
    elif wires and all(isinstance(wire, Integral) and int(wire) >= 0 for wire in wires):
        wires = list(range(max(wires) + 1))
    recorder, (rotations, uncountable) = Recorder(), measured_basis(tape)
    recorder.add(operations_circuit(tape.operations, wires).gates())
    bits, results = _measurement_bits(tape), list[int]()
    for measurement in tape.measurements:
        if measurement.mv is not None:
            values = measurement.mv if isinstance(measurement.mv, list | tuple) else [measurement.mv]
            results += [bits[source] for value in values for source in value.measurements]
            if any(value.has_processing for value in values):
                uncountable = "the tape asks for a function of mid-circuit measurements, which counts do not give"
        elif isinstance(measurement, SAMPLES):
            for wire in measurement.wires or wires:
                results.append(len(recorder.measured))
                recorder.measure(wires.index(wire), results[-1])
    if bits and len(set(results)) < len(results):
        uncountable = "the tape asks for one mid-circuit measurement twice"
    if rotations and is_read_for_noise():
        uncountable = "the tape measures X or Y, and the device would add noise to the rotation into that basis"
    basis = tuple(tape_circuit(qml.tape.QuantumScript(rotations), wires).gates())
    return recorder.result(
        len(wires), "pennylane", (), results, wires=tuple(wires), basis=basis, uncountable=uncountable
    )


def operations_circuit(operations: Sequence[Any], wires: Sequence[Hashable]) -> Circuit:
    """The operations as ``default.qubit`` would run them, with ``wires[q]`` as qubit ``q``."""
    try:
        return tape_circuit(qml.tape.QuantumScript(map(_principal_root, operations)), wires)
    except TypeError as error:
        raise ValueError(f"the tape cannot be read: {error}") from error


def tape_circuit(tape: Any, wires: Sequence[Hashable]) -> Circuit:
    """The operations of a tape, with ``wires[q]`` as qubit ``q``."""
    if not wires:
        raise TypeError("it applies no gates")
    qubits, bits = {wire: qubit for qubit, wire in enumerate(wires)}, _measurement_bits(tape)

    def unitary(op: Any) -> list[Gate]:
        try:
            return list(_gates(op, qubits, ()))
        except TooLargeError:
            raise
        except ValueError as error:
            raise TypeError(f"in {op.name}, {error}") from error

    def read(op: Any) -> list[Gate]:
        if isinstance(op, qml.ops.Conditional):
            test = _condition(op.meas_val, bits)
            return [g if g.is_directive else replace(g, condition=test & (g.condition or TRUE)) for g in read(op.base)]
        if not op.name.startswith("MidMeasure") or op not in bits:
            return written_gates(op, wires, unitary) if is_read_for_noise() else unitary(op)
        if op.postselect is not None:
            raise TypeError("qkern does not postselect; sample the measurement, and filter the counts")
        qubit = (qubits[op.wires[0]],)
        # The rotation by 0 keeps the measurement from being taken for a final one, which expectations leave out.
        return [Gate("measure", qubit, bit=bits[op]), Gate("reset", qubit) if op.reset else Gate("rz", qubit, 0.0)]

    with qml.QueuingManager.stop_recording():
        return Circuit(len(wires), list(chain.from_iterable(map(read, tape.operations))), "pennylane")


def _measurement_bits(tape: Any) -> dict[Any, int]:
    """The classical bit of each mid-circuit measurement."""
    return {op: bit for bit, op in enumerate(op for op in tape.operations if op.name.startswith("MidMeasure"))}


def _condition(value: Any, bits: Mapping[Any, int]) -> Condition:
    """What ``qml.cond`` tests, from its truth table."""
    tested = [bits[measurement] for measurement in value.measurements]
    if len(tested) > _MOST_TESTED_BITS:
        raise TypeError(f"qml.cond tests {len(tested)} measurements, and the limit is {_MOST_TESTED_BITS}")
    # PennyLane lists the measurements in a random order, which must not reach the circuit's hash.
    table = np.reshape([bool(result) for _, result in value.items()], (2,) * len(tested))
    return _from_truth_table(sorted(tested), table.transpose(np.argsort(tested)).ravel().tolist())


def _from_truth_table(bits: list[int], table: list[bool]) -> Condition:
    """The condition with this truth table, in which the first bit is the most significant."""
    if all(table) or not any(table):
        return TRUE if table[0] else FALSE
    first, (low, high) = Condition.bit(bits[0]), (table[: len(table) // 2], table[len(table) // 2 :])
    if low == high or all(map(ne, low, high)):
        return _from_truth_table(bits[1:], low) ^ (FALSE if low == high else first)
    return (~first & _from_truth_table(bits[1:], low)) | (first & _from_truth_table(bits[1:], high))


def _principal_root(op: Any) -> Any:
    """``default.qubit`` takes the principal root of a matrix, where PennyLane's decomposition divides the angle."""
    inner = op
    while isinstance(inner, qml.ops.Adjoint | qml.ops.Controlled):
        inner = inner.base
    if not (isinstance(inner, qml.ops.Pow) and inner.z % 1 and inner.has_decomposition and op.has_matrix):
        return op
    require_small(len(op.wires))
    with qml.QueuingManager.stop_recording():
        if np.allclose(inner.matrix(), qml.matrix(qml.tape.QuantumScript(_decomposition(inner)), inner.wires)):
            return op
        return qml.QubitUnitary(op.matrix(), op.wires)


def _gates(op: Any, qubits: _Numbering, controls: Qubits) -> Iterator[Gate]:
    """``op`` under ``controls``. Its global phase is kept wherever a control makes it matter."""
    if isinstance(op, qml.GlobalPhase):
        yield from global_phase(-as_angle(op.data[0]), controls) if controls else ()
        return
    if isinstance(op, _WITHOUT_EFFECT):
        return
    if outside := [wire for wire in op.wires if wire not in qubits]:
        raise TypeError(f"{op.name} uses the work wire {outside[0]!r}; put qml.Identity on it")
    own = tuple(qubits[wire] for wire in op.wires)
    if name := _NAMES.get(type(op)):
        yield Gate(name, own, as_angle(op.data[0]) if op.data else None, controls)
    elif isinstance(op, qml.Barrier):
        if not op.hyperparameters["only_visual"]:
            yield Gate("barrier", own or tuple(qubits.values()))
    elif isinstance(op, qml.ops.Adjoint):
        yield from undo(list(_gates(op.base, qubits, controls)))
    elif isinstance(op, qml.ops.Controlled):
        more = tuple(qubits[wire] for wire in op.control_wires)
        state = sum(bool(value) << bit for bit, value in enumerate(op.control_values))
        yield from open_controls(more, state, _gates(op.base, qubits, controls + more))
    elif isinstance(op, qml.ops.Exp):
        yield from _exponential(op.base, op.coeff, qubits, controls)
    elif isinstance(op, qml.ops.Conditional) or op.name.startswith(("MidMeasure", "PauliMeasure")):
        raise TypeError(f"{op.name} is not made of unitary gates; of measurements, qkern reads plain qml.measure")
    else:
        try:
            steps = _decomposition(op)
        except qml.exceptions.DecompositionUndefinedError:
            yield from _undecomposed(op, own, qubits, controls)
        else:
            yield from (gate for step in steps for gate in _gates(step, qubits, controls))


def _decomposition(op: Any) -> list[Any]:
    """PennyLane's decomposition, or an equal one where it has none or would need the values of the parameters."""
    try:
        steps = op.decomposition()
    except (TypeError, ValueError, qml.exceptions.DecompositionUndefinedError):
        if op.has_generator and not isinstance(op, qml.ops.Pow):
            return [qml.exp(op.generator(), 1j * op.data[0])]
        if not isinstance(op, qml.SelectPauliRot):
            raise
        *selectors, target = op.wires
        rotation = getattr(qml, "R" + op.hyperparameters["rot_axis"])
        cases = zip(op.data[0], product((0, 1), repeat=len(selectors)), strict=True)
        return [qml.ctrl(rotation(angle, target), selectors, state) for angle, state in cases]
    return [steps] if isinstance(steps, qml.operation.Operator) else list(steps)  # a power of exp gives no list


def _undecomposed(op: Any, own: Qubits, qubits: _Numbering, controls: Qubits) -> list[Gate]:
    if isinstance(op, qml.ops.Pow):
        return modified(lambda _, under: list(_gates(op.base, qubits, under)), [as_angle(op.z)], own, controls)
    if not op.has_matrix:
        raise TypeError(f"{op.name} is not made of unitary gates")
    require_small(len(own))
    return unitary_gates(op.matrix(), own, controls)


def _exponential(generator: Any, coefficient: Any, qubits: _Numbering, controls: Qubits) -> Iterator[Gate]:
    """``exp(coefficient generator)``, exactly: term by term where the terms commute, and otherwise by eigenvectors."""
    while isinstance(generator, qml.ops.SProd):
        generator, coefficient = generator.base, generator.scalar * coefficient
    terms = _pauli_terms(generator)
    if all(a.commutes_with(b) for (_, a), (_, b) in combinations(terms, 2)):
        for factor, word in terms:
            time = _evolution_time(factor * coefficient)
            if not word:
                yield from global_phase(-time, controls)
                continue
            (rotation,) = qml.evolve(word.operation(), 1.0).decomposition()
            angle = as_number(float(np.real(rotation.data[0])) * time)
            yield from _gates(qml.ops.functions.bind_new_parameters(rotation, [angle]), qubits, controls)
        return
    if any(isinstance(factor, Symbol) for factor, _ in terms):
        raise TypeError("it evolves under terms that do not commute and depend on the data; use qml.TrotterProduct")
    require_small(len(generator.wires))
    matrix = qml.matrix(generator)
    if np.allclose(matrix, -matrix.conj().T):
        matrix, coefficient = -1j * matrix, 1j * coefficient
    if not np.allclose(matrix, matrix.conj().T):
        raise TypeError("it takes an exponential that is not unitary")
    levels, vectors = np.linalg.eigh(matrix)
    own = tuple(qubits[wire] for wire in generator.wires)
    yield from evolution_gates(vectors, levels, -_evolution_time(coefficient), own, controls)


def _evolution_time(coefficient: Any) -> Angle:
    """``t``, of the coefficient ``-i t``."""
    real, imaginary = parts(coefficient)
    if real != 0:
        raise TypeError("it takes an exponential that is not unitary")
    return -imaginary


def _pauli_terms(operator: Any) -> list[tuple[Any, Any]]:
    """A factor, perhaps a symbol, for each Pauli word. PennyLane's own form needs the factors' values."""
    if isinstance(operator, qml.ops.SProd):
        return [(operator.scalar * factor, word) for factor, word in _pauli_terms(operator.base)]
    if isinstance(operator, qml.ops.Sum):
        return [term for operand in operator.operands for term in _pauli_terms(operand)]
    if isinstance(operator, qml.ops.Prod) and any(isinstance(value, Symbol) for value in operator.data):
        terms = []
        for choice in product(*map(_pauli_terms, operator.operands)):
            factors, words = zip(*choice, strict=True)
            ((word, phase),) = qml.prod(qml.Identity(), *(word.operation() for word in words)).pauli_rep.items()
            terms.append((prod(factors, start=phase), word))
        return terms
    if (sentence := operator.pauli_rep) is None:
        require_small(len(operator.wires))
        sentence = qml.pauli_decompose(qml.matrix(operator), wire_order=operator.wires, pauli=True)
    return [(factor, word) for word, factor in sentence.items()]
