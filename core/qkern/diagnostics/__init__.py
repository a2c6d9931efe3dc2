"""Whether a quantum kernel helps on a data set, and what stands in its way."""

from qkern.diagnostics.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
