"""What a template would cost the sparse engine, judged from its gates alone."""

import math
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple

from qkern.ir import Circuit, Gate, Template
from qkern_local.sparse.program import NEGLIGIBLE, primitives

# Seconds, on one core.
_PER_ROW = 3e-4
_PER_GATE = 2e-8
_PER_TERM = {"moves": 1e-11, "rephases": 1e-9, "branches": 1e-8}
_PER_ENTRY_AND_TERM = 1e-9


class _Survey(NamedTuple):
    gates: Counter[str]
    """How many gates run, by what they do to the terms."""
    branched: frozenset[int]
    """The qubits that some gate puts in superposition."""


def seconds(template: Template, rows: int, entries: int, max_terms: int) -> float:
    """An estimate of the time for ``rows`` states and ``entries`` overlaps."""
    is_logic, survey = _surveyed(template)
    terms = 1 << len(survey.branched)
    if terms > max_terms and not is_logic:
        return math.inf
    # Reversible logic uncomputes much of what it branches, so it is worth a try whatever the bound says.
    terms = min(terms, max_terms, math.isqrt(terms) << 6 if is_logic else terms)
    per_row = sum(times * (_PER_GATE + terms * _PER_TERM[effect]) for effect, times in survey.gates.items())
    return rows * (_PER_ROW + per_row) + entries * _PER_ENTRY_AND_TERM * (math.isqrt(terms) if is_logic else terms)


@lru_cache(maxsize=64)
def _surveyed(template: Template) -> tuple[bool, _Survey]:
    """Whether the template is reversible logic, with gates of the Toffoli kind, and what its gates do."""
    is_logic = any(label.startswith(("cc", "mc", "cswap")) for label in template.circuit.gate_counts())

    @cache
    def survey(circuit: Circuit) -> _Survey:
        gates: Counter[str] = Counter()
        branched: set[int] = set()
        for operation in circuit.operations:
            if isinstance(operation, Gate):
                for gate in primitives(operation):
                    effect = _effect(gate, is_logic)
                    gates[effect] += 1
                    branched.update(gate.targets if effect == "branches" else ())
            else:
                inner = survey(operation.circuit)
                gates.update({effect: times * operation.repeat for effect, times in inner.gates.items()})
                branched.update(operation.targets[qubit] for qubit in inner.branched)
        return _Survey(gates, frozenset(branched))

    return is_logic, survey(template.circuit)


def _effect(gate: Gate, is_logic: bool) -> str:
    # In reversible logic, an rx by a data angle is how a bit is loaded.
    if gate.name in ("x", "swap") or (is_logic and gate.name == "rx" and gate.slot is not None):
        return "moves"
    if gate.kind.is_diagonal:
        return "moves" if len(gate.controls) > 2 else "rephases"
    if gate.slot is None and abs(gate.kind.matrix(gate.value(()))[0]).min() < NEGLIGIBLE:
        return "rephases"
    return "branches"
