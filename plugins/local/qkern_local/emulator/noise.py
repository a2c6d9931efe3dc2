"""The emulated target: a device's calibration, with whatever the user states or scales."""

import math
from dataclasses import dataclass, fields, replace
from itertools import permutations
from numbers import Real

import numpy as np

from qkern.backend import EdgeCalibration, Limits, QubitCalibration, Target
from qkern.ir import GATES, gate
from qkern_local.emulator.channels import harmonics

_GENERIC_QUBITS = 32
_GENERIC_GATES = frozenset({"rz", "sx", "x", "cx"})


@dataclass(frozen=True)
class Noise:
    """Figures that replace a device's own on every qubit or edge; times are in seconds.

    ``scale`` then multiplies every error and divides T1 and T2.
    """

    scale: float = 1.0
    gate_error: float | None = None
    two_qubit_error: float | None = None
    readout_error: float | tuple[float, float] | None = None
    t1: float | None = None
    t2: float | None = None
    gate_time: float | None = None
    two_qubit_time: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value, most = getattr(self, field.name), 1 if field.name.endswith("error") else math.inf
            parts = value if field.name == "readout_error" and np.shape(value) == (2,) else [value]
            if value is not None and not all(isinstance(part, Real) and 0 <= float(part) < most for part in parts):
                raise ValueError(f"{field.name} must be a number from 0 up to {most}, not {value!r}")
        if 0 in (self.t1, self.t2):
            raise ValueError("t1 and t2 must be above 0")

    def of_qubit(self, own: QubitCalibration) -> QubitCalibration:
        misread = np.broadcast_to(own.readout if self.readout_error is None else self.readout_error, 2)
        # A qubit whose readings are fair coins cannot be made any worse.
        false_one, false_zero = misread * min(self.scale, max(1, 1 / max(misread.sum(), 1e-300)))
        t1, t2 = (time / self.scale if time and self.scale else None for time in (self.t1 or own.t1, self.t2 or own.t2))
        error, time = self._error(self.gate_error, own.gate_error), _stated(self.gate_time, own.gate_time)
        return QubitCalibration((float(false_one), float(false_zero)), error, time, t1, t2)

    def of_edge(self, own: EdgeCalibration) -> EdgeCalibration:
        return EdgeCalibration(
            self._error(self.two_qubit_error, own.gate_error), _stated(self.two_qubit_time, own.gate_time)
        )

    def _error(self, stated: float | None, own: float) -> float:
        return min(self.scale * _stated(stated, own), 0.75)


def _stated(value: float | None, own: float) -> float:
    return own if value is None else value


def generic_target() -> Target:
    """A noiseless device with every pair of qubits coupled, and gate times typical of superconducting qubits."""
    qubits = range(_GENERIC_QUBITS)
    return Target(
        _GENERIC_QUBITS,
        _GENERIC_GATES,
        qubit_calibration=dict.fromkeys(qubits, QubitCalibration(gate_time=35e-9)),
        edge_calibration=dict.fromkeys(permutations(qubits, 2), EdgeCalibration(gate_time=300e-9)),
    )


def emulated_target(device: Target, noise: Noise) -> Target:
    """The device's qubits and wiring under ``noise``, free of charge and of its job limits."""
    offered = [
        gate("c" * controls + name, *range(controls + kind.arity), angle=0.0 if kind.is_rotation else None)
        for name, kind in GATES.items()
        for controls in range(3 - kind.arity)
    ]
    known = {g.label for g in offered if not g.kind.is_rotation or harmonics(g.name, len(g.controls)) is not None}
    return replace(
        device,
        gates=(device.gates or _GENERIC_GATES) & known,
        qubit_calibration={qubit: noise.of_qubit(own) for qubit, own in device.qubit_calibration.items()},
        edge_calibration={edge: noise.of_edge(own) for edge, own in device.edge_calibration.items()},
        noisy=True,
        limits=Limits(circuits_per_job=50_000),
        paid=False,
        price=None,
    )
