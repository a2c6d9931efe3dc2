"""Matrix product states: ``local:mps``.

``network`` spreads gates over sites, ``weave`` multiplies a site's share out, and ``evolve`` compresses where that is
not enough. ``chain`` measures the states, and ``packed`` with ``lanes`` is the fast way to their overlaps.
"""

from qkern_local.mps.engine import MpsEngine, TruncationWarning

__all__ = ["MpsEngine", "TruncationWarning"]
