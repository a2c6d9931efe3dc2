"""The parameter-shift rule: exact derivatives in a template's angles, from runs at other angles (arXiv 2107.12390)."""

import copy
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from qkern.feature_maps.imported import CircuitMap
from qkern.ir import Circuit, Feature, Gate, GateKind, Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.runtime import Plan

# Exact values are computed this many at a time. Measured ones are one call, which a budget accepts or refuses whole.
_VALUES_PER_CALL = 1 << 22


class ShiftRule:
    """The rule for the slots of a template that are ``moving``, run by a kernel or by ``QuantumFeatures``.

    It shifts one gate at a time, so ``model`` is a copy whose feature map is the template with a column for each gate.
    The copy shares the original's usage and budget.
    """

    def __init__(self, model: Any, template: Template, moving: Bools) -> None:
        circuit, self._slots = _unshared(template)
        self.model = copy.copy(model)
        self.model.feature_map = CircuitMap(circuit)
        terms = [
            (gate.slot, *term)
            for gate in circuit.gates()
            if gate.slot is not None and moving[self._slots[gate.slot]]
            for term in _terms(gate.kind, bool(gate.controls))
        ]
        columns, self._shifts, self._factors = np.reshape(terms, (-1, 3)).T
        self._columns = columns.astype(np.intp)

    def __len__(self) -> int:
        """The shifted copies of each row that a gradient runs."""
        return len(self._shifts)

    def samples(self, angles: Floats) -> Floats:
        """An angle matrix as samples for ``model``."""
        return angles[:, self._slots]

    def plan(self, angles: Floats, *others: Floats) -> Plan:
        """What ``gradient`` would run."""
        if not len(self):
            return Plan()
        plan: Plan = self.model.plan(self._shifted(angles, slice(None)), *map(self.samples, others))
        return plan

    def gradient(self, method: str, weights: Floats, angles: Floats, *others: Floats) -> Floats:
        """The gradient in ``angles`` of ``sum(weights * model.method(angles, *others))``, with ``others`` held fixed.

        The method's values must be linear in each row's density matrix, as overlaps and expectations are.
        """
        gradient, fixed = np.zeros(angles.shape), [self.samples(other) for other in others]
        for part in self._parts(weights.size + len(angles) * len(self._slots)):
            values = np.asarray(getattr(self.model, method)(self._shifted(angles, part), *fixed))
            by_shift = (values.reshape(-1, *weights.shape) * weights).sum(axis=2)
            np.add.at(gradient.T, self._slots[self._columns[part]], self._factors[part, None] * by_shift)
        return gradient

    def gram_gradient(self, weights: Floats, angles: Floats) -> Floats:
        """The gradient of ``sum(weights * kernel(angles))`` for a fidelity kernel."""
        # Each row is on both sides of the matrix, and its overlap with itself is constant.
        both_sides = weights + weights.T
        np.fill_diagonal(both_sides, 0)
        return self.gradient("evaluate", both_sides, angles, angles)

    def _parts(self, values_per_shift: int) -> Iterator[slice]:
        step = max(1, _VALUES_PER_CALL // values_per_shift if self.model.is_exact else len(self))
        return (slice(start, start + step) for start in range(0, len(self), step))

    def _shifted(self, angles: Floats, part: slice) -> Floats:
        """All rows under the first shift of ``part``, then under the second, and so on."""
        shifts = self._shifts[part]
        samples = np.tile(self.samples(angles), (len(shifts), 1, 1))
        samples[np.arange(len(shifts)), :, self._columns[part]] += shifts[:, None]
        return samples.reshape(-1, len(self._slots))


@lru_cache(maxsize=32)
def _unshared(template: Template) -> tuple[Circuit, Ints]:
    gates, slots = [], []
    for gate in template.gates():
        if gate.slot is not None:
            slots.append(gate.slot)
            gate = Gate(gate.name, gate.targets, Feature(len(slots) - 1), gate.controls)
        gates.append(gate)
    return Circuit(template.num_qubits, gates), np.array(slots)


@cache
def _terms(kind: GateKind, controlled: bool) -> list[tuple[float, float]]:
    """Shifts and their factors: a pair for each frequency, which is half a gap between the generator's eigenvalues."""
    levels = np.append(np.linalg.eigvalsh(kind.operator), [0.0] * controlled)
    frequencies = np.unique(np.abs(levels[:, None] - levels).round(12))[1:] / 2
    shifts = (np.arange(len(frequencies)) + 0.5) * np.pi / frequencies.max()
    factors = np.linalg.solve(2 * np.sin(np.outer(frequencies, shifts)), frequencies)
    return [(sign * shift, sign * factor) for shift, factor in zip(shifts, factors, strict=True) for sign in (1, -1)]
