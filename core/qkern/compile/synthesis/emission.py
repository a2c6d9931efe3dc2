"""From steps on the device's edges to its native gates."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from qkern.backend import Placed, Target
from qkern.compile.angles import Linear
from qkern.compile.device import costs_of
from qkern.compile.matrices import H, Matrix
from qkern.compile.steps import Cx, Local, Opaque, Phase, Step, StepCircuit
from qkern.compile.synthesis.gate_set import Entangler, native_gates
from qkern.compile.synthesis.lowering import Lowering
from qkern.ir import GATES, Circuit, Gate

_ANY_GATE = frozenset({*GATES, "cx"})
_moved = lru_cache(maxsize=1024)(Gate.on)


def gate_labels(target: Target) -> frozenset[str]:
    return _ANY_GATE if target.gates is None else target.gates


def has_rzz_gate(target: Target) -> bool:
    """Whether one native gate makes a ZZ rotation of any angle."""
    return native_gates(gate_labels(target)).zz is not None


def emit(routed: StepCircuit, target: Target) -> Placed:
    """The circuit in native gates, each turned to the direction of its edge."""
    emitter = _Emitter(target)
    emitter.add(routed.steps)
    for qubit in sorted(emitter.runs):
        emitter.flush(qubit, last=True)
    return Placed(Circuit(max(routed.qubits(), default=0) + 1, emitter.gates, "compiled"), routed.measured)


class _Emitter:
    """Collects the one-qubit steps between entangling gates, to write each run in the fewest pulses."""

    def __init__(self, target: Target) -> None:
        self._edges, self._calibration, self._costs = target.edges, target.qubit_calibration, costs_of(target)
        self._native = native_gates(gate_labels(target))
        self._started: set[int] = set()
        self._fenced: set[int] = set()
        self.runs: defaultdict[int, list[Matrix | Linear]] = defaultdict(list)
        self.gates: list[Gate] = []

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            qubits = step.qubits
            if isinstance(step, Local):
                self.runs[qubits[0]].append(step.matrix)
            elif isinstance(step, Cx):
                self._cx(*qubits)
            elif isinstance(step, Opaque):
                self._opaque(step)
            elif len(qubits) == 1:
                self.runs[qubits[0]].append(step.angle)
            else:
                self._zz(step, *qubits)

    def flush(self, qubit: int, last: bool = False) -> None:
        """Write a qubit's run, without a Z rotation on the initial zero or just before the measurement."""
        run = self.runs.pop(qubit, None)
        gates = self._native.run(qubit, run) if run else []
        if gates and qubit not in self._fenced:
            if qubit not in self._started and gates[0].kind.is_diagonal:
                del gates[0]
            if gates and last and gates[-1].kind.is_diagonal:
                del gates[-1]
        self._started.add(qubit)
        self.gates += gates

    def _opaque(self, step: Opaque) -> None:
        qubits = step.qubits
        if step.gate is None:
            self._fenced.update(qubits)
            return
        controls = len(step.gate.controls)
        gate = Gate(step.gate.name, qubits[controls:], step.gate.angle, qubits[:controls], step.gate.bit)
        for qubit in qubits:
            self.flush(qubit)
        start = len(self.gates)
        if len(qubits) == 2 and gate.is_entangling and self._directed(*qubits) != qubits:
            self.add(Lowering(max(qubits) + 1, rename_swaps=False).steps([gate]))
        elif gate.label in self._native.labels:
            self.gates.append(gate)
        if condition := step.gate.condition:
            for qubit in qubits:
                self.flush(qubit)
            self.gates[start:] = [replace(part, condition=condition) for part in self.gates[start:]]

    def _cx(self, control: int, target: int) -> None:
        self.runs[target].append(H)
        self._entangle(self._native.cz, self._native.cz.gate, control, target)
        self.runs[target].append(H)

    def _zz(self, step: Phase, a: int, b: int) -> None:
        if step.is_cz:
            self._entangle(self._native.cz, self._native.cz.gate, a, b)
            self.runs[a].append(step.angle)
            self.runs[b].append(step.angle)
        elif native := self._native.zz:
            self._entangle(native, Gate(native.gate.name, (0, 1), step.angle.angle()), a, b)
        else:
            a, b = self._directed(*sorted((a, b), key=self._pulse_cost, reverse=True))
            self._cx(a, b)
            self.runs[b].append(step.angle)
            self._cx(a, b)

    def _pulse_cost(self, qubit: int) -> float:
        """What a pulse costs beyond idling for as long. The target of a ZZ rotation may need some."""
        figures = self._calibration.get(qubit)
        return self._costs.pulse[qubit] - figures.gate_time * self._costs.idle_second[qubit] if figures else 0.0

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
