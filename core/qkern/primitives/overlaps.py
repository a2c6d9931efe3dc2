"""Squared overlaps between the states of two matrices of angles."""

from functools import cache, cached_property

import numpy as np

from qkern.backend import Counts, Limits, Simulator
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.mitigation import Estimate
from qkern.mitigation.overlaps import OverlapReader
from qkern.numerics import require_memory
from qkern.primitives.history import DrawHistory
from qkern.primitives.pairs import Pairs
from qkern.primitives.sending import OverlapCircuit, Sender, in_native_gates
from qkern.runtime import Executor, Layout, Plan, Request, row_hashes
from qkern.runtime.hashing import array_digest, digest
from qkern.runtime.request import Draws
from qkern.validation import checked_cell_shots

_DRAWS_PER_JOB = 1 << 18


class Overlaps:
    """One matrix. With no ``right``, it is the symmetric one of ``left``.

    On a noiseless simulator, shots are binomial draws from the exact values, which are the circuits' own statistics.
    """

    def __init__(
        self, executor: Executor, template: Template, left: Floats, right: Floats | None = None, bit_flips: int = 0
    ) -> None:
        if bit_flips >= template.num_qubits:
            raise ValueError(f"bit_flips={bit_flips} would count every outcome of {template.num_qubits} qubits")
        self.executor, self.template, self._left, self._right, self._bit_flips = (
            executor,
            template,
            left,
            right,
            bit_flips,
        )
        self._sender = Sender(executor, OverlapCircuit(template, bit_flips > 0))
        self._is_simulated = not bit_flips and isinstance(executor.backend, Simulator)
        self._is_exact = not bit_flips and executor.is_exact
        self._simulations = len(left) + (0 if right is None else len(right))

    def values(self) -> Floats:
        if self._is_exact:
            matrix = self._exact()
            self.executor.session.usage.add_job(self._simulations, 0)
            return matrix
        if self._is_simulated and not self.executor.is_recorded:
            return self._drawn(self.executor.shots)[0]
        return self.estimate().values

    def estimate(self, shots: Ints | None = None) -> Estimate:
        """The values with their errors. ``shots`` may give each cell its own total."""
        if shots is None and self._is_exact:
            return Estimate.exact(self.values())
        pairs, wanted = self._pairs, self._wanted(shots)
        shape = len(pairs.left), len(pairs.right)
        require_memory(40 * shape[0] * shape[1], f"a measured {shape} matrix", "use fewer rows at a time")
        if self._is_simulated and not self.executor.is_recorded:
            values, held = self._drawn(wanted if isinstance(wanted, int) else np.append(wanted, 0)[pairs.cells])
            held, mean = held * (pairs.left[:, None] != pairs.right), (values * held + 0.5) / (held + 1)
            return Estimate(values, (held > 0) * np.sqrt(mean * (1 - mean) / np.maximum(held, 1)), held)
        found = self._measured(wanted)

        def matrix(values: Floats, of_equal_rows: float) -> Floats:
            """Equal rows are not measured where noise cannot move them from 1, and are 1 once it is mitigated."""
            cells = np.append(values, of_equal_rows)[pairs.cells]
            return (
                np.where(pairs.left[:, None] == pairs.right, of_equal_rows, cells) if self._sender.mitigates else cells
            )

        values, errors = np.clip(matrix(found.values, 1), 0, 1), matrix(found.errors, 0)
        return found.derived(
            values, errors, np.append(found.shots, 0)[pairs.cells], np.append(found.raw, 1)[pairs.cells]
        )

    def diagonal(self) -> Floats:
        """Each of the left rows with itself, which only raw values on a noisy back end make less than 1."""
        if self._sender.mitigates or not self.executor.backend.noisy:
            return np.ones(len(self._left))
        pairs = self._pairs = Pairs(self._left, self._left[:0], "all")
        return self._measured(self.executor.shots).values[:, 0].take(pairs.locate(pairs.left, pairs.left))

    def plan(self, shots: Ints | None = None) -> Plan:
        """What ``estimate`` would run. For exact values, a circuit is the simulation of one row."""
        wanted = self._wanted(shots)
        if not self._is_simulated:
            return self._sender.plan(self._requests(wanted))
        if shots is None and self._is_exact:
            plan = Plan(self._pairs.size, self._simulations, jobs=1)
        elif self.executor.is_recorded:
            plan = self.executor.plan(self._drawn_request(wanted))
        else:
            cells = wanted if isinstance(wanted, int) else np.append(wanted, 0)[self._pairs.cells]
            plan = self._history.plan(*self._hashes, cells, self._pairs.size)
        return plan.on(self.layout())

    def layout(self) -> Layout:
        """Where and as what the overlap circuit runs."""
        return self._sender.layout(self._pairs.size)

    def to_qasm(self) -> str:
        """OpenQASM 3 for the first entry as compiled, with its measurements."""
        pairs = self._pairs
        return self.layout().to_qasm(pairs.rows[sorted([pairs.left[0], pairs.right[0]])].ravel())

    @cached_property
    def _pairs(self) -> Pairs:
        return Pairs(self._left, self._right, "shared" if self.executor.backend.noisy else "none")

    @cached_property
    def _hashes(self) -> tuple[Ints, Ints]:
        hashes = row_hashes(self._pairs.rows)
        return hashes[self._pairs.left], hashes[self._pairs.right]

    @property
    def _history(self) -> DrawHistory:
        key = DrawHistory, self.template.digest, self.executor.seed, digest(self.executor.backend.identity())
        return self.executor.session.kept(key, lambda: DrawHistory(self.executor.seed))

    def _wanted(self, shots: Ints | None) -> int | Ints:
        """The shots of each distinct pair: the most that any of its cells asks for."""
        if shots is None:
            return self.executor.shots
        pairs = self._pairs
        wanted = np.zeros(pairs.size + 1, dtype=np.int64)
        np.maximum.at(wanted, pairs.cells, checked_cell_shots(shots, (len(pairs.left), len(pairs.right))))
        return wanted[:-1]

    def _exact(self) -> Floats:
        simulator, native, matrices = in_native_gates(self.executor, self.template, self._left, self._right)
        matrix = np.asarray(simulator.overlaps(native, *matrices), dtype=np.float64)
        if self._right is None:
            np.fill_diagonal(matrix, 1)
        return matrix

    def _drawn(self, shots: int | Ints) -> tuple[Floats, int | Ints]:
        history, matrix = self._history, self._exact()
        self.executor.session.usage.add(history.plan(*self._hashes, shots, self._pairs.size))
        return history.draw(matrix, *self._hashes, shots, symmetric=self._right is None)

    def _measured(self, shots: int | Ints) -> Estimate:
        """``[pair, 1]``."""
        requests = [self._drawn_request(shots)] if self._is_simulated else self._requests(shots)
        estimates = []
        for coverage in self.executor.complete(requests):
            reader = coverage.request.references
            reader = reader if isinstance(reader, OverlapReader) else self._reader(False)
            estimates.append(reader.estimate(coverage, self._pairs.size, self._sender.mitigates))
        return self._sender.method.combine(estimates)

    def _reader(self, is_wanted: bool) -> OverlapReader:
        pairs = self._pairs
        return OverlapReader(self.template, pairs.rows, pairs.left, pairs.right, self._bit_flips, is_wanted)

    def _requests(self, shots: int | Ints) -> list[Request]:
        pairs = self._pairs
        label = array_digest(*pairs.sides)
        return self._sender.requests(
            pairs.rows, pairs.size, pairs.items, shots, self._reader, among=pairs.among, label=label
        )

    def _drawn_request(self, shots: int | Ints) -> Request:
        pairs, seed = self._pairs, self.executor.seed

        @cache
        def probabilities() -> Floats:
            values = np.empty(pairs.size + 1)
            values[pairs.cells] = self._exact()
            return values

        def draw(items: Ints, more: int, held: Ints) -> Counts:
            from qkern.primitives.draws import draw_pairs

            chances, hashes = probabilities()[pairs.locate(*items.T)], request.hashes[items]
            hits = draw_pairs(chances, hashes, np.full(len(items), more), held, seed)
            return Counts.from_table(np.stack([hits, more - hits], axis=1))

        subject, source = digest("drawn overlap", self.template.digest), Draws(draw, 1, Limits(_DRAWS_PER_JOB))
        request = Request(subject, pairs.rows, pairs.size, pairs.items, shots, lambda: source, among=pairs.among)
        return request
