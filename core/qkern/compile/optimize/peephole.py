"""Cancelling, merging and commuting steps, and dropping those that the start or the measurement makes needless."""

import math
from collections.abc import Iterable, Sequence

from qkern.compile.angles import TOLERANCE, Linear
from qkern.compile.matrices import IDENTITY, H, Matrix, X, Z, euler_angles, is_diagonal, is_flip, is_identity, rz, then
from qkern.compile.optimize.commutation import Wires
from qkern.compile.steps import Cx, Local, Opaque, Phase, Step, StepCircuit, transposed

_MAX_PASSES = 6
_WORTH_REPEATING = 0.97
"""Another pass follows one that leaves less than this share of the entangling steps' weight."""


def simplified(circuit: StepCircuit, widest: float = math.inf, passes: int = _MAX_PASSES) -> StepCircuit:
    """The same result in fewer steps. CX gates around a rotation become a phase on at most ``widest`` qubits."""
    steps = circuit.steps
    for _ in range(passes):
        before = _weight(steps)
        steps = _from_zero(_Merger(widest).merged(steps))
        steps = transposed(_from_zero(transposed(steps))) if circuit.zero_only else _measurable(steps, circuit.measured)
        if _weight(steps) >= _WORTH_REPEATING * before:
            break
    return circuit._replace(steps=steps)


def _weight(steps: Iterable[Step]) -> int:
    """It falls when a step on several qubits is dropped or narrowed."""
    return sum(len(step.qubits) for step in steps if len(step.qubits) > 1)


class _Merger:
    """One pass. A fixed one-qubit unitary is held back, and carried through every later step that lets it pass."""

    def __init__(self, widest: float) -> None:
        self._widest = widest
        self._wires: Wires[Step] = Wires()
        self._held: dict[int, Matrix] = {}

    def merged(self, steps: Iterable[Step]) -> list[Step]:
        for step in steps:
            if isinstance(step, Local):
                self._hold(step.qubits[0], step.matrix)
            elif isinstance(step, Phase):
                self._phase(step)
            elif isinstance(step, Cx):
                self._cx(step)
            else:
                for qubit in self._held.keys() & step.qubits:
                    self._release(qubit)
                self._wires.add(step, ("",) * len(step.qubits))
        for qubit in list(self._held):
            self._release(qubit)
        return list(self._wires.ops.values())

    def _hold(self, qubit: int, matrix: Matrix) -> None:
        self._held[qubit] = then(self._held.get(qubit, IDENTITY), matrix)

    def _hold_earlier(self, qubit: int, matrix: Matrix) -> None:
        self._held[qubit] = then(matrix, self._held.get(qubit, IDENTITY))

    def _release(self, qubit: int) -> None:
        if not is_identity(matrix := self._held.pop(qubit)):
            self._wires.add(Local((qubit,), matrix), ("",))

    def _flips_z(self, qubit: int) -> bool:
        """Release the held unitary unless a diagonal step can pass it, and say whether passing flips the bit."""
        matrix = self._held.get(qubit)
        if matrix is None or is_diagonal(matrix):
            return False
        if not (flips := is_flip(matrix)):
            self._release(qubit)
        return flips

    def _phase(self, step: Phase) -> None:
        if len(step.qubits) == 1 and not step.angle.terms:
            self._hold(step.qubits[0], rz(step.angle.constant))
        elif sum(map(self._flips_z, step.qubits)) % 2:
            self._append(Phase(step.qubits, step.angle.times(-1)))
        else:
            self._append(step)

    def _append(self, step: Phase) -> None:
        wires = self._wires
        index = wires.find(step.qubits)
        if index is not None and isinstance(earlier := wires.ops[index], Phase):
            step = wires.ops[index] = Phase(step.qubits, earlier.angle.plus(step.angle))
        if step.angle.is_multiple_of(math.pi):
            for qubit in () if step.angle.is_multiple_of(math.tau) else step.qubits:
                self._hold_earlier(qubit, Z)
            if index is not None:
                wires.remove(index)
            self._reclaim(step.qubits)
        elif index is None:
            wires.add(step, "Z" * len(step.qubits), step.qubits)

    def _reclaim(self, qubits: Iterable[int]) -> None:
        """Hold again the unitaries that a removal has left last on their qubits."""
        for qubit in qubits:
            runs = self._wires.runs[qubit]
            if runs and not runs[-1].axis and isinstance(last := self._wires.ops[min(runs[-1].members)], Local):
                self._wires.remove(*runs[-1].members)
                self._hold_earlier(qubit, last.matrix)

    def _cx(self, step: Cx) -> None:
        control, target = step.qubits
        flipped = self._flips_z(control)
        a, b, c, d = matrix = self._held.get(target, IDENTITY)
        if abs(a - d) + abs(b - c) > TOLERANCE:
            if is_diagonal(matrix) or is_flip(matrix):
                self._held[target] = X if is_flip(matrix) else IDENTITY
                self._wires.add(Phase((target,), Linear(euler_angles(matrix)[0])), "Z")
            else:
                self._release(target)
        if flipped:
            self._hold(target, X)
        key = "cx", step.qubits
        if (index := self._wires.find(key)) is not None:
            self._wires.remove(index)
            self._reclaim(step.qubits)
        elif not self._folded(self._wires.latest(key), control, target):
            self._wires.add(step, "ZX", key)

    def _folded(self, opening: int | None, control: int, target: int) -> bool:
        """Remove a pair of CX gates with only phases between, by widening these, unless that costs more."""
        wires = self._wires
        runs = wires.runs[target]
        if len(runs) < 2 or opening not in runs[-2].members or opening not in wires.runs[control][-1].members:
            return False
        between = sorted(runs[-1].members)
        phases = [op for index in between if isinstance(op := wires.ops[index], Phase) and wires.is_exposed(index)]
        widened = [Phase(tuple(sorted({control} ^ {*phase.qubits})), phase.angle) for phase in phases]
        widths = [len(phase.qubits) for phase in widened]
        if len(phases) < len(between) or max(widths) > self._widest:
            return False
        if len({phase.qubits for phase in widened}) > 1 and sum(widths) > sum(len(p.qubits) for p in phases) + 1:
            return False
        for index in (*between, opening):
            wires.remove(index)
        for phase in widened:
            self._append(phase)
        self._reclaim((control, target))
        return True


def _from_zero(steps: Iterable[Step]) -> list[Step]:
    """Use that qubits start as zeros. A first gate that makes an equal superposition becomes H and a phase."""
    used: set[int] = set()
    plus: set[int] = set()
    kept: list[Step] = []
    for step in steps:
        first = step.qubits[0]
        if isinstance(step, Local) and first not in used:
            _, x_angle, after = euler_angles(step.matrix)
            if not x_angle:
                continue
            if abs(x_angle - math.pi / 2) < TOLERANCE:
                used.add(first)
                kept.append(Local(step.qubits, H))
                if (phase := Linear(after - math.pi / 2)).is_multiple_of(math.tau):
                    plus.add(first)
                else:
                    kept.append(Phase(step.qubits, phase))
                continue
        elif isinstance(step, Cx) and (first not in used or step.qubits[1] in plus):
            continue
        elif isinstance(step, Phase) and not used.issuperset(step.qubits):
            step = Phase(tuple(qubit for qubit in step.qubits if qubit in used), step.angle)
        if step.qubits:
            used.update(step.qubits)
            plus.difference_update(step.qubits)
            kept.append(step)
    return kept


def _measurable(steps: Sequence[Step], measured: Iterable[int]) -> list[Step]:
    """Drop the last steps where they change no measured bit."""
    needed, phase_matters = set(measured), set[int]()
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Local):
            keep = step.qubits[0] in needed
            if keep and not is_diagonal(step.matrix) and not is_flip(step.matrix):
                phase_matters.add(step.qubits[0])
        elif isinstance(step, Opaque):
            keep = True
            phase_matters.update(step.qubits)
        else:
            keep = not phase_matters.isdisjoint(step.qubits) or (isinstance(step, Cx) and step.qubits[1] in needed)
            if not phase_matters.isdisjoint(step.qubits) and isinstance(step, Cx):
                phase_matters.update(step.qubits)
        if keep:
            needed.update(step.qubits)
            kept.append(step)
    return kept[::-1]
