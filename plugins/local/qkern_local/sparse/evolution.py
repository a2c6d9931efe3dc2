"""Runs a schedule on one row of angles: the compiled loop applies gates, and this merges and splits factors."""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from qkern.ir import GATES
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern_local.sparse.columns import LOOSE, advance
from qkern_local.sparse.factors import Factor, State, check_terms, loose_factors, product
from qkern_local.sparse.schedule import FLIP, SWAP, GateSchedule

# Splitting a factor is first tried when it has this many terms, and again each time that it has grown fourfold.
_FIRST_CAPACITY = 4096
_GROWTH = 4
# Spare words let the inner loop write past a column's end, and keep the columns off the same cache sets.
_SPARE_WORDS = 8
# Unpacking a factor of more qubits than this, to try to split it, takes more memory than the split would save.
_WIDE = 2048


class _PackedFactor(NamedTuple):
    """A factor whose bits are in the shared columns. ``shape`` counts the amplitudes and members in use."""

    label: int
    members: Ints
    amplitudes: Complexes
    shape: Ints


class Evolution:
    """The working memory for simulating rows one after another."""

    def __init__(self, schedule: GateSchedule, max_terms: int) -> None:
        self.schedule, self.max_terms = schedule, max_terms
        self.measured_early = False
        """Whether the last run measured a qubit early, so that its state is good for one shot only."""
        self._columns = np.zeros((schedule.num_qubits, 0), dtype=np.uint64)
        self._labels = count()

    def run(self, angles: Floats, rng: np.random.Generator | None = None, measure_from: int = 0) -> State:
        """The final state. With ``rng``, settled qubits are measured once a factor passes ``measure_from`` terms."""
        schedule = self.schedule
        self._packed: dict[int, _PackedFactor] = {}
        self._owner = np.full(schedule.num_qubits, LOOSE)
        self._loose = np.zeros((schedule.num_qubits, 2), dtype=np.complex128)
        self._loose[:, 0], self.measured_early = 1, False
        code = schedule.steps, schedule.gates, schedule.qubits, schedule.matrices(angles)
        cursor = np.array([0, schedule.steps[0, 0] if len(schedule.steps) else 0])
        active = self._new(1)
        while not advance(code, cursor, self._columns, self._mask, self._loose, self._owner, tuple(active)):
            kind, start, split, stop = schedule.gates[cursor[1]].tolist()
            labels = set(self._owner[schedule.qubits[start:stop]].tolist()) - {LOOSE}
            if not labels and active.shape[1]:
                active = self._new(1)
            elif len(labels) == 1 and labels != {active.label}:
                active = self._packed[labels.pop()]
            elif labels == {active.label} and self._is_wide_and_full(active):
                active = self._grown(active)
            else:
                qubits = schedule.qubits[start:stop]
                parts, capacity = self._gather(labels, qubits, cursor, rng, measure_from)
                matrix = None if kind == SWAP else GATES["x"].operator if kind == FLIP else code[3][kind]
                whole = product(parts, self.max_terms)
                active = self._pack(whole.apply(matrix, qubits[: split - start], qubits[split - start :]), capacity)
                cursor[1] += 1
        is_loose = self._owner == LOOSE
        return State(self._loose, is_loose, [f for f in map(self._unpack, list(self._packed)) if len(f.qubits)])

    def _is_wide_and_full(self, factor: _PackedFactor) -> bool:
        terms, width = factor.shape.tolist()
        return bool(width > _WIDE and len(factor.amplitudes) < 2 * terms <= self.max_terms)

    def _grown(self, old: _PackedFactor) -> _PackedFactor:
        """The factor with twice the capacity. Its bits stay in the columns, and no split is tried."""
        terms, width = self._packed.pop(old.label).shape.tolist()
        new = self._new(terms, 2 * terms)
        new.members[:], new.amplitudes[:terms], new.shape[:] = old.members, old.amplitudes[:terms], old.shape
        self._owner[old.members[:width]] = new.label
        return new

    def _gather(
        self, labels: set[int], qubits: Ints, cursor: Ints, rng: np.random.Generator | None, measure_from: int
    ) -> tuple[list[Factor], int | None]:
        """Unpack the factors that hold ``qubits``, with their capacity. Those that may exceed it are split first."""
        capacity = max((len(self._packed[label].amplitudes) for label in labels), default=0)
        loose = loose_factors(self._loose, qubits[self._owner[qubits] == LOOSE])
        factors = [self._unpack(label) for label in labels]
        terms = 2 * math.prod(map(len, factors + loose))
        if terms <= capacity:
            return factors + loose, capacity
        if rng is not None and terms > measure_from:
            settled = self.schedule.settled(*cursor.tolist())
            before, factors = factors, [factor.observe(settled, rng) for factor in factors]
            self.measured_early |= factors != before
        needed = []
        for part in (part for factor in factors for part in factor.split()):
            if np.isin(qubits, part.qubits).any():
                needed.append(part)
            else:
                self._pack(part)
        return needed + loose, None

    def _new(self, terms: int, capacity: int | None = None) -> _PackedFactor:
        # Small factors are not added up, so that any number of them fit.
        others = (int(stored.shape[0]) for stored in self._packed.values() if stored.shape[0] > _FIRST_CAPACITY)
        check_terms(terms + (sum(others) if terms > _FIRST_CAPACITY else 0), self.max_terms)
        capacity = capacity or min(max(_FIRST_CAPACITY, _GROWTH * terms), self.max_terms)
        if (words := capacity // 64 + _SPARE_WORDS) > self._columns.shape[1]:
            old, self._columns = self._columns, np.zeros((len(self._columns), words), dtype=np.uint64)
            self._columns[:, : old.shape[1]] = old
            self._mask = np.empty(words, dtype=np.uint64)
        members, amplitudes = np.empty_like(self._owner), np.empty(capacity, dtype=np.complex128)
        amplitudes[0] = 1
        stored = _PackedFactor(next(self._labels), members, amplitudes, np.array([1, 0]))
        return self._packed.setdefault(stored.label, stored)

    def _pack(self, factor: Factor, capacity: int | None = None) -> _PackedFactor:
        stored = self._new(len(factor), capacity)
        stored.shape[:] = size, width = factor.bits.shape
        stored.members[:width], stored.amplitudes[:size] = factor.qubits, factor.amplitudes
        self._owner[factor.qubits] = stored.label
        self._columns[factor.qubits, (size - 1) // 64] = 0
        packed = np.packbits(np.ascontiguousarray(factor.bits.T), axis=1, bitorder="little")
        self._columns.view(np.uint8)[factor.qubits, : packed.shape[1]] = packed
        return stored

    def _unpack(self, label: int) -> Factor:
        stored = self._packed.pop(label)
        size, width = stored.shape.tolist()
        qubits = stored.members[:width].copy()
        packed = self._columns.view(np.uint8)[qubits, : -(-size // 8)]
        bits = np.unpackbits(packed, axis=1, count=size, bitorder="little")
        return Factor(qubits, np.ascontiguousarray(bits.T), stored.amplitudes[:size].copy())
