"""Expectations of observables, with their standard errors, for many rows."""

import logging
import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qkern.backend import Simulator, Task, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation import Estimate
from qkern.numerics import require_memory
from qkern.primitives.acquisition import completed, read
from qkern.primitives.bases import DrawnOutcomes, correlated_sums
from qkern.primitives.cutting import Cutting, SentPiece
from qkern.primitives.observables import Observables, shared_bases
from qkern.primitives.pieces import Piece, assembled, single_cones
from qkern.primitives.sending import Preserve
from qkern.primitives.simulation import classical_seconds, in_native_gates, predicting
from qkern.runtime import Executor, Layout, Plan, Request, distinct_rows, row_hashes
from qkern.runtime.draws import DrawnShots
from qkern.runtime.hashing import digest, mix
from qkern.runtime.journal.records import stored_hits
from qkern.runtime.request import Subject, most_shots

_log = logging.getLogger("qkern")


class Expectations:
    """The observables of a template's state, for each row of ``angles``. ``preserve`` is as for the compiler.

    Equal rows share their shots, so the private methods that take ``shots`` work on the distinct rows.
    """

    def __init__(
        self,
        executor: Executor,
        template: Template,
        angles: Floats,
        observables: Observables,
        preserve: Preserve = False,
    ) -> None:
        self.executor, self.template, self.angles, self.observables = executor, template, angles, observables
        self.preserve = preserve
        size = len(angles) * max(len(observables.paulis), len(observables.sums))
        require_memory(
            size * (24 if executor.is_exact else 160), f"measuring {size:,} values", "use fewer rows at a time"
        )

    def values(self) -> Floats:
        """``[row, observable]``. With no errors to show for it, an approximation meets its tolerance or raises."""
        if (mode := self._mode(None)) == "exact":
            return self.observables.combine(self._exact(with_errors=False)[0])
        if mode == "drawn":
            return self.observables.combine(self._drawn(self.executor.shots, with_errors=False)[0])[self._distinct[1]]
        return self.estimate().values

    def estimate(self, row_shots: Ints | None = None) -> Estimate:
        """The values with their errors. ``row_shots`` may give each row its own shots for each circuit."""
        observables, variance = self.observables, None
        if (mode := self._mode(row_shots)) == "exact":
            values, errors = self._exact(with_errors=True)
            if not observables.is_plain:
                errors = np.broadcast_to(errors, values.shape) @ abs(observables.weights) if np.any(errors) else 0.0
            return Estimate.exact(observables.combine(values), errors)
        shots, position = self._shots(row_shots), self._distinct[1]
        if mode == "drawn":
            values, approximation = self._drawn(shots, with_errors=True)
            taken = np.broadcast_to(shots, len(values))[:, None] * self._bases[1].sum(axis=0)
            found = _with_shot_noise(values, taken, approximation)
        else:
            with predicting(self.plan):
                found, variance = self._measured(shots) if mode == "measured" else self._drawn_outcomes(shots)
        tables: tuple[Any, ...] = found.values, found.errors, found.shots, found.raw
        if not observables.is_plain:
            used = (observables.weights != 0).astype(float)
            errors = np.sqrt(found.errors**2 @ observables.weights**2 if variance is None else variance)
            taken = np.rint(found.shots @ used / np.maximum(used.sum(axis=0), 1)).astype(np.int64)
            tables = observables.combine(found.values), errors, taken, observables.combine(found.raw)
        return found.derived(*(table[position] for table in tables))

    def plan(self, row_shots: Ints | None = None) -> Plan:
        """What ``estimate`` would run. For exact values, a circuit is the simulation of one row."""
        if not (paulis := self.observables.paulis):
            return Plan()
        mode, shots, rows = self._mode(row_shots), self._shots(row_shots), len(self.angles)
        if mode == "measured":
            plan = self._plan_of_pieces(shots)
        elif mode == "drawn outcomes":
            plan = DrawnOutcomes(self.pieces(shots, {})[0], shots).plan()
        else:
            plan = (Plan(rows, rows, jobs=1) if mode == "exact" else self._drawn_shots(shots).plan()).on(self.layout())
        task = Task("expectations", self.template.without_directives(), rows, paulis=paulis, angles=(self.angles,))
        return replace(plan, classical_seconds=classical_seconds(task))

    def layout(self) -> Layout:
        """Where and as what the circuit runs, or its widest piece."""
        return max(self.pieces(self.executor.shots, {}), key=lambda each: each.piece.template.num_qubits).layout()

    def to_qasm(self) -> list[str]:
        """OpenQASM 3 for the circuits of a call with one row."""
        return [text for each in self.pieces(self.executor.shots, {}) for text in each.to_qasm()]

    def pieces(self, shots: int | Ints, choices: dict[str, Any]) -> list[SentPiece]:
        """The circuits that measure the distinct rows. ``choices`` is as for ``Executor.settled``."""
        whole = Piece.whole(self.template, self.observables.paulis, self._distinct[0])
        return Cutting(self.executor, whole, shots, self.preserve, choices).pieces

    @cached_property
    def _distinct(self) -> tuple[Floats, Ints]:
        """The distinct rows of ``angles``, and the position of each row among them."""
        return distinct_rows(self.angles)

    @property
    def _bases(self) -> tuple[Floats, Bools]:
        return shared_bases(self.observables.paulis, self.template.num_qubits)

    def _shots(self, row_shots: Ints | None) -> int | Ints:
        return self.executor.shots if row_shots is None else most_shots(row_shots, self._distinct[1])

    def _mode(self, row_shots: Ints | None) -> str:
        """The executor's; but whole outcomes are drawn where the strings of one observable are correlated."""
        observables, simulator = self.observables, self.executor.backend
        mode = self.executor.mode(row_shots) if observables.paulis else "exact"
        if mode != "drawn" or observables.is_plain or not len(correlated_sums(self._bases[1], observables.weights)):
            return mode
        one_shot = Task("samples", self.template.without_directives(), 1, shots=1)
        return "drawn outcomes" if isinstance(simulator, Simulator) and simulator.cost(one_shot) < math.inf else mode

    def _simulated(self, angles: Floats, with_errors: bool) -> tuple[Floats, Floats | float]:
        """``[row, string]``: a noiseless simulator's values, and the errors of any approximation."""
        if not (paulis := self.observables.paulis):
            return np.empty((len(angles), 0)), 0.0
        simulator, native, (angles,) = in_native_gates(self.executor, self.template.without_directives(), angles)
        if not with_errors:
            return np.asarray(simulator.expectations(native, angles, paulis), dtype=np.float64), 0.0
        values, errors = simulator.expectations_with_errors(native, angles, paulis)
        return np.asarray(values, dtype=np.float64), errors

    def _exact(self, with_errors: bool) -> tuple[Floats, Floats | float]:
        found = self._simulated(self.angles, with_errors)
        self.executor.session.usage.add_job(len(self.angles), 0)
        return found

    def _drawn_shots(self, shots: int | Ints) -> DrawnShots:
        """A row in a basis counts as one circuit."""
        hashes, num_bases = row_hashes(self._distinct[0]), len(self._bases[1])
        rows, bases = np.divmod(np.arange(len(hashes) * num_bases), num_bases)
        circuits = np.column_stack([hashes[rows, None].view(np.uint32), bases]).astype(float)
        subject = Subject(("drawn strings", self.template.digest, digest(list(map(str, self.observables.paulis)))))
        return DrawnShots(self.executor, Request(subject, circuits, shots if isinstance(shots, int) else shots[rows]))

    def _drawn(self, shots: int | Ints, with_errors: bool) -> tuple[Floats, Floats | float]:
        """As ``_simulated``, with each string's shots drawn from its exact value, which works at any width.

        A string has a random stream in each basis that measures it, and its value is their mean.
        """
        from qkern.primitives.binomial import draw_frequencies

        with predicting(self.plan):
            (drawn := self._drawn_shots(shots)).require_budget()
        rows, measured, row_shots = self._distinct[0], self._bases[1], np.reshape(shots, (-1, 1))
        exact, errors = self._simulated(rows, with_errors)
        strings, bases = np.nonzero(measured.T)
        places, width = measured.cumsum(axis=1)[bases, strings] - 1, measured.sum(axis=1).max()
        chances, streams = (1 + exact.take(strings, axis=1)) / 2, mix((bases * width + places + 1).astype(np.uint64))
        draw_frequencies(chances, row_hashes(rows), streams, False, row_shots, drawn.record())
        if stored := drawn.stored():
            hits = stored_hits(stored, drawn.request.num_items, width).reshape(len(rows), -1, width)[:, bases, places]
            np.copyto(chances, hits / row_shots, where=~np.isnan(hits))
        if len(strings) > exact.shape[1]:
            chances = np.add.reduceat(chances, np.unique(strings, return_index=True)[1], axis=1) / measured.sum(axis=0)
        return 2 * chances - 1, errors

    def _drawn_outcomes(self, shots: int | Ints) -> tuple[Estimate, Floats]:
        """The strings' values, and the variance of each observable."""
        (sent,), weights = self.pieces(shots, {}), self.observables.weights
        outcomes = list(DrawnOutcomes(sent, shots).counts())
        strings = _with_shot_noise(*sent.mean_parities(outcomes))
        variance = np.zeros((len(strings.values), weights.shape[1]))
        sent.add_variance(variance, strings.errors, weights, outcomes, least_ratio=0)
        return strings, variance

    def _measured(self, shots: int | Ints) -> tuple[Estimate, Floats]:
        """As ``_drawn_outcomes``, from the counts of one circuit for each piece, row and basis.

        An emulator may be unable to simulate a circuit that its device could run, and yet manage each light cone.
        """
        pieces, observables = self.executor.settled(partial(self.pieces, shots)), self.observables
        try:
            acquisitions = completed([sent.acquisitions(sent.shots) for sent in pieces])
        except TooLargeError as error:
            if self.executor.is_remote or not (
                cones := single_cones([sent.piece for sent in pieces], self.executor.backend)
            ):
                raise
            _log.warning("the light cones run one by one, on the qubits that suit each best, because %s", error)
            pieces = [SentPiece(self.executor, cone, shots, self.preserve) for cone in cones]
            acquisitions = completed([sent.acquisitions(sent.shots) for sent in pieces])
        found = list(map(read, acquisitions, (len(sent.piece.angles) for sent in pieces)))
        variance = np.zeros((rows := len(self._distinct[0]), len(observables.sums)))
        for sent, own, strings in () if observables.is_plain else zip(pieces, acquisitions, found, strict=True):
            # Errors of the noise fit do not cancel between terms as their shot noise may.
            outcomes, least_ratio = list(own[0].coverage.of_items()), float(sent.sender.mitigates)
            sent.add_variance(variance, strings.errors, observables.weights, outcomes, least_ratio)
        places = [(sent.piece, sent.position) for sent in pieces]
        return assembled((rows, len(observables.paulis)), places, found), variance

    def _plan_of_pieces(self, shots: int | Ints) -> Plan:
        plan, signal = Plan(), np.full((len(self._distinct[0]), len(self.observables.paulis)), np.nan)
        for sent in self.pieces(shots, {}):
            plan += (own := sent.sender.plan(sent.acquisitions(sent.shots)))
            if own.estimated_error:  # otherwise it has no calibration, or a covered call has not contacted the device
                signal[sent.piece.rows[:, None], sent.piece.columns] = sent.predicted_signal()
        if not len(predicted := signal[~np.isnan(signal).any(axis=1)]):
            return plan
        sizes = abs(self.observables.weights)
        lost = (1 - predicted.mean(axis=0)) @ sizes / np.maximum(sizes.sum(axis=0), 1e-300)
        return replace(plan, signal=tuple((1 - lost).tolist()))


def _with_shot_noise(values: Floats, shots: Ints, other_errors: Floats | float = 0.0) -> Estimate:
    """Means of outcomes of 1 or -1. Half a shot of each is added for the variance, so that it is never zero."""
    variance = (1 - (values * shots / (shots + 1)) ** 2) / shots
    return Estimate(values, np.sqrt(variance + other_errors**2), shots)
