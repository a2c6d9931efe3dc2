"""Cancelling, merging and commuting steps, and dropping those that the start or the measurement makes needless."""

import math
from collections.abc import Iterable, Sequence

from qkern.compile.angles import TOLERANCE, Linear
from qkern.compile.matrices import IDENTITY, H, Matrix, X, Z, euler_angles, is_diagonal, is_flip, is_identity, rz, then
from qkern.compile.optimize.commutation import CommutationRecord
from qkern.compile.steps import Cx, Local, Opaque, Phase, Step, StepCircuit, transposed

_MAX_PASSES = 6
_WORTH_REPEATING = 0.97
"""Another pass follows one that leaves less than this share of the entangling steps' total width."""


def simplified(circuit: StepCircuit, widest: float = math.inf, passes: int = _MAX_PASSES) -> StepCircuit:
    """The same result in fewer steps. CX gates around a rotation become a phase on at most ``widest`` qubits."""
    steps = circuit.steps
    for _ in range(passes):
        before = _entangling_size(steps)
        steps = _using_initial_zeros(_Merger(widest).merged(steps))
        steps = (
            transposed(_using_initial_zeros(transposed(steps)))
            if circuit.zero_only
            else _without_unmeasured_ending(steps, circuit.measured)
        )
        if _entangling_size(steps) >= _WORTH_REPEATING * before:
            break
    return circuit._replace(steps=steps)


def _entangling_size(steps: Iterable[Step]) -> int:
    """The total width of the steps on several qubits."""
    return sum(len(step.qubits) for step in steps if len(step.qubits) > 1)


class _Merger:
    """One pass. Each qubit's fixed one-qubit unitaries stay pending as one matrix while later steps commute with it."""

    def __init__(self, widest: float) -> None:
        self._widest = widest
        self._record: CommutationRecord[Step] = CommutationRecord()
        self._pending: dict[int, Matrix] = {}

    def merged(self, steps: Iterable[Step]) -> list[Step]:
        for step in steps:
            if isinstance(step, Local):
                self._append_pending(step.qubits[0], step.matrix)
            elif isinstance(step, Phase):
                self._phase(step)
            elif isinstance(step, Cx):
                self._cx(step)
            else:
                for qubit in self._pending.keys() & step.qubits:
                    self._flush(qubit)
                self._record.add(step, ("",) * len(step.qubits))
        for qubit in list(self._pending):
            self._flush(qubit)
        return list(self._record.ops.values())

    def _append_pending(self, qubit: int, matrix: Matrix) -> None:
        self._pending[qubit] = then(self._pending.get(qubit, IDENTITY), matrix)

    def _prepend_pending(self, qubit: int, matrix: Matrix) -> None:
        self._pending[qubit] = then(matrix, self._pending.get(qubit, IDENTITY))

    def _flush(self, qubit: int) -> None:
        if not is_identity(matrix := self._pending.pop(qubit)):
            self._record.add(Local((qubit,), matrix), ("",))

    def _flips_z(self, qubit: int) -> bool:
        """Whether the pending unitary is a bit flip. It is flushed unless it is that or diagonal."""
        matrix = self._pending.get(qubit)
        if matrix is None or is_diagonal(matrix):
            return False
        if not (flips := is_flip(matrix)):
            self._flush(qubit)
        return flips

    def _phase(self, step: Phase) -> None:
        if len(step.qubits) == 1 and not step.angle.terms:
            self._append_pending(step.qubits[0], rz(step.angle.constant))
        elif sum(map(self._flips_z, step.qubits)) % 2:
            self._add_phase(Phase(step.qubits, step.angle.times(-1)))
        else:
            self._add_phase(step)

    def _add_phase(self, step: Phase) -> None:
        record = self._record
        index = record.find(step.qubits)
        if index is not None and isinstance(earlier := record.ops[index], Phase):
            step = record.ops[index] = Phase(step.qubits, earlier.angle.plus(step.angle))
        if step.angle.is_multiple_of(math.pi):
            for qubit in () if step.angle.is_multiple_of(math.tau) else step.qubits:
                self._prepend_pending(qubit, Z)
            if index is not None:
                record.remove(index)
            self._reopen_last_unitaries(step.qubits)
        elif index is None:
            record.add(step, "Z" * len(step.qubits), step.qubits)

    def _reopen_last_unitaries(self, qubits: Iterable[int]) -> None:
        """Make the one-qubit unitaries that a removal has left last on their qubits pending again."""
        for qubit in qubits:
            runs = self._record.runs[qubit]
            if runs and not runs[-1].axis and isinstance(last := self._record.ops[min(runs[-1].members)], Local):
                self._record.remove(*runs[-1].members)
                self._prepend_pending(qubit, last.matrix)

    def _cx(self, step: Cx) -> None:
        control, target = step.qubits
        flipped = self._flips_z(control)
        a, b, c, d = matrix = self._pending.get(target, IDENTITY)
        if abs(a - d) + abs(b - c) > TOLERANCE:
            if is_diagonal(matrix) or is_flip(matrix):
                self._pending[target] = X if is_flip(matrix) else IDENTITY
                self._record.add(Phase((target,), Linear(euler_angles(matrix)[0])), "Z")
            else:
                self._flush(target)
        if flipped:
            self._append_pending(target, X)
        key = "cx", step.qubits
        if (index := self._record.find(key)) is not None:
            self._record.remove(index)
            self._reopen_last_unitaries(step.qubits)
        elif not self._fold_cx_pair(self._record.latest(key), control, target):
            self._record.add(step, "ZX", key)

    def _fold_cx_pair(self, opening: int | None, control: int, target: int) -> bool:
        """Remove a pair of CX gates with only phases between, by widening these, unless that costs more."""
        record = self._record
        runs = record.runs[target]
        if len(runs) < 2 or opening not in runs[-2].members or opening not in record.runs[control][-1].members:
            return False
        between = sorted(runs[-1].members)
        phases = [
            op for index in between if isinstance(op := record.ops[index], Phase) and record.commutes_to_end(index)
        ]
        widened = [Phase(tuple(sorted({control} ^ {*phase.qubits})), phase.angle) for phase in phases]
        widths = [len(phase.qubits) for phase in widened]
        if len(phases) < len(between) or max(widths) > self._widest:
            return False
        if len({phase.qubits for phase in widened}) > 1 and sum(widths) > sum(len(p.qubits) for p in phases) + 1:
            return False
        for index in (*between, opening):
            record.remove(index)
        for phase in widened:
            self._add_phase(phase)
        self._reopen_last_unitaries((control, target))
        return True


def _using_initial_zeros(steps: Iterable[Step]) -> list[Step]:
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


def _without_unmeasured_ending(steps: Sequence[Step], measured: Iterable[int]) -> list[Step]:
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
