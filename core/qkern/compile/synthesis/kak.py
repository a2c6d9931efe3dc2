"""Fixed unitaries on two qubits, in the canonical form that needs at most three CZ gates."""

import numpy as np

from qkern.compile.angles import Linear
from qkern.compile.matrices import AXES, PAULIS, adjoint, from_array, kron, matrix_of, split_product
from qkern.compile.steps import Cx, Local, Phase, Step

_MAGIC = np.array([[1, 1j, 0, 0], [0, 0, 1j, 1], [0, 0, 1j, -1], [1, -1j, 0, 0]]) / 2**0.5
"""The basis in which products of one-qubit gates are real rotations, and ZZ, XX and YY are diagonal."""
_COUPLINGS = np.array([np.diag(_MAGIC.conj().T @ kron(pauli, pauli) @ _MAGIC).real for pauli in PAULIS[1:]])
_NEARLY = 1e-9
_MIXTURES = 0.6180339887, -2.7182818285, 7.3890560989


def fewest_cz(unitary: np.ndarray) -> int:
    """How many CZ gates it needs (Shende, Bullock and Markov, quant-ph/0308045)."""
    magic = _MAGIC.conj().T @ unitary @ _MAGIC
    square = magic.T @ magic / np.sqrt(np.linalg.det(magic))
    trace = complex(square.trace())
    if abs(trace.imag) > _NEARLY:
        return 3
    if abs(trace.real) > 4 - _NEARLY:
        return 0
    return 1 if abs(trace) + abs((square @ square).trace() + 4) < _NEARLY else 2


def canonical_steps(unitary: np.ndarray) -> list[Step]:
    """One-qubit gates around rotations about ZZ, XX and YY (Kraus and Cirac, quant-ph/0011050), on qubits 0 and 1."""
    magic = _MAGIC.conj().T @ unitary @ _MAGIC
    square = magic.T @ magic
    # Its real and imaginary parts commute, so nearly every mixture of them has their common eigenvectors.
    bases = (np.linalg.eigh(square.real + weight * square.imag)[1] for weight in _MIXTURES)
    first = min(bases, key=lambda basis: np.abs(np.triu(basis.T @ square @ basis, 1)).max()).T
    first[0] *= np.sign(np.linalg.det(first))
    roots = np.sqrt(np.diag(first @ square @ first.T))
    roots[0] *= np.sign(np.linalg.det(magic @ first.T / roots).real)
    steps = _locals(first)
    for axis, angle in zip(AXES, (_COUPLINGS @ np.angle(roots) / -2).tolist(), strict=True):
        steps += [Local((0,), axis), Local((1,), axis), Phase((0, 1), Linear(angle))]
        steps += [Local((0,), adjoint(axis)), Local((1,), adjoint(axis))]
    return steps + _locals(magic @ first.T / roots)


def state_steps(state: np.ndarray) -> list[Step]:
    """A state of qubits 0 and 1 from zeros, by its Schmidt decomposition: one CX, which a product state drops later."""
    left, (large, small), right = np.linalg.svd(state.reshape(2, 2))
    tilt = Local((0,), matrix_of("ry", 2 * float(np.arctan2(small, large))))
    return [tilt, Cx((0, 1)), Local((0,), from_array(left)), Local((1,), from_array(right.T))]


def _locals(rotation: np.ndarray) -> list[Step]:
    factors = split_product(_MAGIC @ rotation @ _MAGIC.conj().T)
    assert factors
    return [Local((qubit,), factor) for qubit, factor in enumerate(factors)]
