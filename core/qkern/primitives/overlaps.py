"""Squared overlaps between the states of two matrices of angles."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qkern.backend import Task
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.mitigation import Estimate
from qkern.mitigation.overlaps import OverlapReader
from qkern.primitives.acquisition import Acquisition, completed, read
from qkern.primitives.pieces import Piece, assembled, count_zero_patterns
from qkern.primitives.sending import OverlapCircuit, Sender
from qkern.primitives.simulation import classical_seconds, in_native_gates, predicting
from qkern.runtime import Executor, Layout, Plan, Request, distinct_rows
from qkern.runtime.draws import DrawnShots
from qkern.runtime.journal.records import stored_hits
from qkern.runtime.pairs import Pairs
from qkern.runtime.request import MAX_ITEMS, Subject, most_shots
from qkern.validation import checked_cell_shots

_MATRICES_FOR_ERRORS = 5
_MOST_ZERO_PATTERNS, _MOST_REDUCED_PAIRS = 200, 10**6
"""Each pair of patterns of zero angles is a circuit to work out, so a larger first call keeps its gates."""


class Overlaps:
    """One matrix. With no ``right``, it is the symmetric one of ``left``."""

    def __init__(
        self, executor: Executor, template: Template, left: Floats, right: Floats | None = None, bit_flips: int = 0
    ) -> None:
        if bit_flips >= template.num_qubits:
            raise ValueError(f"bit_flips={bit_flips} would count every outcome of {template.num_qubits} qubits")
        self.executor, self.template, self.bit_flips = executor, template, bit_flips
        self.left, self.right = left, right
        self.sender = Sender(executor, OverlapCircuit(template, bit_flips > 0))
        self._num_rows = len(left) + (0 if right is None else len(right))

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.left, self.right, with_diagonal=self.executor.backend.noisy)

    def values(self) -> Floats:
        if (mode := self._mode(None)) == "exact":
            values = self._simulated()
            self.executor.session.usage.add_job(self._num_rows, 0)
            return values
        return self._drawn(self._drawn_shots(None)) if mode == "drawn" else self.estimate().values

    def estimate(self, shots: Ints | None = None) -> Estimate:
        """The values with their errors. ``shots`` may give each cell its own total."""
        if (mode := self._mode(shots)) == "exact":
            return Estimate.exact(self.values())
        (pairs := self.pairs).require_memory(_MATRICES_FOR_ERRORS)
        if mode == "drawn":
            left, right, wanted = (drawn := self._drawn_shots(shots)).draw
            values, taken = self._drawn(drawn), wanted * (left[:, None] != right)
            chance = (values * taken + 0.5) / (taken + 1)
            return Estimate(values, (taken > 0) * np.sqrt(chance * (1 - chance) / np.maximum(taken, 1)), taken)
        found, cells = self._measured(pairs.rows, pairs, self._shots_of_pairs(shots)), pairs.cells
        # Equal rows are not measured where noise cannot move them from 1, and are 1 once it is mitigated.
        shown = np.where(pairs.left[:, None] == pairs.right, pairs.size, cells) if self.sender.mitigates else cells
        values, errors = np.clip(np.append(found.values, 1)[shown], 0, 1), np.append(found.errors, 0)[shown]
        return found.derived(values, errors, np.append(found.shots, 0)[cells], np.append(found.raw, 1)[cells])

    def plan(self, shots: Ints | None = None) -> Plan:
        """What ``estimate`` would run. For exact values, a circuit is the simulation of one row."""
        sides, pairs = (self.left,) if self.right is None else (self.left, self.right), self.pairs
        if (mode := self._mode(shots)) == "measured":
            parts = self._parts(pairs.rows, pairs, self._shots_of_pairs(shots), {})
            first, *others = (part.sender.plan(part.acquisitions()) for part in parts)
            plan = sum(others, first)  # entries that reduce to one circuit share it
            plan = replace(plan, entries=pairs.size, reused_entries=pairs.size - plan.entries + plan.reused_entries)
        else:
            plan = Plan(pairs.size, self._num_rows, jobs=1) if mode == "exact" else self._drawn_shots(shots).plan()
            plan = plan.on(self.layout())
        task = Task("overlaps", self.template.without_directives(), self._num_rows, pairs.size, angles=sides)
        if self.bit_flips:  # each entry's circuit is sampled, and is twice as long as the map
            task = Task("samples", task.template, 2 * pairs.size, shots=self.executor.shots, angles=sides)
        return replace(plan, classical_seconds=classical_seconds(task))

    def diagonal(self) -> Floats:
        """Each of the left rows with itself, which only raw values on a noisy back end make less than 1."""
        if self.sender.mitigates or not self.executor.backend.noisy:
            return np.ones(len(self.left))
        rows, position = distinct_rows(self.left)
        pairs = np.arange(len(rows)).repeat(2).reshape(-1, 2)
        return self._measured(rows, pairs, self.executor.shots).values.take(position)

    def layout(self) -> Layout:
        """Where and as what the overlap circuit runs, or the widest of those that stand for it."""
        return (part := self._widest_part()).sender.layout(len(part.pairs))

    def to_qasm(self) -> str:
        """OpenQASM 3 for a matrix of one entry, as compiled, with its measurements."""
        part = self._widest_part()
        return self.layout().to_qasm(part.rows[sorted([part.left[0], part.right[0]])].ravel())

    def _mode(self, cell_shots: Ints | None) -> str:
        """Bit flips are counted in whole outcomes, which no overlap gives."""
        return "measured" if self.bit_flips else self.executor.mode(cell_shots)

    def _shots_of_pairs(self, cell_shots: Ints | None) -> int | Ints:
        """The executor's shots, or for each distinct pair the most that any of its cells asks for."""
        if cell_shots is None:
            return self.executor.shots
        wanted = np.zeros(self.pairs.size + 1, dtype=np.int64)
        np.maximum.at(wanted, self.pairs.cells, checked_cell_shots(cell_shots, self.pairs.cells.shape))
        return wanted[:-1]

    def _simulated(self) -> Floats:
        simulator, native, matrices = in_native_gates(self.executor, self.template, self.left, self.right)
        matrix = np.asarray(simulator.overlaps(native, *matrices), dtype=np.float64)
        if self.right is None:
            np.fill_diagonal(matrix, 1)
        return matrix

    def _drawn_shots(self, cell_shots: Ints | None) -> DrawnShots:
        subject, pairs = Subject(("drawn overlap", self.template.digest)), self.pairs
        return DrawnShots(self.executor, Request(subject, pairs.rows, self._shots_of_pairs(cell_shots), pairs))

    def _drawn(self, drawn: DrawnShots) -> Floats:
        """Binomial draws from the simulator's values."""
        from qkern.primitives.binomial import draw_frequencies

        with predicting(self.plan):
            drawn.require_budget()
        values, (left, right, shots) = self._simulated(), drawn.draw
        draw_frequencies(values, left, right, self.right is None, np.atleast_2d(shots), drawn.record())
        if stored := drawn.stored():
            cells = np.append(stored_hits(stored, self.pairs.size, 1)[:, 0] / drawn.request.shots, 1)[self.pairs.cells]
            np.copyto(values, cells, where=~np.isnan(cells))
        return values

    def _measured(self, rows: Floats, pairs: Pairs | Ints, shots: int | Ints) -> Estimate:
        """``[pair, 1]``, from the counts of one circuit for each."""
        parts = self.executor.settled(partial(self._parts, rows, pairs, shots))
        with predicting(self.plan):
            acquisitions = completed([part.acquisitions() for part in parts])
        found = list(map(read, acquisitions, (len(part.pairs) for part in parts)))
        places = [part.place for part in parts if part.place]
        return assembled((len(pairs), 1), places, found) if places else found[0]

    def _widest_part(self) -> "_SentPairs":
        parts = self._parts(self.pairs.rows, self.pairs, self.executor.shots, {})
        return max(parts, key=lambda part: part.sender.logical.circuit.num_qubits)

    def _parts(
        self, rows: Floats, pairs: Pairs | Ints, shots: int | Ints, choices: dict[str, Any]
    ) -> list["_SentPairs"]:
        """The circuits that measure some pairs. Those that were not measured whole may lose their zero-angle gates."""
        executor, sender, whole = self.executor, self.sender, [_SentPairs(self, self.template, rows, pairs, shots)]
        patterns = 0 if self.bit_flips else count_zero_patterns(executor.backend, self.template, rows)
        if not patterns or len(pairs) > MAX_ITEMS or not sender.runner(rows, shots, pairs).needs():
            return whole
        name = executor.experiment(sender.subject("without zero gates")).name
        if (is_reduced := executor.journal().choice(name)) is None:
            is_reduced = choices[name] = patterns <= _MOST_ZERO_PATTERNS and len(pairs) <= _MOST_REDUCED_PAIRS
        if not is_reduced:
            return whole
        listed, parts = pairs.items() if isinstance(pairs, Pairs) else pairs, []
        is_held = sender.runner(rows, shots, listed).coverage.held > 0
        for piece in Piece.whole(self.template, (), rows, listed).without_zero_gates(is_held):
            own, position = np.unique(piece.inputs, axis=0, return_inverse=True)
            own_shots = most_shots(shots if isinstance(shots, int) else shots[piece.rows], position.ravel())
            parts.append(_SentPairs(self, piece.template, piece.angles, own, own_shots, (piece, position.ravel())))
        return parts


class _SentPairs:
    """Pairs of rows that run as one circuit. If it is a piece, ``place`` has that and the pair of each instance."""

    def __init__(
        self,
        matrix: Overlaps,
        template: Template,
        rows: Floats,
        pairs: Pairs | Ints,
        shots: int | Ints,
        place: tuple[Piece, Ints] | None = None,
    ) -> None:
        self.sender = Sender(matrix.executor, OverlapCircuit(template, matrix.bit_flips > 0))
        self.rows, self.pairs, self.place = rows, pairs, place
        self.left: Ints = pairs.left if isinstance(pairs, Pairs) else pairs[:, 0]
        self.right: Ints = pairs.right if isinstance(pairs, Pairs) else pairs[:, 1]
        self._template, self._shots, self._bit_flips = template, shots, matrix.bit_flips

    def acquisitions(self) -> list[Acquisition[OverlapReader]]:
        return self.sender.acquisitions(self.rows, self._shots, self._reader, self.pairs)

    def _reader(self, is_wanted: bool) -> OverlapReader:
        if not self._bit_flips:
            return OverlapReader(self._template, self.rows, self.left, self.right, is_wanted)
        from qkern.mitigation.bit_flips import BitFlipReader

        return BitFlipReader(self._template, self.rows, self.left, self.right, is_wanted, self._bit_flips)
