"""``local:sparse``: exact simulation of circuits whose states have few terms, on any number of qubits."""

from qkern_local.sparse.engine import SparseEngine

__all__ = ["SparseEngine"]
