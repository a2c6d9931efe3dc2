"""Matrix product states: ``local:mps``.

``network`` spreads gates over sites. For a shallow circuit ``tensors`` multiplies out each site's gates directly, and
for a deep one ``chain`` compresses the states as it goes. ``chain`` and ``observables`` measure them. ``packed`` lays
them out for overlaps, which ``kernels`` computes on the CPU and ``cuda`` on a GPU. ``planning`` chooses among these.
"""

from qkern_local.mps.engine import MpsEngine, TruncationWarning

__all__ = ["MpsEngine", "TruncationWarning"]
