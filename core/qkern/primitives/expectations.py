"""Expectations of observables, with their standard errors, for many rows."""

import math
from functools import cached_property

import numpy as np

from qkern.backend import Counts, Limits, Simulator, Task
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.mitigation import Estimate
from qkern.mitigation.readout import raw_signs
from qkern.numerics import require_memory
from qkern.primitives.bases import InBases
from qkern.primitives.history import DrawHistory
from qkern.primitives.observables import Observables, shared_bases
from qkern.primitives.sending import in_native_gates
from qkern.runtime import Coverage, Executor, Layout, Plan, Request, distinct_rows, row_hashes
from qkern.runtime.hashing import array_digest, digest, mix
from qkern.runtime.request import Draws

_DRAWS_PER_JOB = 1 << 21


class Expectations:
    """The observables of a template's state, for each row of ``angles``.

    On a noiseless simulator, each Pauli string's shots are binomial draws from its exact value, at any width. Whole
    outcomes are sampled only for an observable that sums strings from one circuit, as their errors are correlated.
    """

    def __init__(
        self, executor: Executor, template: Template, angles: Floats, observables: Observables, preserve: bool = False
    ) -> None:
        self.executor, self.template, self._given, self.observables = executor, template, angles, observables
        self._preserve, self._paulis = preserve, observables.paulis
        self._is_exact = executor.is_exact
        size = len(angles) * max(len(self._paulis), len(observables.sums))
        require_memory(size * (24 if self._is_exact else 160), f"measuring {size:,} values", "use fewer rows at a time")

    def values(self) -> Floats:
        if not self._is_exact:
            if not (self._paulis and self._draws_strings):
                return self.estimate().values
            hits, shots = self._drawn(self.executor.shots)
            return self.observables.combine(2 * hits / shots - 1)[self._distinct[1]]
        self.executor.session.usage.add_job(len(self._given), 0)
        return self.observables.combine(self._exact(self._given)[0])

    def estimate(self, row_shots: Ints | None = None) -> Estimate:
        """``[row, observable]``. ``row_shots`` may give each row its own shots for each circuit."""
        observables = self.observables
        if not self._paulis or (self._is_exact and row_shots is None):
            values, errors = self._exact(self._given)
            self.executor.session.usage.add_job(len(self._given), 0)
            errors = (
                errors if observables.is_plain else np.broadcast_to(errors, values.shape) @ abs(observables.weights)
            )
            return Estimate.exact(observables.combine(values), errors)
        shots, position = self._wanted(row_shots), self._distinct[1]
        if self._draws_strings:
            found = self._combined(self._read_draws(*self._drawn(shots)), None)
        else:
            coverages = self.executor.complete(self._in_bases.requests(shots))
            found = self._in_bases.sender.method.combine([self._read_counts(coverage) for coverage in coverages])
        return found.derived(found.values[position], found.errors[position], found.shots[position], found.raw[position])

    def plan(self, row_shots: Ints | None = None) -> Plan:
        """What ``estimate`` would run. For exact values, a circuit is the simulation of one row."""
        if not self._paulis:
            return Plan()
        if self._is_exact and row_shots is None:
            return Plan(len(self._given), len(self._given), jobs=1).on(self.layout())
        if self._draws_strings:
            shots, executor = self._wanted(row_shots), self.executor
            plan = executor.plan(self._drawn_request(shots)) if executor.is_recorded else self._history_plan(shots)
            return plan.on(self.layout())
        return self._in_bases.plan(self._wanted(row_shots))

    def layout(self) -> Layout:
        """Where and as what the circuit runs."""
        return self._in_bases.layout()

    def to_qasm(self) -> list[str]:
        """OpenQASM 3 for the circuits of one row."""
        return self._in_bases.to_qasm()

    @cached_property
    def _distinct(self) -> tuple[Floats, Ints]:
        return distinct_rows(self._given)

    @cached_property
    def _bases(self) -> tuple[Floats, np.ndarray]:
        return shared_bases(self._paulis, self.template.num_qubits)

    @cached_property
    def _in_bases(self) -> InBases:
        (axes, measured), qubits = self._bases, [pauli.qubits for pauli in self._paulis]
        return InBases(self.executor, self.template, self._distinct[0], axes, qubits, measured, self._preserve)

    @cached_property
    def _correlated(self) -> Ints:
        """The observables that have several strings in one basis."""
        if self.observables.is_plain:
            return np.empty(0, dtype=np.intp)
        return np.flatnonzero((self._bases[1] @ (self.observables.weights != 0).astype(float)).max(axis=0) > 1)

    @cached_property
    def _draws_strings(self) -> bool:
        simulator = self.executor.backend
        if not isinstance(simulator, Simulator):
            return False
        return not len(self._correlated) or math.isinf(simulator.cost(Task("samples", self._unitary, 1, shots=1)))

    @cached_property
    def _unitary(self) -> Template:
        return self.template.without_directives()

    def _wanted(self, row_shots: Ints | None) -> int | Ints:
        if row_shots is None:
            return self.executor.shots
        wanted = np.zeros(len(self._distinct[0]), dtype=np.int64)
        np.maximum.at(wanted, self._distinct[1], row_shots)
        return wanted

    def _exact(self, angles: Floats) -> tuple[Floats, Floats | float]:
        if not self._paulis:
            return np.empty((len(angles), 0)), 0.0
        simulator, native, (angles,) = in_native_gates(self.executor, self._unitary, angles)
        values, errors = simulator.expectations_with_errors(native, angles, self._paulis)
        return np.asarray(values, dtype=np.float64), errors

    @cached_property
    def _exact_distinct(self) -> tuple[Floats, Floats | float]:
        return self._exact(self._distinct[0])

    @cached_property
    def _columns(self) -> Ints:
        """``[basis, k]``: the strings that each basis measures, padded with -1."""
        measured = self._bases[1]
        order = np.argsort(~measured, axis=1, kind="stable")[:, : measured.sum(axis=1).max()]
        return np.where(np.take_along_axis(measured, order, axis=1), order, -1)

    @cached_property
    def _hashes(self) -> Ints:
        return row_hashes(self._distinct[0])

    @cached_property
    def _streams(self) -> Ints:
        """A name for each of the ``_columns``, which with a row's hash picks a random stream."""
        return mix(np.arange(1, self._columns.size + 1, dtype=np.uint64)).reshape(self._columns.shape)

    @cached_property
    def _history(self) -> DrawHistory:
        executor = self.executor
        key = (
            DrawHistory,
            executor.seed,
            digest(self.template.digest, self.observables.digest, executor.backend.identity()),
        )
        return executor.session.kept(key, lambda: DrawHistory(executor.seed))

    def _history_plan(self, row_shots: int | Ints) -> Plan:
        """A basis counts as one circuit, so its first stream stands for it."""
        shape = len(self._hashes), len(self._streams)
        shots = row_shots if isinstance(row_shots, int) else np.broadcast_to(row_shots[:, None], shape)
        return self._history.plan(self._hashes, self._streams[:, 0], shots, math.prod(shape))

    def _drawn(self, row_shots: int | Ints) -> tuple[Floats | Ints, Ints]:
        """``[row, string]``: the shots that gave +1, and all the shots. Only recorded work goes through a journal."""
        if self.executor.is_recorded:
            return self._tallied(*self.executor.complete([self._drawn_request(row_shots)]))
        strings = np.sort(self._columns, axis=None)
        cells, strings = np.argsort(self._columns, axis=None)[strings >= 0], strings[strings >= 0]
        chances, starts = (
            (1 + self._exact_distinct[0].take(strings, axis=1)) / 2,
            np.unique(strings, return_index=True)[1],
        )
        self.executor.session.usage.add(self._history_plan(row_shots))
        wanted = row_shots if isinstance(row_shots, int) else row_shots[:, None]
        frequencies, held = self._history.draw(
            chances, self._hashes, self._streams.flat[cells], wanted, symmetric=False
        )
        hits, shots = np.rint(frequencies * held), np.broadcast_to(held, chances.shape)
        if len(starts) == len(strings):
            return hits, shots
        return np.add.reduceat(hits, starts, axis=1), np.add.reduceat(shots, starts, axis=1)

    def _drawn_request(self, row_shots: int | Ints) -> Request:
        """A circuit's counts list the shots that gave +1 for each of its strings, and then all its shots."""
        columns, hashes, seed = self._columns, self._hashes, self.executor.seed
        rows, bases = np.divmod(np.arange(len(hashes) * len(columns)), len(columns))
        streams = self._streams

        def draw(items: Ints, shots: int, held: Ints) -> Counts:
            from qkern.primitives.draws import draw_strings

            own, values = items[:, 0], self._exact_distinct[0]
            tally = draw_strings(values, rows[own], columns[bases[own]], hashes, streams[bases[own]], shots, held, seed)
            is_total = np.tile(np.arange(tally.shape[1]) == columns.shape[1], len(own)).view(np.uint8)[:, None]
            return Counts(len(own), np.repeat(np.arange(len(own)), tally.shape[1]), is_total, tally.ravel())

        subject = digest("drawn strings", self.template.digest, self.observables.digest)
        inputs = np.column_stack([hashes[rows, None].view(np.uint32), bases]).astype(float)
        source = Draws(draw, 1, Limits(circuits_per_job=max(1, _DRAWS_PER_JOB // columns.shape[1])))
        shots = row_shots if isinstance(row_shots, int) else row_shots[rows]
        return Request(subject, inputs, len(rows), lambda: np.arange(len(rows))[:, None], shots, lambda: source)

    def _tallied(self, coverage: Coverage) -> tuple[Ints, Ints]:
        columns, num_rows = self._columns, len(self._distinct[0])
        tallies = np.zeros((num_rows * len(columns), columns.shape[1] + 1), dtype=np.int64)
        for part in (part for record in coverage.records.values() for part in record.of_items()):
            tallies[part.items] += part.counts.tally.reshape(len(part.items), -1)
        hits, shots = np.zeros((2, num_rows, len(self._paulis)), dtype=np.int64)
        for own, tally in zip(columns, tallies.reshape(num_rows, len(columns), -1).swapaxes(0, 1), strict=True):
            own = own[own >= 0]
            hits[:, own] += tally[:, : len(own)]
            shots[:, own] += tally[:, -1:]
        return hits, shots

    def _read_draws(self, hits: Floats | Ints, shots: Ints) -> Estimate:
        chance = (hits + 0.5) / (shots + 1)
        # The journal holds draws, but not the error of an approximate simulation behind them.
        key = self._history, array_digest(self._hashes)
        approximation = self.executor.session.kept(key, lambda: self._exact_distinct[1])
        return Estimate(2 * hits / shots - 1, np.sqrt(4 * chance * (1 - chance) / shots + approximation**2), shots)

    def _read_counts(self, coverage: Coverage) -> Estimate:
        reader, num_rows = self._in_bases.reader_of(coverage.request), len(self._distinct[0])
        found = reader.estimate(coverage, num_rows, self._in_bases.sender.mitigates)
        if not len(self._correlated):
            return self._combined(found, None)
        measured, bases = self._bases[1], self._in_bases.bases
        weights = self.observables.weights[:, self._correlated].toarray().T / measured.sum(axis=0)
        joint, apart = np.zeros((2, num_rows, len(weights)))
        for record in coverage.records.values():
            for part in record.of_items():
                sums, squares = reader.sums(part, raw_signs(record.regions), measured, bases.bases[part.items], weights)
                shots, rows = part.counts.shots[:, None], bases.rows[part.items]
                np.add.at(joint, rows, squares - (sums.total @ weights.T) ** 2 / shots)
                np.add.at(apart, rows, (sums.squares - sums.total**2 / shots) @ weights.T**2)
        one_shot = (weights**2).sum(axis=1)
        return self._combined(found, (np.maximum(joint, 0) + one_shot) / (apart + one_shot))

    def _combined(self, found: Estimate, correlation: Floats | None) -> Estimate:
        """From strings to observables. ``correlation`` is the ratio of a sum's variance to that of its terms apart."""
        observables = self.observables
        if observables.is_plain:
            return found
        weights = observables.weights
        variance, used = found.errors**2 @ weights**2, (weights != 0).astype(float)
        if correlation is not None:
            # Errors of the noise fit do not cancel between terms as their shot noise may.
            variance[:, self._correlated] *= correlation if found.report is None else np.maximum(correlation, 1)
        shots = np.rint(found.shots @ used / np.maximum(used.sum(axis=0), 1)).astype(np.int64)
        return found.derived(
            observables.combine(found.values), np.sqrt(variance), shots, observables.combine(found.raw)
        )
