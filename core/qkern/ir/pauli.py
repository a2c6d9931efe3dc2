"""Pauli strings, which simulators and devices measure, and observables, which are sums of them."""

from __future__ import annotations

import cmath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from qkern.errors import TooLargeError
from qkern.ir.arrays import Complexes

_WRITTEN_FACTOR = re.compile(r"([IXYZ])(\d+)")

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
        if text.strip() != "I" and (not text.strip() or _WRITTEN_FACTOR.sub("", text).strip(" *@")):
            raise ValueError(
                f"cannot read the observable {text!r}; write each factor as X, Y or Z and its qubit, such as 'X0 Z2'"
            )
        factors = _WRITTEN_FACTOR.findall(text)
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


MAX_TERMS = 4**8
"""The most Pauli strings that one projector or matrix may turn into."""
_ROUNDING = 1e-12
"""Relative to the largest weight of a sum, a part of a weight below this is a rounding error."""
_HERMITIAN_WITHIN = 1e-7
"""Relative to the largest weight. It allows for matrices that were computed in single precision."""

_FACTORS: dict[str, tuple[tuple[str, float], ...]] = {letter: ((letter, 1.0),) for letter in "IXYZ"} | {
    state: (("I", 0.5), (letter, sign / 2))
    for letter, states in {"Z": "01", "X": "+-", "Y": "rl"}.items()
    for state, sign in zip(states, (1, -1), strict=True)
}
"""Each Pauli letter, and the projector on each of its eigenstates, as a sum of letters."""


@dataclass(frozen=True)
class Observable:
    """A sum of Pauli strings. Its weights may be complex and its strings repeated, as long as the whole is Hermitian.

    ``+``, ``*`` by a number and the operator product ``@`` combine observables.

    >>> zero = Observable.from_terms([("0", [1], 1.0)])
    >>> [(str(pauli), weight) for pauli, weight in (zero @ zero).real_terms()]
    [('I', 0.5), ('Z1', 0.5)]
    """

    terms: tuple[tuple[Pauli, complex], ...]
    num_qubits: int | None = None
    """Its width, if its library gives it one. It must then match a circuit, or that circuit before transpiling."""

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[str, Sequence[int], Any]], num_qubits: int | None = None) -> Observable:
        """From ``(letters, qubits, weight)`` for each term.

        A letter is ``I``, ``X``, ``Y`` or ``Z``, or the projector on an eigenstate: ``0`` or ``1`` for Z, ``+`` or
        ``-`` for X, and ``r`` or ``l`` for Y.
        """
        found = []
        for letters, qubits, weight in terms:
            if unknown := set(letters) - _FACTORS.keys():
                raise ValueError(f"an observable has the factor {min(unknown)!r}; the factors are {' '.join(_FACTORS)}")
            factors = [_FACTORS[letter] for letter in letters]
            _require_few(prod(map(len, factors)), f"a projector on {sum(len(f) > 1 for f in factors)} qubits")
            for choice in product(*factors):
                pauli = Pauli.on(qubits, [letter for letter, _ in choice])
                found.append((pauli, _number(weight, pauli) * prod(share for _, share in choice)))
        return cls(tuple(found), num_qubits)

    @classmethod
    def from_matrix(cls, matrix: Any, qubits: Sequence[int], num_qubits: int | None = None) -> Observable:
        """From a matrix in which the first of ``qubits`` is the leftmost factor."""
        _require_few(4 ** len(qubits), f"a matrix on {len(qubits)} qubits")
        matrix = np.asarray(matrix, dtype=complex)
        if matrix.shape != (2 ** len(qubits),) * 2 or not np.isfinite(matrix).all():
            raise ValueError(f"the observable is not a matrix of finite numbers on {len(qubits)} qubit(s)")
        weights = pauli_weights(matrix) or {"I" * len(qubits): 0j}
        return cls(tuple((Pauli.on(qubits, letters), weight) for letters, weight in weights.items()), num_qubits)

    def __add__(self, other: Observable) -> Observable:
        return Observable(self.terms + other.terms, self.num_qubits or other.num_qubits)

    def __mul__(self, factor: Any) -> Observable:
        return replace(self, terms=tuple((pauli, weight * _number(factor, pauli)) for pauli, weight in self.terms))

    __rmul__ = __mul__

    def __matmul__(self, other: Observable) -> Observable:
        left, right = self._merged().items(), other._merged().items()
        _require_few(len(left) * len(right) // 64, "a product of long sums")
        products = ((*a.times(b), u * v) for (a, u), (b, v) in product(left, right))
        terms = tuple((pauli, phase * weight) for phase, pauli, weight in products)
        return Observable(terms, self.num_qubits or other.num_qubits)

    def real_terms(self) -> tuple[tuple[Pauli, float], ...]:
        """Each string once, with a real weight. Strings that cancel are left out, and a non-Hermitian sum refused."""
        if not self.terms:
            raise ValueError("an observable has no terms")
        merged, largest = self._merged(), max(abs(weight) for _, weight in self.terms)
        for pauli, weight in merged.items():
            if abs(weight.imag) > _HERMITIAN_WITHIN * largest:
                raise ValueError(f"the observable is not Hermitian: {pauli} weighs {weight:.6g}, not a real number")
        written = {pauli for pauli, weight in self.terms if weight == merged[pauli] and not weight.imag}
        kept = ((p, w.real) for p, w in merged.items() if p in written or abs(w.real) > _ROUNDING * largest)
        return tuple(kept) or ((Pauli((), ""), 0.0),)

    def _merged(self) -> dict[Pauli, complex]:
        merged: dict[Pauli, complex] = {}
        for pauli, weight in self.terms:
            merged[pauli] = merged.get(pauli, 0) + weight
        return merged


def _number(weight: Any, pauli: Pauli) -> complex:
    try:
        if not isinstance(weight, str) and cmath.isfinite(number := complex(weight)):
            return number
    except (TypeError, ValueError):
        pass
    raise ValueError(f"the weight of {pauli} must be a finite number, not {weight!r}")


def _require_few(terms: int, what: str) -> None:
    if terms > MAX_TERMS:
        raise TooLargeError(
            f"{what} is a sum of too many Pauli strings to measure; for the chance of an outcome, count it with "
            "qkern.run, and otherwise give the few strings that matter"
        )
