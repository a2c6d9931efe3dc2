"""A device's calibration, and the ``Target`` that it allows. Reading one imports no SDK."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from qkern.backend import EdgeCalibration, Limits, PermanentError, QubitCalibration, Target

EXECUTIONS_PER_JOB = 10_000_000
"""IBM's limit on circuits times shots."""

# IBM reports a broken gate with the error 1 while still calling it operational. A coin toss is no better.
_DEAD = 0.5
_ENTANGLERS = ("cx", "cz", "ecr")
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_DEFAULT_REP_DELAY_US = 250.0
_UNSTATED_QUBITS = 64  # for a simulator that states no width, and refuses what it cannot hold


class GateFigures(NamedTuple):
    """The average infidelity of a gate and its duration in seconds."""

    error: float = 0.0
    time: float = 0.0


class QubitFigures(NamedTuple):
    """One qubit's coherence times and readout, times in seconds."""

    t1: float | None = None
    t2: float | None = None
    readout: tuple[float, float] = (0.0, 0.0)
    readout_time: float = 0.0


@dataclass(frozen=True)
class Calibration:
    """The operational qubits and gates of a device, the gates under Qiskit's names."""

    num_qubits: int
    qubits: Mapping[int, QubitFigures]
    gates: Mapping[str, Mapping[tuple[int, ...], GateFigures]]
    rep_delay: float = _DEFAULT_REP_DELAY_US * 1e-6

    @classmethod
    def from_documents(
        cls, configuration: Mapping[str, Any], properties: Mapping[str, Any], *, symmetric_readout: bool
    ) -> Calibration:
        """From the two JSON documents in which IBM describes a device."""
        qubits = {}
        for qubit, figures in enumerate(map(_by_name, properties["qubits"])):
            flips = (figures.get("readout_error", 0.0),) * 2
            if not symmetric_readout:
                flips = figures.get("prob_meas1_prep0", flips[0]), figures.get("prob_meas0_prep1", flips[1])
            if figures.get("operational", True):
                times = figures.get("T1"), figures.get("T2")
                qubits[qubit] = QubitFigures(*times, flips, figures.get("readout_length", 0.0))
        gates: dict[str, dict[tuple[int, ...], GateFigures]] = {name: {} for name in configuration["basis_gates"]}
        for entry in properties["gates"]:
            figures = _by_name(entry["parameters"])
            if entry["gate"] in gates and figures.get("operational", True):
                known = GateFigures(figures.get("gate_error", 0.0), figures.get("gate_length", 0.0))
                gates[entry["gate"]][tuple(entry["qubits"])] = known
        rep_delay = configuration.get("default_rep_delay", _DEFAULT_REP_DELAY_US) * 1e-6
        return cls(configuration["n_qubits"], qubits, gates, rep_delay)

    @classmethod
    def from_qiskit(cls, target: Any) -> Calibration:
        """From a ``qiskit.transpiler.Target``."""
        width = target.num_qubits or _UNSTATED_QUBITS
        gates = {
            name: {
                qubits: GateFigures(known.error or 0.0, known.duration or 0.0) if known else GateFigures()
                for qubits, known in target[name].items()
                if qubits is not None
            }
            for name in target.operation_names
        }
        qubits = {}
        for qubit, known in enumerate(target.qubit_properties or [None] * width):
            error, time = gates.get("measure", {}).get((qubit,), GateFigures())
            qubits[qubit] = QubitFigures(known and known.t1, known and known.t2, (error, error), time)
        return cls(width, qubits, gates)

    @cached_property
    def digest(self) -> str:
        """A hash of all the figures."""
        content = sorted(self.qubits.items()), [(name, sorted(self.gates[name].items())) for name in sorted(self.gates)]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def supports(self, name: str, qubits: tuple[int, ...]) -> bool:
        """Whether the gate is offered on these qubits. One that has no figures at all is offered everywhere."""
        return name in self.gates and (qubits in self.gates[name] or not self.gates[name])

    def target(self, limits: Limits, *, paid: bool = False) -> Target:
        """The working qubits and directed edges, under the gates ``rz``, ``sx``, ``x`` and one entangler."""
        pulses = self.gates[pulse_name(self.gates)]
        qubits = {}
        for qubit, (t1, t2, readout, _) in self.qubits.items():
            pulse = pulses.get((qubit,), GateFigures(_DEAD if pulses else 0.0))
            if pulse.error < _DEAD and sum(readout) / 2 < _DEAD:
                qubits[qubit] = QubitCalibration(readout, pulse.error, pulse.time, t1, t2)
        entanglers = [name for name in _ENTANGLERS if name in self.gates][:1]
        # A device that mixes cx and ecr is offered as cx, which ``native_gates`` spells with ecr where it must.
        usable = ["ecr", "cx"] if entanglers == ["cx"] else entanglers
        figures = {pair: known for name in usable for pair, known in self.gates.get(name, {}).items()}
        edges = {
            (a, b): EdgeCalibration(*known)
            for (a, b), known in figures.items()
            if known.error < _DEAD and a in qubits and b in qubits
        }
        return Target(
            self.num_qubits,
            frozenset(["rz", "sx", "x", *entanglers]),
            frozenset(edges) if figures else None,
            qubits,
            edges,
            noisy=any(q.gate_error or any(q.readout) for q in qubits.values()) or any(e for e, _ in figures.values()),
            limits=limits,
            paid=paid,
            seconds_per_shot=self.rep_delay + max(known.readout_time for known in self.qubits.values()),
        )


def pulse_name(basis: Iterable[str]) -> str:
    """The gate of a basis that turns a qubit by a quarter."""
    for name in "sx", "u2":
        if name in basis:
            return name
    raise PermanentError(f"qkern needs the gates rz, sx and x, or u1, u2 and u3; this device has {', '.join(basis)}")


def _by_name(figures: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    return {figure["name"]: figure["value"] * _SECONDS.get(figure["unit"], 1.0) for figure in figures}
