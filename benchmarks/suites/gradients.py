"""Gradients.

A training step computes the kernel matrix, and the gradient of a loss in the rows and the weights.
The map is `ReuploadingMap()`. PennyLane's fastest way is `default.qubit` with broadcast states, one matrix product and
backpropagation, all under `jax.jit`; its seconds of compilation are not counted. At 16 qubits the first jitted step
takes minutes, so the peer there is the same circuit under PyTorch.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Row, best_time
from qkern import FidelityKernel
from qkern.feature_maps import ReuploadingMap

JOBS = [
    (64, 4, "local"),
    (1000, 4, "local"),
    (64, 10, "local"),
    (8, 16, "local"),
    (8, 16, "local:statevector"),
]
WIDEST_JITTED = 10


def pennylane_kernel(qubits: int) -> Callable[..., Any]:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=qubits), diff_method="backprop")
    def states(X: Any, weights: Any) -> Any:
        for turns, phases in weights.reshape(2, 2, qubits):
            for q in range(qubits):
                qml.RY(turns[q], q)
                qml.RZ(phases[q], q)
            for q in range(qubits - 1):
                qml.CZ([q, q + 1])
            for q in range(qubits):
                qml.RX(X[:, q], q)
        return qml.state()

    def kernel(X: Any, weights: Any) -> Any:
        found = states(X, weights)
        products = found @ found.conj().T
        return products.real**2 + products.imag**2

    return kernel


def steps(count: int, qubits: int, backend: str) -> dict[str, Callable[[], Any]]:
    """Each way to the gradients in the rows and the weights."""
    import jax
    import torch

    from qkern.jax import as_function
    from qkern.torch import as_module

    jax.config.update("jax_enable_x64", True)
    rng, kernel = np.random.default_rng(0), FidelityKernel(ReuploadingMap(), backend=backend)
    X, signs = rng.normal(scale=qubits**-0.5, size=(count, qubits)), rng.choice([-1.0, 1.0], (count, count))
    module, function, peer = as_module(kernel), as_function(kernel), pennylane_kernel(qubits)
    arguments, tensors = (jax.numpy.asarray(X), function.initial_weights(qubits)), [*map(torch.tensor, (X, signs))]

    def jitted(matrix: Callable[..., Any]) -> Callable[[], Any]:
        step = jax.jit(jax.value_and_grad(lambda X, weights: (signs * matrix(X, weights=weights)).sum(), (0, 1)))
        return lambda: jax.block_until_ready(step(*arguments))[1]

    def in_torch(matrix: Callable[..., Any]) -> Callable[[], Any]:
        rows = tensors[0].requires_grad_()
        return lambda: torch.autograd.grad((tensors[1] * matrix(rows)).sum(), [rows, module.weights])

    theirs = jitted(peer) if qubits <= WIDEST_JITTED else in_torch(lambda X: peer(X, module.weights))
    return {"PyTorch": in_torch(module), "JAX": jitted(function), "PennyLane": theirs}


def rows() -> Iterator[Row]:
    for count, qubits, backend in JOBS:
        ours = steps(count, qubits, backend)
        peer, found = ours.pop("PennyLane"), [step() for step in ours.values()]
        expected, theirs = peer(), best_time(peer, warm_up=False)
        way = "PennyLane, jitted JAX" if qubits <= WIDEST_JITTED else "PennyLane, PyTorch"
        for (name, step), gradients in zip(ours.items(), found, strict=True):
            for gradient, wanted in zip(gradients, expected, strict=True):
                np.testing.assert_allclose(gradient, wanted, atol=1e-8)
            yield Row(f"{count:,} rows x {qubits} qubits, `{backend}`, {name}", best_time(step), way, theirs, must=5)
