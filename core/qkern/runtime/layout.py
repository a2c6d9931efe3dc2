"""One compiled circuit that measures several items side by side."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qkern.backend import Placed, QubitCalibration, Target
from qkern.ir import Circuit, Feature, lower


def digest(*content: object) -> str:
    """A hash of JSON data that is the same in every process. Other objects than NumPy's count by ``repr``."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=_plain).encode()).hexdigest()[:32]


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)


@dataclass(frozen=True)
class Region:
    """The place where an item was measured, with the calibration of that time."""

    name: str
    readout: tuple[tuple[float, float], ...]
    """For each bit, the chances of reading 1 from a 0 and 0 from a 1."""
    error: float
    """The chance, estimated from the calibration, that a shot suffers a fault."""


class Layout:
    """Copies of a circuit on disjoint qubits. Copy ``r`` reads the ``r``-th group of ``num_inputs`` columns."""

    def __init__(self, placements: Sequence[Placed], num_inputs: int, target: Target) -> None:
        from qkern.compile import estimated_error

        self.placements = tuple(placements)
        self.target = target
        self.measured = tuple(qubit for placed in placements for qubit in placed.measured)
        circuit = placements[0].circuit
        if len(placements) > 1:
            circuits = [
                placed.circuit.bind([Feature(copy * num_inputs + column) for column in range(num_inputs)])
                for copy, placed in enumerate(placements)
            ]
            circuit = Circuit(max(c.num_qubits for c in circuits), [op for c in circuits for op in c.operations])
        self.template, self.table = lower(circuit)
        target.check(self.template.circuit)
        calibration = target.qubit_calibration
        figures = [
            (
                tuple(calibration.get(qubit, QubitCalibration()).readout for qubit in placed.measured),
                estimated_error(placed, target) if target.noisy else 0.0,
            )
            for placed in placements
        ]
        self.name = digest(self.template.digest, self.measured, figures)
        self.regions = tuple(Region(f"{self.name}/{copy}", *region) for copy, region in enumerate(figures))

    @cached_property
    def two_qubit_gates(self) -> int:
        """How many gates of the first copy act on more than one qubit."""
        return self.placements[0].circuit.count_entangling()

    @cached_property
    def seconds_per_shot(self) -> float | None:
        """The QPU time of one shot: the longest chain of gates plus the device's own overhead."""
        if self.target.seconds_per_shot is None:
            return None
        busy_until = [0.0] * self.template.num_qubits
        for gate in self.template.gates():
            first, *rest = gate.qubits
            timed = (
                self.target.edge_calibration.get((first, rest[0])) if rest else self.target.qubit_calibration.get(first)
            )
            end = max(busy_until[q] for q in gate.qubits) + (timed.gate_time if timed and gate.label != "rz" else 0.0)
            for qubit in gate.qubits:
                busy_until[qubit] = end
        return max(busy_until) + self.target.seconds_per_shot
