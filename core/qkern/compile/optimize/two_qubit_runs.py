"""Rewriting each run of steps on one pair of qubits with the fewest CZ gates, whatever its angles.

A run is a sequence of Pauli rotations and then a Clifford gate. A Clifford gate ``F`` is a *frame* in which the Paulis
``F^-1 (P x I) F`` and ``F^-1 (I x P) F`` act on one qubit. Up to one-qubit gates there are 20 frames, and a CZ leads
from each to nine others. The best circuit is the shortest walk that passes a fitting frame for each rotation in turn.
Sequences of fixed rotations are first put in their canonical form, where that is shorter.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby, pairwise, product
from typing import TypeGuard

import numpy as np

from qkern.compile.angles import Linear
from qkern.compile.graph import Graph
from qkern.compile.matrices import AXES, IDENTITY, PAULIS, H, adjoint, euler_angles, kron, rz, then
from qkern.compile.optimize.peephole import simplified
from qkern.compile.steps import (
    Cx,
    Local,
    Opaque,
    Phase,
    Step,
    StepCircuit,
    entangling_gates,
    moved,
    pair_runs,
    transposed,
)
from qkern.compile.synthesis.kak import canonical_steps, fewest_cz, local_steps, state_steps

_PAULIS = np.array([kron(first, second) for first, second in product(PAULIS, repeat=2)])
_TRACES = _PAULIS.reshape(16, 16).conj()
_ZI, _IZ, _ZZ = 4, 1, 5
_ONE = np.eye(4, dtype=complex)
_CX = _ONE[[0, 1, 3, 2]], _ONE[[0, 3, 2, 1]]
"""By the control qubit."""
_SWAP = _ONE[[0, 2, 1, 3]]
_MOVE_AXES = [*product(AXES, repeat=2)]
_MOVES = np.array([np.diag([1, 1, 1, -1]) @ kron(*axes) for axes in _MOVE_AXES])
_FIXING_ZEROS = [_ONE[[0, *order]] for order in ((1, 2, 3), (1, 3, 2), (3, 2, 1), (2, 1, 3), (2, 3, 1), (3, 1, 2))]


def optimized_on_edges(routed: StepCircuit, has_rzz: bool) -> StepCircuit:
    """Simplify a routed circuit, keeping it on its edges. Cancelling comes first, as a folded CX can cancel no more."""
    return simplified(resynthesize_pairs(simplified(routed, widest=0), has_rzz), widest=2, passes=1)


def resynthesize_pairs(circuit: StepCircuit, has_rzz: bool) -> StepCircuit:
    """The same result, with each run on two qubits rewritten if that takes fewer entangling gates."""
    steps = _shortened(circuit.steps, has_rzz)
    if circuit.zero_only:
        steps = transposed(_shortened(transposed(steps), has_rzz))
    return circuit._replace(steps=steps)


def _shortened(steps: Sequence[Step], has_rzz: bool) -> list[Step]:
    shorter, used = list[Step](), set[int]()
    for run in pair_runs(steps):
        pair, on_zeros = run[-1].qubits, used.isdisjoint(run[-1].qubits)
        used.update(pair)
        may_gain = len(pair) == 2 and (on_zeros or sum(len(step.qubits) == 2 for step in run) > 1)
        shorter += _rewritten(run, on_zeros, has_rzz) if may_gain and not isinstance(run[-1], Opaque) else run
    return shorter


def _rewritten(run: list[Step], on_zeros: bool, has_rzz: bool) -> list[Step]:
    """``on_zeros`` says that both qubits start as zeros."""
    pair, angles = run[-1].qubits, {k: step.angle for k, step in enumerate(run) if _is_symbolic(step)}
    places = {pair[0]: 0, pair[1]: 1}
    pattern = (Phase(step.qubits, Linear.placeholder(k)) if k in angles else step for k, step in enumerate(run))
    # At equal counts CZ gates beat native ZZ rotations, which need more pulses and can be twirled only in part.
    cost = sum(entangling_gates(step, has_rzz) for step in run)
    cost += has_rzz and cost < sum(entangling_gates(step, has_rzz=False) for step in run)
    if not (found := _with_fewer_cz(tuple([moved(step, places) for step in pattern]), on_zeros, cost)):
        return run
    return [moved(Phase(s.qubits, s.angle.filled(angles)) if _is_symbolic(s) else s, pair) for s in found]


def _is_symbolic(step: Step) -> TypeGuard[Phase]:
    return isinstance(step, Phase) and bool(step.angle.terms)


@lru_cache(maxsize=4096)
def _with_fewer_cz(run: tuple[Step, ...], on_zeros: bool, cost: int) -> list[Step] | None:
    """A run on qubits 0 and 1 with fewer than ``cost`` CZ gates, if a walk is that short."""
    steps: list[Step] = []
    for symbolic, group in groupby(run, key=_is_symbolic):
        part, from_zeros = [*group], on_zeros and not steps
        count = sum(2 - isinstance(step, Cx) for step in part if len(step.qubits) == 2)
        if not symbolic and count > 1:
            fewest = 1 if from_zeros else fewest_cz(unitary := _unitary(part))
            if len(part) == len(run) and fewest >= cost and not on_zeros:
                return None
            if fewest < count:
                part = state_steps(_unitary(part)[:, 0]) if from_zeros else canonical_steps(unitary)
        steps += part
    rotations, clifford = _rotations(steps)
    while on_zeros and rotations and rotations[0][0] in (_ZI, _IZ, _ZZ):
        del rotations[0]
    frames = _frames()
    starts = frames.from_zeros if on_zeros else {0: _ONE}
    fitting = [frames.fitting[pauli] for pauli, _ in rotations]
    length, (start, *stops) = _shortest_walk([[*starts], *fitting, frames.numbers(clifford[None])])
    return [*_walked(starts[start], stops, rotations, clifford)] if length < cost else None


def _unitary(fixed: Sequence[Step]) -> np.ndarray:
    matrix, pending = _ONE, [IDENTITY, IDENTITY]
    for step in fixed:
        if isinstance(step, Local) or (isinstance(step, Phase) and len(step.qubits) == 1):
            turn = step.matrix if isinstance(step, Local) else rz(step.angle.constant)
            pending[step.qubits[0]] = then(pending[step.qubits[0]], turn)
        else:
            gate = _rotation_matrix(_ZZ, step.angle.constant) if isinstance(step, Phase) else _CX[step.qubits[0]]
            matrix, pending = gate @ kron(*pending) @ matrix, [IDENTITY, IDENTITY]
    return kron(*pending) @ matrix  # type: ignore[no-any-return]


def _rotations(steps: Sequence[Step]) -> tuple[list[tuple[int, Linear]], np.ndarray]:
    """The run as rotations, each a Pauli's number and an angle, and then all its Clifford gates as one matrix."""
    rotations, clifford = [], _ONE
    for step in steps:
        if not isinstance(step, Local | Phase):
            clifford = _CX[step.qubits[0]] @ clifford
            continue
        z = sum((_ZI, _IZ)[qubit] for qubit in step.qubits)
        angles = [step.angle] if isinstance(step, Phase) else map(Linear, euler_angles(step.matrix))
        for pauli, angle in zip((z, 2 * z, z), angles, strict=False):
            if not angle.is_multiple_of(math.pi / 2):
                early, sign = _identify(clifford.conj().T @ _PAULIS[pauli] @ clifford)
                rotations.append((early, angle.times(sign)))
            elif angle.constant:
                clifford = _rotation_matrix(pauli, angle.constant) @ clifford
    return rotations, clifford


def _rotation_matrix(pauli: int, angle: float) -> np.ndarray:
    return math.cos(angle / 2) * _ONE - 1j * math.sin(angle / 2) * _PAULIS[pauli]  # type: ignore[no-any-return]


def _walked(
    built: np.ndarray, stops: list[int], rotations: list[tuple[int, Linear]], clifford: np.ndarray
) -> Iterator[Step]:
    """From the Clifford gate ``built``, go to each stop and apply its rotation. The last stop is at ``clifford``."""
    frames = _frames()
    (here,) = frames.numbers(built[None])
    for stop, rotation in zip(stops, [*rotations, None], strict=True):
        while here != stop:
            reached = frames.numbers(_MOVES @ built)
            move = int(frames.distances[reached, stop].argmin())
            built, here, axes = _MOVES[move] @ built, reached[move], _MOVE_AXES[move]
            yield from (Local((0,), axes[0]), Local((1,), then(axes[1], H)), Cx((0, 1)), Local((1,), H))
        if rotation:
            pauli, sign = _identify(built @ _PAULIS[rotation[0]] @ built.conj().T)
            qubit, axis = ((1,), AXES[pauli - 1]) if pauli < 4 else ((0,), AXES[pauli // 4 - 1])
            yield from (Local(qubit, axis), Phase(qubit, rotation[1].times(sign)), Local(qubit, adjoint(axis)))
    yield from local_steps(clifford @ built.conj().T)


def _shortest_walk(stops: list[list[int]]) -> tuple[int, list[int]]:
    """The fewest moves that visit one frame of each list in turn, and those frames."""
    distances = _frames().distances
    lengths, origins = np.zeros(len(stops[0])), []
    for here, there in pairwise(stops):
        options = lengths[:, None] + distances.take(here, 0).take(there, 1)
        lengths = options.min(axis=0)
        origins.append(options.argmin(axis=0))
    picks = [int(lengths.argmin())]
    for origin in reversed(origins):
        picks.append(origin[picks[-1]])
    return int(lengths.min()), [stop[pick] for stop, pick in zip(stops, reversed(picks), strict=True)]


def _identify(matrix: np.ndarray) -> tuple[int, float]:
    """The number and the sign of a Pauli."""
    weights = (_TRACES @ matrix.ravel()).real
    pauli = int(np.abs(weights).argmax())
    return pauli, math.copysign(1, weights[pauli])


def _on_first_qubit(cliffords: np.ndarray) -> list[frozenset[int]]:
    """For each, the Paulis that it takes to the first qubit alone. They decide its frame."""
    images = cliffords.conj().transpose(0, 2, 1)[:, None] @ _PAULIS[_ZI::_ZI] @ cliffords[:, None]
    return [*map(frozenset, np.abs(images.reshape(-1, 3, 16) @ _TRACES.T).argmax(axis=2).tolist())]


class _Frames:
    """All frames by number, and how many CZ gates lie between each two."""

    def __init__(self) -> None:
        self._numbers = {_on_first_qubit(_ONE[None])[0]: 0}
        cliffords, edges = [_ONE], []
        for index, clifford in enumerate(cliffords):
            for frame, reached in zip(_on_first_qubit(_MOVES @ clifford), _MOVES @ clifford, strict=True):
                if self._numbers.setdefault(frame, len(cliffords)) == len(cliffords):
                    cliffords.append(reached)
                edges.append((index, self._numbers[frame]))
        self.distances = np.array(Graph(range(len(cliffords)), edges).distances)
        local = zip(self._numbers, _on_first_qubit(_SWAP @ np.array(cliffords)), strict=True)
        paulis = [first | second for first, second in local]
        self.fitting = [[k for k, own in enumerate(paulis) if pauli in own] for pauli in range(len(_PAULIS))]
        """For each Pauli, the frames in which it acts on one qubit."""
        self.from_zeros = dict(zip(self.numbers(np.array(_FIXING_ZEROS)), _FIXING_ZEROS, strict=True))
        """The frames that cost nothing at the start, each with a gate that reaches it and leaves zeros alone."""

    def numbers(self, cliffords: np.ndarray) -> list[int]:
        return [self._numbers[frame] for frame in _on_first_qubit(cliffords)]


_frames = cache(_Frames)
