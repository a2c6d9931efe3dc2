"""Choosing the pieces of a circuit that measure its observables on a device.

The choice depends on the device's wiring and calibration, so the journal keeps it. A later call then finds the same
pieces, after a recalibration and with no network too.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from qkern.backend import Simulator, Target, TooLargeError
from qkern.ir import Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.primitives.bases import InBases, correlated_sums
from qkern.primitives.observables import shared_bases
from qkern.primitives.pieces import Piece, is_reducible, merged
from qkern.primitives.sending import Preserve
from qkern.runtime import Executor, Measurements, Runner
from qkern.runtime.request import most_shots

_WIDTH_STEP = 2 / 3
_TOLERATED_VARIANCE = 1.15
"""Wider pieces take fewer circuits. They are used while their predicted variance is within this of the narrowest's."""
_GAIN_PER_COPY = 0.02
"""Cutting only to avoid SWAPs must lower the variance by this for each further multiple of the qubits that it runs."""
_FEWEST_SAVED_QUBITS, _MOST_UNOBSERVED = 2, 8
"""A circuit that is to run as written is reduced to a cone only if that saves this many qubits, or so many readings."""


class SentPiece(InBases):
    """A piece with its circuits: one for each basis and each of its rows of angles, which ``position`` points to."""

    def __init__(self, executor: Executor, piece: Piece, row_shots: int | Ints, preserve: Preserve) -> None:
        axes, measured = shared_bases(piece.paulis, piece.num_read)
        qubits = [pauli.qubits for pauli in piece.paulis]
        super().__init__(executor, piece.template, piece.angles, axes, qubits, measured, preserve)
        self.piece, self.position = piece, piece.inputs[:, 0]
        self.shots = most_shots(row_shots if isinstance(row_shots, int) else row_shots[piece.rows], self.position)

    def add_variance(
        self, total: Floats, errors: Floats, weights: Any, outcomes: Sequence[Measurements], least_ratio: float
    ) -> None:
        """Add this piece's part to the variance ``total[row, sum]`` of the sums ``weights[string, sum]``.

        The ``outcomes`` show how the strings of one basis are correlated. That may shrink the variance that their
        ``errors`` give by no more than ``least_ratio``.
        """
        piece = self.piece
        # Instances of one row that ran as the same circuit have the same error, so their deviations add up.
        circuits, circuit_of = np.unique(np.stack([piece.rows, self.position]), axis=1, return_inverse=True)
        deviations = np.zeros((circuits.shape[1], total.shape[1]))
        column_sets, set_of = np.unique(piece.columns, axis=0, return_inverse=True)
        for number, columns in enumerate(column_sets):
            instances, own = np.flatnonzero(set_of.ravel() == number), weights[columns]
            rows = self.position[instances]
            variance = errors[rows] ** 2 @ own**2
            if len(correlated := correlated_sums(self.measured, own)):
                ratios = self.variance_ratios(outcomes, own[:, correlated].toarray().T, rows)
                variance[:, correlated] *= np.maximum(ratios, least_ratio)
            np.add.at(deviations, circuit_of.ravel()[instances], np.sqrt(variance))
        np.add.at(total, circuits[0], deviations**2)

    def runner(self) -> Runner:
        return self.sender.runner(self.inputs, self.shots_of_circuits(self.shots))

    def has_any(self, circuit_shots: Ints) -> Bools:
        """For each instance, whether any of its circuits has some of these shots."""
        return np.asarray(circuit_shots.reshape(len(self.piece.angles), -1).any(axis=1).take(self.position))


class Cutting:
    """The ``pieces`` that measure the ``whole`` of a call. ``choices`` gains what the journal must keep of them."""

    def __init__(
        self, executor: Executor, whole: Piece, row_shots: int | Ints, preserve: Preserve, choices: dict[str, Any]
    ) -> None:
        self._executor, self._preserve, self._choices = executor, preserve, choices
        self._sent = partial(SentPiece, executor, row_shots=row_shots, preserve=preserve)
        self.pieces = [sent := self._sent(whole)]
        if isinstance(executor.backend, Simulator) or not is_reducible(whole.template, executor.backend):
            return
        # Rows that were measured on the whole circuit stay on it, so that they are not paid for again.
        self._runner = sent.runner()
        if not (is_held := sent.has_any(self._runner.coverage.held)).all():
            rest = whole.take(~is_held)
            reduced = [rest] if preserve is True else rest.without_zero_gates()
            found = merged([whole.take(is_held), *(part for piece in reduced for part in self._cut(piece))])
            if len(found) > 1 or found[0].template is not whole.template:
                self.pieces = list(map(self._sent, found))

    def _cut(self, piece: Piece, earlier_choice: str = "") -> list[Piece]:
        """The parts that the journal has chosen for a piece, or else the best for the device.

        If qubits have failed since and the parts no longer fit, the rows that lack shots get a further choice.
        """
        content = "pieces", piece.template.digest, list(map(str, piece.paulis)), self._preserve, earlier_choice
        name = self._executor.experiment(self._runner.request.subject._replace(circuit=content)).name
        if (width := self._runner.journal.choice(name)) is None:
            self._runner.select_device()
            self._choices[name] = self._best_width(piece)
            return piece.cut(self._choices[name])
        parts, stranded = piece.cut(width), []
        for part in parts:
            if (runner := (sent := self._sent(part)).runner()).needs():
                runner.select_device()
                if part.template.num_qubits > self._room() and not self._needs_no_swaps(part):
                    stranded += part.rows[sent.has_any(runner.coverage.missing)].tolist()
        if not stranded:
            return parts
        kept = [part.take(~np.isin(part.rows, stranded)) for part in parts]
        return kept + self._cut(piece.take(np.isin(piece.rows, stranded)), name)

    def _best_width(self, piece: Piece) -> int:
        """The most qubits of one piece; that of the circuit for one light cone of all strings, or 0 for no cut."""
        single, uncut, room = piece, 0, self._room()
        if (size := piece.template.num_qubits) > len({qubit for pauli in piece.paulis for qubit in pauli.qubits}):
            (cone,) = piece.cut(size)
            if size > room or self._is_worth_reducing(piece, cone):
                single, uncut = cone, size
        # A circuit whose parts are not connected may need no SWAPs and yet be wider than the room.
        if self._needs_no_swaps(single) or (narrowest := piece.cones.widest) >= single.template.num_qubits:
            return uncut
        fits = single.template.num_qubits <= room
        if narrowest > room:
            raise TooLargeError(
                f"the circuit needs {size} qubits, and the light cone of one observable needs {narrowest}, but the "
                f"device has {room} that can work together; use fewer repetitions or sparser entanglement"
            )
        avoids_swaps = all(map(self._needs_no_swaps, smallest := piece.cut(narrowest)))
        if fits and not avoids_swaps:
            return uncut
        tolerated, size = _TOLERATED_VARIANCE * self._variance(smallest), single.template.num_qubits
        width = int(min(room, size - 1))
        while width > narrowest:
            parts = piece.cut(width)
            if (not avoids_swaps or all(map(self._needs_no_swaps, parts))) and self._variance(parts) <= tolerated:
                break
            width = int(_WIDTH_STEP * width)
        else:
            width, parts = narrowest, smallest
        copies = sum(len(part.rows) * part.template.num_qubits for part in parts) / (len(piece.rows) * size)
        allowed = (1 + _GAIN_PER_COPY * (copies - 1)) * self._variance(parts)
        return uncut if fits and self._variance([single]) <= allowed else width

    def _is_worth_reducing(self, piece: Piece, cone: Piece) -> bool:
        """A small circuit stays whole, so that its counts also answer other observables."""
        size, saved = piece.template.num_qubits, piece.template.num_qubits - cone.template.num_qubits
        drops_gates = cone.template.circuit.count_entangling() < piece.template.circuit.count_entangling()
        is_wide = saved >= _FEWEST_SAVED_QUBITS or size - cone.num_read > _MOST_UNOBSERVED
        return is_wide or (drops_gates and self._preserve is not True)

    def _variance(self, parts: list[Piece]) -> float:
        """The mean factor by which undoing the noise multiplies the variance, on the part that reads the most."""
        signal = self._sent(max(parts, key=lambda part: part.columns.size)).predicted_signal()
        return float(np.mean(np.maximum(signal, 1e-3) ** -2))

    def _room(self) -> float:
        """The most qubits that one circuit can have."""
        from qkern.compile.device import coupling_graph

        target, allowed = self._executor.backend.target, self._executor.allowed_qubits()
        if target.edges is not None:
            return coupling_graph(target, 0, allowed).largest_component
        return len(allowed) if allowed is not None else target.num_qubits or np.inf

    def _needs_no_swaps(self, piece: Piece) -> bool:
        target = self._executor.backend.target
        if target.edges is None:
            return piece.template.num_qubits <= self._room()
        return _embeds(piece.template, target, self._executor.allowed_qubits())


def _embeds(template: Template, target: Target, qubits: frozenset[int] | None) -> bool:
    """Whether all qubits that share a gate can be neighbours on the device."""
    from qkern.compile.device import Usage, costs_of, coupling_graph
    from qkern.compile.route.placement import placements

    supports = {gate.qubits for gate in template.gates() if gate.is_entangling}
    pairs = Counter[tuple[int, ...]]({pair for own in supports for pair in combinations(sorted(own), 2)})
    usage = Usage(pairs, Counter(), range(template.num_qubits))
    return bool(placements(usage, coupling_graph(target, 0, qubits), costs_of(target), 20))
