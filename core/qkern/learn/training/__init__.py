"""Training a kernel's weights and bandwidth."""

from qkern.learn.training.kernel import TrainedKernel

__all__ = ["TrainedKernel"]
