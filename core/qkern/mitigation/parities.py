"""Expectations of Pauli strings from counts: the mean parity of some bits, after a change of basis.

A reference is a sample's circuit with its angles moved a little, and its true values are simulated. Where that would
take too long, references keep every qubit unentangled through the same gates and should give all zeros. Those see only
the errors near each qubit, so they correct too little rather than too much, and error bars are wider.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from qkern.backend import Simulator, Task, TooLargeError
from qkern.ir import Pauli, Template
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation import readout
from qkern.mitigation.pooling import Fit, Range, Sums
from qkern.mitigation.references import EIGENSTATES, JITTER, SUPERPOSITIONS, Reader, simulator_for
from qkern.runtime import Measurements, Region
from qkern.runtime.coverage import RunRecord
from qkern.runtime.request import Circuits, Run, Variant

_BASIS_JITTER = 0.4
_SAME_BASIS = 0.5


@dataclass(frozen=True)
class Bases:
    """Rows of angles, each measured in every one of some bases. Item ``i`` is row ``rows[i]`` in basis ``bases[i]``."""

    template: Template
    """Ends in a change of basis, whose angles are its last slots."""
    angles: Floats
    changes: Floats
    """``[basis, slot]``: the angles of each change of basis."""
    rows: Ints
    bases: Ints

    @property
    def num_bits(self) -> int:
        """How many of the first qubits are read."""
        return int(self.changes.shape[1]) // 2


class ParityReader(Reader):
    """Reads the parity of each set of ``qubits``. ``measured[basis, column]`` says in which bases each is read."""

    share, range = 0.24, Range(-1.0)
    scaled_items, uncancelled, excess_loss = 3, 0.4, 1.0

    def __init__(self, bases: Bases, qubits: list[tuple[int, ...]], measured: Bools, is_wanted: bool) -> None:
        super().__init__(is_wanted)
        self._bases, self._qubits, self._measured = bases, qubits, measured
        self.num_columns, self.num_groups = len(qubits), 1 if measured.all() else len(measured)
        self._supports = np.cumsum([0, *map(len, qubits)]), np.concatenate(qubits).astype(np.intp)
        self._simulated_template = bases.template.without_directives()
        self._paulis = tuple(Pauli(wires, "Z" * len(wires)) for wires in dict.fromkeys(qubits))

    def are_possible(self, variant: Variant) -> bool:
        return self._can_give_zeros(variant) or self._simulates(1)

    def accepts(self, run: Run) -> bool:
        if self.scale and run.calibrating == SUPERPOSITIONS:  # the other scales have references of another kind
            return False
        if self.needs_eigenstates and self._can_give_zeros(run.variant):
            return run.calibrating == EIGENSTATES
        return self.simulates or bool(run.calibrating)

    def expected_signal(self, region: Region, scale: int) -> float:
        """A two-qubit gate's errors reach the parities on either of its qubits."""
        share = 2 * float(np.mean([len(wires) for wires in self._qubits])) / self._bases.template.num_qubits
        return float(super().expected_signal(region, scale) ** min(share, 1))

    def size(self, items: int, circuits: int, source: Circuits) -> int:
        total = super().size(items, circuits, source)
        while total and not (self._can_give_zeros(source.variant) or self._simulates(total)):
            total //= 2
        return total

    def choose(self, circuits: int, source: Circuits, rng: np.random.Generator) -> tuple[Floats, int]:
        references = super().choose(circuits, source, rng)[0]
        if self._only_normalises(source):
            return references, EIGENSTATES
        return references, 0 if self._simulates(len(references)) else SUPERPOSITIONS

    def bit_signs(self, counts: RunRecord) -> Floats:
        """Signs that undo single bit flips, from a reader whose columns are every qubit and then every pair."""
        fit, width = self.fit(counts), self._bases.num_bits
        if fit.survival is None:
            return fit.signs
        parts = zip(fit.signs, fit.line.slope, fit.line.variance[2], strict=True)
        signs = np.array([readout.corrected_signs(s, f[:width], f[width:], noise[:width]) for s, f, noise in parts])
        return np.asarray(signs + fit.raw_share[:, :width, None] * (readout.raw_signs(counts.regions) - signs))

    def _can_give_zeros(self, variant: Variant) -> bool:
        """A gate whose condition holds while all bits are zero would disturb them."""
        circuit = self._bases.template.circuit
        conditions = [gate.condition for gate in circuit.gates() if gate.condition] if circuit.is_dynamic else []
        return super()._can_give_zeros(variant) and not any(each.holds(defaultdict(int)) for each in conditions)

    def _simulates(self, count: int) -> bool:
        return self._simulator(count) is not None

    def _simulator(self, count: int) -> Simulator | None:
        task = Task("expectations", self._simulated_template, count, paulis=self._paulis)
        return simulator_for(task) if self.simulates else None

    def _references(self, count: int, rng: np.random.Generator) -> Floats:
        angles, changes = self._bases.angles, self._bases.changes
        # Each row is near at most one reference more than any other, and in another basis each time.
        number = np.arange(count)
        rows = rng.permutation(len(angles))[(number + number // math.lcm(len(angles), len(changes))) % len(angles)]
        near = angles[rows] + rng.normal(0, JITTER, (count, angles.shape[1]))
        turned = changes[number % len(changes)]
        # A circuit with no angles of its own can differ from the data only in the basis.
        turned = turned + (not angles.shape[1]) * rng.uniform(-_BASIS_JITTER, _BASIS_JITTER, turned.shape)
        return np.hstack([near, turned])[:, None]

    def _true_values(self, run: Run) -> tuple[Floats, bool]:
        rows, template = run.references[:, 0], self._simulated_template
        true = np.full((len(rows), self.num_columns), 1.0 if run.calibrating else np.nan)
        if run.calibrating or (simulator := self._simulator(len(rows))) is None:
            return true, False
        try:
            values = simulator.expectations(template, rows, self._paulis)
        except TooLargeError:  # only running a circuit shows how entangled it is
            return true, False
        position = {pauli.qubits: column for column, pauli in enumerate(self._paulis)}
        values = values[:, [position[wires] for wires in self._qubits]]
        return np.where(self._informs(rows), values, np.nan), True

    def _informs(self, rows: Floats) -> Bools:
        """``[reference, column]``: whether the column's qubits were read in a basis that the data are read in."""
        if self.num_groups == 1 and len(self._measured) > 1:
            return np.ones((len(rows), self.num_columns), dtype=bool)
        changes, width = self._bases.changes, self._bases.num_bits
        own = changes[self._measured.argmax(axis=0)].reshape(self.num_columns, 2, width)
        given = rows[:, -2 * width :].reshape(len(rows), 2, width)
        columns = [
            (abs(given[:, :, list(q)] - own[c][:, list(q)]) < _SAME_BASIS).all(axis=(1, 2))
            for c, q in enumerate(self._qubits)
        ]
        return np.transpose(columns)

    def _placement(self, items: Ints) -> tuple[Ints, Bools, Ints]:
        return self._bases.rows[items], self._measured, self._bases.bases[items]

    def _sums(self, part: Measurements, signs: Floats, columns: Bools, groups: Ints) -> Sums:
        return self.sums(part, signs, columns, groups, np.empty((0, self.num_columns)))[0]

    def sums(
        self, part: Measurements, signs: Floats, columns: Bools, groups: Ints, weights: Floats
    ) -> tuple[Sums, Floats]:
        """The sums of each parity, and of the square of each weighted sum of parities in ``weights``."""
        from qkern.mitigation.scoring import parity_sums

        counts, (starts, qubits) = part.counts, self._supports
        # A parity of one bit follows from how often that bit was 1, which is far quicker than scoring each outcome.
        is_one_bit, first = (np.diff(starts) == 1) & ~weights.any(axis=0), qubits[starts[:-1]]
        arrays = counts.circuit, np.asarray(counts.bits, dtype=np.uint8), counts.tally, part.regions, groups
        outcomes = (np.require(array, requirements=["C", "W"]) for array in arrays)
        lists = self._supports, _rows_as_lists(columns & ~is_one_bit), _rows_as_lists(weights.T)
        total, squares, of_sums, ones = parity_sums(*outcomes, signs, *lists, np.array(weights, order="C"))
        shots, ones = columns[groups] * counts.total(1.0)[:, None], columns[groups] * ones[:, first]
        for sums, scores in (total, signs[:, first]), (squares, signs[:, first] ** 2):
            of_zero, of_one = np.moveaxis(scores * is_one_bit[:, None], 2, 0)
            sums += (shots - ones) * of_zero[part.regions] + ones * of_one[part.regions]
        return Sums(shots, total, squares), of_sums

    def _offset_doubt(self, run: Run) -> float:
        return 0.003 if run.variant == "twirled" else 0.05

    def _unverified(self) -> tuple[float, float, float, float]:
        """With depth, distant qubits' errors reach a parity, and move it by an amount unrelated to its value."""
        return min(0.05 + 0.02 * self._depth(), 0.4) ** 2, 0, 0.5**2, 0

    def _unmeasured_loss(self, region: Region) -> float:
        return min(super()._unmeasured_loss(region) + 2 * self._coherent_variance(region), 1)

    def _coherent_variance(self, region: Region) -> float:
        """An error rate is about the square of the angle that would cause it, and the gates' squared angles add up."""
        of_gates = 1 - self.expected_signal(region, 1) / self.expected_signal(region, 0)
        return 1.5 * max(of_gates, 0.001 * self._depth())

    def _depth(self) -> int:
        from qkern.compile import two_qubit_depth

        return two_qubit_depth(self._simulated_template.circuit)

    def _survival(self, counts: RunRecord, parts: list[Measurements], fit: Fit) -> tuple[Floats, Floats, Floats]:
        member = np.zeros((self._bases.num_bits, self.num_columns))
        member[self._supports[1], np.repeat(np.arange(self.num_columns), np.diff(self._supports[0]))] = 1
        scale = np.exp(np.log(readout.contrasts(fit.signs)) @ member)
        survival, error, sizes = fit.line.slope * scale, np.sqrt(fit.line.variance[2]) * scale, member.sum(axis=0)
        precision, per_bit = 1 / (error**2 + 1e-4) / sizes**4, np.maximum(survival, 0) ** (1 / sizes)
        weight = precision @ member.T
        return survival, error, (precision * per_bit) @ member.T / np.where(weight > 0, weight, np.nan)


def _rows_as_lists(matrix: np.ndarray) -> tuple[Ints, Ints]:
    """Where each row's non-zero columns start in one list, and that list."""
    return np.concatenate([[0], np.count_nonzero(matrix, axis=1).cumsum()]), np.ascontiguousarray(np.nonzero(matrix)[1])
