"""Measuring each of many rows in each of a list of one-qubit bases."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from qkern import numerics
from qkern.backend import Counts
from qkern.ir import Circuit, Feature, Template, gate
from qkern.ir.arrays import Bools, Floats, Ints
from qkern.mitigation.parities import Bases, ParityReader
from qkern.mitigation.pooling import Sums
from qkern.primitives.acquisition import Acquisition
from qkern.primitives.sending import PlainCircuit, Preserve, Sender
from qkern.primitives.simulation import in_native_gates
from qkern.runtime import Executor, Layout, Measurements, Plan, Request
from qkern.runtime.draws import DrawnShots
from qkern.runtime.request import Subject

# Up to this width, shots on a simulator are drawn from batches of dense states.
_DENSE_QUBITS = 12
_ROWS_FOR_SIGNAL = 4
_BATCH_AMPLITUDES = 1 << 20


class InBases:
    """Distinct rows of a template's angles, and ``axes[basis, azimuth or polar angle, qubit]`` to read them along.

    The qubits that have an axis are the first ones, and the others are not read.
    Noise references are read as the parities of ``qubits``, in the bases where ``measured[basis, parity]`` is set.
    """

    def __init__(
        self,
        executor: Executor,
        template: Template,
        angles: Floats,
        axes: Floats,
        qubits: list[tuple[int, ...]],
        measured: Bools,
        preserve: Preserve = False,
    ) -> None:
        turned = with_basis_change(template, axes.shape[2])
        items = np.divmod(np.arange(len(angles) * len(axes)), len(axes))
        self.executor, self._qubits, self.measured = executor, qubits, measured
        self.bases = Bases(turned, angles, -axes.reshape(len(axes), -1), *items)
        self.sender = Sender(
            executor, PlainCircuit(turned.circuit, tuple(range(axes.shape[2])), turned.num_slots, preserve)
        )

    def acquisitions(self, row_shots: int | Ints) -> list[Acquisition[ParityReader]]:
        """What measures ``row_shots`` in each basis, which is one number or one for each row."""
        return self.sender.acquisitions(self.inputs, self.shots_of_circuits(row_shots), self.reader)

    def shots_of_circuits(self, row_shots: int | Ints) -> int | Ints:
        return row_shots if isinstance(row_shots, int) else row_shots[self.bases.rows]

    def layout(self) -> Layout:
        return self.sender.layout(len(self.bases.rows))

    def to_qasm(self) -> list[str]:
        """OpenQASM 3 for each row in each basis, as compiled, with its measurements."""
        return list(map(self.layout().to_qasm, self.inputs))

    def reader(self, is_wanted: bool = False) -> ParityReader:
        return ParityReader(self.bases, self._qubits, self.measured, is_wanted)

    def mean_parities(self, outcomes: Iterable[Measurements]) -> tuple[Floats, Ints]:
        """``[row, parity]``: the raw mean of each parity, and the shots behind it."""
        totals, shots = np.zeros((2, len(self.bases.angles), len(self._qubits)))
        for rows, sums, _ in self._raw_sums(outcomes, np.empty((0, len(self._qubits)))):
            np.add.at(totals, rows, sums.total)
            np.add.at(shots, rows, sums.shots)
        return totals / shots, shots.astype(np.int64)

    def variance_ratios(self, outcomes: Iterable[Measurements], weights: Floats, wanted: Ints) -> Floats:
        """``[wanted row, sum]``: the variance of ``weights[sum, parity]``, over that of its terms if independent."""
        weights = weights / self.measured.sum(axis=0)
        joint, apart = np.zeros((2, len(self.bases.angles), len(weights)))
        outcomes = (_only(part, np.isin(self.bases.rows[part.items], wanted)) for part in outcomes)
        for rows, sums, squares in self._raw_sums(outcomes, weights):
            shots = sums.shots.max(axis=1, keepdims=True)
            np.add.at(joint, rows, squares - (sums.total @ weights.T) ** 2 / shots)
            np.add.at(apart, rows, (sums.squares - sums.total**2 / shots) @ weights.T**2)
        one_shot = (weights**2).sum(axis=1)
        return np.asarray((np.maximum(joint, 0) + one_shot) / (apart + one_shot))[wanted]

    def predicted_signal(self) -> Floats:
        """For each parity, the share of its raw value that the calibration predicts will survive the noise."""
        from qkern.primitives.signal import MAX_GATE_QUBITS, kept_signal

        layout, num_bases = self.layout(), len(self.measured)
        if not layout.target.noisy or any(
            len(g.qubits) > MAX_GATE_QUBITS and g.is_unitary for g in layout.template.gates()
        ):
            return np.ones(len(self._qubits))
        inputs = self.inputs[: _ROWS_FOR_SIGNAL * num_bases]
        rows = self.measured.argmax(axis=0)[:, None] + np.arange(0, len(inputs), num_bases)
        best_to_worst = np.unique(np.linspace(0, len(layout.placements) - 1, 3).round().astype(int))
        found = [kept_signal(layout.placements[k], layout.target, inputs, self._qubits, rows) for k in best_to_worst]
        return np.asarray(np.mean(found, axis=0))

    @property
    def inputs(self) -> Floats:
        """For each circuit, its row's angles and then those of its change of basis."""
        bases = self.bases
        numerics.require_memory(
            32 * len(bases.rows) * bases.template.num_slots,
            f"listing {len(bases.rows):,} circuits",
            "use fewer rows at a time",
        )
        return np.hstack([bases.angles[bases.rows], bases.changes[bases.bases]])

    def _raw_sums(self, outcomes: Iterable[Measurements], weights: Floats) -> Iterator[tuple[Ints, Sums, Floats]]:
        """For each part of the outcomes: its circuits' rows, and ``ParityReader.sums`` with no correction."""
        reader, bases = self.reader(), self.bases
        for part in outcomes:
            signs = np.tile([1.0, -1.0], (part.regions.max(initial=0) + 1, part.counts.num_bits, 1))
            yield bases.rows[part.items], *reader.sums(part, signs, self.measured, bases.bases[part.items], weights)


class DrawnOutcomes:
    """Whole outcomes on a noiseless simulator. Each circuit has its own random stream, so no other row affects it."""

    def __init__(self, in_bases: InBases, row_shots: int | Ints) -> None:
        self._in_bases, self._template = in_bases, in_bases.bases.template
        subject, shots = Subject(("drawn in bases", self._template.digest)), in_bases.shots_of_circuits(row_shots)
        self._accounting = DrawnShots(in_bases.executor, Request(subject, in_bases.inputs, shots))

    def plan(self) -> Plan:
        return self._accounting.plan().on(self._in_bases.layout())

    def counts(self) -> Iterator[Measurements]:
        """The counts of all circuits, a batch at a time."""
        executor, template = self._in_bases.executor, self._template.without_directives()
        simulator, native, (angles,) = in_native_gates(executor, template, self._in_bases.inputs)
        measured, seed = tuple(range(self._template.num_qubits)), self._accounting.record()
        request, missing = self._accounting.request, np.arange(len(angles))
        shots, hashes = np.broadcast_to(request.shots, len(angles)).tolist(), request.hashes.tolist()
        for part in self._accounting.stored():
            yield part
            missing = np.setdiff1d(missing, part.items)
        batch_size = _BATCH_AMPLITUDES >> min(native.num_qubits, _DENSE_QUBITS)
        program = simulator.compile(native, measured) if native.num_qubits > _DENSE_QUBITS else None
        for items in (missing[start : start + batch_size] for start in range(0, len(missing), batch_size)):
            streams = {item: np.random.default_rng([seed, hashes[item], 0]) for item in items.tolist()}
            if native.num_qubits > _DENSE_QUBITS:
                seeds = {item: int(stream.integers(2**60)) for item, stream in streams.items()}
                counts = Counts.stack([simulator.sample(program, angles[[k]], shots[k], seeds[k]) for k in seeds])
            else:
                # Round-off differs between batches, and must not change a draw.
                weights = np.rint(
                    np.ldexp(numerics.probabilities(simulator.states(native, angles[items]), measured), 32)
                )
                chances = dict(zip(streams, weights / weights.sum(axis=1, keepdims=True), strict=True))
                counts = Counts.from_table(np.array([streams[k].multinomial(shots[k], chances[k]) for k in streams]))
            yield Measurements(items, np.zeros(len(items), dtype=np.intp), np.full(len(items), 0.5), counts)


def correlated_sums(measured: Bools, weights: Any) -> Ints:
    """The sums ``weights[string, sum]`` that have several strings in one basis, whose errors are then correlated."""
    return np.flatnonzero((measured @ (weights != 0).astype(float)).max(axis=0) > 1)


def _only(part: Measurements, is_kept: Bools) -> Measurements:
    counts = part.counts.take(np.flatnonzero(is_kept))
    return Measurements(part.items[is_kept], part.regions[is_kept], part.times[is_kept], counts)


def with_basis_change(template: Template, width: int) -> Template:
    """The template followed by RZ and RY on each of its first ``width`` qubits, with their angles in further slots."""
    slots = template.num_slots
    change = [
        gate(name, q, angle=Feature(slots + k * width + q)) for k, name in enumerate(("rz", "ry")) for q in range(width)
    ]
    return Template(Circuit(template.num_qubits, [*template.circuit.operations, *change]), slots + 2 * width)
