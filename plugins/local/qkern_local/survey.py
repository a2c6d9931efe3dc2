"""What the engines and their advice can tell about a circuit without unrolling it."""

from itertools import pairwise

from qkern.ir import Circuit, Gate

_TOFFOLIS_PER_QUBIT = 5


def linked_pairs(circuit: Circuit) -> set[tuple[int, int]]:
    """The pairs of qubits that gates join, found without unrolling. A wider gate joins its qubits in a line."""
    pairs: set[tuple[int, int]] = set()
    for operation in circuit.operations:
        if isinstance(operation, Gate) or operation.controls:
            pairs.update(pairwise(sorted(operation.qubits)))
        if not isinstance(operation, Gate):
            ends = ((operation.targets[a], operation.targets[b]) for a, b in linked_pairs(operation.circuit))
            pairs.update((min(pair), max(pair)) for pair in ends)
    return pairs


def count_toffolis(circuit: Circuit) -> int:
    """The gates of the Toffoli kind: those with two or more controls, and controlled swaps."""
    return sum(count for label, count in circuit.gate_counts().items() if label.startswith(("cc", "mc", "cswap")))


def is_deep_logic(circuit: Circuit) -> bool:
    """Whether a circuit has so many of those that expanding them to estimate its cost would be too slow."""
    return count_toffolis(circuit) > _TOFFOLIS_PER_QUBIT * circuit.num_qubits
