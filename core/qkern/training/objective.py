"""The loss as a function of the trained parameters, and four ways to its gradient."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qkern.backend import Simulator, TooLargeError
from qkern.feature_maps.imported import CircuitMap
from qkern.ir import Circuit, Feature, Gate
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.fidelity import FidelityKernel
from qkern.kernels.quantum import QuantumKernel
from qkern.kernels.repair import repair_gram
from qkern.learn.base import take
from qkern.training.losses import Loss
from qkern.training.parameters import Parameters

GRADIENTS = ("auto", "analytic", "shift", "differences", "spsa")

_DIFFERENCE_STEP = 1e-5
_SPSA_STEP = 0.1
_MOST_DIFFERENCES = 32
_DENSE_QUBITS = 14
_DENSE_QUBITS_FOR_MANY = 20
# Pairs of a shift and its factor. A controlled Pauli rotation has two frequencies, so it needs two pairs.
_ONE_FREQUENCY = ((math.pi / 2, 0.5),)
_TWO_FREQUENCIES = ((math.pi / 2, (2 + math.sqrt(2)) / 8), (3 * math.pi / 2, (math.sqrt(2) - 2) / 8))


@dataclass
class Objective:
    """Evaluates on some ``rows`` of the training data. All runs go through ``kernel``, whose map it replaces."""

    kernel: QuantumKernel
    parameters: Parameters
    samples: Any
    targets: Floats
    loss: Loss
    rng: np.random.Generator

    def choose(self, method: str) -> str:
        """The name of the method to use, after checking that it can work."""
        if method == "auto":
            size = len(self.parameters.start)
            # The closed form needs dense states, while differences can use whichever engine suits a wide map.
            widest = _DENSE_QUBITS if size == 1 else _DENSE_QUBITS_FOR_MANY
            if self.parameters.lowered.template.num_qubits <= widest and self._has_closed_form():
                return "analytic"
            return "differences" if self.kernel.is_exact and size <= _MOST_DIFFERENCES else "spsa"
        if method == "analytic" and not self._has_closed_form():
            raise ValueError("gradient='analytic' needs an exact FidelityKernel on the local state-vector simulator")
        if method == "shift" and not isinstance(self.kernel, FidelityKernel):
            raise ValueError("gradient='shift' needs a FidelityKernel; 'spsa' works with any kernel")
        if method == "differences" and not self.kernel.is_exact:
            raise ValueError("gradient='differences' would see only shot noise; use 'spsa' or 'shift'")
        return method

    def matrices_per_step(self, method: str, rows: int) -> float:
        """The cost of one measured gradient, in Gram matrices."""
        if method == "spsa":
            return 2
        return 1 + sum(2 * len(rule) for _, _, rule in self._shifted_gates) * 2 * rows / max(1, rows - 1)

    def value(self, vector: Floats, rows: Ints) -> float:
        """The loss."""
        samples = take(self.samples, rows)
        self.kernel.feature_map = self.parameters.map_at(vector)
        return self._loss(self.kernel.fit(samples)(samples), rows)[0]

    def analytic(self, vector: Floats, rows: Ints) -> tuple[float, Floats]:
        """The loss and its gradient, by the simulator's own differentiation."""
        simulator: Any = self.kernel.opened_backend()
        template, features = self.parameters.lowered.template, self.parameters.features[rows]
        angles = self.parameters.angles(vector, features)
        value, by_entry = self._loss(np.asarray(simulator.overlaps(template, angles), dtype=np.float64), rows)
        by_angle = simulator.overlap_gradient(template, angles, by_entry)
        self.kernel.count_simulations(len(rows))
        return value, self.parameters.pull_back(vector, features, by_angle)

    def shift(self, vector: Floats, rows: Ints) -> tuple[float, Floats]:
        """The loss and its gradient by the parameter-shift rule, which is exact but for shot noise."""
        features = self.parameters.features[rows]
        angles = self.parameters.angles(vector, features)
        circuit, slots = self._unshared
        self.kernel.feature_map, by_gate = CircuitMap(circuit), angles[:, slots]
        value, by_entry = self._loss(self.kernel(by_gate), rows)
        # Each row is on both sides of the matrix, and its overlap with itself is constant.
        both_sides = by_entry + by_entry.T
        np.fill_diagonal(both_sides, 0)
        by_angle = np.zeros(angles.shape)
        for column, slot, rule in self._shifted_gates:
            shifts, factors = np.concatenate([rule, np.negative(rule)]).T
            shifted = np.tile(by_gate, (len(shifts), 1))
            shifted[:, column] += np.repeat(shifts, len(rows))
            overlaps = self.kernel(shifted, by_gate).reshape(len(shifts), len(rows), len(rows))
            by_angle[:, slot] += factors @ (overlaps * both_sides).sum(axis=2)
        return value, self.parameters.pull_back(vector, features, by_angle)

    def differences(self, vector: Floats, rows: Ints) -> tuple[float, Floats]:
        """The loss and its gradient by central differences, for exact kernels."""
        steps = _DIFFERENCE_STEP * np.eye(len(vector))
        ahead, behind = np.array([self._either_side(vector, step, rows) for step in steps]).T
        return self.value(vector, rows), (ahead - behind) / (2 * _DIFFERENCE_STEP)

    def spsa(self, vector: Floats, rows: Ints) -> tuple[float, Floats]:
        """Estimates of the loss and its gradient from two matrices, a step either way in a random direction."""
        step = _SPSA_STEP * self.rng.choice([-1, 1], len(vector))
        ahead, behind = self._either_side(vector, step, rows)
        return (ahead + behind) / 2, (ahead - behind) / (2 * step)

    def _either_side(self, vector: Floats, step: Floats, rows: Ints) -> list[float]:
        return [self.value(self.parameters.clipped(moved), rows) for moved in (vector + step, vector - step)]

    def _loss(self, gram: Floats, rows: Ints) -> tuple[float, Floats]:
        return self.loss(gram if self.kernel.is_exact else repair_gram(gram).gram, self.targets[rows])

    def _has_closed_form(self) -> bool:
        backend = self.kernel.opened_backend()
        if not (isinstance(self.kernel, FidelityKernel) and self.kernel.is_exact and isinstance(backend, Simulator)):
            return False
        angles = self.parameters.angles(self.parameters.start, self.parameters.features[:1])
        template = self.parameters.lowered.template
        try:
            return backend.target.gates is None and backend.overlap_gradient(template, angles, np.eye(1)) is not None
        except TooLargeError:
            return False

    @cached_property
    def _unshared(self) -> tuple[Circuit, list[int]]:
        """The template with a column for each gate, as the rule shifts one gate at a time; and each column's slot."""
        template = self.parameters.lowered.template
        gates, slots = [], []
        for gate in template.gates():
            if gate.slot is not None:
                slots.append(gate.slot)
                gate = Gate(gate.name, gate.targets, Feature(len(slots) - 1), gate.controls)
            gates.append(gate)
        return Circuit(template.num_qubits, gates), slots

    @cached_property
    def _shifted_gates(self) -> list[tuple[int, int, tuple[tuple[float, float], ...]]]:
        """The column, slot and rule of each gate that training moves."""
        (circuit, slots), moving = self._unshared, self.parameters.moving_slots()
        return [
            (gate.slot, slots[gate.slot], _TWO_FREQUENCIES if gate.controls and gate.name != "p" else _ONE_FREQUENCY)
            for gate in circuit.gates()
            if gate.slot is not None and moving[slots[gate.slot]]
        ]
