"""Pauli strings, the observables that simulators and devices measure."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from qkern.ir.arrays import Complexes

_FACTOR = re.compile(r"([IXYZ])(\d+)")

PAULI_MATRICES: dict[str, Complexes] = {
    "I": np.eye(2, dtype=complex),
    "X": np.array([[0, 1], [1, 0]], dtype=complex),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.array([[1, 0], [0, -1]], dtype=complex),
}


@dataclass(frozen=True, slots=True)
class Pauli:
    """The product of ``letters[k]`` on ``qubits[k]``. The qubits ascend, and with none it is the identity.

    >>> Pauli.parse("Z2 X0")
    Pauli(qubits=(0, 2), letters='XZ')
    """

    qubits: tuple[int, ...]
    letters: str

    @classmethod
    def parse(cls, text: str) -> Pauli:
        """From factors such as ``"X0 Z2"``, in any order. ``"I"`` is the identity."""
        if text.strip() != "I" and (not text.strip() or _FACTOR.sub("", text).strip(" *@")):
            raise ValueError(
                f"cannot read the observable {text!r}; write each factor as X, Y or Z and its qubit, such as 'X0 Z2'"
            )
        factors = _FACTOR.findall(text)
        return cls.on([int(qubit) for _, qubit in factors], [letter for letter, _ in factors])

    @classmethod
    def on(cls, qubits: Iterable[int], letters: Iterable[str]) -> Pauli:
        """From a letter for each of some qubits, in any order. The letter ``I`` is left out."""
        factors = sorted(zip(map(int, qubits), letters, strict=True))
        if len(dict(factors)) < len(factors) or (factors and factors[0][0] < 0):
            written = " ".join(f"{letter}{qubit}" for qubit, letter in factors)
            raise ValueError(f"the observable {written!r} names a qubit twice, or a negative one")
        acting = [factor for factor in factors if factor[1] != "I"]
        return cls(tuple(qubit for qubit, _ in acting), "".join(letter for _, letter in acting))

    def times(self, other: Pauli) -> tuple[complex, Pauli]:
        """The operator product, as a phase and a string."""
        letters, phase = dict(zip(self.qubits, self.letters, strict=True)), 1 + 0j
        for qubit, right in zip(other.qubits, other.letters, strict=True):
            left = letters.get(qubit, "I")
            letters[qubit] = "IXYZ"["IXYZ".index(left) ^ "IXYZ".index(right)]
            if left not in ("I", right):
                phase *= 1j if left + right in "XYZX" else -1j
        return phase, Pauli.on(letters, letters.values())

    def __str__(self) -> str:
        return " ".join(f"{letter}{qubit}" for qubit, letter in zip(self.qubits, self.letters, strict=True)) or "I"


def one_qubit_paulis(num_qubits: int) -> tuple[Pauli, ...]:
    """X, Y and Z on qubit 0, then on qubit 1, and so on."""
    return tuple(Pauli((qubit,), letter) for qubit in range(num_qubits) for letter in "XYZ")


def pauli_matrix(letters: Iterable[str]) -> Complexes:
    """The matrix of a word of Pauli letters, the first of which is the leftmost factor."""
    return reduce(np.kron, map(PAULI_MATRICES.__getitem__, letters))


def pauli_weights(matrix: np.ndarray) -> dict[str, complex]:
    """The weight of each word of Pauli letters in a matrix, apart from those that are zero up to rounding.

    >>> pauli_weights(np.diag([1, 1, 0, 0]))
    {'II': (0.5+0j), 'ZI': (0.5+0j)}
    """
    width, letters = len(matrix).bit_length() - 1, np.array([*PAULI_MATRICES.values()])
    weights = matrix.reshape((2,) * (2 * width))
    for remaining in range(width, 0, -1):
        weights = np.tensordot(weights, letters / 2, axes=([0, remaining], [2, 1]))
    present = np.argwhere(abs(weights) > 1e-14 * abs(weights).max())
    return {"".join("IXYZ"[letter] for letter in word): complex(weights[tuple(word)]) for word in present}
