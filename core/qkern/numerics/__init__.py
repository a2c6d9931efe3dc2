"""Array work that simulators share: Gram products and measurements of dense states, threads and memory limits."""

from qkern.numerics.gram import StateSource, overlaps, tiled_overlaps
from qkern.numerics.measure import batches, bloch_vectors, expectations, marginals, probabilities
from qkern.numerics.memory import MEMORY_LIMIT, require_memory

__all__ = [
    "MEMORY_LIMIT",
    "StateSource",
    "batches",
    "bloch_vectors",
    "expectations",
    "marginals",
    "overlaps",
    "probabilities",
    "require_memory",
    "tiled_overlaps",
]
