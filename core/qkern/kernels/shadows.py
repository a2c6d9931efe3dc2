"""Overlaps from measurements in random bases.

Averaged over random one-qubit bases, ``p' W q`` is ``Tr(rho sigma)``, where ``p`` and ``q`` are the outcome
distributions of two states and ``W`` is the tensor power of ``[[2, -1], [-1, 2]]``. So in each basis a sample has the
feature vector ``sqrt(W) p``, and the kernel is a matrix product.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice

import numpy as np

from qkern.errors import WeakSignalError as WeakSignalError
from qkern.ir import GATES, Template
from qkern.ir.arrays import Floats, Ints
from qkern.ir.tensor import apply_per_qubit
from qkern.kernels.sides import Sides
from qkern.mitigation import Estimate, NoiseReport
from qkern.mitigation.readout import raw_signs
from qkern.mitigation.references import MIN_SURVIVAL
from qkern.numerics import require_memory
from qkern.primitives.bases import InBases
from qkern.primitives.sending import in_native_gates
from qkern.runtime import Coverage, Executor, Layout, Plan

# Narrow bases go side by side into one matrix product, which saves passes over the result.
_COLUMNS_PER_PRODUCT = 2048
_STANDARD_ERRORS = 3
_ROOT = np.array([[1 + 3**0.5, 1 - 3**0.5], [1 - 3**0.5, 1 + 3**0.5]]) / 2


@dataclass(frozen=True, eq=False)
class _Shadows:
    """What is known of each distinct row. Bases are produced one at a time, as all together may not fit in memory."""

    by_basis: Callable[[], Iterator[tuple[Floats, Floats]]]
    """Yields each basis's feature vectors, and its unbiased estimates of the purities."""
    shots: Ints


class ShadowMatrix:
    """One matrix of a ``RandomizedKernel``."""

    def __init__(self, executor: Executor, template: Template, sides: Sides, axes: Floats) -> None:
        self.executor, self._template, self._sides, self._axes = executor, template, sides, axes
        qubits = [wires for size in (1, 2) for wires in combinations(range(template.num_qubits), size)]
        self.in_bases = InBases(executor, template, sides.angles, axes, qubits, np.ones((len(axes), len(qubits)), bool))
        self._floor, self._rescales = 0.5**template.num_qubits, executor.options.mitigation is not None
        self._mitigates = self.in_bases.sender.mitigates
        self._is_exact = executor.is_exact

    def values(self) -> Floats:
        if self.in_bases.sender.method.rewrites:
            return self.estimate().values
        self._sides.require_memory(4)
        return self._matrix(self._shadows(), self._rescales)[0]

    def purities(self) -> Floats:
        return np.asarray(np.mean([own for _, own in self._shadows().by_basis()], axis=0)[self._sides.left])

    def estimate(self, shots: Ints | None = None) -> Estimate:
        self._sides.require_memory(8)
        if shots is None and self._is_exact:
            return self._with_errors(self._shadows())
        estimates, row_shots = [], self._sides.row_shots(shots)
        for coverage in self._complete(None if row_shots is None else np.maximum(row_shots, 2)):
            found = self._with_errors(self._measured(coverage, self._mitigates))
            if self._mitigates:
                reader, raw = (
                    self.in_bases.reader_of(coverage.request),
                    self._matrix(self._measured(coverage, False), False)[0],
                )
                findings = (reader.fit(record).findings for record in coverage.records.values())
                found = replace(found, report=NoiseReport(raw, found.values, found.errors, [*filter(None, findings)]))
            estimates.append(found)
        return self.in_bases.sender.method.combine(estimates)

    def plan(self) -> Plan:
        rows = len(self._sides.angles)
        return Plan(rows, rows, jobs=1).on(self.layout()) if self._is_exact else self.in_bases.plan(self.executor.shots)

    def layout(self) -> Layout:
        return self.in_bases.layout()

    def _complete(self, row_shots: Ints | None) -> list[Coverage]:
        shots = self.executor.shots if row_shots is None else row_shots
        if self._mitigates and _STANDARD_ERRORS * self._purity_noise(most := int(np.max(shots))) > 1:
            raise WeakSignalError(
                f"{most} shots in {len(self._axes)} bases cannot measure a purity, so nothing was run"
            )
        return self.executor.complete(self.in_bases.requests(shots))

    def _shadows(self) -> _Shadows:
        rows = len(self._sides.angles)
        require_memory(rows * 64 << self._template.num_qubits, f"holding {rows:,} states", "use fewer rows at a time")
        if not self._is_exact:
            return self._measured(self._complete(None)[0], self._mitigates)
        simulator, template, (angles,) = in_native_gates(self.executor, self._template, self._sides.angles)
        states = simulator.states(template, angles)
        self.executor.session.usage.add_job(rows, 0)
        changes = GATES["ry"].matrix(-self._axes[:, 1]) @ GATES["rz"].matrix(-self._axes[:, 0])

        def by_basis() -> Iterator[tuple[Floats, Floats]]:
            for change in changes:
                turned = apply_per_qubit(change, states)
                features = apply_per_qubit([_ROOT] * len(change), turned.real**2 + turned.imag**2)
                yield features, np.einsum("ij,ij->i", features, features)

        return _Shadows(by_basis, np.zeros(rows, dtype=np.int64))

    def _measured(self, coverage: Coverage, corrected: bool) -> _Shadows:
        width, size, bases = self._template.num_qubits, len(self._sides.angles), self.in_bases.bases
        reader, shots = self.in_bases.reader_of(coverage.request), np.zeros((len(self._axes), size), dtype=np.int64)
        # For each basis: the square root of W under one region's readout, cells of rows by outcomes, and their tallies.
        found: list[list[tuple[Floats, Ints, Ints]]] = [[] for _ in self._axes]
        for record in list(coverage.records.values()):
            signs = reader.bit_signs(coverage.donor(record)) if corrected else raw_signs(record.regions)
            roots, columns = _ROOT @ np.stack([1 + signs, 1 - signs], axis=2) / 2, []
            for part in record.of_items():
                counts, rows, own = part.counts, bases.rows[part.items], bases.bases[part.items]
                np.add.at(shots, (own, rows), counts.shots)
                cells = (rows[counts.circuit] << width) + counts.bits @ (1 << np.arange(width))
                columns.append(((own * len(roots) + part.regions)[counts.circuit], cells, counts.tally))
            groups, cells, tally = map(np.concatenate, zip(*columns, strict=True)) if columns else np.empty((3, 0), int)
            order = np.argsort(groups, kind="stable")
            for seen in filter(len, np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)):
                basis, region = divmod(int(groups[seen[0]]), len(roots))
                found[basis].append((roots[region], cells[seen], tally[seen]))

        def by_basis() -> Iterator[tuple[Floats, Floats]]:
            for parts, held in zip(found, shots, strict=True):
                sums, self_pairs = np.zeros((size, 1 << width)), np.zeros(size)
                for root, cells, tally in parts:
                    rows, local = np.unique(cells >> width, return_inverse=True)
                    table = np.bincount((local << width) + cells % (1 << width), tally, len(rows) << width)
                    table = table.reshape(len(rows), 1 << width)
                    sums[rows] += apply_per_qubit(root, table)
                    self_pairs[rows] += (
                        table @ apply_per_qubit(root.transpose(0, 2, 1) ** 2, np.ones((1, 1 << width)))[0]
                    )
                pairs = np.maximum(held * (held - 1.0), 1)
                yield sums / held[:, None], (np.einsum("ij,ij->i", sums, sums) - self_pairs) / pairs

        return _Shadows(by_basis, shots.min(axis=0))

    def _with_errors(self, shadows: _Shadows) -> Estimate:
        """The scatter between bases covers both the bases and the shots."""
        sides, floor, count = self._sides, self._floor, len(self._axes)
        values, purities = self._matrix(shadows, self._rescales)
        squares = np.zeros(values.shape)
        for features, own in shadows.by_basis():
            deviation = self._with_purities(self._products(features), own)
            if self._rescales:  # the rescaled value, to first order in this basis's contribution
                relative = (own - floor) / (purities - floor) / 2
                deviation = self._rescaled(deviation, purities) - floor
                deviation -= (values - floor) * np.add.outer(relative[sides.left], relative[sides.right])
            else:
                deviation -= values
            squares += deviation**2
        return Estimate(values, np.sqrt(squares / (count * (count - 1))), sides.entry_shots(shadows.shots))

    def _matrix(self, shadows: _Shadows, rescale: bool) -> tuple[Floats, Floats]:
        """The matrix, and the purity of each distinct row."""
        sides, floor, count = self._sides, self._floor, len(self._axes)
        overlaps, purities = np.zeros((len(sides.left), len(sides.right))), np.zeros(len(sides.angles))
        bases = shadows.by_basis()
        while group := list(islice(bases, max(1, _COLUMNS_PER_PRODUCT >> self._template.num_qubits))):
            features, own = zip(*group, strict=True)
            overlaps += self._products(np.hstack(features))
            purities += np.sum(own, axis=0) / count
        overlaps /= count
        if not rescale:
            return self._with_purities(overlaps, purities), purities
        # A purity below its own shot noise would blow the entries up.
        noise = np.where(shadows.shots, self._purity_noise(shadows.shots), 0)
        margin = purities - floor - np.maximum(_STANDARD_ERRORS * noise, MIN_SURVIVAL**2)
        if self._mitigates and margin.min() < 0:
            worst = margin.argmin()
            raise WeakSignalError(
                f"a purity is {purities[worst]:.3f} +-{noise[worst]:.3f}, and noise alone gives {floor:.3f}"
            )
        purities = np.maximum(purities, floor + np.maximum(noise, MIN_SURVIVAL**2))
        return self._with_purities(self._rescaled(overlaps, purities), np.ones(len(purities))), purities

    def _purity_noise(self, shots: Ints | int) -> Floats:
        """The standard error that shots give the purity of a fully mixed state: ``W^2`` averages 2.5 per qubit."""
        pairs = np.maximum(shots * (shots - 1.0) / 2, 1)
        return np.asarray(np.sqrt(2.5**self._template.num_qubits / (pairs * len(self._axes))))

    def _products(self, features: Floats) -> Floats:
        left, right = self._sides.of(features)
        return left @ right.T

    def _with_purities(self, matrix: Floats, purities: Floats) -> Floats:
        """Put the purities where a row meets itself: there the product pairs each shot with itself, which is a bias."""
        rows, columns = np.nonzero(self._sides.left[:, None] == self._sides.right)
        matrix[rows, columns] = purities[self._sides.left[rows]]
        return matrix

    def _rescaled(self, overlaps: Floats, purities: Floats) -> Floats:
        """Undo depolarising noise, which shrinks overlaps and purities alike towards those of the fully mixed state."""
        survival = np.sqrt((purities - self._floor) / (1 - self._floor))
        return np.asarray(self._floor + (overlaps - self._floor) / np.outer(*self._sides.of(survival)))
