"""What a task would cost the sparse engine, judged from the gates alone."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from qkern.backend import Task
from qkern.ir import Circuit, Gate, Operation, Template
from qkern_local.sparse.schedule import NEGLIGIBLE, primitives
from qkern_local.survey import count_toffolis

# Seconds, on one core.
_PER_ROW = 1.5e-4
_PER_GATE = 1e-8
_PER_TERM = {"moves": 1e-11, "rephases": 1e-9, "branches": 1e-9}
_PER_ENTRY_AND_TERM = 1e-9
_PER_AMPLITUDE = 5e-9
_PER_PAULI, _PER_PAULI_AND_TERM = 4e-5, 1e-7
# Outside reversible logic, a branching gate usually has to sort the terms to find the pairs that it mixes.
_UNPAIRED = 20
_TOO_MANY_BRANCHED = 32


class _Survey(NamedTuple):
    gates: Counter[str]
    """How many gates permute the terms ("moves"), change phases ("rephases") or split terms in two ("branches")."""
    branched: frozenset[int]
    """The qubits that some gate puts in superposition."""


def seconds(task: Task, max_terms: int) -> float:
    """An estimate of the time for a task, which is infinite if the terms would pass the limit.

    Each qubit that branches doubles the terms. Reversible logic, known by its gates of the Toffoli kind, is taken to
    uncompute: a block that branches is charged for its own qubits only, and no circuit is ruled out beforehand.
    """
    template = task.template
    is_logic, whole, parts = _surveyed(template)
    if not is_logic and 1 << len(whole.branched) > max_terms:
        return math.inf
    bound = min(1 << len(whole.branched), max_terms)
    per_row = _PER_ROW
    for part in parts:
        terms = min(1 << len(part.branched), max_terms) if part.branched else bound
        per_row += sum(times * (_PER_GATE + terms * _PER_TERM[effect]) for effect, times in part.gates.items())
    final_terms = math.sqrt(bound) if is_logic else bound
    # A qubit that ends in a definite value is read at almost no cost.
    per_pauli = (_PER_PAULI + _PER_PAULI_AND_TERM * final_terms) * len(whole.branched) / template.num_qubits
    reading = {
        "states": task.rows * _PER_AMPLITUDE * 2.0 ** min(template.num_qubits, 64),
        "overlaps": task.entries * _PER_ENTRY_AND_TERM * final_terms,
        "expectations": task.rows * len(task.paulis) * (_PER_AMPLITUDE + per_pauli),
        "samples": task.rows * (_PER_ROW + _PER_AMPLITUDE * min(task.shots, final_terms) * template.num_qubits),
    }
    return task.rows * per_row * (1 if is_logic else _UNPAIRED) + reading[task.kind]


@lru_cache(maxsize=64)
def _surveyed(template: Template) -> tuple[bool, _Survey, list[_Survey]]:
    """Whether the template is reversible logic, what all its gates do, and the parts that are charged apart."""
    is_logic, operations, width = count_toffolis(template.circuit) > 0, template.circuit.operations, template.num_qubits
    if not is_logic:
        # A first layer that puts all qubits, or very many, in superposition says enough.
        first = (op for op in operations[: 4 * width] if isinstance(op, Gate) and len(op.targets) == 1)
        early = frozenset(gate.targets[0] for gate in first if _effect(gate, False) == "branches")
        if len(early) >= min(width, _TOO_MANY_BRANCHED):
            dense = _Survey(Counter(branches=template.circuit.gate_counts().total()), early)
            return False, dense, [dense]
    # Logic that gets its superposition from Hadamard gates uses rx by a data angle to load a bit.
    loads_bits = is_logic and "h" in template.circuit.gate_counts()

    @cache
    def of_circuit(circuit: Circuit) -> _Survey:
        return survey(circuit.operations)

    def survey(operations: Iterable[Operation]) -> _Survey:
        gates: Counter[str] = Counter()
        branched: set[int] = set()
        for operation in operations:
            if isinstance(operation, Gate):
                for gate in primitives(operation):
                    effect = _effect(gate, loads_bits)
                    gates[effect] += 1
                    branched.update(gate.targets if effect == "branches" else ())
            else:
                inner = of_circuit(operation.circuit)
                gates.update({effect: times * operation.repeat for effect, times in inner.gates.items()})
                branched.update(operation.targets[qubit] for qubit in inner.branched)
        return _Survey(gates, frozenset(branched))

    whole = survey(operations)
    if not is_logic:
        return False, whole, [whole]
    loose = survey([operation for operation in operations if isinstance(operation, Gate)]).gates
    blocks = [survey((operation,)) for operation in operations if not isinstance(operation, Gate)]
    return True, whole, [_Survey(loose, frozenset()), *blocks]


def _effect(gate: Gate, loads_bits: bool) -> str:
    if gate.name in ("x", "swap") or (loads_bits and gate.name == "rx" and gate.slot is not None):
        return "moves"
    if gate.kind.is_diagonal:
        return "moves" if len(gate.controls) > 2 else "rephases"
    if gate.slot is None and abs(gate.kind.matrix(gate.value(()))[0]).min() < NEGLIGIBLE:
        return "rephases"
    return "branches"
