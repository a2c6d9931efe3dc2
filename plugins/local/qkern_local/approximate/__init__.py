"""Approximate expectation values, with error estimates, of circuits that are too entangled to simulate exactly."""

from qkern_local.approximate.engine import ApproximateEngine, ApproximationWarning

__all__ = ["ApproximateEngine", "ApproximationWarning"]
