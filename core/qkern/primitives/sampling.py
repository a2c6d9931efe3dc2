"""Counts of a circuit, for many rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qkern.backend import Counts, Task
from qkern.ir import Circuit, Pauli, Template, lower
from qkern.ir.arrays import Floats
from qkern.numerics import require_memory
from qkern.primitives.acquisition import complete
from qkern.primitives.pieces import Piece, count_zero_patterns
from qkern.primitives.sending import PlainCircuit, Preserve, Sender
from qkern.primitives.simulation import classical_seconds, predicting
from qkern.runtime import Executor, Plan, distinct_rows, row_hashes


class Sampling:
    """A circuit on the distinct ``rows`` among some rows of features. ``position`` holds each given row's place there.

    With ``twirl_by_default`` off, circuits are twirled only under ``twirl=True``.
    """

    def __init__(
        self,
        executor: Executor,
        circuit: Circuit,
        measured: tuple[int, ...],
        rows: Floats,
        preserve: Preserve = True,
        *,
        twirl_by_default: bool = True,
    ) -> None:
        self.rows, self.position = distinct_rows(rows)
        self.sender = Sender(executor, PlainCircuit(circuit, measured, rows.shape[1], preserve), twirl_by_default)
        self.num_bits = len(measured)

    def plan(self, shots: int) -> Plan:
        """What ``counts`` would run."""
        plan = self.sender.acquisition(self.rows, shots, None).plan()
        template, table = lower(self.sender.logical.circuit)
        angles = (table.evaluate(self.rows),)
        task = Task("samples", template.without_directives(), len(self.rows), shots=shots, angles=angles)
        return replace(plan, classical_seconds=classical_seconds(task))

    def counts(self, shots: int) -> Counts:
        """The raw counts of each distinct row. Only shots that are not yet held are run."""
        return _counts([self], shots)[0]


class Runs:
    """One run of a template for each row of ``angles``, equal rows too, which counts the ``measured`` qubits."""

    def __init__(
        self, executor: Executor, template: Template, angles: Floats, measured: tuple[int, ...], preserve: Preserve
    ) -> None:
        def separately(template: Template, measured: tuple[int, ...], angles: Floats) -> Sampling:
            return Sampling(executor, template.circuit, measured, _numbered(angles), preserve, twirl_by_default=False)

        self._samplings, self._shots = [whole := separately(template, measured, angles)], executor.shots
        self._pieces: list[Piece] = []
        if preserve is not True and count_zero_patterns(executor.backend, template, angles):
            is_held = whole.sender.runner(whole.rows, self._shots).coverage.held[whole.position] > 0
            strings = tuple(Pauli((qubit,), "Z") for qubit in measured)
            self._pieces = Piece.whole(template, strings, angles).without_zero_gates(is_held)
            self._samplings = [
                separately(each.template, tuple(z.qubits[0] for z in each.paulis), each.angles[each.inputs[:, 0]])
                for each in self._pieces
            ]

    def plan(self) -> Plan:
        return sum((sampling.plan(self._shots) for sampling in self._samplings), Plan())

    def counts(self) -> Counts:
        found = zip(_counts(self._samplings, self._shots), self._samplings, strict=True)
        parts = [counts.take(sampling.position) for counts, sampling in found]
        if not self._pieces:
            return parts[0]
        counts, rows = Counts.stack(parts), np.concatenate([piece.rows for piece in self._pieces])
        places = np.argsort(np.concatenate([piece.columns for piece in self._pieces]), axis=1)
        bits = np.take_along_axis(counts.bits, places[counts.circuit], axis=1)
        return replace(counts, bits=bits).regroup(rows, len(rows))


def _counts(samplings: Sequence[Sampling], shots: int) -> list[Counts]:
    """The counts of several samplings, under one plan and budget."""
    rows, bits = sum(len(each.rows) for each in samplings), samplings[0].num_bits
    size = rows * min(shots, 2**bits) * (bits + 16)
    require_memory(2 * size, f"counting {rows:,} rows", "run fewer rows or shots at a time")
    with predicting(lambda: sum((each.plan(shots) for each in samplings), Plan())):
        complete(acquisitions := [each.sender.acquisition(each.rows, shots, None) for each in samplings])
    return [each.coverage.counts() for each in acquisitions]


def _numbered(angles: Floats) -> Floats:
    """The rows with a further column that numbers each among its equals, so that all are distinct."""
    repeat = np.zeros(len(angles))
    if len(angles) > 1:
        order = np.argsort(hashes := row_hashes(angles), kind="stable")
        repeat[order] = np.arange(len(order)) - np.searchsorted(hashes[order], hashes[order])
    return np.concatenate([angles, repeat[:, None]], axis=1)
