"""Pauli twirling of entangling gates and of readout (Wallman and Emerson, arXiv 1512.01098).

A random Pauli string goes before each entangling gate, and the one that undoes it after. Averaged over the choices, any
error of the gate acts as random Pauli errors, which only shrink expectations. The Paulis merge into the neighbouring
runs of one-qubit gates. Each run is sent as three Euler angles, so all twirls of all rows share one template.

A Pauli is coded in two bits a qubit, the lower for X and the upper for Z.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from qkern.compile import euler_gates
from qkern.ir import GATES, Circuit, Feature, Gate, lower
from qkern.ir.arrays import Bools, Complexes, Floats, Ints
from qkern.ir.pauli import PAULI_MATRICES, pauli_matrix, pauli_weights
from qkern.ir.unitary import matrix_of
from qkern.mitigation.decoupling import decoupled, qubit_colours
from qkern.mitigation.references import SUPERPOSITIONS
from qkern.numerics.threads import map_tasks, slices, threads_for
from qkern.runtime import Layout, distinct_rows
from qkern.runtime.hashing import digest, mix

_BLOCK = 16
"""Within this many consecutive twirls, a gate gets each of its Paulis equally often. That cancels its coherent error
to first order, which independent choices would only shrink."""
_RANDOM = mix(np.arange(1, 1 + 1024 * 8, dtype=np.uint64)).reshape(-1, 8)
_ORDERS = np.argsort(_RANDOM).astype(np.uint8) | _RANDOM.astype(np.uint8) & 8
_PAIRED = np.array([[c ^ z, c ^ z ^ 2] for z in (0, 2) for c in range(_BLOCK) if not c & 2], dtype=np.uint8)
"""Two consecutive twirls differ only by a Z, which needs no pulse. One of them turns its pulses the other way, so that
their over-rotations cancel. Which of the two has the Z is random for each gate, or the gates' errors would add up."""
_WIDEST_TWIRLED = 3
_ANGLES_PER_BLOCK, _SECONDS_PER_STRETCH = 1 << 17, 1e-7
_X, _Z = 1, 2
_IDENTITY: Complexes = np.eye(2, dtype=complex)
_LETTERS = "IXZY"
_PREPARATIONS = {_Z: np.eye(2), _X: GATES["h"].operator, _X | _Z: GATES["s"].operator @ GATES["h"].operator}
"""From the zero state to an eigenstate of each Pauli."""


class _Frames(NamedTuple):
    """How to twirl one kind of gate."""

    before: Ints
    """``[choice, qubit]``: Paulis that the gate turns into Paulis, whatever its angle."""
    after: Ints
    passages: list[tuple[list[np.ndarray], list[np.ndarray]]]
    """Product states that the gate leaves unentangled, as each qubit's preparation before the gate and after it. The
    first has eigenstates of the gate. Two more, if there are any, have its first or second qubit in a superposition."""


@dataclass
class _Stretch:
    """A run of one-qubit gates, and the entangling gates on either side as ``(number, position of this qubit)``."""

    previous: tuple[int, int] | None = None
    gates: list[Gate] = field(default_factory=list)
    following: tuple[int, int] | None = None
    bit: int | None = None
    """The bit that is measured right after it."""


class TwirledLayout(Layout):
    """A layout whose circuits each get their own Pauli frames."""

    def __init__(self, plain: Layout) -> None:
        self.placements, self.target = plain.placements, plain.target
        self.measured, self.regions, self._plain = plain.measured, plain.regions, plain
        self._stretches: list[_Stretch] = []
        self._frames: list[_Frames] = []
        written = [gate.bit for gate in plain.template.gates() if gate.bit is not None]
        self._is_read_at_end = ~np.isin(np.arange(len(self.measured)), written)
        self._pairs = [gate.qubits for gate in plain.template.gates() if gate.is_unitary and gate.is_entangling]
        self._colours = qubit_colours({(qubits[0], qubits[1]) for qubits in self._pairs})
        circuit = Circuit(plain.template.num_qubits, self._rewritten(), plain.template.circuit.name)
        self.template, self.table = lower(decoupled(circuit, plain.target))
        self.name = digest(plain.name, self.template.digest)
        # For the start and the end of each stretch: the gate there, and the Pauli that each of its choices puts there.
        self._neighbours = np.zeros((2, len(self._stretches)), dtype=np.intp)
        self._paulis = np.zeros((*self._neighbours.shape, _BLOCK), dtype=np.uint8)
        for number, stretch in enumerate(self._stretches):
            for end, neighbour in enumerate((stretch.previous, stretch.following)):
                if neighbour:
                    self._neighbours[end, number], frames = neighbour[0], self._frames[neighbour[0]]
                    self._paulis[end, number] = (frames.before if end else frames.after)[:, neighbour[1]]

    def angles(self, inputs: Floats, keys: Ints, rounds: Ints, calibrating: Ints) -> tuple[Floats, Bools | None]:
        """The angle matrix, and which bits will be read inverted.

        Args:
            inputs: One row for each circuit.
            keys: A random number for each circuit, which is the same in all twirls of its item.
            rounds: Which twirl of its item each circuit is.
            calibrating: Where it is not 0, the circuit is to stay in a product state and give all zeros, whatever its
                inputs. The kinds of state are ``EIGENSTATES`` and ``SUPERPOSITIONS``.
        """
        rows, position = distinct_rows(inputs)
        plain = self._plain.table.evaluate(rows)
        euler = np.zeros((3, len(self._stretches), len(rows) + 3))
        for number, stretch in enumerate(self._stretches):
            matrices = (gate.kind.matrix(gate.value(plain.T)) for gate in stretch.gates)
            euler[:, number, :-3] = _euler_angles(reduce(_then, matrices, _IDENTITY)).reshape(3, -1)
            if calibrating.any():
                euler[:, number, -3:] = _euler_angles(np.array([self._calibration(stretch, k) for k in (None, 0, 1)]))
        colour = (keys & 1).astype(int) ^ (rounds // 4 & 1)
        source = np.where(calibrating, len(rows) + (calibrating == SUPERPOSITIONS) * (1 + colour), position)

        def twirl(own: slice) -> tuple[Floats, Bools]:
            columns, flips = self._twirled(euler.take(source[own], axis=2), keys[own], rounds[own])
            return self.table.evaluate(np.concatenate([plain[position[own]].T, columns]).T), flips

        blocks = slices(len(inputs), max(_ANGLES_PER_BLOCK // max(len(self._stretches), 1), 256))
        threads = threads_for(len(inputs) * len(self._stretches) * _SECONDS_PER_STRETCH)
        angles, flips = map(np.concatenate, zip(*map_tasks(twirl, blocks, threads), strict=True))
        return angles, flips

    def _twirled(self, euler: Floats, keys: Ints, rounds: Ints) -> tuple[Floats, Bools]:
        """``[angle, circuit]``: the Euler angles with the Paulis merged in. Then ``[circuit, bit]``: the flips."""
        first, tilt, last = euler
        choices = _PAIRED[_shuffled(keys, rounds // 2, max(len(self._frames), 1)), rounds & 1]
        flips = (_shuffled(~keys, rounds // 4, len(self.measured)) ^ rounds // 2) & self._is_read_at_end[:, None]
        before, after = np.take_along_axis(self._paulis, choices[self._neighbours], axis=2)
        read = {number: stretch.bit for number, stretch in enumerate(self._stretches) if stretch.bit is not None}
        after[list(read)] = flips[list(read.values())] * _X
        # X is ry(pi) rz(pi) and also rz(pi) ry(pi), up to a phase, and it reverses the rz that it is moved past.
        first = np.where(before & _X, math.pi - first, first) + math.pi * (before >> 1)
        last = np.where(after & _X, math.pi - last, last) + math.pi * (after >> 1)
        tilt += math.pi * ((before ^ after) & _X)
        # ry(t) is also rz(pi) ry(-t) rz(pi). Its pulses turn the other way, so their over-rotation averages out too.
        mirrored = (_shuffled(mix(keys), rounds // 2, len(self._stretches)) ^ rounds) & 1
        turned = [first + math.pi * mirrored, np.where(mirrored, -tilt, tilt), last + math.pi * mirrored]
        columns = np.stack(turned, axis=1).reshape(-1, len(keys))
        return columns - math.tau * np.rint(columns / math.tau), flips.T.astype(bool)

    def _rewritten(self) -> list[Gate]:
        """The plain template's gates, with each run of one-qubit gates as Euler angles in further columns."""
        gates: list[Gate] = []
        current: defaultdict[int, _Stretch] = defaultdict(_Stretch)

        def close(qubit: int) -> None:
            stretch, slot = current[qubit], self._plain.template.num_slots + 3 * len(self._stretches)
            if stretch.gates or stretch.previous or stretch.following or stretch.bit is not None:
                self._stretches.append(stretch)
                gates.extend(euler_gates(self.target.gates, qubit, *map(Feature, range(slot, slot + 3))))

        for gate in self._plain.template.gates():
            if gate.is_unitary and not gate.is_entangling:
                current[gate.qubits[0]].gates.append(gate)
                continue
            for position, qubit in enumerate(gate.qubits):
                neighbour = (len(self._frames), position) if gate.is_unitary else None
                current[qubit].following = neighbour
                close(qubit)
                current[qubit] = _Stretch(neighbour)
            gates.append(gate)
            if gate.is_unitary:
                self._frames.append(_frames_of(gate.name, len(gate.controls)))
        for bit in np.flatnonzero(self._is_read_at_end).tolist():
            current[self.measured[bit]].bit = bit
        for qubit in list(current):
            close(qubit)
        return gates

    def _calibration(self, stretch: _Stretch, colour: int | None) -> np.ndarray:
        """The unitary that takes a qubit from the state that one gate leaves to the one that the next is given.

        Qubits of this ``colour`` pass the gates in a superposition, and the others in an eigenstate. So errors spread
        from their neighbours to them, and no further.
        """

        def state(neighbour: tuple[int, int] | None, is_after: bool) -> np.ndarray:
            if neighbour is None:
                return _IDENTITY
            passages, qubits = self._frames[neighbour[0]].passages, self._pairs[neighbour[0]]
            first, second = (self._colours[qubit] % 2 == colour for qubit in qubits[:2])
            return passages[(first != second) * (1 + second) % len(passages)][is_after][neighbour[1]]

        return np.asarray(state(stretch.following, False) @ state(stretch.previous, True).conj().T)


def _shuffled(keys: Ints, rounds: Ints, count: int) -> Ints:
    """``[choice, circuit]``: numbers below 16, whose remainders modulo 8 each come once in 8 rounds."""
    blocks = mix(keys + (rounds // 8).astype(np.uint64))
    orders = mix(blocks ^ mix(np.arange(1, count + 1, dtype=np.uint64))[:, None]) % np.uint64(len(_ORDERS))
    return np.asarray(_ORDERS[orders, rounds % 8])


def _then(first: Complexes, second: Complexes) -> Complexes:
    """``second @ first`` for stacks of 2 x 2 matrices, for which ``matmul`` is slow."""
    return np.asarray(second[..., :, :1] * first[..., :1, :] + second[..., :, 1:] * first[..., 1:, :])


def _euler_angles(unitary: Complexes) -> Floats:
    """The angles of ``rz``, ``ry`` and ``rz`` that give each unitary up to a phase."""
    (a, b), (c, d) = np.moveaxis(unitary, (-2, -1), (0, 1))
    phase = np.sqrt((a * d - b * c).astype(complex))
    half_sum, half_difference = np.angle(d / phase), np.angle(c / phase)
    # With no tilt or a whole flip only one of the two has a meaning, and the first rotation is left at zero.
    half_sum, half_difference = (
        np.where(abs(d) < 1e-9, half_difference, half_sum),
        np.where(abs(c) < 1e-9, half_sum, half_difference),
    )
    return np.array([half_sum - half_difference, 2 * np.arctan2(abs(c), abs(d)), half_sum + half_difference])


@cache
def _frames_of(name: str, controls: int) -> _Frames:
    """The Pauli strings that a gate turns into Pauli strings. An angle of one radian stands for any angle."""
    kind = GATES[name]
    qubits = tuple(range(controls + kind.arity))
    inputs, outputs, pairs = [_IDENTITY] * len(qubits), [_IDENTITY] * len(qubits), [[[0] * len(qubits)] * 2]
    gate = Gate(name, qubits[controls:], 1.0 if kind.is_rotation else None, qubits[:controls])
    for word in islice(product(_LETTERS, repeat=len(qubits)), 1, None if len(qubits) <= _WIDEST_TWIRLED else 1):
        unitary, string = matrix_of([gate], qubits), pauli_matrix("".join(word))
        (letters, sign), *others = pauli_weights(unitary @ string @ unitary.conj().T).items()
        source, image = ([*map(_LETTERS.index, each)] for each in (word, letters))
        pairs += [] if others else [[source, image]]
        # An eigenstate of a one-qubit Pauli that stays a one-qubit Pauli is not entangled by the gate.
        if not others and np.count_nonzero(source) == np.count_nonzero(image) == 1:
            inputs[np.argmax(source)] = _PREPARATIONS[max(source)]
            outputs[np.argmax(image)] = _PREPARATIONS[max(image)] @ PAULI_MATRICES["X" if sign.real < 0 else "I"]
    before, after = np.resize(np.array(pairs, dtype=np.uint8), (_BLOCK, 2, len(qubits))).swapaxes(0, 1)
    passages = [(inputs, outputs)]
    for turned in (0, 1) if len(qubits) == 2 and not kind.is_rotation else ():
        given = [each @ GATES["h"].operator if qubit == turned else each for qubit, each in enumerate(inputs)]
        left, sizes, right = np.linalg.svd((unitary @ np.kron(*given)[:, 0]).reshape(2, 2))
        passages.append((given, [left, right.T]) if sizes[1] < 1e-9 else passages[0])
    return _Frames(before, after, passages)
