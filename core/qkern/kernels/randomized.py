"""The fidelity kernel from randomized measurements (Haug, Self and Kim, arXiv 2108.01039).

Averaged over random one-qubit bases, ``p' W q`` is ``Tr(rho sigma)``, where ``p`` and ``q`` are the outcome
distributions of two states and ``W`` is the tensor power of ``[[2, -1], [-1, 2]]``. So in each basis a sample has the
feature vector ``sqrt(W) p``, and the kernel is a matrix product.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, islice
from typing import Any

import numpy as np

from qkern.backend import Task
from qkern.errors import TooLargeError
from qkern.errors import WeakSignalError as WeakSignalError
from qkern.ir import GATES, Template
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.quantum import QuantumKernel, as_batch
from qkern.mitigation import Estimate, NoiseReport
from qkern.mitigation.parities import ParityReader
from qkern.mitigation.pooling import MIN_SURVIVAL
from qkern.mitigation.readout import raw_signs
from qkern.numerics import require_memory
from qkern.primitives.acquisition import Acquisition, complete
from qkern.primitives.bases import DrawnOutcomes, InBases
from qkern.primitives.simulation import classical_seconds, in_native_gates, predicting
from qkern.runtime import Executor, Layout, Measurements, Plan
from qkern.runtime.pairs import Sides
from qkern.validation import whole_number

MAX_QUBITS, MAX_BASES = 14, 1_000_000
# Each pass over the states is a matrix product on this many qubits, which balances memory traffic and arithmetic.
_QUBITS_PER_PASS = 4
# Narrow bases go side by side into one matrix product, which saves passes over the result.
_COLUMNS_PER_PRODUCT = 2048
_STANDARD_ERRORS = 3
_BIAS_PER_LOST_PURITY = 0.12
# The square root of W on one qubit.
_ROOT = np.array([[1 + 3**0.5, 1 - 3**0.5], [1 - 3**0.5, 1 + 3**0.5]]) / 2


@dataclass(eq=False, repr=False, kw_only=True)
class RandomizedKernel(QuantumKernel):
    """An estimate of the fidelity kernel from ``n_bases`` circuits per sample, each half as deep as an overlap circuit.

    The error from the finite number of bases stays even with exact probabilities, and the shots needed grow
    exponentially with the width, which is limited to 14 qubits. Entries are not clipped, so they may leave 0 to 1 by
    about their error, which ``estimate`` takes from the scatter between bases. It also takes the ``RunOptions``.

    Args:
        feature_map: ``ZZMap()`` by default.
        n_bases: The number of random bases. A larger number keeps the earlier bases, and so what was measured in them.
        basis_seed: Fixes the bases, which must be the same for all samples that are ever compared.
        mitigation: Unless it is ``None``, entries are also rescaled by the measured purities, on every back end. That
            undoes depolarising noise and much of the error from the bases. ``None`` gives the unbiased estimate of
            ``Tr(rho(x) rho(y))`` for the states as they were read.

    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> RandomizedKernel(n_bases=8, shots=1000).plan(X).circuits
    1600
    """

    n_bases: int = 32
    basis_seed: int = 0

    def measurement(self, template: Template, left: Floats, right: Floats | None = None) -> "ShadowMatrix":
        executor, axes = self.executor, self.axes(template.num_qubits)
        whole_number("shots", executor.shots, least=2)
        if template.circuit.is_dynamic:
            raise ValueError(
                "RandomizedKernel estimates the fidelity of pure states, which a feature map that measures or resets "
                "qubits does not make; use QuantumFeatures or ProjectedKernel"
            )
        if template.num_qubits > MAX_QUBITS:
            raise TooLargeError(
                f"randomized measurements are limited to {MAX_QUBITS} qubits, but the feature map has "
                f"{template.num_qubits}; use fewer features or a narrower map, or ProjectedKernel"
            )
        return ShadowMatrix(executor, template, Sides(left, right), axes)

    def purities(self, X: Any) -> Floats:
        """An unbiased estimate of ``Tr(rho^2)`` for each sample: 1 for a pure state, less under noise."""
        return self.measurement(*self.angles(X)).purities()

    def diag(self, X: Any) -> Floats:
        return self.purities(X) if self.mitigation is None else super().diag(X)

    def to_qasm(self, x: Any) -> list[str]:
        """OpenQASM 3 for one sample in each basis as compiled, on physical qubits, with its measurements."""
        return self.measurement(*self.angles(as_batch(x))).in_bases.to_qasm()

    def axes(self, num_qubits: int) -> Floats:
        """``[basis, 0 or 1, qubit]``: the azimuth and the polar angle of the axis along which each qubit is read."""
        # RandomState's stream is frozen, so a saved model or a journal means the same under any NumPy.
        stream = np.random.RandomState(whole_number("basis_seed", self.basis_seed, least=0))
        uniform = stream.random_sample((whole_number("n_bases", self.n_bases, least=2, most=MAX_BASES), 2, num_qubits))
        return np.stack([2 * np.pi * uniform[:, 0], np.arccos(1 - 2 * uniform[:, 1])], axis=1)


class _ExactShadows:
    """Feature vectors from exact states. Bases are produced one at a time, as all together may not fit in memory."""

    def __init__(self, executor: Executor, template: Template, angles: Floats, axes: Floats) -> None:
        simulator, template, (angles,) = in_native_gates(executor, template, angles)
        self._states, self.shots = simulator.states(template, angles), np.zeros(len(angles), dtype=np.int64)
        self._changes = GATES["ry"].matrix(-axes[:, 1]) @ GATES["rz"].matrix(-axes[:, 0])
        executor.session.usage.add_job(len(angles), 0)

    def by_basis(self) -> Iterator[tuple[Floats, Floats]]:
        """Each basis's feature vectors, and its unbiased estimates of the purities."""
        for change in self._changes:
            rotated = _apply_per_qubit(change, self._states)
            features = _apply_per_qubit([_ROOT] * len(change), rotated.real**2 + rotated.imag**2)
            yield features, np.einsum("ij,ij->i", features, features)


class _CountedShadows:
    """Feature vectors from counts. Each of the ``runs`` is the readout signs of its regions, and its counts."""

    def __init__(self, in_bases: InBases, runs: Iterable[tuple[Floats, Iterable[Measurements]]]) -> None:
        bases, self._width = in_bases.bases, in_bases.bases.template.num_qubits
        self._shots = np.zeros((len(bases.changes), len(bases.angles)), np.int64)
        # For each basis: the square root of W under one region's readout, cells of rows by outcomes, and their tallies.
        self._found: list[list[tuple[Floats, Ints, Ints]]] = [[] for _ in bases.changes]
        for signs, parts in runs:
            roots, columns = _ROOT @ np.stack([1 + signs, 1 - signs], axis=2) / 2, []
            for part in parts:
                counts, rows, own = part.counts, bases.rows[part.items], bases.bases[part.items]
                np.add.at(self._shots, (own, rows), counts.shots)
                cells = (rows[counts.circuit] << self._width) + counts.bits @ (1 << np.arange(self._width))
                columns.append(((own * len(roots) + part.regions)[counts.circuit], cells, counts.tally))
            groups, cells, tally = map(np.concatenate, zip(*columns, strict=True)) if columns else np.empty((3, 0), int)
            order = np.argsort(groups, kind="stable")
            for seen in filter(len, np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)):
                basis, region = divmod(int(groups[seen[0]]), len(roots))
                self._found[basis].append((roots[region], cells[seen], tally[seen]))
        self.shots = self._shots.min(axis=0)

    def by_basis(self) -> Iterator[tuple[Floats, Floats]]:
        width, size = self._width, len(self.shots)
        for parts, held in zip(self._found, self._shots, strict=True):
            sums, self_pairs = np.zeros((size, 1 << width)), np.zeros(size)
            for root, cells, tally in parts:
                rows, local = np.unique(cells >> width, return_inverse=True)
                table = np.bincount((local << width) + cells % (1 << width), tally, len(rows) << width)
                table = table.reshape(len(rows), 1 << width)
                sums[rows] += _apply_per_qubit(root, table)
                self_pairs[rows] += table @ _apply_per_qubit(root.transpose(0, 2, 1) ** 2, np.ones((1, 1 << width)))[0]
            pairs = np.maximum(held * (held - 1.0), 1)
            yield sums / held[:, None], (np.einsum("ij,ij->i", sums, sums) - self_pairs) / pairs


_Shadows = _ExactShadows | _CountedShadows


class ShadowMatrix:
    """One matrix of a ``RandomizedKernel``."""

    def __init__(self, executor: Executor, template: Template, sides: Sides, axes: Floats) -> None:
        self.executor, self._template, self._sides, self._axes = executor, template, sides, axes
        qubits = [wires for size in (1, 2) for wires in combinations(range(template.num_qubits), size)]
        self.in_bases = InBases(executor, template, sides.rows, axes, qubits, np.ones((len(axes), len(qubits)), bool))
        self._floor, self._rescales = 0.5**template.num_qubits, executor.options.mitigation is not None
        self._mitigates = (sender := self.in_bases.sender).mitigates
        if not sender.method.always_scales:  # rescaling by purities already follows each row's own loss
            sender.method = sender.method._replace(scales=())

    def values(self) -> Floats:
        if self._mitigates:
            return self.estimate().values
        self._sides.require_memory(4)
        return self._matrix(self._shadows(None), self._rescales)[0]

    def purities(self) -> Floats:
        return np.asarray(np.mean([own for _, own in self._shadows(None).by_basis()], axis=0)[self._sides.left])

    def estimate(self, shots: Ints | None = None) -> Estimate:
        self._sides.require_memory(8)
        row_shots = None if (own := self._sides.row_shots(shots)) is None else np.maximum(own, 2)
        if not self._mitigates:
            return self._with_errors(self._shadows(row_shots))
        estimates = []
        for each in self._acquired(self.executor.shots if row_shots is None else row_shots):
            found = self._with_errors(self._read(each, True))
            raw, purities = self._matrix(self._read(each, False), False)
            # Real noise is not depolarising, and makes states of middling overlap look more alike than they are.
            lost = 1 - np.outer(*self._sides.of(np.sqrt(np.clip(purities, 0, 1))))
            bias = _BIAS_PER_LOST_PURITY * lost * np.sqrt(np.maximum(found.values * (1 - found.values), 0))
            found = replace(found, errors=np.hypot(found.errors, bias))
            findings = (each.reader.fit(run).findings for run in each.coverage.records.values() if run.has_items)
            report = NoiseReport(raw, found.values, found.errors, [*filter(None, findings)])
            estimates.append(replace(found, report=report))
        if len(estimates) == 1:
            return estimates[0]
        once, thrice = estimates  # "zne" follows the straight line through noise scales 1 and 3
        values, errors = 1.5 * once.values - 0.5 * thrice.values, np.hypot(1.5 * once.errors, 0.5 * thrice.errors)
        return once.derived(values, errors, once.shots, once.raw)

    def plan(self) -> Plan:
        in_bases, rows, shots = self.in_bases, len(self._sides.rows), self.executor.shots
        if (mode := self.executor.mode()) == "measured":
            plan = in_bases.sender.plan(in_bases.acquisitions(shots))
        else:
            plan = (
                DrawnOutcomes(in_bases, shots).plan() if mode == "drawn" else Plan(rows, rows, jobs=1).on(self.layout())
            )
        task = Task("states", self._template.without_directives(), rows, angles=(self._sides.rows,))
        return replace(plan, classical_seconds=classical_seconds(task))

    def layout(self) -> Layout:
        return self.in_bases.layout()

    def _shadows(self, row_shots: Ints | None) -> _Shadows:
        angles, width = self._sides.rows, self._template.num_qubits
        require_memory(len(angles) * 64 << width, f"holding {len(angles):,} states", "use fewer rows at a time")
        shots, signs = self.executor.shots if row_shots is None else row_shots, np.tile([1.0, -1.0], (1, width, 1))
        if (mode := self.executor.mode(row_shots)) == "exact":
            return _ExactShadows(self.executor, self._template, angles, self._axes)
        if mode == "measured":
            return self._read(self._acquired(shots)[0], self._mitigates)
        with predicting(self.plan):
            return _CountedShadows(self.in_bases, [(signs, DrawnOutcomes(self.in_bases, shots).counts())])

    def _acquired(self, shots: int | Ints) -> list[Acquisition[ParityReader]]:
        if self._mitigates and _STANDARD_ERRORS * self._purity_noise(most := int(np.max(shots))) > 1:
            raise WeakSignalError(
                f"{most} shots in {len(self._axes)} bases cannot measure a purity, so nothing was run"
            )
        with predicting(self.plan):
            complete(acquisitions := self.in_bases.acquisitions(shots))
        return acquisitions

    def _read(self, acquisition: Acquisition[ParityReader], corrected: bool) -> _Shadows:
        reader, coverage = acquisition.reader, acquisition.coverage
        runs = (
            (reader.bit_signs(reader.donor(coverage, run)) if corrected else raw_signs(run.regions), run.of_items())
            for run in list(coverage.records.values())
        )
        return _CountedShadows(self.in_bases, runs)

    def _with_errors(self, shadows: _Shadows) -> Estimate:
        """The errors come from the scatter between bases, which includes their shot noise."""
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
        overlaps, purities = np.zeros((len(sides.left), len(sides.right))), np.zeros(len(sides.rows))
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


def _apply_per_qubit(matrices: Sequence[np.ndarray] | np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each row of ``vectors`` after the 2 x 2 matrix ``matrices[q]`` has acted on bit ``q`` of its index."""
    result = vectors
    for low in range(0, len(matrices), _QUBITS_PER_PASS):
        block = reduce(_kron, matrices[low : low + _QUBITS_PER_PASS][::-1])
        result = block @ result.reshape(-1, len(block), 1 << low) if low else result.reshape(-1, len(block)) @ block.T
    return result.reshape(vectors.shape)


def _kron(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """``numpy.kron`` without its overhead, which exceeds all other work on small inputs."""
    return np.asarray((high[:, None, :, None] * low[:, None, :]).reshape(2 * len(high), -1))
