"""Decomposition, overlap simplification, placement, routing and packing, for every back end."""

from qkern.compile.decomposition import decompose
from qkern.compile.device import estimated_error
from qkern.compile.pipeline import Packing, compile_circuit, compile_overlap

__all__ = ["Packing", "compile_circuit", "compile_overlap", "decompose", "estimated_error"]
