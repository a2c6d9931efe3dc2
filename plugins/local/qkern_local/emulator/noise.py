"""The emulator's options, and its target: a device's calibration, with whatever the user states or scales."""

import math
from dataclasses import dataclass, fields, replace
from functools import cache
from itertools import permutations
from numbers import Real

import numpy as np

from qkern.backend import EdgeCalibration, Limits, QubitCalibration, Target
from qkern.ir import GATES
from qkern.ir.gates import NOT_GATES, controlled_label

_GENERIC_GATES = NOT_GATES | {"rz", "sx", "x", "cx"}
_SIGNED = {"over_rotation": 1.0, "detuning": math.inf, "crosstalk": math.inf}


@dataclass(frozen=True)
class Noise:
    """Figures that replace a device's own on every qubit or edge, and errors that no calibration states.

    Times are in seconds and frequencies in hertz. ``scale`` multiplies every error and divides T1 and T2.
    """

    scale: float = 1.0
    gate_error: float | None = None
    two_qubit_error: float | None = None
    readout_error: float | tuple[float, float] | None = None
    t1: float | None = None
    t2: float | None = None
    gate_time: float | None = None
    two_qubit_time: float | None = None
    idle_decay: bool = True
    """Whether qubits relax while they wait for other qubits. They always do during a ``delay``."""
    over_rotation: float = 0.0
    """The fraction by which every gate but a one-qubit Z rotation turns too far."""
    detuning: float = 0.0
    """The frequency at which an idle qubit turns about Z."""
    crosstalk: float = 0.0
    """The frequency at which two coupled qubits gain phase in the state 11, while no pulse drives either alone."""
    drift: float = 0.0
    """The amplitude, as a fraction of ``scale``, of a sine wave that ``scale`` follows over ``drift_period``."""
    drift_period: float = 300.0
    pauli_approximation: bool | None = None
    """``True`` replaces every error by its Pauli twirl and ``False`` none. By default only relaxation is replaced,
    and only in circuits that are otherwise out of reach."""

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if value is field.default:
                continue
            if name in ("idle_decay", "pauli_approximation"):
                if not isinstance(value, bool | np.bool_):
                    raise ValueError(f"{name} must be True or False, not {value!r}")
                continue
            most = 1 if name.endswith("error") or name == "drift" else _SIGNED.get(name, math.inf)
            least = -most if name in _SIGNED else 0
            parts = value if name == "readout_error" and np.shape(value) == (2,) else [value]
            if not all(isinstance(part, Real) and least <= float(part) and abs(float(part)) < most for part in parts):
                raise ValueError(f"{name} must be a number from {least} up to {most}, not {value!r}")
        if np.array(self.readout_error).ndim:  # a list or an array could not be hashed
            object.__setattr__(self, "readout_error", tuple(np.array(self.readout_error).tolist()))
        if 0 in (self.t1, self.t2, self.drift_period):
            raise ValueError("t1, t2 and drift_period must be above 0")

    def of_qubit(self, own: QubitCalibration) -> QubitCalibration:
        misread = np.broadcast_to(own.readout if self.readout_error is None else self.readout_error, 2)
        # Scaling stops where the two errors add up to 1, at which a reading says nothing about the qubit.
        false_one, false_zero = misread * min(self.scale, max(1, 1 / max(misread.sum(), 1e-300)))
        t1, t2 = (time / self.scale if time and self.scale else None for time in (self.t1 or own.t1, self.t2 or own.t2))
        error, time = self._error(self.gate_error, own.gate_error), _stated(self.gate_time, own.gate_time)
        return QubitCalibration((float(false_one), float(false_zero)), error, time, t1, t2)

    def of_gate(self, own: EdgeCalibration, width: int) -> EdgeCalibration:
        error, time = (self.gate_error, self.gate_time) if width == 1 else (self.two_qubit_error, self.two_qubit_time)
        return EdgeCalibration(self._error(error, own.gate_error), _stated(time, own.gate_time))

    def _error(self, stated: float | None, own: float) -> float:
        return min(self.scale * _stated(stated, own), 0.75)


def _stated(value: float | None, own: float) -> float:
    return own if value is None else value


@cache
def generic_target(num_qubits: int = 156) -> Target:
    """A noiseless device with every pair of qubits coupled, and gate times typical of superconducting qubits."""
    qubits = range(num_qubits)
    return Target(
        num_qubits,
        _GENERIC_GATES,
        qubit_calibration=dict.fromkeys(qubits, QubitCalibration(gate_time=35e-9)),
        edge_calibration=dict.fromkeys(permutations(qubits, 2), EdgeCalibration(gate_time=300e-9)),
        limits=Limits(circuits_per_job=50_000),
        gate_calibration={
            (name, (q,)): EdgeCalibration(gate_time=1e-6) for name in ("measure", "reset") for q in qubits
        },
        feedforward_time=600e-9,
    )


def emulated_target(device: Target, noise: Noise) -> Target:
    """The device under ``noise``. It keeps its limits, price and times, so plans match, but needs no budget."""
    known = {controlled_label(name, controls) for name, kind in GATES.items() for controls in range(3 - kind.arity)}
    of_gate = cache(noise.of_gate)
    return replace(
        device,
        gates=(device.gates or _GENERIC_GATES) & (known | NOT_GATES),
        qubit_calibration={qubit: noise.of_qubit(own) for qubit, own in device.qubit_calibration.items()},
        edge_calibration={edge: of_gate(own, 2) for edge, own in device.edge_calibration.items()},
        gate_calibration={
            (name, qubits): own if name in NOT_GATES else of_gate(own, len(qubits))
            for (name, qubits), own in device.gate_calibration.items()
        },
        noisy=True,
        paid=False,
    )
