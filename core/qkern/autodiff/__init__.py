"""Kernels and quantum features as differentiable NumPy functions, for ``training``, PyTorch, JAX and PennyLane."""

from qkern.autodiff.circuits import Backward, Wanted
from qkern.autodiff.function import Function

__all__ = ["Backward", "Function", "Wanted"]
