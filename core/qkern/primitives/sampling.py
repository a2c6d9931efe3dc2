"""Counts of a circuit, for many rows."""

import numpy as np

from qkern.backend import Counts
from qkern.ir import Circuit
from qkern.ir.arrays import Floats
from qkern.numerics import require_memory
from qkern.primitives.sending import PlainCircuit, Sender
from qkern.runtime import Executor, Plan, Request, distinct_rows


class Sampling:
    """A circuit on each distinct one of some rows of features. ``position`` holds each given row's place among them."""

    def __init__(
        self, executor: Executor, circuit: Circuit, measured: tuple[int, ...], rows: Floats, preserve: bool = True
    ) -> None:
        self._rows, self.position = distinct_rows(rows)
        self._sender = Sender(executor, PlainCircuit(circuit, measured, rows.shape[1], preserve))
        self._bits = len(measured)

    def plan(self, shots: int) -> Plan:
        """What ``counts`` would run."""
        return self._sender.plan(self._requests(shots))

    def counts(self, shots: int) -> Counts:
        """The raw counts of each distinct row. Only shots that are not yet held are run, and all held are returned."""
        size = len(self._rows) * min(shots, 2**self._bits) * (self._bits + 16)
        require_memory(2 * size, f"counting {len(self._rows):,} rows", "run fewer rows or shots at a time")
        return self._sender.executor.complete(self._requests(shots))[0].counts()

    def _requests(self, shots: int) -> list[Request]:
        return self._sender.requests(self._rows, len(self._rows), lambda: np.arange(len(self._rows))[:, None], shots)
