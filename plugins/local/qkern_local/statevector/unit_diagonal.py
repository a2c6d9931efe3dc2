"""A cheaper form of deep circuits whose qubits interact through few diagonal gates.

A one-qubit gate is a diagonal matrix times one with ones on a diagonal, such as ``[[1, b], [c, 1]]``, which takes half
the multiplications. The diagonal factor commutes with phases and controls, so it is left to the qubit's next gate.
Phases on one qubit join the gate before them. A phase on the parity of two qubits becomes a controlled phase, which
changes only a quarter of the amplitudes.
"""

from collections.abc import Iterable

import numpy as np

from qkern.ir.arrays import Complexes, Ints
from qkern.numerics.masks import members
from qkern_local.lanes import entry
from qkern_local.statevector.coefficients import Coefficients, sparse_matrix
from qkern_local.statevector.steps import FusedCircuit, Layer, Permutation, Phases, Product, Step

# With more phases than this on pairs for each qubit, one table of all the phases is quicker.
_MOST_PAIRS_PER_QUBIT = 2
# Amplitudes grow by the inverse of the factors that are left out. Above this, 40 qubits stay within single precision.
_SMALLEST_FACTOR = 0.125


class UnitDiagonalForm:
    """The ``steps`` of a fused circuit in this form. They read the coefficients that ``convert`` returns.

    Attributes:
        first_controlled: Phase terms from this number on apply where all the bits of their mask are set.
        tables_saved: How many steps of phases need no table of all amplitudes' phases any more.
    """

    def __init__(self, fused: FusedCircuit) -> None:
        self._chains, self.first_controlled = len(fused.table.varying_matrices), len(fused.table.varying_phases)
        self._gates: list[list[int]] = []  # each as its matrix, and the next gate that takes its diagonal factor or -1
        self._last: dict[int, int] = {}  # each qubit's last gate, if only phases and controls have followed it
        self._shares: list[tuple[float, int, int]] = []  # a factor, the angle that it adds to, and the term it reads
        self._pairs: list[int] = []
        self.tables_saved = 0
        self.steps: list[Step] = [Product(self._own_matrices(range(fused.num_qubits), fused.start))]
        self.steps += (self._rewritten(step, fused.num_qubits) for step in fused.steps)
        self._angles = sparse_matrix(self._shares, (2 * len(self._gates), self.first_controlled))
        self._links = np.array(self._gates)

    def convert(self, coefficients: Coefficients) -> Coefficients:
        """The fused circuit's coefficients, followed by a matrix for each gate and an angle for each pair."""
        matrices, phases = coefficients
        turns = np.exp(1j * (self._angles @ phases.T).T).reshape(len(phases), -1, 2, 1)
        own = np.ascontiguousarray(turns * matrices[:, self._links[:, 0]])
        _carry_diagonals(own, self._links[:, 1].copy())
        return Coefficients(np.hstack([matrices, own]), np.hstack([phases, 4 * phases[:, self._pairs]]))

    def _rewritten(self, step: Step, width: int) -> Step:
        if isinstance(step, Phases):
            sizes = list(map(int.bit_count, step.masks))
            follows_gates = all(qubit in self._last for mask in step.masks for qubit in members(mask))
            is_sparse = max(sizes) <= 2 and sizes.count(2) <= _MOST_PAIRS_PER_QUBIT * width
            return self._controlled(step) if follows_gates and is_sparse else step
        if isinstance(step, Permutation) and not any(control for control, _ in step.flips):
            step = Layer(tuple(target for _, target in step.flips), (step.matrix,) * len(step.flips))
        if isinstance(step, Layer) and not step.controls:
            return Layer(step.qubits, self._own_matrices(step.qubits, step.matrices))
        flipped = [target for _, target in step.flips] if isinstance(step, Permutation) else range(width)
        for qubit in step.qubits if isinstance(step, Layer) else flipped:
            self._last.pop(qubit, None)
        return step

    def _own_matrices(self, qubits: Iterable[int], matrices: tuple[int, ...]) -> tuple[int, ...]:
        first = len(self._gates)
        for gate, (qubit, matrix) in enumerate(zip(qubits, matrices, strict=True), first):
            if qubit in self._last:
                self._gates[self._last[qubit]][1] = gate
            self._last[qubit] = gate
            self._gates.append([matrix, -1])
        return tuple(range(self._chains + first, self._chains + len(self._gates)))

    def _controlled(self, phases: Phases) -> Phases:
        """Uses ``Z_a Z_b = Z_a + Z_b - 1 + 4ab`` for bits ``a`` and ``b``. The first gate takes the global phase."""
        self.tables_saved += 1
        first, masks = self.first_controlled + len(self._pairs), []
        for mask, term in zip(phases.masks, phases.terms, strict=True):
            for qubit in members(mask):
                self._shares += (1, 2 * self._last[qubit], term), (-1, 2 * self._last[qubit] + 1, term)
            if constant := 1 - mask.bit_count():
                self._shares += (constant, 0, term), (constant, 1, term)
            if mask.bit_count() == 2:
                masks.append(mask)
                self._pairs.append(term)
        return Phases(tuple(masks), tuple(range(first, first + len(masks))))


@entry
def _carry_diagonals(matrices: Complexes, next_gates: Ints) -> None:
    """Divide each matrix's rows by their larger entries, and multiply the columns of the qubit's next one by those."""
    for own in matrices:
        for gate, later in enumerate(next_gates):
            crossed = int(abs(own[gate, 0, 1]) > abs(own[gate, 0, 0]))
            if later < 0 or abs(own[gate, 0, crossed]) < _SMALLEST_FACTOR:
                continue
            for row in range(2):
                factor = own[gate, row, row ^ crossed]
                own[gate, row, row ^ crossed] = 1
                own[gate, row, row ^ crossed ^ 1] /= factor
                own[later, 0, row] *= factor
                own[later, 1, row] *= factor
