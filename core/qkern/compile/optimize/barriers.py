"""Where barriers go."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from qkern.ir import Block, Circuit, Gate, Operation


@lru_cache(maxsize=256)
def with_oracle_barriers(circuit: Circuit) -> Circuit:
    """The circuit with a barrier on each side of every oracle, so that each query is made in full."""
    operations: list[Operation] = []
    for op in circuit.operations:
        if isinstance(op, Gate):
            operations.append(op)
        elif op.circuit.name.removesuffix("_inv") == "oracle":
            barrier = Gate("barrier", op.qubits)
            query = Circuit(circuit.num_qubits, [barrier, replace(op, repeat=1), barrier], "query")
            operations.append(Block(query, tuple(range(circuit.num_qubits)), repeat=op.repeat))
        else:
            inner = with_oracle_barriers(op.circuit)
            operations.append(op if inner == op.circuit else replace(op, circuit=inner))
    return circuit if tuple(operations) == circuit.operations else Circuit(circuit.num_qubits, operations, circuit.name)


def without_idle_barriers(gates: Iterable[Gate], measured: Iterable[int]) -> list[Gate]:
    """The gates, with each barrier narrowed to the qubits that are used, as the others need no place on the device."""
    gates = list(gates)
    if all(gate.name != "barrier" for gate in gates):
        return gates
    used = {qubit for gate in gates if gate.name != "barrier" for qubit in gate.qubits}.union(measured)
    return [
        Gate("barrier", tuple(qubit for qubit in gate.qubits if qubit in used)) if gate.name == "barrier" else gate
        for gate in gates
        if not used.isdisjoint(gate.qubits)
    ]
