"""Error mitigation: circuits that are added after compilation, and the reading of their counts."""

from qkern.mitigation.estimate import Estimate
from qkern.mitigation.report import NoiseReport

__all__ = ["Estimate", "NoiseReport"]
