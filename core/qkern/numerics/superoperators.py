"""Multiplying the channels of a noisy circuit into fewer, so that a vendor's simulator has fewer to apply.

A superoperator on ``k`` qubits is a ``4^k`` square matrix, or a stack of them with one for each row of angles. Its
index runs over one index of the density matrix and then the other, each with the first qubit as its highest bit.
"""

from typing import Any, NamedTuple

import numpy as np

from qkern.ir.arrays import Complexes


class Step(NamedTuple):
    """A superoperator on some qubits, or any other object for an operation that is kept as it is."""

    action: Any
    qubits: tuple[int, ...]

    @property
    def is_channel(self) -> bool:
        return isinstance(self.action, np.ndarray)


def superoperator(unitary: Complexes) -> Complexes:
    """``kron(U, conj(U))``, for a matrix or a stack of them."""
    size = unitary.shape[-1] ** 2
    product = unitary[..., :, None, :, None] * unitary.conj()[..., None, :, None, :]
    return product.reshape(*unitary.shape[:-2], size, size)


def fused(steps: list[Step]) -> list[Step]:
    """The same circuit, with each channel multiplied into a neighbour that acts on all of its qubits."""
    result: dict[int, Step] = {}
    last: dict[int, int] = {}
    for position, step in enumerate(steps):
        before = {last.get(qubit, -1) for qubit in step.qubits}
        for index in sorted(before & result.keys()):
            earlier = result[index]
            if not (step.is_channel and earlier.is_channel):
                continue
            if len(before) == 1:
                result[index] = Step(_widened(step, earlier.qubits) @ earlier.action, earlier.qubits)
                break
            if len(earlier.qubits) == 1:
                step = Step(step.action @ _widened(result.pop(index), step.qubits), step.qubits)
        else:
            result[position] = step
            last.update(dict.fromkeys(step.qubits, position))
    return list(result.values())


def _widened(step: Step, onto: tuple[int, ...]) -> Complexes:
    """A channel as one on the qubits ``onto``, which include its own."""
    matrix: Complexes = step.action
    if step.qubits == onto:
        return matrix
    stack, width = matrix.shape[:-2], len(onto)
    idle = [qubit for qubit in onto if qubit not in step.qubits]

    def axes(qubits: Any) -> list[int]:
        return [part * width + onto.index(qubit) for part in range(4) for qubit in qubits]

    own = matrix.reshape(*stack, *(2,) * 4 * len(step.qubits))
    identity = np.eye(4 ** len(idle)).reshape((2,) * 4 * len(idle))
    operands: list[Any] = [own, [..., *axes(step.qubits)], identity, axes(idle), [..., *axes(onto)]]
    return np.reshape(np.einsum(*operands), (*stack, 4**width, 4**width))
