"""Tensor network states on any graph, truncated in the gauge of belief propagation (Tindall et al., arXiv 2306.14887).

Each qubit's tensor has absorbed the weights of all its bonds, so the state is the network with the inverse weights on
the bonds. In this gauge every message of belief propagation is an identity matrix: a tensor, contracted with its own
conjugate, gives its qubit's density matrix. That is exact on a tree, and ignores correlations around cycles otherwise.
"""

import math
from collections.abc import Sequence

import numpy as np

from qkern.ir import Pauli
from qkern.ir.arrays import Complexes, Floats, Ints
from qkern.ir.pauli import PAULI_MATRICES
from qkern_local.approximate.method import Check


class Network:
    """The states of some rows, which start as all zeros. Every array has the rows on its first axis.

    Attributes:
        legs: For each qubit, the neighbour on each further axis of its tensor. The qubit itself names the physical leg.
        weights: The Schmidt values of each bond, under both orders of its qubits.
        sizes: ``[qubit, row]``: how many entries each tensor would have for that row alone.
    """

    def __init__(self, neighbours: list[list[int]], rows: int, double: bool) -> None:
        self.legs = [[qubit, *others] for qubit, others in enumerate(neighbours)]
        zeros = np.tile(np.array([1, 0], np.complex128 if double else np.complex64), (rows, 1))
        self.tensors = [zeros.reshape(rows, 2, *[1] * len(others)) for others in neighbours]
        self.weights = {(qubit, other): np.ones((rows, 1)) for qubit, *others in self.legs for other in others}
        self.sizes = np.full((len(neighbours), rows), 2)
        self._round_off = float(np.finfo(zeros.dtype).eps)
        # Squared Schmidt values below this are round-off.
        self._negligible = 1e-15 if double else 1e-10

    def bond(self, edge: tuple[int, int]) -> Ints:
        """How many Schmidt values each row has on an edge."""
        return np.asarray((self.weights[edge] > 0).sum(axis=1))

    def update(self, edge: tuple[int, int], gate: Complexes, bond: int) -> Floats:
        """Apply a gate on an edge, keep ``bond`` Schmidt values there, and return each row's discarded weight.

        The other legs enter only through Gram matrices, so a large tensor takes part in just two products.
        """
        large, small = edge
        if self.tensors[large].size < self.tensors[small].size:
            large, small, gate = small, large, gate.transpose(0, 2, 1, 4, 3)
        left, right = self._matrix(large, small), self._matrix(small, large)
        rows, size, reduced = len(gate), right.shape[2], right
        if right.shape[1] > size:
            gram = _gram(right)
            ridge = np.eye(size) * (16 * self._round_off * gram.real + self._round_off**4)
            reduced = np.linalg.cholesky(gram + ridge, upper=True)
        # The gate and the reduced small tensor, as a map from the large tensor's columns: [row, new bit, column, rest].
        scaled = reduced.reshape(rows, -1, 2, size // 2) * _inverse(self.weights[edge])[:, None, None]
        joined = gate.reshape(rows, 8, 2) @ scaled.transpose(0, 2, 3, 1).reshape(rows, 2, -1)
        joined = joined.reshape(rows, 2, 2, size, -1).swapaxes(2, 3).reshape(rows, 2, size, -1)
        # The small side's density matrix has the squared Schmidt values as its eigenvalues.
        squares, vectors = np.linalg.eigh((joined.conj().mT @ (_gram(left)[:, None] @ joined)).sum(axis=1))
        total, squares = squares.sum(axis=1), squares[:, : -bond - 1 : -1]
        kept = squares > self._negligible * total[:, None]
        bond = int(kept.sum(axis=1).max())
        squares, vectors = (squares * kept)[:, :bond], vectors[:, :, : -bond - 1 : -1] * kept[:, None, :bond]
        norm = squares.sum(axis=1)
        self.sizes[list(edge)] = self.sizes[list(edge)] // self.bond(edge) * kept.sum(axis=1)
        weights = self.weights[large, small] = self.weights[small, large] = np.sqrt(squares / norm[:, None])
        to_left = (joined @ vectors[:, None]).mT.reshape(rows, 2 * bond, size) / np.sqrt(norm)[:, None, None]
        self._store(large, small, to_left.astype(left.dtype) @ left.mT)
        new_right = (vectors.conj() * weights[:, None]).reshape(rows, 2, -1, bond).mT.reshape(rows, 2 * bond, -1)
        if reduced is not right:
            new_right = np.linalg.solve(reduced, new_right.mT).mT.astype(right.dtype) @ right.mT
        self._store(small, large, new_right.astype(right.dtype, copy=False))
        return np.asarray(np.where(total - norm > 10 * self._negligible * total, 1 - norm / total, 0))

    def expectations(self, paulis: Sequence[Pauli], trees: Sequence[dict[int, int]], check: Check) -> Floats:
        """Each string's messages pass along a tree that joins its qubits. Strings share the messages that are equal."""
        numbers: dict[object, int] = {}
        messages, values = list[Complexes](), []
        for pauli, tree in zip(paulis, trees, strict=True):
            letters = dict(zip(pauli.qubits, pauli.letters, strict=True))
            arrived: dict[int, dict[int, int]] = {qubit: {} for qubit in tree}
            for qubit, to in tree.items():
                letter = letters.get(qubit, "I") if to != qubit else "I"
                number = numbers.setdefault((qubit, to, letter, *arrived[qubit].items()), len(numbers))
                if number == len(messages):
                    check()
                    inserted = {leg: messages[sent] for leg, sent in arrived[qubit].items()}
                    messages.append(self._message(qubit, to, inserted | {qubit: PAULI_MATRICES[letter]}))
                arrived[to][qubit] = number
            values.append((messages[number] * PAULI_MATRICES[pauli.letters[0]]).sum(axis=(1, 2)).real)
        return np.column_stack(values)

    def cycle_norms(self, cycles: list[list[int]], negligible: float, check: Check) -> Floats:
        """``[row, k]``: how much the worst cycle can add to an observable that covers ``k`` of its qubits.

        That is the norm of what the rest of the cycle transmits apart from the messages of belief propagation, which
        is measured by passing a random matrix along it.
        """
        longest, largest = max(map(len, cycles), default=0), max(bond.shape[1] for bond in self.weights.values())
        found = np.zeros((len(self.tensors[0]), longest + 1))
        # Each line has its own seed, so the entries do not depend on the size, which other rows may have set.
        noise = np.exp(2j * math.pi * np.array([np.random.default_rng(k).random(largest) for k in range(largest)]))
        for cycle in cycles:
            found[:, len(cycle) :] = 1
            for start in range(len(cycle)):
                path, norms = cycle[start:] + cycle[: start + 1], np.ones(len(found))
                weights = self.weights[path[0], path[1]]
                probe = _excited(
                    noise[: weights.shape[1], : weights.shape[1]] * _outer(_inverse(np.sqrt(weights))), weights
                )
                for passed, (before, qubit, after) in enumerate(zip(path, path[1:], path[2:], strict=False), 1):
                    check()
                    weights = self.weights[qubit, after]
                    probe = _excited(self._message(qubit, after, {before: probe}), weights)
                    norms = np.linalg.norm(probe * _outer(np.sqrt(weights)), axis=(1, 2)) * (norms > negligible)
                    found[:, len(cycle) - passed] = np.maximum(found[:, len(cycle) - passed], norms)
                    if norms.max() <= negligible:
                        break
        return np.maximum(found, negligible * bool(cycles))

    def _message(self, qubit: int, to: int, inserted: dict[int, Complexes]) -> Complexes:
        """A tensor contracted with its conjugate, as ``[row, bra, ket]`` on one leg, with matrices on some others."""
        legs = self.legs[qubit]
        bra = ket = self.tensors[qubit]
        for leg, matrix in inserted.items():
            moved = np.moveaxis(ket, axis := 1 + legs.index(leg), 1)
            product = matrix.astype(ket.dtype) @ moved.reshape(*moved.shape[:2], -1)
            ket = np.moveaxis(product.reshape(moved.shape), 1, axis)
        bra, ket = (np.moveaxis(side, 1 + legs.index(to), 1) for side in (bra, ket))
        found = bra.conj().reshape(*bra.shape[:2], -1) @ ket.reshape(*ket.shape[:2], -1).mT
        return np.asarray(found if to == qubit else found * _outer(_inverse(self.weights[qubit, to])))

    def _matrix(self, qubit: int, other: int) -> Complexes:
        """A tensor as ``[row, other legs, physical leg and bond]``."""
        moved = np.moveaxis(self.tensors[qubit], (1, 1 + self.legs[qubit].index(other)), (-2, -1))
        return np.ascontiguousarray(moved).reshape(len(moved), -1, 2 * moved.shape[-1])

    def _store(self, qubit: int, other: int, transposed: Complexes) -> None:
        """The updated leg comes first, so that legs that are updated in turn are each last when their turn comes."""
        self.legs[qubit] = [qubit, other, *(leg for leg in self.legs[qubit][1:] if leg != other)]
        bonds = [self.weights[qubit, leg].shape[1] for leg in self.legs[qubit][1:]]
        self.tensors[qubit] = transposed.reshape(len(transposed), 2, *bonds)


def _gram(matrix: Complexes) -> Complexes:
    """``matrix^H matrix``. For a tall one, a symmetric product of its real and imaginary parts is twice as fast."""
    if matrix.shape[1] <= matrix.shape[2]:
        return np.asarray(matrix.conj().mT @ matrix)
    parts = matrix.view(matrix.real.dtype)
    products = (parts.mT @ parts).view(matrix.dtype)
    return np.asarray(products[:, ::2] - 1j * products[:, 1::2])


def _excited(message: np.ndarray, weights: Floats) -> Complexes:
    """A message less its part along the identity."""
    along = (np.diagonal(message, axis1=1, axis2=2) * weights**2).sum(axis=1)
    return np.asarray(message - along[:, None, None] * np.eye(weights.shape[1]))


def _inverse(weights: Floats) -> Floats:
    """A row with fewer Schmidt values than others is padded with zeros, which stay zeros."""
    return np.asarray(1 / np.where(weights > 0, weights, math.inf))


def _outer(weights: Floats) -> Floats:
    return weights[:, :, None] * weights[:, None]
