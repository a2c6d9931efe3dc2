"""The fidelity kernel."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from qkern.backend import Backend, QueuedDevice, Simulator
from qkern.feature_maps.base import FeatureMap
from qkern.ir import Template
from qkern.ir.arrays import Floats, Ints
from qkern.kernels.mitigation import (
    MIN_SURVIVAL,
    Estimate,
    WeakSignalError,
    mitigated_overlaps,
    raw_frequencies,
    shot_variance,
)
from qkern.kernels.overlap_request import NUM_REFERENCES, circuit_request, drawn_request, overlap_layout
from qkern.kernels.pairs import Pairs
from qkern.kernels.quantum import QuantumKernel, checked_cell_shots
from qkern.runtime import Layout, Plan, Request, row_hashes
from qkern.runtime.layout import digest
from qkern.validation import whole_number

# With no journal or budget, drawing this many entries again is quicker than keeping them.
_ENTRIES_WORTH_KEEPING = 10_000


class FidelityKernel(QuantumKernel):
    """``K(x, y) = |<psi(y)|psi(x)>|^2``: the chance of all zeros after ``U(x)`` and the inverse of ``U(y)``.

    A call returns the estimate itself, mitigated but never repaired.

    Args:
        feature_map: ``ZZMap()`` by default.
        backend: A name such as ``"ibm:melbourne"``, or the result of ``get_backend``.
        shots: Per entry. ``None`` is exact where the back end can be, and 1,024 elsewhere.
        mitigation: ``"auto"`` corrects readout and rescales by self-overlaps on noisy back ends; ``None`` gives raw
            frequencies.
        bit_flips: Count outcomes with up to this many ones as all zeros (arXiv 2412.07915). It keeps the signal of
            wide maps, and changes the kernel.
        pack: Whether to run several entries side by side in one circuit. ``"auto"`` does on real devices, as far as
            the estimated error stays near that of the best region.
        journal: A file that keeps counts across processes. ``None`` uses one in the user's data folder for remote
            devices, ``True`` does so for any back end, and ``False`` keeps none.
        max_shots: A hard budget, which paid devices require. It covers this object with all its copies, or with a
            named journal everything run on this back end under a budget in that journal.
        random_state: Makes simulated sampling repeatable.
        trial: Any label. Results are reused only under the same label, so a new one asks for a fresh measurement.

    >>> from qkern.feature_maps import ZMap
    >>> FidelityKernel(ZMap(reps=1))([[0.0], [np.pi / 4]]).round(3)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    def __init__(
        self,
        feature_map: FeatureMap | None = None,
        *,
        backend: str | Backend = "local",
        shots: int | None = None,
        mitigation: str | None = "auto",
        bit_flips: int = 0,
        pack: bool | str = "auto",
        journal: str | os.PathLike[str] | bool | None = None,
        max_shots: int | None = None,
        random_state: Any = None,
        trial: int | str | None = None,
    ) -> None:
        super().__init__(
            feature_map,
            backend=backend,
            shots=shots,
            mitigation=mitigation,
            pack=pack,
            journal=journal,
            max_shots=max_shots,
            random_state=random_state,
            trial=trial,
        )
        self.bit_flips = bit_flips

    @property
    def is_exact(self) -> bool:
        return self.shots is None and self._knows_overlaps()

    def evaluate(self, X: Any, Y: Any = None) -> Floats:
        template, left, right = self._lower(X, Y)
        if self.is_exact:
            matrix = self._exact(template, left, right)
            self.count_simulations(len(left) + (0 if right is None else len(right)))
            return matrix
        pairs = self._pairs(left, right)
        if self._draws_directly(pairs):
            return self._drawn(template, left, right, pairs)
        return self._measured(template, left, right, pairs, self._shots()).values

    def estimate(self, X: Any, Y: Any = None, *, shots: Ints | None = None) -> Estimate:
        """The matrix as ``values``, with each entry's standard error in ``errors`` and its ``shots``.

        ``shots`` may give each cell its own total. Only the shots that are not yet held are run.
        """
        if shots is None and self.is_exact:
            values = self(X, Y)
            return Estimate(values, np.zeros(values.shape), np.zeros(values.shape, dtype=np.int64))
        template, left, right = self._lower(X, Y)
        pairs, each = self._pairs(left, right), self._shots()
        if shots is not None:
            wanted = np.zeros(pairs.size + 1, dtype=np.int64)
            np.maximum.at(wanted, pairs.cells, checked_cell_shots(shots, (len(pairs.left), len(pairs.right))))
            return self._measured(template, left, right, pairs, np.where(wanted, wanted, each)[:-1])
        if not self._draws_directly(pairs):
            return self._measured(template, left, right, pairs, each)
        values = self._drawn(template, left, right, pairs)
        measured = pairs.left[:, None] != pairs.right
        errors = np.sqrt(shot_variance(each, values * each, values * each)) / each
        return Estimate(values, errors * measured, each * measured)

    def diag(self, X: Any) -> Floats:
        if self._mitigated() or not self.opened_backend().target.noisy:
            return super().diag(X)
        template, angles, _ = self._lower(X)
        pairs = Pairs(angles, angles[:0], "all")
        parts = self._runner().run(self._overlaps(template, angles, None, pairs, self._shots()))
        return raw_frequencies(parts, pairs.size, self.bit_flips).values[pairs.locate(pairs.left, pairs.left)]

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What ``kernel(X, Y)`` would run, with nothing run. In exact mode a circuit is the simulation of one row."""
        template, left, right = self._lower(X, Y)
        pairs = self._pairs(left, right)
        if self.is_exact:
            plan = Plan(pairs.size, len(left) + (0 if right is None else len(right)), jobs=1)
        elif self._draws_directly(pairs):
            plan = Plan(pairs.size, pairs.size, pairs.size * self._shots(), jobs=1)
        else:
            plan = self._runner(planning=True).plan(self._overlaps(template, left, right, pairs, self._shots()))
        return replace(plan, two_qubit_gates=self._layout(template).two_qubit_gates)

    def to_qasm(self, x: Any, y: Any) -> str:
        """OpenQASM 3 for the entry of two samples as compiled, on physical qubits, with its measurements."""
        template, left, right = self._lower(_as_batch(x), _as_batch(y))
        placed = self._layout(template).placements[0]
        rows = np.concatenate([left, left if right is None else right])
        inputs = rows[np.argsort(row_hashes(rows))].ravel()  # the one direction in which a pair is measured
        physical = self.opened_backend().target.edges is not None
        return placed.circuit.bind(inputs.tolist()).to_qasm(placed.measured, physical=physical)

    def _knows_overlaps(self) -> bool:
        return not whole_number("bit_flips", self.bit_flips, least=0) and isinstance(self.opened_backend(), Simulator)

    def _draws_directly(self, pairs: Pairs) -> bool:
        unrecorded = not self.journal and self.max_shots is None
        return unrecorded and pairs.size > _ENTRIES_WORTH_KEEPING and self._knows_overlaps()

    def _pairs(self, left: Floats, right: Floats | None) -> Pairs:
        noisy = self.opened_backend().target.noisy
        return Pairs(left, right, "all" if self._mitigated() else "shared" if noisy else "none")

    def _layout(self, template: Template) -> Layout:
        if self.bit_flips >= template.num_qubits:
            raise ValueError(f"bit_flips={self.bit_flips} would count every outcome of {template.num_qubits} qubits")
        return overlap_layout(template, self.opened_backend(), self._packing(), self.bit_flips > 0)

    def _exact(self, template: Template, left: Floats, right: Floats | None) -> Floats:
        simulator, native, matrices = self._simulated(template, left, right)
        matrix = np.asarray(simulator.overlaps(native, *matrices), dtype=np.float64)
        if right is None:
            np.fill_diagonal(matrix, 1)
        return matrix

    def _drawn(self, template: Template, left: Floats, right: Floats | None, pairs: Pairs) -> Floats:
        from qkern.kernels.draws import draw_matrix

        shots, seed, hashes = self._shots(), self._seed(), row_hashes(pairs.rows)
        matrix = self._exact(template, left, right)
        draw_matrix(matrix, hashes[pairs.left], hashes[pairs.right], right is None, shots, seed)
        self._usage.add_job(pairs.size, shots)
        return matrix

    def _overlaps(
        self, template: Template, left: Floats, right: Floats | None, pairs: Pairs, shots: int | Ints
    ) -> Request:
        if self._knows_overlaps():
            return drawn_request(template, pairs, shots, lambda: self._exact(template, left, right), self._seed())
        layout = self._layout(template)
        # One fixed region needs no reference, as its survival cancels. A real device's changes with each calibration.
        calibrated = layout.target.paid and layout.target.qubit_calibration
        varies = len(layout.regions) > 1 or calibrated or isinstance(self.opened_backend(), QueuedDevice)
        subject = digest("overlap", template.digest, self._packing(), self.bit_flips > 0)
        references = NUM_REFERENCES if self._mitigated() and varies else 0
        return circuit_request(subject, layout, pairs, shots, references, self.bit_flips)

    def _measured(
        self, template: Template, left: Floats, right: Floats | None, pairs: Pairs, shots: int | Ints
    ) -> Estimate:
        request = self._overlaps(template, left, right, pairs, shots)
        if not self._mitigated():
            found = raw_frequencies(self._runner().run(request), pairs.size, self.bit_flips)
        else:
            predicted = 1 - request.regions[0].error
            if self.opened_backend().target.paid and not self.bit_flips and predicted < MIN_SURVIVAL / 10:
                raise WeakSignalError(
                    f"the calibration predicts that {predicted:.2%} of it survives, so nothing was run"
                )
            found = mitigated_overlaps(self._runner().complete(request), len(pairs.rows), self.bit_flips)
        # The extra item stands for a row with itself where noise cannot move it from 1.
        columns = (found.values, 1), (found.errors, 0), (found.shots, 0)
        return Estimate(*(np.append(values, unmeasured)[pairs.cells] for values, unmeasured in columns))


def _as_batch(sample: Any) -> Any:
    """One sample as a batch of one. A sparse row already is one."""
    return sample.reshape(1, -1) if hasattr(sample, "nnz") else [sample]
