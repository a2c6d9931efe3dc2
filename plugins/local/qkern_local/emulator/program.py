"""A compiled circuit as groups of interacting qubits, each a short list of sparse noisy steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import rustworkx

from qkern.backend import QubitCalibration, Target, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern_local.emulator.channels import noisy_gate, readout

MAX_QUBITS = 12


@dataclass(frozen=True)
class _Step:
    """The transfer matrix ``parts[0]`` on one or two qubits, plus ``parts[1] cos t + parts[2] sin t`` with a slot."""

    qubits: tuple[int, ...]
    parts: Floats
    slot: int | None

    @property
    def pattern(self) -> Bools:
        return np.asarray((abs(self.parts) > 1e-15).any(axis=0))

    @property
    def cost(self) -> float:
        """Work per component of the state: its terms, and a pass over memory."""
        return float(self.pattern.sum() / self.parts.shape[1] + 2)

    def widened(self, qubits: tuple[int, ...]) -> Floats:
        if self.qubits == qubits:
            return self.parts
        if len(self.qubits) == 2:
            return self.parts.reshape(-1, 4, 4, 4, 4).transpose(0, 2, 1, 4, 3).reshape(-1, 16, 16)
        return np.kron(self.parts, np.eye(4)) if self.qubits[0] == qubits[0] else np.kron(np.eye(4), self.parts)


def _merged(first: _Step, second: _Step) -> _Step | None:
    """One step for both, if it is cheaper and reads one slot at most."""
    qubits = max(first.qubits, second.qubits, key=len)
    if not {*first.qubits, *second.qubits} <= {*qubits} or None not in (first.slot, second.slot):
        return None
    step = _Step(
        qubits, second.widened(qubits) @ first.widened(qubits), second.slot if first.slot is None else first.slot
    )
    return step if step.cost <= first.cost + second.cost else None


def _fused(steps: Sequence[_Step]) -> list[_Step]:
    """Fold each step into the latest one on its qubits, where that pays."""
    result: list[_Step] = []
    latest: dict[int, int] = {}
    for step in steps:
        position = max(latest.get(qubit, -1) for qubit in step.qubits)
        if position >= 0 and (merged := _merged(result[position], step)):
            result[position] = merged
        else:
            position = len(result)
            result.append(step)
        latest |= dict.fromkeys(step.qubits, position)
    return result


class Steps(NamedTuple):
    """Steps as flat arrays. A state holds one real number per Pauli string, with qubit ``q`` as its base-4 digit ``q``.

    Step ``s`` reads ``slots[s]`` (or -1). For each of ``bases[base_starts[s]:base_starts[s + 1]]``, its terms
    ``term_starts[s]:term_starts[s + 1]`` add ``weight * state[base + source]`` into the new ``state[base + target]``.
    """

    slots: Ints
    base_starts: Ints
    bases: Ints
    term_starts: Ints
    targets: Ints
    sources: Ints
    weights: Floats


@dataclass(frozen=True)
class Group:
    """Qubits that interact only with each other, and the bits of the outcome that they give."""

    width: int
    steps: Steps
    bits: list[int]
    slots: Ints
    """The template's slot for each that ``steps`` reads."""
    start: Ints
    """The components that are 1 in the all-zero state."""
    read: Ints
    """The I and Z components of the measured qubits, with the first as the lowest bit."""
    readouts: list[Floats]


def compile_groups(template: Template, measured: tuple[int, ...], target: Target) -> list[Group]:
    """Split a circuit into its independent groups, leaving out idle qubits and groups that nothing measures."""
    steps = [_Step(gate.qubits, noisy_gate(gate, target), gate.slot) for gate in template.gates()]
    graph: rustworkx.PyGraph[int, None] = rustworkx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(template.num_qubits))
    graph.add_edges_from_no_data([(step.qubits[0], step.qubits[-1]) for step in steps])
    groups = []
    for members in sorted(map(sorted, rustworkx.connected_components(graph))):
        local = {qubit: position for position, qubit in enumerate(members)}
        if not (bits := [bit for bit, qubit in enumerate(measured) if qubit in local]):
            continue
        if len(members) > MAX_QUBITS:
            raise TooLargeError(f"the emulator holds {MAX_QUBITS} interacting qubits at most, not {len(members)}")
        own = [step for step in steps if step.qubits[0] in local]
        slots = {slot: k for k, slot in enumerate(sorted({step.slot for step in own if step.slot is not None}))}
        own = [
            _Step(tuple(local[q] for q in s.qubits), s.parts, None if s.slot is None else slots[s.slot]) for s in own
        ]
        start, read = _z_strings(range(len(members))), _z_strings([local[measured[bit]] for bit in bits])
        readouts = [readout(target.qubit_calibration.get(measured[bit], QubitCalibration())) for bit in bits]
        flat = _flattened(_fused(_fused(own)), len(members), start, read)
        groups.append(Group(len(members), flat, bits, np.array(list(slots), dtype=np.intp), start, read, readouts))
    return groups


def _z_strings(qubits: Sequence[int]) -> Ints:
    chosen = np.arange(1 << len(qubits))[:, None] >> np.arange(len(qubits)) & 1
    return np.asarray(chosen @ (3 * 4 ** np.array(qubits)))


def _spread(marks: Bools, step: _Step, pattern: Bools, acting: Bools | bool = True) -> tuple[Bools, Bools]:
    """The components that the marked ones feed at the ``acting`` bases, and the bases that hold a marked one."""
    axes = [marks.ndim - 1 - qubit for qubit in step.qubits]
    front = np.moveaxis(marks, axes, range(len(axes)))
    table = front.reshape(len(pattern), -1)
    fed = np.where(acting, [table[row].any(axis=0) for row in pattern], table).reshape(front.shape)
    return np.moveaxis(fed, range(len(axes)), axes), np.asarray(table.any(axis=0))


def _flattened(steps: list[_Step], width: int, start: Ints, read: Ints) -> Steps:
    """Each step acts only where the state can be non-zero and can still reach a measurement."""
    index = np.arange(4**width, dtype=np.int32).reshape((4,) * width)
    reached, needed = np.isin(index, start), np.isin(index, read)
    live = []
    for step in steps:
        reached, occupied = _spread(reached, step, step.pattern)
        live.append(occupied)
    for step, occupied in zip(reversed(steps), reversed(live), strict=True):
        needed, wanted = _spread(needed, step, step.pattern.T, occupied)
        occupied &= wanted
    bases, terms = [np.empty(0, np.int32)], [np.empty((2, 0), np.intp)]
    weights: list[Floats] = [np.empty((0, 3))]
    for step, occupied in zip(steps, live, strict=True):
        axes = [width - 1 - qubit for qubit in step.qubits]
        table = np.moveaxis(index, axes, range(len(axes))).reshape(4 ** len(axes), -1)
        # A row that is zero still needs a term, to overwrite its component; one that is the identity needs none.
        pattern = step.pattern | np.diag(~step.pattern.any(axis=1))
        parts = np.concatenate([step.parts, np.zeros((3 - len(step.parts), *pattern.shape))])
        unchanged = (pattern.sum(axis=1) == 1) & (abs(np.diag(parts[0]) - 1) < 1e-15)
        rows, columns = np.nonzero(pattern & ~unchanged[:, None])
        bases.append(table[0, occupied])
        terms.append(table[np.array([rows, columns]), 0])
        weights.append(parts[:, rows, columns].T)
    targets, sources = np.concatenate(terms, axis=1)
    return Steps(
        np.array([-1 if step.slot is None else step.slot for step in steps], dtype=np.intp),
        np.cumsum(list(map(len, bases))),
        np.concatenate(bases),
        np.cumsum(list(map(len, weights))),
        np.ascontiguousarray(targets),
        np.ascontiguousarray(sources),
        np.ascontiguousarray(np.concatenate(weights)),
    )
