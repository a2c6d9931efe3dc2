"""A device's calibration, and the ``Target`` that it allows. Reading one imports no SDK."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from operator import attrgetter
from typing import Any, NamedTuple, Self

from qkern.backend import EdgeCalibration, PermanentError, QubitCalibration, Target

# A qubit or gate with this error or more is not used. IBM gives a broken gate the error 1, but calls it operational.
_DEAD = 0.5
_ENTANGLERS = {name: name for name in ("cx", "cz", "ecr", "rzz", "rxx", "ryy", "cy", "cp", "crz", "crx", "cry")}
_ENTANGLERS |= {"zz": "rzz", "ms": "rxx", "rzx": "cx", "iswap": "cx"}
"""Two-qubit gates in order of preference, each with the gate that the compiler writes for it."""
_PULSES = {"sx": "sx", "u2": "sx", "gpi2": "sx", "r": "rx", "rx": "rx", "u": "rx", "u3": "rx", "ry": "rx", "h": "sx"}
"""Likewise for the one-qubit gates that leave the Z axis."""
_ROTATIONS = ("rz", "p", "u1", "u2", "gpi2", "r", "rx", "u", "u3", "ry")
FRACTIONAL_GATES = ("rx", "rzz")
_UNSTATED_QUBITS = 64  # for a simulator that states no width, and refuses what it cannot hold


class QubitFigures(NamedTuple):
    """One qubit's coherence times and readout, times in seconds."""

    t1: float | None = None
    t2: float | None = None
    readout: tuple[float, float] = (0.0, 0.0)
    readout_time: float = 0.0


class Timing(NamedTuple):
    """A device's clock period in seconds, and the step and least length of its delays in periods."""

    dt: float | None = None
    step: int = 1
    shortest: int = 1

    @classmethod
    def of(cls, dt: float | None, constraints: Mapping[str, int]) -> Timing:
        """From the fields of Qiskit's ``TimingConstraints``."""
        steps = (constraints.get(name) or 1 for name in ("granularity", "pulse_alignment", "acquire_alignment"))
        return cls(dt, math.lcm(*steps), constraints.get("min_length") or 1)

    def rounded(self, seconds: float) -> float:
        """The nearest delay on the grid, or 0 if that is too short to play."""
        if not self.dt:
            return seconds
        periods = self.step * round(seconds / (self.dt * self.step))
        return periods * self.dt if periods >= self.shortest else 0.0


@dataclass(frozen=True)
class Calibration:
    """The operational qubits and gates of a device, the gates under Qiskit's names."""

    num_qubits: int
    qubits: Mapping[int, QubitFigures]
    gates: Mapping[str, Mapping[tuple[int, ...], EdgeCalibration]]
    timing: Timing = field(default_factory=Timing)
    has_delay: bool = True
    use_fractional_gates: bool = False

    @classmethod
    def from_qiskit(cls, target: Any) -> Self:
        """From a ``qiskit.transpiler.Target``."""
        width = target.num_qubits or _UNSTATED_QUBITS
        gates = {
            name: {
                qubits: EdgeCalibration(known.error or 0.0, known.duration or 0.0) if known else EdgeCalibration()
                for qubits, known in target[name].items()
                if qubits is not None
            }
            for name in target.operation_names
        }
        qubits = {}
        for qubit, known in enumerate(target.qubit_properties or [None] * width):
            read = gates.get("measure", {}).get((qubit,), EdgeCalibration())
            qubits[qubit] = QubitFigures(known and known.t1, known and known.t2, (read.gate_error,) * 2, read.gate_time)
        timing = Timing.of(target.dt, vars(target.timing_constraints()))
        return cls(width, qubits, gates, timing=timing, has_delay="delay" in gates)

    @cached_property
    def digest(self) -> str:
        """A hash of all the figures."""
        content = sorted(self.qubits.items()), [(name, sorted(self.gates[name].items())) for name in sorted(self.gates)]
        return hashlib.sha256(json.dumps(content, default=attrgetter("gate_error", "gate_time")).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def supports(self, name: str, qubits: tuple[int, ...]) -> bool:
        """Whether the gate is offered on these qubits. One that has no figures at all is offered everywhere."""
        return name in self.gates and (qubits in self.gates[name] or not self.gates[name])

    @property
    def entangler(self) -> str | None:
        """The two-qubit gate that is used. A device that mixes ``cx`` and ``ecr`` is offered as ``cx``."""
        return next((name for name in _ENTANGLERS if name in self.gates), None)

    @property
    def pulse(self) -> str:
        """The one-qubit gate that is used beside Z rotations, and whose figures stand for the qubit's."""
        if self.gates.keys().isdisjoint(_PULSES) or self.gates.keys().isdisjoint(_ROTATIONS):
            raise PermanentError(f"the gates {', '.join(sorted(self.gates))} cannot rotate a qubit by any angle")
        return next(name for name in _PULSES if name in self.gates)

    @cached_property
    def rzz_edges(self) -> Mapping[tuple[int, ...], EdgeCalibration]:
        """The edges where one ``rzz`` errs less than two fixed entanglers. There are none unless most edges do."""
        if not (self.use_fractional_gates and self.gates.get("rx") and self.entangler in ("cx", "cz")):
            return {}
        fixed = {pair: known.gate_error for pair, known in self._entangler_figures.items() if known.gate_error < _DEAD}
        rotations = self.gates.get("rzz", {}).items()
        better = {pair: known for pair, known in rotations if known.gate_error <= min(_DEAD, 2 * fixed.get(pair, -1.0))}
        return better if 2 * len(better) > len(fixed) else {}

    def target(self) -> Target:
        """The working qubits and directed edges, with their figures."""
        pulses, measurable = self.gates[self.pulse], self.gates.get("measure")
        qubits = {}
        for qubit, (t1, t2, readout, _) in self.qubits.items():
            pulse = pulses.get((qubit,), EdgeCalibration(_DEAD if pulses else 0.0))
            if pulse.gate_error < _DEAD and sum(readout) / 2 < _DEAD and (not measurable or (qubit,) in measurable):
                qubits[qubit] = QubitCalibration(readout, pulse.gate_error, pulse.gate_time, t1, t2)
        figures = self._entangler_figures
        if self.entangler and not figures and len(qubits) < self.num_qubits:  # all pairs, but not all qubits, work
            figures = dict.fromkeys(permutations(qubits, 2), EdgeCalibration())
        edges = {
            (a, b): self._edge((a, b), known)
            for (a, b), known in figures.items()
            if known.gate_error < _DEAD and a in qubits and b in qubits
        }
        errors = [known.gate_error for known in figures.values()]
        errors += [error for qubit in qubits.values() for error in (qubit.gate_error, *qubit.readout)]
        optional = [_ENTANGLERS.get(self.entangler or ""), self.has_delay and "delay"]
        optional += FRACTIONAL_GATES if self.rzz_edges else ()
        return Target(
            self.num_qubits,
            frozenset(["rz", _PULSES[self.pulse], "x", "barrier", *(name for name in optional if name)]),
            frozenset(edges) if figures else None,
            qubits,
            edges,
            noisy=any(errors),
            dt=self.timing.dt or None,
        )

    @property
    def _entangler_figures(self) -> dict[tuple[int, ...], EdgeCalibration]:
        names = ["ecr", "cx"] if self.entangler == "cx" else [self.entangler or ""]
        return {pair: known for name in names for pair, known in self.gates.get(name, {}).items()}

    def _edge(self, pair: tuple[int, int], fixed: EdgeCalibration) -> EdgeCalibration:
        """The figures of the worst gate that the compiler may put on an edge."""
        if not self.rzz_edges:
            return fixed
        error, time = fixed.gate_error, fixed.gate_time
        rotation = self.rzz_edges.get(pair, EdgeCalibration(1 - (1 - error) ** 2, 2 * time))
        return EdgeCalibration(max(error, rotation.gate_error), max(time, rotation.gate_time))
