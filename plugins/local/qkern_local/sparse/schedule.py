"""A template as arrays: controlled one-qubit gates and swaps, with repeated blocks stored once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import groupby

import numpy as np

from qkern.backend import TooLargeError
from qkern.ir import GATES, Angle, Block, Circuit, Feature, Gate, Template, expand
from qkern.ir.arrays import Complexes, Floats, Ints

FLIP, SWAP = -1, -2
"""Gates with no matrix. Every other gate is named by its place among the schedule's matrices."""
NEGLIGIBLE = 1e-12
"""A smaller amplitude is round-off, as in the diagonal of ``rx(pi)``, and is dropped."""
_MAX_STEPS = 50_000_000


class GateSchedule:
    """The gates of a template, and the order in which to run them.

    Attributes:
        gates: One row per gate: its kind, then where its qubits start, where its targets start and where both end.
        qubits: The controls and targets of all gates.
        steps: The runs of gates to apply, as rows ``(first, stop)``.
    """

    def __init__(self, circuit: Circuit) -> None:
        self.num_qubits = circuit.num_qubits
        self._kinds: dict[tuple[str, Angle | None], int] = {}
        self._rows: list[tuple[int, int, int, int]] = []
        self._wires: list[int] = []
        self._placed: dict[tuple[Circuit, tuple[int, ...], tuple[int, ...]], Ints] = {}
        self.steps = self._place(circuit, tuple(range(circuit.num_qubits)), ())
        self.gates = np.array(self._rows, dtype=np.int64).reshape(-1, 4)
        self.qubits = np.array(self._wires, dtype=np.int64)
        del self._rows, self._wires, self._placed
        self._fixed, slotted = np.zeros((len(self._kinds), 2, 2), dtype=complex), defaultdict(list)
        for kind, (name, angle) in enumerate(self._kinds):
            if isinstance(angle, Feature):
                slotted[name].append((kind, angle.index))
            else:
                self._fixed[kind] = GATES[name].matrix(angle if isinstance(angle, float) else None)
        self._slotted = {name: np.array(pairs).T for name, pairs in slotted.items()}

    def matrices(self, angles: Floats) -> Complexes:
        """The matrices for one row of angles."""
        matrices = self._fixed.copy()
        for name, (kinds, slots) in self._slotted.items():
            matrices[kinds] = GATES[name].matrix(angles[slots])
        return np.where(abs(matrices) < NEGLIGIBLE, 0, matrices)

    def settled(self, step: int, gate: int) -> Ints:
        """The qubits whose value no gate from this one on changes, so that measuring them now alters no outcome."""
        return np.flatnonzero(self._last_change < step * len(self.gates) + gate)

    @cached_property
    def _last_change(self) -> Ints:
        last_step = np.zeros(len(self.gates), dtype=np.int64)
        for (first, stop), step in {tuple(run): step for step, run in enumerate(self.steps.tolist())}.items():
            last_step[first:stop] = step
        changes = np.array([*(not GATES[name].is_diagonal for name, _ in self._kinds), True, True])[self.gates[:, 0]]
        times = (last_step * len(self.gates) + np.arange(len(self.gates)))[changes]
        last = np.full(self.num_qubits, -1)
        for targets in self.gates[changes, 2], self.gates[changes, 3] - 1:
            np.maximum.at(last, self.qubits[targets], times)
        return last

    def _place(self, circuit: Circuit, qubits: tuple[int, ...], controls: tuple[int, ...]) -> Ints:
        """The steps of a circuit on these qubits. Its gates are stored the first time."""
        if (circuit, qubits, controls) in self._placed:
            return self._placed[circuit, qubits, controls]
        steps: list[Ints] = [np.empty((0, 2), dtype=np.int64)]
        for _, operations in groupby(circuit.operations, type):
            first = len(self._rows)
            for operation in operations:
                if isinstance(operation, Gate):
                    self._store(operation, qubits, controls)
                elif operation.repeat:
                    steps.append(self._repeated(operation, qubits, controls))
            if isinstance(operation, Gate):
                steps.append(np.array([[first, len(self._rows)]]))
        return self._placed.setdefault((circuit, qubits, controls), np.concatenate(steps))

    def _repeated(self, block: Block, qubits: Sequence[int], controls: tuple[int, ...]) -> Ints:
        targets, more = (tuple([qubits[q] for q in each]) for each in (block.targets, block.controls))
        once = self._place(block.circuit, targets, controls + more)
        if len(once) * block.repeat > _MAX_STEPS:
            raise TooLargeError(f"{block.circuit.name} unrolls to more than the {_MAX_STEPS:,} blocks of local:sparse")
        return np.tile(once, (block.repeat, 1))

    def _store(self, whole: Gate, qubits: Sequence[int], controls: tuple[int, ...]) -> None:
        for gate in primitives(whole):
            kind = FLIP if gate.name == "x" else SWAP
            if gate.name not in ("x", "swap"):
                kind = self._kinds.setdefault((gate.name, gate.angle), len(self._kinds))
            start = len(self._wires)
            self._wires += controls
            self._wires += [qubits[q] for q in gate.qubits]
            self._rows.append((kind, start, len(self._wires) - len(gate.targets), len(self._wires)))


@lru_cache(maxsize=16)
def schedule_of(template: Template) -> GateSchedule:
    """The schedule of a template, built once."""
    return GateSchedule(template.circuit)


def primitives(gate: Gate) -> Iterable[Gate]:
    """A gate as swaps and one-target gates."""
    return (gate,) if len(gate.targets) == 1 or gate.name == "swap" else expand([gate])
