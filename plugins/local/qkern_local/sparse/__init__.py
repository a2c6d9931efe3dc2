"""``local:sparse``: exact simulation of circuits whose states have few terms, on any number of qubits.

A state is a product of ``factors``, each a list of basis states with their amplitudes, and of *loose* qubits, which are
entangled with nothing. ``evolution`` runs a ``schedule`` of gates, mostly in the compiled loop of ``columns``.
``cost`` estimates the time.
"""

from qkern_local.sparse.engine import SparseEngine

__all__ = ["SparseEngine"]
