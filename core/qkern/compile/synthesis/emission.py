"""From steps on the device's edges to its native gates."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from qkern.backend import Placed, Target
from qkern.compile.angles import Linear
from qkern.compile.matrices import H, Matrix
from qkern.compile.steps import Cx, Local, Phase, StepCircuit
from qkern.compile.synthesis.gate_set import Entangler, NativeGates, native_gates
from qkern.ir import GATES, Circuit, Gate


def native_gates_of(target: Target) -> NativeGates:
    return native_gates(frozenset({*GATES, "cx"}) if target.gates is None else target.gates)


def emit(program: StepCircuit, places: Mapping[int, int], target: Target) -> Placed:
    """The program with each qubit ``q`` on ``places[q]``, its gates turned to the direction of their edges."""
    emitter = _Emitter(target)
    for step in program.steps:
        qubits = [places[qubit] for qubit in step.qubits]
        if isinstance(step, Cx):
            emitter.cx(*qubits)
        elif isinstance(step, Local):
            emitter.runs[qubits[0]].append(step.matrix)
        elif len(qubits) == 1:
            emitter.runs[qubits[0]].append(step.angle)
        else:
            emitter.zz(step, *qubits)
    for qubit in sorted(emitter.runs):
        emitter.flush(qubit, last=True)
    measured = tuple(places[qubit] for qubit in program.measured)
    return Placed(Circuit(max(places.values(), default=0) + 1, emitter.gates, "compiled"), measured)


_moved = lru_cache(maxsize=1024)(Gate.on)


class _Emitter:
    """Collects the one-qubit steps between entangling gates, to write each run in the fewest pulses."""

    def __init__(self, target: Target) -> None:
        self._edges = target.edges
        self._native = native_gates_of(target)
        self._started: set[int] = set()
        self.runs: defaultdict[int, list[Matrix | Linear]] = defaultdict(list)
        self.gates: list[Gate] = []

    def flush(self, qubit: int, last: bool = False) -> None:
        """Write a qubit's run, without a Z rotation on the initial zero or just before the measurement."""
        gates = self._native.run(qubit, self.runs.pop(qubit, []))
        if gates and qubit not in self._started and gates[0].kind.is_diagonal:
            del gates[0]
        if gates and last and gates[-1].kind.is_diagonal:
            del gates[-1]
        self._started.add(qubit)
        self.gates += gates

    def cx(self, control: int, target: int) -> None:
        self.runs[target].append(H)
        self._entangle(self._native.cz, self._native.cz.gate, control, target)
        self.runs[target].append(H)

    def zz(self, step: Phase, a: int, b: int) -> None:
        if step.is_cz:
            self._entangle(self._native.cz, self._native.cz.gate, a, b)
            self.runs[a].append(step.angle)
            self.runs[b].append(step.angle)
        elif native := self._native.zz:
            self._entangle(native, Gate(native.gate.name, (0, 1), step.angle.angle()), a, b)
        else:
            a, b = self._directed(a, b)
            self.cx(a, b)
            self.runs[b].append(step.angle)
            self.cx(a, b)

    def _directed(self, a: int, b: int) -> tuple[int, int]:
        return (a, b) if self._edges is None or (a, b) in self._edges else (b, a)

    def _entangle(self, entangler: Entangler, gate: Gate, a: int, b: int) -> None:
        """Apply a gate that stands for a symmetric one, so that either direction will do."""
        pair = self._directed(a, b)
        for qubit, before, after in zip(pair, entangler.before, entangler.after, strict=True):
            self.runs[qubit].append(before)
            self.flush(qubit)
            self.runs[qubit].append(after)
        self.gates.append(_moved(gate, pair))
