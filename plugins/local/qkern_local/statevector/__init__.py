"""The dense engine: one state vector per row, and matrix products for the overlaps."""

from qkern_local.statevector.engine import StatevectorEngine

__all__ = ["StatevectorEngine"]
