"""Rewriting each stretch of steps on one pair of qubits with the fewest CZ gates, whatever its angles.

A stretch is a row of Pauli rotations and then a Clifford gate. A Clifford gate ``F`` is a *frame* in which the Paulis
``F^-1 (P x I) F`` and ``F^-1 (I x P) F`` act on one qubit. Up to one-qubit gates there are 20 frames, and a CZ leads
from each to nine others. The best circuit is the shortest walk that passes a fitting frame for each rotation in turn.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from qkern.compile.graph import Graph
from qkern.compile.linear import Linear
from qkern.compile.matrices import AXES, IDENTITY, H, Matrix, X, Z, adjoint, euler_angles, matrix_of
from qkern.compile.native import kron, split_product
from qkern.compile.steps import Cx, Local, Phase, Program, Step, entangling_gates, moved, transposed

_LETTERS = (IDENTITY, Z, X, matrix_of("y"))
_PAULIS = np.array([kron(first, second) for first, second in product(_LETTERS, repeat=2)])
_ZI, _IZ, _ZZ = 4, 1, 5
_ONE = np.eye(4, dtype=complex)
_CZ = np.diag([1, 1, 1, -1])
_CZ_STEPS = Local((1,), H), Cx((0, 1)), Local((1,), H)
_CX = {(0, 1): _ONE[[0, 1, 3, 2]], (1, 0): _ONE[[0, 3, 2, 1]]}
_MOVES = [(axes, _CZ @ kron(*axes)) for axes in product(AXES, repeat=2)]
_FIXING_ZEROS = [_ONE[[0, *order]] for order in ((1, 2, 3), (1, 3, 2), (3, 2, 1), (2, 1, 3), (2, 3, 1), (3, 1, 2))]
_QUARTER = math.pi / 2

_Skeleton = tuple[tuple[tuple[int, ...], Matrix | float | str], ...]
"""Steps on qubits 0 and 1, each with its matrix, its fixed angle, ``"symbolic"`` or ``"cx"``."""


class _Rotation(NamedTuple):
    """About a Pauli, by ``factor`` times the angle of step number ``source``, or by ``factor`` if there is none."""

    pauli: int
    factor: float
    source: int | None


def with_shorter_pairs(program: Program, has_rzz: bool) -> Program:
    """The same result, with each stretch on two qubits rewritten if that takes fewer entangling gates."""
    steps = _shortened(program.steps, has_rzz)
    if program.zero_only:
        steps = transposed(_shortened(transposed(steps), has_rzz))
    return program._replace(steps=steps)


def _shortened(steps: Sequence[Step], has_rzz: bool) -> list[Step]:
    stretches: list[tuple[list[Step], bool]] = []
    current: dict[int, list[Step]] = {}
    waiting: defaultdict[int, list[Step]] = defaultdict(list)
    for step in steps:
        if len(step.qubits) == 1:
            waiting[step.qubits[0]].append(step)
            continue
        stretch = current.get(step.qubits[0])
        if not stretch or stretch is not current.get(step.qubits[1]) or len(stretch[-1].qubits + step.qubits) > 4:
            stretch = []
            stretches.append((stretch, current.keys().isdisjoint(step.qubits)))
            current.update(dict.fromkeys(step.qubits, stretch))
        stretch += [*(single for qubit in step.qubits for single in waiting.pop(qubit, ())), step]
    rewritten = [step for stretch, fresh in stretches for step in _rewritten(stretch, fresh, has_rzz)]
    return rewritten + [step for singles in waiting.values() for step in singles]


def _rewritten(stretch: list[Step], fresh: bool, has_rzz: bool) -> Iterator[Step]:
    """``fresh`` says that both qubits start as zeros."""
    pair, cost = stretch[-1].qubits, sum(entangling_gates(step, has_rzz) for step in stretch)
    plan = None
    if len(pair) == 2 and (fresh or sum(len(step.qubits) == 2 for step in stretch) > 1):
        plan = _plan(tuple((tuple(map(pair.index, step.qubits)), _content(step)) for step in stretch), fresh, cost)
    if plan is None:
        yield from stretch
        return
    for step, source in plan:
        if source is not None and isinstance(original := stretch[source], Phase) and isinstance(step, Phase):
            step = Phase(step.qubits, original.angle.times(step.angle.constant))
        yield moved(step, dict(enumerate(pair)))


def _content(step: Step) -> Matrix | float | str:
    if isinstance(step, Phase):
        return "symbolic" if step.angle.terms else step.angle.constant
    return step.matrix if isinstance(step, Local) else "cx"


@lru_cache(maxsize=4096)
def _plan(skeleton: _Skeleton, fresh: bool, cost: int) -> list[tuple[Step, int | None]] | None:
    """Steps with fewer than ``cost`` CZ gates. One with a source turns by that step's angle times its own."""
    rotations, clifford = _rotations(skeleton)
    while fresh and rotations and rotations[0].pauli in (_ZI, _IZ, _ZZ):
        del rotations[0]
    frames, distances = _frames()
    starts = {frames.index(_frame(start)): start for start in (_FIXING_ZEROS if fresh else [_ONE])}
    fits = [[k for k, frame in enumerate(frames) if r.pauli in frame[0] | frame[1]] for r in rotations]
    length, (first, *stops) = _shortest_walk([[*starts], *fits, [frames.index(_frame(clifford))]])
    if length >= cost:
        return None
    plan: list[tuple[Step, int | None]] = []
    built = starts[first]
    for stop, rotation in zip(stops, [*rotations, None], strict=True):
        while frames[stop] != _frame(built):
            axes, move = min(_MOVES, key=lambda entry: distances[frames.index(_frame(entry[1] @ built)), stop])
            built = move @ built
            plan += [(step, None) for step in (Local((0,), axes[0]), Local((1,), axes[1]), *_CZ_STEPS)]
        if rotation:
            pauli, sign = _identify(built @ _PAULIS[rotation.pauli] @ built.conj().T)
            qubit, axis = ((1,), AXES[pauli - 1]) if pauli < 4 else ((0,), AXES[pauli // 4 - 1])
            turn = Phase(qubit, Linear(sign * rotation.factor))
            plan += [(Local(qubit, axis), None), (turn, rotation.source), (Local(qubit, adjoint(axis)), None)]
    rest = split_product(clifford @ built.conj().T)
    assert rest
    return [*plan, (Local((0,), rest[0]), None), (Local((1,), rest[1]), None)]


def _rotations(skeleton: _Skeleton) -> tuple[list[_Rotation], np.ndarray]:
    """The stretch with all its Clifford gates moved to the end."""
    rotations = []
    clifford = _ONE
    for index, (qubits, content) in enumerate(skeleton):
        if content == "cx":
            clifford = _CX[qubits[0], qubits[1]] @ clifford
            continue
        z = sum((_ZI, _IZ)[qubit] for qubit in qubits)
        turns = zip((z, 2 * z, z), euler_angles(content), strict=True) if isinstance(content, tuple) else [(z, content)]
        for pauli, angle in turns:
            if not isinstance(angle, str) and Linear(angle).is_multiple_of(_QUARTER):
                clifford = (math.cos(angle / 2) * _ONE - 1j * math.sin(angle / 2) * _PAULIS[pauli]) @ clifford
                continue
            early, sign = _identify(clifford.conj().T @ _PAULIS[pauli] @ clifford)
            rotations.append(
                _Rotation(early, sign, index) if isinstance(angle, str) else _Rotation(early, sign * angle, None)
            )
    return rotations, clifford


def _shortest_walk(stops: list[list[int]]) -> tuple[int, list[int]]:
    """The fewest moves that visit one frame of each list in turn, and those frames."""
    distances = _frames()[1]
    lengths, origins = np.zeros(len(stops[0])), []
    for here, there in pairwise(stops):
        options = lengths[:, None] + distances[np.ix_(here, there)]
        lengths = options.min(axis=0)
        origins.append(options.argmin(axis=0))
    picks = [int(lengths.argmin())]
    for origin in reversed(origins):
        picks.append(origin[picks[-1]])
    return int(lengths.min()), [stop[pick] for stop, pick in zip(stops, reversed(picks), strict=True)]


def _identify(matrix: np.ndarray) -> tuple[int, float]:
    """The number and the sign of a Pauli."""
    weights = (_PAULIS.reshape(16, 16).conj() @ matrix.ravel()).real
    pauli = int(np.abs(weights).argmax())
    return pauli, math.copysign(1, weights[pauli])


def _frame(clifford: np.ndarray) -> tuple[frozenset[int], ...]:
    """The Paulis that it takes to the first qubit alone, and to the second."""
    inverse = clifford.conj().T
    return tuple(frozenset(_identify(inverse @ _PAULIS[k * z] @ clifford)[0] for k in (1, 2, 3)) for z in (_ZI, _IZ))


@cache
def _frames() -> tuple[list[tuple[frozenset[int], ...]], np.ndarray]:
    """All frames, and the number of CZ gates between each two."""
    frames, cliffords, edges = [_frame(_ONE)], [_ONE], []
    for index, clifford in enumerate(cliffords):
        for _, move in _MOVES:
            if (frame := _frame(move @ clifford)) not in frames:
                frames.append(frame)
                cliffords.append(move @ clifford)
            edges.append((index, frames.index(frame)))
    return frames, np.array(Graph(range(len(frames)), edges).distances)
