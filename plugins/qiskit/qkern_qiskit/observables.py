"""Qiskit's operators as observables."""

from typing import Any

from qiskit.primitives.containers.observables_array import ObservablesArray
from qiskit.quantum_info import Operator, Pauli, PauliList, ScalarOp, SparseObservable, SparsePauliOp

from qkern.ir import Observable


def load_observable(given: Any, wires: object = ()) -> Observable | list[Observable]:
    """One observable, or a list for a ``PauliList`` or an ``ObservablesArray``, which is flattened."""
    if isinstance(given, PauliList):
        return list(map(_one, given))
    if isinstance(given, ObservablesArray):
        return list(map(_one, given.sparse_observables_array().flat))
    return _one(given)


def _one(given: Any) -> Observable:
    if isinstance(given, Pauli):
        given = SparsePauliOp(given)  # which moves a sign, as in -XY, into the weight
    if isinstance(given, SparsePauliOp | SparseObservable):
        return Observable.from_terms(given.to_sparse_list() or [("", (), 0.0)], given.num_qubits)
    if isinstance(given, ScalarOp) and given.num_qubits:
        return Observable.from_terms([("", (), given.coeff)], given.num_qubits)
    if isinstance(given, Operator) and given.num_qubits:
        return Observable.from_matrix(given.data, range(given.num_qubits)[::-1], given.num_qubits)
    raise TypeError(
        f"this {type(given).__name__} is not an observable on qubits. From Qiskit, give a Pauli, PauliList, "
        "SparsePauliOp, SparseObservable, ObservablesArray, ScalarOp or Operator"
    )
