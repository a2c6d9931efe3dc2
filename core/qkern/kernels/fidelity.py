"""The fidelity kernel."""

from dataclasses import dataclass
from typing import Any

from qkern.ir import Template
from qkern.ir.arrays import Floats
from qkern.kernels.quantum import QuantumKernel, as_batch
from qkern.primitives.overlaps import Overlaps
from qkern.validation import whole_number


@dataclass(eq=False, repr=False, kw_only=True)
class FidelityKernel(QuantumKernel):
    """``K(x, y) = |<psi(y)|psi(x)>|^2``: the chance of all zeros after ``U(x)`` and the inverse of ``U(y)``.

    A call returns the estimate itself, mitigated but never repaired. It also takes the ``RunOptions``.

    Args:
        feature_map: ``ZZMap()`` by default.
        bit_flips: Count outcomes with up to this many ones as all zeros (arXiv 2412.07915). It keeps the signal of
            wide maps, and changes the kernel.

    >>> import numpy as np
    >>> from qkern.feature_maps import ZMap
    >>> FidelityKernel(ZMap(reps=1))([[0.0], [np.pi / 4]]).round(3)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """

    bit_flips: int = 0

    @property
    def is_exact(self) -> bool:
        return not self.bit_flips and super().is_exact

    def measurement(self, template: Template, left: Floats, right: Floats | None = None) -> Overlaps:
        if template.circuit.is_dynamic:
            raise ValueError(
                "a fidelity kernel undoes one sample's circuit with another's, which a feature map that measures or "
                "resets qubits does not allow; use QuantumFeatures or ProjectedKernel"
            )
        return Overlaps(self.executor, template, left, right, whole_number("bit_flips", self.bit_flips, least=0))

    def diag(self, X: Any) -> Floats:
        return self.measurement(*self.angles(X)).diagonal() if self.opened_backend().noisy else super().diag(X)

    def to_qasm(self, x: Any, y: Any) -> str:
        """OpenQASM 3 for the entry of two samples as compiled, on physical qubits, with its measurements."""
        return self.measurement(*self.angles(as_batch(x), as_batch(y))).to_qasm()

    def _values_of(self, matrix: Overlaps) -> Floats:
        return self._reuse.overlaps(matrix) if self._reuse and self.is_exact else matrix.values()
