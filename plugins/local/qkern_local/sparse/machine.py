"""Runs a program on one row of angles: the inner loop does what it can, and the rest is done here."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from qkern.ir import GATES
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern_local.sparse.columns import LOOSE, advance
from qkern_local.sparse.factors import Factor, State, check_terms, loose_factors, product
from qkern_local.sparse.program import FLIP, SWAP, Program

# A factor may fill this room before anything is tried to make it smaller; after that, each time it grows fourfold.
_FIRST_ROOM = 4096
_GROWTH = 4
# Spare words let the inner loop write past a column's end, and keep the columns off the same cache sets.
_SPARE_WORDS = 8


@dataclass(frozen=True, eq=False)
class _Held:
    """A factor whose bits are in the machine's columns. ``shape`` counts the amplitudes and members in use."""

    label: int
    members: Ints
    amplitudes: Complexes
    shape: Ints


class Machine:
    """The working memory for simulating rows one after another."""

    def __init__(self, program: Program, max_terms: int) -> None:
        self.program, self.max_terms = program, max_terms
        self.observed = False
        """Whether the last run measured a qubit early, so that its state is good for one shot only."""
        self._columns = np.zeros((program.num_qubits, 0), dtype=np.uint64)
        self._labels = count()

    def run(self, angles: Floats, rng: np.random.Generator | None = None, patience: int = 0) -> State:
        """The final state. With ``rng``, settled qubits are measured once a factor passes ``patience`` terms."""
        program = self.program
        self._held: dict[int, _Held] = {}
        self._owner = np.full(program.num_qubits, LOOSE)
        self._loose = np.zeros((program.num_qubits, 2), dtype=np.complex128)
        self._loose[:, 0], self.observed = 1, False
        code = program.steps, program.gates, program.qubits, program.matrices(angles)
        cursor = np.array([0, program.steps[0, 0] if len(program.steps) else 0])
        active = self._new(1)
        while not advance(*code, cursor, self._columns, self._mask, self._loose, self._owner, *vars(active).values()):
            kind, start, split, stop = program.gates[cursor[1]].tolist()
            labels = set(self._owner[program.qubits[start:stop]].tolist()) - {LOOSE}
            if not labels and active.shape[1]:
                active = self._new(1)
            elif len(labels) == 1 and labels != {active.label}:
                active = self._held[labels.pop()]
            else:
                qubits = program.qubits[start:stop]
                parts, room = self._gather(labels, qubits, cursor, rng, patience)
                matrix = None if kind == SWAP else GATES["x"].operator if kind == FLIP else code[3][kind]
                whole = product(parts, self.max_terms)
                active = self._put(whole.apply(matrix, qubits[: split - start], qubits[split - start :]), room)
                cursor[1] += 1
        is_loose = self._owner == LOOSE
        return State(self._loose, is_loose, [f for f in map(self._take, list(self._held)) if len(f.qubits)])

    def _gather(
        self, labels: set[int], qubits: Ints, cursor: Ints, rng: np.random.Generator | None, patience: int
    ) -> tuple[list[Factor], int | None]:
        """Take out the factors that hold ``qubits``, with their room. If they may outgrow it, shrink them instead."""
        room = max((len(self._held[label].amplitudes) for label in labels), default=0)
        loose = loose_factors(self._loose, qubits[self._owner[qubits] == LOOSE])
        factors = [self._take(label) for label in labels]
        terms = 2 * math.prod(map(len, factors + loose))
        if terms <= room:
            return factors + loose, room
        if rng is not None and terms > patience:
            settled = self.program.settled(*cursor.tolist())
            before, factors = factors, [factor.observe(settled, rng) for factor in factors]
            self.observed |= factors != before
        needed = []
        for part in (part for factor in factors for part in factor.split()):
            if np.isin(qubits, part.qubits).any():
                needed.append(part)
            else:
                self._put(part)
        return needed + loose, None

    def _new(self, terms: int, room: int | None = None) -> _Held:
        if terms > _FIRST_ROOM:
            terms_elsewhere = sum(int(held.shape[0]) for held in self._held.values() if held.shape[0] > _FIRST_ROOM)
            check_terms(terms + terms_elsewhere, self.max_terms)
        check_terms(terms, self.max_terms)
        room = room or min(max(_FIRST_ROOM, _GROWTH * terms), self.max_terms)
        if (words := room // 64 + _SPARE_WORDS) > self._columns.shape[1]:
            old, self._columns = self._columns, np.zeros((len(self._columns), words), dtype=np.uint64)
            self._columns[:, : old.shape[1]] = old
            self._mask = np.empty(words, dtype=np.uint64)
        members, amplitudes = np.empty_like(self._owner), np.empty(room, dtype=np.complex128)
        amplitudes[0] = 1
        held = _Held(next(self._labels), members, amplitudes, np.array([1, 0]))
        return self._held.setdefault(held.label, held)

    def _put(self, factor: Factor, room: int | None = None) -> _Held:
        held = self._new(len(factor), room)
        held.shape[:] = size, width = factor.bits.shape
        held.members[:width], held.amplitudes[:size] = factor.qubits, factor.amplitudes
        self._owner[factor.qubits] = held.label
        self._columns[factor.qubits, (size - 1) // 64] = 0
        packed = np.packbits(np.ascontiguousarray(factor.bits.T), axis=1, bitorder="little")
        self._columns.view(np.uint8)[factor.qubits, : packed.shape[1]] = packed
        return held

    def _take(self, label: int) -> Factor:
        held = self._held.pop(label)
        size, width = held.shape.tolist()
        qubits = held.members[:width].copy()
        packed = self._columns.view(np.uint8)[qubits, : -(-size // 8)]
        bits = np.unpackbits(packed, axis=1, count=size, bitorder="little")
        return Factor(qubits, np.ascontiguousarray(bits.T), held.amplitudes[:size].copy())
