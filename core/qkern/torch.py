"""Kernels and ``QuantumFeatures`` as PyTorch modules. It needs ``pip install "qkern[torch]"``."""

from __future__ import annotations

from typing import Any

import numpy as np

from qkern.autodiff import Function, Wanted
from qkern.errors import MissingSDKError
from qkern.ir.arrays import Floats
from qkern.runtime import Plan

try:
    import torch
    from torch.nn.modules.lazy import LazyModuleMixin
except ImportError as error:
    raise MissingSDKError('qkern.torch needs PyTorch: pip install "qkern[torch]"') from error

__all__ = ["QuantumModule", "as_module"]


def as_module(model: Any) -> QuantumModule:
    """A kernel as ``module(X, Y=None)``, or ``QuantumFeatures`` as ``module(X)``, with gradients.

    Gradients reach ``X``, ``Y`` and the parameter ``module.weights``. With shots they use the parameter-shift rule and
    count against the model's budget. The model itself is not changed.
    """
    return QuantumModule(Function(model))


class QuantumModule(LazyModuleMixin, torch.nn.Module):
    """What ``as_module`` returns.

    Attributes:
        weights: The feature map's weights as one vector, or ``None`` if it has none. Where their number depends on the
            features, the first call fills them in, as in ``torch.nn.LazyLinear``.
    """

    weights: torch.nn.Parameter | None

    def __init__(self, function: Function) -> None:
        super().__init__()
        self._function, known = function, function.known_weights()
        if known is None:
            self.weights = torch.nn.UninitializedParameter(dtype=torch.float64)
        else:
            self.register_parameter("weights", torch.nn.Parameter(torch.tensor(known)) if len(known) else None)

    def initialize_parameters(self, X: Any, Y: Any = None) -> None:
        """Give the weights their first values, once the number of features is known."""
        if isinstance(self.weights, torch.nn.UninitializedParameter):
            weights, values = self.weights, self._function.initial_weights(self._sides(X, Y)[0].shape[1])
            weights.materialize(values.shape)
            with torch.no_grad():
                weights.copy_(torch.tensor(values))

    def forward(self, X: Any, Y: Any = None) -> torch.Tensor:
        """The kernel matrix or the features, with the device and floating-point type of ``X``."""
        self.initialize_parameters(X, Y)
        values: torch.Tensor = _Quantum.apply(self._function, *self._sides(X, Y), self._weights())
        return values

    def plan(self, X: Any, Y: Any = None) -> Plan:
        """What a call and its backward pass would run, for those tensors that require a gradient."""
        self.initialize_parameters(X, Y)
        sides, weights = self._sides(X, Y), self._weights()
        wanted = Wanted([side.requires_grad for side in sides], weights.requires_grad)
        return self._function.plan([*map(_to_numpy, sides)], _to_numpy(weights), wanted)

    def trained(self, n_features: int) -> Any:
        """A copy of the kernel or features with the module's present weights, for rows of ``n_features``."""
        self.initialize_parameters(torch.zeros(1, n_features))
        return self._function.with_weights(_to_numpy(self._weights()), n_features)

    def extra_repr(self) -> str:
        return repr(self._function.model)

    def _weights(self) -> torch.Tensor:
        return torch.empty(0) if self.weights is None else self.weights

    def _sides(self, X: Any, Y: Any) -> list[torch.Tensor]:
        sides = [x if torch.is_tensor(x) else torch.tensor(np.asarray(x)) for x in (X, Y) if x is not None]
        self._function.check([tuple(side.shape) for side in sides])
        return sides


class _Quantum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Function, *tensors: torch.Tensor) -> torch.Tensor:
        *sides, weights = map(_to_numpy, tensors)
        values, context.pull_back = function.forward(sides, weights)
        context.save_for_backward(*tensors)
        context.formats = [(tensor.device, tensor.dtype) for tensor in tensors]
        dtype = torch.promote_types(tensors[0].dtype, tensors[-2].dtype)
        return torch.from_numpy(values).to(tensors[0].device, dtype if dtype.is_floating_point else torch.float64)

    @staticmethod
    def backward(context: Any, grad_output: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = context.saved_tensors if torch.is_grad_enabled() else ()  # it is enabled under create_graph=True
        return None, *_Gradient.apply(context, grad_output, *inputs)


class _Gradient(torch.autograd.Function):
    """The backward pass as a node that depends on the inputs, so that differentiating it raises.

    ``once_differentiable`` would cut the node off from them, and PyTorch would take second derivatives to be zero.
    """

    @staticmethod
    def forward(
        _: Any, context: Any, grad_output: torch.Tensor, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor | None, ...]:
        needed = context.needs_input_grad[1:]
        gradients = context.pull_back(_to_numpy(grad_output), Wanted(needed[:-1], needed[-1]))
        parts = zip(gradients, context.formats, needed, strict=True)
        return tuple(torch.from_numpy(gradient).to(*place) if wanted else None for gradient, place, wanted in parts)

    @staticmethod
    def backward(*_: Any) -> None:
        raise NotImplementedError(
            "qkern gives only first derivatives in reverse mode, so its gradient cannot be differentiated again, as a "
            "Hessian, a jvp or a gradient penalty would need; take finite differences of the gradient instead"
        )


def _to_numpy(tensor: torch.Tensor) -> Floats:
    """A copy, so that later changes in place cannot reach the backward pass."""
    if tensor.is_complex():
        raise TypeError("samples must be real numbers, not complex ones")
    return np.asarray(tensor.detach().to("cpu", torch.float64, copy=True).numpy())
