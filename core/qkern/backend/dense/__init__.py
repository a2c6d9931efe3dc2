"""Overlaps, probabilities and Bloch vectors of dense states, for any simulator that can produce them."""

from qkern.backend.dense.gram import StateSource, overlaps, tiled_overlaps
from qkern.backend.dense.measure import batches, bloch_vectors, draw, probabilities
from qkern.backend.dense.memory import MEMORY_LIMIT, require_memory

__all__ = [
    "MEMORY_LIMIT",
    "StateSource",
    "batches",
    "bloch_vectors",
    "draw",
    "overlaps",
    "probabilities",
    "require_memory",
    "tiled_overlaps",
]
