"""Rewriting each run of steps on one pair of qubits with the fewest CZ gates, whatever its angles.

A run is a sequence of Pauli rotations and then a Clifford gate. A Clifford gate ``F`` is a *frame* in which the Paulis
``F^-1 (P x I) F`` and ``F^-1 (I x P) F`` act on one qubit. Up to one-qubit gates there are 20 frames, and a CZ leads
from each to nine others. The best circuit is the shortest walk that passes a fitting frame for each rotation in turn.
Sequences of fixed rotations are first put in their canonical form, where that is shorter.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain, groupby, pairwise, product
from typing import NamedTuple

import numpy as np

from qkern.compile.angles import Linear
from qkern.compile.graph import Graph
from qkern.compile.matrices import (
    AXES,
    IDENTITY,
    PAULIS,
    H,
    Matrix,
    adjoint,
    euler_angles,
    kron,
    rz,
    split_product,
    then,
)
from qkern.compile.optimize.peephole import simplified
from qkern.compile.steps import Cx, Local, Opaque, Phase, Step, StepCircuit, entangling_gates, moved, transposed
from qkern.compile.synthesis.kak import canonical_steps, fewest_cz, state_steps

_PAULIS = np.array([kron(first, second) for first, second in product(PAULIS, repeat=2)])
_TRACES = _PAULIS.reshape(16, 16).conj()
_ZI, _IZ, _ZZ = 4, 1, 5
_ONE = np.eye(4, dtype=complex)
_CZ = np.diag([1, 1, 1, -1])
_CZ_STEPS = Local((1,), H), Cx((0, 1)), Local((1,), H)
_CX = {(0, 1): _ONE[[0, 1, 3, 2]], (1, 0): _ONE[[0, 3, 2, 1]]}
_SWAP = _ONE[[0, 2, 1, 3]]
_MOVE_AXES = [*product(AXES, repeat=2)]
_MOVES = np.array([_CZ @ kron(*axes) for axes in _MOVE_AXES])
_FIXING_ZEROS = [_ONE[[0, *order]] for order in ((1, 2, 3), (1, 3, 2), (3, 2, 1), (2, 1, 3), (2, 3, 1), (3, 1, 2))]
_QUARTER = math.pi / 2
_MOST_PASSES = 6
_MOST_PARTS_KEPT = 16
"""In a longer run, fixed steps are always replaced by their canonical form."""


@dataclass(frozen=True)
class _Symbolic:
    """The angle of the step with this number."""

    number: int


_Content = Matrix | float | _Symbolic | None
_Part = tuple[tuple[int, ...], _Content]
"""A step on qubits 0 and 1, with its matrix, its angle, or ``None`` for CX."""
_Plan = list[tuple[Step, int | None]]
"""Steps, each with the number of the step whose angle multiplies its own, if there is one."""


class _Rotation(NamedTuple):
    """About a Pauli, by ``factor`` times the angle of step number ``source``, or by ``factor`` if there is none."""

    pauli: int
    factor: float
    source: int | None


def optimized_on_edges(routed: StepCircuit, has_rzz: bool) -> StepCircuit:
    """Simplify a routed circuit, keeping it on its edges. Cancelling comes first, as a folded CX can cancel no more."""
    return simplified(resynthesize_pairs(simplified(routed, widest=0), has_rzz), widest=2, passes=1)


def resynthesize_pairs(circuit: StepCircuit, has_rzz: bool) -> StepCircuit:
    """The same result, with each run on two qubits rewritten if that takes fewer entangling gates."""
    steps = _shortened(circuit.steps, has_rzz)
    if circuit.zero_only:
        steps = transposed(_shortened(transposed(steps), has_rzz))
    return circuit._replace(steps=steps)


def _shortened(steps: Sequence[Step], has_rzz: bool, passes: int = _MOST_PASSES) -> list[Step]:
    """A run that turns out not to entangle lets the runs on its two sides join, in a further pass."""
    runs: list[tuple[list[Step], bool]] = []
    current: dict[int, list[Step]] = {}
    waiting: defaultdict[int, list[Step]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Opaque):
            runs.append(([*(single for qubit in step.qubits for single in waiting.pop(qubit, ())), step], False))
            current.update((qubit, []) for qubit in step.qubits)
            continue
        if len(step.qubits) == 1:
            waiting[step.qubits[0]].append(step)
            continue
        run = current.get(step.qubits[0])
        if not run or run is not current.get(step.qubits[1]) or len(run[-1].qubits + step.qubits) > 4:
            run = []
            runs.append((run, current.keys().isdisjoint(step.qubits)))
            current.update(dict.fromkeys(step.qubits, run))
        run += [*(single for qubit in step.qubits for single in waiting.pop(qubit, ())), step]
    rewritten = [[*_rewritten(run, on_zeros, has_rzz)] for run, on_zeros in runs]
    steps = [*chain(*rewritten, *waiting.values())]
    vanished = any(all(len(step.qubits) == 1 and not isinstance(step, Opaque) for step in run) for run in rewritten)
    return _shortened(steps, has_rzz, passes - 1) if vanished and passes > 1 else steps


def _rewritten(run: list[Step], on_zeros: bool, has_rzz: bool) -> Iterator[Step]:
    """``on_zeros`` says that both qubits start as zeros."""
    pair, plan = run[-1].qubits, None
    if len(pair) == 2 and (on_zeros or sum(len(step.qubits) == 2 for step in run) > 1):
        parts = tuple([(tuple(map(pair.index, step.qubits)), _content(step, k)) for k, step in enumerate(run)])
        # At equal counts CZ gates beat native ZZ rotations, which need more pulses and can be twirled only in part.
        uses_rzz = any(entangling_gates(step, has_rzz) < entangling_gates(step, False) for step in run)
        plan = _plan(parts, on_zeros, uses_rzz + sum(entangling_gates(step, has_rzz) for step in run))
    if plan is None:
        yield from run
        return
    for step, source in plan:
        if source is not None and isinstance(original := run[source], Phase) and isinstance(step, Phase):
            step = Phase(step.qubits, original.angle.times(step.angle.constant))
        yield moved(step, pair)


def _content(step: Step, number: int) -> _Content:
    if isinstance(step, Phase):
        return _Symbolic(number) if step.angle.terms else step.angle.constant
    return step.matrix if isinstance(step, Local) else None


@lru_cache(maxsize=4096)
def _plan(parts: tuple[_Part, ...], on_zeros: bool, cost: int) -> _Plan | None:
    """Steps with fewer than ``cost`` CZ gates."""
    is_fixed = not on_zeros and not any(isinstance(content, _Symbolic) for _, content in parts)
    if is_fixed and fewest_cz(_unitary(parts)) >= cost:
        return None
    # The run's own rotations take fewer pulses than the canonical ones, if they take no more CZ gates.
    walks = [_Walk(parts, on_zeros)] if len(parts) <= _MOST_PARTS_KEPT else []
    if not walks or walks[0].length > 1:
        canonical = _with_canonical_forms(parts, on_zeros)
        walks += [] if walks and canonical == parts else [_Walk(canonical, on_zeros)]
    walk = min(walks, key=lambda walk: walk.length)
    return walk.plan() if walk.length < cost else None


def _with_canonical_forms(parts: tuple[_Part, ...], on_zeros: bool) -> tuple[_Part, ...]:
    """Each sequence of fixed steps in its canonical form, if that takes fewer CZ gates."""
    result: list[_Part] = []
    for symbolic, group in groupby(parts, key=lambda part: isinstance(part[1], _Symbolic)):
        fixed, from_zero = tuple(group), on_zeros and not result
        count = sum(2 - (content is None) for qubits, content in fixed if len(qubits) == 2)
        if not symbolic and count > 1 and (from_zero or fewest_cz(_unitary(fixed)) < count):
            steps = state_steps(_unitary(fixed)[:, 0]) if from_zero else canonical_steps(_unitary(fixed))
            fixed = tuple((step.qubits, _content(step, 0)) for step in steps)
        result += fixed
    return tuple(result)


@lru_cache(maxsize=4)
def _unitary(fixed: tuple[_Part, ...]) -> np.ndarray:
    """The matrix of fixed steps."""
    product, pending = _ONE, [IDENTITY, IDENTITY]
    for qubits, content in fixed:
        if len(qubits) == 1:
            assert isinstance(content, tuple | float)
            pending[qubits[0]] = then(pending[qubits[0]], content if isinstance(content, tuple) else rz(content))
        else:
            gate = _CX[qubits[0], qubits[1]] if content is None else _rotation_matrix(_ZZ, content)
            product, pending = gate @ kron(*pending) @ product, [IDENTITY, IDENTITY]
    return kron(*pending) @ product  # type: ignore[no-any-return]


class _Walk:
    """The shortest walk through the frames that implements a run. ``length`` counts its CZ gates."""

    def __init__(self, parts: Sequence[_Part], on_zeros: bool) -> None:
        self.rotations, self._clifford = _rotations(parts)
        while on_zeros and self.rotations and self.rotations[0].pauli in (_ZI, _IZ, _ZZ):
            del self.rotations[0]
        frames = _frames()
        self._starts = frames.from_zeros if on_zeros else {0: _ONE}
        fits = [frames.fitting[rotation.pauli] for rotation in self.rotations]
        self.length, self._stops = _shortest_walk([[*self._starts], *fits, [frames.number(self._clifford)]])

    def plan(self) -> _Plan:
        frames, (here, *stops) = _frames(), self._stops
        plan: _Plan = []
        built = self._starts[here]
        for stop, rotation in zip(stops, [*self.rotations, None], strict=True):
            while here != stop:
                reached = frames.numbers(_MOVES @ built)
                move = int(frames.distances[reached, stop].argmin())
                built, here, axes = _MOVES[move] @ built, reached[move], _MOVE_AXES[move]
                plan += [(step, None) for step in (Local((0,), axes[0]), Local((1,), axes[1]), *_CZ_STEPS)]
            if rotation:
                pauli, sign = _identify(built @ _PAULIS[rotation.pauli] @ built.conj().T)
                qubit, axis = ((1,), AXES[pauli - 1]) if pauli < 4 else ((0,), AXES[pauli // 4 - 1])
                turn = Phase(qubit, Linear(sign * rotation.factor))
                plan += [(Local(qubit, axis), None), (turn, rotation.source), (Local(qubit, adjoint(axis)), None)]
        rest = split_product(self._clifford @ built.conj().T)
        assert rest
        return [*plan, (Local((0,), rest[0]), None), (Local((1,), rest[1]), None)]


def _rotations(parts: Sequence[_Part]) -> tuple[list[_Rotation], np.ndarray]:
    """The run with all its Clifford gates moved to the end."""
    rotations = []
    clifford = _ONE
    for qubits, content in parts:
        if content is None:
            clifford = _CX[qubits[0], qubits[1]] @ clifford
            continue
        z = sum((_ZI, _IZ)[qubit] for qubit in qubits)
        turns = zip((z, 2 * z, z), euler_angles(content), strict=True) if isinstance(content, tuple) else [(z, content)]
        for pauli, angle in turns:
            source, factor = (angle.number, 1.0) if isinstance(angle, _Symbolic) else (None, angle)
            if source is not None or not Linear(factor).is_multiple_of(_QUARTER):
                early, sign = _identify(clifford.conj().T @ _PAULIS[pauli] @ clifford)
                rotations.append(_Rotation(early, sign * factor, source))
            elif factor:
                clifford = _rotation_matrix(pauli, factor) @ clifford
    return rotations, clifford


@lru_cache(maxsize=1024)
def _rotation_matrix(pauli: int, angle: float) -> np.ndarray:
    return math.cos(angle / 2) * _ONE - 1j * math.sin(angle / 2) * _PAULIS[pauli]  # type: ignore[no-any-return]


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
        self.from_zeros = {self.number(clifford): clifford for clifford in _FIXING_ZEROS}
        """The frames that cost nothing at the start, each with a gate that reaches it and leaves zeros alone."""

    def numbers(self, cliffords: np.ndarray) -> list[int]:
        return [self._numbers[frame] for frame in _on_first_qubit(cliffords)]

    def number(self, clifford: np.ndarray) -> int:
        return self.numbers(clifford[None])[0]


_frames = cache(_Frames)
