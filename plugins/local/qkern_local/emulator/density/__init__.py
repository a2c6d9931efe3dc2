"""Exact outcome probabilities of a small group, from its density matrix in the Pauli basis."""

from qkern_local.emulator.density.engine import DensityEngine

__all__ = ["DensityEngine"]
