"""Quantum algorithms as IR circuits."""
