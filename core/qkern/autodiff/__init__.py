"""Kernels and quantum features as differentiable NumPy functions, which ``qkern.torch`` and ``qkern.jax`` wrap."""

from qkern.autodiff.function import Backward, Function, Wanted
from qkern.autodiff.models import differentiable

__all__ = ["Backward", "Function", "Wanted", "differentiable"]
