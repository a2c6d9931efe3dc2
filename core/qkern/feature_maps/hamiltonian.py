"""Time evolution under a Hamiltonian whose couplings are the features."""

from collections.abc import Sequence
from dataclasses import dataclass

from qkern.feature_maps.base import FeatureMap
from qkern.feature_maps.layers import (
    GOLDEN_ANGLE,
    SIZE_LIMIT,
    block_layers,
    feature_blocks,
    hadamard_layer,
    qubit_groups,
    rotation_layer,
)
from qkern.ir import Circuit, Feature, Gate, gate
from qkern.validation import one_of, positive_number, whole_number

_COUPLINGS = {"ising": ("rzz",), "heisenberg": ("rxx", "ryy", "rzz")}


@dataclass(eq=False, repr=False)
class HamiltonianMap(FeatureMap):
    """``exp(-i time H(x))`` in Trotter steps, on a chain whose bond ``j`` has the strength ``x_j``.

    The Ising model is ``H = sum x_j Z_j Z_j+1 + sum X_q``. The Heisenberg model is
    ``H = sum x_j (X_j X_j+1 + Y_j Y_j+1 + Z_j Z_j+1)``, as in Huang et al., arXiv 2011.01938. Qubit ``q`` starts on the
    equator at ``q + 1`` golden angles, so that no neighbours are parallel, which would hide their bond.

    Args:
        model: ``"ising"`` or ``"heisenberg"``.
        reps: The number of Trotter steps. Each applies the even bonds, the odd bonds and then any field.
        time: The length of the whole evolution.
        bandwidth: The factor by which features are multiplied.
        n_qubits: One more than the features by default. With fewer, blocks of features evolve one after the other,
            with fixed mixing gates in between; with more, the features repeat.

    >>> HamiltonianMap("heisenberg").circuit(3)
    <Circuit 'heisenberg_map': 4 qubits, 26 gates>
    """

    model: str = "ising"
    reps: int = 2
    time: float = 1.0
    bandwidth: float = 1.0
    n_qubits: int | None = None

    def build(self, n_features: int) -> Circuit:
        couplings = _COUPLINGS[one_of("model", self.model, _COUPLINGS)]
        reps = whole_number("reps", self.reps, most=SIZE_LIMIT)
        step_angle = 2 * positive_number("time", self.time) / reps
        blocks = feature_blocks(n_features, self.n_qubits, spare_qubits=1)
        width = len(blocks[0]) + 1
        field = rotation_layer("rx", [step_angle] * width) if self.model == "ising" else []

        def evolution(block: Sequence[Feature]) -> list[Gate]:
            bonds = qubit_groups("pairwise", len(block) + 1)
            step = [gate(name, *bond, angle=step_angle * block[bond[0]]) for bond in bonds for name in couplings]
            return (step + field) * reps

        start = hadamard_layer(width) + rotation_layer("rz", [(qubit + 1) * GOLDEN_ANGLE for qubit in range(width)])
        return Circuit(width, start + block_layers(blocks, width, evolution), f"{self.model}_map")
