"""PennyLane's observables as sums of Pauli strings, and the basis that a tape's measurements share."""

from collections.abc import Hashable, Sequence
from functools import reduce
from numbers import Integral
from operator import matmul
from typing import Any

import pennylane as qml
from pennylane import measurements

from qkern.backend import TooLargeError
from qkern.ir import Observable
from qkern.ir.pauli import MAX_TERMS

SAMPLES = measurements.SampleMP, measurements.CountsMP, measurements.ProbabilityMP
"""The measurements whose wires become the bits of the counts."""


def read_observable(operator: Any, wires: Sequence[Hashable]) -> Observable:
    """An operator on a circuit whose qubit ``q`` is ``wires[q]``. With no ``wires``, they are qubit numbers."""
    if isinstance(operator, measurements.ExpectationMP) and operator.obs is not None:
        operator = operator.obs
    if isinstance(operator, qml.pauli.PauliWord):
        operator = operator.pauli_rep
    is_sentence = isinstance(operator, qml.pauli.PauliSentence)
    if not (is_sentence or isinstance(operator, qml.operation.Operator)):
        raise TypeError(f"qkern cannot measure a PennyLane {type(operator).__name__}; give an operator, such as X(0)")
    if (sentence := operator.pauli_rep) is not None:
        return Observable.from_terms(("".join(w.values()), _qubits(w, wires), weight) for w, weight in sentence.items())
    if isinstance(operator, qml.ops.Sum):
        return Observable(tuple(term for part in operator.operands for term in read_observable(part, wires).terms))
    if isinstance(operator, qml.ops.Prod):
        return reduce(matmul, (read_observable(part, wires) for part in operator.operands))
    if isinstance(operator, qml.ops.SProd):
        return read_observable(operator.base, wires) * complex(operator.scalar)
    qubits = _qubits(operator.wires, wires)
    if isinstance(operator, qml.ops.qubit.BasisStateProjector):
        return Observable.from_terms([("".join(str(int(bit)) for bit in operator.data[0]), qubits, 1.0)])
    if not (operator.has_matrix or operator.has_sparse_matrix):
        raise TypeError(f"qkern cannot measure {operator.name}, which has no matrix")
    if 4 ** len(qubits) > MAX_TERMS:
        raise TooLargeError(f"{operator.name} on {len(qubits)} wires is too large a matrix; write it in Pauli words")
    return Observable.from_matrix(
        operator.matrix() if operator.has_matrix else operator.sparse_matrix().toarray(), qubits
    )


def _qubits(named: Any, wires: Sequence[Hashable]) -> list[int]:
    for wire in named:
        if wire not in wires and (wires or not isinstance(wire, Integral) or int(wire) < 0):
            raise ValueError(f"the observable acts on the wire {wire!r}, which the circuit does not have")
    return [wires.index(wire) if wires else int(wire) for wire in named]


def measured_basis(tape: Any) -> tuple[list[Any], str]:
    """The operations that turn the basis of a tape's measurements into Z, or else the reason that there are none."""
    letters: dict[Hashable, str] = {}
    for measurement in tape.measurements:
        if not isinstance(measurement, (*SAMPLES, measurements.ExpectationMP, measurements.VarianceMP)):
            return [], f"the tape asks for {measurement}, which counts do not give"
        if measurement.mv is not None:
            continue
        if measurement.obs is None:
            words = [dict.fromkeys(measurement.wires or tape.wires, "Z")]
        elif isinstance(measurement.obs, qml.ops.qubit.BasisStateProjector):
            words = [dict.fromkeys(measurement.wires, "Z")]
        elif (words := measurement.obs.pauli_rep) is None:
            return [], f"the tape measures {measurement.obs.name}, which is not a sum of Pauli words"
        elif len(words) > 1 and isinstance(measurement, SAMPLES):
            return [], f"the tape samples the eigenvalues of the sum {measurement.obs}"
        for wire, letter in (item for word in words for item in word.items()):
            if letters.setdefault(wire, letter) != letter:
                return [], f"the tape measures the wire {wire!r} in both {letters[wire]} and {letter}"
    with qml.QueuingManager.stop_recording():
        return [op for wire, letter in letters.items() for op in getattr(qml, letter)(wire).diagonalizing_gates()], ""
