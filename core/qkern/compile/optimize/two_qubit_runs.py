"""Rewriting each run of steps on one pair of qubits with the fewest CZ gates, whatever its angles.

A run is a sequence of Pauli rotations and then a Clifford gate. A Clifford gate ``F`` is a *frame* in which the Paulis
``F^-1 (P x I) F`` and ``F^-1 (I x P) F`` act on one qubit. Up to one-qubit gates there are 20 frames, and a CZ leads
from each to nine others. The best circuit is the shortest walk that passes a fitting frame for each rotation in turn.
Sequences of fixed rotations are first put in their canonical form, where that is shorter.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, groupby, pairwise, product
from typing import NamedTuple, TypeGuard

import numpy as np

from qkern.compile.angles import Linear
from qkern.compile.graph import Graph
from qkern.compile.matrices import (
    AXES,
    IDENTITY,
    PAULIS,
    H,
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
_CX_BY_CONTROL = _ONE[[0, 1, 3, 2]], _ONE[[0, 3, 2, 1]]
_SWAP = _ONE[[0, 2, 1, 3]]
_MOVE_AXES = [*product(AXES, repeat=2)]
_MOVES = np.array([_CZ @ kron(*axes) for axes in _MOVE_AXES])
_FIXING_ZEROS = [_ONE[[0, *order]] for order in ((1, 2, 3), (1, 3, 2), (3, 2, 1), (2, 1, 3), (2, 3, 1), (3, 1, 2))]
_QUARTER = math.pi / 2
_MOST_PASSES = 6
_MOST_STEPS_KEPT = 16
"""In a longer run, fixed steps are always replaced by their canonical form."""


_Run = tuple[Step, ...]
"""Steps on qubits 0 and 1. Each symbolic angle is the ``Linear.placeholder`` of its step's position."""


class _Rotation(NamedTuple):
    """A rotation about the Pauli with this number."""

    pauli: int
    angle: Linear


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
    rewritten = [_rewritten(run, on_zeros, has_rzz) for run, on_zeros in runs]
    steps = [*chain(*rewritten, *waiting.values())]
    vanished = any(all(len(step.qubits) == 1 and not isinstance(step, Opaque) for step in run) for run in rewritten)
    return _shortened(steps, has_rzz, passes - 1) if vanished and passes > 1 else steps


def _rewritten(run: list[Step], on_zeros: bool, has_rzz: bool) -> list[Step]:
    """``on_zeros`` says that both qubits start as zeros."""
    pair = run[-1].qubits
    if len(pair) != 2 or not (on_zeros or sum(len(step.qubits) == 2 for step in run) > 1):
        return run
    places, angles = {pair[0]: 0, pair[1]: 1}, {k: s.angle for k, s in enumerate(run) if _is_symbolic(s)}
    pattern = [moved(Phase(s.qubits, Linear.placeholder(k)) if k in angles else s, places) for k, s in enumerate(run)]
    # At equal counts CZ gates beat native ZZ rotations, which need more pulses and can be twirled only in part.
    cost = sum(entangling_gates(step, has_rzz) for step in run)
    uses_rzz = has_rzz and cost < sum(entangling_gates(step, False) for step in run)
    if (plan := _plan(tuple(pattern), on_zeros, cost + uses_rzz)) is None:
        return run
    return [moved(Phase(s.qubits, s.angle.filled(angles)) if _is_symbolic(s) else s, pair) for s in plan]


def _is_symbolic(step: Step) -> TypeGuard[Phase]:
    return isinstance(step, Phase) and bool(step.angle.terms)


@lru_cache(maxsize=4096)
def _plan(run: _Run, on_zeros: bool, cost: int) -> list[Step] | None:
    """Steps with fewer than ``cost`` CZ gates."""
    if not on_zeros and not any(map(_is_symbolic, run)) and fewest_cz(_unitary(run)) >= cost:
        return None
    # The run's own rotations take fewer pulses than the canonical ones, if they take no more CZ gates.
    walks = [_Walk(run, on_zeros)] if len(run) <= _MOST_STEPS_KEPT else []
    if not walks or walks[0].length > 1:
        canonical = _with_canonical_forms(run, on_zeros)
        walks += [] if walks and canonical == run else [_Walk(canonical, on_zeros)]
    walk = min(walks, key=lambda walk: walk.length)
    return walk.steps() if walk.length < cost else None


def _with_canonical_forms(run: _Run, on_zeros: bool) -> _Run:
    """Each sequence of fixed steps in its canonical form, if that takes fewer CZ gates."""
    result: list[Step] = []
    for symbolic, group in groupby(run, key=_is_symbolic):
        steps = list(group)
        if not symbolic and (count := sum(2 - isinstance(step, Cx) for step in steps if len(step.qubits) == 2)) > 1:
            unitary = _unitary(steps)
            if on_zeros and not result:
                steps = state_steps(unitary[:, 0])
            elif fewest_cz(unitary) < count:
                steps = canonical_steps(unitary)
        result += steps
    return tuple(result)


def _unitary(fixed: Iterable[Step]) -> np.ndarray:
    """The matrix of fixed steps."""
    product, pending = _ONE, [IDENTITY, IDENTITY]
    for step in fixed:
        first = step.qubits[0]
        if isinstance(step, Local):
            pending[first] = then(pending[first], step.matrix)
        elif isinstance(step, Phase) and len(step.qubits) == 1:
            pending[first] = then(pending[first], rz(step.angle.constant))
        else:
            gate = _rotation_matrix(_ZZ, step.angle.constant) if isinstance(step, Phase) else _CX_BY_CONTROL[first]
            product, pending = gate @ kron(*pending) @ product, [IDENTITY, IDENTITY]
    return kron(*pending) @ product  # type: ignore[no-any-return]


class _Walk:
    """The shortest walk through the frames that implements a run. ``length`` counts its CZ gates."""

    def __init__(self, run: _Run, on_zeros: bool) -> None:
        self.rotations, self._clifford = _rotations(run)
        while on_zeros and self.rotations and self.rotations[0].pauli in (_ZI, _IZ, _ZZ):
            del self.rotations[0]
        frames = _frames()
        self._starts = frames.from_zeros if on_zeros else {0: _ONE}
        fits = [frames.fitting[rotation.pauli] for rotation in self.rotations]
        self.length, self._stops = _shortest_walk([[*self._starts], *fits, [frames.number(self._clifford)]])

    def steps(self) -> list[Step]:
        frames, (here, *stops) = _frames(), self._stops
        steps: list[Step] = []
        built = self._starts[here]
        for stop, rotation in zip(stops, [*self.rotations, None], strict=True):
            while here != stop:
                reached = frames.numbers(_MOVES @ built)
                move = int(frames.distances[reached, stop].argmin())
                built, here, axes = _MOVES[move] @ built, reached[move], _MOVE_AXES[move]
                steps += [Local((0,), axes[0]), Local((1,), axes[1]), *_CZ_STEPS]
            if rotation:
                pauli, sign = _identify(built @ _PAULIS[rotation.pauli] @ built.conj().T)
                qubit, axis = ((1,), AXES[pauli - 1]) if pauli < 4 else ((0,), AXES[pauli // 4 - 1])
                steps += [Local(qubit, axis), Phase(qubit, rotation.angle.times(sign)), Local(qubit, adjoint(axis))]
        rest = split_product(self._clifford @ built.conj().T)
        assert rest
        return [*steps, Local((0,), rest[0]), Local((1,), rest[1])]


def _rotations(run: _Run) -> tuple[list[_Rotation], np.ndarray]:
    """The run with all its Clifford gates moved to the end."""
    rotations, clifford = [], _ONE
    for step in run:
        z = sum((_ZI, _IZ)[qubit] for qubit in step.qubits)
        if isinstance(step, Local):
            turns = [*zip((z, 2 * z, z), map(Linear, euler_angles(step.matrix)), strict=True)]
        elif isinstance(step, Phase):
            turns = [(z, step.angle)]
        else:
            turns, clifford = [], _CX_BY_CONTROL[step.qubits[0]] @ clifford
        for pauli, angle in turns:
            if not angle.is_multiple_of(_QUARTER):
                early, sign = _identify(clifford.conj().T @ _PAULIS[pauli] @ clifford)
                rotations.append(_Rotation(early, angle.times(sign)))
            elif angle.constant:
                clifford = _rotation_matrix(pauli, angle.constant) @ clifford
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
