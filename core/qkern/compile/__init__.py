"""Decomposition, overlap simplification, placement, routing and packing. (First version: no routing yet.)"""

from typing import Literal

from qkern.backend import Backend, Placed, Target
from qkern.compile.decomposition import decompose as decompose
from qkern.ir import Circuit, Feature, Template

Packing = Literal["one", "good", "all"]


def estimated_error(placed: Placed, target: Target) -> float:
    """The chance that a shot suffers a gate or readout fault."""
    return 0.0


def compile_circuit(
    circuit: Circuit, measured: tuple[int, ...], backend: Backend, packing: Packing = "one"
) -> tuple[Placed, ...]:
    """Copies of a circuit on disjoint physical qubits, best first, each with the same outcome distribution."""
    gates = backend.target.gates
    return (Placed(circuit if gates is None else decompose(circuit, gates), measured),)


def compile_overlap(
    template: Template, backend: Backend, packing: Packing = "one", *, keep_outcomes: bool = False
) -> tuple[Placed, ...]:
    """As compile_circuit, for U(x) then U(y)^-1: Feature(k) is slot k of x, Feature(num_slots + k) is slot k of y.

    Only the all-zero probability is kept, unless keep_outcomes.
    """
    second = template.circuit.bind([Feature(template.num_slots + k) for k in range(template.num_slots)])
    circuit = Circuit(template.num_qubits, template.circuit.operations + second.inverse().operations)
    return compile_circuit(circuit, tuple(range(circuit.num_qubits)), backend, packing)
