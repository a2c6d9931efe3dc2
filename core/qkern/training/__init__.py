"""Training a kernel's weights and bandwidth."""

from qkern.training.kernel import TrainedKernel

__all__ = ["TrainedKernel"]
