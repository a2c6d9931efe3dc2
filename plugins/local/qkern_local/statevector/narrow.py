"""Training on a few qubits, where the fixed costs of fused steps and tiled products outweigh the arithmetic."""

from functools import lru_cache

import numpy as np

from qkern.backend import Simulator
from qkern.backend.simulator import check_weights
from qkern.ir import Pauli, Template, expand
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.numerics.measure import y_phases
from qkern.numerics.memory import in_blocks
from qkern.numerics.trigonometry import cos_sin
from qkern_local.statevector import narrow_kernels as kernels
from qkern_local.statevector.lanes import LANES
from qkern_local.statevector.observables import observables


class NarrowEngine(Simulator):
    """Runs the gates one by one on eight rows at a time, with one compiled call for each part of a training step."""

    def overlaps(self, template: Template, left: Floats, right: Floats | None = None) -> Floats:
        kets = _States(template, left)
        bras = kets if right is None else _States(template, right)
        result = np.empty((kets.rows, bras.rows))
        kernels.overlaps(kets.blocks, bras.blocks, right is None, result)
        return result

    def expectations(self, template: Template, angles: Floats, paulis: tuple[Pauli, ...]) -> Floats:
        masks, states = observables(paulis).masks, _States(template, angles)
        found = np.empty((len(states.blocks), 2, len(paulis) * LANES))
        kernels.measure_paulis(states.blocks, masks, y_phases(masks), found)
        return _by_row(found[:, 0], len(angles))

    def overlap_gradient(self, template: Template, angles: Floats, weights: Floats) -> Floats:
        check_weights(weights, len(angles), len(angles))
        states = _States(template, angles)
        return states.gradient(states.pulled_by(states, weights, along=True, across=True))

    def cross_overlap_gradient(
        self, template: Template, left: Floats, right: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        check_weights(weights, len(left), len(right))
        first, second = _States(template, left), _States(template, right)
        bras = first.pulled_by(second, weights, across=True), second.pulled_by(first, weights, along=True)
        return first.gradient(bras[0]), second.gradient(bras[1])

    def expectation_gradient(
        self, template: Template, angles: Floats, paulis: tuple[Pauli, ...], weights: Floats
    ) -> Floats:
        check_weights(weights, len(angles), len(paulis))
        masks, states = observables(paulis).masks, _States(template, angles)
        factors, bras = np.zeros((len(states.blocks), 2, len(paulis) * LANES)), np.zeros_like(states.blocks)
        factors[:, 0] = in_blocks(weights, LANES).reshape(len(bras), len(paulis) * LANES)
        kernels.add_paulis(states.blocks, masks, y_phases(masks), factors, bras)
        return states.gradient(bras)


class _States:
    """The states of some rows, as ``blocks[block, real or imaginary, amplitude * LANES + lane]``."""

    def __init__(self, template: Template, angles: Floats) -> None:
        self.rows, self._slots = angles.shape
        self._code, self._matrices, slots, rates = _instructions(template)
        halves = in_blocks(angles, LANES).take(slots, axis=1) * rates[:, None]
        self._phases = np.stack(cos_sin(halves), axis=1).reshape(len(halves), 2, len(slots) * LANES)
        self.blocks = np.zeros((len(halves), 2, LANES << template.num_qubits))
        kernels.prepare(self.blocks, self._code, self._matrices, self._phases)

    def pulled_by(self, others: "_States", weights: Floats, *, along: bool = False, across: bool = False) -> Floats:
        """The adjoint method's bras, if these rows are the columns (``along``) or rows (``across``) of ``weights``."""
        bras, matrix = np.zeros_like(self.blocks), np.ascontiguousarray(weights, dtype=np.float64)
        kernels.add_overlaps(others.blocks, others.rows, self.blocks, self.rows, matrix, along, across, bras)
        return bras

    def gradient(self, bras: Floats) -> Floats:
        """The gradient of ``2 Re <bra|state>`` in the angles. It uses up the states."""
        found = np.zeros((len(bras), 2, self._slots * LANES))
        kernels.walk_back(bras, self.blocks, self._code, self._matrices, self._phases, found)
        return _by_row(found[:, 1], self.rows)


@lru_cache(maxsize=32)
def _instructions(template: Template) -> tuple[Ints, Complexes, Ints, Floats]:
    """The ``code`` and ``matrices`` that the kernels describe, and each phase's slot and half its rate."""
    phases: dict[tuple[int, float], int] = {}
    code, matrices = [], []
    for gate in expand(template.gates()):
        head = [1 << gate.targets[0], sum(1 << control for control in gate.controls)]
        if gate.slot is None:
            code.append([*head, -1, 0, 0])
            matrices.append([gate.kind.matrix(gate.angle if isinstance(gate.angle, float) else None)] * 3)
            continue
        levels, vectors = np.linalg.eigh(gate.kind.operator)
        numbers = [phases.setdefault((gate.slot, abs(level)), len(phases)) for level in levels.round(14)]
        code.append([*head, gate.slot, *(~n if level < 0 else n for n, level in zip(numbers, levels, strict=True))])
        matrices.append([*(np.outer(vector, vector.conj()) for vector in vectors.T), gate.kind.operator])
    slots, rates = np.reshape(list(phases), (-1, 2)).T
    table = np.array(code, dtype=np.int64).reshape(-1, 5)
    return table, np.array(matrices, dtype=complex).reshape(-1, 3, 4), slots.astype(np.intp), -rates / 4


def _by_row(blocks: Floats, rows: int) -> Floats:
    columns = blocks.shape[1] // LANES
    return blocks.reshape(len(blocks), columns, LANES).mT.reshape(len(blocks) * LANES, columns)[:rows]
