"""The parameter-shift rule: exact derivatives in a template's angles, from runs at other angles (arXiv 2107.12390)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from qkern.ir import Circuit, Feature, Gate, GateKind, Template
from qkern.ir.arrays import Floats, Ints
from qkern.runtime import Plan

# Exact values are computed this many at a time. Measured ones are one call, which a budget accepts or refuses whole.
_VALUES_PER_CALL = 1 << 22


class ShiftRule:
    """The rule for the ``moving`` slots of a matrix of ``angles``. A kernel's other side, ``others``, is held fixed."""

    def __init__(
        self, measure: Callable[..., Any], template: Template, moving: Sequence[bool], angles: Floats, others: Floats
    ) -> None:
        self._measure, (self._template, self._slots), self._shape = measure, _unshared(template), angles.shape
        self._angles, self._others = angles[:, self._slots], np.ascontiguousarray(others[:, self._slots])
        terms = [
            (gate.slot, *term)
            for gate in self._template.gates()
            if gate.slot is not None and moving[self._slots[gate.slot]]
            for term in _terms(gate.kind, bool(gate.controls))
        ]
        columns, self._shifts, self._factors = np.reshape(terms, (-1, 3)).T
        self._columns = columns.astype(np.intp)

    def plan(self) -> Plan:
        """What ``gradient`` would run."""
        return self._shifted(slice(None)).plan() if len(self._shifts) else Plan()

    def gradient(self, weights: Floats, *, is_exact: bool) -> Floats:
        """The gradient in the angles of ``sum(weights * values)``."""
        gradient, total = np.zeros(self._shape), len(self._shifts)
        step = max(1, _VALUES_PER_CALL // (weights.size + self._angles.size) if is_exact else total)
        for part in (slice(start, start + step) for start in range(0, total, step)):
            by_shift = (self._shifted(part).values().reshape(-1, *weights.shape) * weights).sum(axis=2)
            np.add.at(gradient.T, self._slots[self._columns[part]], self._factors[part, None] * by_shift)
        return gradient

    def _shifted(self, part: slice) -> Any:
        """The measurement of all rows under the first shift of ``part``, then under the second, and so on."""
        shifts = self._shifts[part]
        shifted = np.tile(self._angles, (len(shifts), 1, 1))
        shifted[np.arange(len(shifts)), :, self._columns[part]] += shifts[:, None]
        return self._measure(self._template, shifted.reshape(-1, len(self._slots)), self._others)


def _unshared(template: Template) -> tuple[Template, Ints]:
    """The template with a column for each gate, as the rule shifts one gate at a time; and each column's slot."""
    gates, slots = [], []
    for gate in template.gates():
        if gate.slot is not None:
            slots.append(gate.slot)
            gate = Gate(gate.name, gate.targets, Feature(len(slots) - 1), gate.controls)
        gates.append(gate)
    return Template(Circuit(template.num_qubits, gates), len(slots)), np.array(slots)


def _terms(kind: GateKind, controlled: bool) -> list[tuple[float, float]]:
    """Shifts and their factors: a pair for each frequency, which is half a gap between the generator's eigenvalues."""
    frequencies = kind.frequencies(controlled)
    shifts = (np.arange(len(frequencies)) + 0.5) * np.pi / frequencies.max()
    factors = np.linalg.solve(2 * np.sin(np.outer(frequencies, shifts)), frequencies)
    return [(sign * shift, sign * factor) for shift, factor in zip(shifts, factors, strict=True) for sign in (1, -1)]
