"""The noise model: a scheduled circuit as Pauli rotations, Pauli errors and relaxation.

The errors are those of its gates and of the time between them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from qkern.backend import EdgeCalibration, QubitCalibration, Target
from qkern.compile import schedule
from qkern.ir import Circuit, Gate
from qkern_local.emulator.noise import Noise

_DEPOLARIZING = {1: ("X", "Z"), 2: ("XI", "ZI", "IX", "IZ")}
_ROUNDING = 1e-15
"""Shorter waits, in seconds, are rounding errors of the schedule."""


class Rotation(NamedTuple):
    """``exp(-i angle pauli / 2)``. With a ``slot``, ``angle`` multiplies that column of the angle matrix."""

    qubits: tuple[int, ...]
    pauli: str
    angle: float
    slot: int | None = None


class PauliError(NamedTuple):
    """With ``probability``, one of the products of ``generators`` other than the identity, each equally likely."""

    qubits: tuple[int, ...]
    generators: tuple[str, ...]
    probability: float


class Relaxation(NamedTuple):
    """One qubit's excited population is multiplied by ``population``, and its X and Y components by ``coherence``."""

    qubits: tuple[int, ...]
    population: float
    coherence: float


Operation = Rotation | PauliError | Relaxation


def rotations(gate: Gate) -> list[Rotation]:
    """A gate, up to a global phase."""
    factor = gate.angle if isinstance(gate.angle, float) else 1.0
    terms = gate.kind.pauli_rotations(len(gate.controls))
    return [Rotation(gate.qubits, pauli, factor * angle, gate.slot) for pauli, angle in terms]


def pauli_twirled(operation: Operation) -> list[Operation]:
    """The Pauli errors that remain of relaxation or a fixed rotation when it is averaged over Pauli frames."""
    if isinstance(operation, Rotation):
        return [PauliError(operation.qubits, (operation.pauli,), math.sin(operation.angle / 2) ** 2)]
    if isinstance(operation, PauliError):
        return [operation]
    # Independent X and Y errors shrink Z by the square of what they shrink X and Y by.
    shrink = math.sqrt(operation.population)
    flips = [PauliError(operation.qubits, (pauli,), (1 - shrink) / 2) for pauli in "XY"]
    return [*flips, dephasing(operation, shrink)]


def dephasing(relaxation: Relaxation, coherence: float) -> PauliError:
    """The Z error that lowers ``coherence`` to that of ``relaxation``."""
    return PauliError(relaxation.qubits, ("Z",), max(0.0, 1 - relaxation.coherence / coherence) / 2 if coherence else 0)


def noisy_operations(circuit: Circuit, target: Target, noise: Noise) -> list[Any]:
    """The operations of a circuit that uses only the gates of ``target``, an emulated one, in order of time.

    A measurement, a reset or a conditioned gate is left as a ``Gate`` among the operations of its errors.
    """
    timed, duration = _timed_gates(circuit, target)
    model = _Model(target, noise, {qubit for gate, _, _ in timed for qubit in gate.qubits})
    operations = [operation for entry in timed for operation in model.run(*entry)]
    return operations + list(model.wait(sorted(model.idle_since), duration))


def _timed_gates(circuit: Circuit, target: Target) -> tuple[list[tuple[Gate, float, float]], float]:
    """Each gate with its start and end, sorted by start, and the time of measurement."""
    starts, lengths, duration = schedule(circuit, target)
    timed, latest = [], defaultdict[int, float](float)
    for gate, start, length in zip(circuit.gates(), starts, lengths, strict=True):
        # Rounding must not put a gate before the one that it follows.
        start = max(start, *(latest[qubit] for qubit in gate.qubits))
        latest.update(dict.fromkeys(gate.qubits, start))
        if gate.uses_qubits:
            timed.append((gate, start, start + length))
    return sorted(timed, key=lambda entry: entry[1]), duration


class _Model:
    """Gives the operations of each gate in turn. A qubit has no idle errors until a gate moves it from 0."""

    def __init__(self, target: Target, noise: Noise, used: set[int]) -> None:
        self.target, self.noise = target, noise
        self.idle_since: dict[int, float] = {}
        self.delayed: defaultdict[int, float] = defaultdict(float)
        self.coupled_since: defaultdict[frozenset[int], float] = defaultdict(float)
        self.neighbours: defaultdict[int, set[int]] = defaultdict(set)
        for a, b in (target.edges or target.edge_calibration) if noise.crosstalk * noise.scale else ():
            if a in used and b in used:
                self.neighbours[a].add(b)
                self.neighbours[b].add(a)

    def run(self, gate: Gate, start: float, end: float) -> Iterator[Operation | Gate]:
        qubits = gate.qubits
        if gate.is_directive:
            self.delayed[qubits[0]] += end - start
        elif len(qubits) == 1 and not gate.is_measurement_or_reset and gate.kind.is_diagonal:
            # A virtual Z rotation takes no time, has no error and commutes with every idle error.
            yield from rotations(gate) if gate.is_unitary else [gate]
        else:
            yield from self.wait(qubits, start)
            yield from self._over_rotated(gate) if gate.is_unitary else [gate]
            errors = self._measurement_errors if gate.is_measurement_or_reset else self._gate_errors
            yield from errors(gate, end - start)
            for qubit in qubits:
                self.idle_since[qubit] = end
                for other in self.neighbours[qubit]:
                    pair = frozenset((qubit, other))
                    resumes = end if len(qubits) == 1 or other in qubits else start
                    self.coupled_since[pair] = max(self.coupled_since[pair], resumes)

    def wait(self, qubits: Iterable[int], until: float) -> Iterator[Operation]:
        """The errors that have built up on ``qubits`` since their last gates."""
        for qubit in qubits:
            delayed = self.delayed.pop(qubit, 0.0)
            if qubit not in self.idle_since:
                continue
            for other in sorted(self.neighbours[qubit] & self.idle_since.keys()):
                pair = frozenset((qubit, other))
                if (seconds := until - self.coupled_since[pair]) > _ROUNDING:
                    self.coupled_since[pair] = until
                    yield from self._precession(self.noise.crosstalk, seconds, qubit, other)
            if (seconds := until - self.idle_since[qubit]) > _ROUNDING:
                yield from self._precession(self.noise.detuning, seconds, qubit)
                yield from self._decay(self._relaxation(qubit, seconds if self.noise.idle_decay else delayed))

    def _precession(self, hertz: float, seconds: float, qubit: int, *controls: int) -> Iterator[Operation]:
        if phase := 2 * math.pi * hertz * self.noise.scale * seconds:
            for rotation in rotations(Gate("p", (qubit,), phase, controls)):
                yield from self._approximated(rotation)

    def _over_rotated(self, gate: Gate) -> Iterator[Operation]:
        excess = self.noise.over_rotation * self.noise.scale
        for ideal in rotations(gate):
            if not excess or ideal.pauli == "Z":
                yield ideal
            elif ideal.slot is None and self.noise.pauli_approximation:
                yield from (ideal, *pauli_twirled(ideal._replace(angle=ideal.angle * excess)))
            else:
                yield ideal._replace(angle=ideal.angle * (1 + excess))

    def _gate_errors(self, gate: Gate, seconds: float) -> Iterator[Operation]:
        """Depolarising, then relaxation. The depolarising is chosen so that together they have the gate's error."""
        edges, qubits = self.target.edge_calibration, gate.qubits
        a, b = qubits[0], qubits[-1]
        usual = self._qubit(a) if a == b else edges.get((a, b)) or edges.get((b, a)) or EdgeCalibration()
        figures = self.target.gate_calibration.get((gate.label, qubits), usual)
        relaxations = [self._relaxation(qubit, seconds) for qubit in qubits]
        size = 2 ** len(qubits)
        fidelity = (math.prod(1 + 2 * r.coherence + r.population for r in relaxations) / size + 1) / (size + 1)
        if (unexplained := min(figures.gate_error, size / (size + 1)) - (1 - fidelity)) > 0:
            probability = (size**2 - 1) * unexplained / (size * (size * fidelity - 1))
            yield PauliError(qubits, _DEPOLARIZING[len(qubits)], min(probability, 1.0))
        for relaxation in relaxations:
            yield from self._decay(relaxation)

    def _measurement_errors(self, gate: Gate, seconds: float) -> Iterator[Operation]:
        """A measured qubit relaxes meanwhile. A reset that takes time measures too, and fails when that misreads."""
        if gate.bit is not None:
            yield from self._decay(self._relaxation(gate.targets[0], seconds))
        elif seconds:
            yield PauliError(gate.targets, ("X",), sum(self._qubit(gate.targets[0]).readout) / 2)

    def _relaxation(self, qubit: int, seconds: float) -> Relaxation:
        t1, t2 = self._qubit(qubit).t1 or math.inf, self._qubit(qubit).t2 or math.inf
        return Relaxation((qubit,), math.exp(-seconds / t1), math.exp(-seconds / min(t2, 2 * t1)))

    def _decay(self, relaxation: Relaxation) -> list[Operation]:
        return self._approximated(relaxation) if relaxation.coherence < 1 else []

    def _approximated(self, error: Rotation | Relaxation) -> list[Operation]:
        return pauli_twirled(error) if self.noise.pauli_approximation else [error]

    def _qubit(self, qubit: int) -> QubitCalibration:
        return self.target.qubit_calibration.get(qubit) or QubitCalibration()
